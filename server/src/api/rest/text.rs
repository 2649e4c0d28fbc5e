//! OpenAI's embeddings API, and the `/rerank` of text-embeddings-inference.

use std::{sync::Arc, time::UNIX_EPOCH};

use axum::{
    extract::{Request, State},
    response::Response,
    routing::{get, post},
};
use jitney_models::{Model, TextOptions};
use jitney_protocol::{
    Error,
    text::{Input, embeddings, rerank},
};
use serde_json::{Value, json};

use super::{
    reply::{Dialect, JSON, Json},
    route::{Operation, Route},
    upload::{Upload, decode_json, encoded_reply},
};
use crate::{
    base::{failure::Failure, offload::offload, outcome::Protocol},
    call::{
        infer::RequestContext,
        task::{Answer, Purpose, Texts},
    },
    state::app::App,
};

pub fn routes() -> Vec<Route> {
    let embedding = Operation::post("Embed texts, as in OpenAI's API", "EmbeddingsRequest", "Embeddings");
    let ranking = Operation::post("Rank texts against a query", "RerankRequest", "Ranks");
    vec![
        Route::new(Purpose::Embed.path(), post(embed), embedding),
        Route::hidden("/embeddings", post(embed)),
        Route::new(
            "/v1/models",
            get(models),
            Operation::get("List the models, as in OpenAI's API", "Models"),
        ),
        Route::new(Purpose::Rerank.path(), post(rank), ranking),
    ]
}

/// A body that the model accepts, if it takes text.
pub fn text_example(model: &Model) -> Option<(&'static str, String)> {
    let (purpose, model) = (Purpose::of(model)?, model.name());
    let body = match purpose {
        Purpose::Embed => json!({ "model": model, "input": "A jitney is a shared taxi." }),
        Purpose::Rerank => {
            json!({ "model": model, "query": "What is a jitney?", "texts": ["A red fruit.", "A shared taxi."] })
        }
    };
    Some((purpose.path(), body.to_string()))
}

async fn embed(State(app): State<Arc<App>>, request: Request) -> Response {
    answer(&app, request, Protocol::Embeddings, |body| {
        let embeddings::Request { model, input, format, dimensions } =
            embeddings::decode_request(body, app.config.limits.max_texts)?;
        let options = TextOptions { dimensions: dimensions.map(Into::into), ..TextOptions::default() };
        let encode = move |model: &str, answer: &Answer| {
            embeddings::encode_response(model, &answer.rows, answer.tokens, format)
        };
        Ok((model, Texts { purpose: Purpose::Embed, inputs: input, options }, encode))
    })
    .await
    .unwrap_or_else(|failure| Dialect::OpenAi.reply(failure))
}

async fn rank(State(app): State<Arc<App>>, request: Request) -> Response {
    answer(&app, request, Protocol::Rerank, |body| {
        let rerank::Request { model, query, texts, truncate, truncation_direction, raw_scores, return_text } =
            rerank::decode_request(body, app.config.limits.max_texts)?;
        let options =
            TextOptions { query: Some(query), dimensions: None, truncate, side: truncation_direction };
        let returned = if return_text { texts.clone() } else { Vec::new() };
        let encode =
            move |_: &str, answer: &Answer| rerank::encode_response(&answer.rows, raw_scores, &returned);
        let inputs = texts.into_iter().map(Input::Text).collect();
        Ok((model, Texts { purpose: Purpose::Rerank, inputs, options }, encode))
    })
    .await
    .unwrap_or_else(|failure| Dialect::Rerank.reply(failure))
}

/// `decode` gives the model's name, the texts, and what encodes their answer.
async fn answer<Encode: FnOnce(&str, &Answer) -> Result<Vec<u8>, Error>>(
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
        // The body goes. Its token ids may take twice its size, and so may texts that are to be returned.
        lease.set(2 * body.len());
        let served = texts.purpose.find(&app.registry(), name.as_deref())?;
        Ok((served, texts, encode, lease))
    };
    let (served, texts, encode, lease) =
        read.await.inspect_err(|failure| app.count_unrouted(protocol, failure))?;

    let coding = upload.reply_coding();
    let work = async {
        let mut lease = lease.move_to(&served.account)?;
        let answer = app.tokenizers.run(&served, texts, &mut lease).await?;
        let response = offload(answer.rows.bytes().len().max(lease.bytes()), || {
            encode(served.model.name(), &answer).map(|body| encoded_reply(JSON, body, coding, lease))
        });
        Ok((response?, answer.batch))
    };
    let (mut response, batch) = served.count(context, work).await?;
    batch.write_headers(response.headers_mut());
    Ok(response)
}

async fn models(State(app): State<Arc<App>>) -> Json {
    let created = app.started.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
    let entry = |name| json!({ "id": name, "object": "model", "created": created, "owned_by": "jitney" });
    Json(json!({ "object": "list", "data": app.registry().models.keys().map(entry).collect::<Value>() }))
}
