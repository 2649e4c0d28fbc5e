//! One node of a trace: the rules that all operators share, and the choice of each one's own rule.

use jitney_engine::Axis;

use super::{
    fact::{Fact, Leak, Shape},
    size::{Size, UNKNOWN},
};
use crate::graph::messages::Node;

/// Inputs that give the output's shape, and nothing of its values.
const SHAPE_INPUTS: [(&str, &[usize]); 7] = [
    ("ConstantOfShape", &[0]),
    ("Expand Pad Range Reshape Split Tile TopK", &[1]),
    ("Slice", &[1, 2]),
    ("Resize", &[3]),
    ("GroupQueryAttention", &[6]),
    ("CastLike", &[1]),
    ("Shape Size", &[0]),
];
/// Row numbers and offsets stay what they are through these. PyTorch's exporter broadcasts with `Max`.
const KEEP_INDICES: &str =
    "Add Cast Concat Expand Flatten Identity Max Mul Reshape Slice Squeeze Transpose Unsqueeze";
/// Their second input indexes their first.
const INDEXING: &str = "Gather GatherElements GatherND ScatterElements ScatterND";
/// These treat an axis differently once it is longer than some window.
const WINDOWS: &str = "AveragePool LpPool MaxPool Slice";
/// Exporters build shapes from other shapes with these.
const BUILD_SHAPES: &str = "Add Cast Concat Div Equal Gather Mul ReduceProd Slice Sub Where";

pub(super) struct Step<'a> {
    pub node: &'a Node,
    /// One for each of the node's. One that is left out has the default.
    pub inputs: Vec<&'a Fact>,
    pub axis: Axis,
}

