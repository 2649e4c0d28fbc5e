//! The one request path. Counting, deadlines, the memory budget and errors happen here, for tensors and text alike.
//!
//! # Invariants
//! - A request is checked against the model before it is queued, so a malformed one never joins a batch.
//! - Each request is counted exactly once, also when its caller hangs up and the future is dropped.

use std::{
    pin::{Pin, pin},
    sync::Arc,
    time::{Duration, Instant},
};

use jitney_config::Version;
use jitney_models::{Answer, Call, CallError, Callee, FaultKind, Finder, Inputs, Meter, Servable};
use jitney_protocol::oip::View;
use jitney_tensor::{Signature, Tensor};
use parking_lot::Mutex;
use tokio::time::sleep;

use crate::{
    base::{
        failure::{Cause, Failure, Reached},
        memory::Lease,
        offload::offload,
        outcome::{BatchInfo, Outcome, Protocol},
    },
    state::{app::App, registry::VersionSelector, served::ServedModel},
    telemetry::record::Record,
};

/// Finding the request that crashed a batch costs several new processes, so its sender must not retry at once.
const CRASH_REPLY_DELAY: Duration = Duration::from_millis(250);

/// The protocol, start time and deadline of one request.
#[derive(Debug, Clone, Copy)]
pub struct RequestContext {
    pub protocol: Protocol,
    pub started: Instant,
    /// What the transport allows. The request itself may allow less.
    pub deadline: Option<Instant>,
}

/// A request that is ready for its model.
pub struct Decoded<Encode> {
    pub inputs: Inputs,
    /// These three are as in a [`Call`].
    pub reads_only_listed: bool,
    pub wanted: Vec<usize>,
    pub parameters: Option<Arc<str>>,
    /// For these two, 0 is the default.
    pub priority: u64,
    pub timeout_micros: u64,
    /// The memory that it holds so far.
    pub lease: Lease,
    /// Makes the reply from the model's outputs.
    pub encode: Encode,
}

impl RequestContext {
    pub fn now(protocol: Protocol) -> Self {
        Self { protocol, started: Instant::now(), deadline: None }
    }

    fn deadline(self, timeout_micros: u64) -> Option<Instant> {
        let own =
            (timeout_micros > 0).then(|| self.started.checked_add(Duration::from_micros(timeout_micros)));
        own.flatten().into_iter().chain(self.deadline).min()
    }
}

impl ServedModel {
    pub fn check_room(&self) -> Result<(), Failure> {
        self.model.servable().check_room().map_err(|error| self.failure(error))
    }

    /// Decodes a request, calls the model and encodes its answer. All three count towards the request's time.
    /// The caller pins `decode`, since each async function that took it by value would hold another copy.
    pub async fn infer<Encoded, Encode: FnOnce(Vec<Tensor>, Lease) -> Result<Encoded, Failure>>(
        &self,
        context: RequestContext,
        decode: Pin<&mut impl Future<Output = Result<Decoded<Encode>, Failure>>>,
    ) -> Result<(Encoded, BatchInfo), Failure> {
        let mut guard = RequestGuard::begin(self, context, Record::current());
        let result = async {
            let Decoded {
                inputs,
                reads_only_listed,
                wanted,
                parameters,
                priority,
                timeout_micros,
                mut lease,
                encode,
            } = decode.await?;
            let deadline = context.deadline(timeout_micros);
            let mut call =
                Call { reads_only_listed, wanted, parameters, priority, deadline, ..Call::new(inputs) };
            if let Inputs::Tensors(tensors) = &call.inputs {
                call.hold = lease.for_inputs(tensors);
            }
            let (rows, pieces) = (rows(&call.inputs), self.count_memory(&mut call));
            guard.enqueue(&mut call);
            let reply = self.model.servable().infer(call).await;
            if reply.as_ref().is_err_and(CallError::is_a_crash) {
                // The timer is boxed, or every request's future would have room for it.
                Box::pin(sleep(CRASH_REPLY_DELAY)).await;
            }
            let reply = reply.map_err(|error| self.failure(error))?;

            let batch = BatchInfo::of(&reply, rows);
            let size = lease.bytes().max(reply.outputs.iter().map(|output| output.bytes().len()).sum());
            drop(pieces);
            lease.grow_for_outputs(size - lease.bytes())?;
            Ok((offload(size, || encode(reply.outputs, lease))?, batch))
        };
        let result = result.await;
        guard.result = result.as_ref().map(|(_, batch)| batch.clone()).map_err(Failure::outcome);
        result.map_err(|failure| {
            let (model, version) = (self.model.name().into(), self.model.version());
            let reached = Reached { model, version, duration: context.started.elapsed() };
            Failure { reached: Some(reached.into()), ..failure }
        })
    }

    /// Has the call count what it makes on its way. A split request's pieces count until the lease is dropped.
    fn count_memory(&self, call: &mut Call) -> Option<Arc<Mutex<Lease>>> {
        if self.model.queued().is_none() {
            call.budget.get_or_insert_with(|| self.account.clone());
        }
        let may_split = matches!(&call.inputs, Inputs::Tensors(tensors) if self.model.may_split(tensors));
        let pieces = may_split.then(|| Arc::new(Mutex::new(self.account.lease())));
        call.meter = pieces.as_ref().map(meter);
        pieces
    }

