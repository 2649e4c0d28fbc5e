//! Gives memory back to the system after a burst. Allocators keep what they once needed until they are asked.

use std::{
    io,
    sync::{Arc, Weak},
    thread,
    time::Duration,
};

use crate::state::app::App;

/// Releasing memory costs each model a run, which is not worth it for less growth than this.
const SLACK: usize = 32 << 20;
const INTERVAL: Duration = Duration::from_secs(3);

/// Call it before requests are expected. It has its own thread, since a model's run may be slow.
pub fn spawn(app: Arc<App>) -> io::Result<()> {
    purge_allocators();
    // The lowest resident size since the models last changed. `None` until the server has next been idle.
    let mut floor = Some(resident_bytes());
    let mut changes = app.watch_phase();
    let reclaim = move || {
        loop {
            thread::sleep(INTERVAL);
            if changes.borrow_and_update().has_changed() {
                purge_allocators();
                // The current size cannot replace the floor, since a burst may be under way.
                floor = None;
            }
            if app.registry().pools.iter().any(|pool| pool.has_callers()) {
                continue;
            }
            let held = || resident_bytes() + app.model_memory() as usize;
            if floor.is_none_or(|floor| held() > floor + SLACK) {
                release_models_memory(&app);
                purge_allocators();
            }
            floor = Some(held().min(floor.unwrap_or(usize::MAX)));
        }
    };
    thread::Builder::new().name("reclaimer".into()).spawn(reclaim).map(drop)
}

/// Holds one model at a time, so that a slow one keeps no other from being dropped.
fn release_models_memory(app: &App) {
    let models: Vec<_> = app.registry().all().map(Arc::downgrade).collect();
    models.iter().filter_map(Weak::upgrade).for_each(|served| served.model.release_memory());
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
