//! Where a model's files come from.

pub(crate) mod hub;
