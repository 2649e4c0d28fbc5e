//! The policy's invariants, for random settings and arrivals.

use std::{collections::HashMap, time::Duration};

use proptest::{collection, option, prelude::*, test_runner::RngSeed};

use super::simulator::{Call, History, ONE_ROW, World, simulate};
use crate::cost::CostCurve;
use crate::policy::QueuePolicy;
use crate::policy::aging::MAX_SKIPS;
use crate::types::{DEFAULT_LEVEL, LEAST_URGENT, PaddingPolicy, Reason, Settings};

const QUEUES: usize = 3;

fn millis(range: std::ops::Range<u64>) -> impl Strategy<Value = Duration> {
    range.prop_map(Duration::from_millis)
}

prop_compose! {
    fn settings()(
        size in 1..=12usize,
        batch_timeout in option::of(millis(0..20)),
        batches in prop_oneof![1..6usize, Just(100)],
        (splitting, down) in any::<(bool, bool)>(),
        max_batch_tokens in option::of(1..200usize),
        merge_requests in prop::bool::weighted(0.9),
        smaller_sizes in option::of(collection::btree_set(1..12usize, 0..4)),
        request_timeout in option::weighted(0.2, millis(20..100)),
        latency_target in option::weighted(0.2, millis(20..100)),
    ) -> Settings {
        let allowed = smaller_sizes.map(|sizes| sizes.range(..size).copied().chain([size]).collect());
        Settings {
            max_batch_size: Some(size),
            batch_timeout,
            max_enqueued_batches: Some(batches),
            enable_large_batch_splitting: splitting,
            max_execution_batch_size: None,
            allowed_batch_sizes: allowed.unwrap_or_default(),
            batch_padding_policy: if down { PaddingPolicy::BatchDown } else { PaddingPolicy::PadUp },
            pad_variable_length_inputs: true,
            max_batch_tokens,
            merge_requests,
            request_timeout,
            latency_target,
        }
    }
}

prop_compose! {
    fn world()(
        settings in settings(),
        workers in collection::vec(millis(0..30), 1..4),
        (fixed, per_row) in prop_oneof![1 => Just((0.0, 0.0)), 3 => (0.0..0.015, 0.0..0.001)],
        spares in 0..3usize,
        is_measured in any::<bool>(),
        closes_at in option::weighted(0.2, millis(0..100)),
    ) -> World {
        let cost = CostCurve::new(fixed, per_row, per_row / 50.0);
        let config = QueuePolicy::new(settings, is_measured.then(|| cost.clone()));
        World { spares, noise: 0.2, closes_at, ..World::new(vec![(config, cost); QUEUES], workers) }
    }
}

prop_compose! {
    fn call(queues: usize, lanes: usize, impatience: f64)(
        at in millis(0..100),
        rows in prop_oneof![3 => 1..4usize, 1 => 1..30usize],
        length in prop_oneof![1..4usize, 1..60usize],
        (queue, lane) in (0..queues, 0..lanes),
        level in prop_oneof![Just(DEFAULT_LEVEL), 1..=LEAST_URGENT],
        deadline in option::weighted(impatience, millis(1..60)),
        hangs_up in option::weighted(impatience, millis(0..20)),
    ) -> Call {
        let length = if lane == 0 { 7 } else { length };
        Call { at, rows, length, queue, lane, level, deadline, hangs_up, ..ONE_ROW }
    }
}

fn calls() -> impl Strategy<Value = Vec<Call>> {
    (1..=QUEUES, 1..4usize, prop_oneof![Just(0.001), Just(0.15)])
        .prop_flat_map(|(queues, lanes, impatience)| collection::vec(call(queues, lanes, impatience), 0..60))
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn every_row_leaves_once_in_order_and_within_the_limits(world in world(), calls in calls()) {
        let (whole, config) = (simulate(&world, calls.clone()), &world.queues[0].0);
        let in_parts = simulate(&world, calls.into_iter().map(|call| Call { has_parts: call.rows > 2, ..call }));
        the_line_is_kept_and_nothing_starves(&whole, config);
        for history in [whole, in_parts] {
            rows_leave_once_and_run_only_while_wanted(&history, config);
            limits_hold(&history, config);
            if world.queues[0].1.run_time(1, 1).is_zero() {
                nothing_leaves_late(&history, config, *world.workers.iter().min().unwrap());
            }
        }
    }
}

/// Works out from the history alone when each request's caller gave up, or would have.
fn gives_up(history: &History, config: &QueuePolicy) -> Vec<Duration> {
    let after = |at: Duration, limit: Option<Duration>| limit.map_or(Duration::MAX, |limit| at + limit);
    let timeout = config.settings.request_timeout;
    let mut stalls: Vec<_> = history.requests.iter().map(|request| after(request.call.at, timeout)).collect();
    let mut by_end: Vec<_> = history.batches.iter().collect();
    by_end.sort_by_key(|batch| batch.ends);
    for batch in by_end {
        for task in &batch.tasks {
            if batch.ends < stalls[task.request] {
                stalls[task.request] = after(batch.ends, timeout);
            }
        }
    }
    let calls = history.requests.iter().map(|request| request.call).zip(stalls);
    calls
        .map(|(call, stalls)| stalls.min(after(call.at, call.deadline)).min(after(call.at, call.hangs_up)))
        .collect()
}

