//! What the server says about itself and its models. REST shows these same messages as JSON.

use std::sync::Arc;

use jitney_config::{Device, Origin};
use jitney_models::{self as models, Model, Problem, Status};
use jitney_protocol::{
    oip,
    pb::{
        inference::{
            ModelConfig, ModelDynamicBatching, ModelInstanceGroup, ModelMetadataResponse,
            ModelStatisticsResponse, ModelVersionPolicy, RepositoryIndexResponse, ServerMetadataResponse,
            model_instance_group::Kind,
            model_version_policy::{Latest, PolicyChoice, Specific},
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
    call::infer::Served,
    state::{
        app::{App, Phase},
        registry::Choice,
    },
};

const EXTENSIONS: [&str; 5] =
    ["binary_tensor_data", "classification", "model_configuration", "model_repository", "statistics"];

pub fn server() -> ServerMetadataResponse {
    let extensions = EXTENSIONS.map(Into::into).into();
    ServerMetadataResponse { name: "jitney".into(), version: env!("CARGO_PKG_VERSION").into(), extensions }
}

pub fn metadata(app: &App, served: &Served) -> ModelMetadataResponse {
    let (model, verdict) = (&served.model, served.model.verdict());
    let batching = [
        ("batching".to_owned(), format!("{} {}", model.name(), model.batching())),
        ("merge_requests".to_owned(), verdict.merges().to_string()),
        ("pad_variable_length_inputs".to_owned(), verdict.pads().to_string()),
    ];
    let classes = model
        .classes()
        .iter()
        .map(|(output, classes)| (format!("classes.{output}"), json!(classes).to_string()));
    let properties = batching.into_iter().chain(classes).collect();
    ModelMetadataResponse {
        properties,
        versions: app.registry().versions_of(model.name()).iter().map(i64::to_string).collect(),
        ..oip::metadata::encode_metadata(model.name(), &served.version, &served.view.signature)
    }
}

pub fn signature(model: &Model) -> Value {
    let spec = |it: &TensorSpec| json!({ "name": it.name, "datatype": it.datatype.name(), "shape": it.wire_shape() });
    let [inputs, optional_inputs, outputs] =
        [&model.signature().inputs, model.optional_inputs(), &model.signature().outputs]
            .map(|specs| specs.iter().map(spec).collect::<Value>());
    json!({ "inputs": inputs, "optional_inputs": optional_inputs, "outputs": outputs })
}

/// The model's `config.pbtxt`, completed as Triton would. Where a flag overrides the file, it shows what is in effect.
pub fn config(app: &App, served: &Served) -> ModelConfig {
    let model = &served.model;
    let mut config = served.view.config.clone();
    config.name = model.name().into();
    config.platform = oip::metadata::PLATFORM.into();
    config.backend = "onnxruntime".into();
    if config.default_model_filename.is_empty() {
        config.default_model_filename = "model.onnx".into();
    }
    config.version_policy = Some(version_policy(app, model, config.version_policy.take()));
    config.dynamic_batching = dynamic_batching(model, &config);
    config.instance_group = instance_groups(model, config.instance_group);
    let optimization = config.optimization.get_or_insert_default();
    // Triton always shows these two. Jitney has no pinned buffers.
    optimization.input_pinned_memory.get_or_insert_default();
    optimization.output_pinned_memory.get_or_insert_default();
    config
}

fn version_policy(app: &App, model: &Model, in_file: Option<ModelVersionPolicy>) -> ModelVersionPolicy {
    let choice = match (model.config().origins.of("version_policy"), in_file) {
        (None, _) => PolicyChoice::Latest(Latest { num_versions: 1 }),
        (Some(Origin::Line(..)), Some(policy)) => return policy,
        _ => PolicyChoice::Specific(Specific { versions: app.registry().versions_of(model.name()) }),
    };
    ModelVersionPolicy { policy_choice: Some(choice) }
}

fn dynamic_batching(model: &Model, config: &ModelConfig) -> Option<ModelDynamicBatching> {
    let declared = &model.config().declared;
    // Triton adds it only while it completes a file's tensors.
    let is_completed = declared.inputs.is_empty() || declared.outputs.is_empty();
    let is_added = is_completed && config.max_batch_size() > 1 && model.verdict().merges();
    let mut batching = config.dynamic_batching.clone().or(is_added.then(Default::default))?;
    batching.max_queue_delay_microseconds =
        model.settings().batch_timeout.unwrap_or_default().as_micros() as u64;
    if batching.preferred_batch_size.is_empty() && config.max_batch_size() > 0 {
        batching.preferred_batch_size.push(config.max_batch_size());
    }
    Some(batching)
}

/// The file's groups, or else one for the model's pool, with the devices that it really has.
fn instance_groups(model: &Model, mut groups: Vec<ModelInstanceGroup>) -> Vec<ModelInstanceGroup> {
    let placement = model.placement();
    let number =
        |device: &Device| if let Device::Cuda(number) = device { Some(i32::from(*number)) } else { None };
    let gpus: Vec<_> = placement.devices.iter().filter_map(number).collect();
    if groups.is_empty() {
        let count = placement.workers.div_ceil(placement.devices.len()) as i32;
        groups.push(ModelInstanceGroup { name: model.name().into(), count, ..Default::default() });
    }
    for (index, group) in groups.iter_mut().enumerate() {
        if group.name.is_empty() {
            group.name = format!("{}_{index}", model.name());
        }
        group.count = group.count.max(1);
        group.set_kind(if gpus.is_empty() { Kind::Cpu } else { Kind::Gpu });
        group.gpus.retain(|number| gpus.contains(number));
        if group.gpus.is_empty() {
            group.gpus.clone_from(&gpus);
        }
    }
    groups
}

/// Of every model if `name` is empty, and of every version if `version` is.
pub fn statistics(app: &App, name: &str, version: &str) -> Result<ModelStatisticsResponse, Failure> {
    let found = (!name.is_empty()).then(|| app.model(name, version)).transpose()?;
    let is_chosen = |it: &&Arc<Served>| {
        found.as_ref().is_none_or(|found| {
            it.model.name() == name && (version.is_empty() || it.version == found.version)
        })
    };
    let snapshot = |served: &Arc<Served>| served.statistics.snapshot(served.model.name(), &served.version);
    Ok(ModelStatisticsResponse {
        model_stats: app.registry().all().filter(is_chosen).map(snapshot).collect(),
    })
}

/// Every version that serves is on its way out once the server is.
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

pub fn tfs_status(app: &App, name: &str, choice: Choice<'_>) -> Result<GetModelStatusResponse, Failure> {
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
    let model_version_status = app.registry().statuses_of(name, choice)?.into_iter().map(entry).collect();
    Ok(GetModelStatusResponse { model_version_status })
}

pub fn tfs_model_spec(served: &Served, signature_name: &str) -> ModelSpec {
    let version_choice = Some(VersionChoice::Version(served.model.version()));
    ModelSpec { name: served.model.name().into(), version_choice, signature_name: signature_name.into() }
}

pub fn only_predict(method: &str) -> Failure {
    let problem = format!("{method} takes tf.Example records, which an ONNX model cannot read");
    Failure::new(Cause::Unsupported, format!("{problem}; use Predict with the model's input tensors"))
}
