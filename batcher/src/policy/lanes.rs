//! A queue's lanes, kept in order so that finding the next is cheap however many there are.

use std::{
    collections::{BTreeMap, HashMap},
    hash::Hash,
    time::Instant,
};

use super::{
    Level, Rules, Task,
    backlog::{Tallies, Tally},
    lane::{Lane, Rank, Waiting},
};
use crate::Reason;

pub(super) struct Lanes<K, T> {
    /// No lane is empty, so the capacity bounds their number. Each is in one of the two lists.
    all: HashMap<K, (Lane<T>, Listing)>,
    /// By their first task, with why they need not wait for a timeout.
    due: BTreeMap<Rank, (K, Reason)>,
    /// By when they time out.
    filling: BTreeMap<(Instant, Rank), K>,
    rows: usize,
    backlog: Tallies,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Listing {
    Due(Rank, Reason),
    Filling(Instant, Rank),
}

impl<K: Hash + Eq + Clone, T: Task> Lanes<K, T> {
    pub fn new() -> Self {
        let (all, due, filling, backlog) = Default::default();
        Self { all, due, filling, rows: 0, backlog }
    }

    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn backlog(&self) -> &Tallies {
        &self.backlog
    }

    pub fn tasks(&self) -> impl Iterator<Item = &T> {
        self.all.values().flat_map(|(lane, _)| lane.tasks()).map(|waiting| &waiting.task)
    }

    pub fn first_due(&self) -> Option<(&K, Reason)> {
        self.due.values().next().map(|(key, reason)| (key, *reason))
    }

    pub fn next_timeout(&self) -> Option<Instant> {
        self.filling.keys().next().map(|&(at, _)| at)
    }

    /// Makes the lanes due whose timeout has come, or all of them if the queue is closed.
    pub fn time_out(&mut self, now: Instant, is_closed: bool) {
        while let Some(entry) = self.filling.first_entry().filter(|entry| is_closed || entry.key().0 <= now) {
            let ((timeout, rank), key) = entry.remove_entry();
            let reason = if timeout <= now { Reason::Timeout } else { Reason::Shutdown };
            self.all.get_mut(&key).expect("a listed lane exists").1 = Listing::Due(rank, reason);
            self.due.insert(rank, (key, reason));
        }
    }

    pub fn push(&mut self, key: K, waiting: Waiting<T>, rules: &Rules) {
        let rank = waiting.rank;
        self.rows += waiting.task.rows();
        self.backlog.add(rank.level, Tally::of(&waiting.task, rules));
        let Some((lane, listing)) = self.all.get_mut(&key) else {
            let mut lane = Lane::new();
            lane.push(waiting, rules);
            return self.list(key, lane, rules);
        };
        lane.push(waiting, rules);
        let is_listed_rightly = match (*listing, lane.ready(rules)) {
            (Listing::Due(first, reason), Some(ready)) => first < rank && reason == ready,
            (Listing::Due(first, _) | Listing::Filling(_, first), None) => first < rank,
            (Listing::Filling(..), Some(_)) => false,
        };
        if !is_listed_rightly {
            self.change(&key, rules, |_| ());
        }
    }

    /// Changes a lane in any way, and keeps the lists and totals true.
    pub fn change<R>(&mut self, key: &K, rules: &Rules, change: impl FnOnce(&mut Lane<T>) -> R) -> R {
        let (key, (mut lane, listing)) = self.all.remove_entry(key).expect("a listed lane exists");
        match listing {
            Listing::Due(first, _) => drop(self.due.remove(&first)),
            Listing::Filling(timeout, first) => drop(self.filling.remove(&(timeout, first))),
        }
        let (rows, backlog) = (lane.rows(), lane.backlog().clone());
        let result = change(&mut lane);
        self.rows = self.rows - rows + lane.rows();
        self.backlog.replace(&backlog, lane.backlog());
        self.list(key, lane, rules);
        result
    }

    fn list(&mut self, key: K, lane: Lane<T>, rules: &Rules) {
        let Some(first) = lane.tasks().next() else { return };
        let listing = match (lane.ready(rules), rules.settings.batch_timeout) {
            (Some(reason), _) => Listing::Due(first.rank, reason),
            (None, None) => Listing::Due(first.rank, Reason::NoGainFromWaiting),
            // It holds less than a batch, so the walk is short.
            (None, Some(timeout)) => {
                let oldest = lane.tasks().map(|waiting| waiting.arrived).fold(first.arrived, Instant::min);
                Listing::Filling(oldest + timeout, first.rank)
            }
        };
        match listing {
            Listing::Due(first, reason) => drop(self.due.insert(first, (key.clone(), reason))),
            Listing::Filling(timeout, first) => drop(self.filling.insert((timeout, first), key.clone())),
        }
        self.all.insert(key, (lane, listing));
    }

    /// Takes out the tasks that nobody wants any more.
    pub fn discard(&mut self, now: Instant, rules: &Rules, discarded: &mut Vec<T>) {
        let stale = self.all.iter().filter(|(_, (lane, _))| lane.tasks().any(|it| !it.task.is_wanted(now)));
        for key in stale.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            self.change(&key, rules, |lane| lane.discard(now, rules, discarded));
        }
    }

    /// Of the tasks that are less urgent than `level`, moves those that have waited longest to the front.
    pub fn promote_behind(&mut self, level: Level, rules: &Rules) {
        let heads =
            self.all.iter().flat_map(|(key, (lane, _))| lane.heads_behind(level).map(move |it| (it, key)));
        if let Some((first, key)) = heads.min_by_key(|(head, _)| head.serial) {
            self.change(&key.clone(), rules, |lane| lane.promote(first, rules));
        }
    }
}
