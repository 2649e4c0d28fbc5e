//! OpenTelemetry traces, as a collector receives them.

use std::sync::Arc;

use futures_util::{StreamExt, future::join_all, stream};
use http::Method;
use jitney_protocol::{
    oip,
    pb::inference::{ModelInferResponse, ModelStreamInferResponse},
};
use opentelemetry_proto::tonic::trace::v1::{Span, span::SpanKind, status::StatusCode};
use tonic_prost::ProstCodec;

use crate::support::{collector::*, *};

const ONE: &str = "x FP32 [[1]]";
const CALLERS_SPAN: u64 = 0xca11;

async fn start(collector: &Collector, variables: &str, flags: &str) -> Server {
    let folder = Folder::with_models(&[("m", DOUBLE), ("slow", SLOW)]);
    folder.start(&format!("{} {variables} serve {flags}", collector.variables())).await
}

fn traceparent(trace: u128, is_sampled: bool) -> String {
    format!("00-{trace:032x}-{CALLERS_SPAN:016x}-0{}", u8::from(is_sampled))
}

fn infer_in(server: &Server, model: &str, inputs: &str, parent: &str) -> impl Future<Output = u16> + use<> {
    let body = oip::rest::encode_request(&request(inputs), false).unwrap().bytes;
    let headers = [("traceparent", parent), ("tracestate", "shop=7")];
    let sending = server.send(Method::POST, &format!("/v2/models/{model}/infer"), &headers, body);
    async { sending.await.status.as_u16() }
}

fn with_parent<T>(message: T, trace: u128) -> tonic::Request<T> {
    let mut request = tonic::Request::new(message);
    request.metadata_mut().insert("traceparent", traceparent(trace, true).parse().unwrap());
    request
}

/// The spans that continue the caller's in this trace, as in `parent(child, failed child!)`.
fn tree(spans: &[Span], trace: u128) -> String {
    let own: Vec<_> = spans.iter().filter(|span| span.trace_id == trace.to_be_bytes()).collect();
    children(&own, &CALLERS_SPAN.to_be_bytes())
}

fn children(spans: &[&Span], parent: &[u8]) -> String {
    let describe = |span: &&Span| {
        let has_failed = span.status.as_ref().is_some_and(|status| status.code() == StatusCode::Error);
        let name = format!("{}{}", span.name, if has_failed { "!" } else { "" });
        let inside = children(spans, &span.span_id);
        if inside.is_empty() { name } else { format!("{name}({inside})") }
    };
    spans.iter().filter(|span| span.parent_span_id == parent).map(describe).collect::<Vec<_>>().join(", ")
}

fn find<'a>(spans: &'a [Span], trace: u128, name: &str) -> &'a Span {
    let is_it = |span: &&Span| span.trace_id == trace.to_be_bytes() && span.name.starts_with(name);
    spans.iter().find(is_it).unwrap_or_else(|| panic!("no {name} in {spans:#?}"))
}

