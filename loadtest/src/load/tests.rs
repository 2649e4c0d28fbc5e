//! The driver against simulated servers on a virtual clock, where the true answers are known.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::StatusCode;
use indicatif::ProgressBar;
use parking_lot::Mutex;
use tokio::time::{self, Instant};
use tokio_util::sync::CancellationToken;

use super::{Driver, Level, Sweep, driver::GRACE};
use crate::{
    client::{Cause, Failure, Message, Protocol, Reply, Transport},
    results::{Arrivals, Load, Run},
    workload::{Model, Request, Workload},
};

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// A server whose script says when a request that arrives at a time is answered, or that it is refused.
struct Simulated {
    start: Instant,
    script: Mutex<Box<dyn FnMut(Duration) -> Option<Duration> + Send>>,
    arrivals: Mutex<Vec<Duration>>,
}

impl Transport for Simulated {
    async fn send(&self, _: &Message) -> Result<Reply, Failure> {
        let now = self.start.elapsed();
        self.arrivals.lock().push(now);
        let answered = self.script.lock()(now);
        time::sleep_until(self.start + answered.unwrap_or(now + ms(1))).await;
        answered.map(|_| Reply::default()).ok_or(Cause::Http(StatusCode::SERVICE_UNAVAILABLE).because("full"))
    }
}

fn driver(script: impl FnMut(Duration) -> Option<Duration> + Send + 'static) -> Driver<Simulated> {
    let request =
        Request { origin: String::new(), message: Message::Http1(Bytes::new()), rows: 1, answer: None };
    let model = Model { name: "m".into(), signature: Default::default(), requests: vec![request] };
    Driver {
        transport: Simulated {
            start: Instant::now(),
            script: Mutex::new(Box::new(script)),
            arrivals: Mutex::default(),
        },
        workload: Workload {
            protocol: Protocol::Json,
            models: vec![model],
            mix: vec![0],
            ignored: Vec::new(),
        },
        timeout: ms(30_000),
        seed: 1,
        max_connections: 10_000,
        // The CPU's clock is real. Spread over this many threads, it raises no warning.
        threads: 1 << 20,
        stop: CancellationToken::new(),
        progress: ProgressBar::hidden(),
    }
}

/// Serves one request at a time.
fn one_worker(service_time: Duration) -> impl FnMut(Duration) -> Option<Duration> + Send {
    let mut free_at = Duration::ZERO;
    move |now| {
        free_at = free_at.max(now) + service_time;
        Some(free_at)
    }
}

/// Answers in 10 ms, except from the first second to the eighth.
fn paused(now: Duration) -> Option<Duration> {
    Some(if (ms(1000)..ms(8000)).contains(&now) { ms(8000) } else { now } + ms(10))
}

fn ten_seconds(load: Load) -> Level {
    Level { load, warmup: Duration::ZERO, duration: ms(10_000) }
}

fn open(rate: f64, arrivals: Arrivals) -> Level {
    ten_seconds(Load::Open { rate, arrivals })
}

async fn run(driver: Driver<Simulated>, level: Level) -> Run {
    Arc::new(driver).run(level).await.unwrap()
}

async fn interrupt(after: Duration, level: Level) -> Run {
    let driver = driver(paused);
    let stop = driver.stop.clone();
    tokio::spawn(async move {
        time::sleep(after).await;
        stop.cancel();
    });
    run(driver, level).await
}

#[track_caller]
fn assert_near(found: f64, expected: f64, share: f64) {
    assert!((found - expected).abs() <= share * expected, "{found} is not within {share} of {expected}");
}

#[tokio::test(start_paused = true)]
async fn a_pause_of_seven_seconds_in_ten_shows_in_the_median() {
    // With few connections, most requests wait in the generator, and their clocks must run all the same.
    for max_connections in [10_000, 100] {
        let run = run(Driver { max_connections, ..driver(paused) }, open(100.0, Arrivals::Uniform)).await;
        let latency = run.latency_seconds.unwrap();
        // Three in ten are prompt, and the others wait evenly from 0 to 7 s.
        assert_near(latency.p50, 2.0, 0.04);
        assert_near(latency.p90, 6.0, 0.01);
        assert_near(latency.max, 7.0, 0.01);
        assert_eq!(run.requests.ok, 1000);
        assert_eq!(run.warnings.iter().any(|it| it.contains("--max-connections")), max_connections == 100);
        let during = run.timeline.iter().find(|slice| slice.start_seconds >= 4.0).unwrap();
        assert_near(during.latency_seconds.unwrap().p50, 4.0, 0.03);
    }
}

#[tokio::test(start_paused = true)]
async fn a_closed_loop_hides_the_pause_and_says_so() {
    let run = run(driver(paused), ten_seconds(Load::Closed { concurrency: 4 })).await;
    assert_near(run.latency_seconds.unwrap().p99, 0.010, 0.01);
    assert!(matches!(&run.warnings[..], [only] if only.contains("--rate shows it")), "{:?}", run.warnings);
}

#[tokio::test(start_paused = true)]
async fn a_slow_server_gets_the_same_schedule_as_a_fast_one() {
    let mut schedules = Vec::new();
    for service_time in [ms(1), ms(500)] {
        let driver = Arc::new(driver(one_worker(service_time)));
        driver.run(open(50.0, Arrivals::Bursty)).await.unwrap();
        schedules.push(driver.transport.arrivals.lock().clone());
    }
    assert_eq!(schedules[0].len(), 500);
    assert_eq!(schedules[0], schedules[1]);
}

