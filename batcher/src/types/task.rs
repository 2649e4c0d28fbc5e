//! A request, or a piece of one, while it waits and runs.

use std::{sync::Arc, time::Instant};

use crate::{
    Error, Request, Tensor,
    layout::Layout,
    policy::{Level, PartyId, Task},
    ticket::{Share, Ticket},
};

pub(crate) struct Job {
    pub request: Request,
    pub ticket: Arc<Ticket>,
    rows: usize,
    length: Length,
    /// Its place in the request, once that has been split.
    first_row: Option<usize>,
    /// Whether the request came in parts.
    is_part: bool,
    is_finished: bool,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Length {
    pub own: usize,
    /// Rounded up to its bucket, if it has one.
    pub padded: usize,
}

impl Job {
    pub fn new(request: Request, rows: usize, length: Length, ticket: Arc<Ticket>) -> Self {
        Self { request, ticket, rows, length, first_row: None, is_part: false, is_finished: false }
    }

    pub fn part_at(mut self, first_row: usize) -> Self {
        (self.first_row, self.is_part) = (Some(first_row), true);
        self
    }

    pub fn own_length(&self) -> usize {
        self.length.own
    }

    /// Whether this is the first piece of a split request.
    pub fn starts_a_split(&self) -> bool {
        self.first_row == Some(0) && !self.is_part
    }

    pub fn finish(mut self, result: Result<Share, Error>, layout: &Layout) {
        match result.and_then(|share| Ok(Share { outputs: self.request.finish(share.outputs)?, ..share })) {
            Ok(share) => self.ticket.deliver(self.first_row.unwrap_or(0), self.rows, share, layout),
            Err(error) => self.ticket.fail(error),
        }
        self.is_finished = true;
    }
}

/// However a job is lost, its caller hears of it.
impl Drop for Job {
    fn drop(&mut self) {
        if !self.is_finished {
            self.ticket.expire_if_due(Instant::now());
            self.ticket.fail(Error::Closed);
        }
    }
}

impl Task for Job {
    fn rows(&self) -> usize {
        self.rows
    }

    fn length(&self) -> usize {
        self.length.padded
    }

    fn is_alone(&self) -> bool {
        self.request.alone_as_rows.is_some()
    }

    fn level(&self) -> Level {
        self.request.level
    }

    fn party(&self) -> Option<PartyId> {
        self.is_part.then(|| Arc::as_ptr(&self.ticket).addr())
    }

    fn split_front(&mut self, rows: usize) -> Self {
        let first_row = self.first_row.unwrap_or(0);
        self.first_row = Some(first_row + rows);
        self.rows -= rows;

        let front = |input: &mut Tensor| match input.rows() {
            Some(_) => input.take_rows(rows).expect("every batched input has the job's rows"),
            None => input.clone(),
        };
        let inputs = self.request.inputs.iter_mut().map(front).collect();
        let (captured, mapping) = (self.request.captured.clone(), self.request.mapping.clone());
        let request = Request { inputs, captured, mapping, ..self.request };
        let mut piece = Self::new(request, rows, self.length, self.ticket.clone());
        (piece.first_row, piece.is_part) = (Some(first_row), self.is_part);
        piece
    }

    fn deadline(&self) -> Option<Instant> {
        self.request.deadline
    }

    fn expires(&self) -> Option<Instant> {
        self.ticket.expires()
    }

    fn is_wanted(&self, now: Instant) -> bool {
        self.ticket.is_wanted(now)
    }
}
