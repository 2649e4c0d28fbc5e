//! Triton's `ensemble_scheduling`, as a pipeline.

use jitney_protocol::pb::inference::{ModelConfig, model_ensembling::Step};

use crate::{
    read::text_file::TextFile,
    spec::{PipelineConfig, StepConfig, Version},
    value::ConfigError,
};

const PLATFORM: &str = "ensemble";
const LATEST: i64 = -1;

pub(super) fn is_ensemble(model: &ModelConfig) -> bool {
    model.platform.eq_ignore_ascii_case(PLATFORM)
}

/// `None` if the model is no ensemble.
pub(super) fn read(model: &ModelConfig, file: &TextFile) -> Result<Option<PipelineConfig>, ConfigError> {
    let origin = || file.origin_of("ensemble_scheduling");
    let steps = match (&model.ensemble_scheduling, is_ensemble(model)) {
        (None, false) => return Ok(None),
        (Some(_), false) => {
            return Err(origin().error(format_args!("`ensemble_scheduling` needs `platform: {PLATFORM:?}`")));
        }
        (Some(scheduling), true) if !scheduling.step.is_empty() => &scheduling.step,
        (_, true) => {
            return Err(file
                .origin_of("platform")
                .error("an ensemble needs a `step` in `ensemble_scheduling`"));
        }
    };
    let for_steps = [
        ("backend", !model.backend.is_empty()),
        ("instance_group", !model.instance_group.is_empty()),
        ("dynamic_batching", model.dynamic_batching.is_some()),
    ];
    if let Some((field, _)) = for_steps.into_iter().find(|(_, is_given)| *is_given) {
        let problem = format!("an ensemble runs nothing itself; move `{field}` to its steps' own files");
        return Err(file.origin_of(field).error(problem));
    }
    let steps = steps.iter().map(|step| read_step(step, file)).collect::<Result<_, _>>()?;
    Ok(Some(PipelineConfig { steps, outputs: Vec::new(), is_ensemble: true, origin: origin() }))
}

fn read_step(step: &Step, file: &TextFile) -> Result<StepConfig, ConfigError> {
    if step.model_name.is_empty() {
        return Err(file.origin_of("step").error("each `step` needs a `model_name`"));
    }
    Ok(StepConfig {
        version: Some(step.model_version).filter(|&version| version != LATEST).map(Version::Number),
        inputs: step.input_map.clone().into_iter().collect(),
        outputs: step.output_map.clone().into_iter().collect(),
        ..StepConfig::new(&step.model_name, file.origin_of(&step.model_name))
    })
}

/// The fields that are given, and have no effect.
pub(super) fn ignored(model: &ModelConfig) -> impl Iterator<Item = &'static str> {
    let fields = model.ensemble_scheduling.iter().flat_map(|scheduling| {
        [
            ("max_inflight_requests", scheduling.max_inflight_requests > 0),
            ("model_namespace", scheduling.step.iter().any(|step| !step.model_namespace.is_empty())),
        ]
    });
    fields.filter_map(|(field, is_given)| is_given.then_some(field))
}
