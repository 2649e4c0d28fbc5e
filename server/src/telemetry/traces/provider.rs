//! Starts and stops the process's one tracer.

use std::{sync::OnceLock, time::Duration};

use opentelemetry::{
    Context, KeyValue,
    trace::{Link, SpanKind, TraceId, TracerProvider},
};
use opentelemetry_sdk::{
    Resource,
    resource::EnvResourceDetector,
    trace::{Config, Sampler, SamplingResult, SdkTracer, SdkTracerProvider, ShouldSample},
};

use super::{
    exporter::{Exporter, Health},
    variables::{is_wanted, variable, without_endpoints},
};

/// The last spans get this long to reach the collector, less any time that it has already been silent.
const FLUSH_TIME: Duration = Duration::from_millis(500);

static TRACES: OnceLock<Traces> = OnceLock::new();

struct Traces {
    provider: SdkTracerProvider,
    tracer: SdkTracer,
    health: Health,
}

/// Must be called on the async runtime. A platform may set these variables for all its programs, so one that cannot be
/// honoured does not stop the server.
pub fn start() {
    if !is_wanted(variable) {
        return;
    }
    let exporter = match Exporter::new() {
        Ok(exporter) => exporter,
        Err(error) => {
            return tracing::error!("no traces will be sent: {}", without_endpoints(format!("{error:#}")));
        }
    };
    let health = exporter.health();
    let provider = SdkTracerProvider::builder()
        .with_resource(resource())
        .with_sampler(KeepBatches(Config::default().sampler))
        .with_batch_exporter(exporter)
        .build();
    TRACES.get_or_init(|| Traces { tracer: provider.tracer("jitney"), provider, health });
    tracing::info!("sending traces over OTLP");
}

pub fn are_on() -> bool {
    TRACES.get().is_some()
}

pub fn tracer() -> Option<&'static SdkTracer> {
    Some(&TRACES.get()?.tracer)
}

/// Sends the spans that are still queued.
pub fn flush() {
    if let Some(Traces { provider, health, .. }) = TRACES.get()
        && let Some(time) = FLUSH_TIME.checked_sub(health.silent_for())
    {
        // The library logs its own failure.
        let _ = provider.shutdown_with_timeout(time);
    }
}

/// Each later source overrides the earlier ones.
fn resource() -> Resource {
    Resource::builder()
        .with_service_name("jitney")
        .with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")))
        .with_detector(Box::new(EnvResourceDetector::new()))
        .with_attributes(variable("OTEL_SERVICE_NAME").map(|name| KeyValue::new("service.name", name)))
        .build()
}

/// Samples requests as the variables say, and every batch that links to a sampled request.
#[derive(Debug, Clone)]
struct KeepBatches(Box<dyn ShouldSample>);

impl ShouldSample for KeepBatches {
    fn should_sample(
        &self,
        parent: Option<&Context>,
        trace: TraceId,
        name: &str,
        kind: &SpanKind,
        attributes: &[KeyValue],
        links: &[Link],
    ) -> SamplingResult {
        let sampler = if links.is_empty() { &*self.0 } else { &Sampler::AlwaysOn };
        sampler.should_sample(parent, trace, name, kind, attributes, links)
    }
}
