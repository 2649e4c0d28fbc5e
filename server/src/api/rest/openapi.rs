//! `/openapi.json`, made from the table of routes, the protobuf messages and the `schemas.json` files.

use std::sync::Arc;

use axum::{extract::State, routing::get};
use http::Method;
use jitney_protocol::pb::{Int64, inference::*, json_schema, tensorflow::serving::GetModelStatusResponse};
use serde_json::{Map, Value, json};

use super::{
    reply::{Dialect, Json},
    route::{Operation, Route},
};
use crate::{base::failure::Cause, state::app::App};

const ERRORS: [(Cause, &str); 8] = [
    (Cause::Invalid, "The request is malformed, or does not fit the model."),
    (Cause::Unauthenticated, "The server has keys, and the request has none of them."),
    (Cause::NotFound, "There is no such model or version."),
    (Cause::Stalled, "The request's body stopped coming."),
    (Cause::TooLarge, "The request is too large ever to be served."),
    (Cause::Internal, "The model or the server failed."),
    (
        Cause::Unavailable,
        "The queue is full, the reply would be late, or the server is loading or shutting down. See Retry-After.",
    ),
    (Cause::Expired, "The request's own timeout, or the server's, ran out."),
];

impl Operation {
    fn describe(&self, path: &str, models: &[String]) -> Value {
        let parameters = [
            ("model", json!({ "type": "string", "minLength": 1, "examples": models })),
            ("version", json!({ "type": "string", "minLength": 1, "examples": ["1"] })),
        ];
        let parameters = (parameters.into_iter().filter(|(name, _)| path.contains(&format!("{{{name}}}"))))
            .map(|(name, schema)| json!({ "name": name, "in": "path", "required": true, "schema": schema }));
        let mut operation = json!({ "summary": self.summary, "parameters": parameters.collect::<Value>() });

        operation["responses"]["200"] =
            json!({ "description": "Success.", "content": content(self.response) });
        let dialect = Dialect::of(path);
        let error = content(match dialect {
            Dialect::Plain => "Error",
            Dialect::OpenAi => "OpenAiError",
            Dialect::Tei => "TeiError",
            Dialect::Cohere => "CohereError",
        });
        for (cause, description) in ERRORS {
            operation["responses"][dialect.status(cause).as_str()] =
                json!({ "description": description, "content": error });
        }
        if let Some(request) = self.request {
            operation["requestBody"] =
                json!({ "required": request != "IndexRequest", "content": content(request) });
        }
        operation
    }
}

fn content(name: &str) -> Value {
    let schema = json!({ "schema": { "$ref": format!("#/components/schemas/{name}") } });
    match name {
        "Metrics" => json!({ "text/plain": schema }),
        "InferResponse" => json!({ "application/json": schema, "application/octet-stream": {} }),
        "RecordsRequest" => {
            json!({ "application/json": schema, "text/csv": { "schema": { "type": "string" } } })
        }
        "EmbedRequest" | "ClassifyRequest" | "TaskRequest" => {
            json!({ "application/json": schema, "image/jpeg": {}, "image/png": {}, "image/webp": {} })
        }
        _ => json!({ "application/json": schema }),
    }
}

/// The route of the document that describes `routes`.
pub fn route(routes: &[Route]) -> Route {
    let (path, own) = ("/openapi.json", Operation::get("This document", "OpenApi"));
    let described = routes.iter().filter_map(|route| Some((route.path.clone(), route.operation?)));
    let operations: Arc<[_]> = described.chain([(path.into(), own)]).collect();
    Route::new(path, get(async move |State(app): State<Arc<App>>| document(&app, &operations)), own)
}

/// A body that is a protobuf message takes its schema from the message, so the two cannot drift apart.
fn schemas() -> Value {
    let read = |text| serde_json::from_str::<Map<_, _>>(text).expect("the file is a JSON object");
    let files = [include_str!("schemas.json"), include_str!("tasks/schemas.json")];
    let mut schemas: Value = files.into_iter().flat_map(read).collect();
    schemas["ServerMetadata"] = json_schema::<ServerMetadataResponse>(Int64::Number);
    schemas["ModelMetadata"] = json_schema::<ModelMetadataResponse>(Int64::Number);
    schemas["ModelConfig"] = json_schema::<ModelConfig>(Int64::Number);
    schemas["Statistics"] = json_schema::<ModelStatisticsResponse>(Int64::Number);
    schemas["Index"] = json_schema::<RepositoryIndexResponse>(Int64::Number)["properties"]["models"].take();
    schemas["ModelStatus"] = json_schema::<GetModelStatusResponse>(Int64::String);
    schemas
}

fn document(app: &App, operations: &[(String, Operation)]) -> Json {
    let models: Vec<_> = app.registry().models.keys().cloned().collect();
    let mut document = json!({
        "openapi": "3.1.0",
        "info": {
            "title": "Jitney",
            "version": env!("CARGO_PKG_VERSION"),
            "description": "The Open Inference Protocol under /v2, TF Serving's API under /v1/models, and the task routes of OpenAI, TEI and Cohere. \
                            Floats that are not finite are the bare words NaN, Infinity and -Infinity.",
        },
        "components": { "schemas": schemas() },
    });
    for (path, operation) in operations {
        let method = if operation.request.is_some() { Method::POST } else { Method::GET };
        document["paths"][format!("{path}{}", operation.verb)][method.as_str().to_lowercase()] =
            operation.describe(path, &models);
    }
    Json(document)
}
