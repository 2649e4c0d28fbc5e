//! Starting, and stopping.

use futures_util::{StreamExt, stream};
use jitney_protocol::{oip::grpc::encode_request, pb::inference::ModelStreamInferResponse};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    process::Command,
    spawn,
};
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse, health_check_response::ServingStatus};

use crate::support::*;

#[tokio::test]
async fn every_curl_that_start_up_prints_works_in_a_shell() {
    let image = "input x FP32[N,3,H,W]\n y = MaxPool(x) kernel_shape=[32,32] strides=[32,32]\n output y FP32[N,3,h,w]";
    let quoted = "input it's$(false) BYTES[N]\n output it's$(false) BYTES[N]";
    let folder = Folder::with_models(&[("image", image), ("a'b;c", quoted)]);
    let server = folder.start("serve --demo image.onnx a'b;c.onnx").await;
    assert_contains(&server.banner, "demo runs batches of up to ");

    let mut replies = Vec::new();
    for line in server.banner.lines().filter(|line| line.starts_with("  curl")) {
        let output = Command::new("sh").args(["-c", line]).env("no_proxy", "*").output().await.unwrap();
        replies.push(serde_json::from_slice::<serde_json::Value>(&output.stdout).unwrap());
    }
    assert_eq!(
        replies.iter().map(|reply| &reply["model_name"]).collect::<Vec<_>>(),
        ["image", "a'b;c", "demo"]
    );
    assert_eq!(replies[2]["outputs"][0]["data"][0], 7, "the demo's example is a seven");
}

#[tokio::test]
async fn a_file_sets_up_pools_and_extra_ports() {
    let folder = Folder::with_models(&[("etc/models/m", DOUBLE)]);
    let toml = "[server]\ngrpc_port = 0\nmetrics_port = 0\n[batching.own]\nnum_batch_threads = 3\n\
                [models.one]\npath = 'models/m.onnx'\nshared_name = 'own'\n[models.two]\npath = 'models/m.onnx'";
    folder.write("etc/jitney.toml", toml);
    let mut server = folder.start("JITNEY_MAX_BATCH_SIZE=5 serve --config etc/jitney.toml").await;
    assert_contains(&server.banner, "one runs batches of up to 5 rows on 3 workers");
    assert_eq!(server.metric("workers shared_name=own").await, 3.0);

    let [grpc, metrics] =
        [1, 2].map(|line| server.banner.lines().nth(line).unwrap().rsplit(' ').next().unwrap().to_owned());
    assert_contains(&server.get(&metrics).await.text(), "jitney_model_ready{model=\"two\",version=\"1\"} 1");
    assert_eq!(server.get(&metrics.replace("/metrics", "/v2/models/two")).await.status, 404);
    server.url = format!("http://{grpc}");
    assert_eq!(server.infer_grpc("two", &request("x FP32 [[1]]")).await.unwrap().0, tensor("FP32 [[2]]"));
}

#[tokio::test]
async fn a_signal_finishes_admitted_work_and_exits_zero() {
    for signal in ["TERM", "INT"] {
        let server = Server::start(&[("m", DOUBLE)], WAIT_FOREVER).await;
        let rest = spawn(server.infer("m", "x FP32 [[1]]"));
        let grpc = spawn(server.infer_grpc("m", &request("x FP32 [[2]]")));
        let never_ending =
            stream::iter([encode_request("m", &request("x FP32 [[3]]"))]).chain(stream::pending());
        let mut streamed =
            server.stream::<_, ModelStreamInferResponse>("ModelStreamInfer", never_ending).await;
        let watch = stream::iter([HealthCheckRequest::default()]);
        let mut health = server.stream::<_, HealthCheckResponse>("grpc.health.v1.Health/Watch", watch).await;
        assert_eq!(health.message().await.unwrap().unwrap().status(), ServingStatus::Serving);
        server.wait_for("queued_rows", 3.0).await;

        server.signal(signal).await;
        assert_eq!(rest.await.unwrap().output(), tensor("FP32 [[2]]"));
        assert_eq!(grpc.await.unwrap().unwrap().0, tensor("FP32 [[4]]"));
        let reply = streamed.message().await.unwrap().unwrap().infer_response.unwrap();
        assert_eq!(reply.raw_output_contents, [tensor("FP32 6").bytes()]);
        assert_eq!(streamed.message().await.unwrap_err().code(), tonic::Code::Unavailable);
        assert_eq!(health.message().await.unwrap().unwrap().status(), ServingStatus::NotServing);
        drop((streamed, health));
        assert_eq!(server.exit_status().await.code(), Some(0));
    }
}

