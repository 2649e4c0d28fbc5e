//! Ordinary files of every kind are served with no configuration, and batched where that is safe.

use serde_json::json;

use crate::support::*;

/// A batch leaves when it has two rows, so a model that should merge and does not fails on its batch size.
async fn in_pairs(models: &[(&str, &str)]) -> Server {
    Server::start(models, &format!("--max-execution-batch-size 2 {WAIT_FOREVER}")).await
}

#[tokio::test]
async fn a_fixed_batch_size_is_freed_where_the_answers_hold() {
    let one =
        "input x FP32[1,1,2]\n const to INT64 [1,2]\n y = Reshape(x, to) allowzero=1\n output y FP32[1,2]";
    let sixteen = "input x FP32[16,2]\n input k FP32[2]\n y = Mul(x, k)\n output y FP32[16,2]";
    let mixing = "input x FP32[2,1]\n const axis INT64 0\n y = CumSum(x, axis)\n output y FP32[2,1]";
    let baked_in = "input x FP32[2,1]\n const bias FP32 [[10],[20]]\n y = Add(x, bias)\n output y FP32[2,1]";
    let server =
        in_pairs(&[("one", one), ("sixteen", sixteen), ("mixing", mixing), ("baked_in", baked_in)]).await;

    server
        .check_together(
            "one",
            &[("x FP32 [[[1, 2]]]", "FP32 [[1, 2]]", 2), ("x FP32 [[[3, 4]]]", "FP32 [[3, 4]]", 2)],
        )
        .await;
    assert_eq!(server.get("/v2/models/one").await.json()["outputs"][0]["shape"], json!([-1, 2]));
    let cases = [
        ("x FP32 [[1, 2]]; k FP32 [2, 3]", "FP32 [[2, 6]]", 2),
        ("x FP32 [[3, 4]]; k FP32 [2, 3]", "FP32 [[6, 12]]", 2),
    ];
    server.check_together("sixteen", &cases).await;

    for (model, expected) in [("mixing", "FP32 [[1], [3]]"), ("baked_in", "FP32 [[11], [22]]")] {
        assert_contains(server.verdict(model), "alone on");
        assert_contains(server.verdict(model), "its batch size is fixed at 2");
        server.check_together(model, &[("x FP32 [[1], [2]]", expected, 1); 3]).await;
        server.infer(model, "x FP32 [[1]]").await.assert_error(400, "must have shape [2, 1]");
    }
}

