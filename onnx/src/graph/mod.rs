//! An ONNX file as typed messages, for what ONNX Runtime does not tell: its operators and its other files.

pub(crate) mod messages;
mod order;
mod weights;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    sync::Arc,
};

use bytes::Bytes;
use messages::{Model, Node, Opset, TensorType, Type, Value, element, text};
pub(crate) use order::names_read;
use prost::Message;

/// This many are enough to make varied text from.
const MOST_WORDS: usize = 4096;
const VOCABULARIES: [&str; 3] = ["pool_strings", "cats_strings", "keys_strings"];

/// A file, with its messages. Their weights are views of the file's bytes, so a clone is cheap.
#[derive(Debug, Clone)]
pub struct Graph {
    file: Bytes,
    model: Arc<Model>,
    /// Where passes read its external weights.
    folder: Option<Arc<Path>>,
}

impl Graph {
    /// A file that cannot be decoded has no nodes here. It may be in ONNX Runtime's own format, so the runtime is
    /// left to judge it.
    pub fn new(file: Bytes) -> Self {
        let mut model = Model::decode(file.clone()).unwrap_or_default();
        order::sort(&mut model.graph.get_or_insert_default().nodes);
        model.functions.iter_mut().for_each(|function| order::sort(&mut function.nodes));
        Self { file, model: Arc::new(model), folder: None }
    }

    /// A graph that returns its input.
    pub(crate) fn smallest() -> Self {
        let tensor = Some(TensorType { element_type: Some(element::FLOAT), shape: None });
        let kind = Some(Type { tensor, ..Type::default() });
        let value = vec![Value { name: Some("x".into()), kind, ..Value::default() }];
        let graph = messages::Graph { inputs: value.clone(), outputs: value, ..Default::default() };
        let opsets = vec![Opset { domain: None, version: Some(17) }];
        let model = Model { ir_version: Some(8), graph: Some(graph), opsets, ..Model::default() };
        Self::new(model.encode_to_vec().into())
    }

    /// The file, byte for byte as it was given.
    pub fn bytes(&self) -> &[u8] {
        &self.file
    }

    /// Whether its operators could be decoded.
    pub fn is_readable(&self) -> bool {
        !self.main().outputs.is_empty()
    }

    pub(crate) fn model(&self) -> &Model {
        &self.model
    }

    pub(crate) fn main(&self) -> &messages::Graph {
        self.model.graph.as_ref().expect("`new` gives every model a graph")
    }

    /// Makes a new file from the changed messages.
    pub(crate) fn edit(&self, change: impl FnOnce(&mut Model)) -> Self {
        let mut model = self.model().clone();
        change(&mut model);
        Self { folder: self.folder.clone(), ..Self::new(model.encode_to_vec().into()) }
    }

    /// The weights files, by their paths from the model's folder.
    pub fn external_files(&self) -> BTreeSet<String> {
        let mut tensors: Vec<_> = self.main().initializers.iter().collect();
        let mut nodes: Vec<_> = self.main().nodes.iter().chain(self.function_nodes()).collect();
        while let Some(node) = nodes.pop() {
            tensors.extend(node.attributes.iter().filter_map(|attribute| attribute.tensor.as_deref()));
            for subgraph in node.subgraphs() {
                tensors.extend(&subgraph.initializers);
                nodes.extend(&subgraph.nodes);
            }
        }
        let entries = tensors.iter().flat_map(|tensor| &tensor.external_data);
        entries.filter(|entry| entry.key() == b"location").map(|entry| text(entry.value())).collect()
    }

    pub(crate) fn function_nodes(&self) -> impl Iterator<Item = &Node> {
        self.model.functions.iter().flat_map(|function| &function.nodes)
    }

    /// The words and categories that its operators list.
    pub fn vocabulary(&self) -> Vec<String> {
        let lists = self.main().nodes.iter().flat_map(|node| VOCABULARIES.map(|name| node.attribute(name)));
        lists.flatten().flat_map(|list| &list.strings).take(MOST_WORDS).map(|word| text(word)).collect()
    }

    /// For each output that scikit-learn's ZipMap makes, its keys in the order of the columns behind it.
    pub fn classes(&self) -> BTreeMap<String, Vec<String>> {
        let is_output =
            |node: &&Node| self.main().outputs.iter().any(|output| output.name() == node.output(0));
        let classes = |node: &Node| {
            let names = node.attribute("classlabels_strings").into_iter().flat_map(|list| &list.strings);
            let numbers = node.integers("classlabels_int64s").into_iter().map(|class| class.to_string());
            (text(node.output(0)), names.map(|name| text(name)).chain(numbers).collect())
        };
        self.main()
            .nodes
            .iter()
            .filter(|node| node.operator() == "ZipMap")
            .filter(is_output)
            .map(classes)
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    static FILE: &[u8] = include_bytes!("../../../models/demo/digits.onnx");

    #[test]
    fn an_edit_that_changes_nothing_loses_nothing() {
        assert!(Graph::new(FILE.into()).edit(|_| ()).bytes() == FILE);
    }

    #[test]
    fn weights_are_views_of_the_file() {
        let graph = Graph::new(FILE.into());
        let weights = graph.main().initializers.iter().find_map(|tensor| tensor.raw_data.as_ref()).unwrap();
        assert!(FILE.as_ptr_range().contains(&weights.as_ptr()));
    }

    #[test]
    fn a_file_that_cannot_be_decoded_is_kept_as_it_is() {
        let cut = &FILE[..FILE.len() / 2];
        let graph = Graph::new(cut.into());
        assert!(!graph.is_readable() && graph.bytes() == cut);
    }
}
