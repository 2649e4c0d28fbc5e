//! Keys, TLS and logs.

use http::Method;
use jitney_protocol::pb::inference::{ServerLiveRequest, ServerLiveResponse};
use tokio::process::Command;

use crate::support::*;

#[tokio::test]
async fn keys_guard_everything_but_health_and_are_never_logged() {
    let folder = Folder::with_versions(&[("m", &[2])]);
    folder.write("keys", "\u{feff}# Callers.\r\n\r\n secret-one \r\nsecret-two");
    let flags = "serve repo --api-keys-file keys --model-control --metrics-port 0";
    assert_contains(&folder.failure(flags).await, "load and unload need a key of their own");
    assert_contains(
        &folder.failure("JITNEY_API_KEY= serve repo").await,
        "JITNEY_API_KEY: a key must be one word",
    );
    let server = folder.start(&format!("RUST_LOG=trace JITNEY_ADMIN_KEY=secret-admin {flags}")).await;
    let status = async |path: &str, header: (&str, &str)| {
        server.send(Method::POST, path, &[header], r#"{"instances": [[1]]}"#).await.status
    };
    let (predict, load) = ("/v1/models/m:predict", "/v2/repository/models/m/load");
    let cases = [
        (predict, ("authorization", "bearer secret-one"), 200),
        (predict, ("x-api-key", "secret-two"), 200),
        (predict, ("x-api-key", "secret-admin"), 200),
        (predict, ("x-api-key", "secret-on"), 401),
        (predict, ("authorization", "secret-one"), 401),
        (load, ("x-api-key", "secret-one"), 401),
        (load, ("x-api-key", "secret-admin"), 200),
    ];
    for (path, header, expected) in cases {
        assert_eq!(status(path, header).await, expected, "{path} {header:?}");
    }
    let refusal = server.infer_grpc("m", &request("x INT64 [[1]]")).await.unwrap_err();
    assert_eq!(refusal.code(), tonic::Code::Unauthenticated);
    server.get("/metrics").await.assert_error(401, "needs an API key");
    let metrics = server.banner.lines().nth(1).unwrap().rsplit(' ').next().unwrap();
    for open in ["/v2/health/live", "/v2/health/ready", metrics] {
        assert_eq!(server.get(open).await.status, 200, "{open}");
    }
    server.infer("m", "x INT64 [[1]]").await.assert_error(401, "needs an API key");
    let on_metrics_port = metrics.replace("/metrics", "/v2/models/m/infer");
    server.post(&on_metrics_port, "{}").await.assert_error(404, "there is no route");
    server.call::<_, ServerLiveResponse>("ServerLive", ServerLiveRequest {}).await.unwrap();
    let bulky = server.call::<_, ServerLiveResponse>("ServerLive", "x".repeat(2000)).await.unwrap_err();
    assert_eq!(bulky.code(), tonic::Code::ResourceExhausted);

    server.folder.write("keys", "secret-new");
    server.signal("HUP").await;
    eventually(401, async || status(predict, ("x-api-key", "secret-two")).await.as_u16()).await;
    assert_eq!(status(predict, ("x-api-key", "secret-new")).await, 200);
    assert!(!server.log().contains("secret-") && !server.banner.contains("secret-"));
}

#[tokio::test]
async fn tls_serves_both_versions_of_http_and_nothing_in_the_clear() {
    let folder = Folder::with_models(&[("m", DOUBLE)]);
    let [made, other] =
        [(); 2].map(|()| rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap());
    let certificate = folder.write("cert.pem", made.cert.pem());
    folder.write("key.pem", made.signing_key.serialize_pem());
    folder.write("other.pem", other.signing_key.serialize_pem());
    let serve = "serve m.onnx --tls-certificate cert.pem";
    for (rest, expected) in [
        ("", "needs `tls_key`"),
        ("--tls-key cert.pem", "cannot be read as a private key"),
        ("--tls-key other.pem", "is no certificate for"),
    ] {
        assert_contains(&folder.failure(&format!("{serve} {rest}")).await, expected);
    }
    let server = folder.start(&format!("{serve} --tls-key key.pem")).await;
    for version in ["1.1", "2"] {
        let mut curl = Command::new("curl");
        curl.args([
            "-s",
            "--noproxy",
            "*",
            &format!("--http{version}"),
            "-w",
            " %{http_version}",
            "-d",
            r#"{"instances": [[4]]}"#,
        ]);
        let output = curl
            .arg("--cacert")
            .arg(&certificate)
            .arg(format!("{}/v1/models/m:predict", server.url))
            .output()
            .await;
        assert_eq!(
            String::from_utf8(output.unwrap().stdout).unwrap(),
            format!(r#"{{"predictions":[[8.0]]}} {version}"#)
        );
    }
    assert!(
        !read_some(&mut server.begin("GET /v2/health/live HTTP/1.1\r\n\r\n").await).await.contains("200")
    );
}

#[tokio::test]
async fn json_logs_carry_request_ids_and_hold_back_repeats() {
    let twice = "input x FP32[N,1]\n y = Concat(x, x) axis=0\n output y FP32[M,1]";
    let server = Server::start(&[("m", twice)], "--merge-requests true --log-format JSON").await;
    let call =
        |headers| server.send(Method::POST, "/v1/models/m:predict", headers, r#"{"instances": [[1]]}"#);
    assert_eq!(call(&[("x-request-id", "a\"b")]).await.header("x-request-id"), "a\"b");
    let made_up = call(&[]).await.header("x-request-id").to_owned();
    futures_util::future::join_all((0..100).map(|_| call(&[]))).await;

    let lines = server
        .log()
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect::<Vec<serde_json::Value>>();
    let errors: Vec<_> =
        lines.iter().filter(|line| line["level"] == "ERROR").map(|line| &line["request_id"]).collect();
    assert_eq!(errors[..2], ["a\"b", &made_up]);
    assert!(errors.len() < 50, "{}", errors.len());
}

#[tokio::test]
async fn the_servers_paths_reach_the_log_and_no_caller() {
    let folder = Folder::empty();
    let weighted =
        onnx::compile("input x FP32[N,1]\n external w 2048 w.bin\n y = Mul(x, w)\n output y FP32[N,2048]");
    let files: [(&str, &[u8]); 10] = [
        ("good/1/model.onnx", &times(1)),
        ("good/config.pbtxt", b"max_batch_size: 2"),
        ("corrupt/1/model.onnx", b"corrupt"),
        ("typo/config.pbtxt", b"max_batch: 2"),
        ("empty/config.pbtxt", b""),
        ("labels/config.pbtxt", b"output { name: 'y' label_filename: 'absent.txt' }"),
        ("short/1/model.onnx", &weighted),
        ("short/1/w.bin", b"short"),
        ("samples/1/model.onnx", &onnx::compile(ARITHMETIC)),
        ("samples.json", br#"{"instances": [[1]]}"#),
    ];
    files.iter().for_each(|(name, bytes)| drop(folder.write(&format!("private/{name}"), bytes)));
    let root = folder.path("private").display().to_string();
    let flags = format!("--model-control --sample-inputs {root}/samples.json");
    let server = folder.start(&format!("TMPDIR={root} serve {root} {flags}")).await;

    let mut replies = vec![server.get("/status.json").await, server.post("/v2/repository/index", "").await];
    for model in ["corrupt", "typo", "empty", "labels", "short", "samples"] {
        replies.push(server.infer(model, "x FP32 [[1]]").await);
        replies.push(server.get(&format!("/v1/models/{model}")).await);
        replies.push(server.post(&format!("/v2/repository/models/{model}/load"), "").await);
        assert_contains(&server.log(), &format!("{root}/{model}"));
    }
    assert_contains(&replies[1].text(), "config.pbtxt, line 1: field 'max_batch'");
    assert_contains(&replies[1].text(), "truncated or corrupt");
    server.folder.remove("private");
    replies.push(server.post("/v2/repository/models/good/load", "").await);
    for reply in replies {
        assert!(!reply.text().contains("private"), "{}", reply.text());
    }
}