#[tokio::test]
async fn outputs_are_cut_wherever_their_rows_are() {
    let model = "
        input x FP32[N,2]
        const anchors FP32 [7,8]
        constant = Identity(anchors)
        misdeclared = Neg(x)
        turned = Transpose(x)
        output constant FP32[2]
        output misdeclared FP32[1,2]
        output turned FP32[2,N]";
    let server = in_pairs(&[("m", model)]).await;
    let cases = [
        ("x FP32 [[1, 2]]", "FP32 [7, 8]; FP32 [[-1, -2]]; FP32 [[1], [2]]", 2),
        (
            "x FP32 [[3, 4], [5, 6], [7, 8]]",
            "FP32 [7, 8]; FP32 [[-3, -4], [-5, -6], [-7, -8]]; FP32 [[3, 5, 7], [4, 6, 8]]",
            2,
        ),
    ];
    server.check_together("m", &cases).await;
    let outputs = server.get("/v2/models/m").await.json()["outputs"].take();
    assert_eq!(
        [0, 1, 2].map(|at| outputs[at]["shape"].clone()),
        [json!([2]), json!([-1, 2]), json!([2, -1])]
    );

    let none = server
        .post("/v2/models/m/infer", r#"{"inputs":[{"name":"x","datatype":"FP32","shape":[0,2],"data":[]}]}"#);
    assert_eq!(none.await.output(), tensor("FP32 [7, 8]"));
}

#[tokio::test]
async fn inputs_without_rows_are_passed_whole_and_only_equal_ones_share_a_run() {
    let scalar = "input x FP32[N]\n input k FP32[]\n y = Mul(x, k)\n output y FP32[N]";
    let keys = "input x FP32[N,1]\n input keys FP32[M,1]\n t = Transpose(keys)\n y = MatMul(x, t)\n output y FP32[N,M]";
    let state = "input x FP32[T,batch]\n input h FP32[1,batch]\n y = Add(x, h)\n output y FP32[T,batch]";
    let broadcast = "input a FP32[A]\n input b FP32[B]\n y = Add(a, b)\n output y FP32[C]";
    let server =
        in_pairs(&[("scalar", scalar), ("keys", keys), ("state", state), ("broadcast", broadcast)]).await;
    let cases = [
        ("x FP32 [1]; k FP32 2", "FP32 [2]", 2),
        ("x FP32 [1]; k FP32 3", "FP32 [3]", 2),
        ("x FP32 [5]; k FP32 2", "FP32 [10]", 2),
        ("x FP32 [5]; k FP32 3", "FP32 [15]", 2),
    ];
    server.check_together("scalar", &cases).await;
    let with_keys = ["x FP32 [[1]]", "x FP32 [[2]]"].map(|x| format!("{x}; keys FP32 [[1], [2], [3]]"));
    server
        .check_together(
            "keys",
            &[(&with_keys[0], "FP32 [[1, 2, 3]]", 2), (&with_keys[1], "FP32 [[2, 4, 6]]", 2)],
        )
        .await;
    let cases = [
        ("x FP32 [[1], [2]]; h FP32 [[10]]", "FP32 [[11], [12]]", 2),
        ("x FP32 [[3], [4]]; h FP32 [[20]]", "FP32 [[23], [24]]", 2),
    ];
    server.check_together("state", &cases).await;
    server.check_together("broadcast", &[("a FP32 [1, 2, 3]; b FP32 [10]", "FP32 [11, 12, 13]", 3)]).await;
}

#[tokio::test]
async fn an_input_with_a_default_may_be_left_out_and_any_rank_may_be_sent_where_none_is_declared() {
    let default = "input x FP32[N]\n input k FP32[]\n const k FP32 2\n y = Mul(x, k)\n output y FP32[N]";
    let any_rank = "input x FP32[?]\n y = Hardmax(x) axis=-1\n output y FP32[?]";
    let server = in_pairs(&[("default", default), ("any_rank", any_rank)]).await;
    let cases = [
        ("x FP32 [1]", "FP32 [2]", 2),
        ("x FP32 [1]; k FP32 7", "FP32 [7]", 1),
        ("x FP32 [3]", "FP32 [6]", 2),
    ];
    server.check_together("default", &cases).await;
    let cases = [
        ("x FP32 [[1, 2]]", "FP32 [[0, 1]]", 2),
        ("x FP32 [[4, 3]]", "FP32 [[1, 0]]", 2),
        ("x FP32 [5]", "FP32 [1]", 1),
        ("x FP32 [6]", "FP32 [1]", 1),
    ];
    server.check_together("any_rank", &cases).await;
}

#[tokio::test]
async fn a_zipmap_becomes_a_matrix_with_its_classes_named() {
    let classifier = r#"
        input word BYTES[N,1]
        const scale FP32 [[0.25,-0.25]]
        const half FP32 0.5
        code = LabelEncoder(word) keys_strings=["purr","bark"] values_int64s=[1,-1] default_int64=0
        sign = Cast(code) to=FP32
        lean = Mul(sign, scale)
        scores = Add(lean, half)
        label = ArgMax(scores) axis=1 keepdims=0
        probability = ZipMap(scores) classlabels_strings=["cat","dog"]
        output label INT64[N]
        output_map probability _"#;
    let server = in_pairs(&[("m", classifier)]).await;
    let cases = [
        (r#"word BYTES [["purr"]]"#, "INT64 [0]; FP32 [[0.75, 0.25]]", 2),
        (r#"word BYTES [["bark"]]"#, "INT64 [1]; FP32 [[0.25, 0.75]]", 2),
    ];
    server.check_together("m", &cases).await;
    assert_eq!(
        server.get("/v2/models/m").await.json()["properties"]["classes.probability"],
        r#"["cat","dog"]"#
    );

    let top = jitney_protocol::RequestedOutput {
        name: "probability".into(),
        binary: None,
        classification: 1.try_into().ok(),
    };
    let request =
        jitney_protocol::InferRequest { outputs: vec![top], ..request(r#"word BYTES [["bark"], ["purr"]]"#) };
    assert_eq!(
        server.infer_request("m", &request, false).await.output(),
        tensor(r#"BYTES [["0.750000:1:dog"], ["0.750000:0:cat"]]"#)
    );
}

#[tokio::test]
async fn a_request_that_runs_alone_is_too_large_only_for_a_batch_size_that_was_set() {
    let audio = "input x FP32[16000]\n y = ReduceSum(x) keepdims=0\n output y FP32[]";
    let total = audio.replace("16000", "N");
    let ones = format!("x FP32 {:?}", [1; 16000]);
    let server = Server::start(&[("total", &total)], "").await;
    server.check_together("total", &[(&ones, "FP32 [16000]", 16000)]).await;

    let server = Server::start(&[("audio", audio), ("total", &total)], "--max-batch-size 1").await;
    server.check_together("audio", &[(&ones, "FP32 [16000]", 1), (&ones, "FP32 [16000]", 1)]).await;
    server.infer("total", "x FP32 [1, 2]").await.assert_error(413, "raise `max_batch_size`");
}

#[tokio::test]
async fn external_weights_are_found_also_for_a_graph_that_is_changed() {
    let folder = Folder::with_models(&[(
        "sub/m",
        "input x FP32[1,2]\n external w 2 m.data\n y = Mul(x, w)\n output y FP32[1,2]",
    )]);
    folder.write("sub/m.data", tensor("FP32 [2, 3]").bytes());
    let server = folder.start(&format!("serve sub/m.onnx --max-batch-size 2 {WAIT_FOREVER}")).await;
    server
        .check_together(
            "m",
            &[("x FP32 [[1, 1]]", "FP32 [[2, 3]]", 2), ("x FP32 [[2, 2]]", "FP32 [[4, 6]]", 2)],
        )
        .await;
}

#[tokio::test]
async fn inspect_prints_a_file_that_gives_the_same_settings() {
    let scaled = "input x FP32[N,L]\n input k FP32[]\n y = Mul(x, k)\n output y FP32[N,L]";
    let total = "input x FP32[N]\n input k FP32[]\n y = ReduceSum(x) keepdims=0\n output y FP32[]";
    let folder = Folder::with_models(&[("scaled", scaled), ("total", total)]);
    let inspect = async |arguments: &str| {
        let output = folder.jitney(&format!("inspect {arguments}")).output().await.unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    let given =
        "scaled.onnx total.onnx --captured-inputs k=inf --allowed-batch-sizes 2,8 --num-batch-threads 3";
    let text = inspect(given).await;
    for expected in
        ["scaled runs batches of up to 8 rows on 3 workers", "`x` (FP32 [-1, -1])", "merge_requests = false"]
    {
        assert_contains(&text, expected);
    }

    let reports = async |arguments: &str| -> Vec<serde_json::Value> {
        inspect(&format!("{arguments} --json"))
            .await
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    };
    folder.write("elsewhere/chosen.toml", inspect(&format!("{given} --toml")).await);
    let (chosen, again) = (reports(given).await, reports("--config elsewhere/chosen.toml").await);
    assert_eq!(chosen[1]["verdict"]["reason"], "its ReduceSum operator works across the rows");
    assert_eq!(again[0]["verdict"], chosen[0]["verdict"], "the probe still decides");
    assert_eq!([0, 1].map(|at| &again[at]["settings"]), [0, 1].map(|at| &chosen[at]["settings"]));
}
