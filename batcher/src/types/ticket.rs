//! The way back to one caller, which a request's pieces, the timekeeper and the caller's future all share.
//!
//! Whoever settles a ticket first decides the answer, and later answers are dropped.

use std::{
    collections::BTreeSet,
    task::{Poll, Waker},
    time::{Duration, Instant},
};

use parking_lot::{Mutex, MutexGuard};

use crate::{Error, Reply, Tensor, TimeLimit, layout::Layout};

#[derive(Debug)]
pub(crate) struct Ticket {
    arrived: Instant,
    deadline: Option<Instant>,
    request_timeout: Option<Duration>,
    state: Mutex<State>,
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
    last_made: Instant,
    rows_to_come: usize,
    /// By first row, in the order that they finished.
    pieces: Vec<(usize, Share)>,
}

/// What one run did for a request, or for a piece of it.
#[derive(Debug)]
pub(crate) struct Share {
    pub outputs: Vec<Tensor>,
    pub batch_size: usize,
    pub duration: Duration,
    pub finished: Instant,
}

impl Ticket {
    pub fn new(
        arrived: Instant,
        rows: usize,
        deadline: Option<Instant>,
        request_timeout: Option<Duration>,
    ) -> Self {
        let progress = Progress { waker: None, last_made: arrived, rows_to_come: rows, pieces: Vec::new() };
        Self { arrived, deadline, request_timeout, state: Mutex::new(State::Open(progress)) }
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

    pub fn withdraw(&self) {
        *self.state.lock() = State::Closed;
    }

    pub fn is_wanted(&self, now: Instant) -> bool {
        matches!(&*self.state.lock(), State::Open(progress) if self.expiry(progress).is_none_or(|(at, _)| now < at))
    }

    /// `None` if it has no limit, or is settled.
    pub fn expires(&self) -> Option<Instant> {
        let State::Open(progress) = &*self.state.lock() else { return None };
        self.expiry(progress).map(|(at, _)| at)
    }

    fn expiry(&self, progress: &Progress) -> Option<(Instant, TimeLimit)> {
        let timeout =
            self.request_timeout.map(|timeout| (progress.last_made + timeout, TimeLimit::RequestTimeout));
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

    /// Answers the caller, unless other pieces of the request are still to come.
    pub fn deliver(&self, first_row: usize, rows: usize, share: Share, layout: &Layout) {
        let mut state = self.state.lock();
        let State::Open(progress) = &mut *state else { return };
        progress.rows_to_come -= rows;
        progress.last_made = progress.last_made.max(share.finished);
        if progress.rows_to_come > 0 {
            return progress.pieces.push((first_row, share));
        }
        let mut pieces = std::mem::take(&mut progress.pieces);
        let whole = if pieces.is_empty() {
            Ok(share)
        } else {
            pieces.push((first_row, share));
            MutexGuard::unlocked(&mut state, || stitch(pieces, layout))
        };
        settle(state, whole.map(|share| self.reply(share)));
    }

    fn reply(&self, share: Share) -> Reply {
        let elapsed = share.finished - self.arrived;
        // Pieces that ran side by side can add up to more than the time that passed.
        let compute_time = share.duration.min(elapsed);
        Reply {
            outputs: share.outputs,
            batch_size: share.batch_size,
            queue_time: elapsed - compute_time,
            compute_time,
        }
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

/// Joins the shares of a request's pieces, in the order of their rows.
fn stitch(mut shares: Vec<(usize, Share)>, layout: &Layout) -> Result<Share, Error> {
    // Parts that rode in one batch have the same end, and its time counts once.
    let runs: BTreeSet<_> = shares.iter().map(|(_, share)| (share.finished, share.duration)).collect();
    shares.sort_unstable_by_key(|(first_row, _)| *first_row);
    let mut shares = shares.into_iter().map(|(_, share)| share);
    let mut whole = shares.next().expect("a split request has pieces");
    let rest: Vec<_> = shares.collect();
    whole.duration = runs.iter().map(|(_, duration)| *duration).sum();

    for share in &rest {
        if share.outputs.len() != whole.outputs.len() {
            let reason = format!("one has {} outputs and one {}", whole.outputs.len(), share.outputs.len());
            return Err(Error::PiecesDiffer { reason });
        }
        whole.batch_size = whole.batch_size.max(share.batch_size);
        whole.finished = whole.finished.max(share.finished);
    }
    for (at, output) in
        whole.outputs.iter_mut().enumerate().filter(|(at, _)| !layout.whole_outputs.contains(at))
    {
        *output = (output.join(rest.iter().map(|share| &share.outputs[at]), 0))
            .map_err(|error| Error::PiecesDiffer { reason: error.to_string() })?;
    }
    Ok(whole)
}
