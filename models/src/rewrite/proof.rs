//! Compares a variant's answers with those of the program that it would replace.

use std::time::Duration;

use jitney_engine::{Fault, Precision, Trusted};
use jitney_tensor::{Tensor, numbers::to_f64};

use super::{
    budget::{Budget, timed},
    guard::is_finite,
    inputs::{InputMaker, Row, Values},
    report::{Difference, Reason, one_line},
};
use crate::{binding::Binding, probe::Tolerance};

/// Below this, int8 has broken the model, and has not just rounded it.
const LEAST_COSINE: f64 = 0.95;

pub(super) struct Proof<'a> {
    pub incumbent: &'a Binding,
    pub variant: &'a Binding,
    pub maker: &'a InputMaker,
    pub precision: Precision,
    pub trusted: Trusted,
    pub budget: Budget,
}

/// One batch, with words for it that follow "on".
type Case = (&'static str, Vec<Row>);

impl Proof<'_> {
    /// Gives the difference between the answers, unless the variant is exact.
    pub fn run(&self) -> Result<Option<Difference>, Reason> {
        let (mut sums, mut longest) = (Vec::new(), Duration::ZERO);
        for (what, rows) in self.cases() {
            self.budget.check(longest)?;
            let (result, time) = timed(|| self.compare(&rows, &mut sums));
            result.map_err(|problem| format!("{problem} on {what}"))?;
            longest = longest.max(time);
        }
        if sums.is_empty() {
            return Err("the model refused the inputs that were made up to test it".into());
        }
        self.budget.check(longest)?;
        self.check_independence()?;
        if self.precision == Precision::Exact {
            return Ok(None);
        }
        let cosine = sums.iter().map(Sums::cosine).fold(1.0, f64::min);
        if cosine < LEAST_COSINE {
            return Err(format!("its answers had a cosine of only {cosine:.3} with the exact ones"));
        }
        Ok(Some(Difference {
            cosine,
            largest_error: sums.iter().map(Sums::largest_error).fold(0.0, f64::max),
        }))
    }

    fn cases(&self) -> Vec<Case> {
        let padded = |seed, length| Row { is_padded: true, ..Row::ordinary(seed, length) };
        let mut cases = vec![
            ("one row", vec![Row::ordinary(1, None)]),
            ("a batch", vec![Row::ordinary(2, None), padded(3, None), Row::ordinary(4, None)]),
        ];
        if self.maker.has_free_axes() {
            let odd = Some(self.maker.usual_length().map_or(13, |length| length + 1));
            cases.push(("another length", vec![padded(5, odd), Row::ordinary(6, odd)]));
            cases.push(("a length of 1", vec![Row::ordinary(7, Some(1)), Row::ordinary(8, Some(1))]));
            let uneven = Row { is_uneven: true, ..Row::ordinary(12, self.maker.usual_length()) };
            cases.push(("lengths that differ", vec![uneven]));
        }
        if self.maker.has_floats() && self.precision == Precision::Exact {
            let holed = Row { values: Values::Hole, ..Row::ordinary(13, self.maker.usual_length()) };
            cases.push(("a region of zeros", vec![holed]));
        }
        let mut extremes = Vec::new();
        if self.maker.has_floats() {
            extremes.extend([
                ("tiny values", Values::Scaled(1e-20)),
                ("large values", Values::Scaled(1e3)),
                ("huge values", Values::Reaching(3e38)),
                ("an infinity", Values::OneFloat(f64::INFINITY)),
                ("a NaN", Values::OneFloat(f64::NAN)),
            ]);
            if let Trusted::UpTo(limit) = self.trusted {
                extremes.push(("the largest values that it takes", Values::Reaching(limit.into())));
            }
        }
        extremes.extend(self.maker.has_integers().then_some(("an index out of range", Values::BadIndex)));
        // Each is a batch of its own, since a tolerance follows the largest answer.
        let alone = |(what, values)| (what, vec![Row { values, ..Row::ordinary(9, None) }]);
        cases.into_iter().chain(extremes.into_iter().map(alone)).collect()
    }

    /// Adds ordinary answers to `sums`, which has an entry for each output.
    fn compare(&self, rows: &[Row], sums: &mut Vec<Sums>) -> Result<(), Reason> {
        let inputs = self.maker.batch(rows).map_err(|error| error.to_string())?;
        let (expected, found) = match (self.incumbent.call(&inputs), self.variant.call(&inputs)) {
            (Ok(expected), Ok(found)) => (expected, found),
            (Err(_), Err(_)) if self.variant.call_shortcut(&inputs).is_err() => return Ok(()),
            // The runtime may refuse these only because it reuses a buffer that the file's axis names say is alike.
            (Err(_), _) if rows[0].is_uneven => return Ok(()),
            (Err(_), _) => return Err("it answers where the original fails,".into()),
            (Ok(_), Err(fault)) => return Err(fails(&fault)),
        };
        self.check_same(&found, &expected)?;
        if let Some(shortcut) = &self.variant.shortcut {
            let short = self.variant.call_shortcut(&inputs).map_err(|fault| fails(&fault))?;
            self.check_same(&shortcut.read(&short), &shortcut.read(&expected))?;
        }
        if rows[0].values == Values::Ordinary {
            sums.resize(expected.len(), Sums::default());
            if self.precision != Precision::Exact {
                sums.iter_mut().zip(found.iter().zip(&expected)).for_each(|(sums, (a, b))| sums.add(a, b));
            }
        }
        Ok(())
    }

    fn check_same(&self, found: &[Tensor], expected: &[Tensor]) -> Result<(), Reason> {
        let is_alike = |(a, b): (&Tensor, &Tensor)| a.shape() == b.shape() && is_finite(a) == is_finite(b);
        let is_same = match self.precision {
            Precision::Exact => is_within_rounding(found, expected),
            Precision::Int8 => found.iter().zip(expected).all(is_alike),
        };
        if is_same { Ok(()) } else { Err("it changes the answer".into()) }
    }

    /// The probe's verdict is about the original. This shows that the variant too keeps rows apart.
    fn check_independence(&self) -> Result<(), Reason> {
        let Some(layout) = &self.variant.layout else { return Ok(()) };
        let first_row_beside = |seed, values| {
            let inputs =
                self.maker.batch(&[Row::ordinary(1, None), Row { values, ..Row::ordinary(seed, None) }]);
            let mut outputs = self.variant.call(&inputs.ok()?).ok()?;
            layout.outputs.to_rows_first(&mut outputs).ok()?;
            let first =
                |(mut output, axis): (Tensor, &Option<usize>)| axis.and_then(|_| output.take_rows(1).ok());
            Some(Vec::from_iter(outputs.into_iter().zip(&layout.outputs.0).filter_map(first)))
        };
        let Some(expected) = first_row_beside(10, Values::Ordinary) else { return Ok(()) };
        let others = [Values::Scaled(30.0), Values::OneFloat(f64::NAN)];
        let mut answers = others.iter().take(1 + usize::from(self.maker.has_floats()));
        match answers
            .all(|&other| first_row_beside(11, other).is_none_or(|it| is_within_rounding(&it, &expected)))
        {
            true => Ok(()),
            false => Err("it lets one row's answer depend on another".into()),
        }
    }
}

