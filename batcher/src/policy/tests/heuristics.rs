//! What each heuristic earns. `docs/performance.md` has the table, and the command that prints it.

use std::time::Duration;

use super::simulator::{Call, History, simulate};
use super::workloads::{MODELS, Model};
use crate::types::Settings;
use crate::types::heuristic::{Heuristic::*, SWITCHED_OFF};

const REQUESTS: usize = 10_000;

/// For each workload, its name and three figures: the time per unit of goodput, the median and the p99.
fn measure(model: Model, workers: usize) -> Vec<(String, [f64; 3])> {
    let (mut results, rate) = (Vec::new(), model.ideal_rate(workers));
    let mut record = |load: &str, size: &dyn std::fmt::Display, history: History, within| {
        let seconds = history.steady_part();
        let [median, p99] = [50, 99].map(|at| history.percentile(at, seconds.clone()).as_secs_f64());
        let name = format!("{}, {workers} workers, {load} {size}", model.name);
        results.push((name, [history.goodput(seconds, within).recip(), median, p99]));
    };
    let poisson = |load: f64| model.poisson(load * rate, 0.0..REQUESTS as f64 / rate / load.min(1.0));
    let mut world = model.world(workers, Settings::default());
    // The server gives idle cores to models that take 0.1 ms or more.
    world.queues[0].0.idle_workers = if model.curve().seconds(1.0, 1.0) < 1e-4 { 1 } else { workers };
    for callers in [1, 3, 8, 20, 64] {
        record("callers", &callers, model.closed_loop(&world, callers, REQUESTS), Duration::MAX);
    }
    for load in [0.1, 0.5, 0.8] {
        record("load", &load, simulate(&world, poisson(load)), Duration::MAX);
    }
    let target = model.curve().run_time(1, 32).mul_f64(1.5);
    world.queues[0].0.settings.latency_target = Some(target);
    let light = poisson(0.5 / target.as_secs_f64() / rate);
    record("light load, target in rows", &1.5, simulate(&world, light), target);

    // Floods of the faster models, or of more workers, would need far more requests.
    for batches in [4, 20].into_iter().filter(|_| model.curve().fixed > 1e-3 && workers <= 2) {
        let target = batches * model.full_batch_time();
        let settings = Settings { latency_target: Some(target), ..Settings::default() };
        let mut flood = |name, history| record(name, &batches, history, target);
        let mut world = model.world(workers, settings);
        flood("flood", simulate(&world, poisson(3.0)));
        let urgent = poisson(0.8).map(|call| Call { level: 1, ..call });
        flood("two-priority flood", simulate(&world, urgent.chain(poisson(0.99))));
        world.queues.push(world.queues[0].clone());
        let alternating = poisson(3.0).zip(0..).map(|(call, n)| Call { queue: n % 2, ..call });
        flood("two-queue flood", simulate(&world, alternating));
        (world.noise, world.stalls) = (0.5, 0.005);
        flood("flood with stalls", simulate(&world, poisson(3.0)));
        (world.queues[0].1, world.noise, world.stalls) = (model.slowed(2.0).curve(), 0.05, 0.0);
        flood("half-speed flood", simulate(&world, poisson(3.0)));
    }
    results
}

#[test]
#[ignore = "it takes a minute, even when optimised"]
fn each_heuristic_earns_three_percent_somewhere() {
    let run = |switched_off| -> Vec<_> {
        SWITCHED_OFF.set(switched_off);
        MODELS.iter().flat_map(|&model| [1, 2, 8].map(|workers| measure(model, workers)).concat()).collect()
    };
    let baseline = run(None);
    let batching = [WaitForCallers, DivideAmongWorkers, GroupByLength, IdleCores];
    let forecast = [LiveForecast, IdleCoresForecast, StallCap];
    let admission = [LearntMargin, NextBatchWithoutMargin, PrioritySlowdown, OtherQueues];
    for heuristic in [&batching[..], &forecast, &admission].concat() {
        let without = run(Some(heuristic));
        let gains = [(0, "throughput"), (1, "median"), (2, "p99")].map(|(at, figure)| {
            let gains = without.iter().zip(&baseline).map(|((name, off), (_, on))| (off[at] / on[at], name));
            let least = gains.clone().min_by(|a, b| a.0.total_cmp(&b.0)).unwrap();
            let most = gains.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap();
            println!("{heuristic:?}, {figure}: from {least:.2?} to {most:.2?}");
            most.0
        });
        assert!(gains.iter().any(|&gain| gain >= 1.03), "{heuristic:?}");
    }
}
