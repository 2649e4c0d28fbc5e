//! A request for tensors: which outputs it wants, and in what form.

use std::pin::{Pin, pin};

use jitney_models::Inputs;
use jitney_protocol::{InferRequest, InferResponse, Output, RequestedOutput, oip};
use jitney_tensor::Tensor;

use super::infer::{Decoded, RequestContext};
use crate::{
    base::{
        failure::{Cause, Failure},
        memory::Lease,
        outcome::{BatchInfo, Protocol},
    },
    state::served::ServedModel,
};

/// About what a float takes in JSON.
const BYTES_PER_JSON_VALUE: usize = 12;

fn likely_size(output: &Output<'_>, protocol: Protocol) -> usize {
    if output.is_shared {
        return 0;
    }
    let is_json = matches!(protocol, Protocol::TfsRest | Protocol::Records)
        || (protocol == Protocol::Rest && !output.binary);
    output.tensor.bytes().len().max(if is_json { output.tensor.len() * BYTES_PER_JSON_VALUE } else { 0 })
}

impl ServedModel {
    /// `decode` gives the request, the lease on its body, and anything else that `encode` needs to know.
    pub async fn infer_tensors<Format, Encoded>(
        &self,
        context: RequestContext,
        decode: Pin<&mut impl Future<Output = Result<(InferRequest, Lease, Format), Failure>>>,
        encode: impl FnOnce(InferResponse<'_>, Lease, Format) -> Result<Encoded, jitney_protocol::Error>,
    ) -> Result<(Encoded, BatchInfo), Failure> {
        let decoded = pin!(async {
            let (mut request, lease, format) = decode.await?;
            let extra_axis = match context.protocol {
                Protocol::Rest | Protocol::Grpc => self.view.translate(&mut request),
                _ => oip::ExtraAxis::None,
            };
            let InferRequest {
                id,
                inputs,
                outputs: requested,
                binary_outputs,
                timeout_micros,
                priority,
                custom_parameters,
                shared,
            } = request;
            let positions = self.positions_of(&requested)?;
            let reads_only_listed = !positions.is_empty() && positions.iter().all(|&at| self.model.lists(at));
            // Only a pipeline saves work by it, so no other model's request pays for the copy.
            let wanted = self.model.pipeline().map_or(Vec::new(), |_| positions.clone());
            let encode = move |tensors: Vec<Tensor>, mut lease: Lease| {
                let output = |at: usize, tensor, binary: Option<bool>| {
                    let name = self.model.signature().outputs[at].name.as_str();
                    let tensor = self.view.present(name, tensor, extra_axis);
                    Output {
                        name: name.into(),
                        tensor,
                        binary: binary.unwrap_or(binary_outputs),
                        is_shared: false,
                    }
                };
                let outputs: Vec<_> = if requested.is_empty() {
                    tensors.into_iter().enumerate().map(|(at, tensor)| output(at, tensor, None)).collect()
                } else {
                    let is_shared =
                        |name: &str| shared.iter().flat_map(|it| &it.outputs).any(|(other, _)| other == name);
                    let chosen = |(wanted, at): (&RequestedOutput, usize)| {
                        self.classify(&tensors[at], at, wanted).map(|tensor| Output {
                            is_shared: is_shared(&wanted.name),
                            ..output(at, tensor, wanted.binary)
                        })
                    };
                    requested.iter().zip(positions).map(chosen).collect::<Result<_, _>>()?
                };
                lease.grow_for_outputs(outputs.iter().map(|it| likely_size(it, context.protocol)).sum())?;
                let (model_name, model_version) = (self.model.name().into(), self.version.as_str().into());
                Ok(encode(InferResponse { model_name, model_version, id, outputs }, lease, format)?)
            };
            Ok(Decoded {
                inputs: Inputs::Tensors(inputs),
                reads_only_listed,
                wanted,
                parameters: custom_parameters.map(Into::into),
                priority,
                timeout_micros,
                lease,
                encode,
            })
        });
        self.infer(context, decoded).await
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

    /// The output's top classes, if the request asks for those in place of its values.
    fn classify(&self, tensor: &Tensor, at: usize, wanted: &RequestedOutput) -> Result<Tensor, Failure> {
        let Some(count) = wanted.classification else { return Ok(tensor.clone()) };
        let spec = &self.model.signature().outputs[at];
        let labels = self.model.classes().get(&spec.name).map_or(&[][..], Vec::as_slice);
        Ok(oip::classify(tensor, count, self.view.classifies_rows(spec), labels)?)
    }
}
