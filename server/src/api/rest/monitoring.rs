//! Health checks and metrics. None of them waits behind inference.

use std::sync::Arc;

use axum::{
    extract::State,
    response::{IntoResponse, Response},
    routing::get,
};
use http::{HeaderValue, StatusCode, header::RETRY_AFTER};
use serde_json::{Value, json};

use super::{
    reply::{Json, reply},
    route::{Operation, Route},
};
use crate::{base::offload::offload, state::app::App};

pub fn routes() -> Vec<Route> {
    vec![
        Route::new("/v2/health/live", get(live), Operation::get("Liveness", "Live")),
        Route::new("/v2/health/ready", get(ready), Operation::get("Readiness", "Ready")),
        Route::new("/health", get(ready), Operation::get("Readiness, as in TEI", "Ready")),
        Route::new("/ping", get(ready), Operation::get("Readiness, as in MLflow and SageMaker", "Ready")),
        Route::new("/metrics", get(metrics), Operation::get("Prometheus metrics", "Metrics")),
    ]
}

pub fn metrics_at(path: &str) -> Route {
    Route::hidden(path, get(metrics))
}

async fn live(State(app): State<Arc<App>>) -> Response {
    let Some(fault) = app.fatal_fault() else { return Json(json!({ "live": true })).into_response() };
    let error = format!("{fault}; restart the server");
    (StatusCode::SERVICE_UNAVAILABLE, Json(json!({ "live": false, "error": error }))).into_response()
}

async fn ready(State(app): State<Arc<App>>) -> Response {
    // The protocol's prose calls this key `live`, and its clients read `ready`.
    readiness(app.is_ready(), json!({ "live": true }))
}

/// Clients look only at the status, so "not ready" is never a 200.
pub fn readiness(ready: bool, mut body: Value) -> Response {
    body["ready"] = ready.into();
    if ready {
        return Json(body).into_response();
    }
    body["error"] =
        "the server is loading its models or shutting down, or a model has failed; see /v2/repository/index"
            .into();
    (StatusCode::SERVICE_UNAVAILABLE, [(RETRY_AFTER, "1")], Json(body)).into_response()
}

async fn metrics(State(app): State<Arc<App>>) -> Response {
    let text = offload(app.likely_report_bytes(), || app.render_metrics());
    reply(HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8"), text)
}
