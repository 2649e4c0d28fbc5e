//! Tokenises a request's texts, and counts the memory that they and their answers take.

use std::sync::Arc;

use jitney_models::{Part, TextModel, TextRequest};
use jitney_protocol::{
    labels::Labels,
    text::{Input, Texts},
};

use super::{prepare::Preparer, task::invalid};
use crate::{
    base::{failure::Failure, memory::Lease},
    state::{app::App, served::ServedModel},
};

/// One value of a reply, as a float and then as text.
pub const REPLY_BYTES_PER_VALUE: usize = 20;

pub struct Tokenised {
    /// One for each text.
    pub parts: Vec<Part>,
    /// In all the texts.
    pub tokens: usize,
    /// The values in each vector of the answer.
    pub width: usize,
}

pub async fn tokenise(
    app: &App,
    served: &ServedModel,
    model: Arc<TextModel>,
    Texts { query, inputs, options, place }: Texts,
    lease: &mut Lease,
) -> Result<Tokenised, Failure> {
    let bytes = inputs.iter().map(Input::size).sum::<usize>() + query.as_ref().map_or(0, String::len);
    let preparer = Preparer::new(app, served, inputs.len(), bytes);
    let (is_per_token, labels) = (options.per_token, model.labels().map_or(0, Labels::reply_bytes));
    let request = match query {
        Some(query) => preparer.run(move || TextRequest::new(model, Some(&query), &options)).await?,
        None => TextRequest::new(model, None, &options).map_err(invalid)?,
    };
    let mut all = Tokenised { parts: Vec::with_capacity(inputs.len()), tokens: 0, width: request.width() };
    let vector = all.width * REPLY_BYTES_PER_VALUE;
    lease.grow(inputs.len() * (vector + labels))?;

    let take = |(part, tokens): (Part, usize)| {
        lease.grow(part.bytes() + if is_per_token { tokens * vector } else { 0 })?;
        all.parts.push(part);
        all.tokens += tokens;
        Ok(())
    };
    preparer.each(inputs, Input::size, place, move |input| request.prepare(&input), take).await?;
    Ok(all)
}
