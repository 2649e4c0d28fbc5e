//! A request's way through a pipeline.

use jitney_protocol::{InferRequest, RequestedOutput};
use serde_json::{Value, json};
use tokio::spawn;

use crate::support::{faults::DIVIDE, pipelines::*, *};

/// Its batch leaves only when it has two rows.
const IN_PAIRS: &str = "max_batch_size = 2\nbatch_timeout_micros = 3600000000";
const CHAIN: &str = "[models.p]\nsteps = ['first', 'second']";
const DIAMOND: &str = "
    [models.p]
    steps = ['add', 'double', { model = 'triple', inputs = { in = 'x' }, outputs = { out = 'b' } }]";

fn chain(first: &'static str, second: &'static str) -> [(&'static str, String, &'static str); 2] {
    [("first", scale("x", 2, "h"), first), ("second", scale("h", 3, "y"), second)]
}

fn diamond(settings: &'static str) -> [(&'static str, String, &'static str); 3] {
    [
        ("double", scale("x", 2, "a"), settings),
        ("triple", scale("in", 3, "out"), settings),
        ("add", ADD.into(), ""),
    ]
}

#[tokio::test]
async fn it_answers_and_describes_itself_over_every_protocol() {
    let server = Server::with_pipelines(&diamond(""), DIAMOND, "").await;
    assert_contains(server.verdict("p"), "runs `double` and `triple` side by side, then `add`.");
    let (inputs, expected) = ("x INT64 [[1], [2]]", tensor("INT64 [[5], [10]]"));
    let reply = server.infer("p", inputs).await;
    assert_eq!(reply.output(), expected);
    assert_eq!(server.infer_grpc("p", &request(inputs)).await.unwrap(), (expected, "2".into()));
    assert_eq!(server.factor("p").await, Ok(5));
    let example = server.get("/v2/models/p/example").await.body;
    assert_eq!(server.post("/v2/models/p/infer", example).await.status, 200);
    server.infer("p", "x FP32 [[1]]").await.assert_error(400, "input `x` must have datatype INT64");
    server.infer("p", "a INT64 [[1]]").await.assert_error(400, "the model's inputs are `x`");

    let timing = reply.header("server-timing");
    assert!(
        timing.contains("step2;desc=double;dur=") && timing.contains("step3;desc=triple;dur="),
        "{timing}"
    );
    assert!(
        timing.rsplit(", ").next().unwrap().starts_with("step1;desc=add;") && timing.ends_with(";batch=2")
    );

    let metadata = server.get("/v2/models/p").await.json();
    assert_eq!(metadata["platform"], "ensemble");
    assert_eq!(metadata["inputs"], json!([{ "name": "x", "datatype": "INT64", "shape": [-1, 1] }]));
    assert_eq!(metadata["outputs"], json!([{ "name": "sum", "datatype": "INT64", "shape": [-1, 1] }]));
    assert_contains(&server.get("/v1/models/p/metadata").await.text(), "\"sum\"");
    let step = &server.get("/v2/models/p/config").await.json()["ensemble_scheduling"]["step"][2];
    assert_eq!(
        [&step["model_name"], &step["model_version"], &step["input_map"]],
        [&json!("triple"), &json!(-1), &json!({ "in": "x" })]
    );

    let records = json!({ "dataframe_records": [{ "x": 3 }] }).to_string();
    let headers = [("content-type", "application/json")];
    let table = server.send(http::Method::POST, "/models/p/invocations", &headers, records).await;
    assert_contains(&table.text(), "15");

    let statistics = &server.get("/v2/models/p/stats").await.json()["model_stats"][0];
    assert_eq!([&statistics["execution_count"], &statistics["inference_stats"]["fail"]["count"]], [5, 2]);
    assert_eq!(server.metric("requests_total model=p outcome=ok").await, 5.0);
    assert_eq!(server.metric("requests_total model=add protocol=internal outcome=ok").await, 5.0);
    assert_eq!(server.metric("model_ready model=p").await, 1.0);

    let steps = json!([
        { "model": "add", "version": null, "inputs": ["a", "b"], "outputs": ["sum"] },
        { "model": "double", "version": null, "inputs": ["x"], "outputs": ["a"] },
        { "model": "triple", "version": null, "inputs": ["x"], "outputs": ["b"] },
    ]);
    let status = server.get("/status.json").await.json();
    let shown = status["models"].as_array().unwrap().iter().map(|it| &it["steps"]);
    assert_eq!(Vec::from_iter(shown), [&Value::Null, &Value::Null, &steps, &Value::Null]);
}

