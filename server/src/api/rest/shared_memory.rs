//! Triton's calls that register, list and unregister regions of shared memory.

use std::sync::Arc;

use axum::{
    extract::{Request, State},
    response::Response,
    routing::{get, post},
};
use jitney_protocol::pb::inference::SystemSharedMemoryRegisterRequest;
use serde::Deserialize;
use serde_json::json;

use super::{
    reply::{Json, json_of},
    route::{Route, Target},
    upload::Upload,
};
use crate::{
    base::failure::{Cause, Failure},
    call::shared_memory::no_cuda_regions,
    state::app::App,
};

type Shared = State<Arc<App>>;

pub fn routes() -> Vec<Route> {
    let mut routes = vec![
        Route::hidden("/v2/systemsharedmemory/region/{region}/register", post(register)),
        Route::hidden("/v2/cudasharedmemory/region/{region}/register", post(register_cuda)),
    ];
    for region in ["", "/region/{region}"] {
        routes.extend([
            Route::hidden(&format!("/v2/systemsharedmemory{region}/status"), get(status)),
            Route::hidden(&format!("/v2/systemsharedmemory{region}/unregister"), post(unregister)),
            Route::hidden(&format!("/v2/cudasharedmemory{region}/status"), get(async || Json(json!([])))),
            Route::hidden(&format!("/v2/cudasharedmemory{region}/unregister"), post(async || ())),
        ]);
    }
    routes
}

async fn register(State(app): Shared, target: Target, request: Request) -> Result<(), Failure> {
    #[derive(Deserialize)]
    struct Body {
        key: String,
        #[serde(default)]
        offset: u64,
        byte_size: u64,
    }
    let body = Upload::new(request).read(&app, &mut app.common_account.lease()).await?;
    let Body { key, offset, byte_size } = serde_json::from_slice(&body).map_err(|error| {
        let form = r#"{"key": "/NAME", "offset": N, "byte_size": N}"#;
        Failure::new(Cause::Invalid, format!("the body must be {form}: {error}"))
    })?;
    let name = target.get("region").into();
    app.regions.register(SystemSharedMemoryRegisterRequest { name, key, offset, byte_size })
}

async fn register_cuda(request: Request) -> Result<Response, Failure> {
    drop(Upload::new(request));
    Err(no_cuda_regions())
}

async fn status(State(app): Shared, target: Target) -> Json {
    Json(app.regions.statuses(target.get("region")).iter().map(|status| json_of(status).0).collect())
}

async fn unregister(State(app): Shared, target: Target) {
    app.regions.unregister(target.get("region"));
}
