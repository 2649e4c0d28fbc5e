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
        outcome::{Outcome, Protocol, Ride},
    },
    state::served::Served,
};

/// How and when a request came.
#[derive(Debug, Clone, Copy)]
pub struct Arrival {
    pub protocol: Protocol,
    pub at: Instant,
    /// What the transport allows. The request itself may allow less.
    pub deadline: Option<Instant>,
}

impl Arrival {
    pub fn now(protocol: Protocol) -> Self {
        Self { protocol, at: Instant::now(), deadline: None }
    }

    fn deadline(self, timeout_micros: u64) -> Option<Instant> {
        let own = (timeout_micros > 0).then(|| self.at.checked_add(Duration::from_micros(timeout_micros)));
        own.flatten().into_iter().chain(self.deadline).min()
    }
}

impl Served {
    /// Spares an overloaded server the decoding of a request that it would refuse, if that has no priority.
    pub fn check_room(&self) -> Result<(), Failure> {
        self.model.queue().check_room().map_err(|error| Failure::from_batcher(error, &self.model))
    }

    /// `decode` gives the request, the lease on its body, and anything else that `encode` needs to know. Both count towards the
    /// request's time and outcome.
    pub async fn infer<Context, Encoded>(
        &self,
        arrival: Arrival,
        decode: impl Future<Output = Result<(InferRequest, Lease, Context), Failure>>,
        encode: impl FnOnce(InferResponse<'_>, Lease, Context) -> Result<Encoded, jitney_protocol::Error>,
    ) -> Result<(Encoded, Ride), Failure> {
        self.count(arrival, async {
            let (mut request, mut lease, context) = decode.await?;
            lease.follow_inputs(&mut request.inputs);
            let (response, ride) = self.run(request, arrival).await?;
            let size = response.outputs.iter().map(|output| output.tensor.bytes().len()).sum();
            lease.set(size);
            Ok((offload(size, || encode(response, lease, context))?, ride))
        })
        .await
    }

    /// Records the time and the outcome of a request's `work`.
    pub async fn count<T>(
        &self,
        arrival: Arrival,
        work: impl Future<Output = Result<(T, Ride), Failure>>,
    ) -> Result<(T, Ride), Failure> {
        let mut flight = Flight::begin(self, arrival);
        let result = work.await;
        flight.result = result.as_ref().map(|(_, ride)| *ride).map_err(Failure::outcome);
        result
    }

    async fn run(
        &self,
        mut request: InferRequest,
        arrival: Arrival,
    ) -> Result<(InferResponse<'_>, Ride), Failure> {
        let extra_axis = match arrival.protocol {
            Protocol::Rest | Protocol::Grpc => self.view.translate(&mut request),
            _ => oip::ExtraAxis::None,
        };
        let InferRequest { id, inputs, outputs: requested, binary_outputs, timeout_micros, priority } =
            request;
        let positions = self.positions_of(&requested)?;
        let rows = inputs.iter().find_map(|(_, tensor)| tensor.rows()).unwrap_or(1);
        let reply = self.model.submit(inputs, priority, arrival.deadline(timeout_micros))?;
        let reply = reply.await.map_err(|error| Failure::from_batcher(error, &self.model))?;

        let (ride, specs) = (Ride::of(&reply, rows), &self.model.signature().outputs);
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
            let chosen = requested.iter().zip(positions).map(|(wish, at)| {
                Ok(output(
                    at,
                    self.present(&reply.outputs[at], &specs[at], wish)?,
                    wish.binary.unwrap_or(binary_outputs),
                ))
            });
            chosen.collect::<Result<_, Failure>>()?
        };
        let (model_name, model_version) = (self.model.name().into(), self.version.as_str().into());
        Ok((InferResponse { model_name, model_version, id, outputs }, ride))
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

    fn present(&self, tensor: &Tensor, spec: &TensorSpec, wish: &RequestedOutput) -> Result<Tensor, Failure> {
        let Some(count) = wish.classification else { return Ok(tensor.clone()) };
        let labels = self.model.classes().get(&spec.name).map_or(&[][..], Vec::as_slice);
        Ok(offload(tensor.bytes().len(), || {
            oip::classify(tensor, count, self.view.classifies_rows(spec), labels)
        })?)
    }
}

/// Records a request when it ends, however it ends.
struct Flight<'a> {
    served: &'a Served,
    arrival: Arrival,
    result: Result<Ride, Outcome>,
}

impl<'a> Flight<'a> {
    fn begin(served: &'a Served, arrival: Arrival) -> Self {
        served.metrics.in_flight.inc();
        Self { served, arrival, result: Err(Outcome::Cancelled) }
    }
}

impl Drop for Flight<'_> {
    fn drop(&mut self) {
        let duration = self.arrival.at.elapsed();
        self.served.metrics.record(self.arrival.protocol, self.result, duration);
        self.served.statistics.record_request(self.result.ok(), duration);
        self.served.metrics.in_flight.dec();
    }
}
