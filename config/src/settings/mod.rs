//! The table of settings, and the precedence between the places that give them.

mod layer;
mod table;

pub use layer::Origins;
pub(crate) use layer::{Layer, Stack};
pub use table::*;
