//! Floods of patient callers, and the long queues that are not floods.

mod pipelines;

use std::time::Duration;

use super::simulator::{Call, History, ONE_ROW, World, simulate};
use super::workloads::{ACCELERATED, BULKY, HEAVY, MINILM, MIXED_MINILM, MLP, Model, SLOW};
use crate::types::{Error, Settings, TimeLimit};

pub const WORKERS: usize = 2;

/// Changes a call, given its number.
pub type Change = fn(Call, u64) -> Call;

/// Half of capacity until 20 s, a flood until 50 s, and half of capacity again until 70 s.
pub fn three_phases(model: Model, settings: Settings, change: impl Fn(Call) -> Call) -> History {
    let phases = [(0.5, 0.0..20.0), (3.0, 20.0..50.0), (0.5, 50.0..70.0)].into_iter();
    let calls = phases.flat_map(|(load, seconds)| model.poisson(load * model.ideal_rate(WORKERS), seconds));
    simulate(&model.world(WORKERS, settings), calls.map(change))
}

#[test]
fn a_latency_target_holds_through_a_flood_and_costs_little() {
    for (model, target) in [(MINILM, 200), (MINILM, 1000), (MIXED_MINILM, 500)] {
        let (name, target) = (format!("{}, {target} ms", model.name), Duration::from_millis(target));
        let peak = model.closed_loop(&model.world(WORKERS, Settings::default()), 64, 4000);
        let settings = Settings { latency_target: Some(target), ..Settings::default() };
        let at_capacity = model.closed_loop(&model.world(WORKERS, settings.clone()), 8, 1000);
        let history = three_phases(model, settings, |call| call);

        let share = history.goodput(20.0..50.0, target) / peak.goodput(peak.steady_part(), Duration::MAX);
        let (rows, usual_rows) =
            (history.mean_batch_rows(21.0..50.0), at_capacity.mean_batch_rows(at_capacity.steady_part()));
        let [before, during, after] =
            [0.0..20.0, 20.0..50.0, 52.0..62.0].map(|seconds| history.percentile(99, seconds));
        assert!(share >= 0.9, "{name}: {share:.3} of the peak");
        assert!(during <= target, "{name}: {during:?}");
        assert!(rows >= 0.99 * usual_rows, "{name}: batches shrank from {usual_rows} to {rows}");
        assert!(after <= before.mul_f64(1.5), "{name}: {before:?} before, {after:?} after");
        assert!(history.arrivals_in(52.0..70.0).all(|request| request.refusal.is_none()), "{name}");
    }
}

#[test]
fn with_no_setting_a_flood_leaves_no_queue_standing() {
    for model in [SLOW, HEAVY, MINILM, MIXED_MINILM] {
        let history = three_phases(model, Settings::default(), |call| call);
        let share = history.goodput(20.0..50.0, Duration::MAX) / model.ideal_goodput(WORKERS);
        let [before, whole, settled, after] = [0.0..20.0, 20.0..50.0, 26.0..50.0, 55.0..65.0]
            .map(|it| history.percentile(99, it).as_secs_f64());
        let name = model.name;
        println!(
            "{name}: {share:.2} of the ideal; p99 {before:.2}, {whole:.2}, {settled:.2} and {after:.2} s"
        );
        assert!(share >= 0.85 && whole < 5.0 && settled < 3.0 && after < 2.0 * before, "{name}");
        assert!(history.requests.iter().all(|it| it.refusal.is_some() != it.latency.is_some()), "{name}");
        assert_eq!(history.refusals(0.0..20.0) + history.refusals(51.0..70.0), 0, "{name}");
    }
}

#[test]
fn the_wait_in_a_flood_is_predicted_whatever_the_requests_and_the_batch_size() {
    let usual = MINILM.world(WORKERS, Settings::default());
    let cramped = World {
        short_of_memory: Some((1, Duration::MAX)),
        ..ACCELERATED.world(WORKERS, Settings::default())
    };
    let roomy = ACCELERATED.world(WORKERS, Settings::default());
    let (rate, one_at_a_time) =
        (MINILM.ideal_rate(WORKERS), WORKERS as f64 / ACCELERATED.curve().seconds(1.0, 0.0));
    let cases: [(&str, _, _, _, Change); 5] = [
        ("a slight excess", MINILM, &usual, 1.1 * rate, |call, _| call),
        ("lists", MINILM, &usual, 3.0 * rate / 32.0, |call, _| Call { rows: 64, has_parts: true, ..call }),
        ("requests that run alone", ACCELERATED, &roomy, 3.0 * one_at_a_time, |call, _| Call {
            is_alone: true,
            ..call
        }),
        ("half of them alone", ACCELERATED, &roomy, 3.0 * one_at_a_time, |call, n| Call {
            is_alone: n % 2 == 0,
            ..call
        }),
        ("batches that memory has shrunk", ACCELERATED, &cramped, 3.0 * one_at_a_time, |call, _| call),
    ];
    for (name, model, world, rate, change) in cases {
        let history =
            simulate(world, model.poisson(rate, 0.0..60.0).zip(0..).map(|(call, n)| change(call, n)));
        let [median, p99] = [50, 99].map(|at| history.percentile(at, 40.0..60.0).as_secs_f64());
        assert!(median > 1.0 && p99 < 4.0, "{name}: {median:.2} and {p99:.2} s");
    }
}

