//! Requests that go through several queues in turn.

use std::time::Duration;

use super::WORKERS;
use crate::policy::tests::simulator::{Call, History, World, simulate};
use crate::policy::tests::workloads::{MLP, Model, SLOW};
use crate::types::Settings;

const SECONDS: f64 = 40.0;

fn world(steps: &[Model]) -> World {
    let queues = steps.iter().flat_map(|model| model.world(WORKERS, Settings::default()).queues).collect();
    World { queues, ..steps[0].world(WORKERS, Settings::default()) }
}

fn capacity(steps: &[Model]) -> f64 {
    steps.iter().map(|model| model.ideal_rate(WORKERS).recip()).sum::<f64>().recip()
}

fn served(history: &History, is_counted: impl Fn(&Call) -> bool) -> f64 {
    history.requests.iter().filter(|it| it.latency.is_some() && is_counted(&it.call)).count() as f64
}

/// The fraction of the requests that passed their first step which got no reply, and the replies as a fraction of
/// what the workers could have made meanwhile.
fn flood(steps: &[Model], deadline: Option<Duration>, has_unrelated_steps: bool) -> (f64, f64) {
    let calls = steps[0].poisson(3.0 * capacity(steps), 0.0..SECONDS);
    let calls = calls.map(|call| Call { later_steps: steps.len() - 1, deadline, ..call });
    let history = simulate(&World { has_unrelated_steps, ..world(steps) }, calls);
    let begun = served(&history, |call| call.queue == 0);
    let ended = served(&history, |call| call.later_steps == 0);
    let seconds = history.batches.last().unwrap().ends.as_secs_f64();
    (1.0 - ended / begun, ended / seconds / capacity(steps))
}

#[test]
fn a_flood_is_refused_before_its_first_step() {
    let (quick, middling) = (MLP.slowed(50.0), MLP.slowed(400.0));
    let pipelines = [
        ("the last is slowest", [quick, middling, SLOW]),
        ("the middle is slowest", [middling, SLOW, quick]),
        ("all alike", [SLOW; 3]),
    ];
    for (name, steps) in pipelines {
        for deadline in [None, Some(Duration::from_secs(1)), Some(Duration::from_secs(4))] {
            let [(wasted, useful), (wasted_apart, useful_apart)] =
                [false, true].map(|is_apart| flood(&steps, deadline, is_apart));
            println!(
                "{name}, {deadline:?}: {wasted:.3} wasted and {useful:.2} useful; apart, {wasted_apart:.3} and {useful_apart:.2}"
            );
            // Requests that are admitted one by one make small batches, so a deadline costs some throughput.
            let (most_wasted, least_useful) = if deadline.is_some() { (0.06, 0.65) } else { (0.0, 0.8) };
            assert!(wasted <= most_wasted, "{name}, {deadline:?}: {wasted}");
            assert!(useful >= f64::max(least_useful, useful_apart - 0.01), "{name}, {deadline:?}: {useful}");
        }
    }
}

#[test]
fn a_follow_up_goes_ahead_of_a_flood_and_does_not_starve_it() {
    let steps = [MLP, SLOW];
    let direct = SLOW.poisson(3.0 * capacity(&steps), 0.0..SECONDS).map(|call| Call { queue: 1, ..call });
    let follow_ups = MLP.poisson(0.25 * capacity(&steps), 0.0..SECONDS);
    let follow_ups = follow_ups.map(|call| Call { queue: 1, is_follow_up: true, ..call });
    let history = simulate(&world(&steps), direct.chain(follow_ups));

    let follow_ups = history.requests.iter().filter(|it| it.call.is_follow_up);
    let slowest = follow_ups.map(|it| it.latency.expect("none is refused")).max().unwrap();
    assert!(slowest < Duration::from_millis(500), "{slowest:?}");
    assert!(history.refusals(0.0..SECONDS) > 0);
    assert!(served(&history, |call| !call.is_follow_up) > 0.6 * capacity(&steps) * SECONDS);
}

#[test]
fn a_flood_of_split_requests_with_deadlines_is_served_and_not_only_begun() {
    let pipelines: [&[Model]; 3] = [&[SLOW], &[MLP.slowed(50.0), SLOW], &[SLOW, SLOW]];
    let flood = |(steps, rows, seconds): (&[Model], usize, u64)| {
        let (later_steps, deadline) = (steps.len() - 1, Some(Duration::from_secs(seconds)));
        let rate = capacity(steps) / rows as f64;
        let calls = steps[0].poisson(3.0 * rate, 0.0..SECONDS);
        let history = simulate(&world(steps), calls.map(|call| Call { rows, later_steps, deadline, ..call }));
        let begun = history.requests.iter().filter(|it| it.call.queue == 0 && it.refusal.is_none()).count();
        let ended = served(&history, |call| call.later_steps == 0);
        let (wasted, useful) = (1.0 - ended / begun as f64, ended / SECONDS / rate);
        println!("{} steps, {rows} rows: {wasted:.3} wasted and {useful:.2} useful", steps.len());
        (wasted, useful)
    };
    let results = pipelines.map(|steps| [(steps, 4, 2), (steps, 10, 4)].map(flood));
    assert!(results.iter().flatten().all(|&(wasted, useful)| wasted < 0.1 && useful > 0.65), "{results:?}");
}
