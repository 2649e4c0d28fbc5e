//! A load or a run that never ends holds up no other model, no key and no shutdown.

use std::{fs, time::Duration};

use tokio::time::timeout;

use crate::support::*;

/// For a square of side 1500, its `MaxPool` takes minutes and a few megabytes.
const LONG_OPERATOR: &str = "
    input n INT64[4]
    square = ConstantOfShape(n)
    pooled = MaxPool(square) kernel_shape=[500,500] dilations=[2,2]
    y = ReduceSum(pooled)
    output y FP32[1,1,1,1]";

/// A model whose load waits for its `sample_inputs`, which is a pipe that nobody writes to.
fn add_stuck_model(folder: &Folder, name: &str) -> String {
    folder.write(&format!("{name}.onnx"), times(1));
    let pipe = folder.path(&format!("{name}.json"));
    assert!(std::process::Command::new("mkfifo").arg(pipe).status().unwrap().success());
    format!("[models.{name}]\npath = '{name}.onnx'\nsample_inputs = '{name}.json'\n")
}

async fn status(server: &Server, path: &str) -> u16 {
    server.get(path).await.status.as_u16()
}

#[tokio::test]
async fn a_stuck_load_holds_up_no_key_no_other_model_and_no_shutdown() {
    let folder = Folder::with_versions(&[("a", &[1]), ("b", &[1])]);
    let (admin, stuck) = ("[server]\nadmin_keys_file = 'keys'\n", add_stuck_model(&folder, "stuck"));
    folder.write("keys", "old");
    folder.write("jitney.toml", admin);
    let server = folder.start(&format!("serve repo --config jitney.toml --model-control {QUICK}")).await;
    let call = async |path: &str, key| {
        let path = format!("/v2/repository/models/{path}");
        server.send(http::Method::POST, &path, &[("x-api-key", key)], "").await.status.as_u16()
    };
    server.folder.write("jitney.toml", format!("{admin}{stuck}"));
    server.signal("HUP").await;
    server.wait_for_index("a/1 READY, b/1 READY, stuck/1 LOADING").await;

    server.folder.write("keys", "new");
    server.signal("HUP").await;
    eventually(401, async || call("none/load", "old").await).await;
    assert_eq!((call("b/unload", "new").await, server.factor("b").await), (200, Err(404)));
    assert_eq!((call("b/load", "new").await, server.factor("b").await), (200, Ok(1)));
    server.folder.publish("a", 2);
    server.wait_for_index("a/2 READY, b/1 READY, stuck/1 LOADING").await;
    assert_contains(&server.log(), "still loading after");
    for (path, expected) in [("health/ready", 200), ("health/live", 200), ("models/stuck/ready", 503)] {
        assert_eq!(status(&server, &format!("/v2/{path}")).await, expected, "{path}");
    }

    // Mending the model does not wait for its own earlier load either.
    server.folder.write("jitney.toml", format!("{admin}[models.stuck]\npath = 'stuck.onnx'"));
    server.signal("HUP").await;
    eventually(Ok(1), async || server.factor("stuck").await).await;
    server.signal("TERM").await;
    assert_eq!(server.exit_status().await.code(), Some(0));
}

#[tokio::test]
async fn at_start_up_healthy_models_serve_and_keys_change_while_a_load_is_stuck() {
    let folder = Folder::with_versions(&[("m", &[2])]);
    let (admin, stuck) = ("[server]\nadmin_keys_file = 'keys'\n", add_stuck_model(&folder, "first"));
    folder.write("keys", "old");
    folder.write("jitney.toml", format!("{admin}{stuck}"));
    let server = folder.listen("serve repo --config jitney.toml --model-control").await;
    server.wait_for_index("first/1 LOADING, m/2 LOADING").await;
    server.folder.write("keys", "new");
    server.signal("HUP").await;
    let with_old_key =
        || server.send(http::Method::POST, "/v2/repository/models/none/load", &[("x-api-key", "old")], "");
    eventually(401, async || with_old_key().await.status.as_u16()).await;

    eventually(Ok(2), async || server.factor("m").await).await;
    assert_eq!(server.factor("first").await, Err(503));
    for (path, expected) in [("health/ready", 503), ("health/live", 200), ("models/m/ready", 200)] {
        assert_eq!(status(&server, &format!("/v2/{path}")).await, expected, "{path}");
    }
    server.folder.write("jitney.toml", admin);
    server.signal("HUP").await;
    eventually(200, async || status(&server, "/v2/health/ready").await).await;
}

#[tokio::test]
async fn removing_a_model_with_its_own_pool_during_a_long_operator_freezes_nothing() {
    let folder = Folder::with_versions(&[("m", &[1])]);
    folder.write("long.onnx", onnx::compile(LONG_OPERATOR));
    let own_pool = "shared_name = 'own'\nmerge_requests = false\n[batching.own]\nintra_op_threads = 1";
    folder.write("jitney.toml", format!("[models.long]\npath = 'long.onnx'\n{own_pool}"));
    let server = folder.start(&format!("serve repo --config jitney.toml {QUICK}")).await;
    let caller = tokio::spawn(server.infer("long", "n INT64 [1, 1, 1500, 1500]"));
    server.wait_for("requests_in_flight model=long", 1.0).await;
    server.wait_for("queued_rows model=long", 0.0).await;
    server.folder.write("jitney.toml", "");
    server.signal("HUP").await;
    server.wait_for_log("retiring long.onnx").await;
    caller.abort();

    server.folder.publish("m", 2);
    timeout(Duration::from_secs(8), server.wait_for_index("m/2 READY")).await.expect("reloads should go on");
    assert_eq!(status(&server, "/v2/health/live").await, 200);
}

#[tokio::test]
async fn a_key_is_revoked_whatever_else_is_wrong() {
    let folder = Folder::with_versions(&[("m", &[1])]);
    folder.write("keys", "1");
    folder.write("jitney.toml", "[server]\napi_keys_file = 'keys'");
    let server = folder.start("serve repo --config jitney.toml").await;
    let status =
        async |key| server.send(http::Method::GET, "/v2", &[("x-api-key", key)], "").await.status.as_u16();
    fs::remove_dir_all(server.folder.path("repo")).unwrap();
    let bad_certificate = "[server]\napi_keys_file = 'keys'\ntls_certificate = 'keys'\ntls_key = 'keys'";
    for (old, new, toml) in
        [("1", "2", "[server]\napi_keys_file = 'keys'"), ("2", "3", bad_certificate), ("3", "4", "[oops")]
    {
        server.folder.write("keys", new);
        server.folder.write("jitney.toml", toml);
        server.signal("HUP").await;
        eventually(401, async || status(old).await).await;
        assert_eq!(status(new).await, 200);
    }
}
