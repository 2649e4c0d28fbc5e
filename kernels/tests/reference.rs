//! Compares the kernels with plain loops, at every vector width and with every set of instructions that is here.

use jitney_kernels::{
    Cpu, Threads,
    blocked::{Block, Filters, Images},
    int8::{self, Rescale, Weights},
    winograd::{Convolution, Order, Plan, Tile, transform_weights},
};

const THREE_THREADS: Threads<'_> = Threads {
    count: 3,
    broadcast: &|task| std::thread::scope(|scope| (0..3).for_each(|_| _ = scope.spawn(task))),
};

/// The last stands for a pool that refuses the work.
fn machines() -> impl Iterator<Item = (Cpu, Threads<'static>)> {
    let pools = [Threads::ONE, THREE_THREADS, Threads { count: 2, broadcast: &|_| () }];
    Cpu::all().flat_map(move |cpu| pools.map(|threads| (cpu, threads)))
}

fn random(count: usize, seed: u64) -> Vec<f32> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..count).map(|_| random.f32() * 2.0 - 1.0).collect()
}

/// A layer in NCHW, with one pixel of padding, a residual and ReLU.
struct Layer {
    /// The images, input channels, output channels, height and width.
    shape: [usize; 5],
    input: Vec<f32>,
    weights: Vec<f32>,
    scales: Vec<f32>,
    bias: Vec<f32>,
    residual: Vec<f32>,
}

impl Layer {
    fn new(shape @ [images, inputs, outputs, height, width]: [usize; 5]) -> Self {
        Self {
            shape,
            input: random(images * inputs * height * width, 1),
            weights: random(outputs * inputs * 9, 2),
            scales: random(outputs, 3),
            bias: random(outputs, 4),
            residual: random(images * outputs * height * width, 5),
        }
    }

    fn direct(&self) -> Vec<f32> {
        let [_, inputs, outputs, height, width] = self.shape;
        let pixel = |at: usize| {
            let (plane, y, x) = (at / width / height, at / width % height, at % width);
            let (image, output, mut sum) = (plane / outputs, plane % outputs, 0.0);
            for (tap, &weight) in self.weights[output * inputs * 9..][..inputs * 9].iter().enumerate() {
                let (y, x) = ((y + tap / 3 % 3).wrapping_sub(1), (x + tap % 3).wrapping_sub(1));
                if y < height && x < width {
                    let value = self.input[((image * inputs + tap / 9) * height + y) * width + x];
                    sum += f64::from(weight) * f64::from(value);
                }
            }
            (sum as f32 * self.scales[output] + self.bias[output] + self.residual[at]).max(0.0)
        };
        (0..self.residual.len()).map(pixel).collect()
    }

    fn winograd(&self, plan: Plan, cpu: Cpu, threads: Threads<'_>) -> Vec<f32> {
        let ([images, inputs, outputs, height, width], block) = (self.shape, plan.block);
        let layout = |channels| Images { block, channels, pixels: height * width };
        let blocked = |plain: &[f32], channels| {
            let mut blocked = vec![f32::NAN; images * block.pad(channels) * height * width];
            layout(channels).to_blocks(plain, &mut blocked, threads);
            blocked
        };
        let (input, residual) = (blocked(&self.input, inputs), blocked(&self.residual, outputs));
        let weights =
            transform_weights(plan, Filters { values: &self.weights, inputs, scales: &self.scales });
        let (padded, mut bias) = ([block.pad(inputs), block.pad(outputs)], self.bias.clone());
        bias.resize(padded[1], 0.0);
        let convolution = Convolution {
            plan,
            input: &input,
            input_shape: [images, padded[0], height, width],
            output_shape: [images, padded[1], height, width],
            pads: [1, 1],
            bias: &bias,
            residual: Some(&residual),
            relu: true,
        };
        let mut scratch = vec![f32::NAN; convolution.scratch_length(threads.count)];
        let (mut output, mut plain) = (vec![f32::NAN; residual.len()], vec![f32::NAN; self.residual.len()]);
        convolution.run(cpu, threads, &mut scratch, &mut output, &mut |tiles, operands, products| {
            multiply(plan, [tiles, padded[0], padded[1]], operands, &weights, products);
            true
        });
        layout(outputs).from_blocks(&output, &mut plain, threads);
        plain
    }
}

fn multiply(
    plan: Plan,
    [tiles, inputs, outputs]: [usize; 3],
    left: &[f32],
    right: &[f32],
    products: &mut [f32],
) {
    let size = plan.block.size();
    for point in 0..plan.tile.points() {
        let at = |rows: usize, columns: usize, row: usize, column: usize| match plan.order {
            Order::Blocked => point * rows * columns + (column / size * rows + row) * size + column % size,
            Order::RowMajor => point * rows * columns + row * columns + column,
        };
        for (tile, output) in (0..tiles * outputs).map(|it| (it / outputs, it % outputs)) {
            let term =
                |input| left[at(tiles, inputs, tile, input)] * right[at(inputs, outputs, input, output)];
            products[at(tiles, outputs, tile, output)] = (0..inputs).map(term).sum();
        }
    }
}

