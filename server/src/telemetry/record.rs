//! Follows one request for the request log and its trace. While both are off, no request has a record.
//!
//! A record is in scope while its request is polled, so the handlers between the gate and the model do not pass it on.

use std::{future::poll_fn, pin::Pin, sync::Arc, time::Instant};

use http::{HeaderMap, StatusCode};
use jitney_batcher::Tag;
use opentelemetry::KeyValue;
use parking_lot::Mutex;

use super::{
    request_log::{self, Entry},
    traces::{self, Span, Waiting},
};
use crate::base::{
    failure::Failure,
    outcome::{BatchInfo, OUTCOMES, Outcome},
};

tokio::task_local! {
    static CURRENT: Arc<Record>;
}

/// It is written out when it is dropped, which also happens when a caller hangs up.
pub struct Record {
    started: Instant,
    span: Option<Span>,
    /// A pipeline's step has a span, but no line in the log.
    is_step: bool,
    entry: Mutex<Entry>,
    waiting: Mutex<Option<Arc<Waiting>>>,
}

impl Record {
    pub fn is_wanted() -> bool {
        traces::are_on() || request_log::has_every_request()
    }

    /// Only a request whose headers are given is traced.
    pub fn begin(entry: Entry, headers: Option<&HeaderMap>) -> Arc<Self> {
        let started = Instant::now();
        let span = headers.and_then(|headers| Span::of_request(headers, started));
        let entry = Entry { trace_id: span.as_ref().map(Span::trace_id), ..entry }.into();
        Arc::new(Self { started, span, is_step: false, entry, waiting: Mutex::default() })
    }

    pub fn current() -> Option<Arc<Self>> {
        CURRENT.try_with(Arc::clone).ok()
    }

    /// For a pipeline's call of `model`, if the request is traced.
    pub fn of_step(model: &str) -> Option<Arc<Self>> {
        let (parent, started) = (Self::current()?, Instant::now());
        let span = Some(parent.span.as_ref()?.child(format!("step {model}"), started)?);
        Some(Arc::new(Self {
            started,
            span,
            is_step: true,
            entry: Mutex::default(),
            waiting: Mutex::default(),
        }))
    }

    /// Runs `future` with `record` as the current one.
    pub fn within<F: Future>(
        record: Option<&Arc<Self>>,
        mut future: Pin<&mut F>,
    ) -> impl Future<Output = F::Output> {
        poll_fn(move |context| match record {
            Some(record) => CURRENT.sync_scope(record.clone(), || future.as_mut().poll(context)),
            None => future.as_mut().poll(context),
        })
    }

    /// Begins the wait in a queue. The tag brings the spans of the runs that the call is in.
    pub fn enqueue(&self) -> Option<Tag> {
        let waiting = Waiting::new(self.span.clone()?);
        *self.waiting.lock() = Some(waiting.clone());
        Some(Tag::new(waiting))
    }

    /// A message on a stream has its id inside.
    pub fn set_id(&self, id: String) {
        self.entry.lock().id = id;
    }

    pub fn note_call(&self, model: &str, version: i64, batch: Option<&BatchInfo>) {
        let mut entry = self.entry.lock();
        (entry.model, entry.batch) = (Some((model.into(), version)), batch.cloned());
    }

    pub fn end(&self, http_status: u16, failure: Option<Failure>) {
        self.entry.lock().end(http_status, failure);
    }

    pub fn end_step(&self, failure: Option<&Failure>) {
        self.end(StatusCode::OK.as_u16(), failure.cloned());
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        let (now, entry) = (Instant::now(), self.entry.get_mut());
        entry.duration = Some(now - self.started);
        if let Some(waiting) = self.waiting.get_mut()
            && matches!(entry.outcome(), Outcome::Expired | Outcome::Cancelled)
        {
            waiting.give_up(now);
        }
        if let Some(span) = &self.span {
            describe_call(span, entry, self.is_step);
            if !self.is_step {
                describe_request(span, entry);
            }
            span.end(now);
        }
        if !self.is_step {
            entry.log();
        }
    }
}

fn describe_call(span: &Span, entry: &Entry, is_step: bool) {
    span.set([KeyValue::new("jitney.outcome", OUTCOMES[entry.outcome() as usize])]);
    if let Some((model, version)) = &entry.model {
        span.set([KeyValue::new("jitney.model", model.clone()), KeyValue::new("jitney.version", *version)]);
    }
    if let Some(BatchInfo { rows, batch_size, .. }) = entry.batch {
        span.set([
            KeyValue::new("jitney.rows", rows as i64),
            KeyValue::new("jitney.batch_size", batch_size as i64),
        ]);
    }
    // By OpenTelemetry's conventions, a caller's mistake is no error of the server's span.
    if let Some(failure) = entry.failure.as_ref().filter(|it| is_step || it.outcome() != Outcome::Invalid) {
        span.fail(&failure.message);
    }
}

fn describe_request(span: &Span, entry: &Entry) {
    // Backends index spans by name, so a path that a caller made up must not become one. Callers name regions too.
    let is_real =
        entry.model.is_some() || (entry.outcome() == Outcome::Ok && !entry.path.contains("/region/"));
    let status = i64::from(entry.status());
    span.set([KeyValue::new("jitney.request_id", entry.id.clone())]);
    if entry.is_grpc {
        let name = entry.path.trim_start_matches('/');
        let (service, method) = name.split_once('/').unwrap_or_default();
        span.rename(if is_real { name } else { "grpc" }.into());
        span.set([
            KeyValue::new("rpc.system", "grpc"),
            KeyValue::new("rpc.service", service.to_owned()),
            KeyValue::new("rpc.method", method.to_owned()),
            KeyValue::new("rpc.grpc.status_code", status),
        ]);
    } else {
        span.rename(if is_real { format!("POST {}", entry.path) } else { "POST".into() });
        span.set([
            KeyValue::new("http.request.method", "POST"),
            KeyValue::new("url.path", entry.path.clone()),
        ]);
        span.set(entry.http_status.map(|_| KeyValue::new("http.response.status_code", status)));
    }
}
