//! The settings that hold tensors. They get their types here, from the model's signature.

use std::fs;

use jitney_config::{ConfigError, Constants, SampleInputs};
use jitney_protocol::{Error, json::decode_tensor, recorded};
use jitney_tensor::{DataType, Signature, Tensor, TensorSpec, numbers};

use super::Binding;

/// `signature` has every input that the model takes.
pub(crate) fn captured_inputs(
    signature: &Signature,
    given: Option<&Constants>,
) -> Result<Vec<(String, Tensor)>, ConfigError> {
    decode_each("captured_inputs", signature, given, |spec, mut tensor| {
        if tensor.shape().is_empty() {
            // Exporters often declare a single number as `[1]`.
            tensor = tensor.reshape(&vec![1; spec.dims().len()])?;
        }
        spec.check(&tensor)?;
        Ok(tensor)
    })
}

/// A scalar for each input. It is zero, or the empty string, unless it is given.
pub(crate) fn pad_values(
    signature: &Signature,
    given: Option<&Constants>,
) -> Result<Vec<Tensor>, ConfigError> {
    let given = decode_each("pad_values", signature, given, |_, tensor| Ok(tensor.reshape(&[])?))?;
    let value = |spec: &TensorSpec| match (given.iter().find(|(name, _)| *name == spec.name), spec.datatype) {
        (Some((_, value)), _) => Ok(value.clone()),
        (None, DataType::String) => Tensor::from_strings(&[], [""]),
        (None, datatype) => numbers::from_f64(datatype, &[], [0.0].into_iter()),
    };
    Ok(signature.inputs.iter().map(|spec| value(spec).expect("a scalar has one element")).collect())
}

fn decode_each(
    setting: &str,
    signature: &Signature,
    given: Option<&Constants>,
    fit: impl Fn(&TensorSpec, Tensor) -> Result<Tensor, Error>,
) -> Result<Vec<(String, Tensor)>, ConfigError> {
    let Some(Constants { values, origin }) = given else { return Ok(Vec::new()) };
    let decode = |name: &str, json: &str| {
        let spec = &signature.inputs[signature.input_index(name)?];
        fit(spec, decode_tensor(json.as_bytes(), spec.datatype)?)
    };
    let named = values.iter().map(|(name, json)| match decode(name, json) {
        Ok(tensor) => Ok((name.clone(), tensor)),
        Err(error) => Err(origin.error(format_args!("`{setting}` `{name}`: {error}"))),
    });
    named.collect()
}

/// Each sample's required inputs, in order. The first must run, since every verdict builds on it.
pub(crate) fn sample_inputs(
    binding: &Binding,
    given: Option<&SampleInputs>,
) -> Result<Vec<Vec<Tensor>>, ConfigError> {
    let Some(SampleInputs { path, origin }) = given else { return Ok(Vec::new()) };
    let mistake = |place: &str, problem: &dyn std::fmt::Display| {
        origin.error(format_args!("`sample_inputs` {}{place}: {problem}", path.display()))
    };
    let text = fs::read_to_string(path).map_err(|error| mistake("", &error))?;
    let (all, required) = (binding.full_signature(), &binding.signature().inputs);
    let decode = |body: &str| -> Result<Vec<Tensor>, Error> {
        Ok(binding.bind(recorded::decode(body, &all.inputs, required, usize::MAX)?.inputs)?.0)
    };
    let samples = recorded::split(&text)
        .map(|(line, body)| decode(body).map_err(|error| mistake(&format!(", line {line}"), &error)));
    let samples: Vec<_> = samples.collect::<Result<_, _>>()?;
    let first = samples
        .first()
        .ok_or_else(|| mistake("", &"it has no requests; write one JSON request body per line"))?;
    binding
        .call(first)
        .map_err(|error| mistake("", &format_args!("the model fails on the first request: {error}")))?;
    Ok(samples)
}
