//! One request on its way through a pipeline.
//!
//! # Invariants
//! - A step starts as soon as its inputs are there, once, and only if a wanted output needs it.
//! - The first step to fail ends the run. Dropping a run withdraws every step that it has begun.
//! - A tensor is let go when its last step has begun, and counts against the budget until no queue has it either.

use std::{
    future::poll_fn,
    sync::{Arc, atomic::Ordering::Relaxed},
    task::{Context, Poll},
    time::{Duration, Instant},
};

use jitney_tensor::{SignatureError, Tensor};

use super::{plan::Plan, steps::Steps, wiring::Wiring};
use crate::{
    binding::Hold,
    servable::{
        call::{Answer, Budget, Call, CallError, Callee, Found, Inputs, Reply, StepTiming},
        waits::Waiter,
    },
};

/// As with requests, the limits on connections and queues bound what smaller tensors can add up to.
const SMALLEST_COUNTED: usize = 8 << 10;

pub(super) struct Run<'a> {
    plan: &'a Plan,
    /// The model of each step that is needed. A request keeps the versions that it found, whatever is loaded meanwhile.
    callees: Vec<Option<Arc<dyn Callee>>>,
    /// One for each wire.
    values: Vec<Option<Value>>,
    terms: Terms,
    waiting: Steps,
    /// These are waiting or running.
    unfinished: Steps,
    running: Vec<Running>,
    finished: Vec<StepTiming>,
}

#[derive(Clone)]
struct Value {
    tensor: Tensor,
    /// Counts it against the budget. Each queue that has the tensor shares this.
    hold: Option<Arc<Hold>>,
}

/// What the request's [`Call`] says of every step.
pub(super) struct Terms {
    pub wanted: Vec<usize>,
    pub priority: u64,
    pub deadline: Option<Instant>,
    pub is_follow_up: bool,
    pub parameters: Option<Arc<str>>,
    pub waiter: Option<Waiter>,
    pub budget: Option<Arc<dyn Budget>>,
    pub found: Found,
}

struct Running {
    step: usize,
    started: Instant,
    /// The wires that it fills, each with its output's position in the model's reply.
    fills: Vec<(usize, usize)>,
    answer: Answer<'static>,
}

impl Terms {
    fn wants(&self, output: usize) -> bool {
        self.wanted.is_empty() || self.wanted.contains(&output)
    }

    pub fn needed_steps(&self, wiring: &Wiring) -> Steps {
        let wanted = wiring.outputs.iter().enumerate().filter(|&(at, _)| self.wants(at));
        wanted.fold(Steps::NONE, |needed, (_, output)| needed.and(output.needs))
    }
}

impl<'a> Run<'a> {
    /// `inputs` are in the signature's order, and `hold` counts them.
    pub fn new(
        plan: &'a Plan,
        callees: Vec<Option<Arc<dyn Callee>>>,
        inputs: Vec<Option<Tensor>>,
        hold: Option<Hold>,
        terms: Terms,
    ) -> Self {
        let (hold, mut values) = (hold.map(Arc::new), vec![None; plan.wiring.wires.len()]);
        for (value, input) in values.iter_mut().zip(inputs) {
            *value = input.map(|tensor| Value { tensor, hold: hold.clone() });
        }
        let needed = terms.needed_steps(&plan.wiring);
        for step in needed.iter() {
            plan.on_the_way[step].fetch_add(1, Relaxed);
        }
        Self {
            plan,
            finished: Vec::with_capacity(callees.len()),
            callees,
            values,
            terms,
            waiting: needed,
            unfinished: needed,
            running: Vec::new(),
        }
    }

    pub async fn finish(mut self) -> Result<Reply, CallError> {
        let failed = |(step, error)| self.plan.step_error(step, error);
        while self.unfinished != Steps::NONE {
            for step in self.waiting.iter() {
                if !self.plan.wiring.steps[step].after.overlaps(self.unfinished) {
                    self.start(step).map_err(|error| failed((step, error)))?;
                }
            }
            let (ended, reply) = poll_fn(|context| self.poll_next(context)).await;
            reply
                .and_then(|reply| self.record(&ended, reply))
                .map_err(|error| failed((ended.step, error)))?;
        }
        self.reply()
    }

    fn is_output(&self, wire: usize) -> bool {
        let mut outputs = self.plan.wiring.outputs.iter().enumerate();
        outputs.any(|(at, output)| output.wire == wire && self.terms.wants(at))
    }

    fn is_taken_later(&self, wire: usize) -> bool {
        self.plan.wiring.wires[wire].takers.overlaps(self.waiting)
    }

