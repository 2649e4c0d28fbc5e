//! The loops that take tiles from images to points and back.
//!
//! Both work on a few tiles together, one line of points at a time. The 36 matrices are often a multiple of 4 KiB
//! apart, and so compete for one set of the cache, which has room for only a line's six.

// The index of a loop here is a position in several arrays at once.
#![allow(clippy::needless_range_loop)]

use super::{
    plan::{Convolution, Strides},
    tile::{MOST_READ, MOST_WRITTEN, Tile},
};
use crate::{
    Cpu, Threads,
    blocked::Block,
    cpu::{Fma, prefetch},
    lanes::Lanes,
    threads::Scattered,
};

/// The tiles that are transformed together.
const GROUP: usize = 8;
/// A thread takes one block of channels of this many tiles at a time.
const PIECE: usize = 64;

/// A tile's first pixel in the output.
#[derive(Clone, Copy)]
pub(super) struct Corner {
    pub image: usize,
    pub top: usize,
    pub left: usize,
}

/// The tiles of one matrix product. Each is a row of the matrices, and no two overlap in the output.
pub(super) struct Chunk<'a> {
    pub layer: &'a Convolution<'a>,
    pub corners: &'a [Corner],
    pub cpu: Cpu,
    pub threads: Threads<'a>,
}

/// One block of channels of some of a chunk's tiles. No two pieces have both a block and a tile in common.
#[derive(Clone, Copy)]
struct Piece<'a> {
    layer: Convolution<'a>,
    block: usize,
    corners: &'a [Corner],
    /// Where its first tile is in the first point's matrix.
    start: usize,
    strides: Strides,
}

impl Chunk<'_> {
    pub fn transform_input(&self, operands: &mut [f32]) {
        match self.layer.plan.block {
            Block::Eight => self.inward::<8>(operands),
            Block::Sixteen => self.inward::<16>(operands),
        }
    }

    pub fn transform_output(&self, products: &[f32], output: &mut [f32]) {
        match self.layer.plan.block {
            Block::Eight => self.outward::<8>(products, output),
            Block::Sixteen => self.outward::<16>(products, output),
        }
    }

    fn inward<const WIDTH: usize>(&self, operands: &mut [f32]) {
        let (operands, cpu) = (Scattered::new(operands.as_chunks_mut::<WIDTH>().0), self.cpu);
        self.share(self.layer.input_shape[1] / WIDTH, |piece| {
            cpu.run(
                #[inline(always)]
                |fma| match piece.layer.plan.tile {
                    // Each tile size gets its own unrolled copy.
                    Tile::Two => piece.inward(Tile::Two, &operands, fma),
                    Tile::Four => piece.inward(Tile::Four, &operands, fma),
                },
            );
        });
    }

    fn outward<const WIDTH: usize>(&self, products: &[f32], output: &mut [f32]) {
        let (output, cpu) = (Scattered::new(output.as_chunks_mut::<WIDTH>().0), self.cpu);
        let products = products.as_chunks().0;
        self.share(self.layer.output_shape[1] / WIDTH, |piece| {
            cpu.run(
                #[inline(always)]
                |fma| match piece.layer.plan.tile {
                    Tile::Two => piece.outward(Tile::Two, products, &output, fma),
                    Tile::Four => piece.outward(Tile::Four, products, &output, fma),
                },
            );
        });
    }

    fn share(&self, blocks: usize, work: impl Fn(Piece<'_>) + Sync) {
        let (layer, corners) = (*self.layer, self.corners);
        let strides = layer.plan.order.strides(corners.len(), blocks);
        let per_block = corners.len().div_ceil(PIECE);
        self.threads.share(blocks * per_block, |piece| {
            let (block, first) = (piece / per_block, piece % per_block * PIECE);
            let corners = &corners[first..corners.len().min(first + PIECE)];
            work(Piece {
                layer,
                block,
                corners,
                start: block * strides.block + first * strides.row,
                strides,
            });
        });
    }
}

