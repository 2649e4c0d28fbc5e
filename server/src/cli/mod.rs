//! The commands.

#[cfg(test)]
mod allocations;
pub mod banner;
pub mod inspect;
pub mod serve;
