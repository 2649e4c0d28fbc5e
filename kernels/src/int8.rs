//! Matrix products with 8-bit operands, in which every row of the activations has its own scale.
//!
//! # Invariants
//! - No row affects another. A row that holds an infinity or a NaN gives only NaNs, and a row of zeros gives the bias.
//! - No sum saturates or overflows, given [`pairs_saturate`] and [`MOST_DEPTH`].

use crate::{Cpu, Threads};

/// The most terms in one sum, so that it fits in 32 bits.
pub const MOST_DEPTH: usize = i32::MAX as usize / (255 * 127);

/// A thread takes rows that hold about this many values at a time.
const PIECE: usize = 16 * 1024;
const LANES: usize = 16;
/// Adding this to a small number rounds it to an integer, which is then the low bits of the sum.
const ROUNDER: f32 = (3 << 22) as f32;

/// Two neighbouring weights of a column may add up to this before rounding, and so to 128 after it. 255 × 128 just
/// fits in 16 bits.
const LARGEST_PAIR: f32 = 127.9;

/// Whether the runtime adds each two neighbouring products in 16 bits, as it does on x86 without VNNI.
pub fn pairs_saturate() -> bool {
    #[cfg(target_arch = "x86_64")]
    return match is_x86_feature_detected!("avx512f") {
        true => !is_x86_feature_detected!("avx512vnni"),
        false => !is_x86_feature_detected!("avxvnni"),
    };
    #[cfg(not(target_arch = "x86_64"))]
    false
}

/// A matrix of weights, with a scale for each column.
#[derive(Debug, Clone)]
pub struct Weights {
    pub values: Vec<i8>,
    pub scales: Vec<f32>,
    /// Each column's sum, which takes the activations' zero points out of the products.
    pub sums: Vec<i32>,
}

impl Weights {
    /// `None` if a weight is not finite.
    pub fn quantise(matrix: &[f32], columns: usize, pairs_saturate: bool) -> Option<Self> {
        if !matrix.iter().fold(true, |finite, weight| finite & weight.is_finite()) {
            return None;
        }
        let mut scales = vec![f32::MIN_POSITIVE; columns];
        for row in matrix.chunks(columns) {
            for (scale, weight) in scales.iter_mut().zip(row) {
                *scale = scale.max(weight.abs() / f32::from(i8::MAX));
            }
        }
        // Few pairs hold two large weights of one sign, so this keeps more precision than 7 bits for each would.
        for pair in matrix.chunks_exact(2 * columns).filter(|_| pairs_saturate) {
            for ((scale, first), second) in scales.iter_mut().zip(pair).zip(&pair[columns..]) {
                *scale = scale.max((first / LARGEST_PAIR + second / LARGEST_PAIR).abs());
            }
        }
        let (mut values, mut sums) = (vec![0; matrix.len()], vec![0; columns]);
        for (row, values) in matrix.chunks(columns).zip(values.chunks_mut(columns)) {
            for (((weight, value), scale), sum) in row.iter().zip(values).zip(&scales).zip(&mut sums) {
                *value = (weight / scale + ROUNDER).to_bits() as i8;
                *sum += i32::from(*value);
            }
        }
        Some(Self { values, scales, sums })
    }
}

/// Swaps the rows and columns of a matrix.
pub fn transposed(matrix: &[f32], columns: usize) -> Vec<f32> {
    let rows = matrix.len() / columns;
    let mut swapped = vec![0.0; matrix.len()];
    for (band, values) in matrix.chunks(LANES * columns).enumerate() {
        for (column, line) in swapped.chunks_mut(rows).enumerate() {
            for (value, row) in line[band * LANES..].iter_mut().zip(values.chunks_exact(columns)) {
                *value = row[column];
            }
        }
    }
    swapped
}

/// A row's scale and zero point. A byte stands for `scale * (byte - zero)`.
pub type RowScale = [f32; 2];

