//! Limits the worker time that a pool spends on finding which requests fail a batch.
//!
//! Only retries that fail are charged. A retry that succeeds does work that had to be done anyway.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

const WINDOW: Duration = Duration::from_secs(5);
/// At the batch size that wastes least, a stream of bad requests can take half of the time in failed retries.
const FRACTION_OF_WORKER_TIME: f64 = 0.6;
/// Charges this close together are kept as one, which bounds their number.
const RESOLUTION: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub(crate) struct RetryBudget {
    allowance: Duration,
    charges: VecDeque<(Instant, Duration)>,
    last_exemption: Option<Instant>,
}

impl RetryBudget {
    pub fn new(workers: usize) -> Self {
        let allowance = WINDOW.mul_f64(FRACTION_OF_WORKER_TIME * workers as f64);
        Self { allowance, charges: VecDeque::new(), last_exemption: None }
    }

    /// Says whether a batch that has just failed is exempt from the budget. One batch in each window is, so that bad
    /// requests are still found for a model whose runs are longer than the allowance.
    pub fn take_exemption(&mut self, now: Instant) -> bool {
        let granted = self.last_exemption.is_none_or(|last| now >= last + WINDOW) && self.has_room(now);
        if granted {
            self.last_exemption = Some(now);
        }
        granted
    }

    pub fn has_room(&mut self, now: Instant) -> bool {
        self.forget_before(now);
        self.charges.iter().map(|(_, cost)| *cost).sum::<Duration>() < self.allowance
    }

    pub fn charge(&mut self, now: Instant, cost: Duration) {
        self.forget_before(now);
        match self.charges.back_mut() {
            Some((at, total)) if now < *at + RESOLUTION => *total += cost,
            _ => self.charges.push_back((now, cost)),
        }
    }

    fn forget_before(&mut self, now: Instant) {
        while self.charges.pop_front_if(|(at, _)| now >= *at + WINDOW).is_some() {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retries_get_a_share_of_each_window_and_one_batch_gets_more() {
        let (start, millis) = (Instant::now(), Duration::from_millis);
        let at = |time| start + millis(time);
        let mut budget = RetryBudget::new(2);
        assert!(budget.take_exemption(at(0)));
        assert!(!budget.take_exemption(at(1)), "one batch in a window");

        budget.charge(at(1000), millis(3000));
        budget.charge(at(4000), millis(2999));
        assert!(budget.has_room(at(4000)));
        budget.charge(at(4001), millis(1));
        assert!(!budget.has_room(at(5999)), "60% of two workers' 5 s is spent");
        assert!(!budget.take_exemption(at(5999)));
        assert!(budget.has_room(at(6000)), "the first charge has left the window");
        assert!(budget.take_exemption(at(6000)));
    }
}
