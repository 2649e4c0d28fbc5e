//! Lets a model that was exported for one batch size take any.

use bytes::Bytes;

use crate::{
    Graph,
    analysis::RowFlow,
    graph::messages::{self, Dim, Tensor, element},
};

/// Frees the first axis of these inputs, which is fixed at `rows`. The other declared shapes assume that size, so
/// they are dropped.
pub fn free_batch_axis(graph: &Graph, inputs: &[&str], rows: usize) -> Graph {
    let flow = RowFlow::trace(graph, &Vec::from_iter(inputs.iter().map(|&input| (input, 0))));
    graph.edit(|model| {
        let main = model.graph.get_or_insert_default();
        free_reshapes(main, graph.main(), rows, &flow);
        main.value_info.clear();
        for output in main.outputs.iter_mut().filter_map(|output| output.tensor_type_mut()) {
            output.shape = None;
        }
        let freed =
            main.inputs.iter_mut().filter(|input| inputs.iter().any(|it| it.as_bytes() == input.name()));
        for first in freed.filter_map(|input| input.tensor_type_mut()?.shape.as_mut()?.dims.first_mut()) {
            *first = Dim { name: Some("batch".into()), ..Dim::default() };
        }
    })
}

/// PyTorch's exporter writes the example's batch size into the target of every Reshape.
fn free_reshapes(edited: &mut messages::Graph, original: &messages::Graph, rows: usize, flow: &RowFlow<'_>) {
    let constants = original.constants();
    let reshapes = edited.nodes.iter_mut().filter(|node| node.operator() == "Reshape");
    for node in reshapes.filter(|node| flow.depends_on_rows(node.input(0))) {
        let mut dims = constants.get(node.input(1)).map_or(Vec::new(), |target| target.integers());
        if node.inputs.len() != 2 || dims.first().is_none_or(|&first| first <= 0 || first % rows as i64 != 0)
        {
            continue;
        }
        // In a Reshape, -1 infers a dimension and may appear only once. If it is taken, use 0, which copies the
        // input's dimension once the `allowzero` attribute is cleared.
        dims[0] = if dims.contains(&-1) { 0 } else { -1 };
        node.attributes.clear();
        node.inputs[1] = Bytes::from([node.output(0), b"/free_batch"].concat());
        edited.initializers.push(Tensor {
            name: Some(node.inputs[1].clone()),
            element_type: Some(element::INT64),
            dims: vec![dims.len() as i64],
            int64s: dims,
            ..Tensor::default()
        });
    }
}
