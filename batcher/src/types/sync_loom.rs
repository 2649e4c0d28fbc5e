//! `sync.rs` on loom's primitives, with a clock that moves only when a timed sleep ends.

use std::{
    cell::Cell,
    io,
    sync::Arc,
    time::{Duration, Instant},
};

use loom::sync::Condvar;
pub(crate) use loom::{sync::MutexGuard, thread::JoinHandle};

/// A sleep of this length or more ends only if the thread is woken. That includes the timekeeper's regular check on
/// running batches, which would otherwise keep loom from seeing a deadlock.
const LONG_SLEEP: Duration = Duration::from_millis(20);

// Loom runs all of a model's threads on one real thread, so they share this.
thread_local!(static CLOCK: Cell<Instant> = Cell::new(Instant::now()));

#[derive(Debug, Default)]
pub(crate) struct Mutex<T>(loom::sync::Mutex<T>);

impl<T> Mutex<T> {
    pub fn new(value: T) -> Self {
        Self(loom::sync::Mutex::new(value))
    }

    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap()
    }
}

pub(crate) fn lock_spinning<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock()
}

#[derive(Clone, Default)]
pub(crate) struct Parker(Arc<(Mutex<bool>, Condvar)>);
pub(crate) type Unparker = Parker;

impl Parker {
    pub fn unparker(&self) -> &Unparker {
        self
    }

    pub fn unpark(&self) {
        *self.0.0.lock() = true;
        self.0.1.notify_one();
    }

    pub fn park(&self) {
        let mut is_woken = self.0.0.lock();
        while !std::mem::take(&mut *is_woken) {
            is_woken = self.0.1.wait(is_woken).unwrap();
        }
    }

    pub fn park_deadline(&self, alarm: Instant) {
        if alarm - now() >= LONG_SLEEP {
            return self.park();
        }
        loom::thread::yield_now();
        if !std::mem::take(&mut *self.0.0.lock()) {
            CLOCK.set(alarm.max(now()));
        }
    }
}

pub(crate) fn now() -> Instant {
    CLOCK.get()
}

pub(crate) fn spawn(name: String, work: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    loom::thread::Builder::new().name(name).stack_size(1 << 15).spawn(work)
}
