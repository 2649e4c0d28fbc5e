//! Embeddings and reranking.

use std::fs;

use serde_json::{Value, json};

use crate::support::{text::*, *};

async fn encoder(files: &[(&str, &str)], flags: &str) -> Server {
    Folder::empty().with_text_model("m", ENCODER, files).start(&format!("serve m/model.onnx {flags}")).await
}

async fn assert_refused(server: &Server, body: Value, status: u16, expected: &str) {
    let reply = server.post("/v1/embeddings", body.to_string()).await;
    assert_eq!(reply.status, status, "{body}: {reply:?}");
    assert_contains(reply.json()["error"]["message"].as_str().unwrap(), expected);
}

#[tokio::test]
async fn each_form_of_input_is_embedded_in_order() {
    let server = encoder(&[], "").await;
    assert_contains(
        &server.banner,
        "m embeds text in 6 dimensions by mean pooling (from the default), normalised, and truncates what is over \
         8 tokens (from tokenizer_config.json).",
    );
    let cases = [
        (json!("a a b"), vec!["<>aab"]),
        (json!(["b", "a b c a b", "", "c dog"]), vec!["<>b", "<>aabbc", "<>", "?<>c"]),
        (json!([1, 3, 3]), vec!["<aa"]),
        (json!([[4], [5, 3]]), vec!["b", "ac"]),
        (json!(["a a a b b b c c"]), vec!["<>aaabbb"]),
        (json!([1, 3, 3, 3, 3, 3, 3, 5, 5, 2]), vec!["<>aaaaaa"]),
    ];
    for (input, expected) in cases {
        assert_eq!(server.embedded(json!({ "input": input, "user": "x" })).await, expected, "{input}");
    }
    assert_eq!(server.embedded(json!({ "input": "a a b c", "dimensions": 4 })).await, ["<>aa"]);

    let reply = server
        .post("/v1/embeddings", r#"{"input": [[1], [0, 0]], "encoding_format": "base64", "dimensions": 2}"#)
        .await;
    let item = |index, embedding| json!({ "object": "embedding", "index": index, "embedding": embedding });
    let data = [item(0, "AAAAAAAAgD8="), item(1, "AACAPwAAAAA=")];
    let usage = json!({ "prompt_tokens": 3, "total_tokens": 3 });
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
    let server = folder.start("serve m/model.onnx plain.onnx bare.onnx --max-texts 3 --truncate false").await;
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
        (json!({ "input": ["a", "a", "a", "a"] }), "`input[3]` is past the limit of 3 texts"),
        (json!({ "input": ["a", "a a a a a a a"] }), "`input[1]`: it is longer than the `max_length` of 8"),
        (json!({ "input": " ".repeat(3000) + "a" }), "`input[0]`: it is longer than"),
        (json!({ "input": "a", "dimensions": 0 }), "`dimensions`: it must be above 0"),
        (json!({ "input": "a", "dimensions": 7 }), "`dimensions` is 7, but model `m` has only 6"),
        (json!({ "input": "a", "encoding_format": "hex" }), r#"expected "float" or "base64""#),
        (json!({ "input": "a", "model": "bare" }), "`bare` takes no text, because it has no tokenizer.json"),
        (json!({ "input": "a", "model": "plain" }), "because it has no input `input_ids`"),
    ];
    for (body, expected) in cases {
        assert_refused(&server, body, 400, expected).await;
    }
    assert_refused(&server, json!({ "input": "a", "model": "ada" }), 404, "'ada' is not found").await;
    assert_eq!(server.metric("batch_rows_count").await, 0.0);
    assert_eq!(server.embedded(json!({ "input": "a a a a a a" })).await, ["<>aaaaaa"]);
}

#[tokio::test]
async fn a_full_queue_and_a_missing_key_are_refused_as_openai_does() {
    let flags = format!("--max-batch-size 4 --max-enqueued-batches 1 {WAIT_FOREVER}");
    let server = encoder(&[], &flags).await;
    let waiting = tokio::spawn(server.post("/v1/embeddings", r#"{"input": ["a", "b"]}"#));
    server.wait_for("queued_rows", 2.0).await;
    assert_refused(&server, json!({ "input": ["a", "b", "c"] }), 429, "the queue is full").await;
    assert_eq!(server.metric("queued_rows").await, 2.0);
    waiting.abort();
    server.wait_for("queued_rows", 0.0).await;

    let server = Folder::empty().start("JITNEY_API_KEY=k serve --demo").await;
    assert_refused(&server, json!({ "input": "a" }), 401, "needs an API key").await;
}

#[tokio::test]
async fn a_huge_text_is_read_only_as_far_as_it_can_count() {
    let server = encoder(&[], "").await;
    let texts = ["b ".repeat(5_000_000), " ".repeat(1500) + "a", "é".repeat(5_000_000) + " a"];
    assert_eq!(server.embedded(json!({ "input": texts })).await, ["<>bbbbbb", "<>a", "?<>"]);
}

#[tokio::test]
async fn the_models_files_choose_the_pooling_and_the_length() {
    const POOLING: &str = "1_Pooling/config.json";
    let sentence = |text| vec![("sentence_bert_config.json", text)];
    let prompts = r#"{"default_prompt_name": "q", "prompts": {"q": "c "}}"#;
    let cases = [
        (vec![], "--pooling CLS", "<"),
        (vec![], "--pooling max", "?<>ab"),
        (
            vec![(POOLING, r#"{"pooling_mode_lasttoken": true, "pooling_mode_cls_token": false}"#)],
            "--pooling cls",
            ">",
        ),
        (vec![(POOLING, "\u{feff}{\r\n\"pooling_mode\": \"cls\"\r\n}\r\n")], "", "<"),
        (sentence(r#"{"max_seq_length": 5}"#), "", "<>aab"),
        (sentence(r#"{"max_seq_length": 5}"#), "--max-length 4", "<>aa"),
        (sentence(r#"{"do_lower_case": true}"#), "", "<>aabc"),
        (vec![("config.json", r#"{"max_position_embeddings": 7, "model_type": "roberta"}"#)], "", "<>aab"),
        (vec![("tokenizer_config.json", r#"{"model_max_length": 1e30}"#)], "", "<>aa"),
        (vec![("tokenizer_config.json", r#"{"truncation_side": "left"}"#)], "", "?<>b"),
        (vec![("config.json", r#"{"limit": [-Infinity, NaN], "max_position_embeddings": 4}"#)], "", "<>aa"),
        (vec![("config_sentence_transformers.json", prompts)], "", "?<>aabc"),
    ];
    for (files, flags, expected) in cases {
        let server = encoder(&files, flags).await;
        assert_eq!(server.embedded(json!({ "input": "a a b C" })).await, [expected], "{files:?} {flags}");
    }
}

#[tokio::test]
async fn a_sentence_vector_is_used_as_it_is_and_a_fixed_length_is_filled() {
    let pooled = format!(
        "{ENCODER}\n sentence_embedding = ReduceMax(last_hidden_state) axes=[1] keepdims=0\n output sentence_embedding FP32[N,6]"
    );
    let dense = [("modules.json", r#"[{"type": "sentence_transformers.models.Dense"}]"#)];
    let folder = (Folder::empty().with_text_model("pooled", &pooled, &dense))
        .with_text_model("dense", ENCODER, &dense)
        .with_text_model("fixed", &ENCODER.replace(",L", ",6"), &[]);
    let server = folder.start("serve pooled/model.onnx dense/model.onnx fixed/model.onnx").await;
    let input = ["a a", "b b b b c"];
    assert_eq!(server.embedded(json!({ "model": "pooled", "input": input })).await, ["<>a", "<>bc"]);
    assert_eq!(server.embedded(json!({ "model": "fixed", "input": input })).await, ["<>aa", "<>bbbb"]);
    assert_refused(&server, json!({ "model": "dense", "input": "a" }), 400, "has a Dense step").await;
    assert_refused(&server, json!({ "input": "a" }), 400, r#"choose one of ["fixed", "pooled"]"#).await;
}

#[tokio::test]
async fn only_an_output_that_is_an_embedding_is_taken_for_one() {
    let with = |name: &str| {
        format!(
            "{ENCODER}\n {name} = ReduceMax(last_hidden_state) axes=[1] keepdims=0\n output {name} FP32[N,6]"
        )
    };
    let only = |name: &str| with(name).replace("output last_hidden_state FP32[N,L,6]", "");
    let classifier = [("config.json", r#"{"architectures": ["BertForSequenceClassification"]}"#)];
    let half_copied = [("modules.json", r#"[{"type": "sentence_transformers.models.Pooling"}]"#)];
    let cases: [(_, &[_], _, _); 8] = [
        (with("embeddings"), &[], "", Ok("<>a")),
        (with("pooler_output").replace("last_hidden_state", "z"), &[], "", Ok("<>aa")),
        (with("logits"), &[], "", Ok("<>aa")),
        (with("own"), &[], "--text-output own", Ok("<>a")),
        (only("y"), &[], "", Ok("<>a")),
        (only("y"), &classifier, "", Err("none of its outputs looks like an embedding")),
        (only("pooler_output"), &[], "", Err("`text_output` can name one")),
        (ENCODER.into(), &half_copied, "", Err("no 1_Pooling/config.json")),
    ];
    for (model, files, flags, expected) in cases {
        let server =
            Folder::empty().with_text_model("m", &model, files).start(&format!("serve m {flags}")).await;
        match expected {
            Ok(tokens) => assert_eq!(server.embedded(json!({ "input": "a a" })).await, [tokens], "{model}"),
            Err(reason) => assert_refused(&server, json!({ "input": "a a" }), 400, reason).await,
        }
    }
}

#[tokio::test]
async fn a_list_that_could_never_fit_in_memory_is_not_told_to_retry() {
    let server = encoder(&[], "--memory-budget 256KiB").await;
    assert_refused(&server, json!({ "input": vec!["a"; 2000] }), 413, "its share of the `memory_budget`")
        .await;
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
        (vec![], "--max-length 2", "it cannot take 2 tokens (it needs at least 4)"),
    ];
    for (files, flags, expected) in cases {
        let folder = Folder::empty().with_text_model("m", ENCODER, &files);
        assert_contains(&folder.failure(&format!("serve m/model.onnx {flags}")).await, expected);
    }
    let server = encoder(&[("tokenizer.json", "{")], "--text-api false").await;
    assert_refused(&server, json!({ "input": "a" }), 400, "`text_api` is false").await;
}

#[tokio::test]
async fn a_tokenizer_that_arrives_after_its_model_is_taken_up() {
    let folder = Folder::empty().with_text_model("m", ENCODER, &[]);
    fs::rename(folder.path("m/tokenizer.json"), folder.path("later")).unwrap();
    let server = folder.start(&format!("serve m/model.onnx {QUICK}")).await;
    assert_refused(&server, json!({ "input": "a" }), 400, "no tokenizer.json").await;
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
