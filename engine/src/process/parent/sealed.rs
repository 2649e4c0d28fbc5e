//! A program's private copy, and the process that has it open.

use std::{
    fs::File,
    io::{self, Write},
    os::fd::AsFd,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU32, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tempfile::TempDir;

use super::{
    external::External,
    handle::{Process, Stop, crashed_while_opening},
    runner::Runner,
    supervision::Supervision,
};
use crate::{
    Device, Fault,
    process::wire::{CommandLine, Hello, Order, RunnerSettings, memory_file},
};

/// Opening a program may take `load_timeout`, and a second more for each this many bytes.
const BYTES_OPENED_PER_SECOND: u64 = 10 << 20;
/// A runtime may hold a program as bytes, as parsed messages, as tensors and as packed tensors, all at once.
const COPIES_WHILE_OPENING: u64 = 8;
const SLACK_WHILE_OPENING: u64 = 512 << 20;

/// Its process starts from this copy, and so does any that replaces it, whatever is on disk by then.
pub struct SealedProgram {
    /// This comes first, so that it has ended before its folders are removed.
    process: Mutex<Option<Arc<Process>>>,
    pub(super) supervision: Arc<Supervision>,
    launch: Launch,
    /// The bytes of memory that its weights are taken to hold.
    size: AtomicU64,
    runners: AtomicU32,
}

enum Launch {
    Fork { file: File, weights: Option<Arc<TempDir>>, scratch: OnceLock<Option<TempDir>> },
    External(External),
}

impl SealedProgram {
    /// `size` counts the `weights` too. No process starts until a session opens.
    pub fn new(
        supervision: &Arc<Supervision>,
        bytes: &[u8],
        weights: Option<Arc<TempDir>>,
        size: u64,
    ) -> Result<Self, Fault> {
        let filled = |file: io::Result<File>| file.and_then(|mut file| file.write_all(bytes).map(|()| file));
        // On disk the copy takes no memory. A container may have no disk that can be written.
        let file = filled(tempfile::tempfile()).or_else(|_| filled(memory_file().map(File::from)));
        let file = file.map_err(|error| Fault::other(format_args!("it cannot be copied: {error}")))?;
        let program = Self::of(supervision, Launch::Fork { file, weights, scratch: OnceLock::new() });
        program.add_weights(size);
        Ok(program)
    }

    /// Its size is measured once it has loaded.
    pub fn external(supervision: &Arc<Supervision>, external: External) -> Self {
        Self::of(supervision, Launch::External(external))
    }

    fn of(supervision: &Arc<Supervision>, launch: Launch) -> Self {
        let (process, size, runners) = Default::default();
        Self { process, supervision: supervision.clone(), launch, size, runners }
    }

    pub(super) fn as_external(&self) -> Option<&External> {
        match &self.launch {
            Launch::External(external) => Some(external),
            Launch::Fork { .. } => None,
        }
    }

    pub(super) fn size(&self) -> u64 {
        self.size.load(Relaxed)
    }

    pub(super) fn add_weights(&self, bytes: u64) {
        self.size.fetch_add(bytes, Relaxed);
        self.supervision.memory.weights.fetch_add(bytes, Relaxed);
    }

    pub(super) fn flush_output(&self) {
        self.as_external().inspect(|external| (external.flush_output)());
    }

    /// Starts the program's process too, if it has none or that one has gone.
    pub(super) fn start_runner(&self, device: Device, threads: usize) -> Result<(Runner, Hello), Fault> {
        let (serial, model_memory) = (self.runners.fetch_add(1, Relaxed), self.supervision.memory.limit());
        let settings = RunnerSettings { device, threads, serial, model_memory };
        let timeout = self
            .supervision
            .load_timeout
            .saturating_add(Duration::from_secs(self.size() / BYTES_OPENED_PER_SECOND));
        let too_slow =
            || Fault::other(format_args!("opening it was stopped after {timeout:?}; raise `load_timeout`"));
        loop {
            let (process, is_new) = self.process(model_memory).map_err(|stop| match stop {
                Stop::Failed(fault) => fault,
                Stop::Lost | Stop::Abandoned(()) => too_slow(),
            })?;
            match Runner::start(&process, settings, timeout) {
                Ok(started) => return Ok(started),
                Err(Stop::Failed(fault)) => return Err(fault),
                Err(stop) => {
                    let ending = process.end();
                    self.process.lock().take_if(|current| Arc::ptr_eq(current, &process));
                    match stop {
                        Stop::Abandoned(()) => return Err(too_slow()),
                        _ if is_new => return Err(crashed_while_opening(ending)),
                        _ => {}
                    }
                }
            }
        }
    }

    /// Returns the process, and whether this call started it.
    fn process(&self, model_memory: u64) -> Result<(Arc<Process>, bool), Stop<()>> {
        let mut slot = self.process.lock();
        if let Some(process) = &*slot {
            return Ok((process.clone(), false));
        }
        let supervisor = &self.supervision.supervisor;
        let process = match &self.launch {
            Launch::Fork { file, weights, scratch } => {
                let scratch = scratch.get_or_init(|| supervisor.temporary_folder().ok());
                let order = Order::StartModel {
                    weights: weights.as_ref().map(|folder| folder.path().into()),
                    scratch: scratch.as_ref().map(|folder| folder.path().into()),
                    size: self.size(),
                    memory: model_memory + self.size() * COPIES_WHILE_OPENING + SLACK_WHILE_OPENING,
                };
                supervisor.start_model(&order, &[file.as_fd()])?
            }
            Launch::External(External { program, remedy, arguments, environment, output, files, .. }) => {
                let line = CommandLine {
                    program: program.clone(),
                    remedy: remedy.to_string(),
                    arguments: arguments.clone(),
                    environment: environment.clone(),
                };
                let files = [output, &files[0], &files[1]].map(AsFd::as_fd);
                supervisor.start_model(&Order::StartExternal(line), &files)?
            }
        };
        Ok((slot.insert(Arc::new(process)).clone(), true))
    }
}

impl Drop for SealedProgram {
    fn drop(&mut self) {
        self.supervision.memory.weights.fetch_sub(self.size(), Relaxed);
    }
}
