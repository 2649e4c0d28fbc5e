//! The calls that a model makes to other models in the middle of a run.

use std::{sync::Arc, time::Instant};

use futures_util::future::join_all;
use jitney_config::Version;
use jitney_engine::{Fault, FaultKind, NamedTensors, PeerAnswers, PeerCall, Peers};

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
        let signature = callee.signature();
        let mut wanted =
            outputs.iter().map(|name| signature.output_index(name)).collect::<Result<Vec<_>, _>>()?;
        if wanted.is_empty() {
            wanted.extend(0..signature.outputs.len());
        }
        let call = Call {
            wanted: wanted.clone(),
            deadline: timeout.and_then(|timeout| Instant::now().checked_add(timeout)),
            is_follow_up: true,
            parameters: parameters.map(Arc::from),
            waiter: Some(self.waiter),
            ..Call::new(Inputs::Tensors(inputs))
        };
        let reply = callee.clone().call(call).await?;
        Ok(wanted
            .into_iter()
            .map(|at| (signature.outputs[at].name.clone(), reply.outputs[at].clone()))
            .collect())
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
