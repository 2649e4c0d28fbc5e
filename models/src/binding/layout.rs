//! Where the rows are in a model's inputs and outputs.
//!
//! The batcher joins and cuts along the first axis. Tensors with their rows elsewhere are turned "rows first" on
//! the way in, and back on the way out.

use jitney_tensor::{Dim, Signature, Tensor, TensorError, TensorSpec};

/// For each input or output, its batch axis. `None` for one that has no rows, and is passed whole.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Axes(pub Vec<Option<usize>>);

/// What the probe found out about a model whose callers share runs.
#[derive(Debug, Clone)]
pub(crate) struct Layout {
    pub inputs: Axes,
    pub outputs: Axes,
    pub lengths: Lengths,
    /// The rank that each input was probed with, since a file need not declare it.
    ranks: Vec<usize>,
    /// The inputs that are caches, and were empty in the probe.
    empty_caches: Vec<usize>,
}

/// The axes that hold a request's length, in tensors that are rows first.
#[derive(Debug, Clone, Default)]
pub(crate) struct Lengths {
    pub inputs: Vec<Vec<usize>>,
    pub outputs: Vec<Vec<usize>>,
    /// For each input, the scalar that padding holds.
    pub pad_values: Vec<Tensor>,
    /// The input that tells the model which positions are padding.
    pub mask: Option<usize>,
    /// No row is padded beyond this length, since the length itself then changes answers.
    pub limit: Option<usize>,
}

impl Layout {
    /// `example` holds inputs like those that the probe ran. It is empty if the model refused them all.
    pub fn new(
        signature: &Signature,
        example: &[Tensor],
        inputs: Axes,
        outputs: Axes,
        lengths: Lengths,
    ) -> Self {
        let ranks = example.iter().map(|input| input.shape().len()).collect();
        let is_empty_cache =
            |&at: &usize| cache_axis(&signature.inputs[at]).is_some() && example[at].is_empty();
        Self {
            inputs,
            outputs,
            lengths,
            ranks,
            empty_caches: (0..example.len()).filter(is_empty_cache).collect(),
        }
    }

    /// Whether what the probe found holds for these inputs.
    pub fn was_probed_like(&self, inputs: &[Tensor]) -> bool {
        inputs.iter().zip(&self.ranks).all(|(input, &rank)| input.shape().len() == rank)
            && self.empty_caches.iter().all(|&at| inputs[at].is_empty())
    }
}

impl Axes {
    /// The ways in which the inputs might hold rows, likeliest first.
    pub fn candidates(signature: &Signature) -> Vec<Self> {
        let inputs = &signature.inputs;
        let is_named_batch =
            |dim: &&Dim| matches!(dim, Dim::Free(name) if name.to_lowercase().contains("batch"));
        let named = inputs.iter().flat_map(TensorSpec::dims).find(is_named_batch);
        let leading =
            inputs.iter().filter_map(|spec| spec.dims().first()).find(|dim| matches!(dim, Dim::Free(_)));
        let symbol = named.or(leading).filter(|dim| **dim != Dim::Free(String::new()));

        let by_symbol = |spec: &TensorSpec| spec.dims().iter().position(|dim| Some(dim) == symbol);
        let by_position = |spec: &TensorSpec| spec.has_free_first_axis().then_some(0);
        let mut candidates = vec![
            Self(inputs.iter().map(|spec| by_symbol(spec).or(by_position(spec))).collect()),
            // Inputs whose first axes have other names may not be rows at all, as with queries against keys.
            Self(inputs.iter().map(by_symbol).collect()),
        ];
        candidates.dedup();
        candidates.retain(|axes| axes.0.iter().any(Option::is_some));
        candidates
    }

    pub fn are_all_first(&self) -> bool {
        self.0.iter().all(|&axis| axis == Some(0))
    }

    pub fn to_rows_first(&self, tensors: &mut [Tensor]) -> Result<(), TensorError> {
        self.turn(tensors, Tensor::axis_to_front)
    }

    pub fn to_declared(&self, tensors: &mut [Tensor]) -> Result<(), TensorError> {
        self.turn(tensors, Tensor::front_to_axis)
    }

    fn turn(
        &self,
        tensors: &mut [Tensor],
        turn: fn(&Tensor, usize) -> Result<Tensor, TensorError>,
    ) -> Result<(), TensorError> {
        for (tensor, axis) in tensors.iter_mut().zip(&self.0) {
            if let Some(axis @ 1..) = *axis {
                *tensor = turn(tensor, axis)?;
            }
        }
        Ok(())
    }
}

impl Lengths {
    /// The length is the mask's free axis, or else the first free axis that is not the rows. An input has it
    /// where it has that name, or where it has just one such axis.
    pub fn of_inputs(signature: &Signature, axes: &Axes, pad_values: Vec<Tensor>) -> Self {
        let free_axes = |(spec, batch_axis): (&TensorSpec, &Option<usize>)| -> Vec<(usize, Dim)> {
            let Some(rows) = *batch_axis else { return Vec::new() };
            let inner = (0..spec.dims().len()).filter(|&axis| axis != rows);
            let is_free = |axis| matches!(spec.dims()[axis], Dim::Free(_)) && Some(axis) != cache_axis(spec);
            // Once the rows are first, the other axes count from 1.
            let free = (1..).zip(inner).filter(|&(_, axis)| is_free(axis));
            free.map(|(turned, axis)| (turned, spec.dims()[axis].clone())).collect()
        };
        let free: Vec<_> = signature.inputs.iter().zip(&axes.0).map(free_axes).collect();
        let mask = (0..free.len()).find(|&at| is_mask(&signature.inputs[at]) && !free[at].is_empty());
        let reference =
            mask.map(|at| &free[at]).into_iter().chain(&free).flatten().next().map(|(_, dim)| dim);

        let length_axes = |free: &Vec<(usize, Dim)>| {
            let is_length = |(_, dim): &&(usize, Dim)| free.len() == 1 || Some(dim) == reference;
            free.iter().filter(is_length).map(|(axis, _)| *axis).collect()
        };
        Self {
            inputs: free.iter().map(length_axes).collect(),
            outputs: Vec::new(),
            pad_values,
            mask,
            limit: None,
        }
    }

    pub fn exist(&self) -> bool {
        self.inputs.iter().any(|axes| !axes.is_empty())
    }

    /// Whether each row of a request starts with a real position. Where one is masked from the start, attention
    /// spreads over whatever is there, padding included.
    pub fn mask_allows_padding(&self, rows_first: &[Tensor]) -> bool {
        self.mask.is_none_or(|at| {
            let (mask, masked) = (&rows_first[at], &self.pad_values[at].bytes()[..]);
            let row_size = mask.bytes().len().checked_div(mask.shape()[0]).unwrap_or(0);
            row_size > 0 && mask.bytes().chunks(row_size).all(|row| !row.starts_with(masked))
        })
    }
}

/// For a decoder's cache, such as `past_key_values.0.key` of shape `[batch, heads, past, width]`, the axis that
/// counts earlier tokens.
pub(crate) fn cache_axis(spec: &TensorSpec) -> Option<usize> {
    let has_the_shape = matches!(spec.dims(), [_, _, .., Dim::Free(_), _]);
    (has_the_shape && spec.name.to_lowercase().contains("past")).then(|| spec.dims().len() - 2)
}

pub(crate) fn is_mask(spec: &TensorSpec) -> bool {
    spec.name.to_lowercase().contains("mask")
}
