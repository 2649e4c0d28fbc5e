//! Writes the nodes again, each on one position where that is all that is read.
//!
//! Every narrowed tensor has a stand-in for the axis that it lost: a vector with a zero for each position. Adding two
//! of those fails exactly where broadcasting the whole tensors would have, and gives the length that they would have had.

use std::collections::HashMap;

use bytes::Bytes;

use super::{
    demand::{Demands, Plan},
    projection::Projection,
    rules::{End, InputAxes, Rules, Token, integer, is_product},
};
use crate::{graph::messages::Node, passes::new_nodes::NewNodes};

pub(super) struct Narrower<'a> {
    rules: &'a Rules<'a>,
    nodes: NewNodes,
    /// By their old names, the tensors that are no longer computed whole.
    narrowed: HashMap<Bytes, Narrow>,
    /// The positions that were cut from whole tensors.
    cuts: Vec<(Bytes, Token, Narrow)>,
}

#[derive(Clone)]
struct Narrow {
    name: Bytes,
    axis: usize,
    /// The stand-in for the whole axis.
    zeros: Bytes,
}

impl<'a> Narrower<'a> {
    /// `None` if no product gets smaller.
    pub fn run(rules: &'a Rules<'a>, demands: &Demands<'_>, nodes: NewNodes) -> Option<Self> {
        let mut narrower = Self { rules, nodes, narrowed: HashMap::new(), cuts: Vec::new() };
        for (node, plan) in rules.main.nodes.iter().zip(&demands.plans) {
            let first = narrower.narrowed.get(node.input(0)).cloned();
            let follows_a_product = node.inputs.iter().any(|name| narrower.narrowed.contains_key(name));
            match (plan, first) {
                (None, _) => {}
                (Some(Plan::Pick(_)), Some(first)) => narrower.pick(node, &first),
                (Some(Plan::Measure), Some(first)) => narrower.measure(node, &first)?,
                (Some(Plan::Narrow(token, axes)), _) if is_product(node) || follows_a_product => {
                    narrower.narrow(node, *token, axes)?;
                }
                (Some(Plan::Unfold(token, folded)), _) => {
                    let source = narrower.position_of(folded.source, *token);
                    let name = folded.multiply(&source.name, &mut narrower.nodes);
                    narrower.narrowed.insert(node.outputs[0].clone(), Narrow { name, ..source });
                }
                _ => narrower.nodes.push(node.clone()),
            }
        }
        Some(narrower).filter(|narrower| !narrower.narrowed.is_empty())
    }

    /// What a tensor is now called.
    pub fn name_of(&self, tensor: &[u8]) -> Bytes {
        self.narrowed.get(tensor).map_or_else(|| Bytes::copy_from_slice(tensor), |it| it.name.clone())
    }

    pub fn into_nodes(self) -> NewNodes {
        self.nodes
    }

    fn narrow(&mut self, node: &Node, token: Token, axes: &InputAxes) -> Option<()> {
        let (mut copy, mut stand_ins) = (node.clone(), Vec::new());
        for (input, &axis) in copy.inputs.iter_mut().zip(axes) {
            let Some(axis) = axis else { continue };
            let narrow = self.position_of(input, Token { axis, ..token });
            *input = narrow.name;
            stand_ins.push(narrow.zeros);
        }
        if node.operator() == "Reshape" {
            let target = self.rules.shapes.values(node.input(1))?;
            copy.inputs[1] = self.narrow_target(&node.inputs[1], target.len(), token.axis);
            if target[token.axis].varies() {
                stand_ins.push(self.zeros_for(&node.inputs[1], token.axis));
            }
        }
        if stand_ins.is_empty() {
            // Every operand is broadcast along the axis, so the output has one position as it is.
            self.nodes.push(copy);
            return Some(());
        }
        stand_ins.dedup();
        let zeros = stand_ins.into_iter().reduce(|a, b| self.nodes.add("Add", [&a, &b], None))?;
        let has_one_query = node.operator() == "MatMul" && axes[..] == [Some(2), None] && token.axis == 2;
        if let Some(projection) = has_one_query.then(|| Projection::find(self.rules, node)).flatten() {
            let name = projection.multiply(&copy.inputs[0], self.rules.opset, &mut self.nodes);
            self.narrowed.insert(node.outputs[0].clone(), Narrow { name, axis: token.axis, zeros });
            return Some(());
        }
        for output in copy.outputs.iter_mut().filter(|name| !name.is_empty()) {
            let narrow = Narrow { name: self.nodes.name(), axis: token.axis, zeros: zeros.clone() };
            self.narrowed.insert(std::mem::replace(output, narrow.name.clone()), narrow);
        }
        self.nodes.push(copy);
        Some(())
    }

