//! Fetching models from a mock hub, and what its faults do to the cache and to start-up.

use std::fs;

use serde_json::json;

use crate::support::{HubFault::*, *};

const POOLING: &str = "1_Pooling/config.json";
const FIRST_TOKEN: &str = r#"{"pooling_mode_cls_token": true}"#;
const MEAN: &str = r#"{"pooling_mode_mean_tokens": true}"#;
/// For tests in which the hub goes silent.
const IMPATIENT: &str = "HF_HUB_ETAG_TIMEOUT=2 HF_HUB_DOWNLOAD_TIMEOUT=2";

/// Commits an embedder. With `FIRST_TOKEN` its vector of "a" counts `<`, and with `MEAN` it counts `<>a`.
fn commit_embedder(hub: &MockHub, repository: &str, pooling: &str) -> String {
    // An unused constant makes the two models' files differ too.
    let model = format!("{}\n const unused INT64 {}", text::ENCODER, pooling.len());
    let files = [
        ("onnx/model.onnx", onnx::compile(&model)),
        ("tokenizer.json", text::tokenizer().into()),
        ("tokenizer_config.json", r#"{"model_max_length": 8}"#.into()),
        (POOLING, pooling.into()),
    ];
    hub.commit(repository, &files)
}

async fn hub_with_embedder() -> (MockHub, String) {
    let hub = MockHub::start().await;
    let commit = commit_embedder(&hub, "o/t", FIRST_TOKEN);
    (hub, commit)
}

/// Starts a server on `o/t`, and returns the tokens that it pools for "a".
async fn embed(hub: &MockHub, variables: &str) -> String {
    let server = Folder::empty().start(&format!("{} {variables} serve hf:o/t", hub.variables())).await;
    server.embedded(json!({ "input": "a" })).await.remove(0)
}

/// All that loading `o/t` prints. It must be a complaint, though the tensor routes may be able to start.
async fn complaint(hub: &MockHub, variables: &str) -> String {
    let command = format!("{} {variables} serve hf:o/t --check", hub.variables());
    let output = Folder::empty().jitney(&command).output().await.unwrap();
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

#[tokio::test]
async fn models_are_fetched_into_the_standard_cache_and_then_work_offline() {
    let (hub, commit) = hub_with_embedder().await;
    let model = onnx::compile(&DOUBLE.replace("const two FP32 2", "external two 1 model.data"));
    hub.commit("o/r", &[("model.onnx", model), ("model.data", 2f32.to_le_bytes().into())]);
    hub.commit("o/r@refs/pr/2", &[("onnx/other.onnx", onnx::compile(ARITHMETIC))]);
    hub.require_token("secret");
    let variables = format!("{} HF_TOKEN=secret", hub.variables());

    let mistakes = [
        ("HF_HUB_OFFLINE=1 serve hf:o/r", "is not in the cache"),
        ("HF_TOKEN=wrong serve hf:o/r", "set HF_TOKEN"),
        ("serve hf:o/typo", "check the name"),
        ("serve hf:o/r@typo", "check the revision"),
        ("serve hf:o/r:typo.onnx", "the hub does not have it"),
        ("HF_ENDPOINT=/ serve hf:o/r", "check HF_ENDPOINT"),
    ];
    for (rest, expected) in mistakes {
        assert_contains(&Folder::empty().failure(&format!("{variables} {rest}")).await, expected);
    }

    hub.take_requests();
    let models = format!("serve hf:o/r hf:o/t@{commit} other=hf:o/r@refs/pr/2:onnx/other.onnx");
    for flag in ["", "--offline"] {
        let server = Folder::empty().start(&format!("{variables} {models} {flag}")).await;
        assert_eq!(server.infer("r", "x FP32 [[1]]").await.output(), tensor("FP32 [[2]]"));
        assert_eq!(server.get("/v2/models/other").await.json()["outputs"][0]["name"], "sum");
        assert_eq!(server.embedded(json!({ "model": "o/t", "input": "a" })).await, ["<"]);
        let requests = hub.take_requests();
        assert_eq!(requests.is_empty(), flag == "--offline");
        for request in requests {
            assert_eq!(
                request.ends_with(" secret"),
                !request.contains("/storage/"),
                "only the hub gets the token"
            );
        }
    }

    // `git hash-object` gives this name to the file's content.
    let link = fs::read_link(hub.cached("o/t", &format!("snapshots/{commit}/{POOLING}"))).unwrap();
    assert_eq!(link.to_str(), Some("../../../blobs/e1a6994bd77dd7a73f3b90a30b314dcf5fa880a0"));
    assert!(hub.cached("o/t", &format!(".no_exist/{commit}/modules.json")).is_file());
    assert_eq!(fs::read_to_string(hub.cached("o/r", "refs/refs/pr/2")).unwrap(), format!("{:040x}", 3));
}

#[tokio::test]
async fn a_failed_download_is_reported_and_never_enters_the_cache() {
    let model = "onnx/model.onnx";
    let cases = [
        (POOLING, "GET", Status(429), "answered 429"),
        (POOLING, "HEAD", Status(503), "answered 503"),
        (POOLING, "HEAD", Status(404), "answered 404"),
        (POOLING, "GET", Status(404), "answered 404"),
        (POOLING, "HEAD", Status(200), "not a hub's"),
        (POOLING, "GET", Status(200), "size and hash"),
        (POOLING, "GET resolve-cache", Corrupt, "size and hash"),
        (POOLING, "HEAD", Header("x-linked-etag", "../../outside"), "no valid ETag"),
        (POOLING, "HEAD", Header("x-repo-commit", "../../outside"), "no valid commit"),
        (POOLING, "HEAD", Header("x-repo-commit", "abcdef"), "another commit"),
        (POOLING, "HEAD", Header("location", "config.json"), "redirects without end"),
        (model, "GET storage", Status(403), "answered 403"),
        (model, "GET storage", Corrupt, "size and hash"),
        (model, "GET storage", Truncate, "connection to the hub failed"),
        (model, "GET storage", Stall, "did not answer in time"),
        (model, "HEAD", Hang, "did not answer in time"),
    ];
    let check = async |(file, pattern, fault, expected): (&str, &str, HubFault, &str)| {
        let (hub, commit) = hub_with_embedder().await;
        hub.fail(&format!("{pattern} {commit}/{file}"), fault);
        let variables = if matches!(fault, Stall | Hang) { IMPATIENT } else { "" };
        assert_contains(&complaint(&hub, variables).await, expected);
        for place in ["snapshots", ".no_exist"] {
            assert!(!hub.cached("o/t", &format!("{place}/{commit}/{file}")).exists(), "{pattern} {fault:?}");
        }
        let mut blobs = fs::read_dir(hub.cached("o/t", "blobs")).into_iter().flatten();
        assert!(blobs.all(|blob| blob.unwrap().path().extension().is_none()), "a partial file is left");
        hub.recover();
        assert_eq!(embed(&hub, "").await, "<", "{pattern} {fault:?}");
    };
    for group in cases.chunks(4) {
        futures_util::future::join_all(group.iter().copied().map(&check)).await;
    }
}

#[tokio::test]
async fn a_passing_fault_is_retried() {
    let (hub, _) = hub_with_embedder().await;
    hub.fail_times("HEAD main", Status(503), 1);
    hub.fail_times("GET storage", Truncate, 1);
    hub.fail_times(&format!("GET {POOLING}"), Status(429), 2);
    assert_eq!(embed(&hub, "").await, "<");
}

#[tokio::test]
async fn a_spoiled_cache_is_refused_offline_and_repaired_online() {
    let (hub, commit) = hub_with_embedder().await;
    embed(&hub, "").await;
    for file in [POOLING, "onnx/model.onnx"] {
        let path = hub.cached("o/t", &format!("snapshots/{commit}/{file}"));
        let content = fs::read(&path).unwrap();
        fs::write(&path, r#"{"error": "Too Many Requests"}"#).unwrap();
        assert_contains(&complaint(&hub, "HF_HUB_OFFLINE=1").await, "its copy in the cache is damaged");
        assert_eq!(embed(&hub, "").await, "<");
        assert_eq!(fs::read(&path).unwrap(), content);
    }
}

#[tokio::test]
async fn a_file_that_was_never_fetched_is_not_taken_to_be_absent() {
    let (hub, commit) = hub_with_embedder().await;
    embed(&hub, "").await;
    fs::remove_file(hub.cached("o/t", &format!("snapshots/{commit}/{POOLING}"))).unwrap();
    let unknown = format!("{POOLING} of o/t cannot be fetched");
    assert_contains(&complaint(&hub, "HF_HUB_OFFLINE=1").await, &unknown);
    hub.fail("", Status(403));
    assert_contains(&complaint(&hub, "").await, &unknown);
}

#[tokio::test]
async fn a_list_of_the_files_proves_that_others_are_absent() {
    // A mirror's 404 has none of the hub's headers, so the hub's list is asked for.
    let (hub, commit) = hub_with_embedder().await;
    hub.fail("HEAD /onnx/ .json", Status(404));
    assert_eq!(embed(&hub, "").await, "<");
    assert_eq!(embed(&hub, "HF_HUB_OFFLINE=1").await, "<");

    // Python's `snapshot_download` marks no file as absent, and leaves a list instead.
    fs::remove_dir_all(hub.cached("o/t", ".no_exist")).unwrap();
    assert_contains(&complaint(&hub, "HF_HUB_OFFLINE=1").await, "is not in the cache");
    let files =
        json!({ "onnx/model.onnx": {}, "tokenizer.json": {}, "tokenizer_config.json": {}, POOLING: {} });
    fs::create_dir(hub.cached("o/t", "trees")).unwrap();
    let tree = json!({ "format_version": 1, "files": files });
    fs::write(hub.cached("o/t", &format!("trees/{commit}.json")), tree.to_string()).unwrap();
    assert_eq!(embed(&hub, "HF_HUB_OFFLINE=1").await, "<");
}

#[tokio::test]
async fn a_complete_cache_starts_whatever_the_hub_does() {
    let (hub, _) = hub_with_embedder().await;
    commit_embedder(&hub, "o/u", MEAN);
    commit_embedder(&hub, "o/v", MEAN);
    // However long the variable lets the hub take, the check for an update is short.
    let command = format!("{} HF_HUB_ETAG_TIMEOUT=1500000000 serve hf:o/t hf:o/u hf:o/v", hub.variables());
    Folder::empty().start(&command).await;

    let cases = [
        (Header("x-any", "thing"), 3),
        (Status(429), 3),
        (Status(403), 3),
        (Status(500), 3),
        (Status(200), 3),
        // The second load starts while the first still waits. The third knows not to ask.
        (Hang, 2),
    ];
    for (fault, requests) in cases {
        hub.recover();
        hub.fail("", fault);
        hub.take_requests();
        let server = Folder::empty().start(&command).await;
        assert_eq!(server.embedded(json!({ "model": "t", "input": "a" })).await, ["<"], "{fault:?}");
        assert_eq!(server.embedded(json!({ "model": "u", "input": "a" })).await, ["<>a"], "{fault:?}");
        assert_eq!(hub.take_requests().len(), requests, "{fault:?}");
    }
}

#[tokio::test]
async fn a_new_commit_is_used_only_once_all_of_it_has_arrived() {
    for (pattern, fault) in [("GET model.onnx", Status(403)), ("GET storage", Stall), (POOLING, Status(429))]
    {
        let (hub, old) = hub_with_embedder().await;
        embed(&hub, "").await;
        let new = commit_embedder(&hub, "o/t", MEAN);
        let recorded = || fs::read_to_string(hub.cached("o/t", "refs/main")).unwrap();
        hub.fail(pattern, fault);
        assert_eq!((embed(&hub, IMPATIENT).await, recorded()), ("<".into(), old), "{pattern}");
        hub.recover();
        assert_eq!((embed(&hub, "").await, recorded()), ("<>a".into(), new), "{pattern}");
    }
}

#[tokio::test]
async fn a_branch_that_moves_during_a_load_does_not_mix_two_commits() {
    let (hub, old) = hub_with_embedder().await;
    commit_embedder(&hub, "o/t", MEAN);
    // Only the first request finds the branch at its old commit.
    hub.fail_times("main", Header("x-repo-commit", old.leak()), 1);
    assert_eq!(embed(&hub, "").await, "<");
}
