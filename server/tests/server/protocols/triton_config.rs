//! What Triton's clients see of a repository. The expected values follow the source of Triton and its ONNX backend.

use jitney_protocol::{InferRequest, RequestedOutput, pb::inference::*};
use serde_json::{Value, json};

use crate::support::*;

const IMAGE: &str = "
    input x FP32[N,C,H,W]
    extra = Neg(x)
    y = ReduceSum(x) keepdims=0 noop_with_empty_axes=1
    output extra FP32[N,C,H,W]
    output y FP32[N,C,H,W]";
const FIXED: &str = "input x FP32[1,2]\n y = Neg(x)\n output y FP32[1,2]";
const PER_ROW: &str = "input x FP32[N]\n y = Neg(x)\n output y FP32[N]";
const SCALAR: &str = "input x FP32[]\n y = Neg(x)\n output y FP32[]";

/// Each model has a name, a graph and a `config.pbtxt`, which is left out if it is empty.
fn repository(models: &[(&str, &str, &str)]) -> Folder {
    let folder = Folder::empty();
    for (name, graph, config) in models {
        folder.write(&format!("repo/{name}/1/model.onnx"), onnx::compile(graph));
        if !config.is_empty() {
            folder.write(&format!("repo/{name}/config.pbtxt"), config);
        }
    }
    folder
}

/// As in `8: x[2] -> y[1]`: the batch size and `dims` of the configuration, and then the shapes of the metadata.
async fn shapes(server: &Server, model: &str) -> [String; 2] {
    let list = |tensors: &Value, key: &str| {
        let show = |it: &Value| format!("{}{}", it["name"].as_str().unwrap(), it[key]);
        tensors.as_array().unwrap().iter().map(show).collect::<Vec<_>>().join(" ")
    };
    let config = server.get(&format!("/v2/models/{model}/config")).await.json();
    let metadata = server.get(&format!("/v2/models/{model}")).await.json();
    let batch_size = &config["max_batch_size"];
    [
        format!("{batch_size}: {} -> {}", list(&config["input"], "dims"), list(&config["output"], "dims")),
        format!("{} -> {}", list(&metadata["inputs"], "shape"), list(&metadata["outputs"], "shape")),
    ]
}

