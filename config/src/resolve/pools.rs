//! Applies precedence, groups models into queues and pools, and finds contradictions.

use std::time::Duration;

use jitney_batcher::{PaddingPolicy, Settings};

use crate::{
    discover::{Discovery, ModelVersion},
    read::{RawConfig, triton::TritonOptions},
    settings::*,
    spec::{
        Config, Constants, DEFAULT_POOL, Membership, PoolConfig, QueueConfig, SampleInputs, ServerConfig,
        TextConfig, pool_name,
    },
    value::{ConfigError, Device, Precision},
};

const DEFAULT_REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const DEFAULT_LOAD_TIMEOUT: Duration = Duration::from_secs(60);

/// `overrides` are the layers that take precedence over the file.
pub(crate) fn resolve(
    server: ServerConfig,
    overrides: &Stack<'_>,
    raw: &RawConfig,
    triton: TritonOptions,
) -> Result<Config, ConfigError> {
    let mut discovery = Discovery::of(&raw.models, overrides, triton)?;
    let models = std::mem::take(&mut discovery.models);
    let mut pools = Pools::default();
    for model in &models {
        match pools.add(model, overrides, raw) {
            Err(error) if model.membership != Membership::Named => {
                discovery.add_broken(&model.name, model.membership, error)
            }
            added => added?,
        }
    }

    let (pools, Discovery { labels, traffic, broken, warnings, .. }) = (pools.all, discovery);
    let is_used = |name: &str| name == DEFAULT_POOL || pools.iter().any(|pool| pool.shared_name == name);
    let unused =
        raw.batching.iter().filter(|section| !is_used(pool_name(&section.shared_name))).map(|section| {
            format!(
                "{}: no model has `shared_name = {:?}`, so this section has no effect",
                section.origin, section.shared_name
            )
        });
    let warnings = raw.warnings.iter().cloned().chain(warnings).chain(unused).collect();
    Ok(Config { server, pools, labels, traffic, broken, warnings })
}

#[derive(Default)]
struct Pools<'a> {
    all: Vec<PoolConfig>,
    /// The first entry of each queue, which later ones must agree with.
    first_models: Vec<(&'a ModelVersion, Stack<'a>)>,
}

impl<'a> Pools<'a> {
    fn add(
        &mut self,
        model: &'a ModelVersion,
        overrides: &Stack<'a>,
        raw: &'a RawConfig,
    ) -> Result<(), ConfigError> {
        let own = overrides.with_fallbacks([&model.settings]);
        let shared_name =
            own.name(SHARED_NAME).map_or(DEFAULT_POOL.into(), |name| pool_name(&name).to_owned());
        let sections = [&shared_name, DEFAULT_POOL].into_iter().flat_map(|name| {
            raw.batching.iter().filter(move |section| pool_name(&section.shared_name) == name)
        });
        let stack = own.with_fallbacks(
            sections.map(|section| &section.settings).chain([&raw.batching_parameters]).collect::<Vec<_>>(),
        );
        let queue = queue(model, &stack)?;
        let has_files_per_gpu =
            model.declared.file.as_ref().is_some_and(|it| !it.cc_model_filenames.is_empty());
        if has_files_per_gpu && stack.devices(DEVICE).is_some_and(|devices| devices != [Device::Cpu]) {
            return Err(model.origin.error(
                "`cc_model_filenames` cannot be honoured on a GPU; name the file in `default_model_filename`",
            ));
        }

        let at = match self.all.iter().position(|pool| pool.shared_name == shared_name) {
            Some(at) => at,
            None => {
                self.all.push(pool(shared_name, &stack)?);
                self.all.len() - 1
            }
        };
        let queues = &mut self.all[at].queues;
        match queues
            .iter_mut()
            .find(|known| (&known.batching_queue, known.version) == (&queue.batching_queue, queue.version))
        {
            Some(shared) => {
                let is_first = |first: &ModelVersion| {
                    (&first.name, first.version) == (&shared.model_names[0], shared.version)
                };
                let first = self.first_models.iter().find(|(first, _)| is_first(first));
                check_agreement(
                    first.expect("each queue has a first model"),
                    (model, &stack),
                    &queue.batching_queue,
                )?;
                shared.model_names.push(model.name.clone());
            }
            None => {
                queues.push(queue);
                self.first_models.push((model, stack));
            }
        }
        Ok(())
    }
}

fn pool(shared_name: String, stack: &Stack<'_>) -> Result<PoolConfig, ConfigError> {
    let devices = stack.devices(DEVICE).unwrap_or(vec![Device::Cpu]);
    let num_batch_threads = stack.number(NUM_BATCH_THREADS);
    if let Some((workers, entry)) = num_batch_threads.zip(stack.entry(NUM_BATCH_THREADS.name))
        && workers < devices.len()
    {
        return Err(entry.origin.error(format_args!(
            "`num_batch_threads` is {workers}, so some of the {} GPUs in `device` would get no worker; raise it",
            devices.len()
        )));
    }
    let intra_op_threads = stack.number(INTRA_OP_THREADS);
    Ok(PoolConfig { shared_name, devices, num_batch_threads, intra_op_threads, queues: Vec::new() })
}

