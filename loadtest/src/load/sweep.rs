//! The search for capacity: the highest rate that the server sustains within a latency target.

use std::{io, sync::Arc, time::Duration};

use super::{driver::Driver, schedule::Level};
use crate::{
    base::value::MAX_RATE,
    client::Transport,
    results::{Arrivals, Capacity, Load, Run},
};

/// A short closed loop gives the first guess, since it cannot overload the server.
const GUESS_LOAD: Load = Load::Closed { concurrency: 64 };
const MAX_GUESS_DURATION: Duration = Duration::from_secs(3);
/// The first rates, as shares of the first guess. All are run, so that one hiccup at a low rate does not end the search.
const FIRST_RATES: [f64; 4] = [0.25, 0.5, 0.75, 1.0];
const GROWTH: f64 = 1.5;
/// The search ends when a rate that fails is within this factor of one that passes.
const RESOLUTION: f64 = 1.04;
/// The curve goes on to about this many times the capacity.
const OVERLOAD: f64 = 1.25;
/// With no rate passing, the search gives up at this share of the first guess.
const LOWEST_SHARE: f64 = 0.02;
/// The rate that bounds the capacity is run again, in case a hiccup failed it.
const MAX_SECOND_TRIES: usize = 2;
const MAX_LEVELS: usize = 20;
/// Below this share of the offered rate, goodput shows a backlog that a longer run would turn into latency.
const KEEPING_UP: f64 = 0.97;

#[derive(Debug, Clone, Copy)]
pub struct Sweep {
    pub arrivals: Arrivals,
    pub warmup: Duration,
    pub duration: Duration,
    pub latency_target: Duration,
    pub max_error_rate: f64,
}

impl Sweep {
    /// Returns the runs in order of rate.
    pub async fn run<T: Transport>(self, driver: &Arc<Driver<T>>) -> io::Result<(Vec<Run>, Capacity)> {
        let Self { arrivals, warmup, duration, .. } = self;
        let first_run = driver
            .run(Level { load: GUESS_LOAD, warmup, duration: duration.min(MAX_GUESS_DURATION) })
            .await?;
        let mut search = Search { guess: first_run.goodput_per_second.max(1.0), tried: Vec::new() };
        // If the first run was stopped, got a wrong answer or failed outright, further rates would tell nothing.
        if driver.stop.is_cancelled() || first_run.requests.wrong > 0 || first_run.error_rate == 1.0 {
            return Ok((vec![first_run], self.capacity(&search)));
        }

        let mut runs = Vec::new();
        while let Some(rate) = search.next_rate() {
            let run = driver.run(Level { load: Load::Open { rate, arrivals }, warmup, duration }).await?;
            let passed = self.passes(&run);
            runs.push((rate, run));
            // A level that was cut short proves nothing.
            if driver.stop.is_cancelled() {
                break;
            }
            search.tried.push((rate, passed));
        }
        runs.sort_by(|(a, _), (b, _)| a.total_cmp(b));
        Ok((runs.into_iter().map(|(_, run)| run).collect(), self.capacity(&search)))
    }

    fn passes(self, run: &Run) -> bool {
        let Some(latency) = run.latency_seconds else { return false };
        // Even a server that keeps up has this many requests in flight when the window closes.
        let in_flight = run.offered_per_second * latency.min + (run.requests.sent as f64).sqrt() / 2.0;
        latency.p99 <= self.latency_target.as_secs_f64()
            && run.error_rate <= self.max_error_rate
            && run.requests.wrong == 0
            && run.goodput_per_second * run.duration_seconds + in_flight
                >= KEEPING_UP * run.requests.ok as f64
    }

    fn capacity(self, search: &Search) -> Capacity {
        let (rate, failing_rate) = search.bracket();
        let Self { latency_target, max_error_rate, .. } = self;
        Capacity { latency_target_seconds: latency_target.as_secs_f64(), max_error_rate, rate, failing_rate }
    }
}

/// Which rate to try next, given the rates so far and whether each passed.
struct Search {
    guess: f64,
    tried: Vec<(f64, bool)>,
}

impl Search {
    fn next_rate(&self) -> Option<f64> {
        let has_tried = |rate| self.tried.iter().any(|&(tried, _)| tried >= rate);
        let rate = match (FIRST_RATES.get(self.tried.len()), self.bracket()) {
            (Some(share), _) => share * self.guess,
            (_, (None, Some(failing))) if failing / 2.0 >= LOWEST_SHARE * self.guess => failing / 2.0,
            (_, (Some(passing), None)) => passing * GROWTH,
            (_, (Some(passing), Some(failing))) if failing > passing * RESOLUTION => {
                (passing * failing).sqrt()
            }
            (_, (Some(_), Some(failing))) if self.deserves_second_try(failing) => failing,
            (_, (Some(passing), _)) if !has_tried(passing * OVERLOAD / RESOLUTION) => passing * OVERLOAD,
            _ => return None,
        };
        (self.tried.len() < MAX_LEVELS && rate <= MAX_RATE).then(|| three_digits(rate))
    }

    fn deserves_second_try(&self, rate: f64) -> bool {
        let tries = |rate| self.tried.iter().filter(|tried| tried.0 == rate).count();
        let second_tries = self.tried.iter().filter(|tried| tries(tried.0) > 1).count() / 2;
        tries(rate) == 1 && second_tries < MAX_SECOND_TRIES
    }

    /// The highest rate that passed, and the lowest above it that failed.
    fn bracket(&self) -> (Option<f64>, Option<f64>) {
        let rates = |passed| self.tried.iter().filter(move |tried| tried.1 == passed).map(|tried| tried.0);
        let passing = rates(true).reduce(f64::max);
        (passing, rates(false).filter(|&rate| Some(rate) > passing).reduce(f64::min))
    }
}

fn three_digits(rate: f64) -> f64 {
    format!("{rate:.2e}").parse().expect("a float's own notation parses")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn search(mut passes: impl FnMut(f64) -> bool) -> Search {
        let mut search = Search { guess: 1000.0, tried: Vec::new() };
        while let Some(rate) = search.next_rate() {
            search.tried.push((rate, passes(rate)));
        }
        search
    }

    #[test]
    fn capacity_is_found_however_bad_the_first_guess() {
        for capacity in [40.0, 249.0, 700.0, 990.0, 1000.0, 1400.0, 30_000.0] {
            let search = search(|rate| rate <= capacity);
            let found = search.bracket().0.unwrap();
            assert!(found <= capacity && found * RESOLUTION >= capacity, "{capacity}: {:?}", search.tried);
            assert!(search.tried.iter().any(|&(rate, _)| rate > 1.19 * found), "{capacity}: no overload");
        }
    }

    #[test]
    fn a_hiccup_at_a_low_rate_is_passed_over() {
        assert!(search(|rate| rate != 250.0 && rate <= 900.0).bracket().0.unwrap() > 860.0);
    }

    #[test]
    fn a_hiccup_that_would_decide_the_capacity_gets_a_second_try() {
        let mut hiccup = Some(750.0);
        let search = search(|rate| hiccup.take_if(|at| *at == rate).is_none() && rate <= 900.0);
        assert!(hiccup.is_none() && search.bracket().0.unwrap() > 860.0, "{:?}", search.tried);
    }

    #[test]
    fn the_search_ends_when_everything_passes_or_nothing_does() {
        assert!(matches!(search(|_| true).bracket(), (Some(_), None)));
        assert_eq!(search(|_| false).bracket(), (None, Some(31.2)));
    }
}
