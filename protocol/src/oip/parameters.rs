//! The parameters of a request that REST and gRPC have in common.

use std::num::NonZeroUsize;

use serde_json::Value;

use crate::{
    error::{Error, Result, invalid},
    message::InferRequest,
};

pub(super) const BINARY_OUTPUTS: &str = "binary_data_output";
pub(super) const TIMEOUT: &str = "timeout";
pub(super) const PRIORITY: &str = "priority";
/// A request that sets any of these expects the server to keep state. Some clients always send them as 0 or false.
pub(super) const SEQUENCE: [&str; 3] = ["sequence_id", "sequence_start", "sequence_end"];

pub(super) fn no_sequences(parameter: &str) -> Error {
    invalid(format_args!(
        "`{parameter}` is not supported, since Jitney keeps no state between requests; send the state as an input"
    ))
}

/// Adds a parameter to the JSON object of custom ones, unless its name is one that Triton keeps for itself.
pub(super) fn add_custom(all: &mut Option<String>, name: &str, json: &str) {
    let is_reserved = [BINARY_OUTPUTS, TIMEOUT, PRIORITY].iter().chain(&SEQUENCE).any(|it| *it == name);
    if !is_reserved && !name.starts_with("triton_") {
        let all = all.get_or_insert_default();
        let separator = if all.pop().is_some() { "," } else { "{" };
        all.extend([separator, &Value::from(name).to_string(), ":", json, "}"]);
    }
}

/// The numeric parameters that are not at their default.
pub(super) fn numeric_parameters(request: &InferRequest) -> impl Iterator<Item = (&'static str, u64)> {
    [(TIMEOUT, request.timeout_micros), (PRIORITY, request.priority)]
        .into_iter()
        .filter(|(_, number)| *number > 0)
}

/// Triton's clients send a `classification` of 0 to mean none.
pub(super) fn class_count(count: i64) -> Result<Option<NonZeroUsize>> {
    let negative = |_| invalid(format_args!("`classification` must not be negative, but got {count}"));
    usize::try_from(count).map(NonZeroUsize::new).map_err(negative)
}
