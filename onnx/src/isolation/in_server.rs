//! A safe graph's session. Small runs skip the hop to a child process, which would cost more than they do.

use std::sync::Arc;

use jitney_engine::{Cancel, Device, Fault, Inputs, Session, process::SealedProgram};
use jitney_tensor::{Signature, Tensor};
use parking_lot::Mutex;

use crate::{analysis::CostBound, session::OnnxSession};

/// About a tenth of a second of one core. Such a run need never be killed.
const MOST_OPERATIONS: f64 = 2e9;
/// A run here is not counted against `model_memory`, so it may take only this much, and a small part of that.
const MOST_BYTES: u64 = 64 << 20;
const PARTS_OF_MODEL_MEMORY: u64 = 8;
const WIDEST_ELEMENT: f64 = 8.0;

pub(super) struct InServer {
    session: OnnxSession,
    /// In elements. A run with a larger input goes to a child process.
    largest_input: usize,
    sealed: Arc<SealedProgram>,
    threads: usize,
    /// The first large run opens it.
    in_child: Mutex<Option<Arc<dyn Session>>>,
}

impl InServer {
    pub fn new(
        session: OnnxSession,
        bound: CostBound,
        model_memory: u64,
        sealed: Arc<SealedProgram>,
        threads: usize,
    ) -> Self {
        let bytes = MOST_BYTES.min(model_memory / PARTS_OF_MODEL_MEMORY) as f64;
        let largest_input = (bytes / WIDEST_ELEMENT / bound.elements).min(MOST_OPERATIONS / bound.operations);
        Self { session, largest_input: largest_input as usize, sealed, threads, in_child: Mutex::default() }
    }

    fn in_child(&self) -> Result<Arc<dyn Session>, Fault> {
        let mut slot = self.in_child.lock();
        let open = || self.sealed.open(Device::Cpu, self.threads, "the run is large");
        let session = slot.clone().map_or_else(open, Ok)?;
        Ok(slot.insert(session).clone())
    }
}

impl Session for InServer {
    fn signature(&self) -> &Signature {
        self.session.signature()
    }

    fn warnings(&self) -> &[String] {
        self.session.warnings()
    }

    fn device(&self) -> Device {
        Device::Cpu
    }

    fn isolation(&self) -> String {
        format!(
            "in the server's process, because none of its operators can crash or loop; a run with over {} values in \
             an input goes to a child process",
            self.largest_input
        )
    }

    fn run(&self, inputs: &Inputs, cancel: &Cancel) -> Result<Vec<Tensor>, Fault> {
        // An input with no elements can still have long axes, and so give a large output.
        let extent = |input: &Tensor| input.shape().iter().map(|&size| size.max(1)).product::<usize>();
        if inputs.iter().flatten().all(|input| extent(input) <= self.largest_input) {
            self.session.run(inputs, cancel)
        } else {
            self.in_child()?.run(inputs, cancel)
        }
    }

    fn release_memory(&self, example: &Inputs) -> Result<(), Fault> {
        drop(self.in_child.try_lock().and_then(|mut slot| slot.take()));
        self.session.release_memory(example)
    }
}
