//! TF Serving's `PredictionService` and `ModelService`.

use std::{pin::pin, sync::Arc};

use axum::{Router, response::Response, routing::post};
use jitney_protocol::{
    pb::tensorflow::serving::{model_spec::VersionChoice, *},
    tfs::{
        SIGNATURE_NAME, check_signature_name,
        grpc::{claimed_elements, decode_request, encode_response},
        metadata,
    },
};

use super::{
    call::{Call, GrpcError, reply, service_routes, unary, unsupported},
    framing::frame,
};
use crate::{
    base::{
        failure::{Cause, Failure},
        offload::offload,
        outcome::Protocol,
    },
    call::{describe, infer::RequestContext},
    state::{app::App, registry::VersionSelector, served::ServedModel},
};

pub const PREDICTION_SERVICE: &str = "tensorflow.serving.PredictionService";
pub const MODEL_SERVICE: &str = "tensorflow.serving.ModelService";

pub fn router() -> Router<Arc<App>> {
    let refused = ["Classify", "Regress", "MultiInference"]
        .map(|method| (method, unsupported(describe::only_predict(method))));
    let prediction = [("Predict", post(predict)), ("GetModelMetadata", unary(model_metadata))];
    let model = [
        ("GetModelStatus", unary(model_status)),
        (
            "HandleReloadConfigRequest",
            unsupported(Failure::new(
                Cause::Unsupported,
                "a call cannot bring a configuration; change its file, and send SIGHUP",
            )),
        ),
    ];
    service_routes(PREDICTION_SERVICE, prediction.into_iter().chain(refused))
        .merge(service_routes(MODEL_SERVICE, model))
}

fn parse(spec: Option<&ModelSpec>) -> Result<(&str, VersionSelector<'_>), Failure> {
    let spec = spec.filter(|spec| !spec.name.is_empty());
    let spec = spec.ok_or_else(|| Failure::new(Cause::Invalid, "the request has no `model_spec.name`"))?;
    let selector = match &spec.version_choice {
        None => VersionSelector::Latest,
        Some(VersionChoice::Version(version)) => VersionSelector::Number(*version),
        Some(VersionChoice::VersionLabel(label)) => VersionSelector::Label(label),
    };
    Ok((&spec.name, selector))
}

fn find(app: &App, spec: Option<&ModelSpec>) -> Result<Arc<ServedModel>, Failure> {
    parse(spec).and_then(|(name, selector)| app.registry().find(name, selector))
}

async fn predict(mut call: Call) -> Result<Response, GrpcError> {
    let context = RequestContext { deadline: call.deadline, ..RequestContext::now(Protocol::TfsGrpc) };
    let message = call.only_message::<PredictRequest>().await;
    let (app, limit) = (&*call.app, call.app.max_request_size());
    let found =
        message.and_then(|(message, lease)| Ok((find(app, message.model_spec.as_ref())?, message, lease)));
    let (served, message, lease) =
        found.inspect_err(|failure| app.count_unrouted(Protocol::TfsGrpc, failure))?;
    let decode = pin!(async {
        served.check_room()?;
        message.model_spec.iter().try_for_each(|spec| check_signature_name(&spec.signature_name))?;
        // One value may stand for a whole tensor, so the shapes are the only bound.
        let (elements, mut lease) = (claimed_elements(&message), lease.move_to(&served.account)?);
        let decode = || offload(elements, || decode_request(message, limit));
        let request = lease.reserve_during(limit.min(elements.saturating_mul(8)), decode)?;
        Ok((request, lease, describe::tfs_model_spec(&served, SIGNATURE_NAME)))
    });
    let (framed, batch) = served
        .infer_tensors(context, decode, |response, lease, spec| {
            Ok(lease.attach_to_reply(frame(&encode_response(spec, response)?, call.coding)?))
        })
        .await?;
    let mut response = reply(framed, call.coding);
    batch.write_headers(response.headers_mut());
    Ok(response)
}

fn model_metadata(app: &App, request: GetModelMetadataRequest) -> Result<GetModelMetadataResponse, Failure> {
    let (name, selector) = parse(request.model_spec.as_ref())?;
    let served = app.registry().find(name, selector.steady())?;
    if request.metadata_field.is_empty()
        || request.metadata_field.iter().any(|field| field != metadata::FIELD)
    {
        return Err(Failure::new(Cause::Invalid, format!("`metadata_field` must be `{}`", metadata::FIELD)));
    }
    Ok(metadata::encode(describe::tfs_model_spec(&served, ""), served.model.signature()))
}

fn model_status(app: &App, request: GetModelStatusRequest) -> Result<GetModelStatusResponse, Failure> {
    parse(request.model_spec.as_ref()).and_then(|(name, selector)| describe::tfs_status(app, name, selector))
}
