//! Finds where the batch's size, or the padded length, reaches a graph's values and not only its shapes.
//!
//! A rotary model changes its frequencies once the length passes 1,024, say, and no short run shows that. So this
//! works out every tensor's shape, and every number that is made from shapes, for thousands of sizes at once. A
//! number that reaches an output as data must be the same for all of them, and a shape must grow smoothly. The
//! first size at which that fails is the limit.
//!
//! # Invariants
//! - It fails closed: a number that follows the size and cannot be worked out counts as changing at every size.
//! - It runs nothing, and reads no weights but the smallest constants.

mod arithmetic;
mod fact;
mod indexing;
mod layers;
mod shapes;
mod shaping;
mod size;
mod step;
mod tracer;

use fact::{Fact, Leak, MOST_VALUES};
use jitney_engine::{Axis, Extent, InputShape, SizeEffect};
pub(crate) use shapes::{IR_WITH_DEFAULTS, Shapes};
pub(crate) use size::Size;
use size::UNKNOWN;
pub(crate) use step::position;
use tracer::Tracer;

use crate::Graph;

/// The batch's size while the length is traced. Its row numbers are too many to be taken for a shape.
const ROWS: usize = MOST_VALUES + 1;
/// The batch's size is traced again with this in the other free axes, since a threshold may count both.
const LONG: usize = 4096;

/// `None` if no size of this `axis` changes the outputs' values.
pub fn size_effect(graph: &Graph, axis: Axis, inputs: &[InputShape]) -> Option<SizeEffect> {
    if !graph.is_readable() {
        return Some(SizeEffect { limit: 0, reason: super::UNREADABLE.into() });
    }
    let has_free_axes = inputs.iter().flat_map(|input| &input.dims).any(|it| matches!(it, Extent::Free(_)));
    let mut leak = trace(graph, axis, inputs, None);
    if axis == Axis::Batch && has_free_axes && leak.is_none() {
        leak = trace(graph, axis, inputs, Some(LONG));
    }
    let Leak { limit, operator, .. } = leak?;
    let limit = smallest(axis) + limit;
    let cause = match axis {
        Axis::Batch => "the rest of the batch",
        Axis::Length => "the padded length",
    };
    Some(SizeEffect {
        limit,
        reason: format!("its {operator} operator can make an answer depend on {cause}"),
    })
}

/// Decoders treat a length of 1 apart, with the same result. The probe runs that length, so it is left out here.
fn smallest(axis: Axis) -> usize {
    if axis == Axis::Batch { 1 } else { 2 }
}

/// `free` replaces the sizes that the probe used for the other free axes.
fn trace(graph: &Graph, axis: Axis, inputs: &[InputShape], free: Option<usize>) -> Option<Leak> {
    let traced = Size::traced(smallest(axis));
    let size = |extent: &Extent| match (*extent, axis) {
        (Extent::Rows, Axis::Batch) | (Extent::Length, Axis::Length) => traced.clone(),
        (Extent::Rows, Axis::Length) => Size::Fixed(ROWS as f64),
        (Extent::Fixed(size), _) => Size::Fixed(size as f64),
        (Extent::Free(size), Axis::Batch) => Size::Fixed(free.unwrap_or(size) as f64),
        (Extent::Free(_) | Extent::Length, _) => UNKNOWN,
    };
    let fact = |input: &InputShape| {
        let mut fact = Fact::with_dims(input.dims.iter().map(size));
        fact.has_rows = input.dims.contains(&Extent::Rows);
        fact.values = fact.count().map(|count| vec![UNKNOWN; count]);
        fact.padding = input.pad_value.map_or(UNKNOWN, Size::Fixed);
        (input.name.clone().into(), fact)
    };
    Tracer::new(graph, axis).leak_in_outputs(inputs.iter().map(fact))
}
