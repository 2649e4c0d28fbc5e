//! The caller's side of a queue.

use std::{
    fmt,
    pin::Pin,
    sync::Arc,
    sync::atomic::{AtomicBool, Ordering},
    task::{Context, Poll},
    time::{Duration, Instant},
};

use super::{driver::Driver, execute::Executor};
use crate::cost::CostCurve;
use crate::policy::{Arrival, Entry, Limits, QueueId};
use crate::types::{
    Error, LaneKey, Outlook, Reply, Request, Task, TaskSize, Tensor, Ticket, TimeLimit, level_of, sync,
};

pub(crate) type EmptyOutputs = Box<dyn Fn(&[Tensor]) -> Vec<Tensor> + Send + Sync>;

/// A cheap handle to one queue. It is also a [`tower::Service`] that is always ready and refuses in `call`.
///
/// When the last handle is dropped, the queue closes, and its waiting requests run without delay.
#[derive(Clone)]
pub struct Queue(pub(crate) Arc<Handle>);

pub(crate) struct Handle {
    pub driver: Arc<Driver>,
    pub id: QueueId,
    pub empty_outputs: Option<EmptyOutputs>,
    /// Whether the latest request found the queue overloaded. If not, `check_room` skips the pool's lock.
    pub is_overloaded: AtomicBool,
    pub executor: Arc<Executor>,
}

/// The rows that are waiting in a queue.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Backlog {
    pub rows: usize,
    /// The worker time that they are expected to take.
    pub work: Duration,
}

impl Queue {
    /// Admits or refuses the request now, whether or not the future is polled. Dropping the future withdraws
    /// the rows that have not started to run.
    pub fn submit(&self, request: impl Into<Request>) -> ReplyFuture {
        ReplyFuture::new(self.0.admit(request.into()))
    }

    /// Submits one request whose `parts` need not have the same shapes, such as texts of different lengths.
    ///
    /// They are admitted or refused together, with the first one's deadline and priority. Each is batched by its own
    /// length, and other callers go first after each batch of them. The reply has their outputs joined in order, so
    /// those must have one shape: see [`Request::map_outputs`]. If one part fails, the request does.
    pub fn submit_parts(&self, mut parts: Vec<Request>) -> ReplyFuture {
        ReplyFuture::new(match parts.len() {
            0 => Err(Error::NoRows),
            1 => self.0.admit(parts.remove(0)),
            _ => self.0.admit_parts(parts),
        })
    }

    /// Fails if the queue is overloaded, to save building a request that [`submit`](Self::submit) would refuse. It
    /// applies to requests with no [priority](Request::with_priority). `Ok` does not guarantee admission.
    pub fn check_room(&self) -> Result<(), Error> {
        if self.is_overloaded() { self.outlook(0, 1).map(drop) } else { Ok(()) }
    }

    /// Whether the latest request found the queue overloaded. This takes no lock.
    pub fn is_overloaded(&self) -> bool {
        self.0.is_overloaded.load(Ordering::Relaxed)
    }

    /// What a request with this priority could expect now. It fails if that request would be refused. Its size is
    /// taken to be that of the latest request, or `most_rows` if that is less.
    pub fn outlook(&self, priority: u64, most_rows: usize) -> Result<Outlook, Error> {
        self.0
            .driver
            .change(|scheduler, now| scheduler.check(self.0.id, now, level_of(priority, false), most_rows))
    }

    /// Counts the waiting rows. This walks the queue, so it suits a metrics scrape and not every request.
    pub fn backlog(&self) -> Backlog {
        let (rows, work) = self.0.driver.change(|scheduler, now| scheduler.backlog(self.0.id, now));
        Backlog { rows, work }
    }

    pub fn limits(&self) -> Limits {
        self.0.executor.config.limits
    }

    /// The sizes that batches are padded to, whether they were set or [chosen](crate::QueueBuilder::few_shapes).
    pub fn allowed_batch_sizes(&self) -> &[usize] {
        &self.0.executor.config.settings.allowed_batch_sizes
    }

    /// The lengths that rows are padded to, if the queue keeps to [few shapes](crate::QueueBuilder::few_shapes).
    pub fn length_buckets(&self) -> &[usize] {
        &self.0.executor.config.length_buckets
    }

    /// Returns `None` if the queue had no [example](crate::QueueBuilder::measure_with), or its function failed on it.
    pub fn cost_curve(&self) -> Option<&CostCurve> {
        self.0.executor.config.curve.as_ref()
    }
}

