//! From one queue's configuration to a model that is probed, warm and in its queue.

use std::sync::Arc;

use indicatif::{ProgressBar, ProgressFinish};
use jitney_batcher::{Observer, Pool, Queue, QueueBuilder, Settings};
use jitney_config::{QueueConfig, Source};
use jitney_tensor::{DataType, Signature, Tensor};

use crate::{
    LoadError, Placement, TextModel,
    declared::Outside,
    examine::{Examined, Examiner},
    function::Function,
    given_inputs,
    graph::Graph,
    layout::Layout,
    model::Loaded,
    model_file::ModelFile,
    runtime::Runtime,
    session::Session,
    text::Obstacle,
    worker::{Sessions, Worker, gains_from_idle_cores},
};

const DEMO_EXAMPLE: &[u8] = include_bytes!("../demo/example.json");

pub(crate) struct Loader<'a> {
    pub runtime: &'a Runtime,
    pub pool: &'a Pool,
    pub placement: &'a Placement,
    pub offline: bool,
    /// Tells its queue from the one that it replaces, which is open until it has drained.
    pub serial: usize,
}

impl Loader<'_> {
    pub fn load(&self, config: &QueueConfig, observer: impl Observer) -> Result<Loaded, LoadError> {
        let failed = |problem| LoadError::model(config, problem);
        self.runtime.check_devices(&self.placement.devices).map_err(|error| failed(error.to_string()))?;
        let mut file = ModelFile::read(&config.source, self.offline).map_err(failed)?;
        let mut classes = file.graph.classes();
        if !classes.is_empty() {
            file.graph = file.graph.without_zipmaps();
        }
        let labelled = config.declared.outputs.iter().filter(|output| !output.labels.is_empty());
        classes.extend(labelled.map(|output| (output.name.clone(), output.labels.clone())));

        let Examined { function, verdict, example, rewritten } = self.examine(config, &file)?;
        let outside = Outside::new(&function, &config.declared)?;
        let text = match TextModel::load(&config.text, &file, &function) {
            Ok(text) => Ok(text),
            Err(Obstacle::Unsuited(reason)) => Err(reason),
            Err(Obstacle::Broken(problem)) => return Err(failed(problem)),
        };
        let example = example.inspect_err(|error| {
            tracing::warn!(
                "{} is neither warmed up nor measured, since it refused made-up inputs: {error}",
                config.source
            );
        });
        let (example, mut sessions) = (example.ok(), Sessions::new(function));
        let gains = |example: &Vec<_>| gains_from_idle_cores(&sessions.function, example, file.size());
        let lone_caller_threads =
            self.placement.for_lone_caller.filter(|_| example.as_ref().is_some_and(gains));
        let another = |worker, helpers| {
            let session = self.open(rewritten.as_ref().unwrap_or(&file.graph), &file, worker, helpers);
            session.map(|session| sessions.function.on(session)).map_err(failed)
        };
        let later_workers = (1..self.placement.workers).filter(|_| self.placement.is_on_gpu());
        (sessions.on_idle_cores, sessions.of_later_workers) = (
            lone_caller_threads.map(|threads| another(0, threads - 1)).transpose()?,
            later_workers
                .map(|worker| another(worker, self.placement.helpers()))
                .collect::<Result<_, _>>()?,
        );
        example.iter().for_each(|example| sessions.warm_up(self.placement.workers, example));

        let (mut settings, sessions) = (config.settings.clone(), Arc::new(sessions));
        (settings.merge_requests, settings.pad_variable_length_inputs) = (verdict.merges(), verdict.pads());
        let queue = self.queue(config, &settings, &sessions.function, example.as_deref());
        let queue = queue
            .observer(observer)
            .use_idle_cores(lone_caller_threads.unwrap_or(1))
            .build(|worker| Worker::new(&sessions, worker))?;
        warn_of_a_target_out_of_reach(config, &queue);
        Ok(Loaded {
            config: config.clone(),
            sessions,
            outside,
            queue,
            settings,
            verdict,
            text,
            classes,
            example,
            shared_name: self.pool.shared_name().into(),
            placement: self.placement.clone(),
            lone_caller_threads,
        })
    }

    fn open(
        &self,
        graph: &Graph,
        file: &ModelFile,
        worker: usize,
        helpers: usize,
    ) -> Result<Session, String> {
        Session::load(self.runtime, graph.bytes(), &file.folder, self.placement.device_of(worker), helpers)
    }

    fn examine(&self, config: &QueueConfig, file: &ModelFile) -> Result<Examined, LoadError> {
        let open = |graph: &Graph| self.open(graph, file, 0, self.placement.helpers());
        let session = open(&file.graph).map_err(|problem| LoadError::model(config, problem))?;
        let inputs = [&session.signature().inputs, session.optional_inputs()].concat();
        let captured = given_inputs::captured_inputs(
            &Signature { inputs, outputs: Vec::new() },
            config.captured_inputs.as_ref(),
        )?;
        let function = Function::new(session, &captured);
        let mut samples = given_inputs::sample_inputs(&function, config.sample_inputs.as_ref())?;
        if config.source == Source::Demo && samples.is_empty() && captured.is_empty() {
            samples.push(vec![
                jitney_protocol::json::decode_tensor(DEMO_EXAMPLE, DataType::F32).expect("it is valid"),
            ]);
        }
        let pad_values = given_inputs::pad_values(function.signature(), config.pad_values.as_ref())?;
        let examiner = Examiner { config, graph: &file.graph, samples: &samples, pad_values: &pad_values };
        Ok(examiner.examine(function, |changed| Ok(Function::new(open(changed)?, &captured))))
    }

    fn queue(
        &self,
        config: &QueueConfig,
        settings: &Settings,
        function: &Function,
        example: Option<&[Tensor]>,
    ) -> QueueBuilder<'_> {
        let signature = function.signature().clone();
        let mut queue = (self.pool.add_queue(format!("{}#{}", config.batching_queue, self.serial)))
            .settings(settings.clone())
            .empty_outputs(move |inputs| signature.empty_outputs(inputs));
        if let Some((request, _)) = example.and_then(|example| function.request(function.named(example)).ok())
        {
            queue = queue.measure_with(request);
        }
        if function.is_on_gpu() {
            queue = queue.large_batches();
        }
        if config.few_shapes.unwrap_or(function.is_on_gpu()) {
            queue = queue.few_shapes(show_warm_up(config.model_names[0].clone()));
        }
        function.layout.iter().fold(queue, describe)
    }
}