    fn failure(&self, error: CallError) -> Failure {
        match error {
            CallError::Inputs(error) => error.into(),
            CallError::Batcher(error) => Failure::from_batcher(error, &self.model),
            CallError::Worded { failure, .. } => match failure.downcast::<Failure>() {
                Ok(failure) => *failure,
                Err(other) => Failure::new(Cause::Internal, other.to_string()),
            },
            CallError::Step { step, error } => {
                let message = format!("pipeline `{}`, {step}: {error}", self.model.name());
                // The caller named a model that exists, and the step's may come back.
                let cause = Some(self.failure(*error).cause).filter(|&cause| cause != Cause::NotFound);
                Failure::new(cause.unwrap_or(Cause::Unavailable), message)
            }
        }
    }
}

impl Finder for App {
    fn find(&self, name: &str, version: Option<&Version>) -> Result<Arc<dyn Callee>, CallError> {
        let selector = match version {
            None => VersionSelector::Latest,
            Some(Version::Number(number)) => VersionSelector::Number(*number),
            Some(Version::Label(label)) => VersionSelector::Name(label),
        };
        Ok(self.registry().find(name, selector).map_err(|failure| worded(failure, false))?)
    }
}

/// A call from another model, which has nothing to decode or encode.
impl Callee for ServedModel {
    fn version(&self) -> i64 {
        self.model.version()
    }

    fn signature(&self) -> &Signature {
        self.model.signature()
    }

    fn view(&self) -> &View {
        &self.view
    }

    fn lists(&self, output: usize) -> bool {
        self.model.lists(output)
    }

    fn servable(&self) -> &dyn Servable {
        self.model.servable()
    }

    fn call(self: Arc<Self>, mut call: Call) -> Answer<'static> {
        Box::pin(async move {
            let record = Record::of_step(self.model.name());
            let mut guard =
                RequestGuard::begin(&self, RequestContext::now(Protocol::Internal), record.clone());
            let (rows, _pieces) = (rows(&call.inputs), self.count_memory(&mut call));
            guard.enqueue(&mut call);
            let answer = pin!(async { self.model.servable().infer(call).await });
            match Record::within(record.as_ref(), answer).await {
                Ok(reply) => {
                    record.inspect(|record| record.end_step(None));
                    guard.result = Ok(BatchInfo::of(&reply, rows));
                    Ok(reply)
                }
                Err(error) => {
                    let (is_a_crash, failure) = (error.is_a_crash(), self.failure(error));
                    record.inspect(|record| record.end_step(Some(&failure)));
                    guard.result = Err(failure.outcome());
                    Err(worded(failure, is_a_crash))
                }
            }
        })
    }
}

fn worded(failure: Failure, is_a_crash: bool) -> CallError {
    let kind = match failure.cause {
        _ if is_a_crash => FaultKind::Crash,
        Cause::Invalid => FaultKind::Data,
        Cause::Unavailable | Cause::Expired => FaultKind::Unavailable,
        _ => FaultKind::Other,
    };
    CallError::Worded { failure: failure.into(), kind }
}

fn rows(inputs: &Inputs) -> usize {
    match inputs {
        Inputs::Tensors(tensors) => tensors.iter().find_map(|(_, tensor)| tensor.rows()).unwrap_or(1),
        Inputs::Parts(parts) => parts.len(),
    }
}

/// Counts the pieces of a split request's outputs as they pile up. Each counts twice, since joining copies them.
fn meter(lease: &Arc<Mutex<Lease>>) -> Meter {
    let lease = Arc::downgrade(lease);
    Box::new(move |bytes| {
        Ok(lease.upgrade().map_or(Ok(()), |lease| lease.lock().grow_for_outputs(2 * bytes))?)
    })
}

/// Records a request when it ends, however it ends.
struct RequestGuard<'a> {
    served: &'a ServedModel,
    context: RequestContext,
    result: Result<BatchInfo, Outcome>,
    record: Option<Arc<Record>>,
}

impl<'a> RequestGuard<'a> {
    fn begin(served: &'a ServedModel, context: RequestContext, record: Option<Arc<Record>>) -> Self {
        served.metrics.in_flight.inc();
        Self { served, context, result: Err(Outcome::Cancelled), record }
    }

    /// A pipeline has no queue. Its steps have records of their own.
    fn enqueue(&self, call: &mut Call) {
        let record = self.record.as_ref().filter(|_| self.served.model.queued().is_some());
        call.tag = record.and_then(|record| record.enqueue());
    }
}

impl Drop for RequestGuard<'_> {
    fn drop(&mut self) {
        let duration = self.context.started.elapsed();
        let result = self.result.as_ref().map_err(|outcome| *outcome);
        self.served.metrics.record(self.context.protocol, result, duration);
        self.served.statistics.record_request(result.ok(), duration);
        self.served.metrics.in_flight.dec();
        if let Some(record) = &self.record {
            record.note_call(self.served.model.name(), self.served.model.version(), result.ok());
        }
    }
}
