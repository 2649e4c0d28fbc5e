//! Which axes of a queue's tensors vary in length, and which outputs have no batch axis.

use std::collections::{BTreeMap, BTreeSet};

use super::{Error, Tensor, TensorError};

#[derive(Debug, Default)]
pub(crate) struct Layout {
    /// For each input's position, the axes that hold the length and the value to pad with.
    pub variable_inputs: BTreeMap<usize, (Vec<usize>, Tensor)>,
    pub variable_outputs: BTreeMap<usize, Vec<usize>>,
    pub whole_outputs: BTreeSet<usize>,
    pub padding_limit: Option<usize>,
}

impl Layout {
    pub fn may_pad_to(&self, length: usize) -> bool {
        self.padding_limit.is_none_or(|limit| length <= limit)
    }

    pub fn is_length_axis(&self, input: usize, axis: usize) -> bool {
        self.variable_inputs.get(&input).is_some_and(|(axes, _)| axes.contains(&axis))
    }

    /// Returns the longest of a request's length axes, or 0 if it has none, and whether they all have that length.
    pub fn length(&self, inputs: &[Tensor]) -> (usize, bool) {
        let mut lengths = self.variable_inputs.iter().flat_map(|(&input, (axes, _))| {
            axes.iter().map(move |&axis| inputs.get(input).and_then(|input| input.shape().get(axis)).copied())
        });
        let longest = lengths.clone().max().flatten();
        (longest.unwrap_or(0), lengths.all(|length| length == longest))
    }

    pub fn pad(&self, input: usize, tensor: &Tensor, length: usize) -> Result<Tensor, TensorError> {
        let Some((axes, filler)) = self.variable_inputs.get(&input) else { return Ok(tensor.clone()) };
        axes.iter().try_fold(tensor.clone(), |tensor, &axis| tensor.pad(axis, length, filler))
    }

    /// Trims or pads an input to `length`.
    pub fn resize(&self, input: usize, tensor: &Tensor, length: usize) -> Result<Tensor, TensorError> {
        let axes = self.variable_inputs.get(&input).map_or(&[][..], |(axes, _)| axes);
        let trimmed = axes.iter().try_fold(tensor.clone(), |tensor, &axis| tensor.trim(axis, length))?;
        self.pad(input, &trimmed, length)
    }

    /// Checks that every output can be cut into `rows` rows, and trimmed from `padded_length` if there is one.
    pub fn check(&self, outputs: &[Tensor], rows: usize, padded_length: Option<usize>) -> Result<(), Error> {
        for (output, tensor) in outputs.iter().enumerate().filter(|(at, _)| !self.whole_outputs.contains(at))
        {
            let shape = || tensor.shape().to_vec();
            if tensor.rows() != Some(rows) {
                return Err(Error::OutputRows { output, shape: shape(), rows });
            }
            if let Some(length) = padded_length
                && self.axes_of_output(output).iter().any(|&axis| tensor.shape().get(axis) != Some(&length))
            {
                return Err(Error::OutputLength { output, shape: shape(), length });
            }
        }
        Ok(())
    }

    /// Takes one task's rows from the front of outputs that have passed [`check`](Self::check).
    pub fn take(&self, outputs: &mut [Tensor], rows: usize, trim_to: Option<usize>) -> Vec<Tensor> {
        let take = |(at, output): (usize, &mut Tensor)| {
            if self.whole_outputs.contains(&at) {
                return Ok(output.clone());
            }
            let own = output.take_rows(rows)?;
            let Some(length) = trim_to else { return Ok(own) };
            self.axes_of_output(at).iter().try_fold(own, |own, &axis| own.trim(axis, length))
        };
        let taken: Result<_, TensorError> = outputs.iter_mut().enumerate().map(take).collect();
        taken.expect("the outputs were checked")
    }

    fn axes_of_output(&self, output: usize) -> &[usize] {
        self.variable_outputs.get(&output).map_or(&[], Vec::as_slice)
    }
}
