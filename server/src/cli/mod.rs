//! The commands.

#[cfg(test)]
mod allocations;
pub mod banner;
pub mod export;
pub mod inspect;
pub mod serve;
