//! The model that a path names.

use std::sync::Arc;

use axum::extract::{FromRequestParts, RawPathParams};
use http::request::Parts;

use crate::{
    base::failure::{Cause, Failure},
    call::infer::Served,
    state::app::App,
};

pub struct Target(RawPathParams);

impl Target {
    /// Empty if the route has no such parameter.
    pub fn get(&self, parameter: &str) -> &str {
        self.0.iter().find_map(|(name, value)| (name == parameter).then_some(value)).unwrap_or_default()
    }

    pub fn find(&self, app: &App) -> Result<Arc<Served>, Failure> {
        app.model(self.get("model"), self.get("version"))
    }
}

impl<S: Send + Sync> FromRequestParts<S> for Target {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Failure> {
        let parameters = RawPathParams::from_request_parts(parts, state).await;
        parameters.map(Self).map_err(|rejection| Failure::new(Cause::Invalid, rejection.body_text()))
    }
}
