//! Writes graphs from text, with random weights, and runs them.
//!
//! ```text
//! a = Conv(x, 8x3x1x1, 8) pads=1,1,1,1     the input is `x`; a shape makes a constant, and `+8` a positive one
//! y = jitney.ToBlocks(a) block=8           every name that starts with `y` is an output
//! w = 8x3x1x1                              a constant with a name
//! ```

use std::{path::Path, sync::LazyLock};

use bytes::Bytes;
use jitney_engine::Device;
use ort::{session::Session, value::TensorRef};
use prost::Message;

use crate::{
    Graph,
    graph::messages::{self, Attribute, Model, Node, Opset, Tensor, TensorType, Type, Value, element},
    library::Runtime,
};

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::for_serving(&[], false).unwrap());

#[derive(Debug, Clone, PartialEq)]
pub struct Array {
    pub shape: Vec<usize>,
    pub values: Vec<f32>,
}

impl Array {
    pub fn random(shape: &[usize], seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let values = (0..shape.iter().product()).map(|_: usize| random.f32() * 2.0 - 1.0).collect();
        Self { shape: shape.into(), values }
    }

    /// The largest difference, as a share of the largest exact value. It is NaN if any value is.
    pub fn error_from(&self, exact: &Self) -> f32 {
        assert_eq!(self.shape, exact.shape);
        let largest = exact.values.iter().fold(f32::MIN_POSITIVE, |largest, it| largest.max(it.abs()));
        let differences = self.values.iter().zip(&exact.values).map(|(ours, exact)| (ours - exact).abs());
        differences.max_by(f32::total_cmp).unwrap_or(0.0) / largest
    }
}

pub fn compile(text: &str) -> Graph {
    let mut main =
        messages::Graph { name: Some("test".into()), inputs: vec![value("x")], ..Default::default() };
    for line in text.split(['\n', ';']).map(str::trim).filter(|line| !line.is_empty()) {
        let (outputs, call) = line.split_once(" = ").unwrap();
        let Some((operator, call)) = call.split_once('(') else {
            add_constant(&mut main, outputs.into(), call);
            continue;
        };
        let (domain, operator) = operator.rsplit_once('.').unwrap_or(("", operator));
        let (inputs, attributes) = call.split_once(')').unwrap();
        let inputs = inputs.split(", ").map(|input| operand(&mut main, input)).collect();
        main.outputs.extend(outputs.split(", ").filter(|name| name.starts_with('y')).map(value));
        main.nodes.push(Node {
            inputs,
            outputs: outputs.split(", ").map(bytes).collect(),
            op_type: Some(bytes(operator)),
            domain: Some(bytes(domain)),
            attributes: attributes.split_whitespace().map(attribute).collect(),
            ..Node::default()
        });
    }
    let opset = |(domain, version)| Opset { domain: Some(bytes(domain)), version: Some(version) };
    let opsets = [("", 17), ("jitney", 1)].map(opset).into();
    Graph::new(
        Model { ir_version: Some(8), opsets, graph: Some(main), ..Model::default() }.encode_to_vec().into(),
    )
}

pub fn value(name: &str) -> Value {
    let tensor = TensorType { element_type: Some(element::FLOAT), shape: None };
    Value {
        name: Some(bytes(name)),
        kind: Some(Type { tensor: Some(tensor), ..Type::default() }),
        ..Value::default()
    }
}

fn bytes(text: &str) -> Bytes {
    text.to_owned().into()
}

fn operand(main: &mut messages::Graph, text: &str) -> Bytes {
    if text.starts_with(char::is_alphabetic) {
        return bytes(text);
    }
    let name = format!("constant{}", main.initializers.len());
    add_constant(main, name.clone(), text);
    name.into()
}

