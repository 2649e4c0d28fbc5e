//! Limits how many runs of a session are under way at once.

use parking_lot::{Condvar, Mutex};

use super::handle::TICK;

pub(super) struct Slots {
    free: Mutex<usize>,
    freed: Condvar,
}

pub(super) struct Slot<'a>(&'a Slots);

impl Slots {
    pub fn new(count: usize) -> Self {
        Self { free: count.into(), freed: Condvar::new() }
    }

    pub fn add_one(&self) {
        *self.free.lock() += 1;
        self.freed.notify_one();
    }

    /// At each [`TICK`] of the wait, `check` may give it up.
    pub fn take<E>(&self, check: impl Fn() -> Result<(), E>) -> Result<Slot<'_>, E> {
        let mut free = self.free.lock();
        while *free == 0 {
            check()?;
            self.freed.wait_for(&mut free, TICK);
        }
        *free -= 1;
        Ok(Slot(self))
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        self.0.add_one();
    }
}
