//! A caller's answer never depends on who else called, and a bad request fails alone.

use fastrand::Rng;
use futures_util::future::join_all;

use crate::support::*;

/// `h` is `x` after `body`, whose rows are of width 4.
fn model(body: &str) -> String {
    format!("input x FP32[N,4]\n {CONSTANTS}\n {}\n output h FP32[?]", body.replace(';', "\n"))
}

const CONSTANTS: &str = "
    const zero INT64 0
    const first INT64 [0]
    const second INT64 [1]
    const last INT64 [-1]
    const before_all INT64 [-999]
    const nought FP32 0
    const small FP32 0.00001
    const large FP32 1e20
    const bias FP32 [0.5,-1,2,0.25]
    const weights FP32 [[0.5,-1,0.2,1],[1.5,0.25,-2,0.3],[-1,1,0.75,0.1],[0.2,-0.5,1,-0.7]]";

async fn reasons(models: &[(String, String)], flags: &str) -> Vec<(bool, String)> {
    let folder =
        Folder::with_models(&models.iter().map(|(name, text)| (name.as_str(), text)).collect::<Vec<_>>());
    let files: Vec<_> = models.iter().map(|(name, _)| format!("{name}.onnx")).collect();
    let output =
        folder.jitney(&format!("inspect --json {} {flags}", files.join(" "))).output().await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let verdict = |line| serde_json::from_str::<serde_json::Value>(line).unwrap()["verdict"].take();
    let verdicts = str::from_utf8(&output.stdout).unwrap().lines().map(verdict);
    verdicts
        .map(|verdict| (verdict["merge_requests"] == true, verdict["reason"].as_str().unwrap().into()))
        .collect()
}

#[tokio::test]
#[rustfmt::skip]
async fn each_way_of_mixing_rows_is_found_and_named() {
    let cases = [
        ("q, s, z = DynamicQuantizeLinear(x); h = DequantizeLinear(q, s, z)", "its DynamicQuantizeLinear operator takes its scale"),
        ("r = RandomNormalLike(x); h = Add(x, r)", "its RandomNormalLike operator draws random numbers"),
        ("i = NonZero(x); h = Cast(i) to=FP32", "its NonZero operator gives a result whose size depends on the data"),
        ("h = Softmax(x) axis=0", "its Softmax operator works across the rows"),
        ("m = ReduceMax(x); h = Div(x, m)", "its ReduceMax operator works across the rows"),
        ("h = ReduceSum(x, first)", "its ReduceSum operator works across the rows"),
        // After a Transpose the graph no longer shows where the rows are, and only the runs can.
        ("t = Transpose(x); m = Softmax(t) axis=1; h = Transpose(m)", "output `h` changes when other rows share its run"),
        ("t = Transpose(x); m = ReduceMean(t) axes=[1] keepdims=0; z = Mul(m, nought); h = Add(x, z)", "output `h` changes"),
        ("t = Transpose(x); m = ReduceMax(t) axes=[1] keepdims=0; g = Greater(m, large); h = Where(g, nought, x)", "output `h` changes"),
        ("s = Shape(x) end=1; n = Cast(s) to=FP32; h = Div(x, n)", "output `h` changes"),
        ("h = Slice(x, last, before_all, first, last)", "output `h` changes"),
        ("t = Transpose(x); h = ReduceSum(t, second)", "output `h` depends on the rows but has no batch axis"),
        ("t = Transpose(x); h = MatMul(x, t)", "it is [1, 1] for one row and [2, 2] for two"),
        ("s = Squeeze(x); h = Neg(s)", "it is [4] for one row and [2, 4] for two"),
        ("const to INT64 [1,4]; h = Reshape(x, to)", "it fails on two rows at once"),
        ("t = Transpose(x); b = Transpose(t); e = Equal(b, large); h = Cast(e) to=FP32", "it gave one answer to all of the probe's inputs"),
    ];
    let models: Vec<_> = cases.iter().enumerate().map(|(at, (body, _))| (format!("m{at}"), model(body))).collect();
    for ((merges, reason), (body, expected)) in reasons(&models, "").await.into_iter().zip(cases) {
        assert!(!merges, "{body}");
        assert_contains(&reason, expected);
    }
    let forced = reasons(&models[..1], "--merge-requests true").await;
    assert_eq!(forced, [(true, format!("`merge_requests` is true, although {} from the whole batch", cases[0].1))]);
}