#[test]
fn winograd_matches_the_direct_convolution() {
    for shape in [[1, 1, 1, 1, 1], [2, 16, 32, 8, 4], [3, 19, 5, 7, 10], [2, 9, 17, 50, 45], [0, 8, 8, 4, 4]]
    {
        let layer = Layer::new(shape);
        let exact = layer.direct();
        let tolerance = 5e-6 * exact.iter().copied().fold(1.0, f32::max);
        for (tile, block) in
            [Tile::Two, Tile::Four].into_iter().flat_map(|it| [(it, Block::Eight), (it, Block::Sixteen)])
        {
            for plan in [Order::Blocked, Order::RowMajor].map(|order| Plan { tile, block, order }) {
                for (cpu, threads) in machines() {
                    let ours = layer.winograd(plan, cpu, threads);
                    let is_close =
                        ours.iter().zip(&exact).all(|(ours, exact)| (ours - exact).abs() <= tolerance);
                    assert!(is_close, "{shape:?}, {plan:?}, {cpu:?}, {} threads", threads.count);
                }
            }
        }
    }
}

#[test]
fn relu_does_not_hide_the_nans_that_an_infinity_spreads() {
    let mut layer = Layer::new([1, 8, 8, 4, 4]);
    layer.input[5] = f32::INFINITY;
    for (cpu, threads) in machines() {
        let plan = Plan { tile: Tile::Four, block: Block::Eight, order: Order::Blocked };
        assert!(layer.winograd(plan, cpu, threads).iter().any(|pixel| pixel.is_nan()), "{cpu:?}");
    }
}

#[test]
fn scratch_does_not_grow_with_the_images() {
    let (plan, shape) =
        (Plan { tile: Tile::Four, block: Block::Eight, order: Order::Blocked }, [64, 64, 4096, 4096]);
    let convolution = Convolution {
        plan,
        input: &[],
        input_shape: shape,
        output_shape: shape,
        pads: [1, 1],
        bias: &[],
        residual: None,
        relu: false,
    };
    assert!(convolution.scratch_length(1) * size_of::<f32>() < 5 << 18);
}

#[test]
fn each_row_is_quantised_to_within_half_a_step() {
    let spreads: [fn(f32) -> f32; 7] =
        [|it| it, |it| it + 2.0, |it| it - 2.0, |it| it * 3e38, |it| it * 1e-30, |it| it * 1e-42, |_| 0.0];
    for (depth, (cpu, threads)) in machines().flat_map(|it| [1, 7, 64, 1000].map(|depth| (depth, it))) {
        let spread = |(at, value): (usize, f32)| spreads[at / depth % spreads.len()](value);
        let rows: Vec<_> = random(70 * depth, 1).into_iter().enumerate().map(spread).collect();
        let (mut bytes, mut scales) = (vec![0; rows.len()], vec![[f32::NAN; 2]; 70]);
        int8::quantise_rows(cpu, threads, &rows, &mut bytes, &mut scales);
        for ((row, bytes), scale) in rows.chunks(depth).zip(bytes.chunks(depth)).zip(scales) {
            let ([scale, zero], row) = (scale.map(f64::from), row.iter().map(|&it| f64::from(it)));
            let range = row.clone().fold(0.0, f64::max) - row.clone().fold(0.0, f64::min);
            let half_step = (range / 255.0).max(f32::MIN_POSITIVE.into()) * 0.501;
            for (value, &byte) in row.zip(bytes) {
                assert!((scale * (f64::from(byte) - zero) - value).abs() <= half_step, "{value}, {cpu:?}");
            }
        }
    }
}

#[test]
fn quantised_products_match_exact_ones_and_keep_odd_rows_apart() {
    let (count, depth, columns) = (300, 50, 77);
    let (mut rows, matrix, bias) = (random(count * depth, 1), random(depth * columns, 2), random(columns, 3));
    rows[..depth].fill(0.0);
    for (row, odd) in [f32::NAN, -f32::NAN, f32::INFINITY, f32::NEG_INFINITY].into_iter().enumerate() {
        rows[(row + 1) * depth + 16 * row] = odd;
    }
    let terms = |at: usize| (0..depth).map(move |k| (at / columns * depth + k, k * columns + at % columns));
    for ((pairs_saturate, tolerance), (cpu, threads)) in
        machines().flat_map(|it| [((true, 0.09), it), ((false, 0.06), it)])
    {
        let weights = Weights::quantise(&matrix, columns, pairs_saturate).unwrap();
        let pairs = weights.values.chunks(2 * columns).flat_map(|it| it.iter().zip(&it[columns..]));
        let largest_pair = pairs.map(|(&a, &b)| (i32::from(a) + i32::from(b)).abs()).max().unwrap();
        assert_eq!(largest_pair <= 128, pairs_saturate);
        let (mut bytes, mut row_scales) = (vec![0; rows.len()], vec![[0.0; 2]; count]);
        int8::quantise_rows(cpu, threads, &rows, &mut bytes, &mut row_scales);
        let product = |at| terms(at).map(|(a, b)| i32::from(bytes[a]) * i32::from(weights.values[b])).sum();
        let (products, mut output) =
            (Vec::from_iter((0..count * columns).map(product)), vec![0.0; count * columns]);
        let (column_scales, column_sums) = (&weights.scales[..], &weights.sums[..]);
        Rescale { products: &products, row_scales: &row_scales, column_scales, column_sums, bias: &bias }
            .run(cpu, threads, &mut output);

        assert_eq!(output[..columns], bias);
        assert!(output[columns..5 * columns].iter().all(|it| it.is_nan()));
        for (at, ours) in output.iter().enumerate().skip(5 * columns) {
            let exact = terms(at).map(|(a, b)| rows[a] * matrix[b]).sum::<f32>() + bias[at % columns];
            assert!((ours - exact).abs() < tolerance, "{ours} for {exact}, {cpu:?}");
        }
    }
}
