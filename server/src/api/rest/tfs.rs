//! TF Serving's API under `/v1/models`.

use std::{pin::pin, sync::Arc};

use axum::{
    extract::{Request, State},
    response::Response,
    routing::{get, post},
};
use http::{HeaderMap, header::USER_AGENT};
use jitney_protocol::{
    pb::{Int64, to_json},
    tfs::{
        metadata,
        rest::{decode_request, encode_response},
    },
};

use super::{
    reply::{JSON, Json},
    route::{Operation, Route, Target},
    upload::{Upload, decode_json, encoded_reply},
};
use crate::{
    base::{
        failure::{Cause, Failure},
        outcome::{MODEL_VERSION, Protocol},
    },
    call::{describe, infer::RequestContext, task::served_name},
    state::{app::App, registry::VersionSelector, served::ServedModel},
};

pub fn routes() -> Vec<Route> {
    let predicting = Operation::post("Run a model, as in TF Serving", "PredictRequest", "PredictResponse");
    let per_model = [
        ("", post(predict), predicting.with_verb(":predict")),
        ("", get(status), Operation::get("A model's status, as in TF Serving", "ModelStatus")),
        (
            "/metadata",
            get(signature),
            Operation::get("A model's signature, as in TF Serving", "SignatureMetadata"),
        ),
    ];
    let routes = per_model.into_iter().flat_map(|(tail, handler, operation)| {
        let labelled =
            Route::hidden(&format!("/v1/models/{{model}}/labels/{{label}}{tail}"), handler.clone());
        Route::per_model("/v1", tail, handler, operation).into_iter().chain([labelled])
    });
    routes.collect()
}

fn find(app: &App, target: &Target, verb: Option<&str>) -> Result<Arc<ServedModel>, Failure> {
    let (name, selector) = parse(target, verb)?;
    app.registry().find(name, if verb.is_some() { selector } else { selector.steady() })
}

/// Checks that the path ends in `verb`. A router cannot match part of a segment.
fn parse<'a>(target: &'a Target, verb: Option<&str>) -> Result<(&'a str, VersionSelector<'a>), Failure> {
    let mut parts @ [_, _, _] = ["model", "version", "label"].map(|parameter| target.get(parameter));
    let last = parts.iter_mut().rfind(|part| !part.is_empty()).expect("the router matches no empty segment");
    let given = last.rsplit_once(':').filter(|(_, verb)| ["predict", "classify", "regress"].contains(verb));
    let invalid = |message: &str| Err(Failure::new(Cause::Invalid, message));
    match (given, verb) {
        (Some((head, given)), Some(verb)) if given == verb => *last = head,
        (Some((_, other)), Some(_)) => return Err(describe::only_predict(&format!("`:{other}`"))),
        (Some(_), None) => return invalid("a path that ends in a verb such as `:predict` takes POST"),
        (None, Some(_)) => return invalid("POST needs a path that ends in `:predict`"),
        (None, None) => {}
    }

    let [name, version, label] = parts;
    let selector = match version.parse() {
        _ if !target.get("label").is_empty() => VersionSelector::Label(label),
        _ if target.get("version").is_empty() => VersionSelector::Latest,
        Ok(number @ 0..) => VersionSelector::Number(number),
        _ => VersionSelector::Label(version),
    };
    Ok((name, selector))
}

async fn predict(State(app): State<Arc<App>>, target: Target, request: Request) -> Result<Response, Failure> {
    let mut upload = Upload::new(request);
    let served = find(&app, &target, Some("predict"))
        .inspect_err(|failure| app.count_unrouted(Protocol::TfsRest, failure))?;
    let model = &served.model;
    let decode = pin!(async {
        served.check_room()?;
        let mut lease = served.account.lease();
        let body = upload.read(&app, &mut lease).await?;
        let (all, required) = (&model.full_signature().inputs, &model.signature().inputs);
        let (request, form) =
            decode_json(&app, body.len(), &mut lease, |limit| decode_request(&body, all, required, limit))?;
        Ok((request, lease, (form, upload.reply_coding())))
    });
    let (mut response, batch) = served
        .infer_tensors(RequestContext::now(Protocol::TfsRest), decode, |response, lease, (form, coding)| {
            Ok(encoded_reply(JSON, encode_response(&response, form)?, coding, lease))
        })
        .await?;
    batch.write_headers(response.headers_mut());
    response.headers_mut().insert(MODEL_VERSION, model.version().into());
    Ok(response)
}

/// OpenAI's API has this path too. Protobuf's JSON parser refuses unknown fields, so OpenAI's are added only for a
/// model that has a task, or for OpenAI's own clients.
async fn status(State(app): State<Arc<App>>, target: Target, headers: HeaderMap) -> Result<Json, Failure> {
    let (registry, (asked_for, selector)) = (app.registry(), parse(&target, None)?);
    let name = served_name(&registry, asked_for);
    let status = to_json(&describe::tfs_status(&app, name, selector)?, Int64::String);
    let has_task =
        registry.one_of_each().any(|served| served.model.name() == name && served.model.task().is_some());
    let agent = headers.get(USER_AGENT).and_then(|agent| agent.to_str().ok()).unwrap_or_default();
    if selector != VersionSelector::Latest || !(has_task || agent.contains("OpenAI")) {
        return Ok(Json(status));
    }
    let mut both = describe::openai_model(&app, asked_for);
    both["model_version_status"] = status["model_version_status"].clone();
    Ok(Json(both))
}

async fn signature(State(app): State<Arc<App>>, target: Target) -> Result<Json, Failure> {
    let served = find(&app, &target, None)?;
    Ok(Json(metadata::encode_json(&describe::tfs_model_spec(&served, ""), served.model.signature())))
}
