//! TF Serving's names for a signature and for the datatypes.

use jitney_tensor::DataType;

use crate::{
    error::{Result, invalid},
    pb::tensorflow::DataType as Dtype,
};

/// An ONNX model has one signature, which goes by TF Serving's default name.
pub const SIGNATURE_NAME: &str = "serving_default";

pub fn check_signature_name(name: &str) -> Result<()> {
    match name {
        "" | SIGNATURE_NAME => Ok(()),
        _ => {
            Err(invalid(format_args!("unknown signature `{name:.200}`; the only one is `{SIGNATURE_NAME}`")))
        }
    }
}

pub(super) fn dtype(datatype: DataType) -> Dtype {
    match datatype {
        DataType::F32 => Dtype::DtFloat,
        DataType::F64 => Dtype::DtDouble,
        DataType::F16 => Dtype::DtHalf,
        DataType::Bf16 => Dtype::DtBfloat16,
        DataType::I64 => Dtype::DtInt64,
        DataType::I32 => Dtype::DtInt32,
        DataType::I16 => Dtype::DtInt16,
        DataType::I8 => Dtype::DtInt8,
        DataType::U64 => Dtype::DtUint64,
        DataType::U32 => Dtype::DtUint32,
        DataType::U16 => Dtype::DtUint16,
        DataType::U8 => Dtype::DtUint8,
        DataType::Bool => Dtype::DtBool,
        DataType::String => Dtype::DtString,
    }
}

pub(super) fn datatype_where(matches: impl Fn(Dtype) -> bool) -> Option<DataType> {
    DataType::ALL.iter().copied().find(|&datatype| matches(dtype(datatype)))
}
