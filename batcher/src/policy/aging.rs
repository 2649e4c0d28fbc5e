//! Limits how often urgent requests may skip less urgent ones, and estimates how much they delay those.

use crate::types::{Heuristic, Level};

/// The level of requests that have been skipped too often. No caller can ask for it.
pub(super) const PROMOTED: Level = 0;
/// After this many batches in a row have skipped less urgent requests, those lead the next batch.
pub(super) const MAX_SKIPS: usize = 7;
/// The weight of the past in the moving average of `urgent_fraction`.
const DECAY: f64 = 0.99;

#[derive(Debug, Default)]
pub(super) struct PriorityAging {
    skips: usize,
    /// The level that last skipped others, and the fraction of recent rows that ran while doing so.
    level: Level,
    urgent_fraction: f64,
}

impl PriorityAging {
    /// Records a batch that left nothing less urgent waiting, or that was promoted.
    pub fn record_none_skipped(&mut self) {
        (self.skips, self.urgent_fraction) = (0, DECAY * self.urgent_fraction);
    }

    /// Records a batch with this `fraction` of its rows at `level`. Returns true if a promotion is due.
    pub fn record_skip(&mut self, level: Level, fraction: f64) -> bool {
        (self.level, self.urgent_fraction) = (level, DECAY * self.urgent_fraction + (1.0 - DECAY) * fraction);
        self.skips = (self.skips + 1) % MAX_SKIPS;
        self.skips == 0
    }

    /// How many times longer a wait at `level` gets, because more urgent requests will arrive during it.
    pub fn slowdown(&self, level: Level) -> f64 {
        let is_skipped = level > self.level && Heuristic::PrioritySlowdown.is_on();
        if is_skipped { (1.0 - self.urgent_fraction).recip().min(1.0 + MAX_SKIPS as f64) } else { 1.0 }
    }
}
