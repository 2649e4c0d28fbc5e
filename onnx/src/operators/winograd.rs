//! A 3×3 convolution of blocked images by Winograd's method, with its bias, residual and ReLU.
//!
//! It is one operator, which calls the runtime's kernel for each chunk of tiles. As three, it would pass the whole
//! batch's points through memory twice, and they are 2.25 or 4 times the size of the images.

use jitney_kernels::{
    Cpu,
    winograd::{Convolution, Order, Plan, Tile},
};
use ort::{
    Error, Result,
    operator::{Attribute, BoxedKernel, ComputeContext, KernelContext},
    value::{TensorElementType::Float32, TensorRef, TensorRefMut},
};

use super::{
    arguments::{self, attribute, input, output, read, read_images, require, with_threads, write},
    c_api::{BuiltIn, with_scratch},
    definition::{BLOCKED_DOMAIN, Definition},
};

/// Its inputs are the images, the transformed weights as `[points, inputs, outputs]`, the bias and the residual. Its
/// attributes are `tile`, `block`, `pads`, `relu`, and `blocked_products` for the [`Order`].
pub(crate) const WINOGRAD_CONV: Definition = Definition {
    name: "WinogradConv",
    inputs: &[Float32; 3],
    optional_input: Some(Float32),
    outputs: &[Float32],
    create,
    infer_shapes: |_| Ok(()),
};

struct Layer {
    plan: Plan,
    /// Above, on the left, below and on the right.
    pads: [usize; 4],
    relu: bool,
    products: BuiltIn,
    threads: usize,
}

fn create(node: &KernelContext<'_>, threads: usize) -> Result<BoxedKernel<'static>> {
    let flag = |name| attribute(node, name, |number| Some(number != 0));
    let order = if flag("blocked_products")? { Order::Blocked } else { Order::RowMajor };
    let plan = Plan { tile: attribute(node, "tile", Tile::of_side)?, block: arguments::block(node)?, order };
    let pads = node.get::<Vec<i64>>("pads").and_then(|pads| <[i64; 4]>::try_from(pads).ok());
    let pads = pads.filter(|pads| pads.iter().all(|pad| (0..=2).contains(pad)));
    let pads = pads.ok_or_else(|| Error::new("`pads` must be four numbers from 0 to 2"))?;
    let products = match order {
        // `MatMul` would repack the weights on every call, and take up to four times as long.
        Order::Blocked => {
            let groups = Attribute::new("group", plan.tile.points() as i64)?;
            require(plan.block.is_native(), "this processor's blocked convolutions take another block size")?;
            BuiltIn::new(node, (BLOCKED_DOMAIN, "Conv", 1), &[groups])?
        }
        Order::RowMajor => BuiltIn::new(node, ("", "MatMul", 13), &[])?,
    };
    let layer = Layer { plan, pads: pads.map(|pad| pad as usize), relu: flag("relu")?, products, threads };
    Ok(Box::new(move |run: &ComputeContext| layer.run(run)))
}

impl Layer {
    fn run(&self, run: &ComputeContext) -> Result<()> {
        let (images, weights, bias) = (input(run, 0)?, input(run, 1)?, input(run, 2)?);
        let residual = if run.num_inputs()? > 3 { run.input(3)? } else { None };
        let residual = residual.as_ref().map(read_images).transpose()?;
        let ((input_shape, images), (weights_shape, weights)) = (read_images(&images)?, read(&weights)?);
        let bias = read(&bias)?.1;

        let output_shape = self.output_shape(input_shape, bias.len())?;
        let channels = [input_shape[1], output_shape[1]];
        let fits = weights_shape == [self.plan.tile.points(), channels[0], channels[1]];
        require(fits, "the weights do not suit the images and the bias")?;
        require(residual.is_none_or(|(shape, _)| shape == output_shape), "the residual has the wrong shape")?;
        let mut result = output(run, 0, &output_shape)?;
        let result = write(&mut result)?;

        let convolution = Convolution {
            plan: self.plan,
            input: images,
            input_shape,
            output_shape,
            pads: [self.pads[0], self.pads[1]],
            bias,
            residual: residual.map(|(_, values)| values),
            relu: self.relu,
        };
        let mut outcome = Ok(());
        let mut multiply = |tiles, operands: &[f32], products: &mut [f32]| {
            outcome = self.multiply(run, tiles, channels, [operands, weights], products);
            outcome.is_ok()
        };
        with_scratch(run, convolution.scratch_length(self.threads), |scratch| {
            with_threads(run, self.threads, |threads| {
                convolution.run(Cpu::best(), threads, scratch, result, &mut multiply);
            });
        })?;
        outcome
    }

    fn output_shape(
        &self,
        [images, inputs, height, width]: [usize; 4],
        outputs: usize,
    ) -> Result<[usize; 4]> {
        let is_blocked = |channels| channels > 0 && self.plan.block.pad(channels) == channels;
        require(is_blocked(inputs) && is_blocked(outputs), "the channels must fill whole blocks")?;
        let [above, left, below, right] = self.pads;
        let (height, width) = (above + height + below, left + width + right);
        require(height >= 3 && width >= 3, "the images are smaller than the convolution's kernel")?;
        Ok([images, outputs, height - 2, width - 2])
    }

    #[allow(unsafe_code)]
    fn multiply(
        &self,
        run: &ComputeContext,
        tiles: usize,
        [inputs, outputs]: [usize; 2],
        [operands, weights]: [&[f32]; 2],
        products: &mut [f32],
    ) -> Result<()> {
        let points = self.plan.tile.points();
        let [operands_shape, weights_shape, products_shape] = match self.plan.order {
            Order::Blocked => {
                let image = |channels| [1, points * channels, 1, tiles];
                [image(inputs), [points * outputs, inputs, 1, 1], image(outputs)]
            }
            Order::RowMajor => {
                [[1, points, tiles, inputs], [1, points, inputs, outputs], [1, points, tiles, outputs]]
            }
        };
        let operands = TensorRef::from_array_view((operands_shape, operands))?;
        let weights = TensorRef::from_array_view((weights_shape, weights))?;
        let products = TensorRefMut::from_array_view_mut((products_shape, products))?;
        // SAFETY: in each order, the third shape is what its operator makes of the first two.
        unsafe { self.products.run(run, [operands, weights], products) }
    }
}
