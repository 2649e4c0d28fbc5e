//! A model whose values change once the length or the batch passes some size is never taken across that size.

use futures_util::future::join_all;

use crate::support::*;

/// Each row's masked `total` is multiplied by the `factor` that `body` makes, or by 2 where it makes `over` true.
fn model(body: &str) -> String {
    let (body, sections) = body.split_once("||").unwrap_or((body, ""));
    let factor = if body.contains("factor =") { "" } else { "factor = Where(over, f2, f1)" };
    let text = format!("{PRELUDE}; {body}; {factor}; y = Mul(total, factor); output y FP32[N,1]; {sections}");
    text.replace(';', "\n")
}

const PRELUDE: &str = "
    input x FP32[N,L]; input mask FP32[N,L]
    const i0 INT64 0; const i1 INT64 1; const i300 INT64 300; const i1024 INT64 1024; const last INT64 -1
    const f0 FP32 0; const f1 FP32 1; const f2 FP32 2; const f1024 FP32 1024
    const at0 INT64 [0]; const at1 INT64 [1]; const at300 INT64 [300]; const at1024 INT64 [1024]
    const flat INT64 [-1]; const end INT64 [9223372036854775807]
    shape = Shape(x); rows = Gather(shape, i0); length = Gather(shape, i1); positions = Range(i0, length, i1)
    real = Mul(x, mask); total = ReduceSum(real, at1)";

const LONGROPE: &str = "m = ReduceMax(positions) keepdims=0; n = Add(m, i1); over = Greater(n, i1024)";

