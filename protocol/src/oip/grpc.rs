//! `ModelInfer`'s messages.

use std::collections::BTreeMap;

use bytes::Bytes;
use jitney_tensor::{DataType, Element, Tensor};

use super::parameters::{
    PRIORITY, SEQUENCE, SHARED_MEMORY, TIMEOUT, class_count, no_sequences, no_shared_memory,
    numeric_parameters,
};
use crate::{
    budget::{Budget, check_strings, check_tensor_count, shape_from},
    error::{Result, invalid},
    message::{InferRequest, InferResponse, Output, RequestedOutput},
    pb::inference::{
        InferParameter, InferTensorContents, ModelInferRequest, ModelInferResponse,
        infer_parameter::ParameterChoice,
        model_infer_request::{InferInputTensor, InferRequestedOutputTensor},
        model_infer_response::InferOutputTensor,
    },
};

type Parameters = BTreeMap<String, InferParameter>;

/// Reads everything but the model's name and version. Raw tensors are views of the message's bytes.
pub fn decode_request(message: ModelInferRequest, limit: usize) -> Result<InferRequest> {
    check_tensor_count(message.inputs.len().max(message.outputs.len()))?;
    let parameters = message.inputs.iter().map(|input| &input.parameters);
    if parameters
        .chain(message.outputs.iter().map(|output| &output.parameters))
        .any(|all| all.contains_key(SHARED_MEMORY))
    {
        return Err(no_shared_memory());
    }
    if let Some(name) = SEQUENCE.iter().find(|name| is_set(&message.parameters, name)) {
        return Err(no_sequences(name));
    }
    let inputs =
        message.inputs.into_iter().map(|input| (input.name, input.datatype, input.shape, input.contents));
    let inputs = decode_tensors("input", inputs, message.raw_input_contents, limit)?;
    check_strings(&inputs, limit)?;
    Ok(InferRequest {
        id: message.id,
        inputs,
        outputs: message.outputs.into_iter().map(requested_output).collect::<Result<_>>()?,
        binary_outputs: false,
        timeout_micros: number(&message.parameters, TIMEOUT)?,
        priority: number(&message.parameters, PRIORITY)?,
    })
}

/// Whether a parameter is given, and is not 0, false or empty.
fn is_set(parameters: &Parameters, name: &str) -> bool {
    use ParameterChoice::*;
    match parameters.get(name).and_then(|parameter| parameter.parameter_choice.as_ref()) {
        None | Some(BoolParam(false) | Int64Param(0) | Uint64Param(0)) => false,
        Some(StringParam(text)) => !text.is_empty(),
        Some(_) => true,
    }
}

/// 0 if it is not given. Triton's clients send either kind of integer.
fn number(parameters: &Parameters, name: &str) -> Result<u64> {
    match parameters.get(name).and_then(|parameter| parameter.parameter_choice.as_ref()) {
        None => Ok(0),
        Some(&ParameterChoice::Uint64Param(number)) => Ok(number),
        Some(&ParameterChoice::Int64Param(number)) => (number.try_into())
            .map_err(|_| invalid(format_args!("`{name}` must not be negative, but got {number}"))),
        Some(_) => Err(invalid(format_args!("`{name}` must be an `int64_param` or a `uint64_param`"))),
    }
}

pub fn decode_response(message: ModelInferResponse) -> Result<InferResponse<'static>> {
    let outputs = message.outputs.into_iter().map(|out| (out.name, out.datatype, out.shape, out.contents));
    let outputs = decode_tensors("output", outputs, message.raw_output_contents, usize::MAX)?;
    Ok(InferResponse {
        model_name: message.model_name.into(),
        model_version: message.model_version.into(),
        id: message.id,
        outputs: outputs
            .into_iter()
            .map(|(name, tensor)| Output { name: name.into(), tensor, binary: false })
            .collect(),
    })
}

pub fn encode_request(model_name: &str, request: &InferRequest) -> ModelInferRequest {
    let input = |(name, tensor): &(String, Tensor)| InferInputTensor {
        name: name.clone(),
        datatype: tensor.datatype().name().into(),
        shape: wire_shape(tensor),
        ..InferInputTensor::default()
    };
    let output = |output: &RequestedOutput| InferRequestedOutputTensor {
        name: output.name.clone(),
        parameters: (output.classification)
            .map(|count| parameter("classification", ParameterChoice::Int64Param(count.get() as i64)))
            .unwrap_or_default(),
    };
    ModelInferRequest {
        model_name: model_name.into(),
        id: request.id.clone(),
        parameters: numeric_parameters(request)
            .flat_map(|(name, number)| parameter(name, ParameterChoice::Uint64Param(number)))
            .collect(),
        inputs: request.inputs.iter().map(input).collect(),
        outputs: request.outputs.iter().map(output).collect(),
        raw_input_contents: request.inputs.iter().map(|(_, tensor)| tensor.bytes().clone()).collect(),
        ..ModelInferRequest::default()
    }
}

