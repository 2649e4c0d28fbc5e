//! What the status page is given. The `status_page` conformance suite opens it in a browser.

use http::Method;
use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn the_page_is_open_and_its_data_needs_a_key() {
    let server = Folder::empty().start("JITNEY_API_KEY=k serve --demo").await;
    let page = server.get("/").await;
    assert_eq!((page.status.as_u16(), page.text().contains("demo")), (200, false));
    assert_contains(page.header("content-security-policy"), "default-src 'none'");
    assert_eq!(server.get("/status/main.js").await.status, 200);
    server.get("/status.json").await.assert_error(401, "needs an API key");
    let status = server.send(Method::GET, "/status.json", &[("x-api-key", "k")], "").await.json();
    assert_eq!((&status["needs_key"], &status["models"][0]["name"]), (&json!(true), &json!("demo")));
}

#[tokio::test]
async fn each_setting_says_where_it_came_from_and_the_counts_follow_requests() {
    let folder = Folder::with_models(&[("m", DOUBLE)]);
    folder.write("j.toml", "[models.m]\npath = 'm.onnx'\nlatency_target = '9s'\nmerge_requests = 'auto'");
    let server =
        folder.start("JITNEY_MAX_ENQUEUED_BATCHES=7 serve --config j.toml --num-batch-threads 3").await;
    server.infer("m", "x FP32 [[1], [2]]").await.output();
    server.infer("m", "z FP32 [[1]]").await.assert_error(400, "unknown input");

    let model = server.get("/status.json").await.json()["models"][0].take();
    for (name, origin) in [
        ("num_batch_threads", "--num-batch-threads"),
        ("max_enqueued_batches", "JITNEY_MAX_ENQUEUED_BATCHES"),
        ("latency_target", "j.toml, line 3"),
        ("max_batch_size", "measured"),
        ("merge_requests", "the probe"),
        ("request_timeout", "default"),
    ] {
        let setting = model["settings"].as_array().unwrap().iter().find(|it| it["name"] == name);
        assert_eq!(setting.unwrap()["origin"], origin, "{name}");
    }
    let counts = ["/requests/ok", "/requests/invalid", "/latency_count", "/runs", "/run_rows"];
    assert_eq!(
        counts.map(|at| model["counters"].pointer(at).unwrap().as_f64()),
        [1., 1., 1., 1., 2.].map(Some)
    );
}

#[tokio::test]
async fn the_manual_lists_exactly_the_metrics_that_there_are() {
    let server = Folder::empty().start("serve --demo").await;
    let text = server.get("/metrics").await.text();
    let mut served: Vec<_> = text.lines().filter_map(|line| line.strip_prefix("# TYPE jitney_")).collect();
    let rows = include_str!("../../../../docs/metrics.md").lines().filter_map(|line| {
        let [_, name, kind @ ("counter" | "gauge" | "histogram"), ..] =
            line.split('|').map(str::trim).collect::<Vec<_>>()[..]
        else {
            return None;
        };
        Some(format!("{} {kind}", name.trim_matches('`')))
    });
    let mut listed: Vec<_> = rows.collect();
    served.sort();
    listed.sort();
    assert_eq!(served, listed);
}

#[tokio::test]
async fn completions_know_the_settings() {
    let output = Folder::empty().jitney("completions bash").output().await.unwrap();
    assert_contains(&String::from_utf8(output.stdout).unwrap(), "--max-batch-size");
}
