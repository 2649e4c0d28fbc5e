//! OpenTelemetry traces, which are off unless the standard variables name a collector.
//!
//! # Invariants
//! - No request waits for the collector. A span goes into a bounded queue or is dropped, and one thread sends them.
//! - A span never links to one that was not sampled.

mod exporter;
mod span;
mod waiting;

use std::{env, sync::OnceLock, time::Duration};

use exporter::{Exporter, Health};
use opentelemetry::{
    Context, KeyValue,
    trace::{Link, SpanKind, TraceId, TracerProvider},
};
use opentelemetry_sdk::{
    Resource,
    resource::EnvResourceDetector,
    trace::{Config, Sampler, SamplingResult, SdkTracer, SdkTracerProvider, ShouldSample},
};
pub use span::Span;
pub use waiting::{Waiting, record_batch};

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
        Err(error) => return tracing::error!("no traces will be sent: {error:#}"),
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

/// Sends the spans that are still queued.
pub fn flush() {
    if let Some(Traces { provider, health, .. }) = TRACES.get()
        && let Some(time) = FLUSH_TIME.checked_sub(health.silent_for())
    {
        // The library logs its own failure.
        let _ = provider.shutdown_with_timeout(time);
    }
}

/// An empty variable counts as unset, as OpenTelemetry's specification says.
fn variable(name: &str) -> Option<String> {
    env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

fn is_wanted(variable: impl Fn(&str) -> Option<String>) -> bool {
    let lists = |value: String, word| value.split(',').any(|it| it.trim().eq_ignore_ascii_case(word));
    let endpoint = variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT").or(variable("OTEL_EXPORTER_OTLP_ENDPOINT"));
    let is_disabled = variable("OTEL_SDK_DISABLED").is_some_and(|value| lists(value, "true"));
    !is_disabled && variable("OTEL_TRACES_EXPORTER").map_or(endpoint.is_some(), |value| lists(value, "otlp"))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn traces_are_on_only_when_asked_for() {
        let cases = [
            ("", false),
            ("SERVICE_NAME=shop TRACES_SAMPLER=always_on", false),
            ("EXPORTER_OTLP_METRICS_ENDPOINT=url", false),
            ("EXPORTER_OTLP_ENDPOINT=url", true),
            ("EXPORTER_OTLP_TRACES_ENDPOINT=url SDK_DISABLED=false", true),
            ("TRACES_EXPORTER=console,OTLP", true),
            ("EXPORTER_OTLP_ENDPOINT=url TRACES_EXPORTER=none", false),
            ("EXPORTER_OTLP_ENDPOINT=url SDK_DISABLED=True", false),
        ];
        for (variables, expected) in cases {
            let variable = |name: &str| {
                let prefix = format!("{}=", name.strip_prefix("OTEL_")?);
                variables.split(' ').find_map(|word| Some(word.strip_prefix(&prefix)?.to_owned()))
            };
            assert_eq!(is_wanted(variable), expected, "{variables}");
        }
    }
}
