//! Rewrites a convolution, together with the normalisation, residual and ReLU that follow it.

use std::collections::HashMap;

use bytes::Bytes;
use jitney_kernels::{
    blocked::Filters,
    winograd::{Plan, Tile, transform_weights},
};

use super::{
    affine::{self, Affine},
    size::{Size, Window},
    values::{Blocked, Target, Values},
};
use crate::{
    graph::messages::{Attribute, Node, Tensor, element::FLOAT},
    operators::{BLOCKED_DOMAIN, DOMAIN, WINOGRAD_CONV},
    passes::builder::Builder,
};

/// With fewer channels on either side, the transforms cost most of what the products save.
const FEWEST_CHANNELS: usize = 16;
/// Fetching a weight from memory takes about as long as this many multiplications by it.
const FETCH_COST: i64 = 8;

pub(super) struct Layers {
    /// The weights that have been made, so that layers which share theirs still do.
    pub weights: HashMap<WeightsKey, Bytes>,
    pub winograd_layers: usize,
}

/// The original's name, the method, and the bits of the scales.
type WeightsKey = (Bytes, Method, Vec<u32>);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Method {
    Winograd(Tile),
    /// The runtime's blocked convolution, on images with this many channels in a block.
    Direct(usize),
}

/// A `Conv` that the pass understands.
struct Convolution<'g> {
    weights: &'g Tensor,
    inputs: usize,
    outputs: usize,
    window: Window,
}

/// The steps that a layer takes after its products.
struct Ending<'g> {
    affine: Affine,
    residual: Option<Bytes>,
    relu: bool,
    /// The last step's output.
    output: &'g Bytes,
}

pub(super) fn may_suit_winograd(builder: &Builder<'_>, node: &Node) -> bool {
    node.operator() == "Conv" && Convolution::of(builder, node).is_some_and(|it| it.suits_winograd())
}

impl Layers {
    pub fn convolution<'g>(
        &mut self,
        builder: &mut Builder<'g>,
        values: &mut Values<'_>,
        node: &'g Node,
    ) -> Option<()> {
        let (layer, source, target) = (Convolution::of(builder, node)?, node.inputs.first()?, values.target);
        let blocked = values.get(source);
        blocked.is_none_or(|it| it.channels == layer.inputs).then_some(())?;
        let size = values.size(source).after(&layer.window)?;
        let method = match layer.best_tile(size.likely) {
            Some(tile) => Method::Winograd(tile),
            None if !target.has_blocked_operators() => return None,
            // The runtime reads a few channels, such as red, green and blue, straight from NCHW.
            None if blocked.is_none() && layer.inputs < target.block.size() => Method::Direct(1),
            None => Method::Direct(target.block.size()),
        };
        let mut bias = Affine::identity(layer.outputs);
        if !node.input(2).is_empty() {
            bias.shifts = affine::vector(builder, node.input(2), layer.outputs)?;
        }
        let (original, output) = (builder.floats(layer.weights)?, node.outputs.first()?);

        let images = match method {
            Method::Direct(1) => source.clone(),
            _ => values.block(builder, source, layer.inputs),
        };
        let ending = Ending::absorb(builder, values, output, bias, &size);
        let filters = Filters { values: &original, inputs: layer.inputs, scales: &ending.affine.scales };
        let key = (node.inputs[1].clone(), method, filters.scales.iter().map(|it| it.to_bits()).collect());
        let weights =
            self.weights.entry(key).or_insert_with(|| layer.add_weights(builder, filters, method, target));
        let (operator, attributes) = match method {
            Method::Winograd(tile) => {
                self.winograd_layers += 1;
                ((DOMAIN, WINOGRAD_CONV.name), layer.winograd_attributes(tile, target, ending.relu))
            }
            Method::Direct(_) => ((BLOCKED_DOMAIN, "Conv"), ending.with_activation(node.attributes.clone())),
        };
        ending.add_layer(builder, values, operator, [images, weights.clone()], attributes, size);
        Some(())
    }

    /// A normalisation that follows no convolution becomes a depthwise 1×1 one, so that the images stay blocked.
    pub fn normalisation<'g>(
        &mut self,
        builder: &mut Builder<'g>,
        values: &mut Values<'_>,
        node: &'g Node,
    ) -> Option<()> {
        let input = values.get(node.input(0)).filter(|_| values.target.has_blocked_operators())?.clone();
        let affine = Affine::of(builder, node, node.input(0), input.channels)?;
        let ending = Ending::absorb(builder, values, node.outputs.first()?, affine, &input.size);

        let (mut scales, padded) = (ending.affine.scales.clone(), values.target.block.pad(input.channels));
        scales.resize(padded, 0.0);
        let inputs = [input.name, builder.add_constant(FLOAT, &[padded, 1, 1, 1], scales)];
        let attributes = ending.with_activation(vec![Attribute::of_integer("group", padded as i64)]);
        ending.add_layer(builder, values, (BLOCKED_DOMAIN, "Conv"), inputs, attributes, input.size);
        Some(())
    }
}

