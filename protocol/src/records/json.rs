//! The four forms of a table in JSON.

use super::{
    cell::Column,
    schema::{Inputs, Schema},
    table::{Table, check_count, fit_rows},
};
use crate::{
    budget::Budget,
    error::{Error, Result, invalid},
    json::Reader,
    tfs::rest::Form,
};

const FORMS: [&str; 4] = ["dataframe_records", "dataframe_split", "instances", "inputs"];

pub(super) fn decode(body: &[u8], schema: Schema<'_>, limit: usize) -> Result<(Inputs, Form)> {
    let one_form = || invalid(format_args!("the body must be an object with exactly one of {FORMS:?}"));
    let (mut reader, mut decoded) = (Reader::new(body), None);
    if reader.peek() == Some(b'[') {
        return Err(one_form());
    }
    reader.fields(|reader, key| {
        let inputs = match key {
            "params" => return reader.object(|_, name| Err(unknown_field(&format!("params.{name}")))),
            _ if !FORMS.contains(&key) => return Err(unknown_field(key)),
            _ if decoded.is_some() => return Err(one_form()),
            "dataframe_split" => split(reader, schema, limit)?,
            "inputs" if reader.peek() == Some(b'{') => by_column(reader, schema, limit)?,
            _ => rows(reader, schema, limit)?,
        };
        decoded = Some((inputs, if key == "inputs" { Form::Columnar } else { Form::Row }));
        Ok(())
    })?;
    reader.end()?;
    decoded.ok_or_else(one_form)
}

fn unknown_field(key: &str) -> Error {
    invalid(format_args!(
        "the model takes no `{key:.60}`, and ignoring it might change the result; send only one of {FORMS:?}"
    ))
}

/// The first item of the list that comes next.
fn first_row<'a>(reader: &Reader<'a>) -> Result<Reader<'a>> {
    let mut ahead = reader.clone();
    if !ahead.eat(b"[") {
        return Err(ahead.unexpected("a list of rows"));
    }
    if ahead.peek() == Some(b']') { Err(invalid("there are no rows; send at least one")) } else { Ok(ahead) }
}

/// The keys of the object that comes next.
fn keys(mut reader: Reader<'_>) -> Result<Vec<String>> {
    let mut keys = Vec::new();
    reader.object(|reader, key| {
        keys.push(key.to_owned());
        check_count(keys.len()).and_then(|()| reader.skip())
    })?;
    Ok(keys)
}

/// A list of records, or of the only input's rows.
fn rows(reader: &mut Reader<'_>, schema: Schema<'_>, limit: usize) -> Result<Inputs> {
    let mut first = first_row(reader)?;
    if first.peek() == Some(b'{') {
        return records(reader, Table::named(schema, &keys(first)?, limit)?.0, schema);
    }
    if first.peek() == Some(b'[') && schema.width().is_some_and(|width| check_count(width).is_ok()) {
        return lists(reader, None, schema, limit);
    }
    let spec = schema.only_input()?;
    let (mut column, mut budget) = (Column::new(spec.name.clone(), spec.datatype), Budget::new(limit));
    reader.array(|reader| column.read_json(reader, &mut budget))?;
    Ok(vec![(spec.name.clone(), fit_rows(spec, column.into_tensor()?)?)])
}

fn records(reader: &mut Reader<'_>, mut table: Table<'_>, schema: Schema<'_>) -> Result<Inputs> {
    let (places, mut row) = (table.places(), 0);
    let required = table.columns.len() - (schema.inputs.len() - schema.required);
    reader.array(|reader| {
        if reader.peek() != Some(b'{') {
            return Err(invalid(format_args!("row {row}: {}", reader.unexpected("an object, like row 0"))));
        }
        reader.object(|reader, name| match places.get(name).map(|&at| &mut table.columns[at]) {
            None => reader.skip(),
            Some(column) if column.rows() == row => column.read_json(reader, &mut table.budget),
            Some(column) if column.rows() > row => {
                Err(invalid(format_args!("row {row} has the column `{name}` more than once")))
            }
            Some(_) => Err(invalid(format_args!("row {row} has the column `{name}`, which row 0 lacks"))),
        })?;
        let is_missing = |(at, it): &(usize, &Column)| it.rows() == row && (*at < required || row > 0);
        if let Some((_, column)) = table.columns.iter().enumerate().find(is_missing) {
            return Err(invalid(format_args!("row {row} is missing the column `{}`", column.name)));
        }
        row += 1;
        Ok(())
    })?;
    table.finish()
}

/// An object with `data` and perhaps `columns`, which may come in either order.
fn split(reader: &mut Reader<'_>, schema: Schema<'_>, limit: usize) -> Result<Inputs> {
    let (mut header, mut data) = (None, None);
    reader.fields(|reader, key| match key {
        "columns" if header.is_none() => names(reader).map(|names| header = Some(names)),
        "data" if data.is_none() => {
            data = Some(reader.clone());
            reader.skip()
        }
        "index" => reader.skip(),
        _ => Err(invalid(format_args!(
            "`dataframe_split` has `{key:.60}`, but takes only one each of `columns`, `data` and `index`"
        ))),
    })?;
    let mut data = data.ok_or_else(|| invalid("`dataframe_split` has no `data`"))?;
    lists(&mut data, header.as_deref(), schema, limit)
}

/// Those that pandas made up are numbers.
fn names(reader: &mut Reader<'_>) -> Result<Vec<String>> {
    let mut names = Vec::new();
    reader.array(|reader| {
        names.push(match reader.peek() {
            Some(b'"') => reader.string()?.into_owned(),
            _ => reader.integer::<i64>("a column's name")?.to_string(),
        });
        check_count(names.len())
    })?;
    Ok(names)
}

/// A list of rows, each of which is a list of cells.
fn lists(
    reader: &mut Reader<'_>,
    header: Option<&[String]>,
    schema: Schema<'_>,
    limit: usize,
) -> Result<Inputs> {
    let mut first = first_row(reader)?;
    let (mut table, places) = match header {
        Some(header) => Table::named(schema, header, limit)?,
        None => {
            let mut count = 0;
            first.array(|reader| reader.skip().map(|()| count += 1))?;
            Table::unnamed(schema, count, limit)?
        }
    };
    let mut row = 0;
    reader.array(|reader| {
        let mut cells = 0;
        reader.array(|reader| {
            cells += 1;
            match places.get(cells - 1) {
                Some(&Some(at)) => table.columns[at].read_json(reader, &mut table.budget),
                _ => reader.skip(),
            }
        })?;
        if cells != places.len() {
            let columns = places.len();
            return Err(invalid(format_args!(
                "row {row} has {cells} values, but there are {columns} columns"
            )));
        }
        row += 1;
        Ok(())
    })?;
    table.finish()
}

/// An object with a list of values, or one value, for each column.
fn by_column(reader: &mut Reader<'_>, schema: Schema<'_>, limit: usize) -> Result<Inputs> {
    let (mut table, places) = Table::named(schema, &keys(reader.clone())?, limit)?;
    let mut places = places.into_iter();
    reader.object(|reader, _| {
        let Some(at) = places.next().flatten() else { return reader.skip() };
        let mut read = |reader: &mut Reader<'_>| table.columns[at].read_json(reader, &mut table.budget);
        if reader.peek() == Some(b'[') { reader.array(read) } else { read(reader) }
    })?;
    table.finish()
}
