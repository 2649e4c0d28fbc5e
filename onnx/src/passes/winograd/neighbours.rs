//! Keeps images blocked through the operators that usually lie between convolutions.

use bytes::Bytes;

use super::{
    size::{Size, Window},
    values::{Blocked, Values},
};
use crate::{graph::messages::Node, operators::BLOCKED_DOMAIN, passes::builder::Builder};

/// These treat each number alike, and keep a finite one finite. Any other inputs are scalars.
const ACTIVATIONS: &str =
    "Relu LeakyRelu Clip Elu Selu Sigmoid HardSigmoid HardSwish Tanh Softplus Mish Gelu Identity";

pub(super) fn rewrite(builder: &mut Builder<'_>, values: &mut Values<'_>, node: &Node) -> Option<()> {
    let (first, [output]) = (values.get(node.input(0))?, &node.outputs[..]) else { return None };
    let (mut channels, mut size, mut domain) = (first.channels, first.size.clone(), "");
    let mut inputs = node.inputs.clone();
    inputs[0] = first.name.clone();
    if node.is_one_of("Add Sub Mul") {
        let second =
            values.get(node.input(1)).filter(|it| it.channels == channels && it.size.is_always(&size))?;
        inputs[1] = second.name.clone();
    } else if node.operator() == "Concat" && matches!(node.integers("axis")[..], [1 | -3]) {
        let parts: Vec<_> = node.inputs.iter().map(|name| values.get(name)).collect::<Option<_>>()?;
        // Only the last part may have padding.
        parts
            .iter()
            .rev()
            .skip(1)
            .all(|it| values.target.block.pad(it.channels) == it.channels)
            .then_some(())?;
        inputs = parts.iter().map(|part| part.name.clone()).collect();
        channels = parts.iter().map(|part| part.channels).sum();
    } else if !node.is_one_of(ACTIVATIONS) {
        size = pooled(node, &size, output).filter(|_| values.target.has_blocked_operators())?;
        domain = BLOCKED_DOMAIN;
    }
    let name = builder.new_name();
    builder.add_node((domain, node.operator()), inputs, vec![name.clone()], node.attributes.clone());
    values.define(builder, output, Blocked { name, channels, size });
    Some(())
}

/// `None` unless it is a pool that the runtime can do in blocks.
fn pooled(node: &Node, size: &Size, output: &Bytes) -> Option<Size> {
    let rounds_up = node.integers("ceil_mode").iter().any(|&mode| mode != 0);
    let is_dilated = node.integers("dilations").iter().any(|&dilation| dilation != 1);
    let slid = || size.after(&Window::of(node, node.integers("kernel_shape").try_into().ok()?)?);
    match node.operator() {
        "GlobalAveragePool" | "GlobalMaxPool" => Some(Size::unrelated(output, [1; 2])),
        "MaxPool" | "AveragePool" if !rounds_up && !is_dilated => slid(),
        "MaxPool" if !is_dilated => Some(Size::unrelated(output, slid()?.likely)),
        _ => None,
    }
}
