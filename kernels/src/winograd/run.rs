//! Runs a layer, one chunk of tiles at a time.

use super::{
    plan::Convolution,
    transforms::{Chunk, Corner},
};
use crate::{Cpu, Threads};

/// Tiles are taken in chunks whose points fill about this many floats for each thread, so as to stay in cache.
const CHUNK_FLOATS: usize = 256 * 1024;
/// The runtime's kernels take 3 or 6 tiles at a time.
const TILES_AT_A_TIME: usize = 6;

/// Multiplies each point's matrix, of this many rows, by its weights. Gives `false` to end the run.
pub type Multiply<'a> = &'a mut dyn FnMut(usize, &[f32], &mut [f32]) -> bool;

impl Convolution<'_> {
    /// The floats that `run` needs to work in. However large the images, that is about 1 MiB for each thread, or
    /// the size of the weights if they are larger.
    pub fn scratch_length(&self, threads: usize) -> usize {
        self.chunk_tiles(threads) * self.plan.tile.points() * (self.input_shape[1] + self.output_shape[1])
    }

    pub fn run(
        &self,
        cpu: Cpu,
        threads: Threads<'_>,
        scratch: &mut [f32],
        output: &mut [f32],
        multiply: Multiply<'_>,
    ) {
        self.check(output);
        let (tiles, chunk_tiles) = (self.tiles(), self.chunk_tiles(threads.count));
        let (points, inputs, outputs) = (self.plan.tile.points(), self.input_shape[1], self.output_shape[1]);
        let (operands, products) = scratch.split_at_mut(chunk_tiles * points * inputs);
        let mut corners = Vec::with_capacity(chunk_tiles);
        for first in (0..tiles).step_by(chunk_tiles) {
            corners.clear();
            corners.extend((first..tiles).take(chunk_tiles).map(|tile| self.corner(tile)));
            let chunk = Chunk { layer: self, corners: &corners, cpu, threads };
            let operands = &mut operands[..corners.len() * points * inputs];
            let products = &mut products[..corners.len() * points * outputs];
            chunk.transform_input(operands);
            if !multiply(corners.len(), operands, products) {
                return;
            }
            chunk.transform_output(products, output);
        }
    }

    fn check(&self, output: &[f32]) {
        let ([images, inputs, ..], [output_images, outputs, ..]) = (self.input_shape, self.output_shape);
        assert_eq!(self.input.len(), self.input_shape.iter().product());
        assert_eq!(output.len(), self.output_shape.iter().product());
        assert_eq!((images, self.bias.len()), (output_images, outputs));
        assert_eq!((self.plan.block.pad(inputs), self.plan.block.pad(outputs)), (inputs, outputs));
        assert!(self.residual.is_none_or(|residual| residual.len() == output.len()));
    }

    /// The tiles down and across one image.
    fn grid(&self) -> [usize; 2] {
        let [_, _, height, width] = self.output_shape;
        [height, width].map(|pixels| pixels.div_ceil(self.plan.tile.side()))
    }

    fn tiles(&self) -> usize {
        let [down, across] = self.grid();
        self.output_shape[0] * down * across
    }

    fn corner(&self, tile: usize) -> Corner {
        let ([down, across], side) = (self.grid(), self.plan.tile.side());
        Corner { image: tile / across / down, top: tile / across % down * side, left: tile % across * side }
    }

    fn chunk_tiles(&self, threads: usize) -> usize {
        let (inputs, outputs) = (self.input_shape[1], self.output_shape[1]);
        // Every chunk reads all the weights, so a chunk that is smaller than they are would save nothing.
        let floats_per_point = (CHUNK_FLOATS * threads / self.plan.tile.points()).max(inputs * outputs);
        let most = (floats_per_point / (inputs + outputs).max(1)).max(TILES_AT_A_TIME);
        let tiles = self.tiles().max(1);
        tiles.div_ceil(tiles.div_ceil(most)).next_multiple_of(TILES_AT_A_TIME).min(tiles)
    }
}
