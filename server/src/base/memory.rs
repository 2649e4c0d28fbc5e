//! The budget for all the requests and replies that the server holds.
//!
//! Each model has an account, which may use at most 75% of what the other accounts leave. So one flooded model takes
//! 75% of the budget, a second takes 19%, and some is always left for the rest.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use bytes::Bytes;
use jitney_batcher::BoxError;
use jitney_config::Limits;
use jitney_models::{Budget, Hold};
use jitney_tensor::Tensor;

use crate::base::failure::{Cause, Failure};

const DEFAULT_BUDGET: usize = 1 << 30;
const TIMES_WHAT_IS_FREE: usize = 3;
/// The tensors between a pipeline's steps may take more, so that new requests are refused before those that have begun.
const TIMES_WHAT_IS_FREE_BETWEEN_STEPS: usize = 7;
/// A smaller buffer is not counted after its handler returns, which saves an allocation. The limits on connections
/// and queues bound how many of those there are.
const SMALLEST_ATTACHED: usize = 8 << 10;
const SMALLEST_REFUSED_OUTPUTS: usize = 1 << 20;

pub struct Memory {
    budget: usize,
    used: AtomicUsize,
}

pub struct Account {
    memory: Arc<Memory>,
    used: AtomicUsize,
    refusals: AtomicUsize,
}

/// Bytes that count against the budget until it is dropped.
pub struct Lease {
    account: Arc<Account>,
    bytes: usize,
}

impl Memory {
    /// Lowers `max_request_size` if a request of that size and its tensors could never fit.
    pub fn within(limits: &mut Limits) -> Arc<Self> {
        let by_default = || DEFAULT_BUDGET.min(jitney_models::usable_memory() as usize / 4);
        let budget = limits.memory_budget.unwrap_or_else(by_default);
        let largest = ceiling(budget) / 2;
        if limits.max_request_size > largest {
            tracing::warn!("a `memory_budget` of {budget} bytes lowers `max_request_size` to {largest}");
            limits.max_request_size = largest;
        }
        Arc::new(Self { budget, used: AtomicUsize::new(0) })
    }

    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    pub fn account(self: &Arc<Self>) -> Arc<Account> {
        Arc::new(Account { memory: self.clone(), used: 0.into(), refusals: 0.into() })
    }
}

/// The most that one account can hold.
fn ceiling(budget: usize) -> usize {
    budget / (TIMES_WHAT_IS_FREE + 1) * TIMES_WHAT_IS_FREE
}

fn more_than_its_share(budget: usize) -> Failure {
    let problem = format!("the request needs more than its share of the `memory_budget` of {budget} bytes");
    Failure::new(Cause::TooLarge, format!("{problem}; send less at a time or raise it"))
}

impl Account {
    pub fn lease(self: &Arc<Self>) -> Lease {
        Lease { account: self.clone(), bytes: 0 }
    }
}

impl Budget for Account {
    fn hold(self: Arc<Self>, bytes: usize, others: usize) -> Result<Hold, BoxError> {
        let (budget, mut lease) = (self.memory.budget, self.lease());
        match lease.grow_within(TIMES_WHAT_IS_FREE_BETWEEN_STEPS, bytes, bytes) {
            Ok(()) => Ok(Box::new(lease)),
            Err(_) if bytes + others > ceiling(budget) => Err(more_than_its_share(budget).into()),
            Err(refusal) => Err(refusal.into()),
        }
    }
}

impl Lease {
    /// Counts memory that is about to be allocated, or refuses it.
    pub fn grow(&mut self, more: usize) -> Result<(), Failure> {
        self.grow_towards(self.bytes + more, self.bytes + more)
    }

    /// Counts the `arrived` bytes of an upload, if all the `wanted` ones would fit. The rest are not reserved, so a slow
    /// upload holds only what it has sent. Uploads that are nearly done need the least room, so they are refused last.
    pub fn grow_towards(&mut self, arrived: usize, wanted: usize) -> Result<(), Failure> {
        self.grow_within(TIMES_WHAT_IS_FREE, arrived, wanted)
    }

