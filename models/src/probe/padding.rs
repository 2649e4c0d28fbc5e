//! Shows whether a row may be padded to a longer length, and which axes of the outputs must then be trimmed.

use jitney_engine::SizeEffect;
use jitney_tensor::{Tensor, TensorError};

use super::{
    compare::Tolerance,
    runner::{Baseline, Row, Runner},
    verdict::Reason,
};
use crate::binding::layout::Lengths;

/// Gives back the length's `effect` if it leaves some lengths to pad. Fills in `lengths.outputs` as far as it can,
/// also when it then finds that padding changes an answer.
pub(super) fn check_padding(
    runner: &Runner<'_>,
    baseline: &Baseline,
    lengths: &mut Lengths,
    effect: Option<SizeEffect>,
) -> Result<Option<SizeEffect>, Reason> {
    let mut inputs = lengths.inputs.iter().zip(&baseline.answers[0].0);
    let full = inputs.find_map(|(axes, input)| Some(input.shape()[*axes.first()?])).unwrap_or(0);
    let limit = effect.as_ref().map_or(usize::MAX, |effect| effect.limit);
    compare_padded_rows(runner, baseline, lengths, [full, limit.clamp(full, 3 * full)])?;
    match effect {
        Some(effect) if limit < full => Err(effect.reason),
        effect => Ok(effect),
    }
}

/// Pads shorter rows to the baseline's `full` length, and then to a `longer` one.
fn compare_padded_rows(
    runner: &Runner<'_>,
    baseline: &Baseline,
    lengths: &mut Lengths,
    [full, longer]: [usize; 2],
) -> Result<(), Reason> {
    let full_answer = &baseline.answers[0].1;
    let shorter = shorter_rows(runner, baseline, lengths, full).map_err(|error| error.to_string())?;
    let Some((length, _, answer)) = shorter.last() else {
        return Err("it accepted none of the probe's shorter inputs".into());
    };

    let name = |at: usize| &runner.signature().outputs[at].name;
    let follows_length = |(short, long): (&Tensor, &Tensor)| {
        let sizes = short.shape().iter().zip(long.shape()).enumerate().skip(1);
        sizes.filter(|(_, sizes)| *sizes == (length, &full)).map(|(axis, _)| axis).collect()
    };
    let outputs = answer.iter().zip(full_answer).zip(&baseline.output_axes.0);
    lengths.outputs = outputs.map(|(pair, axis)| axis.map_or(Vec::new(), |_| follows_length(pair))).collect();

    let rounding = Tolerance::rounding(
        runner.binding.is_on_gpu(),
        shorter.iter().map(|(_, _, answer)| answer).chain([full_answer]),
    );
    for target in [full, longer] {
        let padded: Result<Vec<_>, _> =
            shorter.iter().map(|(_, row, _)| resize(row, lengths, target)).collect();
        let padded = padded.map_err(|error| error.to_string())?;
        // If the model refuses the longer length, no request can cause padding to it, so it needs no check.
        if target > full && runner.run(&padded[..1]).is_err() {
            break;
        }
        let found = runner.answers_in_batch(&padded.iter().collect::<Vec<_>>(), &baseline.output_axes)?;
        for (found, (length, _, expected)) in found.into_iter().zip(&shorter) {
            let trim = |(output, axes): (Tensor, &Vec<usize>)| {
                axes.iter().fold(output, |output, &axis| output.trim(axis, *length).unwrap_or(output))
            };
            let trimmed: Vec<_> = found.into_iter().zip(&lengths.outputs).map(trim).collect();
            if let Some(at) = rounding.first_difference(&trimmed, expected) {
                return Err(format!("padding changes output `{}`", name(at)));
            }
        }
    }
    Ok(())
}

/// Shortened rows that the model accepts, with their lengths and their answers alone. The longest come last.
fn shorter_rows(
    runner: &Runner<'_>,
    baseline: &Baseline,
    lengths: &Lengths,
    full: usize,
) -> Result<Vec<(usize, Row, Vec<Tensor>)>, TensorError> {
    let middle = full / 2 + 1;
    let mut rows = Vec::new();
    for (row, _) in &baseline.answers {
        // The second row imitates one that its caller padded: two real positions, and then padding up to `middle`.
        rows.extend([
            (1, resize(row, lengths, 1)?),
            (middle, resize(&resize(row, lengths, 2)?, lengths, middle)?),
        ]);
        rows.push((middle, resize(row, lengths, middle)?));
    }
    rows.retain(|(length, _)| *length < full);
    let answer = |(length, row): (usize, Row)| {
        let answer = runner.answers_in_batch(&[&row], &baseline.output_axes).ok()?.remove(0);
        Some((length, row, answer))
    };
    Ok(rows.into_iter().filter_map(answer).collect())
}

fn resize(row: &Row, lengths: &Lengths, length: usize) -> Result<Row, TensorError> {
    let resize = |((input, axes), filler): ((&Tensor, &Vec<usize>), &Tensor)| {
        axes.iter()
            .try_fold(input.clone(), |input, &axis| input.trim(axis, length)?.pad(axis, length, filler))
    };
    row.iter().zip(&lengths.inputs).zip(&lengths.pad_values).map(resize).collect()
}
