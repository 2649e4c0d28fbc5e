//! The bodies of `POST /invocations`, as MLflow's scoring server and SageMaker have them: a table in JSON or CSV.
//!
//! # Invariants
//! - A named column reaches the input of that name, or its place in the `columns` setting. The order in which named
//!   columns come never matters.
//! - Values without names are taken in their order only by a model that has one input.
//! - An error about a value names its row, counted from 0, and its column.

mod cell;
mod csv;
mod json;
mod schema;
mod table;

pub use schema::Schema;

use crate::{
    budget::check_strings,
    error::{Result, invalid},
    message::{InferRequest, InferResponse},
    tfs::rest::{Form, encode_predictions},
};

/// `content_type` is empty if the request has none. The reply takes the form that comes back.
pub fn decode_request(
    body: &[u8],
    content_type: &str,
    schema: Schema<'_>,
    limit: usize,
) -> Result<(InferRequest, Form)> {
    let content_type = content_type.to_ascii_lowercase();
    let media_type = content_type.split(';').next().unwrap_or_default().trim();
    let parameter = |name: &str| {
        let mut pairs = content_type.split(';').filter_map(|pair| pair.split_once('='));
        pairs.find(|(key, _)| key.trim() == name).map(|(_, value)| value.trim().trim_matches('"'))
    };
    if let Some(charset) = parameter("charset").filter(|it| !["utf-8", "utf8", "us-ascii"].contains(it)) {
        return Err(invalid(format_args!("the body's charset is `{charset:.40}`; send UTF-8")));
    }

    let starts_as_json = matches!(crate::json::Reader::new(body).peek(), Some(b'{' | b'['));
    let (inputs, form) = match media_type {
        "text/csv" => (csv::decode(body, parameter("header"), schema, limit)?, Form::Row),
        _ if starts_as_json || media_type.ends_with("json") => json::decode(body, schema, limit)?,
        _ => return Err(invalid("send a JSON object, or CSV with `Content-Type: text/csv`")),
    };
    check_strings(&inputs, limit)?;
    Ok((InferRequest { inputs, ..InferRequest::default() }, form))
}

/// Outputs that do not share their rows cannot make a record for each, so they are written whole.
pub fn encode_response(response: &InferResponse<'_>, form: Form) -> Result<Vec<u8>> {
    let mut rows = response.outputs.iter().map(|output| output.tensor.rows());
    let share_rows = rows.next().is_some_and(|first| first.is_some() && rows.all(|other| other == first));
    encode_predictions(response, if share_rows { form } else { Form::Columnar })
}
