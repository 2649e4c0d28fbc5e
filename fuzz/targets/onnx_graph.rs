//! What Jitney reads and edits in an ONNX file by itself.
#![no_main]

use jitney_engine::{Analysis, Axis, Extent, InputShape};
use jitney_onnx::{Graph, analysis::{self, RowFlow}, passes};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let graph = Graph::new(data.to_vec().into());
    let _ = (graph.external_files(), graph.vocabulary(), passes::remove_zipmaps(&graph));
    let _ = passes::free_batch_axis(&graph, &["x", "pixels"], 1);
    let _ = Analysis::from(RowFlow::trace(&graph, &["x", "pixels"].map(|name| (name, data.len() % 2))));
    let dims = vec![Extent::Rows, Extent::Length];
    let inputs = ["x", "pixels"].map(|name| InputShape { name: name.into(), dims: dims.clone(), pad_value: Some(0.0) });
    let _ = [Axis::Batch, Axis::Length].map(|axis| analysis::size_effect(&graph, axis, &inputs));
});
