//! The command line of `jitney serve`, and the variables that stand in for its flags.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
};

use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};

use super::{
    compat::CompatFlags,
    folders::{kind_of, parse_source},
    raw::{ModelEntry, SourceKind},
};
use crate::{
    settings::{Layer, SETTINGS, Setting},
    spec::Source,
    value::{ConfigError, Kind, Origin},
};

#[derive(Debug, Clone, Args)]
pub struct ServeArgs {
    #[arg(
        value_name = "MODEL",
        help = "file.onnx, a repository, a folder of versions, hf:owner/repo[@revision][:file], or NAME= before one model"
    )]
    models: Vec<String>,

    /// A TOML file of models and settings
    #[arg(long, value_name = "FILE")]
    pub(crate) config: Option<PathBuf>,

    /// Serve a small built-in model that reads handwritten digits
    #[arg(long)]
    demo: bool,

    #[command(flatten)]
    settings: SettingFlags,

    #[command(flatten)]
    pub(crate) compat: CompatFlags,
}

/// The text given for each setting that has a flag on the command line.
#[derive(Debug, Clone)]
struct SettingFlags(Vec<(&'static Setting, String)>);

impl ServeArgs {
    pub(crate) fn flags(&self) -> Result<Layer, ConfigError> {
        let mut layer = Layer::default();
        for (setting, text) in &self.settings.0 {
            layer.set(setting, &text.as_str().into(), Origin::Flag(setting.flag()))?;
        }
        Ok(layer)
    }

    pub(crate) fn models(&self) -> Result<Vec<ModelEntry>, ConfigError> {
        let named = self.models.iter().map(|text| {
            // A path may hold `=` too, as in `runs/lr=0.1/model.onnx`.
            let is_name = |name: &str| !name.contains(['/', ':']) && !Path::new(text).exists();
            match text.split_once('=') {
                Some((name, source)) if is_name(name) => (Some(name), parse_source(source, Path::new(""))),
                _ => (None, parse_source(text, Path::new(""))),
            }
        });
        named
            .chain(self.demo.then_some((None, Ok(Source::Demo))))
            .map(|(name, source)| {
                let source = source.map_err(|problem| Origin::CommandLine.error(problem))?;
                let kind = kind_of(&source, name.is_some());
                let default =
                    || if kind == SourceKind::Repository { String::new() } else { source.default_name() };
                let name = name.map_or_else(default, str::to_owned);
                Ok(ModelEntry { name, source, kind, settings: Layer::default(), origin: Origin::CommandLine })
            })
            .collect()
    }
}

pub(crate) fn variables(variable: impl Fn(&str) -> Option<OsString>) -> Result<Layer, ConfigError> {
    let mut layer = Layer::default();
    for setting in SETTINGS {
        let value = variable(&setting.variable()).unwrap_or_default();
        let text = value.to_string_lossy();
        // Kubernetes sets JITNEY_GRPC_PORT=tcp://... for a Service called `jitney-grpc`.
        if !text.trim().is_empty() && !text.starts_with("tcp://") {
            layer.set(setting, &text.as_ref().into(), Origin::Variable(setting.variable()))?;
        }
    }
    Ok(layer)
}

impl Args for SettingFlags {
    fn augment_args(command: Command) -> Command {
        command.args(SETTINGS.iter().map(|setting| {
            let flag = Arg::new(setting.name)
                .long(setting.flag())
                // TF Serving's spelling.
                .aliases(setting.name.contains('_').then_some(setting.name))
                .action(ArgAction::Append)
                .allow_negative_numbers(true)
                .allow_hyphen_values(matches!(setting.kind, Kind::Duration))
                .value_name(setting.kind.placeholder())
                .help(setting.help)
                .help_heading(setting.scope.heading());
            match setting.kind {
                Kind::Boolean | Kind::BooleanOrAuto => flag.num_args(0..=1).default_missing_value("true"),
                Kind::Switch => flag.num_args(0..=1).default_missing_value("true").require_equals(true),
                _ => flag,
            }
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for SettingFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = |setting: &&'static Setting| {
            let mut values = matches.get_many::<String>(setting.name)?.cloned();
            // A repeated flag adds to a list, and replaces anything else.
            let text = match setting.kind {
                Kind::Numbers | Kind::Names | Kind::WebOrigins | Kind::Constants => {
                    values.collect::<Vec<_>>().join(",")
                }
                _ => values.next_back()?,
            };
            Some((*setting, text))
        };
        Ok(Self(SETTINGS.iter().filter_map(given).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}
