//! Describing a queue before it opens.

use std::sync::Arc;

use crossbeam::utils::CachePadded;
use parking_lot::Mutex;

use super::calibrate::Calibration;
use super::execute::Executor;
use super::handle::{EmptyOutputs, Queue};
use super::overrun::Overruns;
use super::pool::Pool;
use crate::cost::SizeBounds;
use crate::policy::QueuePolicy;
use crate::types::{BatchFunction, BoxError, Layout, Observer, Request, Settings, SetupError, Tensor};

/// A queue that is being described. [`Pool::add_queue`] starts one. Inputs and outputs are named by position.
#[must_use]
pub struct QueueBuilder<'a> {
    pool: &'a Pool,
    batching_queue: String,
    settings: Settings,
    layout: Layout,
    captured: Vec<Tensor>,
    observer: Option<Box<dyn Observer>>,
    empty_outputs: Option<EmptyOutputs>,
    example: Option<Request>,
    idle_workers: usize,
    stops_overruns: bool,
    bounds: SizeBounds,
    few_shapes: Option<Progress<'a>>,
}

type Progress<'a> = Box<dyn FnMut(usize, usize) + 'a>;

impl Pool {
    /// Starts to describe a new queue.
    pub fn add_queue(&self, batching_queue: impl Into<String>) -> QueueBuilder<'_> {
        QueueBuilder {
            pool: self,
            batching_queue: batching_queue.into(),
            settings: Settings::default(),
            layout: Layout::default(),
            captured: Vec::new(),
            observer: None,
            empty_outputs: None,
            example: None,
            stops_overruns: false,
            idle_workers: 1,
            bounds: SizeBounds::USUAL,
            few_shapes: None,
        }
    }
}

impl<'a> QueueBuilder<'a> {
    /// Sets the queue's settings, which [`build`](Self::build) checks.
    pub fn settings(self, settings: Settings) -> Self {
        Self { settings, ..self }
    }

    /// Sets constants that the batch function gets whole, after the requests' inputs.
    pub fn captured_inputs(self, captured: Vec<Tensor>) -> Self {
        Self { captured, ..self }
    }

    /// Says that these `axes` of an input, after its first, hold the request's length. `max_batch_tokens` counts
    /// it, and with `pad_variable_length_inputs` it is padded with the scalar `pad_value`. A request whose length
    /// axes differ from each other is never padded.
    pub fn variable_length_input(mut self, input: usize, axes: &[usize], pad_value: Tensor) -> Self {
        self.layout.variable_inputs.insert(input, (axes.to_vec(), pad_value));
        self
    }

    /// Says that these `axes` of an output, after its first, follow the length. They are trimmed to each caller's own.
    pub fn variable_length_output(mut self, output: usize, axes: &[usize]) -> Self {
        self.layout.variable_outputs.insert(output, axes.to_vec());
        self
    }

    /// Keeps padding within `length`, for a function whose results change once its inputs are longer. A longer
    /// request shares a batch only with others of its own length.
    pub fn pad_up_to(mut self, length: usize) -> Self {
        self.layout.padding_limit = Some(length);
        self
    }

    /// Says that an output does not depend on the rows, so every caller gets all of it.
    pub fn whole_output(mut self, output: usize) -> Self {
        self.layout.whole_outputs.insert(output);
        self
    }

    /// Has [`build`](Self::build) time the batch function on batches of this request's first row, for about half a
    /// second at most unless single runs are that long. The resulting curve gives the batch size if none is set, and
    /// says when to wait. Without it, batches never wait, and cost is learnt from live runs alone.
    pub fn measure_with(self, example: impl Into<Request>) -> Self {
        Self { example: Some(example.into()), ..self }
    }

    /// [Interrupts](BatchFunction::interrupter) a run of several requests once it has taken 2 s, and four times as long
    /// for each row as any run before. It is then halved like one that failed, and the slow request runs last, alone.
    pub fn stop_overruns(self) -> Self {
        Self { stops_overruns: true, ..self }
    }

    /// Lets measuring choose up to 256 rows and 16,384 tokens, as suits a GPU, in place of 64 and 4,096.
    pub fn large_batches(self) -> Self {
        Self { bounds: SizeBounds::LARGE, ..self }
    }

    /// Suits a device on which each new shape is slow the first time. With a [measured](Self::measure_with) curve,
    /// batches are padded to a few sizes and lengths, and [`build`](Self::build) runs each on every worker.
    /// `progress` is called with the number of shapes done, and the total.
    pub fn few_shapes(self, progress: impl FnMut(usize, usize) + 'a) -> Self {
        Self { few_shapes: Some(Box::new(progress)), ..self }
    }

    /// Sends a lone caller's batch to [`BatchFunction::run_on_idle_cores`]. The batch counts as this many `workers`
    /// while it runs, so that later batches do not compete with it for cores. A long run does not get every worker
    /// while other queues of the pool are in use.
    pub fn use_idle_cores(self, workers: usize) -> Self {
        Self { idle_workers: workers, ..self }
    }

    /// Reports each run, for metrics.
    pub fn observer(self, observer: impl Observer) -> Self {
        Self { observer: Some(Box::new(observer)), ..self }
    }

    /// Answers a request that has no rows at once, with what `outputs` makes of its inputs. Only the batch
    /// function's author knows the outputs' ranks, so without this such a request gets
    /// [`Error::NoRows`](crate::Error::NoRows).
    pub fn empty_outputs(self, outputs: impl Fn(&[Tensor]) -> Vec<Tensor> + Send + Sync + 'static) -> Self {
        Self { empty_outputs: Some(Box::new(outputs)), ..self }
    }

    /// Calls `factory` with each worker's number, on this thread, and then opens the queue.
    pub fn build<F: BatchFunction>(
        self,
        mut factory: impl FnMut(usize) -> Result<F, BoxError>,
    ) -> Result<Queue, SetupError> {
        let Self { pool, settings, layout, captured, observer, .. } = self;
        settings.validate()?;
        let make = |worker| Ok(Box::new(factory(worker)?) as Box<dyn BatchFunction>);
        let functions: Result<Vec<_>, _> =
            (0..pool.num_batch_threads() + pool.spare_workers()).map(make).collect();
        let mut functions = functions.map_err(SetupError::Factory)?;

        let example = self.example.map(|example| example.alone_unless_merging(&settings));
        let calibration =
            example.map(|example| Calibration { example, layout: &layout, captured: &captured });
        let size = settings.given_batch_size();
        let curve = calibration.as_ref().and_then(|it| it.measure(&mut *functions[0], self.bounds, size));
        let mut config = QueuePolicy::new(settings, curve);
        config.idle_workers = self.idle_workers;
        if let Some((calibration, progress)) = calibration.zip(self.few_shapes)
            && config.settings.merge_requests
        {
            let pads = config.settings.pad_variable_length_inputs;
            config.keep_to_few_shapes(pads.then(|| calibration.longest(&mut *functions[0])).flatten());
            calibration.warm_up(&mut functions, &config, progress);
        }

        let one_row = config.curve.as_ref().and_then(|curve| curve.points().first()).map(|point| point.time);
        let overruns =
            self.stops_overruns.then(|| Overruns::new(functions.len(), one_row.unwrap_or_default()));
        let interrupters = functions.iter().map(|function| function.interrupter()).collect();
        let functions = functions.into_iter().map(|it| CachePadded::new(Mutex::new(it))).collect();
        let retries = pool.retries.clone();
        let executor =
            Executor { functions, interrupters, overruns, config, layout, captured, observer, retries };
        pool.register(self.batching_queue, Arc::new(executor), self.empty_outputs)
    }
}
