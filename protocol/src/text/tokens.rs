//! TEI's `/tokenize` and `/decode`.

use serde::Serialize;

use super::fields::{Input, Options, Prompt, embedding_inputs, missing, within};
use crate::{
    error::{Result, invalid},
    json::Reader,
};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TokenizeRequest {
    pub texts: Vec<String>,
    pub add_special_tokens: bool,
    pub prompt: Option<Prompt>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DecodeRequest {
    pub ids: Vec<Vec<u32>>,
    pub skip_special_tokens: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Token {
    pub id: u32,
    pub text: String,
    pub special: bool,
    /// These count bytes. A token that the tokenizer added has neither.
    pub start: Option<usize>,
    pub stop: Option<usize>,
}

pub fn decode_tokenize(body: &[u8], max_texts: usize) -> Result<TokenizeRequest> {
    let (inputs, add_special_tokens, options) = read(body, max_texts, "inputs", "add_special_tokens")?;
    let text = |input| if let Input::Text(text) = input { Some(text) } else { None };
    let texts = inputs.into_iter().map(text).collect::<Option<_>>();
    let texts = texts.ok_or_else(|| invalid("`inputs`: expected a string or a list of strings"))?;
    Ok(TokenizeRequest { texts, add_special_tokens, prompt: options.prompt })
}

pub fn decode_ids(body: &[u8], max_texts: usize) -> Result<DecodeRequest> {
    let (inputs, skip_special_tokens, options) = read(body, max_texts, "ids", "skip_special_tokens")?;
    let ids = |input| if let Input::Ids(ids) = input { Some(ids) } else { None };
    let ids = inputs.into_iter().map(ids).collect::<Option<_>>();
    let ids = ids.ok_or_else(|| invalid("`ids`: expected a list of token ids, or a list of such lists"))?;
    match options.prompt {
        Some(_) => Err(invalid("a prompt cannot be put before token ids")),
        None => Ok(DecodeRequest { ids, skip_special_tokens }),
    }
}

/// Both bodies have a list, and a switch that is on by default.
fn read(body: &[u8], max_texts: usize, list: &str, switch: &str) -> Result<(Vec<Input>, bool, Options)> {
    let (mut reader, mut inputs, mut is_on, mut options) =
        (Reader::new(body), None, true, Options::default());
    reader.fields(|reader, key| {
        let read = match key {
            _ if key == list => {
                return embedding_inputs(reader, key, max_texts).map(|all| inputs = Some(all));
            }
            _ if key == switch => reader.boolean().map(|value| is_on = value),
            _ => options.read(reader, key),
        };
        read.map_err(|error| within(key, error))
    })?;
    reader.end()?;
    if options.truncate == Some(true) {
        return Err(invalid("`truncate`: this route cuts nothing; leave it out"));
    }
    Ok((inputs.ok_or_else(|| missing(list))?, is_on, options))
}

pub fn encode_tokens(tokens: &[Token]) -> String {
    serde_json::to_string(tokens).expect("a token has only numbers and strings")
}
