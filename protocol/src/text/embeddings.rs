//! `POST /v1/embeddings`, in both directions.

use base64::{Engine, engine::general_purpose::STANDARD};
use jitney_tensor::Tensor;
use serde::Deserialize;
use serde_json::json;

use super::{
    fields::{Options, choice, embedding_inputs, missing, within},
    request::{Answer, Request, Texts, write_vector},
};
use crate::{
    error::{Result, invalid},
    json::{Reader, write_list, write_string},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Format {
    Float,
    /// Of little-endian floats.
    Base64,
}

impl Format {
    pub const NAMES: [(&str, Self); 2] = [("float", Self::Float), ("base64", Self::Base64)];

    pub fn write(self, out: &mut Vec<u8>, vector: &[f32]) -> Result<()> {
        match self {
            Self::Float => write_vector(out, vector)?,
            Self::Base64 => write_string(out, &STANDARD.encode(bytemuck::cast_slice(vector))),
        }
        Ok(())
    }
}

pub fn decode_request(body: &[u8], max_texts: usize) -> Result<Request> {
    let (mut reader, mut options) = (Reader::new(body), Options::default());
    let (mut inputs, mut format) = (None, Format::Float);
    reader.fields(|reader, key| {
        let read = match key {
            "input" => return embedding_inputs(reader, key, max_texts).map(|all| inputs = Some(all)),
            "encoding_format" => choice(reader, Format::NAMES).map(|chosen| format = chosen),
            _ => options.read_for_vectors(reader, key),
        };
        read.map_err(|error| within(key, error))
    })?;
    reader.end()?;
    let texts =
        Texts::new(inputs.ok_or_else(|| missing("input"))?, options, |index| format!("input[{index}]"));
    Ok(texts.answered_by(move |answer| encode_response(answer, format)))
}

fn encode_response(Answer { model, rows, width, tokens, .. }: Answer<'_>, format: Format) -> Result<Vec<u8>> {
    let values = rows.values::<f32>()?;
    let mut out = Vec::with_capacity(256 + values.len() * if format == Format::Base64 { 6 } else { 13 });
    out.extend(br#"{"object":"list","data":"#);
    write_list(&mut out, b"[]", values.chunks(width).enumerate(), |out, (index, vector)| {
        out.extend(format!(r#"{{"object":"embedding","index":{index},"embedding":"#).bytes());
        format.write(out, vector)?;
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
