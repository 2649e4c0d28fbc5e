//! Finds the graphs that may run in the server's own process: those that cannot trap, loop or allocate by value.
//!
//! Each operator must be on a short list, and must not multiply the sizes of two tensors that callers shape. The
//! memory and the work of a run then have a bound that grows in step with its inputs.

use std::collections::HashMap;

use crate::{
    Graph,
    graph::messages::{Node, Tensor, element},
};

const SAME_SHAPE: &str = "Identity Relu LeakyRelu Sigmoid Tanh Neg Abs Exp Log Sqrt Erf Softmax LogSoftmax";
const NO_LARGER: &str = "Flatten ReduceMean ReduceSum ReduceMax ReduceMin ArgMax";
const ARITHMETIC: &str = "Add Sub Mul Div";
const LARGEST_FILE: usize = 16 << 20;

/// The most that a run takes for each element of its largest input.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct CostBound {
    pub elements: f64,
    pub operations: f64,
}

/// What is known of a tensor that depends on the inputs.
#[derive(Clone, Copy)]
struct Flow<'a> {
    /// Its most elements for each one of the largest input.
    growth: f64,
    /// Tensors that name the same one have the same shape.
    shaped_like: &'a [u8],
    last_axis: Option<i64>,
}

/// An error says why the graph has no such bound, in words that follow "because".
pub(crate) fn cost_bound(graph: &Graph) -> Result<CostBound, String> {
    let main = graph.main();
    let is_plain =
        graph.is_readable() && graph.model().functions.is_empty() && main.sparse_initializers.is_empty();
    let constants = main.constants();
    let claimed: f64 = constants.values().map(|constant| elements(constant)).sum();
    if graph.bytes().len() > LARGEST_FILE
        || claimed > LARGEST_FILE as f64
        || !graph.external_files().is_empty()
    {
        return Err("it is not a small graph".into());
    } else if !is_plain {
        return Err("not all of its operators can be read".into());
    }

    let mut flows = HashMap::new();
    for input in &main.inputs {
        let kind = input.kind.as_ref().and_then(|kind| kind.tensor.as_ref());
        let is_numeric = |element| element::is_integer(element) || is_float(element);
        let kind =
            kind.filter(|kind| is_numeric(kind.element_type()) && !constants.contains_key(input.name()));
        let shape = &kind.ok_or("one of its inputs is optional or holds no numbers")?.shape;
        let last_axis = shape.as_ref().and_then(|shape| shape.dims.last()?.size);
        flows.insert(input.name(), Flow { growth: 1.0, shaped_like: input.name(), last_axis });
    }

    let mut bound = CostBound::default();
    let is_literal = |node: &&Node| node.operator() == "Constant" && constants.contains_key(node.output(0));
    for node in main.nodes.iter().filter(|node| !is_literal(node)) {
        let (flow, operations) = follow(node, &flows, &constants).ok_or_else(|| {
            format!("its `{:.60}` operator could crash, loop or take any memory", node.operator())
        })?;
        bound.elements += flow.growth;
        bound.operations += operations;
        flows.insert(node.output(0), flow);
    }
    Ok(bound)
}

/// Returns the node's output and its operations, if it is safe.
fn follow<'a>(
    node: &'a Node,
    flows: &HashMap<&[u8], Flow<'a>>,
    constants: &HashMap<&[u8], &Tensor>,
) -> Option<(Flow<'a>, f64)> {
    let flow = |at| flows.get(node.input(at)).copied();
    let constant = |at| constants.get(node.input(at)).copied();
    let constant_from = |first| (first..node.inputs.len()).all(|at| constant(at).is_some());
    let new = |growth, last_axis| Flow { growth, shaped_like: node.output(0), last_axis };
    if !matches!(node.domain(), b"" | b"ai.onnx") {
        return None;
    }

    let output = if node.is_one_of(SAME_SHAPE) {
        flow(0)?
    } else if node.is_one_of(NO_LARGER) && constant_from(1) {
        new(flow(0)?.growth, None)
    } else if node.is_one_of(ARITHMETIC) {
        // Dividing integers can trap.
        if node.operator() == "Div" && !is_float(constant(1)?.element_type()) {
            return None;
        }
        match (flow(0), flow(1)) {
            (Some(left), Some(right)) => (left.shaped_like == right.shaped_like).then_some(left)?,
            (left, right) => {
                let (input, other) = left.zip(constant(1)).or(right.zip(constant(0)))?;
                let is_a_row = other.dims.last().copied() == input.last_axis
                    && input.last_axis.is_some_and(|size| elements(other) == size as f64);
                // One more axis would change how the result broadcasts.
                match (elements(other) == 1.0 || is_a_row, other.dims.len()) {
                    (true, 0 | 1) => input,
                    (true, _) => new(input.growth, input.last_axis),
                    (false, _) => new(input.growth * elements(other), None),
                }
            }
        }
    } else if node.is_one_of("MatMul Gemm")
        && constant_from(1)
        && node.integers("transA").iter().all(|&it| it == 0)
    {
        let &[mut inner, mut columns] = &constant(1)?.dims[..] else { return None };
        if node.integers("transB").iter().any(|&it| it != 0) {
            (inner, columns) = (columns, inner);
        }
        let operations = flow(0)?.growth * columns.max(1) as f64;
        return Some((new(operations / inner.max(1) as f64, Some(columns)), operations));
    } else {
        return None;
    };
    Some((output, output.growth))
}

/// An axis of size 0 counts as 1, since a reduction or a product can make it so.
fn elements(tensor: &Tensor) -> f64 {
    tensor.dims.iter().map(|&size| size.max(1) as f64).product()
}

fn is_float(element: i32) -> bool {
    matches!(element, element::FLOAT | element::FLOAT16 | element::DOUBLE | element::BFLOAT16)
}
