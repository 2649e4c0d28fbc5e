//! The APIs that take text: OpenAI's embeddings, and the reranking of text-embeddings-inference.

pub mod embeddings;
mod fields;
pub mod rerank;

pub use fields::{Input, Options, Prompt, Side};