#[tokio::test(start_paused = true)]
async fn percentiles_are_those_of_the_service_time() {
    for load in [Load::Closed { concurrency: 1000 }, Load::Open { rate: 1000.0, arrivals: Arrivals::Poisson }]
    {
        // Each of 1 to 1000 ms in turn, shuffled.
        let mut times = (0..).map(|index| ms(index * 617 % 1000 + 1));
        let run = run(driver(move |now| Some(now + times.next()?)), ten_seconds(load)).await;
        let latency = run.latency_seconds.unwrap();
        let found = [latency.p50, latency.p90, latency.p99, latency.p999, latency.max];
        found
            .into_iter()
            .zip([0.5, 0.9, 0.99, 0.999, 1.0])
            .for_each(|(found, truth)| assert_near(found, truth, 0.005));
        assert_eq!(run.warnings, [""; 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn goodput_leaves_out_the_warm_up_and_the_backlog() {
    let level = Level { warmup: ms(2000), ..open(200.0, Arrivals::Uniform) };
    let run = run(driver(one_worker(ms(10))), level).await;
    assert_eq!((run.requests.ok, run.offered_per_second, run.goodput_per_second), (2000, 200.0, 100.0));
    assert_near(run.latency_seconds.unwrap().min, 2.01, 0.01);
}

#[tokio::test(start_paused = true)]
async fn timeouts_count_as_latency_and_refusals_do_not() {
    let script = |now: Duration| match now.as_secs() {
        0..6 => None,
        6..9 => Some(now + ms(20)),
        _ => Some(ms(99_000)),
    };
    let run = run(Driver { timeout: ms(2000), ..driver(script) }, open(100.0, Arrivals::Uniform)).await;
    assert_eq!((run.requests.refused, run.requests.ok, run.requests.timed_out), (600, 300, 100));
    assert_near(run.latency_seconds.unwrap().p50, 0.020, 0.06);
    assert_near(run.latency_seconds.unwrap().p90, 2.0, 0.01);
}

#[tokio::test(start_paused = true)]
async fn a_generator_that_falls_behind_says_so() {
    let frozen = async {
        time::sleep(ms(5000)).await;
        time::advance(ms(1000)).await;
    };
    let (run, ()) = tokio::join!(run(driver(one_worker(ms(1))), open(100.0, Arrivals::Poisson)), frozen);
    assert_eq!(run.requests.ok, 1000);
    assert!(run.warnings[0].contains("the generator fell behind"), "{:?}", run.warnings);
}

#[tokio::test(start_paused = true)]
async fn ctrl_c_keeps_the_results_so_far_and_the_requests_that_were_stuck() {
    for (level, stuck) in
        [(open(100.0, Arrivals::Uniform), 300), (ten_seconds(Load::Closed { concurrency: 1 }), 1)]
    {
        let start = Instant::now();
        let run = interrupt(ms(3995), level).await;
        assert_eq!(start.elapsed(), ms(3995) + GRACE);
        assert_eq!((run.duration_seconds, run.requests.ok, run.requests.timed_out), (3.995, 100, stuck));
        assert_near(run.latency_seconds.unwrap().max, 3.995, 0.01);
    }
}

#[tokio::test(start_paused = true)]
async fn ctrl_c_shortens_the_window_when_nothing_is_in_flight() {
    // Repeated, since `select!` polls its branches in a random order.
    for _ in 0..20 {
        let run = interrupt(ms(550), open(10.0, Arrivals::Uniform)).await;
        assert_eq!((run.duration_seconds, run.requests.sent, run.requests.ok), (0.55, 6, 6));
    }
}

#[tokio::test(start_paused = true)]
async fn a_sweep_finds_the_true_capacity() {
    let cases = [
        // Evenly spaced requests do not queue below 100 a second.
        (Arrivals::Uniform, ms(50), ms(10_000), 100.0, 0.04),
        // No latency gives away the backlog here, so goodput must.
        (Arrivals::Uniform, ms(20_000), ms(10_000), 100.0, 0.06),
        // By Erlang's formula for an M/D/1 queue, 1% of requests wait over 90 ms at 77 a second.
        (Arrivals::Poisson, ms(100), ms(120_000), 77.0, 0.10),
    ];
    for (arrivals, latency_target, duration, truth, share) in cases {
        let sweep = Sweep { arrivals, warmup: ms(1000), duration, latency_target, max_error_rate: 0.0 };
        let (runs, capacity) = sweep.run(&Arc::new(driver(one_worker(ms(10))))).await.unwrap();
        assert_near(capacity.rate.unwrap(), truth, share);
        assert!(runs.is_sorted_by_key(|run| run.requests.sent));
        assert!(
            runs[0].offered_per_second < 0.5 * truth && runs.last().unwrap().offered_per_second > 1.1 * truth
        );
    }
}

#[tokio::test(start_paused = true)]
async fn shedding_load_is_not_capacity() {
    // Refuses whatever comes within 10 ms of the last request that it took.
    let mut free_at = Duration::ZERO;
    let sheds = move |now| {
        (now >= free_at).then(|| {
            free_at = now + ms(10);
            free_at
        })
    };
    let (arrivals, latency_target) = (Arrivals::Uniform, ms(100));
    let sweep = Sweep { arrivals, warmup: ms(0), duration: ms(500), latency_target, max_error_rate: 0.01 };
    let (_, capacity) = sweep.run(&Arc::new(driver(sheds))).await.unwrap();
    assert_near(capacity.rate.unwrap(), 100.0, 0.04);
}
