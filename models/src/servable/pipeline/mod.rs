//! A model that is made of other models. Each step waits in its own model's queue, with that model's other callers.
//!
//! `ports` and `wiring` join the steps into a `plan`, and `run` takes one request through it. Under overload, a request
//! is refused before its first step or not at all: it begins only if every step has room, and its later steps are
//! follow-ups, which queues prefer.

mod fit;
mod plan;
mod ports;
mod run;
mod steps;
#[cfg(test)]
mod tests;
mod wiring;

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Instant,
};

use jitney_batcher::Outlook;
use jitney_tensor::SignatureError;
pub(crate) use plan::Plan;
pub use plan::StepSummary;
pub(crate) use ports::{StepModel, describe};
use run::{Run, Terms};
use steps::Steps;
use wiring::Wiring;

use super::{
    call::{Answer, Call, CallError, Inputs, Reply, Servable},
    directory::{Callee, Directory},
};

type Callees = Vec<Option<Arc<dyn Callee>>>;

pub struct Pipeline {
    pub(crate) plan: Plan,
    directory: Directory,
    /// Whether some step had no room for the latest request.
    is_overloaded: AtomicBool,
}

impl Servable for Pipeline {
    fn infer(&self, call: Call) -> Answer<'_> {
        Box::pin(self.run(call))
    }

    fn check_room(&self) -> Result<(), CallError> {
        if self.is_overloaded.load(Relaxed) { self.outlook(0, false).map(drop) } else { Ok(()) }
    }

    fn outlook(&self, priority: u64, is_timed: bool) -> Result<Outlook, CallError> {
        let all = self.plan.stages.iter().copied().fold(Steps::NONE, Steps::and);
        self.outlook_of(&self.find(all)?, priority, is_timed)
    }
}

impl Pipeline {
    pub(crate) fn new(plan: Plan, directory: Directory) -> Self {
        Self { plan, directory, is_overloaded: false.into() }
    }

    async fn run(&self, call: Call) -> Result<Reply, CallError> {
        // Every field is named, so that a new one cannot be kept from the steps by mistake.
        let Call {
            inputs,
            wanted,
            priority,
            deadline,
            is_follow_up,
            parameters,
            waiter,
            hold,
            budget,
            reads_only_listed: _,
            meter: _,
            tag: _,
        } = call;
        let Inputs::Tensors(mut named) = inputs else { unreachable!("a pipeline has no task") };
        self.plan.public.reshape_inputs(&mut named)?;
        let Wiring { signature, required_inputs, .. } = &self.plan.wiring;
        let inputs = signature.bind(named)?;
        if let Some(missing) = inputs[..*required_inputs].iter().position(Option::is_none) {
            return Err(SignatureError::MissingInput { spec: signature.inputs[missing].clone() }.into());
        }

        let terms = Terms { wanted, priority, deadline, is_follow_up, parameters, waiter, budget };
        let callees = self.find(terms.needed_steps(&self.plan.wiring))?;
        if !is_follow_up {
            let outlook = self.outlook_of(&callees, priority, deadline.is_some())?;
            deadline.map_or(Ok(()), |at| outlook.check(at.saturating_duration_since(Instant::now())))?;
        }
        Run::new(&self.plan, callees, inputs, hold, terms).finish().await
    }

    /// The models of the `needed` steps.
    fn find(&self, needed: Steps) -> Result<Callees, CallError> {
        let mut callees: Callees = vec![None; self.plan.names.len()];
        for at in needed.iter() {
            let step = &self.plan.config.steps[at];
            // A model that runs twice is the same version both times.
            let is_same = |&other: &usize| {
                (&self.plan.names[other], &self.plan.config.steps[other].version)
                    == (&self.plan.names[at], &step.version)
            };
            let known = (0..at).filter(is_same).find_map(|other| callees[other].clone());
            let found = known.map_or_else(|| self.directory.find(&step.model, step.version.as_ref()), Ok);
            callees[at] = Some(found.map_err(|error| self.plan.step_error(at, error))?);
        }
        Ok(callees)
    }

    /// What a request can expect of the longest chain of these steps. It fails if any of them has no room.
    fn outlook_of(&self, callees: &Callees, priority: u64, is_timed: bool) -> Result<Outlook, CallError> {
        let mut at_end = vec![Outlook::default(); if is_timed { callees.len() } else { 0 }];
        for at in self.plan.stages.iter().flat_map(|stage| stage.iter()) {
            let Some(callee) = &callees[at] else { continue };
            let own = callee.servable().outlook(priority, is_timed).map_err(|error| {
                self.is_overloaded.store(true, Relaxed);
                self.plan.step_error(at, error)
            })?;
            if is_timed {
                let own = own.behind(self.plan.on_the_way[at].load(Relaxed));
                let earlier = self.plan.wiring.steps[at].after.iter().map(|before| at_end[before]);
                at_end[at] = earlier.fold(Outlook::default(), Outlook::beside).then(own);
            }
        }
        // Reading first keeps the flag's cache line shared between cores.
        if self.is_overloaded.load(Relaxed) {
            self.is_overloaded.store(false, Relaxed);
        }
        Ok(at_end.into_iter().fold(Outlook::default(), Outlook::beside))
    }

    /// In the order that they were listed.
    pub fn steps(&self) -> impl Iterator<Item = StepSummary<'_>> {
        self.plan.steps()
    }
}
