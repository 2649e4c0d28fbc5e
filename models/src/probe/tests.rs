//! The probe against scripted sessions, whose programs have no structure to read.

use std::sync::{
    Arc,
    atomic::{AtomicU32, Ordering},
};

use jitney_engine::{Cancel, Device, Fault, Inputs, Program, Session};
use jitney_tensor::{DataType, Signature, Tensor, TensorSpec};

use super::{Probe, Verdict};
use crate::binding::{Binding, given_inputs::pad_values};

/// Gives one row's output, from its values, its mask and the whole batch's values.
type Script = fn(&[f32], &[f32], &[f32]) -> Option<f32>;

#[derive(Clone)]
struct Scripted(Signature, Script);

impl Program for Scripted {
    fn open(&self, _: Device, _: usize) -> Result<Arc<dyn Session>, Fault> {
        Ok(Arc::new(self.clone()))
    }

    fn size(&self) -> u64 {
        0
    }
}

impl Session for Scripted {
    fn signature(&self) -> &Signature {
        &self.0
    }

    fn device(&self) -> Device {
        Device::Cpu
    }

    fn run(&self, inputs: &Inputs, _: &Cancel) -> Result<Vec<Tensor>, Fault> {
        let [Some(x), Some(mask)] = inputs else { panic!("both inputs are required") };
        let (length, x, mask) = (x.shape()[1], x.values::<f32>()?, mask.values::<f32>()?);
        let outputs = x.chunks(length).zip(mask.chunks(length)).map(|(row, mask)| self.1(row, mask, &x));
        let outputs: Vec<_> = outputs.collect::<Option<_>>().ok_or(Fault::other("no"))?;
        Ok(vec![Tensor::new(&[outputs.len()], outputs)?])
    }
}

fn verdict(script: Script, merge_requests: Option<bool>) -> Verdict {
    let spec = |name, shape| TensorSpec::from_wire(name, DataType::F32, shape);
    let inputs = vec![spec("x", &[-1, -1]), spec("mask", &[-1, -1])];
    let program = Scripted(Signature { inputs, outputs: vec![spec("y", &[-1])] }, script);
    let probe = Probe {
        merge_requests,
        pad_variable_length_inputs: None,
        batch_size: 64,
        samples: &[],
        pad_values: &pad_values(&program.0, None).unwrap(),
        threads: 1,
    };
    let binding = Binding::new(program.open(Device::Cpu, 1).unwrap(), &[]);
    probe.run(Arc::new(program), binding).verdict
}

fn masked_sum(row: &[f32], mask: &[f32]) -> f32 {
    row.iter().zip(mask).map(|(x, mask)| (x + 1.0) * mask).sum()
}

#[test]
fn requests_are_merged_only_if_the_runs_show_that_rows_are_apart() {
    static RUNS: AtomicU32 = AtomicU32::new(0);
    let cases: [(Script, &str); 8] = [
        (|row, _, _| Some(row[0]), "the probe found that rows do not affect each other"),
        (|_, _, all| Some(all[0]), "output `y` changes when other rows share its run"),
        (|row, _, all| Some(row[0] + 0.0 * all.iter().sum::<f32>()), "output `y` changes when other rows"),
        (|row, _, all| Some(row[0] + f32::from(all.len() / row.len() > 50)), "with the size or the order"),
        (|_, _, _| Some(RUNS.fetch_add(1, Ordering::Relaxed) as f32), "changes from one run to the next"),
        (|row, _, all| (all.len() == row.len()).then_some(row[0]), "it fails on two rows at once (no)"),
        (|_, _, _| Some(1.0), "it gave one answer to all of the probe's inputs"),
        (|_, _, _| None, "it refused the probe's made-up inputs (no)"),
    ];
    for (at, (script, expected)) in cases.into_iter().enumerate() {
        let found = verdict(script, None).merge_requests;
        assert!(found.yes == (at == 0) && found.reason.contains(expected), "{found:?} lacks {expected:?}");
    }
}

#[test]
fn rows_are_padded_only_if_the_runs_show_that_it_changes_nothing() {
    let cases: [(Script, &str); 4] = [
        (|row, mask, _| Some(masked_sum(row, mask)), "the probe found that padding changes nothing"),
        (|row, mask, _| Some(masked_sum(row, mask) / row.len() as f32), "padding changes output `y`"),
        (|row, _, _| row.last().copied(), "padding changes output `y`"),
        (|row, _, _| row.get(7).copied(), "it accepted none of the probe's shorter inputs"),
    ];
    for (at, (script, expected)) in cases.into_iter().enumerate() {
        let found = verdict(script, None).pad_variable_length_inputs.unwrap();
        assert_eq!((found.yes, found.reason.as_str()), (at == 0, expected));
    }
}

#[test]
fn a_setting_overrules_the_probe_and_the_verdict_says_so() {
    let forced = verdict(|_, _, all| Some(all[0]), Some(true)).merge_requests;
    assert!(forced.yes && forced.reason.starts_with("`merge_requests` is true, although output `y` changes"));
    let refused = verdict(|row, _, _| Some(row[0]), Some(false)).merge_requests;
    assert_eq!((refused.yes, refused.reason.as_str()), (false, "`merge_requests` is false"));
}
