//! Moves a request's tensors out of its caller's shared memory, and its outputs back in.

use bytes::Bytes;
use jitney_protocol::{Error, InferRequest, InferResponse, SharedTensors};
use jitney_tensor::Tensor;

use crate::{
    base::{
        failure::{Cause, Failure},
        memory::Lease,
        offload::offload,
    },
    state::{app::App, regions::Span},
};

/// [`offload`] counts in bytes of JSON, and a copy is at least this many times as fast as reading those.
const COPY_SPEED: usize = 16;

/// Where the outputs with these names go.
#[derive(Default)]
pub struct Destinations(Vec<(String, Span)>);

impl App {
    /// Adds the inputs that are in shared memory to `request`. Every place is checked before the model runs.
    #[inline]
    pub fn read_shared(
        &self,
        request: &mut InferRequest,
        lease: &mut Lease,
    ) -> Result<Destinations, Failure> {
        match &request.shared {
            None => Ok(Destinations::default()),
            Some(shared) => self.read_regions(shared, &mut request.inputs, lease),
        }
    }

    fn read_regions(
        &self,
        shared: &SharedTensors,
        inputs: &mut Vec<(String, Tensor)>,
        lease: &mut Lease,
    ) -> Result<Destinations, Failure> {
        let mut destinations = Vec::new();
        for (name, place) in &shared.outputs {
            let span = self.regions.find(place).map_err(|error| error.in_tensor("output", name))?;
            destinations.push((name.clone(), span));
        }
        let (size, limit) = (shared.input_bytes(), self.max_request_size());
        let read = || shared.add_inputs(inputs, limit, |place| self.regions.find(place)?.read());
        lease.reserve_during(size, || offload(size / COPY_SPEED, read))?;
        Ok(Destinations(destinations))
    }
}

impl Destinations {
    /// Writes each output that has a destination. If one does not fit, none is written.
    #[inline]
    pub fn write(self, response: &InferResponse<'_>) -> Result<(), Error> {
        if self.0.is_empty() { Ok(()) } else { self.write_all(response) }
    }

    fn write_all(self, response: &InferResponse<'_>) -> Result<(), Error> {
        let mut writes: Vec<(String, Span, Bytes)> = Vec::new();
        for (name, mut span) in self.0 {
            let output = response.outputs.iter().find(|output| output.name == name);
            let output = output.expect("a reply has every output that was requested");
            span.shorten(output.tensor.bytes().len()).map_err(|error| error.in_tensor("output", &name))?;
            if let Some((other, ..)) = writes.iter().find(|(_, other, _)| other.overlaps(&span)) {
                return Err(Error::Invalid(format!(
                    "outputs `{other}` and `{name}` overlap in shared memory"
                )));
            }
            writes.push((name, span, output.tensor.bytes().clone()));
        }
        for (name, span, bytes) in writes {
            span.write(&bytes).map_err(|error| error.in_tensor("output", &name))?;
        }
        Ok(())
    }
}

pub fn no_cuda_regions() -> Failure {
    let message =
        "CUDA shared memory is not supported; use system shared memory, or send the data in the request";
    Failure::new(Cause::Unsupported, message)
}