fn rows_leave_once_and_run_only_while_wanted(history: &History, config: &QueuePolicy) {
    let (gives_up, mut left) = (gives_up(history, config), vec![Vec::new(); history.requests.len()]);
    for batch in &history.batches {
        for task in &batch.tasks {
            assert!(batch.at < gives_up[task.request], "unwanted rows ran");
            left[task.request].extend(task.range.clone());
        }
    }
    for (at, task) in &history.discards {
        assert!(*at >= gives_up[task.request], "wanted rows were discarded");
        left[task.request].extend(task.range.clone());
    }
    for (request, mut left) in history.requests.iter().zip(left) {
        if request.call.has_parts {
            left.sort();
        }
        let admitted = if request.refusal.is_some() { 0 } else { request.call.rows };
        assert_eq!(left, Vec::from_iter(0..admitted));
    }
}

fn limits_hold(history: &History, QueuePolicy { settings, limits, .. }: &QueuePolicy) {
    let may_split = settings.enable_large_batch_splitting && settings.merge_requests;
    for batch in &history.batches {
        let (run, lane) = (batch.rows + batch.padding, history.requests[batch.tasks[0].request].call.lane);
        assert_eq!(batch.rows, batch.tasks.iter().map(|task| task.range.len()).sum::<usize>());
        assert!((1..=settings.execution_batch_size()).contains(&run));
        if !settings.merge_requests {
            assert_eq!((batch.tasks.len(), batch.padding, batch.reason), (1, 0, Reason::Alone));
        } else if !settings.allowed_batch_sizes.is_empty() {
            assert_eq!(settings.allowed_batch_sizes.iter().find(|&&size| size >= batch.rows), Some(&run));
        }
        let is_indivisible = batch.tasks.len() == 1 && (batch.rows == 1 || !may_split);
        assert!(is_indivisible || (run <= limits.rows && Some(batch.rows * batch.length) <= limits.tokens));
        let fits = |rows: usize| Some(rows * batch.length) <= limits.tokens;
        assert!(
            is_indivisible || fits(run) || !fits(settings.allowed_batch_sizes[0]),
            "padded past the tokens"
        );
        for task in &batch.tasks {
            let call = history.requests[task.request].call;
            assert_eq!((call.queue, call.lane), (batch.queue, lane));
            assert!(may_split || call.has_parts || task.range.len() == call.rows);
        }
    }

    for (index, request) in history.requests.iter().enumerate() {
        let Call { at, queue, .. } = request.call;
        let ran = history.batches.iter().filter(|it| it.at >= at).flat_map(|it| &it.tasks);
        let discarded = history.discards.iter().filter(|(when, _)| *when > at).map(|(_, task)| task);
        let waiting = ran
            .chain(discarded)
            .filter(|it| it.request <= index && history.requests[it.request].call.queue == queue);
        assert!(waiting.map(|task| task.range.len()).sum::<usize>() <= limits.capacity);
    }
}

fn the_line_is_kept_and_nothing_starves(history: &History, config: &QueuePolicy) {
    let (gives_up, call) = (gives_up(history, config), |request: usize| history.requests[request].call);
    let mut is_done: Vec<_> = history.requests.iter().map(|request| request.refusal.is_some()).collect();
    // A remainder's new place is behind the calls of the same instant.
    let mut places: Vec<_> = (0..is_done.len()).map(|request| (call(request).at, 0, request)).collect();
    let (mut batches, mut skipped_as_oldest) = ([0; QUEUES], HashMap::new());
    // Rows that nobody wants can use up a promotion, and an earlier one may not have run its course.
    let max_skips = (1 + history.discards.len()) * (MAX_SKIPS + 2 * config.limits.rows);

    for (serial, batch) in (1..).zip(&history.batches) {
        let (tasks, leader) = (&batch.tasks, batch.tasks[0].request);
        let is_here =
            |request: usize| (call(request).at..gives_up[request]).contains(&batch.at) && !is_done[request];
        let waiting =
            (0..is_done.len()).filter(|&request| call(request).queue == batch.queue && is_here(request));
        for other in waiting.clone().filter(|&other| call(other).lane == call(leader).lane) {
            let may_be_promoted = batches[batch.queue] >= MAX_SKIPS;
            assert!(may_be_promoted || call(other).level >= call(leader).level, "a more urgent one waits");
            assert!(
                call(other).level != call(leader).level || places[other] >= places[leader],
                "it jumped the line"
            );
        }
        let oldest = waiting.min_by_key(|&request| places[request]).unwrap();
        if batch.at >= call(oldest).at + config.settings.batch_timeout.unwrap_or_default() {
            let skips = skipped_as_oldest.entry(places[oldest]).or_insert(0);
            *skips += usize::from(tasks.iter().all(|task| task.request != oldest));
            assert!(*skips <= max_skips, "the oldest starves");
        }

        batches[batch.queue] += 1;
        tasks.iter().for_each(|task| is_done[task.request] = task.range.end == call(task.request).rows);
        if tasks.len() == 1 {
            places[leader] = (batch.at, serial, leader);
        }
    }
}

/// This holds only if runs take no time.
fn nothing_leaves_late(history: &History, config: &QueuePolicy, first_worker: Duration) {
    for batch in &history.batches {
        for task in &batch.tasks {
            let due =
                history.requests[task.request].call.at + config.settings.batch_timeout.unwrap_or_default();
            assert!(batch.at <= due.max(first_worker), "left late");
        }
    }
}
