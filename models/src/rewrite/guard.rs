//! Sends runs that a variant is not trusted with to the program that it replaced.

use std::sync::Arc;

use jitney_engine::{Cancel, Device, Fault, Inputs, Session};
use jitney_tensor::{DataType, Signature, Tensor, TensorSpec, numbers::to_f64};

#[derive(Clone)]
pub(super) struct Guard {
    /// The largest magnitude of a float input that the variant takes.
    pub limit: f32,
    /// Such runs are rare, so a lone caller's share the workers' session.
    pub fallback: Arc<dyn Session>,
}

impl Guard {
    pub fn around(guard: Option<&Self>, variant: Arc<dyn Session>) -> Arc<dyn Session> {
        match guard {
            Some(guard) => Arc::new(Guarded { variant, guard: guard.clone() }),
            None => variant,
        }
    }
}

struct Guarded {
    variant: Arc<dyn Session>,
    guard: Guard,
}

impl Session for Guarded {
    fn signature(&self) -> &Signature {
        self.variant.signature()
    }

    fn optional_inputs(&self) -> &[TensorSpec] {
        self.variant.optional_inputs()
    }

    fn device(&self) -> Device {
        self.variant.device()
    }

    fn isolation(&self) -> String {
        self.variant.isolation()
    }

    fn run(&self, inputs: &Inputs, cancel: &Cancel) -> Result<Vec<Tensor>, Fault> {
        if inputs.iter().flatten().all(|input| is_within(input, self.guard.limit)) {
            // A failure is final: the run may have been cancelled, and must then not start again.
            let outputs = self.variant.run(inputs, cancel)?;
            if outputs.iter().all(is_finite) {
                return Ok(outputs);
            }
        }
        self.guard.fallback.run(inputs, cancel)
    }

    fn release_memory(&self, example: &Inputs) -> Result<(), Fault> {
        self.variant.release_memory(example)?;
        self.guard.fallback.release_memory(example)
    }
}

pub(super) fn is_finite(tensor: &Tensor) -> bool {
    is_within(tensor, f32::MAX)
}

/// A NaN is within no limit. Tensors of other types than floats are within every one.
fn is_within(tensor: &Tensor, limit: f32) -> bool {
    match tensor.datatype() {
        // Magnitudes are ordered as their bits are, with NaN above infinity, and a maximum of integers vectorises.
        DataType::F32 => {
            let magnitudes = tensor.bytes().as_chunks().0.iter().map(|&it| i32::from_le_bytes(it) & i32::MAX);
            magnitudes.fold(0, i32::max) <= limit.to_bits() as i32
        }
        other if other.is_float() => to_f64(tensor).into_iter().flatten().all(|it| it.abs() <= limit.into()),
        _ => true,
    }
}
