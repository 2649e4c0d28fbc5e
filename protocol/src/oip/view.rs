//! A model's tensors as Triton would show them, and the translation between those shapes and the model's own.
//!
//! Triton's `dims` are never empty. So it shows a scalar as `[1]`, and one number per row as `[N, 1]`.

use jitney_tensor::{Dim, Signature, Tensor, TensorSpec};

use super::metadata::config_datatype;
use crate::{
    message::{InferRequest, RequestedOutput},
    pb::inference::{ModelConfig, ModelInput, ModelOutput, ModelTensorReshape},
};

/// What the Open Inference Protocol's callers see of one model.
pub struct View {
    /// The tensors that the metadata lists, in its order.
    pub signature: Signature,
    /// The model's `config.pbtxt`, with `max_batch_size` and the tensors filled in.
    pub config: ModelConfig,
    /// The model's own specs of the tensors that Triton gives one more axis.
    short: Signature,
    /// Whether the file lists the outputs, so that a request that names none gets only those.
    lists_outputs: bool,
    is_unbatched_by_file: bool,
    has_triton_clients: bool,
}

/// Which outputs get a last axis of size 1 in one reply.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ExtraAxis {
    None,
    Scalars,
    ScalarsAndRows,
}

impl View {
    /// `accepted` is `required` plus the optional inputs. `file` is `None` unless the model is configured for Triton,
    /// and `max_batch_size` is what to show if every tensor has a batch axis.
    pub fn new(
        required: &Signature,
        accepted: &Signature,
        file: Option<&ModelConfig>,
        max_batch_size: usize,
    ) -> Self {
        let mut config = file.cloned().unwrap_or_default();
        let mut signature = listed_tensors(&config, required, accepted);
        let is_unbatched_by_file =
            config.max_batch_size == Some(0) || lists_whole_shapes(&config, &signature);
        let has_batch_axes =
            signature.inputs.iter().chain(&signature.outputs).all(TensorSpec::has_free_first_axis);
        let is_batched = has_batch_axes && !is_unbatched_by_file && max_batch_size > 0;
        let lists_outputs = !config.output.is_empty();

        config.max_batch_size =
            Some(if is_batched { max_batch_size.try_into().unwrap_or(i32::MAX) } else { 0 });
        complete_tensors(&mut config, &signature, is_batched);

        let is_short = |spec: &&TensorSpec| {
            spec.shape.as_ref().is_some_and(|dims| dims.is_empty() || (is_batched && dims.len() == 1))
        };
        let short = Signature {
            inputs: accepted.inputs.iter().filter(is_short).cloned().collect(),
            outputs: accepted.outputs.iter().filter(is_short).cloned().collect(),
        };
        for dims in signature.inputs.iter_mut().chain(&mut signature.outputs).flat_map(|spec| &mut spec.shape)
        {
            if dims.is_empty() || (file.is_some() && is_batched && dims.len() == 1) {
                dims.push(Dim::Fixed(1));
            }
        }
        Self {
            signature,
            config,
            short,
            lists_outputs,
            is_unbatched_by_file,
            has_triton_clients: file.is_some(),
        }
    }

    /// Gives a request's inputs the model's own shapes, and names its outputs if the file lists them. A caller may
    /// send an input with or without Triton's extra axis, and is answered in the form that it used.
    pub fn translate(&self, request: &mut InferRequest) -> ExtraAxis {
        if self.lists_outputs && request.outputs.is_empty() {
            let requested =
                |spec: &TensorSpec| RequestedOutput { name: spec.name.clone(), ..Default::default() };
            request.outputs = self.signature.outputs.iter().map(requested).collect();
        }
        let mut extra_axis =
            if self.has_triton_clients { ExtraAxis::ScalarsAndRows } else { ExtraAxis::Scalars };
        for spec in &self.short.inputs {
            for (_, tensor) in request.inputs.iter_mut().filter(|(name, _)| *name == spec.name) {
                let Some((own, [1])) = tensor.shape().split_at_checked(spec.dims().len()) else {
                    extra_axis = ExtraAxis::None;
                    continue;
                };
                if !own.is_empty() {
                    extra_axis = ExtraAxis::ScalarsAndRows;
                }
                *tensor = tensor.clone().reshape(own).expect("an axis of size 1 adds no elements");
            }
        }
        extra_axis
    }

    /// Gives an output the shape that its caller expects.
    pub fn present(&self, name: &str, tensor: Tensor, extra_axis: ExtraAxis) -> Tensor {
        let shape = match (tensor.shape(), extra_axis) {
            ([], ExtraAxis::Scalars | ExtraAxis::ScalarsAndRows) => vec![1],
            (&[rows], ExtraAxis::ScalarsAndRows) if self.short.outputs.iter().any(|it| it.name == name) => {
                vec![rows, 1]
            }
            _ => return tensor,
        };
        tensor.reshape(&shape).expect("an axis of size 1 adds no elements")
    }

    /// Whether `classification` ranks each row of this output, and not the whole tensor at once.
    pub fn classifies_rows(&self, output: &TensorSpec) -> bool {
        output.has_free_first_axis() && !self.is_unbatched_by_file
    }
}

/// The file's tensors in the file's order, and then the other required inputs. If it lists no output, all are shown.
fn listed_tensors(file: &ModelConfig, required: &Signature, accepted: &Signature) -> Signature {
    let named = |specs: &[TensorSpec], name: &str| specs.iter().find(|spec| spec.name == name).cloned();
    let listed = file.input.iter().filter_map(|input| named(&accepted.inputs, &input.name));
    let unlisted =
        required.inputs.iter().filter(|spec| file.input.iter().all(|input| input.name != spec.name));
    let outputs = match &file.output[..] {
        [] => accepted.outputs.clone(),
        listed => listed.iter().filter_map(|output| named(&accepted.outputs, &output.name)).collect(),
    };
    Signature { inputs: listed.chain(unlisted.cloned()).collect(), outputs }
}

/// Whether any `dims` in the file include the first axis. `signature` starts with the file's tensors.
fn lists_whole_shapes(file: &ModelConfig, signature: &Signature) -> bool {
    let inputs = file.input.iter().map(|input| &input.dims).zip(&signature.inputs);
    let outputs = file.output.iter().map(|output| &output.dims).zip(&signature.outputs);
    inputs.chain(outputs).any(|(dims, spec)| !dims.is_empty() && dims.len() == spec.dims().len())
}

/// Fills in each tensor's name, type and `dims`, and keeps what else the file says of it.
fn complete_tensors(config: &mut ModelConfig, signature: &Signature, is_batched: bool) {
    let shape = |spec: &TensorSpec, reshape: &mut Option<ModelTensorReshape>| {
        let dims = spec.wire_shape().split_off(is_batched.into());
        if dims.is_empty() && is_batched {
            *reshape = Some(ModelTensorReshape::default());
        }
        if dims.is_empty() { vec![1] } else { dims }
    };
    config.input.resize_with(signature.inputs.len(), ModelInput::default);
    for (input, spec) in config.input.iter_mut().zip(&signature.inputs) {
        input.name = spec.name.clone();
        input.set_data_type(config_datatype(spec.datatype));
        input.dims = shape(spec, &mut input.reshape);
    }
    config.output.resize_with(signature.outputs.len(), ModelOutput::default);
    for (output, spec) in config.output.iter_mut().zip(&signature.outputs) {
        output.name = spec.name.clone();
        output.set_data_type(config_datatype(spec.datatype));
        output.dims = shape(spec, &mut output.reshape);
    }
}
