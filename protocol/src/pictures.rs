//! Requests that hold pictures: a file's bytes as the whole body, or base64 in JSON, as Hugging Face's clients send them.

use bytes::Bytes;
use jitney_tensor::Tensor;

use crate::{
    error::{Result, invalid},
    json::{Reader, decode_base64, write_list},
    labels::{Labels, Scoring},
    text::{
        fields::{list, missing, parameters, read_common, read_scoring, within},
        write_vector,
    },
};

/// How many labels the `image-classification` pipeline of `transformers` gives.
const DEFAULT_TOP_K: usize = 5;

pub struct Request {
    /// At least one file. Nothing has looked inside them yet.
    pub pictures: Vec<Bytes>,
    /// Where a picture is in the request, such as `inputs[3]`.
    pub place: fn(usize) -> String,
    pub normalize: bool,
    pub reply: Reply,
}

/// What a request chose about its reply.
#[derive(Debug, Clone, Copy, Default)]
pub struct Reply {
    scoring: Scoring,
    is_a_list: bool,
}

impl Request {
    pub fn of_file(file: Bytes) -> Self {
        Self { pictures: vec![file], place: |_| "body".into(), normalize: false, reply: Reply::default() }
    }

    /// An option that does not suit the model, which either `classifies` or embeds, is refused.
    pub fn decode(body: &[u8], most: usize, classifies: bool) -> Result<Self> {
        let (mut reader, mut pictures, mut normalize) = (Reader::new(body), None, false);
        let (mut scoring, mut is_a_list) = (Scoring::default(), false);
        let mut option = |reader: &mut Reader<'_>, key: &str| match (key, classifies) {
            ("normalize", false) => reader.boolean().map(|chosen| normalize = chosen),
            (_, false) => read_common(reader, key),
            (_, true) => read_scoring(&mut scoring, reader, key).unwrap_or_else(|| read_common(reader, key)),
        };
        reader.fields(|reader, key| match key {
            "inputs" => {
                is_a_list = reader.peek() == Some(b'[');
                pictures = Some(match is_a_list {
                    true => list(reader, key, most, picture)?,
                    false => vec![picture(reader).map_err(|error| within(key, error))?],
                });
                Ok(())
            }
            "parameters" => parameters(reader, &mut option),
            _ => option(reader, key).map_err(|error| within(key, error)),
        })?;
        reader.end()?;
        Ok(Self {
            pictures: pictures.ok_or_else(|| missing("inputs"))?,
            place: if is_a_list { |index| format!("inputs[{index}]") } else { |_| "inputs".into() },
            normalize,
            reply: Reply { scoring, is_a_list },
        })
    }
}

impl Reply {
    /// `rows` has a row of `f32` for each picture: its logits if there are `labels`, and otherwise its embedding.
    pub fn encode(self, rows: &Tensor, labels: Option<&Labels>) -> Result<Vec<u8>> {
        if let Some(labels) = labels {
            let scoring = Scoring { top_k: self.scoring.top_k.or(Some(DEFAULT_TOP_K)), ..self.scoring };
            return labels.encode(rows, scoring, self.is_a_list);
        }
        let (values, mut out) = (rows.values::<f32>()?, Vec::new());
        write_list(&mut out, b"[]", values.chunks(rows.shape()[1]), write_vector)?;
        Ok(out)
    }
}

/// A file's bytes leave no room for options, so callers try the URL's `query`. A gateway's own keys there are harmless.
pub fn check_query(query: &str) -> Result<()> {
    let is_an_option = |key: &&str| ["top_k", "function_to_apply", "raw_scores", "normalize"].contains(key);
    match query.split('&').filter_map(|pair| pair.split('=').next()).find(is_an_option) {
        Some(key) => Err(invalid(format_args!(
            "`{key}` is not read from the URL; send JSON, with it beside the picture's base64 in `inputs`"
        ))),
        None => Ok(()),
    }
}

fn picture(reader: &mut Reader<'_>) -> Result<Bytes> {
    let text = reader.string()?;
    // Base64 has no colons.
    let encoded = match text.split_once(':') {
        None => &*text,
        Some((scheme, rest)) if scheme.trim_start().eq_ignore_ascii_case("data") => {
            rest.split_once(";base64,").ok_or_else(|| invalid("a data URL must be in base64"))?.1
        }
        Some(_) => {
            return Err(invalid("the server fetches no URL; send the picture's bytes, or their base64"));
        }
    };
    let file = decode_base64(encoded)
        .map_err(|error| invalid(format_args!("it is not a picture in base64: {error}")));
    file.map(Bytes::from)
}

/// Whether the next string, or a list's first, starts as a JPEG, PNG or WebP file does in base64.
pub(crate) fn starts_as_a_picture(mut reader: Reader<'_>) -> bool {
    let starts: [&[u8]; 6] = [b"/9j/", br"\/9j\/", b"_9j_", b"iVBORw0KGgo", b"UklGR", b"data:image"];
    reader.eat(b"[");
    reader.eat(b"\"") && starts.iter().any(|start| reader.rest().starts_with(start))
}
