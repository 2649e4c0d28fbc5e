//! What a pool's workers call.
//!
//! A session's threads are fixed when it loads. Batches that run side by side are fastest with one thread each,
//! and a lone caller's with several, so a heavy model on the CPU has a session of each kind.

use std::{
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

use jitney_batcher::{BatchFunction, BoxError, Interrupter, OutOfMemory};
use jitney_tensor::Tensor;
use ort::session::RunOptions;

use crate::{Fault, RunError, function::Function};

/// A shorter run is over before other threads have woken to help.
const SHORTEST_SHARED_RUN: Duration = Duration::from_micros(100);
/// The second session has its own copy of the weights, so larger ones go without.
const MOST_COPIED_BYTES: u64 = 512 << 20;

static GPU_FAULT: OnceLock<RunError> = OnceLock::new();

/// The fault that has left CUDA unusable in this process, if there has been one.
pub fn gpu_fault() -> Option<&'static RunError> {
    GPU_FAULT.get()
}

/// One model's.
pub(crate) struct Sessions {
    /// On the CPU, every worker's. On a GPU, the first one's.
    pub function: Function,
    pub of_later_workers: Vec<Function>,
    pub on_idle_cores: Option<Function>,
    /// Since memory was last released.
    has_run: AtomicBool,
}

pub(crate) struct Worker {
    sessions: Arc<Sessions>,
    number: usize,
    /// Holds the flag that ends a run after its current operator.
    options: Arc<RunOptions>,
}

impl Sessions {
    pub fn new(function: Function) -> Self {
        Self { function, of_later_workers: Vec::new(), on_idle_cores: None, has_run: AtomicBool::new(false) }
    }

    fn of(&self, worker: usize) -> &Function {
        worker.checked_sub(1).and_then(|at| self.of_later_workers.get(at)).unwrap_or(&self.function)
    }

    /// The runtime shrinks its arena only at the end of a run that asks for it.
    pub fn release_memory(&self, example: &[Tensor]) -> ort::Result<()> {
        if !self.function.is_on_gpu() && self.has_run.swap(false, Ordering::Relaxed) {
            let mut options = RunOptions::new()?;
            options.set("memory.enable_memory_arena_shrinkage", "cpu:0")?;
            for function in [&self.function].into_iter().chain(&self.on_idle_cores) {
                function.call_with(example, Some(&options)).map_err(ort::Error::wrap)?;
            }
        }
        Ok(())
    }

    /// Runs side by side, as the workers will, so that the runtime's arena grows to hold them all.
    pub fn warm_up(&self, workers: usize, example: &[Tensor]) {
        thread::scope(|scope| {
            for worker in 0..workers {
                // Short of threads, the first callers just find the arena smaller.
                let _ = thread::Builder::new().spawn_scoped(scope, move || self.of(worker).call(example));
            }
        });
        self.on_idle_cores.iter().for_each(|function| drop(function.call(example)));
    }
}

impl Worker {
    pub fn new(sessions: &Arc<Sessions>, number: usize) -> Result<Self, BoxError> {
        Ok(Self { sessions: sessions.clone(), number, options: Arc::new(RunOptions::new()?) })
    }

    fn run_on(&self, function: &Function, inputs: &[Tensor]) -> Result<Vec<Tensor>, BoxError> {
        self.sessions.has_run.store(true, Ordering::Relaxed);
        self.options.unterminate()?;
        if !function.is_on_gpu() {
            return Ok(function.run_batch(inputs, &self.options)?);
        }
        let result = gpu_fault().cloned().map_or_else(|| function.run_batch(inputs, &self.options), Err);
        result.map_err(|error| match error.fault {
            Fault::OutOfMemory => {
                tracing::warn!("a GPU ran out of memory, so the batch is halved: {error}");
                OutOfMemory(error.into()).into()
            }
            Fault::GpuLost => GPU_FAULT.get_or_init(|| error).clone().into(),
            Fault::Data | Fault::Other => error.into(),
        })
    }
}

impl BatchFunction for Worker {
    fn run(&mut self, inputs: &[Tensor]) -> Result<Vec<Tensor>, BoxError> {
        self.run_on(self.sessions.of(self.number), inputs)
    }

    fn run_on_idle_cores(&mut self, inputs: &[Tensor]) -> Result<Vec<Tensor>, BoxError> {
        self.run_on(self.sessions.on_idle_cores.as_ref().unwrap_or(&self.sessions.function), inputs)
    }

    fn interrupter(&self) -> Option<Interrupter> {
        let options = self.options.clone();
        Some(Box::new(move || drop(options.terminate())))
    }
}

/// Whether a model whose files have this many `bytes` should have a second session for lone callers.
pub(crate) fn gains_from_idle_cores(function: &Function, example: &[Tensor], bytes: u64) -> bool {
    let is_long = |_| {
        let started = Instant::now();
        function.call(example).is_ok() && started.elapsed() >= SHORTEST_SHARED_RUN
    };
    // Noise only adds time, so one short run settles it.
    bytes <= MOST_COPIED_BYTES && (0..3).all(is_long)
}
