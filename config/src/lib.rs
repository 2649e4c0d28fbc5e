//! Flags, `JITNEY_*` variables, TOML, model folders and other servers' files, turned into one validated [`Config`].
//!
//! This crate is internal to Jitney.
//!
//! # Invariants
//! - Each setting is declared once, in [`SETTINGS`]. Its flag, its variable and its key follow from that.
//! - Precedence: flag, variable, model, `shared_name`, `default`.
//! - Every error says where the setting came from.

mod args;
mod error;
mod file;
mod foreign;
mod layer;
mod repository;
mod resolve;
mod server;
mod settings;
mod setup;
mod source;
mod text;
mod text_file;
mod value;

use std::{collections::BTreeMap, path::PathBuf};

pub use args::ServeArgs;
pub use error::{ConfigError, Origin};
pub use jitney_engine::Device;
use jitney_protocol::pb::inference::ModelConfig;
use jitney_tensor::DataType;
pub use server::{Access, Apis, Key, Limits, ServerConfig, Tls};
pub use settings::{SETTINGS, Setting};
pub use setup::Setup;
pub use source::{HubModel, Source, stays_inside};
pub use text::{Pooling, TextConfig};

/// What is wanted at one moment.
#[derive(Debug, Clone, PartialEq)]
pub struct Config {
    pub server: ServerConfig,
    pub pools: Vec<PoolConfig>,
    /// By model.
    pub labels: BTreeMap<String, Labels>,
    pub broken: Vec<Broken>,
    /// Things that look like mistakes but do not stop the server.
    pub warnings: Vec<String>,
}

/// The versions that a model's labels stand for.
pub type Labels = BTreeMap<String, i64>;

/// How a model came to be wanted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Membership {
    /// By itself, so that start-up stops if it does not load.
    Named,
    /// In TF Serving's way, where its files may come later.
    Listed,
    /// By being in a repository, so that a call may load or unload it.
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

/// What a `config.pbtxt` says of a model.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Declared {
    /// The whole file. A model without one has an empty one under `--model-repository`, and otherwise `None`.
    pub file: Option<ModelConfig>,
    pub inputs: Vec<DeclaredTensor>,
    pub outputs: Vec<DeclaredTensor>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DeclaredTensor {
    pub name: String,
    pub datatype: Option<DataType>,
    /// The shape that callers see, with -1 for any size.
    pub dims: Vec<i64>,
    /// The shape that the model sees, if that is another. It has as many elements, and as many -1s.
    pub reshape: Option<Vec<i64>>,
    pub labels: Vec<String>,
    pub origin: Origin,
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
    /// For these two, `None` leaves it to the probe.
    pub merge_requests: Option<bool>,
    pub pad_variable_length_inputs: Option<bool>,
    /// `None` leaves it to the device.
    pub few_shapes: Option<bool>,
    pub pad_values: Option<Constants>,
    pub captured_inputs: Option<Constants>,
    pub sample_inputs: Option<SampleInputs>,
    pub text: TextConfig,
    pub origins: Origins,
}

/// Where the user gave each setting.
#[derive(Debug, Clone)]
pub struct Origins(BTreeMap<&'static str, Origin>);

impl Origins {
    pub fn of(&self, setting: &str) -> Option<&Origin> {
        self.0.get(setting)
    }
}

/// A setting that has only moved to another line is no reason to load a model again.
impl PartialEq for Origins {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

/// Values for named inputs, which wait for the model's signature to give them a type.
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

impl Constants {
    /// As a file would give them.
    pub fn to_toml(&self) -> toml::Value {
        self.values
            .iter()
            .filter_map(|(name, json)| Some((name.clone(), value::from_json(json)?)))
            .collect::<toml::Table>()
            .into()
    }
}

impl Config {
    /// Their names, some more than once.
    pub fn repository_models(&self) -> impl Iterator<Item = &String> {
        let queues = self.pools.iter().flat_map(|pool| &pool.queues);
        let usable = queues.flat_map(|queue| queue.model_names.iter().map(|name| (name, queue.membership)));
        let broken = self.broken.iter().filter(|it| !it.may_be_stray).map(|it| (&it.name, it.membership));
        usable
            .chain(broken)
            .filter(|(_, membership)| *membership == Membership::Repository)
            .map(|(name, _)| name)
    }

    /// Of the pools that have a model to load at start-up.
    pub fn start_up_gpus(&self) -> Vec<Device> {
        let is_wanted = |queue: &QueueConfig| {
            let named =
                self.server.start_up_models.as_ref().filter(|_| queue.membership == Membership::Repository);
            named.is_none_or(|names| names.contains(&queue.model_names[0]))
        };
        let pools = self.pools.iter().filter(|pool| pool.queues.iter().any(is_wanted));
        pools.flat_map(|pool| pool.devices.clone()).filter(|&device| device != Device::Cpu).collect()
    }
}
