//! How much urgent tasks pass others by, which limits how long they may and says how much longer the others will wait.

use super::Level;

/// After this many batches in a row have passed less urgent tasks by, those get one.
pub(super) const MOST_PASSES: usize = 7;
/// How much of the share each batch keeps.
const MEMORY: f64 = 0.99;

#[derive(Debug, Default)]
pub(super) struct Passing {
    in_a_row: usize,
    /// The level that last passed others, and the fading share of rows that have run while doing so.
    level: Level,
    share: f64,
}

impl Passing {
    /// Follows a batch that left nothing less urgent waiting, or that was promoted.
    pub fn pass_nobody(&mut self) {
        (self.in_a_row, self.share) = (0, MEMORY * self.share);
    }

    /// Follows a batch with this `share` of its rows at `level`, and says whether those behind are owed the next.
    pub fn pass(&mut self, level: Level, share: f64) -> bool {
        (self.level, self.share) = (level, MEMORY * self.share + (1.0 - MEMORY) * share);
        self.in_a_row = (self.in_a_row + 1) % MOST_PASSES;
        self.in_a_row == 0
    }

    /// What a wait at `level` is multiplied by, for the more urgent tasks that will come during it.
    pub fn stretch(&self, level: Level) -> f64 {
        if level > self.level { (1.0 - self.share).recip().min(1.0 + MOST_PASSES as f64) } else { 1.0 }
    }
}
