//! Holds back a session's helper threads. A fork keeps no threads, so each runner starts its own.

use std::{sync::Arc, thread};

use jitney_engine::Fault;
use ort::environment::ThreadManager;
use parking_lot::Mutex;

type Work = Box<dyn FnOnce() + Send>;

#[derive(Clone, Default)]
pub(super) struct HeldThreads(Arc<Mutex<Vec<Work>>>);

impl HeldThreads {
    pub fn start(&self) -> Result<(), Fault> {
        let start = |work| thread::Builder::new().spawn(work).map(drop);
        let started = self.0.lock().drain(..).try_for_each(start);
        started.map_err(|error| Fault::other(format_args!("its threads cannot be started: {error}")))
    }
}

impl ThreadManager for HeldThreads {
    type Thread = ();

    fn create(&self, work: impl FnOnce() + Send + 'static) -> ort::Result<()> {
        self.0.lock().push(Box::new(work));
        Ok(())
    }

    /// A runner never closes its session, and its parent has no threads to wait for.
    fn join((): ()) -> ort::Result<()> {
        Ok(())
    }
}
