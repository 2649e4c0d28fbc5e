//! A task, such as embedding, prepares a model's inputs from what a caller has, and finishes its outputs.

pub(crate) mod image;
mod json_file;
mod labels;
mod model;
mod part;
mod task;
pub(crate) mod text;
mod vectors;

pub(crate) use model::TaskModel;
pub use part::Part;
pub use task::Task;
