//! Gives memory back to the system after a burst. Allocators keep what they once needed until they are asked.

use std::time::{Duration, Instant};

use jitney_models::Catalog;

/// Releasing memory costs each model a run, which is not worth it for less growth than this.
const SLACK: usize = 32 << 20;
const LEAST_INTERVAL: Duration = Duration::from_secs(3);

pub struct Reclaimer {
    /// The lowest resident size since the models last changed. `None` until the server has next been idle.
    floor: Option<usize>,
    last_time: Instant,
}

impl Reclaimer {
    /// Call it before requests are expected.
    pub fn start() -> Self {
        purge_allocators();
        Self { floor: Some(resident_bytes()), last_time: Instant::now() }
    }

    /// Forgets the floor. The current size cannot replace it, since a burst may be under way.
    pub fn models_changed(&mut self) {
        purge_allocators();
        self.floor = None;
    }

    pub fn reclaim_if_due(&mut self, catalog: &Catalog) {
        if self.last_time.elapsed() < LEAST_INTERVAL || catalog.pools().any(|pool| pool.has_callers()) {
            return;
        }
        if self.floor.is_none_or(|floor| resident_bytes() > floor + SLACK) {
            catalog.release_memory();
            purge_allocators();
        }
        self.floor = Some(resident_bytes().min(self.floor.unwrap_or(usize::MAX)));
        self.last_time = Instant::now();
    }
}

fn resident_bytes() -> usize {
    memory_stats::memory_stats().map_or(0, |it| it.physical_mem)
}

/// Purges mimalloc, which Jitney uses, and glibc's allocator, which ONNX Runtime uses.
#[allow(unsafe_code)]
fn purge_allocators() {
    // SAFETY: both take no pointers, and may be called from any thread at any time.
    unsafe {
        libmimalloc_sys::mi_collect(true);
        #[cfg(target_env = "gnu")]
        libc::malloc_trim(0);
    }
}
