//! The REST APIs. One table makes both the router and the OpenAPI document, so the two cannot drift apart.

mod monitoring;
mod oip;
mod openapi;
mod records;
pub mod reply;
mod repository;
pub mod route;
mod shared_memory;
mod tasks;
mod tfs;
mod upload;

use std::sync::Arc;

use axum::{Router, extract::Request, response::Response};
pub use monitoring::{metrics_at, routes as monitoring};
pub use oip::{infer_on, plain_inference, short_example_body};
use reply::Dialect;
use route::Route;
pub use tasks::task_example;
pub use upload::Upload;

use crate::{base::failure::Failure, state::app::App};

/// Every REST route but the status page's.
pub fn api() -> Vec<Route> {
    let tables = [
        monitoring(),
        oip::routes(),
        repository::routes(),
        tfs::routes(),
        tasks::routes(),
        records::routes(),
    ];
    let mut routes: Vec<_> = tables.into_iter().flatten().collect();
    routes.push(openapi::route(&routes));
    routes
}

pub fn router(routes: Vec<Route>) -> Router<Arc<App>> {
    routes.into_iter().fold(Router::new(), |router, route| router.route(&route.path, route.handler))
}

/// Answers at once, and discards the body in the background, so that a client that is still sending gets the reply.
pub fn refuse(failure: Failure, request: Request) -> Response {
    let dialect = Dialect::of(request.uri().path());
    drop(Upload::new(request));
    dialect.reply(failure)
}
