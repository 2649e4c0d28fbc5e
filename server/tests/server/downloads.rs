//! Finding and installing the runtime, and fetching models, against a stand-in pip and a stand-in hub.

use std::{
    convert::Infallible,
    fs,
    os::unix::fs::{PermissionsExt, symlink},
};

use bytes::Bytes;
use http_body_util::Full;
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;

use crate::support::*;

const NOTHING_INSTALLED: &str = "ORT_DYLIB_PATH= XDG_CACHE_HOME=$PWD/cache";

/// Report 23.
#[tokio::test]
async fn a_missing_or_old_library_is_an_error_and_not_a_hang() {
    let folder = Folder::empty();
    folder.compile_library(
        "old.so",
        r#"static const char *version(void) { return "1.19.2"; }
           static const void *base[] = { 0, version };
           const void *OrtGetApiBase(void) { return base; }"#,
    );

    let cases =
        [("missing.so", "No such file"), ("old.so", "version 1.19.2 is too old"), ("old.so.c", "old.so.c")];
    for (library, expected) in cases {
        let message = folder.failure(&format!("ORT_DYLIB_PATH={library} serve --demo")).await;
        assert_contains(&message, expected);
        assert_contains(&message, "version 1.24 or later");
    }
}

#[tokio::test]
async fn an_install_that_cannot_be_trusted_leaves_nothing_behind() {
    let folder = Folder::empty();
    let serve = async |rest: &str| {
        folder.failure(&format!("{NOTHING_INSTALLED} PATH=$PWD/bin serve --demo {rest}")).await
    };
    assert_contains(&serve("--offline").await, "is not installed; run `jitney runtime install`");
    assert_contains(
        &serve("").await,
        "there is no pip on the PATH; fix that and try again, or set ORT_DYLIB_PATH",
    );

    let pip = folder.write("bin/pip", "#!/bin/sh\n[ $1 = --version ] || echo tampered > onnxruntime.whl\n");
    fs::set_permissions(pip, fs::Permissions::from_mode(0o755)).unwrap();
    assert_contains(&serve("").await, "the download's SHA-256 is");
    let left: Vec<_> =
        fs::read_dir(folder.path("cache/jitney")).unwrap().map(|file| file.unwrap().file_name()).collect();
    assert_eq!(left, ["install.lock"]);
}

#[tokio::test]
async fn the_python_environment_that_holds_the_program_supplies_the_runtime() {
    let folder = Folder::empty();
    let library = folder.cpu_runtime().await;

    // Beside the binary, so that a hard link can stand in for a copy.
    let environment = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let [bin, package] =
        ["bin", "lib/python3.12/site-packages/onnxruntime"].map(|path| environment.path().join(path));
    [&bin, &package].into_iter().try_for_each(fs::create_dir_all).unwrap();
    fs::hard_link(env!("CARGO_BIN_EXE_jitney"), bin.join("jitney")).unwrap();
    symlink(library.parent().unwrap(), package.join("capi")).unwrap();

    let output =
        folder.command(&bin.join("jitney"), &format!("{NOTHING_INSTALLED} runtime")).output().await.unwrap();
    assert_contains(&String::from_utf8_lossy(&output.stdout), "(the Python environment)");
}

/// Serves `files` to callers that have the token `secret`.
async fn start_hub(files: Vec<(&'static str, Vec<u8>)>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let respond = move |request: http::Request<_>| {
        let file = files.iter().position(|(path, _)| *path == request.uri().path());
        let response = http::Response::builder().header("x-repo-commit", "c".repeat(40));
        let response = match file {
            _ if request.headers().get("authorization").is_none_or(|token| token != "Bearer secret") => {
                response.status(401)
            }
            None => response.status(404),
            Some(at) => {
                response.header("etag", format!("\"blob{at}\"")).header("content-length", files[at].1.len())
            }
        };
        let body = Full::new(Bytes::from(file.map(|at| files[at].1.clone()).unwrap_or_default()));
        std::future::ready(Ok::<_, Infallible>(response.body(body).unwrap()))
    };
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            tokio::spawn(
                http1::Builder::new().serve_connection(TokioIo::new(socket), service_fn(respond.clone())),
            );
        }
    });
    url
}

#[tokio::test]
async fn hub_models_are_fetched_into_the_standard_cache_and_then_work_offline() {
    let hub = start_hub(vec![
        (
            "/o/r/resolve/main/model.onnx",
            onnx::compile(&DOUBLE.replace("const two FP32 2", "external two 1 model.data")),
        ),
        ("/o/r/resolve/main/model.data", 2f32.to_le_bytes().into()),
        ("/o/r/resolve/v2/onnx/other.onnx", onnx::compile(ARITHMETIC)),
        ("/o/t/resolve/main/onnx/model.onnx", onnx::compile(text::ENCODER)),
        ("/o/t/resolve/main/tokenizer.json", text::tokenizer().into()),
        ("/o/t/resolve/main/1_Pooling/config.json", br#"{"pooling_mode_cls_token": true}"#.into()),
    ])
    .await;
    let home = Folder::empty();
    let variables =
        format!("HF_ENDPOINT={hub} HF_HUB_CACHE={} NO_PROXY=127.0.0.1", home.path("hub").display());
    let models = "serve hf:o/r hf:o/t other=hf:o/r@v2:onnx/other.onnx";
    let fail = async |rest: &str| home.failure(&format!("{variables} {rest}")).await;
    assert_contains(&fail("HF_HUB_OFFLINE=1 serve hf:o/r").await, "is not in the cache");
    assert_contains(&fail("HF_TOKEN=wrong serve hf:o/r").await, "set HF_TOKEN");
    assert_contains(&fail("HF_TOKEN=secret serve hf:o/r:typo.onnx").await, "the hub has no typo.onnx");

    for rest in [format!("HF_TOKEN=secret {models}"), format!("HF_TOKEN=wrong {models} --offline")] {
        let server = Folder::empty().start(&format!("{variables} {rest}")).await;
        assert_eq!(server.infer("r", "x FP32 [[1]]").await.output(), tensor("FP32 [[2]]"));
        assert_eq!(server.get("/v2/models/other").await.json()["outputs"][0]["name"], "sum");
        assert_eq!(server.embedded(serde_json::json!({ "model": "o/t", "input": "a" })).await, ["<"]);
    }
    let closed = TcpListener::bind("127.0.0.1:0").await.unwrap().local_addr().unwrap();
    std::fs::remove_dir_all(home.path("hub/models--o--t/.no_exist")).unwrap();
    let server =
        Folder::empty().start(&format!("{variables} HF_ENDPOINT=http://{closed} serve hf:o/t")).await;
    assert_eq!(server.embedded(serde_json::json!({ "input": "a" })).await, ["<"], "the hub is down");
    assert!(home.path(&format!("hub/models--o--r/snapshots/{}/model.onnx", "c".repeat(40))).is_symlink());
}