#[tokio::test]
async fn shutdown_waits_for_a_slow_reader_but_not_for_a_silent_peer() {
    let large = "input x FP32[N,1]\n const times INT64 [1,8000000]\n y = Tile(x, times)\n output y FP32[N,W]";
    let server = Server::start(&[("m", large)], "--merge-requests false").await;
    let mut silent = TcpStream::connect(server.address()).await.unwrap();
    silent.write_all(b"POST /v2/models/m/infer HTTP/1.1\r\ncontent-length: 9\r\n\r\n{").await.unwrap();
    let mut slow = TcpStream::connect(server.address()).await.unwrap();
    let headerless = "POST /v2/models/m/infer HTTP/1.1\r\ninference-header-content-length: 0\r\ncontent-length: 4\r\n\r\nabcd";
    slow.write_all(headerless.as_bytes()).await.unwrap();
    server.wait_for("requests_total outcome=ok", 1.0).await;

    server.signal("TERM").await;
    let mut reply = Vec::new();
    while (&mut slow).take(250_000).read_to_end(&mut reply).await.unwrap() > 0 {
        tokio::time::sleep(std::time::Duration::from_millis(60)).await;
    }
    assert!(reply.len() > 32_000_000, "cut off at {}", reply.len());
    assert_eq!(server.exit_status().await.code(), Some(0));
}

#[tokio::test]
async fn what_stops_start_up_comes_with_a_remedy() {
    let folder = Folder::with_models(&[
        ("m", DOUBLE),
        ("odd", "input x FP32[N]\n y = Frobnicate(x)\n output y FP32[N]"),
    ]);
    folder.write("truncated.onnx", &onnx::compile(DOUBLE)[..40]);
    folder.write("text.onnx", "<html>Not found</html>");
    folder.write("pointer.onnx", "version https://git-lfs.github.com/spec/v1\noid sha256:00\n");
    folder.write("empty.onnx", "");
    folder
        .write("bare.onnx", onnx::compile(&DOUBLE.replace("const two FP32 2", "external two 1 weights.bin")));
    let mut future = onnx::compile(DOUBLE);
    let opset = future.windows(6).rposition(|bytes| bytes == [0x42, 4, 0x0a, 0, 0x10, 17]).unwrap();
    future[opset + 5] = 99;
    folder.write("future.onnx", future);
    folder.write("samples.jsonl", "{\"instances\": [[1]]}\n\n{\"instances\": [[\"a\"]]}");
    folder.write("bad.toml", "[batching.default]\nmax_batch = 8");
    let taken = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = taken.local_addr().unwrap().port();
    let cases = [
        ("missing.onnx", "cannot load model `missing` from missing.onnx: No such file"),
        ("truncated.onnx", "truncated or corrupt; copy or export it again"),
        ("text.onnx", "it is not an ONNX model"),
        ("pointer.onnx", "run `git lfs pull`"),
        ("empty.onnx", "the file is empty"),
        ("m=.", "it is a folder"),
        ("odd.onnx", "Frobnicate"),
        ("future.onnx", "Opset 99"),
        ("bare.onnx", "its external weights file \"weights.bin\" is missing; put it beside the model"),
        ("m.onnx --sample-inputs samples.jsonl", "samples.jsonl, line 3: input `x`: expected a number"),
        ("m.onnx --sample-inputs empty.onnx", "it has no requests"),
        ("m.onnx --pad-values y=1", "`pad_values` `y`: unknown input `y`"),
        (&format!("m.onnx --port {port}"), "choose another with `--port`"),
        (&format!("m.onnx --grpc-port {port}"), "choose another with `--grpc-port`"),
        ("m.onnx --config bad.toml", "bad.toml, line 2: unknown setting `max_batch`"),
        ("m.onnx --config missing.toml", "missing.toml: No such file"),
        ("m.onnx --captured-inputs k=1", "--captured-inputs: `captured_inputs` `k`: unknown input `k`"),
        ("m.onnx --captured-inputs x=[1]", "input `x` must have rank 2"),
    ];
    for (arguments, expected) in cases {
        assert_contains(&folder.failure(&format!("serve {arguments}")).await, expected);
    }
}
