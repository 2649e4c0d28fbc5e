//! The race on made-up times, and the proof and the guard on scripted sessions.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use fastrand::Rng;
use jitney_engine::{Cancel, Device, Fault, Inputs, Precision, Program, Rewrite, Session, Trusted, Variant};
use jitney_tensor::{DataType, Signature, Tensor, TensorSpec};

use super::{
    Outcome, Rewriter,
    guard::Guard,
    race::{Goal, Rounds},
};
use crate::{
    binding::{Binding, given_inputs::pad_values},
    probe::Probe,
};

/// The share of 1,000 races that meet the `goal`. Each run takes up to `jitter` longer, and some up to twice as long.
fn share_won(goal: Goal, gain: f64, jitter: f64, disturbed: f64) -> f64 {
    let mut rng = Rng::with_seed(1);
    let mut noise = || (1.0 + jitter * rng.f64()) * if rng.f64() < disturbed { 1.0 + rng.f64() } else { 1.0 };
    let mut is_won = || {
        let mut rounds = Rounds::default();
        loop {
            rounds.0.push([gain * noise(), noise()]);
            if let Some(finish) = rounds.judge(goal, true) {
                return finish.has_met_goal;
            }
        }
    };
    (0..1000).filter(|_| is_won()).count() as f64 / 1000.0
}

#[test]
fn a_true_gain_wins_the_race_and_a_tie_does_not() {
    let cases = [
        (Goal::Faster, 1.12, 0.98..=1.0),
        (Goal::Faster, 1.5, 0.99..=1.0),
        (Goal::Faster, 1.0, 0.0..=0.005),
        (Goal::Faster, 0.9, 0.0..=0.0),
        (Goal::NoSlower, 1.03, 0.98..=1.0),
        (Goal::NoSlower, 0.9, 0.0..=0.02),
    ];
    for (goal, gain, expected) in cases {
        for (jitter, disturbed) in [(0.03, 0.02), (0.15, 0.15)] {
            let won = share_won(goal, gain, jitter, disturbed);
            assert!(expected.contains(&won), "{goal:?} at {gain}× with a jitter of {jitter}: {won}");
        }
    }
}

/// Gives one row's output, from its values and the whole batch's.
type Script = fn(&[f32], &[f32]) -> Option<f32>;

/// It refuses a length of 1.
const ORIGINAL: Script = |row, _| (row.len() > 1).then(|| 2.0 * row[0] + row[1]);

#[derive(Clone)]
struct Scripted {
    signature: Signature,
    script: Script,
    variant: Option<(Rewrite, Script)>,
}

impl Scripted {
    fn new(script: Script) -> Self {
        let spec = |name, shape| vec![TensorSpec::from_wire(name, DataType::F32, shape)];
        Self {
            signature: Signature { inputs: spec("x", &[-1, -1]), outputs: spec("y", &[-1]) },
            script,
            variant: None,
        }
    }
}

impl Program for Scripted {
    fn open(&self, _: Device, _: usize) -> Result<Arc<dyn Session>, Fault> {
        Ok(Arc::new(self.clone()))
    }

    fn size(&self) -> u64 {
        0
    }

    fn variants(&self) -> Vec<Variant> {
        let offer = |(rewrite, script)| Variant {
            rewrite,
            build: Box::new(move || Some(Arc::new(Self::new(script)))),
        };
        self.variant.map(offer).into_iter().collect()
    }
}

impl Session for Scripted {
    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn device(&self) -> Device {
        Device::Cpu
    }

    fn run(&self, inputs: &Inputs, _: &Cancel) -> Result<Vec<Tensor>, Fault> {
        let [Some(x)] = inputs else { panic!("the input is required") };
        let (length, x) = (x.shape()[1], x.values::<f32>()?);
        let outputs: Option<Vec<_>> = x.chunks(length).map(|row| (self.script)(row, &x)).collect();
        let outputs = outputs.ok_or(Fault::other("no"))?;
        Ok(vec![Tensor::new(&[outputs.len()], outputs)?])
    }
}

/// Offers `script` as a variant of the [`ORIGINAL`], which must serve afterwards unless the variant was proved.
fn outcome(script: Script, precision: Precision, trusted: Trusted, time: Duration) -> Outcome {
    let rewrite = Rewrite { name: "test", precision, trusted };
    let program = Scripted { variant: Some((rewrite, script)), ..Scripted::new(ORIGINAL) };
    let pad_values = &pad_values(&program.signature, None).unwrap();
    let (batch_size, threads) = (8, 1);
    let probe = Probe {
        merge_requests: None,
        pad_variable_length_inputs: None,
        batch_size,
        samples: &[],
        pad_values,
        threads,
    };
    let original: Arc<dyn Session> = Arc::new(program.clone());
    let mut probed = probe.run(Arc::new(program), Binding::new(original.clone(), &[]));
    let rewriter = Rewriter {
        precision,
        shortcut: None,
        pad_values,
        batch_size,
        threads,
        lone_caller_threads: &|_| None,
        open_time: Duration::from_millis(1),
        deadline: Instant::now() + time,
    };
    let outcome = rewriter.run(&mut probed).tried.remove(0);
    assert_eq!(Arc::ptr_eq(probed.binding.session(), &original), outcome.result.is_err());
    outcome
}

