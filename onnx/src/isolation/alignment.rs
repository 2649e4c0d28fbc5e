//! Takes misaligned weights back into a saved graph. The runtime saves small tensors end to end, and its kernels crash
//! on packed weights that do not start on a vector's boundary.

use std::{fs::File, os::unix::fs::FileExt};

use crate::{
    Graph,
    graph::messages::{self, Tensor},
};

/// The widest vector, in bytes.
const ALIGNMENT: u64 = 64;

/// `None` if the `weights` cannot be read, or are not described as expected.
pub(super) fn with_aligned_weights(graph: &Graph, weights: &File) -> Option<Graph> {
    let mut result = Some(());
    let aligned = graph.edit(|model| result = model.graph.as_mut().and_then(|graph| align(graph, weights)));
    result.map(|()| aligned)
}

fn align(graph: &mut messages::Graph, weights: &File) -> Option<()> {
    for tensor in graph.initializers.iter_mut().filter(|tensor| !tensor.external_data.is_empty()) {
        if !is_aligned(tensor)? {
            let mut bytes = vec![0; number(tensor, b"length")? as usize];
            weights.read_exact_at(&mut bytes, number(tensor, b"offset")?).ok()?;
            (tensor.raw_data, tensor.data_location) = (Some(bytes.into()), None);
            tensor.external_data.clear();
        }
    }
    for attribute in graph.nodes.iter_mut().flat_map(|node| &mut node.attributes) {
        let mut subgraphs = attribute.graph.as_deref_mut().into_iter().chain(&mut attribute.graphs);
        subgraphs.try_for_each(|subgraph| align(subgraph, weights))?;
    }
    Some(())
}

/// A packed form is listed as `key|offset;length;checksum`, with one such part for each of its buffers.
fn is_aligned(tensor: &Tensor) -> Option<bool> {
    let mut offsets = vec![number(tensor, b"offset")?];
    for packed in tensor.external_data.iter().filter(|entry| entry.key().starts_with(b"prepacked")) {
        for buffer in str::from_utf8(packed.value()).ok()?.split('|').skip(1) {
            offsets.push(buffer.split(';').next()?.parse().ok()?);
        }
    }
    Some(offsets.iter().all(|offset| offset.is_multiple_of(ALIGNMENT)))
}

fn number(tensor: &Tensor, key: &[u8]) -> Option<u64> {
    let entry = tensor.external_data.iter().find(|entry| entry.key() == key)?;
    str::from_utf8(entry.value()).ok()?.parse().ok()
}
