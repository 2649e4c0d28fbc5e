//! `POST /v1/embeddings`, in both directions.

use base64::{Engine, engine::general_purpose::STANDARD};
use jitney_tensor::Tensor;
use serde::Deserialize;
use serde_json::json;

use super::fields::{Input, Options, choice, count, list, missing, string, within};
use crate::{
    error::{Result, invalid},
    json::{JsonElement, Reader, write_list, write_string},
};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Request {
    pub model: Option<String>,
    /// At least one, and all of one kind.
    pub input: Vec<Input>,
    pub format: Format,
    pub options: Options,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Format {
    #[default]
    Float,
    /// Of little-endian floats.
    Base64,
}

pub fn decode_request(body: &[u8], max_texts: usize) -> Result<Request> {
    let (mut reader, mut request) = (Reader::new(body), Request::default());
    reader.fields(|reader, key| {
        let read = match key {
            "input" => return input(reader, max_texts).map(|input| request.input = input),
            "model" => string(reader).map(|model| request.model = Some(model)),
            "encoding_format" => choice(reader, [("float", Format::Float), ("base64", Format::Base64)])
                .map(|format| request.format = format),
            "dimensions" => count(reader).map(|count| request.options.dimensions = Some(count)),
            "normalize" => reader.boolean().map(|normalize| request.options.normalize = Some(normalize)),
            _ => request.options.read(reader, key),
        };
        read.map_err(|error| within(key, error))
    })?;
    reader.end()?;
    if request.input.is_empty() { Err(missing("input")) } else { Ok(request) }
}

/// The first item says which of the four forms it has.
fn input(reader: &mut Reader<'_>, most: usize) -> Result<Vec<Input>> {
    let unmixed = |reader: &mut Reader<'_>, start, kind| match reader.peek() == Some(start) {
        true => Ok(()),
        false => Err(reader.unexpected(format_args!("{kind} like the first item"))),
    };
    let mut ahead = reader.clone();
    match (ahead.eat(b"["), ahead.peek()) {
        (false, Some(b'"')) => Ok(vec![Input::Text(string(reader).map_err(|error| within("input", error))?)]),
        (false, _) => Err(within("input", reader.unexpected("a string or a list"))),
        (true, Some(b'"' | b']')) => list(reader, "input", most, |reader| {
            unmixed(reader, b'"', "a string").and_then(|()| string(reader)).map(Input::Text)
        }),
        (true, Some(b'[')) => list(reader, "input", most, |reader| {
            let mut ids = Vec::new();
            unmixed(reader, b'[', "a list of token ids")?;
            reader.array(|reader| reader.integer("a token id").map(|id| ids.push(id)))?;
            Ok(Input::Ids(ids))
        }),
        (true, Some(b'-' | b'0'..=b'9')) => {
            let id = |reader: &mut Reader<'_>| reader.integer("a token id");
            Ok(vec![Input::Ids(list(reader, "input", usize::MAX, id)?)])
        }
        (true, _) => Err(within("input[0]", ahead.unexpected("a string, a token id or a list of them"))),
    }
}

/// `vectors` has a row of `f32` for each input.
pub fn encode_response(model: &str, vectors: &Tensor, tokens: usize, format: Format) -> Result<Vec<u8>> {
    let (values, width) = (vectors.values::<f32>()?, vectors.shape()[1]);
    let mut out = Vec::with_capacity(256 + values.len() * if format == Format::Base64 { 6 } else { 13 });
    out.extend(br#"{"object":"list","data":"#);
    write_list(&mut out, b"[]", values.chunks(width).enumerate(), |out, (index, vector)| {
        out.extend(format!(r#"{{"object":"embedding","index":{index},"embedding":"#).bytes());
        match format {
            Format::Base64 => write_string(out, &STANDARD.encode(bytemuck::cast_slice(vector))),
            Format::Float => write_list(out, b"[]", vector, |out, value| {
                value.write(out);
                Ok(())
            })?,
        }
        out.push(b'}');
        Ok(())
    })?;
    out.extend(br#","model":"#);
    write_string(&mut out, model);
    out.extend(format!(r#","usage":{{"prompt_tokens":{tokens},"total_tokens":{tokens}}}}}"#).bytes());
    Ok(out)
}

/// It asks for base64, as OpenAI's own client does.
pub fn encode_request(model: &str, texts: &Tensor) -> Result<Vec<u8>> {
    let texts: Vec<_> = texts.strings()?.map(String::from_utf8_lossy).collect();
    Ok(json!({ "model": model, "input": texts, "encoding_format": "base64" }).to_string().into())
}

/// A row for each input, in order.
pub fn decode_response(body: &[u8]) -> Result<Tensor> {
    #[derive(Deserialize)]
    struct Response {
        data: Vec<Item>,
    }
    #[derive(Deserialize)]
    struct Item {
        index: usize,
        embedding: Vector,
    }
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Vector {
        Base64(String),
        Floats(Vec<f32>),
    }

    let Response { mut data } = serde_json::from_slice(body).map_err(invalid)?;
    data.sort_by_key(|item| item.index);
    let floats = |item: Item| match item.embedding {
        Vector::Floats(floats) => Ok(floats),
        Vector::Base64(text) => {
            let bytes = STANDARD.decode(text).map_err(invalid)?;
            Ok(bytes.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect())
        }
    };
    let vectors: Vec<Vec<f32>> = data.into_iter().map(floats).collect::<Result<_>>()?;
    Ok(Tensor::new(&[vectors.len(), vectors.first().map_or(0, Vec::len)], vectors.concat())?)
}
