use jitney_kernels::{blocked::Block, winograd::Order};

use super::net::{Array, assert_close, assert_rows_are_independent, compile, count, open, run, value};
use crate::{
    Graph,
    graph::messages::{self, Attribute, Entry, Node},
    passes::winograd::{Target, apply as winograd, rewrite_for},
};

const TOLERANCE: f32 = 1e-5;
const SHAPES: [&[usize]; 4] = [&[1, 16, 8, 8], &[3, 16, 13, 22], &[2, 16, 41, 9], &[0, 16, 8, 8]];

/// `P` stands for one pixel of padding, and `BN(value, channels)` for a batch normalisation.
fn graph(text: &str) -> Graph {
    let mut text = format!("{text};").replace(" P;", " pads=1,1,1,1;");
    while let Some((before, rest)) = text.split_once("BN(") {
        let (arguments, after) = rest.split_once(')').unwrap();
        let (input, n) = arguments.split_once(", ").unwrap();
        text = format!("{before}BatchNormalization({input}, {n}, {n}, {n}, +{n}){after}");
    }
    compile(&text)
}

#[test]
fn rewritten_graphs_give_the_same_answers() {
    // A graph, its Winograd layers, and the nodes that remain if the runtime has blocked operators.
    let cases = [
        ("a lone layer", "y = Conv(x, 16x16x3x3, 16) P", 1, 3),
        ("no padding or bias", "y = Conv(x, 32x16x3x3)", 1, 3),
        ("uneven padding", "y = Conv(x, 16x16x3x3) pads=0,2,1,0", 1, 3),
        (
            "automatic padding",
            "a = Conv(x, 16x16x3x3) auto_pad=SAME_LOWER; y = Conv(a, 16x16x3x3) auto_pad=VALID",
            2,
            4,
        ),
        (
            "odd channels",
            "a = Conv(x, 19x16x3x3, 19) P; b = Sigmoid(a); c = Conv(b, 37x19x3x3) P; y = Conv(c, 3x37x1x1)",
            2,
            6,
        ),
        (
            "a stem of few channels",
            "a = Conv(x, 3x16x1x1); b = Softmax(a) axis=1; c = Conv(b, 20x3x7x7) strides=2,2 pads=3,3,3,3; y = Conv(c, 16x20x3x3) P",
            1,
            7,
        ),
        (
            "a residual block",
            "a = Conv(x, 16x16x3x3) P; b = BN(a, 16) epsilon=0.1; c = Relu(b); d = Conv(c, 16x16x3x3, 16) P; e = BN(d, 16); f = Add(x, e); y = Relu(f)",
            2,
            4,
        ),
        (
            "a strided shortcut",
            "a = Conv(x, 32x16x3x3) strides=2,2 P; b = Conv(a, 32x32x3x3) P; c = Conv(x, 32x16x1x1) strides=2,2; d = Add(b, c); y = Relu(d)",
            1,
            5,
        ),
        (
            "normalisation first",
            "a = Conv(x, 20x16x3x3) P; b = BN(a, 20); c = Relu(b); d = Conv(c, 20x20x3x3) P; y = Add(d, a)",
            2,
            5,
        ),
        (
            "steps after ReLU",
            "a = Conv(x, 16x16x3x3) P; b = Relu(a); c = BN(b, 16); d = Relu(c); y = Add(d, x)",
            1,
            5,
        ),
        ("steps after a residual", "a = Conv(x, 16x16x3x3) P; b = Add(a, x); y = Mul(b, 16x1x1)", 1, 4),
        (
            "a separate scale and bias",
            "a = Conv(x, 16x16x3x3) P; b = Add(1x16x1x1, a); c = Mul(b, 16x1x1); y = Mul(c, 1)",
            1,
            3,
        ),
        (
            "a constant along the width",
            "a = Conv(x, 16x16x3x3) P; b = Transpose(a) perm=0,2,3,1; y = Add(b, 16)",
            1,
            5,
        ),
        (
            "outputs in the middle",
            "y1 = Conv(x, 16x16x3x3) P; y2 = Relu(y1); y3 = Conv(y2, 16x16x3x3) P",
            2,
            7,
        ),
        (
            "a sum that broadcasts",
            "a = Conv(x, 16x16x3x3) P; b = GlobalAveragePool(a); c = Conv(a, 16x16x3x3) P; y = Add(c, b)",
            2,
            7,
        ),
        ("a channel that broadcasts", "a = Conv(x, 1x16x1x1); b = Conv(x, 16x16x3x3) P; y = Add(b, a)", 1, 6),
        (
            "pools",
            "a = Conv(x, 16x16x3x3) P; b = MaxPool(a) kernel_shape=3,3 strides=2,2 ceil_mode=1; c = AveragePool(b) kernel_shape=3,3 P; d = AveragePool(c) kernel_shape=3,3 count_include_pad=1 P; y = GlobalMaxPool(d)",
            1,
            7,
        ),
        ("a pool with indices", "a = Conv(x, 16x16x3x3) P; y, i = MaxPool(a) kernel_shape=2,2", 1, 4),
        (
            "activations",
            "a = Conv(x, 17x16x3x3) P; b = Sigmoid(a); c = Mul(a, b); d = LeakyRelu(c) alpha=0.3; y = Conv(d, 16x17x3x3) P",
            2,
            7,
        ),
        (
            "joins",
            "a = Conv(x, 19x16x3x3) P; b = Concat(x, a) axis=1; c = Concat(a, b) axis=1; y = Conv(c, 16x54x3x3) P",
            2,
            9,
        ),
        (
            "down and up",
            "a = Conv(x, 16x16x3x3) P; b = AveragePool(a) kernel_shape=2,2; c = Conv(b, 32x16x3x3) P; d = ConvTranspose(c, 32x16x2x2); e = Concat(d, a) axis=1; y = Conv(e, 16x32x3x3) P",
            3,
            11,
        ),
        (
            "groups and dilations between",
            "a = Conv(x, 16x16x3x3) P; b = Conv(a, 16x1x3x3) group=16 P; y = Conv(b, 16x16x3x3) dilations=2,2",
            1,
            7,
        ),
        (
            "small tiles, deep in a network",
            "a = MaxPool(x) kernel_shape=1,1; b = Conv(a, 24x16x1x1) strides=32,32; c = Conv(b, 24x24x3x3) P; y = Add(c, b)",
            1,
            5,
        ),
    ];
    for (name, text, layers, nodes) in cases {
        let original = graph(text);
        let native = winograd(&original).expect(name);
        assert_eq!(count(&native, "WinogradConv"), layers, "{name}");
        if Block::native().is_some() {
            assert_eq!(native.main().nodes.len(), nodes, "{name}");
        }
        // The runtime's own pools and transposed convolutions fail on an empty batch.
        let shapes = &SHAPES[..if nodes == 3 { 4 } else { 3 }];
        assert_close(name, &original, &native, shapes, TOLERANCE);
        for block in [Block::Eight, Block::Sixteen] {
            let portable = rewrite_for(&original, Target { block, order: Order::RowMajor }).expect(name);
            assert_close(name, &original, &portable, shapes, TOLERANCE);
        }
    }
}

