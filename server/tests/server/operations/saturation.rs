//! The autoscaling gauge is fed by the real workers and processes. How near it is to the truth is a benchmark's job.

use crate::support::*;

#[tokio::test]
async fn a_run_that_is_under_way_counts() {
    let server = Server::start(&[("slow", SLOW)], &format!("{ONE_THREAD} --model-memory 1GiB")).await;
    assert_eq!(server.metric("saturation_ratio").await, 0.0);
    let _running = tokio::spawn(server.infer("slow", "x INT64 [[8000]]"));
    eventually(true, async || server.metric("saturation_ratio").await > 0.2).await;
    assert!(server.get("/status.json").await.json()["saturation"].as_f64().unwrap() > 0.2);
    assert_eq!(server.metric("batch_rows_count").await, 0.0, "the run should not have ended");
    if cfg!(target_os = "linux") {
        assert!(server.metric("model_cpu_seconds_total").await > 0.0);
    }
}
