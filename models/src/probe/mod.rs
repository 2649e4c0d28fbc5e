//! Puts a model to the probe in each way that it might be batched, and reaches a verdict.

use jitney_batcher::CostCurve;
use jitney_config::QueueConfig;
use jitney_tensor::{Dim, Tensor, TensorSpec};

use crate::{
    Decision, Verdict,
    function::Function,
    graph::{Flow, Graph},
    layout::{Axes, Layout, Lengths},
    probe::{Doubt, Row, RowMaker, Subject, Survey, probe_padding},
};

const MERGE: &str = "merge_requests";

pub(crate) struct Examiner<'a> {
    pub config: &'a QueueConfig,
    pub graph: &'a Graph,
    /// The `sample_inputs`, each with its inputs in the signature's order.
    pub samples: &'a [Vec<Tensor>],
    pub pad_values: &'a [Tensor],
}

pub(crate) struct Examined {
    /// It has a layout if requests are merged.
    pub function: Function,
    pub verdict: Verdict,
    /// Inputs that the model accepts, or why it refused those that were made up.
    pub example: Result<Vec<Tensor>, String>,
    /// The function's graph, if that is not the one that was examined.
    pub rewritten: Option<Graph>,
}

/// What came of one guess at the batch axes.
struct Trial {
    axes: Axes,
    example: Result<Vec<Tensor>, String>,
    survey: Option<Survey>,
    result: Result<(), Doubt>,
}

impl Examiner<'_> {
    /// `load` makes a function of a changed graph.
    pub fn examine(&self, declared: Function, load: impl Fn(&Graph) -> Result<Function, String>) -> Examined {
        let mut trials =
            Axes::candidates(declared.signature()).into_iter().map(|axes| self.try_axes(&declared, axes));
        if let Some(first) = trials.next() {
            let passed = first.result.is_err().then(|| trials.find(|trial| trial.result.is_ok())).flatten();
            return self.conclude(declared, passed.unwrap_or(first));
        }

        let mut as_declared = self.try_axes(&declared, Axes(vec![None; declared.signature().inputs.len()]));
        if let Some((rows, inputs)) =
            fixed_batch(&declared).filter(|_| self.config.merge_requests != Some(false))
        {
            let graph = self.graph.with_free_batch_axis(&inputs, rows);
            match load(&graph).and_then(|freed| self.try_freed(freed, &declared, rows)) {
                Ok((freed, trial)) => {
                    return Examined { rewritten: Some(graph), ..self.conclude(freed, trial) };
                }
                Err(doubt) => {
                    as_declared.result =
                        Err(format!("its batch size is fixed at {rows}, and once that is freed, {doubt}"))
                }
            }
        }
        self.conclude(declared, as_declared)
    }

    fn try_freed(
        &self,
        mut freed: Function,
        declared: &Function,
        rows: usize,
    ) -> Result<(Function, Trial), Doubt> {
        let axes = Axes(
            freed.signature().inputs.iter().map(|spec| spec.has_free_first_axis().then_some(0)).collect(),
        );
        let mut trial = self.try_axes(&freed, axes.clone());
        let Some(survey) = &trial.survey else { return Err(trial.result.err().unwrap_or_default()) };
        let subject = |function| Subject { function, axes: &axes };
        trial.result =
            trial.result.and_then(|()| subject(&freed).check_against(&subject(declared), rows, survey));
        if self.config.merge_requests.is_none() {
            trial.result.clone()?;
        }
        freed.set_outputs(declared.signature().outputs.clone());
        Ok((freed, trial))
    }

    fn try_axes(&self, function: &Function, axes: Axes) -> Trial {
        let subject = Subject { function, axes: &axes };
        let maker = RowMaker { subject: &subject, words: &self.graph.words(), pad_values: self.pad_values };
        let bases = if self.samples.is_empty() { maker.made_up() } else { Ok(maker.real(self.samples)) };
        let example = self.samples.first().cloned().map(Ok).unwrap_or_else(|| {
            let mut example = bases.clone()?.remove(0);
            axes.to_declared(&mut example).map(|()| example).map_err(|error| error.to_string())
        });
        let mut survey = None;
        let result = self.probe(&maker, bases, &mut survey);
        Trial { axes, example, survey, result }
    }

    /// Leaves in `found` what it learns of the outputs, which `merge_requests = true` needs despite a doubt.
    fn probe(
        &self,
        maker: &RowMaker<'_>,
        bases: Result<Vec<Row>, String>,
        found: &mut Option<Survey>,
    ) -> Result<(), Doubt> {
        let subject = maker.subject;
        let batched = subject
            .signature()
            .inputs
            .iter()
            .zip(&subject.axes.0)
            .filter_map(|(spec, &axis)| Some((spec, axis?)));
        if batched.clone().next().is_none() || self.config.merge_requests == Some(false) {
            return Err("no input has a batch axis".into());
        }
        let flow = Flow::trace(self.graph, batched.map(|(spec, axis)| (spec.name.clone(), axis)));
        let hazard = flow.hazard.clone().map_or(Ok(()), Err);
        if self.config.merge_requests.is_none() {
            hazard.clone()?;
        }
        let bases = bases.map_err(|error| format!("it refused the probe's made-up inputs ({error})"))?;
        let survey = &*found.insert(
            subject
                .survey(maker.ordinary(&bases), &flow)
                .map_err(|doubt| flow.hazard.clone().unwrap_or(doubt))?,
        );
        hazard?;

        let batch_size = self
            .config
            .settings
            .given_batch_size()
            .unwrap_or(CostCurve::most_rows(subject.function.is_on_gpu()));
        subject.check_independence(survey, maker.extreme(&bases), &flow, batch_size)?;
        let Some(bases) =
            maker.with_other_whole_inputs(&bases).filter(|bases| subject.run_rows(&bases[..1]).is_ok())
        else {
            return Ok(());
        };
        let other = subject.survey(maker.ordinary(&bases), &flow)?;
        if other.output_axes != survey.output_axes {
            return Err("the batch axes of its outputs depend on its other inputs".into());
        }
        subject.check_independence(&other, maker.extreme(&bases), &flow, batch_size)
    }

    fn conclude(&self, mut function: Function, Trial { axes, example, survey, result }: Trial) -> Examined {
        // Not even `merge_requests = true` can join inputs that have no rows.
        let forced = self.config.merge_requests.filter(|&merge| !merge || axes.0.iter().any(Option::is_some));
        let merge_requests =
            Decision::new(MERGE, forced, result, "the probe found that rows do not affect each other");
        let mut verdict = Verdict { merge_requests, pad_variable_length_inputs: None };
        if verdict.merges() {
            let mut lengths = Lengths::of_inputs(function.signature(), &axes, self.pad_values.to_vec());
            if lengths.exist() {
                verdict.pad_variable_length_inputs =
                    Some(self.decide_padding(&function, &axes, survey.as_ref(), &mut lengths));
            }
            let declared = function.signature();
            let outputs = survey
                .as_ref()
                .map_or(Axes(vec![Some(0); declared.outputs.len()]), |it| it.output_axes.clone());
            let input_ranks = example.iter().flatten().map(|input| input.shape().len()).collect();
            if let Some(survey) = &survey {
                function.set_outputs(corrected_outputs(&declared.outputs, survey));
            }
            function.layout = Some(Layout { inputs: axes, outputs, input_ranks, lengths });
        }
        Examined { function, verdict, example, rewritten: None }
    }

    fn decide_padding(
        &self,
        function: &Function,
        axes: &Axes,
        survey: Option<&Survey>,
        lengths: &mut Lengths,
    ) -> Decision {
        let forced = self.config.pad_variable_length_inputs;
        let subject = Subject { function, axes };
        let result = match (survey, forced) {
            (_, Some(false)) => Ok(()),
            (_, None) if lengths.mask.is_none() => Err("it has no mask input".into()),
            (None, _) => Err("the probe could not run it".into()),
            (Some(survey), _) => probe_padding(&subject, survey, lengths),
        };
        Decision::new(
            "pad_variable_length_inputs",
            forced,
            result,
            "the probe found that padding changes nothing",
        )
    }
}

