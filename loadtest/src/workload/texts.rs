//! Requests for the embeddings API: a file's lines, or made-up sentences.

use fastrand::Rng;
use jitney_protocol::InferRequest;
use jitney_tensor::{DataType, Signature, Tensor, TensorSpec};

use super::{Recipe, Sizes, file::RequestFile};

/// In words. Most are a sentence, and a few are a paragraph.
pub const DEFAULT_WORDS: Sizes = Sizes::LogNormal { median: 16.0, sigma: 0.7, range: 3..=200 };
/// Each is one token in the usual vocabularies.
const WORDS: &str = "the a of and to in is was for on with as by at from that this it not but or \
    people time year day house water road city river school table paper window garden market letter \
    make take find give tell work call ask need feel leave keep begin show hear play run move live \
    small large early late good new old long high public open clear strong quiet green warm";
const INPUT: &str = "input";
/// Of one made-up request.
const MOST_WORDS: usize = 1 << 24;

/// The API has no metadata, so this stands in for it.
pub fn signature() -> Signature {
    Signature { inputs: vec![TensorSpec::from_wire(INPUT, DataType::String, &[-1])], outputs: Vec::new() }
}

/// An endless supply.
pub fn made_up(recipe: Recipe<'_>) -> impl Iterator<Item = Result<InferRequest, String>> {
    let (mut rng, words) = (Rng::with_seed(recipe.seed), WORDS.split(' ').collect::<Vec<_>>());
    std::iter::repeat_with(move || {
        let rows = recipe.rows.map_or(1, |rows| rows.draw(&mut rng));
        let lengths: Vec<_> =
            (0..rows).map(|_| recipe.length.unwrap_or(&DEFAULT_WORDS).draw(&mut rng)).collect();
        if lengths.iter().sum::<usize>() > MOST_WORDS {
            return Err(format!("a request would have over {MOST_WORDS} words; lower --rows or --length"));
        }
        let sentence =
            |length| (0..length).map(|_| words[rng.usize(..words.len())]).collect::<Vec<_>>().join(" ");
        Ok(request(rows, lengths.into_iter().map(sentence)))
    })
}

/// Each request takes the next lines, and comes after where the first is. The last is filled from the top.
pub fn from_file<'a>(
    file: &'a RequestFile,
    recipe: Recipe<'a>,
) -> impl Iterator<Item = (String, InferRequest)> {
    let (mut rng, mut next, lines) = (Rng::with_seed(recipe.seed), 0, file.lines().collect::<Vec<_>>());
    std::iter::from_fn(move || {
        let (origin, _) = lines.get(next)?;
        let (first, rows) = (next, recipe.rows.map_or(1, |rows| rows.draw(&mut rng)));
        next += rows;
        Some((origin.clone(), request(rows, (first..next).map(|at| lines[at % lines.len()].1.trim()))))
    })
}

fn request(rows: usize, texts: impl Iterator<Item: AsRef<[u8]>>) -> InferRequest {
    let texts = Tensor::from_strings(&[rows], texts).expect("there is a text for each row");
    InferRequest { inputs: vec![(INPUT.into(), texts)], ..InferRequest::default() }
}
