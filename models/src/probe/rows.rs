//! The rows that the probe sends: real ones if there are any, made-up ones if not, and variations on them.

use fastrand::Rng;
use jitney_tensor::{
    DataType, Dim, Shape, Tensor, TensorError, TensorSpec,
    numbers::{from_f64, to_f64},
    sample,
};

use super::runner::{Row, Runner};
use crate::binding::layout::{cache_axis, is_mask};

/// Sizes to try for free dimensions. A short one suits text, and image models need more.
const LENGTHS: [usize; 3] = [8, 64, 224];
const MOST_REAL_ROWS: usize = 4;

/// How to make a row from another. The functions take an element's position and its value.
struct Variation {
    floats: fn(usize, f64) -> f64,
    integers: fn(usize, f64) -> f64,
    words: usize,
}

const fn vary(floats: fn(usize, f64) -> f64, integers: fn(usize, f64) -> f64, words: usize) -> Variation {
    Variation { floats, integers, words }
}

/// Swaps 0 and 1, and takes an id to its neighbour.
fn other_integer(_: usize, value: f64) -> f64 {
    if value == 0.0 { 1.0 } else { value - 1.0 }
}

/// These are compared across batch sizes, so none is large enough to magnify rounding.
const ORDINARY: [Variation; 3] = [
    vary(|at, x| if at % 2 == 0 { 1.7 * x } else { -2.3 * x }, other_integer, 3),
    vary(|_, x| -0.6 * x - 0.1, |at, n| n + 2.0 + (at % 3) as f64, 1),
    vary(|_, x| 1e-3 * x, |_, _| 0.0, 2),
];

/// A NaN is the sharpest: it spreads through any arithmetic that mixes rows, however small the weight.
/// It and zero also stand for missing values, which a model may fill from the other rows.
const EXTREME: [Variation; 6] = [
    vary(|_, x| 1e3 * x, |_, n| n, 50),
    vary(|_, x| -1e3 * x, other_integer, 0),
    vary(|at, x| if at % 2 == 0 { 1e30 * x } else { -1e30 * x }, |_, n| n, 1),
    vary(|_, _| f64::NAN, |_, n| n, 1),
    vary(|_, _| 0.0, |_, _| 0.0, 1),
    vary(|_, x| x, |at, n| if at % 2 == 0 { 100.0 * n + 100.0 } else { -n - 1.0 }, 1),
];

pub(super) struct RowMaker<'a> {
    pub runner: &'a Runner<'a>,
    /// Words that the model knows, if it has any.
    pub words: &'a [String],
    /// For each input, the scalar that padding holds.
    pub pad_values: &'a [Tensor],
}

