//! An OTLP collector over HTTP and gRPC, made of OpenTelemetry's own messages and service.

use std::{convert::Infallible, io::Read, sync::Arc};

use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body_util::BodyExt;
use hyper::{body::Incoming, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use opentelemetry_proto::tonic::{
    collector::trace::v1::{
        ExportTraceServiceRequest, ExportTraceServiceResponse,
        trace_service_server::{TraceService, TraceServiceServer},
    },
    common::v1::{KeyValue, any_value::Value},
    trace::v1::Span,
};
use parking_lot::Mutex;
use prost::Message;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpListener,
    sync::watch,
};
use tokio_rustls::TlsAcceptor;
use tonic::{Status, body::Body, codec::CompressionEncoding};
use tower::ServiceExt;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Behaviour {
    Answers,
    Stalls,
    Refuses,
}

#[derive(Clone)]
pub struct Collector {
    pub url: String,
    pub behaviour: watch::Sender<Behaviour>,
    pub received: Arc<Mutex<Received>>,
}

#[derive(Default)]
pub struct Received {
    pub spans: Vec<Span>,
    /// These two are the latest export's.
    pub headers: HeaderMap,
    pub resource: Vec<KeyValue>,
}

impl Collector {
    pub async fn start(tls: Option<TlsAcceptor>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url =
            format!("{}://{}", if tls.is_some() { "https" } else { "http" }, listener.local_addr().unwrap());
        let collector =
            Self { url, behaviour: watch::Sender::new(Behaviour::Answers), received: Arc::default() };
        let shared = collector.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                match &tls {
                    Some(tls) => tls.accept(stream).await.into_iter().for_each(|stream| shared.serve(stream)),
                    None => shared.serve(stream),
                }
            }
        });
        collector
    }

    /// The variables that send a server's spans here without delay.
    pub fn variables(&self) -> String {
        format!("OTEL_EXPORTER_OTLP_ENDPOINT={} OTEL_BSP_SCHEDULE_DELAY=10", self.url)
    }

    /// Waits for this many spans, and returns them in the order that they began.
    pub async fn spans(&self, count: usize) -> Vec<Span> {
        super::eventually(count, async || self.received.lock().spans.len()).await;
        let mut spans = std::mem::take(&mut self.received.lock().spans);
        spans.sort_by_key(|span| span.start_time_unix_nano);
        spans
    }

    fn serve(&self, stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) {
        let collector = self.clone();
        let service = service_fn(move |request| collector.clone().answer(request));
        tokio::spawn(async move {
            let _ = auto::Builder::new(TokioExecutor::new())
                .serve_connection(TokioIo::new(stream), service)
                .await;
        });
    }

    async fn answer(self, request: Request<Incoming>) -> Result<Response<Body>, Infallible> {
        self.received.lock().headers = request.headers().clone();
        let mut behaviour = self.behaviour.subscribe();
        let refuses = *behaviour.wait_for(|it| *it != Behaviour::Stalls).await.unwrap() == Behaviour::Refuses;
        if refuses {
            let _ = request.into_body().collect().await;
            return Ok(Response::builder().status(400).body(Body::empty()).unwrap());
        }
        if request.uri().path() != "/v1/traces" {
            return TraceServiceServer::new(self)
                .accept_compressed(CompressionEncoding::Gzip)
                .oneshot(request)
                .await;
        }
        assert_eq!(request.headers()["content-type"], "application/x-protobuf");
        let is_compressed = request.headers().contains_key("content-encoding");
        let body = request.into_body().collect().await.unwrap().to_bytes();
        self.keep(Message::decode(if is_compressed { gunzip(&body) } else { body }).unwrap());
        Ok(Response::new(Body::empty()))
    }

    fn keep(&self, request: ExportTraceServiceRequest) {
        let mut received = self.received.lock();
        for spans in request.resource_spans {
            received.resource = spans.resource.unwrap().attributes;
            received.spans.extend(spans.scope_spans.into_iter().flat_map(|scope| scope.spans));
        }
    }
}

#[tonic::async_trait]
impl TraceService for Collector {
    async fn export(
        &self,
        request: tonic::Request<ExportTraceServiceRequest>,
    ) -> Result<tonic::Response<ExportTraceServiceResponse>, Status> {
        self.keep(request.into_inner());
        Ok(tonic::Response::new(ExportTraceServiceResponse::default()))
    }
}

fn gunzip(compressed: &[u8]) -> Bytes {
    let mut plain = Vec::new();
    flate2::read::GzDecoder::new(compressed).read_to_end(&mut plain).unwrap();
    plain.into()
}

/// The values of these keys, with a space between them. A missing one is `-`.
pub fn attributes(all: &[KeyValue], keys: &str) -> String {
    let value = |key| match all.iter().find(|it| it.key == key).and_then(|it| it.value.clone()?.value) {
        Some(Value::StringValue(text)) => text,
        Some(Value::IntValue(number)) => number.to_string(),
        Some(Value::BoolValue(yes)) => yes.to_string(),
        _ => "-".into(),
    };
    keys.split(' ').map(value).collect::<Vec<_>>().join(" ")
}
