//! Describing a queue before it opens.

use std::sync::Arc;

use crossbeam::utils::CachePadded;
use parking_lot::Mutex;

use crate::{
    BatchFunction, BoxError, Observer, Pool, Queue, Request, Settings, SetupError, Tensor, cost::Reach,
    handle::EmptyOutputs, layout::Layout, policy::Rules, rehearsal::Rehearsal, run::Runner,
};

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
    reach: Reach,
    few_shapes: Option<Progress<'a>>,
}

type Progress<'a> = Box<dyn FnMut(usize, usize) + 'a>;

impl<'a> QueueBuilder<'a> {
    pub(crate) fn new(pool: &'a Pool, batching_queue: String) -> Self {
        let (settings, layout) = Default::default();
        Self {
            pool,
            batching_queue,
            settings,
            layout,
            captured: Vec::new(),
            observer: None,
            empty_outputs: None,
            example: None,
            idle_workers: 1,
            reach: Reach::USUAL,
            few_shapes: None,
        }
    }

    /// They are checked by [`build`](Self::build).
    pub fn settings(self, settings: Settings) -> Self {
        Self { settings, ..self }
    }

    /// Constants that the batch function gets whole, after the requests' inputs.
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

    /// Says that an output does not depend on the rows, so every caller gets all of it.
    pub fn whole_output(mut self, output: usize) -> Self {
        self.layout.whole_outputs.insert(output);
        self
    }

    /// Has [`build`](Self::build) time the batch function on batches of this request's first row, for about half a
    /// second at most unless single runs are that long. The curve gives the batch size if none is set, and says when
    /// waiting pays. Without one, batches never wait, and cost is learnt from live runs alone.
    pub fn measure_with(self, example: impl Into<Request>) -> Self {
        Self { example: Some(example.into()), ..self }
    }

    /// Lets measuring choose up to 256 rows and 16,384 tokens, as suits a GPU, in place of 64 and 4,096.
    pub fn large_batches(self) -> Self {
        Self { reach: Reach::LARGE, ..self }
    }

    /// For a device on which each new shape is slow the first time. With a [measured](Self::measure_with) curve,
    /// batches are padded to a few sizes and lengths, and [`build`](Self::build) runs each on every worker.
    /// `progress` hears how many shapes are done, and how many there are.
    pub fn few_shapes(self, progress: impl FnMut(usize, usize) + 'a) -> Self {
        Self { few_shapes: Some(Box::new(progress)), ..self }
    }

    /// Sends a lone caller's batch to [`BatchFunction::run_on_idle_cores`]. It counts as this many `workers` while
    /// it runs, so that later batches do not fight it for their cores.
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
        let Self {
            pool,
            batching_queue,
            settings,
            layout,
            captured,
            observer,
            empty_outputs,
            example,
            idle_workers,
            reach,
            few_shapes,
        } = self;
        settings.validate()?;
        let make = |worker| Ok(Box::new(factory(worker)?) as Box<dyn BatchFunction>);
        let functions: Result<Vec<_>, _> = (0..pool.num_batch_threads()).map(make).collect();
        let mut functions = functions.map_err(SetupError::Factory)?;

        let rehearsal = example.map(|it| Rehearsal {
            example: it.under(&settings),
            layout: &layout,
            captured: &captured,
        });
        let curve = rehearsal
            .as_ref()
            .and_then(|it| it.measure(&mut *functions[0], reach, settings.given_batch_size()));
        let mut rules = Rules::new(settings, curve);
        rules.idle_workers = idle_workers;
        if let Some((rehearsal, progress)) =
            rehearsal.zip(few_shapes).filter(|_| rules.settings.merge_requests)
        {
            let pads = rules.settings.pad_variable_length_inputs;
            rules.keep_to_few_shapes(pads.then(|| rehearsal.longest(&mut *functions[0])).flatten());
            rehearsal.warm_up(&mut functions, &rules, progress);
        }

        let interrupters = functions.iter().map(|function| function.interrupter()).collect();
        let functions =
            functions.into_iter().map(|function| CachePadded::new(Mutex::new(function))).collect();
        let runner = Runner {
            functions,
            interrupters,
            rules,
            layout,
            captured,
            observer,
            retries: pool.retries.clone(),
        };
        pool.register(batching_queue, Arc::new(runner), empty_outputs)
    }
}
