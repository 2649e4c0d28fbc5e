//! What each operator needs of its inputs to make one position of its output.

use std::collections::HashMap;

use crate::{
    Graph,
    analysis::{Shapes, Size, position},
    graph::messages::{self, Node, Tensor, element},
};

/// The nodes that the pass adds have had their present form since this opset.
const OLDEST_OPSET: i64 = 11;

/// Their inputs are broadcast together, and no value makes them fail.
const ELEMENTWISE: &str = "Abs Add And BiasGelu Cast Ceil Celu Clip Cos Elu Equal Erf Exp FastGelu Floor Gelu Greater \
    GreaterOrEqual HardSigmoid HardSwish Identity IsInf IsNaN LeakyRelu Less LessOrEqual Log Max Mean Min Mish Mul Neg \
    Not Or Pow PRelu QuickGelu Reciprocal Relu Round Selu Sigmoid Sign Sin Softplus Softsign Sqrt Sub Sum Swish Tanh \
    Where Xor";
/// They combine values along their `axis`, and some of them along every later one.
const NORMALISING: &str = "LayerNormalization LogSoftmax LpNormalization RMSNormalization \
    SimplifiedLayerNormalization SkipLayerNormalization SkipSimplifiedLayerNormalization Softmax";
const REDUCING: &str =
    "ReduceL1 ReduceL2 ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceSum ReduceSumSquare";
const GIVE_FLOATS: &str = "Erf Exp Gelu Log Sigmoid Softplus Sqrt Tanh";
/// The output has the type of each of its first two inputs that it has.
const ARITHMETIC: &str = "Add Div Gemm MatMul Max Min Mul Sub";
/// The output has the type of the first input.
const KEEP_THE_TYPE: &str =
    "Abs Clip Expand Gather Identity Neg Pow Relu Reshape Slice Split Squeeze Transpose";
/// The search for a tensor's type looks at this many nodes.
const MOST_SEARCHED: usize = 32;

/// One position along one axis.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Token {
    pub axis: usize,
    pub end: End,
}

/// Only the ends are followed. An axis that is broadcast has one position, which is both, so any operand can be cut.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum End {
    First,
    Last,
}

/// For each of a node's inputs, the axis of which one position is needed. `None` if all of it is.
pub(super) type InputAxes = Vec<Option<usize>>;

pub(super) struct Rules<'g> {
    pub main: &'g messages::Graph,
    pub shapes: Shapes,
    pub opset: i64,
    constants: HashMap<&'g [u8], &'g Tensor>,
    /// By the names of their first outputs.
    makers: HashMap<&'g [u8], &'g Node>,
}

impl<'g> Rules<'g> {
    /// `None` for a graph that has nothing to gain, or is too old.
    pub fn of(graph: &'g Graph) -> Option<Self> {
        let standard = graph.model().opsets.iter().find(|it| matches!(it.domain(), b"" | b"ai.onnx"))?;
        let (main, opset) = (graph.main(), standard.version());
        let suits = opset >= OLDEST_OPSET && main.nodes.iter().any(is_product);
        let makers = main.nodes.iter().filter(|node| is_known(node)).map(|node| (node.output(0), node));
        suits.then(|| Self {
            main,
            shapes: Shapes::trace(graph),
            opset,
            constants: main.constants(),
            makers: makers.collect(),
        })
    }

