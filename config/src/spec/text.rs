//! The settings of a model that takes text.

use crate::{settings::*, value::Pooling};

/// A setting that is `None` comes from the model's own files.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TextConfig {
    pub text_api: bool,
    pub text_output: Option<String>,
    pub pooling: Option<Pooling>,
    pub max_length: Option<usize>,
    pub truncate: bool,
    pub default_prompt: Option<String>,
    pub default_prompt_name: Option<String>,
    /// Whether callers may send token ids. `None` accepts ids only if the model's special tokens surround them.
    pub token_ids: Option<bool>,
}

impl TextConfig {
    pub(crate) fn resolve(stack: &Stack<'_>) -> Self {
        Self {
            text_api: stack.boolean(TEXT_API).unwrap_or(true),
            text_output: stack.name(TEXT_OUTPUT),
            pooling: stack.choice(POOLING).map(|at| Pooling::ALL[at]),
            max_length: stack.number(MAX_LENGTH),
            truncate: stack.boolean(TRUNCATE).unwrap_or(true),
            default_prompt: stack.name(DEFAULT_PROMPT),
            default_prompt_name: stack.name(DEFAULT_PROMPT_NAME),
            token_ids: stack.boolean(TOKEN_IDS),
        }
    }
}
