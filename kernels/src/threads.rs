//! Shares a loop among threads that the caller owns.

use std::{
    marker::PhantomData,
    sync::{
        Mutex,
        atomic::{AtomicUsize, Ordering},
    },
};

type Task<'a> = &'a (dyn Fn() + Sync);

#[derive(Clone, Copy)]
pub struct Threads<'a> {
    pub count: usize,
    /// Calls the task once on each thread, and waits for them all.
    pub broadcast: &'a dyn Fn(Task<'_>),
}

impl Threads<'_> {
    pub const ONE: Self = Self { count: 1, broadcast: &|task| task() };

    /// Calls `work` exactly once with each number below `pieces`.
    pub(crate) fn share(self, pieces: usize, work: impl Fn(usize) + Sync) {
        if self.count <= 1 || pieces <= 1 {
            return (0..pieces).for_each(work);
        }
        let next = AtomicUsize::new(0);
        let take = || Some(next.fetch_add(1, Ordering::Relaxed)).filter(|&piece| piece < pieces);
        let task = || std::iter::from_fn(take).for_each(&work);
        (self.broadcast)(&task);
        // This finishes the work if the pool refused it.
        task();
    }

    /// Calls `work` exactly once with each piece. Pieces may hold the parts of an output.
    pub(crate) fn share_out<T: Send>(self, pieces: impl Iterator<Item = T>, work: impl Fn(T) + Sync) {
        if self.count <= 1 {
            return pieces.for_each(work);
        }
        let pieces: Vec<_> = pieces.map(|piece| Mutex::new(Some(piece))).collect();
        let take = |at: usize| pieces[at].lock().ok()?.take();
        self.share(pieces.len(), |at| take(at).into_iter().for_each(&work));
    }
}

/// An output whose pieces are interleaved, so that it cannot be split into a slice for each thread.
pub(crate) struct Scattered<'a, T> {
    start: *mut T,
    length: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: the only access is `write`, whose callers keep threads apart.
unsafe impl<T: Send> Sync for Scattered<'_, T> {}

impl<'a, T: Copy> Scattered<'a, T> {
    pub fn new(output: &'a mut [T]) -> Self {
        Self { start: output.as_mut_ptr(), length: output.len(), borrow: PhantomData }
    }

    pub fn as_ptr(&self) -> *const T {
        self.start
    }

    /// # Safety
    /// No other thread may write to this index.
    #[inline(always)]
    pub unsafe fn write(&self, index: usize, value: T) {
        assert!(index < self.length);
        // SAFETY: the index is within the borrowed slice, and this thread alone uses it.
        unsafe { self.start.add(index).write(value) }
    }
}
