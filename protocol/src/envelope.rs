//! What a task request's body says about which model it is for. It is read before that model is known.

use crate::{
    error::{Error, Result, invalid},
    json::Reader,
};

/// How JPEG, PNG and WebP files start in base64.
const PICTURE_STARTS: [&[u8]; 6] = [b"/9j/", br"\/9j\/", b"_9j_", b"iVBORw0KGgo", b"UklGR", b"data:image"];
/// No word is this long, and no picture's base64 is shorter.
const SHORTEST_FILE: usize = 44;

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
    /// One of its `inputs` is a picture in base64.
    Pictures,
    /// One of them is a URL, or base64 of something else. It may be a text, or have been meant as a picture.
    TextOrPictures,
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
            ("inputs", Some(b'[')) => reader.array(|reader| kind.skip_item(reader)),
            ("inputs", _) => kind.skip_item(reader),
            _ => reader.skip(),
        });
        Self { model: model.filter(|name| !name.is_empty()), kind, problem: read.err() }
    }
}

impl BodyKind {
    fn skip_item(&mut self, reader: &mut Reader<'_>) -> Result<()> {
        let text = reader.rest().strip_prefix(b"\"").unwrap_or_default();
        let is_base64 =
            |start: &[u8]| start.iter().all(|it| it.is_ascii_alphanumeric() || br"+/-_\".contains(it));
        let is_url = (text.starts_with(b"http:") || text.starts_with(b"https:"))
            && text.iter().find(|it| b" \"".contains(it)) == Some(&b'"');
        if PICTURE_STARTS.iter().any(|start| text.starts_with(start)) {
            *self = Self::Pictures;
        } else if *self == Self::Items && (text.get(..SHORTEST_FILE).is_some_and(is_base64) || is_url) {
            *self = Self::TextOrPictures;
        }
        reader.skip()
    }
}

/// An option in the URL's `query` would be ignored. A gateway's own keys there are harmless.
pub fn check_query(query: &str) -> Result<()> {
    const OPTIONS: [&str; 9] = [
        "dimensions",
        "function_to_apply",
        "normalize",
        "prompt_name",
        "raw_scores",
        "top_k",
        "top_n",
        "truncate",
        "truncation_direction",
    ];
    match query.split('&').filter_map(|pair| pair.split('=').next()).find(|key| OPTIONS.contains(key)) {
        Some(key) => Err(invalid(format_args!("`{key}` is not read from the URL; send it in a JSON body"))),
        None => Ok(()),
    }
}
