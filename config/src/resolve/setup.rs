//! Reads the flags, variables and files once. The model folders can then be searched as often as needed.

use std::ffi::OsString;

use super::{check::check, pools};
use crate::{
    read::{self, ModelList, RawConfig, ServeArgs, SourceKind, toml_file, triton::TritonOptions},
    settings::{self, Layer, Stack},
    spec::{Access, Config, Membership, ServerConfig},
    value::ConfigError,
};

/// The flags, variables and files. The [`Config`] that they give depends on what the model folders hold.
#[derive(Debug, Clone)]
pub struct Setup {
    pub server: ServerConfig,
    /// The layers that take precedence over the file, highest first.
    overrides: [Layer; 3],
    raw: RawConfig,
    triton: TritonOptions,
}

impl Setup {
    /// `variable` looks up one environment variable, and `count_gpus` asks the machine how many GPUs it has.
    pub fn read(
        args: &ServeArgs,
        variable: impl Fn(&str) -> Option<OsString>,
        count_gpus: fn() -> usize,
    ) -> Result<Self, ConfigError> {
        let flags = args.flags()?;
        let compat = args.compat.settings(Stack(vec![&flags]).number(settings::PORT))?;
        let overrides = [compat, flags, read::variables(&variable)?];
        let mut raw = args.config.as_deref().map(toml_file::read).transpose()?.unwrap_or_default();
        raw.models.extend(args.models()?);
        args.compat.read_into(&mut raw)?;
        let stack = Stack(overrides.iter().chain([&raw.server]).collect());
        let server = ServerConfig::resolve(&stack, &args.compat, &variable)?;
        args.compat.tei.check_variables(variable, &server.access)?;
        check(&raw)?;
        let triton = TritonOptions { count_gpus, needs_file: args.compat.needs_config_files() };
        Ok(Self { server, overrides, raw, triton })
    }

    /// Reads the keys again, from the files that this setup names.
    pub fn reread_access(&self, variable: impl Fn(&str) -> Option<OsString>) -> Result<Access, ConfigError> {
        Access::resolve(&Stack(self.overrides.iter().chain([&self.raw.server]).collect()), variable)
    }

    /// Adapts a setup that was read again to the `earlier` one. A path that was a repository or a folder of versions
    /// stays one, even if it is missing or empty just now.
    pub fn reconcile_with(mut self, earlier: &Self) -> Result<Self, ConfigError> {
        // As in TF Serving, a blank file does not unload every model. It is probably still being written.
        if let (ModelList::Blank(origin), ModelList::Present) =
            (&self.raw.model_list, &earlier.raw.model_list)
        {
            return Err(
                origin.error("it has no `model_config_list`; write an empty one to unload every model")
            );
        }
        for entry in self
            .raw
            .models
            .iter_mut()
            .filter(|it| matches!(it.kind, SourceKind::File | SourceKind::Versions(Membership::Named)))
        {
            let Some(before) = earlier.raw.models.iter().find(|it| it.source == entry.source) else {
                continue;
            };
            match before.kind {
                SourceKind::Repository if entry.origin == before.origin => {
                    (entry.name, entry.kind) = (String::new(), SourceKind::Repository)
                }
                SourceKind::Versions(Membership::Named) => entry.kind = before.kind.clone(),
                _ => {}
            }
        }
        Ok(self)
    }

    /// Searches the model folders, and applies the settings to the models that it finds.
    pub fn resolve(&self) -> Result<Config, ConfigError> {
        pools::resolve(self.server.clone(), &Stack(self.overrides.iter().collect()), &self.raw, self.triton)
    }
}
