//! A task, such as embedding, prepares a model's inputs from what a caller has, and finishes its outputs.

mod part;
pub(crate) mod text;

pub use part::Part;
