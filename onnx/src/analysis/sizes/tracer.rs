//! Walks a graph's nodes in order, into branches, loops and the file's own functions.

use std::{borrow::Cow, collections::HashMap};

use bytes::Bytes;
use jitney_engine::Axis;

use super::{
    fact::{Fact, Leak, Shape},
    size::Size,
    step::{Step, position},
};
use crate::graph::messages::{self, Attribute, Function, Node};

/// Functions can call each other, so a small file can stand for any number of nodes.
const MOST_NODES: usize = 1 << 20;
const DEEPEST_CALL: usize = 32;

pub(super) struct Tracer<'g> {
    graph: &'g crate::Graph,
    axis: Axis,
    nodes_left: usize,
}

/// The tensors of the main graph or of one call of a function. Their subgraphs share it.
#[derive(Default)]
struct Scope {
    facts: HashMap<Bytes, Fact>,
    /// Those of the call, and then the function's defaults.
    attributes: Vec<Attribute>,
    depth: usize,
}

impl<'g> Tracer<'g> {
    pub fn new(graph: &'g crate::Graph, axis: Axis) -> Self {
        Self { graph, axis, nodes_left: MOST_NODES }
    }

    pub fn leak_in_outputs(mut self, inputs: impl Iterator<Item = (Bytes, Fact)>) -> Option<Leak> {
        let main = self.graph.main();
        let outputs = self.visit_graph(main, &mut Scope::default(), inputs);
        let leak = |(output, fact): (&messages::Value, Fact)| {
            let maker = main.nodes.iter().find(|node| node.outputs.iter().any(|it| it == output.name()))?;
            Leak::worst([fact.leak_as_data(maker), fact.leak])
        };
        Leak::worst(main.outputs.iter().zip(outputs).map(leak))
    }

    /// What is known of the main graph's tensors. Nothing is of a branch's outputs, since sizes may choose another.
    pub fn facts(mut self, inputs: impl Iterator<Item = (Bytes, Fact)>) -> HashMap<Bytes, Fact> {
        let (main, mut scope) = (self.graph.main(), Scope::default());
        scope.enter(main, inputs);
        for node in main.nodes.iter().filter(|node| node.subgraphs().next().is_none()) {
            self.visit(node, &mut scope);
        }
        scope.facts
    }

    fn visit_graph(
        &mut self,
        graph: &messages::Graph,
        scope: &mut Scope,
        inputs: impl Iterator<Item = (Bytes, Fact)>,
    ) -> Vec<Fact> {
        scope.enter(graph, inputs);
        graph.nodes.iter().for_each(|node| self.visit(node, scope));
        graph.outputs.iter().map(|output| scope.fact(output.name())).collect()
    }

    fn visit(&mut self, node: &Node, scope: &mut Scope) {
        let node = &*scope.with_attributes(node);
        let inputs: Vec<_> = node.inputs.iter().map(|input| scope.fact(input)).collect();
        let step = Step { node, inputs: inputs.iter().collect(), axis: self.axis };
        self.nodes_left = self.nodes_left.saturating_sub(1);

        let outputs = if let Some(function) = self.function_of(node) {
            self.call(function, &step, scope.depth)
        } else if node.operator() == "If" {
            self.branch(&step, scope)
        } else {
            let outputs = match node.subgraphs().next() {
                Some(body) => vec![self.repeat(body, &step, scope)],
                None => step.outputs(),
            };
            outputs.into_iter().map(|output| step.finish(output)).collect()
        };
        for (at, name) in node.outputs.iter().enumerate().filter(|(_, name)| !name.is_empty()) {
            let output = outputs.get(at).cloned().or_else(|| Some(further_output(node, outputs.first()?)));
            scope.facts.insert(name.clone(), output.unwrap_or_default());
        }
    }

