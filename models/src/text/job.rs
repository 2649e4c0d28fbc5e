//! One request's texts, on their way into the model's ordinary queue.

use jitney_batcher::{ReplyFuture, Request};
use jitney_protocol::text::{Input, Side};

use super::{
    Skill, TextModel,
    tokenizer::{Draft, Limit},
};
use crate::Model;

/// What a request may choose. `None` leaves it to the model.
#[derive(Debug, Default)]
pub struct TextOptions {
    /// What each text is ranked against.
    pub query: Option<String>,
    pub dimensions: Option<usize>,
    pub truncate: Option<bool>,
    pub side: Option<Side>,
}

/// Making one and preparing its parts both tokenise, so neither belongs on an async thread.
pub struct TextJob {
    model: Model,
    limit: Limit,
    dimensions: Option<usize>,
    query: Option<Draft>,
}

/// One text, ready for the queue.
pub struct Part {
    request: Request,
    pub tokens: usize,
    /// What its tensors take.
    pub bytes: usize,
}

impl TextJob {
    /// An error is the request's fault, and says so.
    pub fn new(model: Model, options: TextOptions) -> Result<Self, String> {
        let TextOptions { query, dimensions, truncate, side } = options;
        let text = model.text()?;
        if let (Skill::Embed { width }, Some(dimensions)) = (text.skill(), dimensions)
            && dimensions > width
        {
            return Err(format!(
                "`dimensions` is {dimensions}, but model `{}` has only {width}",
                model.name()
            ));
        }
        let truncation = truncate.unwrap_or(text.truncates).then(|| side.unwrap_or(text.tokenizer.side));
        let limit = Limit { max_length: text.max_length.value, truncation };
        // Which half of a pair is the longer decides how it is cut, so all of the query is counted.
        let query = query.map(|query| text.tokenizer.read(&query, limit, usize::MAX)).transpose();
        Ok(Self { query: query.map_err(|problem| format!("`query`: {problem}"))?, model, limit, dimensions })
    }

    /// How many bytes [`prepare`](Self::prepare) may have to read.
    pub fn effort(&self, input: &Input) -> usize {
        input.size().min(self.limit.most_bytes())
    }

    /// An error follows the text's place in the request.
    pub fn prepare(&self, input: &Input) -> Result<Part, String> {
        let (TextModel { tokenizer, feed, head, prompt, .. }, limit) = (self.model.text()?, self.limit);
        let tokens = match (input, &self.query) {
            (Input::Ids(ids), _) => tokenizer.accept(ids, limit),
            (Input::Text(text), Some(query)) => {
                tokenizer.finish(query.clone(), Some(tokenizer.read(text, limit, query.length)?), limit)
            }
            (Input::Text(text), None) if prompt.is_empty() => {
                tokenizer.finish(tokenizer.read(text, limit, 0)?, None, limit)
            }
            (Input::Text(text), None) => {
                tokenizer.finish(tokenizer.read(&format!("{prompt}{text}"), limit, 0)?, None, limit)
            }
        }?;
        if tokens.ids.is_empty() {
            return Err("it has no tokens".into());
        }
        let (function, inputs) =
            (&self.model.loaded.sessions.binding, feed.tensors(&tokens, tokenizer.pad_id));
        let (tokens, bytes) = (tokens.ids.len(), inputs.iter().map(|input| input.bytes().len()).sum());
        let (request, _) = function.request(function.named(&inputs)).map_err(|error| error.to_string())?;
        Ok(Part { request: request.map_outputs(head.mapping(tokens, self.dimensions)), tokens, bytes })
    }

    /// The reply's one output has a row of `f32` for each part.
    pub fn submit(&self, parts: Vec<Part>) -> ReplyFuture {
        self.model.queue().submit_parts(parts.into_iter().map(|part| part.request).collect())
    }
}
