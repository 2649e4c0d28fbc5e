//! Why a request failed, and how gRPC says so.

use std::time::Duration;

use jitney_batcher::{Error as BatchError, OutOfMemory};
use jitney_models::{Fault, FaultKind, Model};
use jitney_tensor::SignatureError;
use tonic::Code;

use crate::base::outcome::Outcome;

/// gRPC clients drop a reply whose metadata is above 8 KiB, and a byte may triple when it is escaped.
const LONGEST_MESSAGE: usize = 2000;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub cause: Cause,
    pub message: String,
    pub reached: Option<Box<Reached>>,
}

/// The model that a failed request had reached, and how long the request took.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Reached {
    pub model: String,
    pub version: i64,
    pub duration: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    Invalid,
    Unauthenticated,
    /// The caller stopped sending, or sent too slowly.
    Stalled,
    NotFound,
    WrongMethod,
    /// Too large ever to be served, so a retry is useless.
    TooLarge,
    /// A retry may succeed.
    Unavailable,
    Expired,
    Unsupported,
    Internal,
}

impl Failure {
    pub fn new(cause: Cause, message: impl Into<String>) -> Self {
        let mut message = message.into();
        if message.len() > LONGEST_MESSAGE {
            message.replace_range(message.floor_char_boundary(LONGEST_MESSAGE).., "...");
        }
        Self { cause, message, reached: None }
    }

    pub fn too_large(limit: usize) -> Self {
        let message = format!(
            "the request is larger than the limit of {limit} bytes; send less or raise `max_request_size`"
        );
        Self::new(Cause::TooLarge, message)
    }

    pub fn stalled(period: Duration) -> Self {
        Self::new(
            Cause::Stalled,
            format!("too little of the request came in {period:?}; send it faster, or raise `body_timeout`"),
        )
    }

    pub fn loading() -> Self {
        Self::new(Cause::Unavailable, "the server is still loading its models; retry shortly")
    }

    pub fn draining() -> Self {
        Self::new(Cause::Unavailable, "the server is shutting down; retry on another replica")
    }

    /// The batcher's errors give outputs by position, so this adds their names and the model's.
    pub fn from_batcher(error: BatchError, model: &Model) -> Self {
        let (name, signature) = (model.name(), model.signature());
        if let BatchError::Function(error) = &error
            && let Some(failure) = error.downcast_ref::<Self>()
        {
            return failure.clone();
        }
        let (cause, message) = match error {
            BatchError::TooLarge { .. } => (Cause::TooLarge, error.to_string()),
            _ if error.is_overload() || matches!(error, BatchError::TooManyRetries) => {
                (Cause::Unavailable, format!("model `{name}`: {error}"))
            }
            BatchError::Expired { .. } => (Cause::Expired, format!("model `{name}`: {error}")),
            BatchError::Closed => return Self::draining(),
            BatchError::Function(error) if error.is::<OutOfMemory>() => {
                (Cause::TooLarge, format!("model `{name}` ran out of memory: {error}; send less at a time"))
            }
            BatchError::Function(error) => match error.downcast_ref::<Fault>().map(|fault| fault.kind) {
                Some(FaultKind::Data) => {
                    (Cause::Invalid, format!("model `{name}` failed on this input: {error}"))
                }
                Some(FaultKind::Crash) => (Cause::Internal, format!("model `{name}` crashed: {error}")),
                Some(FaultKind::Unavailable) => (Cause::Unavailable, format!("model `{name}`: {error}")),
                _ => (Cause::Internal, format!("model `{name}`: {error}")),
            },
            BatchError::OutputRows { output, shape, rows } => {
                let output = &signature.outputs[output].name;
                let problem =
                    format!("model `{name}` gave output `{output}` the shape {shape:?} for {rows} rows");
                (
                    Cause::Internal,
                    format!("{problem}, so it has no batch axis to cut along; set `merge_requests` to false"),
                )
            }
            other => (Cause::Internal, format!("model `{name}`: {other}")),
        };
        Self::new(cause, message)
    }

    pub fn outcome(&self) -> Outcome {
        match self.cause {
            Cause::Invalid
            | Cause::Unauthenticated
            | Cause::Stalled
            | Cause::NotFound
            | Cause::WrongMethod
            | Cause::TooLarge
            | Cause::Unsupported => Outcome::Invalid,
            Cause::Unavailable => Outcome::Refused,
            Cause::Expired => Outcome::Expired,
            Cause::Internal => Outcome::Failed,
        }
    }
}

impl Cause {
    pub fn grpc_code(self) -> Code {
        match self {
            Self::Invalid => Code::InvalidArgument,
            Self::NotFound => Code::NotFound,
            Self::TooLarge => Code::ResourceExhausted,
            Self::Unavailable => Code::Unavailable,
            Self::Unauthenticated => Code::Unauthenticated,
            Self::Expired | Self::Stalled => Code::DeadlineExceeded,
            Self::WrongMethod | Self::Unsupported => Code::Unimplemented,
            Self::Internal => Code::Internal,
        }
    }
}

impl From<Failure> for tonic::Status {
    fn from(failure: Failure) -> Self {
        Self::new(failure.cause.grpc_code(), failure.message)
    }
}

impl From<jitney_protocol::Error> for Failure {
    fn from(error: jitney_protocol::Error) -> Self {
        match error {
            jitney_protocol::Error::Invalid(message) => Self::new(Cause::Invalid, message),
            jitney_protocol::Error::TooLarge { .. } => Self::new(Cause::TooLarge, error.to_string()),
        }
    }
}

impl From<SignatureError> for Failure {
    fn from(error: SignatureError) -> Self {
        Self::new(Cause::Invalid, error.to_string())
    }
}