/// The size that the first input's first axis is fixed at, and the inputs that share it. A vector of a fixed
/// size other than 1 is more likely one example than a batch of scalars.
fn fixed_batch(function: &Function) -> Option<(usize, Vec<&str>)> {
    let first_size = |spec: &TensorSpec| match spec.dims() {
        [Dim::Fixed(size @ 1)] | [Dim::Fixed(size @ 1..), _, ..] => Some(*size),
        _ => None,
    };
    let inputs = &function.signature().inputs;
    let rows = inputs.iter().find_map(first_size)?;
    let sharing = inputs.iter().filter(|spec| spec.dims().first() == Some(&Dim::Fixed(rows)));
    Some((rows, sharing.map(|spec| spec.name.as_str()).collect()))
}

/// The declared outputs, without the sizes that the runs contradict.
fn corrected_outputs(declared: &[TensorSpec], survey: &Survey) -> Vec<TensorSpec> {
    let mut seen = survey.answers[0].1.clone();
    survey.output_axes.to_declared(&mut seen).expect("they were turned from there");
    let correct = |((spec, seen), batch_axis): ((&TensorSpec, &Tensor), &Option<usize>)| {
        let dim = |(axis, &size): (usize, &usize)| match spec
            .dims()
            .get(axis)
            .filter(|_| spec.dims().len() == seen.shape().len())
        {
            Some(dim @ Dim::Free(_)) => dim.clone(),
            Some(dim) if *dim == Dim::Fixed(size) && Some(axis) != *batch_axis => dim.clone(),
            _ => Dim::Free(String::new()),
        };
        TensorSpec { shape: Some(seen.shape().iter().enumerate().map(dim).collect()), ..spec.clone() }
    };
    declared.iter().zip(&seen).zip(&survey.output_axes.0).map(correct).collect()
}
