//! How a run calls other models.

use std::{pin::Pin, time::Duration};

use jitney_tensor::Tensor;

use crate::Fault;

pub type NamedTensors = Vec<(String, Tensor)>;
pub type PeerAnswers = Pin<Box<dyn Future<Output = Vec<Result<NamedTensors, Fault>>>>>;

/// The other models of the server.
pub trait Peers: Send + Sync {
    /// Makes the calls side by side, and answers them in order. Dropping the future withdraws them.
    fn call(&self, calls: Vec<PeerCall>) -> PeerAnswers;
}

pub struct PeerCall {
    pub model: String,
    pub version: Option<i64>,
    pub inputs: NamedTensors,
    /// None means all.
    pub outputs: Vec<String>,
    pub timeout: Option<Duration>,
    /// A JSON object.
    pub parameters: Option<String>,
}
