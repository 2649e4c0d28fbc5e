//! Operators that combine values along axes: reductions, products, convolutions and fused layers.

use std::collections::BTreeMap;

use jitney_engine::Axis;

use super::{
    fact::{Fact, Leak, Shape},
    size::{Size, UNKNOWN},
    step::{Step, broadcast, position},
};

/// The output has the first input's shape.
const SAME_SHAPE: &str = "BatchNormalization BiasAdd BiasGelu DequantizeLinear Dropout EyeLike FastGelu Gelu \
    GroupNormalization InstanceNormalization LayerNormalization LRN QuantizeLinear QuickGelu RMSNormalization \
    RotaryEmbedding ScatterElements ScatterND SimplifiedLayerNormalization SkipLayerNormalization \
    SkipSimplifiedLayerNormalization Trilu";
/// The output has the first input's shape, but for its last axis.
const NEW_WIDTH: &str = "Attention GroupQueryAttention MatMulBnb4 MatMulNBits MultiHeadAttention";
/// The output has the first input's shape, and one more axis.
const EMBEDDINGS: &str = "EmbedLayerNormalization";
/// Operators from outside the standard that hold no threshold, and whose shapes are not worked out.
const OTHER_KNOWN: &str = "FusedConv FusedGemm FusedMatMul GatherBlockQuantized MatMulIntegerToFloat";
/// The first axis is kept, and the others follow only from each other.
const IMAGES: &str = "ConvTranspose DepthToSpace GridSample SpaceToDepth";

