//! Where a model's files come from: a disk, or the Hugging Face hub.

mod companions;
mod hub;
mod model_file;

pub(crate) use companions::{Companions, Unavailable};
pub use hub::Original;
pub(crate) use model_file::{ModelFile, weights_of};