fn queue(model: &ModelVersion, stack: &Stack<'_>) -> Result<QueueConfig, ConfigError> {
    let origin_of = |name| stack.entry(name).map_or(&model.origin, |entry| &entry.origin);
    let mut settings = Settings::default();
    settings.max_batch_size = stack.number(MAX_BATCH_SIZE);
    settings.batch_timeout =
        stack.number(BATCH_TIMEOUT_MICROS).map(|micros| Duration::from_micros(micros as u64));
    settings.max_enqueued_batches = stack.number(MAX_ENQUEUED_BATCHES);
    settings.enable_large_batch_splitting = stack.boolean(ENABLE_LARGE_BATCH_SPLITTING).unwrap_or(true);
    settings.max_execution_batch_size = stack.number(MAX_EXECUTION_BATCH_SIZE);
    settings.max_batch_tokens = stack.number(MAX_BATCH_TOKENS);
    settings.allowed_batch_sizes = stack.numbers(ALLOWED_BATCH_SIZES).unwrap_or_default();
    if stack.is(BATCH_PADDING_POLICY, "batch_down") {
        settings.batch_padding_policy = PaddingPolicy::BatchDown;
    }
    // The default timeout allows for any wait that the user asked for.
    let default_timeout = DEFAULT_REQUEST_TIMEOUT + settings.batch_timeout.unwrap_or_default();
    settings.request_timeout = Some(stack.duration(REQUEST_TIMEOUT).unwrap_or(default_timeout));
    settings.latency_target = stack.duration(LATENCY_TARGET);
    settings.validate().map_err(|error| {
        origin_of(error.setting).error(format_args!("for model `{}`, {error}", model.name))
    })?;

    let optimize = stack.boolean(OPTIMIZE).unwrap_or(true);
    let precision = if stack.is(PRECISION, "int8") { Precision::Int8 } else { Precision::Exact };
    if precision == Precision::Int8 && !optimize {
        return Err(origin_of(PRECISION.name).error(format_args!(
            "for model `{}`, `precision` is int8, but `optimize` is false, which runs the file as it is; leave one out",
            model.name
        )));
    }

    let constants = |setting: &'static Setting| {
        Some(Constants { values: stack.constants(setting)?, origin: origin_of(setting.name).clone() })
    };
    Ok(QueueConfig {
        batching_queue: stack
            .name(BATCHING_QUEUE)
            .unwrap_or_else(|| format!("{}/{}", model.name, model.version)),
        version: model.version,
        membership: model.membership,
        declared: model.declared.clone(),
        model_names: vec![model.name.clone()],
        source: model.source.clone(),
        settings,
        merge_requests: stack.boolean(MERGE_REQUESTS),
        pad_variable_length_inputs: stack.boolean(PAD_VARIABLE_LENGTH_INPUTS),
        few_shapes: stack.boolean(FEW_SHAPES),
        optimize,
        precision,
        model_memory: stack.number(MODEL_MEMORY).map(|bytes| bytes as u64),
        load_timeout: match stack.duration(LOAD_TIMEOUT) {
            // As for the server's timeouts, zero is no limit.
            Some(Duration::ZERO) => Duration::MAX,
            given => given.unwrap_or(DEFAULT_LOAD_TIMEOUT),
        },
        python: stack.path(PYTHON),
        text: TextConfig::resolve(stack),
        origins: stack.origins(),
        columns: stack.names(COLUMNS).unwrap_or_default(),
        pad_values: constants(PAD_VALUES),
        captured_inputs: constants(CAPTURED_INPUTS),
        sample_inputs: stack
            .path(SAMPLE_INPUTS)
            .map(|path| SampleInputs { path, origin: origin_of(SAMPLE_INPUTS.name).clone() }),
    })
}

/// Models that share a queue must agree on its file and settings. TensorFlow would silently use the first model's.
fn check_agreement(
    (first, first_stack): &(&ModelVersion, Stack<'_>),
    (model, stack): (&ModelVersion, &Stack<'_>),
    batching_queue: &str,
) -> Result<(), ConfigError> {
    let sharing =
        format!("models `{}` and `{}` share the `batching_queue` `{batching_queue}`", first.name, model.name);
    if !model.source.is_same_file_as(&first.source) {
        let origin = stack.entry(BATCHING_QUEUE.name).map_or(&model.origin, |entry| &entry.origin);
        return Err(origin.error(format_args!("{sharing} but are different files; give each its own queue")));
    }
    for Setting { name, .. } in SETTINGS
        .iter()
        .filter(|setting| matches!(setting.scope, Scope::Queue | Scope::Text) && **setting != BATCHING_QUEUE)
    {
        let entries = [stack.entry(name), first_stack.entry(name)];
        if let Some(entry) = entries[0].or(entries[1])
            && entries[0].map(|entry| &entry.value) != entries[1].map(|entry| &entry.value)
        {
            let problem = format!(
                "{sharing} but differ in `{name}`; set it alike for both, or give each its own queue"
            );
            return Err(entry.origin.error(problem));
        }
    }
    Ok(())
}
