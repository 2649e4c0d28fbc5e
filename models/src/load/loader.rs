//! What every step of a load knows.

use jitney_batcher::Pool;
use jitney_config::QueueConfig;
use jitney_onnx::library::Runtime;
use jitney_python::ReadFile;
use parking_lot::Mutex;

use super::error::LoadError;
use crate::servable::{Directory, Placement};

pub(crate) struct Loader<'a> {
    pub config: &'a QueueConfig,
    pub runtime: &'a Runtime,
    pub pool: &'a Pool,
    pub placement: &'a Placement,
    /// For a program that calls other models.
    pub directory: &'a Directory,
    /// The load leaves here the files that only running it has shown, also when it fails.
    pub files_read: &'a Mutex<Vec<ReadFile>>,
    pub offline: bool,
    /// Tells its queue from the one that it replaces, which is open until it has drained.
    pub serial: usize,
}

impl Loader<'_> {
    pub(super) fn failed(&self, problem: impl ToString) -> LoadError {
        LoadError::model(self.config, problem.to_string())
    }
}
