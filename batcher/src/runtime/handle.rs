//! The caller's side of a queue.

use std::{
    fmt,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    task::{Context, Poll},
    time::{Duration, Instant},
};

use crate::{
    CostCurve, Error, Limits, Reply, Request, Tensor, TimeLimit,
    driver::Driver,
    job::{Job, Length},
    policy::{Arrival, Party, QueueId},
    request::LaneKey,
    run::Runner,
    ticket::Ticket,
};

pub(crate) type EmptyOutputs = Box<dyn Fn(&[Tensor]) -> Vec<Tensor> + Send + Sync>;

/// A cheap handle to one queue. It is also a [`tower::Service`] that is always ready and refuses in `call`.
///
/// When the last handle is dropped, the queue closes: what waits in it runs at once.
#[derive(Clone)]
pub struct Queue(pub(crate) Arc<Handle>);

pub(crate) struct Handle {
    driver: Arc<Driver>,
    id: QueueId,
    empty_outputs: Option<EmptyOutputs>,
    /// Whether the latest request was turned away. While it was not, `check_room` need not take the pool's lock.
    is_overloaded: AtomicBool,
    runner: Arc<Runner>,
}

/// A request, with what its queue needs to know of it.
struct Sorted {
    request: Request,
    lane: LaneKey,
    rows: usize,
    length: Length,
}

/// What waits in a queue for a worker.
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
    /// length, and other callers get a turn after each batch of them. The reply has their outputs joined in order, so
    /// those must have one shape: see [`Request::map_outputs`]. If one part fails, the request does.
    pub fn submit_parts(&self, mut parts: Vec<Request>) -> ReplyFuture {
        ReplyFuture::new(match parts.len() {
            0 => Err(Error::NoRows),
            1 => self.0.admit(parts.remove(0)),
            _ => self.0.admit_parts(parts),
        })
    }

    /// Refuses early, to spare the work of making a request that [`submit`](Self::submit) would turn away. It
    /// speaks for requests with no [priority](Request::with_priority), and `Ok` is no promise.
    pub fn check_room(&self) -> Result<(), Error> {
        let Handle { driver, id, is_overloaded, .. } = &*self.0;
        if is_overloaded.load(Ordering::Relaxed) { driver.check(*id) } else { Ok(()) }
    }

    /// This walks the queue, so it suits a metrics scrape and not every request.
    pub fn backlog(&self) -> Backlog {
        let (rows, work) = self.0.driver.backlog(self.0.id);
        Backlog { rows, work }
    }

    pub fn limits(&self) -> Limits {
        self.0.runner.rules.limits
    }

    /// The sizes that batches are padded to, whether they were set or [chosen](crate::QueueBuilder::few_shapes).
    pub fn allowed_batch_sizes(&self) -> &[usize] {
        &self.0.runner.rules.settings.allowed_batch_sizes
    }

    /// The lengths that rows are padded to, if the queue keeps to [few shapes](crate::QueueBuilder::few_shapes).
    pub fn length_buckets(&self) -> &[usize] {
        &self.0.runner.rules.length_buckets
    }

    /// `None` if the queue had no [example](crate::QueueBuilder::measure_with), or its function failed on it.
    pub fn cost_curve(&self) -> Option<&CostCurve> {
        self.0.runner.rules.curve.as_ref()
    }
}

impl Handle {
    pub fn new(
        driver: Arc<Driver>,
        id: QueueId,
        runner: Arc<Runner>,
        empty_outputs: Option<EmptyOutputs>,
    ) -> Self {
        Self { driver, id, empty_outputs, is_overloaded: AtomicBool::new(false), runner }
    }

    fn admit(&self, request: Request) -> Result<Pending, Error> {
        let Sorted { request, lane, rows, length } = self.sort(request)?;
        if rows == 0 {
            let outputs = self.empty_outputs.as_ref().ok_or(Error::NoRows)?(&request.inputs);
            let reply = Reply {
                outputs: request.finish(outputs)?,
                batch_size: 0,
                queue_time: Duration::ZERO,
                compute_time: Duration::ZERO,
            };
            return Ok(Pending::Ready(Some(Ok(reply))));
        }
        self.push(rows, request.deadline, |_, ticket| {
            Arrival::Task(lane, Job::new(request, rows, length, ticket.clone()))
        })
    }

