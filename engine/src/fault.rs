//! Why a program did not open, or a run failed.

use bytesize::ByteSize;
use jitney_tensor::TensorError;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, thiserror::Error, Serialize, Deserialize)]
#[error("{message}")]
pub struct Fault {
    pub kind: FaultKind,
    pub message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum FaultKind {
    /// The model refused these inputs.
    Data,
    OutOfMemory,
    /// CUDA fails every later call in that process.
    GpuLost,
    /// The model's process ended during the run.
    Crash,
    /// A retry may succeed, as when the model's process cannot be restarted just now.
    Unavailable,
    Other,
}

impl Fault {
    pub fn new(kind: FaultKind, message: impl ToString) -> Self {
        Self { kind, message: message.to_string() }
    }

    pub fn other(message: impl ToString) -> Self {
        Self::new(FaultKind::Other, message)
    }

    pub(crate) fn cannot_start(error: &std::io::Error) -> Self {
        Self::other(format_args!("no process can be started for it: {error}"))
    }

    pub(crate) fn past_model_memory(limit: u64) -> Self {
        let message = format!("the run needs more than the `model_memory` of {}", ByteSize(limit));
        Self::new(FaultKind::OutOfMemory, message)
    }
}

impl From<TensorError> for Fault {
    fn from(error: TensorError) -> Self {
        Self::other(error)
    }
}
