//! A list of nodes that a pass writes, with names that the graph does not have.

use std::collections::HashSet;

use bytes::Bytes;

use crate::{
    Graph,
    graph::{
        messages::{Attribute, Node, Tensor, element},
        names_read,
    },
};

/// The numbers that ONNX gives to kinds of attributes.
const INTEGER: i32 = 2;
const TENSOR: i32 = 4;
const GRAPH: i32 = 5;
const INTEGERS: i32 = 7;

pub(super) struct NewNodes {
    nodes: Vec<Node>,
    prefix: String,
    names: usize,
}

impl NewNodes {
    pub fn beside(graph: &Graph) -> Self {
        // A graph that is rewritten twice has another size the second time.
        Self { nodes: Vec::new(), prefix: format!("jitney.{}.", graph.bytes().len()), names: 0 }
    }

    pub fn name(&mut self) -> Bytes {
        self.names += 1;
        format!("{}{}", self.prefix, self.names).into()
    }

    pub fn push(&mut self, node: Node) {
        self.nodes.push(node);
    }

    /// Returns the name of the node's output.
    pub fn add<const N: usize>(
        &mut self,
        operator: &'static str,
        inputs: [&Bytes; N],
        axis: Option<usize>,
    ) -> Bytes {
        let output = self.name();
        self.add_as(&output, operator, inputs, axis);
        output
    }

    pub fn add_as<const N: usize>(
        &mut self,
        output: &Bytes,
        operator: &'static str,
        inputs: [&Bytes; N],
        axis: Option<usize>,
    ) {
        let axis = axis.map(|axis| Attribute { integer: Some(axis as i64), ..attribute("axis", INTEGER) });
        self.push(node(
            operator,
            inputs.map(Bytes::clone).into(),
            vec![output.clone()],
            Vec::from_iter(axis),
        ));
    }

    pub fn reshape(&mut self, tensor: &Bytes, target: Vec<i64>) -> Bytes {
        let target = self.integers(target);
        self.add("Reshape", [tensor, &target], None)
    }

    pub fn transpose(&mut self, tensor: &Bytes, order: &[i64]) -> Bytes {
        let output = self.name();
        self.push(node("Transpose", vec![tensor.clone()], vec![output.clone()], vec![list("perm", order)]));
        output
    }

    /// A constant vector of INT64.
    pub fn integers(&mut self, int64s: Vec<i64>) -> Bytes {
        let (output, dims) = (self.name(), vec![int64s.len() as i64]);
        self.push(constant(
            &output,
            Tensor { element_type: Some(element::INT64), dims, int64s, ..Tensor::default() },
        ));
        output
    }

    /// The nodes, without those that these tensors do not depend on.
    pub fn needed_for<'a>(self, outputs: impl IntoIterator<Item = &'a [u8]>) -> Vec<Node> {
        let mut needed: HashSet<_> = outputs.into_iter().map(Bytes::copy_from_slice).collect();
        let mut kept = Vec::new();
        for node in self.nodes.into_iter().rev() {
            if node.outputs.iter().any(|name| !name.is_empty() && needed.contains(name)) {
                needed.extend(names_read(&node));
                kept.push(node);
            }
        }
        kept.reverse();
        kept
    }
}

pub(super) fn node(
    operator: &'static str,
    inputs: Vec<Bytes>,
    outputs: Vec<Bytes>,
    attributes: Vec<Attribute>,
) -> Node {
    Node { op_type: Some(operator.into()), inputs, outputs, attributes, ..Node::default() }
}

pub(super) fn constant(output: &Bytes, value: Tensor) -> Node {
    let value = Attribute { tensor: Some(Box::new(value)), ..attribute("value", TENSOR) };
    node("Constant", Vec::new(), vec![output.clone()], vec![value])
}

pub(super) fn subgraph(name: &'static str, graph: crate::graph::messages::Graph) -> Attribute {
    Attribute { graph: Some(Box::new(graph)), ..attribute(name, GRAPH) }
}

pub(super) fn list(name: &'static str, integers: &[i64]) -> Attribute {
    Attribute { integers: integers.into(), ..attribute(name, INTEGERS) }
}

fn attribute(name: &'static str, kind: i32) -> Attribute {
    Attribute { name: Some(name.into()), kind: Some(kind), ..Attribute::default() }
}
