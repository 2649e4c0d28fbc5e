//! What a text model's files, its settings and a request's options choose, and what is refused.

use serde_json::{Value, json};

use crate::support::{text::*, *};

const TOKENIZER: &str = "tokenizer.json";
const TOKENIZER_CONFIG: &str = "tokenizer_config.json";
const CONFIG: &str = "config.json";
const MODULES: &str = "modules.json";
const STEP: &str = "sentence_bert_config.json";
const SENTENCE: &str = "config_sentence_transformers.json";

type Files<'a> = &'a [(&'a str, &'a str)];

/// `expected` is the tokens that the vector counts, or a part of the refusal.
async fn check(server: &Server, body: Value, expected: Result<&str, &str>) {
    match expected {
        Ok(tokens) => assert_eq!(server.embedded(body.clone()).await, [tokens], "{body}\n{}", server.banner),
        Err(reason) => server.assert_refused(body, 400, reason).await,
    }
}

/// Serves all the models at once, which is quicker than a server for each.
async fn check_models(flags: &str, input: &str, cases: &[(&str, Files<'_>, Result<&str, &str>)]) {
    let (mut folder, mut command) = (Folder::empty(), format!("serve {flags}"));
    for (at, (model, files, _)) in cases.iter().enumerate() {
        folder = folder.with_text_model(&format!("m{at}"), model, files);
        command += &format!(" m{at}/model.onnx");
    }
    let server = folder.start(&command).await;
    for (at, (.., expected)) in cases.iter().enumerate() {
        check(&server, json!({ "model": format!("m{at}"), "input": input }), *expected).await;
    }
}

fn steps(steps: &[(&str, &str)]) -> String {
    let step = |(class, path): &(&str, &str)| json!({ "type": format!("sentence_transformers.models.{class}"), "path": path });
    steps.iter().map(step).collect::<Value>().to_string()
}

/// The test tokenizer, with these parts replaced.
fn tokenizer_with(changes: Value) -> String {
    let mut all: Value = serde_json::from_str(&tokenizer()).unwrap();
    changes.as_object().unwrap().iter().for_each(|(key, value)| all[key] = value.clone());
    all.to_string()
}

/// The encoder, with one more output that marks each token that the text has.
fn with_pooled(name: &str) -> String {
    format!("{ENCODER}\n {name} = ReduceMax(last_hidden_state) axes=[1] keepdims=0\n output {name} FP32[N,6]")
}

fn only_pooled(name: &str) -> String {
    with_pooled(name).replace("output last_hidden_state FP32[N,L,6]", "")
}

#[tokio::test]
async fn the_files_choose_the_pooling_the_length_and_the_tokens() {
    let moved = steps(&[("Transformer", "0_T"), ("Pooling", "p"), ("Normalize", "n")]);
    let plain = steps(&[("Transformer", ""), ("Pooling", "1_Pooling")]);
    let bert = tokenizer_with(json!({ "normalizer": { "type": "BertNormalizer", "clean_text": true,
        "handle_chinese_chars": true, "strip_accents": null, "lowercase": false } }));
    let prompts = r#"{"default_prompt_name": "q", "prompts": {"q": "c "}}"#;
    let cases: [(Files<'_>, _); 20] = [
        (&[(SENTENCE, r#"{"default_prompt_name": "query", "prompts": {}}"#)], "?<>aab"),
        (&[(POOLING, r#"{"pooling_mode_lasttoken": true, "pooling_mode_cls_token": false}"#)], ">"),
        (&[(POOLING, "\u{feff}{\r\n\"pooling_mode\": \"cls\"\r\n}\r\n")], "<"),
        (&[(POOLING, r#"{"pooling_mode": "cls", "pooling_mode_mean_tokens": true}"#)], "<"),
        (&[(POOLING, r#"{"pooling_mode": "weightedmean"}"#)], "?????<>>>>>>aaaaabbbb"),
        (&[(POOLING, r#"{"include_prompt": false}"#), (SENTENCE, prompts)], "?>aab"),
        (&[(MODULES, &moved), ("p/config.json", r#"{"pooling_mode": "cls"}"#)], "<"),
        (
            &[
                (MODULES, &moved),
                ("p/config.json", "{}"),
                ("0_T/sentence_bert_config.json", r#"{"max_seq_length": 4}"#),
            ],
            "<>aa",
        ),
        (&[(MODULES, &plain), ("sentence_roberta_config.json", r#"{"max_seq_length": 4}"#)], "<>aa"),
        (&[(STEP, r#"{"max_seq_length": 5}"#)], "<>aab"),
        (&[(STEP, r#"{"max_seq_length": 5, "tokenizer_args": {"model_max_length": 4}}"#)], "<>aa"),
        (&[(STEP, r#"{"do_lower_case": true}"#)], "<>aabc"),
        (&[(TOKENIZER, &bert), (CONFIG, r#"{"model_type": "bert"}"#)], "<>aabc"),
        (
            &[
                (TOKENIZER, &bert),
                (
                    TOKENIZER_CONFIG,
                    r#"{"tokenizer_class": "PreTrainedTokenizerFast", "do_lower_case": true, "model_max_length": 8}"#,
                ),
            ],
            "?<>aab",
        ),
        (&[(CONFIG, r#"{"max_position_embeddings": 7, "model_type": "roberta"}"#)], "<>aab"),
        (&[(CONFIG, r#"{"n_positions": 4, "model_type": "gpt2"}"#)], "<>aa"),
        (&[(CONFIG, r#"{"limit": [-Infinity, NaN], "max_position_embeddings": 4}"#)], "<>aa"),
        (&[(TOKENIZER_CONFIG, r#"{"truncation_side": "left", "model_max_length": 4}"#)], "?<>b"),
        (&[(SENTENCE, prompts)], "?<>aabc"),
        (&[(SENTENCE, r#"{"truncate_dim": 4}"#)], "?<>aa"),
    ];
    check_models("", "a a b C", &cases.map(|(files, tokens)| (ENCODER, files, Ok(tokens)))).await;
}

#[tokio::test]
async fn what_cannot_be_matched_is_refused_and_never_guessed() {
    let [dense, router, pooling] = ["Dense", "Router", "Pooling"].map(|class| steps(&[(class, "2")]));
    let chat = r#"{"modality_config": {"text": {"method_output_name": "last_hidden_state"}, "message": {}}}"#;
    let unframed = tokenizer_with(json!({ "post_processor": null }));
    let cases: [(Files<'_>, _); 16] = [
        (&[(TOKENIZER, &unframed), (CONFIG, r#"{"model_type": "bert"}"#)], "no `post_processor`"),
        (&[(POOLING, "")], "set `--pooling`"),
        (&[(MODULES, &pooling)], "copy the file that its modules.json names"),
        (&[(POOLING, r#"{"pooling_mode": "median"}"#)], "the unknown mode \"median\""),
        (&[(MODULES, &dense)], "has a Dense step"),
        (&[(MODULES, &router)], "the step `sentence_transformers.models.Router`"),
        (&[(MODULES, r#"[{"type": "custom_st.Transformer"}]"#)], "the step `custom_st.Transformer`"),
        (&[(SENTENCE, r#"{"model_type": "SparseEncoder"}"#)], "the `model_type` SparseEncoder"),
        (&[(STEP, chat)], "`modality_config`"),
        (&[(STEP, r#"{"processing_kwargs": {"text": {"padding": "max_length"}}}"#)], "`processing_kwargs`"),
        (&[(STEP, r#"{"transformer_task": "fill-mask"}"#)], "`transformer_task`"),
        (&[(STEP, r#"{"query_length": 32}"#)], "`query_length`"),
        (&[(TOKENIZER_CONFIG, r#"{"auto_map": {"AutoTokenizer": ["own.Tokenizer", null]}}"#)], "`auto_map`"),
        (&[(TOKENIZER_CONFIG, r#"{"tokenizer_class": "BertJapaneseTokenizer"}"#)], "BertJapaneseTokenizer"),
        (
            &[(TOKENIZER_CONFIG, r#"{"model_max_length": 1e30}"#)],
            "do not say where to cut it, so set `max_length`",
        ),
        (&[(TOKENIZER_CONFIG, "")], "do not say where to cut it"),
    ];
    check_models("", "a a b c", &cases.map(|(files, reason)| (ENCODER, files, Err(reason)))).await;

    let server = encoder(&[(POOLING, "")], "").await;
    assert_contains(&server.banner, "m takes no text, because it has no 1_Pooling/config.json");
    assert_contains(&server.banner, "set `--pooling`");
    assert_eq!(server.infer("m", "input_ids INT64 [[1]]; attention_mask INT64 [[1]]").await.status, 200);
}

#[tokio::test]
async fn a_flag_beats_the_files_and_the_models_own_pooling() {
    let cases: [(&str, Files<'_>, _); 5] = [
        (ENCODER, &[], Ok("<")),
        (ENCODER, &[(POOLING, "")], Ok("<")),
        (ENCODER, &[(POOLING, r#"{"pooling_mode": "median"}"#)], Ok("<")),
        (&with_pooled("sentence_embedding"), &[], Ok("<")),
        (&only_pooled("sentence_embedding"), &[], Err("is pooled already")),
    ];
    check_models("--pooling CLS", "a a", &cases).await;
    check_models("--max-length 4", "a a b", &[(ENCODER, &[(STEP, r#"{"max_seq_length": 5}"#)], Ok("<>aa"))])
        .await;
    check_models("--text-output own", "a a", &[(&with_pooled("own"), &[], Ok("<>a"))]).await;
}

#[tokio::test]
async fn only_an_output_that_is_an_embedding_is_taken_for_one() {
    const NONE: Result<&str, &str> = Err("none of its outputs looks like an embedding");
    let (unnamed, dense) = (ENCODER.replace("last_hidden_state", "z"), steps(&[("Dense", "2")]));
    let masked = r#"{"architectures": ["BertForMaskedLM"], "vocab_size": 6, "hidden_size": 4}"#;
    let cases: [(&str, Files<'_>, _); 14] = [
        (&with_pooled("embeddings"), &[], Ok("<>a")),
        (&with_pooled("sentence_embedding"), &[(MODULES, &dense)], Ok("<>a")),
        (&with_pooled("tanh").replace("last_hidden_state", "z"), &[], Ok("<>aa")),
        (&with_pooled("logits"), &[], Ok("<>aa")),
        (&only_pooled("y"), &[], NONE),
        (
            &only_pooled("embedding"),
            &[(CONFIG, r#"{"architectures": ["BertForSequenceClassification"]}"#)],
            NONE,
        ),
        (&only_pooled("pooler_output"), &[], Err("`text_output` can name one")),
        (&format!("{unnamed}\n y = Neg(z)\n output y FP32[N,L,6]"), &[], Err("several of its outputs")),
        (ENCODER, &[(CONFIG, masked)], NONE),
        (&unnamed, &[(CONFIG, masked)], NONE),
        (&unnamed, &[(CONFIG, r#"{"architectures": ["BertForMaskedLM"]}"#)], NONE),
        (&unnamed, &[(CONFIG, r#"{"hidden_size": 4}"#)], NONE),
        (&only_pooled("sentence_embedding"), &[(CONFIG, masked)], NONE),
        // all-mpnet-base-v2 names this architecture, though its head is not exported.
        (
            ENCODER,
            &[(CONFIG, r#"{"architectures": ["MPNetForMaskedLM"], "vocab_size": 9, "hidden_size": 6}"#)],
            Ok("<>aa"),
        ),
    ];
    check_models("", "a a", &cases).await;
}

#[tokio::test]
async fn each_kind_of_model_gets_the_inputs_that_its_library_gives_it() {
    let unframed = tokenizer_with(json!({ "post_processor": null }));
    let ending = r#"{"add_eos_token": true, "eos_token": {"content": ">"}, "model_max_length": 8}"#;
    let last = (POOLING, r#"{"pooling_mode": "lasttoken"}"#);
    let decoder = format!(
        "{ENCODER}\n input past_key_values.0.key FP32[N,2,P,4]\n present = Identity(past_key_values.0.key)\n output present FP32[N,2,P,4]"
    );
    let positions =
        ENCODER.replace("OneHot(input_ids", "OneHot(position_ids") + "\n input position_ids INT64[N,L]";
    let unmasked = ENCODER.replace("input attention_mask INT64[N,L]", "");
    let summed = unmasked.replace(
        "output last_hidden_state FP32[N,L,6]",
        "const along INT64 [1]
        pooler_output = ReduceSum(last_hidden_state, along) keepdims=0
        output pooler_output FP32[N,6]",
    );
    let siglip = (CONFIG, r#"{"model_type": "siglip_text_model", "max_position_embeddings": 7}"#);
    let pads = (TOKENIZER_CONFIG, r#"{"pad_token": "c", "model_input_names": ["input_ids"]}"#);
    let bert = (CONFIG, r#"{"model_type": "bert"}"#);
    let cases: [(&str, Files<'_>, _); 14] = [
        (ENCODER, &[(TOKENIZER, &unframed), last], Ok("a")),
        (ENCODER, &[(TOKENIZER, &unframed), last, (TOKENIZER_CONFIG, ending)], Ok(">")),
        (
            ENCODER,
            &[
                (TOKENIZER, &unframed),
                (TOKENIZER_CONFIG, r#"{"add_bos_token": true}"#),
                ("special_tokens_map.json", r#"{"bos_token": "<"}"#),
            ],
            Ok("<aa"),
        ),
        (
            ENCODER,
            &[(TOKENIZER, &unframed), (TOKENIZER_CONFIG, r#"{"add_eos_token": true}"#)],
            Err("names no `eos_token`"),
        ),
        (ENCODER, &[(TOKENIZER_CONFIG, ending)], Ok("<>aa")),
        (&decoder, &[last], Ok(">")),
        (&positions, &[], Ok("?<>a")),
        (&positions, &[(CONFIG, r#"{"model_type": "roberta", "pad_token_id": 0}"#)], Ok("<>ab")),
        (&summed, &[siglip, pads], Ok("<>aaccc")),
        (&summed.replace(",L", ",8"), &[siglip, pads], Err("trained on 7 tokens but exported for 8")),
        (&unmasked, &[pads], Err("do not say what padding it was trained with")),
        (&unmasked.replace(",L", ",8"), &[bert], Err("do not say what padding it was trained with")),
        (&unmasked, &[bert], Ok("<>aa")),
        (&ENCODER.replace(",L", ",8"), &[], Ok("<>aa")),
    ];
    check_models("", "a a", &cases).await;

    let short = ENCODER.replace(",L", ",6");
    check_models("", "b b b b c", &[(&short, &[], Err("set `max_length`"))]).await;
    check_models("--max-length 6", "b b b b c", &[(&short, &[], Ok("<>bbbb"))]).await;
}

#[tokio::test]
async fn token_ids_are_taken_only_if_they_are_surely_the_models_own() {
    const LANGCHAIN: Result<&str, &str> = Err("`check_embedding_ctx_length=False`");
    let unframed = tokenizer_with(json!({ "post_processor": null }));
    let ends = (TOKENIZER_CONFIG, r#"{"add_eos_token": true, "eos_token": ">"}"#);
    let cases: [(Files<'_>, _, &[(Value, _)]); 5] = [
        (&[(TOKENIZER, &unframed), ends], "", &[(json!([3, 2]), LANGCHAIN)]),
        (
            &[],
            "",
            &[
                (json!([1, 3, 2]), Ok("<>a")),
                (json!([[4, 3, 5]]), LANGCHAIN),
                (json!([[4438, 656]]), LANGCHAIN),
                (json!([1, 3]), LANGCHAIN),
                (json!([3, 2]), LANGCHAIN),
            ],
        ),
        (&[(TOKENIZER, &unframed)], "", &[(json!([1, 3, 2]), LANGCHAIN)]),
        (&[], "--token-ids true", &[(json!([4, 3]), Ok("ab")), (json!([4, 6]), Err("has the id 6"))]),
        (&[], "--token-ids false", &[(json!([1, 3, 2]), Err("`token_ids` is false"))]),
    ];
    for (files, flags, inputs) in cases {
        let server = encoder(files, flags).await;
        for (input, expected) in inputs {
            check(&server, json!({ "input": input }), *expected).await;
        }
    }
}

#[tokio::test]
async fn each_option_of_a_request_is_honoured_or_refused() {
    let prompts = [(SENTENCE, r#"{"prompts": {"query": "c "}}"#)];
    let by_dot_product = [(SENTENCE, r#"{"similarity_fn_name": "dot"}"#)];
    let passages = [(SENTENCE, r#"{"prompts": {"query": "c ", "passage": "b "}}"#)];
    let folder = (Folder::empty().with_text_model("m", ENCODER, &prompts)).with_text_model(
        "dot",
        ENCODER,
        &by_dot_product,
    );
    let server = folder.with_text_model("p", ENCODER, &passages).start("serve m dot p").await;
    let long = "a a a a a b b";
    let cases = [
        (json!({ "prompt_name": "query" }), Ok("<>ac")),
        (json!({ "input_type": "search_query" }), Ok("<>ac")),
        (json!({ "input_type": "document" }), Ok("<>a")),
        (json!({ "input_type": "search_document", "model": "p" }), Ok("<>ab")),
        (json!({ "prompt_name": "title" }), Err(r#"no prompt `title`; it has ["query"]"#)),
        (json!({ "input_type": "query", "model": "dot" }), Err("define no prompts")),
        (json!({ "prompt_name": "query", "input_type": "query" }), Err("only one of")),
        (json!({ "prompt_name": "query", "input": [1, 3, 2] }), Err("before token ids")),
        (json!({ "input": long, "truncate": true }), Ok("<>aaaaab")),
        (json!({ "input": long, "truncate": "START" }), Ok("<>aaaabb")),
        (json!({ "input": long, "truncation_direction": "Left" }), Ok("<>aaaabb")),
        (json!({ "input": long, "truncate": false }), Err("it is longer")),
        (json!({ "input": long, "truncate": "NONE" }), Err("it is longer")),
        (json!({ "top_n": 1 }), Err("`top_n`: this route has no such field")),
        (json!({ "output_dtype": "int8" }), Err("`output_dtype`: this route has no such field")),
        (json!({ "user": "x", "metadata": { "a": 1 }, "task": null }), Ok("<>a")),
    ];
    for (options, expected) in cases {
        let mut body = json!({ "model": "m", "input": "a" });
        options.as_object().unwrap().iter().for_each(|(key, value)| body[key] = value.clone());
        check(&server, body, expected).await;
    }

    for (model, normalize, first) in [
        ("m", json!(false), 0.25),
        ("m", json!(null), 0.5),
        ("dot", json!(null), 0.25),
        ("dot", json!(true), 0.5),
    ] {
        let body = json!({ "model": model, "input": "? a", "normalize": normalize });
        let reply = server.post("/v1/embeddings", body.to_string()).await.json();
        assert_eq!(reply["data"][0]["embedding"], json!([first, first, first, first, 0.0, 0.0]), "{body}");
    }
}

#[tokio::test]
async fn a_cross_encoder_follows_its_files_too() {
    let cases = [
        ((SENTENCE, r#"{"default_prompt_name": "q", "prompts": {"q": "a a a a "}}"#), Ok(2.0)),
        (
            (
                TOKENIZER_CONFIG,
                r#"{"model_input_names": ["input_ids", "attention_mask"], "model_max_length": 8}"#,
            ),
            Ok(-10.0),
        ),
        (
            (CONFIG, r#"{"sbert_ce_default_activation_function": "torch.nn.modules.linear.Identity"}"#),
            Ok(7.0),
        ),
        ((SENTENCE, r#"{"activation_fn": "torch.nn.modules.activation.Tanh"}"#), Err("the activation Tanh")),
        ((TOKENIZER_CONFIG, r#"{"chat_template": "{{ messages }}"}"#), Err("a chat template")),
    ];
    for (file, expected) in cases {
        let server = Folder::empty().with_text_model("r", CROSS_ENCODER, &[file]).start("serve r").await;
        let reply = server.post("/rerank", r#"{"query": "c", "texts": ["c c c"], "raw_scores": true}"#).await;
        match expected {
            Ok(score) => assert_eq!(reply.json()[0]["score"], score, "{file:?}"),
            Err(reason) => reply.assert_error(400, reason),
        }
    }
}

#[tokio::test]
async fn a_mirror_takes_the_files_of_its_source() {
    let hub = MockHub::start().await;
    let mirror = |repository: &str, source: &str| {
        let config = json!({ "_name_or_path": source, "max_position_embeddings": 512 }).to_string();
        let files = [
            ("onnx/model.onnx", onnx::compile(ENCODER)),
            (TOKENIZER, tokenizer().into()),
            (CONFIG, config.into()),
        ];
        hub.commit(repository, &files)
    };
    let modules = steps(&[("Transformer", ""), ("Pooling", "1_Pooling")]);
    hub.commit(
        "maker/m",
        &[(MODULES, &*modules), (POOLING, r#"{"pooling_mode": "max"}"#), (STEP, r#"{"max_seq_length": 5}"#)],
    );
    let pinned = format!("hf:copy/m@{}", mirror("copy/m", "maker/m"));
    mirror("tuned/other", "maker/m");
    let start =
        async |flags: &str| Folder::empty().start(&format!("{} serve {flags}", hub.variables())).await;
    let (short, long) = (json!({ "input": "a a b c" }), json!({ "input": "a ".repeat(100) }));

    check(&start("hf:tuned/other").await, short.clone(), Err("set `--pooling`")).await;
    hub.fail("maker", HubFault::Status(403));
    for flags in ["hf:copy/m", "hf:copy/m --offline"] {
        check(&start(flags).await, short.clone(), Err("it mirrors maker/m")).await;
    }
    let server = start("hf:copy/m --pooling cls").await;
    check(&server, short.clone(), Ok("<")).await;
    check(&server, long, Err("set `max_length`")).await;
    hub.recover();
    hub.fail("maker", HubFault::Status(429));
    check(&start("hf:copy/m --pooling cls").await, short.clone(), Err("the hub answered 429")).await;

    hub.recover();
    for flags in ["hf:copy/m", "hf:copy/m --offline", &pinned] {
        let server = start(flags).await;
        assert_contains(&server.banner, "It mirrors maker/m");
        check(&server, short.clone(), Ok("<>ab")).await;
    }

    hub.commit("maker/m", &[(MODULES, &*modules), (POOLING, r#"{"pooling_mode": "cls"}"#)]);
    check(&start("hf:copy/m").await, short.clone(), Ok("<")).await;
    check(&start(&pinned).await, short, Ok("<>ab")).await;
}

#[tokio::test]
async fn a_cache_that_lacks_a_text_file_still_starts_while_the_hub_is_down() {
    let hub = MockHub::start().await;
    hub.commit("maker/m", &[("model.onnx", onnx::compile(ENCODER)), (TOKENIZER, tokenizer().into())]);
    let command = format!("{} serve hf:maker/m --pooling mean", hub.variables());
    drop(Folder::empty().start(&format!("{command} --text-api false")).await);
    hub.fail("", HubFault::Status(403));
    check(&Folder::empty().start(&command).await, json!({ "input": "a" }), Err("the hub answered 403")).await;
}
