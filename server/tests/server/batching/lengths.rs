//! Requests of different lengths share batches, and nobody can tell from the answer.

use crate::support::*;

/// Looks each id up, and gives both the values and their sum under the mask. It has only 24 positions.
const MASKED: &str = "
    input ids INT64[N,L]
    input mask INT64[N,L]
    const ten INT64 10
    const table FP32 [100,1,2,3,4,5,6,7,8,9]
    const positions FP32 [0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0]
    const start INT64 [0]
    const along INT64 [1]
    digits = Mod(ids, ten)
    looked_up = Gather(table, digits)
    length = Shape(ids) start=1
    used = Slice(positions, start, length)
    values = Add(looked_up, used)
    weights = Cast(mask) to=FP32
    counted = Mul(values, weights)
    total = ReduceSum(counted, along) keepdims=0
    output values FP32[N,L]
    output total FP32[N]";

fn ones(length: usize) -> (String, String) {
    let ones = vec![1; length];
    (format!("ids INT64 [{ones:?}]; mask INT64 [{ones:?}]"), format!("FP32 [{ones:?}]; FP32 [{length}]"))
}

#[tokio::test]
async fn a_short_request_beside_a_long_one_gets_its_own_answer_at_its_own_length() {
    let server = Server::start(&[("m", MASKED)], &format!("--max-batch-size 2 {WAIT_FOREVER}")).await;
    assert_contains(server.verdict("m"), "it pads similar lengths to one");
    let long = ones(18);
    let short = ("ids INT64 [[2, 3, 4]]; mask INT64 [[1, 1, 0]]", "FP32 [[2, 3, 4]]; FP32 [5]", 2);
    server.check_together("m", &[(&long.0, &long.1, 2), short]).await;

    let too_long = ones(25).0;
    let (refused, served) = tokio::join!(server.infer("m", &too_long), server.infer("m", &long.0));
    refused.assert_error(400, "model `m` failed on this input");
    assert_eq!(served.output(), tensor(long.1.split(';').next().unwrap()));
}

#[tokio::test]
async fn a_request_that_is_masked_from_its_start_is_never_padded() {
    let server = Server::start(&[("m", MASKED)], &format!("--max-batch-size 2 {WAIT_FOREVER}")).await;
    let masked = ("ids INT64 [[1, 2]]; mask INT64 [[0, 1]]", "FP32 [[1, 2]]; FP32 [2]", 2);
    let first = tokio::spawn(server.infer("m", masked.0));
    server.wait_for("queued_rows", 1.0).await;
    let (three, four) = (ones(3), ones(4));
    server.check_together("m", &[(&three.0, &three.1, 2), (&four.0, &four.1, 2)]).await;
    assert!(!first.is_finished());
    server.check_together("m", &[masked]).await;
}

#[tokio::test]
async fn auto_pads_only_with_a_mask_that_the_model_obeys() {
    let ignores_mask = MASKED.replace("Mul(values, weights)", "Identity(values)");
    let server = Server::start(&[("careless", ignores_mask.as_str()), ("bare", DOUBLE)], "").await;
    assert_contains(
        server.verdict("careless"),
        "it keeps each shape apart, because padding changes output `total`.",
    );
    assert_contains(server.verdict("bare"), "it keeps each shape apart, because it has no mask input.");
}

#[tokio::test]
async fn padding_can_be_asked_for_with_the_values_that_suit_the_model() {
    let product = "input x FP32[N,L]\n y = ReduceProd(x) axes=[1] keepdims=0\n z = Neg(x)\n output y FP32[N]\n output z FP32[N,L]";
    let flags = format!("--pad-variable-length-inputs true --max-batch-size 2 {WAIT_FOREVER}");
    let server = Server::start(&[("m", product)], &flags).await;
    assert_contains(
        server.verdict("m"),
        "`pad_variable_length_inputs` is true, although padding changes output `y`",
    );

    let server = Server::start(&[("m", product)], &format!("{flags} --pad-values x=1")).await;
    assert!(server.verdict("m").ends_with("because `pad_variable_length_inputs` is true."));
    let cases = [
        ("x FP32 [[5]]", "FP32 [5]; FP32 [[-5]]", 2),
        ("x FP32 [[2, 3, 4]]", "FP32 [24]; FP32 [[-2, -3, -4]]", 2),
    ];
    server.check_together("m", &cases).await;
}

