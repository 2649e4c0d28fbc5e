//! The requests that may share a batch, and how a batch is formed from them.

use std::{
    collections::VecDeque,
    iter,
    time::{Duration, Instant},
};

use super::aging::PROMOTED;
use super::backlog::{Amount, Backlog};
use super::ceiling::Ceiling;
use super::config::QueuePolicy;
use super::entry::{Entry, OpenBatch, Rank};
use super::lengths::{self, Candidate};
use crate::types::{Batch, Level, PaddingPolicy, Reason};

/// Only this many requests are searched for similar lengths, which bounds the time under the pool's lock.
const SEARCHED_REQUESTS: usize = 256;
/// An empty lane keeps room for this many requests.
const KEPT_ROOM: usize = 64;
/// A long list joins a short request's batch only if its rows cost at most this many times a run's fixed cost.
/// Otherwise sharing saves the list little, and makes the short request take as long as a full batch.
const MAX_LIST_COST: u64 = 4;
/// In a [`Hurry`], a request starts only if it would end within this fraction of the callers' patience.
const IN_TIME: f64 = 0.85;

/// Every method that adds or removes an entry also updates the queue's [`Backlog`].
#[derive(Default)]
pub(super) struct Lane {
    /// Sorted by rank.
    pub entries: VecDeque<Entry>,
    amount: Amount,
    /// Whether a batch must be chosen, since lengths differ or there are long lists.
    is_mixed: bool,
}

/// Forms one batch from a lane.
pub(super) struct BatchFormer<'a> {
    pub config: &'a QueuePolicy,
    pub now: Instant,
    pub reason: Reason,
    pub max_tasks: usize,
    pub ceiling: Ceiling,
    pub hurry: Option<Hurry>,
    /// A serial number that is behind every waiting request.
    pub last_serial: u64,
    /// Receives the requests that have expired or whose callers have gone.
    pub discarded: &'a mut Vec<Entry>,
    /// Receives what is left of the requests that the batch took only part of. They must be queued again.
    pub remainders: Vec<Entry>,
    /// Counts the requests whose last rows the batch took.
    pub whole_requests: usize,
}

/// While callers are hanging up, the requests that can still be answered in time go first.
#[derive(Clone, Copy)]
pub(super) struct Hurry {
    pub patience: Duration,
    pub batch_time: Duration,
    pub workers: usize,
}

impl Hurry {
    /// The fraction of its caller's patience that a request will have used when it ends, if it starts `now`.
    fn patience_used(&self, entry: &Entry, now: Instant) -> f64 {
        let rounds = entry.totals.whole.rows.div_ceil(entry.totals.next_batch.rows).div_ceil(self.workers);
        let age = (now - entry.first.ticket.arrived).as_secs_f64();
        (age + rounds as f64 * self.batch_time.as_secs_f64()) / self.patience.as_secs_f64()
    }
}

impl Lane {
    /// Says why the lane need not wait for more requests, if it need not.
    pub fn ready(&self, config: &QueuePolicy) -> Option<Reason> {
        let first = &self.entries.front()?.first;
        if first.is_alone() {
            return Some(Reason::Alone);
        }
        let with_another_row = self.amount.tokens.saturating_add(first.size.length as u64);
        let is_out_of_tokens = config.limits.tokens.is_some_and(|limit| with_another_row > limit as u64);
        (self.amount.rows >= config.limits.rows || is_out_of_tokens).then_some(Reason::Full)
    }

    pub fn push(&mut self, entry: Entry, backlog: &mut Backlog) {
        let at = match self.entries.back() {
            Some(last) if last.rank > entry.rank => self.entries.partition_point(|it| it.rank < entry.rank),
            _ => self.entries.len(),
        };
        self.insert(at, entry, backlog);
    }

    fn insert(&mut self, at: usize, entry: Entry, backlog: &mut Backlog) {
        let length = entry.first.size.length;
        self.is_mixed |=
            entry.is_long_list() || self.entries.front().is_some_and(|it| it.first.size.length != length);
        self.amount = self.amount.plus(entry.totals.whole);
        backlog.add(entry.rank.level, &entry.totals);
        self.entries.insert(at, entry);
    }

