//! Writes REST inference bodies.

use jitney_tensor::Tensor;

use crate::{
    error::Result,
    json::{ElementWriter, write_list, write_string},
    message::{InferRequest, InferResponse, RequestedOutput},
};

/// JSON, and then any binary tensors.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Body {
    pub bytes: Vec<u8>,
    /// The `Inference-Header-Content-Length`, if any tensor is binary.
    pub json_length: Option<usize>,
}

/// Where a tensor's elements go.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    Json,
    Binary,
    Shared,
}

impl Form {
    fn in_body(is_binary: bool) -> Self {
        if is_binary { Self::Binary } else { Self::Json }
    }
}

pub fn encode_response(response: &InferResponse<'_>) -> Result<Body> {
    let outputs = response.outputs.iter().map(|output| {
        let form = if output.is_shared { Form::Shared } else { Form::in_body(output.binary) };
        (&*output.name, &output.tensor, form)
    });
    encode("output", &response.id, outputs, |out| {
        out.extend_from_slice(br#""model_name":"#);
        write_string(out, &response.model_name);
        out.extend_from_slice(br#","model_version":"#);
        write_string(out, &response.model_version);
        out.extend_from_slice(br#","outputs":"#);
    })
}

pub fn encode_request(request: &InferRequest, binary_inputs: bool) -> Result<Body> {
    let inputs =
        request.inputs.iter().map(|(name, tensor)| (name.as_str(), tensor, Form::in_body(binary_inputs)));
    encode("input", &request.id, inputs, |out| {
        let numbers =
            super::parameters::numeric_parameters(request).map(|(name, number)| (name, number.into()));
        let parameters: serde_json::Map<_, _> =
            (request.binary_outputs.then(|| ("binary_data_output", true.into())))
                .into_iter()
                .chain(numbers)
                .map(|(name, value)| (name.to_owned(), value))
                .collect();
        if !parameters.is_empty() {
            out.extend(format!(r#""parameters":{},"#, serde_json::Value::Object(parameters)).bytes());
        }
        if !request.outputs.is_empty() {
            let outputs: serde_json::Value = request.outputs.iter().map(requested_output).collect();
            out.extend(format!(r#""outputs":{outputs},"#).bytes());
        }
        out.extend_from_slice(br#""inputs":"#);
    })
}

fn requested_output(output: &RequestedOutput) -> serde_json::Value {
    let mut json = serde_json::json!({ "name": output.name });
    if let Some(binary) = output.binary {
        json["parameters"]["binary_data"] = binary.into();
    }
    if let Some(count) = output.classification {
        json["parameters"]["classification"] = count.get().into();
    }
    json
}

/// `fields` writes the other fields, and then the key of the tensors.
fn encode<'a>(
    role: &str,
    id: &str,
    tensors: impl Iterator<Item = (&'a str, &'a Tensor, Form)> + Clone,
    fields: impl FnOnce(&mut Vec<u8>),
) -> Result<Body> {
    // A float is about a dozen characters.
    let size = |(_, tensor, form): (_, &Tensor, _)| match form {
        Form::Json => 128 + 12 * tensor.len(),
        Form::Binary => 128 + tensor.bytes().len(),
        Form::Shared => 128,
    };
    let mut out = Vec::with_capacity(128 + tensors.clone().map(size).sum::<usize>());
    out.push(b'{');
    if !id.is_empty() {
        out.extend_from_slice(br#""id":"#);
        write_string(&mut out, id);
        out.push(b',');
    }
    fields(&mut out);
    write_list(&mut out, b"[]", tensors.clone(), |out, (name, tensor, form)| {
        write_tensor(out, name, tensor, form).map_err(|error| error.in_tensor(role, name))
    })?;
    out.push(b'}');

    let mut json_length = None;
    for (_, tensor, _) in tensors.filter(|(_, _, form)| *form == Form::Binary) {
        json_length.get_or_insert(out.len());
        out.extend_from_slice(tensor.bytes());
    }
    Ok(Body { bytes: out, json_length })
}

fn write_tensor(out: &mut Vec<u8>, name: &str, tensor: &Tensor, form: Form) -> Result<()> {
    let write_size = |out: &mut Vec<u8>, size: usize| {
        out.extend_from_slice(itoa::Buffer::new().format(size).as_bytes());
        Ok(())
    };
    out.extend_from_slice(br#"{"name":"#);
    write_string(out, name);
    out.extend_from_slice(br#","datatype":""#);
    out.extend_from_slice(tensor.datatype().name().as_bytes());
    out.extend_from_slice(br#"","shape":"#);
    write_list(out, b"[]", tensor.shape().iter().copied(), write_size)?;
    // Triton's C++ client fails on `parameters` without a binary size, and on `data` that is not flat.
    match form {
        Form::Binary => {
            out.extend_from_slice(br#","parameters":{"binary_data_size":"#);
            write_size(out, tensor.bytes().len())?;
            out.push(b'}');
        }
        Form::Json => {
            out.extend_from_slice(br#","data":"#);
            ElementWriter::PLAIN.write(out, tensor, &[tensor.len()])?;
        }
        Form::Shared => {}
    }
    out.push(b'}');
    Ok(())
}
