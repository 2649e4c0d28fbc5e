//! What is sent: each model's distinct requests, encoded ahead of the load, and the answers that they should get.

mod answer;
mod file;
mod generate;
mod input;
mod prepare;
mod requests;
mod texts;

pub use generate::{DEFAULT_TOKENS, InputOptions};
pub use prepare::prepare;
#[cfg(test)]
pub use requests::{Model, Request};
pub use requests::{Pick, Workload};
pub use texts::DEFAULT_WORDS;
