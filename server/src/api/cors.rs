//! Lets the web pages in `cors_origins` call the server.

use std::{convert::Infallible, time::Duration};

use axum::{extract::Request, response::Response};
use futures_util::FutureExt;
use http::Method;
use tower::{Layer, ServiceExt, service_fn};
use tower_http::cors::{AllowHeaders, AllowOrigin, Any, CorsLayer};

/// How long a browser may go without asking again before each call.
const PREFLIGHT_LIFETIME: Duration = Duration::from_secs(600);

pub struct Cors(CorsLayer);

impl Cors {
    /// `None` if there are no `origins`.
    pub fn new(origins: &[String]) -> Option<Self> {
        let allowed = match origins {
            [] => return None,
            _ if origins.iter().any(|origin| origin == "*") => AllowOrigin::any(),
            _ => AllowOrigin::list(origins.iter().map(|origin| origin.parse().expect("an origin is ASCII"))),
        };
        let layer = CorsLayer::new()
            .allow_origin(allowed)
            .allow_methods([Method::GET, Method::POST])
            // A wildcard here would not cover `Authorization`.
            .allow_headers(AllowHeaders::mirror_request())
            .expose_headers(Any)
            .max_age(PREFLIGHT_LIFETIME);
        Some(Self(layer))
    }

    /// A preflight has no key, and a page must be able to read a refusal, so `answer` includes the check of keys.
    pub async fn around<Answer: Future<Output = Response>>(
        &self,
        request: Request,
        answer: impl Fn(Request) -> Answer,
    ) -> Response {
        let service = service_fn(|request| answer(request).map(Ok::<_, Infallible>));
        let Ok(response) = self.0.layer(service).oneshot(request).await;
        response
    }
}
