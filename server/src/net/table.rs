//! The connections within `max_connections`. One sweep times them all, so that no connection or request needs a timer.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use jitney_config::Limits;
use parking_lot::Mutex;
use tokio::{sync::Notify, task::AbortHandle, time::sleep};
use tokio_util::sync::CancellationToken;

use crate::base::activity::Activity;
use crate::net::watchdog::{Timeouts, Verdict, Watchdog};

const SHORTEST_SWEEP_INTERVAL: Duration = Duration::from_millis(10);
const LONGEST_SWEEP_INTERVAL: Duration = Duration::from_millis(250);
/// A connection that has been idle for less than this is likely to be in use, so it does not give way to a new one.
const LEAST_IDLE_TIME: Duration = Duration::from_secs(2);

pub struct ConnectionTable {
    limit: usize,
    timeouts: Timeouts,
    state: Mutex<State>,
    /// The sweep sleeps while there is no connection, so that an idle server is idle.
    admitted: Notify,
}

#[derive(Default)]
struct State {
    entries: HashMap<u64, Entry>,
    last_id: u64,
    /// How many of the entries have given way, and no longer count against the limit.
    displaced: usize,
    /// The entries that could give way at the last sweep, with the longest idle last.
    idle: Vec<(Instant, u64)>,
}

struct Entry {
    activity: Arc<Activity>,
    watchdog: Watchdog,
    closing: CancellationToken,
    task: Option<AbortHandle>,
    is_displaced: bool,
}

/// A connection's place in the table, until it is dropped.
pub struct Permit {
    table: Arc<ConnectionTable>,
    pub id: u64,
    /// The task of the idle connection that was asked to close to make room.
    pub displaced: Option<AbortHandle>,
}

impl ConnectionTable {
    pub fn new(limit: usize, limits: &Limits) -> Arc<Self> {
        let timeouts =
            Timeouts { header: limits.header_timeout, body: limits.body_timeout, idle: limits.idle_timeout };
        Arc::new(Self { limit, timeouts, state: Mutex::default(), admitted: Notify::new() })
    }

    /// `None` if the table is full, and no connection is idle. Cancelling `closing` must close the connection gently.
    pub fn admit(self: &Arc<Self>, activity: &Arc<Activity>, closing: &CancellationToken) -> Option<Permit> {
        let (now, mut state) = (Instant::now(), self.state.lock());
        let is_full = state.entries.len() - state.displaced >= self.limit;
        let displaced = if is_full { Some(state.displace_longest_idle(now)?) } else { None };
        state.last_id += 1;
        let (id, watchdog) = (state.last_id, Watchdog::new(now, activity.read()));
        let (activity, closing) = (activity.clone(), closing.clone());
        state.entries.insert(id, Entry { activity, watchdog, closing, task: None, is_displaced: false });
        self.admitted.notify_one();
        Some(Permit { table: self.clone(), id, displaced })
    }

    pub fn close_longest_idle(&self, count: usize) {
        let (now, mut state) = (Instant::now(), self.state.lock());
        (0..count).map_while(|_| state.displace_longest_idle(now)).for_each(drop);
    }

    pub fn set_task(&self, id: u64, task: AbortHandle) {
        if let Some(entry) = self.state.lock().entries.get_mut(&id) {
            entry.task = Some(task);
        }
    }

    pub async fn sweep_for_ever(self: Arc<Self>) {
        let Timeouts { header, body, idle } = self.timeouts;
        let interval =
            (header.min(body).min(idle) / 8).clamp(SHORTEST_SWEEP_INTERVAL, LONGEST_SWEEP_INTERVAL);
        loop {
            if self.state.lock().entries.is_empty() {
                self.admitted.notified().await;
            }
            sleep(interval).await;
            for (task, reason) in self.sweep() {
                tracing::debug!("a connection was cut off: {reason}");
                task.abort();
            }
        }
    }

    /// Returns the connections to cut off. Their permits take the lock, so they are ended outside it.
    fn sweep(&self) -> Vec<(AbortHandle, &'static str)> {
        let State { entries, idle, .. } = &mut *self.state.lock();
        let (now, mut to_cut) = (Instant::now(), Vec::new());
        idle.clear();
        for (&id, entry) in entries {
            let reading = entry.activity.read();
            match entry.watchdog.check(now, reading, &self.timeouts) {
                Verdict::Close => entry.closing.cancel(),
                Verdict::Cut(reason) => to_cut.extend(entry.task.take().map(|task| (task, reason))),
                Verdict::Keep if entry.is_displaced => {}
                Verdict::Keep => {
                    let since = entry.watchdog.idle_since(reading);
                    idle.extend(
                        since.filter(|&since| now - since >= LEAST_IDLE_TIME).map(|since| (since, id)),
                    );
                }
            }
        }
        idle.sort_unstable_by(|a, b| b.cmp(a));
        to_cut
    }
}

impl State {
    fn displace_longest_idle(&mut self, now: Instant) -> Option<AbortHandle> {
        loop {
            let (_, id) = self.idle.pop()?;
            if let Some(entry) = self.entries.get_mut(&id)
                && entry.watchdog.idle_since(entry.activity.read()).is_some()
                && let Some(task) = entry.task.clone()
            {
                entry.watchdog.ask_to_leave(now);
                entry.closing.cancel();
                entry.is_displaced = true;
                self.displaced += 1;
                return Some(task);
            }
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut state = self.table.state.lock();
        if state.entries.remove(&self.id).is_some_and(|entry| entry.is_displaced) {
            state.displaced -= 1;
        }
    }
}
