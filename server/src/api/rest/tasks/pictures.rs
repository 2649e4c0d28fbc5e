//! The handler of every route that runs a model on pictures.
//!
//! # Invariants
//! - A picture's pixels count against the memory budget from before they are allocated until they are freed.
//! - A list's pictures never crowd each other out of that budget: large ones are decoded one at a time.

use std::sync::Arc;

use bytes::Bytes;
use jitney_models::{ImageModel, Inputs, Part};
use jitney_protocol::{envelope::BodyKind, labels::Labels, pictures::Request};
use jitney_tensor::Tensor;

use super::job::{Job, Prepared};
use crate::{
    base::failure::Failure,
    call::{
        prepare::{BYTES_PER_CHUNK, Preparer},
        text::REPLY_BYTES_PER_VALUE,
    },
    state::{app::App, served::ServedModel},
};

pub async fn prepare(mut job: Job<'_>) -> Result<Prepared<'_>, Failure> {
    let model = job.served.model.image().expect("the table sends only models of pictures here");
    let Request { pictures, place, normalize, reply } = match job.kind {
        BodyKind::Raw => Request::of_file(std::mem::take(&mut job.body)),
        _ => job.decode(|body, most| Request::decode(body, most, model.labels().is_some()))?,
    };
    let Job { app, served, mut lease, .. } = job;
    let answer = model.width() * REPLY_BYTES_PER_VALUE + model.labels().map_or(0, Labels::reply_bytes);
    let prepared = pictures.len() * (model.input_bytes() + answer);
    lease.grow(prepared)?;
    let parts = decode(app, served, model.clone(), pictures, place, normalize).await?;
    // The files are freed by now.
    lease.set(prepared);
    let encode = Box::new(move |outputs: Vec<Tensor>| reply.encode(&outputs[0], model.labels()));
    Ok(Prepared { inputs: Inputs::Parts(parts), lease, encode })
}

async fn decode(
    app: &App,
    served: &ServedModel,
    model: Arc<ImageModel>,
    pictures: Vec<Bytes>,
    place: fn(usize) -> String,
    normalize: bool,
) -> Result<Vec<Part>, Failure> {
    // A few bytes can hold millions of pixels, so no request counts as small, and no two pictures share a chunk.
    let mut preparer = Preparer::new(app, served, pictures.len(), usize::MAX);
    let max_pixels = app.config.limits.max_image_pixels;
    if pictures.len() > 1 {
        let (model, mut largest) = (model.clone(), 1);
        let measure = move |file: Bytes| model.open(&file, max_pixels).map(|picture| picture.memory);
        let note = |memory: usize| {
            largest = largest.max(memory);
            Ok(())
        };
        preparer.each(pictures.clone(), |_| 0, place, measure, note).await?;
        preparer.use_at_most(app.max_request_size() / largest);
    }

    let (account, mut parts) = (served.account.clone(), Vec::with_capacity(pictures.len()));
    let prepare = move |file: Bytes| {
        let (picture, mut lease) = (model.open(&file, max_pixels)?, account.lease());
        match lease.grow(picture.memory) {
            Ok(()) => picture.prepare(normalize).map(Ok),
            Err(no_room) => Ok(Err(no_room)),
        }
    };
    preparer
        .each(pictures, |_| BYTES_PER_CHUNK, place, prepare, |part| part.map(|part| parts.push(part)))
        .await?;
    Ok(parts)
}
