//! Reads the fields that the text APIs share, with errors that name the field.

use std::num::NonZeroUsize;

use crate::{
    error::{Error, Result, invalid},
    json::Reader,
    labels::{Activation, Scoring},
};

/// Fields that clients send and that cannot change a result. Any other unknown field might, so it is refused.
const HARMLESS: [&str; 9] =
    ["user", "metadata", "id", "request_id", "tags", "store", "timeout", "keep_alive", "safety_identifier"];

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Input {
    Text(String),
    Pair(String, String),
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
    /// The most tokens that are kept of each text that is ranked.
    pub max_text_tokens: Option<usize>,
    /// Whether the answer is each token's vector, with no pooling.
    pub per_token: bool,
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
    /// An input type that the API demands of every request, so a model need have no prompt for it.
    Purpose(&'static str),
}

impl Input {
    pub fn size(&self) -> usize {
        match self {
            Self::Text(text) => text.len(),
            Self::Pair(first, second) => first.len() + second.len(),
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
            _ => read_common(reader, key)?,
        }
        Ok(())
    }

    /// As [`read`](Self::read), for a route that gives one vector for each text.
    pub(super) fn read_for_vectors(&mut self, reader: &mut Reader<'_>, key: &str) -> Result<()> {
        match key {
            "dimensions" => count(reader).map(|count| self.dimensions = Some(count)),
            "normalize" => reader.boolean().map(|normalize| self.normalize = Some(normalize)),
            _ => self.read(reader, key),
        }
    }
}

/// Reads a field that any task's request may have, and refuses any other.
pub(crate) fn read_common(reader: &mut Reader<'_>, key: &str) -> Result<()> {
    match key {
        // The envelope has chosen the model already.
        "model" => reader.string().map(drop),
        // Hugging Face's older clients send these two, which concern only its hosted service.
        "options" => reader.fields(|reader, key| match key {
            "wait_for_model" | "use_cache" => reader.skip(),
            _ => Err(within(key, unknown_field())),
        }),
        _ if HARMLESS.contains(&key) => reader.skip(),
        _ => Err(unknown_field()),
    }
}

/// `None` if the field is not about a classifier's scores.
pub(crate) fn read_scoring(scoring: &mut Scoring, reader: &mut Reader<'_>, key: &str) -> Option<Result<()>> {
    let activation = match key {
        "top_k" => return Some(count(reader).map(|count| scoring.top_k = Some(count))),
        "function_to_apply" => choice(reader, Activation::NAMES).map(Some),
        "raw_scores" => reader.boolean().map(|raw| raw.then_some(Activation::None)),
        _ => return None,
    };
    Some(activation.and_then(|new| match (scoring.activation, new) {
        (Some(old), Some(new)) if old != new => Err(invalid("`raw_scores` and `function_to_apply` disagree")),
        (old, new) => {
            scoring.activation = new.or(old);
            Ok(())
        }
    }))
}

/// Reads a text, token ids, or a list of either. The first item says which of the four forms it has.
pub(super) fn embedding_inputs(reader: &mut Reader<'_>, key: &str, most: usize) -> Result<Vec<Input>> {
    let unmixed = |reader: &mut Reader<'_>, start, kind| match reader.peek() == Some(start) {
        true => Ok(()),
        false => Err(reader.unexpected(format_args!("{kind} like the first item"))),
    };
    let mut ahead = reader.clone();
    match (ahead.eat(b"["), ahead.peek()) {
        (false, Some(b'"')) => Ok(vec![Input::Text(string(reader).map_err(|error| within(key, error))?)]),
        (false, _) => Err(within(key, reader.unexpected("a string or a list"))),
        (true, Some(b'"' | b']')) => list(reader, key, most, |reader| {
            unmixed(reader, b'"', "a string").and_then(|()| string(reader)).map(Input::Text)
        }),
        (true, Some(b'[')) => list(reader, key, most, |reader| {
            let mut ids = Vec::new();
            unmixed(reader, b'[', "a list of token ids")?;
            reader.array(|reader| reader.integer("a token id").map(|id| ids.push(id)))?;
            Ok(Input::Ids(ids))
        }),
        (true, Some(b'-' | b'0'..=b'9')) => {
            let id = |reader: &mut Reader<'_>| reader.integer("a token id");
            Ok(vec![Input::Ids(list(reader, key, usize::MAX, id)?)])
        }
        (true, _) => {
            Err(within(&format!("{key}[0]"), ahead.unexpected("a string, a token id or a list of them")))
        }
    }
}

/// Reads the object in which Hugging Face's clients put their options.
pub(crate) fn parameters(
    reader: &mut Reader<'_>,
    mut option: impl FnMut(&mut Reader<'_>, &str) -> Result<()>,
) -> Result<()> {
    let read = reader.fields(|reader, key| option(reader, key).map_err(|error| within(key, error)));
    read.map_err(|error| within("parameters", error))
}

pub(crate) fn unknown_field() -> Error {
    invalid("this route has no such field, and ignoring it might change the result; leave it out")
}

/// Reads the list under `key`, which must have from 1 to `most` items.
pub(crate) fn list<T>(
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
                "`{key}[{index}]` is past the limit of {most} items; send fewer at a time or raise `max_texts`"
            )));
        }
        items.push(item(reader).map_err(|error| within(&format!("{key}[{index}]"), error))?);
        Ok(())
    })?;
    if items.is_empty() {
        return Err(invalid(format_args!("`{key}` is an empty list; send at least one item")));
    }
    Ok(items)
}

pub(crate) fn within(place: &str, error: Error) -> Error {
    invalid(format_args!("`{place:.100}`: {error}"))
}

pub(crate) fn missing(key: &str) -> Error {
    invalid(format_args!("the request has no `{key}`"))
}

pub(crate) fn string(reader: &mut Reader<'_>) -> Result<String> {
    reader.string().map(Into::into)
}

pub(crate) fn count(reader: &mut Reader<'_>) -> Result<usize> {
    let count = NonZeroUsize::new(reader.integer("a whole number above 0")?);
    count.map(Into::into).ok_or_else(|| invalid("it must be above 0"))
}

/// Reads one of these words, in any letter case.
pub(crate) fn choice<T, const N: usize>(reader: &mut Reader<'_>, choices: [(&str, T); N]) -> Result<T> {
    let (given, words) = (reader.string()?, choices.each_ref().map(|(word, _)| *word));
    let chosen = choices.into_iter().find(|(word, _)| given.eq_ignore_ascii_case(word));
    let unknown =
        || invalid(format_args!(r#"expected "{}", but found "{given:.40}""#, words.join(r#"" or ""#)));
    chosen.map(|(_, value)| value).ok_or_else(unknown)
}
