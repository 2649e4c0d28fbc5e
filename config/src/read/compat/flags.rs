//! The main flags of `tritonserver` and `tensorflow_model_server`.

use std::{path::PathBuf, time::Duration};

use clap::{
    Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches, ValueEnum, builder::BoolishValueParser,
};

use super::{tei::TeiFlags, tf_serving};
use crate::{
    read::raw::{ModelEntry, RawConfig, SourceKind},
    settings::*,
    spec::{Apis, Membership, Source},
    value::{ConfigError, Origin},
};

pub(crate) const REPOSITORY_FLAG: &str = "model-repository";
const TRITON: &str = "Triton's flags";
const SERVING: &str = "TF Serving's flags";

/// Flags that only tune speed or logs. One that would change an answer or close something does not belong here.
const HARMLESS: &[&str] = &[
    "allow-cpu-metrics",
    "allow-gpu-metrics",
    "backend-directory",
    "cuda-memory-pool-byte-size",
    "http-thread-count",
    "log-error",
    "log-info",
    "log-verbose",
    "log-warning",
    "model-load-thread-count",
    "pinned-memory-pool-byte-size",
    "allow_version_labels_for_unavailable_models",
    "enable_grpc_healthcheck_service",
    "enable_model_warmup",
    "enable_per_model_batching_parameters",
    "flush_filesystem_caches",
    "grpc_channel_arguments",
    "grpc_max_threads",
    "load_retry_interval_micros",
    "max_num_load_retries",
    "num_load_threads",
    "num_unload_threads",
    "rest_api_num_threads",
    "tensorflow_inter_op_parallelism",
    "tensorflow_session_parallelism",
    "disable-spans",
    "dtype",
    "huggingface-hub-cache",
    "max-concurrent-requests",
    "otlp-endpoint",
    "otlp-service-name",
    "tokenization-workers",
    "uds-path",
];

#[derive(Debug, Clone, Args)]
pub(crate) struct CompatFlags {
    /// A folder of models, each with numbered versions
    #[arg(long, alias = "model-store", value_name = "FOLDER", help_heading = TRITON)]
    model_repository: Vec<PathBuf>,
    /// explicit allows load and unload calls; only poll watches the files [default: poll]
    #[arg(long, value_name = "MODE", ignore_case = true, help_heading = TRITON)]
    model_control_mode: Option<ControlMode>,
    /// In explicit mode, a model to load at start-up, or * for all
    #[arg(long, value_name = "NAME", requires = "model_control_mode", help_heading = TRITON)]
    load_model: Vec<String>,
    /// As --poll-interval
    #[arg(long, value_name = "N", help_heading = TRITON)]
    repository_poll_secs: Option<u32>,
    /// As --shutdown-grace
    #[arg(long, value_name = "N", help_heading = TRITON)]
    exit_timeout_secs: Option<u32>,
    /// As --port
    #[arg(long, value_name = "N", help_heading = TRITON)]
    http_port: Option<u16>,
    /// As --host
    #[arg(long, value_name = "NAME", help_heading = TRITON)]
    http_address: Option<String>,
    /// false serves no REST, and no status page [default: true]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true", help_heading = TRITON)]
    #[arg(value_parser = BoolishValueParser::new(), overrides_with = "allow_http")]
    allow_http: Option<bool>,
    /// false serves no gRPC [default: true]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true", help_heading = TRITON)]
    #[arg(value_parser = BoolishValueParser::new(), overrides_with = "allow_grpc")]
    allow_grpc: Option<bool>,
    /// false serves no metrics [default: true]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true", help_heading = TRITON)]
    #[arg(value_parser = BoolishValueParser::new(), overrides_with = "allow_metrics")]
    allow_metrics: Option<bool>,
    /// As --shared-memory [default: false]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true", help_heading = TRITON)]
    #[arg(value_parser = BoolishValueParser::new(), overrides_with = "allow_client_shm")]
    allow_client_shm: Option<bool>,
    /// Stop if any model fails at start-up [default: false]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true", help_heading = TRITON)]
    #[arg(value_parser = BoolishValueParser::new(), overrides_with = "exit_on_error")]
    exit_on_error: Option<bool>,
    /// Refuse a repository's model that has no config.pbtxt [default: false]
    #[arg(long, alias = "disable-auto-complete-config", value_name = "BOOL", num_args = 0..=1, default_missing_value = "true", help_heading = TRITON)]
    #[arg(value_parser = BoolishValueParser::new(), overrides_with = "strict_model_config")]
    strict_model_config: Option<bool>,
    /// default-max-batch-size=N is what /config shows where no batch size is set
    #[arg(long, value_name = "[BACKEND,]KEY=VALUE", help_heading = TRITON)]
    backend_config: Vec<String>,

