//! Reads the fields that the text APIs share, with errors that name the field.

use std::num::NonZeroUsize;

use crate::{
    error::{Error, Result, invalid},
    json::Reader,
};

/// Fields that clients send and that cannot change a result. Any other unknown field might, so it is refused.
const HARMLESS: [&str; 9] =
    ["user", "metadata", "id", "request_id", "tags", "store", "timeout", "keep_alive", "safety_identifier"];

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Input {
    Text(String),
    /// In the model's own vocabulary.
    Ids(Vec<u32>),
}

/// What a request may choose. `None` leaves it to the model.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Options {
    pub truncate: Option<bool>,
    pub side: Option<Side>,
    pub prompt: Option<Prompt>,
    pub dimensions: Option<usize>,
    pub normalize: Option<bool>,
}

/// The end that an over-long text loses.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Left,
    Right,
}

/// How a request chooses one of the model's prompts.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Prompt {
    Name(String),
    /// Such as `query` or `search_document`.
    InputType(String),
}

impl Input {
    pub fn size(&self) -> usize {
        match self {
            Self::Text(text) => text.len(),
            Self::Ids(ids) => size_of_val(&ids[..]),
        }
    }
}

impl Options {
    /// Reads a field that is not one route's own.
    pub(super) fn read(&mut self, reader: &mut Reader<'_>, key: &str) -> Result<()> {
        match key {
            "truncate" if reader.peek() == Some(b'"') => {
                let sides = [("none", None), ("start", Some(Side::Left)), ("end", Some(Side::Right))];
                let side = choice(reader, sides)?;
                (self.truncate, self.side) = (Some(side.is_some()), side.or(self.side));
            }
            "truncate" => self.truncate = Some(reader.boolean()?),
            "truncation_direction" => {
                self.side = Some(choice(reader, [("left", Side::Left), ("right", Side::Right)])?)
            }
            "prompt_name" | "input_type" if self.prompt.is_some() => {
                return Err(invalid("send only one of `prompt_name` and `input_type`"));
            }
            "prompt_name" => self.prompt = Some(Prompt::Name(string(reader)?)),
            "input_type" => self.prompt = Some(Prompt::InputType(string(reader)?)),
            _ if HARMLESS.contains(&key) => reader.skip()?,
            _ => {
                return Err(invalid(
                    "this route has no such field, and ignoring it might change the result; leave it out",
                ));
            }
        }
        Ok(())
    }
}

/// Reads the list under `key`, which must have from 1 to `most` items.
pub(super) fn list<T>(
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

pub(super) fn within(place: &str, error: Error) -> Error {
    invalid(format_args!("`{place:.100}`: {error}"))
}

pub(super) fn missing(key: &str) -> Error {
    invalid(format_args!("the request has no `{key}`"))
}

pub(super) fn string(reader: &mut Reader<'_>) -> Result<String> {
    reader.string().map(Into::into)
}

pub(super) fn count(reader: &mut Reader<'_>) -> Result<usize> {
    let count = NonZeroUsize::new(reader.integer("a whole number above 0")?);
    count.map(Into::into).ok_or_else(|| invalid("it must be above 0"))
}

/// Reads one of these words, in any letter case.
pub(super) fn choice<T, const N: usize>(reader: &mut Reader<'_>, choices: [(&str, T); N]) -> Result<T> {
    let (given, words) = (reader.string()?, choices.each_ref().map(|(word, _)| *word));
    let chosen = choices.into_iter().find(|(word, _)| given.eq_ignore_ascii_case(word));
    let unknown =
        || invalid(format_args!(r#"expected "{}", but found "{given:.40}""#, words.join(r#"" or ""#)));
    chosen.map(|(_, value)| value).ok_or_else(unknown)
}
