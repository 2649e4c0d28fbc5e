//! The protobuf messages, and what their descriptors make possible: JSON forms and a bound on decoding.

use std::sync::LazyLock;

use bytes::Bytes;
use prost::Name;
use prost_reflect::{
    DescriptorPool, DynamicMessage, FieldDescriptor, Kind, MessageDescriptor, SerializeOptions,
};
use serde_json::{Value, json};

use crate::{
    error::{Error, Result, invalid},
    wire::{Field, take_field},
};

#[allow(clippy::large_enum_variant, clippy::enum_variant_names)]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/messages.rs"));
}
pub use generated::{files, inference, tensorflow};

/// An encoded `FileDescriptorSet` of every service, for gRPC reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// No decoded message of ours is larger than this, without what it points to.
const MESSAGE_SIZE: usize = 512;
/// Extra room for names and shapes, so that the tensors may use the whole limit.
const ALLOWANCE: usize = 1 << 20;

fn descriptor<M: Name>() -> MessageDescriptor {
    static POOL: LazyLock<DescriptorPool> = LazyLock::new(|| {
        DescriptorPool::decode(DESCRIPTORS).expect("the build script wrote valid descriptors")
    });
    POOL.get_message_by_name(&M::full_name()).expect("every message is in the descriptors")
}

/// Decodes a message, unless it would take more than `limit` bytes of memory. Two bytes on the wire can
/// become hundreds in memory, so a bound on the encoded size is not enough.
pub fn decode<M: Name + Default>(encoded: Bytes, limit: usize) -> Result<M> {
    let malformed = |cause: &dyn std::fmt::Display| invalid(format_args!("malformed {}: {cause}", M::NAME));
    let most = limit.saturating_add(ALLOWANCE);
    if encoded.len().saturating_mul(MESSAGE_SIZE / 2) > most {
        let size =
            decoded_size(&descriptor::<M>(), &encoded).ok_or_else(|| malformed(&"not valid protobuf"))?;
        if size > most {
            return Err(Error::TooLarge { limit });
        }
    }
    M::decode(encoded).map_err(|error| malformed(&error))
}

/// Reads protobuf's text format. An error comes with its line.
pub fn from_text<M: Name + Default>(text: &str) -> std::result::Result<M, (usize, String)> {
    let mut text = text.to_owned();
    loop {
        let error = match DynamicMessage::parse_text_format(descriptor::<M>(), &text) {
            Ok(message) => return message.transcode_to().map_err(|error| (1, error.to_string())),
            Err(error) => error,
        };
        let place = miette::Diagnostic::labels(&error).and_then(|mut labels| labels.next());
        let (before, after) = text.as_bytes().split_at(place.map_or(text.trim_end().len(), |it| it.offset()));
        // The colon before a list of messages is optional, and Triton's users leave it out. The library wants it.
        if after.starts_with(b"[") && !before.ends_with(b":") && error.to_string().starts_with("expected ':'")
        {
            text.insert(before.len(), ':');
        } else {
            let line = 1 + before.iter().filter(|&&byte| byte == b'\n').count();
            return Err((
                line,
                format!("{error}{}", crate::lookalike::note_on_line(text.as_bytes(), before.len())),
            ));
        }
    }
}

/// About how much decoding allocates. None of our messages contains itself, which bounds the recursion.
fn decoded_size(message: &MessageDescriptor, mut encoded: &[u8]) -> Option<usize> {
    let mut size = 0;
    while !encoded.is_empty() {
        let Field { number, payload, .. } = take_field(&mut encoded)?;
        let varints = || payload.iter().filter(|&byte| byte & 0x80 == 0).count();
        size += match message.get_field(u32::try_from(number).ok()?).map(|field| field.kind()) {
            None => 0,
            Some(Kind::Message(inner)) => MESSAGE_SIZE + decoded_size(&inner, payload)?,
            Some(Kind::Bytes) => size_of::<Bytes>(),
            Some(Kind::String) => size_of::<String>() + payload.len(),
            Some(Kind::Int64 | Kind::Uint64) => 8 * varints(),
            Some(Kind::Int32 | Kind::Uint32) => 4 * varints(),
            Some(_) => payload.len(),
        };
    }
    Some(size)
}

