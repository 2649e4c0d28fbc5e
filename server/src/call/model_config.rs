//! A model's configuration in Triton's form.

use jitney_config::Origin;
use jitney_models::{Model, Pipeline, Queued, StepSummary};
use jitney_protocol::pb::inference::{
    ModelConfig, ModelDynamicBatching, ModelEnsembling, ModelVersionPolicy,
    model_ensembling::Step,
    model_version_policy::{Latest, PolicyChoice, Specific},
};

use super::describe;
use crate::state::{app::App, served::ServedModel};

/// The model's `config.pbtxt`, completed as Triton would. Where a flag overrides the file, it shows what is in effect.
pub fn triton_config(app: &App, served: &ServedModel) -> ModelConfig {
    let model = &served.model;
    let mut config = served.view.config.clone();
    config.name = model.name().into();
    config.platform = describe::platform(model).into();
    config.version_policy = Some(version_policy(app, model, config.version_policy.take()));
    config.ensemble_scheduling = config.ensemble_scheduling.take().or_else(|| model.pipeline().map(ensemble));
    let Some(queued) = model.queued() else { return config };
    let is_python = model.config().source.python_file().is_some();
    let (backend, file) = if is_python { ("python", "model.py") } else { ("onnxruntime", "model.onnx") };
    config.backend = backend.into();
    if is_python {
        // Triton names that platform in the metadata, but not here.
        config.platform.clear();
    }
    if config.default_model_filename.is_empty() {
        config.default_model_filename = file.into();
    }
    config.dynamic_batching = dynamic_batching(model, queued, &config);
    config.instance_group = queued.placement.instance_groups(model.name(), config.instance_group);
    let optimization = config.optimization.get_or_insert_default();
    // Triton always shows these two. Jitney has no pinned buffers.
    optimization.input_pinned_memory.get_or_insert_default();
    optimization.output_pinned_memory.get_or_insert_default();
    config
}

/// `perf_analyzer` reads this to find the steps' statistics.
fn ensemble(pipeline: &Pipeline) -> ModelEnsembling {
    let step = |StepSummary { model, version, inputs, outputs }| {
        let [input_map, output_map] = [inputs, outputs]
            .map(|pairs| pairs.into_iter().map(|(own, name)| (own.into(), name.into())).collect());
        let model_version = version.unwrap_or(-1);
        Step { model_name: model.into(), model_version, input_map, output_map, ..Step::default() }
    };
    ModelEnsembling { step: pipeline.steps().map(step).collect(), ..ModelEnsembling::default() }
}

fn version_policy(app: &App, model: &Model, in_file: Option<ModelVersionPolicy>) -> ModelVersionPolicy {
    let choice = match (model.config().origins.of("version_policy"), in_file) {
        (None, _) => PolicyChoice::Latest(Latest { num_versions: 1 }),
        (Some(Origin::Line(..)), Some(policy)) => return policy,
        _ => PolicyChoice::Specific(Specific { versions: app.registry().versions_of(model.name()) }),
    };
    ModelVersionPolicy { policy_choice: Some(choice) }
}

fn dynamic_batching(model: &Model, queued: &Queued, config: &ModelConfig) -> Option<ModelDynamicBatching> {
    let declared = &model.config().declared;
    // Triton adds `dynamic_batching` only when it auto-completes a `config.pbtxt` that lacks inputs or outputs.
    let is_completed = declared.inputs.is_empty() || declared.outputs.is_empty();
    let is_added = is_completed && config.max_batch_size() > 1 && queued.verdict.merges();
    let mut batching = config.dynamic_batching.clone().or(is_added.then(Default::default))?;
    batching.max_queue_delay_microseconds =
        queued.settings.batch_timeout.unwrap_or_default().as_micros() as u64;
    if batching.preferred_batch_size.is_empty() && config.max_batch_size() > 0 {
        batching.preferred_batch_size.push(config.max_batch_size());
    }
    Some(batching)
}
