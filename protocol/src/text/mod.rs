//! The APIs that take text: those of OpenAI, Cohere, Hugging Face and text-embeddings-inference (TEI).
//!
//! Each route that runs a model has a [`Decode`], which gives the texts and the encoder of their reply.

pub mod classify;
pub mod cohere;
pub mod embeddings;
pub(crate) mod fields;
mod request;
pub mod rerank;
pub mod tei;
pub mod tokens;

pub use fields::{Input, Options, Prompt, Side};
pub(crate) use request::write_vector;
pub use request::{Answer, Decode, Request, Texts};
