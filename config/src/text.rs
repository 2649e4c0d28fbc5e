//! The settings of a model that takes text.

use crate::{layer::Stack, settings::*};

/// What is `None` comes from the model's own files.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TextConfig {
    pub text_api: bool,
    pub text_output: Option<String>,
    pub pooling: Option<Pooling>,
    pub max_length: Option<usize>,
    pub truncate: bool,
    /// Whether any token ids are taken, or none. `None` takes those that the model's special tokens frame.
    pub token_ids: Option<bool>,
}

/// How the vectors of a text's tokens become one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Pooling {
    Mean,
    Cls,
    LastToken,
    Max,
    MeanSqrtLen,
    WeightedMean,
}

impl TextConfig {
    pub(crate) fn resolve(stack: &Stack<'_>) -> Self {
        Self {
            text_api: stack.boolean(TEXT_API).unwrap_or(true),
            text_output: stack.name(TEXT_OUTPUT),
            pooling: stack.choice(POOLING).map(|at| Pooling::ALL[at]),
            max_length: stack.number(MAX_LENGTH),
            truncate: stack.boolean(TRUNCATE).unwrap_or(true),
            token_ids: stack.boolean(TOKEN_IDS),
        }
    }
}

impl Pooling {
    const ALL: [Self; 6] =
        [Self::Mean, Self::Cls, Self::LastToken, Self::Max, Self::MeanSqrtLen, Self::WeightedMean];
    pub(crate) const NAMES: [&str; 6] =
        ["mean", "cls", "last_token", "max", "mean_sqrt_len", "weighted_mean"];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }
}