fn add_constant(main: &mut messages::Graph, name: String, text: &str) {
    let shape: Vec<usize> = text.split('x').map(|dim| dim.parse().unwrap()).collect();
    // Scaling by the number of inputs keeps every layer's outputs about as large as its bias.
    let scale = (3.0 / shape[1..].iter().product::<usize>() as f32).sqrt();
    let spread = |it: &f32| if text.starts_with('+') { 1.0 + it / 2.0 } else { it * scale };
    let values: Vec<_> =
        Array::random(&shape, main.initializers.len() as u64).values.iter().map(spread).collect();
    main.initializers.push(Tensor {
        name: Some(name.into()),
        element_type: Some(element::FLOAT),
        dims: shape.iter().map(|&dim| dim as i64).collect(),
        raw_data: Some(bytemuck::cast_slice(&values).to_vec().into()),
        ..Tensor::default()
    });
}

fn attribute(text: &str) -> Attribute {
    let (name, value) = text.split_once('=').unwrap();
    let integers: Result<Vec<i64>, _> = value.split(',').map(str::parse).collect();
    let unnamed = match (integers.as_deref(), value.parse()) {
        (Ok(&[integer]), _) => Attribute::of_integer("", integer),
        (Ok(integers), _) => Attribute::of_integers("", integers),
        (_, Ok(float)) => Attribute { kind: Some(1), float: Some(float), ..Attribute::default() },
        _ => Attribute { string: Some(bytes(value)), ..Attribute::of_text("", "") },
    };
    Attribute { name: Some(bytes(name)), ..unnamed }
}

/// The number of nodes whose operator is in a list that is separated by spaces.
pub fn count(graph: &Graph, operators: &str) -> usize {
    graph.main().nodes.iter().filter(|node| node.is_one_of(operators)).count()
}

pub fn open(graph: &Graph, threads: usize, weights: Option<&Path>) -> ort::Result<Session> {
    let mut builder = RUNTIME.session_builder(Device::Cpu, threads)?;
    if let Some(folder) = weights {
        let key = "session.model_external_initializers_file_folder_path";
        builder = builder.with_config_entry(key, folder.to_string_lossy())?;
    }
    builder.commit_from_memory(graph.bytes())
}

pub fn run(session: &mut Session, input: &Array) -> ort::Result<Vec<Array>> {
    let input = TensorRef::from_array_view((&input.shape[..], &input.values[..]))?;
    let outputs = session.run(ort::inputs![input])?;
    let array = |output: ort::value::ValueRef<'_>| {
        let (shape, values) = output.try_extract_tensor::<f32>()?;
        Ok(Array { shape: shape.iter().map(|&dim| dim as usize).collect(), values: values.into() })
    };
    outputs.values().map(array).collect()
}

/// Checks every output, for an input of each shape, with one thread and with several.
pub fn assert_close(name: &str, original: &Graph, rewritten: &Graph, shapes: &[&[usize]], tolerance: f32) {
    let mut original = open(original, 1, None).unwrap_or_else(|error| panic!("{name}: {error}"));
    for threads in [1, 3] {
        let mut rewritten = open(rewritten, threads, None).unwrap_or_else(|error| panic!("{name}: {error}"));
        for shape in shapes {
            let input = Array::random(shape, 99);
            let [exact, ours] = [&mut original, &mut rewritten].map(|session| {
                run(session, &input).unwrap_or_else(|error| panic!("{name}, {shape:?}: {error}"))
            });
            assert_eq!(exact.len(), ours.len(), "{name}");
            for error in ours.iter().zip(&exact).map(|(ours, exact)| ours.error_from(exact)) {
                assert!(error <= tolerance, "{name}, {shape:?}, {threads} threads: {error}");
            }
        }
    }
}

/// Checks that the first row's answer is exactly the same alone as beside a row of any of these values.
pub fn assert_rows_are_independent(graph: &Graph, row_shape: &[usize]) {
    let mut session = open(graph, 1, None).unwrap();
    let row = Array::random(&[&[1], row_shape].concat(), 7);
    let alone = run(&mut session, &row).unwrap().remove(0).values;
    for other in [0.0, 1e-40, 3e38, f32::INFINITY, f32::NEG_INFINITY, f32::NAN] {
        let others = vec![other; row.values.len()];
        let values = [&others[..], &row.values, &others].concat();
        let batch =
            run(&mut session, &Array { shape: [&[3], row_shape].concat(), values }).unwrap().remove(0);
        assert!(batch.values[alone.len()..][..alone.len()] == alone, "beside {other}");
    }
}
