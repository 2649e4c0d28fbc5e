//! The seam between a request handler and whatever answers it.

use std::{pin::Pin, time::Instant};

use jitney_batcher::{BoxError, Reply};
use jitney_engine::{Fault, FaultKind};
use jitney_tensor::{SignatureError, Tensor};

use crate::{binding::Hold, tasks::Part};

/// What every route calls, for tensors and text alike.
pub trait Servable: Send + Sync {
    /// Admits or refuses the call now. Dropping the answer withdraws what has not started to run.
    fn infer(&self, call: Call) -> Answer<'_>;

    /// Fails if a call with no priority would be refused, so that an overloaded server need not decode one.
    fn check_room(&self) -> Result<(), CallError>;
}

pub type Answer<'a> = Pin<Box<dyn Future<Output = Result<Reply, CallError>> + Send + 'a>>;

pub struct Call {
    pub inputs: Inputs,
    /// Whether it reads only outputs that the model [lists](crate::Model::lists). The others may then be empty.
    pub reads_only_listed: bool,
    /// 0 is the default.
    pub priority: u64,
    pub deadline: Option<Instant>,
    /// It lasts as long as the [tensors](Inputs::Tensors) do.
    pub hold: Option<Hold>,
    pub meter: Option<Meter>,
}

/// Is told the bytes of each piece of a call's outputs as it is made. An error fails the call.
pub type Meter = Box<dyn Fn(usize) -> Result<(), BoxError> + Send + Sync>;

pub enum Inputs {
    /// The reply has every output, in the signature's order.
    Tensors(Vec<(String, Tensor)>),
    /// What a task prepared. The reply has one output, with a row for each part.
    Parts(Vec<Part>),
}

#[derive(Debug, thiserror::Error)]
pub enum CallError {
    #[error(transparent)]
    Inputs(#[from] SignatureError),
    #[error(transparent)]
    Batcher(#[from] jitney_batcher::Error),
}

impl CallError {
    /// Whether this call, by itself, ended its model's process.
    pub fn is_a_crash(&self) -> bool {
        let Self::Batcher(jitney_batcher::Error::Function(error)) = self else { return false };
        error.downcast_ref::<Fault>().is_some_and(|fault| fault.kind == FaultKind::Crash)
    }
}
