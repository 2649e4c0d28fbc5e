//! `ModelInfer`'s messages.

use std::collections::BTreeMap;

use bytes::Bytes;
use jitney_tensor::{DataType, Element, Tensor};

use super::{
    parameters::{PRIORITY, SEQUENCE, TIMEOUT, add_custom, class_count, no_sequences, numeric_parameters},
    shared_memory::{BYTE_SIZE, OFFSET, PlaceParameters, REGION},
};
use crate::{
    budget::{Budget, check_strings, check_tensor_count, shape_from},
    error::{Result, invalid},
    message::{InferRequest, InferResponse, Output, RequestedOutput, SharedInput, SharedTensors},
    pb::inference::{
        InferParameter, InferTensorContents, ModelInferRequest, ModelInferResponse,
        infer_parameter::ParameterChoice,
        model_infer_request::{InferInputTensor, InferRequestedOutputTensor},
        model_infer_response::InferOutputTensor,
    },
};

type Parameters = BTreeMap<String, InferParameter>;

/// Reads everything but the model's name and version. Raw tensors are views of the message's bytes.
pub fn decode_request(mut message: ModelInferRequest, limit: usize) -> Result<InferRequest> {
    check_tensor_count(message.inputs.len().max(message.outputs.len()))?;
    if let Some(name) = SEQUENCE.iter().find(|name| is_set(&message.parameters, name)) {
        return Err(no_sequences(name));
    }
    let mut budget = Budget::new(limit);
    let shared_inputs = take_shared_inputs(&mut message.inputs, &mut budget)?;
    let inputs =
        message.inputs.into_iter().map(|input| (input.name, input.datatype, input.shape, input.contents));
    let inputs = decode_tensors("input", inputs, message.raw_input_contents, budget)?;
    check_strings(&inputs, limit)?;

    let (mut outputs, mut shared_outputs) = (Vec::with_capacity(message.outputs.len()), Vec::new());
    for output in message.outputs {
        let place =
            place_parameters(&output.parameters).map_err(|error| error.in_tensor("output", &output.name))?;
        let output = requested_output(output)?;
        shared_outputs.extend(place.place_of(&output)?.map(|place| (output.name.clone(), place)));
        outputs.push(output);
    }
    Ok(InferRequest {
        id: message.id,
        inputs,
        outputs,
        binary_outputs: false,
        timeout_micros: number(&message.parameters, TIMEOUT)?,
        priority: number(&message.parameters, PRIORITY)?,
        custom_parameters: custom_parameters(&message.parameters),
        shared: SharedTensors::if_any(shared_inputs, shared_outputs),
    })
}

/// Removes the inputs that are in shared memory, since they have no entry in `raw_input_contents`.
fn take_shared_inputs(inputs: &mut Vec<InferInputTensor>, budget: &mut Budget) -> Result<Vec<SharedInput>> {
    let has_place = |input: &mut InferInputTensor| {
        [REGION, OFFSET, BYTE_SIZE].iter().any(|&key| input.parameters.contains_key(key))
    };
    let mut decode = |input: &InferInputTensor| -> Result<_> {
        let place = place_parameters(&input.parameters)?.place()?.expect("one of its parameters is set");
        if input.contents.as_ref().is_some_and(|contents| *contents != InferTensorContents::default()) {
            return Err(invalid(format_args!("it has both `{REGION}` and `contents`")));
        }
        budget.spend(place.byte_size as usize)?;
        let (datatype, shape) = (input.datatype.parse()?, shape_from(input.shape.iter().copied())?);
        Ok(SharedInput { name: input.name.clone(), datatype, shape, place })
    };
    let taken = inputs.extract_if(.., has_place);
    taken.map(|input| decode(&input).map_err(|error| error.in_tensor("input", &input.name))).collect()
}

fn place_parameters(parameters: &Parameters) -> Result<PlaceParameters> {
    let region = match parameters.get(REGION).map(|parameter| &parameter.parameter_choice) {
        None => None,
        Some(Some(ParameterChoice::StringParam(region))) => Some(region.clone()),
        Some(_) => return Err(invalid(format_args!("`{REGION}` must be a `string_param`"))),
    };
    let given = |name: &str| parameters.contains_key(name).then(|| number(parameters, name)).transpose();
    Ok(PlaceParameters { region, offset: given(OFFSET)?, byte_size: given(BYTE_SIZE)? })
}

fn custom_parameters(parameters: &Parameters) -> Option<String> {
    use ParameterChoice::*;
    let mut custom = None;
    for (name, parameter) in parameters {
        let value: serde_json::Value = match &parameter.parameter_choice {
            None => continue,
            Some(BoolParam(value)) => (*value).into(),
            Some(Int64Param(value)) => (*value).into(),
            Some(Uint64Param(value)) => (*value).into(),
            Some(DoubleParam(value)) => (*value).into(),
            Some(StringParam(value)) => value.as_str().into(),
        };
        add_custom(&mut custom, name, &value.to_string());
    }
    custom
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
    let outputs = decode_tensors("output", outputs, message.raw_output_contents, Budget::new(usize::MAX))?;
    Ok(InferResponse {
        model_name: message.model_name.into(),
        model_version: message.model_version.into(),
        id: message.id,
        outputs: outputs
            .into_iter()
            .map(|(name, tensor)| Output { name: name.into(), tensor, binary: false, is_shared: false })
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
    let contents =
        |output: &Output<'_>| if output.is_shared { Bytes::new() } else { output.tensor.bytes().clone() };
    ModelInferResponse {
        outputs: response.outputs.iter().map(output).collect(),
        raw_output_contents: response.outputs.iter().map(contents).collect(),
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
    mut budget: Budget,
) -> Result<Vec<(String, Tensor)>> {
    if !raw.is_empty() && raw.len() != tensors.len() {
        return Err(invalid(format_args!(
            "`raw_{role}_contents` has {} entries for {} {role}s; it needs one for each, or none",
            raw.len(),
            tensors.len()
        )));
    }
    let mut raw = raw.into_iter();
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
