//! The rows of a request while they wait and run, and the batches that they are joined into.

use std::sync::Arc;

use super::{Error, Layout, Reason, Request, Settings, Tag, TaskOutput, Tensor, Ticket, sync};

/// Rows of one request that have one shape: all of its rows, one of its parts, or a piece split from either.
#[derive(Debug)]
pub(crate) struct Task {
    pub request: Request,
    pub ticket: Arc<Ticket>,
    pub size: TaskSize,
    /// Where its rows start in the request. It is `None` for a whole request.
    pub first_row: Option<usize>,
    /// Whether splitting a whole request made this its first piece.
    pub is_first_piece: bool,
    is_finished: bool,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct TaskSize {
    /// At least one.
    pub rows: usize,
    /// The length of each row, rounded up to its bucket if there is one. It is 0 if the queue has no length axis.
    pub length: usize,
    pub unpadded_length: usize,
}

impl Task {
    pub fn new(request: Request, size: TaskSize, first_row: Option<usize>, ticket: Arc<Ticket>) -> Self {
        Self { request, ticket, size, first_row, is_first_piece: false, is_finished: false }
    }

    /// Whether it must run whole and by itself. All the tasks in a lane agree on this.
    pub fn is_alone(&self) -> bool {
        self.request.alone_as_rows.is_some()
    }

    /// Cuts off the first `rows` rows, which must be fewer than all.
    pub fn split_front(&mut self, rows: usize) -> Self {
        let front = |input: &mut Tensor| match input.rows() {
            Some(_) => input.take_rows(rows).expect("every batched input has the task's rows"),
            None => input.clone(),
        };
        let inputs = self.request.inputs.iter_mut().map(front).collect();
        let (captured, mapping) = (self.request.captured.clone(), self.request.mapping.clone());
        let request = Request { inputs, captured, mapping, tag: self.request.tag.clone(), ..self.request };

        let first_row = self.first_row.unwrap_or(0);
        let mut piece =
            Self::new(request, TaskSize { rows, ..self.size }, Some(first_row), self.ticket.clone());
        piece.is_first_piece = self.first_row.is_none();
        self.first_row = Some(first_row + rows);
        self.size.rows -= rows;
        piece
    }

    pub fn finish(mut self, result: Result<TaskOutput, Error>, layout: &Layout) {
        match result.and_then(|it| Ok(TaskOutput { outputs: self.request.apply_mapping(it.outputs)?, ..it }))
        {
            Ok(output) => self.ticket.deliver(self.first_row.unwrap_or(0), self.size.rows, output, layout),
            Err(error) => self.ticket.fail(error),
        }
        self.is_finished = true;
    }
}

/// A task that is dropped without running still answers its caller.
impl Drop for Task {
    fn drop(&mut self) {
        if !self.is_finished {
            self.ticket.expire_if_due(sync::now());
            self.ticket.fail(Error::Closed);
        }
    }
}

/// The tasks that run in one call of the batch function.
#[derive(Debug)]
pub(crate) struct Batch {
    pub tasks: Vec<Task>,
    /// The tasks' rows, without padding.
    pub rows: usize,
    pub padding: usize,
    /// The longest task's length.
    pub length: usize,
    pub reason: Reason,
    pub uses_idle_cores: bool,
}

impl Batch {
    pub fn new(tasks: Vec<Task>, reason: Reason, settings: &Settings) -> Self {
        let rows = tasks.iter().map(|task| task.size.rows).sum();
        let length = tasks.iter().map(|task| task.size.length).max().unwrap_or(0);
        let mut allowed = settings.allowed_batch_sizes.iter();
        let padding =
            allowed.find(|&&size| size >= rows && reason != Reason::Alone).map_or(0, |size| size - rows);
        Self { tasks, rows, padding, length, reason, uses_idle_cores: false }
    }

    /// Several tasks may be parts of one request, whose tag is listed once.
    pub fn tags(&self) -> Vec<Tag> {
        let mut tags = Vec::new();
        for tag in self.tasks.iter().filter_map(|task| task.request.tag.as_ref()) {
            if !tags.contains(tag) {
                tags.push(tag.clone());
            }
        }
        tags
    }

    /// Padded rows times length, which the batch's memory grows with.
    pub fn tokens(&self) -> usize {
        (self.rows + self.padding).saturating_mul(self.length.max(1))
    }
}
