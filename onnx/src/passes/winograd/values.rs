//! The values that have a copy in the blocked layout.

use std::collections::HashMap;

use bytes::Bytes;
use jitney_kernels::{blocked::Block, winograd::Order};

use super::size::Size;
use crate::{
    graph::messages::{self, Attribute},
    operators::{DOMAIN, FROM_BLOCKS, TO_BLOCKS},
    passes::builder::Builder,
};

/// What the runtime offers on the processor.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Target {
    pub block: Block,
    pub order: Order,
}

impl Target {
    pub fn has_blocked_operators(self) -> bool {
        self.order == Order::Blocked
    }
}

#[derive(Debug, Clone)]
pub(super) struct Blocked {
    pub name: Bytes,
    /// Without padding.
    pub channels: usize,
    pub size: Size,
}

pub(super) struct Values<'g> {
    pub target: Target,
    main: &'g messages::Graph,
    /// By the original's name.
    blocked: HashMap<Bytes, Blocked>,
}

impl<'g> Values<'g> {
    pub fn new(main: &'g messages::Graph, target: Target) -> Self {
        Self { target, main, blocked: HashMap::new() }
    }

    pub fn get(&self, original: &[u8]) -> Option<&Blocked> {
        self.blocked.get(original)
    }

    pub fn size(&self, original: &Bytes) -> Size {
        self.get(original).map_or_else(|| Size::of(original, self.main), |it| it.size.clone())
    }

    /// The name of the value's blocked copy, which is made if there is none.
    pub fn block(&mut self, builder: &mut Builder<'_>, original: &Bytes, channels: usize) -> Bytes {
        if let Some(blocked) = self.get(original) {
            return blocked.name.clone();
        }
        let (name, attributes) = (builder.new_name(), self.attributes(channels));
        builder.add_node((DOMAIN, TO_BLOCKS.name), vec![original.clone()], vec![name.clone()], attributes);
        let size = self.size(original);
        self.blocked.insert(original.clone(), Blocked { name: name.clone(), channels, size });
        name
    }

    /// Records that a new node computes `original` in blocks. The change back is dropped if nothing reads it.
    pub fn define(&mut self, builder: &mut Builder<'_>, original: &Bytes, blocked: Blocked) {
        let (inputs, attributes) = (vec![blocked.name.clone()], self.attributes(blocked.channels));
        builder.add_node((DOMAIN, FROM_BLOCKS.name), inputs, vec![original.clone()], attributes);
        self.blocked.insert(original.clone(), blocked);
    }

    fn attributes(&self, channels: usize) -> Vec<Attribute> {
        let block = Attribute::of_integer("block", self.target.block.size() as i64);
        vec![block, Attribute::of_integer("channels", channels as i64)]
    }
}
