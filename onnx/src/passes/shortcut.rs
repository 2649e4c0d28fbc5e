//! Gives a graph a second way to end, for callers that read only some outputs, or only their first token.
//!
//! Other callers must still get every output whole. So the nodes that only those need go into one branch of an `If`,
//! and the shorter ending into the other. Both kinds of run then share one session, and every earlier layer's weights.

use std::collections::{HashMap, HashSet};

use bytes::Bytes;
use jitney_engine::Reading;

use super::{
    new_nodes::{NewNodes, constant, node, subgraph},
    one_token,
};
use crate::{
    Graph,
    analysis::IR_WITH_DEFAULTS,
    graph::{
        messages::{self, Node, Shape, Tensor, TensorType, Type, Value, element},
        names_read,
    },
};

const SWITCH: &str = "jitney.shortcut";
/// Leaving out cheaper operators than these gains too little to measure.
const COSTLY: &str = "Attention Conv Einsum Gemm GRU LSTM MatMul MatMulInteger MatMulNBits";

/// See [`Program::with_shortcut`](jitney_engine::Program::with_shortcut).
pub(crate) fn add_shortcut(graph: &Graph, reading: &Reading) -> Option<Graph> {
    let (main, first_token) = (graph.main(), reading.first_token);
    let read: Vec<Bytes> = reading.outputs.iter().map(|name| name.clone().into()).collect();
    if graph.model().ir_version() < IR_WITH_DEFAULTS || (main.outputs.len() == read.len() && !first_token) {
        return None;
    }
    let (mut short, results) = one_token::for_outputs(graph, &read, first_token).unwrap_or_else(|| {
        let mut all = NewNodes::beside(graph);
        main.nodes.iter().for_each(|node| all.push(node.clone()));
        (all.needed_for(read.iter().map(|name| &name[..])), read.clone())
    });
    let mut whole = main.nodes.clone();
    let mut shared = take_shared(&mut whole, &mut short);
    // A branch's tensors get new names, which a subgraph within it would not know.
    let has_subgraphs = whole.iter().chain(&short).any(|node| node.subgraphs().next().is_some());
    if has_subgraphs || !whole.iter().any(|node| node.is_one_of(COSTLY)) {
        return None;
    }

    let of_branch = made_by(&whole);
    let mut outputs = main.outputs.clone();
    let mut switched: Vec<_> =
        outputs.iter_mut().filter(|output| of_branch.contains(output.name())).collect();
    for output in &mut switched {
        output.tensor_type_mut()?.shape = None;
    }
    let switched: Vec<Value> = switched.into_iter().map(|output| output.clone()).collect();
    let names = switched.iter().filter_map(|output| output.name.clone()).collect();
    let (of_whole, value_info) =
        main.value_info.iter().cloned().partition(|it| of_branch.contains(it.name()));
    let whole = messages::Graph {
        nodes: whole,
        outputs: switched.clone(),
        value_info: of_whole,
        ..Default::default()
    };
    let short = short_branch(short, switched, &read, &results)?;
    let branches = vec![branch("then_branch", short), branch("else_branch", whole)];
    shared.push(node("If", vec![SWITCH.into()], names, branches));

    Some(graph.edit(|model| {
        let main = model.graph.get_or_insert_default();
        (main.nodes, main.outputs, main.value_info) = (shared, outputs, value_info);
        add_switch(main);
    }))
}

/// Removes from both lists the nodes that are the same in each, as are all those before them, and returns them.
fn take_shared(whole: &mut Vec<Node>, short: &mut Vec<Node>) -> Vec<Node> {
    let of_short: HashMap<_, _> = short.iter().map(|node| (&node.outputs, node)).collect();
    let mut differing = HashSet::new();
    let is_shared = |node: &mut Node| {
        let is_same = of_short.get(&node.outputs).is_some_and(|other| other.inputs == node.inputs);
        let is_shared = is_same && names_read(node).iter().all(|name| !differing.contains(name));
        differing.extend(node.outputs.iter().filter(|name| !is_shared && !name.is_empty()).cloned());
        is_shared
    };
    let shared: Vec<_> = whole.extract_if(.., is_shared).collect();
    let of_shared = made_by(&shared);
    short.retain(|node| !node.outputs.iter().any(|name| of_shared.contains(name)));
    shared
}

/// It gives the `results` for the outputs that are `read`, and an empty tensor for each of the others.
fn short_branch(
    mut nodes: Vec<Node>,
    mut outputs: Vec<Value>,
    read: &[Bytes],
    results: &[Bytes],
) -> Option<messages::Graph> {
    for output in &mut outputs {
        if let Some(at) = read.iter().position(|name| name == output.name()) {
            output.name = Some(results[at].clone());
            continue;
        }
        let name = Bytes::from([output.name(), b"/unread"].concat());
        let element_type = output.tensor_type()?.element_type;
        nodes.push(constant(&name, Tensor { element_type, dims: vec![0], ..Tensor::default() }));
        output.name = Some(name);
    }
    Some(messages::Graph { nodes, outputs, ..Default::default() })
}

/// Renames what the branch makes, since a subgraph may not reuse the names of the `If`'s own outputs.
fn branch(name: &'static str, mut graph: messages::Graph) -> messages::Attribute {
    let own = made_by(&graph.nodes);
    let of_nodes = graph.nodes.iter_mut().flat_map(|node| node.inputs.iter_mut().chain(&mut node.outputs));
    let of_values = graph.outputs.iter_mut().chain(&mut graph.value_info).filter_map(|it| it.name.as_mut());
    for tensor in of_nodes.chain(of_values).filter(|tensor| own.contains(&tensor[..])) {
        *tensor = [tensor, &b"/"[..], name.as_bytes()].concat().into();
    }
    subgraph(name, messages::Graph { name: Some(name.into()), ..graph })
}

/// Adds a last input, which is false unless a run gives it.
fn add_switch(main: &mut messages::Graph) {
    let (name, element_type) = (Some(Bytes::from(SWITCH)), Some(element::BOOL));
    let kind =
        Type { tensor: Some(TensorType { element_type, shape: Some(Shape::default()) }), ..Type::default() };
    main.inputs.push(Value { name: name.clone(), kind: Some(kind), ..Value::default() });
    main.initializers.push(Tensor { name, element_type, int32s: vec![0], ..Tensor::default() });
}

fn made_by(nodes: &[Node]) -> HashSet<Bytes> {
    nodes.iter().flat_map(|node| &node.outputs).filter(|name| !name.is_empty()).cloned().collect()
}
