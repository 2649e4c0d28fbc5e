//! JSON that is read straight into typed buffers, with no tree in between.
//!
//! It is standard JSON plus the bare words `NaN`, `Infinity` and `-Infinity`, which Python and TF Serving
//! write. No general-purpose parser reads those and keeps 64-bit integers exact, so the scanner is ours.

mod decimal;
mod element;
mod number;
mod reader;
mod tensor_reader;
mod writer;

pub(crate) use element::JsonElement;
use jitney_tensor::{DataType, Tensor};
pub(crate) use number::starts_as_json_number;
pub(crate) use reader::Reader;
pub(crate) use tensor_reader::{Strings, TensorReader, decode_base64};
pub(crate) use writer::{ElementWriter, write_list, write_string};

use crate::{budget::Budget, error::Result};

/// Reads a value or nested arrays of values, taking the shape from the nesting.
pub fn decode_tensor(text: &[u8], datatype: DataType) -> Result<Tensor> {
    let mut reader = Reader::new(text);
    let mut tensor = TensorReader::new(datatype, Strings::Plain, 0);
    tensor.read(&mut reader, &mut Budget::new(usize::MAX))?;
    reader.end()?;
    tensor.into_value()
}