    fn function_of(&self, node: &Node) -> Option<&'g Function> {
        let called = (node.op_type(), node.domain(), node.overload());
        self.graph.model().functions.iter().find(|it| (it.name(), it.domain(), it.overload()) == called)
    }

    fn call(&mut self, function: &Function, step: &Step<'_>, depth: usize) -> Vec<Fact> {
        if depth == DEEPEST_CALL || self.nodes_left == 0 {
            return vec![Fact::default().leaking(Leak::when(true, step.node))];
        }
        let arguments = function.inputs.iter().cloned().zip(step.inputs.iter().map(|&input| input.clone()));
        let attributes = [&step.node.attributes[..], &function.default_attributes].concat();
        let mut scope = Scope { facts: arguments.collect(), attributes, depth: depth + 1 };
        function.nodes.iter().for_each(|node| self.visit(node, &mut scope));
        function.outputs.iter().map(|output| scope.fact(output)).collect()
    }

    /// Follows the branch that small sizes take, which holds up to the size at which the condition changes.
    fn branch(&mut self, step: &Step<'_>, scope: &mut Scope) -> Vec<Fact> {
        let mut visit = |name| match step.node.attribute(name).and_then(|it| it.graph.as_ref()) {
            Some(branch) => self.visit_graph(branch, scope, std::iter::empty()),
            None => Vec::new(),
        };
        let condition = step.input(0).cloned().unwrap_or_default();
        let outputs = match condition.single().and_then(Size::first) {
            Some(0.0) => visit("else_branch"),
            Some(_) => visit("then_branch"),
            None => {
                let pairs = visit("then_branch").into_iter().zip(visit("else_branch"));
                pairs.map(|(then, otherwise)| either(&[then, otherwise], step.node)).collect()
            }
        };
        let leak = Leak::worst([condition.leak_as_data(step.node), condition.leak]);
        let leak = leak.map(|leak| Leak { is_index: false, ..leak });
        outputs.into_iter().map(|output| output.leaking(leak.clone())).collect()
    }

    /// One fact stands for all that a loop carries, since its values change from round to round.
    fn repeat(&mut self, body: &messages::Graph, step: &Step<'_>, scope: &mut Scope) -> Fact {
        let varies = step.inputs.iter().any(|input| input.shape_varies());
        let carried = Fact { has_rows: step.has_rows(), ..Fact::shaped(Shape::UnknownRank { varies }) };
        let input = |(at, input): (usize, &messages::Value)| {
            let is_counter_or_condition = step.node.operator() == "Loop" && at < 2;
            let fact = if is_counter_or_condition { Fact::with_dims([]) } else { carried.clone() };
            (input.name.clone().unwrap_or_default(), fact)
        };
        let mut outputs = self.visit_graph(body, scope, body.inputs.iter().enumerate().map(input));
        outputs.push(carried);
        either(&outputs, step.node).leaking(Leak::when(scans_the_traced_axis(step), step.node))
    }
}

impl Scope {
    fn enter(&mut self, graph: &messages::Graph, inputs: impl Iterator<Item = (Bytes, Fact)>) {
        let constant =
            |tensor: &messages::Tensor| (tensor.name.clone().unwrap_or_default(), Fact::constant(tensor));
        self.facts.extend(graph.initializers.iter().map(constant).chain(inputs));
    }

    fn fact(&self, name: &[u8]) -> Fact {
        self.facts.get(name).cloned().unwrap_or_default()
    }

    /// Fills in the attributes that a function's node takes from the call.
    fn with_attributes<'a>(&self, node: &'a Node) -> Cow<'a, Node> {
        if node.attributes.iter().all(|attribute| attribute.reference.is_none()) {
            return Cow::Borrowed(node);
        }
        let filled = |own: &Attribute| match &own.reference {
            None => Some(own.clone()),
            reference => {
                let given = self.attributes.iter().find(|given| given.name == *reference)?;
                Some(Attribute { name: own.name.clone(), ..given.clone() })
            }
        };
        Cow::Owned(Node { attributes: node.attributes.iter().filter_map(filled).collect(), ..node.clone() })
    }
}

/// What is known of a tensor that may be any one of these.
fn either(facts: &[Fact], node: &Node) -> Fact {
    let ranks_agree = facts.iter().all(|fact| fact.dims().map(<[_]>::len) == facts[0].dims().map(<[_]>::len));
    let shape = match facts[0].dims().filter(|_| ranks_agree) {
        None => Shape::UnknownRank { varies: facts.iter().any(Fact::shape_varies) },
        Some(first) => {
            let all = |axis: usize| facts.iter().filter_map(move |fact| fact.dims()?.get(axis));
            let dim = |(axis, dim): (usize, &Size)| match all(axis).all(|other| other.equals(dim)) {
                true => dim.clone(),
                false => Size::unknown_from(all(axis)),
            };
            Shape::Dims(first.iter().enumerate().map(dim).collect())
        }
    };
    let leak = Leak::worst(facts.iter().flat_map(|fact| [fact.leak.clone(), fact.leak_as_data(node)]));
    Fact { has_rows: facts.iter().any(|fact| fact.has_rows), leak, ..Fact::shaped(shape) }
}

/// An output after those that an operator's rule gives, such as a cache, or the indices of `TopK`.
fn further_output(node: &Node, first: &Fact) -> Fact {
    let has_the_first_shape =
        node.is_one_of("Dropout SkipLayerNormalization SkipSimplifiedLayerNormalization TopK");
    let unknown = Shape::UnknownRank { varies: first.shape_varies() };
    let shape = if has_the_first_shape { first.shape.clone() } else { unknown };
    Fact { has_rows: first.has_rows, leak: first.leak.clone(), ..Fact::shaped(shape) }
}

/// Whether a `Scan` makes one round for each position, or for each row.
fn scans_the_traced_axis(step: &Step<'_>) -> bool {
    let (count, axes) = (step.integer("num_scan_inputs", 0) as usize, step.node.integers("scan_input_axes"));
    let varies = |(at, input): (usize, &&Fact)| {
        let axis = |dims: &[Size]| position(axes.get(at).copied().unwrap_or(0), dims.len());
        input.dims().and_then(|dims| dims.get(axis(dims)?)).map_or(input.shape_varies(), Size::varies)
    };
    step.inputs[step.inputs.len().saturating_sub(count)..].iter().enumerate().any(varies)
}
