//! Follows the values in callers' rows through a graph, to find the operators that mix them.

use std::collections::{HashMap, HashSet};

use jitney_engine::Analysis;

use crate::{
    Graph,
    graph::messages::{self, Node, Tensor, text},
};

pub(crate) const RANDOM: &str =
    "RandomNormal RandomNormalLike RandomUniform RandomUniformLike Multinomial Bernoulli";
const SCALED_BY_THE_BATCH: &str = "DynamicQuantizeLinear DynamicQuantizeMatMul DynamicQuantizeLSTM";
const SIZED_BY_THE_DATA: &str = "NonZero Unique NonMaxSuppression";
/// Inputs that hold one size, count or condition for the whole run. Extreme values here could also make the
/// probe itself run for ever.
const ONE_FOR_THE_WHOLE_RUN: [(&str, &[usize]); 12] = [
    ("If", &[0]),
    ("Loop", &[0, 1]),
    ("Range", &[0, 1, 2]),
    ("ConstantOfShape", &[0]),
    ("Reshape", &[1]),
    ("Expand", &[1]),
    ("Tile", &[1]),
    ("Pad", &[1]),
    ("Compress", &[1]),
    ("TopK", &[1]),
    ("Slice", &[1, 2]),
    ("Resize", &[2, 3]),
];
/// Each element of the output comes from the same element of each input.
const ELEMENTWISE: &str = "Abs Add And Cast Ceil Clip Cos Div Elu Equal Erf Exp Floor Gelu Greater HardSigmoid Identity \
    LeakyRelu Less Log Max Min Mul Neg Not Or Pow Reciprocal Relu Round Sigmoid Sign Sin Softplus Softsign Sqrt Sub \
    Sum Tanh Where Normalizer Scaler LinearClassifier LinearRegressor TreeEnsembleClassifier TreeEnsembleRegressor";
/// These treat their first input's first axis as a batch, if rows reach no other.
const PER_EXAMPLE: &str = "AveragePool BatchNormalization Conv GlobalAveragePool MatMul MaxPool";
/// These combine values along the axes that they are given. A reduction that is given none takes them all.
const ALONG_AXES: &str = "ArgMax ArgMin CumSum Hardmax LayerNormalization LogSoftmax LpNormalization Softmax";

#[derive(Debug)]
pub struct RowFlow<'g> {
    outputs: Vec<&'g [u8]>,
    constants: HashMap<&'g [u8], &'g Tensor>,
    /// The tensors whose values depend on the values in callers' rows, and not just on their shapes.
    carries_rows: HashSet<&'g [u8]>,
    /// Those of them that rows reach only through operators known to keep each row on the first axis, by itself.
    row_wise: HashSet<&'g [u8]>,
    /// The tensors that are worked out from a shape, which may hold the batch's size.
    sizes: HashSet<&'g [u8]>,
    /// The first reason found why callers must not share a run.
    hazard: Option<String>,
}