/// A decoder as Optimum exports it. It sums its cache and its ids, under the mask.
const DECODER: &str = "
    input input_ids INT64[batch,length]
    input attention_mask INT64[batch,past+length]
    input past_key_values.0.key FP32[batch,1,past,1]
    const around INT64 [1,3]
    const inner INT64 [2,3]
    ids = Cast(input_ids) to=FP32
    key = Unsqueeze(ids, around)
    present.0.key = Concat(past_key_values.0.key, key) axis=2
    weights = Cast(attention_mask) to=FP32
    column = Unsqueeze(weights, around)
    seen = Mul(present.0.key, column)
    total = ReduceSum(seen, inner) keepdims=0
    output total FP32[batch,1]
    output present.0.key FP32[batch,1,past+length,1]";

#[tokio::test]
async fn a_decoder_is_batched_and_padded_only_while_its_cache_is_empty() {
    let server = Server::start(&[("m", DECODER)], &format!("--max-batch-size 2 {WAIT_FOREVER}")).await;
    assert_contains(server.verdict("m"), "it pads similar lengths to one");
    let with_empty_cache = async |inputs: &str| {
        let mut request = request(inputs);
        let cache = jitney_tensor::Tensor::new::<f32>(&[1, 1, 0, 1], Vec::new()).unwrap();
        request.inputs.push(("past_key_values.0.key".into(), cache));
        let reply = server.infer_request("m", &request, true).await;
        (reply.output(), reply.header("jitney-batch-size").to_owned())
    };
    let (short, long) = tokio::join!(
        with_empty_cache("input_ids INT64 [[2]]; attention_mask INT64 [[1]]"),
        with_empty_cache("input_ids INT64 [[3, 4]]; attention_mask INT64 [[1, 1]]"),
    );
    assert_eq!([short, long], ["FP32 [[2]]", "FP32 [[7]]"].map(|total| (tensor(total), "2".to_owned())));

    let cached = "input_ids INT64 [[2]]; attention_mask INT64 [[1, 1]]; past_key_values.0.key FP32 [[[[5]]]]";
    server.check_together("m", &[(cached, "FP32 [[7]]; FP32 [[[[5], [2]]]]", 1); 2]).await;
}

#[tokio::test]
async fn a_row_above_the_token_budget_runs_alone_and_the_next_is_served() {
    let server = Server::start(&[("m", MASKED)], &format!("--max-batch-tokens 10 {WAIT_FOREVER}")).await;
    let (long, short) = (ones(20), ones(5));
    server.check_together("m", &[(&long.0, &long.1, 1)]).await;
    server.check_together("m", &[(&short.0, &short.1, 2), (&short.0, &short.1, 2)]).await;
}

#[tokio::test]
async fn ragged_rows_in_one_request_are_refused_by_input_and_row() {
    let server = Server::start(&[("m", DOUBLE)], "").await;
    let rows = format!("[{:?}, {0:?}, {:?}]", [1; 270], [1; 252]);
    let expected =
        "input `x`: the nested arrays are ragged in row 2: one has 270 items and a later one has 252";
    for key in ["instances", "inputs"] {
        server
            .post("/v1/models/m:predict", format!(r#"{{"{key}": {rows}}}"#))
            .await
            .assert_error(400, expected);
    }
    let body =
        format!(r#"{{"inputs": [{{"name": "x", "datatype": "FP32", "shape": [3, 264], "data": {rows}}}]}}"#);
    server.post("/v2/models/m/infer", body).await.assert_error(400, expected);
}
