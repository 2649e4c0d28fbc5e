//! The files and flags of Triton's and TF Serving's users, as they are.

use serde_json::json;

use crate::support::*;

const CLASSIFIER: &str = "input x FP32[N,4]\n input k INT64[N]\n y = Relu(x)\n j = Neg(k)\n output y FP32[N,4]\n output j INT64[N]";
const CONFIG: &str = r#"# A comment.
name: "m"
platform: "onnxruntime_onnx"
max_batch_size: 6

input [
  { name: "x", data_type: TYPE_FP32, dims: [ 2, 2 ], reshape: { shape: [ 4 ] } },
  { name: "k" data_type: TYPE_INT64 dims: 1 reshape { shape: [ ] } }
]
output { name: "y" data_type: TYPE_FP32 dims: [ 4 ] label_filename: "labels.txt" }
output { name: "j" data_type: TYPE_INT64 dims: [ 1 ] reshape { } }
instance_group [ { count: 2, kind: KIND_CPU }, { kind: KIND_CPU } ]
dynamic_batching { preferred_batch_size: [ 4 ] max_queue_delay_microseconds: 100 }
"#;

#[tokio::test]
async fn a_config_pbtxt_gives_shapes_labels_and_a_pool_however_it_was_saved() {
    for save in [str::to_owned, |text: &str| format!("\u{feff}{}\r\n\r\n", text.replace('\n', "\r\n"))] {
        let folder = Folder::with_models(&[("repo/m/1/model.onnx/model", CLASSIFIER)]);
        folder.write("repo/m/config.pbtxt", save(CONFIG));
        folder.write("repo/m/labels.txt", save("cat\n\ndog\nbird\n"));
        let server = folder.start("serve --model-repository repo --http-port 0 --log-verbose=1").await;
        assert_contains(&server.banner, "up to 6 rows on 3 workers, waiting up to 100µs");
        assert_contains(&server.log(), "config.pbtxt, line 13: `preferred_batch_size` has no effect");
        assert_eq!(server.metric("workers shared_name=m").await, 3.0);
        assert_eq!(server.get("/v2/models/m/config").await.json()["input"][0]["dims"], json!([2, 2]));

        let inputs = "x FP32 [[[1, 2], [9, 3]]]; k INT64 [[5]]";
        assert_eq!(server.infer("m", inputs).await.response().outputs[1].tensor, tensor("INT64 [[-5]]"));
        server.infer("m", "x FP32 [[1, 2, 9, 3]]; k INT64 [[5]]").await.assert_error(400, "shape [-1, 2, 2]");
        let mut body = server.get("/v2/models/m/example").await.json();
        body["inputs"][0]["data"] =
            json!(vec![[1, 2, 9, 3]; body["inputs"][0]["shape"][0].as_u64().unwrap() as usize]);
        body["outputs"] = json!([{ "name": "y", "parameters": { "classification": 1 } }]);
        assert_contains(&server.post("/v2/models/m/infer", body.to_string()).await.text(), ":2:dog\"");
    }
}

