//! Callers that hang up without having sent a deadline.

use std::time::Duration;

use super::overload::{Change, WORKERS, three_phases};
use super::simulator::{Call, simulate, simulate_with};
use super::workloads::{ACCELERATED, BULKY, HEAVY, MINILM, MIXED_MINILM, Model, SLOW};
use crate::types::Settings;

fn hanging_up(millis: u64) -> impl Fn(Call) -> Call + Copy {
    move |call| Call { hangs_up: Some(Duration::from_millis(millis)), ..call }
}

#[test]
fn a_flood_of_callers_that_hang_up_is_refused_and_keeps_its_goodput() {
    let cases = [
        (SLOW, 1000),
        (HEAVY, 1000),
        (BULKY, 1000),
        (MINILM, 1000),
        (MIXED_MINILM, 1000),
        (SLOW, 300),
        (MINILM, 3000),
    ];
    for (model, patience) in cases {
        let history = three_phases(model, Settings::default(), hanging_up(patience));
        // The simulated noise makes runs 5% longer than the ideal.
        let capacity = model.ideal_goodput(WORKERS) / 1.05;
        let [first, whole] = [20.0..30.0, 20.0..50.0].map(|it| history.goodput(it, Duration::MAX) / capacity);
        let refused = history.refusals(20.0..50.0);
        let hung_up = history.arrivals_in(20.0..50.0).filter(|it| it.latency.is_none()).count() - refused;
        let name = format!("{}, {patience} ms", model.name);
        println!("{name}: goodput {first:.2} and {whole:.2}, {refused} refused, {hung_up} hung up");
        // The bulky model's batches must shrink to a sixth, which costs a tenth of its throughput.
        let least = if model.name == BULKY.name { 0.7 } else { 0.9 };
        assert!(first.min(whole) >= least && refused > 2 * hung_up, "{name}");
        assert_eq!(history.refusals(0.0..20.0) + history.refusals(52.0..70.0), 0, "{name}");
    }
}

#[test]
fn goodput_holds_whatever_the_excess_and_the_mix_of_callers() {
    let cases: [(&str, Model, f64, Change); 8] = [
        ("a slight excess", SLOW, 1.2, |call, _| hanging_up(1000)(call)),
        ("a great one", SLOW, 20.0, |call, _| hanging_up(1000)(call)),
        ("short runs", ACCELERATED.slowed(10.0), 3.0, |call, _| hanging_up(1000)(call)),
        ("little patience", SLOW, 3.0, |call, _| hanging_up(150)(call)),
        ("patience that varies", SLOW, 3.0, |call, n| hanging_up(500 + n * 37 % 1000)(call)),
        ("a few are patient", SLOW, 3.0, |call, n| if n % 6 == 0 { call } else { hanging_up(1000)(call) }),
        ("requests of many batches", SLOW, 0.5, |call, _| hanging_up(1000)(Call { rows: 6, ..call })),
        ("lists", MINILM, 6.0 / 32.0, |call, _| hanging_up(1000)(Call { rows: 32, has_parts: true, ..call })),
    ];
    for (name, model, load, change) in cases {
        let calls = model.poisson(load * model.ideal_rate(WORKERS), 0.0..30.0).zip(0..);
        let calls: Vec<_> = calls.map(|(call, n)| change(call, n)).collect();
        let world = model.world(WORKERS, Settings::default());
        let all_patient = simulate(&world, calls.iter().map(|&call| Call { hangs_up: None, ..call }));
        let history = simulate(&world, calls);
        let share = history.goodput(0.0..30.0, Duration::MAX) / all_patient.goodput(0.0..30.0, Duration::MAX);
        println!("{name}: {share:.2}");
        let admitted = history.requests.iter().filter(|it| it.refusal.is_none());
        assert!(admitted.filter(|it| it.call.hangs_up.is_none()).all(|it| it.latency.is_some()), "{name}");
        assert!(share >= 0.85, "{name}");
    }
}

#[test]
fn hang_ups_cause_no_refusals_without_an_overload() {
    for model in [SLOW, HEAVY, MINILM] {
        let (world, rate) = (model.world(WORKERS, Settings::default()), model.ideal_rate(WORKERS));
        // The load of patient callers, and that of impatient ones.
        for (patient, impatient) in [(0.8, 0.04), (0.4, 0.3), (0.1, 0.6)] {
            for patience in [5, 40, 70, 150, 300, 1000] {
                let hasty = model.poisson(impatient * rate, 0.0..60.0).map(hanging_up(patience));
                let history = simulate(&world, model.poisson(patient * rate, 0.0..60.0).chain(hasty));
                assert_eq!(history.refusals(0.0..60.0), 0, "{}, {impatient} after {patience} ms", model.name);
            }
        }
    }
}

#[test]
fn an_impatient_client_does_not_get_a_closed_loop_refused() {
    let world = SLOW.world(WORKERS, Settings::default());
    let steady = |rate, patience| SLOW.poisson(rate, 0.0..30.0).map(hanging_up(patience)).collect::<Vec<_>>();
    let cases = [
        ("it retries every 20 ms", steady(50.0, 20)),
        ("it retries every 200 ms", steady(5.0, 200)),
        ("ten connections wait for 1 s", steady(10.0, 1000)),
        ("it nearly waits long enough", steady(0.7, 1550)),
        ("it drops 100 requests at once", SLOW.poisson(1e4, 9.0..9.01).map(hanging_up(1200)).collect()),
    ];
    for (name, hasty) in cases {
        let first: Vec<_> = SLOW.poisson(1e4, 0.0..1.0).take(64).collect();
        let again = |at| Some(Call { at, ..first[0] }).filter(|_| at < Duration::from_secs(30));
        let history = simulate_with(&world, first.iter().copied().chain(hasty), again);
        assert_eq!(history.refusals(0.0..30.0), 0, "{name}");
    }
}
