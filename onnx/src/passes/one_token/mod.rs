//! Computes only the token that is used. A classifier picks the first or the last position of its last layer, so
//! this moves that choice upstream, through every operator that treats positions apart.
//!
//! # Invariants
//! - A tensor is narrowed only if nothing reads its other positions.
//! - The picked position goes through the same operators as before, or through products of bounded values in another
//!   order, so the answer is the same for any inputs.
//! - Inputs whose lengths disagree still fail, although the operators that compared them now see one position.

mod demand;
mod folded;
mod narrow;
mod projection;
mod rules;

use bytes::Bytes;
use demand::Demands;
use narrow::Narrower;
use rules::{End, Rules, Token};

use super::new_nodes::NewNodes;
use crate::{Graph, graph::messages::Node};

pub(super) fn apply(graph: &Graph) -> Option<Graph> {
    let main = graph.main();
    if !main.nodes.iter().any(|node| node.is_one_of("Gather Slice")) {
        return None;
    }
    let rules = Rules::of(graph)?;
    let outputs = main.outputs.iter().map(|output| output.name());
    let demands = Demands::trace(&rules, outputs.clone().map(|output| (output, None)));
    let nodes = Narrower::run(&rules, &demands, NewNodes::beside(graph))?.into_nodes().needed_for(outputs);
    Some(graph.edit(|model| model.graph.get_or_insert_default().nodes = nodes))
}

/// The nodes that make only these outputs, and the names that they give them. If `first_token` is set, they may keep
/// only the first position of each one's second axis. `None` if no product gets smaller.
pub(super) fn for_outputs(
    graph: &Graph,
    outputs: &[Bytes],
    first_token: bool,
) -> Option<(Vec<Node>, Vec<Bytes>)> {
    let rules = Rules::of(graph)?;
    let token = first_token.then_some(Token { axis: 1, end: End::First });
    let demands = Demands::trace(&rules, outputs.iter().map(|output| (&output[..], token)));
    let narrower = Narrower::run(&rules, &demands, NewNodes::beside(graph))?;
    let names: Vec<_> = outputs.iter().map(|output| narrower.name_of(output)).collect();
    Some((narrower.into_nodes().needed_for(names.iter().map(|name| &name[..])), names))
}
