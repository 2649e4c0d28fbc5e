//! What a load found out about a model's task, whatever kind of item it takes.

use std::sync::Arc;

use super::{
    image::{ImageModel, NoPictures},
    task::Task,
    text::{NoText, TextModel},
};
use crate::binding::Shortcut;

pub(crate) enum TaskModel {
    Text(Arc<TextModel>),
    Image(Arc<ImageModel>),
    /// It still serves tensors, as does the next.
    NoText(NoText),
    NoPictures(NoPictures),
}

impl TaskModel {
    pub fn task(&self) -> Option<Task> {
        match self {
            Self::Text(text) => Some(text.task()),
            Self::Image(image) => Some(image.task()),
            Self::NoText(_) | Self::NoPictures(_) => None,
        }
    }

    /// What the task reads of the model's outputs.
    pub fn shortcut(&self) -> Option<Shortcut> {
        match self {
            Self::Text(text) => Some(text.shortcut()),
            Self::Image(image) => Some(image.shortcut()),
            Self::NoText(_) | Self::NoPictures(_) => None,
        }
    }

    /// An error says why there is none, in words that follow the model's name.
    pub fn text(&self) -> Result<&Arc<TextModel>, String> {
        match self {
            Self::Text(text) => Ok(text),
            Self::NoText(no_text) => Err(format!("takes no text, because {}", no_text.reason())),
            Self::Image(_) | Self::NoPictures(_) => {
                Err("takes no text, because it has no input for token ids".into())
            }
        }
    }

    pub fn image(&self) -> Option<&Arc<ImageModel>> {
        if let Self::Image(image) = self { Some(image) } else { None }
    }

    /// Why it has no task, in words that follow the model's name.
    pub fn refusal(&self) -> Option<String> {
        match self {
            Self::Text(_) | Self::Image(_) => None,
            Self::NoText(_) => self.text().err(),
            Self::NoPictures(NoPictures::NoFiles(reason) | NoPictures::Refused(reason)) => {
                Some(format!("takes no pictures, because {reason}"))
            }
        }
    }

    /// What it does, or why it refuses to, in a sentence that follows the model's name. `None` if it is not meant for
    /// any task.
    pub fn summary(&self) -> Option<String> {
        match self {
            Self::Text(text) => Some(text.summary()),
            Self::Image(image) => Some(image.summary()),
            Self::NoText(NoText::NotATextModel(_)) | Self::NoPictures(NoPictures::NoFiles(_)) => None,
            Self::NoText(_) | Self::NoPictures(_) => self.refusal().map(|refusal| refusal + "."),
        }
    }
}
