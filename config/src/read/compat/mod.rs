//! The flags and files of Triton, TF Serving and TEI, turned into Jitney's own settings.
//!
//! An unsupported option is an error if it would change answers, and a warning otherwise.

mod ensemble;
mod flags;
mod instance_group;
mod shared;
mod tei;
mod tf_serving;
pub(crate) mod triton;

pub(crate) use flags::{CompatFlags, REPOSITORY_FLAG};
