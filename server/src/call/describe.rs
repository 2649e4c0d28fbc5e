//! What the server says about itself and its models. REST shows these same messages as JSON.

use std::{sync::Arc, time::UNIX_EPOCH};

use jitney_models::{self as models, Model, Problem, Queued, Status, StepSummary};
use jitney_protocol::{
    oip,
    pb::{
        inference::{
            ModelMetadataResponse, ModelStatisticsResponse, RepositoryIndexResponse, ServerMetadataResponse,
            repository_index_response::ModelIndex,
        },
        tensorflow::serving::{
            GetModelStatusResponse, ModelSpec, ModelVersionStatus, StatusProto, model_spec::VersionChoice,
            model_version_status::State, status_proto::Code,
        },
    },
};
use jitney_tensor::TensorSpec;
use serde_json::{Value, json};

use crate::{
    base::failure::{Cause, Failure},
    state::{
        app::{App, Phase},
        registry::VersionSelector,
        served::ServedModel,
    },
};

const EXTENSIONS: [&str; 5] =
    ["binary_tensor_data", "classification", "model_configuration", "model_repository", "statistics"];

pub fn server(app: &App) -> ServerMetadataResponse {
    let shared_memory = app.config.shared_memory.then_some("system_shared_memory");
    let extensions = EXTENSIONS.into_iter().chain(shared_memory).map(Into::into).collect();
    ServerMetadataResponse { name: "jitney".into(), version: env!("CARGO_PKG_VERSION").into(), extensions }
}

pub fn metadata(app: &App, served: &ServedModel) -> ModelMetadataResponse {
    let model = &served.model;
    let mut batching = vec![("batching".to_owned(), format!("{} {}", model.name(), model.batching()))];
    if let Some(Queued { verdict, .. }) = model.queued() {
        batching.push(("merge_requests".to_owned(), verdict.merges().to_string()));
        batching.push(("pad_variable_length_inputs".to_owned(), verdict.pads().to_string()));
    }
    let classes = model
        .classes()
        .iter()
        .map(|(output, classes)| (format!("classes.{output}"), json!(classes).to_string()));
    let properties = batching.into_iter().chain(classes).collect();
    ModelMetadataResponse {
        properties,
        platform: platform(model).into(),
        versions: app.registry().versions_of(model.name()).iter().map(i64::to_string).collect(),
        ..oip::metadata::encode_metadata(model.name(), &served.version, &served.view.signature)
    }
}

/// In Triton's words.
pub fn platform(model: &Model) -> &'static str {
    match (model.queued(), model.config().source.python_file()) {
        (None, _) => "ensemble",
        (Some(_), Some(_)) => "python",
        (Some(_), None) => oip::metadata::PLATFORM,
    }
}

pub fn signature(model: &Model) -> Value {
    let spec = |it: &TensorSpec| json!({ "name": it.name, "datatype": it.datatype.name(), "shape": it.wire_shape() });
    let [inputs, optional_inputs, outputs] =
        [&model.signature().inputs, model.optional_inputs(), &model.signature().outputs]
            .map(|specs| specs.iter().map(spec).collect::<Value>());
    json!({ "inputs": inputs, "optional_inputs": optional_inputs, "outputs": outputs })
}

/// A pipeline's steps, each with the pipeline's names for the tensors that it takes and makes.
pub fn steps(model: &Model) -> Option<Value> {
    let step = |StepSummary { model, version, inputs, outputs }| {
        let [inputs, outputs] =
            [inputs, outputs].map(|pairs| pairs.iter().map(|&(_, name)| name).collect::<Value>());
        json!({ "model": model, "version": version, "inputs": inputs, "outputs": outputs })
    };
    Some(model.pipeline()?.steps().map(step).collect())
}

/// An empty `name` asks for every model, and an empty `version` for every version.
pub fn statistics(app: &App, name: &str, version: &str) -> Result<ModelStatisticsResponse, Failure> {
    let found = (!name.is_empty()).then(|| app.model(name, version)).transpose()?;
    let is_chosen = |it: &&Arc<ServedModel>| {
        found.as_ref().is_none_or(|found| {
            it.model.name() == name && (version.is_empty() || it.version == found.version)
        })
    };
    let snapshot =
        |served: &Arc<ServedModel>| served.statistics.snapshot(served.model.name(), &served.version);
    Ok(ModelStatisticsResponse {
        model_stats: app.registry().all().filter(is_chosen).map(snapshot).collect(),
    })
}

/// During shutdown, every serving version shows as retiring.
fn state_of(app: &App, status: &Status) -> models::State {
    let is_leaving = status.state == models::State::Serving && app.phase() >= Phase::Leaving;
    if is_leaving { models::State::Retiring } else { status.state }
}

pub fn index(app: &App, only_ready: bool) -> RepositoryIndexResponse {
    let entry = |status: &Status| {
        let (state, reason) = match state_of(app, status) {
            models::State::Loading => ("LOADING", ""),
            models::State::Serving => ("READY", ""),
            models::State::Retiring => ("UNLOADING", ""),
            models::State::Failed => ("UNAVAILABLE", ""),
            models::State::Unloaded => ("UNAVAILABLE", "unloaded"),
        };
        ModelIndex {
            name: status.name.clone(),
            version: status.version.map_or(String::new(), |version| version.to_string()),
            state: state.into(),
            reason: status.problem.as_ref().map_or(reason, Problem::for_callers).into(),
        }
    };
    let models =
        app.registry().statuses.iter().map(entry).filter(|it| !only_ready || it.state == "READY").collect();
    RepositoryIndexResponse { models }
}

pub fn openai_model(app: &App, name: &str) -> Value {
    let created = app.started.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
    json!({ "id": name, "object": "model", "created": created, "owned_by": "jitney" })
}

pub fn tfs_status(
    app: &App,
    name: &str,
    selector: VersionSelector<'_>,
) -> Result<GetModelStatusResponse, Failure> {
    let entry = |status: &Status| {
        let state = match state_of(app, status) {
            models::State::Loading => State::Loading,
            models::State::Serving => State::Available,
            models::State::Retiring => State::Unloading,
            models::State::Failed | models::State::Unloaded => State::End,
        };
        let failed = |problem: &Problem| StatusProto {
            error_code: Code::Unknown.into(),
            error_message: problem.for_callers().into(),
        };
        let outcome = status.problem.as_ref().map(failed).unwrap_or_default();
        ModelVersionStatus {
            version: status.version.unwrap_or(0),
            state: state.into(),
            status: Some(outcome),
        }
    };
    let model_version_status = app.registry().statuses_of(name, selector)?.into_iter().map(entry).collect();
    Ok(GetModelStatusResponse { model_version_status })
}

pub fn tfs_model_spec(served: &ServedModel, signature_name: &str) -> ModelSpec {
    let version_choice = Some(VersionChoice::Version(served.model.version()));
    ModelSpec { name: served.model.name().into(), version_choice, signature_name: signature_name.into() }
}

pub fn only_predict(method: &str) -> Failure {
    let problem = format!("{method} takes tf.Example records, which only TensorFlow can read");
    Failure::new(Cause::Unsupported, format!("{problem}; use Predict with the model's input tensors"))
}
