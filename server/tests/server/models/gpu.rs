//! What can be shown of GPUs without one, with a stand-in driver. `tools/run gpu` runs on a real one.

use crate::support::*;

/// Has as many GPUs as the variable `GPUS` says.
const DRIVER: &str = r#"
    #include <stdlib.h>
    #include <string.h>
    int cuInit(unsigned flags) { return atoi(getenv("GPUS")) ? 0 : 100; }
    int cuDeviceGetCount(int *count) { *count = atoi(getenv("GPUS")); return 0; }
    int cuDeviceGet(int *device, int number) { *device = number; return 0; }
    int cuDeviceGetName(char *name, int size, int device) { strncpy(name, "Stand-in", size); return 0; }"#;

#[tokio::test]
async fn a_missing_piece_stops_start_up_and_is_named() {
    let folder = Folder::with_versions(&[("m", &[1])]);
    folder.write("repo/m/config.pbtxt", "instance_group { kind: KIND_GPU gpus: [0, 2] }");
    folder.compile_library("driver/libcuda.so.1", DRIVER);
    folder.write("broken/libcuda.so.1", "");
    let driver =
        format!("LD_LIBRARY_PATH=$PWD/driver ORT_DYLIB_PATH={}", folder.cpu_runtime().await.display());
    let cases = [
        (
            "LD_LIBRARY_PATH=$PWD/broken serve --demo --device cuda:0".into(),
            "the NVIDIA driver does not load",
        ),
        (format!("{driver} GPUS=0 serve --demo --device CUDA"), "the NVIDIA driver finds no GPU"),
        (
            format!("{driver} GPUS=1 inspect --demo --device cuda:0,cuda:1"),
            "no cuda:1, only cuda:0 (Stand-in)",
        ),
        (format!("{driver} GPUS=2 serve repo"), "there is no cuda:2"),
        (
            format!("{driver} GPUS=1 serve --demo --device cuda:0"),
            "a CPU-only build; run `jitney runtime install --gpu`",
        ),
        ("serve --demo --device cpu,cuda:0".into(), "`device` must be cpu, cuda:N, or a list"),
        ("serve --demo --device cuda:0,cuda:1 --num-batch-threads 1".into(), "would get no worker"),
    ];
    for (command, expected) in cases {
        assert_contains(&folder.failure(&command).await, expected);
    }

    let report = folder.jitney(&format!("{driver} GPUS=1 runtime")).output().await.unwrap();
    let report = String::from_utf8(report.stdout).unwrap();
    assert_contains(
        &report,
        "found:   the NVIDIA driver has cuda:0 (Stand-in)\n  missing: this ONNX Runtime is",
    );
    assert_eq!(folder.start("serve repo --device cpu").await.factor("m").await, Ok(1));
}

#[tokio::test]
async fn few_shapes_are_warmed_up_and_change_no_answer() {
    let folder = Folder::empty().with_text_model("m", text::ENCODER, &[]);
    let server = folder.start("serve m/model.onnx --few-shapes --max-batch-size 6").await;
    assert_contains(server.verdict("m"), "batches are padded to [1, ");
    assert_contains(server.verdict("m"), " 512] tokens");
    assert_contains(&server.log(), "warming up");
    let vectors = server.embedded(serde_json::json!({ "input": ["a", "a b c", "b b"] })).await;
    assert_eq!(vectors, ["<>a", "<>abc", "<>bb"]);
    let reply = server.infer("m", "input_ids INT64 [[5]]; attention_mask INT64 [[1]]").await;
    assert_eq!(reply.output(), tensor("FP32 [[[0, 0, 0, 0, 0, 1]]]"));
}
