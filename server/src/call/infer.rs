//! The one inference call. Every protocol decodes to it and encodes from it.
//!
//! # Invariants
//! - A request is checked against the model before it is queued, so a malformed one meets no other.
//! - Each request is counted exactly once, also when its caller hangs up and the future is dropped.

use std::time::{Duration, Instant};

use jitney_protocol::{InferRequest, InferResponse, Output, RequestedOutput, oip};
use jitney_tensor::{Tensor, TensorSpec};

use crate::{
    base::{
        failure::{Cause, Failure},
        memory::Lease,
        offload::offload,
        outcome::{BatchInfo, Outcome, Protocol},
    },
    state::served::ServedModel,
};

/// The protocol, start time and deadline of one request.
#[derive(Debug, Clone, Copy)]
pub struct RequestContext {
    pub protocol: Protocol,
    pub started: Instant,
    /// What the transport allows. The request itself may allow less.
    pub deadline: Option<Instant>,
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
    /// Fails if the queue would refuse a request with no priority, so that an overloaded server need not decode it.
    pub fn check_room(&self) -> Result<(), Failure> {
        self.model.queue().check_room().map_err(|error| Failure::from_batcher(error, &self.model))
    }

    /// `decode` gives the request, the lease on its body, and anything else that `encode` needs to know. Both count towards the
    /// request's time and outcome.
    pub async fn infer<Format, Encoded>(
        &self,
        context: RequestContext,
        decode: impl Future<Output = Result<(InferRequest, Lease, Format), Failure>>,
        encode: impl FnOnce(InferResponse<'_>, Lease, Format) -> Result<Encoded, jitney_protocol::Error>,
    ) -> Result<(Encoded, BatchInfo), Failure> {
        self.count(context, async {
            let (mut request, mut lease, format) = decode.await?;
            lease.attach_to_inputs(&mut request.inputs);
            let (response, batch) = self.run(request, context).await?;
            let size = response.outputs.iter().map(|output| output.tensor.bytes().len()).sum();
            lease.set(size);
            Ok((offload(size, || encode(response, lease, format))?, batch))
        })
        .await
    }

    /// Records the time and the outcome of a request's `work`.
    pub async fn count<T>(
        &self,
        context: RequestContext,
        work: impl Future<Output = Result<(T, BatchInfo), Failure>>,
    ) -> Result<(T, BatchInfo), Failure> {
        let mut guard = RequestGuard::begin(self, context);
        let result = work.await;
        guard.result = result.as_ref().map(|(_, batch)| *batch).map_err(Failure::outcome);
        result
    }

    async fn run(
        &self,
        mut request: InferRequest,
        context: RequestContext,
    ) -> Result<(InferResponse<'_>, BatchInfo), Failure> {
        let extra_axis = match context.protocol {
            Protocol::Rest | Protocol::Grpc => self.view.translate(&mut request),
            _ => oip::ExtraAxis::None,
        };
        let InferRequest { id, inputs, outputs: requested, binary_outputs, timeout_micros, priority } =
            request;
        let positions = self.positions_of(&requested)?;
        let rows = inputs.iter().find_map(|(_, tensor)| tensor.rows()).unwrap_or(1);
        let reply = self.model.submit(inputs, priority, context.deadline(timeout_micros))?;
        let reply = reply.await.map_err(|error| Failure::from_batcher(error, &self.model))?;

        let (batch, specs) = (BatchInfo::of(&reply, rows), &self.model.signature().outputs);
        let output = |at: usize, tensor, binary| {
            let name = specs[at].name.as_str();
            Output { name: name.into(), tensor: self.view.present(name, tensor, extra_axis), binary }
        };
        let outputs = if requested.is_empty() {
            reply
                .outputs
                .into_iter()
                .enumerate()
                .map(|(at, tensor)| output(at, tensor, binary_outputs))
                .collect()
        } else {
            let chosen = requested.iter().zip(positions).map(|(requested_output, at)| {
                Ok(output(
                    at,
                    self.present(&reply.outputs[at], &specs[at], requested_output)?,
                    requested_output.binary.unwrap_or(binary_outputs),
                ))
            });
            chosen.collect::<Result<_, Failure>>()?
        };
        let (model_name, model_version) = (self.model.name().into(), self.version.as_str().into());
        Ok((InferResponse { model_name, model_version, id, outputs }, batch))
    }

    /// Where each requested output is in the signature.
    fn positions_of(&self, requested: &[RequestedOutput]) -> Result<Vec<usize>, Failure> {
        let mut positions = Vec::with_capacity(requested.len());
        for RequestedOutput { name, .. } in requested {
            let at = self.model.signature().output_index(name)?;
            if positions.contains(&at) {
                return Err(Failure::new(
                    Cause::Invalid,
                    format!("output `{name}` is requested more than once"),
                ));
            }
            positions.push(at);
        }
        Ok(positions)
    }

    fn present(
        &self,
        tensor: &Tensor,
        spec: &TensorSpec,
        requested_output: &RequestedOutput,
    ) -> Result<Tensor, Failure> {
        let Some(count) = requested_output.classification else { return Ok(tensor.clone()) };
        let labels = self.model.classes().get(&spec.name).map_or(&[][..], Vec::as_slice);
        Ok(offload(tensor.bytes().len(), || {
            oip::classify(tensor, count, self.view.classifies_rows(spec), labels)
        })?)
    }
}

/// Records a request when it ends, however it ends.
struct RequestGuard<'a> {
    served: &'a ServedModel,
    context: RequestContext,
    result: Result<BatchInfo, Outcome>,
}

impl<'a> RequestGuard<'a> {
    fn begin(served: &'a ServedModel, context: RequestContext) -> Self {
        served.metrics.in_flight.inc();
        Self { served, context, result: Err(Outcome::Cancelled) }
    }
}

impl Drop for RequestGuard<'_> {
    fn drop(&mut self) {
        let duration = self.context.started.elapsed();
        self.served.metrics.record(self.context.protocol, self.result, duration);
        self.served.statistics.record_request(self.result.ok(), duration);
        self.served.metrics.in_flight.dec();
    }
}
