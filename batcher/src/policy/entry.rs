//! A request while it waits in a lane.
//!
//! A request of many rows and a request of many parts are handled alike. Each has one place in line, and gives a
//! batch at most one batch's worth of its rows. If it led that batch, the rest of it goes to the back of the line.
//! So other callers wait for only one batch of a request, however large it is.

use std::{
    cmp::Reverse,
    collections::VecDeque,
    iter,
    time::{Duration, Instant},
};

use super::backlog::{Amount, Totals};
use super::config::QueuePolicy;
use super::lengths::{self, Candidate};
use crate::types::{LaneKey, Level, Task};

/// A new request, and the lane that it starts in.
pub(crate) type Arrival = (LaneKey, Entry);

pub(crate) struct Entry {
    /// The task that runs next.
    pub first: Task,
    parts: Option<Box<Parts>>,
    pub(super) rank: Rank,
    pub(super) totals: Totals,
    /// How long admission expected its first batch to take, if that was close to its limit.
    pub(super) predicted: Option<Duration>,
    /// Whether some of it has run, or it has been passed over.
    pub(super) has_had_a_turn: bool,
}

/// A place in line: the most urgent level first, and then in order of joining.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    pub level: Level,
    pub serial: u64,
}

struct Parts {
    /// The lane of the entry's first task.
    lane: LaneKey,
    /// The parts after the first, longest first. Each batch then needs little padding, and the last batches, which
    /// leave workers idle, are the quickest.
    later: VecDeque<(LaneKey, Task)>,
    later_amount: Amount,
}

/// A batch that is being filled.
pub(super) struct OpenBatch {
    pub tasks: Vec<Task>,
    pub free_rows: usize,
    pub max_tasks: usize,
}

impl OpenBatch {
    pub fn has_room(&self) -> bool {
        self.free_rows > 0 && self.tasks.len() < self.max_tasks
    }
}

impl Entry {
    pub fn new(first: Task, config: &QueuePolicy) -> Self {
        let rank = Rank { level: first.request.level, serial: 0 };
        Self {
            rank,
            totals: Totals::of(&first, config),
            first,
            parts: None,
            predicted: None,
            has_had_a_turn: false,
        }
    }

    /// The `parts` must share one ticket and one level.
    pub fn from_parts(mut parts: Vec<(LaneKey, Task)>, config: &QueuePolicy) -> Arrival {
        parts.sort_by_key(|(_, task)| Reverse(task.size.length));
        let mut later = VecDeque::from(parts);
        let (lane, first) = later.pop_front().expect("a request has at least one part");
        let later_amount = later.iter().fold(Amount::default(), with_part);
        let mut entry = Self::new(first, config);
        entry.parts = Some(Box::new(Parts { lane: lane.clone(), later, later_amount }));
        entry.recount(config);
        (lane, entry)
    }

    pub fn tasks(&self) -> impl Iterator<Item = &Task> {
        iter::once(&self.first).chain(self.parts.iter().flat_map(|parts| &parts.later).map(|(_, task)| task))
    }

    /// False once the request has expired, one of its tasks has failed, or its caller has gone.
    pub(super) fn is_wanted(&self, now: Instant) -> bool {
        self.first.ticket.is_wanted(now)
    }

    /// The lane of its next part. A request without parts never changes lanes.
    pub(super) fn lane(&self) -> Option<&LaneKey> {
        self.parts.as_ref().map(|parts| &parts.lane)
    }

    /// Whether it has parts left for more batches than its next one.
    pub(super) fn is_long_list(&self) -> bool {
        self.totals.whole.tasks > self.totals.next_batch.tasks
    }

    /// Gives it a place behind every request of its priority that has a lower `serial`.
    pub(super) fn send_to_back(&mut self, serial: u64) {
        self.rank = Rank { level: self.first.request.level, serial };
        self.has_had_a_turn = true;
    }

    /// Moves as much as fits into `batch`, and returns the rest of the request, if there is any.
    pub(super) fn move_into(mut self, batch: &mut OpenBatch, config: &QueuePolicy) -> Option<Self> {
        for _ in 0..self.totals.next_batch.tasks {
            let overflows = self.first.size.rows > batch.free_rows;
            let may_split = config.may_split(&self.first);
            // A task that cannot be split waits for the next batch. If it fits no batch, it runs by itself.
            if !batch.has_room() || (overflows && !may_split && !batch.tasks.is_empty()) {
                batch.free_rows = 0;
                break;
            }
            self.predicted = None;
            if overflows && may_split {
                batch.tasks.push(self.first.split_front(std::mem::take(&mut batch.free_rows)));
                break;
            }
            batch.free_rows = batch.free_rows.saturating_sub(self.first.size.rows);
            let Some(next) = self.parts.as_mut().and_then(|parts| parts.pop()) else {
                batch.tasks.push(self.first);
                return None;
            };
            batch.tasks.push(std::mem::replace(&mut self.first, next));
        }
        self.recount(config);
        Some(self)
    }

    /// Updates the totals, which say how many parts of similar length join the first in its batch.
    fn recount(&mut self, config: &QueuePolicy) {
        self.totals = Totals::of(&self.first, config);
        let Some(parts) = &self.parts else { return };
        self.totals.whole = self.totals.whole.plus(parts.later_amount);
        if !self.first.is_alone() {
            let same_lane =
                parts.later.iter().take_while(|(lane, _)| *lane == parts.lane).map(|(_, task)| task);
            let tasks = iter::once(&self.first).chain(same_lane).take(config.limits.rows);
            let candidates: Vec<_> =
                tasks.map(|task| Candidate::new(task, task.size.rows, 0, config)).collect();
            let joining = parts.later.iter().take(lengths::choose(&candidates, config).len() - 1);
            self.totals.next_batch = joining.fold(self.totals.next_batch, with_part);
        }
    }
}

fn with_part(amount: Amount, (_, part): &(LaneKey, Task)) -> Amount {
    amount.plus(Amount::of(part))
}

impl Parts {
    fn pop(&mut self) -> Option<Task> {
        let task;
        (self.lane, task) = self.later.pop_front()?;
        self.later_amount = self.later_amount.minus(Amount::of(&task));
        Some(task)
    }
}
