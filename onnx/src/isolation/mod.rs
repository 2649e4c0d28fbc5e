//! Where a graph runs: in child processes, or in the server's own if it is small and safe.

mod alignment;
mod host;
mod in_server;
mod threads;

use std::sync::{Arc, Weak};

pub use host::serve_models;
use in_server::InServer;
use jitney_engine::{
    Device, Fault, Session,
    process::{SealedProgram, Supervision},
};
use parking_lot::Mutex;
use tempfile::TempDir;

use crate::{
    Graph,
    analysis::cost_bound,
    library::Runtime,
    session::{OnnxSession, Source},
};

/// How one program's sessions are kept from harming the server.
pub(crate) struct Isolation {
    pub supervision: Arc<Supervision>,
    /// How many runs may want helper threads at once. In the server's process they share one set.
    threaded_runs: usize,
    /// The program's sessions share one process, and so one copy of the weights. It ends with the last of them.
    sealed: Mutex<Weak<SealedProgram>>,
}

impl Isolation {
    pub fn new(supervision: Arc<Supervision>, threaded_runs: usize) -> Self {
        Self { supervision, threaded_runs, sealed: Mutex::default() }
    }

    pub fn for_another_program(&self) -> Self {
        Self::new(self.supervision.clone(), self.threaded_runs)
    }

    /// `size` counts the `weights` too.
    pub fn open(
        &self,
        runtime: &Runtime,
        (graph, weights, size): (&Graph, &Option<Arc<TempDir>>, u64),
        device: Device,
        threads: usize,
    ) -> Result<Arc<dyn Session>, Fault> {
        let mut known = self.sealed.lock();
        let seal =
            || SealedProgram::new(&self.supervision, graph.bytes(), weights.clone(), size).map(Arc::new);
        let sealed = known.upgrade().map_or_else(seal, Ok)?;
        *known = Arc::downgrade(&sealed);
        drop(known);

        match if device == Device::Cpu { cost_bound(graph) } else { Err("it uses a GPU".into()) } {
            Ok(bound) => {
                let builder = runtime.session_builder(device, 1 + (threads - 1) * self.threaded_runs);
                let source = Source { graph: graph.bytes(), weights_folder: None };
                let session = OnnxSession::open(runtime, builder, source, device)?;
                Ok(Arc::new(InServer::new(session, bound, self.supervision.memory.limit(), sealed, threads)))
            }
            Err(reason) => sealed.open(device, threads, &reason),
        }
    }
}
