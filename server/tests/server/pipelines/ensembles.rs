//! Triton's ensembles, as their files are.

use serde_json::json;

use crate::support::{python::*, *};

const ENSEMBLE: &str = r#"
platform: "ensemble"
max_batch_size: 8
input [ { name: "IN" data_type: TYPE_INT64 dims: [ 1 ] } ]
output [ { name: "OUT" data_type: TYPE_INT64 dims: [ 1 ] } ]
ensemble_scheduling {
  step [
    { model_name: "a" model_version: -1 input_map { key: "x" value: "IN" } output_map { key: "y" value: "mid" } },
    { model_name: "b" model_version: 3 input_map { key: "x" value: "mid" } output_map { key: "y" value: "OUT" } }
  ]
}"#;

fn repository() -> Folder {
    let folder = Folder::with_versions(&[("a", &[2]), ("b", &[3]), ("other", &[1])]);
    folder.write("repo/e/config.pbtxt", ENSEMBLE);
    folder
}

#[tokio::test]
async fn it_serves_with_an_empty_version_folder_or_none() {
    let folder = repository();
    folder.write("repo/f/config.pbtxt", ENSEMBLE);
    std::fs::create_dir(folder.path("repo/f/7")).unwrap();
    let server = folder.start("serve --model-repository=repo").await;
    assert_eq!(server.index().await, "a/2 READY, b/3 READY, e/1 READY, f/7 READY, other/1 READY");
    for name in ["e", "f"] {
        server.check_together(name, &[("IN INT64 [[1], [2]]", "INT64 [[6], [12]]", 2)]).await;
    }
    let config = server.get("/v2/models/e/config").await.json();
    assert_eq!([&config["platform"], &config["max_batch_size"]], [&json!("ensemble"), &json!(8)]);
    assert_eq!(config["ensemble_scheduling"]["step"][1]["model_version"], 3);
    assert_eq!(server.log().matches("WARN").count(), 0, "{}", server.log());
}

#[tokio::test]
async fn loading_it_loads_its_steps_and_unloading_it_leaves_them() {
    let loaded = "a/2 READY, b/3 READY, e/1 READY, other/ UNAVAILABLE";
    let explicit = "serve --model-repository=repo --model-control-mode=explicit";
    let server = repository().start(&format!("{explicit} --load-model=e")).await;
    assert_eq!(server.index().await, loaded);

    let server = repository().start(explicit).await;
    let call = |path: &str| server.post(&format!("/v2/repository/models/{path}"), "");
    assert_eq!(call("e/load").await.status, 200);
    assert_eq!(server.index().await, loaded);
    assert_eq!(call("a/unload").await.status, 200);
    assert_eq!(server.factor("e").await, Err(503));
    assert_eq!((call("e/load").await.status.as_u16(), server.factor("e").await), (200, Ok(6)));
    assert_eq!(call("e/unload").await.status, 200);
    assert_eq!((server.factor("e").await, server.factor("a").await), (Err(404), Ok(2)));
}

