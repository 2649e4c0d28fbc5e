//! The worker time that full batches would take follows the load, where the time that workers are busy does not.

use super::simulator::{Call, simulate};
use super::workloads::{ACCELERATED, MINILM, MLP, SLOW};
use crate::types::Settings;

const WORKERS: usize = 2;
const SECONDS: f64 = 2.0;

#[test]
fn time_in_full_batches_is_the_share_of_capacity() {
    for model in [MLP, MINILM, ACCELERATED] {
        for share in [0.25, 0.5, 0.9] {
            let calls = model.poisson(share * model.ideal_rate(WORKERS), 0.0..SECONDS);
            let time = simulate(&model.world(WORKERS, Settings::default()), calls).worker_time;
            let [busy, needed] =
                [time.busy, time.in_full_batches].map(|it| it.as_secs_f64() / SECONDS / WORKERS as f64);
            assert!((needed - share).abs() < 0.15, "{} at {share}: {needed}", model.name);
            assert!(model.name != ACCELERATED.name || busy > 0.9, "{share}: {busy}");
        }
    }
}

#[test]
fn there_is_no_room_where_more_load_would_not_fill_batches() {
    let cases = [("rows cost the same in any batch", SLOW, false), ("requests run alone", ACCELERATED, true)];
    for (name, model, is_alone) in cases {
        let calls = model.poisson(20.0, 0.0..SECONDS).map(|call| Call { is_alone, ..call });
        let time = simulate(&model.world(WORKERS, Settings::default()), calls).worker_time;
        assert!(time.in_full_batches.div_duration_f64(time.busy) > 0.999, "{name}: {time:?}");
    }
}
