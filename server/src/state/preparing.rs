//! The threads that may prepare inputs at once, as by tokenising.

use std::sync::Arc;

use tokio::sync::Semaphore;

/// Small and large requests have separate permits, so that a small one never waits behind a large one.
pub struct Preparing {
    pub for_small: Arc<Semaphore>,
    pub for_large: Arc<Semaphore>,
    pub cores: usize,
}

impl Preparing {
    pub fn new() -> Self {
        let cores = jitney_models::usable_cores();
        Self { for_small: Semaphore::new(cores).into(), for_large: Semaphore::new(cores).into(), cores }
    }
}
