//! `jitney loadtest` against this server: over TLS, and on each task's route.

use std::fs;

use futures_util::future::join_all;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::Value;

use crate::support::*;

const SHORT: &str = "--rate 50 --arrivals uniform --duration 200ms --warmup 0";

/// Runs a verified test of ten requests, all of which must get right answers.
async fn pass(server: &Server, arguments: &str) {
    let results = tempfile::NamedTempFile::new().unwrap();
    let command = format!("loadtest {arguments} {SHORT} --verify --json {}", results.path().display());
    let output = server.folder.jitney(&command).output().await.unwrap();
    let report = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(output.status.success(), "{arguments}: {report}");
    let results: Value = serde_json::from_slice(&fs::read(results).unwrap()).unwrap();
    assert_eq!(results["runs"][0]["requests"]["ok"], 10, "{arguments}: {report}");
}

fn authority(name: &str, last_year: i32) -> CertifiedIssuer<'static, KeyPair> {
    let mut params = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.not_after = rcgen::date_time_ymd(last_year, 1, 1);
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

async fn serve_with_tls(certificate: String, key: &KeyPair) -> Server {
    let folder = Folder::with_models(&[("m", DOUBLE)]);
    folder.write("cert.pem", certificate);
    folder.write("key.pem", key.serialize_pem());
    folder.start("serve m.onnx --tls-certificate cert.pem --tls-key key.pem").await
}

#[tokio::test]
async fn every_protocol_works_over_tls_with_a_private_authority() {
    let (ours, key) = (authority("ours", 4000), KeyPair::generate().unwrap());
    let signed = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap().signed_by(&key, &ours).unwrap();
    let server = serve_with_tls(signed.pem(), &key).await;
    server.folder.write("ours.pem", format!("\u{feff}{}", ours.pem().replace('\n', "\r\n")));
    server.folder.write("other.pem", authority("other", 4000).pem());
    server.folder.write("bodies", "{\"instances\": [[1]]}\n{\"instances\": [[2]]}\n");

    let url = &server.url;
    // A request of this length takes several TLS records.
    let tensors =
        ["json", "binary", "grpc", "tfs"].map(|it| format!("{url} -p {it} --length 9000 --distinct 2"));
    let raw = format!("{url}/v1/models/m:predict -p raw -i bodies");
    let trusting =
        Vec::from_iter(tensors.iter().chain([&raw]).map(|it| format!("{it} --ca-certificate ours.pem")));
    join_all(trusting.iter().map(|arguments| pass(&server, arguments))).await;

    let mistakes = [
        (url.clone(), "with --ca-certificate"),
        (format!("{url} --ca-certificate other.pem -p grpc"), "with --ca-certificate"),
        (format!("{url} --ca-certificate key.pem"), "no valid PEM certificate"),
        (url.replace("127.0.0.1", "localhost") + " --ca-certificate ours.pem", "the URL's host"),
        (url.replace("https", "http"), "https://"),
    ];
    for (arguments, expected) in mistakes {
        assert_contains(&server.folder.failure(&format!("loadtest {arguments}")).await, expected);
    }
}

/// `openssl req -x509` makes a certificate that is its own authority.
#[tokio::test]
async fn a_self_signed_certificate_is_trusted_for_its_own_name_and_dates() {
    let (valid, expired) = (authority("server", 4000), authority("server", 2001));
    let server = serve_with_tls(valid.pem(), valid.key()).await;
    server.folder.write("other.pem", authority("server", 4000).pem());
    pass(&server, &format!("{} --length 1 --distinct 2 --ca-certificate cert.pem", server.url)).await;

    let old = serve_with_tls(expired.pem(), expired.key()).await;
    let mistakes = [
        (&server, server.url.replace("127.0.0.1", "localhost"), "cert.pem", "not valid for name"),
        (&server, server.url.clone(), "other.pem", "with --ca-certificate"),
        (&old, old.url.clone(), "cert.pem", "expired"),
    ];
    for (server, url, trusted, expected) in mistakes {
        let arguments = format!("loadtest {url} --ca-certificate {trusted}");
        assert_contains(&server.folder.failure(&arguments).await, expected);
    }
}

#[tokio::test]
async fn each_text_task_runs_a_row_for_each_text() {
    let server = text::one_of_each("").await;
    server.folder.write("texts", "a\nb b\nc\na c\nb\nc c a\n");
    // The file makes three requests, or two that also have a query. Each is first sent alone.
    for (protocol, model, distinct) in [("embeddings", "m", 3), ("rerank", "r", 2), ("classify", "c", 3)] {
        let arguments = format!("{} -p {protocol} -m {model} --rows 2", server.url);
        pass(&server, &format!("{arguments} --input texts")).await;
        server.wait_for(&format!("batch_rows_sum model={model}"), f64::from(2 * (distinct + 10))).await;
        pass(&server, &format!("{arguments} --distinct 2 --length 1..3")).await;
    }
    let wrong_task = format!("loadtest {} -p classify -m m", server.url);
    assert_contains(&server.folder.failure(&wrong_task).await, "/embed");
}

#[tokio::test]
async fn records_come_from_csv_from_json_or_from_the_metadata() {
    let model = "input a FP32[N,1]\n input b FP32[N,1]\n y = Sub(a, b)\n output y FP32[N,1]";
    let server = Server::start(&[("m", model)], "").await;
    server.folder.write("table.csv", "b,note,a\r\n1,\"x,y\",2\r\n3,,5\r\n\r\n4,z,9\r\n0,,1\r\n");
    server.folder.write("lines", [1, 2, 3, 4].map(|a| format!("{{\"b\": 1, \"a\": {a}}}\n")).concat());
    for (earlier, source) in (0..).zip(["--input table.csv", "--input lines", "--distinct 2"]) {
        pass(&server, &format!("{} -p records --rows 2 {source}", server.url)).await;
        server.wait_for("batch_rows_sum model=m", f64::from((earlier + 1) * 2 * (2 + 10))).await;
    }
}

#[tokio::test]
async fn pictures_are_made_up_or_come_from_a_folder() {
    use image::ImageFormat::{Jpeg, Png, WebP};
    use pictures::*;

    let models = [("labels", COLOURS, colour_names(), vit()), ("vectors", MIRROR, Value::Null, unchanged())];
    let server = serve(&models, "").await;
    for (name, red, format) in [("a.JPG", 0, Jpeg), ("b.png", 99, Png), ("c.webp", 255, WebP)] {
        server.folder.write(&format!("photos/{name}"), plain([red, 0, 0], 8, format));
    }
    for other in ["photos/._a.JPG", "photos/notes.txt"] {
        server.folder.write(other, "not a picture");
    }
    for (protocol, model) in [("classify-image", "labels"), ("embed-image", "vectors")] {
        let arguments = format!("{} -p {protocol} -m {model}", server.url);
        pass(&server, &format!("{arguments} --input photos")).await;
        server.wait_for(&format!("batch_rows_sum model={model}"), 3.0 + 10.0).await;
        pass(&server, &format!("{arguments} --distinct 2 --length 1..40")).await;
    }
}
