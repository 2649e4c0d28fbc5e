//! Graphs that are rewritten at load. Whether a rewrite wins its race depends on the machine, so no test needs it to.

use jitney_tensor::{Tensor, numbers::to_f64};
use serde_json::{Value, json};

use crate::support::{Folder, Server, assert_contains, onnx, text::POOLING};

/// The lines for a table of six tokens, two matrices and some scalars.
fn constants() -> String {
    let matrix = |name: &str, rows: usize, seed: usize| {
        let value = |row: usize, column: usize| ((row * 4 + column + seed) as f64).powi(2).sin();
        let rows = Vec::from_iter((0..rows).map(|row| [0, 1, 2, 3].map(|column| value(row, column))));
        format!("const {name} FP32 {}\n", json!(rows))
    };
    let scalars = "const gain FP32 [1,2,0.5,1]\n const two FP32 2\n const zero INT64 0\n const one INT64 1
        const minus INT64 -1\n const at0 INT64 [0]\n const at1 INT64 [1]\n const at2 INT64 [2]\n";
    [matrix("table", 6, 1), matrix("w", 4, 30), matrix("v", 4, 60), scalars.into()].concat()
}

/// From `x` to `h`, with two heads, and targets that are read from the tensors' shapes as older exports do.
const ATTENTION: &str = "
    const heads INT64 [2,2]
    const width INT64 [4]
    q = MatMul(x, w)
    k = MatMul(x, v)
    q_shape = Shape(q) end=2
    split = Concat(q_shape, heads) axis=0
    q4 = Reshape(q, split)
    k4 = Reshape(k, split)
    qt = Transpose(q4) perm=[0,2,1,3]
    kt = Transpose(k4) perm=[0,2,3,1]
    vt = Transpose(k4) perm=[0,2,1,3]
    scores = MatMul(qt, kt)
    scaled = Div(scores, two)
    weights = Softmax(scaled) axis=-1
    mixed = MatMul(weights, vt)
    back = Transpose(mixed) perm=[0,2,1,3]
    joined = Concat(q_shape, width) axis=0
    attended = Reshape(back, joined)
    sum = Add(attended, x)
    h = LayerNormalization(sum, gain)";

const UNFUSED_NORM: &str = "
    p = MatMul(x, w)
    mean = ReduceMean(p) axes=[-1]
    centred = Sub(p, mean)
    squares = Pow(centred, two)
    variance = ReduceMean(squares) axes=[-1]
    shifted = Add(variance, two)
    deviation = Sqrt(shifted)
    h = Div(centred, deviation)";

const FIRST: &str = "y = Gather(h, zero) axis=1";

/// It takes `x` of shape `[N, L, 4]`, and gives `y`.
fn graph(body: &str, pick: &str) -> String {
    format!("input x FP32[N,L,4]\n {}\n {body}\n {pick}\n output y FP32[?]", constants())
}

/// Makes each product of `graph`'s layer cost enough that leaving it out wins the race on almost any machine.
const HEAVY: &str = "
    const up_shape INT64 [4,512]
    const wide_shape INT64 [512,512]
    const down_shape INT64 [512,4]
    const small FP32 0.002
    up = Expand(gain_column, up_shape)
    wide = Expand(small, wide_shape)
    down = Expand(gain, down_shape)
    const gain_column FP32 [[0.01],[-0.02],[0.005],[0.003]]
    a = MatMul(h, up)
    b = MatMul(a, wide)
    c = MatMul(b, wide)
    d = MatMul(c, down)
    out = Add(d, h)";

async fn rewrites(folder: &Folder, arguments: &str) -> Vec<Value> {
    // On a busy machine, a load may run out of time before a proof has ended.
    let is_cut_short = |it: &Value| it["proved"] == false && it["summary"].to_string().contains("too slow");
    for _ in 0..10 {
        let found = inspect(folder, arguments).await;
        if !found.iter().flat_map(|model| model.as_array().unwrap()).any(is_cut_short) {
            return found;
        }
    }
    panic!("no load had time for its proofs");
}

