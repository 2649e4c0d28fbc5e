//! A model behind one batch queue.

use std::{future::ready, sync::Arc};

use jitney_batcher::{Error, Outlook, Queue, ReplyFuture, Request, Settings};
use jitney_config::{Device, QueueConfig};
use jitney_engine::{Fault, process::Supervision};
use jitney_tensor::{SignatureError, Tensor};

use super::{
    call::{Answer, Call, CallError, Inputs, Reply, Servable},
    placement::Placement,
    public_signature::PublicSignature,
    worker::Sessions,
};
use crate::{
    binding::{Caller, Form},
    probe::Verdict,
    rewrite::Rewrites,
    tasks::Part,
};

pub struct Queued {
    pub(crate) public: PublicSignature,
    pub(crate) sessions: Arc<Sessions>,
    /// The required inputs of a run that succeeded at load.
    pub(crate) example: Option<Vec<Tensor>>,
    /// For its limits, its cost and its load. Requests go through [`Servable`].
    pub queue: Queue,
    /// With the verdict applied.
    pub settings: Settings,
    pub verdict: Verdict,
    pub rewrites: Rewrites,
    /// These two are its pool's.
    pub shared_name: String,
    pub placement: Placement,
    /// `None` if a lone caller gets no more threads than any other.
    pub lone_caller_threads: Option<usize>,
    /// Its memory limit, and the state of its processes.
    pub supervision: Arc<Supervision>,
}

impl Servable for Queued {
    fn infer(&self, mut call: Call) -> Answer<'_> {
        let wait = match call.waiter.take().map(|waiter| waiter.wait_for(&self.shared_name)).transpose() {
            Ok(wait) => wait,
            Err(deadlock) => return Box::pin(ready(Err(CallError::worded(deadlock)))),
        };
        let (reply, form) = match self.submit(call) {
            Ok(submitted) => submitted,
            Err(error) => return Box::pin(ready(Err(error.into()))),
        };
        Box::pin(async move {
            let mut reply = reply.await?;
            drop(wait);
            if let Some(layout) = self.sessions.binding.layout.as_ref().filter(|_| form == Some(Form::Merged))
            {
                layout
                    .outputs
                    .to_declared(&mut reply.outputs)
                    .expect("the worker moved these axes to the front");
            }
            if form.is_some() {
                self.public
                    .reshape_outputs(&mut reply.outputs)
                    .map_err(|error| Error::Function(Arc::new(error)))?;
            }
            let jitney_batcher::Reply { outputs, batch_size, queue_time, compute_time, .. } = reply;
            Ok(Reply { outputs, batch_size, queue_time, compute_time, steps: Vec::new() })
        })
    }

    fn check_room(&self) -> Result<(), CallError> {
        Ok(self.queue.check_room()?)
    }

    fn outlook(&self, priority: u64, rows: usize, is_timed: bool) -> Result<Outlook, CallError> {
        let is_worth_the_lock = is_timed || self.queue.is_overloaded();
        Ok(if is_worth_the_lock { self.queue.outlook(priority, rows)? } else { Outlook::default() })
    }
}

impl Queued {
    /// Where its runs happen and why, in words that follow "runs".
    pub fn isolation(&self) -> String {
        self.sessions.binding.isolation()
    }

    /// The verdict and the settings in one sentence, which follows the model's name.
    pub(super) fn batching(&self, config: &QueueConfig) -> String {
        let Self { verdict, settings, placement, queue, .. } = self;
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

    pub(super) fn example(&self) -> Option<Vec<(String, Tensor)>> {
        Some(self.sessions.binding.named(&self.public.example(self.example.clone()?)?))
    }

    pub(super) fn may_split(&self, inputs: &[(String, Tensor)]) -> bool {
        let layout = self.sessions.binding.layout.as_ref();
        let has_many_rows = || inputs.iter().any(|(_, input)| input.rows().is_some_and(|rows| rows > 1));
        layout.is_some_and(|layout| !layout.inputs.are_all_first() || has_many_rows())
    }

    /// Lets the model clean up, once it has no more requests. It may take seconds.
    pub fn finalize(&self) {
        self.sessions.all().for_each(|binding| binding.session().finalize());
    }

    pub(super) fn release_memory(&self) -> Result<(), Fault> {
        self.example.as_ref().map_or(Ok(()), |example| self.sessions.release_memory(example))
    }

    /// Also gives the form of the outputs to come, or `None` if a task finishes them.
    fn submit(
        &self,
        Call {
            inputs,
            reads_only_listed,
            priority,
            deadline,
            is_follow_up,
            hold,
            meter,
            parameters,
            tag,
            ..
        }: Call,
    ) -> Result<(ReplyFuture, Option<Form>), SignatureError> {
        let request = |inputs, caller, hold| {
            let (request, form) =
                self.sessions.binding.request(inputs, caller, parameters.as_deref(), hold)?;
            let request = if is_follow_up { request.follow_up() } else { request };
            let request = if let Some(tag) = &tag { request.with_tag(tag.clone()) } else { request };
            Ok((deadline.into_iter().fold(request.with_priority(priority), Request::with_deadline), form))
        };
        match inputs {
            Inputs::Tensors(mut inputs) => {
                self.public.reshape_inputs(&mut inputs)?;
                let caller = if reads_only_listed { Caller::Listed } else { Caller::Tensors };
                let (mut request, form) = request(inputs, caller, hold)?;
                if let Some(meter) = meter {
                    let bytes = |outputs: &[Tensor]| outputs.iter().map(|output| output.bytes().len()).sum();
                    request = request.map_outputs(move |outputs| meter(bytes(&outputs)).map(|()| outputs));
                }
                Ok((self.queue.submit(request), Some(form)))
            }
            Inputs::Parts(parts) => {
                let part = |Part { inputs, finish, reads_everything }| {
                    request(inputs, if reads_everything { Caller::Tensors } else { Caller::Task }, None)
                        .map(|(request, _)| request.map_outputs(move |outputs| Ok(vec![finish(&outputs)?])))
                };
                Ok((self.queue.submit_parts(parts.into_iter().map(part).collect::<Result<_, _>>()?), None))
            }
        }
    }
}
