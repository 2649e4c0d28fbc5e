//! The handler of every route that runs a model on text.

use jitney_models::{Inputs, Model, Task};
use jitney_protocol::text::{Answer, Decode, Request};
use jitney_tensor::Tensor;
use serde_json::json;

use super::job::{Job, Prepared};
use crate::{
    base::failure::Failure,
    call::{
        task::invalid,
        text::{Tokenised, tokenise},
    },
};

pub async fn prepare(mut job: Job<'_>, decode: Decode) -> Result<Prepared<'_>, Failure> {
    let Request { texts, encode } = job.decode(decode)?;
    let Job { app, served, mut lease, .. } = job;
    let text = served.model.text().map_err(invalid)?;
    let Tokenised { parts, tokens, width } = tokenise(app, served, text.clone(), texts, &mut lease).await?;
    let encode = Box::new(move |outputs: Vec<Tensor>| {
        let (model, labels) = (served.model.name(), text.labels());
        encode(Answer { model, rows: &outputs[0], width, tokens, labels, id: fastrand::u64(..) })
    });
    Ok(Prepared { inputs: Inputs::Parts(parts), lease, encode })
}

/// A route and a body that the model accepts, if it takes text.
pub fn task_example(model: &Model) -> Option<(&'static str, String)> {
    let (task, model) = (model.task()?, model.name());
    let (path, body) = match task {
        Task::Embed => ("/v1/embeddings", json!({ "model": model, "input": "A jitney is a shared taxi." })),
        Task::Rerank => (
            "/rerank",
            json!({ "model": model, "query": "What is a jitney?", "texts": ["A red fruit.", "A shared taxi."] }),
        ),
        Task::Classify => ("/predict", json!({ "model": model, "inputs": "What a pleasant ride." })),
        Task::EmbedImage | Task::ClassifyImage => return None,
    };
    Some((path, body.to_string()))
}
