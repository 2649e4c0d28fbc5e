//! Times two sessions against each other.
//!
//! They take turns, so that a slow spell of the machine hits both. The verdict rests on the median of the rounds'
//! ratios, and on the ratio of the fastest runs, since noise only adds time. A noisier machine gets more rounds.

use std::time::Duration;

use super::{
    budget::{Budget, timed},
    report::Reason,
};

/// Two sessions of one graph can differ by nearly this much, through where their weights lie in memory.
const LEAST_GAIN: f64 = 1.04;
/// A race is given up once the gain is unlikely to reach this.
const HOPED_GAIN: f64 = 1.06;
/// A variant that is this fast counts as no slower.
const LEAST_PACE: f64 = 0.97;
const FEWEST_ROUNDS: usize = 5;
const MOST_ROUNDS: usize = 60;
/// A round that is further from the median than this, as a logarithm, was disturbed, and counts as this far.
const FURTHEST: f64 = 0.5;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Goal {
    Faster,
    NoSlower,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Finish {
    pub has_met_goal: bool,
    /// How many times as fast the variant was.
    pub gain: f64,
}

/// Each round's seconds: the incumbent's, and the variant's.
#[derive(Default)]
pub(super) struct Rounds(pub Vec<[f64; 2]>);

/// `run` takes 0 for the incumbent, and 1 for the variant. A race that stays open may use half of the time that is left.
pub(super) fn race(
    goal: Goal,
    budget: Budget,
    run: impl Fn(usize) -> Result<(), Reason>,
) -> Result<Finish, Reason> {
    let (mut rounds, mut quickest, share) = (Rounds::default(), Duration::ZERO, budget.half());
    loop {
        budget.check(quickest)?;
        // Each always follows the other. One that ran twice in a row would find its weights in the caches.
        let mut times = [Duration::ZERO; 2];
        for side in [0, 1] {
            let (result, time) = timed(|| run(side));
            times[side] = result.map(|()| time)?;
        }
        let round = times[0] + times[1];
        quickest = if rounds.0.is_empty() { round } else { quickest.min(round) };
        rounds.0.push(times.map(|time| time.as_secs_f64().max(1e-9)));
        if let Some(finish) = rounds.judge(goal, share.allows(quickest)) {
            return Ok(finish);
        }
    }
}

impl Rounds {
    /// `None` if it takes another round.
    pub fn judge(&self, goal: Goal, has_time: bool) -> Option<Finish> {
        let count = self.0.len();
        let mut logarithms: Vec<_> =
            self.0.iter().map(|[incumbent, variant]| (incumbent / variant).ln()).collect();
        logarithms.sort_by(f64::total_cmp);
        let median = (logarithms[count / 2] + logarithms[(count - 1) / 2]) / 2.0;
        let spread =
            logarithms.iter().map(|it| (it - median).abs().min(FURTHEST)).sum::<f64>() / count as f64;
        let standard_error = 1.5 * spread / (count as f64).sqrt();
        // A few rounds may agree by chance, so they must agree more closely.
        let at_least = (median - (2.5 + 10.0 / count as f64) * standard_error).exp();
        let at_most = (median + 2.5 * standard_error).exp();

        let fastest = |side: usize| self.0.iter().map(|round| round[side]).fold(f64::INFINITY, f64::min);
        let (gain, of_fastest) = (median.exp(), fastest(0) / fastest(1));
        let (lesser, greater) = (gain.min(of_fastest), gain.max(of_fastest));
        let is_last = !has_time || count >= MOST_ROUNDS;
        let has_met_goal = match goal {
            Goal::NoSlower if count >= 3 && lesser >= LEAST_GAIN && at_least >= LEAST_PACE => true,
            _ if count < FEWEST_ROUNDS => return None,
            Goal::Faster if lesser >= LEAST_GAIN && at_least > 1.0 => true,
            Goal::Faster if is_last || at_most < HOPED_GAIN => false,
            Goal::NoSlower if lesser >= LEAST_PACE => true,
            Goal::NoSlower if is_last => greater >= LEAST_PACE,
            Goal::NoSlower if count >= 2 * FEWEST_ROUNDS && at_most.max(of_fastest) < LEAST_PACE => false,
            _ => return None,
        };
        Some(Finish { has_met_goal, gain })
    }
}
