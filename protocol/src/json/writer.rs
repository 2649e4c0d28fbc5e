//! Writes tensors as JSON, flat or nested.

use base64::{Engine, engine::general_purpose::STANDARD};
use jitney_tensor::{Tensor, match_datatype};

use super::{element::JsonElement, tensor_reader::Strings};
use crate::error::{Result, invalid};

pub(crate) fn write_string(out: &mut Vec<u8>, string: &str) {
    serde_json::to_writer(out, string).expect("a string can always be written to memory");
}

/// Writes `items` between two `brackets`, with commas.
#[inline]
pub(crate) fn write_list<T>(
    out: &mut Vec<u8>,
    brackets: &[u8; 2],
    items: impl IntoIterator<Item = T>,
    mut write: impl FnMut(&mut Vec<u8>, T) -> Result<()>,
) -> Result<()> {
    out.push(brackets[0]);
    for (at, item) in items.into_iter().enumerate() {
        if at > 0 {
            out.push(b',');
        }
        write(out, item)?;
    }
    out.push(brackets[1]);
    Ok(())
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct ElementWriter {
    /// With `OrBase64`, bytes that are not UTF-8 are written as base64. With `Plain` they are an error.
    pub strings: Strings,
    pub always_base64: bool,
}

impl ElementWriter {
    pub const PLAIN: Self = Self { strings: Strings::Plain, always_base64: false };

    /// Writes the elements in arrays that are nested as `shape` says. It must hold as many as the tensor.
    pub fn write(self, out: &mut Vec<u8>, tensor: &Tensor, shape: &[usize]) -> Result<()> {
        match_datatype!(tensor.datatype(),
            T => nest(out, shape, &mut tensor.values::<T>()?.iter(), &|out, element| {
                element.write(out);
                Ok(())
            }),
            String => nest(out, shape, &mut tensor.strings()?, &|out, string| self.write_bytes(out, string)),
        )
    }

    fn write_bytes(self, out: &mut Vec<u8>, bytes: &[u8]) -> Result<()> {
        match (str::from_utf8(bytes), self.strings) {
            (Ok(string), _) if !self.always_base64 => write_string(out, string),
            (_, Strings::OrBase64) => {
                out.extend(format!(r#"{{"b64":"{}"}}"#, STANDARD.encode(bytes)).bytes())
            }
            (_, Strings::Plain) => {
                return Err(invalid(
                    "it holds bytes that are not UTF-8, so JSON cannot carry it; use `binary_data`",
                ));
            }
        }
        Ok(())
    }
}

fn nest<I: Iterator>(
    out: &mut Vec<u8>,
    shape: &[usize],
    elements: &mut I,
    write: &impl Fn(&mut Vec<u8>, I::Item) -> Result<()>,
) -> Result<()> {
    match shape {
        [] => elements.take(1).try_for_each(|element| write(out, element)),
        [length] => write_list(out, b"[]", elements.take(*length), write),
        [length, inner @ ..] => {
            write_list(out, b"[]", 0..*length, |out, _| nest(out, inner, elements, write))
        }
    }
}
