//! Triton's system shared memory. `tools/run triton` checks both transports with Triton's own clients.

#![cfg(target_os = "linux")]

use std::{fs, os::unix::fs::symlink, process::Command};

use jitney_protocol::pb::inference::{
    InferParameter, ModelInferRequest, ModelInferResponse, RegionRequest, RegionResponse,
    infer_parameter::ParameterChoice,
};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::support::*;

const SYSTEM: &str = "/v2/systemsharedmemory";

/// A file in the shared-memory folder, and its key.
fn shared_file(bytes: &[u8]) -> (NamedTempFile, String) {
    let file = tempfile::Builder::new().prefix("jitney-test-").tempfile_in("/dev/shm").unwrap();
    fs::write(&file, bytes).unwrap();
    let key = format!("/{}", file.path().file_name().unwrap().display());
    (file, key)
}

fn packed(numbers: &[i32]) -> Vec<u8> {
    numbers.iter().flat_map(|number| number.to_le_bytes()).collect()
}

fn register(name: &str, key: &str, offset: u64, byte_size: u64) -> (String, String) {
    let body = json!({ "key": key, "offset": offset, "byte_size": byte_size });
    (format!("{SYSTEM}/region/{name}/register"), body.to_string())
}

async fn must_register(server: &Server, name: &str, key: &str, offset: u64, byte_size: u64) {
    let (path, body) = register(name, key, offset, byte_size);
    let reply = server.post(&path, body).await;
    assert_eq!(reply.status, 200, "{reply:?}");
}

fn place(region: &str, offset: u64, byte_size: u64) -> Value {
    json!({ "shared_memory_region": region, "shared_memory_offset": offset, "shared_memory_byte_size": byte_size })
}

/// A request for `ARITHMETIC`, with these parameters for `a`, `sum` and `difference`.
fn arithmetic(a: Value, sum: Value, difference: Value) -> String {
    let inputs = json!([
        { "name": "a", "datatype": "INT32", "shape": [1, 2], "parameters": a },
        { "name": "b", "datatype": "INT32", "shape": [1, 2], "data": [1, 2] },
    ]);
    let outputs =
        json!([{ "name": "sum", "parameters": sum }, { "name": "difference", "parameters": difference }]);
    json!({ "inputs": inputs, "outputs": outputs }).to_string()
}

#[tokio::test]
async fn it_is_off_by_default_but_routine_calls_succeed() {
    let server = Server::start(&[("m", ARITHMETIC)], "").await;
    let (_file, key) = shared_file(&[0; 8]);
    let (path, body) = register("r", &key, 0, 8);
    server.post(&path, body).await.assert_error(501, "set `shared_memory`");
    let request = arithmetic(place("r", 0, 8), json!({}), json!({}));
    server.post("/v2/models/m/infer", request).await.assert_error(400, "set `shared_memory`");
    server.post("/v2/cudasharedmemory/region/r/register", "{}").await.assert_error(501, "CUDA shared memory");

    for kind in ["System", "Cuda"] {
        for region in ["", "/region/r"] {
            let path = format!("/v2/{}sharedmemory{region}", kind.to_lowercase());
            assert_eq!(server.get(&format!("{path}/status")).await.json(), json!([]));
            assert_eq!(server.post(&format!("{path}/unregister"), "").await.status, 200);
        }
        for verb in ["Status", "Unregister"] {
            let call = server
                .call::<_, RegionResponse>(&format!("{kind}SharedMemory{verb}"), RegionRequest::default());
            call.await.unwrap();
        }
    }
}

