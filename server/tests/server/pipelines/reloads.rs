//! Pipelines whose steps come, change and go.

use std::collections::BTreeSet;

use tokio::spawn;

use crate::support::{pipelines::*, *};

const TWICE: &str =
    "[models.p]\nsteps = [{ model = 'm', outputs = { y = 'h' } }, { model = 'm', inputs = { x = 'h' } }]";

async fn start(toml: &str, flags: &str) -> Server {
    let folder = Folder::with_versions(&[("m", &[2])]);
    folder.write("p.toml", toml);
    folder.start(&format!("serve repo --config p.toml {QUICK} {flags}")).await
}

#[tokio::test]
async fn each_request_gets_one_reply_from_one_version_while_a_step_reloads() {
    let server = start(TWICE, "").await;
    for version in 3..7 {
        server.folder.publish("m", version);
        let (old, new) = ((version - 1) * (version - 1), version * version);
        let caller = async || {
            eventually(new, async || {
                let factor = server.factor("p").await;
                assert!([Ok(old), Ok(new)].contains(&factor), "{factor:?}");
                factor.unwrap()
            })
            .await
        };
        tokio::join!(caller(), caller(), caller(), caller());
    }
    server.wait_for_index("m/6 READY, p/1 READY").await;
}

#[tokio::test]
async fn it_is_unready_while_a_step_does_not_fit_or_is_gone_and_then_serves_again() {
    let server = start(TWICE, "").await;
    server.folder.write("repo/m/3/model.onnx", "corrupt");
    server.wait_for_index("m/3 UNAVAILABLE, m/2 READY, p/1 READY").await;

    server.folder.write("repo/m/4/model.onnx", onnx::compile(&scale("x", 4, "renamed")));
    server.wait_for_index("m/4 READY, p/1 UNAVAILABLE").await;
    server.infer("p", "x INT64 [[1]]").await.assert_error(503, "step 1 (`m`): unknown output `y`");
    assert_ne!(server.get("/v2/models/p/ready").await.status, 200);
    assert_eq!(server.metric("model_ready model=p").await, 0.0);
    server.folder.publish("m", 5);
    eventually(Ok(25), async || server.factor("p").await).await;

    server.folder.remove("repo/m");
    server.wait_for_index("p/1 UNAVAILABLE").await;
    assert_eq!(server.factor("p").await, Err(503));
    server.folder.publish("m", 6);
    eventually(Ok(36), async || server.factor("p").await).await;
    assert_eq!(server.get("/v2/models/p/ready").await.status, 200);
}

#[tokio::test]
async fn a_bad_edit_leaves_the_old_steps_and_a_pinned_version_stays() {
    let server = start("[models.p]\nsteps = [{ model = 'm', version = 2 }]", "--version-policy all").await;
    server.folder.publish("m", 3);
    eventually(Ok(3), async || server.factor("m").await).await;
    assert_eq!(server.factor("p").await, Ok(2));

    server.folder.write("p.toml", "[models.p]\nsteps = ['q']\n[models.q]\nsteps = ['p']");
    server.signal("HUP").await;
    server.wait_for_log("is this pipeline").await;
    eventually(Ok(2), async || server.factor("q").await).await;
    assert_eq!(server.factor("p").await, Ok(2));

    server.folder.write("p.toml", TWICE);
    server.signal("HUP").await;
    eventually(Ok(9), async || server.factor("p").await).await;
}

#[tokio::test]
async fn a_request_ends_on_the_models_that_it_began_with_though_they_are_unloaded() {
    let folder = Folder::with_versions(&[("m", &[3])]);
    let gate = "path = 'gate.onnx'\nmax_batch_size = 2\nbatch_timeout_micros = 3600000000";
    folder.write("gate.onnx", onnx::compile(&scale("in", 2, "x")));
    folder.write("p.toml", format!("[models.p]\nsteps = ['gate', 'm']\n[models.gate]\n{gate}"));
    let server = folder.start("serve repo --config p.toml --model-control").await;
    let begun = spawn(server.infer("p", "in INT64 [[1]]"));
    server.wait_for("queued_rows model=gate", 1.0).await;
    assert_eq!(server.post("/v2/repository/models/m/unload", "").await.status, 200);
    server.infer("p", "in INT64 [[1]]").await.assert_error(503, "step 2 (`m`) is not loaded");

    assert_eq!(server.infer("gate", "in INT64 [[1]]").await.status, 200);
    assert_eq!(begun.await.unwrap().output(), tensor("INT64 [[6]]"));
    server.wait_for_index("gate/1 READY, m/ UNAVAILABLE, p/1 UNAVAILABLE").await;
}

#[tokio::test]
async fn a_step_moves_with_its_label_and_no_request_fails() {
    let toml = |policy: &str, stable: i64| {
        format!(
            "[models.p]\nsteps = [{{ model = 'm', version = 'stable' }}]\n\
             [models.m]\npath = 'repo/m'\nversion_policy = {policy}\nversion_labels = {{ stable = {stable} }}"
        )
    };
    let folder = Folder::with_versions(&[("m", &[2, 3, 4])]);
    folder.write("p.toml", toml("[2, 3]", 2));
    let server = folder.start(&format!("serve --config p.toml {QUICK}")).await;
    for (policy, old, new) in [("[2, 3]", 2, 3), ("[4]", 3, 4)] {
        assert_eq!(server.factor("p").await, Ok(old));
        server.folder.write("p.toml", toml(policy, new));
        server.signal("HUP").await;
        let caller = async || eventually(new, async || server.factor("p").await.unwrap()).await;
        tokio::join!(caller(), caller(), caller());
        let config = server.get("/v2/models/p/config").await.json();
        assert_eq!(config["ensemble_scheduling"]["step"][0]["model_version"], new);
    }
}

#[tokio::test]
async fn one_version_is_drawn_for_a_request_however_deep_its_steps_are() {
    let folder = Folder::with_versions(&[("m", &[2, 3])]);
    let toml = "[models.m]\npath = 'repo/m'\nversion_policy = 'all'\ntraffic = { 2 = 50, 3 = 50 }\n\
                [models.inner]\nsteps = ['m']\n";
    folder.write("p.toml", toml.to_owned() + &TWICE.replace("'m'", "'inner'"));
    let server = folder.start("serve --config p.toml").await;
    let mut factors = BTreeSet::new();
    for _ in 0..40 {
        factors.insert(server.factor("p").await.unwrap());
    }
    assert_eq!(factors, BTreeSet::from([4, 9]));
}

#[tokio::test]
async fn a_canary_with_another_datatype_gives_no_answer() {
    let folder = Folder::with_versions(&[("m", &[2])]);
    folder.write(
        "repo/m/3/model.onnx",
        onnx::compile("input x INT64[N,1]\n y = Cast(x) to=INT32\n output y INT32[N,1]"),
    );
    let toml = "models.m = { path = 'repo/m', version_policy = 'all', traffic = { 2 = 55, 3 = 45 } }\n\
                models.p.steps = ['m']";
    folder.write("p.toml", toml);
    let server = folder.start("serve --config p.toml").await;
    let mut answers = BTreeSet::new();
    for _ in 0..40 {
        answers.insert(server.infer("p", "x INT64 [[1]]").await.status);
    }
    assert_eq!(Vec::from_iter(answers), [200, 500]);
}
