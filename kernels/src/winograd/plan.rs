//! Describes a layer, and where its numbers lie.

use super::tile::Tile;
use crate::blocked::Block;

/// The layout of the matrices, one for each point, which the products take and give.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Order {
    /// `[point][block][row][channel in block]`, for a grouped 1×1 convolution on blocked images.
    Blocked,
    /// `[point][row][channel]`, for a batched matrix product.
    RowMajor,
}

/// The distances between neighbours in the matrices, in blocks.
#[derive(Clone, Copy)]
pub(super) struct Strides {
    pub point: usize,
    pub block: usize,
    pub row: usize,
}

impl Order {
    pub(super) fn strides(self, rows: usize, blocks: usize) -> Strides {
        match self {
            Self::Blocked => Strides { point: rows * blocks, block: rows, row: 1 },
            Self::RowMajor => Strides { point: rows * blocks, block: 1, row: blocks },
        }
    }
}

/// How a layer is computed. Its weights must have been transformed with the same plan.
#[derive(Debug, Clone, Copy)]
pub struct Plan {
    pub tile: Tile,
    pub block: Block,
    pub order: Order,
}

/// One run of one layer.
#[derive(Debug, Clone, Copy)]
pub struct Convolution<'a> {
    pub plan: Plan,
    pub input: &'a [f32],
    /// The images, channels, height and width. The channels include their padding.
    pub input_shape: [usize; 4],
    pub output_shape: [usize; 4],
    /// The rows of zeros above the input, and the columns on its left.
    pub pads: [usize; 2],
    pub bias: &'a [f32],
    /// Added to the output, before ReLU.
    pub residual: Option<&'a [f32]>,
    pub relu: bool,
}
