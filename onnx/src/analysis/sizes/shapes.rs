//! Every tensor's shape, for passes that must know which axes are the same.

use std::collections::HashMap;

use bytes::Bytes;
use jitney_engine::Axis;

use super::{fact::Fact, size::Size, tracer::Tracer};
use crate::{
    Graph,
    graph::messages::{Dim, Value},
};

/// From this version of the format on, callers may replace an initializer that is also listed as an input.
pub(crate) const IR_WITH_DEFAULTS: i64 = 4;

/// The shapes in the main graph. Each free axis of the inputs takes thousands of unrelated sizes, so two dimensions
/// that are equal here are the same function of those axes.
pub(crate) struct Shapes {
    /// Axes that have one name are taken to have one size, and so are unnamed axes at one position.
    facts: HashMap<Bytes, Fact>,
    /// The runtime does not enforce that, so here every axis has a size of its own.
    certain: HashMap<Bytes, Fact>,
}

impl Shapes {
    pub fn trace(graph: &Graph) -> Self {
        Self { facts: Self::facts(graph, true), certain: Self::facts(graph, false) }
    }

    fn facts(graph: &Graph, trusts_names: bool) -> HashMap<Bytes, Fact> {
        let mut sizes = HashMap::new();
        let mut size = |(axis, dim): (usize, &Dim)| match dim.size {
            Some(size @ 0..) => Size::Fixed(size as f64),
            _ => {
                let key = (
                    dim.name().to_vec(),
                    dim.name().is_empty().then_some(axis),
                    (!trusts_names).then_some(sizes.len()),
                );
                let seed = sizes.len() as u64;
                sizes.entry(key).or_insert_with(|| Size::arbitrary(seed)).clone()
            }
        };
        let fact = |input: &Value| {
            let shape = input.tensor_type().and_then(|tensor| tensor.shape.as_ref());
            let fact = shape.map(|shape| Fact::with_dims(shape.dims.iter().enumerate().map(&mut size)));
            (input.name.clone().unwrap_or_default(), Fact { has_rows: true, ..fact.unwrap_or_default() })
        };
        let main = graph.main();
        let is_given_by_callers = |input: &&Value| {
            graph.model().ir_version() >= IR_WITH_DEFAULTS
                || main.initializers.iter().all(|constant| constant.name != input.name)
        };
        Tracer::new(graph, Axis::Length).facts(main.inputs.iter().filter(is_given_by_callers).map(fact))
    }

    /// `None` if not even the rank is known.
    pub fn dims(&self, name: &[u8]) -> Option<&[Size]> {
        self.facts.get(name)?.dims()
    }

    /// The elements of a small tensor that is made from constants and shapes.
    pub fn values(&self, name: &[u8]) -> Option<&[Size]> {
        self.facts.get(name)?.list()
    }

    /// As [`values`](Self::values), if they are the same in every run.
    pub fn integers(&self, name: &[u8]) -> Option<Vec<i64>> {
        self.certain.get(name)?.list()?.iter().map(|value| Some(value.fixed()? as i64)).collect()
    }
}