impl Handle {
    fn admit(&self, request: Request) -> Result<Arc<Ticket>, Error> {
        let request = request.alone_unless_merging(&self.executor.config.settings);
        let (lane, size) = self.classify(&request)?;
        if size.rows == 0 {
            let outputs = self.empty_outputs.as_ref().ok_or(Error::NoRows)?(&request.inputs);
            let (outputs, no_time) = (request.apply_mapping(outputs)?, Duration::ZERO);
            let reply = Reply { outputs, batch_size: 0, queue_time: no_time, compute_time: no_time };
            return Ok(Ticket::answered(Ok(reply)));
        }
        self.push(size.rows, request.deadline, |ticket| {
            (lane, Entry::new(Task::new(request, size, None, ticket.clone()), &self.executor.config))
        })
    }

    fn admit_parts(&self, parts: Vec<Request>) -> Result<Arc<Ticket>, Error> {
        let Request { deadline, level, is_follow_up, .. } = parts[0];
        let config = &self.executor.config;
        let (mut rows, mut classified) = (0usize, Vec::with_capacity(parts.len()));
        for part in parts {
            let part =
                Request { deadline, level, is_follow_up, ..part }.alone_unless_merging(&config.settings);
            let (lane, size) = self.classify(&part)?;
            if size.rows == 0 {
                return Err(Error::NoRows);
            }
            classified.push((lane, part, size, rows));
            rows = rows.saturating_add(size.rows);
        }
        self.push(rows, deadline, |ticket| {
            let task = |(lane, part, size, row)| (lane, Task::new(part, size, Some(row), ticket.clone()));
            Entry::from_parts(classified.into_iter().map(task).collect(), config)
        })
    }

    fn classify(&self, request: &Request) -> Result<(LaneKey, TaskSize), Error> {
        let Executor { config, layout, .. } = &*self.executor;
        let (length, lengths_agree) = layout.length(&request.inputs);
        if let Some(rows) = request.alone_as_rows {
            return Ok((LaneKey::default(), TaskSize { rows: rows.max(1), length, unpadded_length: length }));
        }
        let pads = config.settings.pad_variable_length_inputs
            && request.may_pad
            && lengths_agree
            && length > 0
            && layout.may_pad_to(length);
        let padded = if pads { config.bucket_of(length) } else { length };
        let size = TaskSize { rows: request.rows()?, length: padded, unpadded_length: length };
        Ok((request.lane(pads.then_some(layout)), size))
    }

    fn push(
        &self,
        rows: usize,
        deadline: Option<Instant>,
        arrival: impl FnOnce(&Arc<Ticket>) -> Arrival,
    ) -> Result<Arc<Ticket>, Error> {
        let now = sync::now();
        if deadline.is_some_and(|deadline| deadline <= now) {
            return Err(Error::Expired { waited: Duration::ZERO, limit: TimeLimit::Deadline });
        }
        let timeout = self.executor.config.settings.request_timeout;
        let ticket = Arc::new(Ticket::new(now, rows, deadline, timeout));
        let (pushed, is_overloaded) = self.driver.push(self.id, now, arrival(&ticket));
        // Reading first keeps the flag's cache line shared between cores.
        if self.is_overloaded.load(Ordering::Relaxed) != is_overloaded {
            self.is_overloaded.store(is_overloaded, Ordering::Relaxed);
        }
        pushed.map(|()| ticket)
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.driver.change(|scheduler, _| scheduler.close(self.id));
    }
}

impl fmt::Debug for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Queue").field("limits", &self.limits()).finish_non_exhaustive()
    }
}

impl tower::Service<Request> for Queue {
    type Response = Reply;
    type Error = Error;
    type Future = ReplyFuture;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request) -> ReplyFuture {
        self.submit(request)
    }
}

/// The answer to one request.
#[derive(Debug)]
#[must_use = "dropping the future withdraws the request"]
pub struct ReplyFuture(Arc<Ticket>);

impl ReplyFuture {
    fn new(admitted: Result<Arc<Ticket>, Error>) -> Self {
        Self(admitted.unwrap_or_else(|refusal| Ticket::answered(Err(refusal))))
    }
}

impl Future for ReplyFuture {
    type Output = Result<Reply, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.poll(cx.waker())
    }
}

impl Drop for ReplyFuture {
    fn drop(&mut self) {
        self.0.withdraw(sync::now);
    }
}
