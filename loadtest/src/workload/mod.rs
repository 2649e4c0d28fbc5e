//! What is sent: each model's distinct requests, encoded ahead of the load, and the answers that they should get.

mod answer;
mod file;
mod generate;
mod input;
mod pictures;
mod prepare;
mod records;
mod requests;
mod source;
mod texts;

pub use generate::{DEFAULT_TOKENS, InputOptions};
pub use pictures::DEFAULT_WIDTH;
pub use prepare::prepare;
#[cfg(test)]
pub use requests::{Model, Request};
pub use requests::{Pick, Workload};
pub use source::check_flags;
pub use texts::DEFAULT_WORDS;