impl Step<'_> {
    /// Applies the operator's own rule. If there is none, or the inputs are too little known for it, the shapes
    /// are lost.
    pub fn outputs(&self) -> Vec<Fact> {
        let first = self.arithmetic().or_else(|| self.shaping()).or_else(|| self.indexing());
        let outputs = first.or_else(|| self.layer()).map(|first| vec![first]);
        let outputs = outputs.or_else(|| self.split()).or_else(|| self.recurrent());
        outputs.unwrap_or_else(|| vec![self.unknown()])
    }

    fn unknown(&self) -> Fact {
        let varies = self.inputs.iter().any(|input| input.shape_varies() || input.values_vary());
        let is_foreign =
            !matches!(self.node.domain(), b"" | b"ai.onnx" | b"ai.onnx.ml") && !self.is_known_layer();
        let may_hide_a_threshold = self.axis == Axis::Length && (is_foreign || self.node.is_one_of(WINDOWS));
        // What an operator makes of positions alone, such as their count, may meet a threshold later.
        let may_count_positions =
            (!self.has_rows() && !self.only_moves()) || self.node.is_one_of("SequenceLength");
        let sees_the_size = self.inputs.iter().any(|input| input.shape_varies());
        let leak = Leak::when(sees_the_size && (may_hide_a_threshold || may_count_positions), self.node);
        Fact::shaped(Shape::UnknownRank { varies }).leaking(leak)
    }

    fn only_moves(&self) -> bool {
        self.node.is_one_of(KEEP_INDICES) || self.node.is_one_of("ConstantOfShape Tile")
    }

    /// Adds to an output what it inherits from the inputs, whatever the operator.
    pub fn finish(&self, mut output: Fact) -> Fact {
        output.has_rows |= self.has_rows() && !self.node.is_one_of("Shape Size");
        if output.has_rows {
            output.values = None;
        } else if output.list().is_none() && self.builds_an_unknown_shape() {
            let size = Size::Unknown { varies: self.inputs.iter().any(|input| input.values_vary()) };
            output.values = Some(vec![size; output.count().unwrap_or(1)]);
        }

        let mut leaks = vec![output.leak.take()];
        for (at, input) in self.inputs.iter().enumerate() {
            leaks.push(self.inherited_leak(at, input));
            if self.is_shape_input(at) {
                leaks.push(input.leak_as_shape(self.node));
            } else if output.values.is_none() {
                let is_offset = self.node.operator() == "Mul" && input.leak_as_shape(self.node).is_none();
                leaks.push(input.leak_as_data(self.node).map(|leak| Leak { is_index: is_offset, ..leak }));
            }
        }
        if output.has_rows {
            let sizes = output.dims().into_iter().flatten().chain([&output.padding]);
            leaks.push(Leak::above(sizes.filter_map(Size::smooth_up_to).min(), self.node));
        } else if output.values.is_none() {
            output.values = output.count().map(|count| vec![UNKNOWN; count]);
        }
        output.threshold = output.leak_as_shape(self.node).map(|leak| {
            self.inputs.iter().find_map(|input| input.threshold.clone()).unwrap_or(leak.operator)
        });
        Fact { leak: Leak::worst(leaks), ..output }
    }

    fn builds_an_unknown_shape(&self) -> bool {
        self.node.is_one_of(BUILD_SHAPES)
            && self.inputs.iter().any(|input| input.values.is_some() && input.list().is_none())
            && !self.inputs.iter().any(|input| input.shape_varies())
    }

    fn inherited_leak(&self, at: usize, input: &Fact) -> Option<Leak> {
        let leak = input.leak.clone()?;
        let data = self.inputs[0];
        let indexes_its_axis = at == 1
            && self.node.is_one_of(INDEXING)
            && data.shape_varies()
            && (data.has_rows || self.axis == Axis::Batch);
        if leak.is_index && (indexes_its_axis || self.node.is_one_of("Shape Size")) {
            return None;
        }
        Some(Leak { is_index: leak.is_index && self.node.is_one_of(KEEP_INDICES), ..leak })
    }

    fn is_shape_input(&self, at: usize) -> bool {
        SHAPE_INPUTS.iter().any(|(operators, inputs)| inputs.contains(&at) && self.node.is_one_of(operators))
    }

    pub fn has_rows(&self) -> bool {
        self.inputs.iter().any(|input| input.has_rows)
    }

    pub fn input(&self, at: usize) -> Option<&Fact> {
        self.inputs.get(at).copied().filter(|_| !self.node.input(at).is_empty())
    }

    pub fn dims(&self, at: usize) -> Option<&[Size]> {
        self.input(at)?.dims()
    }

    pub fn integer(&self, attribute: &str, default: i64) -> i64 {
        self.node.integers(attribute).first().copied().unwrap_or(default)
    }

    /// A list that older opsets have as an attribute, and newer ones as an input. It is empty if it is left out.
    pub fn list(&self, attribute: &str, input: usize) -> Option<Vec<Size>> {
        match self.input(input) {
            Some(input) => input.list().map(<[Size]>::to_vec),
            None => {
                Some(self.node.integers(attribute).into_iter().map(|it| Size::Fixed(it as f64)).collect())
            }
        }
    }

    /// As [`list`](Self::list), for axes of a tensor of this `rank`.
    pub fn axes(&self, attribute: &str, input: usize, rank: usize) -> Option<Vec<usize>> {
        self.list(attribute, input)?.iter().map(|axis| position(axis.fixed()? as i64, rank)).collect()
    }
}

/// An index that counts from the end if it is negative. `None` if it is out of range.
pub(crate) fn position(index: i64, count: usize) -> Option<usize> {
    usize::try_from(if index < 0 { index + count as i64 } else { index }).ok().filter(|&at| at < count)
}

/// The dimensions of two tensors that are broadcast together.
pub(super) fn broadcast(a: &[Size], b: &[Size]) -> Vec<Size> {
    let (longer, shorter) = if a.len() < b.len() { (b, a) } else { (a, b) };
    let (leading, shared) = longer.split_at(longer.len() - shorter.len());
    let larger = |(a, b): (&Size, &Size)| match (a, b) {
        (Size::Fixed(1.0), other) | (other, Size::Fixed(1.0)) => other.clone(),
        (Size::Curve(_), Size::Curve(_)) if !a.equals(b) => Size::apply([a, b], |[a, b]| a.max(b)),
        (known @ Size::Curve(_), _) | (_, known @ Size::Curve(_)) => known.clone(),
        (known @ Size::Fixed(_), _) | (_, known @ Size::Fixed(_)) => known.clone(),
        _ => Size::unknown_from([a, b]),
    };
    leading.iter().cloned().chain(shared.iter().zip(shorter).map(larger)).collect()
}
