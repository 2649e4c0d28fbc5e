//! A classifier's labels and activation, as the pipelines of `transformers` take them from a `config.json`.

use jitney_protocol::labels::{Activation, Labels};
use serde_json::Value;

/// How many labels the `config` states.
pub(super) fn count(config: &Value) -> Option<usize> {
    let listed = config["id2label"].as_object().map(|names| names.len());
    listed.or(config["num_labels"].as_u64().map(|count| count as usize))
}

/// The labels of an output with this many `columns`. An error follows "because".
pub(super) fn read(config: &Value, columns: usize) -> Result<Labels, String> {
    if let Some(count) = count(config).filter(|&count| count != columns) {
        return Err(format!("its config.json has {count} labels, but its output has {columns} scores"));
    }
    let name = |column: usize| match (&config["id2label"], &config["id2label"][column.to_string()]) {
        (Value::Null, _) => Ok(format!("LABEL_{column}")),
        (_, Value::Null) => Err(format!("the `id2label` of its config.json has no label {column}")),
        (_, Value::String(name)) => Ok(name.clone()),
        (_, other) => Ok(other.to_string()),
    };
    let activation = match (config["problem_type"].as_str(), columns) {
        (Some("regression"), _) => Activation::None,
        (Some("multi_label_classification"), _) | (_, 1) => Activation::Sigmoid,
        _ => Activation::Softmax,
    };
    Ok(Labels { names: (0..columns).map(name).collect::<Result<_, _>>()?, activation })
}
