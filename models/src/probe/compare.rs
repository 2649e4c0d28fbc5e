//! What "the same answer" means.

use jitney_tensor::{DataType, Tensor, numbers::to_f64};

/// For each output, how far apart two of its floats may be.
pub(crate) struct Tolerance(Vec<f64>);

impl Tolerance {
    /// For runs that differ only in other rows' values. The same kernels then do the same sums.
    pub fn none(outputs: usize) -> Self {
        Self(vec![0.0; outputs])
    }

    /// For runs of different shapes, whose kernels may add in another order. The error of a sum follows the size
    /// of its terms, not of its result, so this scales with each output's largest value in `answers`.
    pub fn rounding<'a>(is_on_gpu: bool, answers: impl IntoIterator<Item = &'a Vec<Tensor>>) -> Self {
        let mut widths = Vec::new();
        for outputs in answers {
            widths.resize(outputs.len(), 0.0);
            for (width, output) in widths.iter_mut().zip(outputs) {
                let relative = match output.datatype() {
                    DataType::F16 => 1e-2,
                    DataType::Bf16 => 5e-2,
                    // Some of its kernels multiply in TF32, which has FP16's precision.
                    DataType::F32 if is_on_gpu => 1e-2,
                    _ => 1e-4,
                };
                let finite = to_f64(output).into_iter().flatten().filter(|value| value.is_finite());
                *width = finite.fold(*width, |width: f64, value| width.max(relative * value.abs()));
            }
        }
        Self(widths)
    }

    /// The position of the first output that differs.
    pub fn first_difference(&self, found: &[Tensor], expected: &[Tensor]) -> Option<usize> {
        (0..expected.len()).find(|&at| !is_close(&found[at], &expected[at], self.0[at]))
    }
}

fn is_close(found: &Tensor, expected: &Tensor, width: f64) -> bool {
    if found == expected || !expected.datatype().is_float() || found.shape() != expected.shape() {
        return found == expected;
    }
    let mut pairs = to_f64(found).into_iter().flatten().zip(to_f64(expected).into_iter().flatten());
    pairs.all(|(a, b)| a == b || (a - b).abs() <= width || (a.is_nan() && b.is_nan()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tf32_rounding_is_allowed_only_on_a_gpu_and_only_between_shapes() {
        let [alone, rounded, mixed] = [1.0, 1.002, 1.05f32].map(|value| vec![Tensor::scalar(value)]);
        let passes = |tolerance: Tolerance| {
            [&rounded, &mixed].map(|it| tolerance.first_difference(it, &alone).is_none())
        };
        assert_eq!(passes(Tolerance::rounding(true, [&alone])), [true, false]);
        assert_eq!(passes(Tolerance::rounding(false, [&alone])), [false, false]);
        assert_eq!(passes(Tolerance::none(1)), [false, false]);
    }
}
