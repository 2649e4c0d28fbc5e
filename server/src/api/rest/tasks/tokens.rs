//! TEI's `/tokenize` and `/decode`, which use only a model's tokenizer.

use jitney_protocol::text::tokens::{
    DecodeRequest, TokenizeRequest, decode_ids, decode_tokenize, encode_tokens,
};
use serde_json::Value;

use super::job::{Described, Job};
use crate::{
    base::failure::Failure,
    call::{prepare::Preparer, task::invalid},
};

/// The most memory that the tokenizer takes for each byte or id that it reads, as when each byte is a token.
const BYTES_PER_UNIT: usize = 400;

pub async fn tokenize(mut job: Job<'_>) -> Result<Described, Failure> {
    let TokenizeRequest { texts, add_special_tokens, prompt } = job.decode(decode_tokenize)?;
    let model = job.served.model.text().map_err(invalid)?.clone();
    let tokenize = move |text: String| {
        model.tokenize(&text, prompt.as_ref(), add_special_tokens).map(|it| encode_tokens(&it))
    };
    describe_each(job, texts, String::len, |index| format!("inputs[{index}]"), tokenize).await
}

pub async fn decode(mut job: Job<'_>) -> Result<Described, Failure> {
    let DecodeRequest { ids, skip_special_tokens } = job.decode(decode_ids)?;
    let model = job.served.model.text().map_err(invalid)?.clone();
    let decode = move |ids: Vec<u32>| {
        model.detokenize(&ids, skip_special_tokens).map(|text| Value::from(text).to_string())
    };
    describe_each(job, ids, Vec::len, |index| format!("ids[{index}]"), decode).await
}

/// Gives a list of the JSON that `describe` makes for each item.
async fn describe_each<Item: Send + 'static>(
    Job { app, served, mut lease, .. }: Job<'_>,
    items: Vec<Item>,
    size: fn(&Item) -> usize,
    place: fn(usize) -> String,
    describe: impl Fn(Item) -> Result<String, String> + Send + Sync + 'static,
) -> Result<Described, Failure> {
    let (size_of_all, mut json) = (items.iter().map(size).sum(), b"[".to_vec());
    // Large items are read one at a time, so that a list needs no more room than its largest.
    let (largest, room) =
        (BYTES_PER_UNIT * items.iter().map(size).fold(1, usize::max), app.max_request_size());
    let mut preparer = Preparer::new(app, served, items.len(), size_of_all);
    preparer.use_at_most(room / largest);
    lease.grow(largest.max(room.min(BYTES_PER_UNIT * size_of_all)))?;
    let take = |item: String| {
        json.extend(item.bytes().chain([b',']));
        lease.grow(item.len())
    };
    preparer.each(items, size, place, describe, take).await?;
    // A list has at least one item, so this replaces a comma.
    json.pop();
    json.push(b']');
    Ok(Described { json, lease })
}
