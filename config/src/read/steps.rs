//! Reads a pipeline's `steps` and `outputs` from TOML.

use std::{collections::BTreeMap, ops::Range};

use serde::{Deserialize, de::IntoDeserializer};
use toml::{Spanned, de::DeValue};

use crate::{
    spec::{PipelineConfig, StepConfig, Version},
    value::{ConfigError, Origin},
};

type Value<'a> = Spanned<DeValue<'a>>;

/// Says where in the file a span is.
type Locate<'a> = &'a dyn Fn(Range<usize>) -> Origin;

pub(super) fn read(
    steps: &Value<'_>,
    outputs: Option<&Value<'_>>,
    locate: Locate<'_>,
) -> Result<PipelineConfig, ConfigError> {
    let origin = locate(steps.span());
    let Some(list) = steps.get_ref().as_array().filter(|list| !list.is_empty()) else {
        return Err(origin.error(r#"`steps` must list one or more models, such as ["tokenize", "bert"]"#));
    };
    let steps = list.iter().map(|step| read_step(step, locate)).collect::<Result<_, _>>()?;
    let listed = |outputs: &Value<'_>| {
        let problem = r#"`outputs` must list one or more tensors, such as ["label", "scores"]"#;
        let names = parse::<Vec<String>>(outputs).filter(|names| !names.is_empty());
        names.ok_or_else(|| locate(outputs.span()).error(problem))
    };
    let outputs = outputs.map(listed).transpose()?.unwrap_or_default();
    Ok(PipelineConfig { steps, outputs, is_ensemble: false, origin })
}

fn read_step(value: &Value<'_>, locate: Locate<'_>) -> Result<StepConfig, ConfigError> {
    let mut step = StepConfig::new(value.get_ref().as_str().unwrap_or_default(), locate(value.span()));
    let mut seen = Vec::new();
    for (key, value) in value.get_ref().as_table().into_iter().flatten() {
        let (name, origin) = (key.get_ref().to_lowercase(), locate(key.span()));
        if seen.contains(&name) {
            return Err(origin.error(format_args!("this step has `{name}` twice; remove one")));
        }
        let wrong = |expected: &str| origin.error(format_args!("a step's `{name}` must be {expected}"));
        let renames = || {
            let expected = r#"a table from the model's names to the pipeline's, such as { logits = "scores" }, with quotes around a name that has a dot"#;
            parse::<BTreeMap<String, String>>(value)
                .filter(|names| names.values().all(|name| !name.is_empty()))
                .ok_or_else(|| wrong(expected))
        };
        match name.as_str() {
            "model" => step.model = parse(value).ok_or_else(|| wrong("a model's name, in quotes"))?,
            "version" => {
                step.version = Some(version(value).ok_or_else(|| wrong("a version's number or label"))?)
            }
            "inputs" => step.inputs = renames()?,
            "outputs" => step.outputs = renames()?,
            _ => {
                return Err(origin.error(format_args!(
                    "a step has no `{}`; it may have `model`, `version`, `inputs` and `outputs`",
                    key.get_ref()
                )));
            }
        }
        seen.push(name);
    }
    if step.model.is_empty() {
        return Err(step.origin.error(r#"a step must name a model, as "bert" or { model = "bert" } does"#));
    }
    Ok(step)
}

fn version(value: &Value<'_>) -> Option<Version> {
    let text = parse::<i64>(value).map(|number| number.to_string()).or_else(|| parse(value))?;
    match text.trim().parse::<i64>() {
        Ok(number) => (number >= 0).then_some(Version::Number(number)),
        Err(_) => Some(Version::Label(text.trim().into())),
    }
}

fn parse<'a, T: Deserialize<'a>>(value: &Value<'a>) -> Option<T> {
    T::deserialize(value.clone().into_deserializer()).ok()
}
