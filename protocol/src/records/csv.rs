//! A table in CSV, as pandas writes it or, with no header, as SageMaker's clients do.

use std::{
    collections::HashMap,
    io::{Chain, Read, Take},
};

use csv::{ByteRecord, Reader, ReaderBuilder};
use jitney_tensor::DataType;

use super::{
    cell::is_a_value,
    schema::{Inputs, Schema},
    table::{Table, are_positions, check_count},
};
use crate::error::{Error, Result, invalid};

/// A last line of our own. The parser takes a quote that is never closed to the end of the text, and this with it.
const END: &[u8] = b"\n\0";

/// The parser keeps up to this many bytes for each comma in a line.
const BYTES_PER_CELL: usize = 16;
/// A line may have this many bytes, however low the limit on a request.
const ALWAYS_ALLOWED: usize = 64 << 10;

/// `header` is that parameter of the `Content-Type`, which RFC 4180 defines.
pub(super) fn decode(body: &[u8], header: Option<&str>, schema: Schema<'_>, limit: usize) -> Result<Inputs> {
    if body.starts_with(&[0xff, 0xfe]) || body.starts_with(&[0xfe, 0xff]) {
        return Err(invalid("the CSV is in UTF-16; save it as UTF-8"));
    }
    let mut lines = Lines::new(body, (limit / BYTES_PER_CELL).max(ALWAYS_ALLOWED));
    if !lines.advance()? {
        return Err(invalid("the CSV is empty"));
    }
    let names = spell_as_the_model_does(&lines.record, schema)?;
    let has_header = match header {
        Some("present") => true,
        Some("absent") => false,
        Some(other) => return Err(invalid(format_args!("`header={other:.40}` must be present or absent"))),
        None => is_a_header(&names, schema)?,
    };
    let matched = match has_header {
        true => Table::named(schema, &names, limit),
        false => Table::unnamed(schema, names.len(), limit),
    };
    let (mut table, places) = matched.map_err(|error| match &names[..] {
        [only] if only.contains([';', '\t', '|']) => invalid("the CSV must have commas between its columns"),
        _ => error,
    })?;

    let (mut has_row, mut row) = (!has_header || lines.advance()?, 0);
    while has_row {
        let (cells, columns) = (lines.record.len(), places.len());
        if cells != columns {
            return Err(lines.locate(invalid(format_args!(
                "row {row} has {cells} values, but there are {columns} columns"
            ))));
        }
        // Skipping it would shift the later answers, and scoring it would answer for a spreadsheet's leftovers.
        if cells > 1 && lines.record.as_slice().trim_ascii().is_empty() {
            return Err(lines.locate(invalid(format_args!("row {row} has only commas; remove it"))));
        }
        for (cell, at) in lines.record.iter().zip(&places).filter_map(|(cell, at)| Some((cell, (*at)?))) {
            table.columns[at].read_text(cell, &mut table.budget).map_err(|error| lines.locate(error))?;
        }
        (has_row, row) = (lines.advance()?, row + 1);
    }
    table.finish()
}

/// Spaces around a name do not count. Nor does its letter case, unless that tells two of the model's names apart.
fn spell_as_the_model_does(record: &ByteRecord, schema: Schema<'_>) -> Result<Vec<String>> {
    let mut by_lowercase = HashMap::new();
    for name in schema.names() {
        by_lowercase.entry(name.to_lowercase()).and_modify(|only| *only = None).or_insert(Some(name));
    }
    check_count(record.len())?;
    let mut names = Vec::from_iter(record.iter().map(|name| String::from_utf8_lossy(name).trim().to_owned()));
    for name in &names {
        // A column that is spelled exactly wins over one that differs in case.
        by_lowercase.entry(name.to_lowercase()).and_modify(|own| *own = own.filter(|own| *own != name));
    }
    for name in &mut names {
        if let Some(Some(own)) = by_lowercase.get(&name.to_lowercase()) {
            name.clone_from(own);
        }
    }
    Ok(names)
}

/// A first line of numbers is data, for a model that takes one input of numbers.
fn is_a_header(first: &[String], schema: Schema<'_>) -> Result<bool> {
    let takes_numbers = schema.only_input().is_ok_and(|only| only.datatype != DataType::String);
    if !takes_numbers || !first.iter().all(|cell| is_a_value(cell)) {
        return Ok(true);
    }
    if schema.names().any(|name| first.contains(name)) || are_positions(first) {
        return Err(invalid(
            "the CSV's first line could be a header or a row; say which, with `Content-Type: text/csv; header=present` \
             or `header=absent`",
        ));
    }
    Ok(false)
}

/// The records that are not blank.
struct Lines<'a> {
    body: &'a [u8],
    reader: Reader<Take<Chain<&'a [u8], &'a [u8]>>>,
    /// The most bytes that are read for one record.
    longest: usize,
    record: ByteRecord,
}

impl<'a> Lines<'a> {
    fn new(body: &'a [u8], longest: usize) -> Self {
        let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
        let mut reader = ReaderBuilder::new().flexible(true).from_reader(body.chain(END).take(0));
        // The first line is then a record like any other, and the parser keeps no copies of it.
        reader.set_byte_headers(ByteRecord::new());
        Self { body, reader, longest, record: ByteRecord::new() }
    }

    /// Reads the next one, and says whether there was one.
    fn advance(&mut self) -> Result<bool> {
        loop {
            let start = self.reader.position().byte() as usize;
            self.reader.get_mut().set_limit(self.longest as u64 + 1);
            self.reader.read_byte_record(&mut self.record).map_err(invalid)?;
            let (text, end) = (self.record.as_slice(), self.reader.position().byte() as usize);
            if end - start > self.longest {
                return Err(self.locate(invalid(format_args!(
                    "it is longer than {} bytes, or has a quote that is never closed; raise `max_request_size` for a \
                     longer line",
                    self.longest
                ))));
            }
            if end == self.body.len() + END.len() {
                let unclosed = || self.locate(invalid("a quote is never closed"));
                return if text == &END[1..] { Ok(false) } else { Err(unclosed()) };
            }
            // Spaces in quotes are a row's value.
            if !self.body[start..end.min(self.body.len())].trim_ascii().is_empty() {
                return Ok(true);
            }
        }
    }

    /// Adds the record's line. The parser's own count is that of the blank lines before it.
    fn locate(&self, error: Error) -> Error {
        let Error::Invalid(problem) = error else { return error };
        let after_previous = self.record.position().map_or(0, |position| position.byte() as usize);
        let rest = self.body.get(after_previous..).unwrap_or_default();
        let before = &self.body[..self.body.len() - rest.trim_ascii_start().len()];
        let count = |end| before.iter().filter(|&&byte| byte == end).count();
        invalid(format_args!("line {}: {problem}", 1 + count(b'\n').max(count(b'\r'))))
    }
}
