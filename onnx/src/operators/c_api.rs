//! The calls that let a custom operator use the runtime's own kernels and memory, which `ort` does not wrap.

use std::{ffi::CString, ptr};

use ort::{
    AsPointer, Error, Result, api,
    memory::MemoryInfo,
    operator::{Attribute, ComputeContext, KernelContext},
    sys,
    value::{TensorRef, TensorRefMut},
};

/// One of the runtime's operators, with two FP32 inputs and one output, outside any graph.
pub(super) struct BuiltIn(*mut sys::OrtOp);

// SAFETY: a kernel belongs to no thread. The runtime itself runs each from many at once.
unsafe impl Send for BuiltIn {}

impl BuiltIn {
    pub fn new(
        node: &KernelContext<'_>,
        (domain, name, version): (&str, &str, i32),
        attributes: &[Attribute],
    ) -> Result<Self> {
        let (domain, name) = (CString::new(domain)?, CString::new(name)?);
        let attributes: Vec<_> = attributes.iter().map(Attribute::ptr).collect();
        let mut operator = ptr::null_mut();
        // SAFETY: each array has the length passed with it, and the runtime copies what it keeps.
        unsafe {
            Error::result_from_status((api().CreateOp)(
                node.ptr(),
                name.as_ptr(),
                domain.as_ptr(),
                version,
                [c"T".as_ptr()].as_mut_ptr(),
                &sys::ONNXTensorElementDataType::ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT,
                1,
                attributes.as_ptr(),
                attributes.len() as i32,
                2,
                1,
                &mut operator,
            ))?;
        }
        Ok(Self(operator))
    }

    /// Runs it on the session's threads.
    ///
    /// # Safety
    /// The output must have the shape that the operator gives for these inputs, which the runtime does not check.
    pub unsafe fn run(
        &self,
        run: &ComputeContext,
        inputs: [TensorRef<'_, f32>; 2],
        output: TensorRefMut<'_, f32>,
    ) -> Result<()> {
        let (from, to) = ([inputs[0].ptr(), inputs[1].ptr()], [output.ptr().cast_mut()]);
        // SAFETY: the values outlive the call, and the output is borrowed mutably and is large enough.
        unsafe {
            Error::result_from_status((api().InvokeOp)(run.ptr(), self.0, from.as_ptr(), 2, to.as_ptr(), 1))
        }
    }
}

impl Drop for BuiltIn {
    fn drop(&mut self) {
        // SAFETY: `new` made it, and nothing else releases it.
        unsafe { (api().ReleaseOp)(self.0) }
    }
}

/// Lends `work` floats from the session's arena. Like an operator's outputs, they hold whatever was there before.
pub(super) fn with_scratch(run: &ComputeContext, length: usize, work: impl FnOnce(&mut [f32])) -> Result<()> {
    let allocator = run.allocator(&MemoryInfo::default())?;
    let mut block = allocator.alloc::<f32>(length)?;
    // SAFETY: the block has this many floats, is aligned for vectors, and is freed only after `work` returns.
    work(unsafe { std::slice::from_raw_parts_mut(block.as_mut_ptr().cast(), length) });
    Ok(())
}
