//! Matches a table's columns to a model's inputs, and makes the tensors.

use std::collections::{HashMap, HashSet};

use jitney_tensor::{DataType, Dim, Tensor, TensorSpec, push_string};

use super::{
    cell::Column,
    schema::{Inputs, Schema, list},
};
use crate::{
    budget::Budget,
    error::{Error, Result, invalid},
};

const MAX_COLUMNS: usize = 1 << 16;

/// The columns that a model reads.
pub(super) struct Table<'a> {
    schema: Schema<'a>,
    /// The required ones, and then one for each optional input.
    pub columns: Vec<Column>,
    /// Whether the required columns together make the only input. Otherwise each is an input.
    is_joined: bool,
    pub budget: Budget,
}

impl<'a> Table<'a> {
    /// For columns that have these names. Also gives the place among its own of each one that the model reads.
    pub fn named(schema: Schema<'a>, header: &[String], limit: usize) -> Result<(Self, Vec<Option<usize>>)> {
        let given: HashSet<_> = header.iter().collect();
        let inputs = Vec::from_iter(schema.inputs[..schema.required].iter().map(|spec| spec.name.clone()));
        let has_all = |names: &[String]| names.iter().all(|name| given.contains(name));
        let (wanted, is_joined) = match schema.columns {
            columns @ [_, ..] if has_all(columns) => (columns.to_vec(), true),
            _ if has_all(&inputs) && !schema.columns.iter().any(|name| given.contains(name)) => {
                (inputs, false)
            }
            _ if schema.required == 1 && are_positions(header) => {
                let count = header.iter().filter(|name| !name.is_empty()).count();
                check_width(schema, count)?;
                (positions(count), true)
            }
            [] if schema.width().is_some_and(|width| width > 1) => return Err(unknown_order(schema, header)),
            [] => return Err(missing(&inputs, &given, header)),
            columns => return Err(missing(columns, &given, header)),
        };

        let table = Self::new(schema, wanted, is_joined, limit);
        let places = table.places();
        let mut seen = HashSet::new();
        let place = |name: &String| match places.get(name) {
            Some(at) if !seen.insert(at) => {
                Err(invalid(format_args!("the column `{name}` is given more than once")))
            }
            found => Ok(found.copied()),
        };
        let places = header.iter().map(place).collect::<Result<_>>()?;
        Ok((table, places))
    }

    /// For this many columns that have no names.
    pub fn unnamed(schema: Schema<'a>, count: usize, limit: usize) -> Result<(Self, Vec<Option<usize>>)> {
        schema.only_input()?;
        check_count(count)?;
        check_width(schema, count)?;
        Ok((Self::new(schema, positions(count), true, limit), (0..count).map(Some).collect()))
    }

    fn new(schema: Schema<'a>, required: Vec<String>, is_joined: bool, limit: usize) -> Self {
        let datatype = |at: usize| schema.inputs[if is_joined { 0 } else { at }].datatype;
        let required = required.into_iter().enumerate().map(|(at, name)| Column::new(name, datatype(at)));
        let optional =
            schema.inputs[schema.required..].iter().map(|spec| Column::new(spec.name.clone(), spec.datatype));
        Self { schema, columns: required.chain(optional).collect(), is_joined, budget: Budget::new(limit) }
    }

    /// Where each of its columns is, by name.
    pub fn places(&self) -> HashMap<String, usize> {
        self.columns.iter().enumerate().map(|(at, column)| (column.name.clone(), at)).collect()
    }

    pub fn finish(mut self) -> Result<Inputs> {
        let Schema { inputs, required, .. } = self.schema;
        let optional = self.columns.split_off(self.columns.len() - (inputs.len() - required));
        if let Some(empty) = self.columns.iter().find(|column| column.rows() == 0) {
            return Err(invalid(format_args!("the column `{}` has no rows; send at least one", empty.name)));
        }
        let mut tensors = match self.is_joined && self.columns.len() > 1 {
            true => vec![Some(join(self.columns)?)],
            false => self.columns.into_iter().map(|it| it.into_tensor().map(Some)).collect::<Result<_>>()?,
        };
        for column in optional {
            tensors.push((column.rows() > 0).then(|| column.into_tensor()).transpose()?);
        }
        let given = inputs.iter().zip(tensors).filter_map(|(spec, tensor)| Some((spec, tensor?)));
        given.map(|(spec, tensor)| Ok((spec.name.clone(), fit_rows(spec, tensor)?))).collect()
    }
}

