//! Applies precedence, groups models into queues and pools, and finds contradictions.

use std::time::Duration;

use jitney_batcher::{PaddingPolicy, Settings};

use crate::{
    Config, ConfigError, Constants, Device, Membership, Origin, PoolConfig, QueueConfig, SampleInputs,
    ServerConfig, TextConfig,
    file::{File, ModelEntry, ModelList, Place},
    foreign::triton::TritonOptions,
    layer::Stack,
    repository::{Servable, Survey},
    settings::*,
};

const DEFAULT_POOL: &str = "default";
const DEFAULT_REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

/// `overrides` are the layers that beat the file.
pub(crate) fn resolve(
    server: ServerConfig,
    overrides: &Stack<'_>,
    file: &File,
    triton: TritonOptions,
) -> Result<Config, ConfigError> {
    let mut survey = Survey::of(&file.models, overrides, triton)?;
    let servables = std::mem::take(&mut survey.servables);
    let mut pools = Pools::default();
    for model in &servables {
        match pools.add(model, overrides, file) {
            Err(error) if model.membership != Membership::Named => {
                survey.add_broken(&model.name, model.membership, error)
            }
            added => added?,
        }
    }

    let (pools, Survey { labels, broken, warnings, .. }) = (pools.all, survey);
    let is_used = |name: &str| name == DEFAULT_POOL || pools.iter().any(|pool| pool.shared_name == name);
    let unused =
        file.batching.iter().filter(|section| !is_used(pool_name(&section.shared_name))).map(|section| {
            format!(
                "{}: no model has `shared_name = {:?}`, so this section has no effect",
                section.origin, section.shared_name
            )
        });
    let warnings = file.warnings.iter().cloned().chain(warnings).chain(unused).collect();
    Ok(Config { server, pools, labels, broken, warnings })
}

#[derive(Default)]
struct Pools<'a> {
    all: Vec<PoolConfig>,
    /// The first entry of each queue, which later ones must agree with.
    founders: Vec<(&'a Servable, Stack<'a>)>,
}

impl<'a> Pools<'a> {
    fn add(&mut self, model: &'a Servable, overrides: &Stack<'a>, file: &'a File) -> Result<(), ConfigError> {
        let own = overrides.over([&model.settings]);
        let shared_name =
            own.name(SHARED_NAME).map_or(DEFAULT_POOL.into(), |name| pool_name(&name).to_owned());
        let sections = [&shared_name, DEFAULT_POOL].into_iter().flat_map(|name| {
            file.batching.iter().filter(move |section| pool_name(&section.shared_name) == name)
        });
        let stack = own.over(
            sections.map(|section| &section.settings).chain([&file.batching_parameters]).collect::<Vec<_>>(),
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
                let is_founder = |founder: &Servable| {
                    (&founder.name, founder.version) == (&shared.model_names[0], shared.version)
                };
                let founder = self.founders.iter().find(|(founder, _)| is_founder(founder));
                check_agreement(
                    founder.expect("each queue has a founder"),
                    (model, &stack),
                    &queue.batching_queue,
                )?;
                shared.model_names.push(model.name.clone());
            }
            None => {
                queues.push(queue);
                self.founders.push((model, stack));
            }
        }
        Ok(())
    }
}

/// Names are the user's own and keep their case, but `Default` is ours.
pub(crate) fn pool_name(name: &str) -> &str {
    if name.eq_ignore_ascii_case(DEFAULT_POOL) { DEFAULT_POOL } else { name }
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

fn queue(model: &Servable, stack: &Stack<'_>) -> Result<QueueConfig, ConfigError> {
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
    // A wait that the user asked for is no lack of progress.
    let default_timeout = DEFAULT_REQUEST_TIMEOUT + settings.batch_timeout.unwrap_or_default();
    settings.request_timeout = Some(stack.duration(REQUEST_TIMEOUT).unwrap_or(default_timeout));
    settings.latency_target = stack.duration(LATENCY_TARGET);
    settings.validate().map_err(|error| {
        origin_of(error.setting).error(format_args!("for model `{}`, {error}", model.name))
    })?;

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
        text: TextConfig::resolve(stack),
        origins: stack.origins(),
        pad_values: constants(PAD_VALUES),
        captured_inputs: constants(CAPTURED_INPUTS),
        sample_inputs: stack
            .path(SAMPLE_INPUTS)
            .map(|path| SampleInputs { path, origin: origin_of(SAMPLE_INPUTS.name).clone() }),
    })
}

/// Finds the mistakes that do not depend on what folders hold.
pub(crate) fn check(file: &File) -> Result<(), ConfigError> {
    let mut defaults = file.batching.iter().filter(|it| pool_name(&it.shared_name) == DEFAULT_POOL);
    if let (Some(first), Some(second)) = (defaults.next(), defaults.next()) {
        return Err(second
            .origin
            .error(format_args!("[batching.default] is already at {}; join the two", first.origin)));
    }
    let models = &file.models;
    if models.is_empty() && file.model_list == ModelList::NotGiven {
        let problem = "there is no model to serve; give a .onnx file, a repository, hf:owner/repo, `--demo`, \
                       or `--config` with a [models.NAME] section";
        return Err(Origin::CommandLine.error(problem));
    }
    for (at, model) in models.iter().enumerate().filter(|(_, model)| model.place != Place::Repository) {
        let ModelEntry { name, source, origin, .. } = model;
        if ["", ".", ".."].contains(&name.as_str()) || name.contains(|c: char| c == '/' || c.is_control()) {
            return Err(origin
                .error(format_args!("{name:?} cannot name a model in a URL; name it with NAME={source}")));
        }
        if let Some(other) = models[..at].iter().find(|other| other.name == *name) {
            let problem = format!(
                "{} and {source} are both named `{name}`; rename one with NAME={source}",
                other.source
            );
            return Err(origin.error(problem));
        }
    }
    Ok(())
}

/// In TensorFlow the first user of a queue silently fixes its settings and its function.
fn check_agreement(
    (founder, founders_stack): &(&Servable, Stack<'_>),
    (model, stack): (&Servable, &Stack<'_>),
    batching_queue: &str,
) -> Result<(), ConfigError> {
    let sharing = format!(
        "models `{}` and `{}` share the `batching_queue` `{batching_queue}`",
        founder.name, model.name
    );
    if !model.source.is_same_file_as(&founder.source) {
        let origin = stack.entry(BATCHING_QUEUE.name).map_or(&model.origin, |entry| &entry.origin);
        return Err(origin.error(format_args!("{sharing} but are different files; give each its own queue")));
    }
    for Setting { name, .. } in SETTINGS
        .iter()
        .filter(|setting| matches!(setting.scope, Scope::Queue | Scope::Text) && **setting != BATCHING_QUEUE)
    {
        let entries = [stack.entry(name), founders_stack.entry(name)];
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
