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
use jitney_tensor::{SignatureError, Tensor};
pub(crate) use plan::Plan;
pub use plan::StepSummary;
pub(crate) use ports::{StepModel, describe};
use run::{Run, Terms};
use steps::Steps;
use wiring::Wiring;

use super::{
    call::{Answer, Call, CallError, Callee, Choice, Found, Inputs, Reply, Servable},
    directory::Directory,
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
        if self.is_overloaded.load(Relaxed) { self.outlook(0, 1, false).map(drop) } else { Ok(()) }
    }

    fn outlook(&self, priority: u64, rows: usize, is_timed: bool) -> Result<Outlook, CallError> {
        self.outlook_of(&self.find(self.all_steps(), &mut Found::default())?, priority, rows, is_timed)
    }

    fn has_steps(&self) -> bool {
        true
    }

    fn find_steps(&self, found: &mut Found) -> Result<(), CallError> {
        self.find(self.all_steps(), found).map(drop)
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
            found,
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

        let mut terms = Terms { wanted, priority, deadline, is_follow_up, parameters, waiter, budget, found };
        let callees = self.find(terms.needed_steps(&self.plan.wiring), &mut terms.found)?;
        if !is_follow_up {
            let rows = inputs.iter().flatten().filter_map(Tensor::rows).max().unwrap_or(1);
            let outlook = self.outlook_of(&callees, priority, rows, deadline.is_some())?;
            deadline.map_or(Ok(()), |at| outlook.check(at.saturating_duration_since(Instant::now())))?;
        }
        Run::new(&self.plan, callees, inputs, hold, terms).finish().await
    }

    fn all_steps(&self) -> Steps {
        self.plan.stages.iter().copied().fold(Steps::NONE, Steps::and)
    }

    /// The models of the `needed` steps.
    fn find(&self, needed: Steps, found: &mut Found) -> Result<Callees, CallError> {
        let mut callees: Callees = vec![None; self.plan.names.len()];
        for at in needed.iter() {
            let callee = self.find_step(at, found).map_err(|error| self.plan.step_error(at, error))?;
            self.plan.check_datatypes(at, &*callee)?;
            callees[at] = Some(callee);
        }
        Ok(callees)
    }

    fn find_step(&self, at: usize, found: &mut Found) -> Result<Arc<dyn Callee>, CallError> {
        let (name, version) = (&self.plan.names[at], &self.plan.config.steps[at].version);
        if let Some(known) = found.0.iter().find(|it| it.name == *name && it.version == *version) {
            return Ok(known.callee.clone());
        }
        let callee = self.directory.find(name, version.as_ref())?;
        found.0.push(Choice { name: name.clone(), version: version.clone(), callee: callee.clone() });
        callee.servable().find_steps(found)?;
        Ok(callee)
    }

    /// What a request can expect of the longest chain of these steps. It fails if any of them has no room.
    fn outlook_of(
        &self,
        callees: &Callees,
        priority: u64,
        rows: usize,
        is_timed: bool,
    ) -> Result<Outlook, CallError> {
        let mut at_end = vec![Outlook::default(); if is_timed { callees.len() } else { 0 }];
        for at in self.plan.stages.iter().flat_map(|stage| stage.iter()) {
            let Some(callee) = &callees[at] else { continue };
            let own = callee.servable().outlook(priority, rows, is_timed).map_err(|error| {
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
