//! Spares an attention with one query from projecting every token's key and value.
//!
//! The scores `q (X W)ᵀ` are also `(q Wᵀ) Xᵀ`, and the mixed values `p (X W)` are also `(p X) W`. In the second forms
//! the weights meet one vector for each head, in place of one for each token.

use bytes::Bytes;

use super::rules::Rules;
use crate::{
    analysis::Size,
    graph::messages::Node,
    passes::new_nodes::{self, NewNodes},
};

/// The four axes of a projection that is split into heads, in their first order.
const BATCH: usize = 0;
const TOKENS: usize = 1;
const HEADS: usize = 2;
const WIDTH: usize = 3;
/// Exporters put at most this many nodes between a projection and its attention, or after a normalisation.
const LONGEST_CHAIN: usize = 10;
const OPSET_WITH_AXES_AS_INPUT: i64 = 13;

/// The right operand of a product, which is `x × weights + bias`, split into heads and scaled.
pub(super) struct Projection<'g> {
    x: &'g Bytes,
    weights: &'g Bytes,
    bias: Option<&'g Bytes>,
    /// Each multiplies or divides its first input by one number.
    scalings: Vec<&'g Node>,
    /// The width of `x`, the number of heads, and the width of each.
    sizes: [i64; 3],
    /// Keys have the tokens last, and values the width.
    is_keys: bool,
}

impl<'g> Projection<'g> {
    /// `None` unless `product` multiplies heads by a projection of normalised tokens. Those are bounded, so the other
    /// order cannot overflow, and a NaN reaches the same places.
    pub fn find(rules: &Rules<'g>, product: &Node) -> Option<Self> {
        let (mut moves, mut scalings) = (Vec::new(), Vec::new());
        let mut node = rules.maker_of(product.input(1))?;
        while !node.is_one_of("Add MatMul") && moves.len() + scalings.len() < LONGEST_CHAIN {
            match node.operator() {
                "Reshape" | "Transpose" => moves.insert(0, node),
                "Mul" | "Div" if is_one_number(rules, node.input(1)) => scalings.insert(0, node),
                _ => return None,
            }
            node = rules.maker_of(node.input(0))?;
        }
        let mut bias = None;
        if node.operator() == "Add" {
            let at = node.inputs.iter().position(|name| rules.is_constant(name))?;
            (bias, node) = (Some(&node.inputs[at]), rules.maker_of(node.input(1 - at.min(1)))?);
        }
        let [x, weights] = node.inputs.as_array().filter(|_| node.operator() == "MatMul")?;
        let ([batch, tokens, _], [input_width, all]) =
            (rules.shapes.dims(x)?.as_array()?, rules.shapes.dims(weights)?.as_array()?);
        let split: &[Size; 4] = rules.shapes.dims(moves.first()?.output(0))?.as_array()?;
        let is_split =
            moves[0].operator() == "Reshape" && split[BATCH].equals(batch) && split[TOKENS].equals(tokens);
        let has_plain_bias =
            bias.is_none_or(|it| matches!(rules.shapes.dims(it), Some([size]) if size.equals(all)));
        let has_heads = rules.shapes.dims(product.input(0))?.as_array::<4>()?[1].equals(&split[HEADS]);
        if !(is_split && has_plain_bias && has_heads && rules.is_constant(weights) && is_normalised(rules, x))
        {
            return None;
        }

        let order = order_after(rules, split, &moves[1..])?;
        let dims = rules.shapes.dims(product.input(1))?;
        let is = |axes: [usize; 4]| {
            let sizes_agree =
                dims.len() == 4 && axes.iter().zip(dims).all(|(&axis, size)| split[axis].equals(size));
            sizes_agree && order.iter().eq(axes.iter().filter(|&&axis| split[axis].fixed() != Some(1.0)))
        };
        let is_keys = is([BATCH, HEADS, WIDTH, TOKENS]);
        let sizes =
            [input_width.fixed()?, split[HEADS].fixed()?, split[WIDTH].fixed()?].map(|size| size as i64);
        (is_keys || is([BATCH, HEADS, TOKENS, WIDTH])).then_some(Self {
            x,
            weights,
            bias,
            scalings,
            sizes,
            is_keys,
        })
    }