async fn inspect(folder: &Folder, arguments: &str) -> Vec<Value> {
    let output = folder.jitney(&format!("inspect --json {arguments}")).output().await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let lines = str::from_utf8(&output.stdout).unwrap().lines();
    lines.map(|line| serde_json::from_str::<Value>(line).unwrap()["rewrites"].take()).collect()
}

#[track_caller]
fn assert_close(found: &Tensor, expected: &Tensor) {
    assert_eq!(found.shape(), expected.shape());
    for (a, b) in to_f64(found).unwrap().into_iter().zip(to_f64(expected).unwrap()) {
        assert!(
            a == b || (a - b).abs() <= 1e-4 * b.abs().max(1.0) || (a.is_nan() && b.is_nan()),
            "{a} is not {b}"
        );
    }
}

#[tokio::test]
#[rustfmt::skip]
async fn one_token_is_computed_only_where_no_other_is_read() {
    let product = "h = MatMul(x, w)";
    // Its keys and values have a bias, and are projected from normalised tokens.
    let normalised = ATTENTION.replace("k = MatMul(x, v)", "n = LayerNormalization(x, gain)\n nv = MatMul(n, v)\n k = Add(gain, nv)");
    let after = |line: &str| format!("p = MatMul(x, w)\n {line}");
    let cases = [
        ("attention", graph(ATTENTION, FIRST), true),
        ("normalised", graph(&normalised, FIRST), true),
        ("last", graph(ATTENTION, "y = Gather(h, minus) axis=-2"), true),
        ("sliced", graph(ATTENTION, "y = Slice(h, at0, at1, at1)"), true),
        ("unfused", graph(UNFUSED_NORM, FIRST), true),
        ("gated", graph(&after("l, r = Split(p) axis=2\n h = Mul(l, r)"), FIRST), true),
        ("turned", graph(&after("h = Transpose(p) perm=[1,0,2]"), "y = Gather(h, zero)"), true),
        ("measured", graph(product, "s = Shape(h)\n f = Cast(s) to=FP32\n g = Gather(h, zero) axis=1
                                     n = Gather(f, one)\n y = Mul(g, n)"), true),
        ("folded", graph("const rows INT64 [-1,4]\n s = Shape(x)\n m = Reshape(x, rows)\n p = Gemm(m, w, gain)
                          h = Reshape(p, s)", FIRST), true),
        // Two axes with one name may still differ, so their difference is not the first position.
        ("offset", graph(product, "input t FP32[N,L,4]\n a = Shape(x)\n b = Shape(t)\n d = Sub(a, b)\n i = Gather(d, one)
                                   y = Gather(h, i) axis=1"), false),
        ("second", graph(product, "y = Gather(h, one) axis=1"), false),
        ("two_tokens", graph(product, "y = Slice(h, at0, at2, at1)"), false),
        ("both_ends", graph(product, "a = Gather(h, zero) axis=1\n b = Gather(h, minus) axis=1\n y = Add(a, b)"), false),
        ("also_returned", graph(product, &format!("{FIRST}\n output h FP32[?]")), false),
        ("also_summed", graph(product, "a = Gather(h, zero) axis=1\n b = ReduceSum(h, at1) keepdims=0
                                        y = Add(a, b)"), false),
        ("softmax_of_tokens", graph(&after("h = Softmax(p) axis=1"), FIRST), false),
        ("norm_of_tokens", graph(&after("m = ReduceMean(p) axes=[1]\n h = Sub(p, m)"), FIRST), false),
        ("reshuffled", graph(&after("const s INT64 [0,4,-1]\n h = Reshape(p, s)"), FIRST), false),
        ("integers", graph(&after("i = Cast(p) to=INT32\n j = Mul(i, i)\n const k INT32 1\n l = Add(j, k)
                                   m = Abs(l)\n const least INT32 1\n n = Max(m, least)\n d = Div(i, n)
                                   h = Cast(d) to=FP32"), FIRST), false),
    ];
    let folder = Folder::with_models(&Vec::from_iter(cases.iter().map(|(name, text, _)| (*name, text))));
    let files = Vec::from_iter(cases.iter().map(|(name, ..)| format!("{name}.onnx")));
    let found = rewrites(&folder, &files.join(" ")).await;
    assert_eq!(found.len(), cases.len());
    for ((name, _, suits), found) in cases.iter().zip(found) {
        let proved = Vec::from_iter(found.as_array().unwrap().iter().map(|it| (&it["name"], &it["proved"])));
        assert_eq!(json!(proved), if *suits { json!([["one token", true]]) } else { json!([]) }, "{name}: {found}");
    }
}

#[tokio::test]
async fn a_rewritten_model_answers_and_fails_as_its_file_does() {
    let body = format!("input extra FP32[N,L,4]\n {ATTENTION}\n {HEAVY}\n all = Add(out, extra)");
    let model = [("m", graph(&body, "y = Gather(all, zero) axis=1"))];
    let (rewritten, plain) =
        (Server::start(&model, "").await, Server::start(&model, "--optimize false").await);
    assert_contains(&rewritten.banner, "the `one token` rewrite");
    assert!(!plain.banner.contains("rewrite"), "{}", plain.banner);

    let three = "[[[1,2,3,4],[0,-1,2,0.5],[2,2,-3,1]]]";
    let cases = [
        (three, three, true),
        (three, "[[[1,2,3,4]]]", true),
        ("[[[1,2,3,4]]]", three, true),
        ("[[[1,2,3,4],[0,NaN,2,0.5]]]", "[[[1,2,3,4]]]", true),
        (three, "[[[1,2,3,4],[Infinity,NaN,1e38,0],[0,0,0,0]]]", true),
        (three, "[[[1,2,3,4],[1,2,3,4]]]", false),
    ];
    for (x, extra, is_valid) in cases {
        let inputs = format!("x FP32 {x}; extra FP32 {extra}");
        let (found, expected) = (rewritten.infer("m", &inputs).await, plain.infer("m", &inputs).await);
        assert_eq!((found.status, found.status == 200), (expected.status, is_valid), "{inputs}: {found:?}");
        if is_valid {
            assert_close(&found.output(), &expected.output());
        }
    }
    for (server, expected) in [(rewritten, "`one token` rewrite"), (plain, "because `optimize` is false")] {
        let status = server.get("/status.json").await.json();
        assert_contains(status["models"][0]["rewrites"][0].as_str().unwrap(), expected);
    }
}

#[tokio::test]
async fn a_task_may_skip_what_callers_of_tensors_still_get() {
    let embedder = |ending: &str| {
        // The probe's made-up ids go beyond the table, and a model that refuses them is not rewritten.
        let start = "input input_ids INT64[N,L]\n input attention_mask INT64[N,L]
            const six INT64 6\n ids = Mod(input_ids, six)\n h = Gather(table, ids)";
        format!("{start}\n {}\n {HEAVY}\n {ending}\n output last_hidden_state FP32[N,L,4]", constants())
    };
    let only_tokens = embedder("last_hidden_state = Identity(out)");
    let with_other_output = embedder("last_hidden_state = Identity(h)\n output out FP32[N,L,4]");
    let pooled = embedder(
        "last_hidden_state = Identity(out)\n sentence_embedding = Gather(last_hidden_state, zero) axis=1
         output sentence_embedding FP32[N,4]",
    );
    let cases = [
        (&only_tokens, "cls", ""),
        (&only_tokens, "cls", "--merge-requests false"),
        (&with_other_output, "mean", ""),
        (&pooled, "cls", "--text-output sentence_embedding"),
    ];
    for (model, mode, flags) in cases {
        let pooling = json!({ "pooling_mode": mode }).to_string();
        let start = async |more: &str| {
            let folder = Folder::empty().with_text_model("m", model, &[(POOLING, &pooling)]);
            folder.start(&format!("serve m=m/model.onnx --batch-timeout-micros 20000 {flags} {more}")).await
        };
        let (rewritten, plain) = (start("").await, start("--optimize false").await);
        assert_contains(&rewritten.banner, "the `shortcut` rewrite");
        let outcomes = ["which measured", "on this machine", "too slow"];
        assert!(outcomes.iter().any(|it| rewritten.banner.contains(it)), "{}", rewritten.banner);

        let answers = async |server: &Server| {
            let texts =
                server.post("/v1/embeddings", json!({ "input": ["a b c", "c a b b", "b"] }).to_string());
            let tensors =
                server.infer("m", "input_ids INT64 [[1,3,4,5,2]]; attention_mask INT64 [[1,1,1,1,1]]");
            let (texts, tensors) = tokio::join!(texts, tensors);
            let vectors = texts.json()["data"]
                .as_array()
                .unwrap()
                .iter()
                .map(|it| it["embedding"].clone())
                .collect::<Value>();
            let outputs = tensors.response().outputs.into_iter().map(|output| output.tensor);
            Vec::from_iter(outputs.chain([crate::support::tensor(&format!("FP32 {vectors}"))]))
        };
        let (found, expected) = (answers(&rewritten).await, answers(&plain).await);
        assert_eq!(found.len(), expected.len());
        found.iter().zip(&expected).for_each(|(found, expected)| assert_close(found, expected));
    }
}

#[tokio::test]
async fn an_output_that_a_config_leaves_out_is_there_for_a_request_that_names_it() {
    let body =
        format!("h = Neg(x)\n {HEAVY}\n turned = Transpose(out) perm=[1,0,2]\n output turned FP32[L,N,4]");
    let start = async |flags: &str| {
        let folder = Folder::empty();
        folder.write("repo/m/1/model.onnx", onnx::compile(&graph(&body, "y = Abs(h)")));
        folder.write("repo/m/config.pbtxt", r#"output { name: "y" }"#);
        folder.start(&format!("serve --model-repository repo {flags}")).await
    };
    let (rewritten, plain) = (start("").await, start("--optimize false").await);
    assert_contains(&rewritten.banner, "the `shortcut` rewrite");
    for (names, count) in [(&[][..], 1), (&["y"], 1), (&["turned"], 1), (&["y", "turned"], 2)] {
        let input = json!({ "name": "x", "datatype": "FP32", "shape": [1, 2, 4], "data": [1, -2, 3, 4, 5, 6, -7, 8] });
        let outputs = Vec::from_iter(names.iter().map(|name| json!({ "name": name })));
        let body = json!({ "inputs": [input], "outputs": outputs }).to_string();
        let answer =
            async |server: &Server| server.post("/v2/models/m/infer", &body).await.response().outputs;
        let (found, expected) = (answer(&rewritten).await, answer(&plain).await);
        assert_eq!((found.len(), expected.len()), (count, count));
        found
            .iter()
            .zip(&expected)
            .for_each(|(found, expected)| assert_close(&found.tensor, &expected.tensor));
    }
}

#[tokio::test]
async fn int8_is_honoured_or_explained() {
    let folder = Folder::with_models(&[("m", crate::support::DOUBLE)]);
    let refusal = folder.failure("serve m.onnx --precision int8 --optimize false").await;
    assert_contains(&refusal, "`precision` is int8, but `optimize` is false");
    let server = folder.start("serve m.onnx --precision int8").await;
    assert_contains(&server.banner, "m stays exact although `precision` is int8, because it has no product");
}

/// Numbers between -0.1 and 0.1, as nested lists of this shape.
fn numbers(shape: &[usize], first: usize) -> Value {
    match shape {
        [] => json!((first as f64).powi(2).sin() / 10.0),
        [length, rest @ ..] => (0..*length).map(|at| numbers(rest, first * length + at)).collect(),
    }
}

#[tokio::test]
async fn convolutions_answer_as_their_file_does_on_any_pixels() {
    let text = format!(
        "input x FP32[N,32,H,W]\n const w FP32 {}\n a = Conv(x, w) pads=[1,1,1,1]\n b = Relu(a)
         c = Conv(b, w) pads=[1,1,1,1]\n y = Add(c, x)\n output y FP32[N,32,H,W]",
        numbers(&[32, 32, 3, 3], 1)
    );
    let model = [("m", text)];
    let found = rewrites(&Folder::with_models(&model), "m.onnx").await.remove(0);
    assert_eq!((&found[0]["name"], &found[0]["proved"]), (&json!("winograd"), &json!(true)), "{found}");

    let (rewritten, plain) =
        (Server::start(&model, "").await, Server::start(&model, "--optimize false").await);
    let mut image = numbers(&[1, 32, 9, 6], 2);
    image[0][3][1][1] = json!("pixel");
    for pixel in ["0.5", "-30", "1e9", "Infinity", "NaN"] {
        let inputs = format!("x FP32 {}", image.to_string().replace("\"pixel\"", pixel));
        let (found, expected) = (rewritten.infer("m", &inputs).await, plain.infer("m", &inputs).await);
        assert_close(&found.output(), &expected.output());
    }
}

#[tokio::test]
async fn int8_passes_its_proof_and_is_tried_only_when_asked_for() {
    let weights = numbers(&[64, 64], 1);
    let text =
        format!("input x FP32[N,L,64]\n const w FP32 {weights}\n y = MatMul(x, w)\n output y FP32[N,L,64]");
    let folder = Folder::with_models(&[("m", text)]);
    assert_eq!(rewrites(&folder, "m.onnx").await, [json!([])]);
    let found = rewrites(&folder, "m.onnx --precision int8").await.remove(0);
    assert_eq!((&found[0]["name"], &found[0]["proved"]), (&json!("int8"), &json!(true)), "{found}");
}

#[tokio::test]
async fn convolutions_whose_zeros_matter_stay_direct() {
    let model = |ending: &str| {
        format!(
            "input x FP32[N,16,16,16]\n const w FP32 {}\n const zero FP32 0\n a = Conv(x, w) pads=[1,1,1,1]\n {ending}
             output y FP32[?]",
            numbers(&[16, 16, 3, 3], 1)
        )
    };
    let cases = [
        ("compared", model("e = Equal(a, zero)\n y = Where(e, x, a)"), false),
        ("divisor", model("l = ReduceL2(a) axes=[1]\n y = Div(a, l)"), false),
        ("pooled", model("p = GlobalAveragePool(a)\n l = ReduceL2(p) axes=[1]\n y = Div(p, l)"), true),
    ];
    for (name, text, is_tried) in cases {
        let found = rewrites(&Folder::with_models(&[("m", text)]), "m.onnx").await.remove(0);
        assert_eq!(found[0]["name"] == "winograd", is_tried, "{name}: {found}");
    }
}

#[tokio::test]
async fn the_proof_of_a_graph_with_many_free_axes_takes_little_memory() {
    let video = "input x FP32[N,F,C,H,W]\n const w FP32 [[1, 2]]\n const zero INT64 0\n const last INT64 [2]
         m = ReduceMean(x) axes=[2,3,4] keepdims=0\n u = Unsqueeze(m, last)\n p = MatMul(u, w)
         y = Gather(p, zero) axis=1\n output y FP32[N,2]";
    let folder = Folder::with_models(&[("m", video)]);
    let arguments = format!("--data={} {} serve m.onnx", 1900 << 20, env!("CARGO_BIN_EXE_jitney"));
    let command = folder.command(std::path::Path::new("prlimit"), &arguments);
    let server = folder.start_command(command).await;
    assert_contains(&server.banner, "`one token`");
    assert!(server.process_status("VmHWM") < 400 << 10);
}
