//! Writes a new main graph node by node, for the passes that replace layers and their weights.

use std::collections::{HashMap, HashSet};

use bytemuck::NoUninit;
use bytes::Bytes;
use prost::Message;

use super::new_nodes::NewNodes;
use crate::{
    Graph,
    analysis::IR_WITH_DEFAULTS,
    graph::{
        messages::{Attribute, Node, Opset, Tensor},
        names_read,
    },
};

/// Once a pass has made this many bytes of weights, it leaves the remaining layers as they are.
const MOST_NEW_BYTES: usize = 1 << 30;
/// Before this version, `Add` and `Mul` had other rules of broadcasting.
const OLDEST_OPSET: i64 = 7;

pub(super) struct Builder<'g> {
    graph: &'g Graph,
    /// The version of the standard operators.
    pub opset: i64,
    constants: HashMap<&'g [u8], &'g Tensor>,
    producers: HashMap<&'g [u8], &'g Node>,
    /// `None` for a value that is read more than once, or is an output.
    sole_readers: HashMap<Bytes, Option<&'g Node>>,
    /// The first outputs of the original nodes that new ones stand for.
    absorbed: HashSet<&'g [u8]>,
    nodes: NewNodes,
    initializers: Vec<Tensor>,
    new_bytes: usize,
}

impl<'g> Builder<'g> {
    /// `None` if the graph is too old to be understood.
    pub fn new(graph: &'g Graph) -> Option<Self> {
        let (model, main) = (graph.model(), graph.main());
        let opset = model
            .opsets
            .iter()
            .find(|opset| is_standard(opset.domain()))?
            .version
            .filter(|&it| it >= OLDEST_OPSET)?;
        let mut constants = main.constants();
        if model.ir_version() >= IR_WITH_DEFAULTS {
            for input in &main.inputs {
                constants.remove(input.name());
            }
        }
        let mut sole_readers: HashMap<_, _> =
            main.outputs.iter().map(|it| (it.name.clone().unwrap_or_default(), None)).collect();
        for node in &main.nodes {
            for name in names_read(node) {
                sole_readers.entry(name).and_modify(|reader| *reader = None).or_insert(Some(node));
            }
        }
        Some(Self {
            graph,
            opset,
            constants,
            producers: main.nodes.iter().map(|node| (node.output(0), node)).collect(),
            sole_readers,
            absorbed: HashSet::new(),
            nodes: NewNodes::beside(graph),
            initializers: Vec::new(),
            new_bytes: 0,
        })
    }

    /// Offers each standard node to `replace`, in order, and keeps those for which it gives `None`.
    pub fn walk(&mut self, mut replace: impl FnMut(&mut Self, &'g Node) -> Option<()>) {
        for node in &self.graph.main().nodes {
            let is_absorbed = self.absorbed.contains(node.output(0));
            if !is_absorbed && (!is_standard(node.domain()) || replace(self, node).is_none()) {
                self.nodes.push(node.clone());
            }
        }
    }

    /// The standard node that makes this value.
    pub fn producer(&self, name: &[u8]) -> Option<&'g Node> {
        self.producers.get(name).copied().filter(|node| is_standard(node.domain()))
    }

    /// The standard node that reads this value, if nothing else does and it has not been absorbed.
    pub fn sole_reader(&self, name: &[u8]) -> Option<&'g Node> {
        let reader = (*self.sole_readers.get(name)?)?;
        (is_standard(reader.domain()) && !self.absorbed.contains(reader.output(0))).then_some(reader)
    }

    /// Leaves a later node out of the walk, since a new one does its work.
    pub fn absorb(&mut self, node: &'g Node) {
        self.absorbed.insert(node.output(0));
    }

    /// A tensor that no caller can change. PyTorch shares equal weights through `Identity`, which this sees through.
    pub fn constant(&self, name: &[u8]) -> Option<&'g Tensor> {
        let copied = || self.producer(name).filter(|node| node.operator() == "Identity");
        self.constants.get(name).or_else(|| self.constants.get(copied()?.input(0))).copied()
    }

    /// `None` unless they are all there, and the pass may make more weights.
    pub fn floats(&self, tensor: &Tensor) -> Option<Vec<f32>> {
        (self.new_bytes < MOST_NEW_BYTES).then(|| self.graph.floats(tensor))?
    }

    pub fn new_name(&mut self) -> Bytes {
        self.nodes.name()
    }

    pub fn add_constant<T: NoUninit + Send>(
        &mut self,
        element: i32,
        dims: &[usize],
        values: Vec<T>,
    ) -> Bytes {
        let (name, data) = (self.new_name(), Bytes::from_owner(Raw(values)));
        self.new_bytes += data.len();
        self.initializers.push(Tensor {
            name: Some(name.clone()),
            element_type: Some(element),
            dims: dims.iter().map(|&dim| dim as i64).collect(),
            raw_data: Some(data),
            ..Tensor::default()
        });
        name
    }

    pub fn add_node(
        &mut self,
        (domain, operator): (&'static str, &str),
        inputs: Vec<Bytes>,
        outputs: Vec<Bytes>,
        attributes: Vec<Attribute>,
    ) {
        let (domain, op_type) = (Some(domain.into()), Some(operator.to_owned().into()));
        self.nodes.push(Node { inputs, outputs, attributes, domain, op_type, ..Node::default() });
    }

    /// Drops what no output needs. `None` if the file would be larger than a protobuf message can be.
    pub fn finish(self, domains: &[&'static str]) -> Option<Graph> {
        let mut model = self.graph.model().clone();
        let is_old = model.ir_version() < IR_WITH_DEFAULTS;
        model.ir_version = model.ir_version.max(Some(IR_WITH_DEFAULTS));
        for &domain in domains {
            if !model.opsets.iter().any(|opset| opset.domain() == domain.as_bytes()) {
                model.opsets.push(Opset { domain: Some(domain.into()), version: Some(1) });
            }
        }
        let main = model.graph.get_or_insert_default();
        if is_old {
            // An old file lists its initializers as inputs, though no caller can override them.
            main.inputs.retain(|input| !self.constants.contains_key(input.name()));
        }
        main.nodes = self.nodes.needed_for(main.outputs.iter().map(|output| output.name()));
        let declared = main.inputs.iter().chain(&main.outputs).filter_map(|value| value.name.clone());
        let used: HashSet<_> = main.nodes.iter().flat_map(names_read).chain(declared).collect();
        main.initializers.extend(self.initializers);
        main.initializers.retain(|tensor| used.contains(tensor.name()));
        main.value_info.retain(|value| used.contains(value.name()));
        (model.encoded_len() < i32::MAX as usize).then(|| self.graph.edit(|edited| *edited = model))
    }
}

fn is_standard(domain: &[u8]) -> bool {
    matches!(domain, b"" | b"ai.onnx")
}

/// Lends its values as bytes, which saves a copy of the weights.
struct Raw<T>(Vec<T>);

impl<T: NoUninit> AsRef<[u8]> for Raw<T> {
    fn as_ref(&self) -> &[u8] {
        bytemuck::cast_slice(&self.0)
    }
}