#[tokio::test]
async fn rest_and_grpc_callers_continue_their_traces_and_are_linked_to_their_batch() {
    for protocol in ["http/protobuf", "grpc"] {
        let collector = Collector::start(None).await;
        // With this ratio, only a caller's own choice gets a request sampled.
        let variables = format!(
            "OTEL_EXPORTER_OTLP_PROTOCOL={protocol} OTEL_EXPORTER_OTLP_HEADERS=team=a%20b \
             OTEL_EXPORTER_OTLP_COMPRESSION=gzip OTEL_RESOURCE_ATTRIBUTES=zone=west \
             OTEL_TRACES_SAMPLER=parentbased_traceidratio OTEL_TRACES_SAMPLER_ARG=0"
        );
        let server =
            start(&collector, &variables, &format!("m.onnx --max-batch-size 5 {WAIT_FOREVER}")).await;
        let message = || oip::grpc::encode_request("m", &request(ONE));
        let path = |method| format!("/inference.GRPCInferenceService/{method}").parse().unwrap();
        let unary = async {
            let codec = ProstCodec::<_, ModelInferResponse>::default();
            server.channel().unary(with_parent(message(), 2), path("ModelInfer"), codec).await.unwrap();
        };
        let streamed = async {
            let codec = ProstCodec::<_, ModelStreamInferResponse>::default();
            let messages = with_parent(stream::iter([message()]), 3);
            let replies = server.channel().streaming(messages, path("ModelStreamInfer"), codec).await;
            assert_eq!(replies.unwrap().into_inner().next().await.unwrap().unwrap().error_message, "");
        };
        let parents = [traceparent(1, true), traceparent(4, false), "not a traceparent".into()];
        let rest = join_all(parents.iter().map(|parent| infer_in(&server, "m", ONE, parent)));
        assert_eq!(tokio::join!(rest, unary, streamed).0, [200; 3]);

        let spans = collector.spans(10).await;
        let batch = spans.iter().find(|span| span.name == "batch m").unwrap();
        let keys = "jitney.model jitney.version jitney.batch_size jitney.batch.reason";
        assert_eq!((&*attributes(&batch.attributes, keys), batch.links.len()), ("m 1 5 full", 3));
        let callers = [
            (1, "POST /v2/models/m/infer", "200 -"),
            (2, "inference.GRPCInferenceService/ModelInfer", "- 0"),
            (3, "inference.GRPCInferenceService/ModelStreamInfer", "- 0"),
        ];
        for (trace, name, status) in callers {
            assert_eq!(tree(&spans, trace), format!("{name}(queue, run)"));
            let [request, queue, run] = [name, "queue", "run"].map(|name| find(&spans, trace, name));
            let keys = "jitney.model jitney.version jitney.batch_size http.response.status_code rpc.grpc.status_code";
            assert_eq!(attributes(&request.attributes, keys), format!("m 1 5 {status}"));
            assert_eq!(request.kind(), SpanKind::Server);
            assert!(batch.links.iter().any(|link| link.span_id == request.span_id));
            assert_eq!((&run.links[0].trace_id, &run.links[0].span_id), (&batch.trace_id, &batch.span_id));
            let [whole, wait, work] =
                [request, queue, run].map(|it| [it.start_time_unix_nano, it.end_time_unix_nano]);
            assert!([whole[0], wait[0], wait[1], work[0], work[1], whole[1]].is_sorted(), "{spans:#?}");
        }
        assert_eq!(find(&spans, 1, "POST").trace_state, "shop=7");
        let received = collector.received.lock();
        assert_eq!(attributes(&received.resource, "service.name zone"), "jitney west");
        assert_eq!(received.headers["team"], "a b");
        assert!(received.headers.values().any(|value| value == "gzip"), "{:?}", received.headers);
    }
}

#[tokio::test]
async fn a_trace_shows_how_far_a_request_got() {
    let collector = Collector::start(None).await;
    let flags = format!("m.onnx slow.onnx {ONE_THREAD} --max-batch-size 1 --model-memory 1GiB");
    let server = start(&collector, "OTEL_SERVICE_NAME=shop", &flags).await;
    let send = |trace, model, inputs: &str| infer_in(&server, model, inputs, &traceparent(trace, true));

    assert_eq!(server.get("/v2/health/ready").await.status, 200);
    assert_eq!((send(1, "made-up", ONE).await, send(2, "m", "z FP32 [[1]]").await), (404, 400));
    let spans = collector.spans(2).await;
    assert_eq!([1, 2].map(|trace| tree(&spans, trace)), ["POST", "POST /v2/models/m/infer"]);
    assert_eq!(attributes(&collector.received.lock().resource, "service.name"), "shop");

    assert_eq!(send(3, "m", &format!("x FP32 {:?}", [[1]; 100])).await, 200);
    let spans = collector.spans(2 + 2 * 32).await;
    assert_eq!(tree(&spans, 3), format!("POST /v2/models/m/infer(queue{})", ", run".repeat(32)));

    // One caller hangs up in the queue, and then the one that it waited for does so during its run.
    let running = tokio::spawn(send(4, "slow", "x INT64 [[8000]]"));
    server.wait_for("requests_in_flight model=slow", 1.0).await;
    server.wait_for("queued_rows model=slow", 0.0).await;
    let queued = tokio::spawn(send(5, "slow", "x INT64 [[1]]"));
    server.wait_for("queued_rows model=slow", 1.0).await;
    queued.abort();
    server.wait_for("requests_in_flight model=slow", 1.0).await;
    running.abort();
    let spans = collector.spans(6).await;
    assert_eq!(tree(&spans, 4), "POST /v2/models/slow/infer(queue, run!)");
    assert_eq!(tree(&spans, 5), "POST /v2/models/slow/infer(queue)");
    assert_eq!(
        attributes(&find(&spans, 5, "POST").attributes, "jitney.outcome jitney.model"),
        "cancelled slow"
    );
}

