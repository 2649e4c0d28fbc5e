//! The Open Inference Protocol under `/v2`.

use std::{pin::pin, sync::Arc};

use axum::{
    extract::{Request, State},
    response::Response,
    routing::{get, post},
};
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use jitney_models::Model;
use jitney_protocol::{
    InferRequest, headers,
    oip::rest::{decode_headerless, decode_request, encode_request, encode_response, may_have_priority},
};
use serde_json::json;

use super::{
    monitoring::readiness,
    reply::{JSON, Json, json_of, reply},
    route::{Operation, Route, Target},
    shared_memory,
    upload::{Upload, decode_json, encoded_reply},
};
use crate::{
    base::{
        failure::{Cause, Failure},
        outcome::Protocol,
    },
    call::{describe, infer::RequestContext, model_config::triton_config},
    state::{app::App, served::ServedModel},
};

const BINARY: HeaderValue = HeaderValue::from_static("application/octet-stream");
const JSON_LENGTH: HeaderName = HeaderName::from_static(headers::JSON_LENGTH);

type Shared = State<Arc<App>>;

pub fn routes() -> Vec<Route> {
    let server = get(async |State(app): Shared| json_of(&describe::server(&app)));
    let all_statistics = get(statistics);
    let per_model = [
        ("/infer", post(infer), Operation::post("Run a model", "InferRequest", "InferResponse")),
        ("", get(metadata), Operation::get("A model's inputs and outputs", "ModelMetadata")),
        ("/ready", get(model_ready), Operation::get("A model's readiness", "Ready")),
        ("/config", get(config), Operation::get("A model's configuration, in Triton's form", "ModelConfig")),
        ("/stats", get(statistics), Operation::get("A model's statistics", "Statistics")),
        ("/example", get(example), Operation::get("A request that the model accepts", "InferRequest")),
    ];
    let others = [
        Route::new(
            "/v2",
            server.clone(),
            Operation::get("The server's version and extensions", "ServerMetadata"),
        ),
        Route::hidden("/v2/", server),
        Route::new(
            "/v2/models/stats",
            all_statistics,
            Operation::get("Every model's statistics", "Statistics"),
        ),
    ];
    let per_model = per_model
        .into_iter()
        .flat_map(|(tail, handler, operation)| Route::per_model("/v2", tail, handler, operation));
    per_model.chain(others).chain(shared_memory::routes()).collect()
}

async fn infer(State(app): Shared, target: Target, request: Request) -> Result<Response, Failure> {
    infer_on(&app, target.find(&app), Upload::new(request)).await
}

/// The model's name, if this is an inference call with no version and no escapes in its path.
pub fn plain_inference(request: &Request) -> Option<&str> {
    let name = request.uri().path().strip_prefix("/v2/models/")?.strip_suffix("/infer")?;
    let is_plain = !name.is_empty() && !name.bytes().any(|byte| matches!(byte, b'/' | b'%'));
    (is_plain && request.method() == Method::POST).then_some(name)
}

pub async fn infer_on(
    app: &App,
    found: Result<Arc<ServedModel>, Failure>,
    mut upload: Upload,
) -> Result<Response, Failure> {
    let served = found.inspect_err(|failure| app.count_unrouted(Protocol::Rest, failure))?;
    let decode = pin!(async {
        let mut lease = served.account.lease();
        let body = upload.read(app, &mut lease).await?;
        let json_length = json_length(&upload.headers)?;
        served
            .check_room()
            .or_else(|refusal| may_have_priority(&body, json_length).then_some(()).ok_or(refusal))?;
        let mut request = match json_length {
            Some(0) => decode_headerless(body, &served.model.signature().inputs)?,
            length => decode_json(app, length.unwrap_or(usize::MAX).min(body.len()), &mut lease, |limit| {
                decode_request(&body, length, limit)
            })?,
        };
        let destinations = app.read_shared(&mut request, &mut lease)?;
        Ok((request, lease, (upload.reply_coding(), destinations)))
    });
    let (mut response, batch) = served
        .infer_tensors(
            RequestContext::now(Protocol::Rest),
            decode,
            |response, lease, (coding, destinations)| {
                destinations.write(&response)?;
                let body = encode_response(&response)?;
                let mut response =
                    encoded_reply(body.json_length.map_or(JSON, |_| BINARY), body.bytes, coding, lease);
                if let Some(length) = body.json_length {
                    response.headers_mut().insert(JSON_LENGTH, length.into());
                }
                Ok(response)
            },
        )
        .await?;
    batch.write_headers(response.headers_mut());
    Ok(response)
}

fn json_length(headers: &HeaderMap) -> Result<Option<usize>, Failure> {
    let parse = |value: &HeaderValue| {
        let problem =
            || format!("Inference-Header-Content-Length must be a number of bytes, but got {value:?}");
        value
            .to_str()
            .ok()
            .and_then(|text| text.parse().ok())
            .ok_or_else(|| Failure::new(Cause::Invalid, problem()))
    };
    headers.get(JSON_LENGTH).map(parse).transpose()
}

async fn metadata(State(app): Shared, target: Target) -> Result<Json, Failure> {
    Ok(json_of(&describe::metadata(&app, &*target.find_to_describe(&app)?)))
}

async fn model_ready(State(app): Shared, target: Target) -> Result<Response, Failure> {
    let name = target.get("model");
    Ok(readiness(app.is_model_ready(name, target.get("version"))?, json!({ "name": name })))
}

async fn config(State(app): Shared, target: Target) -> Result<Json, Failure> {
    Ok(json_of(&triton_config(&app, &*target.find_to_describe(&app)?)))
}

async fn statistics(State(app): Shared, target: Target) -> Result<Json, Failure> {
    Ok(json_of(&describe::statistics(&app, target.get("model"), target.get("version"))?))
}

async fn example(State(app): Shared, target: Target) -> Result<Response, Failure> {
    let body = example_body(&target.find_to_describe(&app)?.model);
    let none = || {
        Failure::new(
            Cause::NotFound,
            "there is no example, since the model refused made-up inputs or has `sample_inputs`",
        )
    };
    Ok(reply(JSON, body.ok_or_else(none)?))
}

/// An example body that is short enough to paste into a shell, if there is one.
pub fn short_example_body(model: &Model) -> Option<String> {
    const LONGEST: usize = 600;
    let elements: usize = model.example()?.iter().map(|(_, tensor)| tensor.len()).sum();
    let body = (elements < LONGEST).then(|| example_body(model))?.filter(|body| body.len() <= LONGEST)?;
    String::from_utf8(body).ok()
}

fn example_body(model: &Model) -> Option<Vec<u8>> {
    let request = InferRequest { inputs: model.example()?, ..InferRequest::default() };
    Some(encode_request(&request, false).ok()?.bytes)
}
