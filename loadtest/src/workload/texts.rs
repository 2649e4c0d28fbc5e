//! Requests for the embeddings API: a file's lines, or made-up sentences.

use fastrand::Rng;
use jitney_protocol::InferRequest;
use jitney_tensor::Tensor;

use super::{file::RequestFile, generate::InputOptions};
use crate::{base::sizes::Sizes, client::TEXT_INPUT};

/// The words in a generated text. Most texts are a sentence, and a few are a paragraph.
pub const DEFAULT_WORDS: Sizes = Sizes::LogNormal { median: 16.0, sigma: 0.7, range: 3..=200 };
/// Each word is one token in the usual vocabularies.
const WORDS: &str = "the a of and to in is was for on with as by at from that this it not but or \
    people time year day house water road city river school table paper window garden market letter \
    make take find give tell work call ask need feel leave keep begin show hear play run move live \
    small large early late good new old long high public open clear strong quiet green warm";
/// The most words in one generated request.
const MAX_WORDS: usize = 1 << 24;

/// Generates requests without end.
pub fn generated(options: InputOptions<'_>) -> impl Iterator<Item = Result<InferRequest, String>> {
    let (mut rng, words) = (Rng::with_seed(options.seed), WORDS.split(' ').collect::<Vec<_>>());
    std::iter::repeat_with(move || {
        let rows = options.rows.map_or(1, |rows| rows.draw(&mut rng));
        let lengths: Vec<_> =
            (0..rows).map(|_| options.length.unwrap_or(&DEFAULT_WORDS).draw(&mut rng)).collect();
        if lengths.iter().sum::<usize>() > MAX_WORDS {
            return Err(format!("a request would have over {MAX_WORDS} words; lower --rows or --length"));
        }
        let sentence =
            |length| (0..length).map(|_| words[rng.usize(..words.len())]).collect::<Vec<_>>().join(" ");
        Ok(request(rows, lengths.into_iter().map(sentence)))
    })
}

/// Each request takes the next lines, and is paired with its first line's place. The last one wraps around to the top.
pub fn from_file<'a>(
    file: &'a RequestFile,
    options: InputOptions<'a>,
) -> impl Iterator<Item = (String, InferRequest)> {
    let (mut rng, mut next, lines) = (Rng::with_seed(options.seed), 0, file.lines().collect::<Vec<_>>());
    std::iter::from_fn(move || {
        let (origin, _) = lines.get(next)?;
        let (first, rows) = (next, options.rows.map_or(1, |rows| rows.draw(&mut rng)));
        next += rows;
        Some((origin.clone(), request(rows, (first..next).map(|at| lines[at % lines.len()].1.trim()))))
    })
}

fn request(rows: usize, texts: impl Iterator<Item: AsRef<[u8]>>) -> InferRequest {
    let texts = Tensor::from_strings(&[rows], texts).expect("there is a text for each row");
    InferRequest { inputs: vec![(TEXT_INPUT.into(), texts)], ..InferRequest::default() }
}