impl<'g> Convolution<'g> {
    fn of(builder: &Builder<'g>, node: &Node) -> Option<Self> {
        let weights = builder.constant(node.input(1)).filter(|tensor| tensor.element_type() == FLOAT)?;
        let [outputs @ (1..), inputs @ (1..), height, width] = weights.dims[..] else { return None };
        node.integers("group").iter().all(|&groups| groups == 1).then_some(())?;
        let window = Window::of(node, [height, width])?;
        Some(Self { weights, inputs: inputs as usize, outputs: outputs as usize, window })
    }

    fn suits_winograd(&self) -> bool {
        let Window { reach, strides, pads } = self.window;
        let is_plain = self.weights.dims[2..] == [3, 3] && reach == [3, 3] && strides == [1, 1];
        is_plain && pads.iter().all(|&pad| pad <= 2) && self.inputs.min(self.outputs) >= FEWEST_CHANNELS
    }

    /// The tile that is quickest for one image of this size, or `None` if the direct way is. Larger tiles multiply
    /// less, but have more weights to fetch, and waste more past the edges.
    fn best_tile(&self, likely: [i64; 2]) -> Option<Tile> {
        let cost = |tile: &Option<Tile>| {
            let (side, weights) = tile.map_or((1, 9), |tile| (tile.side() as i64, tile.points() as i64));
            let [down, across] = likely.map(|pixels| (pixels.min(1 << 16) + side - 1) / side);
            weights * (down * across + FETCH_COST)
        };
        [None, Some(Tile::Two), Some(Tile::Four)]
            .into_iter()
            .min_by_key(cost)?
            .filter(|_| self.suits_winograd())
    }

    fn add_weights(
        &self,
        builder: &mut Builder<'_>,
        filters: Filters<'_>,
        method: Method,
        target: Target,
    ) -> Bytes {
        let Target { block, order } = target;
        match method {
            Method::Winograd(tile) => {
                let dims = [tile.points(), block.pad(self.inputs), block.pad(self.outputs)];
                builder.add_constant(FLOAT, &dims, transform_weights(Plan { tile, block, order }, filters))
            }
            Method::Direct(input_block) => {
                let [height, width] = [2, 3].map(|axis| self.weights.dims[axis] as usize);
                let dims =
                    [block.pad(self.outputs), self.inputs.next_multiple_of(input_block), height, width];
                builder.add_constant(FLOAT, &dims, filters.in_blocks(block, input_block))
            }
        }
    }

    fn winograd_attributes(&self, tile: Tile, target: Target, relu: bool) -> Vec<Attribute> {
        vec![
            Attribute::of_integer("tile", tile.side() as i64),
            Attribute::of_integer("block", target.block.size() as i64),
            Attribute::of_integer("blocked_products", target.has_blocked_operators().into()),
            Attribute::of_integers("pads", &self.window.pads),
            Attribute::of_integer("relu", relu.into()),
        ]
    }
}

impl<'g> Ending<'g> {
    /// Takes over as many of the steps after `output` as it can.
    fn absorb(
        builder: &mut Builder<'g>,
        values: &Values<'_>,
        output: &'g Bytes,
        affine: Affine,
        size: &Size,
    ) -> Self {
        let channels = affine.scales.len();
        let mut ending = Self { affine, residual: None, relu: false, output };
        while let Some(next) = builder.sole_reader(ending.output).filter(|it| it.outputs.len() == 1) {
            let other = values.get(next.input(usize::from(next.input(0) == ending.output)));
            let shortcut = other.filter(|it| it.channels == channels && it.size.is_always(size));
            let is_linear = !ending.relu && ending.residual.is_none();
            if next.operator() == "Relu" {
                ending.relu = true;
            } else if !is_linear {
                break;
            } else if let Some(shortcut) = shortcut.filter(|_| next.operator() == "Add") {
                // Of two branches, only the later finds the other here, so it is the one that adds.
                ending.residual = Some(shortcut.name.clone());
            } else if let Some(step) = Affine::of(builder, next, ending.output, channels) {
                ending.affine.then(&step);
            } else {
                break;
            }
            builder.absorb(next);
            ending.output = &next.outputs[0];
        }
        ending
    }

    fn with_activation(&self, mut attributes: Vec<Attribute>) -> Vec<Attribute> {
        attributes.extend(self.relu.then(|| Attribute::of_text("activation", "Relu")));
        attributes
    }

    /// Both kinds of convolution take the images, the weights, the bias and the residual.
    fn add_layer(
        self,
        builder: &mut Builder<'_>,
        values: &mut Values<'_>,
        operator: (&'static str, &str),
        images_and_weights: [Bytes; 2],
        attributes: Vec<Attribute>,
        size: Size,
    ) {
        let (mut bias, channels) = (self.affine.shifts, self.affine.scales.len());
        bias.resize(values.target.block.pad(channels), 0.0);
        let bias = builder.add_constant(FLOAT, &[bias.len()], bias);
        let inputs = images_and_weights.into_iter().chain([bias]).chain(self.residual).collect();
        let name = builder.new_name();
        builder.add_node(operator, inputs, vec![name.clone()], attributes);
        values.define(builder, self.output, Blocked { name, channels, size });
    }
}
