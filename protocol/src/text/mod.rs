//! The APIs that take text: OpenAI's embeddings, and the reranking of text-embeddings-inference.

pub mod embeddings;
pub mod rerank;

use crate::{
    error::{Error, Result, invalid},
    json::Reader,
};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Input {
    Text(String),
    /// In the model's own vocabulary.
    Ids(Vec<u32>),
}

/// The end that an over-long text loses.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Left,
    Right,
}

impl Input {
    pub fn size(&self) -> usize {
        match self {
            Self::Text(text) => text.len(),
            Self::Ids(ids) => size_of_val(&ids[..]),
        }
    }
}

/// Reads the list under `key`, which must have from 1 to `most` items.
fn list<T>(
    reader: &mut Reader<'_>,
    key: &str,
    most: usize,
    mut item: impl FnMut(&mut Reader<'_>) -> Result<T>,
) -> Result<Vec<T>> {
    if reader.peek() != Some(b'[') {
        return Err(within(key, reader.unexpected("a list")));
    }
    let mut items = Vec::new();
    reader.array(|reader| {
        let index = items.len();
        if index == most {
            return Err(invalid(format_args!(
                "`{key}[{index}]` is past the limit of {most} texts; send fewer at a time or raise `max_texts`"
            )));
        }
        items.push(item(reader).map_err(|error| within(&format!("{key}[{index}]"), error))?);
        Ok(())
    })?;
    if items.is_empty() {
        return Err(invalid(format_args!("`{key}` is an empty list; send at least one text")));
    }
    Ok(items)
}

fn within(place: &str, error: Error) -> Error {
    invalid(format_args!("`{place}`: {error}"))
}

fn missing(key: &str) -> Error {
    invalid(format_args!("the request has no `{key}`"))
}

fn string(reader: &mut Reader<'_>) -> Result<String> {
    reader.string().map(Into::into)
}

/// Reads one of two words, in any letter case.
fn choice<T>(reader: &mut Reader<'_>, choices: [(&str, T); 2]) -> Result<T> {
    let (given, [first, second]) = (reader.string()?, [choices[0].0, choices[1].0]);
    let chosen = choices.into_iter().find(|(word, _)| given.eq_ignore_ascii_case(word));
    let unknown = || invalid(format_args!(r#"expected "{first}" or "{second}", but found "{given:.40}""#));
    chosen.map(|(_, value)| value).ok_or_else(unknown)
}
