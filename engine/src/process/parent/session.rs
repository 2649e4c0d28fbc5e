//! A session whose runs happen in runners, one for each run that is under way.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use bytesize::ByteSize;
use jitney_tensor::{Signature, Tensor, TensorSpec};

use super::{
    handle::Stop,
    runner::{Run, Runner},
    sealed::SealedProgram,
    slots::Slots,
    supervision::Supervision,
};
use crate::{Cancel, Device, Fault, FaultKind, Inputs, Interrupt, Session, process::wire::Traits};

/// A run that nobody wants gets as long to finish as its runner took to start. For a fork, it is at most this.
const LONGEST_GRACE: Duration = Duration::from_secs(1);

struct SupervisedSession {
    program: Arc<SealedProgram>,
    /// Tells its idle runners from other sessions'.
    number: u64,
    device: Device,
    threads: usize,
    signature: Signature,
    optional_inputs: Vec<TensorSpec>,
    warnings: Vec<String>,
    isolation: String,
    traits: Traits,
    /// If each runner loads the model for itself, a run waits for one of those, which is sooner than loading another.
    copies: Option<Slots>,
    /// The memory of one loaded model.
    copy_size: u64,
}

/// Why the server stops a run.
enum Reason {
    Fail(Fault),
    /// It may fit `model_memory` in a new runner, once other large runs have ended.
    GiveWay,
}

#[derive(Default)]
struct Cancelled(AtomicBool);

impl SealedProgram {
    /// Each run has `threads` threads of its own. `reason` says why it needs processes, to follow "because".
    pub fn open(
        self: &Arc<Self>,
        device: Device,
        threads: usize,
        reason: &str,
    ) -> Result<Arc<dyn Session>, Fault> {
        static SESSIONS: AtomicU64 = AtomicU64::new(0);
        let started = self.start_runner(device, threads);
        self.flush_output();
        let (runner, hello) = started?;
        let (signature, optional_inputs) = hello.specs()?;
        let (number, traits, copy_size) =
            (SESSIONS.fetch_add(1, Relaxed), hello.traits, runner.usage.of_weights());
        if self.as_external().is_some() && self.size() == 0 {
            self.add_weights(copy_size);
        }
        self.supervision.memory.add(&runner, false);
        self.supervision.memory.keep_idle(number, runner);
        let apart =
            traits.loads_apart.as_ref().map(|reason| format!("; each loads its own copy, since {reason}"));
        Ok(Arc::new(SupervisedSession {
            program: self.clone(),
            number,
            device,
            threads,
            signature,
            optional_inputs,
            warnings: hello.warnings,
            isolation: format!(
                "in child processes, because {reason}{}",
                apart.as_deref().unwrap_or_default()
            ),
            copies: apart.map(|_| Slots::new(1)),
            traits,
            copy_size,
        }))
    }
}

impl SupervisedSession {
    fn supervision(&self) -> &Supervision {
        &self.program.supervision
    }

    /// Runs again only when the run was not at fault: once if it was killed from outside, and once for memory.
    fn run_to_the_end(&self, inputs: &Inputs, cancelled: &Cancelled) -> Result<Vec<Tensor>, Fault> {
        let (supervision, memory) = (self.supervision(), &self.supervision().memory);
        let _copy = self.copies.as_ref().map(|copies| copies.take(|| cancelled.check())).transpose()?;
        let (mut idle, mut turn, mut was_killed) = (memory.take_idle(self.number), None, false);
        loop {
            let mut runner = idle.take().map_or_else(|| self.start_runner(turn.is_some()), Ok)?;
            match self.attempt(&mut runner, inputs, cancelled) {
                Ok(outputs) => {
                    self.keep(runner);
                    return Ok(outputs);
                }
                Err(Stop::Failed(fault)) => return Err(self.after_fault(runner, fault)),
                Err(Stop::Abandoned(Reason::Fail(fault))) => return Err(fault),
                Err(Stop::Abandoned(Reason::GiveWay)) => {
                    drop(runner);
                    while turn.is_none() {
                        cancelled.check()?;
                        turn = memory.try_turn();
                    }
                }
                Err(Stop::Lost) => {
                    let ending = runner.end();
                    supervision.report_crash(&ending);
                    if !ending.is_from_outside() || std::mem::replace(&mut was_killed, true) {
                        let message = format!("its process ended with {ending} on this input");
                        return Err(Fault::new(FaultKind::Crash, message));
                    }
                }
            }
        }
    }

    fn start_runner(&self, has_turn: bool) -> Result<Runner, Fault> {
        let start = || self.program.start_runner(self.device, self.threads);
        let (runner, _) = self.supervision().with_back_off(start)?;
        self.supervision().memory.add(&runner, has_turn);
        Ok(runner)
    }

