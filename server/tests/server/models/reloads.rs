//! Repositories, versions, and what happens when their files change.

use std::{
    fs,
    os::unix::fs::symlink,
    sync::atomic::{AtomicBool, Ordering},
};

use futures_util::future::{join, join_all};
use jitney_protocol::pb::inference::{RepositoryModelRequest, RepositoryModelResponse};

use crate::support::*;

#[tokio::test]
async fn a_policy_chooses_among_the_numbered_folders() {
    let cases = [
        ("", "m/10 READY"),
        ("--version-policy latest:2", "m/10 READY, m/9 READY"),
        ("--version-policy 2", "m/2 READY"),
        ("--version-policy ALL", "m/10 READY, m/9 READY, m/2 READY"),
    ];
    for (flags, expected) in cases {
        let folder = Folder::with_versions(&[("m", &[2, 9])]);
        folder.write("repo/m/0010/model.onnx", times(10));
        for stray in [
            "m/tmp/model.onnx",
            "m/11~/model.onnx",
            "m/12",
            ".DS_Store",
            "m/.DS_Store",
            ".ipynb_checkpoints/1/model.onnx",
            "m.bak/1/model.onnx",
            "notes/a.txt",
        ] {
            folder.write(&format!("repo/{stray}"), "stray");
        }
        let server = folder.start(&format!("serve repo {flags}")).await;
        assert_eq!(server.index().await, expected);
        assert_eq!(server.factor("m").await, Ok(if flags.ends_with(" 2") { 2 } else { 10 }));
        assert_eq!(server.get("/v2/health/ready").await.status, 200);
    }
}

#[tokio::test]
async fn a_broken_version_keeps_the_old_one_and_loads_once_it_is_mended() {
    let server = Folder::with_versions(&[("m", &[3])]).start(&format!("serve repo {QUICK}")).await;
    server.folder.write("repo/m/4/model.onnx", &times(4)[..30]);
    server.wait_for_index("m/4 UNAVAILABLE, m/3 READY").await;
    assert_eq!((server.factor("m").await, server.factor("m/versions/4").await), (Ok(3), Err(503)));
    let status = &server.get("/v1/models/m").await.json()["model_version_status"][0];
    assert_eq!(
        (status["state"].as_str(), status["status"]["error_code"].as_str()),
        (Some("END"), Some("UNKNOWN"))
    );
    assert_contains(status["status"]["error_message"].as_str().unwrap(), "truncated or corrupt");
    assert!(server.metric("model_loads_total outcome=failed").await >= 1.0);
    assert_eq!(server.metric("model_ready version=4").await, 0.0);
    assert_eq!(server.get("/v2/health/ready").await.status, 200);

    server.folder.publish("m", 4);
    server.wait_for_index("m/4 READY").await;
    assert_eq!((server.factor("m").await, server.factor("m/versions/3").await), (Ok(4), Err(404)));
    assert!(
        !server.get("/metrics").await.text().contains("version=\"3\""),
        "a retired version has no series"
    );

    server.folder.remove("repo/m/4");
    server.wait_for_index("m/3 READY").await;
    server.folder.remove("repo/m");
    server.wait_for_index("").await;
}

/// The neighbouring model and readiness are not affected either.
#[tokio::test]
async fn a_hundred_swaps_under_load_fail_no_request_and_never_mix_versions() {
    let folder = Folder::with_versions(&[("m", &[1]), ("neighbour", &[7])]);
    let server = folder.start(&format!("serve repo --max-batch-size 4 {QUICK}")).await;
    let is_done = AtomicBool::new(false);
    let caller = async |_| {
        let (mut last, rows) = (1, format!("x INT64 {:?}", [[1]; 10]));
        while !is_done.load(Ordering::Relaxed) {
            let response = server.infer("m", &rows).await.response();
            let version: i64 = response.model_version.parse().unwrap();
            assert_eq!(*response.outputs[0].tensor.values::<i64>().unwrap(), [version; 10]);
            assert!(version >= std::mem::replace(&mut last, version));
            assert_eq!(server.factor("neighbour").await, Ok(7));
            assert_eq!(server.get("/v2/health/ready").await.status, 200);
        }
    };
    let swaps = async {
        for version in 2..=101 {
            let (path, whole) = (format!("repo/m/{version}/model.onnx"), times(version));
            if let Some(bad) = [&whole[..whole.len() / 2], b"corrupt", b""].get(version as usize % 10) {
                server.folder.write(&path, bad);
                eventually(true, async || {
                    server.index().await.starts_with(&format!("m/{version} UNAVAILABLE"))
                })
                .await;
            }
            server.folder.write(&path, whole);
            eventually(Ok(version), async || server.factor("m").await).await;
        }
        is_done.store(true, Ordering::Relaxed);
    };
    join(join_all((0..3).map(caller)), swaps).await;
    server.wait_for_index("m/101 READY, neighbour/7 READY").await;
}

