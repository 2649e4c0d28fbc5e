//! A number in a graph, as a function of the size that is traced.

use std::{cell::OnceCell, rc::Rc};

/// This many sizes in a row are traced, and then one more.
const DENSE: usize = 8192;
/// That last one is this far above the smallest, beyond any threshold that the others do not reach.
const FAR: usize = 1 << 20;
const POINTS: usize = DENSE + 1;

/// How far a point's size is above the smallest. Limits are counted in the same way.
fn steps(point: usize) -> usize {
    if point == DENSE { FAR } else { point }
}

#[derive(Debug, Clone)]
pub(crate) enum Size {
    Fixed(f64),
    Curve(Rc<Curve>),
    /// It cannot be worked out, but it is known whether it may follow the traced size.
    Unknown {
        varies: bool,
    },
}

/// A value for each traced size. They are not all the same.
#[derive(Debug)]
pub(crate) struct Curve {
    values: Vec<f64>,
    smooth_up_to: OnceCell<Option<usize>>,
}

pub(super) const UNKNOWN: Size = Size::Unknown { varies: false };

impl Size {
    pub fn traced(smallest: usize) -> Self {
        Self::from_fn(|point| (smallest + steps(point)) as f64)
    }

    /// Sizes from 1 to 8,192, with as many small ones as large, which follow no rule but their `seed`.
    pub fn arbitrary(seed: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        Self::from_fn(|_| (13.0 * rng.f64()).exp2().floor())
    }

    fn from_fn(value: impl FnMut(usize) -> f64) -> Self {
        let values: Vec<_> = (0..POINTS).map(value).collect();
        match values.iter().all(|&value| is_same(value, values[0])) {
            true => Self::Fixed(values[0]),
            false => Self::Curve(Rc::new(Curve { values, smooth_up_to: OnceCell::new() })),
        }
    }

    /// Works `rule` out at each traced size.
    pub fn apply<const N: usize>(operands: [&Self; N], rule: impl Fn([f64; N]) -> f64) -> Self {
        let at = |point| rule(operands.map(|operand| operand.at(point)));
        if operands.iter().any(|operand| operand.is_unknown()) {
            Self::unknown_from(operands)
        } else if operands.iter().any(|operand| operand.varies()) {
            Self::from_fn(at)
        } else {
            Self::Fixed(at(0))
        }
    }

    pub fn unknown_from<'a>(sources: impl IntoIterator<Item = &'a Self>) -> Self {
        Self::Unknown { varies: sources.into_iter().any(Self::varies) }
    }

    pub fn plus(&self, other: &Self) -> Self {
        Self::apply([self, other], |[a, b]| a + b)
    }

    pub fn times(&self, other: &Self) -> Self {
        match (self.fixed(), other.fixed()) {
            (Some(0.0), _) | (_, Some(0.0)) => Self::Fixed(0.0),
            (Some(1.0), _) => other.clone(),
            (_, Some(1.0)) => self.clone(),
            _ => Self::apply([self, other], |[a, b]| a * b),
        }
    }

    pub fn product<'a>(factors: impl IntoIterator<Item = &'a Self>) -> Self {
        factors.into_iter().fold(Self::Fixed(1.0), |product, factor| product.times(factor))
    }

    fn at(&self, point: usize) -> f64 {
        match self {
            Self::Fixed(value) => *value,
            Self::Curve(curve) => curve.values[point],
            Self::Unknown { .. } => f64::NAN,
        }
    }

    /// Its value at the smallest traced size.
    pub fn first(&self) -> Option<f64> {
        (!self.is_unknown()).then(|| self.at(0))
    }

    pub fn fixed(&self) -> Option<f64> {
        if let Self::Fixed(value) = self { Some(*value) } else { None }
    }

    pub fn is_unknown(&self) -> bool {
        matches!(self, Self::Unknown { .. })
    }

    pub fn is_curve(&self) -> bool {
        matches!(self, Self::Curve(_))
    }

    /// Whether padding that holds this would plainly change a sum.
    pub fn counts(&self) -> bool {
        self.varies() || self.fixed().is_some_and(|value| value != 0.0)
    }

    pub fn varies(&self) -> bool {
        matches!(self, Self::Curve(_) | Self::Unknown { varies: true })
    }

    /// Whether the two are known to be equal at every size.
    pub fn equals(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Fixed(a), Self::Fixed(b)) => a == b,
            (Self::Curve(a), Self::Curve(b)) => Rc::ptr_eq(a, b) || a.values == b.values,
            _ => false,
        }
    }

    /// For how many steps above the smallest size it keeps one value. `None` if it always does.
    pub fn constant_up_to(&self) -> Option<usize> {
        match self {
            Self::Curve(curve) => last_step_before(|point| !is_same(curve.values[point], curve.values[0])),
            _ => self.varies().then_some(0),
        }
    }

    /// For how many steps it follows one polynomial, as products of two sizes do. A threshold, a clamp or a
    /// remainder ends that. `None` if nothing is known to.
    pub fn smooth_up_to(&self) -> Option<usize> {
        let Self::Curve(curve) = self else { return None };
        *curve.smooth_up_to.get_or_init(|| {
            let [first, second, third] = [0, 1, 2].map(|point| curve.values[point]);
            last_step_before(|point| {
                let steps = steps(point) as f64;
                let bend = (third - 2.0 * second + first) * steps * (steps - 1.0) / 2.0;
                let expected = first + (second - first) * steps + bend;
                let is_close = (curve.values[point] - expected).abs() <= 1e-9 * expected.abs().max(1.0);
                !is_close
            })
        })
    }
}

fn is_same(a: f64, b: f64) -> bool {
    a == b || (a.is_nan() && b.is_nan())
}

fn last_step_before(differs: impl Fn(usize) -> bool) -> Option<usize> {
    (1..POINTS).find(|&point| differs(point)).map(|point| steps(point - 1))
}