    fn start(&mut self, at: usize) -> Result<(), CallError> {
        let step = &self.plan.wiring.steps[at];
        let callee = self.callees[at].clone().expect("a step that is needed has its model");
        self.waiting = self.waiting.without(at);
        self.plan.on_the_way[at].fetch_sub(1, Relaxed);

        // Outputs are found by name, since this may be another version than the one that was checked at load.
        let mut fills = Vec::with_capacity(step.outputs.len());
        for link in step.outputs.iter().filter(|it| self.is_taken_later(it.wire) || self.is_output(it.wire)) {
            let position = callee.signature().output_index(&link.name);
            fills.push((link.wire, position.map_err(|error| CallError::worded(error.to_string()))?));
        }
        let (mut inputs, mut holds) = (Vec::with_capacity(step.inputs.len()), Vec::new());
        for link in &step.inputs {
            let Some(Value { tensor, hold }) = self.values[link.wire].clone() else { continue };
            inputs.push((link.name.clone(), link.fit.apply(tensor)));
            holds.extend(hold);
        }
        for link in &step.inputs {
            if !self.is_taken_later(link.wire) && !self.is_output(link.wire) {
                self.values[link.wire] = None;
            }
        }
        let call = Call {
            reads_only_listed: fills.iter().all(|&(_, position)| callee.lists(position)),
            wanted: fills.iter().map(|&(_, position)| position).collect(),
            priority: self.terms.priority,
            deadline: self.terms.deadline,
            is_follow_up: self.terms.is_follow_up || step.after != Steps::NONE,
            hold: (!holds.is_empty()).then(|| Box::new(holds) as Hold),
            parameters: self.terms.parameters.clone(),
            waiter: self.terms.waiter.clone(),
            budget: self.terms.budget.clone(),
            found: if callee.servable().has_steps() { self.terms.found.clone() } else { Found::default() },
            ..Call::new(Inputs::Tensors(inputs))
        };
        self.running.push(Running { step: at, started: Instant::now(), fills, answer: callee.call(call) });
        Ok(())
    }

    fn poll_next(&mut self, context: &mut Context<'_>) -> Poll<(Running, Result<Reply, CallError>)> {
        for at in 0..self.running.len() {
            if let Poll::Ready(reply) = self.running[at].answer.as_mut().poll(context) {
                return Poll::Ready((self.running.remove(at), reply));
            }
        }
        Poll::Pending
    }

    fn record(&mut self, ended: &Running, reply: Reply) -> Result<(), CallError> {
        let Reply { outputs, batch_size, queue_time, compute_time, steps } = reply;
        for &(wire, position) in &ended.fills {
            let tensor = outputs[position].clone();
            self.values[wire] = Some(Value { hold: self.count(&tensor)?.map(Arc::new), tensor });
        }
        let callee = self.callees[ended.step].take().expect("a step ends once");
        self.unfinished = self.unfinished.without(ended.step);
        self.finished.push(StepTiming {
            number: ended.step + 1,
            model: self.plan.names[ended.step].clone(),
            version: callee.version(),
            started: ended.started,
            ended: Instant::now(),
            queue_time,
            compute_time,
            batch_size,
            steps,
        });
        Ok(())
    }

    fn count(&self, tensor: &Tensor) -> Result<Option<Hold>, CallError> {
        let bytes = tensor.bytes().len();
        let Some(budget) = self.terms.budget.as_ref().filter(|_| bytes >= SMALLEST_COUNTED) else {
            return Ok(None);
        };
        let others = self.values.iter().flatten().map(|other| other.tensor.bytes().len()).sum();
        budget.clone().hold(bytes, others).map(Some).map_err(CallError::worded)
    }

    fn reply(mut self) -> Result<Reply, CallError> {
        let Plan { wiring, public, .. } = self.plan;
        let mut outputs = Vec::with_capacity(wiring.outputs.len());
        for (at, (output, spec)) in wiring.outputs.iter().zip(&wiring.signature.outputs).enumerate() {
            if !self.terms.wants(at) {
                outputs
                    .push(Tensor::from_bytes(spec.datatype, &[0], Default::default()).expect("it is empty"));
                continue;
            }
            let tensor = self.values[output.wire].as_ref().map(|value| value.tensor.clone());
            let tensor = tensor.ok_or_else(|| SignatureError::MissingInput { spec: spec.clone() })?;
            outputs.push(public.reshape_output(at, output.fit.apply(tensor)).map_err(CallError::worded)?);
        }
        let (queue_time, compute_time) = self.times_of_last_chain();
        let batch_size = self.finished.iter().map(|step| step.batch_size).max().unwrap_or(0);
        Ok(Reply { outputs, batch_size, queue_time, compute_time, steps: std::mem::take(&mut self.finished) })
    }

    /// Goes back from the last step to end, through whichever step each one waited for longest.
    fn times_of_last_chain(&self) -> (Duration, Duration) {
        let (mut queue, mut compute, mut after) = (Duration::ZERO, Duration::ZERO, None::<Steps>);
        for step in self.finished.iter().rev() {
            if after.is_none_or(|after| after.has(step.number - 1)) {
                (queue, compute) = (queue + step.queue_time, compute + step.compute_time);
                after = Some(self.plan.wiring.steps[step.number - 1].after);
            }
        }
        (queue, compute)
    }
}

impl Drop for Run<'_> {
    fn drop(&mut self) {
        for step in self.waiting.iter() {
            self.plan.on_the_way[step].fetch_sub(1, Relaxed);
        }
    }
}