#[tokio::test]
async fn overwritten_weights_and_a_swapped_symlink_deploy_but_broken_or_deleted_files_do_not() {
    let scaled =
        onnx::compile("input x FP32[N,1]\n external w 2048 w.bin\n y = Mul(x, w)\n output y FP32[N,2048]");
    let (folder, weights) = (Folder::empty(), |factor: f32| factor.to_le_bytes().repeat(2048));
    for (name, factor) in [("old", 2.0), ("new", 5.0)] {
        folder.write(&format!("{name}/m/1/model.onnx"), &scaled);
        folder.write(&format!("{name}/m/1/w.bin"), weights(factor));
    }
    symlink("old", folder.path("repo")).unwrap();
    let server = folder.start(&format!("serve repo {QUICK}")).await;
    let factor = async || server.infer("m", "x FP32 [[1]]").await.output().values::<f32>().unwrap()[2047];

    server.folder.write("old/m/1/w.bin", weights(3.0));
    eventually(3.0, factor).await;
    server.folder.write("old/m/1/w.bin", "");
    server.wait_for_log("its external weights cannot be read").await;
    assert_eq!(factor().await, 3.0);
    fs::remove_file(server.folder.path("old/m/1/w.bin")).unwrap();
    server.wait_for_log("is gone, and the model still serves").await;
    server.folder.remove("old/m/1");
    server.wait_for_log("no version in it").await;
    assert_eq!(factor().await, 3.0);

    symlink("new", server.folder.path("next")).unwrap();
    fs::rename(server.folder.path("next"), server.folder.path("repo")).unwrap();
    eventually(5.0, factor).await;
}

#[tokio::test]
async fn one_broken_model_stops_no_other_and_readiness_follows_the_setting() {
    for (is_strict, readiness) in [(true, 503), (false, 200)] {
        let folder = Folder::with_versions(&[("bad", &[1]), ("good", &[2])]);
        folder.write("repo/bad/config.pbtxt", "max_batch_size: 8\nmax_batch: 8");
        assert_contains(
            &folder.failure("serve repo --check").await,
            "1 of the models above cannot be served",
        );
        let server = folder.start(&format!("serve repo {QUICK} --strict-readiness {is_strict}")).await;
        assert_contains(
            &server.banner,
            "bad does not serve: repo/bad/config.pbtxt, line 2: field 'max_batch'",
        );
        assert_eq!((server.factor("good").await, server.factor("bad").await), (Ok(2), Err(503)));
        assert_eq!(server.get("/v2/health/ready").await.status, readiness);
        assert_eq!(server.get("/v2/models/good/ready").await.status, 200);

        server.folder.write("repo/bad/config.pbtxt", "max_batch_size: 8");
        eventually(200, async || server.get("/v2/health/ready").await.status.as_u16()).await;
    }
}

#[tokio::test]
async fn a_hangup_rereads_the_configuration_and_a_bad_one_changes_nothing() {
    let folder = Folder::with_versions(&[("m", &[1, 2])]);
    let toml = |workers, stable| {
        format!(
            "[batching.default]\nnum_batch_threads = {workers}\n[models.m]\npath = 'repo/m'\nversion_policy = 'all'\nversion_labels = {{ stable = {stable} }}\n"
        )
    };
    folder.write("jitney.toml", toml(1, 1));
    let server = folder.start("serve --config jitney.toml").await;
    assert_eq!(
        (server.factor("m/labels/stable").await, server.factor("m/labels/other").await),
        (Ok(1), Err(400))
    );
    assert_eq!(server.get("/v2/models/m").await.json()["versions"], serde_json::json!(["1", "2"]));

    server.folder.write("jitney.toml", toml(3, 2) + "oops = 1");
    server.signal("HUP").await;
    server.wait_for_log("nothing was changed: jitney.toml, line 7").await;
    assert_eq!((server.factor("m/labels/stable").await, server.metric("workers").await), (Ok(1), 1.0));

    server.folder.write("jitney.toml", toml(3, 2));
    server.signal("HUP").await;
    eventually(Ok(2), async || server.factor("m/labels/stable").await).await;
    assert_eq!(server.metric("workers").await, 3.0);
}

