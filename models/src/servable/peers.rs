//! The calls that a model makes to other models in the middle of a run.

use std::{sync::Arc, time::Instant};

use futures_util::future::join_all;
use jitney_config::Version;
use jitney_engine::{Fault, FaultKind, NamedTensors, PeerAnswers, PeerCall, Peers};
use jitney_protocol::{InferRequest, RequestedOutput};

use super::{
    call::{Call, CallError, Inputs},
    directory::Directory,
    waits::Waiter,
};

/// The other models, as one pool's workers reach them.
#[derive(Clone)]
pub(crate) struct PeersOf {
    directory: Directory,
    waiter: Waiter,
}

impl PeersOf {
    pub fn new(directory: &Directory, shared_name: &str) -> Self {
        Self { directory: directory.clone(), waiter: Waiter::new(&directory.waits, shared_name) }
    }

    async fn call_one(self, call: PeerCall) -> Result<NamedTensors, CallError> {
        let PeerCall { model, version, inputs, outputs, timeout, parameters } = call;
        let callee = self.directory.find(&model, version.map(Version::Number).as_ref())?;
        let (signature, view) = (callee.signature(), callee.view());
        // The caller was written for Triton, so it sends and gets what Triton's clients do.
        let outputs =
            outputs.into_iter().map(|name| RequestedOutput { name, ..Default::default() }).collect();
        let mut request = InferRequest { inputs, outputs, ..Default::default() };
        let extra_axis = view.translate(&mut request);

        let wanted = request.outputs.iter().map(|output| signature.output_index(&output.name));
        let mut wanted = wanted.collect::<Result<Vec<_>, _>>()?;
        if wanted.is_empty() {
            wanted.extend(0..signature.outputs.len());
        }
        let call = Call {
            reads_only_listed: wanted.iter().all(|&at| callee.lists(at)),
            wanted: wanted.clone(),
            deadline: timeout.and_then(|timeout| Instant::now().checked_add(timeout)),
            is_follow_up: true,
            parameters: parameters.map(Arc::from),
            waiter: Some(self.waiter),
            ..Call::new(Inputs::Tensors(request.inputs))
        };
        let reply = callee.clone().call(call).await?;
        let output = |at: usize| {
            let name = &signature.outputs[at].name;
            (name.clone(), view.present(name, reply.outputs[at].clone(), extra_axis))
        };
        Ok(wanted.into_iter().map(output).collect())
    }
}

impl Peers for PeersOf {
    fn call(&self, calls: Vec<PeerCall>) -> PeerAnswers {
        let answer = |call| {
            let answer = self.clone().call_one(call);
            async { answer.await.map_err(|error| Fault::new(kind_of(&error), error)) }
        };
        Box::pin(join_all(calls.into_iter().map(answer)))
    }
}

/// A model that passes the error on gives its own caller the same status.
fn kind_of(error: &CallError) -> FaultKind {
    match error {
        CallError::Inputs(_) => FaultKind::Data,
        CallError::Worded { kind: FaultKind::Data, .. } => FaultKind::Data,
        CallError::Worded { kind: FaultKind::Unavailable, .. } => FaultKind::Unavailable,
        _ => FaultKind::Other,
    }
}
