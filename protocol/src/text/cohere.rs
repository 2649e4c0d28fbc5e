//! Cohere's `/v1/embed` and `/v2/embed`, and what its replies have in common.

use serde_json::json;

use super::{
    embeddings::Format,
    fields::{Input, Options, Prompt, choice, count, list, missing, string, unknown_field, within},
    request::{Answer, Request, Texts},
};
use crate::{
    error::{Result, invalid},
    json::{Reader, write_list, write_string},
};

const PURPOSES: [&str; 4] = ["search_document", "search_query", "classification", "clustering"];

pub fn decode_embed_v1(body: &[u8], max_texts: usize) -> Result<Request> {
    decode_embed(body, max_texts, &[])
}

pub fn decode_embed_v2(body: &[u8], max_texts: usize) -> Result<Request> {
    decode_embed(body, max_texts, &[Format::Float])
}

/// With no formats at all, the vectors are a plain list.
fn decode_embed(body: &[u8], max_texts: usize, default_formats: &[Format]) -> Result<Request> {
    let (mut reader, mut options) = (Reader::new(body), Options::default());
    let (mut texts, mut formats) = (None, Vec::new());
    reader.fields(|reader, key| {
        let read = match key {
            "texts" | "inputs" if texts.is_some() => Err(invalid("send only one of `texts` and `inputs`")),
            "texts" => return list(reader, key, max_texts, string).map(|all| texts = Some(all)),
            "inputs" => return list(reader, key, max_texts, content).map(|all| texts = Some(all)),
            "images" => reader.array(|_| Err(invalid("this route embeds only texts"))),
            "input_type" if options.prompt.is_none() => choice(reader, PURPOSES.map(|name| (name, name)))
                .map(|purpose| options.prompt = Some(Prompt::Purpose(purpose))),
            "embedding_types" => reader.array(|reader| {
                let format = choice(reader, Format::NAMES)?;
                formats.extend((!formats.contains(&format)).then_some(format));
                Ok(())
            }),
            "output_dimension" => count(reader).map(|count| options.dimensions = Some(count)),
            _ => options.read(reader, key),
        };
        read.map_err(|error| within(key, error))
    })?;
    reader.end()?;
    let texts = texts.ok_or_else(|| missing("texts"))?;
    if formats.is_empty() {
        formats = default_formats.into();
    }
    let inputs = texts.iter().cloned().map(Input::Text).collect();
    Ok(Texts::new(inputs, options, |index| format!("texts[{index}]"))
        .answered_by(move |answer| encode_embeddings(&answer, &formats, &texts)))
}

/// One of `inputs`, whose `content` must be one text.
fn content(reader: &mut Reader<'_>) -> Result<String> {
    let (mut text, only_one) = (None, || invalid("its `content` must be one text"));
    reader.fields(|reader, key| match key {
        "content" => reader.array(|reader| {
            reader.fields(|reader, key| match key {
                "type" => choice(reader, [("text", ())]),
                "text" if text.is_none() => string(reader).map(|found| text = Some(found)),
                _ => Err(only_one()),
            })
        }),
        _ => Err(within(key, unknown_field())),
    })?;
    text.ok_or_else(only_one)
}

fn encode_embeddings(answer: &Answer<'_>, formats: &[Format], texts: &[String]) -> Result<Vec<u8>> {
    let values = answer.rows.values::<f32>()?;
    let write_vectors = |out: &mut Vec<u8>, format: Format| {
        write_list(out, b"[]", values.chunks(answer.width), |out, vector| format.write(out, vector))
    };
    encode_response(answer, "embeddings", |out| {
        if formats.is_empty() {
            write_vectors(out, Format::Float)?;
            out.extend(br#","response_type":"embeddings_floats""#);
        } else {
            let wanted = Format::NAMES.into_iter().filter(|(_, format)| formats.contains(format));
            write_list(out, b"{}", wanted, |out, (name, format)| {
                write_string(out, name);
                out.push(b':');
                write_vectors(out, format)
            })?;
            out.extend(br#","response_type":"embeddings_by_type""#);
        }
        out.extend(br#","texts":"#);
        serde_json::to_writer(out, texts).map_err(invalid)
    })
}

/// An object with an `id` and `meta`, and under `key` whatever `write` adds.
pub(super) fn encode_response(
    Answer { id, tokens, .. }: &Answer<'_>,
    key: &str,
    write: impl FnOnce(&mut Vec<u8>) -> Result<()>,
) -> Result<Vec<u8>> {
    let meta = json!({ "billed_units": { "input_tokens": tokens }, "tokens": { "input_tokens": tokens } });
    let mut out = format!(r#"{{"id":"{id:016x}","meta":{meta},"{key}":"#).into_bytes();
    write(&mut out)?;
    out.push(b'}');
    Ok(out)
}
