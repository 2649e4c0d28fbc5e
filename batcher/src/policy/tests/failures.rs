//! Requests that fail their batches, and batches that do not fit in memory.

use std::time::Duration;

use fastrand::Rng;

use super::overload::WORKERS;
use super::simulator::{CRASH, Call, World, simulate};
use super::workloads::{ACCELERATED, MINILM, MLP, SLOW};
use crate::types::Settings;

#[test]
fn a_stream_of_bad_requests_leaves_the_others_their_answers_and_most_of_the_time() {
    // The last figure is the least share of the usual throughput. It is low where one crash takes as long as 100 rows.
    let cases = [
        (SLOW, 0.1, 0.85),
        (MINILM, 0.01, 0.8),
        (MINILM, 0.1, 0.65),
        (ACCELERATED, 0.01, 0.1),
        (ACCELERATED, 0.1, 0.02),
        (MLP, 0.01, 0.2),
        (MLP, 0.1, 0.05),
    ];
    for (model, fraction, least) in cases {
        let mut random = Rng::with_seed(3);
        let flood = model.poisson(model.ideal_rate(WORKERS).min(1e4) * 1.1, 0.0..10.0);
        let calls = flood.map(|call| Call { is_bad: random.f64() < fraction, ..call });
        let history = simulate(&model.world(WORKERS, Settings::default()), calls);

        let share = history.goodput(1.0..10.0, Duration::MAX) / model.ideal_goodput(WORKERS) * 1.05;
        let busy: Duration = history.batches.iter().map(|batch| batch.ends - batch.at).sum();
        let retries = history.failed_retries.div_duration_f64(busy);
        let name = format!("{}, {fraction} fail after {CRASH:?}", model.name);
        println!("{name}: {share:.2} of the throughput, {retries:.2} of the time in failed retries");
        assert!(share >= least, "{name}");
        assert!(retries < 0.55, "{name}: the retry budget would run out");
    }
}

#[test]
fn batches_return_to_their_size_after_bad_requests_or_a_shortage_of_memory() {
    let (usual, ends) = (MINILM.world(WORKERS, Settings::default()), Duration::from_secs(3));
    let cramped = World { short_of_memory: Some((1, ends)), ..usual.clone() };
    for (world, has_bad_requests) in [(&usual, true), (&cramped, false)] {
        let flood = MINILM.poisson(2.0 * MINILM.ideal_rate(WORKERS), 0.0..20.0).zip(0..);
        let is_bad = |call: Call, n: usize| has_bad_requests && call.at < ends / 2 && n.is_multiple_of(10);
        let history = simulate(world, flood.map(|(call, n)| Call { is_bad: is_bad(call, n), ..call }));
        let [during, after] = [2.0..3.0, 12.0..20.0].map(|seconds| history.mean_batch_rows(seconds));
        assert!(during < 4.0 && after == 8.0, "{during} and {after} rows");
    }
}
