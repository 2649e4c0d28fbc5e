//! Sees through a product that an exporter has written on a matrix, with the tokens folded into its rows. GPT-2's
//! layers and PyTorch's own attention module come out so.

use bytes::Bytes;

use super::rules::{Rules, integer, is_product};
use crate::{analysis::Size, graph::messages::Node, passes::new_nodes::NewNodes};

/// A Reshape to a matrix, a product with weights, and a Reshape that brings the tokens back.
pub(super) struct FoldedProduct<'g> {
    /// The tensor before the first Reshape. Its tokens are on the same axis as the result's.
    pub source: &'g Bytes,
    pub product: &'g Node,
    /// The columns of the matrix.
    width: i64,
    /// The shape of the result for one token.
    target: Vec<i64>,
}

impl<'g> FoldedProduct<'g> {
    /// `None` unless `last` is the second Reshape, and this `axis` of its output is one that was folded.
    pub fn ending_in(rules: &Rules<'g>, last: &Node, axis: usize) -> Option<Self> {
        let reshape = |name| rules.maker_of(name).filter(|node| node.operator() == "Reshape");
        let product = rules.maker_of(reshape(last.output(0))?.input(0)).filter(|node| is_product(node))?;
        let source = reshape(product.input(0))?.inputs.first()?;
        let dims = |name| rules.shapes.dims(name);
        let ([rows, width], [_, columns]) =
            (dims(product.input(0))?.as_array()?, dims(product.output(0))?.as_array()?);
        let is_bias =
            |name: &Bytes| name.is_empty() || rules.shapes.dims(name).is_some_and(|dims| dims.len() <= 1);
        if integer(product, "transA", 0) != 0 || !product.inputs.iter().skip(2).all(is_bias) {
            return None;
        }

        // Both tensors must hold the same axes in the matrix's rows.
        let (before, (new_width, leading)) = (dims(source)?, dims(last.output(0))?.split_last()?);
        let are_rows = leading.len() < before.len() && leading.iter().zip(before).all(|(a, b)| a.equals(b));
        if !(are_rows
            && axis < leading.len()
            && Size::product(leading).equals(rows)
            && new_width.equals(columns))
        {
            return None;
        }
        // The old target may be read from the whole product's shape, which would keep that product alive.
        let size =
            |(at, size): (usize, &Size)| if at == axis { 1 } else { size.fixed().map_or(-1, |it| it as i64) };
        let target: Vec<_> = leading.iter().chain([columns]).enumerate().map(size).collect();
        let is_settled = target.iter().filter(|&&size| size < 0).count() <= 1;
        is_settled.then_some(Self { source, product, width: width.fixed()? as i64, target })
    }

    /// Does the three steps on one `token` of the source. Returns the result's name.
    pub fn multiply(&self, token: &Bytes, nodes: &mut NewNodes) -> Bytes {
        let (matrix, result) = (nodes.reshape(token, vec![-1, self.width]), nodes.name());
        let inputs = [&[matrix], &self.product.inputs[1..]].concat();
        nodes.push(Node { name: None, inputs, outputs: vec![result.clone()], ..self.product.clone() });
        nodes.reshape(&result, self.target.clone())
    }
}
