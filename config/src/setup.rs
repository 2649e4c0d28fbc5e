//! Reads everything that the user has said, once. The model folders are then looked in as often as needed.

use std::ffi::OsString;

use crate::{
    Config, ConfigError, Membership, ServeArgs, ServerConfig, args,
    file::{self, File, ModelList, Place},
    foreign::triton::TritonOptions,
    layer::{Layer, Stack},
    resolve, settings,
};

/// All that the user has said. What it comes to depends on what the model folders hold.
#[derive(Debug)]
pub struct Setup {
    pub server: ServerConfig,
    /// Strongest first.
    overrides: [Layer; 3],
    file: File,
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
        let foreign = args.foreign.settings(Stack(vec![&flags]).number(settings::PORT))?;
        let overrides = [foreign, flags, args::variables(&variable)?];
        let mut file = args.config.as_deref().map(file::read).transpose()?.unwrap_or_default();
        file.models.extend(args.models()?);
        args.foreign.read_into(&mut file)?;
        let stack = Stack(overrides.iter().chain([&file.server]).collect());
        let server = ServerConfig::resolve(&stack, &args.foreign, variable)?;
        resolve::check(&file)?;
        let triton = TritonOptions { count_gpus, needs_file: args.foreign.needs_config_files() };
        Ok(Self { server, overrides, file, triton })
    }

    /// A path that held a folder of models or versions still does, even if it is missing or empty just now.
    pub fn following(mut self, earlier: &Self) -> Result<Self, ConfigError> {
        // As in TF Serving, a blank file does not unload every model. It is probably still being written.
        if let (ModelList::Blank(origin), ModelList::Present) =
            (&self.file.model_list, &earlier.file.model_list)
        {
            return Err(
                origin.error("it has no `model_config_list`; write an empty one to unload every model")
            );
        }
        for entry in self
            .file
            .models
            .iter_mut()
            .filter(|it| matches!(it.place, Place::File | Place::Versions(Membership::Named)))
        {
            let Some(before) = earlier.file.models.iter().find(|it| it.source == entry.source) else {
                continue;
            };
            match before.place {
                Place::Repository if entry.origin == before.origin => {
                    (entry.name, entry.place) = (String::new(), Place::Repository)
                }
                Place::Versions(Membership::Named) => entry.place = before.place.clone(),
                _ => {}
            }
        }
        Ok(self)
    }

    /// Looks in the model folders.
    pub fn survey(&self) -> Result<Config, ConfigError> {
        resolve::resolve(
            self.server.clone(),
            &Stack(self.overrides.iter().collect()),
            &self.file,
            self.triton,
        )
    }
}
