//! TF Serving's model config, batching parameters and monitoring config.

use std::path::Path;

use jitney_protocol::pb::files::{
    ServingBatching, ServingModels, ServingMonitoring, serving_models::model::Type,
};

use super::shared::{no_effect, policy_text};
use crate::{
    read::{
        raw::{ModelEntry, ModelList, RawConfig, SourceKind},
        text_file::TextFile,
    },
    settings::*,
    spec::{Membership, Source},
    value::ConfigError,
};

const PLATFORMS: [&str; 4] = ["", "tensorflow", "onnx", "onnxruntime"];
const DEFAULT_METRICS_PATH: &str = "/monitoring/prometheus/metrics";

pub(super) fn read_models(path: &Path, into: &mut RawConfig) -> Result<(), ConfigError> {
    let file = TextFile::read(path)?;
    let list = file.text_proto::<ServingModels>()?.model_config_list;
    into.model_list =
        if list.is_some() { ModelList::Present } else { ModelList::Blank(file.origin_of("config")) };
    for model in list.unwrap_or_default().config {
        let (origin, mut settings) = (file.origin_of(&model.name), Layer::default());
        settings.set_some(
            VERSION_POLICY,
            policy_text(model.model_version_policy.as_ref()),
            origin.clone(),
        )?;
        let labels = model.version_labels.iter().map(|(label, &version)| (label.clone(), version.into()));
        settings.set_some(VERSION_LABELS, Some(labels.collect::<toml::Table>()), origin.clone())?;
        into.warnings.extend(model.logging_config.as_ref().map(|_| no_effect(&origin, "logging_config")));

        let (platform, base_path) = (model.model_platform.to_lowercase(), &model.base_path);
        let kind = if !PLATFORMS.contains(&platform.as_str()) || model.model_type() == Type::Other {
            SourceKind::Refused(format!("its platform is {platform:?}, and Jitney runs only ONNX files"))
        } else if base_path.is_empty() || base_path.contains("://") {
            SourceKind::Refused(format!(
                "`base_path` must be a folder on this machine, but is {base_path:?}; mount or copy it"
            ))
        } else {
            SourceKind::Versions(Membership::Listed)
        };
        let source = Source::File(origin.folder().join(base_path));
        into.models.push(ModelEntry { name: model.name, source, kind, settings, origin });
    }
    Ok(())
}

pub(super) fn read_batching(path: &Path, into: &mut RawConfig) -> Result<(), ConfigError> {
    let file = TextFile::read(path)?;
    let given: ServingBatching = file.text_proto()?;
    let sizes = Some(given.allowed_batch_sizes).filter(|sizes| !sizes.is_empty());
    let settings: [(_, Option<toml::Value>); 7] = [
        (MAX_BATCH_SIZE, given.max_batch_size.map(Into::into)),
        (BATCH_TIMEOUT_MICROS, given.batch_timeout_micros.map(Into::into)),
        (MAX_ENQUEUED_BATCHES, given.max_enqueued_batches.map(Into::into)),
        (NUM_BATCH_THREADS, given.num_batch_threads.map(Into::into)),
        (MAX_EXECUTION_BATCH_SIZE, given.max_execution_batch_size.map(Into::into)),
        (ENABLE_LARGE_BATCH_SPLITTING, given.enable_large_batch_splitting.map(Into::into)),
        (ALLOWED_BATCH_SIZES, sizes.map(Into::into)),
    ];
    for (setting, value) in settings {
        into.batching_parameters.set_some(setting, value, file.origin_of(setting.name))?;
    }
    into.warnings.extend(
        given.thread_pool_name.map(|_| no_effect(&file.origin_of("thread_pool_name"), "thread_pool_name")),
    );
    if given.pad_variable_length_inputs {
        into.warnings.push(format!(
            "{}: Jitney pads only where the probe finds that padding changes no answer",
            file.origin_of(PAD_VARIABLE_LENGTH_INPUTS.name)
        ));
    }
    Ok(())
}

pub(super) fn read_metrics_path(path: &Path) -> Result<Option<String>, ConfigError> {
    let file = TextFile::read(path)?;
    let prometheus = file.text_proto::<ServingMonitoring>()?.prometheus_config;
    let Some(path) = prometheus.filter(|it| it.enable).map(|it| it.path) else { return Ok(None) };
    let is_plain = path.chars().all(|c| c.is_ascii_alphanumeric() || "/-_.".contains(c));
    let is_taken = ["/v1/", "/v2/", "/inference.", "/tensorflow.", "/grpc.", "/openapi.json"]
        .iter()
        .any(|it| format!("{path}/").starts_with(it));
    match path.as_str() {
        "" => Ok(Some(DEFAULT_METRICS_PATH.into())),
        "/metrics" => Ok(None),
        _ if is_plain && !is_taken && path.starts_with('/') => Ok(Some(path)),
        _ => Err(file.origin_of("path").error(format_args!(
            "`path` must be a plain path outside the API, such as {DEFAULT_METRICS_PATH}, but is {path:?}"
        ))),
    }
}
