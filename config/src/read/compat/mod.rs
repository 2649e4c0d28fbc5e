//! The flags and files of Triton and TF Serving, turned into Jitney's own settings.
//!
//! An unsupported option is an error if it would change answers, and a warning otherwise.

mod flags;
mod instance_group;
mod shared;
mod tf_serving;
pub(crate) mod triton;

pub(crate) use flags::{CompatFlags, REPOSITORY_FLAG};
