//! Gives the products with constant weights 8-bit operands.
//!
//! The weights get a scale for each column, at load. The activations get one for each row, such as a token, as they
//! arrive, so no caller's answer depends on another's. The runtime's `MatMulInteger` multiplies them.

use std::collections::HashMap;

use bytes::Bytes;
use jitney_kernels::int8::{MOST_DEPTH, Weights, pairs_saturate, transposed};

use super::builder::Builder;
use crate::{
    Graph,
    graph::messages::{Node, Tensor, element},
    operators::{DOMAIN, QUANTISE_ROWS, RESCALE},
};

/// Smaller matrices save little time. They also tend to read raw features or give the answer, where errors hurt most.
const SHORTEST_SIDE: usize = 64;
const OPSET_WITH_INTEGER_PRODUCTS: i64 = 10;

pub(crate) fn apply(graph: &Graph) -> Option<Graph> {
    let mut builder = Builder::new(graph).filter(|it| it.opset >= OPSET_WITH_INTEGER_PRODUCTS)?;
    let mut quantised = Quantised::default();
    builder.walk(|builder, node| quantised.rewrite(builder, node));
    (!quantised.weights.is_empty()).then(|| builder.finish(&[DOMAIN]))?
}

/// What has been quantised so far, so that products which share an operand still do.
#[derive(Default)]
struct Quantised {
    /// The bytes and the rows' scales.
    activations: HashMap<Bytes, [Bytes; 2]>,
    /// The bytes and the columns' scales and sums, by the original's name and whether it is transposed.
    weights: HashMap<(Bytes, bool), [Bytes; 3]>,
}

/// A `MatMul` or a `Gemm` that the pass understands.
struct Product<'g> {
    weights: &'g Tensor,
    /// The constant's name, and whether it has a row for each column of the product.
    key: (Bytes, bool),
    depth: usize,
    columns: usize,
}

impl Quantised {
    fn rewrite<'g>(&mut self, builder: &mut Builder<'g>, node: &'g Node) -> Option<()> {
        let product = Product::of(builder, node)?;
        let mut output = node.outputs.first()?;
        let mut bias = match node.input(2) {
            b"" => None,
            name => Some(row(builder, name, product.columns, 2)?),
        };
        let [weights, column_scales, column_sums] = self.weights(builder, &product)?;
        if let Some(add) = builder.sole_reader(output).filter(|it| it.operator() == "Add" && bias.is_none()) {
            // A bias with more axes could raise the output's rank.
            bias = row(builder, add.input(usize::from(add.input(0) == output)), product.columns, 1);
            if let (Some(_), [sum]) = (&bias, &add.outputs[..]) {
                builder.absorb(add);
                output = sum;
            }
        }
        let bias = bias.unwrap_or_else(|| vec![0.0; product.columns]);
        let bias = builder.add_constant(element::FLOAT, &[product.columns], bias);

        let ([bytes, row_scales], integers) =
            (self.activations(builder, &node.inputs[0]), builder.new_name());
        builder.add_node(("", "MatMulInteger"), vec![bytes, weights], vec![integers.clone()], Vec::new());
        let inputs = vec![integers, row_scales, column_scales, column_sums, bias];
        builder.add_node((DOMAIN, RESCALE.name), inputs, vec![output.clone()], Vec::new());
        Some(())
    }

    fn activations(&mut self, builder: &mut Builder<'_>, original: &Bytes) -> [Bytes; 2] {
        let quantise = || {
            let names = [builder.new_name(), builder.new_name()];
            builder.add_node(
                (DOMAIN, QUANTISE_ROWS.name),
                vec![original.clone()],
                names.to_vec(),
                Vec::new(),
            );
            names
        };
        self.activations.entry(original.clone()).or_insert_with(quantise).clone()
    }

    fn weights(&mut self, builder: &mut Builder<'_>, product: &Product<'_>) -> Option<[Bytes; 3]> {
        if let Some(names) = self.weights.get(&product.key) {
            return Some(names.clone());
        }
        let (Product { depth, columns, key: (_, is_transposed), .. }, stored) =
            (product, builder.floats(product.weights)?);
        let matrix = if *is_transposed { transposed(&stored, *depth) } else { stored };
        let Weights { values, scales, sums } = Weights::quantise(&matrix, *columns, pairs_saturate())?;
        let names = [
            builder.add_constant(element::INT8, &[*depth, *columns], values),
            builder.add_constant(element::FLOAT, &[*columns], scales),
            builder.add_constant(element::INT32, &[*columns], sums),
        ];
        self.weights.insert(product.key.clone(), names.clone());
        Some(names)
    }
}

impl<'g> Product<'g> {
    fn of(builder: &Builder<'g>, node: &Node) -> Option<Self> {
        let is_set = |name| node.integers(name).iter().any(|&flag| flag != 0);
        let is_scaled =
            ["alpha", "beta"].iter().flat_map(|name| node.attribute(name)).any(|it| it.float() != 1.0);
        if !node.is_one_of("MatMul Gemm") || is_set("transA") || is_scaled {
            return None;
        }
        let (mut name, mut is_transposed) = (node.inputs.get(1)?, is_set("transB"));
        // Exporters that do not fold constants leave a linear layer's weights behind a `Transpose`.
        if let Some(swap) = builder.producer(name).filter(|it| it.operator() == "Transpose") {
            name = swap.inputs.first()?;
            is_transposed ^= swap.integers("perm") != [0, 1];
        }
        let weights = builder.constant(name)?;
        let [rows, columns] = weights.dims[..] else { return None };
        let (depth, columns) = if is_transposed { (columns, rows) } else { (rows, columns) };
        let (depth, columns) = (usize::try_from(depth).ok()?, usize::try_from(columns).ok()?);
        let suits = depth.min(columns) >= SHORTEST_SIDE && depth <= MOST_DEPTH;
        suits.then(|| Self { weights, key: (name.clone(), is_transposed), depth, columns })
    }
}

/// A constant with one number for each column, and at most `most_axes` axes.
fn row(builder: &Builder<'_>, name: &[u8], columns: usize, most_axes: usize) -> Option<Vec<f32>> {
    let tensor = builder.constant(name).filter(|tensor| tensor.dims.len() <= most_axes)?;
    matches!(tensor.dims[..], [count] | [1, count] if count == columns as i64)
        .then(|| builder.floats(tensor))?
}
