//! Floods and long runs, with no settings. The figures are tested on a virtual clock, so the margins here are wide.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::{
    spawn,
    time::{Instant, sleep, sleep_until, timeout},
};

use crate::support::*;

/// Loops as many times as its input says. It adds a thousand turns, so that a lone caller gets the idle cores.
const LOOP: &str = "
    input x INT64[N,1]
    const yes BOOL true
    const least INT64 1000
    asked = ReduceMax(x) keepdims=0
    turns = Add(asked, least)
    y = Loop(turns, yes, x) body=@body
    output y INT64[N,1]
    graph body
    input turn INT64[]
    input going BOOL[]
    input before INT64[?]
    still = Identity(going)
    after = Identity(before)
    output still BOOL[]
    output after INT64[?]";

const ENDLESS: &str = "x INT64 [[1000000000000]]";
const ALONE: &str = "--num-batch-threads 1 --intra-op-threads 1 --merge-requests false";

/// Starts a server, and returns it with a request that takes about 40 ms, and that request's time.
async fn slow_server() -> (Server, String, Duration) {
    let server = Server::start(&[("loop", LOOP)], ALONE).await;
    let time = async |turns: u32| {
        let started = Instant::now();
        assert_eq!(server.infer("loop", &format!("x INT64 [[{turns}]]")).await.status, 200);
        started.elapsed()
    };
    let sample = time(50_000).await.min(time(50_000).await);
    let turns = (50_000.0 * 0.04 / sample.as_secs_f64()) as u32;
    // These runs also correct the forecast, which was measured on few turns.
    let mut times = Vec::new();
    for _ in 0..25 {
        times.push(time(turns).await);
    }
    times.sort();
    (server, format!("x INT64 [[{turns}]]"), times[times.len() / 2])
}

/// Sends a request every `gap` for `seconds`. Gives each one's status and time, or `None` if its caller hung up.
async fn flood(
    server: &Server,
    row: &str,
    gap: Duration,
    seconds: f64,
    patience: Duration,
) -> Vec<Option<(u16, Duration)>> {
    let (start, mut calls) = (Instant::now(), Vec::new());
    for turn in 0..(seconds / gap.as_secs_f64()) as u32 {
        sleep_until(start + turn * gap).await;
        let (sent, reply) = (Instant::now(), timeout(patience, server.infer("loop", row)));
        calls.push(spawn(async move { Some((reply.await.ok()?.status.as_u16(), sent.elapsed())) }));
    }
    join_all(calls).await.into_iter().map(Result::unwrap).collect()
}

fn with_status(outcomes: &[Option<(u16, Duration)>], status: u16) -> Vec<Duration> {
    outcomes.iter().flatten().filter(|it| it.0 == status).map(|it| it.1).collect()
}

#[tokio::test]
async fn a_flood_of_callers_that_hang_up_is_still_served_or_refused() {
    let (server, row, run) = slow_server().await;
    let outcomes = flood(&server, &row, run / 5, 5.0, Duration::from_secs(1)).await;
    // A plain queue serves nobody after the first two seconds.
    let late = &outcomes[outcomes.len() / 2..];
    let (served, refused) = (with_status(late, 200).len(), with_status(late, 503).len());
    assert!(served > late.len() / 25 && refused > late.len() / 5, "{served} and {refused} of {}", late.len());
}

#[tokio::test]
async fn a_flood_of_patient_callers_is_refused_but_a_burst_is_not() {
    let (server, row, run) = slow_server().await;
    let burst = join_all((0..70).map(|_| server.infer("loop", &row))).await;
    assert!(burst.iter().all(|reply| reply.status == 200));

    let outcomes = flood(&server, &row, run / 4, 4.0, Duration::from_secs(60)).await;
    let (served, refused) = (with_status(&outcomes, 200).len(), with_status(&outcomes, 503).len());
    assert_eq!(served + refused, outcomes.len());
    assert!(refused > outcomes.len() / 10, "{refused} of {}", outcomes.len());
    assert_contains(&server.log(), "requests are coming faster than they can be served");
    assert_eq!(server.infer("loop", &row).await.status, 200);
}

#[tokio::test]
async fn a_lone_caller_on_every_core_does_not_stop_another_model() {
    let server = Server::start(&[("loop", LOOP), ("double", DOUBLE)], "").await;
    let endless = spawn(server.infer("loop", ENDLESS));
    server.wait_for("requests_in_flight model=loop", 1.0).await;
    for _ in 0..20 {
        let reply = timeout(Duration::from_secs(10), server.infer("double", "x FP32 [[1]]")).await;
        assert_eq!(reply.expect("it waits for the other model").output(), tensor("FP32 [[2]]"));
    }
    assert!(!endless.is_finished());
}

#[tokio::test]
async fn long_runs_on_every_worker_stop_other_models_only_if_the_user_set_the_count() {
    for (flags, is_served) in [("", true), ("--num-batch-threads 2", false)] {
        let flags = format!("--merge-requests false {flags}");
        let server = Server::start(&[("loop", LOOP), ("double", DOUBLE)], &flags).await;
        let callers = server.metric("workers").await as usize + 1;
        let endless: Vec<_> = (0..callers).map(|_| spawn(server.infer("loop", ENDLESS))).collect();
        server.wait_for("requests_in_flight model=loop", callers as f64).await;
        sleep(Duration::from_millis(100)).await;

        let patience = Duration::from_millis(if is_served { 10_000 } else { 300 });
        let reply = timeout(patience, server.infer("double", "x FP32 [[1]]")).await;
        assert_eq!(
            reply.ok().map(|reply| reply.output()),
            is_served.then(|| tensor("FP32 [[2]]")),
            "{flags}"
        );
        assert!(
            server.metric("queued_rows model=loop").await >= 1.0,
            "a model gets no spare beside its own runs"
        );
        assert!(!endless.iter().any(|call| call.is_finished()));
    }
}
