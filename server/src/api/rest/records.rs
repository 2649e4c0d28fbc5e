//! `/invocations`, as MLflow's scoring server and SageMaker have it.

use std::{pin::pin, sync::Arc};

use axum::{
    extract::{Request, State},
    response::Response,
    routing::post,
};
use http::header::CONTENT_TYPE;
use jitney_protocol::records::{Schema, decode_request, encode_response};

use super::{
    reply::JSON,
    route::{Operation, Route, Target},
    upload::{Upload, decode_json, encoded_reply},
};
use crate::{
    base::{
        failure::{Cause, Failure},
        outcome::{MODEL_VERSION, Protocol},
    },
    call::infer::RequestContext,
    state::{app::App, served::ServedModel},
};

/// How SageMaker names one of an endpoint's models.
const TARGET_MODEL: &str = "x-amzn-sagemaker-target-model";

pub fn routes() -> Vec<Route> {
    let scoring = Operation::post("Run a model on records, as in MLflow", "RecordsRequest", "Predictions");
    let mut routes = vec![Route::new("/invocations", post(invoke), scoring)];
    routes.extend(Route::per_model("", "/invocations", post(invoke), scoring));
    routes
}

async fn invoke(State(app): State<Arc<App>>, target: Target, request: Request) -> Result<Response, Failure> {
    let (context, mut upload) = (RequestContext::now(Protocol::Records), Upload::new(request));
    let name = Some(target.get("model")).filter(|name| !name.is_empty());
    let served = find(&app, name.unwrap_or(header(&upload, TARGET_MODEL)), target.get("version"))
        .inspect_err(|failure| app.count_unrouted(Protocol::Records, failure))?;

    let model = &served.model;
    let schema = Schema::new(model.signature(), model.full_signature(), &model.config().columns);
    let decode = pin!(async {
        served.check_room()?;
        let mut lease = served.account.lease();
        let body = upload.read(&app, &mut lease).await?;
        let content_type = header(&upload, CONTENT_TYPE.as_str());
        // An empty cell of one byte can become eight, and joining the columns copies them.
        let (request, form) = decode_json(&app, 4 * body.len(), &mut lease, |limit| {
            decode_request(&body, content_type, schema, limit)
        })?;
        Ok((request, lease, (form, upload.reply_coding())))
    });
    let (mut response, batch) = served
        .infer_tensors(context, decode, |response, lease, (form, coding)| {
            Ok(encoded_reply(JSON, encode_response(&response, form)?, coding, lease))
        })
        .await?;
    batch.write_headers(response.headers_mut());
    response.headers_mut().insert(MODEL_VERSION, model.version().into());
    Ok(response)
}

/// Empty if there is none.
fn header<'a>(upload: &'a Upload, name: &str) -> &'a str {
    upload.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

/// Any model takes records, so a request that names none needs there to be just one.
fn find(app: &App, name: &str, version: &str) -> Result<Arc<ServedModel>, Failure> {
    if !name.is_empty() {
        return app.model(name, version);
    }
    let registry = app.registry();
    match Vec::from_iter(registry.models.keys())[..] {
        _ if !registry.has_tried_all => Err(Failure::loading()),
        [only] => app.model(only, ""),
        ref names => {
            let problem = format!(
                "the request names no model; post to /models/NAME/invocations, with one of {names:?}"
            );
            Err(Failure::new(Cause::Invalid, problem))
        }
    }
}
