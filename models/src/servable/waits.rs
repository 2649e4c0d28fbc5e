//! Which pools' workers are waiting for which other pools. A worker that calls another model holds its place, so a
//! circle of such calls could leave no worker to answer any of them. The call that would close one is refused.

use std::sync::Arc;

use parking_lot::Mutex;

/// A pool that waits, and the pool that it waits for, once for each call under way.
#[derive(Default)]
pub(crate) struct Waits(Mutex<Vec<[Arc<str>; 2]>>);

/// A worker that is held until its call is answered.
#[derive(Clone)]
pub struct Waiter {
    waits: Arc<Waits>,
    pool: Arc<str>,
}

/// The wait ends when this is dropped.
pub(super) struct Wait {
    waits: Arc<Waits>,
    pools: [Arc<str>; 2],
}

#[derive(Debug, thiserror::Error)]
#[error(
    "a worker of pool `{from}` cannot wait for pool `{to}`, since it could be waiting for itself; give the calling \
     model a `shared_name` of its own, and let no models call each other in a circle"
)]
pub struct WouldDeadlock {
    from: Arc<str>,
    to: Arc<str>,
}

impl Waiter {
    pub(super) fn new(waits: &Arc<Waits>, pool: &str) -> Self {
        Self { waits: waits.clone(), pool: pool.into() }
    }

    pub(super) fn wait_for(self, pool: &str) -> Result<Wait, WouldDeadlock> {
        let (Self { waits, pool: from }, to) = (self, Arc::<str>::from(pool));
        let mut all = waits.0.lock();
        let (mut reached, mut next) = (vec![&to], 0);
        while let Some(&pool) = reached.get(next) {
            for [_, waited_for] in all.iter().filter(|[waiting, _]| waiting == pool) {
                if !reached.contains(&waited_for) {
                    reached.push(waited_for);
                }
            }
            next += 1;
        }
        if reached.contains(&&from) {
            return Err(WouldDeadlock { from, to });
        }
        let pools = [from, to];
        all.push(pools.clone());
        drop(all);
        Ok(Wait { waits, pools })
    }
}

impl Drop for Wait {
    fn drop(&mut self) {
        let mut all = self.waits.0.lock();
        let at = all.iter().position(|pools| *pools == self.pools).expect("it was added when it began");
        all.swap_remove(at);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_call_that_closes_a_circle_is_refused() {
        let waits = Arc::default();
        let wait = |from, to| Waiter::new(&waits, from).wait_for(to);
        let (first, again, _second) =
            (wait("a", "b").unwrap(), wait("a", "b").unwrap(), wait("b", "c").unwrap());
        let cases =
            [("a", "a", false), ("b", "a", false), ("c", "a", false), ("a", "c", true), ("d", "a", true)];
        for (from, to, is_allowed) in cases {
            assert_eq!(wait(from, to).is_ok(), is_allowed, "{from} to {to}");
        }
        drop(first);
        assert!(wait("c", "a").is_err());
        drop(again);
        assert!(wait("c", "a").is_ok());
    }
}
