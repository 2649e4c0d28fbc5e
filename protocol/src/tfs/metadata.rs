//! A model's signature as TF Serving's metadata.

use std::collections::BTreeMap;

use jitney_tensor::{Signature, TensorSpec};
use prost::{Message, Name};
use serde_json::{Value, json};

use super::{
    grpc::encode_shape,
    names::{SIGNATURE_NAME, datatype_where, dtype},
};
use crate::{
    error::{Result, invalid},
    pb::{
        Int64,
        tensorflow::{
            SignatureDef, TensorInfo, TensorShapeProto,
            serving::{GetModelMetadataResponse, ModelSpec, SignatureDefMap},
        },
        to_json,
    },
};

/// The only `metadata_field` there is.
pub const FIELD: &str = "signature_def";

pub fn encode(model_spec: ModelSpec, signature: &Signature) -> GetModelMetadataResponse {
    let packed = prost_types::Any {
        type_url: SignatureDefMap::type_url(),
        value: signatures(signature).encode_to_vec(),
    };
    GetModelMetadataResponse { model_spec: Some(model_spec), metadata: [(FIELD.to_owned(), packed)].into() }
}

/// The body of `GET /v1/models/{name}/metadata`.
pub fn encode_json(model_spec: &ModelSpec, signature: &Signature) -> Value {
    let signatures = to_json(&signatures(signature), Int64::String);
    json!({ "model_spec": to_json(model_spec, Int64::String), "metadata": { FIELD: signatures } })
}

pub fn decode_json(body: &[u8]) -> Result<Signature> {
    let json: Value =
        serde_json::from_slice(body).map_err(|error| invalid(format_args!("bad metadata: {error}")))?;
    let spec = |(name, info): (&String, &Value)| {
        let datatype = datatype_where(|dtype| info["dtype"] == dtype.as_str_name())?;
        let dims = info["tensor_shape"]["dim"].as_array().map_or(&[][..], Vec::as_slice);
        let dims: Vec<i64> =
            dims.iter().map(|dim| dim["size"].as_str()?.parse().ok()).collect::<Option<_>>()?;
        let mut spec = TensorSpec::from_wire(name, datatype, &dims);
        spec.shape.take_if(|_| info["tensor_shape"]["unknown_rank"] == true);
        Some(spec)
    };
    let specs = |key: &str| {
        let tensors = json["metadata"][FIELD][FIELD][SIGNATURE_NAME][key].as_object();
        (tensors.and_then(|tensors| tensors.iter().map(spec).collect())).ok_or_else(|| {
            invalid(format_args!("the metadata has no readable `{key}` in `{SIGNATURE_NAME}`"))
        })
    };
    Ok(Signature { inputs: specs("inputs")?, outputs: specs("outputs")? })
}

fn signatures(signature: &Signature) -> SignatureDefMap {
    let info = |spec: &TensorSpec| {
        let shape = match spec.shape {
            Some(_) => encode_shape(spec.wire_shape()),
            None => TensorShapeProto { dim: Vec::new(), unknown_rank: true },
        };
        let name = spec.name.clone();
        (name.clone(), TensorInfo { name, dtype: dtype(spec.datatype).into(), tensor_shape: Some(shape) })
    };
    let definition = SignatureDef {
        inputs: signature.inputs.iter().map(info).collect(),
        outputs: signature.outputs.iter().map(info).collect(),
        method_name: "tensorflow/serving/predict".into(),
        defaults: BTreeMap::new(),
    };
    SignatureDefMap { signature_def: [(SIGNATURE_NAME.to_owned(), definition)].into() }
}
