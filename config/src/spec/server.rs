//! The settings of the process, as opposed to those of its models.

use std::{fmt, path::PathBuf, time::Duration};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ServerConfig {
    pub host: String,
    pub port: u16,
    pub grpc_port: Option<u16>,
    pub metrics_port: Option<u16>,
    /// A second path for the metrics, beside `/metrics`.
    pub metrics_path: Option<String>,
    pub apis: Apis,
    pub offline: bool,
    pub logs_json: bool,
    pub access: Access,
    /// In the form that browsers send, or `*`.
    pub cors_origins: Vec<String>,
    pub limits: Limits,

    pub strict_readiness: bool,
    /// Whether any model that fails at start-up stops the server.
    pub exit_on_error: bool,
    /// What `/config` shows for a model that has a batch axis and no batch size.
    pub default_max_batch_size: Option<usize>,
    pub shutdown_delay: Duration,
    pub shutdown_grace: Duration,
    pub stall_timeout: Duration,

    /// How often the models' files are looked at, and how often the configuration is read without a signal.
    pub poll_interval: Option<Duration>,
    pub reread_interval: Option<Duration>,
    pub model_control: bool,
    pub shared_memory: bool,
    /// The repositories' models that are served until a call says otherwise. `None` for all.
    pub start_up_models: Option<Vec<String>>,
}

/// Which APIs are served. Only Triton's and TF Serving's flags switch these off.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Apis {
    pub rest: bool,
    pub grpc: bool,
    pub metrics: bool,
}

/// A limit that is `None` follows from the machine, or does not apply.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Limits {
    pub max_request_size: usize,
    pub max_texts: usize,
    pub max_image_pixels: usize,
    pub memory_budget: Option<usize>,
    pub max_connections: usize,
    pub max_connection_age: Option<Duration>,
    pub header_timeout: Duration,
    pub body_timeout: Duration,
    pub idle_timeout: Duration,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Access {
    pub api_keys: Vec<Key>,
    pub admin_keys: Vec<Key>,
    pub tls: Option<Tls>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Tls {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

#[derive(Clone, PartialEq, Eq)]
pub struct Key(pub String);

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Key(..)")
    }
}
