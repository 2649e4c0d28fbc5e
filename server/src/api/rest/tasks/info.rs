//! Describes models to the clients of TEI and OpenAI.

use std::sync::Arc;

use axum::{extract::State, response::Response};
use jitney_config::{Precision, Source};
use jitney_models::{Task, TextModel};
use serde_json::{Value, json};

use super::job::{Described, Job};
use crate::{
    api::rest::{
        monitoring::readiness,
        reply::{Dialect, Json},
        route::Target,
    },
    base::failure::Failure,
    call::{
        describe,
        task::{invalid, served_name},
    },
    state::app::App,
};

pub fn info(Job { app, served, lease, .. }: Job<'_>) -> Result<Described, Failure> {
    let (model, text) = (&served.model, served.model.text().map_err(invalid)?);
    let (id, revision) = match &model.config().source {
        Source::Hub(hub) => (format!("{}/{}", hub.owner, hub.repo), hub.revision.clone()),
        _ => (model.name().into(), None),
    };
    let limits = model.queued().ok_or_else(|| invalid("a pipeline has no limits of its own"))?.queue.limits();
    let info = json!({
        "model_id": id,
        "model_sha": revision,
        "model_dtype": if model.config().precision == Precision::Int8 { "int8".into() } else { text.dtype() },
        "served_model_name": model.name(),
        "model_type": model_type(text),
        "max_concurrent_requests": limits.capacity,
        "max_input_length": text.longest,
        "max_batch_tokens": limits.tokens.unwrap_or(limits.rows.saturating_mul(text.longest)),
        "max_batch_requests": limits.rows,
        "max_client_batch_size": app.config.limits.max_texts,
        "auto_truncate": text.truncates && text.max_length.is_some(),
        "tokenization_workers": app.preparing.cores,
        "version": env!("CARGO_PKG_VERSION"),
        "sha": null,
        "docker_label": null,
    });
    Ok(Described { json: info.to_string().into(), lease })
}

fn model_type(text: &TextModel) -> Value {
    let names = || text.labels().into_iter().flat_map(|labels| &labels.names).enumerate();
    let labels = json!({
        "id2label": names().map(|(id, name)| (id.to_string(), name.as_str())).collect::<Value>(),
        "label2id": names().map(|(id, name)| (name.as_str(), id)).collect::<Value>(),
    });
    match text.task() {
        Task::Embed => {
            json!({ "embedding": { "pooling": text.pooling().map_or("model", |it| it.value.name()) } })
        }
        Task::Rerank => json!({ "reranker": labels }),
        _ => json!({ "classifier": labels }),
    }
}

pub async fn model_health(State(app): State<Arc<App>>, target: Target) -> Response {
    let name = served_name(&app.registry(), target.get("model")).to_owned();
    match app.is_model_ready(&name, target.get("version")) {
        Ok(is_ready) => readiness(is_ready, json!({ "name": name })),
        Err(failure) => Dialect::Tei.reply(failure),
    }
}

pub async fn models(State(app): State<Arc<App>>) -> Json {
    let entries: Value =
        app.registry().models.keys().map(|name| describe::openai_model(&app, name)).collect();
    Json(json!({ "object": "list", "data": entries }))
}
