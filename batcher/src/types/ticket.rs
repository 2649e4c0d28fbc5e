//! Carries the answer back to one caller. The request's tasks, the timekeeper and the caller's future share it.
//!
//! The first answer that a ticket gets is final, and later ones are dropped.

use std::{
    collections::BTreeSet,
    sync::Arc,
    sync::atomic::{AtomicU64, Ordering},
    task::{Poll, Waker},
    time::{Duration, Instant},
};

use super::sync::{Mutex, MutexGuard, now};
use super::{Error, Layout, Reply, Tensor, TimeLimit};

#[derive(Debug)]
pub(crate) struct Ticket {
    pub arrived: Instant,
    deadline: Option<Instant>,
    request_timeout: Option<Duration>,
    state: Mutex<State>,
    /// The nanoseconds that its caller waited before hanging up, or 0.
    hung_up_after: AtomicU64,
}

#[derive(Debug)]
enum State {
    Open(Progress),
    Answered(Result<Reply, Error>),
    /// The caller has its answer, or has gone.
    Closed,
}

#[derive(Debug)]
struct Progress {
    waker: Option<Waker>,
    last_progress: Instant,
    rows_left: usize,
    /// The outputs of the tasks that have finished, each with its first row.
    pieces: Vec<(usize, TaskOutput)>,
}

/// One task's outputs, and the run that made them.
#[derive(Debug)]
pub(crate) struct TaskOutput {
    pub outputs: Vec<Tensor>,
    pub batch_size: usize,
    pub duration: Duration,
    pub finished: Instant,
}

impl Ticket {
    pub fn new(arrived: Instant, rows: usize, deadline: Option<Instant>, timeout: Option<Duration>) -> Self {
        let progress = Progress { waker: None, last_progress: arrived, rows_left: rows, pieces: Vec::new() };
        let state = Mutex::new(State::Open(progress));
        Self { arrived, deadline, request_timeout: timeout, state, hung_up_after: AtomicU64::new(0) }
    }

    pub fn answered(answer: Result<Reply, Error>) -> Arc<Self> {
        let state = Mutex::new(State::Answered(answer));
        Arc::new(Self {
            arrived: now(),
            deadline: None,
            request_timeout: None,
            state,
            hung_up_after: AtomicU64::new(0),
        })
    }

    pub fn poll(&self, waker: &Waker) -> Poll<Result<Reply, Error>> {
        let mut state = self.state.lock();
        if let State::Open(progress) = &mut *state {
            progress.waker.get_or_insert_with(|| waker.clone()).clone_from(waker);
            return Poll::Pending;
        }
        match std::mem::replace(&mut *state, State::Closed) {
            State::Answered(answer) => Poll::Ready(answer),
            _ => panic!("a finished future was polled"),
        }
    }

    /// The clock is read only if the caller is leaving without an answer.
    pub fn withdraw(&self, clock: impl FnOnce() -> Instant) {
        let mut state = self.state.lock();
        if let State::Open(_) = *state {
            let waited = clock() - self.arrived;
            // A caller that leaves at about its deadline had given warning.
            if self.deadline.is_none_or(|deadline| self.arrived + waited + waited / 8 < deadline) {
                self.hung_up_after.store(waited.as_nanos() as u64, Ordering::Relaxed);
            }
        }
        *state = State::Closed;
    }

    /// How long the caller waited, if it has hung up. Only one call gets the answer, so a hang-up counts once.
    pub fn take_hang_up(&self) -> Option<Duration> {
        let nanos = self.hung_up_after.load(Ordering::Relaxed);
        (nanos > 0).then(|| {
            self.hung_up_after.store(0, Ordering::Relaxed);
            Duration::from_nanos(nanos)
        })
    }

    #[cfg(all(test, feature = "loom"))]
    pub fn is_closed(&self) -> bool {
        matches!(*self.state.lock(), State::Closed)
    }

    pub fn is_wanted(&self, now: Instant) -> bool {
        matches!(&*self.state.lock(), State::Open(progress) if self.expiry(progress).is_none_or(|(at, _)| now < at))
    }

