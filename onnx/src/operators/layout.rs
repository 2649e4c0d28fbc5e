//! Changes images from NCHW to the blocked layout and back.
//!
//! The runtime has such operators too, but only on x86, and only for some numbers of channels.

use jitney_kernels::blocked::Images;
use ort::{
    Result,
    operator::{BoxedKernel, ComputeContext, KernelContext},
    value::TensorElementType::Float32,
};

use super::{
    arguments::{self, attribute, input, output, read_images, require, with_threads, write},
    definition::Definition,
};

/// Its attributes are `block`, and `channels` without their padding.
pub(crate) const TO_BLOCKS: Definition = Definition {
    name: "ToBlocks",
    inputs: &[Float32],
    optional_input: None,
    outputs: &[Float32],
    create: |node, threads| create(node, threads, true),
    infer_shapes: |_| Ok(()),
};

pub(crate) const FROM_BLOCKS: Definition =
    Definition { name: "FromBlocks", create: |node, threads| create(node, threads, false), ..TO_BLOCKS };

fn create(node: &KernelContext<'_>, threads: usize, to_blocks: bool) -> Result<BoxedKernel<'static>> {
    let (block, channels) = (arguments::block(node)?, attribute(node, "channels", Some)?);
    let (before, after) =
        if to_blocks { (channels, block.pad(channels)) } else { (block.pad(channels), channels) };
    Ok(Box::new(move |run: &ComputeContext| {
        let source = input(run, 0)?;
        let ([count, given, height, width], source) = read_images(&source)?;
        require(given == before, "the images have the wrong number of channels")?;
        let mut target = output(run, 0, &[count, after, height, width])?;
        let target = write(&mut target)?;
        let images = Images { block, channels, pixels: height.saturating_mul(width) };
        with_threads(run, threads, |threads| match to_blocks {
            true => images.to_blocks(source, target, threads),
            false => images.from_blocks(source, target, threads),
        });
        Ok(())
    }))
}
