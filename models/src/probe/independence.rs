//! Shows that a row's outputs do not depend on the other rows, on its place, or on the batch's size.

use jitney_tensor::Tensor;

use super::{Doubt, Row, Subject, Survey, compare::Tolerance};
use crate::graph::Flow;

/// The largest batch is cut down to this many input elements and rows, which keeps an image model's probe short.
const MOST_ELEMENTS: usize = 1 << 21;
const MOST_ROWS: usize = 256;
const FEWEST_ROWS: usize = 5;

impl Subject<'_> {
    /// `extremes` are rows of very different scales, and `batch_size` is the largest that will run.
    pub fn check_independence(
        &self,
        survey: &Survey,
        extremes: Vec<Row>,
        flow: &Flow,
        batch_size: usize,
    ) -> Result<(), Doubt> {
        let Survey { output_axes, answers } = survey;
        let ordinary = |at: usize| &answers[at % answers.len()];
        let (exact, rounding) = (
            Tolerance::none(output_axes.0.len()),
            Tolerance::rounding(self.function.is_on_gpu(), answers.iter().map(|it| &it.1)),
        );
        let compare = |tolerance: &Tolerance, found: &[Tensor], expected: &[Tensor], when: &str| {
            let Some(at) = tolerance.first_difference(found, expected) else { return Ok(()) };
            Err(format!("output `{}` changes {when}", self.signature().outputs[at].name))
        };

        let (first, first_answer) = ordinary(0);
        compare(
            &exact,
            &self.answers_in_batch(&[first], output_axes)?[0],
            first_answer,
            "from one run to the next",
        )?;

        // Ordinary rows in the even places, and extreme ones between them.
        let (extremes, extreme_answers) = self.accepted(extremes, survey)?;
        let place =
            |at: usize| extremes.get(at / 2).filter(|_| at % 2 == 1).unwrap_or(&ordinary(at.div_ceil(2)).0);
        let mixed: Vec<_> = (0..2 * answers.len().max(extremes.len())).map(place).collect();
        let in_mixed = self.answers_in_batch(&mixed, output_axes)?;
        for (at, found) in in_mixed.iter().step_by(2).enumerate() {
            compare(&rounding, found, &ordinary(at).1, "when other rows share its run")?;
        }

        // With the same shapes and other neighbours, not one bit may change.
        for kept in [0, 1] {
            let replace = |(at, row)| if at % 2 == kept { row } else { &ordinary(at / 2 + 2).0 };
            let replaced: Vec<_> = mixed.iter().copied().enumerate().map(replace).collect();
            for (found, expected) in
                self.answers_in_batch(&replaced, output_axes)?.iter().zip(&in_mixed).skip(kept).step_by(2)
            {
                compare(&exact, found, expected, "with the values in the other rows")?;
            }
        }

        let elements = first
            .iter()
            .zip(&self.axes.0)
            .filter_map(|(input, axis)| axis.map(|_| input.len()))
            .sum::<usize>();
        for size in [2, batch_size.min(MOST_ELEMENTS / elements.max(1)).clamp(FEWEST_ROWS, MOST_ROWS)] {
            let reversed: Vec<_> = (0..size).rev().map(|at| &ordinary(at).0).collect();
            for (at, found) in self.answers_in_batch(&reversed, output_axes)?.iter().rev().enumerate() {
                compare(&rounding, found, &ordinary(at).1, "with the size or the order of the batch")?;
            }
        }

        let mut all = answers.iter().map(|(_, answer)| answer).chain(&extreme_answers);
        if all.any(|answer| exact.first_difference(answer, first_answer).is_some())
            || self.signature().outputs.iter().all(|output| flow.is_plainly_row_wise(&output.name))
        {
            return Ok(());
        }
        Err("it gave one answer to all of the probe's inputs, which shows nothing".into())
    }

    /// The rows that the model accepts alone, and its answers to them.
    fn accepted(&self, rows: Vec<Row>, survey: &Survey) -> Result<(Vec<Row>, Vec<Vec<Tensor>>), Doubt> {
        let ran = rows.into_iter().filter_map(|row| self.run_rows([&row]).ok().map(|outputs| (row, outputs)));
        ran.map(|(row, outputs)| {
            let answer = self.cut(outputs, 1, &survey.output_axes)?.remove(0);
            match answer
                .iter()
                .zip(&survey.answers[0].1)
                .position(|(found, usual)| found.shape() != usual.shape())
            {
                Some(at) => Err(format!(
                    "the size of output `{}` depends on the data",
                    self.signature().outputs[at].name
                )),
                None => Ok((row, answer)),
            }
        })
        .collect()
    }

    /// Checks this model, whose batch axis was freed, against the `declared` one with its fixed `rows`.
    pub fn check_against(&self, declared: &Subject<'_>, rows: usize, survey: &Survey) -> Result<(), Doubt> {
        let answers = || survey.answers.iter().cycle().take(rows);
        let batch: Vec<_> = answers().map(|(row, _)| row).collect();
        let rounding = Tolerance::rounding(self.function.is_on_gpu(), answers().map(|(_, answer)| answer));
        let expected = declared.answers_in_batch(&batch, &survey.output_axes)?;
        match answers()
            .zip(&expected)
            .find_map(|((_, found), expected)| rounding.first_difference(found, expected))
        {
            Some(at) => {
                Err(format!("output `{}` changes with the batch size", self.signature().outputs[at].name))
            }
            None => Ok(()),
        }
    }
}
