//! The first steps of a Python model's load.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
    time::Instant,
};

use jitney_batcher::Observer;
use jitney_config::{Device, QueueConfig};
use jitney_engine::process::Supervision;
use jitney_onnx::library::count_gpus;
use jitney_protocol::pb::{self, Int64, inference::ModelConfig};
use jitney_python::{PythonModel, PythonProgram, interpreter};

use super::{Opened, error::LoadError, loader::Loader};
use crate::{
    artifact::Companions,
    servable::{Loaded, PeersOf},
};

const ENVIRONMENT: &str = "EXECUTION_ENV_PATH";

impl Loader<'_> {
    pub(super) fn load_python(
        &self,
        path: &Path,
        supervision: &Arc<Supervision>,
        observer: impl Observer,
    ) -> Result<Loaded, LoadError> {
        let started = Instant::now();
        let program = Arc::new(self.seal_python(path, supervision)?);
        let loaded = self.open(&*program).and_then(|binding| {
            let opened = Opened {
                program: program.clone(),
                binding,
                open_time: started.elapsed(),
                companions: Companions::Disk(path.into()),
                classes: BTreeMap::new(),
            };
            let config = &self.completed_config(&program)?;
            Loader { config, ..*self }.put_in_queue(opened, started, supervision, observer)
        });
        *self.files_read.lock() = program.files_read();
        loaded
    }

    fn seal_python(&self, path: &Path, supervision: &Arc<Supervision>) -> Result<PythonProgram, LoadError> {
        self.check_gpus()?;
        let model = PythonModel {
            path,
            interpreter: &self.interpreter(path)?,
            threads: self.placement.intra_op,
            is_on_gpu: self.placement.is_on_gpu(),
            version: self.config.version,
            triton_config: pb::to_json(&self.triton_config(), Int64::Number),
        };
        let peers = Box::new(PeersOf::new(self.directory, self.pool.shared_name()));
        PythonProgram::seal(&model, supervision, peers).map_err(|problem| self.failed(problem))
    }

    /// The model brings its own CUDA libraries, so only the devices are checked.
    fn check_gpus(&self) -> Result<(), LoadError> {
        let is_missing =
            |device: &&Device| matches!(device, Device::Cuda(it) if usize::from(*it) >= count_gpus());
        match self.placement.devices.iter().find(is_missing) {
            Some(device) => Err(self.failed(format_args!("there is no {device}; set `device` to cpu"))),
            None => Ok(()),
        }
    }

    /// The `python` setting comes before the environment that a `config.pbtxt` names.
    fn interpreter(&self, path: &Path) -> Result<PathBuf, LoadError> {
        let named = self.config.declared.file.as_ref().and_then(|file| file.parameters.get(ENVIRONMENT));
        let Some(named) = named.filter(|_| self.config.python.is_none()) else {
            return Ok(interpreter(self.config.python.as_deref()));
        };
        let model_folder = path.ancestors().nth(2).unwrap_or(path).to_string_lossy();
        let folder = PathBuf::from(named.string_value.replace("$$TRITON_MODEL_DIRECTORY", &model_folder));
        match folder.is_dir() {
            true => Ok(folder.join("bin/python3")),
            false => Err(self.failed(format_args!(
                "its `{ENVIRONMENT}` is not a folder; unpack the environment and name its folder, or set `python`"
            ))),
        }
    }

    /// What `initialize` and `auto_complete_config` are shown.
    fn triton_config(&self) -> ModelConfig {
        let mut config = self.config.declared.file.clone().unwrap_or_default();
        (config.name, config.backend) = (self.config.model_names[0].clone(), "python".into());
        config.max_batch_size.get_or_insert(0);
        config.instance_group = self.placement.instance_groups(&config.name, config.instance_group);
        config
    }

    /// With what `auto_complete_config` has added.
    fn completed_config(&self, program: &PythonProgram) -> Result<QueueConfig, LoadError> {
        let mut config = self.config.clone();
        let Some(json) = program.triton_config() else { return Ok(config) };
        let file: ModelConfig = pb::from_json(json).map_err(|problem| {
            self.failed(format_args!("`auto_complete_config` made a mistake: {problem}"))
        })?;
        if config.settings.given_batch_size().is_none() && file.max_batch_size() > 0 {
            config.settings.max_batch_size = Some(file.max_batch_size() as usize);
        }
        config.declared.file = Some(file);
        Ok(config)
    }
}
