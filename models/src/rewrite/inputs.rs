//! Makes batches of any size from the one example that a model is known to accept.

use fastrand::Rng;
use jitney_tensor::{
    Dim, Signature, Tensor, TensorError, TensorSpec, element_count,
    numbers::{from_f64, to_f64},
};

use crate::binding::{
    Binding,
    layout::{Axes, is_mask},
};

/// A short text, and a small image. The probe's made-up inputs are far smaller than those that callers send.
const USUAL_LENGTH: usize = 32;
const USUAL_SIDE: usize = 128;
/// Uneven lengths differ by this, since many image models take only multiples of it.
const LENGTH_STEP: usize = 16;
/// Batches are made in the server's own memory, so no input may have more elements, unless the example's has.
const MOST_ELEMENTS: usize = 16 << 20;

/// How to make one row.
#[derive(Debug, Clone, Copy)]
pub(super) struct Row {
    pub seed: u64,
    /// The size of every free axis. `None` keeps the example's.
    pub length: Option<usize>,
    /// Whether each free axis of each input is longer than the one before.
    pub is_uneven: bool,
    /// Whether its masks mark the second half as padding.
    pub is_padded: bool,
    pub values: Values,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Values {
    Ordinary,
    /// Every float is multiplied by this.
    Scaled(f64),
    /// The floats are scaled so that the largest has about this magnitude.
    Reaching(f64),
    /// One float of each input is this.
    OneFloat(f64),
    /// A rectangle of each image and each mask is zero.
    Hole,
    /// One integer of each input, at neither end, is beyond any table.
    BadIndex,
}

impl Row {
    pub fn ordinary(seed: u64, length: Option<usize>) -> Self {
        Self { seed, length, is_uneven: false, is_padded: false, values: Values::Ordinary }
    }
}

pub(super) struct InputMaker {
    signature: Signature,
    /// Rows first.
    example: Vec<Tensor>,
    axes: Axes,
    pad_values: Vec<Tensor>,
}

impl InputMaker {
    pub fn new(binding: &Binding, example: &[Tensor], pad_values: &[Tensor]) -> Result<Self, TensorError> {
        let signature = binding.signature().clone();
        let probed = binding.layout.as_ref().map(|layout| layout.inputs.clone());
        let guessed = || Axes::candidates(&signature).into_iter().next();
        let axes = probed.or_else(guessed).unwrap_or(Axes(vec![None; example.len()]));
        let mut example = example.to_vec();
        axes.to_rows_first(&mut example)?;
        Ok(Self { signature, example, axes, pad_values: pad_values.to_vec() })
    }

    pub fn has_rows(&self) -> bool {
        self.axes.0.iter().any(Option::is_some)
    }

    pub fn has_floats(&self) -> bool {
        self.varied().any(|at| self.example[at].datatype().is_float())
    }

    pub fn has_integers(&self) -> bool {
        self.varied().any(|at| !self.example[at].datatype().is_float())
    }

    /// A length like callers'. `None` if no axis is free, or if the example is long already.
    pub fn usual_length(&self) -> Option<usize> {
        let (at, free) =
            self.varied().map(|at| (at, self.free_axes(at))).max_by_key(|(_, free)| free.len())?;
        let (own, usual) = (
            self.example[at].shape()[*free.first()?],
            if free.len() == 1 { USUAL_LENGTH } else { USUAL_SIDE },
        );
        (own < usual).then_some(usual)
    }

    pub fn has_free_axes(&self) -> bool {
        self.varied().any(|at| !self.free_axes(at).is_empty())
    }

    /// The required inputs of one run, as the model declares them. A model without rows gets only the first.
    pub fn batch(&self, rows: &[Row]) -> Result<Vec<Tensor>, TensorError> {
        let input = |at: usize| match self.axes.0[at] {
            None if self.has_rows() => Ok(self.example[at].clone()),
            None => self.row(at, rows[0], 1),
            Some(_) => {
                let parts: Vec<_> =
                    rows.iter().map(|&row| self.row(at, row, rows.len())).collect::<Result<_, _>>()?;
                parts[0].join(parts[1..].iter(), 0)
            }
        };
        let mut inputs: Vec<_> = (0..self.example.len()).map(input).collect::<Result<_, _>>()?;
        self.axes.to_declared(&mut inputs)?;
        Ok(inputs)
    }

