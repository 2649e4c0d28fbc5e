//! Who gets the workers when there are not enough: queues, priorities and large requests.

use std::time::Duration;

use super::simulator::{BatchRecord, Call, History, ONE_ROW, World, simulate};
use super::workloads::{MINILM, MLP, Model};
use crate::types::Settings;

fn shared_pool(workers: usize, models: [Model; 2]) -> World {
    let settings = Settings { max_enqueued_batches: Some(10), ..Settings::default() };
    let [first, second] = models.map(|model| model.world(workers, settings.clone()));
    World { queues: [first.queues, second.queues].concat(), ..first }
}

/// Twice what the workers can serve, in requests of 4 rows.
fn flood(model: Model, workers: usize, seconds: f64) -> impl Iterator<Item = Call> {
    model.poisson(model.ideal_rate(workers) / 2.0, 0.0..seconds).map(|call| Call { rows: 4, ..call })
}

/// For each request that is `chosen`, counts the batches of others that left while it waited for its first.
fn overtakers(history: &History, chosen: impl Fn(&Call) -> bool) -> Vec<usize> {
    let carries = |batch: &BatchRecord, request| batch.tasks.iter().any(|task| task.request == request);
    let is_others =
        |it: &&BatchRecord| !it.tasks.iter().any(|task| chosen(&history.requests[task.request].call));
    let requests = history.requests.iter().enumerate().filter(|(_, request)| chosen(&request.call));
    let counts = requests.map(|(index, request)| {
        assert!(request.latency.is_some(), "{request:?} was not served");
        let later = &history.batches[history.batches.partition_point(|it| it.at < request.call.at)..];
        later.iter().take_while(|it| !carries(it, index)).filter(is_others).count()
    });
    counts.collect()
}

#[test]
fn a_quiet_queue_waits_only_for_the_batch_that_its_flooded_neighbour_is_running() {
    for (workers, flooded, quiet) in [(1, MINILM, MLP), (2, MINILM, MLP), (1, MLP, MINILM), (2, MLP, MINILM)]
    {
        let calls = quiet.poisson(20.0, 0.0..1.0).zip(1..=10);
        let calls = calls.map(|(call, n)| Call { queue: 1, at: n * Duration::from_millis(97), ..call });
        let history =
            simulate(&shared_pool(workers, [flooded, quiet]), flood(flooded, workers, 1.0).chain(calls));
        assert_eq!(overtakers(&history, |call| call.queue == 1).iter().max(), Some(&0), "{}", flooded.name);
    }
}

#[test]
fn time_that_a_queue_used_while_nobody_waited_is_not_held_against_it() {
    let long_row = |millis| Call { queue: 1, length: 512, at: Duration::from_millis(millis), ..ONE_ROW };
    let flood = flood(MLP, 1, 0.2).map(|call| Call { at: call.at + Duration::from_secs(1), ..call });
    let history = simulate(&shared_pool(1, [MLP, MINILM]), flood.chain([long_row(0), long_row(1010)]));
    assert_eq!(overtakers(&history, |call| call.queue == 1), [0, 0]);
}

#[test]
fn flooded_queues_share_worker_time_evenly_whatever_they_cost() {
    for workers in [1, 3] {
        let second = flood(MINILM, workers, 2.0).map(|call| Call { queue: 1, ..call });
        let history = simulate(&shared_pool(workers, [MLP, MINILM]), flood(MLP, workers, 2.0).chain(second));
        let [cheap, costly] = [0, 1].map(|queue| {
            let own = history.batches.iter().filter(|it| it.queue == queue && it.at < Duration::from_secs(2));
            own.map(|it| it.ends - it.at).sum::<Duration>()
        });
        assert!((0.9..1.1).contains(&cheap.div_duration_f64(costly)), "{cheap:?} against {costly:?}");
    }
}