#[tokio::test]
async fn what_would_change_answers_fails_its_model_with_a_line_and_a_reason() {
    let cases = [
        ("backend: \"pytorch\"", "Jitney runs ONNX files and Python"),
        ("ensemble_scheduling { step { model_name: \"a\" } }", "needs `platform: \"ensemble\"`"),
        ("sequence_batching { oldest { max_candidate_sequences: 4 } }", "keeps no state"),
        ("input { name: \"x\" allow_ragged_batch: true }", "ragged"),
        ("input { name: \"z\" }", "unknown input `z`"),
        ("input { name: \"x\" data_type: TYPE_FP16 }", "its `data_type` here is FP16"),
        ("input { name: \"x\" dims: [2, 2] }", "add a `reshape`"),
        ("input { name: \"x\" dims: [3] reshape { shape: [4] } }", "cannot be reshaped"),
        ("output { name: \"y\" label_filename: \"../../secret\" }", "a file in the model's folder"),
        ("default_model_filename: \"/etc/passwd\"", "a file in the model's folder"),
        ("dynamic_batching {", "expected"),
    ];
    let folder = Folder::empty();
    for (at, (field, _)) in cases.iter().enumerate() {
        folder.write(&format!("repo/m{at:02}/1/model.onnx"), onnx::compile(CLASSIFIER));
        folder.write(
            &format!("repo/m{at:02}/config.pbtxt"),
            format!("# backend, x\nmax_batch_size: 8\n{field}\n"),
        );
    }
    let output = folder.jitney("serve repo --check").output().await.unwrap();
    let report = String::from_utf8(output.stdout).unwrap();
    assert_eq!((output.status.code(), report.lines().count()), (Some(1), cases.len()), "{report}");
    for (line, (_, reason)) in report.lines().zip(cases) {
        assert_contains(line, "config.pbtxt, line 3: ");
        assert_contains(line, reason);
    }
}

#[tokio::test]
async fn tf_servings_flags_and_three_files_work_as_they_are() {
    let folder = Folder::with_versions(&[("a", &[1, 2, 3])]);
    folder.write("repo/saved/1/saved_model.pb", "");
    let models = r#"model_config_list {
        config { name: 'a' base_path: 'repo/a' model_platform: 'tensorflow'
                 model_version_policy { specific { versions: 1 versions: 2 } }
                 version_labels { key: 'stable' value: 1 } }
        config { name: "saved", base_path: "repo/saved", model_platform: "tensorflow" }
    }"#;
    folder.write("models.config", models);
    folder.write("batching.config", "max_batch_size { value: 8 }\r\nnum_batch_threads { value: 3 }\r\nallowed_batch_sizes: 4\r\nallowed_batch_sizes: 8");
    folder.write("monitoring.config", "prometheus_config { enable: true }");
    let flags = "--enable_batching --model_config_file=models.config --batching_parameters_file=batching.config --monitoring_config_file=monitoring.config";
    let server = folder.start(&format!("serve {flags}")).await;
    assert_eq!(server.index().await, "a/2 READY, a/1 READY, saved/1 UNAVAILABLE");
    assert_contains(&server.banner, "only a SavedModel; convert it");
    assert_eq!((server.factor("a").await, server.factor("a/labels/stable").await), (Ok(2), Ok(1)));
    assert_eq!((server.metric("workers").await, server.metric("padding_rows_total").await), (3.0, 6.0));
    assert_contains(&server.get("/monitoring/prometheus/metrics").await.text(), "jitney_requests_total");

    server.folder.write("batching.config", "\nmax_batch_size { value: -1 }");
    assert_contains(
        &server.folder.failure(&format!("serve {flags}")).await,
        "batching.config, line 2: `max_batch_size` must be",
    );
    let server =
        Folder::with_versions(&[("a", &[5])]).start("serve --model_name=b --model_base_path=repo/a").await;
    assert_eq!(server.factor("b").await, Ok(5));
}

#[tokio::test]
async fn an_empty_model_list_serves_nothing_but_a_blank_file_unloads_nothing() {
    let folder = Folder::with_versions(&[("a", &[1])]);
    folder.write("models.config", "model_config_list {}");
    let server = folder.start("serve --model_config_file=models.config").await;
    assert_eq!(
        (server.index().await.as_str(), server.get("/v2/health/ready").await.status.as_u16()),
        ("", 200)
    );
    let reread = async |text: &str| {
        server.folder.write("models.config", text);
        server.signal("HUP").await;
    };
    reread("model_config_list { config { name: 'a' base_path: 'repo/a' } }").await;
    server.wait_for_index("a/1 READY").await;
    reread("").await;
    server.wait_for_log("nothing was changed: models.config: it has no `model_config_list`").await;
    assert_eq!(server.factor("a").await, Ok(1));
    reread("model_config_list {}").await;
    server.wait_for_index("").await;
}
