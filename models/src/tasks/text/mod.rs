//! Text in, and a vector or scores out, for a model that has a tokenizer.
//!
//! # Invariants
//! - An answer is what `sentence-transformers` gives for the same files, or for labels, `transformers`.
//!   What Jitney cannot match, it refuses.
//! - A setting beats the model's files, and nothing is guessed where both are silent.
//! - A text costs time in proportion to the part of it that decides its tokens.

mod choice;
mod family;
mod files;
mod head;
mod inputs;
mod model;
mod pooling;
mod prompts;
mod request;
mod steps;
mod tokenizer;

pub(crate) use choice::NoText;
pub use choice::{Chosen, ChosenBy};
pub(crate) use files::files_beside;
pub(crate) use model::Runnable;
pub use model::TextModel;
pub use request::TextRequest;
