//! The validated configuration: pools, their queues, and the models that cannot be used.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use super::{
    declared::Declared, pipeline::PipelineConfig, server::ServerConfig, source::Source, text::TextConfig,
};
use crate::{
    settings::Origins,
    value::{self, ConfigError, Device, Origin, Precision},
};

pub(crate) const DEFAULT_POOL: &str = "default";

/// The desired state of the server, given what the model folders held when it was resolved.
#[derive(Debug, Clone, PartialEq)]
pub struct Config {
    pub server: ServerConfig,
    pub pools: Vec<PoolConfig>,
    /// Each model's labels, by its name.
    pub labels: BTreeMap<String, Labels>,
    /// For the models that have `traffic`, by name.
    pub traffic: BTreeMap<String, Traffic>,
    pub broken: Vec<Broken>,
    /// Things that look like mistakes but do not stop the server.
    pub warnings: Vec<String>,
}

/// The versions that a model's labels stand for.
pub type Labels = BTreeMap<String, i64>;

/// Versions' shares of the requests that name no version. Each is above 0, and they add up to 1.
pub type Traffic = BTreeMap<i64, f64>;

/// How a model was asked for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Membership {
    /// The user named it, so start-up stops if it does not load.
    Named,
    /// TF Serving's flags or model list name it, so its files may come later.
    Listed,
    /// It is in a repository, so a call may load or unload it.
    Repository,
}

/// A model whose folder or configuration cannot be used as it is now.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Broken {
    pub name: String,
    pub membership: Membership,
    pub error: ConfigError,
    /// Nothing in the folder says that it is meant to be a model.
    pub may_be_stray: bool,
}

/// One `shared_name`. A thread count of `None` follows from the usable cores.
#[derive(Debug, Clone, PartialEq)]
pub struct PoolConfig {
    pub shared_name: String,
    /// The CPU, or one or more GPUs.
    pub devices: Vec<Device>,
    pub num_batch_threads: Option<usize>,
    pub intra_op_threads: Option<usize>,
    pub queues: Vec<QueueConfig>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct QueueConfig {
    pub batching_queue: String,
    /// The model entries that share this queue's batches. There is at least one.
    pub model_names: Vec<String>,
    pub version: i64,
    pub membership: Membership,
    pub source: Source,
    pub declared: Declared,
    pub settings: jitney_batcher::Settings,
    /// For this setting and the next, `None` lets the probe decide.
    pub merge_requests: Option<bool>,
    pub pad_variable_length_inputs: Option<bool>,
    /// `None` lets the device decide.
    pub few_shapes: Option<bool>,
    pub optimize: bool,
    pub precision: Precision,
    pub pad_values: Option<Constants>,
    pub captured_inputs: Option<Constants>,
    pub sample_inputs: Option<SampleInputs>,
    /// The names of the only input's columns. Empty if none are set.
    pub columns: Vec<String>,
    /// Its pool's. `None` follows from the machine's memory.
    pub model_memory: Option<u64>,
    pub load_timeout: Duration,
    pub python: Option<PathBuf>,
    pub text: TextConfig,
    pub origins: Origins,
}

/// Values for named inputs. They get their types later, from the model's signature.
#[derive(Debug, Clone, PartialEq)]
pub struct Constants {
    /// Each input's value, as JSON.
    pub values: BTreeMap<String, String>,
    pub origin: Origin,
}

/// A file of request bodies.
#[derive(Debug, Clone, PartialEq)]
pub struct SampleInputs {
    pub path: PathBuf,
    pub origin: Origin,
}

impl QueueConfig {
    /// A pipeline is listed among the queues for its name and version, though it has no queue of its own.
    pub fn pipeline(&self) -> Option<&Arc<PipelineConfig>> {
        if let Source::Pipeline(pipeline) = &self.source { Some(pipeline) } else { None }
    }
}

impl Constants {
    /// The values as a TOML file would hold them.
    pub fn to_toml(&self) -> toml::Value {
        self.values
            .iter()
            .filter_map(|(name, json)| Some((name.clone(), value::from_json(json)?)))
            .collect::<toml::Table>()
            .into()
    }
}

impl Config {
    /// The names of the repositories' models. A name may repeat.
    pub fn repository_models(&self) -> impl Iterator<Item = &String> {
        let queues = self.pools.iter().flat_map(|pool| &pool.queues);
        let usable = queues.flat_map(|queue| queue.model_names.iter().map(|name| (name, queue.membership)));
        let broken = self.broken.iter().filter(|it| !it.may_be_stray).map(|it| (&it.name, it.membership));
        usable
            .chain(broken)
            .filter(|(_, membership)| *membership == Membership::Repository)
            .map(|(name, _)| name)
    }

    /// These models' names, and those of the steps of any pipelines among them.
    pub fn with_steps<'a>(&'a self, names: impl IntoIterator<Item = &'a str>) -> BTreeSet<String> {
        let (mut all, mut new) = (BTreeSet::new(), Vec::from_iter(names));
        while let Some(name) = new.pop() {
            if all.insert(name.to_owned()) {
                let own =
                    self.pools.iter().flat_map(|pool| &pool.queues).filter(|it| it.model_names[0] == name);
                let steps = own.filter_map(QueueConfig::pipeline).flat_map(|pipeline| &pipeline.steps);
                new.extend(steps.map(|step| step.model.as_str()));
            }
        }
        all
    }

    /// The models to load without a call: those of `--load-model`, those outside any repository, and their steps.
    /// `None` if it is all of them.
    pub fn start_up_models(&self) -> Option<BTreeSet<String>> {
        let queues = self.pools.iter().flat_map(|pool| &pool.queues);
        let outside =
            queues.filter(|it| it.membership != Membership::Repository).map(|it| &it.model_names[0]);
        Some(self.with_steps(self.server.start_up_models.as_ref()?.iter().chain(outside).map(String::as_str)))
    }

    /// The GPUs of the pools that have an ONNX model to load at start-up.
    pub fn start_up_gpus(&self) -> Vec<Device> {
        let wanted = self.start_up_models();
        let is_wanted = |queue: &QueueConfig| {
            queue.pipeline().is_none()
                && queue.source.python_file().is_none()
                && wanted.as_ref().is_none_or(|names| names.contains(&queue.model_names[0]))
        };
        let pools = self.pools.iter().filter(|pool| pool.queues.iter().any(is_wanted));
        pools.flat_map(|pool| pool.devices.clone()).filter(|&device| device != Device::Cpu).collect()
    }
}

/// A pool's name keeps its letter case, except that `default` is recognised in any case.
pub(crate) fn pool_name(name: &str) -> &str {
    if name.eq_ignore_ascii_case(DEFAULT_POOL) { DEFAULT_POOL } else { name }
}
