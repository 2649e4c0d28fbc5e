//! What a task request's body says about which model it is for. It is read before that model is known.

use crate::{error::Error, json::Reader, pictures::starts_as_a_picture};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Envelope {
    pub model: Option<String>,
    pub kind: BodyKind,
    /// Why the rest of a JSON object could not be read.
    pub problem: Option<Error>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum BodyKind {
    /// It is no JSON object.
    #[default]
    Raw,
    /// It has a `query`.
    Ranking,
    /// Its `inputs` have a `source_sentence`.
    Similarity,
    /// Its `inputs` start with a picture in base64.
    Pictures,
    /// Any other JSON object.
    Items,
}

impl Envelope {
    pub fn read(body: &[u8]) -> Self {
        let mut reader = Reader::new(body);
        if reader.peek() != Some(b'{') {
            return Self::default();
        }
        let (mut model, mut kind) = (None, BodyKind::Items);
        let read = reader.fields(|reader, key| match (key, reader.peek()) {
            ("model", Some(b'"')) => reader.string().map(|name| model = Some(name.into_owned())),
            ("query", _) => reader.skip().map(|()| kind = BodyKind::Ranking),
            ("inputs", Some(b'{')) => reader.fields(|reader, key| {
                if key == "source_sentence" {
                    kind = BodyKind::Similarity;
                }
                reader.skip()
            }),
            ("inputs", _) if starts_as_a_picture(reader.clone()) => {
                reader.skip().map(|()| kind = BodyKind::Pictures)
            }
            _ => reader.skip(),
        });
        Self { model: model.filter(|name| !name.is_empty()), kind, problem: read.err() }
    }
}