    fn attempt(
        &self,
        runner: &mut Runner,
        inputs: &Inputs,
        cancelled: &Cancelled,
    ) -> Result<Vec<Tensor>, Stop<Reason>> {
        let (supervision, started) = (self.supervision(), Instant::now());
        let longest_grace = if self.copies.is_some() { Duration::MAX } else { LONGEST_GRACE };
        let (usage, grace) = (runner.usage.clone(), runner.start_time.min(longest_grace));
        let peers = self.program.as_external().map(|external| &*external.peers);
        let (held_before, mut unwanted_since) = (usage.bytes(), None);
        runner.run(Run { inputs, is_trial: supervision.is_loading(), peers }, || {
            let limit = supervision.memory.limit();
            if let Err(fault) = cancelled.check()
                && unwanted_since.get_or_insert_with(Instant::now).elapsed() >= grace
            {
                Some(Reason::Fail(fault))
            } else if let Err(fault) = supervision.check_load(started) {
                Some(Reason::Fail(fault))
            } else if usage.bytes().saturating_sub(held_before) > limit {
                Some(Reason::Fail(Fault::past_model_memory(limit)))
            } else {
                supervision.memory.must_give_way(&usage).then_some(Reason::GiveWay)
            }
        })
    }

    fn keep(&self, mut runner: Runner) {
        let (memory, was_measured) = (&self.supervision().memory, runner.measure_if_due());
        memory.keep_idle(self.number, runner);
        if was_measured {
            memory.make_room();
        }
    }

    /// Keeps the runner only if it is still sound, and returns the fault that the caller is to see.
    fn after_fault(&self, runner: Runner, fault: Fault) -> Fault {
        match fault.kind {
            FaultKind::OutOfMemory if self.device == Device::Cpu => {
                return Fault::past_model_memory(self.supervision().memory.limit());
            }
            FaultKind::GpuLost => self.supervision().report_crash(&fault),
            _ => self.keep(runner),
        }
        fault
    }
}

impl Session for SupervisedSession {
    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn optional_inputs(&self) -> &[TensorSpec] {
        &self.optional_inputs
    }

    fn warnings(&self) -> &[String] {
        &self.warnings
    }

    fn device(&self) -> Device {
        self.device
    }

    fn isolation(&self) -> String {
        self.isolation.clone()
    }

    fn takes_requests(&self) -> bool {
        self.traits.takes_requests
    }

    /// The copies after the first may take half of `model_memory`.
    fn reserve(&self, runs: usize) -> Result<(), Fault> {
        let Some(copies) = &self.copies else { return Ok(()) };
        let memory = &self.supervision().memory;
        let room = (memory.limit() / 2).checked_div(self.copy_size).map_or(usize::MAX, |room| room as usize);
        let more = room.min(runs - 1);
        if more < runs - 1 {
            let (model, size, count) = (self.supervision().model(), ByteSize(self.copy_size), more + 1);
            tracing::warn!(
                model,
                "only {count} of {runs} workers can run it at once, since each needs a copy of {size}; raise \
                 `model_memory`, or set `num_batch_threads` to {count} so that each has more threads"
            );
        }
        let start = || {
            memory.keep_idle(self.number, self.start_runner(false)?);
            self.program.add_weights(self.copy_size);
            copies.add_one();
            Ok(())
        };
        thread::scope(|scope| {
            let threads: Vec<_> =
                (0..more).map(|_| thread::Builder::new().spawn_scoped(scope, start)).collect();
            threads.into_iter().try_for_each(|thread| {
                thread.map_err(|error| Fault::cannot_start(&error))?.join().expect("starting does not panic")
            })
        })
    }

    fn run(&self, inputs: &Inputs, cancel: &Cancel) -> Result<Vec<Tensor>, Fault> {
        self.supervision().check_load(Instant::now())?;
        let cancelled = Arc::new(Cancelled::default());
        cancel.watch(cancelled.clone(), || self.run_to_the_end(inputs, &cancelled))
    }

    /// A runner that has grown is ended if it is cheap to replace. A GPU keeps its memory.
    fn release_memory(&self, _example: &Inputs) -> Result<(), Fault> {
        if self.copies.is_none() && !self.traits.wants_notice {
            self.supervision().memory.end_grown_idle(self.number);
        }
        Ok(())
    }

    fn finalize(&self) {
        while let Some(runner) = self.supervision().memory.take_idle(self.number) {
            if self.traits.wants_notice {
                runner.finalize();
            }
        }
        self.program.flush_output();
    }
}

impl Drop for SupervisedSession {
    fn drop(&mut self) {
        self.finalize();
    }
}

impl Cancelled {
    fn check(&self) -> Result<(), Fault> {
        if self.0.load(Relaxed) {
            Err(Fault::other("it was stopped, since its callers had gone"))
        } else {
            Ok(())
        }
    }
}

impl Interrupt for Cancelled {
    fn interrupt(&self) {
        self.0.store(true, Relaxed);
    }
}
