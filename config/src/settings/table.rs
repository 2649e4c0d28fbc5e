//! Every setting, declared once.

use crate::value::{Kind, Pooling};

#[derive(Debug, PartialEq, Eq)]
pub struct Setting {
    /// The key in a file.
    pub name: &'static str,
    pub(crate) scope: Scope,
    pub(crate) kind: Kind,
    pub(crate) help: &'static str,
}

/// What a setting applies to, which decides which sections of a file may hold it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scope {
    Server,
    Pool,
    Queue,
    /// It may be in any section that a queue's setting may be in.
    Text,
    Model,
}

const COUNT: Kind = Kind::Number { least: 0, most: usize::MAX };
const PORT_NUMBER: Kind = Kind::Number { least: 0, most: u16::MAX as usize };
/// Protobuf, and the length of a string element, stop at 2 GiB.
const REQUEST_SIZE: Kind = Kind::Bytes { below_gib: 2 };
const THREADS: Kind = Kind::Number { least: 1, most: 1024 };

macro_rules! settings {
    ($($constant:ident: $name:literal, $scope:ident, $kind:expr, $help:literal;)*) => {
        $(pub(crate) const $constant: &Setting =
            &Setting { name: $name, scope: Scope::$scope, kind: $kind, help: $help };)*
        pub const SETTINGS: &[&Setting] = &[$($constant),*];
    };
}

