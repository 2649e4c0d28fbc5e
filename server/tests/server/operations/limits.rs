//! Bounds on memory, connections and time, and the end of a server's life.

use std::time::Duration;

use futures_util::future::{join, join_all};
use tokio::{io::AsyncWriteExt, time::sleep};

use crate::support::*;

const PREDICT: &str = "/v1/models/m:predict";
const BODY: &str = r#"{"instances": [[1]]}"#;

#[tokio::test]
async fn one_models_flood_of_large_bodies_is_refused_unread_and_leaves_room_for_another() {
    let server = Server::start(&[("m", DOUBLE), ("other", DOUBLE)], "--memory-budget 16MiB").await;
    assert_contains(&server.log(), "lowers `max_request_size` to 6291456");
    let held =
        join_all((0..2).map(|_| server.begin(head(PREDICT, 6 << 20) + &" ".repeat((6 << 20) - 1)))).await;
    eventually(f64::from((12 << 20) - 2), async || server.metric("request_memory_bytes").await).await;

    let refusal = read_some(&mut server.begin(head(PREDICT, 6 << 20)).await).await;
    assert!(refusal.starts_with("HTTP/1.1 503") && refusal.contains("`memory_budget`"), "{refusal}");
    assert_eq!(
        server.infer_grpc("m", &request("x FP32 [[1]]")).await.unwrap_err().code(),
        tonic::Code::Unavailable
    );
    assert_eq!(server.infer_grpc("other", &request("x FP32 [[1]]")).await.unwrap().0, tensor("FP32 [[2]]"));
    assert_eq!(server.get("/v2/health/ready").await.status, 200);

    drop(held);
    server.wait_for("request_memory_bytes", 0.0).await;
    assert_eq!(server.post(PREDICT, BODY).await.status, 200);
}

#[tokio::test]
async fn memory_comes_back_after_a_burst() {
    let wide = "input x FP32[N,1]\n input n INT64[2]\n y = Expand(x, n)\n z = ReduceMax(y) axes=[1]\n output z FP32[N,1]";
    let folder = Folder::with_models(&[("m", wide), ("other", DOUBLE)]);
    folder.write(
        "j.toml",
        "[models.m]\npath = 'm.onnx'\nmerge_requests = false\ncaptured_inputs = { n = [1, 1] }",
    );
    let server = folder.start(&format!("serve other.onnx --config j.toml {QUICK}")).await;
    let before = server.process_status("VmRSS");
    let padded = format!(r#"{{"inputs": {{"x": [[1]], "n": [1, 40000000]}}}}{}"#, " ".repeat(30 << 20));
    assert!(
        join_all((0..4).map(|_| server.post(PREDICT, &padded))).await.iter().all(|reply| reply.status == 200)
    );
    assert!(server.process_status("VmHWM") > before + 50_000);
    assert!(server.metric("model_memory_bytes").await > 150e6);
    // A reload must not take what the burst left for the server's usual size.
    server.folder.write("new", onnx::compile(DOUBLE));
    std::fs::rename(server.folder.path("new"), server.folder.path("other.onnx")).unwrap();
    eventually(0, async || server.process_status("VmRSS").saturating_sub(before + 40_000)).await;
    eventually(true, async || server.metric("model_memory_bytes").await < 40e6).await;
}

#[tokio::test]
async fn past_the_connection_limit_health_answers_and_the_rest_is_refused() {
    let server = Server::start(&[("m", DOUBLE)], "--max-connections 2 --header-timeout 1h").await;
    let whole = head(PREDICT, BODY.len()) + BODY;
    let mut admitted = [server.begin("").await, server.begin("").await];
    let idle = join_all((0..400).map(|_| server.begin(""))).await;
    server.post(PREDICT, BODY).await.assert_error(503, "raise `max_connections`");
    assert_eq!(server.get("/v2/health/live").await.status, 200);
    admitted[0].write_all(whole.as_bytes()).await.unwrap();
    assert_contains(&read_some(&mut admitted[0]).await, "200 OK");

    for mut surplus in idle {
        assert_eq!(read_some(&mut surplus).await, "");
    }
    drop(admitted);
    eventually(200, async || server.post(PREDICT, BODY).await.status.as_u16()).await;
}

#[tokio::test]
async fn an_old_connection_is_asked_to_leave_and_loses_no_request() {
    let server =
        Server::start(&[("m", DOUBLE)], "--max-connection-age 50ms --batch-timeout-micros 200000").await;
    assert_eq!(server.post(PREDICT, BODY).await.header("connection"), "close");
    assert_eq!(server.infer_grpc("m", &request("x FP32 [[1]]")).await.unwrap().0, tensor("FP32 [[2]]"));

    const GOAWAY: &str = "\0\0\x08\x07";
    let mut http2 = server.begin("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0").await;
    while !read_some(&mut http2).await.contains(GOAWAY) {}
}

#[tokio::test]
async fn after_a_signal_readiness_fails_and_requests_are_still_answered() {
    let server = Server::start(&[("m", DOUBLE)], "--shutdown-delay 5s").await;
    let hangs_up = server.begin(head(PREDICT, 99) + "{").await;
    server.wait_for("requests_in_flight", 1.0).await;
    drop(hangs_up);
    server.wait_for("requests_in_flight", 0.0).await;

    let load = join_all((0..4).map(async |_| {
        for _ in 0..40 {
            assert_eq!(server.post(PREDICT, BODY).await.status, 200);
            server.infer_grpc("m", &request("x FP32 [[1]]")).await.unwrap();
            sleep(Duration::from_millis(40)).await;
        }
    }));
    let signal = async {
        server.signal("TERM").await;
        server.wait_for_log("shutting down").await;
        eventually(503, async || server.get("/v2/health/ready").await.status.as_u16()).await;
        assert_eq!(server.get("/v2/health/live").await.status, 200);
    };
    join(load, signal).await;
    assert_eq!(server.exit_status().await.code(), Some(0));
}

/// Each operator takes tens of milliseconds, and all of them would take longer than any test waits.
#[tokio::test]
async fn a_run_that_nobody_waits_for_is_ended() {
    let steps: String = (0..4000).map(|at| format!("m{} = MatMul(m{at}, m0)\n", at + 1)).collect();
    let endless = format!(
        "input x INT64[2]\n m0 = ConstantOfShape(x)\n {steps} y = ReduceSum(m4000)\n output y FP32[1,1]"
    );
    let server =
        Server::start(&[("endless", &*endless), ("m", DOUBLE)], "--num-batch-threads 1 --intra-op-threads 1")
            .await;
    let late = jitney_protocol::InferRequest { timeout_micros: 200_000, ..request("x INT64 [1500, 1500]") };
    assert_eq!(server.infer_request("endless", &late, false).await.status, 504);
    eventually(200, async || server.post(PREDICT, BODY).await.status.as_u16()).await;
}

#[tokio::test]
async fn liveness_fails_for_a_stuck_worker_and_not_for_a_busy_one() {
    let server = Server::start(&[("slow", SLOW)], &format!("{ONE_THREAD} --stall-timeout 1ms")).await;
    let caller = tokio::spawn(server.infer("slow", "x INT64 [[9000]]"));
    server.wait_for("requests_in_flight", 1.0).await;
    server.wait_for("queued_rows", 0.0).await;
    sleep(Duration::from_millis(300)).await;
    assert_eq!(server.get("/v2/health/live").await.status, 200);
    caller.abort();
    eventually(503, async || server.get("/v2/health/live").await.status.as_u16()).await;
    server.signal("TERM").await;
    assert_eq!(server.exit_status().await.code(), Some(0));
}
