//! Sorts nodes so that each follows those whose outputs it reads. The analyses rely on that order, and ONNX Runtime
//! accepts files in any.

use std::collections::HashMap;

use bytes::Bytes;

use super::messages::Node;

/// Nodes that are already in order stay as they are.
pub(super) fn sort(nodes: &mut Vec<Node>) {
    let attributes = nodes.iter_mut().flat_map(|node| &mut node.attributes);
    attributes.filter_map(|it| it.graph.as_mut()).for_each(|subgraph| sort(&mut subgraph.nodes));

    let outputs = nodes
        .iter()
        .enumerate()
        .flat_map(|(at, node)| node.outputs.iter().map(move |name| (name.clone(), at)));
    let producers: HashMap<_, _> = outputs.filter(|(name, _)| !name.is_empty()).collect();
    let mut unvisited: Vec<_> = std::mem::take(nodes).into_iter().map(Some).collect();
    // A node goes back on the stack beneath its producers, and is placed when it comes up again.
    let mut stack: Vec<_> = (0..unvisited.len()).rev().map(|at| (at, None)).collect();
    while let Some((at, visited)) = stack.pop() {
        if let Some(node) = visited {
            nodes.push(node);
        } else if let Some(node) = unvisited[at].take() {
            let names = names_read(&node);
            stack.push((at, Some(node)));
            stack.extend(names.iter().filter_map(|name| Some((*producers.get(name)?, None))));
        }
    }
}

/// Its inputs, and then what its subgraphs read. A subgraph can read any tensor from outside by name.
pub(crate) fn names_read(node: &Node) -> Vec<Bytes> {
    let inner = node.subgraphs().flat_map(|subgraph| &subgraph.nodes).flat_map(names_read);
    let returned = node.subgraphs().flat_map(|subgraph| &subgraph.outputs).filter_map(|it| it.name.clone());
    node.inputs.iter().cloned().chain(inner).chain(returned).collect()
}
