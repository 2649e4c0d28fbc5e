//! Tries each way in which a model might be batched, and reaches a verdict.

use std::sync::Arc;

use jitney_engine::{Analysis, Program, SizeEffect};
use jitney_tensor::{Dim, Tensor, TensorSpec};

use super::{
    Decision, Verdict,
    padding::check_padding,
    rows::RowMaker,
    runner::{Baseline, Row, Runner},
    verdict::Reason,
};
use crate::binding::{
    Binding,
    layout::{Axes, Layout, Lengths},
};

/// What the user has said about a model.
pub(crate) struct Probe<'a> {
    pub merge_requests: Option<bool>,
    pub pad_variable_length_inputs: Option<bool>,
    /// The most rows that will run at once.
    pub batch_size: usize,
    /// The `sample_inputs`, each with its inputs in the signature's order.
    pub samples: &'a [Vec<Tensor>],
    /// For each input, the scalar that padding holds.
    pub pad_values: &'a [Tensor],
    /// The threads of a session that the probe opens for a variant of the program.
    pub threads: usize,
}

pub(crate) struct Probed {
    /// The one that was given, or a variant that can be batched.
    pub program: Arc<dyn Program>,
    /// It has a layout if requests are merged.
    pub binding: Binding,
    pub verdict: Verdict,
    /// Inputs that the model accepts, or why it refused those that were made up.
    pub example: Result<Vec<Tensor>, String>,
}

/// One guess at the batch axes, and what came of it.
struct Attempt {
    program: Arc<dyn Program>,
    binding: Binding,
    axes: Axes,
    example: Result<Vec<Tensor>, String>,
    baseline: Option<Baseline>,
    result: Result<(), Reason>,
}

impl Probe<'_> {
    /// `binding` is on a session of `program`.
    pub fn run(&self, program: Arc<dyn Program>, binding: Binding) -> Probed {
        let candidates = Axes::candidates(binding.signature());
        let mut attempts = candidates.into_iter().map(|axes| self.attempt(&program, &binding, axes));
        if let Some(first) = attempts.next() {
            let passed = first.result.is_err().then(|| attempts.find(|it| it.result.is_ok())).flatten();
            return self.conclude(passed.unwrap_or(first));
        }

        let may_free = self.merge_requests != Some(false) && !binding.session().takes_requests();
        let mut declared =
            self.attempt(&program, &binding, Axes(vec![None; binding.signature().inputs.len()]));
        if let Some((rows, inputs)) = fixed_batch(&binding).filter(|_| may_free) {
            match self.attempt_freed(&declared, &inputs, rows) {
                Ok(freed) => return self.conclude(freed),
                Err(reason) => {
                    declared.result = Err(format!("its batch size is fixed at {rows}, and {reason}"))
                }
            }
        }
        self.conclude(declared)
    }

    /// Frees the first axis of these `inputs`, and holds the result to the `declared` model's answers.
    fn attempt_freed(&self, declared: &Attempt, inputs: &[&str], rows: usize) -> Result<Attempt, Reason> {
        let once_freed = |reason| format!("once that is freed, {reason}");
        let program = declared.program.with_free_batch_axis(inputs, rows).ok_or("it cannot be edited")?;
        let session = program.open(declared.binding.device(), self.threads);
        let session = session.map_err(|fault| once_freed(fault.message))?;
        let binding = Binding::new(session, &declared.binding.captured());
        let first_axes =
            binding.signature().inputs.iter().map(|spec| spec.has_free_first_axis().then_some(0));

        let mut freed = self.attempt(&program, &binding, Axes(first_axes.collect()));
        let Some(baseline) = &freed.baseline else {
            return Err(once_freed(freed.result.err().unwrap_or_default()));
        };
        let runner = |binding| Runner { binding, axes: &freed.axes };
        freed.result = freed
            .result
            .and_then(|()| runner(&binding).check_against(&runner(&declared.binding), rows, baseline));
        if self.merge_requests.is_none() {
            freed.result.clone().map_err(once_freed)?;
        }
        freed.binding.set_outputs(declared.binding.signature().outputs.clone());
        freed.binding.exported = declared.binding.exported.clone();
        Ok(freed)
    }

    fn attempt(&self, program: &Arc<dyn Program>, binding: &Binding, axes: Axes) -> Attempt {
        let runner = Runner { binding, axes: &axes };
        let maker = RowMaker { runner: &runner, words: &program.vocabulary(), pad_values: self.pad_values };
        let seeds = if self.samples.is_empty() { maker.made_up() } else { Ok(maker.real(self.samples)) };
        let example = self.samples.first().cloned().map(Ok).unwrap_or_else(|| {
            let mut example = seeds.clone()?.remove(0);
            axes.to_declared(&mut example).map(|()| example).map_err(|error| error.to_string())
        });
        let mut baseline = None;
        let result = self.check_merging(&**program, &maker, seeds, &mut baseline);
        Attempt { program: program.clone(), binding: binding.clone(), axes, example, baseline, result }
    }

    /// Leaves the baseline in `found` even if a check fails, since `merge_requests = true` needs it.
    fn check_merging(
        &self,
        program: &dyn Program,
        maker: &RowMaker<'_>,
        seeds: Result<Vec<Row>, String>,
        found: &mut Option<Baseline>,
    ) -> Result<(), Reason> {
        let runner = maker.runner;
        let inputs = runner.signature().inputs.iter().zip(&runner.axes.0);
        let batched: Vec<_> = inputs.filter_map(|(spec, &axis)| Some((spec.name.as_str(), axis?))).collect();
        if batched.is_empty() || self.merge_requests == Some(false) {
            return Err("no input has a batch axis".into());
        }
        let analysis = program.analyse(&batched).unwrap_or_default();
        let hazard = || analysis.hazard.clone().map_or(Ok(()), Err);
        if self.merge_requests.is_none() {
            hazard()?;
        }
        let seeds = seeds.map_err(|error| format!("it refused the probe's made-up inputs ({error})"))?;
        let baseline = runner.baseline(maker.ordinary(&seeds), &analysis);
        let baseline = found.insert(baseline.map_err(|reason| analysis.hazard.clone().unwrap_or(reason))?);
        hazard()?;
        runner.check_independence(baseline, maker.extreme(&seeds), &analysis, self.batch_size)?;
        self.check_switches(maker, &seeds, baseline, &analysis)?;
        runner.check_batch_sizes(program, baseline)
    }

    /// Checks again with other values in the inputs that have no rows, since one may turn mixing on.
    fn check_switches(
        &self,
        maker: &RowMaker<'_>,
        seeds: &[Row],
        baseline: &Baseline,
        analysis: &Analysis,
    ) -> Result<(), Reason> {
        let runner = maker.runner;
        let accepted = maker.with_other_whole_inputs(seeds).filter(|seeds| runner.run(&seeds[..1]).is_ok());
        let Some(seeds) = accepted else { return Ok(()) };
        let switched = runner.baseline(maker.ordinary(&seeds), analysis)?;
        if switched.output_axes != baseline.output_axes {
            return Err("the batch axes of its outputs depend on its other inputs".into());
        }
        runner.check_independence(&switched, maker.extreme(&seeds), analysis, self.batch_size)
    }

    fn conclude(&self, attempt: Attempt) -> Probed {
        // Not even `merge_requests = true` can join inputs that have no rows.
        let forced =
            self.merge_requests.filter(|&merge| !merge || attempt.axes.0.iter().any(Option::is_some));
        let result =
            attempt.result.clone().map(|()| "the probe found that rows do not affect each other".into());
        let merge_requests = Decision::new("merge_requests", forced, result);
        let mut verdict = Verdict { merge_requests, pad_variable_length_inputs: None };

        let mut binding = attempt.binding.clone();
        if verdict.merges() {
            let declared = attempt.binding.signature();
            let mut lengths = Lengths::of_inputs(declared, &attempt.axes, self.pad_values.to_vec());
            verdict.pad_variable_length_inputs =
                lengths.exist().then(|| self.decide_padding(&attempt, &mut lengths));
            let mut outputs = Axes(vec![Some(0); declared.outputs.len()]);
            if let Some(baseline) = &attempt.baseline {
                binding.set_outputs(corrected_outputs(&declared.outputs, baseline));
                outputs = baseline.output_axes.clone();
            }
            let example = attempt.example.as_deref().unwrap_or_default();
            binding.layout = Some(Layout::new(declared, example, attempt.axes, outputs, lengths));
        }
        Probed { program: attempt.program, binding, verdict, example: attempt.example }
    }

    fn decide_padding(&self, attempt: &Attempt, lengths: &mut Lengths) -> Decision {
        let forced = self.pad_variable_length_inputs;
        let runner = Runner { binding: &attempt.binding, axes: &attempt.axes };
        let result = match (&attempt.baseline, forced) {
            (_, Some(false)) => Ok(None),
            (_, None) if lengths.mask.is_none() => Err("it has no mask input".into()),
            (None, _) => Err("the probe could not run it".into()),
            (Some(baseline), _) => {
                let effect = runner.length_effect(&*attempt.program, baseline, lengths);
                check_padding(&runner, baseline, lengths, effect)
            }
        };
        let evidence = result.clone().map(|_| "the probe found that padding changes nothing".into());
        let mut decision = Decision::new("pad_variable_length_inputs", forced, evidence);
        if let Ok(Some(SizeEffect { limit, reason })) = result {
            lengths.limit = Some(limit);
            decision.reason += &format!(", but only up to a length of {limit}, above which {reason}");
        }
        decision
    }
}

