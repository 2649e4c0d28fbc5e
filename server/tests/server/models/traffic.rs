//! Labels, and shares of the requests that name no version.

use std::{cell::Cell, collections::BTreeSet};

use futures_util::future::{join, join_all};
use jitney_protocol::{
    oip,
    pb::inference::{ModelInferRequest, ModelInferResponse, ModelReadyRequest, ModelReadyResponse},
};
use serde_json::{Value, json};

use crate::support::*;

const ONE: &str = "x INT64 [[1]]";

/// Each version's number, share and labels, from the highest down.
async fn shares(server: &Server) -> Value {
    let report = server.get("/status.json").await.json();
    let entry = |it: &Value| json!([it["version"], it["traffic"], it["labels"]]);
    report["models"].as_array().unwrap().iter().map(entry).collect()
}

async fn configure(server: &Server, toml: &str) {
    server.folder.write("jitney.toml", toml);
    server.signal("HUP").await;
}

/// The version that answers, which its own output must confirm.
async fn answering(server: &Server, model: &str) -> i64 {
    let response = server.infer(model, ONE).await.response();
    let version = response.model_version.parse().unwrap();
    assert_eq!(response.outputs[0].tensor, tensor(&format!("INT64 [[{version}]]")));
    version
}

#[tokio::test]
async fn the_manuals_canary_goes_from_first_copy_to_full_traffic_and_no_request_fails() {
    let (_, recipe) = include_str!("../../../../docs/repositories.md").split_once("## A canary").unwrap();
    let blocks = recipe.split("```toml").skip(1).map(|block| block.split_once("```").unwrap().0);
    let files = blocks.map(|block| block.replace("models/resnet", "repo/resnet"));
    let [pinned, tried, shared, promoted] = files.collect::<Vec<_>>().try_into().unwrap();
    let folder = Folder::with_versions(&[("resnet", &[1])]);
    folder.write("jitney.toml", pinned);
    let server = folder.start(&format!("serve --config jitney.toml {QUICK}")).await;

    let (may_be_new, is_done) = (Cell::new(false), Cell::new(false));
    let caller = async || {
        while !is_done.get() {
            assert!(answering(&server, "resnet").await == 1 || may_be_new.get());
        }
    };
    let operator = async {
        server.folder.publish("resnet", 2);
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        assert_eq!(shares(&server).await, json!([[1, 1.0, ["stable"]]]));

        configure(&server, &tried).await;
        server.wait_for_index("resnet/2 READY, resnet/1 READY").await;
        assert_eq!(shares(&server).await, json!([[2, 0.0, ["canary"]], [1, 1.0, ["stable"]]]));
        assert_eq!(answering(&server, "resnet/versions/canary").await, 2);

        may_be_new.set(true);
        configure(&server, &shared).await;
        let expected = json!([[2, 0.05, ["canary"]], [1, 0.95, ["stable"]]]);
        eventually(expected, async || shares(&server).await).await;
        server.wait_for_log("model `resnet` sends 95% to version 1, 5% to version 2").await;
        eventually(true, async || server.metric("requests_total version=2 outcome=ok").await > 3.0).await;

        configure(&server, &promoted).await;
        eventually(json!([[2, 1.0, ["stable"]]]), async || shares(&server).await).await;
        is_done.set(true);
    };
    join(join_all([caller(), caller()]), operator).await;
}