#[tokio::test]
async fn shapes_labels_and_optional_inputs_follow_tritons_rules() {
    let folder = Folder::empty();
    let shift =
        "input x FP32[N,3]\n input by FP32[1]\n const by FP32 [0]\n y = Add(x, by)\n output y FP32[N,3]";
    folder.write("repo/shift/1/model.onnx", onnx::compile(shift));
    folder.write("repo/shift/config.pbtxt", r#"output { name: "y" dims: [3] label_filename: "labels" }"#);
    folder.write("repo/shift/labels", "cat\ndog\nemu\n");
    folder.write(
        "repo/top/1/model.onnx",
        onnx::compile("input x FP32[N,3]\n y = ArgMax(x) axis=1 keepdims=0\n output y INT64[N]"),
    );
    let unbatched = r#"
        platform: "ensemble"
        input { name: "IN" data_type: TYPE_FP32 dims: [3, 1] reshape { shape: [3] } }
        input { name: "BY" data_type: TYPE_FP32 dims: [1] optional: true }
        output { name: "SCORES" data_type: TYPE_FP32 dims: [3] }
        output { name: "TOP" data_type: TYPE_INT64 dims: [1, 1] }
        ensemble_scheduling {
          step { model_name: "shift" model_version: -1
                 input_map [{ key: "x" value: "IN" }, { key: "by" value: "BY" }] output_map { key: "y" value: "SCORES" } }
          step { model_name: "top" model_version: -1
                 input_map { key: "x" value: "SCORES" } output_map { key: "y" value: "TOP" } }
        }"#;
    folder.write("repo/e/config.pbtxt", unbatched);
    let server = folder.start("serve --model-repository=repo").await;
    server.check_together("e", &[("IN FP32 [[1], [5], [2]]", "FP32 [1, 5, 2]; INT64 [[1]]", 1)]).await;
    server
        .check_together("e", &[("IN FP32 [[1], [0], [2]]; BY FP32 [1]", "FP32 [2, 1, 3]; INT64 [[2]]", 1)])
        .await;
    server.infer("e", "BY FP32 [1]").await.assert_error(400, "missing input `IN`");
    let body = json!({
        "inputs": [{ "name": "IN", "datatype": "FP32", "shape": [3, 1], "data": [1, 5, 2] }],
        "outputs": [{ "name": "SCORES", "parameters": { "classification": 1 } }],
    });
    assert_contains(&server.post("/v2/models/e/infer", body.to_string()).await.text(), ":1:dog\"");
}

/// An ensemble that has the `dims` for its input and output, and puts its `models` in a row.
fn chain(max_batch_size: usize, dims: [&str; 2], models: &[&str]) -> String {
    let step = |(at, model): (usize, &&str)| {
        format!(
            "step {{ model_name: '{model}' model_version: -1 input_map {{ key: 'x' value: 't{at}' }} output_map {{ key: 'y' value: 't{}' }} }}",
            at + 1
        )
    };
    let (steps, last): (String, _) = (models.iter().enumerate().map(step).collect(), models.len());
    format!(
        "platform: 'ensemble' max_batch_size: {max_batch_size} ensemble_scheduling {{ {steps} }}
         input {{ name: 't0' data_type: TYPE_INT64 dims: {} }} output {{ name: 't{last}' data_type: TYPE_INT64 dims: {} }}",
        dims[0], dims[1]
    )
}

#[tokio::test]
async fn rows_stay_rows_and_only_an_axis_that_is_missing_is_added() {
    let folder = Folder::empty();
    folder.write(
        "repo/negate/1/model.onnx",
        onnx::compile("input x INT64[N]\n y = Neg(x)\n output y INT64[N]"),
    );
    let top = "input x INT64[N,L]\n y = ArgMax(x) axis=1 keepdims=1\n output y INT64[N,1]";
    folder.write("repo/top/1/model.onnx", onnx::compile(top));
    let unbatched = TRITON_INTEGERS.replace("max_batch_size: 4", "").replace("dims: 1", "dims: -1");
    let adds_an_axis = "
        def execute(self, requests):
            return [reply(x_of(it)[None]) for it in requests]";
    folder.write_triton("wrap", &unbatched, adds_an_axis);

    let cases = [
        (chain(8, ["-1", "-1"], &["negate"]), "[[5], [3]]", "[[-5], [-3]]"),
        (chain(8, ["1", "1"], &["negate", "top"]), "[[5], [3]]", "[[0], [0]]"),
        (chain(0, ["-1", "[-1, 1]"], &["wrap", "top"]), "[3, 5]", "[[1]]"),
    ];
    for (at, (config, ..)) in cases.iter().enumerate() {
        folder.write(&format!("repo/e{at}/config.pbtxt"), config);
    }
    let server = folder.serve_python("--model-repository=repo --num-batch-threads 1").await;
    for (at, (_, input, output)) in cases.iter().enumerate() {
        let reply = server.infer(&format!("e{at}"), &format!("t0 INT64 {input}")).await;
        assert_eq!(reply.output(), tensor(&format!("INT64 {output}")), "case {at}");
    }
}

#[tokio::test]
async fn a_mistake_fails_only_its_ensemble() {
    let cases = [
        ("platform: \"ensemble\"", "", "needs `platform: \"ensemble\"`"),
        ("max_batch_size: 8", "instance_group { count: 2 }", "move `instance_group` to its steps' own files"),
        (
            "model_version: -1",
            "",
            "asks for version 0, but its `version_policy` serves [2]; write `model_version: -1`",
        ),
        ("model_name: \"a\"", "", "each `step` needs a `model_name`"),
        ("input_map { key: \"x\" value: \"mid\" }", "", "its `input_map` leaves out the model's input `x`"),
        ("key: \"x\" value: \"IN\"", "key: \"IN\" value: \"x\"", "`input_map` has the model's name first"),
        (
            "key: \"x\" value: \"mid\"",
            "key: \"x\" value: \"typo\"",
            "takes `typo`, which is no input, and no step makes it",
        ),
        ("name: \"IN\"", "name: \"INPUT\"", "no step takes the input `INPUT`"),
        ("name: \"OUT\"", "name: \"OUTPUT\"", "no step makes the output `OUTPUT`"),
        (
            "\"IN\" data_type: TYPE_INT64",
            "\"IN\" data_type: TYPE_INT32",
            "but the input is `IN` (INT32 [-1, 1])",
        ),
        (
            "dims: [ 1 ] } ]\nens",
            "dims: [ 2 ] } ]\nens",
            "the output is `OUT` (INT64 [-1, 2]), but step 2 (`b`) gives",
        ),
    ];
    let folder = repository();
    for (at, (right, wrong, _)) in cases.iter().enumerate() {
        folder.write(&format!("repo/m{at:02}/config.pbtxt"), ENSEMBLE.replace(right, wrong));
    }
    let server = folder.start("serve repo").await;
    assert_eq!(server.factor("e").await, Ok(6));
    for (at, (.., expected)) in cases.iter().enumerate() {
        let reply = server.infer(&format!("m{at:02}"), "IN INT64 [[1]]").await;
        reply.assert_error(503, expected);
        reply.assert_error(503, "config.pbtxt, line ");
    }
}