#[tokio::test]
#[rustfmt::skip]
async fn shapes_are_the_files_or_else_completed_as_triton_does() {
    let both = |dims| format!("input {{ name: 'x' dims: {dims} }} output {{ name: 'y' dims: {dims} }}");
    let reversed = "max_batch_size: 4 input [{ name: 'b' dims: 2 }, { name: 'a' dims: 2 }] \
                    output [{ name: 'difference' dims: 2 }, { name: 'sum' dims: 2 }]";
    // The graph and its file; the config and the metadata; a request and its first output.
    let cases = [
        (DOUBLE, format!("max_batch_size: 8 {}", both("[2]")), ["8: x[2] -> y[2]", "x[-1,2] -> y[-1,2]"], "x FP32 [[1, 2]]", "FP32 [[2, 4]]"),
        (DOUBLE, both("[-1, 2]"), ["0: x[-1,2] -> y[-1,2]", "x[-1,2] -> y[-1,2]"], "x FP32 [[1, 2]]", "FP32 [[2, 4]]"),
        (DOUBLE, "max_batch_size: 0".into(), ["0: x[-1,-1] -> y[-1,-1]", "x[-1,-1] -> y[-1,-1]"], "x FP32 [[1]]", "FP32 [[2]]"),
        (DOUBLE, "input { name: 'x' dims: 1 }".into(), ["32: x[1] -> y[-1]", "x[-1,1] -> y[-1,-1]"], "x FP32 [[1]]", "FP32 [[2]]"),
        (FIXED, format!("max_batch_size: 0 {}", both("[1, 2]")), ["0: x[1,2] -> y[1,2]", "x[1,2] -> y[1,2]"], "x FP32 [[1, 2]]", "FP32 [[-1, -2]]"),
        (FIXED, "max_batch_size: 0".into(), ["0: x[1,2] -> y[1,2]", "x[1,2] -> y[1,2]"], "x FP32 [[1, 2]]", "FP32 [[-1, -2]]"),
        (SCALAR, both("[1]"), ["0: x[1] -> y[1]", "x[1] -> y[1]"], "x FP32 [3]", "FP32 [-3]"),
        (SCALAR, both("[1, 1]"), ["0: x[1,1] -> y[1,1]", "x[1,1] -> y[1,1]"], "x FP32 [[3]]", "FP32 [[-3]]"),
        (SCALAR, String::new(), ["0: x[1] -> y[1]", "x[1] -> y[1]"], "x FP32 [3]", "FP32 [-3]"),
        (PER_ROW, String::new(), ["32: x[1] -> y[1]", "x[-1,1] -> y[-1,1]"], "x FP32 [[3], [4]]", "FP32 [[-3], [-4]]"),
        (PER_ROW, both("[-1]"), ["0: x[-1] -> y[-1]", "x[-1] -> y[-1]"], "x FP32 [3, 4]", "FP32 [-3, -4]"),
        (ARITHMETIC, reversed.into(), ["4: b[2] a[2] -> difference[2] sum[2]", "b[-1,2] a[-1,2] -> difference[-1,2] sum[-1,2]"], "a INT32 [[5, 5]]; b INT32 [[1, 2]]", "INT32 [[4, 3]]"),
    ];
    let names: Vec<_> = (0..cases.len()).map(|at| format!("m{at}")).collect();
    let models: Vec<_> = names.iter().zip(&cases).map(|(name, case)| (&**name, case.0, &*case.1)).collect();
    let server = repository(&models).start("serve --model-repository repo").await;
    for (name, (_, file, expected, inputs, output)) in names.iter().zip(&cases) {
        assert_eq!(shapes(&server, name).await, *expected, "{name}: {file}");
        assert_eq!(server.infer(name, inputs).await.output(), tensor(output), "{name}");
        assert_eq!(server.infer_grpc(name, &request(inputs)).await.unwrap().0, tensor(output), "{name}");
        let example = server.get(&format!("/v2/models/{name}/example")).await.text();
        assert_eq!(server.post(&format!("/v2/models/{name}/infer"), example).await.status, 200, "{name}");
    }
    server.infer("m0", "x FP32 [[1, 2, 3]]").await.assert_error(400, "must have shape [-1, 2]");
    for name in ["m4", "m5"] {
        assert_contains(server.verdict(name), "the probe found that rows do not affect each other");
        server.infer(name, "x FP32 [[1, 2], [3, 4]]").await.assert_error(400, "must have shape [1, 2]");
    }
    assert_eq!(server.get("/v2/models/m9/config").await.json()["output"][0]["reshape"], json!({ "shape": [] }));
}