    pub fn maker_of(&self, name: &[u8]) -> Option<&'g Node> {
        self.makers.get(name).copied()
    }

    /// The older exporter gives equal weights one initializer, and an `Identity` for each further use.
    pub fn is_constant(&self, name: &[u8]) -> bool {
        let copied = self.maker_of(name).filter(|node| node.operator() == "Identity");
        self.constants.contains_key(copied.map_or(name, |node| node.input(0)))
    }

    /// The position of its first input that the node picks, if it does nothing else.
    pub fn picked_by(&self, node: &Node) -> Option<Token> {
        let dims = self.shapes.dims(node.input(0)).filter(|_| is_known(node))?;
        let single = |at: usize, default: Option<i64>| match node.input(at) {
            b"" => default,
            name => Some(*self.shapes.integers(name)?.as_array::<1>()?.first()?),
        };
        let (axis, start, end) = match node.operator() {
            "Gather" => (integer(node, "axis", 0), single(1, None)?, None),
            "Slice" if single(4, Some(1))? == 1 => {
                (single(3, Some(0))?, single(1, None)?, Some(single(2, None)?))
            }
            _ => return None,
        };
        let axis = position(axis, dims.len())?;
        let size = dims[axis].fixed().map(|size| size as i64);
        let is_last = start == -1 || Some(start) == size.map(|size| size - 1);
        let end = match end {
            _ if size == Some(1) => return None,
            None | Some(1) if start == 0 => End::First,
            end if is_last && end.is_none_or(|end| end >= size.unwrap_or(i32::MAX.into())) => End::Last,
            _ => return None,
        };
        Some(Token { axis, end })
    }

    /// `None` if one position along this `axis` of the node's output may depend on other positions.
    pub fn input_axes(&self, node: &Node, axis: usize) -> Option<InputAxes> {
        let dims = self.shapes.dims(node.output(0)).filter(|dims| is_known(node) && axis < dims.len())?;
        let (rank, inputs) = (dims.len(), 0..node.inputs.len());
        let broadcast = |at: usize| self.broadcast_axis(node.input(at), rank - axis);
        let all_broadcast = || inputs.clone().map(broadcast).collect::<Option<InputAxes>>();
        let only_first = |axis| Some(inputs.clone().map(|at| (at == 0).then_some(axis)).collect());
        let own_axis = |default| position(integer(node, "axis", default), rank);

        match node.operator() {
            _ if node.is_one_of(ELEMENTWISE) => all_broadcast(),
            // An integer division fails on a zero, even at a position that is not picked.
            "Div" if self.gives_floats(node) => all_broadcast(),
            "Softmax" | "LogSoftmax" if self.opset < 13 => {
                only_first(axis).filter(|_| Some(axis) < own_axis(1))
            }
            _ if node.is_one_of(NORMALISING) && axis < own_axis(-1)? => all_broadcast(),
            _ if node.is_one_of(REDUCING) => only_first(self.axis_before_reducing(node, axis)?),
            "MatMul" if self.are_matrices(node) && axis + 2 == rank => Some(vec![broadcast(0)?, None]),
            "MatMul" if self.are_matrices(node) && axis + 2 < rank => all_broadcast(),
            "Gemm" if axis == 0 && integer(node, "transA", 0) == 0 => {
                inputs.clone().map(|at| if at == 1 { Some(None) } else { broadcast(at) }).collect()
            }
            "Transpose" => only_first(position(*node.integers("perm").get(axis)?, rank)?),
            "Reshape" | "Flatten" | "Unsqueeze" => only_first(self.axis_before_reshaping(node, axis)?),
            // With no axes listed, it would also squeeze the one position.
            "Squeeze" if !self.axes(node, 1)?.is_empty() => {
                only_first(self.axis_before_reshaping(node, axis)?)
            }
            "Slice" => {
                let sliced = self.axes(node, 3).filter(|axes| !axes.is_empty())?;
                only_first(axis).filter(|_| sliced.iter().all(|&other| position(other, rank) != Some(axis)))
            }
            "Split" if own_axis(0)? != axis => only_first(axis),
            "Concat" if own_axis(0)? != axis => {
                let has_the_length = |name| Some(self.shapes.dims(name)?.get(axis)?.equals(&dims[axis]));
                node.inputs.iter().map(|name| has_the_length(name)?.then_some(Some(axis))).collect()
            }
            _ => None,
        }
    }

    /// An operand's axis that is this far from its end, unless it is broadcast. `None` if its rank is unknown.
    fn broadcast_axis(&self, operand: &[u8], from_the_end: usize) -> Option<Option<usize>> {
        let dims = if operand.is_empty() { &[] } else { self.shapes.dims(operand)? };
        Some(dims.len().checked_sub(from_the_end).filter(|&axis| dims[axis].fixed() != Some(1.0)))
    }

    fn are_matrices(&self, node: &Node) -> bool {
        node.inputs.iter().all(|name| self.shapes.dims(name).is_some_and(|dims| dims.len() >= 2))
    }

    /// Older opsets have them as an attribute, and newer ones as this input.
    fn axes(&self, node: &Node, input: usize) -> Option<Vec<i64>> {
        match node.input(input) {
            b"" => Some(node.integers("axes")),
            name => self.shapes.integers(name),
        }
    }

    fn axis_before_reducing(&self, node: &Node, axis: usize) -> Option<usize> {
        let rank = self.shapes.dims(node.input(0))?.len();
        let reduced = self.axes(node, 1).filter(|axes| !axes.is_empty())?;
        let mut kept = (0..rank).filter(|&at| reduced.iter().all(|&other| position(other, rank) != Some(at)));
        if integer(node, "keepdims", 1) == 1 { kept.find(|&at| at == axis) } else { kept.nth(axis) }
    }

    /// An axis survives a change of shape if it keeps its size, and the product of the axes before it.
    fn axis_before_reshaping(&self, node: &Node, axis: usize) -> Option<usize> {
        let (before, after) = (self.shapes.dims(node.input(0))?, self.shapes.dims(node.output(0))?);
        let outer = Size::product(&after[..axis]);
        let is_same =
            |&at: &usize| before[at].equals(&after[axis]) && Size::product(&before[..at]).equals(&outer);
        let found = (0..before.len()).find(is_same).filter(|_| after[axis].fixed() != Some(1.0))?;
        // A 0 in a target copies the size at the same position, which is wrong for an axis that moves.
        let target = self.shapes.values(node.input(1)).filter(|_| node.operator() == "Reshape");
        let is_copied = |at: usize| target.and_then(|target| target.get(at)?.fixed()) == Some(0.0);
        (found == axis || !(is_copied(found) || is_copied(axis))).then_some(found)
    }

    /// Looks upstream for a constant or an operator that shows the type.
    fn gives_floats(&self, node: &Node) -> bool {
        let is_float = |kind| matches!(kind, element::FLOAT | element::FLOAT16 | element::DOUBLE);
        let mut names = vec![node.input(1), node.input(0)];
        for at in 0..MOST_SEARCHED {
            let Some(&name) = names.get(at) else { break };
            if let Some(constant) = self.constants.get(name) {
                return is_float(constant.element_type());
            }
            match self.maker_of(name) {
                Some(maker) if maker.is_one_of(GIVE_FLOATS) || maker.is_one_of(NORMALISING) => return true,
                Some(maker) if maker.operator() == "Cast" => return is_float(integer(maker, "to", 0) as i32),
                Some(maker) if maker.is_one_of(ARITHMETIC) => {
                    names.extend(maker.inputs.iter().map(|it| &it[..]))
                }
                Some(maker) if maker.is_one_of(KEEP_THE_TYPE) || maker.is_one_of(REDUCING) => {
                    names.push(maker.input(0));
                }
                _ => {}
            }
        }
        false
    }
}

/// Only products cost enough for narrowing to pay.
pub(super) fn is_product(node: &Node) -> bool {
    node.is_one_of("Gemm MatMul")
}

/// A file's own function may have any name.
pub(super) fn is_known(node: &Node) -> bool {
    matches!(node.domain(), b"" | b"ai.onnx" | b"com.microsoft")
}

pub(super) fn integer(node: &Node, attribute: &str, default: i64) -> i64 {
    node.integers(attribute).first().copied().unwrap_or(default)
}