#[tokio::test]
async fn inspect_shows_the_steps_and_writes_a_file_that_serves_them() {
    let folder = Folder::with_pipelines(&diamond(""), &format!("{DIAMOND}\noutputs = ['b', 'sum']"));
    let inspect = async |flags| {
        let output = folder.jitney(&format!("inspect --config p.toml {flags}")).output().await.unwrap();
        String::from_utf8(output.stdout).unwrap()
    };
    assert_contains(&inspect("").await, "3. triple takes `x` (its `in`), and makes `b` (its `out`)");
    assert_contains(&inspect("--json").await, r#""model":"triple""#);
    folder.write("again.toml", inspect("--toml").await);
    let server = folder.start("serve --config again.toml").await;
    server.check_together("p", &[("x INT64 [[1]]", "INT64 [[3]]; INT64 [[5]]", 1)]).await;
}

#[tokio::test]
async fn columns_name_the_values_of_its_own_input() {
    let models = chain("", "").map(|(name, graph, settings)| (name, graph.replace("N,1", "N,2"), settings));
    let folder = Folder::with_pipelines(&models, &format!("{CHAIN}\ncolumns = ['a', 'b', 'c']"));
    assert_contains(&folder.failure("serve --config p.toml").await, "p.toml, line 3: in pipeline `p`, ");

    let server = Server::with_pipelines(&models, &format!("{CHAIN}\ncolumns = ['a', 'b']"), "").await;
    let headers = [("content-type", "text/csv")];
    let reply = server.send(http::Method::POST, "/models/p/invocations", &headers, "b,a\n1,2\n").await;
    assert_contains(&reply.text(), "[12,6]");
}

#[tokio::test]
async fn branches_wait_side_by_side_and_share_batches_with_other_callers() {
    let server = Server::with_pipelines(&diamond(IN_PAIRS), DIAMOND, "").await;
    let whole = spawn(server.infer("p", "x INT64 [[1]]"));
    server.wait_for("queued_rows", 2.0).await;
    server.check_together("triple", &[("in INT64 [[7]]", "INT64 [[21]]", 2)]).await;
    server.check_together("double", &[("x INT64 [[8]]", "INT64 [[16]]", 2)]).await;
    assert_eq!(whole.await.unwrap().output(), tensor("INT64 [[5]]"));
}

#[tokio::test]
async fn many_callers_of_nested_pipelines_get_their_own_rows() {
    let nested = "[models.outer]\nsteps = [{ model = 'p', outputs = { sum = 'h' } }, { model = 'p', inputs = { x = 'h' } }]";
    let server =
        Server::with_pipelines(&diamond("max_batch_size = 4"), &format!("{DIAMOND}\n{nested}"), "").await;
    let column = |caller: i64, factor| {
        json!(Vec::from_iter((0..1 + caller % 7).map(|row| [factor * (100 * caller + row)])))
    };
    let replies = Vec::from_iter(
        (0..100).map(|it| spawn(server.infer("outer", &format!("x INT64 {}", column(it, 1))))),
    );
    for (caller, reply) in (0..).zip(replies) {
        assert_eq!(reply.await.unwrap().output(), tensor(&format!("INT64 {}", column(caller, 25))));
    }
}

#[tokio::test]
async fn a_step_that_no_requested_output_needs_does_not_run() {
    let server =
        Server::with_pipelines(&chain("", IN_PAIRS), &format!("{CHAIN}\noutputs = ['y', 'h']"), "").await;
    let outputs = vec![RequestedOutput { name: "h".into(), ..Default::default() }];
    let reply = server.infer_request("p", &InferRequest { outputs, ..request("x INT64 [[4]]") }, false).await;
    assert_eq!(reply.output(), tensor("INT64 [[8]]"));
    assert_eq!(server.metric("requests_total model=second").await, 0.0);
}

#[tokio::test]
async fn a_deadline_and_a_hang_up_reach_every_step() {
    let server = Server::with_pipelines(&chain("", IN_PAIRS), CHAIN, "").await;
    let timed = InferRequest { timeout_micros: 500_000, ..request("x INT64 [[1]]") };
    let reply = server.infer_request("p", &timed, false).await;
    reply.assert_error(504, "pipeline `p`, step 2 (`second`): model `second`: the caller's deadline ran out");

    let server = Server::with_pipelines(&diamond(IN_PAIRS), DIAMOND, "").await;
    let leaving = spawn(server.infer("p", "x INT64 [[1]]"));
    server.wait_for("queued_rows", 2.0).await;
    leaving.abort();
    server.wait_for("requests_total outcome=cancelled", 3.0).await;
    assert_eq!((server.metric("queued_rows").await, server.metric("batches_total").await), (0.0, 0.0));
}

#[tokio::test]
async fn a_request_that_crashes_a_step_fails_alone_and_withdraws_its_other_branch() {
    let models = [("divide", DIVIDE.into(), ""), ("other", scale("a", 2, "twice"), IN_PAIRS)];
    let server = Server::with_pipelines(&models, "[models.p]\nsteps = ['other', 'divide']", "").await;
    let reply = server.infer("p", "a INT64 [[-9223372036854775808]]; b INT64 [[-1]]").await;
    reply.assert_error(500, "pipeline `p`, step 2 (`divide`): model `divide` crashed");
    assert_eq!(server.metric("queued_rows").await, 0.0);
    let cases = [
        ("a INT64 [[6]]; b INT64 [[3]]", "INT64 [[12]]; INT64 [[2]]", 2),
        ("a INT64 [[8]]; b INT64 [[2]]", "INT64 [[16]]; INT64 [[4]]", 2),
    ];
    server.check_together("p", &cases).await;
}

#[tokio::test]
async fn a_full_step_admits_what_has_begun_and_refuses_new_requests_before_their_first() {
    let small = "max_batch_size = 4\nmax_enqueued_batches = 1\nbatch_timeout_micros = 3600000000";
    // Rows of other widths share no batch, so they fill the queue and wait.
    let models = [
        ("first", scale("x", 2, "h"), IN_PAIRS),
        ("second", scale("h", 3, "y").replace("N,1", "N,W"), small),
    ];
    let server = Server::with_pipelines(&models, CHAIN, "").await;
    let begun = spawn(server.infer("p", "x INT64 [[1]]"));
    server.wait_for("queued_rows model=first", 1.0).await;
    let direct = ["h INT64 [[1, 1], [1, 1]]", "h INT64 [[1, 1, 1], [1, 1, 1]]"]
        .map(|it| spawn(server.infer("second", it)));
    server.wait_for("queued_rows model=second", 4.0).await;
    server.infer("second", "h INT64 [[1]]").await.assert_error(503, "the queue is full");

    server.infer("p", "x INT64 [[2]]").await.assert_error(503, "step 2 (`second`): the queue is full");
    assert_eq!(server.metric("queued_rows model=first").await, 1.0);
    assert_eq!(server.infer("first", "x INT64 [[2]]").await.status, 200);
    server.wait_for("queued_rows model=second", 5.0).await;
    server.signal("TERM").await;
    assert_eq!(begun.await.unwrap().output(), tensor("INT64 [[6]]"));
    drop(direct);
}

#[tokio::test]
async fn a_shutdown_lets_a_request_take_its_remaining_steps() {
    let server = Server::with_pipelines(&chain(IN_PAIRS, IN_PAIRS), CHAIN, "").await;
    let begun = spawn(server.infer("p", "x INT64 [[1]]"));
    server.wait_for("queued_rows model=first", 1.0).await;
    server.signal("TERM").await;
    assert_eq!(begun.await.unwrap().output(), tensor("INT64 [[6]]"));
    assert!(server.exit_status().await.success());
}

#[tokio::test]
async fn tensors_between_steps_count_against_the_memory_budget() {
    let grow = "input n INT64[1]\n zeros = ConstantOfShape(n)\n output zeros FP32[W]";
    let total = "input zeros FP32[W]\n y = ReduceSum(zeros)\n output y FP32[1]";
    let models = [("first", grow, ""), ("second", total, "")];
    let server = Server::with_pipelines(&models, CHAIN, "--memory-budget 8MiB --model-memory 256MiB").await;
    assert_eq!(server.infer("p", "n INT64 [1000000]").await.output(), tensor("FP32 [0]"));
    let reply = server.infer("p", "n INT64 [3000000]").await;
    reply.assert_error(413, "step 1 (`first`): the request needs more than its share of the `memory_budget`");
    server.wait_for("request_memory_bytes", 0.0).await;
}