#[tokio::test]
async fn a_caller_that_uses_the_models_own_rank_is_answered_in_it() {
    let server = Server::start(&[("scalar", SCALAR), ("rows", PER_ROW)], "").await;
    assert_eq!(shapes(&server, "scalar").await, ["0: x[1] -> y[1]", "x[1] -> y[1]"]);
    assert_eq!(shapes(&server, "rows").await, ["32: x[1] -> y[1]", "x[-1] -> y[-1]"]);
    for (model, input, output) in [
        ("scalar", "3", "-3"),
        ("scalar", "[3]", "[-3]"),
        ("rows", "[3]", "[-3]"),
        ("rows", "[[3]]", "[[-3]]"),
    ] {
        let reply = server.infer(model, &format!("x FP32 {input}")).await;
        assert_eq!(reply.output(), tensor(&format!("FP32 {output}")));
    }
    let tf_serving = server.post("/v1/models/scalar:predict", r#"{"inputs": 3}"#).await;
    assert_eq!(tf_serving.json(), json!({ "outputs": -3.0 }));
}

#[tokio::test]
async fn the_configuration_has_every_field_of_the_file_and_tritons_defaults() {
    let file = "max_batch_size: 8 version_policy { all {} } instance_group { count: 2 kind: KIND_CPU }
        input { name: 'x' data_type: TYPE_FP32 format: FORMAT_NCHW dims: [1, 2, 2] }
        output { name: 'y' data_type: TYPE_FP32 dims: [1, 2, 2] label_filename: 'labels.txt' }
        parameters { key: 'owner' value { string_value: 'search' } }";
    let folder = repository(&[("m", IMAGE, file), ("bare", DOUBLE, "")]);
    folder.write("repo/m/labels.txt", "a\nb\n\nd\n");
    let server = folder.start("serve repo --backend-config=onnxruntime,default-max-batch-size=5").await;
    let listed = json!({
        "/platform": "onnxruntime_onnx", "/backend": "onnxruntime", "/default_model_filename": "model.onnx",
        "/version_policy": { "all": {} }, "/max_batch_size": 8, "/dynamic_batching": null, "/batch_input": [],
        "/input/0/format": "FORMAT_NCHW", "/input/0/dims": [1, 2, 2], "/input/0/optional": false,
        "/output/0/label_filename": "labels.txt", "/output/1": null, "/parameters/owner/string_value": "search",
        "/instance_group/0/name": "m_0", "/instance_group/0/count": 2, "/instance_group/0/gpus": [],
    });
    let completed = json!({
        "/version_policy": { "latest": { "num_versions": 1 } }, "/max_batch_size": 5, "/parameters": {},
        "/dynamic_batching/preferred_batch_size": [5], "/input/0/format": "FORMAT_NONE",
        "/instance_group/0/name": "bare", "/instance_group/0/kind": "KIND_CPU",
    });
    for (model, fields) in [("m", listed), ("bare", completed)] {
        let config = server.get(&format!("/v2/models/{model}/config")).await.json();
        for (field, expected) in fields.as_object().unwrap() {
            assert_eq!(config.pointer(field).unwrap_or(&Value::Null), expected, "{model}{field}");
        }
    }
    let call = server.call("ModelConfig", ModelConfigRequest { name: "m".into(), version: String::new() });
    let ModelConfigResponse { config } = call.await.unwrap().into_inner();
    assert_eq!(config.unwrap().input[0].format(), model_input::Format::Nchw);

    let image = request("x FP32 [[[[1, 2], [4, 3]]]]");
    let names =
        server.infer_request("m", &image, false).await.response().outputs.into_iter().map(|it| it.name);
    assert_eq!(names.collect::<Vec<_>>(), ["y"], "an output that is not listed comes only by name");
    let outputs = [("y", 2), ("extra", 0)].map(|(name, classes)| RequestedOutput {
        name: name.into(),
        binary: None,
        classification: std::num::NonZero::new(classes),
    });
    let reply = server.infer_request("m", &InferRequest { outputs: outputs.into(), ..image }, false).await;
    assert_eq!(reply.output(), tensor(r#"BYTES [["4.000000:2", "3.000000:3:d"]]"#));
}

#[tokio::test]
async fn without_a_batch_size_classification_ranks_the_whole_tensor() {
    let server = repository(&[("m", DOUBLE, "max_batch_size: 0")]).start("serve repo").await;
    let outputs = vec![RequestedOutput { name: "y".into(), binary: None, classification: 1.try_into().ok() }];
    let reply =
        server.infer_request("m", &InferRequest { outputs, ..request("x FP32 [[1, 3]]") }, false).await;
    assert_eq!(reply.output(), tensor(r#"BYTES ["6.000000:1"]"#));
}

#[tokio::test]
async fn instance_groups_that_triton_runs_on_the_cpu_need_no_gpu() {
    let groups = ["gpus: [97]", "kind: KIND_CPU", "kind: KIND_CPU gpus: [0]", "kind: KIND_MODEL"];
    for (variable, group) in
        ["", "JITNEY_DEVICE=cuda:0"].into_iter().flat_map(|it| groups.map(|group| (it, group)))
    {
        let folder = repository(&[("m", DOUBLE, &format!("instance_group {{ {group} }}"))]);
        let server = folder.start(&format!("{variable} serve repo")).await;
        assert_eq!(
            server.infer("m", "x FP32 [[1]]").await.output(),
            tensor("FP32 [[2]]"),
            "{variable} {group}"
        );
    }
}

#[tokio::test]
async fn flags_that_switch_an_api_off_close_it() {
    // Whether REST, gRPC and the metrics answer.
    let cases = [
        ("--allow-http=true --allow-grpc 1 --allow-metrics", [true, true, true]),
        ("--allow-http=false", [false, true, false]),
        ("--allow-http false --grpc-port 0", [false, true, false]),
        ("--rest_api_port=0", [false, true, false]),
        ("--allow-grpc=off --grpc-port 0", [true, false, true]),
        ("--allow-metrics=0 --metrics-port 0", [true, true, false]),
    ];
    for (flags, expected) in cases {
        let server = Server::start(&[("m", DOUBLE)], flags).await;
        let found = [
            server.infer("m", "x FP32 [[1]]").await.status == 200,
            server.infer_grpc("m", &request("x FP32 [[1]]")).await.is_ok(),
            server.get("/metrics").await.status == 200,
        ];
        assert_eq!((found, server.banner.contains("also at")), (expected, false), "{flags}");
    }
}

#[tokio::test]
async fn flags_that_make_start_up_strict_are_honoured() {
    let folder = repository(&[("good", DOUBLE, "max_batch_size: 2"), ("bare", DOUBLE, "")]);
    for (flags, expected) in [
        ("--exit-on-error=true --strict-model-config=true", "repo/bare: it has no config.pbtxt"),
        ("--exit-on-error --disable-auto-complete-config", "repo/bare: it has no config.pbtxt"),
        ("--allow-http=false --allow-grpc=false", "both REST and gRPC are switched off"),
    ] {
        assert_contains(&folder.failure(&format!("serve repo {flags}")).await, expected);
    }
    let server = folder.start("serve repo --exit-on-error=false --strict-model-config=true").await;
    assert_eq!(server.index().await, "bare/ UNAVAILABLE, good/1 READY");
}

#[tokio::test]
async fn a_request_that_is_part_of_a_sequence_is_refused() {
    use infer_parameter::ParameterChoice::*;
    let server = Server::start(&[("m", DOUBLE)], "").await;
    let cases = [
        ("sequence_id", "7", Int64Param(7), false),
        ("sequence_id", "\"a\"", StringParam("a".into()), false),
        ("sequence_start", "true", BoolParam(true), false),
        ("sequence_id", "0", Int64Param(0), true),
        ("sequence_end", "false", BoolParam(false), true),
    ];
    for (name, json, value, is_served) in cases {
        let input = r#"{"name":"x","datatype":"FP32","shape":[1,1],"data":[1]}"#;
        let body = format!(r#"{{"parameters":{{"{name}":{json}}},"inputs":[{input}]}}"#);
        let rest = server.post("/v2/models/m/infer", body).await;
        let mut message = jitney_protocol::oip::grpc::encode_request("m", &request("x FP32 [[1]]"));
        message.parameters.insert(name.into(), InferParameter { parameter_choice: Some(value) });
        let grpc = server.call::<_, ModelInferResponse>("ModelInfer", message).await;
        assert_eq!((rest.status == 200, grpc.is_ok()), (is_served, is_served), "{name} = {json}");
        assert_eq!(rest.text().contains("keeps no state"), !is_served);
    }
}
