//! Running totals of what waits, by priority, so that admission never has to walk a queue.

use super::{LEAST_URGENT, Level, Rules, Task};

/// Callers choose shapes, and an empty tensor can have any. This keeps the totals from overflowing.
const LONGEST: usize = 1 << 20;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Amount {
    pub rows: u64,
    pub tokens: u64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Tally {
    pub tasks: u64,
    pub whole: Amount,
    /// What the tasks run before they give way: up to a batch each.
    pub turn: Amount,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Tallies {
    pub total: Tally,
    levels: [Tally; LEAST_URGENT as usize + 1],
}

impl Amount {
    fn new(rows: usize, length: usize) -> Self {
        let rows = rows.min(1 << 24) as u64;
        Self { rows, tokens: rows * length.min(LONGEST) as u64 }
    }

    pub fn mean_length(self) -> usize {
        self.tokens.checked_div(self.rows).unwrap_or(0) as usize
    }
}

impl Tally {
    pub fn of(task: &impl Task, rules: &Rules) -> Self {
        let (rows, length) = (task.rows(), task.length());
        let may_split = rows > 1 && rules.settings.enable_large_batch_splitting && !task.is_alone();
        let turn = if may_split { rows.min(rules.rows_at_length(length)) } else { rows };
        Self { tasks: 1, whole: Amount::new(rows, length), turn: Amount::new(turn, length) }
    }

    pub fn plus(self, other: Self) -> Self {
        self.combine(other, u64::wrapping_add)
    }

    pub fn minus(self, other: Self) -> Self {
        self.combine(other, u64::wrapping_sub)
    }

    fn combine(self, other: Self, operation: fn(u64, u64) -> u64) -> Self {
        let amount = |a: Amount, b: Amount| Amount {
            rows: operation(a.rows, b.rows),
            tokens: operation(a.tokens, b.tokens),
        };
        Self {
            tasks: operation(self.tasks, other.tasks),
            whole: amount(self.whole, other.whole),
            turn: amount(self.turn, other.turn),
        }
    }
}

impl Tallies {
    pub fn add(&mut self, level: Level, tally: Tally) {
        self.total = self.total.plus(tally);
        self.levels[level as usize] = self.levels[level as usize].plus(tally);
    }

    pub fn remove(&mut self, level: Level, tally: Tally) {
        self.add(level, Tally::default().minus(tally));
    }

    /// Follows a part of this backlog from one state to another.
    pub fn replace(&mut self, before: &Self, after: &Self) {
        for (level, (before, after)) in (0..).zip(before.levels.iter().zip(&after.levels)) {
            self.add(level, after.minus(*before));
        }
    }

    /// What is at this level or a more urgent one.
    pub fn up_to(&self, level: Level) -> Tally {
        let same = self.levels[level as usize];
        if same.tasks == self.total.tasks {
            return same;
        }
        self.levels[..level as usize].iter().fold(same, |sum, &tally| sum.plus(tally))
    }
}
