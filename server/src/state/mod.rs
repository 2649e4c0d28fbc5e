//! What the handlers share: the served models, the keys and the phase of the server.

pub mod access;
pub mod app;
pub mod commands;
pub mod preparing;
pub mod regions;
pub mod registry;
pub mod served;
