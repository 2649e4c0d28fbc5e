//! The routes that take what a caller has, such as text, and give a finished answer.
//!
//! Each is a row of [`table::ROUTES`], and is served at the root and under `/models/NAME`.

mod answer;
mod info;
mod job;
mod pictures;
mod table;
mod text;
mod tokens;

use std::sync::Arc;

use axum::{
    extract::{Request, State},
    routing::{MethodFilter, get, on},
};
use job::TaskRoute;
pub use text::task_example;

use super::route::{Operation, Route, Target};
use crate::state::app::App;

pub fn routes() -> Vec<Route> {
    let health = Operation::get("A model's readiness, as in TEI", "Ready");
    let listing = Operation::get("List the models, as in OpenAI's API", "Models");
    let mut routes = vec![Route::new("/v1/models", get(info::models), listing)];
    routes.extend(Route::per_model("", "/health", get(info::model_health), health));
    let ping = Operation::get("A model's readiness, as in MLflow and SageMaker", "Ready");
    routes.extend(Route::per_model("", "/ping", get(info::model_health), ping));
    routes.extend(table::ROUTES.iter().flat_map(mount));
    routes
}

/// At the root, under a model's name, and under one of its versions.
fn mount(route: &'static TaskRoute) -> Vec<Route> {
    let is_get = route.operation.is_some_and(|operation| operation.request.is_none());
    let handler = on(
        if is_get { MethodFilter::GET } else { MethodFilter::POST },
        async move |State(app): State<Arc<App>>, target: Target, request: Request| {
            answer::answer(&app, route, &target, request).await
        },
    );
    let at = |path: String, operation| Route { path, handler: handler.clone(), operation };
    let (model, version) = ("/models/{model}", "/models/{model}/versions/{version}");
    let tail = route.path.trim_end_matches('/');
    let mut routes = vec![
        at(route.path.into(), route.operation),
        at(format!("{model}{tail}"), route.operation),
        at(format!("{version}{tail}"), None),
    ];
    if tail.is_empty() {
        routes.extend([model, version].map(|prefix| at(format!("{prefix}/"), None)));
    }
    routes
}
