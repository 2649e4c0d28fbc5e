//! The two changes that Jitney makes to a graph, in memory only.

use std::collections::BTreeMap;

use super::{Flow, Graph, Node, constants, field::*, integers, nodes, value_names, wire::Message};

const FLOAT: usize = 1;
const INT64: usize = 7;
const OPSET_WITH_IDENTITY: usize = 13;

impl Graph {
    /// Frees the first axis of these inputs, which is fixed at `rows`. The other declared shapes assume that
    /// size, so they go. Only the probe can tell whether the result is still the same model.
    pub fn with_free_batch_axis(&self, inputs: &[&str], rows: usize) -> Self {
        let flow = Flow::trace(self, inputs.iter().map(|&input| (input.into(), 0)));
        let edit_tensor_type = |value: Message, change: &dyn Fn(Message) -> Message| {
            Some(value.edit(VALUE_TYPE, |kind| Some(kind.edit(TYPE_TENSOR, |tensor| Some(change(tensor))))))
        };
        let free_first_dim = |shape: Message| {
            let mut free = Some(batch_dim());
            Some(shape.edit(SHAPE_DIM, |dim| free.take().or(Some(dim))))
        };
        self.edit_main(|graph| {
            (free_reshapes(&graph, rows, &flow).without(GRAPH_VALUE_INFO))
                .edit(GRAPH_OUTPUT, |output| {
                    edit_tensor_type(output, &|tensor| tensor.without(TENSOR_TYPE_SHAPE))
                })
                .edit(GRAPH_INPUT, |input| match inputs.contains(&input.string(VALUE_NAME).as_str()) {
                    true => edit_tensor_type(input, &|tensor| tensor.edit(TENSOR_TYPE_SHAPE, free_first_dim)),
                    false => Some(input),
                })
        })
    }

    /// For each output that scikit-learn's ZipMap makes, its keys in the order of the columns behind it.
    pub fn classes(&self) -> BTreeMap<String, Vec<String>> {
        let outputs: Vec<_> = value_names(&self.main(), GRAPH_OUTPUT).collect();
        let classes = nodes(&self.main()).filter(|node| node.operator() == "ZipMap").map(|node| {
            let names = node.attribute("classlabels_strings").unwrap_or_default().strings(ATTRIBUTE_STRINGS);
            let numbers = node.integers("classlabels_int64s").into_iter().map(|class| class.to_string());
            (node.0.string(NODE_OUTPUT), names.chain(numbers).collect())
        });
        classes.filter(|(output, _)| outputs.contains(output)).collect()
    }

    /// Returns the matrix behind each of the [`classes`](Self::classes)' outputs. No protocol carries a list of
    /// maps, and building one costs more than most of these models do.
    pub fn without_zipmaps(&self) -> Self {
        let classes = self.classes();
        let as_identity = |node: Message| {
            let output = node.string(NODE_OUTPUT);
            let identity =
                Message::default().with(NODE_INPUT, node.string(NODE_INPUT)).with(NODE_OUTPUT, &output);
            let is_replaced = Node(node.clone()).operator() == "ZipMap" && classes.contains_key(&output);
            Some(if is_replaced { identity.with(NODE_OPERATOR, "Identity") } else { node })
        };
        let as_matrix = |value: Message| {
            let Some(classes) = classes.get(&value.string(VALUE_NAME)) else { return Some(value) };
            let empty = Message::default();
            let shape =
                empty.with(SHAPE_DIM, &empty).with(SHAPE_DIM, empty.with_integer(DIM_VALUE, classes.len()));
            let tensor = empty.with_integer(TENSOR_TYPE_ELEMENT, FLOAT).with(TENSOR_TYPE_SHAPE, shape);
            Some(value.without(VALUE_TYPE).with(VALUE_TYPE, empty.with(TYPE_TENSOR, tensor)))
        };
        let edit = |graph: Message| {
            graph
                .edit(GRAPH_NODE, as_identity)
                .edit(GRAPH_OUTPUT, as_matrix)
                .edit(GRAPH_VALUE_INFO, as_matrix)
        };
        let Self { mut model } = self.edit_main(edit);

        if !model
            .messages(MODEL_OPSET_IMPORT)
            .any(|opset| ["", "ai.onnx"].contains(&&*opset.string(OPSET_DOMAIN)))
        {
            model = model.with(
                MODEL_OPSET_IMPORT,
                Message::default().with_integer(OPSET_VERSION, OPSET_WITH_IDENTITY),
            );
        }
        Self { model }
    }

    fn edit_main(&self, change: impl Fn(Message) -> Message) -> Self {
        Self { model: self.model.edit(MODEL_GRAPH, |graph| Some(change(graph))) }
    }
}

/// PyTorch's exporter writes the example's batch size into the target of every Reshape.
fn free_reshapes(graph: &Message, rows: usize, flow: &Flow) -> Message {
    let constants = constants(graph);
    let mut targets = Message::default();
    let edited = graph.edit(GRAPH_NODE, |node| {
        let mut inputs = node.strings(NODE_INPUT);
        let (Some(data), Some(target)) = (inputs.next(), inputs.next()) else { return Some(node) };
        let is_reshape = node.string(NODE_OPERATOR) == "Reshape" && flow.depends_on_rows(&data);
        let mut dims = constants.get(&target).filter(|_| is_reshape).map(integers).unwrap_or_default();
        if dims.first().is_none_or(|&first| first <= 0 || first % rows as i64 != 0) {
            return Some(node);
        }
        // -1 is whatever is left, and only one dimension may be. 0 is the input's own, without `allowzero`.
        dims[0] = if dims.contains(&-1) { 0 } else { -1 };
        let name = format!("{}/free_batch", node.string(NODE_OUTPUT));
        let tensor =
            Message::default().with_integer(TENSOR_DIMS, dims.len()).with_integer(TENSOR_ELEMENT, INT64);
        targets = targets.with(
            GRAPH_INITIALIZER,
            tensor.with(TENSOR_NAME, &name).with(TENSOR_RAW_DATA, bytemuck::cast_slice(&dims)),
        );
        Some(node.without(NODE_INPUT).without(NODE_ATTRIBUTE).with(NODE_INPUT, data).with(NODE_INPUT, name))
    });
    // Protobuf messages merge by being written one after the other.
    Message([edited.0, targets.0].concat().into())
}

fn batch_dim() -> Message {
    Message::default().with(DIM_NAME, "batch")
}
