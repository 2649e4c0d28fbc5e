//! `grpc.health.v1.Health`, which reports readiness for the server, each of its services and each model.

use std::{future::ready, sync::Arc};

use axum::{Router, response::Response, routing::post};
use futures_util::{StreamExt, stream};
use prost::Message;
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse, health_check_response::ServingStatus};

use super::{
    call::{Call, GrpcError, reply, reply_stream, service_routes},
    framing::frame,
    oip, tfs,
};
use crate::{
    base::failure::{Cause, Failure},
    state::app::{App, Phase},
};

pub fn router() -> Router<Arc<App>> {
    service_routes("grpc.health.v1.Health", [("Check", post(check)), ("Watch", post(watch))])
}

fn status(app: &App, service: &str, phase: Phase) -> ServingStatus {
    let is_service = ["", oip::SERVICE, tfs::PREDICTION_SERVICE, tfs::MODEL_SERVICE].contains(&service);
    match if is_service {
        Ok(phase == Phase::Ready && app.is_ready())
    } else {
        app.is_model_ready(service, "")
    } {
        Ok(true) => ServingStatus::Serving,
        Ok(false) => ServingStatus::NotServing,
        Err(_) if app.registry().statuses.iter().any(|it| it.name == service) => ServingStatus::NotServing,
        Err(_) => ServingStatus::ServiceUnknown,
    }
}

async fn service_name(call: &mut Call) -> Result<String, Failure> {
    let request = HealthCheckRequest::decode(call.only_bytes().await?.0);
    request.map(|request| request.service).map_err(|error| Failure::new(Cause::Invalid, error.to_string()))
}

async fn check(mut call: Call) -> Result<Response, GrpcError> {
    let service = service_name(&mut call).await?;
    let phase = call.app.phase();
    match status(&call.app, &service, phase) {
        ServingStatus::ServiceUnknown => {
            Err(Failure::new(Cause::NotFound, format!("there is no service or model `{service}`")).into())
        }
        status => Ok(reply(frame(&HealthCheckResponse { status: status.into() }, None)?, None)),
    }
}

/// Sends the status, and then each change. The stream ends at a shutdown, which would otherwise wait for it.
async fn watch(mut call: Call) -> Result<Response, GrpcError> {
    let service = service_name(&mut call).await?;
    let (app, mut last_sent) = (call.app, None);
    let mut changes = app.watch_phase();
    changes.mark_changed();
    let phases = stream::unfold(Some(changes), |changes| async {
        let mut changes = changes?;
        changes.changed().await.ok()?;
        let phase = *changes.borrow_and_update();
        Some((phase, (phase != Phase::Draining).then_some(changes)))
    });
    let updates = phases.filter_map(move |phase| {
        let status = status(&app, &service, phase);
        let is_new = last_sent.replace(status) != Some(status);
        let update = is_new.then(|| frame(&HealthCheckResponse { status: status.into() }, None));
        ready(update.and_then(Result::ok).map(Into::into))
    });
    Ok(reply_stream(updates, None, || Some(Failure::draining())))
}