#[test]
fn large_batches_are_cut_into_chunks_and_small_images_into_one_tile() {
    let original = graph("a = Conv(x, 48x48x3x3, 48) P; b = Add(a, x); y = Relu(b)");
    let shapes: [&[usize]; 3] = [&[3, 48, 61, 47], &[200, 48, 1, 1], &[1, 48, 2, 300]];
    assert_close("chunks", &original, &winograd(&original).unwrap(), &shapes, TOLERANCE);
}

#[test]
fn other_convolutions_are_left_alone() {
    for text in [
        "y = Conv(x, 32x16x3x3) group=2",
        "y = Conv(x, 16x16x3x3) dilations=2,2",
        "y = Conv(x, 16x16x2x2) dilations=2,2",
        "y = Conv(x, 16x16x3x3) strides=1,2",
        "y = Conv(x, 16x16x3x3) pads=3,0,0,0",
        "y = Conv(x, 16x16x3x1)",
        "y = Conv(x, 16x16x3)",
        "y = Conv(x, 16x16x3x3x3)",
        "y = Conv(x, 16x3x3x3)",
        "y = Conv(x, x)",
        "y = other.Conv(x, 16x16x3x3)",
    ] {
        assert!(winograd(&graph(text)).is_none(), "{text}");
    }
}

