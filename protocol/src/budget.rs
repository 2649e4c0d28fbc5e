//! The bounds on what one message may make a decoder allocate.

use jitney_tensor::{DataType, Shape, Tensor, element_count};

use crate::error::{Error, Result, invalid};

/// Most inputs or outputs in one message.
pub(crate) const MAX_TENSORS: usize = 4096;
pub(crate) const MAX_RANK: usize = 64;

/// The bytes that a message's tensors may still take.
#[derive(Debug)]
pub(crate) struct Budget {
    limit: usize,
    left: usize,
}

impl Budget {
    pub fn new(limit: usize) -> Self {
        Self { limit, left: limit }
    }

    pub fn left(&self) -> usize {
        self.left
    }

    pub fn exceeded(&self) -> Error {
        Error::TooLarge { limit: self.limit }
    }

    pub fn spend(&mut self, bytes: usize) -> Result<()> {
        self.left = self.left.checked_sub(bytes).ok_or_else(|| self.exceeded())?;
        Ok(())
    }

    /// Returns the fewest bytes that a tensor of this shape takes, or an error if they exceed the budget.
    pub fn check(&self, datatype: DataType, shape: &[usize]) -> Result<usize> {
        let bytes = element_count(shape)?.saturating_mul(datatype.min_size());
        if bytes > self.left { Err(self.exceeded()) } else { Ok(bytes) }
    }
}

/// An empty string takes four bytes here, but the runtime makes an object of each.
pub(crate) fn check_strings(inputs: &[(String, Tensor)], limit: usize) -> Result<()> {
    const STRING_OBJECT: usize = 32;
    let mut budget = Budget::new(limit);
    inputs.iter().try_for_each(|(_, tensor)| {
        let objects = if tensor.datatype() == DataType::String { tensor.len() * STRING_OBJECT } else { 0 };
        budget.spend(tensor.bytes().len() + objects)
    })
}

pub(crate) fn check_tensor_count(count: usize) -> Result<()> {
    if count > MAX_TENSORS {
        return Err(invalid(format_args!("a request may name at most {MAX_TENSORS} inputs or outputs")));
    }
    Ok(())
}

pub(crate) fn push_dim(shape: &mut Shape, dim: i64) -> Result<()> {
    if shape.len() == MAX_RANK {
        return Err(invalid(format_args!("a shape may have at most {MAX_RANK} dimensions")));
    }
    let negative =
        |_| invalid(format_args!("the shape has the negative dimension {dim}; give its real size"));
    shape.push(dim.try_into().map_err(negative)?);
    Ok(())
}

pub(crate) fn shape_from(dims: impl IntoIterator<Item = i64>) -> Result<Shape> {
    let mut shape = Shape::new();
    dims.into_iter().try_for_each(|dim| push_dim(&mut shape, dim))?;
    Ok(shape)
}
