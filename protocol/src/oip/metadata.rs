//! A model's signature as the protocol's metadata, and its types as Triton's configuration names them.

use jitney_tensor::{DataType, Signature, TensorSpec};
use serde::Deserialize;

use crate::{
    error::{Result, invalid},
    pb::inference::{self, ModelMetadataResponse, model_metadata_response::TensorMetadata},
};

/// Triton's name for ONNX, which its users' tools know.
pub const PLATFORM: &str = "onnxruntime_onnx";

pub fn encode_metadata(name: &str, version: &str, signature: &Signature) -> ModelMetadataResponse {
    let tensor = |spec: &TensorSpec| TensorMetadata {
        name: spec.name.clone(),
        datatype: spec.datatype.name().into(),
        shape: spec.wire_shape(),
    };
    ModelMetadataResponse {
        name: name.into(),
        versions: vec![version.into()],
        platform: PLATFORM.into(),
        inputs: signature.inputs.iter().map(tensor).collect(),
        outputs: signature.outputs.iter().map(tensor).collect(),
        ..ModelMetadataResponse::default()
    }
}

pub fn decode_metadata(metadata: &ModelMetadataResponse) -> Result<Signature> {
    let specs = |tensors: &[TensorMetadata]| -> Result<_> {
        tensors
            .iter()
            .map(|it| Ok(TensorSpec::from_wire(&it.name, it.datatype.parse()?, &it.shape)))
            .collect()
    };
    Ok(Signature { inputs: specs(&metadata.inputs)?, outputs: specs(&metadata.outputs)? })
}

/// Reads the body of `GET /v2/models/{name}`.
pub fn decode_metadata_json(body: &[u8]) -> Result<Signature> {
    #[derive(Deserialize)]
    struct Tensor {
        name: String,
        datatype: String,
        shape: Vec<i64>,
    }
    #[derive(Deserialize)]
    struct Model {
        inputs: Vec<Tensor>,
        #[serde(default)]
        outputs: Vec<Tensor>,
    }
    let model: Model =
        serde_json::from_slice(body).map_err(|error| invalid(format_args!("bad metadata: {error}")))?;
    let [inputs, outputs] = [model.inputs, model.outputs].map(|tensors| {
        tensors
            .into_iter()
            .map(|Tensor { name, datatype, shape }| TensorMetadata { name, datatype, shape })
            .collect()
    });
    decode_metadata(&ModelMetadataResponse { inputs, outputs, ..ModelMetadataResponse::default() })
}

/// `None` if the configuration leaves the type out.
pub fn datatype_in_config(given: inference::DataType) -> Option<DataType> {
    DataType::ALL.iter().copied().find(|&datatype| config_datatype(datatype) == given)
}

pub(super) fn config_datatype(datatype: DataType) -> inference::DataType {
    use inference::DataType::*;
    match datatype {
        DataType::F32 => TypeFp32,
        DataType::F64 => TypeFp64,
        DataType::F16 => TypeFp16,
        DataType::Bf16 => TypeBf16,
        DataType::I64 => TypeInt64,
        DataType::I32 => TypeInt32,
        DataType::I16 => TypeInt16,
        DataType::I8 => TypeInt8,
        DataType::U64 => TypeUint64,
        DataType::U32 => TypeUint32,
        DataType::U16 => TypeUint16,
        DataType::U8 => TypeUint8,
        DataType::Bool => TypeBool,
        DataType::String => TypeString,
    }
}
