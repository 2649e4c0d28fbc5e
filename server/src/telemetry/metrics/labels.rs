//! The label values that are not names from the configuration.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    Rest,
    Grpc,
    TfsRest,
    TfsGrpc,
    Embeddings,
    Rerank,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Ok,
    Invalid,
    Refused,
    Expired,
    Cancelled,
    Failed,
}

/// In the order of the variants, which index them.
pub const PROTOCOLS: [&str; 6] = ["rest", "grpc", "tfs_rest", "tfs_grpc", "embeddings", "rerank"];
pub const OUTCOMES: [&str; 6] = ["ok", "invalid", "refused", "expired", "cancelled", "failed"];
pub const LOAD_OUTCOMES: [&str; 2] = ["ok", "failed"];

/// Empty for what concerns a model as a whole.
pub fn version_label(version: Option<i64>) -> String {
    version.map_or(String::new(), |version| version.to_string())
}