impl Piece<'_> {
    #[inline(always)]
    fn inward<const WIDTH: usize>(self, tile: Tile, operands: &Scattered<'_, [f32; WIDTH]>, fma: Fma) {
        let ([_, channels, height, width], [above, before]) = (self.layer.input_shape, self.layer.pads);
        let (input, span) = (self.layer.input.as_chunks::<WIDTH>().0, tile.span());
        let mut halfway = [[[Lanes::<WIDTH>::ZERO; MOST_READ]; MOST_READ]; GROUP];
        for (group, corners) in self.corners.chunks(GROUP).enumerate() {
            for (corner, halfway) in corners.iter().zip(&mut halfway) {
                let plane = corner.image * (channels / WIDTH) + self.block;
                for down in 0..span {
                    // A position in the padding wraps round, and is out of range like one past the end.
                    let y = (corner.top + down).wrapping_sub(above);
                    let row = if y < height { &input[(plane * height + y) * width..][..width] } else { &[] };
                    prefetch_line(row.as_ptr(), height * width + corner.left, tile);
                    let pixels = read_line(row, corner.left.wrapping_sub(before), span);
                    let points = tile.inward(pixels, fma);
                    for across in 0..span {
                        halfway[across][down] = points[across];
                    }
                }
            }
            for across in 0..span {
                for (member, halfway) in halfway[..corners.len()].iter().enumerate() {
                    let points = tile.inward(halfway[across], fma);
                    for down in 0..span {
                        let at = self.position(group * GROUP + member, down * span + across);
                        // SAFETY: each point, block and tile has its own position, and only this piece has this
                        // block of this tile.
                        unsafe { operands.write(at, points[down].0) };
                    }
                }
            }
        }
    }

    #[inline(always)]
    fn outward<const WIDTH: usize>(
        self,
        tile: Tile,
        products: &[[f32; WIDTH]],
        output: &Scattered<'_, [f32; WIDTH]>,
        fma: Fma,
    ) {
        let ([_, channels, height, width], span) = (self.layer.output_shape, tile.span());
        let bias = Lanes(self.layer.bias.as_chunks::<WIDTH>().0[self.block]);
        let residual = self.layer.residual.unwrap_or_default().as_chunks::<WIDTH>().0;
        let floor = if self.layer.relu { 0.0 } else { f32::NEG_INFINITY };
        let mut halfway = [[[Lanes::<WIDTH>::ZERO; MOST_READ]; MOST_WRITTEN]; GROUP];
        for (group, corners) in self.corners.chunks(GROUP).enumerate() {
            for across in 0..span {
                for (member, halfway) in halfway[..corners.len()].iter_mut().enumerate() {
                    let mut points = [Lanes::ZERO; MOST_READ];
                    for down in 0..span {
                        let at = self.position(group * GROUP + member, down * span + across);
                        points[down] = Lanes(products[at]);
                    }
                    let pixels = tile.outward(points, fma);
                    for down in 0..tile.side() {
                        halfway[down][across] = pixels[down];
                    }
                }
            }
            for (corner, halfway) in corners.iter().zip(&halfway) {
                let plane = corner.image * (channels / WIDTH) + self.block;
                for down in 0..tile.side().min(height - corner.top) {
                    let pixels = tile.outward(halfway[down], fma);
                    let first = (plane * height + corner.top + down) * width + corner.left;
                    prefetch_line(output.as_ptr(), first + height * width, tile);
                    if !residual.is_empty() {
                        prefetch_line(residual.as_ptr(), first + height * width, tile);
                    }
                    for across in 0..tile.side() {
                        if corner.left + across < width {
                            let mut pixel = pixels[across] + bias;
                            if let Some(&shortcut) = residual.get(first + across) {
                                pixel = pixel + Lanes(shortcut);
                            }
                            // SAFETY: the pixel is within this tile and this plane, and only this piece has this
                            // block of this tile.
                            unsafe { output.write(first + across, pixel.at_least(floor).0) };
                        }
                    }
                }
            }
        }
    }

    #[inline(always)]
    fn position(&self, tile: usize, point: usize) -> usize {
        self.start + tile * self.strides.row + point * self.strides.point
    }
}

/// Reads `count` pixels, with zeros for those outside the row.
///
/// It chooses an address, with no branch. Given a branch here, the compiler leaves the transform in scalar code.
#[inline(always)]
fn read_line<const WIDTH: usize>(
    row: &[[f32; WIDTH]],
    first: usize,
    count: usize,
) -> [Lanes<WIDTH>; MOST_READ] {
    let mut pixels = [Lanes::ZERO; MOST_READ];
    for at in 0..count {
        pixels[at] = Lanes(*row.get(first.wrapping_add(at)).unwrap_or(&[0.0; WIDTH]));
    }
    pixels
}

/// Fetches one line of a tile ahead of time. The callers name the same tile in the next block, which a later piece
/// takes. The processor does not foresee these short runs.
#[inline(always)]
fn prefetch_line<const WIDTH: usize>(start: *const [f32; WIDTH], first: usize, tile: Tile) {
    let per_cache_line = 64 / size_of::<[f32; WIDTH]>();
    for at in 0..tile.side() / per_cache_line {
        prefetch(start, first + at * per_cache_line);
    }
}
