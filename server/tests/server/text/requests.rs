//! Embeddings and reranking.

use std::fs;

use serde_json::{Value, json};

use crate::support::{text::*, *};

#[tokio::test]
async fn each_form_of_input_is_embedded_in_order() {
    let server = encoder(&[], "").await;
    assert_contains(
        &server.banner,
        "m embeds text in 6 dimensions by mean pooling (from 1_Pooling/config.json), normalised, and truncates what is over \
         8 tokens (from tokenizer_config.json).",
    );
    let cases = [
        (json!("a a b"), vec!["<>aab"]),
        (json!(["b", "a b c a b", "", "c dog"]), vec!["<>b", "<>aabbc", "<>", "?<>c"]),
        (json!([1, 3, 3, 2]), vec!["<>aa"]),
        (json!([[1, 4, 2], [1, 5, 3, 2]]), vec!["<>b", "<>ac"]),
        (json!(["a a a b b b c c"]), vec!["<>aaabbb"]),
        (json!([1, 3, 3, 3, 3, 3, 3, 5, 5, 2]), vec!["<>aaaaaa"]),
    ];
    for (input, expected) in cases {
        assert_eq!(server.embedded(json!({ "input": input, "user": "x" })).await, expected, "{input}");
    }
    assert_eq!(server.embedded(json!({ "input": "a a b c", "dimensions": 4 })).await, ["<>aa"]);

    let reply = server
        .post(
            "/v1/embeddings",
            r#"{"input": [[1, 2], [1, 0, 2]], "encoding_format": "base64", "dimensions": 1}"#,
        )
        .await;
    let item = |index, embedding| json!({ "object": "embedding", "index": index, "embedding": embedding });
    let data = [item(0, "AAAAAA=="), item(1, "AACAPw==")];
    let usage = json!({ "prompt_tokens": 5, "total_tokens": 5 });
    assert_eq!(reply.json(), json!({ "object": "list", "data": data, "model": "m", "usage": usage }));
    assert_eq!(server.get("/v1/models").await.json()["data"][0]["id"], "m");
    assert_eq!(server.metric("requests_total protocol=embeddings outcome=ok").await, 8.0);
}

