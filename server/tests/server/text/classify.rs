//! Labels for texts and pairs.

use serde_json::{Value, json};

use crate::support::{text::*, *};

const B: &str = "B \"NaN\"";

fn scores(labels: &[(&str, f64)]) -> Value {
    labels.iter().map(|(label, score)| json!({ "label": label, "score": score })).collect()
}

#[tokio::test]
async fn each_form_of_input_gets_its_labels_best_first() {
    let server = one_of_each("").await;
    assert_contains(&server.banner, "c classifies text into 3 labels by the softmax of its output `logits`");
    let all = scores(&[("C", 0.665), (B, 0.245), ("A", 0.09)]);
    assert_eq!(server.answer("/predict", json!({ "inputs": "b c c" })).await, all);
    assert_eq!(server.answer("/models/c", json!({ "inputs": "b c c" })).await, json!([all]));

    let best = |label, score| scores(&[(label, score)]);
    let cases = [
        ("/predict", json!(["a"]), best("A", 1.0)),
        ("/predict", json!(["a", "c"]), best("C", 2.0)),
        ("/predict", json!({ "text": "a", "text_pair": "c" }), best("C", 2.0)),
        (
            "/predict",
            json!([["a"], ["a", "b"], ["c c c"]]),
            json!([best("A", 1.0), best(B, 2.0), best("C", 3.0)]),
        ),
        ("/predict", json!({ "text": "a a a a a a", "text_pair": "" }), best("A", 6.0)),
        ("/predict", json!(["a a a a a a", ""]), best("A", 5.0)),
        ("/predict", json!("a a a a a a c c c c c c c"), best("A", 6.0)),
        ("/models/c/", json!(["a", "c"]), json!([best("A", 1.0), best("C", 1.0)])),
        ("/models/c/", json!([{ "text": "a", "text_pair": "c" }]), json!([best("C", 2.0)])),
    ];
    for (path, inputs, expected) in cases {
        let body = json!({ "inputs": inputs, "parameters": { "top_k": 1, "function_to_apply": "none" } });
        assert_eq!(server.answer(path, body).await, expected, "{path} {inputs}");
    }
    let body = json!({ "inputs": "a a a a a a c c c c", "truncation_direction": "Left", "raw_scores": true });
    assert_eq!(server.answer("/predict", body).await, scores(&[("C", 4.0), ("A", 2.0), (B, 0.0)]));
    assert_eq!(server.metric("requests_total model=c protocol=classify outcome=ok").await, 12.0);

    let logit = server.answer("/models/r/predict", json!({ "inputs": ["c", "a c"] })).await;
    assert_eq!(logit, best("LABEL_0", 0.5), "a cross-encoder is a classifier with one label");
}

#[tokio::test]
async fn the_config_chooses_the_labels_and_the_activation() {
    let cases = [
        (json!({ "num_labels": 3 }), Ok(("LABEL_2", 0.787))),
        (json!({ "problem_type": "single_label_classification" }), Ok(("LABEL_2", 0.787))),
        (json!({ "problem_type": "multi_label_classification" }), Ok(("LABEL_2", 0.881))),
        (json!({ "problem_type": "regression" }), Ok(("LABEL_2", 2.0))),
        (json!({ "id2label": { "0": "x", "1": "y" } }), Err("has 2 labels, but its output has 3 scores")),
        (json!({ "id2label": { "1": "x", "2": "y", "3": "z" } }), Err("has no label 0")),
        (json!({ "architectures": ["BertForMultipleChoice"] }), Err("none of its outputs looks like")),
    ];
    let mut folder = Folder::empty();
    for (at, (config, _)) in cases.iter().enumerate() {
        let mut config = config.clone();
        if config["architectures"].is_null() {
            config["architectures"] = json!(["BertForSequenceClassification"]);
        }
        folder =
            folder.with_text_model(&format!("m{at}"), CLASSIFIER, &[("config.json", &config.to_string())]);
    }
    let names = Vec::from_iter((0..cases.len()).map(|at| format!("m{at}")));
    let server = folder.start(&format!("serve {}", names.join(" "))).await;
    for (name, (config, expected)) in names.iter().zip(cases) {
        let body = json!({ "model": name, "inputs": "c c", "top_k": 1 });
        match expected {
            Ok(best) => assert_eq!(server.answer("/predict", body).await, scores(&[best]), "{config}"),
            Err(reason) => server.post("/predict", body.to_string()).await.assert_error(400, reason),
        }
    }
}

#[tokio::test]
async fn a_bad_request_names_its_item() {
    let server = one_of_each("--max-texts 3").await;
    let cases = [
        ("/predict", json!({ "inputs": ["a", "b", "c"] }), "one text or one pair"),
        ("/predict", json!({ "inputs": [["a"], ["a", "b", "c"]] }), "`inputs[1]`: a list of strings is one"),
        ("/predict", json!({ "inputs": [["a"], [7]] }), "`inputs[1]`: expected a string"),
        ("/predict", json!({ "inputs": [["a"], ["a"], ["a"], ["a"]] }), "`inputs[3]` is past the limit"),
        (
            "/predict",
            json!({ "inputs": [["a"], ["a a a", "a a a"]], "truncate": false }),
            "`inputs[1]`: it is longer",
        ),
        ("/predict", json!({ "inputs": "a", "top_k": 0 }), "`top_k`: it must be above 0"),
        (
            "/predict",
            json!({ "inputs": "a", "raw_scores": true, "function_to_apply": "sigmoid" }),
            "disagree",
        ),
        (
            "/predict",
            json!({ "inputs": "a", "parameters": { "candidate_labels": [] } }),
            "`candidate_labels`",
        ),
        ("/models/c", json!({ "inputs": ["a", "b"] }), "could be two texts or one pair"),
    ];
    for (path, body, expected) in cases {
        server.post(path, body.to_string()).await.assert_error(400, expected);
    }
    assert_eq!(server.metric("batch_rows_count").await, 0.0);
}

#[tokio::test]
async fn a_classifier_that_needs_its_end_token_is_tried_on_a_text_that_has_one() {
    // Like BART's, it fails on a row that has no such token.
    let needs_end = CLASSIFIER.replace(
        "hot = Gather(table, input_ids)",
        "const end INT64 2
        const ends INT64 [9,0]
        is_end = Equal(input_ids, end)
        counted = Cast(is_end) to=INT64
        found = ReduceMax(counted) axes=[1]
        offset = Gather(ends, found)
        shifted = Add(input_ids, offset)
        hot = Gather(table, shifted)",
    );
    let folder = Folder::empty().with_text_model("c", &needs_end, &[LABELS]);
    let server = folder.start("serve c --max-length 9").await;
    let body = json!({ "inputs": "b c c", "top_k": 1 });
    assert_eq!(server.answer("/predict", body).await, scores(&[("C", 0.665)]));
}
