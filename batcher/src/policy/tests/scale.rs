//! More workers than a test machine has cores. The pool's lock and the memory bus are not simulated.
//!
//! `cargo test -p jitney-batcher --lib scale -- --nocapture` prints the figures.

use std::time::Duration;

use super::simulator::simulate;
use super::workloads::{MINILM, MIXED_MINILM, MLP};
use crate::types::Settings;

const WORKERS: usize = 64;

#[test]
fn batch_sizes_and_goodput_hold_up_with_64_workers() {
    println!("| Model | Load | Mean batch rows | With 1 worker | Goodput, of the ideal | With 1 worker |");
    println!("|---|---|--:|--:|--:|--:|");
    for (model, callers_each, target) in [(MLP, 32, 20), (MINILM, 8, 500), (MIXED_MINILM, 32, 500)] {
        let closed_loop = |workers| {
            let (world, callers) = (model.world(workers, Settings::default()), callers_each * workers);
            let history = model.closed_loop(&world, callers, (6 * callers).max(2000));
            (history.steady_part(), history, Duration::MAX)
        };
        let target = Duration::from_millis(target);
        let flood = |workers| {
            let world =
                model.world(workers, Settings { latency_target: Some(target), ..Settings::default() });
            let rate = 3.0 * model.ideal_rate(workers);
            let end = (2.0 * target.as_secs_f64()).max(6000.0 / rate);
            (end / 2.0..end, simulate(&world, model.poisson(rate, 0.0..end)), target)
        };
        let loads: [(String, &dyn Fn(usize) -> _); 2] = [
            (format!("{} callers", callers_each * WORKERS), &closed_loop),
            (format!("{:.0}/s, target {target:?}", 3.0 * model.ideal_rate(WORKERS)), &flood),
        ];
        for (load, run) in loads {
            let [(rows, goodput), (rows_of_one, goodput_of_one)] = [WORKERS, 1].map(|workers| {
                let (seconds, history, within) = run(workers);
                let goodput = history.goodput(seconds.clone(), within) / model.ideal_goodput(workers);
                (history.mean_batch_rows(seconds), 100.0 * goodput)
            });
            let name = model.name;
            println!(
                "| {name} | {load} | {rows:.1} | {rows_of_one:.1} | {goodput:.0}% | {goodput_of_one:.0}% |"
            );
            assert!(rows >= 0.9 * rows_of_one && goodput >= 0.95 * goodput_of_one && goodput >= 85.0);
        }
    }
}
