//! Tensors into and out of ONNX Runtime, without copying where that is safe.

use std::borrow::Cow;

use bytes::Bytes;
use jitney_tensor::{DataType, Element, Shape, Tensor, match_datatype, push_string};
use ort::{
    Error, Result,
    session::SessionInputValue,
    value::{
        self, DynValue, IntoTensorElementType, PrimitiveTensorElementType, TensorElementType, TensorRef,
    },
};

use super::c_api;

pub(super) fn datatype(element: TensorElementType) -> Option<DataType> {
    DataType::ALL.iter().copied().find(|&datatype| {
        element == match_datatype!(datatype, T => T::into_tensor_element_type(), String => TensorElementType::String)
    })
}

pub(super) fn lend(tensor: &Tensor) -> Result<SessionInputValue<'_>> {
    let shape = tensor.shape();
    Ok(match_datatype!(tensor.datatype(),
        T => match tensor.values::<T>().map_err(Error::wrap)? {
            Cow::Borrowed(values) => TensorRef::from_array_view((shape, values))?.into(),
            Cow::Owned(aligned) => value::Tensor::from_array((shape, aligned))?.into(),
        },
        String => c_api::string_tensor(shape, tensor.strings().map_err(Error::wrap)?)?.into(),
    ))
}

/// Makes an output that may outlive the run and its `inputs`.
pub(super) fn keep(output: DynValue, inputs: &[SessionInputValue<'_>]) -> Result<Tensor> {
    let unsupported = || Error::new(format!("the model returned {}", output.dtype()));
    let datatype = output.dtype().tensor_type().and_then(datatype).ok_or_else(unsupported)?;
    let shape: Shape = output.shape().iter().map(|&length| length as usize).collect();
    let bytes = match_datatype!(datatype,
        T => numbers(Output::<T>(output.downcast()?), inputs),
        String => strings(&output, shape.iter().product())?,
    );
    Tensor::from_bytes(datatype, &shape, bytes).map_err(Error::wrap)
}

/// An input that the graph returns as it is comes back as the very buffer that was lent, so that one is copied.
fn numbers<T>(output: Output<T>, inputs: &[SessionInputValue<'_>]) -> Bytes
where
    T: Element + PrimitiveTensorElementType + 'static,
{
    let is_lent = |input: &SessionInputValue<'_>| {
        input.dtype().tensor_type() == Some(T::into_tensor_element_type())
            && input
                .try_extract_tensor::<T>()
                .is_ok_and(|(_, lent)| lent.as_ptr().cast() == output.0.data_ptr())
    };
    if inputs.iter().any(is_lent) {
        Bytes::copy_from_slice(output.as_ref())
    } else {
        Bytes::from_owner(output)
    }
}

fn strings(output: &DynValue, count: usize) -> Result<Bytes> {
    let (mut bytes, mut string) = (Vec::new(), Vec::new());
    for index in 0..count {
        c_api::read_string(output, index, &mut string)?;
        push_string(&mut bytes, &string);
    }
    Ok(bytes.into())
}

struct Output<T: Element + PrimitiveTensorElementType>(value::Tensor<T>);

impl<T: Element + PrimitiveTensorElementType> AsRef<[u8]> for Output<T> {
    fn as_ref(&self) -> &[u8] {
        bytemuck::cast_slice(self.0.extract_tensor().1)
    }
}