    /// The tensor as it was narrowed, or else a cut of the whole.
    fn position_of(&mut self, tensor: &Bytes, token: Token) -> Narrow {
        let cut = self.cuts.iter().find(|(whole, at, _)| (whole, *at) == (tensor, token)).map(|cut| &cut.2);
        if let Some(known) = self.narrowed.get(tensor).or(cut) {
            return known.clone();
        }
        let name = self.slice(tensor, token);
        let shape = self.nodes.add("Shape", [tensor], None);
        let cut = Narrow { name, axis: token.axis, zeros: self.zeros_for(&shape, token.axis) };
        self.cuts.push((tensor.clone(), token, cut.clone()));
        cut
    }

    fn slice(&mut self, tensor: &Bytes, Token { axis, end }: Token) -> Bytes {
        let (from, to) = if end == End::First { (0, 1) } else { (-1, i64::MAX) };
        let [from, to, axes] = [from, to, axis as i64].map(|value| self.nodes.integers(vec![value]));
        self.nodes.add("Slice", [tensor, &from, &to, &axes], None)
    }

    fn zeros_for(&mut self, shape: &Bytes, axis: usize) -> Bytes {
        let [zero, index] = [0, axis as i64].map(|value| self.nodes.integers(vec![value]));
        let length = self.nodes.add("Gather", [shape, &index], None);
        self.nodes.add("Expand", [&zero, &length], None)
    }

    /// Lowers one size of a Reshape's target to 1. A 0 or a -1 there still means the right size. `Min` would do, but
    /// it takes no integers before opset 12.
    fn narrow_target(&mut self, target: &Bytes, rank: usize, axis: usize) -> Bytes {
        let most = self.nodes.integers((0..rank).map(|at| if at == axis { 1 } else { i64::MAX }).collect());
        let is_over = self.nodes.add("Greater", [target, &most], None);
        self.nodes.add("Where", [&is_over, &most, target], None)
    }

    /// The node picks from the stand-in, and so gets the index 0. That makes the outputs depend on the checks.
    fn pick(&mut self, node: &Node, data: &Narrow) {
        let index = match node.operator() {
            "Gather" => self.nodes.add("Gather", [&data.zeros, &node.inputs[1]], None),
            _ => self.slice(&data.zeros, Token { axis: 0, end: End::First }),
        };
        self.nodes.add_as(&node.outputs[0], "Gather", [&data.name, &index], Some(data.axis));
    }

    /// Gives the shape that the whole tensor would have had.
    fn measure(&mut self, node: &Node, data: &Narrow) -> Option<()> {
        let rank = self.rules.shapes.dims(node.input(0))?.len() as i64;
        let bound = |name, default| match integer(node, name, default) {
            at @ 0.. => at.min(rank),
            from_the_end => (rank + from_the_end).max(0),
        };
        let [own, length] = [&data.name, &data.zeros].map(|it| self.nodes.add("Shape", [it], None));
        let sizes = self.nodes.add("Concat", [&own, &length], Some(0));
        let order =
            (bound("start", 0)..bound("end", rank)).map(|at| if at == data.axis as i64 { rank } else { at });
        let order = self.nodes.integers(order.collect());
        self.nodes.add_as(&node.outputs[0], "Gather", [&sizes, &order], None);
        Some(())
    }
}