impl RowMaker<'_> {
    /// Two made-up rows, of the first size that the model accepts. An error is why it refused the last size.
    pub fn made_up(&self) -> Result<Vec<Row>, String> {
        let attempt = |length| {
            let rows: Result<Vec<_>, _> = (0..2).map(|seed| self.generate(length, seed)).collect();
            let rows = rows.map_err(|error| error.to_string())?;
            self.runner.run(&rows[..1]).map(|_| rows).map_err(|error| error.message)
        };
        let is_free =
            |(spec, axis): (&TensorSpec, &Option<usize>)| shape(spec, *axis, 2) != shape(spec, *axis, 3);
        let others = if self.inputs().any(is_free) { &LENGTHS[1..] } else { &[] };
        others.iter().fold(attempt(LENGTHS[0]), |found, &length| found.or_else(|_| attempt(length)))
    }

    /// Distinct rows of real `requests` that could share a batch with the first row of the largest.
    pub fn real(&self, requests: &[Vec<Tensor>]) -> Vec<Row> {
        let mut rows: Vec<Row> = Vec::new();
        for request in requests {
            let (mut rest, axes) = (request.clone(), self.runner.axes);
            if axes.to_rows_first(&mut rest).is_err() {
                continue;
            }
            let take = |(input, axis): (&mut Tensor, &Option<usize>)| match axis {
                Some(_) => input.take_rows(1).ok(),
                None => Some(input.clone()),
            };
            let next = || rest.iter_mut().zip(&axes.0).map(take).collect::<Option<Row>>();
            rows.extend(std::iter::from_fn(next).take(MOST_REAL_ROWS));
        }
        rows.sort_by_key(|row| std::cmp::Reverse(row.iter().map(Tensor::len).sum::<usize>()));

        let mut chosen: Vec<Row> = Vec::new();
        for row in rows {
            let fits = |first: &Row| {
                let mut inputs = row.iter().zip(first).zip(&self.runner.axes.0);
                inputs.all(|((a, b), axis)| if axis.is_some() { a.shape() == b.shape() } else { a == b })
            };
            if chosen.len() < MOST_REAL_ROWS && chosen.first().is_none_or(fits) && !chosen.contains(&row) {
                chosen.push(row);
            }
        }
        chosen
    }

    /// `seeds`, and rows of their scale or less with other signs and values.
    pub fn ordinary(&self, seeds: &[Row]) -> Vec<Row> {
        seeds.iter().cloned().chain(self.variations(seeds, &ORDINARY)).collect()
    }

    pub fn extreme(&self, seeds: &[Row]) -> Vec<Row> {
        self.variations(seeds, &EXTREME).collect()
    }

    /// `seeds` with other values in the inputs that have no rows, if there are any. Such an input may be
    /// a flag that makes the model mix rows.
    pub fn with_other_whole_inputs(&self, seeds: &[Row]) -> Option<Vec<Row>> {
        let switched = vary(|_, x| 2.0 * x + 0.5, other_integer, 1);
        let others = seeds.iter().map(|row| self.apply(&switched, row, 0, Option::is_none));
        others.collect::<Result<_, _>>().ok().filter(|others: &Vec<Row>| others != seeds)
    }

    fn inputs(&self) -> impl Iterator<Item = (&TensorSpec, &Option<usize>)> {
        self.runner.signature().inputs.iter().zip(&self.runner.axes.0)
    }

    fn generate(&self, length: usize, seed: u64) -> Result<Row, TensorError> {
        let input = |(at, (spec, axis)): (usize, (&TensorSpec, &Option<usize>))| {
            // Inputs without rows must be the same for every row.
            let seed = 100 * at as u64 + axis.map_or(0, |_| seed);
            let tensor = sample::tensor(spec, &shape(spec, *axis, length), seed)?;
            match to_f64(&self.pad_values[at]).as_deref() {
                None if !self.words.is_empty() => self.text(tensor.shape(), 1, seed),
                // A mask whose padding is 1 marks real positions with 0.
                Some([1.0]) if is_mask(spec) => {
                    from_f64(spec.datatype, tensor.shape(), (0..tensor.len()).map(|_| 0.0))
                }
                _ => Ok(tensor),
            }
        };
        let mut row: Row = self.inputs().enumerate().map(input).collect::<Result<_, _>>()?;
        self.runner.axes.to_rows_first(&mut row)?;
        Ok(row)
    }

    fn variations(&self, seeds: &[Row], variations: &[Variation]) -> impl Iterator<Item = Row> {
        let pairs = variations.iter().zip(seeds.iter().cycle());
        (1..)
            .zip(pairs)
            .filter_map(|(seed, (variation, base))| self.apply(variation, base, seed, Option::is_some).ok())
    }

    /// Varies the inputs whose batch axis `is_varied` picks. Masks and lengths keep their values, which mean something.
    fn apply(
        &self,
        variation: &Variation,
        row: &Row,
        seed: u64,
        is_varied: fn(&Option<usize>) -> bool,
    ) -> Result<Row, TensorError> {
        let input = |(input, (spec, axis)): (&Tensor, (&TensorSpec, &Option<usize>))| {
            let change = if input.datatype().is_float() { variation.floats } else { variation.integers };
            match to_f64(input) {
                _ if !is_varied(axis) || is_mask(spec) || spec.name.to_lowercase().contains("length") => {
                    Ok(input.clone())
                }
                Some(values) => from_f64(
                    input.datatype(),
                    input.shape(),
                    (0..).zip(values).map(|(at, it)| change(at, it)),
                ),
                None => self.text(input.shape(), variation.words, seed),
            }
        };
        row.iter().zip(self.inputs()).map(input).collect()
    }

    /// Strings of `count` words each.
    fn text(&self, shape: &[usize], count: usize, seed: u64) -> Result<Tensor, TensorError> {
        let mut rng = Rng::with_seed(seed);
        let mut word = || rng.choice(self.words).cloned().unwrap_or_else(|| format!("word{}", rng.u8(..)));
        let strings =
            (0..shape.iter().product()).map(|_| (0..count).map(|_| word()).collect::<Vec<_>>().join(" "));
        Tensor::from_strings(shape, strings.collect::<Vec<_>>())
    }
}

/// One row on the batch axis, and `length` on every other free one, but for a cache, which is empty. An unknown
/// rank is taken to be a matrix.
fn shape(spec: &TensorSpec, batch_axis: Option<usize>, length: usize) -> Shape {
    let matrix = TensorSpec::from_wire("", DataType::F32, &[-1, -1]);
    let size = |(axis, dim): (usize, &Dim)| match dim {
        Dim::Fixed(size) => *size,
        Dim::Free(_) if Some(axis) == batch_axis => 1,
        Dim::Free(_) if Some(axis) == cache_axis(spec) => 0,
        Dim::Free(_) => length,
    };
    spec.shape.as_deref().unwrap_or(matrix.dims()).iter().enumerate().map(size).collect()
}
