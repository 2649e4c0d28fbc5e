//! Applies the server's settings and their defaults, and finds contradictions between them.

use std::{ffi::OsString, path::PathBuf, time::Duration};

use jitney_protocol::lookalike;

use crate::{
    read::{CompatFlags, TextFile},
    settings::*,
    spec::{Access, Key, Limits, ServerConfig, Tls},
    value::{ConfigError, Origin},
};

/// Longer times are cut to this, so that adding one to an instant cannot overflow.
const A_YEAR: Duration = Duration::from_secs(365 * 24 * 60 * 60);

impl ServerConfig {
    pub(crate) fn resolve(
        stack: &Stack<'_>,
        compat: &CompatFlags,
        variable: impl Fn(&str) -> Option<OsString>,
    ) -> Result<Self, ConfigError> {
        let port = |setting| stack.number(setting).map(|port| port as u16);
        let time = |setting, default_millis| {
            stack.duration(setting).unwrap_or(Duration::from_millis(default_millis)).min(A_YEAR)
        };
        let unless_zero =
            |setting, default_millis| Some(time(setting, default_millis)).filter(|time| !time.is_zero());
        let timeout = |setting, default_millis| unless_zero(setting, default_millis).unwrap_or(A_YEAR);
        let serving_port_flag = Origin::Flag("port".into());
        let is_from_tf_serving = stack.entry(GRPC_PORT.name).is_some_and(|it| it.origin == serving_port_flag);
        let mut server = Self {
            host: stack.name(HOST).unwrap_or_else(|| "127.0.0.1".into()),
            port: port(PORT).unwrap_or(8000),
            grpc_port: port(GRPC_PORT),
            metrics_port: port(METRICS_PORT),
            metrics_path: compat.metrics_path()?,
            apis: compat.apis(stack.number(GRPC_PORT).filter(|_| is_from_tf_serving))?,
            offline: stack.boolean(OFFLINE).unwrap_or(false),
            logs_json: stack.is(LOG_FORMAT, "json"),
            access: Access::resolve(stack, &variable)?,
            cors_origins: stack.names(CORS_ORIGINS).unwrap_or_default(),
            limits: Limits {
                max_request_size: stack.number(MAX_REQUEST_SIZE).unwrap_or(64 << 20),
                max_texts: stack.number(MAX_TEXTS).unwrap_or(2048),
                max_image_pixels: stack.number(MAX_IMAGE_PIXELS).unwrap_or(60_000_000),
                memory_budget: stack.number(MEMORY_BUDGET),
                max_connections: stack.number(MAX_CONNECTIONS).unwrap_or(10_000),
                max_connection_age: unless_zero(MAX_CONNECTION_AGE, 0),
                header_timeout: timeout(HEADER_TIMEOUT, 10_000),
                body_timeout: timeout(BODY_TIMEOUT, 30_000),
                idle_timeout: timeout(IDLE_TIMEOUT, 75 * 60_000),
            },
            strict_readiness: stack.boolean(STRICT_READINESS).unwrap_or(true),
            exit_on_error: compat.exits_on_error(),
            default_max_batch_size: compat.default_max_batch_size()?,
            shutdown_delay: time(SHUTDOWN_DELAY, 0),
            shutdown_grace: time(SHUTDOWN_GRACE, 30_000),
            stall_timeout: timeout(STALL_TIMEOUT, 60_000),
            poll_interval: unless_zero(POLL_INTERVAL, 500),
            reread_interval: compat.reread_interval(),
            model_control: stack.boolean(MODEL_CONTROL).unwrap_or(false),
            shared_memory: stack.boolean(SHARED_MEMORY).unwrap_or(false),
            start_up_models: compat.start_up_models(),
        };
        server.close_unused_ports();
        server.check(stack).map(|()| server)
    }

    /// A port that was named for an API which is switched off stays closed.
    fn close_unused_ports(&mut self) {
        if !self.apis.rest {
            self.port = self.grpc_port.take().unwrap_or(self.port);
        }
        self.grpc_port.take_if(|_| !self.apis.grpc);
        self.metrics_port.take_if(|_| !self.apis.metrics);
    }

    fn check(&self, stack: &Stack<'_>) -> Result<(), ConfigError> {
        let Self { access, port, grpc_port, metrics_port, .. } = self;
        let is_taken = |port: Option<u16>, others: &[Option<u16>]| {
            port.is_some_and(|port| port != 0 && others.contains(&Some(port)))
        };
        let taken = |port: &Option<u16>| {
            format!(
                "Jitney already listens on port {}, which serves everything; remove this",
                port.unwrap_or(0)
            )
        };
        let mistakes = [
            (GRPC_PORT, is_taken(*grpc_port, &[Some(*port)]), taken(grpc_port)),
            (METRICS_PORT, is_taken(*metrics_port, &[Some(*port), *grpc_port]), taken(metrics_port)),
            (TLS_CERTIFICATE, access.tls.is_none(), "`tls_certificate` needs `tls_key`".into()),
            (TLS_KEY, access.tls.is_none(), "`tls_key` needs `tls_certificate`".into()),
            (
                MODEL_CONTROL,
                self.model_control && !access.api_keys.is_empty() && access.admin_keys.is_empty(),
                "with API keys, load and unload need a key of their own; set `admin_keys_file` or JITNEY_ADMIN_KEY".into(),
            ),
        ];
        let given = |(setting, is_wrong, problem): (&Setting, bool, String)| {
            Some(stack.entry(setting.name).filter(|_| is_wrong)?.origin.error(problem))
        };
        mistakes.into_iter().find_map(given).map_or(Ok(()), Err)
    }
}

impl Access {
    pub(crate) fn resolve(
        stack: &Stack<'_>,
        variable: impl Fn(&str) -> Option<OsString>,
    ) -> Result<Self, ConfigError> {
        let files = stack.path(TLS_CERTIFICATE).zip(stack.path(TLS_KEY));
        Ok(Self {
            api_keys: keys(stack.path(API_KEYS_FILE), "JITNEY_API_KEY", &variable)?,
            admin_keys: keys(stack.path(ADMIN_KEYS_FILE), "JITNEY_ADMIN_KEY", &variable)?,
            tls: files.map(|(certificate, key)| Tls { certificate, key }),
        })
    }
}

/// A key is never a flag, which any user of the machine could read, and no message quotes one.
fn keys(
    path: Option<PathBuf>,
    name: &str,
    variable: impl Fn(&str) -> Option<OsString>,
) -> Result<Vec<Key>, ConfigError> {
    let key = |origin: Origin, text: &str| match !text.is_empty()
        && text.bytes().all(|byte| byte.is_ascii_graphic())
    {
        true => Ok(Key(text.into())),
        false => Err(origin.error(format_args!(
            "a key must be one word of ASCII, so that it fits in a header{}",
            lookalike::note(text)
        ))),
    };
    // An empty variable is an error too: a secret that failed to arrive must not open the server.
    let text = variable(name).map(|text| text.to_string_lossy().into_owned());
    let in_variable = text.iter().flat_map(|text| text.split(','));
    let mut keys: Vec<_> = in_variable.map(|text| key(Origin::Variable(name.into()), text.trim())).collect();
    if let Some(path) = path {
        let (file, before) = (TextFile::read(&path)?, keys.len());
        let lines = file.lines().filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
        keys.extend(lines.map(|(origin, line)| key(origin, line)));
        if keys.len() == before {
            return Err(Origin::File(path).error("it holds no key; write one on each line"));
        }
    }
    keys.into_iter().collect()
}