    /// Returns `None` if the request has no time limit, or has been answered. Progress can make the time later.
    pub fn expires(&self) -> Option<Instant> {
        let State::Open(progress) = &*self.state.lock() else { return None };
        self.expiry(progress).map(|(at, _)| at)
    }

    fn expiry(&self, progress: &Progress) -> Option<(Instant, TimeLimit)> {
        let timeout =
            self.request_timeout.map(|timeout| (progress.last_progress + timeout, TimeLimit::RequestTimeout));
        let deadline = self.deadline.map(|deadline| (deadline, TimeLimit::Deadline));
        deadline.into_iter().chain(timeout).min_by_key(|(at, _)| *at)
    }

    /// Answers the caller if its time is up.
    pub fn expire_if_due(&self, now: Instant) {
        let state = self.state.lock();
        if let State::Open(progress) = &*state
            && let Some((_, limit)) = self.expiry(progress).filter(|(at, _)| now >= *at)
        {
            settle(state, Err(Error::Expired { waited: now - self.arrived, limit }));
        }
    }

    pub fn fail(&self, error: Error) {
        settle(self.state.lock(), Err(error));
    }

    /// Answers the caller, unless other tasks of the request are still to come.
    pub fn deliver(&self, first_row: usize, rows: usize, piece: TaskOutput, layout: &Layout) {
        let mut state = self.state.lock();
        let State::Open(progress) = &mut *state else { return };
        progress.rows_left -= rows;
        progress.last_progress = progress.last_progress.max(piece.finished);
        if progress.rows_left > 0 {
            return progress.pieces.push((first_row, piece));
        }
        let mut pieces = std::mem::take(&mut progress.pieces);
        if pieces.is_empty() {
            return settle(state, Ok(self.reply(piece)));
        }
        // Joining copies the outputs, and the pool must not wait for this lock meanwhile.
        drop(state);
        pieces.push((first_row, piece));
        let answer = join(pieces, layout).map(|whole| self.reply(whole));
        settle(self.state.lock(), answer);
    }

    fn reply(&self, TaskOutput { outputs, batch_size, duration, finished }: TaskOutput) -> Reply {
        let elapsed = finished - self.arrived;
        // Pieces that ran side by side can add up to more than the time that passed.
        let compute_time = duration.min(elapsed);
        Reply { outputs, batch_size, queue_time: elapsed - compute_time, compute_time }
    }
}

fn settle(mut state: MutexGuard<'_, State>, answer: Result<Reply, Error>) {
    let State::Open(progress) = &mut *state else { return };
    let waker = progress.waker.take();
    *state = State::Answered(answer);
    drop(state);
    if let Some(waker) = waker {
        waker.wake();
    }
}

/// Joins the outputs of a request's tasks, in the order of their rows.
fn join(mut pieces: Vec<(usize, TaskOutput)>, layout: &Layout) -> Result<TaskOutput, Error> {
    // Tasks that ran in one batch have the same end, and that batch's time counts once.
    let runs: BTreeSet<_> = pieces.iter().map(|(_, piece)| (piece.finished, piece.duration)).collect();
    pieces.sort_unstable_by_key(|(first_row, _)| *first_row);
    let mut pieces = pieces.into_iter().map(|(_, piece)| piece);
    let mut whole = pieces.next().expect("a split request has pieces");
    let rest: Vec<_> = pieces.collect();
    whole.duration = runs.iter().map(|(_, duration)| *duration).sum();

    for piece in &rest {
        if piece.outputs.len() != whole.outputs.len() {
            let reason = format!("one has {} outputs and one {}", whole.outputs.len(), piece.outputs.len());
            return Err(Error::PiecesDiffer { reason });
        }
        whole.batch_size = whole.batch_size.max(piece.batch_size);
        whole.finished = whole.finished.max(piece.finished);
    }
    let is_batched = |at: &usize| !layout.whole_outputs.contains(at);
    for (at, output) in whole.outputs.iter_mut().enumerate().filter(|(at, _)| is_batched(at)) {
        *output = (output.join(rest.iter().map(|piece| &piece.outputs[at]), 0))
            .map_err(|error| Error::PiecesDiffer { reason: error.to_string() })?;
    }
    Ok(whole)
}