#[tokio::test]
async fn a_quantised_models_answer_is_the_same_beside_a_much_larger_row() {
    let quantised = model("q, s, z = DynamicQuantizeLinear(x); h = DequantizeLinear(q, s, z)");
    let server = Server::start(&[("m", quantised)], WAIT_FOREVER).await;
    assert_contains(server.verdict("m"), "whole batch; `sample_inputs` or `merge_requests` may change that.");
    let (small, large) = ("x FP32 [[0.1, 0.2, 0.3, 0.45]]", "x FP32 [[10, 20, 30, 45]]");
    let alone = server.infer("m", small).await.output();
    assert_eq!(tokio::join!(server.infer("m", small), server.infer("m", large)).0.output(), alone);
    assert_eq!(server.metric("batches_total reason=alone").await, 3.0);
}

#[tokio::test]
async fn a_switch_that_mixes_rows_is_tried_both_ways() {
    let switched = |when: &str| {
        format!(
            "input on BOOL[]\n{}",
            model(&format!(
                "t = Transpose(x); s = Softmax(t) axis=1; m = Transpose(s); h = Where(on, {when})"
            ))
        )
    };
    let models = [("on".into(), switched("m, x")), ("off".into(), switched("x, m"))];
    assert!(reasons(&models, "").await.iter().all(|(merges, _)| !merges));
}

#[tokio::test]
async fn real_samples_let_the_probe_pass_a_model_that_refuses_made_up_inputs() {
    let picky = "input x INT64[N]\n const base INT64 1000\n const table FP32 [5,6,7]\n i = Sub(x, base)\n y = Gather(table, i)\n output y FP32[N]";
    let server = Server::start(&[("m", picky)], WAIT_FOREVER).await;
    assert_contains(server.verdict("m"), "because it refused the probe's made-up inputs");
    server.check_together("m", &[("x INT64 [1001]", "FP32 [6]", 1)]).await;

    let folder = Folder::with_models(&[("m", picky)]);
    folder.write("real.json", "\u{feff}{\r\n  \"instances\": [1000, 1002]\r\n}\r\n\r\n");
    let server = folder
        .start(&format!("serve m.onnx --sample-inputs real.json --max-batch-size 2 {WAIT_FOREVER}"))
        .await;
    server.get("/v2/models/m/example").await.assert_error(404, "`sample_inputs`");
    server.check_together("m", &[("x INT64 [1001]", "FP32 [6]", 2), ("x INT64 [1002]", "FP32 [7]", 2)]).await;
}

#[tokio::test]
async fn only_the_requests_that_fail_a_run_get_the_error() {
    let lookup =
        "input x INT64[N]\n const table FP32 [0,10,20,30,40]\n y = Gather(table, x)\n output y FP32[N]";
    let server = Server::start(&[("m", lookup)], &format!("--max-batch-size 8 {WAIT_FOREVER}")).await;
    for culprits in (0..8).map(|at| 1 << at).chain([0b1010_0110, 0b1111_1111, 0]) {
        let indices = (0..8).map(|at| if culprits >> at & 1 == 1 { 5 } else { at % 5 });
        let replies =
            join_all(indices.clone().map(|index| server.infer("m", &format!("x INT64 [{index}]")))).await;
        for (index, reply) in indices.zip(replies) {
            match index {
                5 => reply.assert_error(400, "idx=5"),
                _ => assert_eq!(reply.output(), tensor(&format!("FP32 [{}]", 10 * index))),
            }
            assert!(culprits != 0 || reply.header("jitney-batch-size") == "8", "the next batch is normal");
        }
    }
    assert_eq!(server.metric("batches_total").await, 11.0);
    assert!(server.metric("isolation_runs_total").await >= 8.0 * 6.0 + 14.0);
}