#[tokio::test]
async fn texts_share_batches_across_callers_and_with_tensors() {
    let server = encoder(&[], &format!("--max-batch-size 4 {WAIT_FOREVER}")).await;
    let (list, single, tensors) = tokio::join!(
        server.embedded(json!({ "input": ["a", "b"] })),
        server.post("/v1/embeddings", r#"{"input": "c"}"#),
        server.infer("m", "input_ids INT64 [[1, 1, 1]]; attention_mask INT64 [[1, 1, 1]]"),
    );
    assert_eq!(list, ["<>a", "<>b"]);
    assert_eq!([single, tensors].each_ref().map(|it| it.header("jitney-batch-size")), ["4", "4"]);
}

#[tokio::test]
async fn many_texts_come_back_in_order_however_the_model_is_batched() {
    let (texts, expected): (Vec<_>, Vec<_>) = (0..500)
        .map(|n| {
            (
                "a ".repeat(n % 4) + &"b ".repeat(n % 3),
                format!("<>{}{}", "a".repeat(n % 4), "b".repeat(n % 3)),
            )
        })
        .unzip();
    for flags in
        ["", "--pad-variable-length-inputs false", "--merge-requests false", "--allowed-batch-sizes 4,8"]
    {
        assert_eq!(encoder(&[], flags).await.embedded(json!({ "input": texts })).await, expected, "{flags}");
    }
}

#[tokio::test]
async fn a_bad_request_is_refused_whole_with_its_cause_and_place() {
    let folder =
        Folder::with_models(&[("plain", DOUBLE), ("bare", ENCODER)]).with_text_model("m", ENCODER, &[]);
    let server = folder
        .start("serve m/model.onnx plain.onnx bare.onnx --max-texts 3 --truncate false --token-ids true")
        .await;
    let cases = [
        (json!({}), "the request has no `input`"),
        (json!({ "input": [] }), "`input` is an empty list"),
        (json!({ "input": 5 }), "`input`: expected a string or a list"),
        (json!({ "input": ["a", [3]] }), "`input[1]`: expected a string like the first item"),
        (json!({ "input": [[3], "a"] }), "`input[1]`: expected a list of token ids like the first item"),
        (json!({ "input": [3, 4, "a"] }), "`input[2]`: expected a token id"),
        (json!({ "input": [null] }), "`input[0]`: expected a string, a token id or a list"),
        (json!({ "input": [[3], []] }), "`input[1]`: it has no tokens"),
        (
            json!({ "input": [[3], [3, 6]] }),
            "`input[1]`: token 1 has the id 6, but the model's ids are below 6",
        ),
        (json!({ "input": [[3], [-1]] }), "`input[1]`: expected a token id, but found `-1`"),
        (json!({ "input": ["a", "a", "a", "a"] }), "`input[3]` is past the limit of 3 items"),
        (json!({ "input": ["a", "a a a a a a a"] }), "`input[1]`: it is longer than the `max_length` of 8"),
        (
            json!({ "input": "<".to_owned() + &"é".repeat(2_000_000) }),
            "`input[0]`: its tokens depend on more than 1 MiB",
        ),
        (json!({ "input": "a", "dimensions": 0 }), "`dimensions`: it must be above 0"),
        (json!({ "input": "a", "dimensions": 7 }), "`dimensions` is 7, but the model has only 6"),
        (json!({ "input": "a", "encoding_format": "hex" }), r#"expected "float" or "base64""#),
        (json!({ "input": "a", "model": "bare" }), "`bare` takes no text, because it has no tokenizer.json"),
        (json!({ "input": "a", "model": "plain" }), "because it has no input `input_ids`"),
    ];
    for (body, expected) in cases {
        server.assert_refused(body, 400, expected).await;
    }
    server.assert_refused(json!({ "input": "a", "model": "ada" }), 404, "'ada' is not found").await;
    assert_eq!(server.metric("batch_rows_count").await, 0.0);
    assert_eq!(server.embedded(json!({ "input": "a a a a a a" })).await, ["<>aaaaaa"]);
}

#[tokio::test]
async fn a_full_queue_and_a_missing_key_are_refused_as_openai_does() {
    let flags = format!("--max-batch-size 4 --max-enqueued-batches 1 {WAIT_FOREVER}");
    let server = encoder(&[], &flags).await;
    let waiting = tokio::spawn(server.post("/v1/embeddings", r#"{"input": ["a", "b"]}"#));
    server.wait_for("queued_rows", 2.0).await;
    server.assert_refused(json!({ "input": ["a", "b", "c"] }), 429, "the queue is full").await;
    assert_eq!(server.metric("queued_rows").await, 2.0);
    waiting.abort();
    server.wait_for("queued_rows", 0.0).await;

    let server = Folder::empty().start("JITNEY_API_KEY=k serve --demo").await;
    server.assert_refused(json!({ "input": "a" }), 401, "needs an API key").await;
}

#[tokio::test]
async fn a_long_text_gets_the_tokens_of_the_whole() {
    let server = encoder(&[], "").await;
    let cases = [
        ("b ".repeat(5_000_000), "Right", "<>bbbbbb"),
        (" ".repeat(50_000) + "a", "Right", "<>a"),
        ("a".to_owned() + &" \n".repeat(1_200_000) + "b", "Right", "<>ab"),
        ("é".repeat(1_200_000) + " a", "Right", "?<>a"),
        ("a ".repeat(5_000_000) + "b c" + &" ".repeat(50_000), "Left", "<>aaaabc"),
        ("a ".to_owned() + &"é".repeat(1_200_000), "Left", "?<>a"),
    ];
    for (text, side, expected) in cases {
        assert_eq!(server.embedded(json!({ "input": text, "truncation_direction": side })).await, [expected]);
    }
}

#[tokio::test]
async fn a_list_that_could_never_fit_in_memory_is_not_told_to_retry() {
    let server = encoder(&[], "--memory-budget 256KiB").await;
    server.assert_refused(json!({ "input": vec!["a"; 2000] }), 413, "its share of the `memory_budget`").await;
}

#[tokio::test]
async fn an_exporters_folder_or_a_clone_of_a_hub_repository_is_one_model() {
    let folder =
        Folder::empty().with_text_model("export", ENCODER, &[]).with_text_model("clone", ENCODER, &[]);
    fs::rename(folder.path("clone/model.onnx"), folder.write("clone/onnx/model.onnx", "")).unwrap();
    let server = folder.start("serve export clone/").await;
    for model in ["export", "clone"] {
        assert_eq!(server.embedded(json!({ "model": model, "input": "a" })).await, ["<>a"]);
    }
}

#[tokio::test]
async fn wrong_files_or_lengths_stop_the_load() {
    let cases = [
        (vec![("tokenizer.json", "{")], "", "its tokenizer.json cannot be read"),
        (vec![("config.json", "{\n,")], "", "its config.json cannot be read: key must be a string at line 2"),
        (vec![("tokenizer_config.json", "[]")], "", "its tokenizer_config.json cannot be read"),
        (vec![], "--max-length 2", "it cannot take 2 tokens (it needs at least 4)"),
    ];
    for (files, flags, expected) in cases {
        let folder = Folder::empty().with_text_model("m", ENCODER, &files);
        assert_contains(&folder.failure(&format!("serve m/model.onnx {flags}")).await, expected);
    }
    let server = encoder(&[("tokenizer.json", "{")], "--text-api false").await;
    server.assert_refused(json!({ "input": "a" }), 400, "`text_api` is false").await;
}

#[tokio::test]
async fn a_tokenizer_that_arrives_after_its_model_is_taken_up() {
    let folder = Folder::empty().with_text_model("m", ENCODER, &[]);
    fs::rename(folder.path("m/tokenizer.json"), folder.path("later")).unwrap();
    let server = folder.start(&format!("serve m/model.onnx {QUICK}")).await;
    server.assert_refused(json!({ "input": "a" }), 400, "no tokenizer.json").await;
    fs::rename(server.folder.path("later"), server.folder.path("m/tokenizer.json")).unwrap();
    eventually(200, async || server.post("/v1/embeddings", r#"{"input": "a"}"#).await.status.as_u16()).await;
}

#[tokio::test]
async fn texts_are_ranked_against_a_query_best_first() {
    let folder = Folder::empty().with_text_model("r", CROSS_ENCODER, &[]).with_text_model("m", ENCODER, &[]);
    let server = folder.start("serve r/model.onnx m/model.onnx").await;
    let rank = async |mut body: Value| {
        body["query"] = "c".into();
        server.post("/rerank", body.to_string()).await
    };
    let ranks = rank(json!({ "texts": ["a", "c c", "a c"], "raw_scores": true })).await.json();
    let entry = |index, score: f64| json!({ "index": index, "score": score });
    assert_eq!(ranks, json!([entry(1, 2.0), entry(2, 0.0), entry(0, -5.0)]));
    let ranks = rank(json!({ "texts": ["a c"], "return_text": true })).await.json();
    assert_eq!(ranks, json!([{ "index": 0, "score": 0.5, "text": "a c" }]));

    let best = rank(json!({ "texts": ["a", "c c", "a c"], "raw_scores": true, "top_n": 2 })).await.json();
    assert_eq!(best, json!([entry(1, 2.0), entry(2, 0.0)]));
    rank(json!({ "texts": ["a"], "normalize": true }))
        .await
        .assert_error(400, "`normalize`: this route has no such");

    let long = ["a a a a c"];
    for (side, score) in [("Right", 4.0), ("left", 6.0)] {
        let ranks = rank(json!({ "texts": long, "raw_scores": true, "truncation_direction": side })).await;
        assert_eq!(ranks.json(), json!([entry(0, score)]));
    }
    for (words, score) in [(900, -2.0), (1000, 1.0)] {
        let pair = json!({ "query": "c ".repeat(950), "texts": ["a ".repeat(words)], "raw_scores": true });
        let ranks = server.post("/rerank", pair.to_string()).await.json();
        assert_eq!(ranks, json!([entry(0, score)]), "the longer half gets the odd token");
    }
    rank(json!({ "texts": long, "truncate": false })).await.assert_error(400, "`texts[0]`: it is longer");
    rank(json!({ "texts": ["a", 1] })).await.assert_error(400, "`texts[1]`: expected a string");
    rank(json!({ "texts": [] })).await.assert_error(400, "`texts` is an empty list");
    rank(json!({ "texts": ["a"], "model": "m" })).await.assert_error(400, "model `m` serves /v1/embeddings");
}

#[tokio::test]
async fn the_load_test_speaks_the_embeddings_api() {
    let server = encoder(&[], "").await;
    server.folder.write("texts.txt", "\u{feff}a b\r\n\r\nc\r\nb b a\r\n");
    for (flags, inputs) in
        [("--input texts.txt", "2 requests from texts.txt, rows 2"), ("--distinct 5", "5 made-up")]
    {
        let flags =
            format!("-p embeddings --rows 2 --verify -r 100 -d 200ms --warmup 0s --json out.json {flags}");
        let output =
            server.folder.jitney(&format!("loadtest {} {flags}", server.url)).output().await.unwrap();
        assert!(output.status.success(), "{output:?}");
        let results: Value =
            serde_json::from_slice(&fs::read(server.folder.path("out.json")).unwrap()).unwrap();
        assert_contains(results["inputs"].as_str().unwrap(), inputs);
    }
    assert_eq!(server.metric("batch_rows_sum").await, 2.0 * f64::from(2 + 20 + 5 + 20));
}
