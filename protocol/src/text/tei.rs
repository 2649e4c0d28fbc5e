//! TEI's `/embed`, `/embed_all` and `/similarity`.

use super::{
    fields::{
        Input, Options, choice, embedding_inputs, list, missing, parameters, string, unknown_field, within,
    },
    request::{Answer, Request, Texts, write_vector},
};
use crate::{
    error::Result,
    json::{Reader, write_list},
};

pub fn decode_embed(body: &[u8], max_texts: usize) -> Result<Request> {
    let mut texts = read_inputs(body, max_texts, |options, reader, key| match key {
        "encoding_format" => choice(reader, [("float", ())]),
        _ => options.read_for_vectors(reader, key),
    })?;
    // This is TEI's default for every model.
    texts.options.normalize.get_or_insert(true);
    Ok(texts.answered_by(|Answer { rows, width, .. }| {
        let mut out = Vec::new();
        write_list(&mut out, b"[]", rows.values::<f32>()?.chunks(width), write_vector)?;
        Ok(out)
    }))
}

pub fn decode_embed_all(body: &[u8], max_texts: usize) -> Result<Request> {
    let mut texts = read_inputs(body, max_texts, Options::read)?;
    texts.options.per_token = true;
    Ok(texts.answered_by(|Answer { rows, width, .. }| {
        let mut out = Vec::new();
        write_list(&mut out, b"[]", rows.strings()?, |out, bytes| {
            let values = Vec::from_iter(bytes.as_chunks().0.iter().map(|&bytes| f32::from_ne_bytes(bytes)));
            write_list(out, b"[]", values.chunks(width), write_vector)
        })?;
        Ok(out)
    }))
}

fn read_inputs(
    body: &[u8],
    max_texts: usize,
    read_option: fn(&mut Options, &mut Reader<'_>, &str) -> Result<()>,
) -> Result<Texts> {
    let (mut reader, mut inputs, mut options) = (Reader::new(body), None, Options::default());
    reader.fields(|reader, key| match key {
        "inputs" => embedding_inputs(reader, key, max_texts).map(|all| inputs = Some(all)),
        "parameters" => parameters(reader, |reader, key| read_option(&mut options, reader, key)),
        _ => read_option(&mut options, reader, key).map_err(|error| within(key, error)),
    })?;
    reader.end()?;
    Ok(Texts::new(inputs.ok_or_else(|| missing("inputs"))?, options, |index| format!("inputs[{index}]")))
}

pub fn decode_similarity(body: &[u8], max_texts: usize) -> Result<Request> {
    let (mut reader, mut options) = (Reader::new(body), Options::default());
    let (mut source, mut sentences) = (None, None);
    reader.fields(|reader, key| match key {
        "inputs" => reader
            .fields(|reader, key| match key {
                "sentences" => list(reader, key, max_texts, string).map(|all| sentences = Some(all)),
                "source_sentence" => {
                    string(reader).map(|text| source = Some(text)).map_err(|error| within(key, error))
                }
                _ => Err(within(key, unknown_field())),
            })
            .map_err(|error| within(key, error)),
        "parameters" => parameters(reader, |reader, key| options.read(reader, key)),
        _ => options.read(reader, key).map_err(|error| within(key, error)),
    })?;
    reader.end()?;
    let source = source.ok_or_else(|| missing("inputs.source_sentence"))?;
    let sentences = sentences.ok_or_else(|| missing("inputs.sentences"))?;

    // The cosine of two normalised vectors is their dot product.
    options.normalize = Some(true);
    let inputs = [source].into_iter().chain(sentences).map(Input::Text).collect();
    let place = |index| match index {
        0 => "inputs.source_sentence".into(),
        _ => format!("inputs.sentences[{}]", index - 1),
    };
    Ok(Texts::new(inputs, options, place).answered_by(|Answer { rows, width, .. }| {
        let (vectors, mut out) = (rows.values::<f32>()?, Vec::new());
        let (source, others) = vectors.split_at(width);
        let cosine = |other: &[f32]| source.iter().zip(other).map(|(a, b)| a * b).sum::<f32>();
        write_vector(&mut out, &Vec::from_iter(others.chunks(width).map(cosine)))?;
        Ok(out)
    }))
}
