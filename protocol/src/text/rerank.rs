//! Reranking, in TEI's form, which has `texts`, and in Cohere's, which has `documents`.

use serde_json::{Value, json};

use super::{
    cohere,
    fields::{Input, Options, count, list, missing, string, within},
    request::{Answer, Request, Texts},
};
use crate::{
    error::{Result, invalid},
    json::Reader,
    labels::Activation,
};

#[derive(Default)]
struct Reply {
    is_coheres: bool,
    top_n: Option<usize>,
    raw_scores: bool,
    /// Empty unless they are to be returned.
    texts: Vec<String>,
}

pub fn decode_request(body: &[u8], max_texts: usize) -> Result<Request> {
    let (mut reader, mut reply, mut options) = (Reader::new(body), Reply::default(), Options::default());
    let (mut query, mut texts, mut returns_texts) = (None, None, false);
    reader.fields(|reader, key| {
        let read = match key {
            "texts" | "documents" if texts.is_some() => {
                Err(invalid("send only one of `texts` and `documents`"))
            }
            "texts" => return list(reader, key, max_texts, string).map(|all| texts = Some(all)),
            "documents" => {
                reply.is_coheres = true;
                return list(reader, key, max_texts, document).map(|all| texts = Some(all));
            }
            "query" => string(reader).map(|text| query = Some(text)),
            "top_n" => count(reader).map(|count| reply.top_n = Some(count)),
            "raw_scores" => reader.boolean().map(|raw| reply.raw_scores = raw),
            "return_text" | "return_documents" => reader.boolean().map(|wanted| returns_texts = wanted),
            "max_tokens_per_doc" => count(reader).map(|count| options.max_text_tokens = Some(count)),
            "rank_fields" => reader.array(|reader| match &*reader.string()? {
                "text" => Ok(()),
                _ => Err(invalid("only a document's `text` can be ranked; put the other fields in it")),
            }),
            _ => options.read(reader, key),
        };
        read.map_err(|error| within(key, error))
    })?;
    reader.end()?;
    let query = query.ok_or_else(|| missing("query"))?;
    let texts = texts.ok_or_else(|| invalid("the request has no `texts` or `documents`"))?;
    if returns_texts {
        reply.texts = texts.clone();
    }
    let place: fn(usize) -> String = match reply.is_coheres {
        true => |index| format!("documents[{index}]"),
        false => |index| format!("texts[{index}]"),
    };
    let inputs = texts.into_iter().map(Input::Text).collect();
    Ok(Texts { query: Some(query), inputs, options, place }.answered_by(move |answer| reply.encode(&answer)))
}

/// Cohere ranks an object by its `text`, and passes over its other fields.
fn document(reader: &mut Reader<'_>) -> Result<String> {
    if reader.peek() != Some(b'{') {
        return string(reader);
    }
    let mut text = None;
    reader.fields(|reader, key| match key {
        "text" => string(reader).map(|found| text = Some(found)),
        _ => reader.skip(),
    })?;
    text.ok_or_else(|| invalid("it has no `text`"))
}

impl Reply {
    /// Best first.
    fn encode(&self, answer: &Answer<'_>) -> Result<Vec<u8>> {
        #[derive(serde::Serialize)]
        #[serde(untagged)]
        enum Rank<'a> {
            Tei {
                index: usize,
                score: f32,
                #[serde(skip_serializing_if = "Option::is_none")]
                text: Option<&'a String>,
            },
            Cohere {
                index: usize,
                relevance_score: f32,
                #[serde(skip_serializing_if = "Option::is_none")]
                document: Option<Value>,
            },
        }

        let rank = |(index, score): (usize, f32)| match (self.is_coheres, self.texts.get(index)) {
            (false, text) => Rank::Tei { index, score, text },
            (true, text) => Rank::Cohere {
                index,
                relevance_score: score,
                document: text.map(|text| json!({ "text": text })),
            },
        };
        let activation = if self.raw_scores { Activation::None } else { Activation::Sigmoid };
        let ranks =
            Vec::from_iter(activation.rank(&answer.rows.values::<f32>()?, self.top_n).into_iter().map(rank));
        let write = |out: &mut Vec<u8>| serde_json::to_writer(out, &ranks).map_err(invalid);
        if self.is_coheres {
            return cohere::encode_response(answer, "results", write);
        }
        let mut out = Vec::new();
        write(&mut out).map(|()| out)
    }
}
