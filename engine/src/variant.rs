//! What is known of a program that gives the same answers as another, and may be faster.

/// What is known of a rewrite before it is made.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Rewrite {
    /// As users see it.
    pub name: &'static str,
    pub precision: Precision,
    pub trusted: Trusted,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Precision {
    /// The answers are the original's, up to float rounding.
    #[default]
    Exact,
    /// Products take 8-bit operands, which changes the answers.
    Int8,
}

/// The inputs for which a variant gives the original's answers.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Trusted {
    Always,
    /// Every float input is at most this in magnitude, and every output is finite. Other runs go to the original.
    UpTo(f32),
}

/// What some callers read of a model's outputs.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Reading {
    pub outputs: Vec<String>,
    /// Whether they read only the first position of those outputs' second axis.
    pub first_token: bool,
}
