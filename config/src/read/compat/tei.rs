//! The flags of text-embeddings-inference (TEI). Some, such as `--pooling`, are Jitney's own already.

use std::{ffi::OsString, path::Path};

use clap::{Args, builder::BoolishValueParser};

use crate::{
    read::{
        folders::{kind_of, parse_source},
        raw::{ModelEntry, RawConfig},
    },
    settings::*,
    spec::Access,
    value::{ConfigError, Origin},
};

const TEI: &str = "TEI's flags";
/// TEI reads each flag from a variable too. Jitney does not, so it refuses those that would change an answer.
const VARIABLES: [&str; 6] =
    ["REVISION", "POOLING", "AUTO_TRUNCATE", "DEFAULT_PROMPT", "DEFAULT_PROMPT_NAME", "DENSE_PATH"];

#[derive(Debug, Clone, Args)]
pub(crate) struct TeiFlags {
    /// A folder, or the hub's owner/repo
    #[arg(long, value_name = "ID", help_heading = TEI)]
    model_id: Option<String>,
    /// Its branch, tag or commit on the hub
    #[arg(long, value_name = "NAME", requires = "model_id", help_heading = TEI)]
    revision: Option<String>,
    /// Its name in requests [default: the last part of its id]
    #[arg(long, value_name = "NAME", requires = "model_id", help_heading = TEI)]
    served_model_name: Option<String>,
    /// As --host
    #[arg(long, value_name = "NAME", help_heading = TEI)]
    hostname: Option<String>,
    /// As --port
    #[arg(short = 'p', value_name = "N", help_heading = TEI)]
    short_port: Option<String>,
    /// As --metrics-port
    #[arg(long, value_name = "N", help_heading = TEI)]
    prometheus_port: Option<String>,
    /// As --max-batch-size
    #[arg(long, value_name = "N", help_heading = TEI)]
    max_batch_requests: Option<String>,
    /// As --max-texts
    #[arg(long, value_name = "N", help_heading = TEI)]
    max_client_batch_size: Option<String>,
    /// As --max-request-size
    #[arg(long, value_name = "SIZE", help_heading = TEI)]
    payload_limit: Option<String>,
    /// As --truncate
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true", help_heading = TEI)]
    #[arg(value_parser = BoolishValueParser::new())]
    auto_truncate: Option<bool>,
    /// As --log-format json
    #[arg(long, help_heading = TEI)]
    json_output: bool,
    /// As --cors-origins
    #[arg(long, value_name = "ORIGIN", help_heading = TEI)]
    cors_allow_origin: Vec<String>,

    #[arg(long, hide = true)]
    api_key: Option<String>,
    #[arg(long, hide = true, alias = "hf-api-token")]
    hf_token: Option<String>,
    #[arg(long, hide = true)]
    dense_path: Option<String>,
}

impl TeiFlags {
    pub fn add_settings(&self, layer: &mut Layer) -> Result<(), ConfigError> {
        let origins = Some(self.cors_allow_origin.join(",")).filter(|all| !all.is_empty());
        let given = [
            ("hostname", HOST, self.hostname.clone()),
            ("port", PORT, self.short_port.clone()),
            ("prometheus-port", METRICS_PORT, self.prometheus_port.clone()),
            ("max-batch-requests", MAX_BATCH_SIZE, self.max_batch_requests.clone()),
            ("max-client-batch-size", MAX_TEXTS, self.max_client_batch_size.clone()),
            ("payload-limit", MAX_REQUEST_SIZE, self.payload_limit.clone()),
            ("auto-truncate", TRUNCATE, self.auto_truncate.map(|truncates| truncates.to_string())),
            ("json-output", LOG_FORMAT, self.json_output.then(|| "json".into())),
            ("cors-allow-origin", CORS_ORIGINS, origins),
        ];
        for (flag, setting, value) in given {
            layer.set_some(setting, value, Origin::Flag(flag.into()))?;
        }
        let refused = [
            ("api-key", &self.api_key, "any user of the machine can read a flag; set JITNEY_API_KEY"),
            ("hf-token", &self.hf_token, "any user of the machine can read a flag; set HF_TOKEN"),
            (
                "dense-path",
                &self.dense_path,
                "a Dense step must be in the ONNX file; name it in modules.json, and export",
            ),
        ];
        let first = refused.into_iter().find(|(_, value, _)| value.is_some());
        first.map_or(Ok(()), |(flag, _, problem)| Err(Origin::Flag(flag.into()).error(problem)))
    }

    pub fn add_model(&self, file: &mut RawConfig) -> Result<(), ConfigError> {
        let Some(id) = &self.model_id else { return Ok(()) };
        let origin = Origin::Flag("model-id".into());
        let is_local = Path::new(id).exists() || id.starts_with(['/', '.']);
        let text = match (is_local, &self.revision) {
            // TEI gives a folder's revision no meaning either.
            (true, _) => id.clone(),
            (false, _) if !id.contains('/') => {
                return Err(origin.error(format_args!(
                    "`{id}` is no folder; give a hub model with its owner, as owner/{id}"
                )));
            }
            (false, None) => format!("hf:{id}"),
            (false, Some(revision)) => format!("hf:{id}@{revision}"),
        };
        let source = parse_source(&text, Path::new("")).map_err(|problem| origin.error(problem))?;
        // A hub model answers to its id in any case, and a name of its own may hold no slash.
        let name = self.served_model_name.clone().filter(|name| is_local || name != id);
        let (name, kind) = (name.unwrap_or_else(|| source.default_name()), kind_of(&source, true));
        file.models.push(ModelEntry { name, source, kind, settings: Layer::default(), origin });
        Ok(())
    }

    /// Beside `--model-id`, these variables were meant for TEI.
    pub fn check_variables(
        &self,
        variable: impl Fn(&str) -> Option<OsString>,
        access: &Access,
    ) -> Result<(), ConfigError> {
        let is_set = |name: &str| self.model_id.is_some() && variable(name).is_some_and(|it| !it.is_empty());
        let refused = |name: &str, remedy: &str| {
            Err(Origin::Variable(name.into())
                .error(format_args!("TEI reads it, but Jitney does not; {remedy}")))
        };
        match VARIABLES.into_iter().find(|name| is_set(name)) {
            Some(name) => {
                refused(name, &format!("unset it, and give --{}", name.to_lowercase().replace('_', "-")))
            }
            None if is_set("API_KEY") && access.api_keys.is_empty() => {
                refused("API_KEY", "set JITNEY_API_KEY")
            }
            None => Ok(()),
        }
    }
}
