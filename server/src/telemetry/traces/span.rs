//! A sampled span, timed by the monotonic clock.

use std::{
    borrow::Cow,
    time::{Instant, SystemTime},
};

use http::HeaderMap;
use opentelemetry::{
    Context, KeyValue,
    propagation::{Extractor, TextMapPropagator},
    trace::{Link, SpanBuilder, SpanKind, Status, TraceContextExt, TraceId},
};
use opentelemetry_sdk::propagation::TraceContextPropagator;

use super::provider::tracer;

/// Each span keeps a copy of its caller's `tracestate`. W3C asks that this much be passed on.
const LONGEST_HEADER: usize = 512;

#[derive(Clone)]
pub struct Span {
    context: Context,
    clock: Clock,
}

/// One moment on both clocks. A trace's spans share it, so that they nest exactly even if the time of day is changed.
#[derive(Clone, Copy)]
struct Clock(Instant, SystemTime);

impl Clock {
    fn now() -> Self {
        Self(Instant::now(), SystemTime::now())
    }

    fn time_of(self, moment: Instant) -> SystemTime {
        self.1 + moment.saturating_duration_since(self.0) - self.0.saturating_duration_since(moment)
    }
}

impl Span {
    /// Continues the caller's trace, or begins one. Returns `None` if traces are off, or this one is not sampled.
    pub fn of_request(headers: &HeaderMap, started: Instant) -> Option<Self> {
        tracer()?;
        let parent = TraceContextPropagator::new().extract_with_context(&Context::new(), &Headers(headers));
        Self::start(SpanBuilder::from_name("").with_kind(SpanKind::Server), &parent, Clock::now(), started)
    }

    /// Begins a trace for work that these spans share.
    pub(super) fn shared_by(name: String, started: Instant, spans: &[&Self]) -> Option<Self> {
        let links = spans.iter().map(|span| span.link()).collect();
        Self::start(
            SpanBuilder::from_name(name).with_links(links),
            &Context::new(),
            spans.first()?.clock,
            started,
        )
    }

    pub fn child(&self, name: impl Into<Cow<'static, str>>, started: Instant) -> Option<Self> {
        Self::start(SpanBuilder::from_name(name), &self.context, self.clock, started)
    }

    fn start(builder: SpanBuilder, parent: &Context, clock: Clock, started: Instant) -> Option<Self> {
        let builder = builder.with_start_time(clock.time_of(started));
        let context = Context::new().with_span(builder.start_with_context(tracer()?, parent));
        context.span().span_context().is_sampled().then_some(Self { context, clock })
    }

    pub fn trace_id(&self) -> TraceId {
        self.context.span().span_context().trace_id()
    }

    pub fn rename(&self, name: String) {
        self.context.span().update_name(name);
    }

    pub fn set(&self, attributes: impl IntoIterator<Item = KeyValue>) {
        self.context.span().set_attributes(attributes);
    }

    pub fn fail(&self, message: &str) {
        self.context.span().set_status(Status::error(message.to_owned()));
    }

    pub fn end(&self, moment: Instant) {
        self.context.span().end_with_timestamp(self.clock.time_of(moment));
    }

    pub(super) fn link_to(&self, other: &Self) {
        self.context.span().add_link(other.link().span_context, Vec::new());
    }

    fn link(&self) -> Link {
        Link::with_context(self.context.span().span_context().clone())
    }
}

struct Headers<'a>(&'a HeaderMap);

impl Extractor for Headers<'_> {
    fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).filter(|value| value.len() <= LONGEST_HEADER)?.to_str().ok()
    }

    fn keys(&self) -> Vec<&str> {
        self.0.keys().map(|name| name.as_str()).collect()
    }
}