const AMPLE: Duration = Duration::from_secs(600);
/// It spreads a NaN or an infinity from anywhere in the row, and overflows early.
const FRAGILE: Script = |row, all| Some((ORIGINAL(row, all)? * 1e4 + 0.0 * row.iter().sum::<f32>()) / 1e4);

#[test]
fn an_exact_variant_must_match_on_every_kind_of_input() {
    let cases: [(Script, Trusted, Option<&str>); 10] = [
        (ORIGINAL, Trusted::Always, None),
        (FRAGILE, Trusted::UpTo(1e30), None),
        (FRAGILE, Trusted::Always, Some("it changes the answer on huge values")),
        (
            |row, all| Some(1.001 * ORIGINAL(row, all)?),
            Trusted::Always,
            Some("it changes the answer on one row"),
        ),
        (
            |row, all| ORIGINAL(&all[..row.len()], all),
            Trusted::Always,
            Some("it changes the answer on a batch"),
        ),
        (
            |row, all| ORIGINAL(row, all).filter(|_| row.len() <= 8),
            Trusted::Always,
            Some("it fails (no) on another length"),
        ),
        (
            |row, all| ORIGINAL(row, all).or(Some(0.0)),
            Trusted::Always,
            Some("it answers where the original fails"),
        ),
        (|row, all| Some(ORIGINAL(row, all)? + 1e-12), Trusted::Always, Some("on tiny values")),
        (
            |row, all| Some(ORIGINAL(row, all)? + 0.0 * row[row.len() / 2]),
            Trusted::Always,
            Some("on an infinity"),
        ),
        (|_, _| panic!("a bug"), Trusted::Always, Some("it failed unexpectedly")),
    ];
    for (at, (script, trusted, problem)) in cases.into_iter().enumerate() {
        let found = outcome(script, Precision::Exact, trusted, AMPLE);
        assert_eq!(found.is_proved, problem.is_none(), "case {at} {found}");
        assert!(found.to_string().contains(problem.unwrap_or_default()), "case {at} {found}");
    }
}

#[test]
fn int8_may_round_but_not_mix_rows_or_break_the_model() {
    let int8 = |script| outcome(script, Precision::Int8, Trusted::Always, AMPLE);
    let rounded = int8(|row, all| Some(0.99 * ORIGINAL(row, all)?));
    let difference = rounded.difference.unwrap();
    assert!(difference.cosine > 0.9999 && (difference.largest_error - 0.01).abs() < 1e-4, "{rounded}");

    let cases: [(Script, &str); 2] = [
        (|row, all| Some(-ORIGINAL(row, all)?), "a cosine of only -1.000"),
        (
            |row, all| Some(ORIGINAL(row, all)? * if all.iter().any(|x| x.abs() > 5.0) { 0.99 } else { 1.0 }),
            "it lets one row's answer depend on another",
        ),
    ];
    for (script, expected) in cases {
        let found = int8(script).to_string();
        assert!(found.starts_with("stays exact") && found.contains(expected), "{found}");
    }
}

#[test]
fn nothing_is_tried_without_the_time_for_it() {
    let found = outcome(ORIGINAL, Precision::Exact, Trusted::Always, Duration::ZERO);
    assert_eq!(found.result.unwrap_err(), "trying it would have made the load too slow");
}

#[test]
fn runs_outside_the_trusted_range_go_to_the_fallback() {
    let guard = Guard { limit: 100.0, fallback: Arc::new(Scripted::new(|_, _| Some(-1.0))) };
    let session = Guard::around(Some(&guard), Arc::new(Scripted::new(|row, _| Some(1.0 / row[0]))));
    let cases = [
        ([0.5, -100.0], 2.0),
        ([0.5, -100.01], -1.0),
        ([0.5, f32::INFINITY], -1.0),
        ([0.5, -f32::NAN], -1.0),
        ([0.0, 1.0], -1.0),
    ];
    for (row, expected) in cases {
        let outputs =
            session.run(&[Some(Tensor::new(&[1, 2], row.into()).unwrap())], &Cancel::default()).unwrap();
        assert_eq!(*outputs[0].values::<f32>().unwrap(), [expected], "{row:?}");
    }
}
