//! A model that is ready to serve.

use std::{collections::BTreeMap, sync::Arc};

use jitney_batcher::{Queue, Settings};
use jitney_config::{Device, QueueConfig};
use jitney_engine::process::Supervision;
use jitney_tensor::{Signature, Tensor, TensorSpec};

use super::{call::Servable, placement::Placement, queued::Queued};
use crate::{
    probe::Verdict,
    rewrite::Rewrites,
    tasks::text::{NoText, TextModel, TextTask},
};

/// One version of an entry in the configuration. Entries that share a queue differ only in their names.
#[derive(Clone)]
pub struct Model {
    pub(crate) name: String,
    pub(crate) loaded: Arc<Loaded>,
}

pub(crate) struct Loaded {
    pub config: QueueConfig,
    pub queued: Queued,
    pub settings: Settings,
    pub verdict: Verdict,
    pub text: Result<Arc<TextModel>, NoText>,
    pub rewrites: Rewrites,
    pub classes: BTreeMap<String, Vec<String>>,
    pub example: Option<Vec<Tensor>>,
    pub shared_name: String,
    pub placement: Placement,
    pub lone_caller_threads: Option<usize>,
    pub supervision: Arc<Supervision>,
}

impl Loaded {
    pub fn release_memory(&self) {
        if let Some(Err(error)) =
            self.example.as_ref().map(|example| self.queued.sessions.release_memory(example))
        {
            tracing::debug!("cannot release the memory of {}: {error}", self.config.source);
        }
    }
}

impl Model {
    /// Gives back what the runtime has kept from its largest runs. This runs the model.
    pub fn release_memory(&self) {
        self.loaded.release_memory();
    }

    pub fn servable(&self) -> &dyn Servable {
        &self.loaded.queued
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn version(&self) -> i64 {
        self.loaded.config.version
    }

    /// What callers must send, and what they get. The batcher's errors count outputs in this order.
    pub fn signature(&self) -> &Signature {
        &self.loaded.queued.public.required
    }

    /// As [`signature`](Self::signature), and then the inputs that callers may leave out.
    pub fn full_signature(&self) -> &Signature {
        &self.loaded.queued.public.accepted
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

    pub fn verdict(&self) -> &Verdict {
        &self.loaded.verdict
    }

    pub fn rewrites(&self) -> &Rewrites {
        &self.loaded.rewrites
    }

    /// `None` if it takes no text.
    pub fn task(&self) -> Option<TextTask> {
        self.loaded.text.as_ref().ok().map(|text| text.task())
    }

    /// An error is a sentence that says why it takes none.
    pub fn text(&self) -> Result<&Arc<TextModel>, String> {
        let explain =
            |no_text: &NoText| format!("model `{}` takes no text, because {}", self.name, no_text.reason());
        self.loaded.text.as_ref().map_err(explain)
    }

    /// What it does with text, or why it refuses to, in a sentence that follows its name. `None` if it is not meant
    /// for text.
    pub fn text_summary(&self) -> Option<String> {
        match &self.loaded.text {
            Ok(text) => Some(text.summary()),
            Err(NoText::NotATextModel(_)) => None,
            Err(refused) => Some(format!("takes no text, because {}.", refused.reason())),
        }
    }

    /// The verdict and the settings in one sentence, which follows the model's name.
    pub fn batching(&self) -> String {
        let Loaded { verdict, settings, placement, config, queued: Queued { queue, .. }, .. } = &*self.loaded;
        let mut workers =
            format!("{} worker{}", placement.workers, if placement.workers == 1 { "" } else { "s" });
        if placement.is_on_gpu() {
            workers += &format!(" of {}", Device::list(&placement.devices));
        }
        let reason = &verdict.merge_requests.reason;
        if !verdict.merges() {
            let remedy =
                config.merge_requests.map_or("; `sample_inputs` or `merge_requests` may change that", |_| "");
            return format!("runs each request whole and alone on {workers}, because {reason}{remedy}.");
        }
        let rows = match (queue.limits().rows, settings.batch_timeout.unwrap_or_default()) {
            (1, _) if settings.given_batch_size() != Some(1) => {
                let why = match settings.latency_target {
                    Some(_) => "no larger batch both pays and suits its `latency_target`",
                    None => "larger batches were measured to be no faster per row",
                };
                return format!("runs one row at a time on {workers}, because {why}.");
            }
            (1, _) => return format!("runs one row at a time on {workers}, because its batch size is 1."),
            (rows, timeout) if timeout.is_zero() => format!("{rows} rows on {workers}"),
            (rows, timeout) => format!("{rows} rows on {workers}, waiting up to {timeout:?} to fill one"),
        };
        let lengths = verdict.pad_variable_length_inputs.as_ref().map_or(String::new(), |decision| {
            let what =
                if decision.yes { "it pads similar lengths to one" } else { "it keeps each shape apart" };
            format!("; {what}, because {}", decision.reason)
        });
        let shapes = match (queue.allowed_batch_sizes(), queue.length_buckets()) {
            ([], _) => String::new(),
            (sizes, []) => format!("; batches are padded to {sizes:?} rows"),
            (sizes, lengths) => format!("; batches are padded to {sizes:?} rows of {lengths:?} tokens"),
        };
        format!("runs batches of up to {rows}, because {reason}{lengths}{shapes}.")
    }

    /// As the user gave it.
    pub fn config(&self) -> &QueueConfig {
        &self.loaded.config
    }

    /// With the verdict applied.
    pub fn settings(&self) -> &Settings {
        &self.loaded.settings
    }

    /// For each output that was a ZipMap or has a label file, the class of each of its columns.
    pub fn classes(&self) -> &BTreeMap<String, Vec<String>> {
        &self.loaded.classes
    }

    /// Inputs that the model ran at load. `None` if it refused all that were made up for it, or if they came
    /// from `sample_inputs`, which may be someone's real data.
    pub fn example(&self) -> Option<Vec<(String, Tensor)>> {
        let Loaded { example, config, queued: Queued { public, sessions, .. }, .. } = &*self.loaded;
        let example = example.clone().filter(|_| config.sample_inputs.is_none())?;
        Some(sessions.binding.named(&public.example(example)?))
    }

    pub fn shared_name(&self) -> &str {
        &self.loaded.shared_name
    }

    /// Its pool's.
    pub fn placement(&self) -> &Placement {
        &self.loaded.placement
    }

    /// `None` if a lone caller gets no more threads than any other.
    pub fn lone_caller_threads(&self) -> Option<usize> {
        self.loaded.lone_caller_threads
    }

    /// Whether these inputs could run in several pieces. It errs towards yes.
    pub fn may_split(&self, inputs: &[(String, Tensor)]) -> bool {
        let layout = self.loaded.queued.sessions.binding.layout.as_ref();
        let has_many_rows = || inputs.iter().any(|(_, input)| input.rows().is_some_and(|rows| rows > 1));
        layout.is_some_and(|layout| !layout.inputs.are_all_first() || has_many_rows())
    }

    /// Where its runs happen and why, in words that follow "runs".
    pub fn isolation(&self) -> String {
        self.loaded.queued.sessions.binding.isolation()
    }

    /// Its memory limit, and the state of its processes.
    pub fn supervision(&self) -> &Supervision {
        &self.loaded.supervision
    }

    /// Of the entries that share a queue, exactly one is.
    pub fn is_first_of_its_queue(&self) -> bool {
        self.name == self.loaded.config.model_names[0]
    }

    /// For its limits, its cost and its load. Requests go through [`servable`](Self::servable).
    pub fn queue(&self) -> &Queue {
        &self.loaded.queued.queue
    }
}
