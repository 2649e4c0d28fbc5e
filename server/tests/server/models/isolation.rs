//! Nothing that a model does ends or freezes the server.

use std::time::Duration;

use futures_util::future::join_all;
use jitney_protocol::InferRequest;
use tokio::time::{sleep, timeout};

use crate::support::{faults::*, *};

const PATIENCE: Duration = Duration::from_secs(60);

#[tokio::test]
async fn a_request_that_crashes_its_model_fails_alone() {
    for (datatype, lowest) in [("INT64", i64::MIN), ("INT32", i32::MIN.into())] {
        // Four INT32s would be divided as a vector of floats, which does not trap.
        let flags = format!("--max-batch-size 3 --num-batch-threads 1 {WAIT_FOREVER}");
        let server = Server::start(&[("m", DIVIDE.replace("INT64", datatype))], &flags).await;
        let pairs = [(6, 3), (lowest, -1), (9, -1)];
        let ask = |(a, b)| server.infer("m", &format!("a {datatype} [[{a}]]; b {datatype} [[{b}]]"));
        let started = std::time::Instant::now();
        let replies = join_all(pairs.map(ask)).await;
        assert!(started.elapsed() >= Duration::from_millis(250), "the crash's sender should be held back");
        for (at, quotient) in [(0, 2), (2, -9)] {
            assert_eq!(replies[at].output(), tensor(&format!("{datatype} [[{quotient}]]")));
        }
        assert_eq!(replies[1].status, 500);
        assert_contains(&replies[1].text(), "model `m` crashed: its process ended with SIGFPE");
        // The batch crashed, perhaps a half of it, and then the request alone.
        assert!([2.0, 3.0].contains(&server.metric("model_crashes_total model=m").await));
        assert_contains(&server.log(), r#"crashed, and is replaced model="m" cause="SIGFPE""#);
    }
}

#[tokio::test]
async fn a_run_past_model_memory_is_refused_alone() {
    let server = Server::start(&[("outer", OUTER), ("fill", FILL)], "--model-memory 200MiB").await;
    let ones = |count| format!("x FP32 [{:?}]", vec![1; count]);
    // The first asks for 1 GiB at once. The second is granted its 330 MB, and is stopped as it fills them.
    for (model, inputs) in
        [("outer", ones(16_384)), ("outer", ones(9_000)), ("fill", "n INT64 [4000000000]".into())]
    {
        let (large, small) = tokio::join!(server.infer(model, &inputs), server.infer("outer", &ones(3)));
        assert_eq!(large.status, 413, "{}", large.text());
        assert_contains(&large.text(), "needs more than the `model_memory` of 200.0 MiB");
        assert_eq!(small.output(), tensor("FP32 [1]"));
    }
    assert_eq!(server.metric("model_crashes_total").await, 0.0);
    assert!(server.process_status("VmHWM") < 200 << 10, "the server itself allocated it");
}

#[tokio::test]
async fn runs_that_fit_only_one_at_a_time_are_all_answered() {
    let flags = "--model-memory 200MiB --num-batch-threads 4 --intra-op-threads 1";
    let server = Server::start(&[("a", FILL), ("b", FILL)], flags).await;
    let replies = join_all(["a", "b", "a", "b"].map(|model| server.infer(model, "n INT64 [30000000]"))).await;
    replies.iter().for_each(|reply| assert_eq!(reply.output(), tensor("FP32 [0]")));
    assert!(server.metric("model_memory_bytes").await <= (200 << 20).into());
    // What is left is given back once the server is idle.
    eventually(true, async || server.metric("model_memory_bytes").await < (32 << 20).into()).await;
}

#[tokio::test]
async fn a_batch_past_model_memory_is_halved() {
    let flags = format!("--model-memory 100MiB --max-batch-size 8 --num-batch-threads 1 {WAIT_FOREVER}");
    let server = Server::start(&[("outer", OUTER)], &flags).await;
    // Each row takes 36 MB.
    let row = |value| format!("x FP32 [{:?}]", vec![value; 3000]);
    let replies = join_all((1..=8).map(|value| server.infer("outer", &row(value)))).await;
    for (value, reply) in (1..).zip(replies) {
        assert_eq!(reply.output(), tensor(&format!("FP32 [{}]", value * value)));
        assert!(reply.header("jitney-batch-size").parse::<usize>().unwrap() <= 4);
    }
}

#[tokio::test]
async fn runs_that_nobody_waits_for_are_killed() {
    let flags = "--num-batch-threads 2 --intra-op-threads 1 --max-batch-size 1 --model-memory 1GiB";
    let server = Server::start(&[("long", LONG_OPERATOR), ("double", DOUBLE)], flags).await;
    let callers = [(); 2].map(|()| tokio::spawn(server.infer("long", "side INT64 [2000]")));
    server.wait_for("requests_in_flight model=long", 2.0).await;
    server.wait_for("queued_rows model=long", 0.0).await;
    callers.iter().for_each(|caller| caller.abort());

    // The operator would take hours, and it holds both workers.
    let reply = timeout(Duration::from_secs(20), server.infer("double", "x FP32 [[1]]")).await;
    assert_eq!(reply.expect("a worker should be free").output(), tensor("FP32 [[2]]"));
    eventually(true, async || server.children("jitney-runner").is_empty()).await;
    assert_eq!(server.infer("long", "side INT64 [2]").await.status, 200);
    assert_eq!(server.metric("model_crashes_total").await, 0.0);
}

#[tokio::test]
async fn a_load_whose_run_never_ends_fails_in_time() {
    let folder = Folder::with_models(&[("m", ENDLESS)]);
    let message = timeout(PATIENCE, folder.failure("serve m.onnx --load-timeout 1s")).await.unwrap();
    assert_contains(&message, "one run of it at load was stopped after 1s");
}

#[tokio::test]
async fn a_model_that_crashes_as_it_opens_fails_its_load() {
    // The runtime folds constants when it opens a graph.
    let text = format!(
        "input x INT64[N,1]\n const a INT64 [{}]\n const b INT64 [-1]\n c = Div(a, b)\n y = Add(x, c)\n output y INT64[N,1]",
        i64::MIN
    );
    let message = Folder::with_models(&[("m", text)]).failure("serve m.onnx").await;
    assert_contains(&message, "its process ended with SIGFPE while opening it");
}

#[tokio::test]
async fn any_process_can_be_killed_and_the_sealed_model_comes_back() {
    let model = "input x FP32[N,2]\n external w 2 w.bin\n y = Mul(x, w)\n output y FP32[N,2]";
    let folder = Folder::with_models(&[("m", model)]);
    folder.write("w.bin", tensor("FP32 [3, 5]").bytes());
    let server = folder.start("serve m.onnx --poll-interval 0s").await;
    server.folder.write("m.onnx", "gone");
    server.folder.write("w.bin", "");
    for name in ["jitney-runner", "jitney-model", "jitney-forks", "jitney-runner"] {
        // The last kill may have reached a runner only after it had answered.
        let mut victims = Vec::new();
        eventually(false, async || {
            assert_eq!(server.infer("m", "x FP32 [[1, 2]]").await.status, 200);
            victims = server.children(name);
            victims.is_empty()
        })
        .await;
        signal_all("KILL", &victims).await;
        for reply in join_all([(); 4].map(|()| server.infer("m", "x FP32 [[1, 2]]"))).await {
            assert_eq!(reply.output(), tensor("FP32 [[3, 10]]"), "after killing {name}");
        }
    }
    assert!(server.metric("model_crashes_total").await >= 2.0);
}

#[tokio::test]
async fn a_model_that_cannot_restart_is_unready_until_it_can() {
    let model = "input x FP32[N,2]\n external w 2 w.bin\n y = Mul(x, w)\n output y FP32[N,2]";
    let folder = Folder::with_models(&[("m", model)]);
    folder.write("w.bin", tensor("FP32 [3, 5]").bytes());
    folder.write("tmp/.keep", "");
    let server = folder.start("TMPDIR=$PWD/tmp serve m.onnx --stall-timeout 500ms").await;
    let (temporary, aside) = (server.folder.path("tmp"), server.folder.path("aside"));
    std::fs::rename(&temporary, &aside).unwrap();
    signal_all("KILL", &server.children("jitney-model")).await;

    eventually(true, async || {
        let reply = server.infer("m", "x FP32 [[1, 2]]").await;
        let checks =
            ["/v2/health/ready", "/v2/models/m/ready", "/v2/health/live"].map(|path| server.get(path));
        reply.status == 503 && join_all(checks).await.iter().all(|check| check.status != 200)
    })
    .await;
    std::fs::rename(&aside, &temporary).unwrap();
    eventually(true, async || server.infer("m", "x FP32 [[1, 2]]").await.status == 200).await;
    assert_eq!(server.get("/v2/health/live").await.status, 200);
}

#[tokio::test]
async fn no_child_or_file_outlives_the_server() {
    for signal in ["KILL", "TERM"] {
        let folder = Folder::with_models(&[("long", LONG_OPERATOR), ("divide", DIVIDE)]);
        folder.write("tmp/jitney-models-stale/lock", "");
        let server = folder.start("TMPDIR=$PWD/tmp serve long.onnx divide.onnx --shutdown-grace 100ms").await;
        tokio::spawn(server.infer("long", "side INT64 [2000]"));
        server.wait_for("requests_in_flight model=long", 1.0).await;
        server.wait_for("queued_rows model=long", 0.0).await;
        let (children, files) =
            (server.children("jitney"), || std::fs::read_dir(server.folder.path("tmp")).unwrap());
        assert!(children.len() >= 5 && files().count() == 1, "{children:?}");
        for parent in [server.children("jitney-forks"), server.children("jitney-model")].concat() {
            assert_eq!(std::fs::read_dir(format!("/proc/{parent}/task")).unwrap().count(), 1, "it forks");
        }

        server.signal(signal).await;
        eventually(true, async || !children.iter().any(|&child| is_running(child)) && files().count() == 0)
            .await;
    }
}

#[tokio::test]
async fn signals_to_every_process_leave_the_children_to_finish() {
    let server = Server::start(&[("m", DIVIDE)], "").await;
    for signal in ["HUP", "INT", "TERM"] {
        signal_all(signal, &server.children("jitney")).await;
    }
    sleep(Duration::from_millis(50)).await;
    assert_eq!(server.infer("m", "a INT64 [[6]]; b INT64 [[2]]").await.output(), tensor("INT64 [[3]]"));
    assert_eq!(server.metric("model_crashes_total").await, 0.0);
}

#[tokio::test]
async fn each_runner_draws_its_own_random_numbers() {
    let model = "input x FP32[N,4]\n y = RandomUniformLike(x)\n output y FP32[N,4]";
    let server = Server::start(&[("m", model)], "").await;
    let mut draws = Vec::new();
    for _ in 0..3 {
        signal_all("KILL", &server.children("jitney-runner")).await;
        let draw = server.infer("m", "x FP32 [[0, 0, 0, 0]]").await.output();
        assert!(!draws.contains(&draw), "{draw:?} came twice");
        draws.push(draw);
    }
}

#[tokio::test]
async fn only_graphs_with_a_bound_run_in_the_server() {
    let graph = |nodes: &str| {
        format!(
            "input x FP32[N,2]\n input k INT64[N,M]\n const two FP32 2\n const minus INT64 -1\n const row FP32 [1, 2]
             const w FP32 [[1, 2], [3, 4]]\n {nodes}\n z = Identity(k)\n output y FP32[?]\n output z INT64[N,M]"
        )
    };
    let cases = [
        ("y = Div(x, two)", "in the server's process"),
        ("p = Gemm(x, w, row)\n r = Relu(p)\n s = Add(r, p)\n y = Softmax(s)", "in the server's process"),
        ("q = Div(k, minus)\n y = Identity(x)", "its `Div` operator"),
        ("m = ReduceMax(x) axes=[1] keepdims=0\n c = Flatten(x)\n y = Add(m, c)", "its `Add` operator"),
        ("y = Gemm(x, x) transB=1", "its `Gemm` operator"),
        ("s = Shape(x)\n y = ConstantOfShape(s)", "its `Shape` operator"),
    ];
    let models: Vec<_> =
        cases.iter().enumerate().map(|(at, (nodes, _))| (format!("m{at}"), graph(nodes))).collect();
    let folder =
        Folder::with_models(&models.iter().map(|(name, text)| (&name[..], text)).collect::<Vec<_>>());
    let files: Vec<_> = models.iter().map(|(name, _)| format!("{name}.onnx")).collect();
    let report = folder.jitney(&format!("inspect --json {}", files.join(" "))).output().await.unwrap().stdout;
    let lines: Vec<_> = std::str::from_utf8(&report).unwrap().lines().collect();
    assert_eq!(lines.len(), cases.len());
    lines.iter().zip(cases).for_each(|(line, (_, expected))| assert_contains(line, expected));
}

#[tokio::test]
async fn a_large_run_of_a_safe_graph_goes_to_a_child() {
    let model = "input x FP32[N,W]\n y = ReduceSum(x, axis)\n const axis INT64 [1]\n output y FP32[N,1]";
    let server = Server::start(&[("m", model)], "--model-memory 64MiB --merge-requests false").await;
    assert_eq!(server.infer("m", "x FP32 [[1, 2]]").await.output(), tensor("FP32 [[3]]"));
    assert!(server.children("jitney").is_empty());

    // A few bytes can claim any number of empty rows, each of which has a sum.
    let empty_rows = |rows: u64| {
        let body = format!(
            r#"{{"inputs": [{{"name": "x", "datatype": "FP32", "shape": [{rows}, 0], "data": []}}]}}"#
        );
        server.post("/v2/models/m/infer", body)
    };
    assert_eq!(empty_rows(500_000_000).await.status, 413);
    assert_eq!(empty_rows(2_000_000).await.status, 200);
    assert!(!server.children("jitney").is_empty());
}

#[tokio::test]
async fn an_input_that_is_transposed_still_counts_against_the_budget() {
    let rows_second = "input x FP32[20000,batch]\n y = Neg(x)\n output y FP32[20000,batch]";
    let server = Server::start(&[("m", rows_second)], &format!("--max-batch-size 8 {WAIT_FOREVER}")).await;
    let (values, bytes) = (20_000, 2.0 * 20_000.0 * 4.0);
    let _waiting = tokio::spawn(server.infer("m", &format!("x FP32 {:?}", vec![[1, 2]; values])));
    server.wait_for("queued_rows model=m", 2.0).await;
    assert!(server.metric("request_memory_bytes").await >= bytes);
}

#[tokio::test]
async fn a_request_whose_outputs_outgrow_the_budget_is_refused() {
    let wide =
        "input x FP32[N,1]\n const times INT64 [1,250000]\n y = Tile(x, times)\n output y FP32[N,250000]";
    let server = Server::start(&[("m", wide)], "--memory-budget 32MiB --max-batch-size 8").await;
    let rows = |count, binary_outputs| InferRequest {
        binary_outputs,
        ..request(&format!("x FP32 {:?}", vec![[1]; count]))
    };
    // Each row gives 1 MB. The first is split, and the second fits until it is written as JSON.
    for (count, is_binary, status) in [(400, true, 413), (8, false, 413), (8, true, 200)] {
        assert_eq!(
            server.infer_request("m", &rows(count, is_binary), false).await.status,
            status,
            "{count} rows"
        );
    }
    assert!(server.process_status("VmHWM") < 250 << 10, "the pieces piled up");
    server.wait_for("request_memory_bytes", 0.0).await;
}

#[tokio::test]
async fn a_runaway_request_does_not_take_its_batch_mates_with_it() {
    let model = "
        input x INT64[N,1]
        const yes BOOL true
        most = ReduceMax(x) keepdims=0
        y = Loop(most, yes, x) body=@body
        output y INT64[N,1]
        graph body
        input turn INT64[]
        input going BOOL[]
        input before INT64[N,1]
        still = Identity(going)
        after = Abs(before)
        output still BOOL[]
        output after INT64[N,1]";
    let server =
        Server::start(&[("m", model)], &format!("{ONE_THREAD} --max-batch-size 2 {WAIT_FOREVER}")).await;
    let runaway = tokio::spawn(server.infer("m", "x INT64 [[9000000000000]]"));
    server.wait_for("queued_rows model=m", 1.0).await;
    let mate = timeout(Duration::from_secs(20), server.infer("m", "x INT64 [[3]]")).await;
    assert_eq!(mate.expect("it should not wait for the other").output(), tensor("INT64 [[3]]"));
    assert!(!runaway.is_finished(), "it may run until its own deadline");
}

#[tokio::test]
async fn a_graph_that_each_runner_opens_is_held_to_model_memory() {
    let model = "
        input at INT64[1]
        const count INT64 [300000000]
        table = ConstantOfShape(count)
        found = Gather(table, at)
        y = RandomUniformLike(found)
        z = Add(y, found)
        output z FP32[1]";
    let server = Server::start(&[("m", model)], "--model-memory 64MiB").await;
    assert_eq!(server.infer("m", "at INT64 [0]").await.status, 413);
}

#[tokio::test]
async fn weights_of_odd_sizes_can_be_shared() {
    // The model is large enough for its weights to be saved, and the product's lie between two of odd sizes.
    let [before, flat, after] = [1_100_001, 4096, 1025].map(|count| vec![1; count]);
    let model = format!(
        "
        input x FP32[N,64]
        input at INT64[N,1]
        const square INT64 [64,64]
        const before FP32 {before:?}
        const flat FP32 {flat:?}
        const after FP32 {after:?}
        w = Reshape(flat, square)
        a = Gather(before, at)
        shifted = Add(x, a)
        product = MatMul(shifted, w)
        b = Gather(after, at)
        y = Add(product, b)
        output y FP32[N,64]"
    );
    let server = Server::start(&[("m", model)], "").await;
    assert_eq!(server.metric("model_crashes_total").await, 0.0);
    let reply = server.infer("m", &format!("x FP32 [{:?}]; at INT64 [[0]]", [1; 64])).await;
    assert_eq!(reply.output(), tensor(&format!("FP32 [{:?}]", [129; 64])));
}
