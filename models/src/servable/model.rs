//! A model that is ready to serve.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
};

use jitney_config::QueueConfig;
use jitney_tensor::{Signature, Tensor, TensorSpec};

use super::{call::Servable, pipeline::Pipeline, public_signature::PublicSignature, queued::Queued};
use crate::tasks::{Task, TaskModel, image::ImageModel, text::TextModel};

/// One version of an entry in the configuration. Entries that share a queue differ only in their names.
#[derive(Clone)]
pub struct Model {
    pub(crate) name: String,
    pub(crate) loaded: Arc<Loaded>,
}

pub(crate) struct Loaded {
    pub config: QueueConfig,
    pub kind: Kind,
    pub task: TaskModel,
    pub classes: BTreeMap<String, Vec<String>>,
}

/// What answers a model's calls.
pub(crate) enum Kind {
    Queued(Box<Queued>),
    Pipeline(Box<Joined>),
}

/// A pipeline, with what it took from its steps' models at load.
pub(crate) struct Joined {
    pub pipeline: Pipeline,
    pub example: Option<Vec<(String, Tensor)>>,
    /// Those of the pipelines among its steps count too.
    pub total_steps: usize,
    /// Each step's. Requests find them anew, so these are not kept loaded.
    pub models: Vec<Weak<Loaded>>,
}

impl Loaded {
    /// Whether it is a pipeline that was joined to these very `models`.
    pub fn is_joined_to(&self, models: &[Model]) -> bool {
        let Kind::Pipeline(joined) = &self.kind else { return false };
        joined.models.iter().map(Weak::as_ptr).eq(models.iter().map(|model| Arc::as_ptr(&model.loaded)))
    }
}

impl Model {
    pub fn servable(&self) -> &dyn Servable {
        match &self.loaded.kind {
            Kind::Queued(queued) => &**queued,
            Kind::Pipeline(joined) => &joined.pipeline,
        }
    }

    /// Its queue, and all that goes with running a program. A pipeline has none.
    pub fn queued(&self) -> Option<&Queued> {
        match &self.loaded.kind {
            Kind::Queued(queued) => Some(queued),
            Kind::Pipeline(_) => None,
        }
    }

    pub fn pipeline(&self) -> Option<&Pipeline> {
        match &self.loaded.kind {
            Kind::Queued(_) => None,
            Kind::Pipeline(joined) => Some(&joined.pipeline),
        }
    }

    pub(crate) fn total_steps(&self) -> usize {
        match &self.loaded.kind {
            Kind::Queued(_) => 0,
            Kind::Pipeline(joined) => joined.total_steps,
        }
    }

    fn public(&self) -> &PublicSignature {
        match &self.loaded.kind {
            Kind::Queued(queued) => &queued.public,
            Kind::Pipeline(joined) => &joined.pipeline.plan.public,
        }
    }

    /// Gives back what the runtime has kept from its largest runs. This runs the model.
    pub fn release_memory(&self) {
        if let Some(Err(error)) = self.queued().map(Queued::release_memory) {
            tracing::debug!("cannot release the memory of {}: {error}", self.config().source);
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn version(&self) -> i64 {
        self.loaded.config.version
    }

    /// What callers must send, and what they get. The batcher's errors count outputs in this order.
    pub fn signature(&self) -> &Signature {
        &self.public().required
    }

    /// As [`signature`](Self::signature), and then the inputs that callers may leave out.
    pub fn full_signature(&self) -> &Signature {
        &self.public().accepted
    }

    /// The inputs that callers may leave out.
    pub fn optional_inputs(&self) -> &[TensorSpec] {
        &self.full_signature().inputs[self.signature().inputs.len()..]
    }

    /// Whether a `config.pbtxt` lists the output at this position.
    pub fn lists(&self, output: usize) -> bool {
        let name = &self.signature().outputs[output].name;
        self.loaded.config.declared.outputs.iter().any(|listed| listed.name == *name)
    }

    pub fn task(&self) -> Option<Task> {
        self.loaded.task.task()
    }

    /// An error is a sentence that says why it takes none.
    pub fn text(&self) -> Result<&Arc<TextModel>, String> {
        self.loaded.task.text().map_err(|reason| format!("model `{}` {reason}", self.name))
    }

    /// `None` if it takes no pictures.
    pub fn image(&self) -> Option<&Arc<ImageModel>> {
        self.loaded.task.image()
    }

    /// Its task, or why it refuses one, in a sentence that follows its name. `None` if it is not meant for any.
    pub fn task_summary(&self) -> Option<String> {
        self.loaded.task.summary()
    }

    /// In words that follow its name. `None` if it has a task.
    pub fn why_no_task(&self) -> Option<String> {
        self.loaded.task.refusal()
    }

    /// How it batches and why, in one sentence that follows its name.
    pub fn batching(&self) -> String {
        match &self.loaded.kind {
            Kind::Queued(queued) => queued.batching(self.config()),
            Kind::Pipeline(joined) => joined.pipeline.plan.summary(),
        }
    }

    /// As the user gave it.
    pub fn config(&self) -> &QueueConfig {
        &self.loaded.config
    }

    /// For each output that was a ZipMap or has a label file, the class of each of its columns.
    pub fn classes(&self) -> &BTreeMap<String, Vec<String>> {
        &self.loaded.classes
    }

    /// Inputs that the model ran at load. `None` if it refused all that were made up for it, or if they came
    /// from `sample_inputs`, which may be someone's real data.
    pub fn example(&self) -> Option<Vec<(String, Tensor)>> {
        match &self.loaded.kind {
            Kind::Queued(queued) => queued.example().filter(|_| self.config().sample_inputs.is_none()),
            Kind::Pipeline(joined) => joined.example.clone(),
        }
    }

    /// Whether these inputs could run in several pieces. It errs towards yes.
    pub fn may_split(&self, inputs: &[(String, Tensor)]) -> bool {
        self.queued().is_some_and(|queued| queued.may_split(inputs))
    }

    /// Of the entries that share a queue, exactly one is.
    pub fn is_first_of_its_queue(&self) -> bool {
        self.name == self.loaded.config.model_names[0]
    }
}