settings! {
    HOST: "host", Server, Kind::Name,
        "The address to listen on [default: 127.0.0.1]";
    PORT: "port", Server, PORT_NUMBER,
        "The port for REST, gRPC and /metrics; 0 picks a free one [default: 8000]";
    GRPC_PORT: "grpc_port", Server, PORT_NUMBER,
        "One more port, for clients that expect gRPC apart from REST";
    METRICS_PORT: "metrics_port", Server, PORT_NUMBER,
        "One more port, which serves only /metrics and the health checks";
    MAX_REQUEST_SIZE: "max_request_size", Server, REQUEST_SIZE,
        "The largest request, after decompression, and the tensors that it decodes to [default: 64MiB]";
    MAX_TEXTS: "max_texts", Server, Kind::Number { least: 1, most: 1 << 20 },
        "Most texts or pictures in one request [default: 2048]";
    MAX_IMAGE_PIXELS: "max_image_pixels", Server, Kind::Number { least: 1, most: 1 << 30 },
        "Most pixels in a picture, as it is sent and as it is resized [default: 60000000]";
    OFFLINE: "offline", Server, Kind::Switch,
        "Download nothing: use only a runtime and models that are already here";
    LOG_FORMAT: "log_format", Server, Kind::Choice(&["text", "json"]),
        "How logs are written to standard error [default: text]";
    TLS_CERTIFICATE: "tls_certificate", Server, Kind::Path,
        "A PEM certificate chain; with --tls-key, every port but the metrics one speaks TLS";
    TLS_KEY: "tls_key", Server, Kind::Path,
        "The certificate's PEM private key";
    API_KEYS_FILE: "api_keys_file", Server, Kind::Path,
        "Keys that callers must send, one on each line; JITNEY_API_KEY gives more";
    ADMIN_KEYS_FILE: "admin_keys_file", Server, Kind::Path,
        "Keys for load and unload calls; JITNEY_ADMIN_KEY gives more";
    CORS_ORIGINS: "cors_origins", Server, Kind::WebOrigins,
        "Web pages that may call the server, such as https://example.com, or * for all [default: none]";
    MEMORY_BUDGET: "memory_budget", Server, Kind::Bytes { below_gib: 1 << 20 },
        "Memory for all requests and replies together [default: 1GiB, or a quarter of the container's if that is less]";
    MAX_CONNECTIONS: "max_connections", Server, Kind::Number { least: 1, most: 10_000_000 },
        "Most open connections; later ones get health checks and 503s [default: 10000, or what the file limit allows]";
    MAX_CONNECTION_AGE: "max_connection_age", Server, Kind::Duration,
        "Ask a client to reconnect after about this long, so that load rebalances";
    HEADER_TIMEOUT: "header_timeout", Server, Kind::Duration,
        "Time for a handshake, or to send a request's headers [default: 10s]";
    BODY_TIMEOUT: "body_timeout", Server, Kind::Duration,
        "How long a request or its reply may stall, or move too slowly [default: 30s]";
    IDLE_TIMEOUT: "idle_timeout", Server, Kind::Duration,
        "Close a connection that has had no request for this long [default: 75m]";
    STRICT_READINESS: "strict_readiness", Server, Kind::Boolean,
        "Be ready once every model serves; if false, once all have been tried and one serves [default: true]";
    STALL_TIMEOUT: "stall_timeout", Server, Kind::Duration,
        "Fail liveness once every worker of a pool has been stuck for this long [default: 60s]";
    SHUTDOWN_DELAY: "shutdown_delay", Server, Kind::Duration,
        "After SIGTERM, keep answering for this long while readiness fails [default: 0s]";
    SHUTDOWN_GRACE: "shutdown_grace", Server, Kind::Duration,
        "Then give admitted work this long to finish [default: 30s]";
    POLL_INTERVAL: "poll_interval", Server, Kind::Duration,
        "How often the models' files are looked at; 0s is never [default: 500ms]";
    MODEL_CONTROL: "model_control", Server, Kind::Switch,
        "Allow calls that load and unload a repository's models";
    SHARED_MEMORY: "shared_memory", Server, Kind::Switch,
        "Allow Triton's system shared memory, which lets any caller read and write the files in /dev/shm";

    VERSION_POLICY: "version_policy", Model, Kind::VersionPolicy,
        "Which versions in a folder to serve: latest, 'latest N', all, or a list such as 1,3 [default: latest]";
    VERSION_LABELS: "version_labels", Model, Kind::Constants,
        "Names for versions, such as stable=1,canary=2";
    TRAFFIC: "traffic", Model, Kind::Constants,
        "Percentages by version or label, such as stable=95,canary=5, for requests that name neither [default: all to the highest]";

    SHARED_NAME: "shared_name", Model, Kind::Name,
        "Models with the same name share one pool of workers [default: default]";
    DEVICE: "device", Pool, Kind::Devices,
        "Where batches run: cpu, cuda:N, or a list of GPUs over which the workers are spread [default: cpu]";
    NUM_BATCH_THREADS: "num_batch_threads", Pool, THREADS,
        "Most batches running at once in a pool [default: usable cores / intra-op threads, or 2 for each GPU]";
    INTRA_OP_THREADS: "intra_op_threads", Pool, THREADS,
        "ONNX Runtime's threads for each running batch [default: usable cores / batch threads]";
    MODEL_MEMORY: "model_memory", Pool, Kind::Bytes { below_gib: 1 << 20 },
        "The most that a pool's runs may allocate [default: half of the memory that the weights leave, for all pools together]";

    BATCHING_QUEUE: "batching_queue", Queue, Kind::Name,
        "Entries with the same pool, queue and file share batches [default: one queue per model]";
    MAX_BATCH_SIZE: "max_batch_size", Queue, COUNT,
        "Most rows in a batch [default: measured at load]";
    BATCH_TIMEOUT_MICROS: "batch_timeout_micros", Queue, Kind::NumberOrAuto,
        "How long a batch that is not full waits, from its first task's arrival; auto waits only when that pays [default: auto]";
    MAX_ENQUEUED_BATCHES: "max_enqueued_batches", Queue, COUNT,
        "The queue holds this many batches' rows [default: room for 8192 rows, and at least 10]";
    ENABLE_LARGE_BATCH_SPLITTING: "enable_large_batch_splitting", Queue, Kind::Boolean,
        "Split a request that overflows a batch [default: true]";
    MAX_EXECUTION_BATCH_SIZE: "max_execution_batch_size", Queue, COUNT,
        "With splitting, the most rows that run at once [default: the last allowed size, else the batch size]";
    ALLOWED_BATCH_SIZES: "allowed_batch_sizes", Queue, Kind::Numbers,
        "Pad each batch to one of these sizes, such as 8,16,32";
    BATCH_PADDING_POLICY: "batch_padding_policy", Queue, Kind::Choice(&["pad_up", "batch_down"]),
        "pad_up, or batch_down to run the smaller allowed size where that fits [default: pad_up]";
    FEW_SHAPES: "few_shapes", Queue, Kind::BooleanOrAuto,
        "Pad batches to a few measured sizes and lengths, and warm each up at load; auto does so on a GPU [default: auto]";
    MERGE_REQUESTS: "merge_requests", Queue, Kind::BooleanOrAuto,
        "Whether callers may share a run; auto follows the probe at load [default: auto]";
    SAMPLE_INPUTS: "sample_inputs", Queue, Kind::Path,
        "A file of real request bodies, for the probe and the warm-up [default: made-up inputs]";
    PAD_VARIABLE_LENGTH_INPUTS: "pad_variable_length_inputs", Queue, Kind::BooleanOrAuto,
        "Pad requests to their batch's longest, and trim the outputs; auto needs a mask and a passed probe [default: auto]";
    PAD_VALUES: "pad_values", Queue, Kind::Constants,
        "What each input's padding holds, such as input_ids=1 [default: 0]";
    MAX_BATCH_TOKENS: "max_batch_tokens", Queue, COUNT,
        "Most rows times padded length in a batch; a longer row runs alone [default: measured at load]";
    CAPTURED_INPUTS: "captured_inputs", Queue, Kind::Constants,
        "Constant inputs that callers need not send, such as 'scale=2.0, bias=[1, 2]'";
    COLUMNS: "columns", Queue, Kind::Names,
        "The names of the columns of a model's one input, in its order, for records sent to /invocations";

    OPTIMIZE: "optimize", Queue, Kind::Boolean,
        "Use exact rewrites of the graph that measure faster at load; false runs the file as it is [default: true]";
    PRECISION: "precision", Queue, Kind::Choice(&["exact", "int8"]),
        "int8 quantises products at load where that is faster, which changes answers [default: exact]";

    PYTHON: "python", Queue, Kind::Program,
        "The interpreter of Python models [default: that of the environment that holds jitney, else python3]";

    REQUEST_TIMEOUT: "request_timeout", Queue, Kind::Duration,
        "The longest that a request may go without progress; one that is expected to is refused at once [default: 30s]";
    LOAD_TIMEOUT: "load_timeout", Queue, Kind::Duration,
        "A load fails if opening the model, or one run of its probe or warm-up, takes this long [default: 60s]";
    LATENCY_TARGET: "latency_target", Queue, Kind::Duration,
        "Keep batches small enough for this latency, and refuse at once what would miss it";

    TEXT_API: "text_api", Text, Kind::Boolean,
        "Serve the text routes for a model that has a tokenizer.json [default: true]";
    TEXT_OUTPUT: "text_output", Text, Kind::Name,
        "The output that holds the embedding or the scores [default: found by its name and shape]";
    POOLING: "pooling", Text, Kind::Choice(&Pooling::NAMES),
        "How tokens' vectors become one [default: from the model's files]";
    MAX_LENGTH: "max_length", Text, Kind::Number { least: 1, most: 1 << 20 },
        "Most tokens in a text, with the special ones [default: from the model's files]";
    TRUNCATE: "truncate", Text, Kind::Boolean,
        "Cut a longer text; if false, refuse it [default: true]";
    DEFAULT_PROMPT: "default_prompt", Text, Kind::Text,
        "What goes before each text whose request chooses no prompt [default: from the model's files]";
    DEFAULT_PROMPT_NAME: "default_prompt_name", Text, Kind::Name,
        "The same, by the name of one of the model's prompts";
    TOKEN_IDS: "token_ids", Text, Kind::BooleanOrAuto,
        "Take token ids in place of text; auto does if the model's own special tokens frame them [default: auto]";
}

impl Setting {
    /// The flag's name, without the leading dashes.
    pub fn flag(&self) -> String {
        self.name.replace('_', "-")
    }

    pub fn variable(&self) -> String {
        // Kubernetes sets JITNEY_PORT itself for a Service called `jitney`.
        let name = if self == PORT { "listen_port" } else { self.name };
        format!("JITNEY_{}", name.to_uppercase())
    }
}

impl Scope {
    pub fn sections(self) -> &'static str {
        match self {
            Self::Server => "[server]",
            Self::Pool => "[batching.default] or [batching.NAME], since it is shared by a whole pool",
            Self::Queue | Self::Text => "[batching.default], [batching.NAME] or [models.NAME]",
            Self::Model => "[models.NAME]",
        }
    }

    pub fn heading(self) -> &'static str {
        match self {
            Self::Server => "Server",
            Self::Pool | Self::Model => "Models and workers",
            Self::Queue => "Batching",
            Self::Text => "Text",
        }
    }
}
