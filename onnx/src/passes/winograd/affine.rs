//! Steps that scale and shift each channel, which a convolution before them can absorb.

use crate::{graph::messages::Node, passes::builder::Builder};

const DEFAULT_EPSILON: f32 = 1e-5;

pub(super) struct Affine {
    pub scales: Vec<f32>,
    pub shifts: Vec<f32>,
}

impl Affine {
    pub fn identity(channels: usize) -> Self {
        Self { scales: vec![1.0; channels], shifts: vec![0.0; channels] }
    }

    /// What `node` does to `input`, if it is such a step with constant, finite numbers.
    pub fn of(builder: &Builder<'_>, node: &Node, input: &[u8], channels: usize) -> Option<Self> {
        let operand = || per_channel(builder, node.input(usize::from(node.input(0) == input)), channels);
        let affine = match node.operator() {
            "BatchNormalization" => batch_normalisation(builder, node, channels)?,
            "Add" => Self { shifts: operand()?, ..Self::identity(channels) },
            "Mul" => Self { scales: operand()?, ..Self::identity(channels) },
            _ => return None,
        };
        affine.scales.iter().chain(&affine.shifts).all(|number| number.is_finite()).then_some(affine)
    }

    pub fn then(&mut self, next: &Self) {
        for (channel, (scale, shift)) in self.scales.iter_mut().zip(&mut self.shifts).enumerate() {
            *scale *= next.scales[channel];
            *shift = *shift * next.scales[channel] + next.shifts[channel];
        }
    }
}

/// A constant with one number for each channel.
pub(super) fn vector(builder: &Builder<'_>, name: &[u8], channels: usize) -> Option<Vec<f32>> {
    builder.floats(builder.constant(name).filter(|tensor| tensor.dims == [channels as i64])?)
}

fn batch_normalisation(builder: &Builder<'_>, node: &Node, channels: usize) -> Option<Affine> {
    if node.outputs.len() != 1 || node.integers("training_mode").iter().any(|&mode| mode != 0) {
        return None;
    }
    let read = |at| vector(builder, node.input(at), channels);
    let (mut scales, mut shifts, means, variances) = (read(1)?, read(2)?, read(3)?, read(4)?);
    let epsilon = node.attribute("epsilon").map_or(DEFAULT_EPSILON, |it| it.float());
    for channel in 0..channels {
        scales[channel] /= (variances[channel] + epsilon).sqrt();
        shifts[channel] -= means[channel] * scales[channel];
    }
    Some(Affine { scales, shifts })
}

/// A constant that broadcasts over everything but the channels.
fn per_channel(builder: &Builder<'_>, name: &[u8], channels: usize) -> Option<Vec<f32>> {
    let tensor = builder.constant(name)?;
    match tensor.dims[..] {
        [count, 1, 1] | [1, count, 1, 1] if count == channels as i64 => builder.floats(tensor),
        [] | [1] => Some(builder.floats(tensor)?.repeat(channels)),
        _ => None,
    }
}