#[tokio::test]
async fn requests_are_split_by_the_shares_and_a_label_works_in_every_protocol() {
    let flags = "--version-policy all --version-labels old=1,new=2 --traffic old=75,2=25";
    let server = Folder::with_versions(&[("m", &[1, 2, 3])]).start(&format!("serve repo {flags}")).await;
    let mut counts = [0.0; 3];
    for _ in 0..200 {
        counts[answering(&server, "m").await as usize - 1] += 1.0;
    }
    // This is five standard deviations either way.
    assert!((19.0..=81.0).contains(&counts[1]) && counts[2] == 0.0, "{counts:?}");
    for (version, count) in (1..).zip(counts) {
        assert_eq!(server.metric(&format!("requests_total version={version}")).await, count);
    }
    for _ in 0..20 {
        assert_eq!(server.get("/v1/models/m/metadata").await.json()["model_spec"]["version"], "1");
    }

    for (label, version) in [("old", 1), ("new", 2), ("3", 3)] {
        let path = format!("m/versions/{label}");
        assert_eq!((answering(&server, &path).await, server.factor(&path).await), (version, Ok(version)));
        for tail in ["", "/ready", "/config", "/stats"] {
            assert_eq!(server.get(&format!("/v2/models/{path}{tail}")).await.status, 200, "{label}{tail}");
        }
        let records = server.post(&format!("/models/{path}/invocations"), r#"{"inputs": [[1]]}"#).await;
        assert_eq!(records.header("jitney-model-version"), version.to_string(), "{records:?}");
        assert_eq!(records.status, 200);
        let message = ModelInferRequest {
            model_version: label.into(),
            ..oip::grpc::encode_request("m", &request(ONE))
        };
        let reply = server.call::<_, ModelInferResponse>("ModelInfer", message).await.unwrap();
        assert_eq!(reply.into_inner().model_version, version.to_string());
        let message = ModelReadyRequest { name: "m".into(), version: label.into() };
        assert!(
            server.call::<_, ModelReadyResponse>("ModelReady", message).await.unwrap().into_inner().ready
        );
    }
    server.infer("m/versions/nope", ONE).await.assert_error(404, "it has 1, 2, 3, new, old");
}

#[tokio::test]
async fn shares_that_cannot_take_effect_leave_the_old_ones() {
    let toml = |versions, traffic| {
        format!("[models.m]\npath = 'repo/m'\nversion_policy = {versions}\ntraffic = {{ {traffic} }}")
    };
    let folder = Folder::with_versions(&[("m", &[1, 2])]);
    folder.write("repo/m/3/model.onnx", "corrupt");
    folder.write("jitney.toml", toml("[1, 2]", "1 = 100"));
    let server = folder.start(&format!("serve --config jitney.toml {QUICK}")).await;

    configure(&server, &toml("[1, 2]", "2 = 50, 9 = 50")).await;
    server.wait_for_log("line 4: `traffic` has a share for version 9, which does not serve").await;
    assert_eq!(answering(&server, "m").await, 1);

    configure(&server, &toml("[2, 3]", "2 = 50, 3 = 50")).await;
    server.wait_for_index("m/3 UNAVAILABLE, m/2 READY, m/1 READY").await;
    assert_eq!(shares(&server).await, json!([[3, 0.0, []], [2, 0.0, []], [1, 1.0, []]]));

    server.folder.publish("m", 3);
    eventually(json!([[3, 0.5, []], [2, 0.5, []]]), async || shares(&server).await).await;
}

#[tokio::test]
async fn a_withdrawn_canary_gets_nothing_while_an_older_version_fails_to_load() {
    let folder = Folder::with_versions(&[("m", &[2, 3])]);
    folder.write("repo/m/1/model.onnx", "corrupt");
    folder.write(
        "jitney.toml",
        "[models.m]\npath = 'repo/m'\nversion_policy = [2, 3]\ntraffic = { 2 = 95, 3 = 5 }",
    );
    let server = folder.start(&format!("serve --config jitney.toml {QUICK}")).await;

    configure(&server, "[models.m]\npath = 'repo/m'\nversion_policy = [1, 2]").await;
    server.wait_for_index("m/3 READY, m/2 READY, m/1 UNAVAILABLE").await;
    assert_eq!(answering(&server, "m").await, 2);

    server.folder.publish("m", 1);
    eventually(json!([[2, 1.0, []], [1, 0.0, []]]), async || shares(&server).await).await;
}

#[tokio::test]
async fn a_canary_does_not_stand_in_for_a_version_that_failed_at_start_up() {
    let folder = Folder::with_versions(&[("m", &[2])]);
    folder.write("repo/m/1/model.onnx", "corrupt");
    let server = folder.start(&format!("serve repo --version-policy all --traffic 1=95,2=5 {QUICK}")).await;
    assert_eq!((server.factor("m").await, server.factor("m/versions/2").await), (Err(503), Ok(2)));
    assert_eq!(server.get("/v2/health/ready").await.status, 503);
    assert_eq!(server.post("/embed", r#"{"inputs": "a"}"#).await.status, 503);

    server.folder.publish("m", 1);
    eventually(200, async || server.get("/v2/health/ready").await.status.as_u16()).await;
}

#[tokio::test]
async fn text_routes_take_labels_and_name_their_version_in_a_header() {
    let mut folder = Folder::empty();
    for (version, length) in [(1, 8), (2, 6)] {
        let config = json!({ "max_seq_length": length }).to_string();
        let files = [("sentence_bert_config.json", config.as_str())];
        folder = folder.with_text_model(&format!("repo/m/{version}"), text::ENCODER, &files);
    }
    let flags = "--version-policy all --version-labels new=2 --traffic 1=51,new=49";
    let server = folder.start(&format!("serve repo {flags}")).await;
    let version = async |path| {
        let reply = server.post(path, r#"{"inputs": "a"}"#).await;
        assert_eq!(reply.status, 200, "{reply:?}");
        reply.header("jitney-model-version").to_owned()
    };
    let mut drawn = BTreeSet::new();
    for _ in 0..30 {
        drawn.insert(version("/embed").await);
        assert_eq!(version("/models/m/versions/new/embed").await, "2");
        assert_eq!(version("/tokenize").await, "1");
        assert_eq!(server.get("/info").await.json()["max_input_length"], 8);
    }
    assert_eq!(Vec::from_iter(drawn), ["1", "2"]);
    assert_eq!(server.get("/models/m/versions/new/info").await.json()["max_input_length"], 6);
}
