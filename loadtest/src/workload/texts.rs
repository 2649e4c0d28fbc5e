//! Requests that hold texts: a file's lines, or made-up sentences.

use fastrand::Rng;

use super::{file::RequestFile, generate::InputOptions};
use crate::{base::sizes::Sizes, client::Payload};

/// The words in a generated text. Most texts are a sentence, and a few are a paragraph.
pub const DEFAULT_WORDS: Sizes = Sizes::LogNormal { median: 16.0, sigma: 0.7, range: 3..=200 };
/// Each word is one token in the usual vocabularies.
const WORDS: &str = "the a of and to in is was for on with as by at from that this it not but or \
    people time year day house water road city river school table paper window garden market letter \
    make take find give tell work call ask need feel leave keep begin show hear play run move live \
    small large early late good new old long high public open clear strong quiet green warm";
/// The most words in one generated request.
const MAX_WORDS: usize = 1 << 24;

/// Generates requests without end. Each has `queries` texts before its rows.
pub fn generated(options: InputOptions<'_>, queries: usize) -> impl Iterator<Item = Result<Payload, String>> {
    let (mut rng, words) = (Rng::with_seed(options.seed), WORDS.split(' ').collect::<Vec<_>>());
    std::iter::repeat_with(move || {
        let rows = options.rows.map_or(1, |rows| rows.draw(&mut rng));
        let lengths: Vec<_> =
            (0..queries + rows).map(|_| options.length.unwrap_or(&DEFAULT_WORDS).draw(&mut rng)).collect();
        if lengths.iter().sum::<usize>() > MAX_WORDS {
            return Err(format!("a request would have over {MAX_WORDS} words; lower --rows or --length"));
        }
        let sentence =
            |length| (0..length).map(|_| words[rng.usize(..words.len())]).collect::<Vec<_>>().join(" ");
        Ok(Payload::Texts(lengths.into_iter().map(sentence).collect()))
    })
}

/// Each request takes the next lines, and is paired with its first line's place.
pub fn from_file<'a>(
    file: &'a RequestFile,
    options: InputOptions<'a>,
    queries: usize,
) -> impl Iterator<Item = (String, Payload)> {
    let texts = |lines: Vec<&str>| Payload::Texts(lines.into_iter().map(|line| line.trim().into()).collect());
    options.groups(file.lines().collect(), queries).map(move |(origin, lines)| (origin, texts(lines)))
}
