//! A queue's lanes, kept in order so that finding the next one is cheap however many there are.
//!
//! With many shapes, most lanes last for one request. So a lane's slot and buffer are used again, and its key is
//! hashed once and never copied.

use std::{
    collections::BTreeMap,
    hash::{BuildHasher, RandomState},
    time::Instant,
};

use hashbrown::HashTable;

use super::backlog::Backlog;
use super::config::QueuePolicy;
use super::entry::{Entry, Rank};
use super::lane::Lane;
use crate::types::{LaneKey, Level, Reason};

/// An empty queue keeps at most this many slots.
const KEPT_SLOTS: usize = 256;

/// A lane's slot. It is valid until the lane is empty.
pub(super) type LaneId = usize;

#[derive(Default)]
pub(super) struct Lanes {
    slots: Vec<Slot>,
    free: Vec<LaneId>,
    /// These two hold the lanes that are not empty, so the queue's capacity bounds their number.
    by_key: HashTable<LaneId>,
    order: BTreeMap<Position, LaneId>,
    hasher: RandomState,
    /// The lane of the latest request, which is usually the next one's too.
    latest: Option<LaneId>,
    pub backlog: Backlog,
}

struct Slot {
    key: LaneKey,
    hash: u64,
    lane: Lane,
    position: Position,
    reason: Reason,
}

/// When a lane times out, and the rank of its first request. A lane that is due has no timeout, so it sorts first.
type Position = (Option<Instant>, Rank);
const AFTER_DUE_LANES: Position = (None, Rank { level: Level::MAX, serial: 0 });

impl Lanes {
    pub fn len(&self) -> usize {
        self.order.len()
    }

    fn lanes(&self) -> impl Iterator<Item = (LaneId, &Lane)> {
        self.order.values().map(|&id| (id, &self.slots[id].lane))
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.lanes().flat_map(|(_, lane)| &lane.entries)
    }

    pub fn first_due(&self) -> Option<(LaneId, Reason)> {
        let (&(timeout, _), &id) = self.order.first_key_value()?;
        timeout.is_none().then(|| (id, self.slots[id].reason))
    }

    pub fn next_timeout(&self) -> Option<Instant> {
        self.order.last_key_value()?.0.0?;
        self.order.range(AFTER_DUE_LANES..).next()?.0.0
    }

    /// Marks the lanes that have timed out as due, or all of them if the queue is closed.
    pub fn time_out(&mut self, now: Instant, is_closed: bool) {
        while self.next_timeout().is_some_and(|timeout| is_closed || timeout <= now)
            && let Some((&(timeout, rank), &id)) = self.order.range(AFTER_DUE_LANES..).next()
        {
            let slot = &mut self.slots[id];
            self.order.remove(&slot.position);
            slot.reason = if timeout <= Some(now) { Reason::Timeout } else { Reason::Shutdown };
            slot.position = (None, rank);
            self.order.insert(slot.position, id);
        }
    }

    pub fn push(&mut self, key: LaneKey, entry: Entry, config: &QueuePolicy) {
        let id = self.latest.filter(|&id| self.slots[id].key == key).unwrap_or_else(|| self.find_or_add(key));
        self.latest = Some(id);
        let Slot { lane, position: (timeout, first), reason, .. } = &mut self.slots[id];
        let (rank, arrived) = (entry.rank, entry.first.ticket.arrived);
        lane.push(entry, &mut self.backlog);
        if lane.entries.len() == 1 {
            return self.list(id, config);
        }
        let is_listed_correctly = match (*timeout, lane.ready(config)) {
            (None, ready) => ready.is_none_or(|ready| ready == *reason),
            // A remainder keeps its arrival time, so it can bring the timeout forward.
            (Some(at), None) => at <= arrived + config.settings.batch_timeout.unwrap_or_default(),
            (Some(_), Some(_)) => false,
        };
        if rank < *first || !is_listed_correctly {
            self.change(id, config, |_, _| ());
        }
    }

    fn find_or_add(&mut self, key: LaneKey) -> LaneId {
        let Self { slots, by_key, .. } = self;
        let hash = self.hasher.hash_one(&key);
        if let Some(&id) = by_key.find(hash, |&id| slots[id].key == key) {
            return id;
        }
        let id = self.free.pop().unwrap_or(slots.len());
        match slots.get_mut(id) {
            Some(slot) => (slot.key, slot.hash) = (key, hash),
            None => {
                let (position, reason) = (AFTER_DUE_LANES, Reason::Full);
                slots.push(Slot { key, hash, lane: Lane::default(), position, reason });
            }
        }
        by_key.insert_unique(hash, id, |&id| slots[id].hash);
        id
    }

    /// Changes a lane in any way, and lists it again.
    pub fn change<R>(
        &mut self,
        id: LaneId,
        config: &QueuePolicy,
        change: impl FnOnce(&mut Lane, &mut Backlog) -> R,
    ) -> R {
        let slot = &mut self.slots[id];
        self.order.remove(&slot.position);
        let result = change(&mut slot.lane, &mut self.backlog);
        self.list(id, config);
        result
    }

    fn list(&mut self, id: LaneId, config: &QueuePolicy) {
        let Slot { lane, position, reason, .. } = &mut self.slots[id];
        let Some(first) = lane.entries.front().map(|entry| entry.rank) else { return self.release(id) };
        let timeout;
        (timeout, *reason) = match (lane.ready(config), config.settings.batch_timeout) {
            (Some(reason), _) => (None, reason),
            (None, None) => (None, Reason::NoGainFromWaiting),
            // The lane holds less than a batch, so this walk is short.
            (None, Some(wait)) => {
                (lane.entries.iter().map(|entry| entry.first.ticket.arrived + wait).min(), Reason::Timeout)
            }
        };
        *position = (timeout, first);
        self.order.insert(*position, id);
    }

    fn release(&mut self, id: LaneId) {
        let slot = &mut self.slots[id];
        self.by_key.find_entry(slot.hash, |&other| other == id).expect("a listed lane has a key").remove();
        // A key can hold a caller's tensors.
        slot.key = LaneKey::default();
        slot.lane.reset();
        self.latest.take_if(|latest| *latest == id);
        self.free.push(id);
        if self.by_key.is_empty() && self.slots.len() > KEPT_SLOTS {
            (self.slots, self.free, self.by_key) = Default::default();
        }
    }

    /// Removes the requests that have expired or whose callers have gone.
    pub fn discard(&mut self, now: Instant, config: &QueuePolicy, discarded: &mut Vec<Entry>) {
        let stale = self.lanes().filter(|(_, lane)| lane.entries.iter().any(|it| !it.is_wanted(now)));
        for id in stale.map(|(id, _)| id).collect::<Vec<_>>() {
            self.change(id, config, |lane, backlog| lane.discard(now, backlog, discarded));
        }
    }

    /// Of the requests that are less urgent than `level`, moves those that have waited longest to the front.
    pub fn promote_behind(&mut self, level: Level, config: &QueuePolicy) {
        let heads = self.lanes().flat_map(|(id, lane)| lane.heads_behind(level).map(move |head| (head, id)));
        if let Some((first, id)) = heads.min_by_key(|(head, _)| head.serial) {
            self.change(id, config, |lane, backlog| lane.promote(first, config, backlog));
        }
    }
}