#[test]
fn urgent_requests_pass_a_flood_and_a_flood_of_them_starves_nobody() {
    for (flood_level, level, most_overtakers) in [(9, 1, 0), (1, 9, 7)] {
        let flood = flood(MINILM, 1, 20.0).map(|call| Call { level: flood_level, ..call });
        let calls = (1..20).map(|n| Call { level, length: 32, at: Duration::from_secs(n), ..ONE_ROW });
        let long_queue = Settings { latency_target: Some(Duration::from_secs(3600)), ..Settings::default() };
        let history = simulate(&MINILM.world(1, long_queue), flood.chain(calls));
        assert_eq!(overtakers(&history, |call| call.level == level).iter().max(), Some(&most_overtakers));
    }
}

#[test]
fn small_requests_run_between_the_pieces_of_a_large_one() {
    let large = Call { rows: 500, length: 32, ..ONE_ROW };
    let small = MINILM.poisson(0.1 * MINILM.ideal_rate(1), 0.0..4.0);
    let history = simulate(&MINILM.world(1, Settings::default()), small.chain([large]));
    assert_eq!(overtakers(&history, |call| call.rows == 1).iter().max(), Some(&1));
    let on_its_own = Duration::from_secs_f64(500.0 / MINILM.ideal_rate(1));
    assert!(history.requests[0].latency.unwrap() < on_its_own.mul_f64(1.3));
}

#[test]
fn single_texts_wait_for_one_batch_of_a_list_which_is_hardly_padded() {
    for workers in [1, 2] {
        let list = Call { rows: 2000, length: 128, has_parts: true, ..ONE_ROW };
        let singles = MINILM.poisson(0.02 * MINILM.ideal_rate(1), 0.0..4.0);
        let history = simulate(&MINILM.world(workers, Settings::default()), singles.chain([list]));
        assert!(history.requests[0].latency > Some(Duration::from_secs(4)), "it outlasts the singles");
        assert_eq!(overtakers(&history, |call| !call.has_parts).iter().max(), Some(&1));

        let batches = || history.batches.iter();
        let padded: usize = batches().map(|batch| batch.rows * batch.length).sum();
        let real: usize = batches().flat_map(|batch| &batch.tasks).map(|task| task.length).sum();
        assert!((padded as f64) < 1.01 * real as f64, "{padded} for {real}");
    }
}

#[test]
fn a_single_text_does_not_carry_a_batch_of_a_long_list() {
    let list = Call { rows: 2000, length: 32, has_parts: true, ..ONE_ROW };
    let singles = (1..30).map(|n| Call { at: n * Duration::from_millis(131), length: 32, ..ONE_ROW });
    for workers in [1, 2] {
        let history = simulate(&MINILM.world(workers, Settings::default()), singles.clone().chain([list]));
        let led_by_singles = history.batches.iter().filter(|batch| batch.tasks[0].request != 0);
        let most_tokens = led_by_singles.map(|batch| batch.rows * batch.length).max();
        assert!(most_tokens <= Some(3 * 32), "{most_tokens:?}");
        let batches = history.percentile(50, 0.1..3.0).div_duration_f64(MINILM.full_batch_time());
        println!("{workers} workers: a single text takes as long as {batches:.2} batches");
        assert!(batches < 0.5 + 1.5 / workers as f64);
    }
}

#[test]
fn the_search_for_similar_lengths_discards_callers_that_have_gone() {
    let gone = Call { length: 200, hangs_up: Some(Duration::ZERO), ..ONE_ROW };
    let calls = [Call { length: 8, ..ONE_ROW }, Call { length: 400, ..ONE_ROW }, gone];
    let history = simulate(&MINILM.world(1, Settings::default()), calls);
    assert_eq!(history.discards[0].0, Duration::ZERO);
}

#[test]
fn a_lone_list_is_divided_between_the_workers() {
    let list = Call { rows: 12, length: 32, has_parts: true, ..ONE_ROW };
    let latency = |workers| simulate(&MINILM.world(workers, Settings::default()), [list]).requests[0].latency;
    assert!(latency(2).unwrap() < latency(1).unwrap().mul_f64(0.75));
}
