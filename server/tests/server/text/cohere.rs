//! Cohere's routes.

use serde_json::json;

use crate::support::{text::*, *};

#[tokio::test]
async fn documents_are_ranked_in_coheres_form() {
    let server = one_of_each("").await;
    let documents = json!(["a", { "text": "c c", "title": "a" }, "a c"]);
    for path in ["/rerank", "/v1/rerank", "/v2/rerank"] {
        let body = json!({ "model": "r", "query": "c", "documents": documents, "top_n": 2 });
        let best = json!([{ "index": 1, "relevance_score": 0.881 }, { "index": 2, "relevance_score": 0.5 }]);
        assert_eq!(server.answer(path, body).await["results"], best);
    }
    let body =
        json!({ "query": "c", "documents": ["a c c"], "return_documents": true, "max_tokens_per_doc": 2 });
    let cut = json!([{ "index": 0, "relevance_score": 0.5, "document": { "text": "a c c" } }]);
    assert_eq!(server.answer("/v2/rerank", body).await["results"], cut);
}

#[tokio::test]
async fn texts_are_embedded_with_the_prompt_for_their_purpose() {
    let server =
        encoder(&[("config_sentence_transformers.json", r#"{"prompts": {"query": "c "}}"#)], "").await;
    let cases = [
        ("search_query", "a", [0.0, 0.5, 0.5, 0.5, 0.0, 0.5]),
        ("search_document", "a b", [0.0, 0.5, 0.5, 0.5, 0.5, 0.0]),
        ("clustering", "a b", [0.0, 0.5, 0.5, 0.5, 0.5, 0.0]),
    ];
    for (purpose, text, vector) in cases {
        let body = json!({ "model": "m", "texts": [text], "input_type": purpose });
        assert_eq!(server.answer("/v1/embed", body.clone()).await["embeddings"], json!([vector]));
        let reply = server.answer("/v2/embed", body).await;
        assert_eq!(reply["embeddings"], json!({ "float": [vector] }));
        assert_eq!(
            (&reply["texts"], &reply["meta"]["billed_units"]["input_tokens"]),
            (&json!([text]), &json!(4))
        );
    }
    let body = json!({ "texts": ["?"], "embedding_types": ["base64", "float"], "output_dimension": 1 });
    assert_eq!(
        server.answer("/v2/embed", body).await["embeddings"],
        json!({ "float": [[1.0]], "base64": ["AACAPw=="] })
    );
}

#[tokio::test]
async fn what_cannot_be_honoured_is_refused_in_coheres_form() {
    let server = one_of_each("").await;
    let cases = [
        (
            "/v2/embed",
            json!({ "texts": ["a"], "embedding_types": ["int8"] }),
            r#"expected "float" or "base64""#,
        ),
        ("/v2/embed", json!({ "images": ["data:,"] }), "embeds only texts"),
        (
            "/v2/embed",
            json!({ "texts": ["a", "a a a a a a a"], "truncate": "NONE" }),
            "`texts[1]`: it is longer",
        ),
        (
            "/v2/rerank",
            json!({ "query": "a", "documents": ["a", { "title": "a" }] }),
            "`documents[1]`: it has no `text`",
        ),
        (
            "/v1/rerank",
            json!({ "query": "a", "documents": ["a"], "rank_fields": ["title"] }),
            "`rank_fields`",
        ),
        (
            "/models/r/v1/rerank",
            json!({ "query": "a", "documents": ["a"], "max_chunks_per_doc": 2 }),
            "`max_chunks_per_doc`",
        ),
    ];
    for (path, body, expected) in cases {
        let reply = server.post(path, body.to_string()).await;
        assert_eq!(reply.status, 400, "{body}");
        assert_contains(reply.json()["message"].as_str().unwrap(), expected);
    }
}
