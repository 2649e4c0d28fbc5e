//! A choice about a text model with its source, and the reasons why a model may take no text.

use std::fmt;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Chosen<T> {
    pub value: T,
    pub by: ChosenBy,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ChosenBy {
    Setting,
    /// One of the model's files, or its inputs.
    Model(&'static str),
}

/// Why a model takes no text.
#[derive(Debug, Clone)]
pub(crate) enum NoText {
    /// It is not meant for text. The reason follows "because".
    NotATextModel(String),
    /// Jitney cannot be sure to match the model's own library. The model still serves tensors, and start-up prints
    /// the reason, which follows "because".
    Refused(String),
    /// Its files or settings are wrong, so it does not load. This is a sentence with a remedy.
    Broken(String),
}

impl ChosenBy {
    pub(super) fn chose<T>(self, value: T) -> Chosen<T> {
        Chosen { value, by: self }
    }
}

impl fmt::Display for ChosenBy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Setting => "the settings",
            Self::Model(part) => part,
        })
    }
}

impl NoText {
    pub fn reason(&self) -> &str {
        let (Self::NotATextModel(reason) | Self::Refused(reason) | Self::Broken(reason)) = self;
        reason
    }

    pub(super) fn unsupported(file: &str, what: impl fmt::Display) -> Self {
        Self::Refused(format!("its {file} has {what}, which Jitney does not support"))
    }

    pub(super) fn unreadable(file: &str, problem: impl fmt::Display) -> Self {
        Self::Broken(format!(
            "its {file} cannot be read: {problem}; get that file again, or set `text_api` to false"
        ))
    }
}
