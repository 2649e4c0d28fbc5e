//! The few calls that ONNX Runtime has and `ort` does not wrap.

use std::{
    ffi::CString,
    ptr::{self, NonNull},
};

use ort::{
    AsPointer, Error, Result, api,
    memory::Allocator,
    session::{RunOptions, Session, SessionInputValue},
    value::{DynTensor, DynValue, TensorElementType},
};

/// Runs a session through `&Session`, where `ort` asks for `&mut`.
pub(super) fn run<'a>(
    session: &Session,
    input_names: impl Iterator<Item = &'a CString>,
    inputs: &[SessionInputValue<'_>],
    output_names: &[CString],
    options: &RunOptions,
) -> Result<Vec<DynValue>> {
    let input_names: Vec<_> = input_names.map(|name| name.as_ptr()).collect();
    assert_eq!(input_names.len(), inputs.len());
    let output_names: Vec<_> = output_names.iter().map(|name| name.as_ptr()).collect();
    let inputs: Vec<_> = inputs.iter().map(|input| input.ptr()).collect();
    let mut outputs = vec![ptr::null_mut(); output_names.len()];

    // SAFETY: ONNX Runtime documents `Run` as safe to call from many threads on one session, and the caller
    // takes turns on a GPU. Each array has the length passed with it, and outlives the call.
    unsafe {
        Error::result_from_status((api().Run)(
            session.ptr().cast_mut(),
            options.ptr(),
            input_names.as_ptr(),
            inputs.as_ptr(),
            inputs.len(),
            output_names.as_ptr(),
            output_names.len(),
            outputs.as_mut_ptr(),
        ))?;
    }
    // SAFETY: a successful run hands over each value that it wrote, and nothing else owns it.
    let own = |output| unsafe { DynValue::from_ptr(output, Some(session.allocator())) };
    let outputs: Vec<_> = outputs.into_iter().filter_map(NonNull::new).map(own).collect();
    if outputs.len() < output_names.len() {
        Err(Error::new("the model left an output empty"))
    } else {
        Ok(outputs)
    }
}

/// A string tensor of any bytes. `ort`'s own takes only UTF-8 with no NUL.
pub(super) fn string_tensor<'a>(
    shape: &[usize],
    strings: impl Iterator<Item = &'a [u8]>,
) -> Result<DynTensor> {
    let mut tensor = DynTensor::new(&Allocator::default(), TensorElementType::String, shape.to_vec())?;
    for (index, string) in strings.enumerate().filter(|(_, string)| !string.is_empty()) {
        let mut buffer = ptr::null_mut();
        // SAFETY: the runtime checks the index, and then gives a buffer of exactly the length asked for.
        unsafe {
            let resize = api().GetResizedStringTensorElementBuffer;
            Error::result_from_status(resize(tensor.ptr_mut(), index, string.len(), &mut buffer))?;
            ptr::copy_nonoverlapping(string.as_ptr(), buffer.cast(), string.len());
        }
    }
    Ok(tensor)
}

/// Replaces `string` with one element of a string tensor, whatever its bytes.
pub(super) fn read_string(tensor: &DynValue, index: usize, string: &mut Vec<u8>) -> Result<()> {
    let mut length = 0;
    // SAFETY: the runtime checks the type and the index, and writes no more than the length passed.
    unsafe {
        Error::result_from_status((api().GetStringTensorElementLength)(tensor.ptr(), index, &mut length))?;
        string.resize(length, 0);
        Error::result_from_status((api().GetStringTensorElement)(
            tensor.ptr(),
            length,
            index,
            string.as_mut_ptr().cast(),
        ))
    }
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Side {
    Input,
    Output,
}

/// `ort` shows a scalar and an unknown rank alike, as a shape with no dimensions.
pub(super) fn has_known_rank(session: &Session, side: Side, index: usize) -> bool {
    let type_info = match side {
        Side::Input => api().SessionGetInputTypeInfo,
        Side::Output => api().SessionGetOutputTypeInfo,
    };
    let (mut info, mut tensor_info) = (ptr::null_mut(), ptr::null());
    // SAFETY: the runtime checks the index. `tensor_info` points into `info`, which is released after its last
    // use, and is null for a value that is no tensor.
    unsafe {
        if Error::result_from_status(type_info(session.ptr(), index, &mut info)).is_err() {
            return false;
        }
        let cast = Error::result_from_status((api().CastTypeInfoToTensorInfo)(info, &mut tensor_info));
        let known =
            cast.is_ok() && !tensor_info.is_null() && (api().TensorTypeAndShape_HasShape)(tensor_info);
        (api().ReleaseTypeInfo)(info);
        known
    }
}
