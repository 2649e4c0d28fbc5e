use super::net::{Array, compile, open, run};

#[test]
fn wrong_attributes_and_shapes_are_errors() {
    let conv = |inputs: &str, pads: &str| {
        format!("y = jitney.WinogradConv({inputs}) tile=2 block=8 blocked_products=0 relu=0 pads={pads}")
    };
    let rescale =
        |inputs: &str| format!("i = Cast(x) to=6; s = Cast(4) to=6; y = jitney.Rescale(i, {inputs})");
    let cases: [(String, &[usize], &str); 14] = [
        ("y = jitney.ToBlocks(x) block=8 channels=3".into(), &[1, 4, 2, 2], "wrong number of channels"),
        ("y = jitney.FromBlocks(x) block=8 channels=3".into(), &[1, 3, 2, 2], "wrong number of channels"),
        ("y = jitney.ToBlocks(x) block=8 channels=3".into(), &[1, 3, 2], "four axes"),
        ("y = jitney.ToBlocks(x) block=7 channels=3".into(), &[1, 3, 2, 2], "`block`"),
        ("y = jitney.ToBlocks(x) block=8 channels=-3".into(), &[1, 3, 2, 2], "`channels`"),
        (conv("x, 16x8x8, 8", "0,0,0,0"), &[1, 8, 2, 9], "smaller than"),
        (conv("x, 16x8x8, 8", "0,0,0,-1"), &[1, 8, 4, 4], "`pads`"),
        (conv("x, 36x8x8, 8", "0,0,0,0"), &[1, 8, 4, 4], "weights do not suit"),
        (conv("x, 16x8x8, 16", "0,0,0,0"), &[1, 8, 4, 4], "weights do not suit"),
        (conv("x, 16x7x8, 8", "0,0,0,0"), &[1, 7, 4, 4], "whole blocks"),
        (conv("x, 16x8x8, 8, x", "0,0,0,0"), &[1, 8, 4, 4], "residual"),
        (rescale("2x2, 4, s, 4"), &[3, 4], "each row needs"),
        (rescale("3x2, 4, s, 5"), &[3, 4], "each column needs"),
        ("b, y = jitney.QuantiseRows(x)".into(), &[], "a scalar has no rows"),
    ];
    for (text, shape, expected) in cases {
        let outcome =
            open(&compile(&text), 1, None).and_then(|mut it| run(&mut it, &Array::random(shape, 0)));
        let error = outcome.expect_err(&text).to_string();
        assert!(error.contains(expected), "{text}: {error}");
    }
}
