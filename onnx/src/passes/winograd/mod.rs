//! Computes 3×3 convolutions by Winograd's method, which takes up to four times fewer multiplications.
//!
//! Images stay in the runtime's blocked layout from layer to layer. The runtime would not carry that layout past a
//! custom operator, so this pass also writes the neighbouring convolutions, pools and activations in it.
//!
//! # Invariants
//! - Every original value that is still read keeps its name and its layout. So a node that is not understood is
//!   simply kept.
//! - The channels that pad a block are finite, and have only zero weights.

mod affine;
mod convolution;
mod neighbours;
mod noise;
mod size;
mod values;

use std::collections::HashMap;

use jitney_kernels::{blocked::Block, winograd::Order};
pub(crate) use values::Target;
use values::Values;

use super::builder::Builder;
use crate::{
    Graph,
    operators::{BLOCKED_DOMAIN, DOMAIN},
};

pub(crate) fn apply(graph: &Graph) -> Option<Graph> {
    let target = match Block::native() {
        Some(block) => Target { block, order: Order::Blocked },
        None => Target { block: Block::Eight, order: Order::RowMajor },
    };
    rewrite_for(graph, target)
}

pub(crate) fn rewrite_for(graph: &Graph, target: Target) -> Option<Graph> {
    let mut builder = Builder::new(graph)?;
    // This spares other models the copying of their weights.
    let suited: Vec<_> =
        graph.main().nodes.iter().filter(|node| convolution::may_suit_winograd(&builder, node)).collect();
    let sensitive = noise::sensitive_values(graph.main());
    if suited.is_empty() || suited.iter().any(|node| sensitive.contains(node.output(0))) {
        return None;
    }

    let mut values = Values::new(graph.main(), target);
    let mut layers = convolution::Layers { weights: HashMap::new(), winograd_layers: 0 };
    builder.walk(|builder, node| match node.operator() {
        "Conv" => layers.convolution(builder, &mut values, node),
        "BatchNormalization" => layers.normalisation(builder, &mut values, node),
        _ => neighbours::rewrite(builder, &mut values, node),
    });
    let domains: &[_] = if target.has_blocked_operators() { &[DOMAIN, BLOCKED_DOMAIN] } else { &[DOMAIN] };
    (layers.winograd_layers > 0).then(|| builder.finish(domains))?
}
