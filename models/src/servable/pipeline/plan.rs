//! All that a pipeline's requests share, and how it describes itself.

use std::sync::{Arc, atomic::AtomicUsize};

use jitney_config::{ConfigError, Declared, PipelineConfig};
use jitney_tensor::Tensor;

use super::{
    ports::{StepModel, describe},
    steps::{self, Steps},
    wiring::{Link, Wiring},
};
use crate::servable::{
    call::{CallError, Callee},
    public_signature::PublicSignature,
};

pub(crate) struct Plan {
    pub(super) config: Arc<PipelineConfig>,
    pub(super) wiring: Wiring,
    /// The steps of one stage need only those of earlier stages.
    pub(super) stages: Vec<Steps>,
    /// Each step's model's.
    pub(super) names: Vec<Arc<str>>,
    /// The version that each step was checked against.
    versions: Vec<i64>,
    /// For each step, the requests that have begun and are yet to join its queue.
    pub(super) on_the_way: Vec<AtomicUsize>,
    pub public: PublicSignature,
}

/// A step as it is shown.
pub struct StepSummary<'a> {
    pub model: &'a str,
    /// `None` if it follows the model. A label is given as the number that it stands for.
    pub version: Option<i64>,
    /// These two pair the model's name for each tensor that is used with the pipeline's.
    pub inputs: Vec<(&'a str, &'a str)>,
    pub outputs: Vec<(&'a str, &'a str)>,
}

impl Plan {
    /// `models` has each step's, as it serves now.
    pub fn new(
        config: Arc<PipelineConfig>,
        declared: &Declared,
        models: &[StepModel<'_>],
    ) -> Result<Self, ConfigError> {
        let wiring = Wiring::new(&config, declared, models)?;
        let public = PublicSignature::of(wiring.signature.clone(), wiring.required_inputs, declared)?;
        let (stages, _) = steps::stages(&wiring.steps.iter().map(|step| step.after).collect::<Vec<_>>());
        let names = config.steps.iter().map(|step| step.model.as_str().into()).collect();
        let on_the_way = config.steps.iter().map(|_| AtomicUsize::new(0)).collect();
        let versions = models.iter().map(|model| model.version).collect();
        Ok(Self { config, wiring, stages, names, versions, on_the_way, public })
    }

    pub(super) fn step_error(&self, at: usize, error: CallError) -> CallError {
        CallError::Step { step: describe(&self.config, at), error: Box::new(error) }
    }

    /// Another version than the one that was checked at load may differ, which is no fault of the caller's.
    pub(super) fn check_datatypes(&self, at: usize, callee: &dyn Callee) -> Result<(), CallError> {
        if callee.version() == self.versions[at] {
            return Ok(());
        }
        let (step, signature) = (&self.wiring.steps[at], callee.signature());
        for (links, specs) in [(&step.inputs, &signature.inputs), (&step.outputs, &signature.outputs)] {
            for link in links {
                let wanted = self.wiring.wires[link.wire].spec.datatype;
                if let Some(spec) = specs.iter().find(|it| it.name == link.name && it.datatype != wanted) {
                    let version = callee.version();
                    let problem =
                        format!("its version {version} has {spec}, but the pipeline needs {wanted}");
                    return Err(self.step_error(at, CallError::worded(problem)));
                }
            }
        }
        Ok(())
    }

    /// In the order that they were listed.
    pub fn steps(&self) -> impl Iterator<Item = StepSummary<'_>> {
        let steps = self.config.steps.iter().zip(&self.wiring.steps);
        steps.zip(&self.versions).map(|((config, step), &version)| StepSummary {
            model: &config.model,
            version: config.version.is_some().then_some(version),
            inputs: self.name_pairs(&step.inputs),
            outputs: self.name_pairs(&step.outputs),
        })
    }

    fn name_pairs<'a>(&'a self, links: &'a [Link]) -> Vec<(&'a str, &'a str)> {
        links.iter().map(|link| (&*link.name, &*self.wiring.wires[link.wire].spec.name)).collect()
    }

    /// The order of its steps, in a sentence that follows its name.
    pub fn summary(&self) -> String {
        let words = |stage: &Steps| {
            let mut names: Vec<_> = stage.iter().map(|at| format!("`{}`", self.names[at])).collect();
            let last = names.pop().expect("a stage has a step");
            if names.is_empty() { last } else { format!("{} and {last} side by side", names.join(", ")) }
        };
        let stages: Vec<_> = self.stages.iter().map(words).collect();
        format!("runs {}. Each step batches in its own model's queue.", stages.join(", then "))
    }

    /// Makes a request from the `examples` of its steps, if they have every input that it needs.
    pub fn example(&self, examples: &[Vec<(String, Tensor)>]) -> Option<Vec<(String, Tensor)>> {
        let input = |wire: usize| {
            let mut links = self.wiring.steps.iter().zip(examples).flat_map(|(step, example)| {
                step.inputs.iter().filter(move |link| link.wire == wire).map(move |link| (link, example))
            });
            links.find_map(|(link, example)| {
                let (_, tensor) = example.iter().find(|(name, _)| *name == link.name)?;
                Some(link.fit.reversed().apply(tensor.clone()))
                    .filter(|tensor| self.wiring.wires[wire].spec.check(tensor).is_ok())
            })
        };
        let inputs =
            self.public.example((0..self.wiring.required_inputs).map(input).collect::<Option<_>>()?)?;
        Some(self.public.required.inputs.iter().map(|spec| spec.name.clone()).zip(inputs).collect())
    }
}
