//! Why a file could not be fetched, and what the user can do about it.

use std::io;

const CHECK_NETWORK: &str =
    "check the network and HF_ENDPOINT, or download the model and serve it by its path";
const CHECK_ACCESS: &str = "check the name, and set HF_TOKEN if the model is private or gated";

/// No message holds a path on this machine or a URL, since callers may see it and a URL may hold a password.
#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error("it is not in the cache; start once without `--offline` and HF_HUB_OFFLINE")]
    Offline,
    #[error("its copy in the cache is damaged; start once without `--offline` and HF_HUB_OFFLINE")]
    DamagedOffline,
    #[error("the hub does not have it; check the name, or give the file as hf:owner/repo:path.onnx")]
    NoModel,
    #[error("the hub did not answer in time; {CHECK_NETWORK}")]
    Timeout,
    #[error("the connection to the hub failed ({0}); {CHECK_NETWORK}")]
    Connection(String),
    /// `code` is the hub's `X-Error-Code`, or empty.
    #[error("the hub answered {}; {}", format!("{status} {code}").trim(), remedy(*status, code))]
    Status { status: u16, code: String },
    #[error("the answer is not a hub's, since {0}; {CHECK_NETWORK}")]
    NotAHub(&'static str),
    #[error(
        "the hub's address is not a valid URL; check HF_ENDPOINT, which must start with https:// or http://"
    )]
    BadUrl,
    #[error(
        "the token has characters that no token has; check HF_TOKEN or the file that HF_TOKEN_PATH names"
    )]
    BadToken,
    #[error("the download does not have the size and hash that the hub gave for it; {CHECK_NETWORK}")]
    Mismatch,
    #[error("the cache cannot be used ({0}); check the folder that HF_HOME or HF_HUB_CACHE names")]
    Cache(io::ErrorKind),
}

impl Failure {
    /// Whether the same request may succeed a moment later.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Connection(_) | Self::Mismatch | Self::Status { status: 429 | 500.., .. })
    }
}

fn remedy(status: u16, code: &str) -> &'static str {
    match (status, code) {
        (_, "RevisionNotFound") => "check the revision",
        (401 | 403, _) | (_, "RepoNotFound") => CHECK_ACCESS,
        (404, _) => "check the name, the revision and HF_ENDPOINT",
        (429, _) => "try again later, or set HF_TOKEN for a higher rate limit",
        _ => "try again later, or download the model and serve it by its path",
    }
}

impl From<ureq::Error> for Failure {
    fn from(error: ureq::Error) -> Self {
        match error {
            ureq::Error::Timeout(_) => Self::Timeout,
            ureq::Error::BadUri(_) | ureq::Error::Http(_) => Self::BadUrl,
            error => Self::Connection(error.to_string()),
        }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Cache(error.kind())
    }
}
