//! The routes of text-embeddings-inference.

use serde_json::json;

use crate::support::{text::*, *};

const PROMPTS: (&str, &str) = ("config_sentence_transformers.json", r#"{"prompts": {"query": "c "}}"#);

#[tokio::test]
async fn embed_honours_each_option() {
    let server = encoder(&[PROMPTS], "").await;
    let cases = [
        (
            json!({ "inputs": "a b", "options": { "wait_for_model": true } }),
            json!([[0.0, 0.5, 0.5, 0.5, 0.5, 0.0]]),
        ),
        (json!({ "inputs": [1, 3, 4, 2], "normalize": false }), json!([[0.0, 0.25, 0.25, 0.25, 0.25, 0.0]])),
        (json!({ "inputs": ["a", "b"], "dimensions": 2 }), json!([[0.0, 1.0], [0.0, 1.0]])),
        (
            json!({ "inputs": "a", "prompt_name": "query", "dimensions": null }),
            json!([[0.0, 0.5, 0.5, 0.5, 0.0, 0.5]]),
        ),
        (
            json!({ "inputs": "a a b b b b b b", "truncation_direction": "Left", "parameters": { "normalize": false } }),
            json!([[0.0, 0.125, 0.125, 0.0, 0.75, 0.0]]),
        ),
    ];
    for (body, expected) in cases {
        for path in ["/embed", "/"] {
            assert_eq!(server.answer(path, body.clone()).await, expected, "{path} {body}");
        }
    }
}

#[tokio::test]
async fn embed_all_gives_each_texts_own_tokens_whatever_the_pooling() {
    let hot = |id| Vec::from_iter((0..6).map(|at| f64::from(at == id)));
    for flags in ["", "--pooling cls"] {
        let vectors =
            encoder(&[], flags).await.answer("/embed_all", json!({ "inputs": ["a b c", ""] })).await;
        let (long, empty) = ([1, 3, 4, 5, 2].map(hot), [1, 2].map(hot));
        assert_eq!(vectors, json!([long, empty]), "{flags}");
    }
}

#[tokio::test]
async fn similarity_is_the_cosine_with_each_sentence() {
    let server = one_of_each("").await;
    let inputs = json!({ "source_sentence": "a b", "sentences": ["a c", "b a", "c ?"] });
    for path in ["/similarity", "/"] {
        assert_eq!(server.answer(path, json!({ "inputs": inputs })).await, json!([0.75, 1.0, 0.5]));
    }
    let inputs = json!({ "source_sentence": "a", "sentences": ["a", "a a a a a a a"] });
    let body = json!({ "inputs": inputs, "parameters": { "truncate": false } });
    server
        .post("/similarity", body.to_string())
        .await
        .assert_error(400, "`inputs.sentences[1]`: it is longer");
}

#[tokio::test]
async fn tokens_have_their_places_and_decode_again() {
    let server = encoder(&[PROMPTS], "").await;
    let own = |id, text, start: u8, stop: u8| json!({ "id": id, "text": text, "special": false, "start": start, "stop": stop });
    let added = |id, text| json!({ "id": id, "text": text, "special": true, "start": null, "stop": null });
    let tokens = server.answer("/tokenize", json!({ "inputs": "é  b" })).await;
    assert_eq!(tokens, json!([[added(1, "<"), own(0, "é", 0, 2), own(4, "b", 4, 5), added(2, ">")]]));
    let body = json!({ "inputs": ["a", ""], "add_special_tokens": false, "prompt_name": "query" });
    let tokens = server.answer("/tokenize", body).await;
    assert_eq!(tokens, json!([[own(5, "c", 0, 1), own(3, "a", 2, 3)], [own(5, "c", 0, 1)]]));
    let long = server.answer("/tokenize", json!({ "inputs": "a ".repeat(20) })).await;
    assert_eq!(long[0].as_array().unwrap().len(), 22, "nothing is cut");

    assert_eq!(server.answer("/decode", json!({ "ids": [1, 3, 4, 2] })).await, json!(["a b"]));
    let body = json!({ "ids": [[1, 3], [5]], "skip_special_tokens": false });
    assert_eq!(server.answer("/decode", body).await, json!(["< a", "c"]));
    server.post("/decode", r#"{"ids": [[1], [6]]}"#).await.assert_error(400, "`ids[1]`: it has the id 6");
}

#[tokio::test]
async fn info_tells_each_models_type_and_limits() {
    let server = one_of_each("--max-texts 7").await;
    let info = server.get("/models/m/info").await.json();
    let fields = ["model_id", "model_dtype", "max_input_length", "max_client_batch_size", "auto_truncate"];
    assert_eq!(json!(fields.map(|key| &info[key])), json!(["m", "float32", 8, 7, true]));
    assert_eq!(info["model_type"], json!({ "embedding": { "pooling": "mean" } }));
    let one = json!({ "id2label": { "0": "LABEL_0" }, "label2id": { "LABEL_0": 0 } });
    assert_eq!(server.get("/models/r/info").await.json()["model_type"], json!({ "reranker": one }));
    assert_eq!(server.get("/models/c/info").await.json()["model_type"]["classifier"]["label2id"]["C"], 2);
    server.get("/info").await.assert_error(400, r#"choose one of ["c", "m", "r"]"#);
}

#[tokio::test]
async fn an_option_that_a_route_cannot_honour_is_refused() {
    let server = encoder(&[], "").await;
    let cases = [
        ("/embed", json!({ "inputs": "a", "pooling": "cls" }), "`pooling`: this route has no such field"),
        ("/embed", json!({ "inputs": "a", "prompt_name": "query" }), "define no prompts"),
        (
            "/embed",
            json!({ "inputs": ["a", "a a a a a a a"], "truncate": false }),
            "`inputs[1]`: it is longer",
        ),
        (
            "/embed_all",
            json!({ "inputs": "a", "normalize": true }),
            "`normalize`: this route has no such field",
        ),
        ("/tokenize", json!({ "inputs": "a", "truncate": true }), "this route cuts nothing"),
        ("/embed_sparse", json!({ "inputs": "a" }), "but not /embed_sparse"),
    ];
    for (path, body, expected) in cases {
        let reply = server.post(path, body.to_string()).await;
        reply.assert_error(400, expected);
        assert_eq!(reply.json()["error_type"], "Validation");
    }
}

#[tokio::test]
async fn a_default_prompt_gives_way_to_the_requests_own() {
    for (flags, expected) in [("--default-prompt-name query", "<>ac"), ("--default-prompt b", "?<>")] {
        let folder = Folder::empty().with_text_model("m", ENCODER, &[PROMPTS]);
        let server = folder.start(&format!("serve --model-id m {flags}")).await;
        assert_eq!(server.embedded(json!({ "input": "a" })).await, [expected], "{flags}");
        assert_eq!(server.embedded(json!({ "input": "b", "prompt_name": "query" })).await, ["<>bc"]);
    }
    let folder = Folder::empty().with_text_model("m", ENCODER, &[PROMPTS]);
    assert_contains(&folder.failure("serve m --default-prompt-name x").await, "the model has no prompt `x`");
}

#[tokio::test]
async fn tokenising_counts_the_memory_of_the_texts_that_are_read_at_once() {
    let server = encoder(&[], "--memory-budget 4MiB").await;
    let long = json!({ "inputs": "a ".repeat(5000) });
    server.post("/tokenize", long.to_string()).await.assert_error(413, "memory_budget");
    let many = json!({ "inputs": vec![format!("{:1000}", "a"); 50] });
    assert_eq!(server.answer("/tokenize", many).await[49][1]["id"], 3);
}
