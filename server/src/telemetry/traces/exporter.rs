//! Sends spans to the collector, and keeps track of whether it answers.

use std::{
    fs,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, bail};
use bytes::Bytes;
use http::{Request, Response};
use opentelemetry_http::{HttpClient, HttpError};
use opentelemetry_otlp::{OTEL_EXPORTER_OTLP_TIMEOUT_DEFAULT, WithHttpConfig};
use opentelemetry_sdk::{
    Resource,
    error::OTelSdkResult,
    trace::{SpanData, SpanExporter},
};
use parking_lot::Mutex;
use rustls::pki_types::{CertificateDer, pem::PemObject};
use ureq::{
    Agent,
    tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig},
};

use super::variables::option;

/// A collector's reply holds at most a count and a message.
const LONGEST_REPLY: u64 = 1 << 20;

#[derive(Debug)]
pub struct Exporter {
    otlp: opentelemetry_otlp::SpanExporter,
    health: Health,
}

#[derive(Debug, Clone, Default)]
pub struct Health(Arc<Mutex<State>>);

#[derive(Debug, Default)]
struct State {
    /// When the first export since the last successful one began.
    silent_since: Option<Instant>,
    lost_spans: usize,
    /// The library's own error says only "network error".
    network_error: Option<String>,
}

impl Health {
    pub fn silent_for(&self) -> Duration {
        self.0.lock().silent_since.map_or(Duration::ZERO, |since| since.elapsed())
    }
}

impl Exporter {
    pub fn new() -> anyhow::Result<Self> {
        let (builder, health) = (opentelemetry_otlp::SpanExporter::builder(), Health::default());
        let otlp = match option("PROTOCOL").map(|name| name.to_lowercase()).as_deref() {
            None | Some("http/protobuf") => {
                let client = Client { agent: agent()?, health: health.clone() };
                builder.with_http().with_http_client(client).build()?
            }
            Some("grpc") if asks_for_tls() => {
                bail!("OTLP over gRPC needs an endpoint that starts with http://; for TLS, use http/protobuf")
            }
            Some("grpc") => builder.with_tonic().build()?,
            Some(other) => {
                bail!("OTEL_EXPORTER_OTLP_PROTOCOL must be http/protobuf or grpc, but got {other:?}")
            }
        };
        Ok(Self { otlp, health })
    }

    pub fn health(&self) -> Health {
        self.health.clone()
    }
}

impl SpanExporter for Exporter {
    /// Logs the start and the end of an outage. The library would log each export that fails.
    async fn export(&self, spans: Vec<SpanData>) -> OTelSdkResult {
        let count = spans.len();
        self.health.0.lock().silent_since.get_or_insert_with(Instant::now);
        let result = self.otlp.export(spans).await;

        let mut state = self.health.0.lock();
        let (lost_spans, network_error) = (state.lost_spans, state.network_error.take());
        match result {
            Ok(()) => *state = State::default(),
            Err(_) => state.lost_spans += count,
        }
        drop(state);
        match (result, lost_spans) {
            (Ok(()), 1..) => tracing::info!(lost_spans, "the collector takes traces again"),
            (Err(error), 0) => {
                let error = network_error.unwrap_or_else(|| error.to_string());
                tracing::warn!(error, "traces are being lost, since the collector does not take them");
            }
            _ => {}
        }
        Ok(())
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.otlp.set_resource(resource);
    }
}

/// A gRPC endpoint with no scheme means TLS, unless it is declared insecure.
fn asks_for_tls() -> bool {
    option("ENDPOINT").is_some_and(|endpoint| match endpoint.split_once("://") {
        Some((scheme, _)) => scheme.eq_ignore_ascii_case("https"),
        None => !option("INSECURE").is_some_and(|value| value.eq_ignore_ascii_case("true")),
    })
}

fn agent() -> anyhow::Result<Agent> {
    let roots = match option("CERTIFICATE") {
        Some(path) => RootCerts::new_with_certs(&certificates(&path)?),
        None => RootCerts::PlatformVerifier,
    };
    let identity = match (option("CLIENT_CERTIFICATE"), option("CLIENT_KEY")) {
        (Some(chain), Some(key)) => {
            Some(ClientCert::new_with_certs(&certificates(&chain)?, private_key(&key)?))
        }
        (None, None) => None,
        _ => bail!("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE and OTEL_EXPORTER_OTLP_CLIENT_KEY go together"),
    };
    let tls = TlsConfig::builder()
        .root_certs(roots)
        .client_cert(identity)
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()));

    // As in the specification, 0 is no limit.
    let timeout = option("TIMEOUT").and_then(|millis| millis.parse().ok()).map(Duration::from_millis);
    let timeout = Some(timeout.unwrap_or(OTEL_EXPORTER_OTLP_TIMEOUT_DEFAULT)).filter(|it| !it.is_zero());
    let config = Agent::config_builder().tls_config(tls.build()).timeout_global(timeout);
    Ok(config.http_status_as_error(false).max_redirects(0).build().into())
}

fn certificates(path: &str) -> anyhow::Result<Vec<Certificate<'static>>> {
    let all = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let all = all.with_context(|| format!("{path} cannot be read as PEM certificates"))?;
    anyhow::ensure!(!all.is_empty(), "{path} has no PEM certificate");
    Ok(all.iter().map(|der| Certificate::from_der(der).to_owned()).collect())
}

fn private_key(path: &str) -> anyhow::Result<PrivateKey<'static>> {
    let key = fs::read(path).map_err(ureq::Error::from).and_then(|pem| PrivateKey::from_pem(&pem));
    key.with_context(|| format!("{path} cannot be read as a PEM key"))
}

/// It blocks, which is safe because exports have a thread of their own.
#[derive(Debug)]
struct Client {
    agent: Agent,
    health: Health,
}

#[tonic::async_trait]
impl HttpClient for Client {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let response = self.agent.run(request.map(Vec::from)).and_then(|response| {
            let (head, body) = response.into_parts();
            let body = body.into_with_config().limit(LONGEST_REPLY).read_to_vec()?;
            Ok(Response::from_parts(head, body.into()))
        });
        self.health.0.lock().network_error = response.as_ref().err().map(ToString::to_string);
        Ok(response?)
    }
}
