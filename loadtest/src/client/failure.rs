//! The ways in which a request can fail.

use std::{borrow::Cow, fmt, io};

use http::StatusCode;
use serde::{Deserialize, Serialize};

use crate::base::text::printable;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Failure {
    pub cause: Cause,
    /// What the server or the system said. It may hold anything, so show it through [`printable`].
    pub message: Cow<'static, str>,
}

/// What failures are counted by. There are about a thousand values, which bounds any map of them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    Http(StatusCode),
    Grpc(GrpcCode),
    Connect,
    Connection,
    MalformedReply,
    Timeout,
    /// It was still waiting in the generator when its time ran out.
    NeverSent,
    Interrupted,
    WrongAnswer,
}

/// The groups of causes that reports count.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Refused,
    TimedOut,
    Failed,
    Wrong,
}

impl Cause {
    pub fn because(self, message: impl Into<Cow<'static, str>>) -> Failure {
        Failure { cause: self, message: message.into() }
    }

    pub fn outcome(self) -> Outcome {
        match self {
            Self::Http(StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS)
            | Self::Grpc(GrpcCode::UNAVAILABLE) => Outcome::Refused,
            Self::Http(StatusCode::GATEWAY_TIMEOUT)
            | Self::Grpc(GrpcCode::DEADLINE_EXCEEDED)
            | Self::Timeout
            | Self::NeverSent
            | Self::Interrupted => Outcome::TimedOut,
            Self::WrongAnswer => Outcome::Wrong,
            Self::Http(_) | Self::Grpc(_) | Self::Connect | Self::Connection | Self::MalformedReply => {
                Outcome::Failed
            }
        }
    }

    /// Whether the server blames the request, so that sending it again is of no use.
    pub fn blames_request(self) -> bool {
        match self {
            Self::Http(status) => status.is_client_error() && status != StatusCode::TOO_MANY_REQUESTS,
            Self::Grpc(code) => matches!(
                code.name(),
                "INVALID_ARGUMENT" | "NOT_FOUND" | "PERMISSION_DENIED" | "UNIMPLEMENTED" | "UNAUTHENTICATED"
            ),
            _ => false,
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Http(status) => write!(f, "HTTP {}", status.as_u16()),
            Self::Grpc(code) => write!(f, "gRPC {}", code.name()),
            Self::Connect => f.write_str("cannot connect"),
            Self::Connection => f.write_str("connection lost"),
            Self::MalformedReply => f.write_str("malformed reply"),
            Self::Timeout => f.write_str("timeout"),
            Self::NeverSent => f.write_str("never sent"),
            Self::Interrupted => f.write_str("interrupted"),
            Self::WrongAnswer => f.write_str("wrong answer"),
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Refused => "refused",
            Self::TimedOut => "timed out",
            Self::Failed => "failed",
            Self::Wrong => "wrong",
        })
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match printable(&self.message).as_str() {
            "" => self.cause.fmt(f),
            message => write!(f, "{}: {message}", self.cause),
        }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Cause::Connection.because(error.to_string())
    }
}

/// A gRPC status other than OK.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct GrpcCode(u8);

impl GrpcCode {
    const UNKNOWN: Self = Self(2);
    const DEADLINE_EXCEEDED: Self = Self(4);
    const UNAVAILABLE: Self = Self(14);
    const NAMES: [&str; 17] = [
        "OK",
        "CANCELLED",
        "UNKNOWN",
        "INVALID_ARGUMENT",
        "DEADLINE_EXCEEDED",
        "NOT_FOUND",
        "ALREADY_EXISTS",
        "PERMISSION_DENIED",
        "RESOURCE_EXHAUSTED",
        "FAILED_PRECONDITION",
        "ABORTED",
        "OUT_OF_RANGE",
        "UNIMPLEMENTED",
        "INTERNAL",
        "UNAVAILABLE",
        "DATA_LOSS",
        "UNAUTHENTICATED",
    ];

    pub fn from_header(status: &str) -> Self {
        status.parse().ok().filter(|&code| usize::from(code) < Self::NAMES.len()).map_or(Self::UNKNOWN, Self)
    }

    fn name(self) -> &'static str {
        Self::NAMES[usize::from(self.0)]
    }
}
