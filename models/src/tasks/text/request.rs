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
    max_text_tokens: usize,
    /// The values in each token's vector, if those are the answer.
    token_width: Option<usize>,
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
        let no_tokens = "the model's ONNX file has no output with the tokens' vectors";
        let token_width = options.per_token.then(|| model.head.token_width().ok_or(no_tokens)).transpose()?;
        let normalises = options.normalize.unwrap_or(model.normalises);
        let query = query.map(|query| model.tokenizer.read_whole(&prefixed(&prompt, query)));
        Ok(Self {
            query: query.transpose().map_err(|problem| format!("`query`: {problem}"))?,
            finish: Finish { tokens: 0, skipped, dimensions, normalises },
            max_text_tokens: options.max_text_tokens.unwrap_or(usize::MAX),
            token_width,
            has_own_prompt: options.prompt.is_some(),
            model,
            limit,
            prompt,
        })
    }

    /// The values in the answer for each text, or for each token.
    pub fn width(&self) -> usize {
        self.token_width.unwrap_or(self.finish.dimensions)
    }

    /// Returns the text's part and its number of tokens. The caller prefixes an error with a place such as `input[3]`.
    pub fn prepare(&self, input: &Input) -> Result<(Part, usize), String> {
        let (model, limit) = (self.model.clone(), self.limit);
        let tokens = match (input, &self.query) {
            (Input::Ids(_), _) if self.has_own_prompt || self.finish.skipped > 0 => {
                Err("a prompt cannot be put before token ids; send text".into())
            }
            (Input::Ids(ids), _) => model.tokenizer.accept(ids, model.token_ids, limit),
            (Input::Text(text), Some(query)) => {
                model.tokenizer.pair(query, text, self.max_text_tokens, limit)
            }
            (Input::Pair(first, second), _) => {
                let first = model.tokenizer.read_whole(&prefixed(&self.prompt, first))?;
                model.tokenizer.pair(&first, second, usize::MAX, limit)
            }
            (Input::Text(text), None) => model.tokenizer.single(&prefixed(&self.prompt, text), limit),
        }?;
        let finish = Finish { tokens: tokens.ids.len(), ..self.finish };
        if finish.tokens <= finish.skipped {
            return Err("it has no tokens".into());
        }
        let inputs = model.inputs.fill(&tokens);
        let part = match self.token_width {
            None => Part::new(inputs, move |outputs| model.head.finish(outputs, finish)),
            Some(_) => Part {
                reads_everything: true,
                ..Part::new(inputs, move |outputs| model.head.finish_tokens(outputs, finish.tokens))
            },
        };
        Ok((part, finish.tokens))
    }
}

fn prefixed<'a>(prompt: &str, text: &'a str) -> Cow<'a, str> {
    if prompt.is_empty() { text.into() } else { format!("{prompt}{text}").into() }
}