    fn admit_parts(&self, parts: Vec<Request>) -> Result<Pending, Error> {
        let Request { deadline, level, .. } = parts[0];
        let parts = parts.into_iter().map(|part| self.sort(Request { deadline, level, ..part }));
        let parts: Vec<_> = parts.collect::<Result<_, _>>()?;
        if parts.iter().any(|part| part.rows == 0) {
            return Err(Error::NoRows);
        }
        self.push(
            parts.iter().map(|part| part.rows).fold(0, usize::saturating_add),
            deadline,
            |now, ticket| {
                let jobs =
                    parts.into_iter().scan(0usize, |next_row, Sorted { request, lane, rows, length }| {
                        let first_row = std::mem::replace(next_row, next_row.saturating_add(rows));
                        Some((lane, Job::new(request, rows, length, ticket.clone()).part_at(first_row)))
                    });
                Arrival::Party(Party::new(now, jobs.collect()))
            },
        )
    }

    fn sort(&self, request: Request) -> Result<Sorted, Error> {
        let Runner { rules, layout, .. } = &*self.runner;
        let (settings, request) = (&rules.settings, request.under(&rules.settings));
        let (length, lengths_agree) = layout.length(&request.inputs);
        let pads = settings.pad_variable_length_inputs && request.may_pad && lengths_agree && length > 0;
        let (rows, lane) = match request.alone_as_rows {
            None => (request.rows()?, request.lane(pads.then_some(layout))),
            Some(rows) => (rows.max(1), LaneKey::default()),
        };
        let padded = if pads && request.alone_as_rows.is_none() { rules.bucket_of(length) } else { length };
        let length = Length { own: length, padded };
        Ok(Sorted { request, lane, rows, length })
    }

    fn push(
        &self,
        rows: usize,
        deadline: Option<Instant>,
        arrival: impl FnOnce(Instant, &Arc<Ticket>) -> Arrival<LaneKey, Job>,
    ) -> Result<Pending, Error> {
        let now = Instant::now();
        if deadline.is_some_and(|deadline| deadline <= now) {
            return Err(Error::Expired { waited: Duration::ZERO, limit: TimeLimit::Deadline });
        }
        let ticket = Arc::new(Ticket::new(now, rows, deadline, self.runner.rules.settings.request_timeout));
        let pushed = self.driver.push(self.id, now, arrival(now, &ticket), ticket.expires());
        let is_overloaded = matches!(pushed, Err(Error::QueueFull { .. } | Error::WouldBeLate { .. }));
        // Reading first keeps the flag's cache line shared between cores.
        if self.is_overloaded.load(Ordering::Relaxed) != is_overloaded {
            self.is_overloaded.store(is_overloaded, Ordering::Relaxed);
        }
        pushed.map(|()| Pending::Queued(ticket))
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.driver.close(self.id);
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
pub struct ReplyFuture(Pending);

#[derive(Debug)]
enum Pending {
    Ready(Option<Result<Reply, Error>>),
    Queued(Arc<Ticket>),
}

impl ReplyFuture {
    fn new(admitted: Result<Pending, Error>) -> Self {
        Self(admitted.unwrap_or_else(|error| Pending::Ready(Some(Err(error)))))
    }
}

impl Future for ReplyFuture {
    type Output = Result<Reply, Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        match &mut self.0 {
            Pending::Ready(result) => Poll::Ready(result.take().expect("a finished future is not polled")),
            Pending::Queued(ticket) => ticket.poll(cx.waker()),
        }
    }
}

impl Drop for ReplyFuture {
    fn drop(&mut self) {
        if let Pending::Queued(ticket) = &self.0 {
            ticket.withdraw();
        }
    }
}
