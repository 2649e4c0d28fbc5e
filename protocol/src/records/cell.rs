//! One column of a table, and how its cells become an input's type.

use std::borrow::Cow;

use jitney_tensor::{DataType, Tensor};

use crate::{
    budget::Budget,
    error::{Error, Result, invalid},
    json::{Reader, Strings, TensorReader, write_string},
};

/// How pandas, R, spreadsheets and databases write a number that is missing.
const MISSING: [&str; 7] = ["", "na", "n/a", "#n/a", "<na>", "null", "none"];

pub(super) struct Column {
    pub name: String,
    datatype: DataType,
    cells: TensorReader,
}

impl Column {
    pub fn new(name: String, datatype: DataType) -> Self {
        Self { name, datatype, cells: TensorReader::new(datatype, Strings::OrBase64, 0) }
    }

    pub fn rows(&self) -> usize {
        self.cells.values()
    }

    /// Reads the next JSON value, which may be nested lists.
    pub fn read_json(&mut self, reader: &mut Reader<'_>, budget: &mut Budget) -> Result<()> {
        if self.datatype == DataType::String || matches!(reader.peek(), Some(b'[' | b'{' | b'"')) {
            return self.cells.read(reader, budget).map_err(|error| self.locate(error));
        }
        let start = reader.rest();
        reader.skip().map_err(|error| self.locate(error))?;
        self.read_text(&start[..start.len() - reader.rest().len()], budget)
    }

    /// Reads a cell as CSV has it.
    pub fn read_text(&mut self, cell: &[u8], budget: &mut Budget) -> Result<()> {
        let text =
            str::from_utf8(cell).map_err(|_| self.locate(invalid("it is not UTF-8; save it as that")))?;
        if self.datatype == DataType::String {
            let mut json = Vec::new();
            write_string(&mut json, text);
            return self.cells.read(&mut Reader::new(&json), budget).map_err(|error| self.locate(error));
        }

        let (text, datatype) = (text.trim(), self.datatype);
        let misfit = || match text {
            "" => invalid(format_args!("it is empty, but the model needs a value of type {datatype}")),
            _ => invalid(format_args!("`{text:.40}` does not fit the model's type {datatype}")),
        };
        let json = as_json(text, datatype).ok_or_else(|| self.locate(misfit()))?;
        let mut reader = Reader::new(json.as_bytes());
        let row = self.rows();
        match self.cells.read(&mut reader, budget).and_then(|()| reader.end()) {
            Err(Error::Invalid(_)) => Err(locate(misfit(), row, &self.name)),
            other => other,
        }
    }

    fn locate(&self, error: Error) -> Error {
        locate(error, self.rows(), &self.name)
    }

    /// With a row for each cell.
    pub fn into_tensor(self) -> Result<Tensor> {
        self.cells.into_rows()
    }
}

fn locate(error: Error, row: usize, column: &str) -> Error {
    error.in_tensor(&format!("row {row}, column"), column)
}

/// Whether a cell could be a number in a row of data, as opposed to a name in a header.
pub(super) fn is_a_value(cell: &str) -> bool {
    as_json(cell, DataType::F64).is_some()
}

/// The JSON for a number or a boolean, which tables spell in more ways than JSON does. `None` if it cannot fit.
fn as_json(text: &str, datatype: DataType) -> Option<Cow<'_, str>> {
    let is = |word: &str| text.eq_ignore_ascii_case(word);
    let number = match fast_float2::parse::<f64, _>(text) {
        Ok(number) => number,
        // pandas makes booleans of one-hot columns.
        Err(_) if is("true") => 1.0,
        Err(_) if is("false") => 0.0,
        Err(_) if MISSING.into_iter().any(is) => f64::NAN,
        Err(_) => return text.starts_with('[').then_some(text.into()),
    };
    let is_in_digits = text.ends_with(|last: char| last.is_ascii_digit() || last == '.');
    let is_plain = is_in_digits && crate::json::starts_as_json_number(text.as_bytes());
    Some(match number {
        0.0 if datatype == DataType::Bool => "false".into(),
        1.0 if datatype == DataType::Bool => "true".into(),
        _ if is_in_digits && overflows(number, datatype) => return None,
        _ if is_plain => text.into(),
        f64::INFINITY => "Infinity".into(),
        f64::NEG_INFINITY => "-Infinity".into(),
        _ if datatype.is_float() || !is_in_digits => number.to_string().into(),
        // A whole number such as `+7` or `007` must not pass through a float, which rounds above 2^53.
        _ => text.trim_end_matches('.').parse::<i128>().ok()?.to_string().into(),
    })
}

fn overflows(number: f64, datatype: DataType) -> bool {
    match datatype {
        DataType::F16 => half::f16::from_f64(number).is_infinite(),
        DataType::F64 => number.is_infinite(),
        _ => (number as f32).is_infinite(),
    }
}