/// The size that the first input's first axis is fixed at, and the inputs that share it. A vector of a fixed
/// size other than 1 is more likely one example than a batch of scalars.
fn fixed_batch(binding: &Binding) -> Option<(usize, Vec<&str>)> {
    let first_size = |spec: &TensorSpec| match spec.dims() {
        [Dim::Fixed(size @ 1)] | [Dim::Fixed(size @ 1..), _, ..] => Some(*size),
        _ => None,
    };
    let inputs = &binding.signature().inputs;
    let rows = inputs.iter().find_map(first_size)?;
    let sharing = inputs.iter().filter(|spec| spec.dims().first() == Some(&Dim::Fixed(rows)));
    Some((rows, sharing.map(|spec| spec.name.as_str()).collect()))
}

/// The declared outputs, without the sizes that the runs contradict.
fn corrected_outputs(declared: &[TensorSpec], baseline: &Baseline) -> Vec<TensorSpec> {
    let mut seen = baseline.answers[0].1.clone();
    baseline.output_axes.to_declared(&mut seen).expect("they were turned from there");
    let correct = |((spec, seen), batch_axis): ((&TensorSpec, &Tensor), &Option<usize>)| {
        let dims = if spec.dims().len() == seen.shape().len() { spec.dims() } else { &[] };
        let dim = |(axis, &size): (usize, &usize)| match dims.get(axis) {
            Some(dim @ Dim::Free(_)) => dim.clone(),
            Some(dim) if *dim == Dim::Fixed(size) && Some(axis) != *batch_axis => dim.clone(),
            _ => Dim::Free(String::new()),
        };
        TensorSpec { shape: Some(seen.shape().iter().enumerate().map(dim).collect()), ..spec.clone() }
    };
    declared.iter().zip(&seen).zip(&baseline.output_axes.0).map(correct).collect()
}
