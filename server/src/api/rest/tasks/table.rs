//! Every task route, with the models that it suits. A refusal lists a model's routes in this order.

use jitney_models::{Model, Task};
use jitney_protocol::{
    envelope::BodyKind,
    text::{classify, cohere, embeddings, rerank, tei},
};

use super::{
    info,
    job::{Handler, Job, Prepared, TaskRoute},
    pictures, text, tokens,
};
use crate::{
    api::rest::route::Operation,
    base::{failure::Failure, outcome::Protocol},
};

const OPENAI: Handler = Handler::Infer(Some(Protocol::Embeddings), |job| {
    Box::pin(text::prepare(job, embeddings::decode_request))
});
const RERANK: Handler =
    Handler::Infer(Some(Protocol::Rerank), |job| Box::pin(text::prepare(job, rerank::decode_request)));
const EMBED: Handler = Handler::Infer(Some(Protocol::Embeddings), |job| Box::pin(embed(job)));
const COHERE_RERANK: Option<Operation> =
    post("Rank documents, as in Cohere's API", "CohereRerankRequest", "Ranks");
const COHERE_EMBED: Option<Operation> =
    post("Embed texts, as in Cohere's API", "CohereEmbedRequest", "CohereEmbeddings");

pub static ROUTES: &[TaskRoute] = &[
    TaskRoute {
        path: "/v1/embeddings",
        suits: embeds_text,
        handler: OPENAI,
        operation: post("Embed texts, as in OpenAI's API", "EmbeddingsRequest", "Embeddings"),
    },
    TaskRoute { path: "/embeddings", suits: embeds_text, handler: OPENAI, operation: None },
    TaskRoute {
        path: "/embed",
        suits: embeds,
        handler: EMBED,
        operation: post("Embed each input, as in TEI", "EmbedRequest", "Vectors"),
    },
    TaskRoute {
        path: "/embed_all",
        suits: |model| model.text().is_ok_and(|text| text.has_token_vectors()),
        handler: Handler::Infer(Some(Protocol::Embeddings), |job| {
            Box::pin(text::prepare(job, tei::decode_embed_all))
        }),
        operation: post("Give each token's vector, as in TEI", "EmbedAllRequest", "TokenVectors"),
    },
    // No model gives sparse vectors, but the refusal names the routes that do work.
    TaskRoute { path: "/embed_sparse", suits: |_| false, handler: EMBED, operation: None },
    TaskRoute {
        path: "/similarity",
        suits: embeds_text,
        handler: Handler::Infer(Some(Protocol::Embeddings), |job| {
            Box::pin(text::prepare(job, tei::decode_similarity))
        }),
        operation: post("Compare texts with one text, as in TEI", "SimilarityRequest", "Vector"),
    },
    TaskRoute {
        path: "/v1/embed",
        suits: embeds_text,
        handler: Handler::Infer(Some(Protocol::Embeddings), |job| {
            Box::pin(text::prepare(job, cohere::decode_embed_v1))
        }),
        operation: COHERE_EMBED,
    },
    TaskRoute {
        path: "/v2/embed",
        suits: embeds_text,
        handler: Handler::Infer(Some(Protocol::Embeddings), |job| {
            Box::pin(text::prepare(job, cohere::decode_embed_v2))
        }),
        operation: COHERE_EMBED,
    },
    TaskRoute {
        path: "/rerank",
        suits: reranks,
        handler: RERANK,
        operation: post("Rank texts against a query, as in TEI or Cohere's API", "RerankRequest", "Ranks"),
    },
    TaskRoute { path: "/v1/rerank", suits: reranks, handler: RERANK, operation: COHERE_RERANK },
    TaskRoute { path: "/v2/rerank", suits: reranks, handler: RERANK, operation: COHERE_RERANK },
    TaskRoute {
        path: "/predict",
        suits: classifies,
        handler: Handler::Infer(Some(Protocol::Classify), |job| Box::pin(predict(job))),
        operation: post("Classify each input, as in TEI", "ClassifyRequest", "Labels"),
    },
    TaskRoute {
        path: "/",
        suits: has_a_task,
        handler: Handler::Infer(None, |job| Box::pin(any_task(job))),
        operation: post("Do the model's task, as Hugging Face's clients ask", "TaskRequest", "TaskAnswer"),
    },
    TaskRoute {
        path: "/tokenize",
        suits: takes_text,
        handler: Handler::Describe(|job| Box::pin(tokens::tokenize(job))),
        operation: post("Give each text's tokens, as in TEI", "TokenizeRequest", "Tokens"),
    },
    TaskRoute {
        path: "/decode",
        suits: takes_text,
        handler: Handler::Describe(|job| Box::pin(tokens::decode(job))),
        operation: post("Turn token ids into text, as in TEI", "DecodeRequest", "Texts"),
    },
    TaskRoute {
        path: "/info",
        suits: takes_text,
        handler: Handler::Describe(|job| Box::pin(async { info::info(job) })),
        operation: Some(Operation::get("Describe a model, as in TEI", "Info")),
    },
];

async fn embed(job: Job<'_>) -> Result<Prepared<'_>, Failure> {
    match job.served.model.image() {
        Some(_) => pictures::prepare(job).await,
        None => text::prepare(job, tei::decode_embed).await,
    }
}

async fn predict(job: Job<'_>) -> Result<Prepared<'_>, Failure> {
    match job.served.model.image() {
        Some(_) => pictures::prepare(job).await,
        None => text::prepare(job, classify::decode_predict).await,
    }
}

/// `POST /` does whatever the model is for.
async fn any_task(job: Job<'_>) -> Result<Prepared<'_>, Failure> {
    let model = &job.served.model;
    match (model.task(), job.kind) {
        (Some(Task::EmbedImage | Task::ClassifyImage), _) => pictures::prepare(job).await,
        (Some(Task::Embed), BodyKind::Similarity) => text::prepare(job, tei::decode_similarity).await,
        (Some(Task::Embed), _) => embed(job).await,
        (Some(Task::Rerank), kind)
            if !matches!(kind, BodyKind::Items | BodyKind::TextOrPictures) || !classifies(model) =>
        {
            text::prepare(job, rerank::decode_request).await
        }
        (Some(Task::Rerank | Task::Classify) | None, _) => {
            text::prepare(job, classify::decode_pipeline).await
        }
    }
}

const fn post(summary: &'static str, request: &'static str, response: &'static str) -> Option<Operation> {
    Some(Operation::post(summary, request, response))
}

fn has_a_task(model: &Model) -> bool {
    model.task().is_some()
}

fn takes_text(model: &Model) -> bool {
    model.text().is_ok()
}

fn embeds_text(model: &Model) -> bool {
    model.task() == Some(Task::Embed)
}

fn embeds(model: &Model) -> bool {
    matches!(model.task(), Some(Task::Embed | Task::EmbedImage))
}

fn reranks(model: &Model) -> bool {
    model.task() == Some(Task::Rerank)
}

fn classifies(model: &Model) -> bool {
    model.task() == Some(Task::ClassifyImage) || model.text().is_ok_and(|text| text.labels().is_some())
}
