use std::fmt::Display;

use jitney_tensor::{SignatureError, TensorError, UnknownDataType};

pub(crate) type Result<T> = std::result::Result<T, Error>;

/// Why a message could not be read or written.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Invalid(String),
    #[error(
        "the request is larger than the limit of {limit} bytes once decoded; send less or raise `max_request_size`"
    )]
    TooLarge { limit: usize },
}

impl Error {
    /// Says which tensor the problem is in, as in "input `x`: ...".
    pub fn in_tensor(self, role: &str, name: &str) -> Self {
        match self {
            Self::Invalid(problem) => Self::Invalid(format!("{role} `{name:.200}`: {problem}")),
            too_large => too_large,
        }
    }
}

#[cold]
pub(crate) fn invalid(problem: impl Display) -> Error {
    Error::Invalid(problem.to_string())
}

impl From<TensorError> for Error {
    fn from(error: TensorError) -> Self {
        invalid(error)
    }
}

impl From<SignatureError> for Error {
    fn from(error: SignatureError) -> Self {
        invalid(error)
    }
}

impl From<UnknownDataType> for Error {
    fn from(error: UnknownDataType) -> Self {
        invalid(error)
    }
}
