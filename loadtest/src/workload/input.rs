//! What a model's metadata says about one input.

use jitney_tensor::{Dim, SignatureError, Tensor, TensorSpec};

/// Metadata shows an unknown rank as `[-1]` too, so that shape is left for the server to judge.
pub fn check(spec: &TensorSpec, tensor: &Tensor) -> Result<(), SignatureError> {
    let shape = spec.shape.clone().filter(|_| spec.wire_shape() != [-1]);
    TensorSpec { shape, ..spec.clone() }.check(tensor)
}

pub fn has_batch_axis(spec: &TensorSpec) -> bool {
    spec.shape.as_ref().is_none_or(|dims| matches!(dims.first(), Some(Dim::Free(_))))
}
