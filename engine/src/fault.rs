//! Why a program did not open, or a run failed.

use jitney_tensor::TensorError;

#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct Fault {
    pub kind: FaultKind,
    pub message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FaultKind {
    /// The model refused these inputs.
    Data,
    OutOfMemory,
    /// CUDA fails every later call in this process.
    GpuLost,
    Other,
}

impl Fault {
    pub fn other(message: impl ToString) -> Self {
        Self { kind: FaultKind::Other, message: message.to_string() }
    }
}

impl From<TensorError> for Fault {
    fn from(error: TensorError) -> Self {
        Self::other(error)
    }
}
