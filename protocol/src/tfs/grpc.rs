//! `Predict`'s messages, and TensorFlow's rules for a `TensorProto`.

use bytes::Bytes;
use jitney_tensor::{DataType, Element, Tensor, element_count, push_string};
use prost::Message;

use super::names::{datatype_where, dtype};
use crate::{
    budget::{Budget, check_strings, check_tensor_count, shape_from},
    error::{Result, invalid},
    message::{InferRequest, InferResponse, RequestedOutput},
    oip::grpc::narrow,
    pb::tensorflow::{
        TensorProto, TensorShapeProto,
        serving::{ModelSpec, PredictRequest, PredictResponse},
        tensor_shape_proto::Dim,
    },
    wire::take_varint,
};

/// Reads everything but the `model_spec`.
pub fn decode_request(message: PredictRequest, limit: usize) -> Result<InferRequest> {
    check_tensor_count(message.inputs.len().max(message.output_filter.len()))?;
    let mut budget = Budget::new(limit);
    let input = |(name, proto): (String, TensorProto)| match decode(proto, &mut budget) {
        Ok(tensor) => Ok((name, tensor)),
        Err(error) => Err(error.in_tensor("input", &name)),
    };
    let output = |name| RequestedOutput { name, ..RequestedOutput::default() };
    let inputs: Vec<_> = message.inputs.into_iter().map(input).collect::<Result<_>>()?;
    check_strings(&inputs, limit)?;
    Ok(InferRequest {
        inputs,
        outputs: message.output_filter.into_iter().map(output).collect(),
        ..InferRequest::default()
    })
}

/// How many elements the inputs' shapes claim. A message of a few bytes can claim millions.
pub fn claimed_elements(message: &PredictRequest) -> usize {
    let shapes = message.inputs.values().filter_map(|input| input.tensor_shape.as_ref());
    let counts = shapes
        .filter_map(|shape| element_count(&shape_from(shape.dim.iter().map(|dim| dim.size)).ok()?).ok());
    counts.fold(0, usize::saturating_add)
}

pub fn encode_response(model_spec: ModelSpec, response: InferResponse<'_>) -> Result<PredictResponse> {
    let outputs =
        response.outputs.into_iter().map(|output| Ok((output.name.into(), encode_tensor(&output.tensor)?)));
    Ok(PredictResponse { outputs: outputs.collect::<Result<_>>()?, model_spec: Some(model_spec) })
}

pub(super) fn encode_shape(dims: impl IntoIterator<Item = i64>) -> TensorShapeProto {
    let dim = dims.into_iter().map(|size| Dim { size, name: String::new() }).collect();
    TensorShapeProto { dim, unknown_rank: false }
}

/// Uses the typed fields, as TF Serving does: many clients read `float_val` and nothing else.
pub fn encode_tensor(tensor: &Tensor) -> Result<TensorProto> {
    fn widen<T: Element, Wide>(tensor: &Tensor, convert: impl Fn(T) -> Wide) -> Result<Vec<Wide>> {
        Ok(tensor.values()?.iter().copied().map(convert).collect())
    }
    let mut proto = TensorProto {
        dtype: dtype(tensor.datatype()).into(),
        tensor_shape: Some(encode_shape(tensor.shape().iter().map(|&dim| dim as i64))),
        ..TensorProto::default()
    };
    match tensor.datatype() {
        DataType::F32 => proto.float_val = tensor.values()?.into_owned(),
        DataType::F64 => proto.double_val = tensor.values()?.into_owned(),
        DataType::F16 => proto.half_val = widen(tensor, |value: half::f16| value.to_bits().into())?,
        DataType::Bf16 => proto.half_val = widen(tensor, |value: half::bf16| value.to_bits().into())?,
        DataType::I64 => proto.int64_val = tensor.values()?.into_owned(),
        DataType::I32 => proto.int_val = tensor.values()?.into_owned(),
        DataType::I16 => proto.int_val = widen::<i16, _>(tensor, i32::from)?,
        DataType::I8 => proto.int_val = widen::<i8, _>(tensor, i32::from)?,
        DataType::U64 => proto.uint64_val = tensor.values()?.into_owned(),
        DataType::U32 => proto.uint32_val = tensor.values()?.into_owned(),
        DataType::U16 => proto.int_val = widen::<u16, _>(tensor, i32::from)?,
        DataType::U8 => proto.int_val = widen::<u8, _>(tensor, i32::from)?,
        DataType::Bool => proto.bool_val = tensor.values()?.into_owned(),
        DataType::String => {
            proto.string_val = tensor.strings()?.map(|it| tensor.bytes().slice_ref(it)).collect()
        }
    }
    Ok(proto)
}

