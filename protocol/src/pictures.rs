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

/// Whether a body starts as a JPEG, PNG or WebP file does.
pub fn is_a_picture(body: &[u8]) -> bool {
    matches!(body, [0xff, 0xd8, ..] | [0x89, b'P', b'N', b'G', ..] | [b'R', b'I', b'F', b'F', ..])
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
