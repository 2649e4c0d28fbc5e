//! Reads and checks what the runtime hands an operator.

use jitney_kernels::{Threads, blocked::Block};
use ort::{
    Error, Result,
    operator::{ComputeContext, KernelContext},
    value::{PrimitiveTensorElementType, ValueRef, ValueRefMut},
};

pub(super) fn require(holds: bool, rule: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::new(rule)) }
}

/// An integer attribute, as `read` understands it.
pub(super) fn attribute<T>(node: &KernelContext<'_>, name: &str, read: fn(usize) -> Option<T>) -> Result<T> {
    let number = node.get::<i64>(name).and_then(|number| u32::try_from(number).ok());
    number
        .and_then(|number| read(number as usize))
        .ok_or_else(|| Error::new(format!("the attribute `{name}` is missing or out of range")))
}

pub(super) fn block(node: &KernelContext<'_>) -> Result<Block> {
    attribute(node, "block", Block::of_size)
}

pub(super) fn input(run: &ComputeContext, at: usize) -> Result<ValueRef<'_>> {
    run.input(at)?.ok_or_else(|| Error::new(format!("input {at} is missing")))
}

pub(super) fn output<'a>(run: &'a ComputeContext, at: usize, shape: &[usize]) -> Result<ValueRefMut<'a>> {
    run.output(at, shape)?.ok_or_else(|| Error::new(format!("output {at} is missing")))
}

pub(super) fn read<'a, T: PrimitiveTensorElementType>(
    value: &'a ValueRef<'_>,
) -> Result<(Vec<usize>, &'a [T])> {
    let (shape, values) = value.try_extract_tensor()?;
    Ok((shape.iter().map(|&length| length as usize).collect(), values))
}

pub(super) fn read_images<'a>(value: &'a ValueRef<'_>) -> Result<([usize; 4], &'a [f32])> {
    let (shape, values) = read(value)?;
    Ok((shape.try_into().map_err(|_| Error::new("images must have four axes"))?, values))
}

pub(super) fn write<'a, T: PrimitiveTensorElementType>(
    value: &'a mut ValueRefMut<'_>,
) -> Result<&'a mut [T]> {
    Ok(value.try_extract_tensor_mut()?.1)
}

/// Lends the session's threads to `work`.
pub(super) fn with_threads(run: &ComputeContext, count: usize, work: impl FnOnce(Threads<'_>)) {
    // If this fails, the calling thread does the work alone.
    work(Threads { count, broadcast: &|task| drop(run.par_for(count, 0, |_| task())) });
}
