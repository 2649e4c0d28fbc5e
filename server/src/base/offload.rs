//! Keeps a large request from stalling the small ones and health checks that share its thread.

/// This much JSON takes about a millisecond. For less, moving the thread's other tasks away costs more than it saves.
const LARGE: usize = 256 << 10;

/// Runs `work`, whose time grows with `bytes`.
pub fn offload<T>(bytes: usize, work: impl FnOnce() -> T) -> T {
    if bytes < LARGE { work() } else { tokio::task::block_in_place(work) }
}
