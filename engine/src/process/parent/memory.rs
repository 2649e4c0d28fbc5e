//! `model_memory`: the most that a pool's runners may hold between them.
//!
//! Idle runners keep what their last runs needed, so they are the first to go. After them the largest run gives way,
//! and runs again when its turn comes. So a run fails only if it does not fit alone.

use std::{
    collections::VecDeque,
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use parking_lot::{Mutex, MutexGuard};

use super::{
    handle::TICK,
    runner::{Runner, Usage},
};

const MOST_IDLE_RUNNERS: u64 = 512;
/// Each runner takes two open files, and idle ones may take an eighth of those that are allowed.
const FILES_FOR_EACH_IDLE_RUNNER: u64 = 16;
/// A runner that holds less would free too little to be worth ending.
const SMALL: u64 = 16 << 20;
const LEAST_DEFAULT: u64 = 64 << 20;

pub struct ModelMemory {
    limit: Limit,
    most_idle: usize,
    /// The bytes of the programs that are loaded.
    pub(super) weights: AtomicU64,
    state: Mutex<State>,
    /// Held by the one run that gives way to no other.
    turn: Mutex<()>,
}

#[derive(Clone, Copy)]
pub(super) enum Limit {
    Given(u64),
    /// Half of what the weights leave of this. The other half is for requests, replies and reloads.
    ShareOf(u64),
}

#[derive(Default)]
struct State {
    /// Every runner's, idle or not.
    usages: Vec<Weak<Usage>>,
    /// Each is with its session's number. The one that has been idle longest is first.
    idle: VecDeque<(u64, Runner)>,
    has_turn: Weak<Usage>,
}

impl ModelMemory {
    pub(super) fn new(limit: Limit) -> Self {
        let files = rustix::process::getrlimit(rustix::process::Resource::Nofile).current.unwrap_or(u64::MAX);
        let most_idle = (files / FILES_FOR_EACH_IDLE_RUNNER).clamp(8, MOST_IDLE_RUNNERS) as usize;
        Self { limit, most_idle, weights: 0.into(), state: Mutex::default(), turn: Mutex::new(()) }
    }

    pub fn limit(&self) -> u64 {
        match self.limit {
            Limit::Given(bytes) => bytes,
            Limit::ShareOf(bytes) => {
                (bytes.saturating_sub(self.weights.load(Relaxed)) / 2).max(LEAST_DEFAULT)
            }
        }
    }

    pub fn used(&self) -> u64 {
        self.state.lock().used()
    }

    pub(super) fn add(&self, runner: &Runner, has_turn: bool) {
        let mut state = self.state.lock();
        state.usages.retain(|usage| usage.strong_count() > 0);
        state.usages.push(Arc::downgrade(&runner.usage));
        if has_turn {
            state.has_turn = Arc::downgrade(&runner.usage);
        }
    }

    /// The session's runner that ran last, whose caches are warmest.
    pub(super) fn take_idle(&self, session: u64) -> Option<Runner> {
        let mut state = self.state.lock();
        let at = state.idle.iter().rposition(|(owner, _)| *owner == session)?;
        state.idle.remove(at).map(|(_, runner)| runner)
    }

    pub(super) fn keep_idle(&self, session: u64, runner: Runner) {
        let mut state = self.state.lock();
        if state.has_turn.as_ptr() == Arc::as_ptr(&runner.usage) {
            state.has_turn = Weak::new();
        }
        state.idle.push_back((session, runner));
        let surplus = if state.idle.len() > self.most_idle { state.idle.pop_front() } else { None };
        // Ending a runner waits for it, so it happens outside the lock.
        drop(state);
        drop(surplus);
    }

    /// Ends the session's idle runners, except for one that is small, which spares the next caller a cold start.
    pub(super) fn end_grown_idle(&self, session: u64) {
        let idle: Vec<_> = std::iter::from_fn(|| self.take_idle(session)).collect();
        if let Some(small) = idle.into_iter().find(|runner| runner.usage.bytes() < SMALL) {
            self.keep_idle(session, small);
        }
    }

    /// Ends idle runners, largest first, until the rest fit. Returns false if they still do not.
    pub(super) fn make_room(&self) -> bool {
        loop {
            let mut state = self.state.lock();
            if state.used() <= self.limit() {
                return true;
            }
            let sizes = state.idle.iter().map(|(_, runner)| runner.usage.bytes()).enumerate();
            let Some((at, 1..)) = sizes.max_by_key(|&(_, bytes)| bytes) else { return false };
            let largest = state.idle.remove(at);
            drop(state);
            drop(largest);
        }
    }

    /// Whether the run that has this usage must stop for the others' sake.
    pub(super) fn must_give_way(&self, own: &Arc<Usage>) -> bool {
        if self.make_room() {
            return false;
        }
        let state = self.state.lock();
        let others = state.usages.iter().filter(|usage| !usage.ptr_eq(&state.has_turn));
        let largest = others.filter_map(Weak::upgrade).max_by_key(|usage| usage.bytes());
        largest.is_some_and(|largest| Arc::ptr_eq(&largest, own)) && own.bytes() >= SMALL
    }

    /// Returns `None` if the turn has not come within a [`TICK`].
    pub(super) fn try_turn(&self) -> Option<MutexGuard<'_, ()>> {
        self.turn.try_lock_for(TICK)
    }
}

impl State {
    fn used(&self) -> u64 {
        self.usages.iter().filter_map(Weak::upgrade).map(|usage| usage.bytes()).sum()
    }
}
