//! Replaces scikit-learn's ZipMap. No protocol carries a list of maps, and building one costs more than most of
//! these models do.

use crate::{
    Graph,
    graph::messages::{Dim, Node, Opset, Shape, TensorType, Type, element, text},
};

const OPSET_WITH_IDENTITY: i64 = 13;

/// Makes each output that has [classes](Graph::classes) the matrix behind it. Other graphs stay as they are.
pub fn remove_zipmaps(graph: &Graph) -> Graph {
    let classes = graph.classes();
    if classes.is_empty() {
        return graph.clone();
    }
    graph.edit(|model| {
        let main = model.graph.get_or_insert_default();
        for node in &mut main.nodes {
            if node.operator() == "ZipMap" && classes.contains_key(&text(node.output(0))) {
                let Node { inputs, outputs, .. } = std::mem::take(node);
                *node = Node { inputs, outputs, op_type: Some("Identity".into()), ..Node::default() };
            }
        }
        for value in main.outputs.iter_mut().chain(&mut main.value_info) {
            if let Some(classes) = classes.get(&text(value.name())) {
                value.kind = Some(matrix(classes.len()));
            }
        }
        if !model.opsets.iter().any(|opset| matches!(opset.domain(), b"" | b"ai.onnx")) {
            model.opsets.push(Opset { domain: None, version: Some(OPSET_WITH_IDENTITY) });
        }
    })
}

fn matrix(columns: usize) -> Type {
    let dims = vec![Dim::default(), Dim { size: Some(columns as i64), ..Dim::default() }];
    let tensor = TensorType { element_type: Some(element::FLOAT), shape: Some(Shape { dims }) };
    Type { tensor: Some(tensor), ..Type::default() }
}