    /// The name of the model in --model_base_path
    #[arg(long = "model_name", value_name = "NAME", default_value = "default", help_heading = SERVING)]
    model_name: String,
    /// A folder of one model's numbered versions
    #[arg(long = "model_base_path", value_name = "FOLDER", help_heading = SERVING)]
    model_base_path: Option<PathBuf>,
    /// A list of models, which replaces the two flags above
    #[arg(long = "model_config_file", value_name = "FILE", help_heading = SERVING)]
    model_config_file: Option<PathBuf>,
    /// How often the configuration is read again without a SIGHUP
    #[arg(long = "model_config_file_poll_wait_seconds", value_name = "N", help_heading = SERVING)]
    model_config_file_poll_wait_seconds: Option<u32>,
    /// As --poll-interval
    #[arg(long = "file_system_poll_wait_seconds", value_name = "N", allow_negative_numbers = true, help_heading = SERVING)]
    file_system_poll_wait_seconds: Option<i32>,
    /// The main port; --port then adds one for gRPC. 0 serves no REST
    #[arg(long = "rest_api_port", value_name = "N", help_heading = SERVING)]
    rest_api_port: Option<u16>,
    /// As --request-timeout
    #[arg(long = "rest_api_timeout_in_ms", value_name = "N", help_heading = SERVING)]
    rest_api_timeout_in_ms: Option<u32>,
    /// false is --merge-requests false [default: true]
    #[arg(long = "enable_batching", value_name = "BOOL", num_args = 0..=1, require_equals = true, help_heading = SERVING)]
    #[arg(default_missing_value = "true", value_parser = BoolishValueParser::new())]
    enable_batching: Option<bool>,
    /// Settings for every model, beneath any in --config
    #[arg(long = "batching_parameters_file", value_name = "FILE", help_heading = SERVING)]
    batching_parameters_file: Option<PathBuf>,
    /// Names one more path for /metrics
    #[arg(long = "monitoring_config_file", value_name = "FILE", help_heading = SERVING)]
    monitoring_config_file: Option<PathBuf>,
    /// As --intra-op-threads
    #[arg(long = "tensorflow_intra_op_parallelism", value_name = "N", help_heading = SERVING)]
    tensorflow_intra_op_parallelism: Option<u32>,

