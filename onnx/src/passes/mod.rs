//! The changes that Jitney makes to a graph, in memory only.

mod batch_axis;
mod builder;
pub(crate) mod int8;
mod new_nodes;
mod one_token;
mod reseed;
mod shortcut;
pub(crate) mod winograd;
mod zipmap;

pub use batch_axis::free_batch_axis;
use jitney_engine::{Precision, Rewrite, Trusted};
pub(crate) use reseed::{draws_random_numbers, reseed};
pub(crate) use shortcut::add_shortcut;
pub use zipmap::remove_zipmaps;

use crate::Graph;

/// A rewrite that may make a graph faster. The loader uses it only after proving and racing it.
pub(crate) struct Pass {
    pub rewrite: Rewrite,
    /// Gives `None` for a graph in which it finds nothing to change. The inputs and outputs must stay as they are.
    pub apply: fn(&Graph) -> Option<Graph>,
}

/// They are tried in this order, and each is given the graph that the earlier winners left. Exact ones come first.
pub(crate) const PASSES: &[Pass] = &[
    Pass {
        rewrite: Rewrite { name: "one token", precision: Precision::Exact, trusted: Trusted::Always },
        apply: one_token::apply,
    },
    Pass {
        // A huge pixel would swamp the others in its tile, and an infinite one would make them all NaN.
        rewrite: Rewrite { name: "winograd", precision: Precision::Exact, trusted: Trusted::UpTo(1024.0) },
        apply: winograd::apply,
    },
    Pass {
        rewrite: Rewrite { name: "int8", precision: Precision::Int8, trusted: Trusted::Always },
        apply: int8::apply,
    },
];
