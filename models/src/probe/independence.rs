//! Shows that a row's outputs do not depend on the other rows, on its place, or on the batch's size.

use jitney_engine::Analysis;
use jitney_tensor::Tensor;

use super::{
    compare::Tolerance,
    runner::{Baseline, Row, Runner},
    verdict::Reason,
};

/// The largest batch is cut down to this many input elements and rows, which keeps an image model's probe short.
const MOST_ELEMENTS: usize = 1 << 21;
const MOST_ROWS: usize = 256;
const FEWEST_ROWS: usize = 5;

impl Runner<'_> {
    /// `extremes` are rows of very different scales, and `batch_size` is the largest that will run.
    pub fn check_independence(
        &self,
        baseline: &Baseline,
        extremes: Vec<Row>,
        analysis: &Analysis,
        batch_size: usize,
    ) -> Result<(), Reason> {
        let Baseline { output_axes, answers } = baseline;
        let ordinary = |at: usize| &answers[at % answers.len()];
        let (exact, rounding) = (
            Tolerance::none(output_axes.0.len()),
            Tolerance::rounding(self.binding.is_on_gpu(), answers.iter().map(|it| &it.1)),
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
        let (extremes, extreme_answers) = self.accepted(extremes, baseline)?;
        let place =
            |at: usize| extremes.get(at / 2).filter(|_| at % 2 == 1).unwrap_or(&ordinary(at.div_ceil(2)).0);
        let mixed: Vec<_> = (0..2 * answers.len().max(extremes.len())).map(place).collect();
        let in_mixed = self.answers_in_batch(&mixed, output_axes)?;
        for (at, found) in in_mixed.iter().step_by(2).enumerate() {
            compare(&rounding, found, &ordinary(at).1, "when other rows share its run")?;
        }

        // When only the other rows' values change, a row's outputs must stay exactly the same.
        for kept in [0, 1] {
            let replace = |(at, row)| if at % 2 == kept { row } else { &ordinary(at / 2 + 2).0 };
            let replaced: Vec<_> = mixed.iter().copied().enumerate().map(replace).collect();
            for (found, expected) in
                self.answers_in_batch(&replaced, output_axes)?.iter().zip(&in_mixed).skip(kept).step_by(2)
            {
                compare(&exact, found, expected, "with the values in the other rows")?;
            }
        }

        // One extreme row can hide another, as a NaN hides a batch's largest value. So each is also tried by itself.
        for extreme in extremes.iter().filter(|_| !analysis.is_row_wise) {
            let beside = |at| self.answers_in_batch(&[&ordinary(at).0, extreme], output_axes);
            let pairs = [beside(0)?, beside(answers.len() - 1)?];
            compare(&rounding, &pairs[0][0], first_answer, "when other rows share its run")?;
            compare(
                &rounding,
                &pairs[1][0],
                &ordinary(answers.len() - 1).1,
                "when other rows share its run",
            )?;
            compare(&exact, &pairs[0][1], &pairs[1][1], "with the values in the other rows")?;
        }

        let batched = first.iter().zip(&self.axes.0).filter(|(_, axis)| axis.is_some());
        let elements: usize = batched.map(|(input, _)| input.len()).sum();
        for size in [2, batch_size.min(MOST_ELEMENTS / elements.max(1)).clamp(FEWEST_ROWS, MOST_ROWS)] {
            let reversed: Vec<_> = (0..size).rev().map(|at| &ordinary(at).0).collect();
            for (at, found) in self.answers_in_batch(&reversed, output_axes)?.iter().rev().enumerate() {
                compare(&rounding, found, &ordinary(at).1, "with the size or the order of the batch")?;
            }
        }

        let mut all = answers.iter().map(|(_, answer)| answer).chain(&extreme_answers);
        if all.any(|answer| exact.first_difference(answer, first_answer).is_some()) || analysis.is_row_wise {
            return Ok(());
        }
        Err("it gave one answer to all of the probe's inputs, which shows nothing".into())
    }

    /// The rows that the model accepts alone, and its answers to them.
    fn accepted(&self, rows: Vec<Row>, baseline: &Baseline) -> Result<(Vec<Row>, Vec<Vec<Tensor>>), Reason> {
        let (mut accepted, mut answers) = (Vec::new(), Vec::new());
        for row in rows {
            let Ok(outputs) = self.run([&row]) else { continue };
            let answer = self.cut(outputs, 1, &baseline.output_axes)?.remove(0);
            let usual = &baseline.answers[0].1;
            if let Some(at) = (0..answer.len()).find(|&at| answer[at].shape() != usual[at].shape()) {
                let name = &self.signature().outputs[at].name;
                return Err(format!("the size of output `{name}` depends on the data"));
            }
            accepted.push(row);
            answers.push(answer);
        }
        Ok((accepted, answers))
    }

    /// Checks this model, whose batch axis was freed, against the `declared` one with its fixed `rows`.
    pub fn check_against(
        &self,
        declared: &Runner<'_>,
        rows: usize,
        baseline: &Baseline,
    ) -> Result<(), Reason> {
        let answers = || baseline.answers.iter().cycle().take(rows);
        let batch: Vec<_> = answers().map(|(row, _)| row).collect();
        let rounding = Tolerance::rounding(self.binding.is_on_gpu(), answers().map(|(_, answer)| answer));
        let expected = declared.answers_in_batch(&batch, &baseline.output_axes)?;
        let mut pairs = answers().zip(&expected);
        match pairs.find_map(|((_, found), expected)| rounding.first_difference(found, expected)) {
            Some(at) => {
                Err(format!("output `{}` changes with the batch size", self.signature().outputs[at].name))
            }
            None => Ok(()),
        }
    }
}
