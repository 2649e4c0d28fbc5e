//! Triton's shared-memory extension: tensors whose bytes are in a region that the client has registered.

use bytes::Bytes;
use jitney_tensor::Tensor;

use crate::{
    budget::check_strings,
    error::{Error, Result, invalid},
    message::{Place, RequestedOutput, SharedInput, SharedTensors},
};

pub(super) const REGION: &str = "shared_memory_region";
pub(super) const OFFSET: &str = "shared_memory_offset";
pub(super) const BYTE_SIZE: &str = "shared_memory_byte_size";

/// The parameters of one tensor that together give its [`Place`].
#[derive(Default)]
pub(super) struct PlaceParameters {
    pub region: Option<String>,
    pub offset: Option<u64>,
    pub byte_size: Option<u64>,
}

impl PlaceParameters {
    pub fn place(self) -> Result<Option<Place>> {
        match (self.region, self.offset, self.byte_size) {
            (None, None, None) => Ok(None),
            (Some(region), offset, Some(byte_size)) => {
                Ok(Some(Place { region, offset: offset.unwrap_or(0), byte_size }))
            }
            _ => Err(invalid(format_args!("shared memory needs both `{REGION}` and `{BYTE_SIZE}`"))),
        }
    }

    /// The place of a requested output, which then has no other form.
    pub fn place_of(self, output: &RequestedOutput) -> Result<Option<Place>> {
        let in_output = |error: Error| error.in_tensor("output", &output.name);
        let Some(place) = self.place().map_err(in_output)? else { return Ok(None) };
        let other_form = match output {
            RequestedOutput { classification: Some(_), .. } => "classification",
            RequestedOutput { binary: Some(true), .. } => "binary_data",
            _ => return Ok(Some(place)),
        };
        Err(in_output(invalid(format_args!("it has both `{REGION}` and `{other_form}`"))))
    }
}

impl SharedTensors {
    pub(super) fn if_any(inputs: Vec<SharedInput>, outputs: Vec<(String, Place)>) -> Option<Box<Self>> {
        (!inputs.is_empty() || !outputs.is_empty()).then(|| Box::new(Self { inputs, outputs }))
    }

    /// What [`add_inputs`](Self::add_inputs) allocates. The decoder has checked it against the limit.
    pub fn input_bytes(&self) -> usize {
        self.inputs.iter().map(|input| input.place.byte_size as usize).sum()
    }

    /// Gets each shared input's bytes from `read`, and checks them as those of any other input.
    pub fn add_inputs(
        &self,
        inputs: &mut Vec<(String, Tensor)>,
        limit: usize,
        read: impl Fn(&Place) -> Result<Bytes>,
    ) -> Result<()> {
        for SharedInput { name, datatype, shape, place } in &self.inputs {
            let tensor = read(place).and_then(|bytes| Ok(Tensor::from_bytes(*datatype, shape, bytes)?));
            inputs.push((name.clone(), tensor.map_err(|error| error.in_tensor("input", name))?));
        }
        check_strings(inputs, limit)
    }
}
