//! Reads flags, variables and files into layers of settings and a list of models.

mod args;
mod compat;
pub(crate) mod folders;
mod raw;
mod steps;
mod text_file;
pub(crate) mod toml_file;
pub(crate) mod triton_name;

pub use args::ServeArgs;
pub(crate) use args::variables;
pub(crate) use compat::{CompatFlags, REPOSITORY_FLAG, triton};
pub(crate) use raw::{ModelEntry, ModelList, RawConfig, SourceKind};
pub(crate) use text_file::TextFile;