#[test]
fn a_burst_is_served_whole() {
    let spread = |model: Model, count: usize, seconds: f64| -> Vec<_> {
        model.poisson(count as f64 / seconds, 5.0..5.0 + seconds).collect()
    };
    let list = Call { at: Duration::from_secs(5), rows: 2048, length: 128, has_parts: true, ..ONE_ROW };
    let cases = [
        ("a list", MINILM, vec![list]),
        ("three lists", MINILM, vec![list; 3]),
        ("15 s of requests at once", SLOW, spread(SLOW, 600, 0.01)),
        ("8 s of requests within 1.4 s", MINILM, spread(MINILM, 2000, 1.4)),
    ];
    for (name, model, burst) in cases {
        let others = model.poisson(0.2 * model.ideal_rate(WORKERS), 0.0..40.0);
        let history = simulate(&model.world(WORKERS, Settings::default()), others.chain(burst));
        assert!(history.requests.iter().all(|it| it.latency.is_some()), "{name}");
        assert!(history.requests.iter().any(|it| it.latency > Some(Duration::from_secs(5))), "{name}");
    }
}

#[test]
fn a_fixed_number_of_patient_callers_is_never_refused() {
    for (model, callers) in [(SLOW, 64), (SLOW, 1000), (HEAVY.slowed(30.0), 12), (BULKY, 500), (MLP, 6400)] {
        let history =
            model.closed_loop(&model.world(WORKERS, Settings::default()), callers, 1000 + 5 * callers);
        assert!(history.requests.iter().all(|it| it.latency.is_some()), "{}, {callers}", model.name);
    }
}

#[test]
fn a_flood_that_would_outlast_the_request_timeout_is_refused_and_does_not_expire() {
    let latency_target = Some(Duration::from_secs(3600));
    let settings =
        Settings { request_timeout: Some(Duration::from_secs(30)), latency_target, ..Settings::default() };
    let history = simulate(&MINILM.world(1, settings), MINILM.poisson(3.0 * MINILM.ideal_rate(1), 0.0..50.0));
    let is_late =
        |error: &&Error| matches!(error, Error::WouldBeLate { limit: TimeLimit::RequestTimeout, .. });
    let refused =
        history.requests.iter().filter_map(|request| request.refusal.as_ref()).filter(is_late).count();
    let served = history.requests.iter().filter(|request| request.latency.is_some()).count();
    let expired = history.requests.len() - refused - served;
    assert!(refused > history.requests.len() / 3, "{refused} refused");
    assert!(expired < served / 100, "{expired} expired, {served} served");
    assert!(history.goodput(0.0..50.0, Duration::MAX) >= 0.9 * MINILM.ideal_goodput(1));
}

/// A deadline is known on arrival. A caller that hangs up gives no warning.
fn impatient_callers(patience: Duration) -> [impl Fn(Call) -> Call; 2] {
    [(Some(patience), None), (None, Some(patience))]
        .map(|(deadline, hangs_up)| move |call| Call { deadline, hangs_up, ..call })
}

/// <https://github.com/tensorflow/serving/issues/1265>
#[test]
fn expired_rows_never_run_and_the_pool_is_idle_a_batch_after_the_last_caller() {
    let (patience, world) = (Duration::from_millis(150), MINILM.world(WORKERS, Settings::default()));
    for impatient in impatient_callers(patience) {
        let history =
            simulate(&world, MINILM.poisson(3.0 * MINILM.ideal_rate(WORKERS), 0.0..5.0).map(impatient));
        for batch in &history.batches {
            let mut calls = batch.tasks.iter().map(|task| history.requests[task.request].call);
            assert!(calls.all(|call| batch.at < call.at + patience));
        }
        let batch_time = history.batches.iter().map(|it| it.ends - it.at).max().unwrap();
        let idle_from = history.batches.iter().map(|it| it.ends).max().unwrap();
        assert!(idle_from <= history.requests.last().unwrap().call.at + patience + batch_time);
    }
}

/// <https://github.com/ray-project/ray/issues/41057>
#[test]
fn a_flood_of_callers_that_time_out_leaves_no_trace() {
    for impatient in impatient_callers(Duration::from_millis(500)) {
        let history = three_phases(MINILM, Settings::default(), impatient);
        assert!(history.arrivals_in(20.0..50.0).any(|request| request.latency.is_none()));
        for seconds in [0.0..19.0, 51.0..70.0] {
            assert!(history.arrivals_in(seconds).all(|request| request.latency.is_some()));
        }
        let [before, after] = [0.0..19.0, 51.0..70.0].map(|it| history.goodput(it, Duration::MAX));
        assert!(after >= 0.9 * before, "{before} before, {after} after");
    }
}

#[test]
fn what_urgent_requests_will_make_late_is_refused_and_does_not_expire() {
    let (timeout, rate) = (Duration::from_secs(5), MINILM.ideal_rate(1));
    let world = MINILM.world(1, Settings { request_timeout: Some(timeout), ..Settings::default() });
    let urgent = MINILM.poisson(0.8 * rate, 0.0..60.0).map(|call| Call { level: 1, ..call });
    let history = simulate(&world, urgent.chain(MINILM.poisson(rate, 0.0..60.0)));
    let admitted = || history.arrivals_in(10.0..60.0).filter(|it| it.call.level > 1 && it.refusal.is_none());
    let expired = admitted().filter(|request| request.latency.is_none()).count();
    assert!(20 * expired < admitted().count(), "{expired} of {}", admitted().count());
    assert!(history.goodput(10.0..60.0, Duration::MAX) >= 0.9 * MINILM.ideal_goodput(1));
}
