//! The changes that Jitney makes to a graph, in memory only.

mod batch_axis;
mod zipmap;

pub use batch_axis::free_batch_axis;
pub use zipmap::remove_zipmaps;