/// Always raw: Triton's clients crash on typed contents in a reply.
pub fn encode_response(response: InferResponse<'_>) -> ModelInferResponse {
    let output = |output: &Output<'_>| InferOutputTensor {
        name: output.name.to_string(),
        datatype: output.tensor.datatype().name().into(),
        shape: wire_shape(&output.tensor),
        ..InferOutputTensor::default()
    };
    ModelInferResponse {
        outputs: response.outputs.iter().map(output).collect(),
        raw_output_contents: response.outputs.iter().map(|output| output.tensor.bytes().clone()).collect(),
        model_name: response.model_name.into_owned(),
        model_version: response.model_version.into_owned(),
        id: response.id,
        parameters: Parameters::new(),
    }
}

/// What a reply on a stream carries to say that no more follow for its request.
pub fn final_response_parameters() -> Parameters {
    parameter("triton_final_response", ParameterChoice::BoolParam(true))
}

fn parameter(name: &str, value: ParameterChoice) -> Parameters {
    [(name.to_owned(), InferParameter { parameter_choice: Some(value) })].into()
}

fn wire_shape(tensor: &Tensor) -> Vec<i64> {
    tensor.shape().iter().map(|&dim| dim as i64).collect()
}

fn requested_output(output: InferRequestedOutputTensor) -> Result<RequestedOutput> {
    let classification =
        match output.parameters.get("classification").and_then(|it| it.parameter_choice.as_ref()) {
            None => None,
            Some(ParameterChoice::Int64Param(count)) => class_count(*count)?,
            Some(_) => return Err(invalid("`classification` must be an `int64_param`")),
        };
    Ok(RequestedOutput { name: output.name, binary: None, classification })
}

fn decode_tensors(
    role: &str,
    tensors: impl ExactSizeIterator<Item = (String, String, Vec<i64>, Option<InferTensorContents>)>,
    raw: Vec<Bytes>,
    limit: usize,
) -> Result<Vec<(String, Tensor)>> {
    if !raw.is_empty() && raw.len() != tensors.len() {
        return Err(invalid(format_args!(
            "`raw_{role}_contents` has {} entries for {} {role}s; it needs one for each, or none",
            raw.len(),
            tensors.len()
        )));
    }
    let (mut raw, mut budget) = (raw.into_iter(), Budget::new(limit));
    let mut decode = |datatype: &str, shape: Vec<i64>, contents: Option<InferTensorContents>| {
        let (datatype, shape, contents) =
            (datatype.parse()?, shape_from(shape)?, contents.unwrap_or_default());
        budget.check(datatype, &shape)?;
        let tensor = match raw.next() {
            Some(bytes) if contents == InferTensorContents::default() => {
                Tensor::from_bytes(datatype, &shape, bytes)?
            }
            Some(_) => return Err(invalid(format_args!("it has both `contents` and `raw_{role}_contents`"))),
            None => decode_typed(datatype, &shape, contents)?,
        };
        budget.spend(tensor.bytes().len())?;
        Ok(tensor)
    };
    tensors
        .map(|(name, datatype, shape, contents)| match decode(&datatype, shape, contents) {
            Ok(tensor) => Ok((name, tensor)),
            Err(error) => Err(error.in_tensor(role, &name)),
        })
        .collect()
}

fn decode_typed(datatype: DataType, shape: &[usize], contents: InferTensorContents) -> Result<Tensor> {
    let (field, tensor) = match datatype {
        DataType::Bool => ("bool_contents", Tensor::new(shape, contents.bool_contents)),
        DataType::I8 => ("int_contents", Tensor::new(shape, narrow::<_, i8>(&contents.int_contents)?)),
        DataType::I16 => ("int_contents", Tensor::new(shape, narrow::<_, i16>(&contents.int_contents)?)),
        DataType::I32 => ("int_contents", Tensor::new(shape, contents.int_contents)),
        DataType::I64 => ("int64_contents", Tensor::new(shape, contents.int64_contents)),
        DataType::U8 => ("uint_contents", Tensor::new(shape, narrow::<_, u8>(&contents.uint_contents)?)),
        DataType::U16 => ("uint_contents", Tensor::new(shape, narrow::<_, u16>(&contents.uint_contents)?)),
        DataType::U32 => ("uint_contents", Tensor::new(shape, contents.uint_contents)),
        DataType::U64 => ("uint64_contents", Tensor::new(shape, contents.uint64_contents)),
        DataType::F32 => ("fp32_contents", Tensor::new(shape, contents.fp32_contents)),
        DataType::F64 => ("fp64_contents", Tensor::new(shape, contents.fp64_contents)),
        DataType::String => ("bytes_contents", Tensor::from_strings(shape, contents.bytes_contents)),
        DataType::F16 | DataType::Bf16 => {
            ("raw_input_contents", Tensor::from_bytes(datatype, shape, Bytes::new()))
        }
    };
    tensor.map_err(|error| invalid(format_args!("{error} in `{field}`, where {datatype} data goes")))
}

/// Protobuf has no integers below 32 bits, so smaller ones come widened and may be out of range.
pub(crate) fn narrow<Wide: Copy + Into<i64>, T: Element + TryFrom<Wide>>(values: &[Wide]) -> Result<Vec<T>> {
    let out_of_range =
        |value: Wide| invalid(format_args!("{} is out of range for {}", value.into(), T::DATATYPE));
    values.iter().map(|&value| T::try_from(value).map_err(|_| out_of_range(value))).collect()
}
