//! The status page. Its files hold no data, so they need no key. The `status.json` that it polls does.

mod report;

use std::sync::Arc;

use axum::{extract::State, response::IntoResponse, routing::get};
use http::{
    Method,
    header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS},
};

use crate::{
    api::rest::{reply::Json, route::Route},
    base::offload::offload,
    state::app::App,
};

const SCRIPT: &str = "text/javascript; charset=utf-8";
const STYLE: &str = "text/css; charset=utf-8";
const FILES: [(&str, &str, &str); 14] = [
    ("/", "text/html; charset=utf-8", include_str!("page/index.html")),
    ("/status/style.css", STYLE, include_str!("page/style.css")),
    ("/status/request.css", STYLE, include_str!("page/request.css")),
    ("/status/main.js", SCRIPT, include_str!("page/main.js")),
    ("/status/model.js", SCRIPT, include_str!("page/model.js")),
    ("/status/version.js", SCRIPT, include_str!("page/version.js")),
    ("/status/steps.js", SCRIPT, include_str!("page/steps.js")),
    ("/status/charts.js", SCRIPT, include_str!("page/charts.js")),
    ("/status/request.js", SCRIPT, include_str!("page/request.js")),
    ("/status/tasks.js", SCRIPT, include_str!("page/tasks.js")),
    ("/status/reply.js", SCRIPT, include_str!("page/reply.js")),
    ("/status/json.js", SCRIPT, include_str!("page/json.js")),
    ("/status/format.js", SCRIPT, include_str!("page/format.js")),
    ("/status/dom.js", SCRIPT, include_str!("page/dom.js")),
];
/// The page shows names from models' files. If one were ever parsed as markup, this stops it from running.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; \
                      form-action 'none'; base-uri 'none'; frame-ancestors 'none'";

pub fn routes() -> Vec<Route> {
    let files = FILES.map(|(path, content_type, text)| {
        let headers = [
            (CONTENT_TYPE, content_type),
            (CONTENT_SECURITY_POLICY, POLICY),
            (X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (CACHE_CONTROL, "no-cache"),
        ];
        Route::hidden(path, get(async move || (headers, text)))
    });
    files.into_iter().chain([Route::hidden("/status.json", get(status))]).collect()
}

/// The method matters, since `POST /` runs a model.
pub fn is_page(method: &Method, path: &str) -> bool {
    method.is_safe() && FILES.iter().any(|(own, ..)| *own == path)
}

async fn status(State(app): State<Arc<App>>) -> impl IntoResponse {
    offload(app.likely_report_bytes(), || {
        ([(CACHE_CONTROL, "no-store")], Json(report::of(&app))).into_response()
    })
}
