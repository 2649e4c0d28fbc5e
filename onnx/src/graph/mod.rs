//! What an ONNX file says that ONNX Runtime does not tell: its operators, its data flow and its other files.

mod flow;
mod rewrite;
mod wire;

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
pub(crate) use flow::Flow;
use wire::Message;

/// The field numbers of `onnx.proto`.
mod field {
    pub const MODEL_GRAPH: usize = 7;
    pub const MODEL_OPSET_IMPORT: usize = 8;
    pub const MODEL_FUNCTIONS: usize = 25;
    pub const OPSET_DOMAIN: usize = 1;
    pub const OPSET_VERSION: usize = 2;
    pub const FUNCTION_NODE: usize = 7;
    pub const GRAPH_NODE: usize = 1;
    pub const GRAPH_INITIALIZER: usize = 5;
    pub const GRAPH_INPUT: usize = 11;
    pub const GRAPH_OUTPUT: usize = 12;
    pub const GRAPH_VALUE_INFO: usize = 13;
    pub const NODE_INPUT: usize = 1;
    pub const NODE_OUTPUT: usize = 2;
    pub const NODE_OPERATOR: usize = 4;
    pub const NODE_ATTRIBUTE: usize = 5;
    pub const ATTRIBUTE_NAME: usize = 1;
    pub const ATTRIBUTE_INTEGER: usize = 3;
    pub const ATTRIBUTE_TENSOR: usize = 5;
    pub const ATTRIBUTE_GRAPH: usize = 6;
    pub const ATTRIBUTE_INTEGERS: usize = 8;
    pub const ATTRIBUTE_STRINGS: usize = 9;
    pub const TENSOR_DIMS: usize = 1;
    pub const TENSOR_ELEMENT: usize = 2;
    pub const TENSOR_INTEGERS: usize = 7;
    pub const TENSOR_NAME: usize = 8;
    pub const TENSOR_RAW_DATA: usize = 9;
    pub const TENSOR_EXTERNAL_DATA: usize = 13;
    pub const ENTRY_KEY: usize = 1;
    pub const ENTRY_VALUE: usize = 2;
    pub const VALUE_NAME: usize = 1;
    pub const VALUE_TYPE: usize = 2;
    pub const TYPE_TENSOR: usize = 1;
    pub const TENSOR_TYPE_ELEMENT: usize = 1;
    pub const TENSOR_TYPE_SHAPE: usize = 2;
    pub const SHAPE_DIM: usize = 1;
    pub const DIM_VALUE: usize = 1;
    pub const DIM_NAME: usize = 2;
}
use field::*;

/// Enough to make varied text from.
const MOST_WORDS: usize = 4096;

#[derive(Debug, Clone)]
pub(crate) struct Graph {
    model: Message,
}

#[derive(Debug, Clone)]
struct Node(Message);

impl Graph {
    pub fn new(file: Bytes) -> Self {
        Self { model: Message(file) }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.model.0
    }

    fn main(&self) -> Message {
        self.model.messages(MODEL_GRAPH).next().unwrap_or_default()
    }

    /// The weights files, by their paths from the model's folder.
    pub fn external_files(&self) -> BTreeSet<String> {
        let (mut graphs, mut files) = (vec![self.main()], BTreeSet::new());
        while let Some(graph) = graphs.pop() {
            let attributes = || nodes(&graph).flat_map(|node| node.0.messages(NODE_ATTRIBUTE));
            graphs.extend(attributes().flat_map(|attribute| attribute.messages(ATTRIBUTE_GRAPH)));
            let tensors = attributes().flat_map(|attribute| attribute.messages(ATTRIBUTE_TENSOR));
            let entries = tensors
                .chain(graph.messages(GRAPH_INITIALIZER))
                .flat_map(|it| it.messages(TENSOR_EXTERNAL_DATA));
            files.extend(
                entries.filter(|it| it.string(ENTRY_KEY) == "location").map(|it| it.string(ENTRY_VALUE)),
            );
        }
        files
    }

    /// Vocabularies and categories. A text model gives the same answer for all words that it does not know,
    /// and that would show the probe nothing.
    pub fn words(&self) -> Vec<String> {
        let attributes = nodes(&self.main()).flat_map(|node| node.0.messages(NODE_ATTRIBUTE));
        let is_vocabulary = |it: &Message| {
            ["pool_strings", "cats_strings", "keys_strings"].contains(&&*it.string(ATTRIBUTE_NAME))
        };
        attributes
            .filter(is_vocabulary)
            .flat_map(|it| it.strings(ATTRIBUTE_STRINGS))
            .take(MOST_WORDS)
            .collect()
    }
}

fn nodes(graph: &Message) -> impl Iterator<Item = Node> + use<> {
    graph.messages(GRAPH_NODE).map(Node)
}

/// The graph's constants by name, as tensors that have not been read yet.
fn constants(graph: &Message) -> BTreeMap<String, Message> {
    let constant = |node: Node| {
        Some((node.0.string(NODE_OUTPUT), node.attribute("value")?.messages(ATTRIBUTE_TENSOR).next()?))
    };
    let initializers = graph.messages(GRAPH_INITIALIZER).map(|tensor| (tensor.string(TENSOR_NAME), tensor));
    nodes(graph)
        .filter(|node| node.operator() == "Constant")
        .filter_map(constant)
        .chain(initializers)
        .collect()
}

/// The values of an INT64 tensor.
fn integers(tensor: &Message) -> Vec<i64> {
    let raw = tensor.messages(TENSOR_RAW_DATA).next().unwrap_or_default().0;
    raw.as_chunks()
        .0
        .iter()
        .map(|&bytes| i64::from_le_bytes(bytes))
        .chain(tensor.integers(TENSOR_INTEGERS))
        .collect()
}

fn value_names(graph: &Message, side: usize) -> impl Iterator<Item = String> + use<> {
    graph.messages(side).map(|value| value.string(VALUE_NAME))
}

impl Node {
    fn operator(&self) -> String {
        self.0.string(NODE_OPERATOR)
    }

    fn attribute(&self, name: &str) -> Option<Message> {
        self.0.messages(NODE_ATTRIBUTE).find(|attribute| attribute.string(ATTRIBUTE_NAME) == name)
    }

    /// The value of an attribute that is an integer or a list of them.
    fn integers(&self, name: &str) -> Vec<i64> {
        let attribute = self.attribute(name).unwrap_or_default();
        [attribute.integers(ATTRIBUTE_INTEGER), attribute.integers(ATTRIBUTE_INTEGERS)].concat()
    }
}
