//! The last step of a load: warms a model's sessions, measures its cost, and opens its queue.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use indicatif::{ProgressBar, ProgressFinish};
use jitney_batcher::{Observer, Queue, QueueBuilder, Settings};
use jitney_tensor::Tensor;

use super::{error::LoadError, loader::Loader};
use crate::{
    binding::{Binding, layout::Layout},
    probe::Probed,
    servable::{Sessions, WorkerFunction},
};

/// A shorter run is over before other threads have woken to help.
const SHORTEST_SHARED_RUN: Duration = Duration::from_micros(100);
/// The session for lone callers has its own copy of the weights, so larger models go without.
const MOST_COPIED_BYTES: u64 = 512 << 20;

pub(super) struct Calibrated {
    pub sessions: Arc<Sessions>,
    pub queue: Queue,
    /// With the verdict applied.
    pub settings: Settings,
    pub lone_caller_threads: Option<usize>,
}

impl Loader<'_> {
    pub(super) fn calibrate(
        &self,
        probed: &Probed,
        observer: impl Observer,
    ) -> Result<Calibrated, LoadError> {
        if let Err(error) = &probed.example {
            let source = &self.config.source;
            tracing::warn!(
                "{source} is neither warmed up nor measured, since it refused made-up inputs: {error}"
            );
        }
        let lone_caller_threads = self.placement.for_lone_caller.filter(|_| gains_from_idle_cores(probed));
        let sessions = Arc::new(self.open_other_sessions(probed, lone_caller_threads)?);
        probed.example.iter().for_each(|example| sessions.warm_up(self.placement.workers, example));

        let mut settings = self.config.settings.clone();
        settings.merge_requests = probed.verdict.merges();
        settings.pad_variable_length_inputs = probed.verdict.pads();
        let queue = (self.describe_queue(&probed.binding, probed.example.as_deref().ok()))
            .settings(settings.clone())
            .observer(observer)
            .stop_overruns()
            .use_idle_cores(lone_caller_threads.unwrap_or(1))
            .build(|worker| Ok(WorkerFunction::new(&sessions, worker)))?;
        self.warn_of_a_target_out_of_reach(&queue);
        Ok(Calibrated { sessions, queue, settings, lone_caller_threads })
    }

    /// On a GPU each worker has a session of its own. On the CPU they share one.
    fn open_other_sessions(
        &self,
        probed: &Probed,
        lone_caller_threads: Option<usize>,
    ) -> Result<Sessions, LoadError> {
        let open = |worker, threads| {
            let session = probed.program.open(self.placement.device_of(worker), threads);
            session.map(|session| probed.binding.on(session)).map_err(|fault| self.failed(fault))
        };
        let runs = if self.placement.is_on_gpu() { 1 } else { self.placement.workers };
        probed.binding.session().reserve(runs).map_err(|fault| self.failed(fault))?;
        let mut sessions = Sessions::new(probed.binding.clone());
        sessions.on_idle_cores = lone_caller_threads.map(|threads| open(0, threads)).transpose()?;
        for worker in (1..self.placement.workers).filter(|_| self.placement.is_on_gpu()) {
            sessions.of_later_workers.push(open(worker, self.placement.intra_op)?);
        }
        Ok(sessions)
    }

    fn describe_queue(&self, binding: &Binding, example: Option<&[Tensor]>) -> QueueBuilder<'_> {
        let signature = binding.signature().clone();
        let mut queue = (self.pool.add_queue(format!("{}#{}", self.config.batching_queue, self.serial)))
            .empty_outputs(move |inputs| signature.empty_outputs(inputs));
        if let Some((request, _)) = example.and_then(|example| {
            binding.request(binding.named(example), binding.usual_caller(), None, None).ok()
        }) {
            queue = queue.measure_with(request);
        }
        if binding.is_on_gpu() {
            queue = queue.large_batches();
        }
        if self.config.few_shapes.unwrap_or(binding.is_on_gpu()) {
            queue = queue.few_shapes(show_warm_up(self.config.model_names[0].clone()));
        }
        binding.layout.iter().fold(queue, describe_layout)
    }

    fn warn_of_a_target_out_of_reach(&self, queue: &Queue) {
        let one_row = queue.cost_curve().and_then(|curve| curve.points().first()).map(|point| point.time);
        if let Some((target, one_row)) = self.config.settings.latency_target.zip(one_row)
            && target < one_row
        {
            tracing::warn!(
                "`latency_target` is {target:?}, but one row of model `{}` takes {one_row:.1?}, so every request \
                 that has to wait will be refused; raise the target",
                self.config.model_names[0]
            );
        }
    }
}

/// Whether a model should have a second session, with more threads, for lone callers.
pub(super) fn gains_from_idle_cores(Probed { program, binding, example, .. }: &Probed) -> bool {
    let Ok(example) = example else { return false };
    let is_long = |_| {
        let started = Instant::now();
        binding.call(example).is_ok() && started.elapsed() >= SHORTEST_SHARED_RUN
    };
    // Noise only adds time, so one short run settles it.
    program.can_add_threads() && program.size() <= MOST_COPIED_BYTES && (0..3).all(is_long)
}

/// Writes a line in the log, and on a terminal shows a bar.
fn show_warm_up(name: String) -> impl FnMut(usize, usize) {
    let bar = ProgressBar::no_length().with_finish(ProgressFinish::AndClear);
    move |done, shapes| {
        if done == 0 {
            tracing::info!("warming up {shapes} shapes of model `{name}`");
            bar.set_length(shapes as u64);
        }
        bar.set_position(done as u64);
    }
}

/// Tells the batcher which axes hold lengths, and which outputs have no rows.
fn describe_layout<'a>(mut queue: QueueBuilder<'a>, layout: &Layout) -> QueueBuilder<'a> {
    let lengths = &layout.lengths;
    // The batcher counts only the inputs that have rows.
    let batched = (0..lengths.inputs.len()).filter(|&input| layout.inputs.0[input].is_some());
    for (at, input) in batched.enumerate().filter(|&(_, input)| !lengths.inputs[input].is_empty()) {
        queue = queue.variable_length_input(at, &lengths.inputs[input], lengths.pad_values[input].clone());
    }
    if let Some(limit) = lengths.limit {
        queue = queue.pad_up_to(limit);
    }
    for (at, axis) in layout.outputs.0.iter().enumerate() {
        queue = match axis {
            Some(_) => queue.variable_length_output(at, lengths.outputs.get(at).map_or(&[], Vec::as_slice)),
            None => queue.whole_output(at),
        };
    }
    queue
}
