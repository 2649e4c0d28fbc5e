//! Text models whose answers can be worked out by eye.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{Folder, Server, assert_contains, onnx};

pub const POOLING: &str = "1_Pooling/config.json";
pub const VOCABULARY: [&str; 6] = ["?", "<", ">", "a", "b", "c"];

/// Each token's vector is 1 at its id, so the mean of a text's counts its tokens.
pub const ENCODER: &str = "
    input input_ids INT64[N,L]
    input attention_mask INT64[N,L]
    const size INT64 6
    const values FP32 [0,1]
    last_hidden_state = OneHot(input_ids, size, values)
    output last_hidden_state FP32[N,L,6]";

/// Scores a pair by the sum of the ids in its second half, less 10.
pub const CROSS_ENCODER: &str = "
    input input_ids INT32[N,L]
    input attention_mask INT32[N,L]
    input token_type_ids INT32[N,L]
    const along INT64 [1]
    const ten FP32 10
    second = Mul(input_ids, token_type_ids)
    real = Mul(second, attention_mask)
    floats = Cast(real) to=FP32
    total = ReduceSum(floats, along)
    logits = Sub(total, ten)
    output logits FP32[N,1]";

/// Its three logits count `a`, `b` and `c`. A token in the second half of a pair counts twice.
pub const CLASSIFIER: &str = "
    input input_ids INT64[N,L]
    input attention_mask INT64[N,L]
    input token_type_ids INT64[N,L]
    const table FP32 [[0,0,0],[0,0,0],[0,0,0],[1,0,0],[0,1,0],[0,0,1]]
    const tokens INT64 [1]
    const last INT64 [2]
    hot = Gather(table, input_ids)
    weights = Add(attention_mask, token_type_ids)
    real = Mul(weights, attention_mask)
    floats = Cast(real) to=FP32
    column = Unsqueeze(floats, last)
    weighted = Mul(hot, column)
    logits = ReduceSum(weighted, tokens) keepdims=0
    output logits FP32[N,3]";
pub const LABELS: (&str, &str) = (
    "config.json",
    r#"{"architectures": ["BertForSequenceClassification"], "id2label": {"2": "C", "0": "A", "1": "B \"NaN\""}}"#,
);

/// It wraps a text in `<` and `>`, and stores a padding and a truncation that must have no effect.
pub fn tokenizer() -> String {
    let special = |id: usize| {
        json!({ "id": id, "content": VOCABULARY[id], "special": true, "normalized": false,
                "single_word": false, "lstrip": false, "rstrip": false })
    };
    let tokenizer = json!({
        "truncation": { "max_length": 4, "strategy": "LongestFirst", "stride": 0 },
        "padding": { "strategy": { "Fixed": 9 }, "direction": "Right", "pad_id": 0, "pad_type_id": 0, "pad_token": "?" },
        "added_tokens": [special(1), special(2)],
        "pre_tokenizer": { "type": "WhitespaceSplit" },
        "post_processor": { "type": "BertProcessing", "cls": ["<", 1], "sep": [">", 2] },
        "model": { "type": "WordLevel", "unk_token": "?", "vocab": VOCABULARY.into_iter().zip(0..).collect::<Value>() },
    });
    tokenizer.to_string()
}

pub async fn encoder(files: &[(&str, &str)], flags: &str) -> Server {
    Folder::empty().with_text_model("m", ENCODER, files).start(&format!("serve m/model.onnx {flags}")).await
}

/// Serves the encoder `m`, the cross-encoder `r` and the classifier `c`.
pub async fn one_of_each(flags: &str) -> Server {
    let folder = Folder::empty().with_text_model("m", ENCODER, &[]).with_text_model("r", CROSS_ENCODER, &[]);
    folder.with_text_model("c", CLASSIFIER, &[LABELS]).start(&format!("serve m r c {flags}")).await
}

/// Rounds every float to three places.
fn rounded(value: Value) -> Value {
    match value {
        Value::Number(number) if number.is_f64() => ((number.as_f64().unwrap() * 1e3).round() / 1e3).into(),
        Value::Array(items) => items.into_iter().map(rounded).collect(),
        Value::Object(fields) => fields.into_iter().map(|(key, value)| (key, rounded(value))).collect(),
        other => other,
    }
}

impl Folder {
    /// Writes `NAME/model.onnx`, with a tokenizer, mean pooling and a maximum length of 8. The `files` replace or add
    /// to those, and an empty one is left out.
    pub fn with_text_model(self, name: &str, model: &str, files: &[(&str, &str)]) -> Self {
        self.write(&format!("{name}/model.onnx"), onnx::compile(model));
        let usual = [
            ("tokenizer.json", &*tokenizer()),
            ("tokenizer_config.json", r#"{"model_max_length": 8}"#),
            (POOLING, r#"{"pooling_mode_mean_tokens": true}"#),
        ];
        let all: BTreeMap<_, _> = usual.iter().chain(files).copied().collect();
        for (file, text) in all.into_iter().filter(|(_, text)| !text.is_empty()) {
            self.write(&format!("{name}/{file}"), text);
        }
        self
    }
}

impl Server {
    /// A reply that must succeed, with its floats rounded to three places.
    pub async fn answer(&self, path: &str, body: Value) -> Value {
        let reply = self.post(path, body.to_string()).await;
        assert_eq!(reply.status, 200, "{path} {body}: {reply:?}");
        rounded(reply.json())
    }

    pub async fn assert_refused(&self, body: Value, status: u16, expected: &str) {
        let reply = self.post("/v1/embeddings", body.to_string()).await;
        assert_eq!(reply.status, status, "{:.200}: {reply:?}", body.to_string());
        assert_contains(reply.json()["error"]["message"].as_str().unwrap(), expected);
    }

    /// The tokens that each vector counts, in the vocabulary's order, as in `<>aab`. One of them must be there once.
    pub async fn embedded(&self, body: Value) -> Vec<String> {
        let reply = self.post("/v1/embeddings", body.to_string()).await;
        assert_eq!(reply.status, 200, "{reply:?}");
        let tokens = |(index, item): (usize, &Value)| {
            assert_eq!(item["index"], index);
            let vector: Vec<f64> = serde_json::from_value(item["embedding"].clone()).unwrap();
            assert!((vector.iter().map(|x| x * x).sum::<f64>() - 1.0).abs() < 1e-6, "{vector:?}");
            let once = vector.iter().copied().filter(|&x| x > 0.0).fold(1.0, f64::min);
            VOCABULARY.iter().zip(vector).map(|(word, x)| word.repeat((x / once).round() as usize)).collect()
        };
        reply.json()["data"].as_array().unwrap().iter().enumerate().map(tokens).collect()
    }
}
