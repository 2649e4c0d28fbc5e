//! The seam between a request handler and whatever answers it.

use std::{
    pin::Pin,
    sync::Arc,
    time::{Duration, Instant},
};

use jitney_batcher::{BoxError, Outlook, Tag};
use jitney_config::Version;
use jitney_engine::{Fault, FaultKind};
use jitney_protocol::oip::View;
use jitney_tensor::{Signature, SignatureError, Tensor};

use super::waits::Waiter;
use crate::{binding::Hold, tasks::Part};

/// What every route calls, for tensors and text alike.
pub trait Servable: Send + Sync {
    /// Dropping the answer withdraws what has not started to run.
    fn infer(&self, call: Call) -> Answer<'_>;

    /// Fails if a call with no priority would be refused, so that an overloaded server need not decode one.
    fn check_room(&self) -> Result<(), CallError>;

    /// Fails if a call with this priority and up to `rows` would be refused. Unless it `is_timed`, the outlook may be empty.
    fn outlook(&self, priority: u64, rows: usize, is_timed: bool) -> Result<Outlook, CallError>;

    /// Whether it is a pipeline.
    fn has_steps(&self) -> bool {
        false
    }

    /// Adds the models of its steps to those that a request has found.
    fn find_steps(&self, _: &mut Found) -> Result<(), CallError> {
        Ok(())
    }
}

/// One version of a model. It stays loaded while it is held, so hold it for one call only.
pub trait Callee: Send + Sync {
    fn version(&self) -> i64;

    /// A reply has its outputs in this order.
    fn signature(&self) -> &Signature;

    /// Its tensors as Triton shows them.
    fn view(&self) -> &View;

    /// Whether a `config.pbtxt` lists the output at this position.
    fn lists(&self, output: usize) -> bool;

    /// For asking whether it has room. Calls go through [`call`](Self::call), which counts them.
    fn servable(&self) -> &dyn Servable;

    /// The call is made when the answer is first polled, which any thread may do. It counts in the model's metrics.
    fn call(self: Arc<Self>, call: Call) -> Answer<'static>;
}

/// The model that one request uses for each name and version, however many steps have it and however deep they are.
#[derive(Clone, Default)]
pub struct Found(pub(super) Vec<Choice>);

#[derive(Clone)]
pub(super) struct Choice {
    pub name: Arc<str>,
    pub version: Option<Version>,
    pub callee: Arc<dyn Callee>,
}

pub type Answer<'a> = Pin<Box<dyn Future<Output = Result<Reply, CallError>> + Send + 'a>>;

pub struct Call {
    pub inputs: Inputs,
    /// Whether it reads only outputs that the model [lists](crate::Model::lists). The others may then be empty.
    pub reads_only_listed: bool,
    /// The positions of the outputs that it reads, or none for all. The others may be empty.
    pub wanted: Vec<usize>,
    /// 0 is the default.
    pub priority: u64,
    pub deadline: Option<Instant>,
    /// Whether a model has already worked for the same request. Such a call is preferred to a new one.
    pub is_follow_up: bool,
    /// The request's own parameters, as a JSON object, if it has any. Only Triton's Python models read them.
    pub parameters: Option<Arc<str>>,
    /// It is set if a model makes the call in the middle of a run.
    pub waiter: Option<Waiter>,
    /// It lasts as long as the [tensors](Inputs::Tensors) do.
    pub hold: Option<Hold>,
    pub meter: Option<Meter>,
    /// What a pipeline counts the tensors between its steps against.
    pub budget: Option<Arc<dyn Budget>>,
    /// For a pipeline that is a step, the models that its request has chosen.
    pub found: Found,
    /// For the reports of the batches that it runs in.
    pub tag: Option<Tag>,
}

impl Call {
    /// A new call for every output, with no priority or deadline.
    pub fn new(inputs: Inputs) -> Self {
        Self {
            inputs,
            reads_only_listed: false,
            wanted: Vec::new(),
            priority: 0,
            deadline: None,
            is_follow_up: false,
            parameters: None,
            waiter: None,
            hold: None,
            meter: None,
            budget: None,
            found: Found::default(),
            tag: None,
        }
    }
}

/// Is told the bytes of each piece of a call's outputs as it is made. An error fails the call.
pub type Meter = Box<dyn Fn(usize) -> Result<(), BoxError> + Send + Sync>;

pub trait Budget: Send + Sync {
    /// Counts `bytes` until the hold is dropped, or refuses them. The same request holds `others` already.
    fn hold(self: Arc<Self>, bytes: usize, others: usize) -> Result<Hold, BoxError>;
}

pub enum Inputs {
    /// The reply has every output, in the signature's order.
    Tensors(Vec<(String, Tensor)>),
    /// What a task prepared. The reply has one output, with a row for each part.
    Parts(Vec<Part>),
}

pub struct Reply {
    pub outputs: Vec<Tensor>,
    /// The rows of the largest batch that the call ran in.
    pub batch_size: usize,
    /// For a pipeline, these two add up the chain of steps that ended last.
    pub queue_time: Duration,
    pub compute_time: Duration,
    /// For a pipeline, the steps that ran, in the order that they ended.
    pub steps: Vec<StepTiming>,
}

/// How one step of a pipeline went.
#[derive(Debug, Clone)]
pub struct StepTiming {
    /// Its place in the pipeline's list, from 1.
    pub number: usize,
    pub model: Arc<str>,
    pub version: i64,
    pub started: Instant,
    pub ended: Instant,
    pub queue_time: Duration,
    pub compute_time: Duration,
    pub batch_size: usize,
    /// Its own steps, if it is a pipeline too.
    pub steps: Vec<StepTiming>,
}

#[derive(Debug, thiserror::Error)]
pub enum CallError {
    #[error(transparent)]
    Inputs(#[from] SignatureError),
    #[error(transparent)]
    Batcher(#[from] jitney_batcher::Error),
    /// The server has already put it in words, and chosen its status. The `kind` is the nearest to that.
    #[error("{failure}")]
    Worded { failure: BoxError, kind: FaultKind },
    /// `step` names a step of a pipeline.
    #[error("{step}: {error}")]
    Step { step: String, error: Box<CallError> },
}

impl CallError {
    pub fn worded(failure: impl Into<BoxError>) -> Self {
        Self::Worded { failure: failure.into(), kind: FaultKind::Other }
    }

    /// Whether this call, by itself, ended its model's process.
    pub fn is_a_crash(&self) -> bool {
        match self {
            Self::Batcher(jitney_batcher::Error::Function(error)) => {
                error.downcast_ref::<Fault>().is_some_and(|fault| fault.kind == FaultKind::Crash)
            }
            Self::Worded { kind, .. } => *kind == FaultKind::Crash,
            Self::Step { error, .. } => error.is_a_crash(),
            _ => false,
        }
    }
}