    fn remove(&mut self, at: usize, backlog: &mut Backlog) -> Option<Entry> {
        let entry = self.entries.get(at)?;
        self.amount = self.amount.minus(entry.totals.whole);
        backlog.remove(entry.rank.level, &entry.totals);
        self.entries.remove(at)
    }

    /// Readies an empty lane for other requests.
    pub fn reset(&mut self) {
        self.is_mixed = false;
        self.entries.shrink_to(KEPT_ROOM);
    }

    /// Removes the requests that have expired or whose callers have gone.
    pub fn discard(&mut self, now: Instant, backlog: &mut Backlog, discarded: &mut Vec<Entry>) {
        let mut old = std::mem::take(self);
        while let Some(entry) = old.remove(0, backlog) {
            if entry.is_wanted(now) { self.push(entry, backlog) } else { discarded.push(entry) }
        }
    }

    /// The first request of each level that is less urgent than `level`.
    pub fn heads_behind(&self, level: Level) -> impl Iterator<Item = Rank> {
        let head_behind = |level| {
            self.entries.get(self.entries.partition_point(|it| it.rank.level <= level)).map(|it| it.rank)
        };
        iter::successors(head_behind(level), move |head| head_behind(head.level))
    }

    /// Moves a batch's worth of requests to the front, starting at `first` and staying within its level.
    pub fn promote(&mut self, first: Rank, config: &QueuePolicy, backlog: &mut Backlog) {
        let (mut rows, mut at) = (0, self.entries.partition_point(|it| it.rank < first));
        while let Some(next) = self.entries.get(at)
            && next.rank.level == first.level
            && rows < config.rows_at_length(next.first.size.length)
            && let Some(mut entry) = self.remove(at, backlog)
        {
            (rows, at) = (rows + entry.totals.next_batch.rows, at + 1);
            entry.rank.level = PROMOTED;
            self.push(entry, backlog);
        }
    }

    fn whole_tasks_add_up_to(&self, rows: usize) -> bool {
        let tasks = self.entries.iter().flat_map(|entry| entry.tasks().take(entry.totals.next_batch.tasks));
        let mut totals = tasks.scan(0, |total, task| {
            *total += task.size.rows;
            Some(*total)
        });
        totals.find(|&total| total >= rows) == Some(rows)
    }
}

