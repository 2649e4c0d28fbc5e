//! The settings that a model runs with, and where each came from.

use std::time::Duration;

use jitney_batcher::PaddingPolicy;
use jitney_config::{Constants, Device, Origin, Precision};
use jitney_models::{Chosen, ChosenBy, Model, Queued};
use toml::Value;

const DEFAULT: &str = "default";
const PROBE: &str = "the probe";

pub struct EffectiveSetting {
    pub name: &'static str,
    pub value: Value,
    pub origin: SetBy,
}

/// Where a setting's value came from.
pub enum SetBy {
    User(Origin),
    /// Such as "the probe", or one of the model's own files.
    Jitney(String),
}

impl SetBy {
    pub fn for_operator(&self) -> String {
        match self {
            Self::User(origin) => origin.to_string(),
            Self::Jitney(source) => source.clone(),
        }
    }

    /// Without the server's folders.
    pub fn for_callers(&self) -> String {
        match self {
            Self::User(origin) => origin.without_folder().to_string(),
            Self::Jitney(source) => source.clone(),
        }
    }
}

pub fn all(model: &Model) -> impl Iterator<Item = EffectiveSetting> {
    of_pool(model).into_iter().chain(of_queue(model))
}

pub fn of_pool(model: &Model) -> Vec<EffectiveSetting> {
    let Some(Queued { placement, .. }) = model.queued() else { return Vec::new() };
    let automatic = if placement.is_on_gpu() { DEFAULT } else { "the usable cores" };
    with_origins(
        model,
        [
            ("device", Some(Device::list(&placement.devices).into()), DEFAULT),
            ("num_batch_threads", Some(count(placement.workers)), automatic),
            ("intra_op_threads", Some(count(placement.intra_op)), automatic),
            ("model_memory", model.config().model_memory.map(|bytes| count(bytes as usize)), DEFAULT),
        ],
    )
}

pub fn of_queue(model: &Model) -> Vec<EffectiveSetting> {
    let Some(Queued { queue, settings, verdict, shared_name, .. }) = model.queued() else {
        return with_origins(model, [columns(model)]);
    };
    let (config, merges) = (model.config(), verdict.merges());
    let limits = queue.limits();
    let size = settings.given_batch_size().unwrap_or(limits.rows);
    let is_measured = queue.cost_curve().is_some() && settings.given_batch_size().is_none();
    let measured = if is_measured { "measured" } else { DEFAULT };
    let time = |time: Duration| humantime::format_duration(time).to_string().into();
    let timeout = settings.batch_timeout.map_or("auto".into(), |timeout| count(timeout.as_micros() as usize));
    let sizes: Vec<_> = queue.allowed_batch_sizes().iter().copied().map(count).collect();
    let samples = config.sample_inputs.as_ref().and_then(|samples| std::path::absolute(&samples.path).ok());
    let batches_down = settings.batch_padding_policy == PaddingPolicy::BatchDown;

    let batching = [
        ("shared_name", Some(shared_name.as_str().into()), DEFAULT),
        (
            "batching_queue",
            (config.model_names.len() > 1).then(|| config.batching_queue.as_str().into()),
            DEFAULT,
        ),
        ("merge_requests", Some(merges.into()), PROBE),
        // Omit the measured size if requests are not merged: copied into a config file, it would refuse larger ones.
        ("max_batch_size", settings.max_batch_size.or(merges.then_some(size)).map(count), measured),
        ("max_execution_batch_size", settings.max_execution_batch_size.map(count), DEFAULT),
        ("batch_timeout_micros", Some(timeout), DEFAULT),
        ("max_enqueued_batches", Some(count(limits.capacity / size)), DEFAULT),
        ("enable_large_batch_splitting", Some(settings.enable_large_batch_splitting.into()), DEFAULT),
        ("allowed_batch_sizes", (!sizes.is_empty()).then(|| sizes.into()), "measured"),
        ("batch_padding_policy", batches_down.then(|| "batch_down".into()), DEFAULT),
        ("few_shapes", config.few_shapes.map(Into::into), DEFAULT),
        ("pad_variable_length_inputs", Some(verdict.pads().into()), PROBE),
        ("max_batch_tokens", limits.tokens.map(count), measured),
        ("optimize", Some(config.optimize.into()), DEFAULT),
        ("precision", (config.precision == Precision::Int8).then(|| "int8".into()), DEFAULT),
        ("request_timeout", settings.request_timeout.map(time), DEFAULT),
        ("load_timeout", config.origins.of("load_timeout").map(|_| time(config.load_timeout)), DEFAULT),
        ("latency_target", settings.latency_target.map(time), DEFAULT),
        ("sample_inputs", samples.map(|path| path.display().to_string().into()), DEFAULT),
        ("python", config.python.as_ref().map(|path| path.display().to_string().into()), DEFAULT),
        ("pad_values", config.pad_values.as_ref().map(Constants::to_toml), DEFAULT),
        ("captured_inputs", config.captured_inputs.as_ref().map(Constants::to_toml), DEFAULT),
        columns(model),
        ("text_output", config.text.text_output.as_deref().map(Into::into), DEFAULT),
        ("default_prompt", config.text.default_prompt.as_deref().map(Into::into), DEFAULT),
        ("default_prompt_name", config.text.default_prompt_name.as_deref().map(Into::into), DEFAULT),
        ("token_ids", config.text.token_ids.map(Into::into), DEFAULT),
        ("text_api", (!config.text.text_api).then_some(false.into()), DEFAULT),
    ];
    with_origins(model, batching).into_iter().chain(of_text(model)).collect()
}

/// The one setting that a pipeline may have too.
fn columns(model: &Model) -> (&'static str, Option<Value>, &'static str) {
    let names = &model.config().columns;
    ("columns", (!names.is_empty()).then(|| names.clone().into()), DEFAULT)
}

fn of_text(model: &Model) -> Vec<EffectiveSetting> {
    fn sourced<T>(model: &Model, name: &'static str, it: Chosen<T>, value: Value) -> EffectiveSetting {
        let origin = match (it.by, model.config().origins.of(name)) {
            (ChosenBy::Setting, Some(origin)) => SetBy::User(origin.clone()),
            (ChosenBy::Model(part), _) => SetBy::Jitney(part.into()),
            _ => SetBy::Jitney(DEFAULT.into()),
        };
        EffectiveSetting { name, value, origin }
    }
    let Ok(text) = model.text() else { return Vec::new() };
    let pooling = text.pooling().map(|it| sourced(model, "pooling", it, it.value.name().into()));
    let max_length = text.max_length.map(|it| sourced(model, "max_length", it, count(it.value)));
    let truncate = with_origins(model, [("truncate", Some(text.truncates.into()), DEFAULT)]);
    pooling.into_iter().chain(max_length).chain(truncate).collect()
}

/// Each row is a setting's name, its value if it has one, and its origin unless the user set it.
fn with_origins<const N: usize>(
    model: &Model,
    settings: [(&'static str, Option<Value>, &str); N],
) -> Vec<EffectiveSetting> {
    let effective = |(name, value, otherwise): (_, Option<_>, &str)| {
        let origin =
            model.config().origins.of(name).cloned().map_or(SetBy::Jitney(otherwise.into()), SetBy::User);
        Some(EffectiveSetting { name, value: value?, origin })
    };
    settings.into_iter().filter_map(effective).collect()
}

fn count(count: usize) -> Value {
    i64::try_from(count).unwrap_or(i64::MAX).into()
}