/// Each with the operator that the verdict names, and the length up to which it is still padded.
#[rustfmt::skip]
const LENGTH_CASES: [(&str, &str, Option<usize>); 31] = [
    ("over = Greater(length, i1024)", "Greater", Some(1024)),
    (LONGROPE, "Greater", Some(1024)),
    ("n = Max(length, i1024); f = Cast(n) to=FP32; factor = Div(f, f1024)", "Max", Some(1024)),
    ("m = Gather(positions, last); over = GreaterOrEqual(m, i1024)", "GreaterOrEqual", Some(1024)),
    ("f = Cast(length) to=FP32; r = Div(f, f1024); l = Log(r); p = Relu(l); factor = Add(p, f1)", "Log", Some(1024)),
    ("f = Cast(length) to=FP32; r = Div(f, f1024); factor = Ceil(r)", "Ceil", Some(1024)),
    ("n = Div(length, i1024); over = Cast(n) to=BOOL", "Div", Some(1023)),
    ("n = Mod(length, i1024); over = Less(n, length)", "Mod", Some(1023)),
    ("const odd INT64 1032; over = Equal(length, odd)", "Equal", Some(1031)),
    ("s = Size(x); n = Div(s, rows); over = Greater(n, i1024)", "Greater", Some(1024)),
    ("c = Greater(length, i1024); factor = If(c) then_branch=@long else_branch=@short ||
      graph long; a = Identity(f2); output a FP32[]; graph short; b = Identity(f1); output b FP32[]", "Greater", Some(1024)),
    ("pair = Concat(at1024, shape) axis=0; over = local.Exceeds(pair) ||
      function Exceeds; a, b, c = Split(x); y = Greater(c, a)", "Greater", Some(1024)),
    ("const back INT64 [-1024]; w = Slice(real, back, end, at1); factor = ReduceSum(w, at1)", "Slice", Some(1024)),
    ("w = Slice(mask, at1024, end, at1); z = Sub(f2, w); s = ReduceSum(z, at1); factor = Add(s, f1)", "ReduceSum", None),
    ("p = Greater(positions, i1024); w = Where(p, f1, mask); s = ReduceSum(w, at1); factor = Add(s, f0)", "ReduceSum", None),
    // ONNX Runtime takes nodes in any order.
    ("over = Greater(n, i1024); n = Gather(s, i1); s = Shape(x)", "Greater", Some(1024)),
    // No constant tells where these change.
    ("o = Equal(x, x); f = Cast(o) to=FP32; c = Concat(f, f) axis=1; n = ReduceSum(c, at1); h = Div(n, f2); over = Greater(h, f1024)", "ReduceSum", None),
    ("o = Equal(x, x); f = Cast(o) to=FP32; c = Slice(f, at1, end, at1); n = ReduceSum(c, at1); over = Greater(n, f1024)", "ReduceSum", None),
    ("i = IsNaN(x); o = Not(i); f = Cast(o) to=FP32; n = ReduceSum(f, at1); over = Greater(n, f1024)", "ReduceSum", None),
    ("const size INT64 2048; r = Range(i0, size, i1); t = Cast(r) to=FP32; p = Gather(t, positions); z = Mul(x, f0); q = Add(z, p);
      m = ReduceMax(q) axes=[1]; over = Greater(m, f1024)", "ReduceMax", None),
    ("z = Mul(x, f0); m = ArgMax(z) axis=1 select_last_index=1; over = Greater(m, i1024)", "ArgMax", None),
    ("b = Cast(length) to=INT8; n = Cast(b) to=INT64; over = Less(n, i0)", "Less", None),
    ("external k 1 limit.bin; f = Cast(length) to=FP32; over = Greater(f, k)", "Greater", None),
    ("n = ReduceSum(positions); const sum INT64 523776; over = Greater(n, sum)", "ReduceSum", None),
    ("o = Equal(x, x); f = Cast(o) to=FP32; n = ReduceSum(f, at1); over = Greater(n, f1024)", "ReduceSum", None),
    ("p = Cast(positions) to=FP32; z = Mul(x, f0); q = Add(z, p); m = ReduceMax(q) axes=[1]; over = Greater(m, f1024)", "ReduceMax", None),
    ("o = Expand(f1, shape); c = CumSum(o, i1); m = Gather(c, flat) axis=1; over = Greater(m, f1024)", "Gather", None),
    ("const yes BOOL true; n = Loop(length, yes, f0) body=@count; over = Greater(n, f1024) ||
      graph count; input i INT64[]; input go BOOL[]; input so_far FP32[]; on = Identity(go); next = Add(so_far, f1);
      output on BOOL[]; output next FP32[]", "Loop", None),
    ("i = Cast(x) to=INT32; h = com.microsoft.MurmurHash3(i); f = Cast(h) to=FP32; z = Mul(f, mask);
      m = ReduceMax(z) axes=[1]; over = Greater(m, f1024)", "MurmurHash3", None),
    ("const kinds INT64 2; const bits FP32 [0,1]; i = Cast(real) to=INT64; h = OneHot(i, kinds, bits);
      const back INT64 [-1024]; w = Slice(h, back, end, at1); s = ReduceSum(w, at1) keepdims=0; factor = Gather(s, at1) axis=1", "Slice", None),
    ("const tiny FP32 0.0000001; f = Cast(length) to=FP32; d = Mul(f, tiny); factor = Add(d, f1)", "Mul", None),
];

async fn serve(bodies: &[&str], flags: &str) -> Server {
    let models: Vec<_> =
        bodies.iter().enumerate().map(|(at, body)| (format!("m{at}"), model(body))).collect();
    let folder =
        Folder::with_models(&Vec::from_iter(models.iter().map(|(name, text)| (name.as_str(), text))));
    folder.write("limit.bin", 1024f32.to_le_bytes());
    folder.write("bias.bin", [0; 4 * 512]);
    let files: Vec<_> = models.iter().map(|(name, _)| format!("{name}.onnx")).collect();
    folder.start(&format!("serve {} {flags}", files.join(" "))).await
}

fn ones(rows: usize, length: usize) -> String {
    let ones = vec![vec![1; length]; rows];
    format!("x FP32 {ones:?}; mask FP32 {ones:?}")
}

#[tokio::test]
async fn no_row_is_padded_across_a_length_that_changes_values() {
    // A server's banner is read in one piece, which has room for about a dozen verdicts.
    for cases in LENGTH_CASES.chunks(12) {
        check_lengths(cases).await;
    }
}

async fn check_lengths(cases: &[(&str, &str, Option<usize>)]) {
    let bodies: Vec<_> = cases.iter().map(|(body, ..)| *body).collect();
    let server = serve(&bodies, &format!("--max-batch-size 2 {WAIT_FOREVER}")).await;
    let alone = serve(&bodies, "--merge-requests false").await;
    for (at, (body, operator, limit)) in cases.iter().enumerate() {
        let name = format!("m{at}");
        let requests = [1016, 1032, 1032, 1016].map(|length| ones(1, length));
        let replies = join_all(requests.iter().map(|request| server.infer(&name, request))).await;
        for (request, reply) in requests.iter().zip(replies) {
            assert_eq!(reply.output(), alone.infer(&name, request).await.output(), "{body}");
        }
        let lead_in = limit.map_or("it keeps each shape apart, because".into(), |limit| {
            format!("padding changes nothing, but only up to a length of {limit}, above which")
        });
        let reason =
            format!("{lead_in} its {operator} operator can make an answer depend on the padded length.");
        assert_contains(server.verdict(&name), &reason);
    }
}

#[tokio::test]
async fn rows_within_the_limit_are_still_padded_even_if_the_user_asked_for_more() {
    for flags in ["", "--pad-variable-length-inputs true"] {
        let server = serve(&[LONGROPE], &format!("--max-batch-size 2 {WAIT_FOREVER} {flags}")).await;
        let (long, within) = (ones(1, 1025), [ones(1, 1020), ones(1, 1024)]);
        let first = tokio::spawn(server.infer("m0", &long));
        server.wait_for("queued_rows", 1.0).await;
        server
            .check_together("m0", &[(&within[0], "FP32 [[1020]]", 2), (&within[1], "FP32 [[1024]]", 2)])
            .await;
        server.check_together("m0", &[(&long, "FP32 [[2050]]", 2)]).await;
        assert_eq!(first.await.unwrap().output(), tensor("FP32 [[2050]]"));
    }
}

#[tokio::test]
async fn few_shapes_have_no_length_beyond_the_limit() {
    let server = serve(&["over = Greater(length, i300)"], "--few-shapes --max-batch-size 4").await;
    assert_contains(server.verdict("m0"), " 256] tokens");
    for (length, expected) in [(250, "FP32 [[250]]"), (290, "FP32 [[290]]"), (310, "FP32 [[620]]")] {
        server.check_together("m0", &[(&ones(1, length), expected, 1)]).await;
    }
}

#[tokio::test]
async fn sizes_that_reach_only_shapes_and_positions_leave_padding_unlimited() {
    let bodies = [
        // Relative positions in buckets, as MPNet and T5 have.
        "c = Unsqueeze(positions, at1); d = Sub(c, positions); a = Abs(d); b = Min(a, i300); w = Cast(b) to=FP32;
         s = MatMul(real, w); m = Mul(s, mask); factor = ReduceSum(m, at1)",
        // The mask, indexed by row and position through a flat offset.
        "r = Range(i0, rows, i1); o = Mul(r, length); c = Unsqueeze(o, at1); i = Add(c, positions); f = Reshape(mask, flat);
         m = Gather(f, i); factor = ReduceSum(m, at1)",
        // The same, with pairs of indices.
        "r = Range(i0, rows, i1); c = Unsqueeze(r, at1); b = Max(c, positions); s = Shape(b); e = Expand(c, s);
         p = Expand(positions, s); u = Unsqueeze(e, flat); v = Unsqueeze(p, flat); i = Concat(u, v) axis=-1;
         m = GatherND(mask, i); factor = ReduceSum(m, at1)",
        // A scale from a width that a Reshape leaves open.
        "to = Concat(shape, flat) axis=0; r = Reshape(x, to); w = Shape(r) start=2; f = Cast(w) to=FP32; factor = Sqrt(f)",
        // The last real position, as last-token pooling finds it.
        "p = Cast(positions) to=FP32; m = Mul(p, mask); factor = ReduceMax(m) axes=[1]",
        // A row's own length, which no other row can change.
        "n = ReduceSum(mask, at1); over = Greater(n, f1024)",
    ];
    let server = serve(&bodies, "").await;
    for at in 0..bodies.len() {
        assert_contains(
            server.verdict(&format!("m{at}")),
            "because the probe found that padding changes nothing.",
        );
    }
}

#[tokio::test]
#[rustfmt::skip]
async fn requests_run_alone_if_a_batch_larger_than_the_probes_changes_values() {
    let cases = [
        ("over = Greater(rows, i300)", "above 300 rows its Greater"),
        ("s = Size(x); const most INT64 65536; over = Greater(s, most)", "above 8192 rows its Greater"),
        ("a = Greater(rows, i1); b = Greater(length, i1024); over = And(a, b)", "its Greater"),
        ("r = Range(i0, rows, i1); c = Unsqueeze(r, at1); over = Greater(c, i300)", "its Range"),
        ("w = Slice(total, at0, at300, at0); n = Shape(w) end=1; over = Less(n, rows)", "above 300 rows its Slice"),
        ("external bias 512 bias.bin; n = Shape(x) end=1; b = Slice(bias, at0, n); c = Unsqueeze(b, at1); factor = Add(c, f1)", "its Slice"),
        ("s = SplitToSequence(x); n = SequenceLength(s); over = Greater(n, i300)", "its SequenceLength"),
        ("const back INT64 -300; t = Trilu(real, back); factor = ReduceSum(t, at1)", "its Trilu"),
        // The longest row's positions, or the first row's, set the scale for all.
        ("n = ReduceSum(mask, at1); t = Transpose(n); m = ReduceMax(t) axes=[1]; over = Greater(m, f1024)", "its ReduceMax"),
        ("p = CumSum(mask, i1); f = Reshape(p, flat); m, i = TopK(f, at1); over = Greater(m, f1024)", "its TopK"),
        ("n = ReduceSum(mask, at1); m = Gather(n, i0); over = Greater(m, f1024)", "its Gather"),
        ("n = ReduceSum(mask, at1); m = local.Most(n); over = Greater(m, f1024) || function Most; y = ReduceMax(x)", "its ReduceMax"),
    ];
    let server = serve(&cases.map(|(body, _)| body), "").await;
    for (at, (_, reason)) in cases.into_iter().enumerate() {
        let reason = format!("because {reason} operator can make an answer depend on the rest of the batch");
        assert_contains(server.verdict(&format!("m{at}")), &reason);
    }
    server.check_together("m0", &[(&ones(301, 1), &format!("FP32 {:?}", [[2]; 301]), 301)]).await;
}