fn fails(fault: &Fault) -> Reason {
    format!("it fails ({})", one_line(fault))
}

fn is_within_rounding(found: &[Tensor], expected: &[Tensor]) -> bool {
    let is_whole = found.len() == expected.len();
    is_whole && Tolerance::rounding(false, [&expected.to_vec()]).first_difference(found, expected).is_none()
}

/// What is needed of one output's pairs of values to say how far apart they are.
#[derive(Debug, Clone, Default)]
struct Sums {
    products: f64,
    squares: [f64; 2],
    largest_error: f64,
    largest_value: f64,
}

impl Sums {
    fn add(&mut self, found: &Tensor, expected: &Tensor) {
        let floats =
            |tensor: &Tensor| to_f64(tensor).filter(|_| tensor.datatype().is_float()).unwrap_or_default();
        for (a, b) in floats(found).into_iter().zip(floats(expected)).filter(|(a, b)| (a + b).is_finite()) {
            self.products += a * b;
            self.squares = [self.squares[0] + a * a, self.squares[1] + b * b];
            self.largest_error = self.largest_error.max((a - b).abs());
            self.largest_value = self.largest_value.max(b.abs());
        }
    }

    fn cosine(&self) -> f64 {
        let norms = (self.squares[0] * self.squares[1]).sqrt();
        if self.largest_error == 0.0 { 1.0 } else { self.products / norms.max(f64::MIN_POSITIVE) }
    }

    fn largest_error(&self) -> f64 {
        self.largest_error / self.largest_value.max(f64::MIN_POSITIVE)
    }
}