/// Gives each row the input's shape, if it is flat and has just that many values. A table has no other way to say it.
pub(super) fn fit_rows(spec: &TensorSpec, tensor: Tensor) -> Result<Tensor> {
    let shape = match (spec.shape.as_deref(), tensor.shape()) {
        (Some([]), _) => Vec::new(),
        (Some([_, dims @ ..]), [rows] | [rows, _]) if dims.len() + 1 != tensor.shape().len() => {
            let length = |dim: &Dim| if let Dim::Fixed(length) = dim { *length } else { 0 };
            [*rows].into_iter().chain(dims.iter().map(length)).collect()
        }
        _ => return Ok(tensor),
    };
    // Where a length is free or the counts differ, the check against the signature explains it.
    Ok(tensor.clone().reshape(&shape).unwrap_or(tensor))
}

/// Lays columns of single values side by side.
fn join(columns: Vec<Column>) -> Result<Tensor> {
    let (rows, width) = (columns[0].rows(), columns.len());
    let flat = |column: Column| {
        let name = column.name.clone();
        let tensor = column.into_tensor()?;
        let problem = || format!("the column `{name}` must have one value in each of {rows} rows");
        (tensor.shape() == [rows]).then_some(tensor).ok_or_else(|| invalid(problem()))
    };
    let columns: Vec<_> = columns.into_iter().map(flat).collect::<Result<_>>()?;
    let datatype = columns[0].datatype();

    let mut bytes = Vec::with_capacity(columns.iter().map(|column| column.bytes().len()).sum());
    if datatype == DataType::String {
        let mut columns = columns.iter().map(Tensor::strings).collect::<std::result::Result<Vec<_>, _>>()?;
        for _ in 0..rows {
            columns.iter_mut().filter_map(Iterator::next).for_each(|cell| push_string(&mut bytes, cell));
        }
    } else {
        let size = datatype.min_size();
        for row in 0..rows {
            columns.iter().for_each(|column| bytes.extend_from_slice(&column.bytes()[row * size..][..size]));
        }
    }
    Ok(Tensor::from_bytes(datatype, &[rows, width], bytes.into())?)
}

/// Refuses a table of more columns than any model has, before they are all kept.
pub(super) fn check_count(columns: usize) -> Result<()> {
    match columns {
        1..=MAX_COLUMNS => Ok(()),
        _ => Err(invalid(format_args!("a table must have from 1 to {MAX_COLUMNS} columns"))),
    }
}

/// One column may hold each row as a list.
fn check_width(schema: Schema<'_>, count: usize) -> Result<()> {
    let named = (!schema.columns.is_empty()).then_some(schema.columns.len());
    match schema.width().or(named) {
        Some(width) if count != width && count != 1 => Err(invalid(format_args!(
            "the rows have {count} values with no column names, but the model takes {width}"
        ))),
        _ => Ok(()),
    }
}

/// The names that pandas gives to columns that have none.
fn positions(count: usize) -> Vec<String> {
    (0..count).map(|position| position.to_string()).collect()
}

/// Whether these are [`positions`] in any order, perhaps beside the nameless index that pandas writes.
pub(super) fn are_positions(header: &[String]) -> bool {
    let names: HashSet<_> = header.iter().filter(|name| !name.is_empty()).collect();
    !names.is_empty() && positions(names.len()).iter().all(|position| names.contains(position))
}

fn missing(wanted: &[String], given: &HashSet<&String>, header: &[String]) -> Error {
    let missing = Vec::from_iter(wanted.iter().filter(|name| !given.contains(name)));
    let noun = if missing.len() == 1 { "column" } else { "columns" };
    invalid(format_args!("missing {noun} {}; the request has {}", list(missing), list(header)))
}

fn unknown_order(schema: Schema<'_>, header: &[String]) -> Error {
    invalid(format_args!(
        "the model takes one input, {}, and does not say which column goes where in it; name its columns in order \
         with the `columns` setting, or send each row as a list; the request has {}",
        schema.inputs[0],
        list(header)
    ))
}
