//! What a pool's workers call.
//!
//! A session's threads are fixed when it loads. Batches that run side by side are fastest with one thread each,
//! and a lone caller's with several, so a heavy model on the CPU has a session of each kind.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread,
};

use jitney_batcher::{BatchFunction, BoxError, Interrupter, OutOfMemory};
use jitney_engine::{Cancel, Fault, FaultKind};
use jitney_tensor::Tensor;

use crate::binding::{Binding, Form};

/// One model's sessions, each in its binding.
pub(crate) struct Sessions {
    /// On the CPU, every worker's. On a GPU, the first one's.
    pub binding: Binding,
    pub of_later_workers: Vec<Binding>,
    pub on_idle_cores: Option<Binding>,
    /// Whether one has run since memory was last released.
    has_run: AtomicBool,
}

/// The batch function that one of the pool's workers calls for this model.
pub(crate) struct WorkerFunction {
    sessions: Arc<Sessions>,
    number: usize,
    cancel: Arc<Cancel>,
}

impl Sessions {
    pub fn new(binding: Binding) -> Self {
        Self { binding, of_later_workers: Vec::new(), on_idle_cores: None, has_run: AtomicBool::new(false) }
    }

    fn of(&self, worker: usize) -> &Binding {
        worker.checked_sub(1).and_then(|at| self.of_later_workers.get(at)).unwrap_or(&self.binding)
    }

    pub fn all(&self) -> impl Iterator<Item = &Binding> {
        [&self.binding].into_iter().chain(&self.of_later_workers).chain(&self.on_idle_cores)
    }

    pub fn release_memory(&self, example: &[Tensor]) -> Result<(), Fault> {
        if self.has_run.swap(false, Ordering::Relaxed) {
            self.all().try_for_each(|binding| binding.release_memory(example))?;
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
        self.on_idle_cores.iter().for_each(|binding| drop(binding.call(example)));
    }
}

impl WorkerFunction {
    pub fn new(sessions: &Arc<Sessions>, number: usize) -> Self {
        Self { sessions: sessions.clone(), number, cancel: Arc::default() }
    }

    fn run_batch(&self, inputs: &[Tensor], form: Form, on_idle_cores: bool) -> Result<Vec<Tensor>, BoxError> {
        let Self { sessions, number, cancel } = self;
        let binding =
            sessions.on_idle_cores.as_ref().filter(|_| on_idle_cores).unwrap_or(sessions.of(*number));
        sessions.has_run.store(true, Ordering::Relaxed);
        binding.run_batch(inputs, form, cancel).map_err(|fault| match fault.kind {
            FaultKind::OutOfMemory => OutOfMemory(fault.into()).into(),
            _ => fault.into(),
        })
    }
}

impl BatchFunction for WorkerFunction {
    fn run(&mut self, inputs: &[Tensor]) -> Result<Vec<Tensor>, BoxError> {
        self.run_batch(inputs, Form::Merged, false)
    }

    fn run_on_idle_cores(&mut self, inputs: &[Tensor]) -> Result<Vec<Tensor>, BoxError> {
        self.run_batch(inputs, Form::Merged, true)
    }

    fn run_alone(&mut self, inputs: &[Tensor], on_idle_cores: bool) -> Result<Vec<Tensor>, BoxError> {
        self.run_batch(inputs, Form::Alone, on_idle_cores)
    }

    fn interrupter(&self) -> Option<Interrupter> {
        let cancel = self.cancel.clone();
        Some(Box::new(move || cancel.cancel()))
    }
}
