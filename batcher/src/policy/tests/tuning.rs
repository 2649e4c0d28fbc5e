//! The defaults against a search by hand over batch size and timeout.

use std::time::Duration;

use super::simulator::{Call, ONE_ROW, World, simulate};
use super::workloads::{ACCELERATED, FOREST, MINILM, MODELS, Model, TINY};
use crate::cost::CostCurve;
use crate::policy::QueuePolicy;
use crate::types::Settings;

const WORKERS: [usize; 3] = [1, 2, 8];

/// Timeouts are in proportion to a run's fixed cost, which is all that waiting can save.
fn grid(model: &Model) -> impl Iterator<Item = Settings> {
    let fixed_cost = Duration::from_secs_f64(model.curve().fixed);
    let points = [4, 8, 32, 64].into_iter().flat_map(|size| [0.0, 0.25, 2.0].map(|timeout| (size, timeout)));
    points.chain([(1, 0.0)]).map(move |(size, timeout)| Settings {
        max_batch_size: Some(size),
        batch_timeout: Some(fixed_cost.mul_f64(timeout)),
        ..Settings::default()
    })
}

fn throughput(model: &Model, workers: usize, callers: usize, settings: Settings) -> f64 {
    let history = model.closed_loop(&model.world(workers, settings), callers, 400 + 16 * callers);
    history.goodput(history.steady_part(), Duration::MAX)
}

#[test]
fn the_defaults_match_the_best_throughput() {
    for (model, workers) in
        MODELS.iter().chain([&FOREST]).flat_map(|model| WORKERS.map(|workers| (model, workers)))
    {
        for callers in [1, 3, 8, 20, 64] {
            let throughput = |settings| throughput(model, workers, callers, settings);
            let share = throughput(Settings::default()) / grid(model).map(throughput).fold(0.0, f64::max);
            assert!(share >= 0.95, "{}, {workers} workers, {callers} callers: {share:.3}", model.name);
        }
    }
}

#[test]
fn the_defaults_are_close_to_the_best_p99_at_half_capacity() {
    for (model, workers) in
        MODELS.iter().chain([&FOREST]).flat_map(|model| WORKERS.map(|workers| (model, workers)))
    {
        let rate = model.ideal_rate(workers) / 2.0;
        let seconds = 0.0..2000.0 / rate;
        let p99 = |settings| {
            let history = simulate(&model.world(workers, settings), model.poisson(rate, seconds.clone()));
            history.percentile(99, seconds.clone())
        };
        let ratio = p99(Settings::default()).div_duration_f64(grid(model).map(p99).min().unwrap());
        // With eight workers and a mostly fixed cost, a short fixed wait does better than the automatic one.
        let expected = match (model.name, workers) {
            ("tiny" | "forest", 8) => 1.4..1.5,
            ("accelerated", 8) => 1.3..1.45,
            _ => 0.0..1.2,
        };
        assert!(expected.contains(&ratio), "{}, {workers} workers: {ratio:.3}", model.name);
    }
}

#[test]
fn a_lone_caller_never_waits() {
    for model in MODELS {
        let history = model.closed_loop(&model.world(2, Settings::default()), 1, 100);
        let batches: Vec<_> = history.batches.iter().map(|batch| batch.at).collect();
        let arrivals: Vec<_> = history.requests.iter().map(|request| request.call.at).collect();
        assert_eq!(batches, arrivals, "{}", model.name);
    }
}

#[test]
fn a_closed_loop_is_gathered_and_leaves_with_its_last_caller() {
    for (model, callers) in [(MINILM, 2), (MINILM, 3), (ACCELERATED, 20)] {
        let history = model.closed_loop(&model.world(1, Settings::default()), callers, 300);
        let whole: Vec<_> = history.batches.windows(2).filter(|pair| pair[1].rows == callers).collect();
        assert!(whole.len() * callers >= 250, "{}: {} whole batches", model.name, whole.len());
        for pair in whole {
            let last_caller = history.requests[pair[1].tasks[callers - 1].request].call;
            assert_eq!(pair[1].at, last_caller.at.max(pair[0].ends), "{}", model.name);
        }
    }
}

#[test]
fn callers_of_a_flat_cost_stay_together_through_a_pause() {
    let world = FOREST.world(2, Settings::default());
    let call = |micros| Call { at: Duration::from_micros(micros), ..ONE_ROW };
    let stream = |start: u64, pause: u64| {
        (0..64).map(move |at| call(start + 10 * at + if at < 40 { 0 } else { pause }))
    };
    let calls = (0..64).map(|_| call(0)).chain(stream(7500, 0)).chain(stream(15_500, 600));
    let history = simulate(&World { noise: 0.0, ..world }, calls);
    assert_eq!(Vec::from_iter(history.batches.iter().map(|batch| batch.rows)), [64; 3]);
}

#[test]
fn a_measured_size_does_not_decide_what_is_too_large() {
    let settings = Settings { max_enqueued_batches: Some(4), ..Settings::default() };
    let cost = CostCurve::new(0.0, 1e-3, 0.0);
    let world = World {
        queues: vec![(QueuePolicy::new(settings, Some(cost.clone())), cost)],
        ..TINY.world(1, Settings::default())
    };
    let is_served = |rows| simulate(&world, [Call { rows, ..ONE_ROW }]).requests[0].latency.is_some();
    assert_eq!((world.queues[0].0.limits.rows, is_served(256), is_served(257)), (1, true, false));
}
