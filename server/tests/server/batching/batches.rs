//! Callers share batches, and each gets its own rows.

use futures_util::future::join_all;
use jitney_protocol::{
    InferRequest, RequestedOutput,
    pb::tensorflow::serving::{PredictRequest, PredictResponse},
};
use jitney_tensor::Tensor;
use tokio::{io::AsyncWriteExt, net::TcpStream, spawn};

use crate::support::*;

#[tokio::test]
async fn requests_that_arrive_during_a_run_share_the_next() {
    let server = Server::start(&[("slow", SLOW)], &format!("{ONE_THREAD} --max-batch-size 8")).await;
    occupy(&server).await;
    let replies = join_all([1, 2, 3, 4].map(|x| server.infer("slow", &format!("x INT64 [[{x}]]"))));
    let (replies, health) = tokio::join!(replies, async {
        server.wait_for("queued_rows", 4.0).await;
        (server.get("/v2/health/ready").await.status, server.metric("batch_rows_count").await)
    });
    assert_eq!(health, (http::StatusCode::OK, 0.0), "health answers while the worker is busy");
    for (x, reply) in (1..).zip(replies) {
        assert_eq!(reply.output(), tensor(&format!("INT64 [[{x}]]")));
        assert_eq!(reply.header("jitney-batch-size"), "4");
    }
    assert_eq!(server.metric("batch_rows_count").await, 2.0);
    assert_eq!(server.metric("batch_rows_sum").await, 5.0);
    assert_eq!(server.metric("batch_rows_bucket le=1").await, 1.0);
    assert_eq!(server.metric("batches_total reason=no_gain_from_waiting").await, 2.0);
    server.wait_for("requests_total protocol=rest outcome=ok", 5.0).await;
    for series in ["request_duration_seconds", "queue_duration_seconds", "compute_duration_seconds"] {
        assert_eq!(server.metric(&format!("{series}_count")).await, 5.0);
        assert!(server.metric(&format!("{series}_sum")).await > 0.0);
    }
}

#[tokio::test]
async fn requests_are_served_in_the_order_that_they_came() {
    let server =
        Server::start(&[("slow", SLOW), ("twin", SLOW)], &format!("{ONE_THREAD} --max-batch-size 1")).await;
    let mut draws_in_order = Vec::new();
    for _ in 0..6 {
        draws_in_order.push(server.infer("twin", "x INT64 [[1]]").await.response().outputs.remove(1).tensor);
    }
    occupy(&server).await;
    let mut waiting = Vec::new();
    for queued in 1..=5 {
        waiting.push(spawn(server.infer("slow", "x INT64 [[1]]")));
        server.wait_for("queued_rows model=slow", queued.into()).await;
    }
    let draws =
        join_all(waiting).await.into_iter().map(|reply| reply.unwrap().response().outputs.remove(1).tensor);
    assert_eq!(draws.collect::<Vec<_>>(), draws_in_order[1..]);
}

#[tokio::test]
async fn concurrent_grpc_callers_each_get_their_own_row() {
    let server = Server::start(&[("m", DOUBLE)], &format!("--max-batch-size 3 {WAIT_FOREVER}")).await;
    let replies =
        join_all([1, 2, 3].map(|x| server.infer_grpc("m", &request(&format!("x FP32 [[{x}, 0.5]]"))))).await;
    for (x, reply) in (1..).zip(replies) {
        assert_eq!(reply.unwrap(), (tensor(&format!("FP32 [[{}, 1]]", 2 * x)), "3".into()));
    }
}

