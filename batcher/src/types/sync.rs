//! The lock, the sleep, the clock and the threads. The loom tests replace this file with `sync_loom.rs`.

pub(crate) use std::thread::JoinHandle;
use std::{io, thread, time::Instant};

pub(crate) use crossbeam::sync::{Parker, Unparker};
use crossbeam::utils::Backoff;
pub(crate) use parking_lot::{Mutex, MutexGuard};

/// These take a few microseconds in all.
const SPINS: usize = 8;

/// Spins before it blocks. This suits a lock that is held for less time than a system call takes.
pub(crate) fn lock_spinning<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    let backoff = Backoff::new();
    let guard = (0..SPINS).find_map(|_| mutex.try_lock().ok_or_else(|| backoff.spin()).ok());
    guard.unwrap_or_else(|| mutex.lock())
}

pub(crate) fn now() -> Instant {
    Instant::now()
}

pub(crate) fn spawn(name: String, work: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    thread::Builder::new().name(name).spawn(work)
}