#[tokio::test]
async fn each_step_of_a_pipeline_has_a_span_even_if_it_fails() {
    let collector = Collector::start(None).await;
    let pick = "input y INT64[N,1]\n const table INT64 [0,1,2]\n z = Gather(table, y)\n output z INT64[N,1]";
    let models = [("double", pipelines::scale("x", 2, "y"), ""), ("pick", pick.into(), "")];
    let toml = "[models.inner]\nsteps = ['double']\n[models.outer]\nsteps = ['inner', 'pick']";
    let folder = Folder::with_pipelines(&models, toml);
    let server = folder.start(&format!("{} serve --config p.toml", collector.variables())).await;

    let first = "step inner(step double(queue, run))";
    for (trace, input, status, last) in
        [(1, 1, 200, "step pick(queue, run)"), (2, 9, 400, "step pick!(queue, run!)")]
    {
        let (inputs, parent) = (format!("x INT64 [[{input}]]"), traceparent(trace, true));
        assert_eq!(infer_in(&server, "outer", &inputs, &parent).await, status);
        let spans = collector.spans(10).await;
        assert_eq!(tree(&spans, trace), format!("POST /v2/models/outer/infer({first}, {last})"));
        assert_eq!(attributes(&find(&spans, trace, "POST").attributes, "jitney.model"), "outer");
        let (step, batch) =
            (find(&spans, trace, "step pick"), spans.iter().find(|it| it.name == "batch pick"));
        assert_eq!(attributes(&step.attributes, "jitney.model jitney.version"), "pick 1");
        assert_eq!(batch.unwrap().links[0].span_id, step.span_id);
    }
}

#[tokio::test]
async fn a_regions_name_is_no_spans_name() {
    let collector = Collector::start(None).await;
    let server = start(&collector, "", "m.onnx").await;
    assert_eq!(server.post("/v2/systemsharedmemory/region/made-up/unregister", "").await.status, 200);
    assert_eq!(collector.spans(1).await[0].name, "POST");
}

#[tokio::test]
async fn the_last_spans_are_sent_at_shutdown_over_tls() {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let tls = rustls::ServerConfig::builder_with_provider(provider.clone());
    let mut clients = rustls::RootCertStore::empty();
    clients.add(made.cert.der().clone()).unwrap();
    let clients = rustls::server::WebPkiClientVerifier::builder_with_provider(clients.into(), provider);
    let tls = tls
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_client_cert_verifier(clients.build().unwrap());
    let key = made.signing_key.serialize_der().try_into().unwrap();
    let tls = tls.with_single_cert(vec![made.cert.der().clone()], key).unwrap();
    let collector = Collector::start(Some(Arc::new(tls).into())).await;

    let folder = Folder::with_models(&[("m", DOUBLE)]);
    folder.write("cert.pem", made.cert.pem());
    folder.write("key.pem", made.signing_key.serialize_pem());
    let variables = format!(
        "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT={}/v1/traces OTEL_BSP_SCHEDULE_DELAY=3600000 \
         OTEL_EXPORTER_OTLP_CERTIFICATE=cert.pem OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE=cert.pem \
         OTEL_EXPORTER_OTLP_CLIENT_KEY=key.pem",
        collector.url
    );
    let server = folder.start(&format!("{variables} serve m.onnx")).await;
    server.infer("m", ONE).await.output();
    server.signal("TERM").await;
    assert!(server.exit_status().await.success());
    let spans = collector.spans(4).await;
    assert_eq!((&*spans[0].name, &*spans[0].parent_span_id), ("POST /v2/models/m/infer", &[][..]));
}