    #[command(flatten)]
    pub tei: TeiFlags,
    #[command(flatten)]
    harmless: HarmlessFlags,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
enum ControlMode {
    None,
    Poll,
    Explicit,
}

/// Those of [`HARMLESS`] that were given.
#[derive(Debug, Clone)]
struct HarmlessFlags(Vec<&'static str>);

impl CompatFlags {
    /// `port` is what `--port` says, which to TF Serving is gRPC's.
    pub fn settings(&self, port: Option<usize>) -> Result<Layer, ConfigError> {
        fn text(value: Option<impl ToString>) -> Option<String> {
            value.as_ref().map(ToString::to_string)
        }
        let seconds = |seconds: Option<u32>| seconds.map(|seconds| format!("{seconds}s"));
        let (mode, rest_port) = (self.model_control_mode, self.rest_api_port.filter(|&port| port > 0));
        let never_polls = mode.is_some_and(|mode| mode != ControlMode::Poll);
        let serving_poll = self.file_system_poll_wait_seconds.map(|seconds| seconds.max(0).unsigned_abs());
        let given: [(&str, &Setting, Option<String>); _] = [
            ("model-control-mode", MODEL_CONTROL, text(mode.map(|mode| mode == ControlMode::Explicit))),
            (
                "repository-poll-secs",
                POLL_INTERVAL,
                seconds(if never_polls { Some(0) } else { self.repository_poll_secs }),
            ),
            ("exit-timeout-secs", SHUTDOWN_GRACE, seconds(self.exit_timeout_secs)),
            ("allow-client-shm", SHARED_MEMORY, text(self.allow_client_shm)),
            ("http-port", PORT, text(self.http_port)),
            ("http-address", HOST, self.http_address.clone()),
            ("file_system_poll_wait_seconds", POLL_INTERVAL, seconds(serving_poll)),
            ("rest_api_port", PORT, text(rest_port)),
            (
                "port",
                GRPC_PORT,
                text(port.filter(|&port| rest_port.is_some_and(|rest| port != usize::from(rest)))),
            ),
            (
                "rest_api_timeout_in_ms",
                REQUEST_TIMEOUT,
                self.rest_api_timeout_in_ms.map(|millis| format!("{millis}ms")),
            ),
            ("enable_batching", MERGE_REQUESTS, text(self.enable_batching.filter(|enable| !enable))),
            (
                "tensorflow_intra_op_parallelism",
                INTRA_OP_THREADS,
                text(self.tensorflow_intra_op_parallelism.filter(|&it| it > 0)),
            ),
        ];
        let mut layer = Layer::default();
        for (flag, setting, value) in given {
            layer.set_some(setting, value, Origin::Flag(flag.into()))?;
        }
        self.tei.add_settings(&mut layer)?;
        Ok(layer)
    }

    /// Adds the models and the settings that the flags lead to.
    pub fn read_into(&self, file: &mut RawConfig) -> Result<(), ConfigError> {
        file.warnings.extend(self.harmless.0.iter().map(|flag| format!("--{flag} has no effect in Jitney")));
        let tuning = self.backend_config.iter().filter(|option| default_max_batch_size(option).is_none());
        file.warnings
            .extend(tuning.map(|option| format!("--backend-config={option} has no effect in Jitney")));
        let folder = |name: &str, path: &PathBuf, kind, flag: &str| ModelEntry {
            name: name.into(),
            source: Source::File(path.clone()),
            kind,
            settings: Layer::default(),
            origin: Origin::Flag(flag.into()),
        };
        let repositories = self.model_repository.iter();
        file.models
            .extend(repositories.map(|path| folder("", path, SourceKind::Repository, REPOSITORY_FLAG)));
        match (&self.model_config_file, &self.model_base_path) {
            (Some(path), _) => tf_serving::read_models(path, file)?,
            (None, Some(path)) => {
                let kind = SourceKind::Versions(Membership::Listed);
                file.models.push(folder(&self.model_name, path, kind, "model_base_path"));
            }
            (None, None) => {}
        }
        self.tei.add_model(file)?;
        self.batching_parameters_file.iter().try_for_each(|path| tf_serving::read_batching(path, file))
    }

    /// `grpc_port` is what TF Serving's `--port` says, where 0 switches gRPC off.
    pub fn apis(&self, grpc_port: Option<usize>) -> Result<Apis, ConfigError> {
        let apis = Apis {
            rest: self.allow_http != Some(false) && self.rest_api_port != Some(0),
            grpc: self.allow_grpc != Some(false) && grpc_port != Some(0),
            metrics: self.allow_metrics != Some(false),
        };
        let nothing = || Origin::CommandLine.error("both REST and gRPC are switched off; allow one of them");
        (apis.rest || apis.grpc).then_some(apis).ok_or_else(nothing)
    }

    pub fn exits_on_error(&self) -> bool {
        self.exit_on_error == Some(true)
    }

    pub fn needs_config_files(&self) -> bool {
        self.strict_model_config == Some(true)
    }

    pub fn default_max_batch_size(&self) -> Result<Option<usize>, ConfigError> {
        let given = self.backend_config.iter().rev().find_map(|option| default_max_batch_size(option));
        let wrong = |_| {
            Origin::Flag("backend-config".into()).error("`default-max-batch-size` must be a whole number")
        };
        given.map(|text| text.parse().map_err(wrong)).transpose()
    }

    pub fn metrics_path(&self) -> Result<Option<String>, ConfigError> {
        self.monitoring_config_file.as_deref().map_or(Ok(None), tf_serving::read_metrics_path)
    }

    /// The models to load at start-up, or `None` for all.
    pub fn start_up_models(&self) -> Option<Vec<String>> {
        let is_explicit = self.model_control_mode == Some(ControlMode::Explicit);
        (is_explicit && !self.load_model.iter().any(|name| name == "*")).then(|| self.load_model.clone())
    }

    pub fn reread_interval(&self) -> Option<Duration> {
        self.model_config_file_poll_wait_seconds.filter(|&it| it > 0).map(|it| Duration::from_secs(it.into()))
    }
}

/// The value, if this `--backend-config` sets that key for every backend or for ONNX Runtime's.
fn default_max_batch_size(option: &str) -> Option<&str> {
    option.strip_prefix("onnxruntime,").unwrap_or(option).strip_prefix("default-max-batch-size=")
}

impl Args for HarmlessFlags {
    fn augment_args(command: Command) -> Command {
        let flag = |&name: &&'static str| {
            Arg::new(name).long(name).num_args(0..=1).action(ArgAction::Append).hide(true)
        };
        command.args(HARMLESS.iter().map(flag))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for HarmlessFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self(HARMLESS.iter().copied().filter(|name| matches.contains_id(name)).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}
