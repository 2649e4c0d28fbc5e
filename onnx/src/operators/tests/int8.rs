use super::net::{Array, assert_close, assert_rows_are_independent, compile, count, open, run};
use crate::{Graph, passes::int8::apply as int8};

#[test]
fn quantised_graphs_give_close_answers() {
    let (any, matrices): (&[&[usize]], &[&[usize]]) =
        (&[&[64], &[1, 64], &[3, 150, 64], &[2, 0, 64]], &[&[1, 64], &[300, 64]]);
    // A graph, its inputs' shapes, and the products, quantised inputs and other nodes that it is left with.
    let cases = [
        ("a bare product", "y = MatMul(x, 64x77)", any, [1, 1, 0]),
        (
            "a bias on either side",
            "a = MatMul(x, 64x65); b = Add(65, a); c = MatMul(b, 65x64); y = Add(c, 64)",
            any,
            [2, 2, 0],
        ),
        ("a bias that adds an axis", "a = MatMul(x, 64x64); y = Add(a, 1x64)", any, [1, 1, 1]),
        ("a product that is also an output", "y1 = MatMul(x, 64x64); y2 = Add(y1, 64)", any, [1, 1, 1]),
        (
            "a shared input",
            "y1 = MatMul(x, 64x64); y2 = MatMul(x, 64x80); y3 = MatMul(x, 64x96)",
            any,
            [3, 1, 0],
        ),
        (
            "weights used both ways",
            "w = 64x64; a = MatMul(x, w); t = Transpose(w); y = MatMul(a, t)",
            any,
            [2, 2, 0],
        ),
        (
            "Gemm",
            "a = Gemm(x, 64x70, 1x70); b = Relu(a); c = Gemm(b, 90x70, 90) transB=1; y = Add(c, 90)",
            matrices,
            [2, 2, 2],
        ),
    ];
    for (name, text, shapes, expected) in cases {
        let original = compile(text);
        let quantised = int8(&original).expect(name);
        let (products, inputs) = (count(&quantised, "MatMulInteger"), count(&quantised, "QuantiseRows"));
        assert_eq!(
            [products, inputs, quantised.main().nodes.len() - 2 * products - inputs],
            expected,
            "{name}"
        );
        assert_close(name, &original, &quantised, shapes, 0.03);
    }
}

#[test]
fn other_products_are_left_alone() {
    for text in [
        "y = MatMul(x, x)",
        "y = MatMul(64x64, x)",
        "y = MatMul(x, 2x64x64)",
        "y = MatMul(x, 64x2)",
        "y = MatMul(x, 30x64)",
        "y = Gemm(x, 64x64) transA=1",
        "y = Gemm(x, 64x64) alpha=0.5",
        "y = Gemm(x, 64x64, x)",
        "y = Gemm(x, 64x64, 64x1)",
    ] {
        assert!(int8(&compile(text)).is_none(), "{text}");
    }
    assert!(int8(&with_columns(64, &[1.0, f32::INFINITY])).is_none());
}

/// Every activation is 255 here, so a 16-bit sum saturates if its two weights add up to more than 128. The patterns
/// also show which weights the runtime pairs.
#[test]
fn the_largest_operands_do_not_saturate() {
    let patterns: [&[f32]; 5] = [&[1.0], &[-1.0], &[1.0, 0.0], &[1.0, 0.0, 0.0, 1.0], &[1.0, -1.0, 1.0, 0.0]];
    for pattern in patterns {
        let mut session = open(&int8(&with_columns(4096, pattern)).unwrap(), 1, None).unwrap();
        let sum: f32 = pattern.iter().cycle().take(4096).sum();
        for rows in [1, 7] {
            let ones = Array { shape: vec![rows, 4096], values: vec![1.0; rows * 4096] };
            let exact = Array { shape: vec![rows, 64], values: vec![sum; rows * 64] };
            assert!(run(&mut session, &ones).unwrap()[0].error_from(&exact) < 1e-3, "{pattern:?}");
        }
    }
}

#[test]
fn no_row_affects_another() {
    let quantised = int8(&compile("a = MatMul(x, 64x96); b = Add(a, 96); y = MatMul(b, 96x64)")).unwrap();
    assert_rows_are_independent(&quantised, &[5, 64]);
}

/// A product whose 64 columns each repeat this pattern.
fn with_columns(depth: usize, pattern: &[f32]) -> Graph {
    compile(&format!("y = MatMul(x, {depth}x64)")).edit(|model| {
        let weights = &mut model.graph.as_mut().unwrap().initializers[0];
        weights.floats = pattern.iter().cycle().take(depth).flat_map(|&weight| [weight; 64]).collect();
        weights.raw_data = None;
    })
}
