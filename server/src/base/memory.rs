//! The budget for all the requests and replies that the server holds.
//!
//! Each model has an account, which may use at most 75% of what the other accounts leave. So one flooded model takes
//! 75% of the budget, a second takes 19%, and some is always left for the rest.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use bytes::Bytes;
use jitney_config::Limits;
use jitney_tensor::Tensor;

use crate::base::failure::{Cause, Failure};

const DEFAULT_BUDGET: usize = 1 << 30;
const TIMES_WHAT_IS_FREE: usize = 3;
/// A smaller buffer is not counted after its handler returns, which saves an allocation. The limits on connections
/// and queues bound how many of those there are.
const SMALLEST_ATTACHED: usize = 8 << 10;

pub struct Memory {
    budget: usize,
    used: AtomicUsize,
}

pub struct Account {
    memory: Arc<Memory>,
    used: AtomicUsize,
}

/// Bytes that count against the budget until it is dropped.
pub struct Lease {
    account: Arc<Account>,
    bytes: usize,
}

impl Memory {
    /// Lowers `max_request_size` if a request of that size and its tensors could never fit.
    pub fn within(limits: &mut Limits) -> Arc<Self> {
        let budget = limits.memory_budget.unwrap_or_else(|| {
            let mut system = sysinfo::System::new();
            system.refresh_memory();
            system
                .cgroup_limits()
                .map_or(DEFAULT_BUDGET, |it| DEFAULT_BUDGET.min(it.total_memory as usize / 4))
        });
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
        Arc::new(Account { memory: self.clone(), used: AtomicUsize::new(0) })
    }
}

/// The most that one account can hold.
fn ceiling(budget: usize) -> usize {
    budget / (TIMES_WHAT_IS_FREE + 1) * TIMES_WHAT_IS_FREE
}

impl Account {
    pub fn lease(self: &Arc<Self>) -> Lease {
        Lease { account: self.clone(), bytes: 0 }
    }
}

impl Lease {
    /// Counts memory that is about to be allocated, or refuses it.
    pub fn grow(&mut self, more: usize) -> Result<(), Failure> {
        self.set(self.bytes + more);
        let Account { memory, used } = &*self.account;
        let budget = memory.budget;
        if used.load(Relaxed) <= TIMES_WHAT_IS_FREE * budget.saturating_sub(memory.used()) {
            return Ok(());
        }
        let wanted = self.bytes;
        self.set(wanted - more);
        if wanted > ceiling(budget) {
            let problem =
                format!("the request needs more than its share of the `memory_budget` of {budget} bytes");
            return Err(Failure::new(Cause::TooLarge, format!("{problem}; send less at a time or raise it")));
        }
        let message = format!(
            "other requests fill the `memory_budget` of {budget} bytes; retry with backoff or raise it"
        );
        Err(Failure::new(Cause::Unavailable, message))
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
    pub fn attach_to_inputs(&mut self, inputs: &mut [(String, Tensor)]) {
        self.set(self.bytes + inputs.iter().map(|(_, tensor)| tensor.bytes().len()).sum::<usize>());
        let largest = inputs.iter_mut().map(|(_, tensor)| tensor).max_by_key(|tensor| tensor.bytes().len());
        if let Some(tensor) = largest.filter(|_| self.bytes >= SMALLEST_ATTACHED) {
            let lease = std::mem::replace(self, self.account.lease());
            let bytes = Bytes::from_owner(Leased(tensor.bytes().clone(), lease));
            *tensor =
                Tensor::from_bytes(tensor.datatype(), tensor.shape(), bytes).expect("they are its own bytes");
        }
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
}