    fn grow_within(
        &mut self,
        times_what_is_free: usize,
        arrived: usize,
        wanted: usize,
    ) -> Result<(), Failure> {
        let (before, rest) = (self.bytes, wanted.saturating_sub(arrived));
        self.set(arrived);
        let Account { memory, used, .. } = &*self.account;
        let budget = memory.budget;
        if used.load(Relaxed) + rest <= times_what_is_free * budget.saturating_sub(memory.used() + rest) {
            return Ok(());
        }
        self.set(before);
        if wanted > ceiling(budget) {
            return Err(more_than_its_share(budget));
        }
        self.account.refusals.fetch_add(1, Relaxed);
        let message = format!(
            "other requests fill the `memory_budget` of {budget} bytes; retry with backoff or raise it"
        );
        Err(Failure::new(Cause::Unavailable, message))
    }

    /// Counts outputs, or room to encode them. Small ones are never refused, since their run has been paid for.
    pub fn grow_for_outputs(&mut self, more: usize) -> Result<(), Failure> {
        if self.bytes + more >= SMALLEST_REFUSED_OUTPUTS {
            return self.grow(more);
        }
        self.set(self.bytes + more);
        Ok(())
    }

    /// Counts memory that is already allocated, so it cannot refuse.
    pub fn set(&mut self, bytes: usize) {
        let change = bytes.wrapping_sub(std::mem::replace(&mut self.bytes, bytes));
        if change != 0 {
            self.account.used.fetch_add(change, Relaxed);
            self.account.memory.used.fetch_add(change, Relaxed);
        }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// How many requests of this account have found the budget full.
    pub fn refusals(&self) -> usize {
        self.account.refusals.load(Relaxed)
    }

    /// Reserves the `most` bytes that `work` can allocate, for as long as it runs.
    pub fn reserve_during<T, E>(
        &mut self,
        most: usize,
        work: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, Failure>
    where
        Failure: From<E>,
    {
        let before = self.bytes;
        self.grow(most)?;
        let result = work();
        self.set(before);
        Ok(result?)
    }

    /// Charges another account, which may refuse.
    pub fn move_to(self, account: &Arc<Account>) -> Result<Self, Failure> {
        let (bytes, mut moved) = (self.bytes, account.lease());
        drop(self);
        moved.grow(bytes).map(|()| moved)
    }

    /// Counts a reply until the connection has taken the last of it.
    pub fn attach_to_reply(mut self, reply: Vec<u8>) -> Bytes {
        if reply.len() < SMALLEST_ATTACHED {
            return reply.into();
        }
        self.set(reply.len());
        Bytes::from_owner(Leased(reply, self))
    }

    /// Counts a request's tensors until the queue lets go of them, which may be after their caller has gone.
    pub fn for_inputs(&mut self, inputs: &[(String, Tensor)]) -> Option<Hold> {
        self.set(self.bytes + inputs.iter().map(|(_, tensor)| tensor.bytes().len()).sum::<usize>());
        (self.bytes >= SMALLEST_ATTACHED)
            .then(|| Box::new(std::mem::replace(self, self.account.lease())) as _)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.set(0);
    }
}

struct Leased<T>(T, #[expect(dead_code, reason = "it is only held")] Lease);

impl<T: AsRef<[u8]>> AsRef<[u8]> for Leased<T> {
    fn as_ref(&self) -> &[u8] {
        self.0.as_ref()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_flood_leaves_room_for_another_model_and_gives_all_back() {
        let memory = Arc::new(Memory { budget: 6400, used: AtomicUsize::new(0) });
        let floods = [(); 3].map(|()| {
            let mut lease = memory.account().lease();
            while lease.grow(1).is_ok() {}
            lease
        });
        assert_eq!(floods.each_ref().map(Lease::bytes), [4800, 1200, 300]);
        drop(floods);
        assert_eq!(memory.used(), 0);
    }

    #[test]
    fn uploads_that_cannot_all_fit_leave_as_many_to_finish_as_can() {
        let account = Arc::new(Memory { budget: 6400, used: AtomicUsize::new(0) }).account();
        let mut uploads: Vec<_> = (0..20).map(|_| account.lease()).collect();
        for arrived in (0..=2000).step_by(10) {
            let mut survivors = Vec::new();
            for mut lease in uploads {
                survivors.extend(lease.grow_towards(arrived, 2000).is_ok().then_some(lease));
            }
            uploads = survivors;
        }
        assert_eq!(uploads.len(), 2);
    }
}