#[test]
fn weights_that_a_caller_can_override_are_left_alone_and_those_of_old_files_are_not() {
    let listed = graph("w = 16x16x3x3; y = Conv(x, w)").edit(|it| main(it).inputs.push(value("w")));
    assert!(winograd(&listed).is_none());
    let old = listed.edit(|model| model.ir_version = Some(3));
    assert_close("old", &old, &winograd(&old).unwrap(), &SHAPES, TOLERANCE);
}

#[test]
fn shared_weights_stay_shared_and_the_originals_are_dropped() {
    let original = graph("w = 64x64x3x3; a = Conv(x, w) P; b = Conv(a, w) P; y = Conv(b, w) P");
    let growth = winograd(&original).unwrap().bytes().len() as f32 / original.bytes().len() as f32;
    assert!((3.9..4.1).contains(&growth), "{growth}");
}

#[test]
fn a_value_that_a_subgraph_reads_is_kept() {
    let original =
        graph("a = Conv(x, 16x16x3x3) P; y1 = Relu(a); c = Greater(1, +1); y2 = If(c)").edit(|model| {
            let (inputs, outputs) = (vec!["a".into()], vec!["b".into()]);
            let nodes = vec![Node { inputs, outputs, op_type: Some("Neg".into()), ..Node::default() }];
            let body = messages::Graph {
                name: Some("body".into()),
                nodes,
                outputs: vec![value("b")],
                ..Default::default()
            };
            let branch = |name: &'static str| Attribute {
                name: Some(name.into()),
                kind: Some(5),
                graph: Some(body.clone().into()),
                ..Default::default()
            };
            main(model).nodes[3].attributes = vec![branch("then_branch"), branch("else_branch")];
        });
    assert_close("If", &original, &winograd(&original).unwrap(), &SHAPES[..2], TOLERANCE);
}

#[test]
fn external_weights_are_read_unless_they_are_cut_short() {
    let (inline, folder) =
        (graph("a = Conv(x, 16x16x3x3, 16) P; y = PRelu(a, 16x1x1)"), tempfile::tempdir().unwrap());
    let mut file = Vec::new();
    let mut external = inline.edit(|model| {
        for tensor in main(model).initializers.iter_mut().rev() {
            let entry =
                |key: &'static str, value: String| Entry { key: Some(key.into()), value: Some(value.into()) };
            tensor.external_data =
                vec![entry("location", "w.bin".into()), entry("offset", file.len().to_string())];
            tensor.data_location = Some(1);
            file.extend(tensor.raw_data.take().unwrap());
        }
    });
    external.read_weights_from(folder.path());
    std::fs::write(folder.path().join("w.bin"), &file).unwrap();
    let input = Array::random(SHAPES[1], 1);
    let answer = |graph| run(&mut open(graph, 1, Some(folder.path())).unwrap(), &input).unwrap().remove(0);
    assert!(answer(&winograd(&external).unwrap()).error_from(&answer(&inline)) < TOLERANCE);

    std::fs::write(folder.path().join("w.bin"), &file[..file.len() - 1]).unwrap();
    assert!(winograd(&external).is_none());
}

#[test]
fn no_image_affects_another() {
    let rewritten =
        winograd(&graph("a = Conv(x, 20x16x3x3) P; b = Relu(a); y = Conv(b, 16x20x3x3) P")).unwrap();
    assert_rows_are_independent(&rewritten, &[16, 7, 9]);
}

fn main(model: &mut messages::Model) -> &mut messages::Graph {
    model.graph.as_mut().unwrap()
}
