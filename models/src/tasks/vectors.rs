//! The steps that make an embedding from a model's output.

use std::borrow::Cow;

use jitney_config::Pooling;
use jitney_tensor::{Tensor, numbers::to_f64};

/// As PyTorch's `normalize` has it.
const SMALLEST_NORM: f32 = 1e-12;

/// The values of an output of any float type.
pub(super) fn floats(output: &Tensor) -> Cow<'_, [f32]> {
    let converted = |_| to_f64(output).into_iter().flatten().map(|value| value as f32).collect();
    output.values::<f32>().unwrap_or_else(converted)
}

/// Gives it a length of 1.
pub(super) fn normalise(vector: &mut [f32]) {
    let norm = vector.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>().sqrt() as f32;
    vector.iter_mut().for_each(|value| *value /= norm.max(SMALLEST_NORM));
}

/// `tokens` holds a vector of `width` values for each. The first `skipped` are a prompt's, and at least one is not.
pub(super) fn pool(mode: Pooling, tokens: &[f32], width: usize, skipped: usize) -> Vec<f32> {
    let (kept, all) = (&tokens[skipped * width..], tokens.len() / width);
    let weighted_sum = |weight: fn(usize) -> f32, divisor: f32| {
        let mut sum = vec![0.0; width];
        for (position, token) in (skipped..).zip(kept.chunks_exact(width)) {
            sum.iter_mut().zip(token).for_each(|(total, value)| *total += weight(position) * value);
        }
        sum.into_iter().map(|total| total / divisor).collect()
    };
    match mode {
        Pooling::Cls => kept[..width].into(),
        Pooling::LastToken => kept[kept.len() - width..].into(),
        Pooling::Mean => weighted_sum(|_| 1.0, (all - skipped) as f32),
        Pooling::MeanSqrtLen => weighted_sum(|_| 1.0, ((all - skipped) as f32).sqrt()),
        Pooling::WeightedMean => {
            weighted_sum(|position| (position + 1) as f32, (skipped + 1..=all).sum::<usize>() as f32)
        }
        Pooling::Max => {
            (0..width).map(|at| kept[at..].iter().step_by(width).copied().fold(f32::MIN, f32::max)).collect()
        }
    }
}
