//! A fast model in a pool where another model's runs are long.

use std::time::Duration;

use super::simulator::{Call, History, ONE_ROW, World, simulate};
use super::workloads::{HEAVY, MLP, Model, TINY};
use crate::types::Settings;

const WORKERS: usize = 2;

fn pool(models: &[Model], spares: usize) -> World {
    let mut queues: Vec<_> =
        models.iter().flat_map(|it| it.world(WORKERS, Settings::default()).queues).collect();
    queues[0].0.idle_workers = WORKERS;
    World { spares, ..World::new(queues, vec![Duration::ZERO; WORKERS]) }
}

fn flood(model: Model, queue: usize) -> impl Iterator<Item = Call> {
    model.poisson(2.0 * model.ideal_rate(WORKERS), 0.0..1.0).map(move |call| Call { queue, ..call })
}

fn most_at_once(history: &History) -> usize {
    let running_at = |at| history.batches.iter().filter(|it| (it.at..it.ends).contains(&at)).count();
    history.batches.iter().map(|batch| running_at(batch.at)).max().unwrap()
}

#[test]
fn a_fast_model_does_not_wait_for_long_runs() {
    let one_caller = (0..50).map(|n| Call { at: n * Duration::from_millis(131), ..ONE_ROW });
    let endless = |queue| Call { queue, overruns: Duration::from_secs(20), ..ONE_ROW };
    // The last queue is the fast one.
    let cases = [
        ("one caller of a heavy model", vec![HEAVY, MLP], one_caller.collect()),
        ("a flood of it", vec![HEAVY, MLP], flood(HEAVY, 0).collect()),
        (
            "floods of five",
            vec![HEAVY, HEAVY, HEAVY, HEAVY, HEAVY, MLP],
            (0..5).flat_map(|it| flood(HEAVY, it)).collect(),
        ),
        ("runs that nothing foretold", vec![TINY, MLP], vec![endless(0), Call { lane: 1, ..endless(0) }]),
        ("those of three models", vec![TINY, TINY, TINY, MLP], vec![endless(0), endless(1), endless(2)]),
    ];
    for (name, models, long) in cases {
        let queue = models.len() - 1;
        let longest = |spares| {
            let fast = MLP.poisson(100.0, 0.05..5.0).map(|call| Call { queue, ..call });
            let history = simulate(&pool(&models, spares), fast.chain(long.iter().copied()));
            assert!(most_at_once(&history) <= WORKERS + spares, "{name}");
            let fast = history.requests.iter().filter(|it| it.call.queue == queue);
            fast.map(|it| it.latency.unwrap_or(Duration::MAX)).max().unwrap()
        };
        assert!(longest(2) < Duration::from_millis(1), "{name}: {:?}", longest(2));
        assert!(longest(0) > Duration::from_millis(20), "{name}");
    }
}

#[test]
fn spares_stay_idle_for_one_model_and_for_models_that_are_alike() {
    for models in [&[HEAVY][..], &[HEAVY; 4], &[MLP.slowed(10.0); 3]] {
        let floods = models.iter().zip(0..).flat_map(|(&model, queue)| flood(model, queue));
        let together = |call: Call| Call { at: call.at.max(Duration::from_millis(200)), ..call };
        let history = simulate(&pool(models, 4), floods.map(together));
        let full = History {
            batches: history.batches.into_iter().filter(|it| it.at < Duration::from_secs(1)).collect(),
            ..history
        };
        assert_eq!(most_at_once(&full), WORKERS, "{}", models[0].name);
    }
}

#[test]
fn a_long_run_gets_every_core_only_while_no_other_model_is_in_use() {
    let heavy = (0..100).map(|n| Call { at: n * Duration::from_millis(200), ..ONE_ROW });
    let fast = MLP.poisson(20.0, 5.0..10.0).map(|call| Call { queue: 1, ..call });
    let history = simulate(&pool(&[HEAVY, MLP], 2), heavy.chain(fast));
    for (seconds, expected) in [(0..5, true), (6..14, false), (16..20, true)] {
        let mut batches =
            history.batches.iter().filter(|it| it.queue == 0 && seconds.contains(&it.at.as_secs()));
        assert!(batches.all(|batch| batch.uses_idle_cores == expected), "{seconds:?}");
    }
}
