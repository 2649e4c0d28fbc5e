//! Whether a tensor that one step gives suits the step that takes it.

use jitney_tensor::{Dim, Shape, Tensor, TensorSpec};

/// How a tensor's shape changes on its way. Its elements never do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Fit {
    AsItIs,
    /// These two add or remove an axis of size 1. They hold its position, and the rank without it.
    AddAxis(usize, usize),
    RemoveAxis(usize, usize),
}

/// A tensor as one model gives or takes it.
#[derive(Clone, Copy)]
pub(super) struct End<'a> {
    pub spec: &'a TensorSpec,
    /// Whether Triton takes its first axis for a batch's rows.
    pub is_batched: bool,
}

impl Fit {
    /// `None` if no tensor that is `given` could be `taken`. Sizes that are free are checked for each request.
    pub fn between(given: End<'_>, taken: End<'_>, is_ensemble: bool) -> Option<Self> {
        if given.spec.datatype != taken.spec.datatype {
            return None;
        }
        let (Some(from), Some(to)) = (&given.spec.shape, &taken.spec.shape) else {
            return Some(Self::AsItIs);
        };
        if agree(from, to) {
            return Some(Self::AsItIs);
        }
        let added = extra_axis(given, to, is_ensemble).map(|axis| Self::AddAxis(axis, from.len()));
        added.or_else(|| extra_axis(taken, from, is_ensemble).map(|axis| Self::RemoveAxis(axis, to.len())))
    }

    pub fn reversed(self) -> Self {
        match self {
            Self::AsItIs => self,
            Self::AddAxis(axis, rank) => Self::RemoveAxis(axis, rank),
            Self::RemoveAxis(axis, rank) => Self::AddAxis(axis, rank),
        }
    }

    /// A tensor that cannot be fitted is left as it is, for whatever takes it to judge. Triton's Python models often
    /// give another rank than they declare, and it may be the one that is taken.
    pub fn apply(self, tensor: Tensor) -> Tensor {
        let mut shape = Shape::from_slice(tensor.shape());
        match self {
            Self::AddAxis(axis, rank) if shape.len() == rank => shape.insert(axis, 1),
            Self::RemoveAxis(axis, rank) if shape.len() == rank + 1 && shape[axis] == 1 => {
                shape.remove(axis);
            }
            _ => return tensor,
        }
        tensor.reshape(&shape).expect("an axis of size 1 adds no elements")
    }
}

fn agree(a: &[Dim], b: &[Dim]) -> bool {
    let differ = |pair| matches!(pair, (&Dim::Fixed(a), &Dim::Fixed(b)) if a != b);
    a.len() == b.len() && !a.iter().zip(b).any(differ)
}

/// Any caller may send a number, or one for each row, with or without a last axis of size 1. Triton also passes one row
/// between a model that batches and one that does not.
fn extra_axis(short: End<'_>, long: &[Dim], is_ensemble: bool) -> Option<usize> {
    let (is_rows, short) = (short.is_batched && short.spec.dims().len() == 1, short.spec.dims());
    match long {
        [rest @ .., Dim::Fixed(1)] if rest.len() <= 1 && agree(short, rest) => Some(rest.len()),
        _ if !is_ensemble => None,
        // Triton shows one number for each row as `[N, 1]`, so the rows must stay rows.
        [_, Dim::Free(_)] if is_rows => Some(1),
        [Dim::Free(_), rest @ ..] if !is_rows && agree(short, rest) => Some(0),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use jitney_tensor::DataType;

    use super::*;

    #[test]
    fn only_an_axis_of_size_one_comes_or_goes() {
        use Fit::*;
        // What is given and what is taken, and then the fit in a pipeline and in an ensemble.
        let cases: [(&[i64], &[i64], _, _); 9] = [
            (&[-1, 3], &[2, -1], Some(AsItIs), Some(AsItIs)),
            (&[-1, 3], &[-1, 4], None, None),
            (&[-1], &[-1, 1], Some(AddAxis(1, 1)), Some(AddAxis(1, 1))),
            (&[-1, 1], &[-1], Some(RemoveAxis(1, 1)), Some(RemoveAxis(1, 1))),
            (&[], &[1], Some(AddAxis(0, 0)), Some(AddAxis(0, 0))),
            (&[3], &[-1, 3], None, Some(AddAxis(0, 1))),
            (&[-1, 3], &[3], None, Some(RemoveAxis(0, 1))),
            (&[-1, 3], &[-1, 3, 1], None, None),
            (&[3], &[2, 3], None, None),
        ];
        for (given, taken, in_pipeline, in_ensemble) in cases {
            let [from, to] = [given, taken].map(|shape| TensorSpec::from_wire("x", DataType::F32, shape));
            let [from, to] = [&from, &to].map(|spec| End { spec, is_batched: false });
            let found = [false, true].map(|is_ensemble| Fit::between(from, to, is_ensemble));
            assert_eq!(found, [in_pipeline, in_ensemble], "{given:?} to {taken:?}");
        }
    }
}
