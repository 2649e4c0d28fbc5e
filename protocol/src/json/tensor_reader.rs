//! Reads nested JSON arrays into a tensor's bytes, and checks that they are rectangular.

use base64::{
    DecodeError, Engine,
    engine::general_purpose::{STANDARD_PAD_INDIFFERENT, URL_SAFE_PAD_INDIFFERENT},
};
use jitney_tensor::{DataType, Shape, Tensor, element_count, match_datatype, push_string};

use super::{element::JsonElement, reader::Reader};
use crate::{
    budget::Budget,
    error::{Error, Result, invalid},
};

/// The length of an axis whose first array has not ended yet.
const UNKNOWN: usize = usize::MAX;

/// How string elements are spelled.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Strings {
    Plain,
    /// Also as TF Serving's `{"b64": "..."}`.
    OrBase64,
}

/// Collects one value, or several of the same shape.
pub(crate) struct TensorReader {
    datatype: DataType,
    strings: Strings,
    bytes: Vec<u8>,
    /// The shape of each value.
    shape: Shape,
    /// The depth of the elements, once one has been seen.
    rank: Option<usize>,
    values: usize,
    /// How many items of the outermost array have begun.
    outer_items: usize,
}

impl TensorReader {
    pub fn new(datatype: DataType, strings: Strings, capacity: usize) -> Self {
        Self {
            datatype,
            strings,
            bytes: Vec::with_capacity(capacity),
            shape: Shape::new(),
            rank: None,
            values: 0,
            outer_items: 0,
        }
    }

    /// How many values have been read.
    pub fn values(&self) -> usize {
        self.values
    }

    pub fn read(&mut self, reader: &mut Reader<'_>, budget: &mut Budget) -> Result<()> {
        let (start, strings) = (self.bytes.len(), self.strings);
        let most = start.saturating_add(budget.left());
        match_datatype!(self.datatype,
            T => self.level(reader, 0, &|reader, bytes, is_in_a_row| {
                let room = most.saturating_sub(bytes.len()) / size_of::<T>();
                let run = if is_in_a_row { T::read_run(reader, bytes, room) } else { 0 };
                let element = T::read(reader)?;
                if bytes.len() + size_of::<T>() > most {
                    return Err(budget.exceeded());
                }
                bytes.extend_from_slice(bytemuck::bytes_of(&element));
                Ok(run + 1)
            }),
            String => self.level(reader, 0, &|reader, bytes, _| {
                read_string(reader, strings, bytes)?;
                if bytes.len() > most { Err(budget.exceeded()) } else { Ok(1) }
            }),
        )?;
        self.values += 1;
        budget.spend(self.bytes.len() - start)
    }

    /// `element` returns how many elements it read. That is 1, or perhaps more within an innermost array.
    fn level(
        &mut self,
        reader: &mut Reader<'_>,
        depth: usize,
        element: &impl Fn(&mut Reader<'_>, &mut Vec<u8>, bool) -> Result<usize>,
    ) -> Result<()> {
        if reader.peek() != Some(b'[') {
            if *self.rank.get_or_insert(depth) != depth {
                return Err(self.ragged(reader.unexpected("an array")));
            }
            return element(reader, &mut self.bytes, false).map(drop);
        }
        if self.rank.is_some_and(|rank| rank <= depth) {
            return Err(self.ragged(reader.unexpected("an element")));
        }
        if self.shape.len() == depth {
            self.shape.push(UNKNOWN);
        }

        let mut length = 0;
        reader.array(|reader| {
            // Nearly every call is for an element, so those skip the recursion.
            if self.rank == Some(depth + 1) && reader.peek() != Some(b'[') {
                element(reader, &mut self.bytes, true).map(|count| length += count)
            } else {
                length += 1;
                self.outer_items = if depth == 0 { length } else { self.outer_items };
                self.level(reader, depth + 1, element)
            }
        })?;

        if self.shape[depth] == UNKNOWN {
            self.shape[depth] = length;
            self.rank.get_or_insert(depth + 1);
        }
        match self.shape[depth] {
            first if first == length => Ok(()),
            first => {
                Err(self.ragged(invalid(format_args!("one has {first} items and a later one has {length}"))))
            }
        }
    }

    fn ragged(&self, error: Error) -> Error {
        // In row form each value is a row. In columnar form the rows are the items of the only value.
        let row = if self.values > 0 { self.values } else { self.outer_items.saturating_sub(1) };
        invalid(format_args!("the nested arrays are ragged in row {row}: {error}"))
    }

    /// The one value that was read, in the shape of its nesting.
    pub fn into_value(self) -> Result<Tensor> {
        Ok(Tensor::from_bytes(self.datatype, &self.shape, self.bytes.into())?)
    }

    /// Every value that was read, as the rows of one tensor.
    pub fn into_rows(mut self) -> Result<Tensor> {
        self.shape.insert(0, self.values);
        element_count(&self.shape)?;
        self.into_value()
    }
}

fn read_string(reader: &mut Reader<'_>, strings: Strings, bytes: &mut Vec<u8>) -> Result<()> {
    if strings == Strings::Plain || reader.peek() != Some(b'{') {
        push_string(bytes, reader.string()?.as_bytes());
        return Ok(());
    }
    let not_b64 = || invalid("an object in place of a string must have the one key `b64`");
    let mut encoded = None;
    reader.object(|reader, key| match key == "b64" && encoded.replace(reader.string()?).is_none() {
        true => Ok(()),
        false => Err(not_b64()),
    })?;
    let decoded = decode_base64(&encoded.ok_or_else(not_b64)?);
    push_string(
        bytes,
        &decoded.map_err(|error| invalid(format_args!("`b64` is not valid base64: {error}")))?,
    );
    Ok(())
}

/// In either alphabet, with or without padding.
pub(crate) fn decode_base64(text: &str) -> std::result::Result<Vec<u8>, DecodeError> {
    // `base64.encodebytes` and the `base64` command break their output into lines.
    let encoded: Vec<u8> = text.bytes().filter(|byte| !byte.is_ascii_whitespace()).collect();
    let url_safe = encoded.iter().any(|byte| b"-_".contains(byte));
    if url_safe { URL_SAFE_PAD_INDIFFERENT } else { STANDARD_PAD_INDIFFERENT }.decode(encoded)
}
