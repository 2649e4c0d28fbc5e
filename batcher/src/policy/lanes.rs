//! A queue's lanes, kept in order so that finding the next one is cheap however many there are.

use std::{
    collections::{BTreeMap, HashMap},
    time::Instant,
};

use super::backlog::Backlog;
use super::config::QueuePolicy;
use super::entry::{Entry, Rank};
use super::lane::Lane;
use crate::types::{LaneKey, Level, Reason};

#[derive(Default)]
pub(super) struct Lanes {
    /// No lane is empty, so the queue's capacity bounds their number.
    all: HashMap<LaneKey, (Lane, Position, Reason)>,
    order: BTreeMap<Position, (LaneKey, Reason)>,
    pub backlog: Backlog,
}

/// When a lane times out, and the rank of its first request. A lane that is due has no timeout, so it sorts first.
type Position = (Option<Instant>, Rank);
const AFTER_DUE_LANES: Position = (None, Rank { level: Level::MAX, serial: 0 });

impl Lanes {
    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.all.values().flat_map(|(lane, ..)| &lane.entries)
    }

    pub fn first_due(&self) -> Option<&(LaneKey, Reason)> {
        self.order.first_key_value().filter(|((timeout, _), _)| timeout.is_none()).map(|(_, lane)| lane)
    }

    pub fn next_timeout(&self) -> Option<Instant> {
        self.order.range(AFTER_DUE_LANES..).next()?.0.0
    }

    /// Marks the lanes that have timed out as due, or all of them if the queue is closed.
    pub fn time_out(&mut self, now: Instant, is_closed: bool) {
        while let Some((&(timeout, rank), _)) = self.order.range(AFTER_DUE_LANES..).next()
            && (is_closed || timeout <= Some(now))
            && let Some((key, _)) = self.order.remove(&(timeout, rank))
        {
            let reason = if timeout <= Some(now) { Reason::Timeout } else { Reason::Shutdown };
            let listed = self.all.get_mut(&key).expect("a listed lane exists");
            (listed.1, listed.2) = ((None, rank), reason);
            self.order.insert((None, rank), (key, reason));
        }
    }

    pub fn push(&mut self, key: LaneKey, entry: Entry, config: &QueuePolicy) {
        let Some((lane, (timeout, first), reason)) = self.all.get_mut(&key) else {
            let mut lane = Lane::default();
            lane.push(entry, &mut self.backlog);
            return self.list(key, lane, config);
        };
        let (rank, arrived) = (entry.rank, entry.first.ticket.arrived);
        lane.push(entry, &mut self.backlog);
        let is_listed_correctly = match (*timeout, lane.ready(config)) {
            (None, ready) => ready.is_none_or(|ready| ready == *reason),
            // A remainder keeps its arrival time, so it can bring the timeout forward.
            (Some(at), None) => at <= arrived + config.settings.batch_timeout.unwrap_or_default(),
            (Some(_), Some(_)) => false,
        };
        if rank < *first || !is_listed_correctly {
            self.change(&key, config, |_, _| ());
        }
    }

    /// Changes a lane in any way, and lists it again.
    pub fn change<R>(
        &mut self,
        key: &LaneKey,
        config: &QueuePolicy,
        change: impl FnOnce(&mut Lane, &mut Backlog) -> R,
    ) -> R {
        let (key, (mut lane, position, _)) = self.all.remove_entry(key).expect("a listed lane exists");
        self.order.remove(&position);
        let result = change(&mut lane, &mut self.backlog);
        self.list(key, lane, config);
        result
    }

    fn list(&mut self, key: LaneKey, lane: Lane, config: &QueuePolicy) {
        let Some(first) = lane.entries.front().map(|entry| entry.rank) else { return };
        let (timeout, reason) = match (lane.ready(config), config.settings.batch_timeout) {
            (Some(reason), _) => (None, reason),
            (None, None) => (None, Reason::NoGainFromWaiting),
            // The lane holds less than a batch, so this walk is short.
            (None, Some(wait)) => {
                (lane.entries.iter().map(|entry| entry.first.ticket.arrived + wait).min(), Reason::Timeout)
            }
        };
        self.order.insert((timeout, first), (key.clone(), reason));
        self.all.insert(key, (lane, (timeout, first), reason));
    }

    /// Removes the requests that have expired or whose callers have gone.
    pub fn discard(&mut self, now: Instant, config: &QueuePolicy, discarded: &mut Vec<Entry>) {
        let stale =
            self.all.iter().filter(|(_, (lane, ..))| lane.entries.iter().any(|it| !it.is_wanted(now)));
        for key in stale.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            self.change(&key, config, |lane, backlog| lane.discard(now, backlog, discarded));
        }
    }

    /// Of the requests that are less urgent than `level`, moves those that have waited longest to the front.
    pub fn promote_behind(&mut self, level: Level, config: &QueuePolicy) {
        let heads =
            self.all.iter().flat_map(|(key, (lane, ..))| lane.heads_behind(level).map(move |it| (it, key)));
        if let Some((first, key)) = heads.min_by_key(|(head, _)| head.serial) {
            self.change(&key.clone(), config, |lane, backlog| lane.promote(first, config, backlog));
        }
    }
}