/// An export may take an hour here, so anything that waited for one would hang.
#[tokio::test]
async fn a_stalled_collector_holds_up_nothing_and_few_spans_wait_for_it() {
    for protocol in ["http/protobuf", "grpc"] {
        let collector = Collector::start(None).await;
        let variables = format!(
            "OTEL_EXPORTER_OTLP_PROTOCOL={protocol} OTEL_EXPORTER_OTLP_TIMEOUT=3600000 OTEL_BSP_MAX_QUEUE_SIZE=8"
        );
        let server = start(&collector, &variables, "m.onnx").await;
        let stall = async || {
            collector.behaviour.send_replace(Behaviour::Stalls);
            collector.received.lock().headers.clear();
            while collector.received.lock().headers.is_empty() {
                server.infer("m", ONE).await.output();
            }
        };
        stall().await;
        for _ in 0..50 {
            server.infer("m", ONE).await.output();
        }
        collector.behaviour.send_replace(Behaviour::Answers);
        let has_caught_up = || collector.received.lock().spans.iter().any(|it| it.name == "POST");
        eventually(true, async || server.infer("none", ONE).await.status == 404 && has_caught_up()).await;
        let kept = collector.received.lock().spans.iter().filter(|it| it.name != "POST").count();
        assert!(kept <= 2 * 8, "{kept} spans were kept");

        stall().await;
        server.signal("TERM").await;
        assert!(server.exit_status().await.success());
    }
}

#[tokio::test]
async fn an_outage_is_logged_once_and_so_is_its_end() {
    let collector = Collector::start(None).await;
    collector.behaviour.send_replace(Behaviour::Refuses);
    let server = start(&collector, "", "m.onnx").await;
    for _ in 0..3 {
        collector.received.lock().headers.clear();
        server.infer("m", ONE).await.output();
        eventually(false, async || collector.received.lock().headers.is_empty()).await;
    }
    collector.behaviour.send_replace(Behaviour::Answers);
    server.infer("m", ONE).await.output();
    server.wait_for_log("the collector takes traces again lost_spans=").await;
    let log = server.log();
    let warnings: Vec<_> =
        log.lines().filter(|line| line.contains("WARN") || line.contains("ERROR")).collect();
    assert_eq!(warnings.len(), 1, "{log}");
    assert_contains(warnings[0], "400");
}

#[tokio::test]
async fn variables_that_cannot_be_honoured_are_named_and_the_server_serves() {
    let collector = Collector::start(None).await;
    let secure = collector.url.replace("http:", "https:");
    let cases = [
        ("OTEL_EXPORTER_OTLP_PROTOCOL=http/json".into(), "must be http/protobuf or grpc"),
        ("OTEL_EXPORTER_OTLP_ENDPOINT=http://me:se^cret@127.0.0.1".into(), "invalid endpoint '...'"),
        ("OTEL_EXPORTER_OTLP_CERTIFICATE=m.onnx".into(), "m.onnx has no PEM certificate"),
        (
            format!("OTEL_EXPORTER_OTLP_PROTOCOL=grpc OTEL_EXPORTER_OTLP_ENDPOINT={secure}"),
            "for TLS, use http/",
        ),
    ];
    for (variables, expected) in cases {
        let server = start(&collector, &variables, "m.onnx").await;
        server.infer("m", ONE).await.output();
        assert_contains(&server.log(), expected);
    }
}
