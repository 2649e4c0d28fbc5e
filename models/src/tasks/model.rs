//! What a load found out about a model's task, whatever kind of item it takes.

use std::sync::Arc;

use super::{
    task::Task,
    text::{NoText, TextModel},
};
use crate::binding::Shortcut;

pub(crate) enum TaskModel {
    Text(Arc<TextModel>),
    /// It still serves tensors.
    NoText(NoText),
}

impl TaskModel {
    pub fn task(&self) -> Option<Task> {
        match self {
            Self::Text(text) => Some(text.task()),
            Self::NoText(_) => None,
        }
    }

    /// What the task reads of the model's outputs.
    pub fn shortcut(&self) -> Option<Shortcut> {
        match self {
            Self::Text(text) => Some(text.shortcut()),
            Self::NoText(_) => None,
        }
    }

    /// An error says why there is none, in words that follow the model's name.
    pub fn text(&self) -> Result<&Arc<TextModel>, String> {
        match self {
            Self::Text(text) => Ok(text),
            Self::NoText(no_text) => Err(format!("takes no text, because {}", no_text.reason())),
        }
    }

    /// Why it has no task, in words that follow the model's name.
    pub fn refusal(&self) -> Option<String> {
        match self {
            Self::Text(_) => None,
            Self::NoText(_) => self.text().err(),
        }
    }

    /// What it does, or why it refuses to, in a sentence that follows the model's name. `None` if it is not meant for
    /// any task.
    pub fn summary(&self) -> Option<String> {
        match self {
            Self::Text(text) => Some(text.summary()),
            Self::NoText(NoText::NotATextModel(_)) => None,
            Self::NoText(_) => self.refusal().map(|refusal| refusal + "."),
        }
    }
}
