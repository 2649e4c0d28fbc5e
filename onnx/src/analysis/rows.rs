//! Follows callers' values through a graph, to find what running it cannot be trusted to show.

use std::collections::{BTreeMap, HashSet};

use super::{Graph, Node, constants, field::*, integers, nodes, value_names, wire::Message};

const RANDOM: &str = "RandomNormal RandomNormalLike RandomUniform RandomUniformLike Multinomial Bernoulli";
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

fn is_one_of(operators: &str, operator: &str) -> bool {
    operators.split_whitespace().any(|listed| listed == operator)
}

#[derive(Debug)]
pub(crate) struct Flow {
    /// The tensors whose values depend on the values in callers' rows, and not just on their shapes.
    carries_rows: HashSet<String>,
    /// Those of them that rows reach only through operators known to keep each row on the first axis, by itself.
    plain: HashSet<String>,
    /// The tensors that are worked out from a shape, which may be the batch's size.
    sizes: HashSet<String>,
    constants: BTreeMap<String, Message>,
    /// The first reason found why callers must not share a run.
    pub hazard: Option<String>,
}

impl Flow {
    /// `batched_inputs` are names, each with its batch axis.
    pub fn trace(graph: &Graph, batched_inputs: impl Iterator<Item = (String, usize)> + Clone) -> Self {
        let mut flow = Self {
            carries_rows: batched_inputs.clone().map(|(name, _)| name).collect(),
            plain: batched_inputs.filter(|(_, axis)| *axis == 0).map(|(name, _)| name).collect(),
            sizes: HashSet::new(),
            constants: constants(&graph.main()),
            hazard: None,
        };
        if value_names(&graph.main(), GRAPH_OUTPUT).next().is_none() {
            flow.hazard = Some("its operators cannot be read from a file in this format".into());
        }
        nodes(&graph.main()).for_each(|node| flow.visit(&node));
        // A function's arguments have names of its own, so any of its nodes may be reached by rows.
        for node in
            graph.model.messages(MODEL_FUNCTIONS).flat_map(|function| function.messages(FUNCTION_NODE))
        {
            flow.hazard = flow.hazard.or_else(|| hazard(&Node(node), true, &[], false));
        }
        flow
    }

    /// Whether the graph alone shows that a tensor keeps rows apart.
    pub fn is_plainly_row_wise(&self, tensor: &str) -> bool {
        self.plain.contains(tensor) || !(self.depends_on_rows(tensor) || self.sizes.contains(tensor))
    }

    pub fn depends_on_rows(&self, tensor: &str) -> bool {
        self.carries_rows.contains(tensor)
    }

    /// Nodes come in the order that they run. ONNX Runtime has loaded the file, which bounds the nesting.
    fn visit(&mut self, node: &Node) {
        let operator = node.operator();
        let inputs: Vec<_> = node.0.strings(NODE_INPUT).map(|input| self.depends_on_rows(&input)).collect();
        let mut is_reached = inputs.contains(&true);
        let is_plain = node.0.strings(NODE_INPUT).all(|input| self.is_plainly_row_wise(&input));
        let axes = self.axes(node, &operator);
        let combines_rows = match &axes {
            Some(axes) if axes.is_empty() => {
                operator.starts_with("Reduce") && node.integers("noop_with_empty_axes") != [1]
            }
            Some(axes) => is_plain && axes.contains(&0),
            None => false,
        };
        self.hazard = self.hazard.take().or_else(|| hazard(node, is_reached, &inputs, combines_rows));

        for body in node.0.messages(NODE_ATTRIBUTE).flat_map(|attribute| attribute.messages(ATTRIBUTE_GRAPH))
        {
            is_reached |= self.visit_body(&body, &operator, is_reached);
        }
        let outputs = || node.0.strings(NODE_OUTPUT).filter(|output| !output.is_empty());
        if is_one_of("Shape Size", &operator) {
            self.sizes.extend(outputs().filter(|_| is_reached));
        } else if is_reached {
            self.carries_rows.extend(outputs());
        }
        if node.0.strings(NODE_INPUT).any(|input| self.sizes.contains(&input)) {
            self.sizes.extend(outputs());
        }
        if is_reached && is_plain && keeps_rows_apart(node, &operator, &inputs, axes) {
            self.plain.extend(outputs());
        }
    }

    /// The axes along which a node combines values. `None` if it does not, or if they are not constants.
    fn axes(&self, node: &Node, operator: &str) -> Option<Vec<i64>> {
        let takes_axes_as_input = operator.starts_with("Reduce") || operator == "CumSum";
        match node.0.strings(NODE_INPUT).nth(1).filter(|input| takes_axes_as_input && !input.is_empty()) {
            Some(input) => self.constants.get(&input).map(integers).filter(|axes| !axes.is_empty()),
            None => (takes_axes_as_input || is_one_of(ALONG_AXES, operator))
                .then(|| [node.integers("axis"), node.integers("axes")].concat()),
        }
    }

    /// Whether rows reach the body's outputs. A body can also use any tensor from outside by name.
    fn visit_body(&mut self, body: &Message, operator: &str, is_reached: bool) -> bool {
        // A loop's first two inputs are its counter and its condition.
        let inputs = value_names(body, GRAPH_INPUT).skip(if operator == "Loop" { 2 } else { 0 });
        self.carries_rows.extend(inputs.filter(|_| is_reached));
        nodes(body).for_each(|node| self.visit(&node));
        value_names(body, GRAPH_OUTPUT).any(|output| self.depends_on_rows(&output))
    }
}

fn hazard(node: &Node, is_reached: bool, inputs: &[bool], combines_rows: bool) -> Option<String> {
    let operator = node.operator();
    let steers_the_run = |(listed, positions): &(&str, &[usize])| {
        *listed == operator && positions.iter().any(|&at| inputs.get(at) == Some(&true))
    };
    let why = if is_one_of(RANDOM, &operator) {
        "draws random numbers"
    } else if !is_reached {
        return None;
    } else if combines_rows {
        "works across the rows"
    } else if is_one_of(SCALED_BY_THE_BATCH, &operator) {
        "takes its scale from the whole batch"
    } else if operator == "BatchNormalization" && node.integers("training_mode") == [1] {
        "is in training mode, and takes its statistics from the whole batch"
    } else if is_one_of(SIZED_BY_THE_DATA, &operator) {
        "gives a result whose size depends on the data"
    } else if ONE_FOR_THE_WHOLE_RUN.iter().any(steers_the_run) {
        "takes one size or condition for the whole run from the data"
    } else {
        return None;
    };
    Some(format!("its {operator} operator {why}"))
}

fn keeps_rows_apart(node: &Node, operator: &str, inputs: &[bool], axes: Option<Vec<i64>>) -> bool {
    let are_inner = |axes: Vec<i64>| !axes.is_empty() && axes.iter().all(|&axis| axis > 0 || axis == -1);
    let is_per_example =
        is_one_of(PER_EXAMPLE, operator) || (operator == "Gemm" && node.integers("transA") != [1]);
    is_one_of(ELEMENTWISE, operator)
        || (is_per_example && !inputs[1..].contains(&true))
        || (operator == "Gather"
            && inputs == [false, true]
            && node.integers("axis").iter().all(|&axis| axis == 0))
        || (is_one_of("Concat Flatten", operator) && are_inner(node.integers("axis")))
        || axes.is_some_and(are_inner)
}