/// A line in the log, and on a terminal a bar.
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

fn warn_of_a_target_out_of_reach(config: &QueueConfig, queue: &Queue) {
    let one_row = queue.cost_curve().and_then(|curve| curve.points().first()).map(|point| point.time);
    if let Some((target, one_row)) = config.settings.latency_target.zip(one_row)
        && target < one_row
    {
        tracing::warn!(
            "`latency_target` is {target:?}, but one row of model `{}` takes {one_row:.1?}, so every request \
             that has to wait will be refused; raise the target",
            config.model_names[0]
        );
    }
}

/// Tells the batcher which axes hold lengths, and which outputs have no rows.
fn describe<'a>(mut queue: QueueBuilder<'a>, layout: &Layout) -> QueueBuilder<'a> {
    let lengths = &layout.lengths;
    let batched = lengths
        .inputs
        .iter()
        .zip(&lengths.pad_values)
        .zip(&layout.inputs.0)
        .filter(|(_, axis)| axis.is_some());
    for (at, ((axes, pad_value), _)) in batched.enumerate().filter(|(_, ((axes, _), _))| !axes.is_empty()) {
        queue = queue.variable_length_input(at, axes, pad_value.clone());
    }
    for (at, axis) in layout.outputs.0.iter().enumerate() {
        queue = match axis {
            Some(_) => queue.variable_length_output(at, lengths.outputs.get(at).map_or(&[], Vec::as_slice)),
            None => queue.whole_output(at),
        };
    }
    queue
}
