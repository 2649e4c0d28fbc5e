//! A model behind one batch queue.

use std::{future::ready, sync::Arc};

use jitney_batcher::{Error, Queue, ReplyFuture, Request};
use jitney_tensor::{SignatureError, Tensor};

use super::{
    call::{Answer, Call, CallError, Inputs, Servable},
    public_signature::PublicSignature,
    worker::Sessions,
};
use crate::{
    binding::{Caller, Form},
    tasks::Part,
};

pub(crate) struct Queued {
    pub public: PublicSignature,
    pub sessions: Arc<Sessions>,
    pub queue: Queue,
}

impl Servable for Queued {
    fn infer(&self, call: Call) -> Answer<'_> {
        let (reply, form) = match self.submit(call) {
            Ok(submitted) => submitted,
            Err(error) => return Box::pin(ready(Err(error.into()))),
        };
        Box::pin(async move {
            let mut reply = reply.await?;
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
            Ok(reply)
        })
    }

    fn check_room(&self) -> Result<(), CallError> {
        Ok(self.queue.check_room()?)
    }
}

impl Queued {
    /// Also gives the form of the outputs to come, or `None` if a task finishes them.
    fn submit(
        &self,
        Call { inputs, reads_only_listed, priority, deadline, hold, meter }: Call,
    ) -> Result<(ReplyFuture, Option<Form>), SignatureError> {
        let request = |inputs, caller, hold| {
            let (request, form) = self.sessions.binding.request(inputs, caller, hold)?;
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
                let part = |Part { inputs, finish }| {
                    request(inputs, Caller::Task, None)
                        .map(|(request, _)| request.map_outputs(move |outputs| Ok(vec![finish(&outputs)?])))
                };
                Ok((self.queue.submit_parts(parts.into_iter().map(part).collect::<Result<_, _>>()?), None))
            }
        }
    }
}