/// Spreads each row's range, and zero, over a byte's.
pub fn quantise_rows(
    cpu: Cpu,
    threads: Threads<'_>,
    rows: &[f32],
    bytes: &mut [u8],
    scales: &mut [RowScale],
) {
    let Some(depth) = row_length(rows.len(), scales.len()) else { return scales.fill([0.0; 2]) };
    assert_eq!(bytes.len(), rows.len());
    let count = PIECE.div_ceil(depth);
    let pieces =
        rows.chunks(count * depth).zip(bytes.chunks_mut(count * depth)).zip(scales.chunks_mut(count));
    threads.share_out(pieces, |((rows, bytes), scales)| {
        cpu.run(
            #[inline(always)]
            |fma| {
                for ((row, bytes), row_scale) in rows.chunks(depth).zip(bytes.chunks_mut(depth)).zip(scales) {
                    let [scale, zero] = scale_of(row);
                    let inverse = 1.0 / scale;
                    for (byte, &value) in bytes.iter_mut().zip(row) {
                        // Rounding the zero point can push either end of the range out by half a step.
                        let level = fma.mul_add(value, inverse, zero);
                        let level = if level > 0.0 { level } else { 0.0 };
                        let level = if level < 255.0 { level } else { 255.0 };
                        *byte = (level + ROUNDER).to_bits() as u8;
                    }
                    *row_scale = [scale, zero];
                }
            },
        );
    });
}

#[inline(always)]
fn scale_of(row: &[f32]) -> RowScale {
    // Read as unsigned integers, the negative floats are the largest, in order of magnitude. Read as signed ones, the
    // positive floats are. Unlike a maximum of floats, these are vectorised, and never pass over a NaN.
    let (mut lowest, mut highest) = ((-0.0f32).to_bits(), 0);
    for value in row {
        lowest = lowest.max(value.to_bits());
        highest = highest.max(value.to_bits().cast_signed());
    }
    let (lowest, highest) = (f32::from_bits(lowest), f32::from_bits(highest.cast_unsigned()));
    if !lowest.is_finite() || !highest.is_finite() {
        return [f32::NAN, 0.0];
    }
    let scale = (highest / 255.0 - lowest / 255.0).max(f32::MIN_POSITIVE);
    [scale, (ROUNDER - lowest / scale) - ROUNDER]
}

/// Turns the integer products back into floats, and adds the bias.
#[derive(Debug, Clone, Copy)]
pub struct Rescale<'a> {
    pub products: &'a [i32],
    pub row_scales: &'a [RowScale],
    pub column_scales: &'a [f32],
    pub column_sums: &'a [i32],
    pub bias: &'a [f32],
}

impl Rescale<'_> {
    pub fn run(&self, cpu: Cpu, threads: Threads<'_>, output: &mut [f32]) {
        let Some(columns) = row_length(self.products.len(), self.row_scales.len()) else { return };
        assert_eq!([self.column_scales.len(), self.column_sums.len(), self.bias.len()], [columns; 3]);
        assert_eq!(output.len(), self.products.len());
        let count = PIECE.div_ceil(columns);
        let inputs = self.products.chunks(count * columns).zip(self.row_scales.chunks(count));
        threads.share_out(inputs.zip(output.chunks_mut(count * columns)), |((products, scales), output)| {
            cpu.run(
                #[inline(always)]
                |fma| {
                    let (sums, bias) = (&self.column_sums[..columns], &self.bias[..columns]);
                    let column_scales = &self.column_scales[..columns];
                    for (row, &[scale, zero]) in scales.iter().enumerate() {
                        let (products, zero) = (&products[row * columns..][..columns], zero as i32);
                        let output = &mut output[row * columns..][..columns];
                        for at in 0..columns {
                            let centred = products[at].wrapping_sub(zero.wrapping_mul(sums[at]));
                            output[at] = fma.mul_add(centred as f32 * column_scales[at], scale, bias[at]);
                        }
                    }
                },
            );
        });
    }
}

/// `None` if there are no values.
fn row_length(values: usize, rows: usize) -> Option<usize> {
    assert!(values.is_multiple_of(rows));
    (values > 0).then(|| values / rows)
}
