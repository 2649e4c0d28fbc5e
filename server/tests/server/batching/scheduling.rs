//! Deadlines, admission, priority and threads, as callers see them. The policy itself is tested on a virtual clock.

use std::{fs, path::Path, time::Duration};

use futures_util::future::join_all;
use jitney_protocol::{
    InferRequest,
    oip::grpc::encode_request,
    pb::{
        inference::{InferParameter, ModelInferResponse, infer_parameter::ParameterChoice},
        tensorflow::serving::PredictResponse,
    },
};
use tokio::{io::AsyncWriteExt, net::TcpStream, spawn, time::sleep};
use tonic::Code;

use crate::{protocols::tf_serving::predict_request, support::*};

const ROW: &str = "x INT64 [[1]]";

/// About a millisecond a row, most of it in one matrix product.
const HEAVY: &str = "
    input x FP32[N,1]
    const shape INT64 [1,400,400]
    const second INT64 [1]
    column = Unsqueeze(x, second)
    square = Expand(column, shape)
    product = MatMul(square, square)
    y = ReduceMax(product) axes=[1,2] keepdims=0
    output y FP32[N]";

fn with_parameters(parameters: &str) -> String {
    let input = r#"{"name": "x", "datatype": "INT64", "shape": [1, 1], "data": [1]}"#;
    format!(r#"{{"inputs": [{input}], "parameters": {{{parameters}}}}}"#)
}

async fn slow_server(flags: &str) -> Server {
    Server::start(&[("slow", SLOW)], &format!("{ONE_THREAD} {flags}")).await
}

#[tokio::test]
async fn deadlines_fall_due_while_the_worker_is_busy_and_their_rows_never_run() {
    let server = slow_server("").await;
    occupy(&server).await;
    let hasty = InferRequest { timeout_micros: 50_000, ..request(ROW) };
    let plain = || encode_request("slow", &request(ROW));
    let flood =
        (0..50).map(|_| server.call_with_timeout::<_, ModelInferResponse>("ModelInfer", plain(), "50m"));
    let predict = "tensorflow.serving.PredictionService/Predict";
    let (rest, grpc, tfs, flood) = tokio::join!(
        server.infer_request("slow", &hasty, false),
        server.infer_grpc("slow", &hasty),
        server.call_with_timeout::<_, PredictResponse>(predict, predict_request("slow", ROW), "50000u"),
        join_all(flood),
    );
    assert_eq!(server.metric("batch_rows_count").await, 0.0, "the long run is still going");
    rest.assert_error(504, "the caller's deadline ran out");
    for status in flood.into_iter().map(Result::unwrap_err).chain([grpc.unwrap_err(), tfs.unwrap_err()]) {
        assert_eq!(status.code(), Code::DeadlineExceeded, "{status}");
    }
    assert_eq!(server.metric("requests_total outcome=expired").await, 53.0);
    assert_eq!(server.metric("queued_rows").await, 0.0);
    server.wait_for("requests_in_flight", 0.0).await;
    assert_eq!(server.metric("batch_rows_sum").await, 1.0);
}

#[tokio::test]
async fn the_request_timeout_answers_a_caller_whose_run_goes_on() {
    let server = slow_server("--request-timeout 50ms").await;
    let reply = server.post("/v1/models/slow:predict", r#"{"instances": [[4000]]}"#).await;
    reply.assert_error(504, "`request_timeout` ran out");
    assert_eq!(server.metric("batch_rows_count").await, 0.0);
}

#[tokio::test]
async fn a_flood_whose_callers_gave_up_leaves_nothing_behind() {
    let server = slow_server("--max-batch-size 4 --max-enqueued-batches 8").await;
    let body = with_parameters("");
    let call = format!("POST /v2/models/slow/infer HTTP/1.1\r\ncontent-length: {}\r\n\r\n{body}", body.len());
    occupy(&server).await;
    let mut sockets = Vec::new();
    for _ in 0..32 {
        let mut socket = TcpStream::connect(server.address()).await.unwrap();
        socket.write_all(call.as_bytes()).await.unwrap();
        sockets.push(socket);
    }
    server.wait_for("queued_rows", 32.0).await;
    assert!(server.metric("queued_work_seconds").await > 0.0);
    server.infer("slow", ROW).await.assert_error(503, "the queue is full");
    drop(sockets);
    server.wait_for("requests_total outcome=cancelled", 32.0).await;
    server.wait_for("queued_rows", 0.0).await;

    for reply in join_all((0..32).map(|_| server.infer("slow", ROW))).await {
        assert_eq!(reply.output(), tensor("INT64 [[1]]"));
    }
    assert_eq!(server.metric("batch_rows_sum").await, 33.0);
    assert_eq!(server.metric("queued_work_seconds").await, 0.0);
}

#[tokio::test]
async fn what_would_be_late_is_refused_before_it_is_decoded() {
    let server = slow_server("--latency-target 1us").await;
    assert_eq!(server.infer("slow", ROW).await.status, 200, "what can start at once is never refused");
    occupy(&server).await;
    let refused = server.infer("slow", ROW).await;
    refused.assert_error(503, "but `latency_target` allows 1.0µs");
    assert_eq!(refused.header("retry-after"), "1");
    assert_eq!(server.infer_grpc("slow", &request(ROW)).await.unwrap_err().code(), Code::Unavailable);

    let cases = [
        ("/v2/models/slow/infer", "{", 503),
        ("/v1/models/slow:predict", "{", 503),
        ("/v2/models/slow/infer", r#"{"parameters": {"priority": 1}"#, 400),
    ];
    for (path, malformed, status) in cases {
        assert_eq!(server.post(path, malformed).await.status, status, "{path} {malformed}");
    }
}

#[tokio::test]
async fn a_latency_target_below_one_row_is_reported_at_load() {
    let folder = Folder::with_models(&[("heavy", HEAVY)]);
    for (target, is_reported) in [("1us", true), ("1min", false)] {
        let output =
            folder.jitney(&format!("inspect heavy.onnx --latency-target {target}")).output().await.unwrap();
        let log = String::from_utf8(output.stderr).unwrap();
        assert_eq!(log.contains("but one row of model `heavy` takes"), is_reported, "{log}");
    }
}

#[tokio::test]
async fn the_more_urgent_go_first_on_either_protocol() {
    let server =
        Server::start(&[("slow", SLOW), ("twin", SLOW)], &format!("{ONE_THREAD} --max-batch-size 1")).await;
    let mut draws = Vec::new();
    for _ in 0..5 {
        draws.push(server.infer("twin", ROW).await.response().outputs.remove(1).tensor);
    }
    occupy(&server).await;
    let with = |priority| InferRequest { priority, ..request(ROW) };
    let mut waiting = Vec::new();
    for (queued, priority) in (1..).zip([u64::MAX, 0, 2]) {
        waiting.push(spawn(server.infer_request("slow", &with(priority), false)));
        server.wait_for("queued_rows model=slow", queued.into()).await;
    }
    let urgent = server.call::<_, ModelInferResponse>("ModelInfer", encode_request("slow", &with(1)));
    assert_eq!(urgent.await.unwrap().into_inner().raw_output_contents[1], draws[1].bytes());
    for (reply, turn) in join_all(waiting).await.into_iter().zip([4, 3, 2]) {
        assert_eq!(reply.unwrap().response().outputs[1].tensor, draws[turn]);
    }
}

#[tokio::test]
async fn an_odd_timeout_or_priority_has_a_meaning_or_is_refused() {
    let server = slow_server("").await;
    for name in ["timeout", "priority"] {
        let post =
            |value| server.post("/v2/models/slow/infer", with_parameters(&format!(r#""{name}": {value}"#)));
        for value in ["0", "null", "6e7", "18446744073709551615"] {
            assert_eq!(post(value).await.status, 200, "{name}: {value}");
        }
        for value in ["-1", "1.5", "1e30", r#""soon""#, "true", "NaN"] {
            post(value).await.assert_error(400, &format!("expected a `{name}`"));
        }
        let cases = [
            (ParameterChoice::Int64Param(i64::MAX), Code::Ok),
            (ParameterChoice::Uint64Param(u64::MAX), Code::Ok),
            (ParameterChoice::Int64Param(-1), Code::InvalidArgument),
            (ParameterChoice::StringParam("1".into()), Code::InvalidArgument),
        ];
        for (value, expected) in cases {
            let mut message = encode_request("slow", &request(ROW));
            message.parameters.insert(name.into(), InferParameter { parameter_choice: Some(value) });
            let reply = server.call::<_, ModelInferResponse>("ModelInfer", message).await;
            assert_eq!(reply.map_or_else(|status| status.code(), |_| Code::Ok), expected, "{name}");
        }
    }
    let cases = [
        ("0S", Code::DeadlineExceeded),
        ("99999999H", Code::Ok),
        ("18446744073709551615H", Code::Ok),
        ("-1S", Code::InvalidArgument),
        ("soon", Code::InvalidArgument),
    ];
    for (header, expected) in cases {
        let message = encode_request("slow", &request(ROW));
        let reply = server.call_with_timeout::<_, ModelInferResponse>("ModelInfer", message, header).await;
        assert_eq!(reply.map_or_else(|status| status.code(), |_| Code::Ok), expected, "{header}");
    }
}

#[tokio::test]
async fn inspect_draws_the_curve_and_only_a_heavy_model_gets_the_idle_cores() {
    let folder = Folder::with_models(&[("heavy", HEAVY), ("light", DOUBLE)]);
    let inspect = async |arguments: &str| {
        String::from_utf8(folder.jitney(&format!("inspect {arguments}")).output().await.unwrap().stdout)
            .unwrap()
    };
    let text = inspect("heavy.onnx").await;
    for expected in
        ["Cost on one worker", "█", r#"batch_timeout_micros = "auto""#, r#"request_timeout = "30s""#]
    {
        assert_contains(&text, expected);
    }

    let cores = std::thread::available_parallelism().unwrap().get();
    let all = (cores > 1).then_some(cores.min(8) as u64);
    for (arguments, threads) in
        [("heavy.onnx", all), ("heavy.onnx --intra-op-threads 1", None), ("light.onnx", None)]
    {
        let report: serde_json::Value =
            serde_json::from_str(&inspect(&format!("{arguments} --json")).await).unwrap();
        assert_eq!(report["lone_caller_threads"].as_u64(), threads, "{arguments}");
        assert_eq!([0, 1].map(|at| &report["cost_curve"][at]["rows"]), [1, 2], "{arguments}");
    }
}

/// Each thread's name, and how often it has been switched out.
#[cfg(target_os = "linux")]
fn threads(server: &Server) -> Vec<(String, u64)> {
    let tasks = fs::read_dir(format!("/proc/{}/task", server.process_id())).unwrap();
    let statuses = tasks.filter_map(|task| fs::read_to_string(task.ok()?.path().join("status")).ok());
    let thread = |status: String| {
        let fields: Vec<_> = status.lines().filter_map(|line| line.split_once(":\t")).collect();
        let switches = fields.iter().filter(|(key, _)| key.ends_with("ctxt_switches"));
        (fields[0].1.to_owned(), switches.map(|(_, count)| count.parse::<u64>().unwrap()).sum())
    };
    statuses.map(thread).collect()
}

/// A thread that polls or spins is switched out again and again, so the counts never stand still.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn threads_fit_the_usable_cores_and_an_idle_server_wakes_only_to_poll() {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let all_cores = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:\t")).unwrap();
    let one_core = all_cores.split([',', '-']).next().unwrap();
    for (cores, workers) in [(one_core, 1), (all_cores, std::thread::available_parallelism().unwrap().get())]
    {
        let folder = Folder::with_models(&[("heavy", HEAVY)]);
        let arguments = format!("--cpu-list {cores} {} serve heavy.onnx", env!("CARGO_BIN_EXE_jitney"));
        let command = folder.command(Path::new("taskset"), &arguments);
        let server = folder.start_command(command).await;
        assert_eq!(server.infer("heavy", "x FP32 [[2]]").await.output(), tensor("FP32 [1600]"));
        assert_eq!(server.metric("workers").await, workers as f64);
        // The main thread, the rereader, the reloader, the reclaimer, the sampler, the timekeeper and four spares, and
        // for each core a worker, an I/O thread and a helper.
        assert!(threads(&server).len() <= 9 + 3 * workers, "{:?}", threads(&server));

        let stands_still = async {
            loop {
                let before = threads(&server);
                sleep(Duration::from_millis(1100)).await;
                // The reloader looks at the model's file twice a second, and the sampler at the load once.
                let is_still = |((name, before), (_, after)): (&(String, u64), (_, u64))| {
                    after.abs_diff(*before) <= if matches!(&**name, "reloader" | "sampler") { 4 } else { 0 }
                };
                let after = threads(&server);
                if before.len() == after.len() && before.iter().zip(after).all(is_still) {
                    break;
                }
            }
        };
        tokio::time::timeout(Duration::from_secs(20), stands_still)
            .await
            .expect("an idle thread keeps waking");
    }
}
