//! Triton's model repository extension.

use std::{collections::BTreeMap, sync::Arc};

use axum::{
    extract::{Request, State},
    routing::post,
};
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};

use super::{
    reply::{Json, json_of},
    route::{Operation, Route, Target},
    upload::Upload,
};
use crate::{
    base::failure::{Cause, Failure},
    call::describe,
    state::app::App,
};

pub fn routes() -> Vec<Route> {
    let control = [("load", true), ("unload", false)].map(|(verb, is_wanted)| {
        let handler =
            post(async move |app, target, request| load_or_unload(app, target, request, is_wanted).await);
        Route::hidden(&format!("/v2/repository/models/{{model}}/{verb}"), handler)
    });
    let listing = Operation::post("List the models", "IndexRequest", "Index");
    control.into_iter().chain([Route::new("/v2/repository/index", post(index), listing)]).collect()
}

async fn index(State(app): State<Arc<App>>, request: Request) -> Result<Json, Failure> {
    #[derive(Deserialize)]
    struct Filter {
        ready: Option<bool>,
    }
    let filter: Filter = optional_body(&app, request, r#"{"ready": bool}"#).await?;
    Ok(Json(json_of(&describe::index(&app, filter.ready == Some(true))).0["models"].take()))
}

async fn load_or_unload(
    State(app): State<Arc<App>>,
    target: Target,
    request: Request,
    is_wanted: bool,
) -> Result<(), Failure> {
    #[derive(Deserialize)]
    struct Call {
        #[serde(default)]
        parameters: BTreeMap<String, IgnoredAny>,
    }
    let call: Call = optional_body(&app, request, r#"{"parameters": {...}}"#).await?;
    app.commands.load_or_unload(target.get("model"), is_wanted, call.parameters.keys()).await
}

async fn optional_body<T: DeserializeOwned>(app: &App, request: Request, form: &str) -> Result<T, Failure> {
    let body = Upload::new(request).read(app, &mut app.common_account.lease()).await?;
    serde_json::from_slice(if body.is_empty() { b"{}" } else { &body })
        .map_err(|error| Failure::new(Cause::Invalid, format!("the body must be empty or {form}: {error}")))
}
