//! A picture in, and labels or a vector out, for a model whose files say how a picture is prepared.
//!
//! # Invariants
//! - A picture is prepared as `transformers` or timm prepares it. What Jitney cannot match, it refuses.
//! - Nothing of a picture's size is allocated before that size has been checked, and its memory has been stated.
//! - A fault in these files never fails a load, since the model can still serve tensors.

mod chunks;
mod fields;
mod files;
mod head;
mod model;
mod orientation;
mod picture;
mod preprocess;
mod processor;
mod segments;
mod timm;

pub(crate) use files::files_beside;
pub(crate) use model::NoPictures;
pub use model::{ImageModel, OpenPicture};