#[tokio::test]
async fn only_plain_files_in_the_folder_are_registered_and_only_so_many() {
    let folder = Folder::with_models(&[("m", ARITHMETIC)]);
    let outside = folder.write("outside", [0; 8]);
    let binary = folder.jitney("").as_std().get_program().to_owned();
    let mut command = folder.command("sh".as_ref(), "-c");
    command.arg(r#"ulimit -n 256 && exec "$0" serve m.onnx --allow-client-shm=true"#).arg(binary);
    let server = folder.start_command(command).await;

    let [plain, link, hard_link, linked, pipe] = [(); 5].map(|()| shared_file(&[0; 8]));
    for (file, _) in [&link, &hard_link, &pipe] {
        fs::remove_file(file).unwrap();
    }
    symlink(&outside, &link.0).unwrap();
    fs::hard_link(&linked.0, &hard_link.0).unwrap();
    assert!(Command::new("mkfifo").arg(pipe.0.path()).status().unwrap().success());
    must_register(&server, "taken", &plain.1, 2, 6).await;

    let (escape, missing) = (format!("/../..{}", outside.display()), format!("{}-missing", plain.1));
    let cases = [
        ("r", escape.as_str(), 0, 8, "no other slash"),
        ("r", outside.to_str().unwrap(), 0, 8, "no other slash"),
        ("r", "/..", 0, 0, "no other slash"),
        ("r", "", 0, 0, "no other slash"),
        ("r", &link.1, 0, 8, "a link or a special file"),
        ("r", &hard_link.1, 0, 8, "a link or a special file"),
        ("r", &pipe.1, 0, 0, "a link or a special file"),
        ("r", &missing, 0, 8, "cannot be opened"),
        ("r", &plain.1, 1, 8, "do not fit in 8 bytes"),
        ("r", &plain.1, u64::MAX, 2, "do not fit in 8 bytes"),
        ("taken", &plain.1, 0, 8, "in use"),
        (&"r".repeat(257), &plain.1, 0, 8, "1 to 256 bytes"),
    ];
    for (name, key, offset, byte_size, expected) in cases {
        let (path, body) = register(name, key, offset, byte_size);
        server.post(&path, body).await.assert_error(400, expected);
    }
    let only = json!([{ "name": "taken", "key": plain.1, "offset": 2, "byte_size": 6 }]);
    assert_eq!(server.get(&format!("{SYSTEM}/status")).await.json(), only);

    for number in 1..32 {
        must_register(&server, &number.to_string(), &plain.1, 0, 8).await;
    }
    let (path, body) = register("r", &plain.1, 0, 8);
    server.post(&path, &body).await.assert_error(400, "at most 32 regions");
    server.post(&format!("{SYSTEM}/region/7/unregister"), "").await;
    assert_eq!(server.post(&path, &body).await.status, 200);
    assert_eq!(server.get(&format!("{SYSTEM}/region/taken/status")).await.json(), only);
}

#[tokio::test]
async fn tensors_are_read_and_written_only_where_the_request_says() {
    let server = Server::start(&[("m", ARITHMETIC)], "--shared-memory --max-request-size 1MiB").await;
    let before = packed(&[-1, -1, 10, 20, -1, -1, -1, -1]);
    let (file, key) = shared_file(&before);
    must_register(&server, "r", &key, 4, 24).await;
    must_register(&server, "alias", &key, 0, 32).await;

    let (a, none) = (|| place("r", 4, 8), || json!({}));
    let with = |key: &str, value: Value| {
        let mut parameters = a();
        parameters[key] = value;
        parameters
    };
    let cases = [
        (place("nope", 0, 8), none(), none(), 400, "input `a`: no shared-memory region `nope`"),
        (place("r", 17, 8), none(), none(), 400, "do not fit in region `r`"),
        (place("r", u64::MAX, 8), none(), none(), 400, "do not fit in region `r`"),
        (place("r", 0, 12), none(), none(), 400, "needs 8 bytes, but got 12"),
        (place("r", 0, 2 << 20), none(), none(), 413, "max_request_size"),
        (with("shared_memory_offset", json!(-4)), none(), none(), 400, "a number of bytes"),
        (with("shared_memory_byte_size", json!(null)), none(), none(), 400, "needs both"),
        (with("binary_data_size", json!(0)), none(), none(), 400, "and data in the body"),
        (a(), with("classification", json!(1)), none(), 400, "and `classification`"),
        (a(), place("r", 20, 8), none(), 400, "output `sum`: 8 bytes at offset 20 do not fit"),
        (a(), place("r", 12, 8), place("r", 0, 4), 400, "output `difference`: it has 8 bytes"),
        (a(), place("r", 12, 8), place("alias", 20, 8), 400, "overlap"),
    ];
    for (a, sum, difference, status, expected) in cases {
        server
            .post("/v2/models/m/infer", arithmetic(a, sum, difference))
            .await
            .assert_error(status, expected);
        assert_eq!(fs::read(&file).unwrap(), before, "{expected}");
    }

    let reply = server.post("/v2/models/m/infer", arithmetic(a(), place("r", 12, 12), none())).await;
    let expected = json!([
        { "name": "sum", "datatype": "INT32", "shape": [1, 2] },
        { "name": "difference", "datatype": "INT32", "shape": [1, 2], "data": [9, 18] },
    ]);
    assert_eq!(reply.json()["outputs"], expected);
    assert_eq!(fs::read(&file).unwrap(), packed(&[-1, -1, 10, 20, 11, 22, -1, -1]));

    // Over gRPC, a shared input has no entry in the raw contents, and a shared output has an empty one.
    let parameters = |offset| {
        let choices = [
            ("shared_memory_region", ParameterChoice::StringParam("r".into())),
            ("shared_memory_offset", ParameterChoice::Int64Param(offset)),
            ("shared_memory_byte_size", ParameterChoice::Int64Param(8)),
        ];
        choices
            .map(|(key, choice)| (key.to_owned(), InferParameter { parameter_choice: Some(choice) }))
            .into()
    };
    let mut inline = request("a INT32 [[0, 0]]; b INT32 [[3, 4]]");
    inline.outputs = ["sum", "difference"]
        .map(|name| jitney_protocol::RequestedOutput { name: name.into(), ..Default::default() })
        .into();
    let mut message: ModelInferRequest = jitney_protocol::oip::grpc::encode_request("m", &inline);
    message.raw_input_contents.remove(0);
    (message.inputs[0].parameters, message.outputs[0].parameters) = (parameters(4), parameters(16));
    let reply: ModelInferResponse = server.call("ModelInfer", message.clone()).await.unwrap().into_inner();
    assert_eq!(reply.raw_output_contents, [packed(&[]), packed(&[7, 16])]);
    assert_eq!(fs::read(&file).unwrap(), packed(&[-1, -1, 10, 20, 11, 13, 24, -1]));
    message.inputs[0].parameters = parameters(-4);
    let refusal = server.call::<_, ModelInferResponse>("ModelInfer", message).await.unwrap_err();
    assert_contains(refusal.message(), "must not be negative");
}

#[tokio::test]
async fn a_region_may_be_truncated_or_unregistered_while_its_request_waits() {
    let flags = format!("--shared-memory --max-batch-size 3 {WAIT_FOREVER}");
    let server = Server::start(&[("m", ARITHMETIC)], &flags).await;
    let [truncated, unregistered] = [(); 2].map(|()| shared_file(&packed(&[10, 20, 0, 0])));
    let send =
        |name| server.post("/v2/models/m/infer", arithmetic(place(name, 0, 8), place(name, 8, 8), json!({})));
    must_register(&server, "truncated", &truncated.1, 0, 16).await;
    must_register(&server, "unregistered", &unregistered.1, 0, 16).await;
    let [first, second] = ["truncated", "unregistered"].map(|name| tokio::spawn(send(name)));
    server.wait_for("queued_rows model=m", 2.0).await;

    truncated.0.as_file().set_len(4).unwrap();
    assert_eq!(server.post(&format!("{SYSTEM}/region/unregistered/unregister"), "").await.status, 200);
    assert_eq!(
        server.infer("m", "a INT32 [[1, 2]]; b INT32 [[3, 4]]").await.output(),
        tensor("INT32 [[4, 6]]")
    );

    first.await.unwrap().assert_error(400, "output `sum`: region `truncated` has been truncated");
    assert_eq!(fs::read(&truncated.0).unwrap(), packed(&[10]));
    assert_eq!(second.await.unwrap().status, 200);
    assert_eq!(fs::read(&unregistered.0).unwrap(), packed(&[10, 20, 11, 22]));
    send("truncated").await.assert_error(400, "input `a`: region `truncated` has been truncated");
    send("unregistered").await.assert_error(400, "no shared-memory region");
}

#[tokio::test]
async fn shared_inputs_count_against_the_memory_budget() {
    let flags = format!("--shared-memory --memory-budget 8MiB --max-batch-size 8 {WAIT_FOREVER}");
    let server = Server::start(&[("m", DOUBLE)], &flags).await;
    let size: u64 = 2_500_000;
    let (file, key) = shared_file(&[]);
    file.as_file().set_len(size).unwrap();
    must_register(&server, "r", &key, 0, size).await;
    let input =
        json!({ "name": "x", "datatype": "FP32", "shape": [1, size / 4], "parameters": place("r", 0, size) });
    let send = || server.post("/v2/models/m/infer", json!({ "inputs": [input] }).to_string());
    let _waiting = [tokio::spawn(send()), tokio::spawn(send())];
    server.wait_for("queued_rows model=m", 2.0).await;
    send().await.assert_error(503, "memory_budget");
}