#[tokio::test]
async fn callers_on_every_protocol_share_one_batch() {
    let server = Server::start(&[("m", DOUBLE)], &format!("--max-batch-size 5 {WAIT_FOREVER}")).await;
    let predict: PredictRequest = crate::protocols::tf_serving::predict_request("m", "x FP32 [[5]]");
    let (json, binary, grpc, tfs_rest, tfs_grpc) = tokio::join!(
        server.infer("m", "x FP32 [[1]]"),
        server.infer_request("m", &request("x FP32 [[2]]"), true),
        server.infer_grpc("m", &request("x FP32 [[3]]")),
        server.post("/v1/models/m:predict", r#"{"instances": [[4]]}"#),
        server.call::<_, PredictResponse>("tensorflow.serving.PredictionService/Predict", predict),
    );
    assert_eq!(
        [json.output(), binary.output(), grpc.unwrap().0],
        ["FP32 [[2]]", "FP32 [[4]]", "FP32 [[6]]"].map(tensor)
    );
    assert_eq!(
        (tfs_rest.text().as_str(), tfs_rest.header("jitney-batch-size")),
        (r#"{"predictions":[[8.0]]}"#, "5")
    );
    assert_eq!(tfs_grpc.unwrap().into_inner().outputs["y"].float_val, [10.0]);
    for (protocol, requests) in [("rest", 2.0), ("grpc", 1.0), ("tfs_rest", 1.0), ("tfs_grpc", 1.0)] {
        assert_eq!(server.metric(&format!("requests_total outcome=ok protocol={protocol}")).await, requests);
    }
}

#[tokio::test]
async fn large_requests_are_split_and_come_back_in_order() {
    let server = Server::start(&[("m", DOUBLE)], "--max-batch-size 32").await;
    let counting = |caller: usize, rows: usize, scale: usize| {
        Tensor::new(&[rows, 2], (0..2 * rows).map(|at| (scale * (1000 * caller + at)) as f32).collect())
            .unwrap()
    };
    let sizes: Vec<usize> = [33, 100].into_iter().chain([32; 20]).collect();
    let calls = sizes.iter().enumerate().map(|(caller, &rows)| {
        let inputs = vec![("x".into(), counting(caller, rows, 1))];
        server.infer_request("m", &InferRequest { inputs, ..InferRequest::default() }, false)
    });
    for (caller, reply) in join_all(calls).await.into_iter().enumerate() {
        assert_eq!(reply.output(), counting(caller, sizes[caller], 2));
    }
    assert_eq!(server.metric("batch_rows_sum").await, 773.0);
    assert_eq!(server.metric("batch_rows_bucket le=32").await, server.metric("batch_rows_count").await);
    assert!(server.metric("split_requests_total").await >= 2.0);
}

#[tokio::test]
async fn ids_and_requested_outputs_stay_with_their_request() {
    let server = Server::start(&[("m", ARITHMETIC)], &format!("--max-batch-size 3 {WAIT_FOREVER}")).await;
    let wishes: [&[&str]; 3] = [&["difference"], &[], &["difference", "sum"]];
    let calls = wishes.iter().enumerate().map(|(caller, names)| {
        let output = |name: &&str| RequestedOutput {
            name: name.to_string(),
            binary: Some(caller == 0),
            classification: None,
        };
        let inputs = request(&format!("a INT32 [[{caller}, 9]]; b INT32 [[1, 1]]"));
        let (id, outputs) = (format!("\"{caller}\""), names.iter().map(output).collect());
        server.infer_request("m", &InferRequest { id, outputs, ..inputs }, false)
    });
    let summaries = join_all(calls).await.into_iter().map(|reply| {
        let response = reply.response();
        let outputs = response
            .outputs
            .iter()
            .map(|out| format!(" {}={:?}{}", out.name, out.tensor, ["", "b"][out.binary as usize]));
        response.id.clone() + &outputs.collect::<String>()
    });
    let expected = [
        r#""0" difference=INT32[1, 2] [-1, 8]b"#,
        r#""1" sum=INT32[1, 2] [2, 10] difference=INT32[1, 2] [0, 8]"#,
        r#""2" difference=INT32[1, 2] [1, 8] sum=INT32[1, 2] [3, 10]"#,
    ];
    assert_eq!(summaries.collect::<Vec<_>>(), expected);
}

#[tokio::test]
async fn shapes_wait_in_their_own_lanes_and_batches_are_padded() {
    let server = Server::start(&[("m", DOUBLE)], &format!("--max-batch-size 2 {WAIT_FOREVER}")).await;
    let replies = join_all(
        ["[[1]]", "[[2, 3]]", "[[4]]", "[[5, 6]]"].map(|x| server.infer("m", &format!("x FP32 {x}"))),
    )
    .await;
    let expected = ["FP32 [[2]]", "FP32 [[4, 6]]", "FP32 [[8]]", "FP32 [[10, 12]]"].map(tensor);
    assert_eq!(replies.iter().map(|reply| reply.output()).collect::<Vec<_>>(), expected);

    let server = Server::start(&[("m", DOUBLE)], "--allowed-batch-sizes 4,8").await;
    let reply = server.infer("m", "x FP32 [[1]]").await;
    assert_eq!((reply.output(), reply.header("jitney-batch-size")), (tensor("FP32 [[2]]"), "1"));
    assert_eq!(server.metric("padding_rows_total").await, 3.0);
}

#[tokio::test]
async fn entries_with_one_queue_and_file_share_batches() {
    let flags = format!("serve a=m.onnx b=./m.onnx --batching-queue q --max-batch-size 2 {WAIT_FOREVER}");
    let server = Folder::with_models(&[("m", DOUBLE)]).start(&flags).await;
    let (a, b) = tokio::join!(server.infer("a", "x FP32 [[1]]"), server.infer("b", "x FP32 [[2]]"));
    assert_eq!((a.response().model_name, a.output()), ("a".into(), tensor("FP32 [[2]]")));
    assert_eq!((b.response().model_name, b.output()), ("b".into(), tensor("FP32 [[4]]")));
    assert_eq!(server.metric("batch_rows_sum").await, 2.0);
}

#[tokio::test]
async fn captured_inputs_need_not_be_sent_but_may_be() {
    let scaled = "input k FP32[2]\n input x FP32[N,2]\n input c FP32[]\n p = Mul(x, k)\n y = Add(p, c)\n output y FP32[N,2]";
    let server = Server::start(
        &[("m", scaled)],
        &format!("--captured-inputs k=[2,3] --max-batch-size 2 {WAIT_FOREVER}"),
    )
    .await;
    let cases = [
        ("x FP32 [[1, 1]]; c FP32 10", "FP32 [[12, 13]]"),
        ("x FP32 [[1, 1], [2, 2]]; c FP32 20", "FP32 [[22, 23], [24, 26]]"),
        ("x FP32 [[1, 1], [2, 2]]; c FP32 10; k FP32 [0, 1]", "FP32 [[10, 11], [10, 12]]"),
        ("x FP32 [[5, 5]]; c FP32 10", "FP32 [[20, 25]]"),
    ];
    for (reply, (_, expected)) in
        join_all(cases.map(|(inputs, _)| server.infer("m", inputs))).await.iter().zip(cases)
    {
        assert_eq!(reply.output(), tensor(expected));
    }
    assert_eq!(server.get("/v2/models/m").await.json()["inputs"].as_array().unwrap().len(), 2);
}

#[tokio::test]
async fn a_full_queue_refuses_at_once_and_an_impossible_request_for_good() {
    let flags = format!("--max-batch-size 2 --max-enqueued-batches 1 {WAIT_FOREVER}");
    let server = Server::start(&[("m", DOUBLE)], &flags).await;
    // Two lanes, so that neither fills a batch.
    let _waiting = ["x FP32 [[1]]", "x FP32 [[1, 2]]"].map(|inputs| spawn(server.infer("m", inputs)));
    server.wait_for("queued_rows", 2.0).await;

    server.infer("m", "x FP32 [[1], [2], [3]]").await.assert_error(413, "has 3 rows, but the limit is 2");
    let refused = server.infer("m", "x FP32 [[3]]").await;
    refused
        .assert_error(503, "the queue is full at 2 rows; retry with backoff or raise `max_enqueued_batches`");
    assert_eq!(refused.header("retry-after"), "1");
    assert_eq!(
        server.infer_grpc("m", &request("x FP32 [[3]]")).await.unwrap_err().code(),
        tonic::Code::Unavailable
    );
    assert_eq!(server.metric("requests_total outcome=refused").await, 2.0);
}

#[tokio::test]
async fn a_caller_that_hangs_up_is_counted_and_not_run() {
    let server = Server::start(&[("m", DOUBLE)], &format!("--max-batch-size 2 {WAIT_FOREVER}")).await;
    let body = r#"{"instances": [[1]]}"#;
    let mut socket = TcpStream::connect(server.address()).await.unwrap();
    let head = format!("POST /v1/models/m:predict HTTP/1.1\r\ncontent-length: {}\r\n\r\n{body}", body.len());
    socket.write_all(head.as_bytes()).await.unwrap();
    server.wait_for("queued_rows", 1.0).await;
    drop(socket);
    server.wait_for("requests_total outcome=cancelled", 1.0).await;
    server.wait_for("requests_in_flight", 0.0).await;
    server.infer("m", "x FP32 [[2], [3]]").await.output();
    assert_eq!(server.metric("batch_rows_sum").await, 2.0);
}

#[tokio::test]
async fn an_output_whose_rows_do_not_match_is_never_cut() {
    let twice = "input x FP32[N,1]\n y = Concat(x, x) axis=0\n output y FP32[M,1]";
    let server = Server::start(&[("m", twice)], "--merge-requests true").await;
    server.infer("m", "x FP32 [[1]]").await.assert_error(500, "gave output `y` the shape [2, 1] for 1 rows");
}

#[tokio::test]
async fn an_input_that_is_also_an_output_outlives_its_batch() {
    let server =
        Server::start(&[("m", "input x INT64[N,1]\n output x INT64[N,1]")], "--max-batch-size 4").await;
    let inputs: Vec<_> = (0..64).map(|x| format!("INT64 [[{x}], [{x}], [{x}]]")).collect();
    let replies = join_all(inputs.iter().map(|input| server.infer("m", &format!("x {input}")))).await;
    for (reply, input) in replies.iter().zip(&inputs) {
        assert_eq!(reply.output(), tensor(input));
    }
}
