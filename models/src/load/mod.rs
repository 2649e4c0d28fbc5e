//! The way of a load: from one queue's configuration to a model that is probed, warm and in its queue.

mod calibrate;
mod error;
mod loader;
mod optimize;
pub(crate) mod pipeline;
mod python;

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use calibrate::Calibrated;
pub use error::LoadError;
use jitney_batcher::{CostCurve, Observer};
use jitney_config::{QueueConfig, Source};
use jitney_engine::{Program, process::Supervision};
use jitney_onnx::{OnnxProgram, passes};
use jitney_protocol::{json::decode_tensor, records::Schema};
use jitney_tensor::{DataType, Signature};
pub(crate) use loader::Loader;

use crate::{
    artifact::{Companions, ModelFile},
    binding::{Binding, given_inputs},
    probe::{Probe, Probed},
    servable::{Kind, Loaded, PublicSignature, Queued},
    tasks::{
        TaskModel,
        image::ImageModel,
        text::{NoText, Runnable, TextModel},
    },
};

const DEMO_EXAMPLE: &[u8] = include_bytes!("../../demo/example.json");

/// A program with its first session.
struct Opened {
    program: Arc<dyn Program>,
    binding: Binding,
    open_time: Duration,
    companions: Companions,
    /// For each output that was a ZipMap, the class of each of its columns.
    classes: BTreeMap<String, Vec<String>>,
}

impl Loader<'_> {
    pub fn load(&self, observer: impl Observer) -> Result<Loaded, LoadError> {
        let QueueConfig { model_names, model_memory, load_timeout, .. } = self.config;
        let memory = (self.pool.shared_name(), *model_memory);
        let supervision =
            Arc::new(Supervision::new(self.runtime.supervisor(), &model_names[0], memory, *load_timeout));
        let loaded = match self.config.source.python_file() {
            Some(path) => self.load_python(path, &supervision, observer),
            None => self.load_onnx(&supervision, observer),
        };
        // A run that was stuck is the cause of whatever failed after it.
        supervision.finish_loading().map_err(|fault| self.failed(fault)).and(loaded)
    }

    fn load_onnx(
        &self,
        supervision: &Arc<Supervision>,
        observer: impl Observer,
    ) -> Result<Loaded, LoadError> {
        let started = Instant::now();
        let (file, program) = self.fetch()?;
        let program = self.rewrite(program.supervised(supervision.clone(), self.placement.threaded_runs()));
        let opening = Instant::now();
        let binding = self.open(&*program)?;
        let (open_time, classes) = (opening.elapsed(), file.graph.classes());
        let opened = Opened { program, binding, open_time, companions: file.companions, classes };
        self.put_in_queue(opened, started, supervision, observer)
    }

    fn put_in_queue(
        &self,
        Opened { program, binding, open_time, companions, classes }: Opened,
        started: Instant,
        supervision: &Arc<Supervision>,
        observer: impl Observer,
    ) -> Result<Loaded, LoadError> {
        let mut probed = self.probe(program, binding)?;
        let public = PublicSignature::new(&probed.binding, &self.config.declared)?;
        let schema = Schema::new(&public.required, &public.accepted, &self.config.columns);
        schema.check().map_err(|problem| self.failed(problem))?;
        let task = self.find_task(&companions, &probed.binding)?;
        let rewrites = self.optimize(&mut probed, &task, open_time, started.elapsed())?;
        let calibrated = self.calibrate(&probed, observer)?;
        let Calibrated { sessions, queue, settings, lone_caller_threads } = calibrated;
        let queued = Queued {
            public,
            sessions,
            example: probed.example.ok(),
            queue,
            settings,
            verdict: probed.verdict,
            rewrites,
            shared_name: self.pool.shared_name().into(),
            placement: self.placement.clone(),
            lone_caller_threads,
            supervision: supervision.clone(),
        };
        let kind = Kind::Queued(Box::new(queued));
        Ok(Loaded { config: self.config.clone(), kind, task, classes: self.with_labels(classes) })
    }

    /// Reads or downloads the model, and seals it against later changes on disk.
    fn fetch(&self) -> Result<(ModelFile, OnnxProgram), LoadError> {
        // A missing GPU is reported before a long download.
        self.runtime.check_devices(&self.placement.devices).map_err(|error| self.failed(error))?;
        let file =
            ModelFile::read(&self.config.source, self.offline).map_err(|problem| self.failed(problem))?;
        let program = OnnxProgram::seal(self.runtime, file.graph.clone(), &file.folder);
        Ok((file, program.map_err(|problem| self.failed(problem))?))
    }

    /// Makes the changes without which a model cannot be served.
    fn rewrite(&self, program: OnnxProgram) -> Arc<dyn Program> {
        Arc::new(program.rewritten(passes::remove_zipmaps))
    }

    /// Opens the first worker's session, and gives it the `captured_inputs`.
    fn open(&self, program: &dyn Program) -> Result<Binding, LoadError> {
        let session = program.open(self.placement.device_of(0), self.placement.intra_op);
        let session = session.map_err(|fault| self.failed(fault))?;
        session.warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
        let inputs = [&session.signature().inputs, session.optional_inputs()].concat();
        let every_input = Signature { inputs, outputs: Vec::new() };
        let captured = given_inputs::captured_inputs(&every_input, self.config.captured_inputs.as_ref())?;
        Ok(Binding::new(session, &captured))
    }

    /// Finds out whether callers may share runs, and whether their rows may be padded.
    fn probe(&self, program: Arc<dyn Program>, binding: Binding) -> Result<Probed, LoadError> {
        let config = self.config;
        let mut samples = given_inputs::sample_inputs(&binding, config.sample_inputs.as_ref())?;
        if config.source == Source::Demo && samples.is_empty() && binding.captured().is_empty() {
            samples
                .push(vec![decode_tensor(DEMO_EXAMPLE, DataType::F32).expect("the demo's example is valid")]);
        }
        let probe = Probe {
            merge_requests: config.merge_requests,
            pad_variable_length_inputs: config.pad_variable_length_inputs,
            batch_size: config
                .settings
                .given_batch_size()
                .unwrap_or(CostCurve::most_rows(binding.is_on_gpu())),
            samples: &samples,
            pad_values: &given_inputs::pad_values(binding.signature(), config.pad_values.as_ref())?,
            threads: self.placement.intra_op,
        };
        Ok(probe.run(program, binding))
    }

    /// A model that has no task still serves tensors.
    fn find_task(&self, companions: &Companions, binding: &Binding) -> Result<TaskModel, LoadError> {
        let run = &|inputs: &[_]| binding.call(inputs).map_err(|fault| fault.to_string());
        let model = Runnable { signature: binding.signature(), is_on_gpu: binding.is_on_gpu(), run };
        if let Some(input) = ImageModel::input_of(model.signature) {
            let image = ImageModel::load(input, companions, &model, self.config.text.pooling);
            return Ok(image.map_or_else(TaskModel::NoPictures, |image| TaskModel::Image(Arc::new(image))));
        }
        match TextModel::load(&self.config.text, companions, &model) {
            Err(NoText::Broken(problem)) => Err(self.failed(problem)),
            Err(no_text) => Ok(TaskModel::NoText(no_text)),
            Ok(text) => Ok(TaskModel::Text(Arc::new(text))),
        }
    }

    /// Label files come before the graph's own classes.
    fn with_labels(&self, mut classes: BTreeMap<String, Vec<String>>) -> BTreeMap<String, Vec<String>> {
        classes.extend(self.config.declared.labels());
        classes
    }
}