/// Steps from `$in` to `$out`, with `$` before each name of their own.
const ROW_WISE: [&str; 14] = [
    "$out = Relu($in)",
    "$out = Neg($in)",
    "$out = Abs($in)",
    "$out = Tanh($in)",
    "$out = Sigmoid($in)",
    "$out = Sign($in)",
    "$out = Add($in, bias)",
    "$out = Mul($in, x)",
    "$out = MatMul($in, weights)",
    "$out = Softmax($in) axis=1",
    "$out = LayerNormalization($in, bias) axis=1",
    "$m = ReduceMean($in) axes=[1]; $out = Sub($in, $m)",
    "$m = ReduceMax($in) axes=[1]; $out = Max($in, $m)",
    "$out = Min($in, nought)",
];
const ROW_MIXING: [&str; 13] = [
    "$t = Transpose($in); $m = Softmax($t) axis=1; $out = Transpose($m)",
    "$t = Transpose($in); $m = ReduceMean($t) axes=[1] keepdims=0; $out = Sub($in, $m)",
    "$out = Softmax($in) axis=0",
    "$out = CumSum($in, zero)",
    "$out = LpNormalization($in) axis=0",
    "$out = Slice($in, last, before_all, first, last)",
    "$m = ReduceMean($in) axes=[0]; $out = Sub($in, $m)",
    "$m = ReduceMax($in); $out = Div($in, $m)",
    "$m = ReduceMin($in) axes=[0]; $out = Min($in, $m)",
    "$m = ReduceSum($in); $s = Mul($m, small); $out = Add($in, $s)",
    "$t = Transpose($in); $g = MatMul($in, $t); $out = MatMul($g, $in)",
    "$s = Shape($in) end=1; $n = Cast($s) to=FP32; $out = Mul($in, $n)",
    "$q, $s, $z = DynamicQuantizeLinear($in); $out = DequantizeLinear($q, $s, $z)",
];

/// A later step can hide a mixing one entirely, as `Sign` does after `Softmax`. So a graph with a mixing step
/// that is merged must then prove harmless on inputs that the probe never saw.
#[tokio::test]
async fn random_graphs_are_merged_if_they_are_row_wise_and_never_if_they_mix() {
    let mut rng = Rng::with_seed(5);
    let graphs: Vec<_> = (0..300)
        .map(|number| {
            let mut steps: Vec<_> = (0..rng.usize(1..5)).map(|_| *rng.choice(&ROW_WISE).unwrap()).collect();
            if number % 2 == 1 {
                steps.insert(rng.usize(..=steps.len()), rng.choice(ROW_MIXING).unwrap());
            }
            let step = |(at, step): (usize, &&str)| {
                step.replace("$in", &format!("v{at}"))
                    .replace("$out", &format!("v{}", at + 1))
                    .replace('$', &format!("t{at}"))
            };
            let body: Vec<_> = steps.iter().enumerate().map(step).collect();
            (
                format!("g{number}"),
                model(&format!("v0 = Identity(x); {}; h = Identity(v{})", body.join(";"), steps.len())),
            )
        })
        .collect();
    let verdicts = reasons(&graphs, "").await;
    for ((merges, reason), (_, text)) in verdicts.iter().zip(&graphs).step_by(2) {
        assert!(merges, "{reason}: {text}");
    }

    let mixing = verdicts.iter().zip(&graphs).skip(1).step_by(2);
    let masked: Vec<_> =
        mixing.filter(|((merges, _), _)| *merges).map(|(_, (name, text))| (name.as_str(), text)).collect();
    assert!(masked.len() < 20, "{} of 150 graphs with a mixing step were merged", masked.len());
    let server =
        Server::start(&[&masked[..], &[("spare", &graphs[0].1)]].concat(), "--merge-requests false").await;
    for (name, text) in masked {
        for _ in 0..20 {
            let mut row = || [0; 4].map(|_| (rng.f32() - 0.5) * 10f32.powi(rng.i32(-1..3)));
            let rows = [row(), row(), row()];
            let mut together = server.infer(name, &format!("x FP32 {rows:?}")).await.output();
            for row in rows {
                let (alone, found) = (
                    server.infer(name, &format!("x FP32 [{row:?}]")).await.output(),
                    together.take_rows(1).unwrap(),
                );
                let (alone, found) = (alone.values::<f32>().unwrap(), found.values::<f32>().unwrap());
                let is_close =
                    |(a, b): (&f32, &f32)| (a - b).abs() <= 1e-4 * (1.0 + a.abs()) || a.total_cmp(b).is_eq();
                assert!(
                    alone.iter().zip(found.iter()).all(is_close),
                    "{alone:?} became {found:?} in {rows:?}: {text}"
                );
            }
        }
    }
}