impl BatchFormer<'_> {
    /// Discards the unwanted requests at the front of the lane, and says whether there were any.
    pub fn discard_front(&mut self, lane: &mut Lane, backlog: &mut Backlog) -> bool {
        let unwanted = lane.entries.iter().take_while(|it| !it.is_wanted(self.now)).count();
        self.discarded.extend((0..unwanted).filter_map(|_| lane.remove(0, backlog)));
        unwanted > 0
    }

    /// Sends the first request to the back of the line if it is too late to start, and says whether it did.
    /// That happens to a request at most once, so one whose caller does wait is still served.
    pub fn pass_over(&self, lane: &mut Lane, backlog: &mut Backlog) -> bool {
        let Some(hurry) = self.hurry else { return false };
        let is_late = |it: &Entry| !it.has_had_a_turn && hurry.patience_used(it, self.now) > IN_TIME;
        if lane.entries.front().is_some_and(is_late)
            && let Some(mut entry) = lane.remove(0, backlog)
        {
            entry.send_to_back(self.last_serial);
            lane.push(entry, backlog);
            return true;
        }
        false
    }

    /// Returns `None` if the callers have all gone.
    pub fn form(&mut self, lane: &mut Lane, backlog: &mut Backlog) -> Option<Batch> {
        if !lane.is_mixed || self.reason == Reason::Alone {
            let length = lane.entries.front().map_or(0, |it| it.first.size.length);
            return self.take_from_front(lane, length, backlog);
        }
        let mut group = self.take_similar_lengths(lane, backlog);
        let longest = group.entries.iter().map(|it| it.first.size.length).max().unwrap_or(0);
        let batch = self.take_from_front(&mut group, longest, backlog);
        while let Some(entry) = group.remove(0, backlog) {
            lane.push(entry, backlog);
        }
        batch
    }

    /// Moves the first request and those worth padding with it to a new lane, in the order that they were chosen.
    fn take_similar_lengths(&mut self, lane: &mut Lane, backlog: &mut Backlog) -> Lane {
        let config = self.config;
        let searched = self.discard_among_first(SEARCHED_REQUESTS.max(2 * config.limits.rows), lane, backlog);
        let leader_is_short = lane.entries.front().is_some_and(|it| !it.is_long_list());
        let max_list_tokens = MAX_LIST_COST * config.run_overhead as u64;
        let is_left_out = |it: &Entry| {
            leader_is_short && it.is_long_list() && it.totals.next_batch.tokens > max_list_tokens
        };
        let (ranks, candidates): (Vec<_>, Vec<_>) = (lane.entries.iter().take(searched))
            .filter(|it| !is_left_out(it))
            .map(|it| (it.rank, Candidate::new(&it.first, it.totals.next_batch.rows, it.rank.level, config)))
            .unzip();

        let mut group = Lane::default();
        for chosen in lengths::choose(&candidates, config).into_iter().take(self.max_tasks) {
            let at = lane.entries.partition_point(|it| it.rank < ranks[chosen]);
            let entry = lane.remove(at, backlog).expect("a candidate is in the lane");
            group.insert(group.entries.len(), entry, backlog);
        }
        group
    }

    /// Discards the unwanted requests among the first `count`, and returns how many of those are left.
    fn discard_among_first(&mut self, count: usize, lane: &mut Lane, backlog: &mut Backlog) -> usize {
        let mut kept = 0;
        for _ in 0..count.min(lane.entries.len()) {
            if lane.entries[kept].is_wanted(self.now) {
                kept += 1;
            } else {
                self.discarded.extend(lane.remove(kept, backlog));
            }
        }
        kept
    }

    /// Takes requests in order, for a batch whose longest row has this `length`.
    fn take_from_front(&mut self, lane: &mut Lane, length: usize, backlog: &mut Backlog) -> Option<Batch> {
        let free_rows = self.row_limit(lane, length).min(self.ceiling.rows_at_length(length, self.config));
        let tasks = Vec::with_capacity(lane.amount.tasks.min(free_rows));
        let mut batch = OpenBatch { tasks, free_rows, max_tasks: self.max_tasks };

        while batch.has_room()
            && let Some(entry) = lane.remove(0, backlog)
        {
            if !entry.is_wanted(self.now) {
                self.discarded.push(entry);
                continue;
            }
            let leads = batch.tasks.is_empty();
            let Some(mut remainder) = entry.move_into(&mut batch, self.config) else {
                self.whole_requests += 1;
                continue;
            };
            // A request that only filled spare room keeps its place. So does one that can end before its caller
            // hangs up, since taking turns would make them all late.
            if leads && self.hurry.is_none_or(|hurry| hurry.patience_used(&remainder, self.now) > 1.0) {
                remainder.send_to_back(self.last_serial);
            }
            remainder.has_had_a_turn = true;
            self.remainders.push(remainder);
        }
        (!batch.tasks.is_empty()).then(|| Batch::new(batch.tasks, self.reason, &self.config.settings))
    }

    fn row_limit(&self, lane: &Lane, length: usize) -> usize {
        let (full, settings) = (self.config.rows_at_length(length), &self.config.settings);
        match (self.reason, settings.batch_padding_policy) {
            (Reason::Alone, _) => 1,
            (Reason::Full, _) | (_, PaddingPolicy::PadUp) => full,
            (_, PaddingPolicy::BatchDown) => (settings.allowed_batch_sizes.iter().copied())
                .rfind(|&size| size <= lane.amount.rows.min(full))
                .filter(|&size| lane.whole_tasks_add_up_to(size))
                .unwrap_or(full),
        }
    }
}
