//! Chooses, from requests of different lengths, those that are worth padding to one length.
//!
//! The first request in line is always chosen, so grouping never starves one. Others join, nearest length first, for
//! as long as each lowers the waste per row. Waste is a run's fixed cost plus the padding. Less urgent requests are
//! considered only when no more urgent one qualifies.

use std::{cmp::Reverse, ops::Range};

use super::config::QueuePolicy;
use crate::types::{Heuristic, Level, Task};

#[derive(Debug, Clone, Copy)]
pub(super) struct Candidate {
    rows: usize,
    /// It can join a batch that has room for this many of its rows.
    min_rows: usize,
    length: usize,
    level: Level,
}

impl Candidate {
    /// Describes a waiting request that could add `rows` rows to the batch, starting with the task `first`.
    pub fn new(first: &Task, rows: usize, level: Level, config: &QueuePolicy) -> Self {
        let min_rows = if config.may_split(first) { 1 } else { first.size.rows };
        Self { rows, min_rows, length: first.size.length, level }
    }
}

/// Returns positions in `candidates`, which are in the order of the line. Only the last may overflow the batch.
pub(super) fn choose(candidates: &[Candidate], config: &QueuePolicy) -> Vec<usize> {
    let Some((&Candidate { rows, length, .. }, others)) = candidates.split_first() else { return Vec::new() };
    let mut group = Group { chosen: vec![0], rows, longest: length, waste: config.run_overhead };
    let mut start = 1;
    for level in others.chunk_by(|a, b| a.level == b.level && Heuristic::GroupByLength.is_on()) {
        group.fill_from(start..start + level.len(), candidates, config);
        start += level.len();
    }
    group.chosen
}

struct Group {
    chosen: Vec<usize>,
    rows: usize,
    longest: usize,
    /// Counted in tokens.
    waste: usize,
}

impl Group {
    fn fill_from(&mut self, range: Range<usize>, all: &[Candidate], config: &QueuePolicy) {
        let (mut shorter, mut longer): (Vec<_>, Vec<_>) =
            range.partition(|&at| all[at].length <= self.longest);
        // Each is a stack with the nearest length on top. Of equal lengths, the first in line is on top.
        shorter.sort_unstable_by_key(|&at| (all[at].length, Reverse(at)));
        longer.sort_unstable_by_key(|&at| Reverse((all[at].length, at)));

        while let Some((padding, side)) = [&mut shorter, &mut longer]
            .into_iter()
            .filter_map(|side| Some((self.padding_if_it_pays(all[*side.last()?], config)?, side)))
            .min_by_key(|(padding, _)| *padding)
            && let Some(at) = side.pop()
        {
            self.chosen.push(at);
            self.rows = self.rows.saturating_add(all[at].rows);
            self.longest = self.longest.max(all[at].length);
            self.waste = self.waste.saturating_add(padding);
        }
    }

    /// The padding that `next` would add, if it fits and lowers the waste per row.
    fn padding_if_it_pays(&self, next: Candidate, config: &QueuePolicy) -> Option<usize> {
        let padded_rows = if next.length > self.longest { self.rows } else { next.rows };
        let padding = next.length.abs_diff(self.longest).saturating_mul(padded_rows);
        let max_rows = config.rows_at_length(self.longest.max(next.length));
        let fits = self.rows.saturating_add(next.min_rows) <= max_rows;
        let pays = padding.saturating_mul(self.rows) <= self.waste.saturating_mul(next.rows);
        (fits && (pays || !Heuristic::GroupByLength.is_on())).then_some(padding)
    }
}