/// How a REST API spells 64-bit integers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Int64 {
    /// As Triton does.
    Number,
    /// As TF Serving does.
    String,
}

/// A message as the REST APIs show it, so that one value answers both REST and gRPC.
pub fn to_json<M: Name>(message: &M, int64: Int64) -> Value {
    let options = SerializeOptions::new()
        .use_proto_field_name(true)
        .skip_default_fields(false)
        .stringify_64_bit_integers(int64 == Int64::String);
    DynamicMessage::decode(descriptor::<M>(), &*message.encode_to_vec())
        .expect("a message fits its own descriptor")
        .serialize_with_options(serde_json::value::Serializer, &options)
        .expect("every message of ours has a JSON form")
}

/// Reads what [`to_json`] writes.
pub fn from_json<M: Name + Default>(json: Value) -> std::result::Result<M, String> {
    let message = DynamicMessage::deserialize(descriptor::<M>(), json).map_err(|error| error.to_string())?;
    message.transcode_to().map_err(|error| error.to_string())
}

/// The JSON Schema of what [`to_json`] writes, for a message that holds none of protobuf's well-known types.
pub fn json_schema<M: Name>(int64: Int64) -> Value {
    schema_of(Kind::Message(descriptor::<M>()), int64)
}

fn schema_of(kind: Kind, int64: Int64) -> Value {
    let field_schema = |field: FieldDescriptor| match field.kind() {
        Kind::Message(entry) if field.is_map() => {
            json!({ "type": "object", "additionalProperties": schema_of(entry.map_entry_value_field().kind(), int64) })
        }
        kind if field.is_list() => json!({ "type": "array", "items": schema_of(kind, int64) }),
        kind => schema_of(kind, int64),
    };
    match kind {
        Kind::Message(message) => {
            let properties: Value =
                message.fields().map(|it| (it.name().to_owned(), field_schema(it))).collect();
            let always_present = message.fields().filter(|it| !it.supports_presence());
            let required: Value = always_present.map(|it| it.name().to_owned()).collect();
            json!({ "type": "object", "properties": properties, "required": required, "additionalProperties": false })
        }
        Kind::Enum(names) => {
            json!({ "enum": names.values().map(|it| it.name().to_owned()).collect::<Value>() })
        }
        Kind::Int64 | Kind::Uint64 if int64 == Int64::String => json!({ "type": "string" }),
        Kind::String | Kind::Bytes => json!({ "type": "string" }),
        Kind::Bool => json!({ "type": "boolean" }),
        Kind::Float | Kind::Double => json!({ "type": "number" }),
        _ => json!({ "type": "integer" }),
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;
    use crate::pb::inference::{
        InferTensorContents, ModelInferRequest, model_infer_request::InferInputTensor,
    };

    #[test]
    fn a_small_message_that_decodes_to_a_huge_one_is_refused() {
        assert!(size_of::<InferInputTensor>().max(size_of::<tensorflow::TensorProto>()) <= MESSAGE_SIZE);
        let with = |contents| vec![InferInputTensor { contents: Some(contents), ..Default::default() }];
        let cases = [
            (vec![InferInputTensor::default(); 20_000], false),
            (with(InferTensorContents { int64_contents: vec![0; 800_000], ..Default::default() }), false),
            (
                with(InferTensorContents {
                    bytes_contents: vec![Bytes::new(); 200_000],
                    ..Default::default()
                }),
                false,
            ),
            (with(InferTensorContents { int64_contents: vec![-1; 400_000], ..Default::default() }), true),
            (with(InferTensorContents { fp32_contents: vec![0.0; 1_000_000], ..Default::default() }), true),
        ];
        let limit = 4 << 20;
        for (inputs, fits) in cases {
            let encoded = ModelInferRequest { inputs, ..Default::default() }.encode_to_vec();
            assert!(encoded.len() < limit);
            let error = decode::<ModelInferRequest>(encoded.into(), limit).err();
            assert_eq!(error, (!fits).then_some(Error::TooLarge { limit }));
        }
    }
}