impl Step<'_> {
    pub fn layer(&self) -> Option<Fact> {
        match self.node.operator() {
            "ArgMax" | "ArgMin" | "TopK" | "GlobalAveragePool" | "GlobalMaxPool" => self.reduce(),
            operator if operator.starts_with("Reduce") => self.reduce(),
            "CumSum" | "Hardmax" | "LogSoftmax" | "LpNormalization" | "Softmax" => self.along_one_axis(),
            "MatMul" | "MatMulInteger" => self.matmul(self.dims(0)?, self.dims(1)?),
            "Gemm" => self.gemm(),
            "Einsum" => self.einsum(),
            "AveragePool" | "Conv" | "ConvInteger" | "MaxPool" => self.convolution(),
            "Resize" | "Upsample" => self.resize(),
            "Trilu" => {
                // On a matrix of rows, what a row keeps follows its place in the batch.
                let (data, dims) = (self.input(0)?, self.dims(0)?);
                let crosses_rows = self.axis == Axis::Batch
                    && data.has_rows
                    && dims.iter().rev().take(2).any(Size::is_curve);
                Some(Fact::shaped(data.shape.clone()).leaking(Leak::when(crosses_rows, self.node)))
            }
            _ if self.node.is_one_of(SAME_SHAPE) => Some(Fact::shaped(self.input(0)?.shape.clone())),
            _ if self.node.is_one_of(NEW_WIDTH) => {
                Some(Fact::with_dims([self.dims(0)?.split_last()?.1, &[UNKNOWN]].concat()))
            }
            _ if self.node.is_one_of(EMBEDDINGS) => {
                Some(Fact::with_dims([self.dims(0)?, &[UNKNOWN]].concat()))
            }
            _ if self.node.is_one_of(IMAGES) => {
                let (rows, others) = self.dims(0)?.split_first()?;
                Some(Fact::with_dims(
                    [vec![rows.clone()], vec![Size::unknown_from(others); others.len()]].concat(),
                ))
            }
            _ => None,
        }
    }

    pub fn is_known_layer(&self) -> bool {
        [SAME_SHAPE, NEW_WIDTH, EMBEDDINGS, OTHER_KNOWN]
            .iter()
            .any(|operators| self.node.is_one_of(operators))
    }

    /// The leak from combining values along an axis of this size, whose last position holds `padding`.
    fn combine(&self, along: &Size, padding: &Size) -> Option<Leak> {
        let operator = self.node.operator();
        let picks_one = self.node.is_one_of("ArgMax ArgMin GlobalMaxPool ReduceMax ReduceMin TopK");
        let leaks = match (self.axis, self.has_rows()) {
            // Every row is the same.
            (Axis::Batch, false) => along.varies() && !matches!(operator, "ReduceMax" | "ReduceMin"),
            (Axis::Batch, true) => along.is_curve(),
            // No mask keeps the padding out.
            (Axis::Length, false) => along.varies(),
            // A mask may keep the padding out, which the probe tests. Here it counts only if it plainly does not.
            (Axis::Length, true) => {
                along.is_curve()
                    && match operator {
                        "GlobalAveragePool" | "ReduceMean" => true,
                        "Hardmax" | "LogSoftmax" | "Softmax" | "ReduceLogSumExp" | "ReduceProd" => false,
                        // The last of equal values may be in the padding.
                        "ArgMax" | "ArgMin" if self.integer("select_last_index", 0) == 1 => true,
                        _ if picks_one => padding.varies(),
                        _ => padding.counts(),
                    }
            }
        };
        Leak::when(leaks, self.node)
    }

    fn reduce(&self) -> Option<Fact> {
        let (data, dims, operator) = (self.input(0)?, self.dims(0)?, self.node.operator());
        let axes = match operator {
            "ArgMax" | "ArgMin" => vec![position(self.integer("axis", 0), dims.len())?],
            "TopK" => vec![position(self.integer("axis", -1), dims.len())?],
            "GlobalAveragePool" | "GlobalMaxPool" => (2..dims.len()).collect(),
            _ => match self.axes("axes", 1, dims.len())? {
                none if none.is_empty() && self.integer("noop_with_empty_axes", 0) == 0 => {
                    (0..dims.len()).collect()
                }
                axes => axes,
            },
        };
        let kept = match operator {
            "TopK" => Some(self.list("k", 1)?.pop()?),
            _ => (self.integer("keepdims", 1) == 1).then_some(Size::Fixed(1.0)),
        };
        let dim = |axis| if axes.contains(&axis) { kept.clone() } else { Some(dims[axis].clone()) };
        let output = Fact { is_integer: data.is_integer, ..Fact::with_dims((0..dims.len()).filter_map(dim)) };

        let total = match (operator, data.list()) {
            ("ReduceProd", Some(list)) => Some(Size::product(list)),
            ("ReduceMax" | "ReduceMin" | "ReduceSum", Some([only])) => Some(only.clone()),
            ("ReduceMax", _) => data.largest.clone(),
            _ => None,
        };
        if let Some(total) = total.filter(|_| output.count() == Some(1)) {
            return Some(output.holding(Some(vec![total])));
        }
        // Sorting a whole axis loses nothing, and recurrent models undo it afterwards.
        let is_combined = |dim: &&Size| kept.as_ref().is_none_or(|kept| !kept.equals(dim));
        let combined = axes.iter().map(|&axis| &dims[axis]).filter(is_combined);
        Some(output.leaking(Leak::worst(combined.map(|dim| self.combine(dim, &data.padding)))))
    }

    fn along_one_axis(&self) -> Option<Fact> {
        let (data, dims) = (self.input(0)?, self.dims(0)?);
        let is_running_sum = self.node.operator() == "CumSum";
        let axis = self.axes("axis", 1, dims.len())?.pop().or(dims.len().checked_sub(1))?;
        let mut output = Fact::shaped(data.shape.clone());
        if is_running_sum && self.axis == Axis::Length && self.integer("reverse", 0) == 0 {
            // The padding comes after every real position, though its own sums may count it.
            output.padding = Size::Unknown { varies: data.padding.counts() && dims[axis].varies() };
            return Some(output);
        }
        Some(output.leaking(self.combine(&dims[axis], &data.padding)))
    }

    fn matmul(&self, left: &[Size], right: &[Size]) -> Option<Fact> {
        let (inner, left) = left.split_last()?;
        let (left_stack, rows) = left.split_at(left.len().saturating_sub(1));
        let (right_stack, matrix) = right.split_at(right.len().saturating_sub(2));
        let dims = [&broadcast(left_stack, right_stack), rows, matrix.get(1..)?].concat();
        let padding = self.input(0)?.padding.times(&self.input(1)?.padding);
        Some(Fact::with_dims(dims).leaking(self.combine(inner, &padding)))
    }

    fn gemm(&self) -> Option<Fact> {
        let matrix = |at: usize, transposed: &str| {
            let dims = self.dims(at)?.iter().cloned();
            Some(if self.integer(transposed, 0) == 1 {
                dims.rev().collect()
            } else {
                dims.collect::<Vec<_>>()
            })
        };
        self.matmul(&matrix(0, "transA")?, &matrix(1, "transB")?)
    }

    fn einsum(&self) -> Option<Fact> {
        let equation = str::from_utf8(self.node.attribute("equation")?.string()).ok()?.replace(' ', "");
        let (inputs, output) = equation.split_once("->").filter(|_| !equation.contains('.'))?;
        let mut sizes = BTreeMap::new();
        for (at, letters) in inputs.split(',').enumerate() {
            for (letter, dim) in letters.chars().zip(self.dims(at)?) {
                let size = sizes.entry(letter).or_insert(vec![]);
                *size = broadcast(size, std::slice::from_ref(dim));
            }
        }
        let dims: Option<Vec<_>> = output.chars().map(|letter| sizes.remove(&letter)?.pop()).collect();
        let padding = Size::product(self.inputs.iter().map(|input| &input.padding));
        let leak = Leak::worst(sizes.values().flatten().map(|summed| self.combine(summed, &padding)));
        Some(Fact::with_dims(dims?).leaking(leak))
    }

    fn convolution(&self) -> Option<Fact> {
        let (leading, spatial) = self.dims(0)?.split_at_checked(2)?;
        let (channels, kernel) = match self.dims(1) {
            Some([channels, _, kernel @ ..]) => (channels, kernel.to_vec()),
            _ => (&leading[1], self.list("kernel_shape", 1)?),
        };
        let is_same = self.node.attribute("auto_pad").is_some_and(|it| it.string().starts_with(b"SAME"));
        let round = if self.integer("ceil_mode", 0) == 1 { f64::ceil } else { f64::floor };
        let size = |(axis, (dim, kernel)): (usize, (&Size, &Size))| {
            let of =
                |name, at: usize, default| self.node.integers(name).get(at).map_or(default, |&it| it as f64);
            let (stride, dilation) = (of("strides", axis, 1.0), of("dilations", axis, 1.0));
            let pads = of("pads", axis, 0.0) + of("pads", axis + spatial.len(), 0.0);
            Size::apply([dim, kernel], |[dim, kernel]| match is_same {
                true => (dim / stride).ceil(),
                false => round((dim + pads - dilation * (kernel - 1.0) - 1.0) / stride) + 1.0,
            })
        };
        // A dilated kernel can reach further into the padding than the probe's rows are long.
        let is_dilated = self.node.integers("dilations").iter().any(|&dilation| dilation > 1);
        let leak = Leak::when(
            is_dilated && self.axis == Axis::Length && spatial.iter().any(Size::varies),
            self.node,
        );
        let spatial = spatial.iter().zip(&kernel).enumerate().map(size);
        Some(Fact::with_dims([leading[0].clone(), channels.clone()].into_iter().chain(spatial)).leaking(leak))
    }

    /// Every step's output, and then the last states.
    pub fn recurrent(&self) -> Option<Vec<Fact>> {
        let is_steps_first = self.node.is_one_of("GRU LSTM RNN") && self.integer("layout", 0) == 0;
        let ([steps, rows, _], [directions, _, width]) =
            (self.dims(0).filter(|_| is_steps_first)?, self.dims(2)?)
        else {
            return None;
        };
        let state = Fact::with_dims([directions, rows, width].map(Size::clone));
        let all = Fact::with_dims([steps, directions, rows, width].map(Size::clone));
        let leak = self.combine(steps, &UNKNOWN);
        Some([all, state.clone(), state].map(|output| output.leaking(leak.clone())).into())
    }

    fn resize(&self) -> Option<Fact> {
        let own = self.dims(0).filter(|_| self.node.attribute("axes").is_none())?;
        let dims: Vec<_> = match self.input(3).and_then(Fact::list).filter(|sizes| !sizes.is_empty()) {
            Some(sizes) => sizes.to_vec(),
            None => {
                let scales = self.input(2).or(self.input(1))?.list()?;
                let scaled = |(dim, scale)| Size::apply([dim, scale], |[dim, scale]| (dim * scale).floor());
                own.iter().zip(scales).map(scaled).collect()
            }
        };
        // Stretching a table to the length, as some position embeddings are, changes every value.
        let is_stretched = |(new, old): (&Size, &Size)| new.varies() && !new.equals(old) && !old.is_unknown();
        let leak = Leak::when(!self.has_rows() && dims.iter().zip(own).any(is_stretched), self.node);
        Some(Fact::shaped(Shape::Dims(dims)).leaking(leak))
    }
}