fn decode(mut proto: TensorProto, budget: &mut Budget) -> Result<Tensor> {
    let number = std::mem::take(&mut proto.dtype);
    let datatype = datatype_where(|dtype| i32::from(dtype) == number)
        .ok_or_else(|| invalid(format_args!("`dtype` {number} is not a type that ONNX models take")))?;
    let shape = proto.tensor_shape.take().unwrap_or_default();
    if shape.unknown_rank {
        return Err(invalid("the shape has an unknown rank; give its real dimensions"));
    }
    let shape = shape_from(shape.dim.iter().map(|dim| dim.size))?;
    budget.check(datatype, &shape)?;
    let count = element_count(&shape)?;

    let bytes = match datatype {
        _ if count == 0 => Bytes::new(),
        _ if proto.tensor_content.is_empty() => fill(datatype, count, proto, budget)?,
        DataType::String => unpack_strings(&proto.tensor_content, count)?,
        _ => proto.tensor_content,
    };
    budget.spend(bytes.len())?;
    Ok(Tensor::from_bytes(datatype, &shape, bytes)?)
}

/// The first `count` values of the typed field. If there are fewer, the last repeats, and if none, all are 0.
fn fill(datatype: DataType, count: usize, mut proto: TensorProto, budget: &Budget) -> Result<Bytes> {
    fn packed<T: Element + Default>(mut values: Vec<T>, count: usize) -> Result<Bytes> {
        values.resize(count, values.last().copied().unwrap_or_default());
        Ok(Tensor::new(&[count], values)?.bytes().clone())
    }
    use std::mem::take;
    let bytes = match datatype {
        DataType::F32 => packed(take(&mut proto.float_val), count),
        DataType::F64 => packed(take(&mut proto.double_val), count),
        DataType::F16 | DataType::Bf16 => packed(narrow::<_, u16>(&take(&mut proto.half_val))?, count),
        DataType::I64 => packed(take(&mut proto.int64_val), count),
        DataType::I32 => packed(take(&mut proto.int_val), count),
        DataType::I16 => packed(narrow::<_, i16>(&take(&mut proto.int_val))?, count),
        DataType::I8 => packed(narrow::<_, i8>(&take(&mut proto.int_val))?, count),
        DataType::U64 => packed(take(&mut proto.uint64_val), count),
        DataType::U32 => packed(take(&mut proto.uint32_val), count),
        DataType::U16 => packed(narrow::<_, u16>(&take(&mut proto.int_val))?, count),
        DataType::U8 => packed(narrow::<_, u8>(&take(&mut proto.int_val))?, count),
        DataType::Bool => packed(take(&mut proto.bool_val), count),
        DataType::String => {
            let given = take(&mut proto.string_val);
            let last = given.last().cloned().unwrap_or_default();
            let strings = || given.iter().chain(std::iter::repeat(&last)).take(count);
            if strings().fold(0usize, |size, string| size.saturating_add(4 + string.len())) > budget.left() {
                return Err(budget.exceeded());
            }
            Ok(Tensor::from_strings(&[count], strings())?.bytes().clone())
        }
    }?;
    // TensorFlow would read such a tensor as zeros, and the caller would get a wrong answer with no warning.
    if proto.encoded_len() > 0 {
        return Err(invalid(format_args!(
            "it has values in a field that is not for {}",
            dtype(datatype).as_str_name()
        )));
    }
    Ok(bytes)
}

/// In `tensor_content`, strings are all their lengths as varints, and then all their bytes.
fn unpack_strings(content: &[u8], count: usize) -> Result<Bytes> {
    let malformed =
        || invalid(format_args!("`tensor_content` must hold {count} lengths and then exactly those bytes"));
    let (mut lengths, mut strings) = (content, content);
    for _ in 0..count {
        take_varint(&mut strings).ok_or_else(malformed)?;
    }
    let mut bytes = Vec::with_capacity(4 * count + strings.len());
    for _ in 0..count {
        let length = take_varint(&mut lengths).ok_or_else(malformed)?;
        push_string(&mut bytes, strings.split_off(..length).ok_or_else(malformed)?);
    }
    if strings.is_empty() { Ok(bytes.into()) } else { Err(malformed()) }
}
