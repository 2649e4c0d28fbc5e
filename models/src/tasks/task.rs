//! What a model is for.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Task {
    Embed,
    /// It has one score. It may also be asked for that score's label.
    Rerank,
    Classify,
    EmbedImage,
    ClassifyImage,
}

impl Task {
    /// As the status report has it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Embed => "embed",
            Self::Rerank => "rerank",
            Self::Classify => "classify",
            Self::EmbedImage => "embed_image",
            Self::ClassifyImage => "classify_image",
        }
    }

    pub fn takes_pictures(self) -> bool {
        matches!(self, Self::EmbedImage | Self::ClassifyImage)
    }
}