impl<'g> RowFlow<'g> {
    /// `batched_inputs` are names, each with its batch axis.
    pub fn trace(graph: &'g Graph, batched_inputs: &[(&'g str, usize)]) -> Self {
        let name = |(name, _): &(&'g str, usize)| name.as_bytes();
        let mut flow = Self {
            outputs: graph.main().outputs.iter().map(|output| output.name()).collect(),
            constants: graph.main().constants(),
            carries_rows: batched_inputs.iter().map(name).collect(),
            row_wise: batched_inputs.iter().filter(|(_, axis)| *axis == 0).map(name).collect(),
            sizes: HashSet::new(),
            hazard: (!graph.is_readable()).then(|| super::UNREADABLE.into()),
        };
        graph.main().nodes.iter().for_each(|node| flow.visit(node));
        // A function's arguments have names of its own, so any of its nodes may be reached by rows.
        flow.hazard =
            flow.hazard.or_else(|| graph.function_nodes().find_map(|node| hazard(node, true, &[], false)));
        flow
    }

    pub(crate) fn depends_on_rows(&self, tensor: &[u8]) -> bool {
        self.carries_rows.contains(tensor)
    }

    /// Whether the graph alone shows that a tensor keeps rows apart.
    fn is_row_wise(&self, tensor: &[u8]) -> bool {
        self.row_wise.contains(tensor) || !(self.depends_on_rows(tensor) || self.sizes.contains(tensor))
    }

    /// Nodes come in the order that they run. Decoding bounds how deep subgraphs nest.
    fn visit(&mut self, node: &'g Node) {
        let inputs: Vec<_> = node.inputs.iter().map(|input| self.depends_on_rows(input)).collect();
        let mut is_reached = inputs.contains(&true);
        let has_row_wise_inputs = node.inputs.iter().all(|input| self.is_row_wise(input));
        let axes = self.axes(node);
        let combines_rows = match &axes {
            Some(axes) if axes.is_empty() => {
                node.operator().starts_with("Reduce") && node.integers("noop_with_empty_axes") != [1]
            }
            Some(axes) => has_row_wise_inputs && axes.contains(&0),
            None => false,
        };
        self.hazard = self.hazard.take().or_else(|| hazard(node, is_reached, &inputs, combines_rows));

        for body in node.subgraphs() {
            is_reached |= self.visit_body(body, node, is_reached);
        }
        let outputs = || node.outputs.iter().map(|output| &output[..]).filter(|output| !output.is_empty());
        if node.is_one_of("Shape Size") {
            self.sizes.extend(outputs().filter(|_| is_reached));
        } else if is_reached {
            self.carries_rows.extend(outputs());
        }
        if node.inputs.iter().any(|input| self.sizes.contains(&input[..])) {
            self.sizes.extend(outputs());
        }
        if is_reached && has_row_wise_inputs && keeps_rows_apart(node, &inputs, axes) {
            self.row_wise.extend(outputs());
        }
    }

    /// The axes along which a node combines values. `None` if it does not, or if they are not constants.
    fn axes(&self, node: &Node) -> Option<Vec<i64>> {
        let takes_axes_as_input = node.operator().starts_with("Reduce") || node.operator() == "CumSum";
        if takes_axes_as_input && !node.input(1).is_empty() {
            return self
                .constants
                .get(node.input(1))
                .map(|axes| axes.integers())
                .filter(|axes| !axes.is_empty());
        }
        (takes_axes_as_input || node.is_one_of(ALONG_AXES))
            .then(|| [node.integers("axis"), node.integers("axes")].concat())
    }

    /// Whether rows reach the body's outputs. A body can also use any tensor from outside by name.
    fn visit_body(&mut self, body: &'g messages::Graph, node: &Node, is_reached: bool) -> bool {
        // A loop's first two inputs are its counter and its condition.
        let inputs = body.inputs.iter().skip(if node.operator() == "Loop" { 2 } else { 0 });
        self.carries_rows.extend(inputs.filter(|_| is_reached).map(|input| input.name()));
        body.nodes.iter().for_each(|node| self.visit(node));
        body.outputs.iter().any(|output| self.depends_on_rows(output.name()))
    }
}

impl From<RowFlow<'_>> for Analysis {
    fn from(flow: RowFlow<'_>) -> Self {
        let outputs = || flow.outputs.iter().copied();
        Self {
            constant_outputs: outputs().filter(|output| !flow.depends_on_rows(output)).map(text).collect(),
            is_row_wise: outputs().all(|output| flow.is_row_wise(output)),
            hazard: flow.hazard,
        }
    }
}

/// `inputs` says which of the node's inputs the rows reach.
fn hazard(node: &Node, is_reached: bool, inputs: &[bool], combines_rows: bool) -> Option<String> {
    let operator = node.operator();
    let steers_the_run = |(listed, positions): &(&str, &[usize])| {
        *listed == operator && positions.iter().any(|&at| inputs.get(at) == Some(&true))
    };
    let why = if node.is_one_of(RANDOM) {
        "draws random numbers"
    } else if !is_reached {
        return None;
    } else if combines_rows {
        "works across the rows"
    } else if node.is_one_of(SCALED_BY_THE_BATCH) {
        "takes its scale from the whole batch"
    } else if operator == "BatchNormalization" && node.integers("training_mode") == [1] {
        "is in training mode, and takes its statistics from the whole batch"
    } else if node.is_one_of(SIZED_BY_THE_DATA) {
        "gives a result whose size depends on the data"
    } else if ONE_FOR_THE_WHOLE_RUN.iter().any(steers_the_run) {
        "takes one size or condition for the whole run from the data"
    } else {
        return None;
    };
    Some(format!("its {operator} operator {why}"))
}

fn keeps_rows_apart(node: &Node, inputs: &[bool], axes: Option<Vec<i64>>) -> bool {
    let operator = node.operator();
    let are_inner = |axes: Vec<i64>| !axes.is_empty() && axes.iter().all(|&axis| axis > 0 || axis == -1);
    let is_per_example =
        node.is_one_of(PER_EXAMPLE) || (operator == "Gemm" && node.integers("transA") != [1]);
    node.is_one_of(ELEMENTWISE)
        || (is_per_example && !inputs[1..].contains(&true))
        || (operator == "Gather"
            && inputs == [false, true]
            && node.integers("axis").iter().all(|&axis| axis == 0))
        || (node.is_one_of("Concat Flatten") && are_inner(node.integers("axis")))
        || axes.is_some_and(are_inner)
}
