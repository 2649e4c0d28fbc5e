//! Floods of three times what a model can serve.

use std::time::Duration;

use super::simulator::{Call, History, simulate};
use super::workloads::{MINILM, MIXED_MINILM, Model};
use crate::types::{Error, Settings, TimeLimit};

const WORKERS: usize = 2;

/// Half of capacity until 20 s, a flood until 50 s, and half of capacity again until 70 s.
fn three_phases(model: Model, settings: Settings, change: impl Fn(Call) -> Call) -> History {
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
fn with_only_a_request_timeout_a_flood_is_refused_and_does_not_expire() {
    let settings = Settings { request_timeout: Some(Duration::from_secs(30)), ..Settings::default() };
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
