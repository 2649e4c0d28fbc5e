//! A task's runs may skip what the task does not read. The batcher still expects every output, in its usual shape.

use jitney_tensor::{Tensor, TensorError, numbers::from_f64};

use super::layout::Layout;

/// What a task reads of a model's outputs.
#[derive(Debug, Clone, Copy)]
pub(crate) struct TaskReading {
    pub output: usize,
    /// Whether the output has a vector for each token, of which only the first is read.
    pub first_token: bool,
    /// The required input whose shape is the run's rows and tokens.
    pub ids: usize,
}

impl TaskReading {
    /// Gives the outputs of a shortened run the rows and the length of its `ids`. `layout` is a merged run's.
    pub(super) fn fill_in(
        self,
        mut outputs: Vec<Tensor>,
        ids: &Tensor,
        layout: Option<&Layout>,
    ) -> Result<Vec<Tensor>, TensorError> {
        let &[rows, length] = ids.shape() else { return Ok(outputs) };
        if self.first_token {
            let read = &mut outputs[self.output];
            let zero = from_f64(read.datatype(), &[], [0.0].into_iter())?;
            *read = read.pad(1, length, &zero)?;
        }
        let Some(layout) = layout else { return Ok(outputs) };
        for (at, unread) in outputs.iter_mut().enumerate().filter(|(at, _)| *at != self.output) {
            // A last axis of size 0 makes any rows and lengths free.
            let length_axes = layout.lengths.outputs.get(at).map_or(&[][..], Vec::as_slice);
            let mut shape = vec![0; length_axes.iter().max().unwrap_or(&0) + 2];
            shape[0] = rows;
            length_axes.iter().for_each(|&axis| shape[axis] = length);
            *unread = Tensor::new::<u8>(&shape, Vec::new())?;
        }
        Ok(outputs)
    }
}