    /// Multiplies `left`, which is `[batch, heads, 1, _]`, by the projection. Returns the result's name.
    pub fn multiply(&self, left: &Bytes, opset: i64, nodes: &mut NewNodes) -> Bytes {
        let [input_width, heads, width] = self.sizes;
        // The runtime rearranges the weights once, when the session opens.
        let weights = nodes.reshape(self.weights, vec![input_width, heads, width]);
        let weights = nodes.transpose(&weights, if self.is_keys { &[1, 2, 0] } else { &[1, 0, 2] });
        let tokens = nodes.reshape(self.x, vec![0, 0, 1, input_width]);
        let tokens = nodes.transpose(&tokens, if self.is_keys { &[0, 2, 3, 1] } else { &[0, 2, 1, 3] });
        // The weights are the same for every row, and the tokens for every head, so those become a matrix's rows.
        let (by_weights, by_tokens) = ((weights, [2, 1, 0, 3]), (tokens, [0, 2, 1, 3]));

        let mut result = left.clone();
        for (right, turn) in if self.is_keys { [by_weights, by_tokens] } else { [by_tokens, by_weights] } {
            let rows = nodes.transpose(&result, &turn);
            let product = nodes.add("MatMul", [&rows, &right], None);
            result = nodes.transpose(&product, &turn);
        }
        if let Some(bias) = self.bias {
            let shift = self.times_bias(left, bias, opset, nodes);
            result = nodes.add("Add", [&result, &shift], None);
        }
        for scaling in &self.scalings {
            let operator = if scaling.operator() == "Mul" { "Mul" } else { "Div" };
            result = nodes.add(operator, [&result, &scaling.inputs[1]], None);
        }
        result
    }

    fn times_bias(&self, left: &Bytes, bias: &Bytes, opset: i64, nodes: &mut NewNodes) -> Bytes {
        let [_, heads, width] = self.sizes;
        if self.is_keys {
            let bias = nodes.reshape(bias, vec![heads, width, 1]);
            return nodes.add("MatMul", [left, &bias], None);
        }
        // The attention's weights need not add up to 1: those of a row that is all masked are set to 0.
        let (mut inputs, mut attributes, total) = (vec![left.clone()], Vec::new(), nodes.name());
        match opset >= OPSET_WITH_AXES_AS_INPUT {
            true => inputs.push(nodes.integers(vec![3])),
            false => attributes.push(new_nodes::list("axes", &[3])),
        }
        nodes.push(new_nodes::node("ReduceSum", inputs, vec![total.clone()], attributes));
        let bias = nodes.reshape(bias, vec![heads, 1, width]);
        nodes.add("Mul", [&total, &bias], None)
    }
}

fn is_one_number(rules: &Rules<'_>, name: &[u8]) -> bool {
    rules.shapes.dims(name).is_some_and(|dims| dims.len() <= 1 && Size::product(dims).fixed() == Some(1.0))
}

/// Whether a layer normalisation makes it, as one operator or as a division by a root, and then constants.
fn is_normalised(rules: &Rules<'_>, name: &[u8]) -> bool {
    let before_constant = |node: &&Node| {
        let constant = node.inputs.iter().position(|name| rules.is_constant(name));
        rules.maker_of(node.input(1 - constant.filter(|_| node.is_one_of("Add Mul"))?.min(1)))
    };
    let first = std::iter::successors(rules.maker_of(name), before_constant).take(LONGEST_CHAIN).last();
    first.is_some_and(|node| match node.operator() {
        "Div" => rules.maker_of(node.input(1)).is_some_and(|divisor| divisor.operator() == "Sqrt"),
        operator => operator.ends_with("Normalization") && operator.contains("Layer"),
    })
}

/// The order in memory of the axes of `split` after these reshapes and transposes, without those of size 1.
fn order_after(rules: &Rules<'_>, split: &[Size; 4], moves: &[&Node]) -> Option<Vec<usize>> {
    let mut order: Vec<_> = (0..4).filter(|&axis| split[axis].fixed() != Some(1.0)).collect();
    for node in moves.iter().filter(|node| node.operator() == "Transpose") {
        // After a reshape, one dimension may hold several of the axes.
        let (mut rest, mut groups) = (&order[..], Vec::new());
        for size in rules.shapes.dims(node.input(0))? {
            let holds =
                |&count: &usize| Size::product(rest[..count].iter().map(|&axis| &split[axis])).equals(size);
            let count = (0..=rest.len()).find(holds)?;
            groups.push(rest.split_off(..count)?);
        }
        let moved =
            node.integers("perm").into_iter().map(|at| groups.get(usize::try_from(at).ok()?).copied());
        order = moved.collect::<Option<Vec<_>>>()?.concat();
    }
    Some(order)
}
