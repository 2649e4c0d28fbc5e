//! Some callers' runs may skip what those callers do not read. The batcher still expects every output, in its usual
//! shape.

use jitney_tensor::{Tensor, TensorError, numbers::from_f64};

use super::layout::Layout;

/// Who reads a request's outputs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Caller {
    /// It may read any of them.
    Tensors,
    /// It reads only those that a `config.pbtxt` lists.
    Listed,
    Task,
}

/// What one kind of caller reads of a model's outputs.
#[derive(Debug, Clone)]
pub(crate) struct Shortcut {
    pub caller: Caller,
    pub outputs: Vec<usize>,
    /// If only the first token of those outputs is read, the required input whose second axis counts the tokens.
    pub first_token_of: Option<usize>,
}

impl Shortcut {
    /// What its callers read of a run's outputs.
    pub fn read(&self, outputs: &[Tensor]) -> Vec<Tensor> {
        let read = |&at: &usize| {
            let first_token = self.first_token_of.and_then(|_| outputs[at].trim(1, 1).ok());
            first_token.unwrap_or_else(|| outputs[at].clone())
        };
        self.outputs.iter().map(read).collect()
    }

    /// Puts zeros in place of the tokens that were skipped.
    pub(super) fn restore_tokens(&self, outputs: &mut [Tensor], tokens: usize) -> Result<(), TensorError> {
        for &at in &self.outputs {
            let zero = from_f64(outputs[at].datatype(), &[], [0.0].into_iter())?;
            outputs[at] = outputs[at].pad(1, tokens, &zero)?;
        }
        Ok(())
    }

    /// Replaces the outputs that were skipped with empty ones that have the rows and the length of a merged `batch`.
    pub(super) fn restore_outputs(
        &self,
        outputs: &mut [Tensor],
        batch: &[Tensor],
        layout: &Layout,
    ) -> Result<(), TensorError> {
        let batched = layout.lengths.inputs.iter().zip(&layout.inputs.0).filter(|(_, axis)| axis.is_some());
        let length =
            batched.zip(batch).find_map(|((axes, _), input)| input.shape().get(*axes.first()?).copied());
        for (at, unread) in outputs.iter_mut().enumerate().filter(|(at, _)| !self.outputs.contains(at)) {
            let length_axes = layout.lengths.outputs.get(at).map_or(&[][..], Vec::as_slice);
            let batch_axis = layout.outputs.0[at].unwrap_or(0);
            // A last axis of size 0 makes any rows and lengths free.
            let mut shape = vec![0; length_axes.iter().copied().fold(batch_axis, usize::max) + 2];
            shape[0] = batch[0].rows().unwrap_or(0);
            length_axes.iter().for_each(|&axis| shape[axis] = length.unwrap_or(0));
            *unread = Tensor::new::<u8>(&shape, Vec::new())?.front_to_axis(batch_axis)?;
        }
        Ok(())
    }
}
