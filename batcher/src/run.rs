//! What a worker does with a batch: gather, run, check, scatter. A batch that fails is halved and run again,
//! until only the requests that fail alone have the error.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    time::Instant,
};

use crossbeam::utils::CachePadded;
use parking_lot::Mutex;

use crate::{
    BatchFunction, BatchReport, BoxError, Error, Interrupter, Observer, Reason, Tensor, TensorError,
    error::catching,
    job::Job,
    layout::Layout,
    policy::{Batch, RetryBudget, Rules, Task},
    ticket::Ride,
};

/// Runs one queue's batches.
pub(crate) struct Runner {
    /// One for each worker, so no lock is ever contended.
    pub functions: Vec<CachePadded<Mutex<Box<dyn BatchFunction>>>>,
    pub interrupters: Vec<Option<Interrupter>>,
    pub rules: Rules,
    pub layout: Layout,
    pub captured: Vec<Tensor>,
    pub observer: Option<Box<dyn Observer>>,
    /// The pool's.
    pub retries: Arc<Mutex<RetryBudget>>,
}

impl Runner {
    /// Answers every job in the batch, whatever the batch function does. If it succeeds, `on_success` comes first.
    pub fn run(&self, worker: usize, batch: Batch<Job>, on_success: impl FnOnce(Instant)) {
        let reason = batch.reason;
        let Err(failed) = self.attempt(worker, batch, false, on_success) else { return };
        let has_free_pass = self.retries.lock().take_free_pass(Instant::now());

        let mut suspects = vec![failed];
        while let Some(mut first_half) = suspects.pop() {
            let second_half = first_half.split_off(first_half.len() / 2);
            for mut half in [first_half, second_half] {
                half.retain(|job| job.is_wanted(Instant::now()));
                if half.is_empty() {
                    continue;
                }
                if has_free_pass || self.retries.lock().has_room(Instant::now()) {
                    let half = Batch::new(half, reason, &self.rules.settings);
                    suspects.extend(self.attempt(worker, half, true, drop).err());
                } else {
                    half.into_iter().for_each(|job| job.finish(Err(Error::TooManyRetries), &self.layout));
                }
            }
        }
    }

    /// Runs a batch once. If it fails and there is more than one job to blame, they come back unanswered.
    fn attempt(
        &self,
        worker: usize,
        batch: Batch<Job>,
        is_retry: bool,
        on_success: impl FnOnce(Instant),
    ) -> Result<(), Vec<Job>> {
        let started = Instant::now();
        let result = catching(|| self.outputs(worker, &batch));
        let finished = Instant::now();
        let duration = finished - started;

        if let Some(observer) = &self.observer {
            let report = BatchReport {
                rows: batch.rows,
                padding_rows: batch.padding,
                split_requests: batch.tasks.iter().filter(|job| !is_retry && job.starts_a_split()).count(),
                reason: batch.reason,
                is_retry,
                duration,
            };
            // The panic hook has reported it, and callers must not lose their answers to a metric.
            let _ = catch_unwind(AssertUnwindSafe(|| observer.batch_finished(&report)));
        }
        if is_retry && result.is_err() {
            self.retries.lock().charge(finished, duration);
        }

        let mut outputs = match result {
            Ok(outputs) => outputs,
            Err(_) if batch.tasks.len() > 1 => return Err(batch.tasks),
            Err(error) => {
                batch.tasks.into_iter().for_each(|job| job.finish(Err(error.clone()), &self.layout));
                return Ok(());
            }
        };
        on_success(finished);
        for job in batch.tasks {
            let outputs = match batch.reason {
                Reason::Alone => std::mem::take(&mut outputs),
                _ => self.layout.take(
                    &mut outputs,
                    job.rows(),
                    (job.length() < batch.length).then(|| job.length()),
                ),
            };
            job.finish(Ok(Ride { outputs, batch_size: batch.rows, duration, finished }), &self.layout);
        }
        Ok(())
    }

    fn outputs(&self, worker: usize, batch: &Batch<Job>) -> Result<Vec<Tensor>, Error> {
        let failed = |error: BoxError| Error::Function(error.into());
        let is_padded = batch.tasks.iter().any(|job| job.length() < batch.length);
        let inputs = self.gather(batch, is_padded).map_err(|error| failed(error.into()))?;
        let mut function = self.functions[worker].lock();
        let outputs =
            if batch.uses_idle_cores { function.run_on_idle_cores(&inputs) } else { function.run(&inputs) };
        let outputs = outputs.map_err(failed)?;
        if batch.reason != Reason::Alone {
            self.layout.check(&outputs, batch.rows + batch.padding, is_padded.then_some(batch.length))?;
        }
        Ok(outputs)
    }

    fn gather(&self, batch: &Batch<Job>, is_padded: bool) -> Result<Vec<Tensor>, TensorError> {
        let first = &batch.tasks[0].request;
        let joined = first.inputs.iter().enumerate().map(|(at, input)| {
            let parts = batch.tasks.iter().map(|job| &job.request.inputs[at]);
            if input.rows().is_none() {
                Ok(input.clone())
            } else if is_padded {
                let padded: Vec<_> =
                    parts.map(|part| self.layout.pad(at, part, batch.length)).collect::<Result<_, _>>()?;
                padded[0].join(padded[1..].iter(), batch.padding)
            } else {
                input.join(parts.skip(1), batch.padding)
            }
        });
        // Tasks in one lane have the same captured inputs, so the first one's stand for all.
        joined.chain(first.captured.as_ref().unwrap_or(&self.captured).iter().cloned().map(Ok)).collect()
    }
}
