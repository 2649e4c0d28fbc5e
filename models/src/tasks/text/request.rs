//! Turns one request's texts into the model's inputs.

use std::{borrow::Cow, sync::Arc};

use jitney_protocol::text::{Input, Options};

use super::{head::Finish, model::TextModel, tokenizer::Limit};
use crate::tasks::part::Part;

/// One request's options and query. `prepare` tokenises, and so does `new` if it is given a query, so those calls
/// must not be made on an async thread.
pub struct TextRequest {
    model: Arc<TextModel>,
    limit: Limit,
    prompt: String,
    has_own_prompt: bool,
    query: Option<Vec<u32>>,
    finish: Finish,
}

impl TextRequest {
    /// `query` is what each text is ranked against. An error is the request's fault, and says so.
    pub fn new(model: Arc<TextModel>, query: Option<&str>, options: &Options) -> Result<Self, String> {
        let (dimensions, width) = (options.dimensions.unwrap_or(model.dimensions), model.head.width());
        if dimensions > width {
            return Err(format!("`dimensions` is {dimensions}, but the model has only {width}"));
        }
        let refusal = match (model.max_length, options.truncate.unwrap_or(model.truncates)) {
            (None, _) => Some("the model's files do not say where to cut it, so set `max_length`"),
            (_, false) => Some("shorten it, or turn on `truncate`"),
            (_, true) => None,
        };
        let limit =
            Limit { max_length: model.longest, side: options.side.unwrap_or(model.tokenizer.side), refusal };

        let prompt = model.prompts.choose(options.prompt.as_ref())?.to_owned();
        let skips_the_prompt = !model.pools_the_prompt && !prompt.is_empty();
        if skips_the_prompt && model.head.pooling.is_none() {
            return Err(
                "the model must leave its prompt out of the pooling, but its ONNX file pools every token"
                    .into(),
            );
        }
        let skipped = if skips_the_prompt { model.tokenizer.prompt_length(&prompt)? } else { 0 };
        let normalises = options.normalize.unwrap_or(model.normalises);
        let query = query.map(|query| model.tokenizer.read_whole(&prefixed(&prompt, query)));
        Ok(Self {
            query: query.transpose().map_err(|problem| format!("`query`: {problem}"))?,
            finish: Finish { tokens: 0, skipped, dimensions, normalises },
            has_own_prompt: options.prompt.is_some(),
            model,
            limit,
            prompt,
        })
    }

    /// The values in the answer for each text.
    pub fn width(&self) -> usize {
        self.finish.dimensions
    }

    /// Returns the text's part and its number of tokens. The caller prefixes an error with a place such as `input[3]`.
    pub fn prepare(&self, input: &Input) -> Result<(Part, usize), String> {
        let (model, limit) = (self.model.clone(), self.limit);
        let tokens = match (input, &self.query) {
            (Input::Ids(_), _) if self.has_own_prompt || self.finish.skipped > 0 => {
                Err("a prompt cannot be put before token ids; send text".into())
            }
            (Input::Ids(ids), _) => model.tokenizer.accept(ids, model.token_ids, limit),
            (Input::Text(text), Some(query)) => model.tokenizer.pair(query, text, limit),
            (Input::Text(text), None) => model.tokenizer.single(&prefixed(&self.prompt, text), limit),
        }?;
        let finish = Finish { tokens: tokens.ids.len(), ..self.finish };
        if finish.tokens <= finish.skipped {
            return Err("it has no tokens".into());
        }
        let inputs = model.inputs.fill(&tokens);
        Ok((
            Part { inputs, finish: Box::new(move |outputs| model.head.finish(outputs, finish)) },
            finish.tokens,
        ))
    }
}

fn prefixed<'a>(prompt: &str, text: &'a str) -> Cow<'a, str> {
    if prompt.is_empty() { text.into() } else { format!("{prompt}{text}").into() }
}
