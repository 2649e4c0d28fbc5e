//! A model that is ready to run.

use std::sync::Arc;

use jitney_tensor::{Signature, Tensor, TensorSpec};
use parking_lot::Mutex;

use crate::{Device, Fault};

/// A run's inputs by position: the signature's, and then the optional ones. `None` leaves one out.
pub type Inputs = [Option<Tensor>];

/// Every run goes through this: callers', the probe's and the warm-up's. Several threads may run it at once.
pub trait Session: Send + Sync {
    /// The required inputs, and the outputs.
    fn signature(&self) -> &Signature;

    /// The inputs that have defaults.
    fn optional_inputs(&self) -> &[TensorSpec] {
        &[]
    }

    /// What a user should know about how it was opened.
    fn warnings(&self) -> &[String] {
        &[]
    }

    fn device(&self) -> Device;

    /// Where its runs happen, in words that follow "runs".
    fn isolation(&self) -> String {
        "in the server's process".into()
    }

    /// Whether it sees requests, and not just rows. It then has one more input, after the optional ones. A run that
    /// has it is one whole request, whose parameters it holds as JSON. In any other run, each row is a request.
    fn takes_requests(&self) -> bool {
        false
    }

    /// Gets ready for this many runs at once, if starting one more would be slow.
    fn reserve(&self, _runs: usize) -> Result<(), Fault> {
        Ok(())
    }

    /// Returns every output, in the signature's order.
    fn run(&self, inputs: &Inputs, cancel: &Cancel) -> Result<Vec<Tensor>, Fault>;

    /// Gives back the memory that it has kept from its largest runs. It may run `example` to do so.
    fn release_memory(&self, _example: &Inputs) -> Result<(), Fault> {
        Ok(())
    }

    /// Lets the model clean up after its last run. Dropping the session does so too.
    fn finalize(&self) {}
}

/// Lets another thread end a run early. It serves one run at a time.
#[derive(Default)]
pub struct Cancel(Mutex<Option<Arc<dyn Interrupt>>>);

/// A session's own way to end one run. It must not block.
pub trait Interrupt: Send + Sync {
    fn interrupt(&self);
}

impl Cancel {
    /// Interrupts the run that is under way, if there is one. A later run is not affected.
    pub fn cancel(&self) {
        if let Some(run) = &*self.0.lock() {
            run.interrupt();
        }
    }

    /// A session wraps its `work` in this, so that [`cancel`](Self::cancel) reaches it.
    pub fn watch<T>(&self, run: Arc<dyn Interrupt>, work: impl FnOnce() -> T) -> T {
        *self.0.lock() = Some(run);
        let result = work();
        *self.0.lock() = None;
        result
    }
}
