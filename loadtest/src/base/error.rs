//! The errors that end a load test.

use std::{fmt::Display, io, path::PathBuf};

use super::text::printable;

/// Why a load test could not start, or its results could not be saved. Each message holds its cause.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("cannot reach {url}: {cause}; check that the server is running, and the host and port")]
    Unreachable { url: String, cause: String },
    #[error("cannot use TLS with {url}: {cause}")]
    Tls { url: String, cause: String },
    #[error("cannot list the server's models ({cause}); name one with --model")]
    NoModelList { cause: String },
    #[error("the server has no model that is ready")]
    NoModels,
    #[error("the server has several models: {known}; choose with --model")]
    SeveralModels { known: String },
    #[error("unknown model `{model}`; the server has {known}")]
    UnknownModel { model: String, known: String },
    #[error("cannot get the metadata of model `{model}` ({cause}); check its name, the URL and --protocol")]
    Metadata { model: String, cause: String },
    /// A request that cannot be made, or that the server does not take.
    #[error("{origin}: {problem}")]
    Request { origin: String, problem: String },
    #[error("{0}")]
    Usage(String),
    #[error("cannot read {}: {cause}", path.display())]
    Read { path: PathBuf, cause: String },
    #[error("cannot write {}: {cause}", path.display())]
    Write { path: PathBuf, cause: io::Error },
    #[error("cannot start the load generator: {0}")]
    System(io::Error),
}

impl Error {
    pub(crate) fn request(origin: impl Display, problem: impl Display) -> Self {
        Self::Request { origin: printable(origin), problem: printable(problem) }
    }
}
