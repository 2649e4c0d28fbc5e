//! Finds the values whose rounding errors matter. Winograd's method leaves a little noise where the direct way gives
//! exactly zero, and a comparison or a division would turn that into a different answer.

use std::collections::HashSet;

use bytes::Bytes;

use crate::graph::{
    messages::{Graph, Node, element},
    names_read,
};

const AMPLIFYING: &str = "Ceil Equal Floor Greater GreaterOrEqual Less LessOrEqual Log LpNormalization Mod NonZero \
    Pow Reciprocal Round Shrink Sign Sqrt ThresholdedRelu Unique";
/// Noise does not pass these: they read no values, or they average it with the whole image's.
const BLOCKING: &str = "GlobalAveragePool Shape Size";

/// The names of all the values from which noise would reach an operator that amplifies it.
pub(super) fn sensitive_values(graph: &Graph) -> HashSet<Bytes> {
    let mut sensitive = HashSet::new();
    for node in graph.nodes.iter().rev().filter(|node| !node.is_one_of(BLOCKING)) {
        if amplifies(node) || node.outputs.iter().any(|output| sensitive.contains(&output[..])) {
            sensitive.extend(names_read(node));
        } else if node.operator() == "Div" {
            sensitive.extend(node.inputs.get(1).cloned());
        }
    }
    sensitive
}

fn amplifies(node: &Node) -> bool {
    let makes_integers = node.integers("to").iter().any(|&kind| element::is_integer(kind as i32));
    let mut inner = node.subgraphs().flat_map(|subgraph| &subgraph.nodes);
    node.is_one_of(AMPLIFYING)
        || (node.operator() == "Cast" && makes_integers)
        || inner.any(|node| amplifies(node) || node.operator() == "Div")
}
