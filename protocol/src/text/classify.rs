//! Text classification: TEI's `/predict`, and Hugging Face's `POST /`.

use super::{
    fields::{Input, Options, list, missing, parameters, read_scoring, string, unknown_field, within},
    request::{Answer, Request, Texts},
};
use crate::{
    error::{Error, Result, invalid},
    json::Reader,
    labels::Scoring,
};

/// The forms of `inputs`.
enum Inputs {
    One(Input),
    /// TEI takes this for one text or one pair, and Hugging Face for a list of texts.
    Strings(Vec<String>),
    List(Vec<Input>),
}

struct Fields {
    inputs: Inputs,
    options: Options,
    scoring: Scoring,
    has_parameters: bool,
}

/// One text or pair gets one list of labels, and a list gets a list of them.
pub fn decode_predict(body: &[u8], max_texts: usize) -> Result<Request> {
    let Fields { inputs, options, scoring, .. } = Fields::read(body, max_texts)?;
    let (inputs, is_nested) = match inputs {
        Inputs::One(input) => (vec![input], false),
        Inputs::Strings(strings) => {
            (vec![text_or_pair(strings).map_err(|error| within("inputs", error))?], false)
        }
        Inputs::List(inputs) => (inputs, true),
    };
    Ok(request(inputs, options, scoring, is_nested))
}

/// Even one text gets a list of lists, which Hugging Face's clients need.
pub fn decode_pipeline(body: &[u8], max_texts: usize) -> Result<Request> {
    let Fields { inputs, options, scoring, has_parameters } = Fields::read(body, max_texts)?;
    let inputs = match inputs {
        Inputs::One(input) => vec![input],
        // Only Hugging Face's clients send `parameters`.
        Inputs::Strings(strings) if strings.len() == 2 && !has_parameters => {
            return Err(invalid(
                r#"`inputs`: two strings could be two texts or one pair; send [["a"], ["b"]] or [["a", "b"]]"#,
            ));
        }
        Inputs::Strings(strings) => strings.into_iter().map(Input::Text).collect(),
        Inputs::List(inputs) => inputs,
    };
    Ok(request(inputs, options, scoring, true))
}

fn request(inputs: Vec<Input>, options: Options, scoring: Scoring, is_nested: bool) -> Request {
    let texts = Texts::new(inputs, options, |index| format!("inputs[{index}]"));
    texts.answered_by(move |Answer { rows, labels, .. }| {
        labels.ok_or_else(|| invalid("the model has no labels"))?.encode(rows, scoring, is_nested)
    })
}

impl Fields {
    fn read(body: &[u8], max_texts: usize) -> Result<Self> {
        let (mut reader, mut inputs, mut has_parameters) = (Reader::new(body), None, false);
        let (mut options, mut scoring) = (Options::default(), Scoring::default());
        let mut option = |reader: &mut Reader<'_>, key: &str| {
            read_scoring(&mut scoring, reader, key).unwrap_or_else(|| options.read(reader, key))
        };
        reader.fields(|reader, key| match key {
            "inputs" => Inputs::read(reader, max_texts).map(|all| inputs = Some(all)),
            "parameters" => parameters(reader, &mut option).map(|()| has_parameters = true),
            _ => option(reader, key).map_err(|error| within(key, error)),
        })?;
        reader.end()?;
        Ok(Self { inputs: inputs.ok_or_else(|| missing("inputs"))?, options, scoring, has_parameters })
    }
}

impl Inputs {
    fn read(reader: &mut Reader<'_>, most: usize) -> Result<Self> {
        let mut ahead = reader.clone();
        match (ahead.eat(b"["), ahead.peek()) {
            (false, _) => item(reader).map(Self::One).map_err(|error| within("inputs", error)),
            (true, Some(b'"')) => list(reader, "inputs", most.max(2), string).map(Self::Strings),
            (true, _) => list(reader, "inputs", most, item).map(Self::List),
        }
    }
}

fn item(reader: &mut Reader<'_>) -> Result<Input> {
    match reader.peek() {
        Some(b'"') => string(reader).map(Input::Text),
        Some(b'[') => {
            let mut strings = Vec::new();
            reader.array(|reader| match strings.len() {
                2 => Err(neither_text_nor_pair()),
                _ => string(reader).map(|text| strings.push(text)),
            })?;
            text_or_pair(strings)
        }
        Some(b'{') => {
            let (mut text, mut pair) = (None, None);
            reader.fields(|reader, key| {
                let read = match key {
                    "text" => string(reader).map(|first| text = Some(first)),
                    "text_pair" => string(reader).map(|second| pair = Some(second)),
                    _ => Err(unknown_field()),
                };
                read.map_err(|error| within(key, error))
            })?;
            let text = text.ok_or_else(|| invalid("it has no `text`"))?;
            // This form is that of `transformers`, which takes an empty `text_pair` for none.
            text_or_pair([text].into_iter().chain(pair.filter(|pair| !pair.is_empty())).collect())
        }
        _ => Err(reader.unexpected("a string or a list")),
    }
}

fn text_or_pair(strings: Vec<String>) -> Result<Input> {
    let mut strings = strings.into_iter();
    match (strings.next(), strings.next(), strings.next()) {
        (Some(text), None, _) => Ok(Input::Text(text)),
        (Some(first), Some(second), None) => Ok(Input::Pair(first, second)),
        _ => Err(neither_text_nor_pair()),
    }
}

fn neither_text_nor_pair() -> Error {
    invalid(r#"a list of strings is one text or one pair; send several texts as [["a"], ["b"], ["c"]]"#)
}
