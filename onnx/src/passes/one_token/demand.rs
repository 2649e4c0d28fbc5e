//! Works out, from the outputs back, how much of each tensor is read.

use std::collections::HashMap;

use bytes::Bytes;

use super::{
    folded::FoldedProduct,
    rules::{InputAxes, Rules, Token, is_known},
};
use crate::graph::{messages::Node, names_read};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Demand {
    Shape,
    One(Token),
    All,
}

impl Demand {
    /// What two readers need together.
    fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Shape, other) | (other, Self::Shape) => other,
            _ if self == other => self,
            _ => Self::All,
        }
    }
}

/// What may be done with a node.
pub(super) enum Plan<'g> {
    Keep,
    /// It picks this position of its first input.
    Pick(Token),
    /// It reads only its input's shape.
    Measure,
    /// Only this position of its outputs is read.
    Narrow(Token, InputAxes),
    /// The same, for the Reshape that ends this product.
    Unfold(Token, FoldedProduct<'g>),
}

pub(super) struct Demands<'g> {
    /// For each node of the main graph. `None` if no output needs it.
    pub plans: Vec<Option<Plan<'g>>>,
    of_tensors: HashMap<Bytes, Demand>,
}

impl<'g> Demands<'g> {
    /// Each of the `outputs` is read whole, or at one position.
    pub fn trace<'a>(
        rules: &Rules<'g>,
        outputs: impl IntoIterator<Item = (&'a [u8], Option<Token>)>,
    ) -> Self {
        let mut demands = Self { plans: Vec::new(), of_tensors: HashMap::new() };
        for (name, token) in outputs {
            demands.add(&Bytes::copy_from_slice(name), token.map_or(Demand::All, Demand::One));
        }
        for node in rules.main.nodes.iter().rev() {
            let plan = demands.plan(rules, node);
            plan.iter().for_each(|plan| demands.add_inputs(node, plan));
            demands.plans.push(plan);
        }
        demands.plans.reverse();
        demands
    }

    fn plan(&self, rules: &Rules<'g>, node: &Node) -> Option<Plan<'g>> {
        let of_outputs = || node.outputs.iter().filter_map(|name| self.of_tensors.get(name).copied());
        let demand = of_outputs().reduce(Demand::and)?;
        if node.operator() == "Shape" && is_known(node) {
            return Some(Plan::Measure);
        }
        if let Some(token) = rules.picked_by(node) {
            return Some(Plan::Pick(token));
        }
        // The rules describe the first output. Only a Split's others are like it.
        let others_are_read = node.outputs.iter().skip(1).any(|name| self.of_tensors.contains_key(name));
        Some(match demand {
            Demand::One(token) if let Some(folded) = FoldedProduct::ending_in(rules, node, token.axis) => {
                Plan::Unfold(token, folded)
            }
            Demand::One(token) if !others_are_read || node.operator() == "Split" => {
                rules.input_axes(node, token.axis).map_or(Plan::Keep, |axes| Plan::Narrow(token, axes))
            }
            _ => Plan::Keep,
        })
    }

    fn add_inputs(&mut self, node: &Node, plan: &Plan<'_>) {
        if let Plan::Unfold(token, folded) = plan {
            self.add(folded.source, Demand::One(*token));
            return folded.product.inputs[1..].iter().for_each(|weights| self.add(weights, Demand::All));
        }
        for (at, name) in names_read(node).iter().enumerate().filter(|(_, name)| !name.is_empty()) {
            let demand = match plan {
                Plan::Measure => Demand::Shape,
                Plan::Pick(token) if at == 0 => Demand::One(*token),
                Plan::Narrow(token, axes) if let Some(&Some(axis)) = axes.get(at) => {
                    Demand::One(Token { axis, ..*token })
                }
                _ => Demand::All,
            };
            self.add(name, demand);
        }
    }

    fn add(&mut self, name: &Bytes, demand: Demand) {
        self.of_tensors.entry(name.clone()).and_modify(|it| *it = it.and(demand)).or_insert(demand);
    }
}
