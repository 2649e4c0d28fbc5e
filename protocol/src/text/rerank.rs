//! `POST /rerank`.

use jitney_tensor::Tensor;
use serde::Serialize;

use super::fields::{Options, count, list, missing, string, within};
use crate::{
    error::{Result, invalid},
    json::Reader,
};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Request {
    pub model: Option<String>,
    pub query: String,
    /// At least one.
    pub texts: Vec<String>,
    pub options: Options,
    pub top_n: Option<usize>,
    pub raw_scores: bool,
    pub return_text: bool,
}

pub fn decode_request(body: &[u8], max_texts: usize) -> Result<Request> {
    let (mut reader, mut request, mut query) = (Reader::new(body), Request::default(), None);
    reader.fields(|reader, key| {
        let read = match key {
            "texts" => return list(reader, key, max_texts, string).map(|texts| request.texts = texts),
            "query" => string(reader).map(|text| query = Some(text)),
            "model" => string(reader).map(|model| request.model = Some(model)),
            "top_n" => count(reader).map(|count| request.top_n = Some(count)),
            "raw_scores" => reader.boolean().map(|raw| request.raw_scores = raw),
            "return_text" => reader.boolean().map(|with_text| request.return_text = with_text),
            _ => request.options.read(reader, key),
        };
        read.map_err(|error| within(key, error))
    })?;
    reader.end()?;
    request.query = query.ok_or_else(|| missing("query"))?;
    if request.texts.is_empty() { Err(missing("texts")) } else { Ok(request) }
}

/// Best first. `logits` has an `f32` for each text, and `texts` is empty unless they are to be returned.
pub fn encode_response(
    logits: &Tensor,
    raw_scores: bool,
    top_n: Option<usize>,
    texts: &[String],
) -> Result<Vec<u8>> {
    #[derive(Serialize)]
    struct Rank<'a> {
        index: usize,
        score: f32,
        #[serde(skip_serializing_if = "Option::is_none")]
        text: Option<&'a String>,
    }

    // Sorted before the sigmoid, which rounds large logits to one value.
    let mut logits: Vec<_> = logits.values::<f32>()?.iter().copied().enumerate().collect();
    logits.sort_by(|(_, a), (_, b)| b.total_cmp(a));
    logits.truncate(top_n.unwrap_or(usize::MAX));
    let rank = |(index, logit): (usize, f32)| Rank {
        index,
        score: if raw_scores { logit } else { (1.0 + (-logit).exp()).recip() },
        text: texts.get(index),
    };
    serde_json::to_vec(&logits.into_iter().map(rank).collect::<Vec<_>>()).map_err(invalid)
}
