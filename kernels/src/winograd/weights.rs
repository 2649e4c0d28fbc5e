//! Transforms a layer's weights, once, at load.

use super::plan::Plan;
use crate::blocked::Filters;

const TAPS: usize = 9;

/// Gives a matrix for each point, in the plan's order, with a row for each input channel. Both kinds of channel are
/// padded with zeros.
pub fn transform_weights(plan: Plan, filters: Filters<'_>) -> Vec<f32> {
    assert_eq!(filters.taps(), TAPS);
    let size = plan.block.size();
    let (inputs, outputs) = (plan.block.pad(filters.inputs), plan.block.pad(filters.outputs()));
    let strides = plan.order.strides(inputs, outputs / size);
    let along_axis = plan.tile.weight_factors();
    let pairs = along_axis.iter().flat_map(|down| along_axis.iter().map(move |across| (down, across)));
    let factors: Vec<[f32; TAPS]> = pairs
        .map(|(down, across)| std::array::from_fn(|tap| (down[tap / 3] * across[tap % 3]) as f32))
        .collect();

    let mut matrices = vec![0.0; plan.tile.points() * inputs * outputs];
    let mut sums = vec![0.0; inputs * size];
    for (block, taps) in filters.in_blocks(plan.block, inputs).chunks(TAPS * inputs * size).enumerate() {
        for (point, factors) in factors.iter().enumerate() {
            sums.fill(0.0);
            for (tap, factor) in taps.chunks(inputs * size).zip(factors).filter(|(_, it)| **it != 0.0) {
                sums.iter_mut().zip(tap).for_each(|(sum, weight)| *sum += factor * weight);
            }
            for (input, sums) in sums.chunks(size).enumerate() {
                let at = point * strides.point + block * strides.block + input * strides.row;
                matrices[at * size..][..size].copy_from_slice(sums);
            }
        }
    }
    matrices
}
