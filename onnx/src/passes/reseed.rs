//! Gives each runner its own random numbers. Forks would otherwise all draw the same sequence.

use std::{process, time::SystemTime};

use crate::{
    Graph,
    analysis::RANDOM,
    graph::messages::{Attribute, Node},
};

const KIND_FLOAT: i32 = 1;
const KIND_INTEGER: i32 = 2;
/// A float holds every whole number below this.
const SEEDS: u32 = 1 << 24;

pub(crate) fn draws_random_numbers(graph: &Graph) -> bool {
    let constants = graph.main().constants();
    let is_off = |node: &Node| {
        node.operator() == "Dropout"
            && constants.get(node.input(2)).is_some_and(|mode| mode.numbers() == [0.0])
    };
    graph.main().nodes.iter().filter(|node| !is_off(node)).chain(graph.function_nodes()).any(draws)
}

fn draws(node: &Node) -> bool {
    is_random(node) || node.subgraphs().flat_map(|subgraph| &subgraph.nodes).any(draws)
}

/// A seed that the file gives moves by `serial`, and any other is chosen afresh.
pub(crate) fn reseed(graph: &Graph, serial: u32) -> Graph {
    graph.edit(|model| {
        let functions = model.functions.iter_mut().flat_map(|function| &mut function.nodes);
        let main = model.graph.iter_mut().flat_map(|graph| &mut graph.nodes);
        // A generator that was seeded before the fork would repeat too.
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let mut random = fastrand::Rng::with_seed(now.as_nanos() as u64 ^ u64::from(process::id()) << 32);
        main.chain(functions).for_each(|node| reseed_node(node, serial, &mut random));
    })
}

/// Dropout is random only in training mode, which its third input turns on.
fn is_random(node: &Node) -> bool {
    node.is_one_of(RANDOM) || (node.operator() == "Dropout" && !node.input(2).is_empty())
}

fn reseed_node(node: &mut Node, serial: u32, random: &mut fastrand::Rng) {
    if is_random(node) {
        let given = node.attribute("seed").map(|seed| seed.integer.unwrap_or(seed.float() as i64) as u32);
        let value = given.map_or_else(|| random.u32(..), |seed| seed.wrapping_add(serial)) % SEEDS;
        let mut seed = Attribute { name: Some("seed".into()), ..Attribute::default() };
        if node.is_one_of(RANDOM) {
            (seed.kind, seed.float) = (Some(KIND_FLOAT), Some(value as f32));
        } else {
            (seed.kind, seed.integer) = (Some(KIND_INTEGER), Some(value.into()));
        }
        node.attributes.retain(|attribute| attribute.name() != b"seed");
        node.attributes.push(seed);
    }
    for attribute in &mut node.attributes {
        let subgraphs = attribute.graph.as_deref_mut().into_iter().chain(&mut attribute.graphs);
        subgraphs.flat_map(|graph| &mut graph.nodes).for_each(|node| reseed_node(node, serial, random));
    }
}
