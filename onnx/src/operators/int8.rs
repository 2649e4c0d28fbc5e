//! The operators before and after the runtime's `MatMulInteger`, which give each row its own scale.

use std::sync::atomic::{AtomicU64, Ordering};

use jitney_kernels::{Cpu, int8};
use ort::{
    Error, Result,
    operator::{ComputeContext, ShapeInferenceContext},
    value::{
        SymbolicDimensions,
        TensorElementType::{self, Float32, Int32, Uint8},
        ValueType,
    },
};

use super::{
    arguments::{input, output, read, require, with_threads, write},
    definition::Definition,
};

/// Gives the bytes, and each row's scale and zero point. A row lies along the last axis.
pub(crate) const QUANTISE_ROWS: Definition = Definition {
    name: "QuantiseRows",
    inputs: &[Float32],
    optional_input: None,
    outputs: &[Uint8, Float32],
    create: |_, threads| Ok(Box::new(move |run: &ComputeContext| quantise_rows(run, threads))),
    infer_shapes: |node| keep_shape(node, Uint8),
};

/// Its inputs are the products, the rows' scales, and the columns' scales, sums and biases.
pub(crate) const RESCALE: Definition = Definition {
    name: "Rescale",
    inputs: &[Int32, Float32, Float32, Int32, Float32],
    optional_input: None,
    outputs: &[Float32],
    create: |_, threads| Ok(Box::new(move |run: &ComputeContext| rescale(run, threads))),
    infer_shapes: |node| keep_shape(node, Float32),
};

fn quantise_rows(run: &ComputeContext, threads: usize) -> Result<()> {
    let values = input(run, 0)?;
    let (shape, values) = read(&values)?;
    let (rows, _) = split_rows(&shape)?;
    let (mut bytes, mut scales) = (output(run, 0, &shape)?, output(run, 1, &[rows, &[2]].concat())?);
    let (bytes, scales) = (write(&mut bytes)?, write(&mut scales)?.as_chunks_mut().0);
    with_threads(run, threads, |threads| int8::quantise_rows(Cpu::best(), threads, values, bytes, scales));
    Ok(())
}

fn rescale(run: &ComputeContext, threads: usize) -> Result<()> {
    let inputs = [input(run, 0)?, input(run, 1)?, input(run, 2)?, input(run, 3)?, input(run, 4)?];
    let ((shape, products), (scales_shape, row_scales)) = (read(&inputs[0])?, read(&inputs[1])?);
    let (column_scales, column_sums, bias) = (read(&inputs[2])?.1, read(&inputs[3])?.1, read(&inputs[4])?.1);
    let (rows, columns) = split_rows(&shape)?;
    require(scales_shape == [rows, &[2]].concat(), "each row needs a scale and a zero point")?;
    let lengths = [column_scales.len(), column_sums.len(), bias.len()];
    require(lengths == [columns; 3], "each column needs a scale, a sum and a bias")?;

    let row_scales = row_scales.as_chunks().0;
    let rescale = int8::Rescale { products, row_scales, column_scales, column_sums, bias };
    let mut result = output(run, 0, &shape)?;
    let result = write(&mut result)?;
    with_threads(run, threads, |threads| rescale.run(Cpu::best(), threads, result));
    Ok(())
}

/// The axes that count the rows, and the length of each row.
fn split_rows(shape: &[usize]) -> Result<(&[usize], usize)> {
    let (&length, rows) = shape.split_last().ok_or_else(|| Error::new("a scalar has no rows"))?;
    Ok((rows, length))
}

/// Gives the first output the first input's shape, if its rank is known.
fn keep_shape(node: &mut ShapeInferenceContext, ty: TensorElementType) -> Result<()> {
    static UNNAMED: AtomicU64 = AtomicU64::new(0);
    let Some(ValueType::Tensor { shape, dimension_symbols, .. }) = node.inputs().into_iter().next() else {
        return Ok(());
    };
    // The runtime would record an unnamed free axis as having the size -1, and take any two such to be equal.
    let name = |(&length, symbol): (&i64, &String)| match length < 0 && symbol.is_empty() {
        true => format!("jitney_axis_{}", UNNAMED.fetch_add(1, Ordering::Relaxed)),
        false => symbol.clone(),
    };
    let dimension_symbols: SymbolicDimensions =
        shape.iter().zip(dimension_symbols.iter()).map(name).collect();
    if shape.is_empty() {
        Ok(())
    } else {
        node.set_output(0, &ValueType::Tensor { ty, shape, dimension_symbols })
    }
}
