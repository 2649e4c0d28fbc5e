//! What the log says about each request.

use futures_util::{StreamExt, stream};
use http::Method;
use jitney_protocol::{InferRequest, oip, pb::inference::ModelStreamInferResponse};
use serde_json::{Value, json};

use crate::support::*;

const TWO_ROWS: &str = "x INT64 [[1], [2]]";

/// Waits for this many requests' lines.
async fn lines(server: &Server, count: usize) -> Vec<Value> {
    let all = || -> Vec<Value> {
        let log = server.log();
        let lines = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        lines.filter(|line| line["status"].is_number()).collect()
    };
    eventually(count, async || all().len()).await;
    all()
}

fn summary(line: &Value) -> Value {
    assert!(line["duration_ms"].as_f64().unwrap() > 0.0, "{line}");
    ["level", "model", "version", "status", "outcome", "batch_size"].map(|field| line[field].clone()).into()
}

#[tokio::test]
async fn each_request_has_its_model_version_status_duration_and_batch_size() {
    let flags = format!("--log-format json --version-policy all --max-batch-size 2 {WAIT_FOREVER}");
    let folder = Folder::with_versions(&[("m", &[1, 2])]);
    let server = folder.start(&format!("RUST_LOG=jitney::requests=debug serve repo {flags}")).await;

    server.infer("m/versions/1", TWO_ROWS).await.output();
    server.infer_grpc("m", &request(TWO_ROWS)).await.unwrap();
    server.infer("m", "z INT64 [[1]]").await.assert_error(400, "`z`");
    server.infer_grpc("none", &request(TWO_ROWS)).await.unwrap_err();
    let message = oip::grpc::encode_request("m", &InferRequest { id: "mine".into(), ..request(TWO_ROWS) });
    let mut replies =
        server.stream::<_, ModelStreamInferResponse>("ModelStreamInfer", stream::iter([message])).await;
    replies.next().await.unwrap().unwrap();

    let logged = lines(&server, 6).await;
    let expected = json!([
        ["DEBUG", "m", 1, 200, "ok", 2],
        ["DEBUG", "m", 2, 0, "ok", 2],
        ["DEBUG", "m", 2, 400, "invalid", null],
        ["DEBUG", null, null, 5, "invalid", null],
        ["DEBUG", null, null, 0, "ok", null],
        ["DEBUG", "m", 2, 0, "ok", 2],
    ]);
    assert_eq!(logged.iter().map(summary).collect::<Value>(), expected);
    assert_eq!(logged[5]["request_id"], "mine");

    let waiting = tokio::spawn(server.infer("m", "x INT64 [[1]]"));
    server.wait_for("queued_rows version=2", 1.0).await;
    waiting.abort();
    server.wait_for_log(r#""model":"m","version":2,"status":499,"outcome":"cancelled""#).await;
}

#[tokio::test]
async fn by_default_only_failures_are_logged_and_they_name_the_version() {
    let flags = format!("--log-format json --max-batch-size 2 {WAIT_FOREVER}");
    let server = Folder::with_versions(&[("m", &[7])]).start(&format!("serve repo {flags}")).await;
    let reply = server.send(Method::POST, "/v1/models/m:predict", &[], r#"{"instances": [[1], [2]]}"#).await;
    assert_eq!((reply.status.as_u16(), reply.header("jitney-model-version")), (200, "7"));

    let hurried = InferRequest { timeout_micros: 1, ..request("x INT64 [[1]]") };
    let reply = server.infer_request("m", &hurried, false).await;
    assert_eq!((reply.status.as_u16(), reply.header("jitney-model-version")), (504, "7"));
    assert_eq!(summary(&lines(&server, 1).await[0]), json!(["WARN", "m", 7, 504, "expired", null]));
}