    /// The inputs whose values change from row to row.
    fn varied(&self) -> impl Iterator<Item = usize> {
        let has_rows = |at: usize| self.axes.0[at].is_some() || !self.has_rows();
        (0..self.example.len()).filter(move |&at| has_rows(at) && !has_meaning(&self.signature.inputs[at]))
    }

    /// Counted with the rows first. An empty cache stays empty. Only the last two count, since any before an
    /// image's sides are its channels or frames, which a model seldom lets vary.
    fn free_axes(&self, at: usize) -> Vec<usize> {
        let (dims, batch_axis) = (self.signature.inputs[at].dims(), self.axes.0[at]);
        let others = (0..dims.len()).filter(|&axis| Some(axis) != batch_axis);
        let turned = (usize::from(batch_axis.is_some())..).zip(others);
        let is_free = |&(turned, axis): &(usize, usize)| {
            matches!(dims[axis], Dim::Free(_)) && self.example[at].shape().get(turned) > Some(&0)
        };
        let mut free: Vec<_> = turned.filter(is_free).map(|(turned, _)| turned).collect();
        free.split_off(free.len().saturating_sub(2))
    }

    /// Its values are drawn from the example's, which keeps indices valid and floats at their scale.
    fn row(&self, at: usize, row: Row, rows: usize) -> Result<Tensor, TensorError> {
        let (spec, example) = (&self.signature.inputs[at], &self.example[at]);
        let mut shape = example.shape().to_vec();
        if self.axes.0[at].is_some() {
            shape[0] = 1;
        }
        let earlier: usize = (0..at).map(|other| self.free_axes(other).len()).sum();
        for (steps, axis) in (earlier..).zip(self.free_axes(at)) {
            shape[axis] =
                row.length.unwrap_or(shape[axis]) + if row.is_uneven { steps * LENGTH_STEP } else { 0 };
        }
        let count = element_count(&shape)?;
        if count.saturating_mul(rows) > MOST_ELEMENTS.max(3 * example.len()) {
            return Err(TensorError::Overflow { shape });
        }
        let Some(own) = to_f64(example) else {
            let strings: Vec<_> = example.strings()?.collect();
            return Tensor::from_strings(&shape, strings.into_iter().cycle().take(count));
        };

        let mut rng = Rng::with_seed(row.seed << 16 | at as u64);
        let mut values: Vec<_> = own.iter().copied().cycle().take(count).collect();
        if is_mask(spec) {
            let padding = to_f64(&self.pad_values[at]).and_then(|mut it| it.pop()).unwrap_or(0.0);
            values.iter_mut().skip(count.div_ceil(2)).filter(|_| row.is_padded).for_each(|it| *it = padding);
        } else if spec.datatype.is_float() && !has_meaning(spec) {
            vary_floats(&mut values, &mut rng, row.values);
        } else if !has_meaning(spec) {
            rng.shuffle(&mut values);
            values
                .get_mut(count / 2)
                .filter(|_| row.values == Values::BadIndex)
                .into_iter()
                .for_each(|it| *it = 1e9);
        }
        if row.values == Values::Hole && (spec.datatype.is_float() || is_mask(spec)) {
            cut_hole(&mut values, &shape);
        }
        from_f64(spec.datatype, &shape, values.into_iter())
    }
}

/// Masks and lengths mean something, so they are not shuffled.
fn has_meaning(spec: &TensorSpec) -> bool {
    is_mask(spec) || spec.name.to_lowercase().contains("length")
}

/// It is off centre, and starts at odd positions, so that it cuts through any tile.
fn cut_hole(values: &mut [f64], shape: &[usize]) {
    let &[.., height, width] = shape else { return };
    let is_inside = |at: usize, size: usize| ((size / 8) | 1..size * 3 / 4).contains(&at);
    for (at, value) in values.iter_mut().enumerate() {
        if is_inside(at / width % height, height) && is_inside(at % width, width) {
            *value = 0.0;
        }
    }
}

fn vary_floats(values: &mut [f64], rng: &mut Rng, how: Values) {
    let scale = match how {
        Values::Scaled(scale) => scale,
        Values::Reaching(most) => {
            most / values.iter().fold(f64::MIN_POSITIVE, |top, it| it.abs().max(top)) / 2.0
        }
        _ => 1.0,
    };
    for value in &mut *values {
        *value *= scale * (3.0 * rng.f64() - 1.0);
    }
    if let (Values::OneFloat(special), Some(middle)) = (how, values.get_mut(values.len() / 2)) {
        *middle = special;
    }
}
