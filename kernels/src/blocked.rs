//! The blocked layout, NCHWc, in which ONNX Runtime convolves: `[image][block][row][column][channel in block]`.
//!
//! One pixel's block of channels fills a vector register. The channels are padded to a whole number of blocks.

use crate::Threads;

/// The number of channels in a block.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Block {
    Eight = 8,
    Sixteen = 16,
}

impl Block {
    /// The size that the runtime's own blocked operators take on this processor, if it is sure to have them.
    pub fn native() -> Option<Self> {
        #[cfg(target_arch = "x86_64")]
        return Some(if is_x86_feature_detected!("avx512f") { Self::Sixteen } else { Self::Eight });
        #[cfg(not(target_arch = "x86_64"))]
        None
    }

    pub fn is_native(self) -> bool {
        Self::native() == Some(self)
    }

    pub fn of_size(size: usize) -> Option<Self> {
        [Self::Eight, Self::Sixteen].into_iter().find(|block| block.size() == size)
    }

    pub fn size(self) -> usize {
        self as usize
    }

    pub fn pad(self, channels: usize) -> usize {
        channels.next_multiple_of(self.size())
    }
}

/// A batch of images, for a change of layout.
#[derive(Debug, Clone, Copy)]
pub struct Images {
    pub block: Block,
    /// Without padding.
    pub channels: usize,
    /// The height times the width.
    pub pixels: usize,
}

/// Pixels are moved in runs of this many, so that their blocks stay in the first cache.
const RUN: usize = 128;

impl Images {
    /// Copies from NCHW, and fills the padding with zeros.
    pub fn to_blocks(self, plain: &[f32], blocked: &mut [f32], threads: Threads<'_>) {
        if !self.check(plain, blocked) {
            return;
        }
        let size = self.block.size();
        let planes = plain.chunks(self.channels * self.pixels).flat_map(|it| it.chunks(size * self.pixels));
        threads.share_out(planes.zip(blocked.chunks_mut(size * self.pixels)), |(planes, block)| {
            for (run, pixels) in block.chunks_mut(RUN * size).enumerate() {
                pixels.fill(0.0);
                for (lane, plane) in planes.chunks(self.pixels).enumerate() {
                    for (pixel, &value) in pixels.chunks_exact_mut(size).zip(&plane[run * RUN..]) {
                        pixel[lane] = value;
                    }
                }
            }
        });
    }

    /// Copies to NCHW, and drops the padding.
    pub fn from_blocks(self, blocked: &[f32], plain: &mut [f32], threads: Threads<'_>) {
        if !self.check(plain, blocked) {
            return;
        }
        let size = self.block.size();
        let images = plain.chunks_mut(self.channels * self.pixels);
        let planes = images.flat_map(|image| image.chunks_mut(size * self.pixels));
        threads.share_out(planes.zip(blocked.chunks(size * self.pixels)), |(planes, block)| {
            for (run, pixels) in block.chunks(RUN * size).enumerate() {
                for (lane, plane) in planes.chunks_mut(self.pixels).enumerate() {
                    for (pixel, value) in pixels.chunks_exact(size).zip(&mut plane[run * RUN..]) {
                        *value = pixel[lane];
                    }
                }
            }
        });
    }

    /// Whether there is anything to copy.
    fn check(self, plain: &[f32], blocked: &[f32]) -> bool {
        assert_eq!(plain.len() * self.block.pad(self.channels), blocked.len() * self.channels);
        !plain.is_empty()
    }
}

/// A convolution's weights as ONNX gives them: `[output][input][tap]`.
#[derive(Debug, Clone, Copy)]
pub struct Filters<'a> {
    pub values: &'a [f32],
    pub inputs: usize,
    /// A factor for each output's weights, which folds a batch normalisation in.
    pub scales: &'a [f32],
}

impl Filters<'_> {
    pub fn outputs(&self) -> usize {
        self.scales.len()
    }

    pub fn taps(&self) -> usize {
        self.values.len() / (self.outputs() * self.inputs)
    }

    /// The order that the runtime's blocked convolution takes: `[output block][input block][tap][input][output]`.
    /// `input_block` is 1 if the images are not blocked, and for a depthwise convolution.
    pub fn in_blocks(&self, block: Block, input_block: usize) -> Vec<f32> {
        let (size, taps, inputs) = (block.size(), self.taps(), self.inputs.next_multiple_of(input_block));
        let mut ordered = vec![0.0; block.pad(self.outputs()) * inputs * taps];
        for (output, filter) in self.values.chunks(self.inputs * taps).enumerate() {
            let of_output = &mut ordered[output / size * inputs * taps * size + output % size..];
            for (input, kernel) in filter.chunks(taps).enumerate() {
                let first = input / input_block * taps * input_block + input % input_block;
                for (tap, weight) in kernel.iter().enumerate() {
                    of_output[(first + tap * input_block) * size] = weight * self.scales[output];
                }
            }
        }
        ordered
    }
}