#[tokio::test]
async fn calls_load_and_unload_only_what_the_repository_holds() {
    let folder = Folder::with_versions(&[("a", &[2]), ("b", &[3])]);
    folder.write("outside/1/model.onnx", times(9));
    folder.failure("serve repo --model-control-mode=explicit --load-model=typo --check").await;
    let server = folder
        .start("serve --demo --model-repository=repo --model-control-mode=explicit --load-model=a")
        .await;
    let call = |path: &str, body| server.post(&format!("/v2/repository/models/{path}"), body);
    assert_eq!(server.index().await, "a/2 READY, b/ UNAVAILABLE, demo/1 READY");

    assert_eq!(call("b/load", "").await.status, 200);
    assert_eq!(call("a/unload", r#"{"parameters": {"unload_dependents": false}}"#).await.status, 200);
    assert_eq!((server.factor("a").await, server.factor("b").await), (Err(404), Ok(3)));
    let request = RepositoryModelRequest { model_name: "a".into(), ..Default::default() };
    server.call::<_, RepositoryModelResponse>("RepositoryModelLoad", request).await.unwrap();
    assert_eq!(server.factor("a").await, Ok(2));

    let absolute = jitney_protocol::headers::path_segment(server.folder.path("outside").to_str().unwrap());
    for path in ["..%2Foutside/load", &format!("{absolute}/load"), "demo/unload"] {
        call(path, "").await.assert_error(404, "is in no model repository");
    }
    call("b/load", r#"{"parameters": {"config": "{}"}}"#)
        .await
        .assert_error(400, "cannot bring its own `config`");
    server.folder.write("repo/b/4/model.onnx", "corrupt");
    call("b/load", "").await.assert_error(400, "it is not an ONNX model");
    assert_eq!(server.factor("b").await, Ok(3));
}

#[tokio::test]
async fn a_hangup_neither_forgets_a_missing_repository_nor_opens_the_server() {
    let folder = Folder::with_versions(&[("m", &[2])]);
    folder.write("keys", "admin");
    folder.write("jitney.toml", "[server]\nadmin_keys_file = 'keys'");
    let server = folder.start("serve repo --config jitney.toml --poll-interval 0s").await;
    server.folder.remove("repo");
    server.signal("HUP").await;
    server.wait_for_log("nothing was changed: repo: No such file").await;
    assert_eq!(server.factor("m").await, Ok(2));

    server.folder.write("jitney.toml", "");
    server.signal("HUP").await;
    server.wait_for_log("nothing was changed: the server would be left without").await;
}

#[tokio::test]
async fn a_label_keeps_its_version_until_the_next_one_serves() {
    let folder = Folder::with_versions(&[("m", &[1, 2, 4])]);
    let toml = |versions, stable| {
        format!(
            "[models.m]\npath = 'repo/m'\nversion_policy = {versions}\nversion_labels = {{ stable = {stable} }}"
        )
    };
    folder.write("jitney.toml", toml("[1, 2]", 1));
    folder.write("repo/m/3/model.onnx", "corrupt");
    let server = folder.start(&format!("serve --config jitney.toml {QUICK}")).await;
    server.folder.write("jitney.toml", toml("[3, 4]", 3));
    server.signal("HUP").await;
    server.wait_for_index("m/4 READY, m/3 UNAVAILABLE, m/2 READY, m/1 READY").await;
    assert_eq!(server.factor("m/labels/stable").await, Ok(1));

    server.folder.publish("m", 3);
    server.wait_for_index("m/4 READY, m/3 READY").await;
    assert_eq!(server.factor("m/labels/stable").await, Ok(3));
}

#[tokio::test]
async fn a_broken_config_shows_in_the_metrics_until_it_is_mended() {
    let server = Folder::with_versions(&[("m", &[1])]).start(&format!("serve repo {QUICK}")).await;
    server.folder.write("repo/m/config.pbtxt", "nonsense {");
    server.wait_for_index("m/1 READY, m/ UNAVAILABLE").await;
    assert!(server.metric("model_loads_total outcome=failed").await >= 1.0);
    assert_eq!(server.metric("model_ready version=").await, 0.0);
    server.folder.write("repo/m/config.pbtxt", "");
    server.wait_for_index("m/1 READY").await;
    assert!(!server.get("/metrics").await.text().contains(r#"model="m",version="""#));
}

#[tokio::test]
async fn a_file_that_is_copied_over_a_serving_one_deploys_once_it_loads() {
    let folder = Folder::with_versions(&[("m", &[2])]).with_text_model("text", text::ENCODER, &[]);
    folder.write("lone.onnx", times(2));
    folder.write("repo/m/config.pbtxt", "output { name: 'y' label_filename: 'labels.txt' }");
    folder.write("repo/m/labels.txt", "old");
    let server = folder.start(&format!("serve repo lone.onnx text/model.onnx --pooling mean {QUICK}")).await;
    for (model, path) in [("lone", "lone.onnx"), ("m", "repo/m/2/model.onnx")] {
        server.folder.write(path, &times(5)[..30]);
        server.wait_for_log(&format!("{path}: it is not an ONNX model")).await;
        assert_eq!(server.factor(model).await, Ok(2));
        server.folder.write(path, times(5));
        eventually(Ok(5), async || server.factor(model).await).await;
    }

    server.folder.write("repo/m/labels.txt", "new");
    let labels = async || server.get("/v2/models/m").await.json()["properties"]["classes.y"].take();
    eventually(r#"["new"]"#.into(), labels).await;

    let tokenizer = server.folder.path("text/tokenizer.json");
    let mut swapped: serde_json::Value = serde_json::from_slice(&fs::read(&tokenizer).unwrap()).unwrap();
    let vocabulary = &mut swapped["model"]["vocab"];
    (vocabulary["a"], vocabulary["b"]) = (vocabulary["b"].clone(), vocabulary["a"].clone());
    fs::write(&tokenizer, swapped.to_string()).unwrap();
    let embedded = async || server.embedded(serde_json::json!({ "input": "a" })).await.remove(0);
    eventually("<>b".to_owned(), embedded).await;
    fs::remove_file(tokenizer).unwrap();
    server.wait_for_log("is gone, and the model still serves").await;
    assert_eq!(embedded().await, "<>b");
}
