//! Asks a program which sizes change its values. No run at the probe's few sizes could show that.

use jitney_engine::{Axis, Extent, InputShape, Program, SizeEffect};
use jitney_tensor::{Dim, Tensor, numbers::to_f64};

use super::{
    runner::{Baseline, Runner},
    verdict::Reason,
};
use crate::binding::layout::Lengths;

impl Runner<'_> {
    /// Any effect rules merging out, even one above the batch size: a large request would be split below it.
    pub fn check_batch_sizes(&self, program: &dyn Program, baseline: &Baseline) -> Result<(), Reason> {
        match program.size_effect(Axis::Batch, &self.input_shapes(baseline, &Lengths::default())) {
            None => Ok(()),
            Some(SizeEffect { limit: ..=1, reason }) => Err(reason),
            Some(SizeEffect { limit, reason }) => Err(format!("above {limit} rows {reason}")),
        }
    }

    pub fn length_effect(
        &self,
        program: &dyn Program,
        baseline: &Baseline,
        lengths: &Lengths,
    ) -> Option<SizeEffect> {
        program.size_effect(Axis::Length, &self.input_shapes(baseline, lengths))
    }

    /// The required inputs and the captured ones, as the model declares them.
    fn input_shapes(&self, baseline: &Baseline, lengths: &Lengths) -> Vec<InputShape> {
        let row = &baseline.answers[0].0;
        let required = (0..row.len()).map(|at| self.input_shape(at, &row[at], lengths));
        let captured = self.binding.captured().into_iter().map(|(name, constant)| {
            let dims = constant.shape().iter().map(|&size| Extent::Fixed(size)).collect();
            InputShape { name, dims, pad_value: None }
        });
        required.chain(captured).collect()
    }

    /// `probed` is rows first.
    fn input_shape(&self, at: usize, probed: &Tensor, lengths: &Lengths) -> InputShape {
        let (spec, batch_axis) = (&self.signature().inputs[at], self.axes.0[at]);
        let padded = lengths.inputs.get(at).map_or(&[][..], Vec::as_slice);
        let extent = |axis: usize| {
            let turned = if batch_axis.is_some_and(|rows| axis < rows) { axis + 1 } else { axis };
            match (spec.dims().get(axis), probed.shape().get(turned).copied().unwrap_or(1)) {
                _ if Some(axis) == batch_axis => Extent::Rows,
                _ if padded.contains(&turned) => Extent::Length,
                // A cache that was empty in the probe is empty in every request that is merged.
                (Some(Dim::Fixed(_)), size) | (_, size @ 0) => Extent::Fixed(size),
                (_, size) => Extent::Free(size),
            }
        };
        let pad_value =
            lengths.pad_values.get(at).filter(|_| !padded.is_empty()).and_then(|it| to_f64(it)?.pop());
        InputShape {
            name: spec.name.clone(),
            dims: (0..probed.shape().len()).map(extent).collect(),
            pad_value,
        }
    }
}
