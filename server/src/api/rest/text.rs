//! OpenAI's embeddings API, and the `/rerank` of text-embeddings-inference.

use std::{pin::pin, sync::Arc, time::UNIX_EPOCH};

use axum::{
    extract::{Request, State},
    response::Response,
    routing::{get, post},
};
use jitney_models::{Inputs, Model, TextTask};
use jitney_protocol::{
    Error,
    text::{Input, embeddings, rerank},
};
use jitney_tensor::Tensor;
use serde_json::{Value, json};

use super::{
    reply::{Dialect, JSON, Json},
    route::{Operation, Route},
    upload::{Upload, decode_json, encoded_reply},
};
use crate::{
    base::{failure::Failure, outcome::Protocol},
    call::{
        infer::{Decoded, RequestContext},
        text::{Texts, find_model, route_of},
    },
    state::app::App,
};

pub fn routes() -> Vec<Route> {
    let embedding = Operation::post("Embed texts, as in OpenAI's API", "EmbeddingsRequest", "Embeddings");
    let ranking = Operation::post("Rank texts against a query", "RerankRequest", "Ranks");
    vec![
        Route::new(route_of(TextTask::Embed), post(embed), embedding),
        Route::hidden("/embeddings", post(embed)),
        Route::new(
            "/v1/models",
            get(models),
            Operation::get("List the models, as in OpenAI's API", "Models"),
        ),
        Route::new(route_of(TextTask::Rerank), post(rank), ranking),
    ]
}

/// A body that the model accepts, if it takes text.
pub fn text_example(model: &Model) -> Option<(&'static str, String)> {
    let (task, model) = (model.task()?, model.name());
    let body = match task {
        TextTask::Embed => json!({ "model": model, "input": "A jitney is a shared taxi." }),
        TextTask::Rerank => {
            json!({ "model": model, "query": "What is a jitney?", "texts": ["A red fruit.", "A shared taxi."] })
        }
    };
    Some((route_of(task), body.to_string()))
}

async fn embed(State(app): State<Arc<App>>, request: Request) -> Response {
    answer(&app, request, Protocol::Embeddings, |body| {
        let embeddings::Request { model, input, format, options } =
            embeddings::decode_request(body, app.config.limits.max_texts)?;
        let encode = move |model: &str, vectors: &Tensor, tokens| {
            embeddings::encode_response(model, vectors, tokens, format)
        };
        Ok((model, Texts { task: TextTask::Embed, query: None, inputs: input, options }, encode))
    })
    .await
    .unwrap_or_else(|failure| Dialect::OpenAi.reply(failure))
}

async fn rank(State(app): State<Arc<App>>, request: Request) -> Response {
    answer(&app, request, Protocol::Rerank, |body| {
        let rerank::Request { model, query, texts, options, top_n, raw_scores, return_text } =
            rerank::decode_request(body, app.config.limits.max_texts)?;
        let returned = if return_text { texts.clone() } else { Vec::new() };
        let encode =
            move |_: &str, logits: &Tensor, _| rerank::encode_response(logits, raw_scores, top_n, &returned);
        let inputs = texts.into_iter().map(Input::Text).collect();
        Ok((model, Texts { task: TextTask::Rerank, query: Some(query), inputs, options }, encode))
    })
    .await
    .unwrap_or_else(|failure| Dialect::Rerank.reply(failure))
}

/// Handles an embeddings or rerank request. `decode` returns the model's name, the texts and an encoder. The encoder
/// makes the reply from the model's name, a tensor with a row for each text, and the total number of tokens.
async fn answer<Encode: FnOnce(&str, &Tensor, usize) -> Result<Vec<u8>, Error>>(
    app: &App,
    request: Request,
    protocol: Protocol,
    decode: impl FnOnce(&[u8]) -> Result<(Option<String>, Texts, Encode), Error>,
) -> Result<Response, Failure> {
    let (context, mut upload) = (RequestContext::now(protocol), Upload::new(request));
    let read = async {
        let mut lease = app.common_account.lease();
        let body = upload.read(app, &mut lease).await?;
        let (name, texts, encode) = decode_json(app, body.len(), &mut lease, |_| decode(&body))?;
        // The body is freed here. Count twice its size for what was decoded: token ids, or texts copied for the reply.
        lease.set(2 * body.len());
        let served = find_model(&app.registry(), texts.task, name.as_deref())?;
        Ok((served, texts, encode, lease))
    };
    let (served, texts, encode, lease) =
        read.await.inspect_err(|failure| app.count_unrouted(protocol, failure))?;

    let (coding, name) = (upload.reply_coding(), served.model.name());
    let decode = pin!(async {
        let mut lease = lease.move_to(&served.account)?;
        let (parts, tokens) = texts.prepare(&served, &app.tokenizers, &mut lease).await?;
        let encode = move |outputs: Vec<Tensor>, lease| {
            Ok(encoded_reply(JSON, encode(name, &outputs[0], tokens)?, coding, lease))
        };
        Ok(Decoded {
            inputs: Inputs::Parts(parts),
            reads_only_listed: false,
            priority: 0,
            timeout_micros: 0,
            lease,
            encode,
        })
    });
    let (mut response, batch) = served.infer(context, decode).await?;
    batch.write_headers(response.headers_mut());
    Ok(response)
}

async fn models(State(app): State<Arc<App>>) -> Json {
    let created = app.started.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
    let entry = |name| json!({ "id": name, "object": "model", "created": created, "owned_by": "jitney" });
    Json(json!({ "object": "list", "data": app.registry().models.keys().map(entry).collect::<Value>() }))
}
