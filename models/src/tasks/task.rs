//! What a model is for.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Task {
    Embed,
    /// It has one score. It may also be asked for that score's label.
    Rerank,
    Classify,
}

impl Task {
    /// As the status report has it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Embed => "embed",
            Self::Rerank => "rerank",
            Self::Classify => "classify",
        }
    }
}
