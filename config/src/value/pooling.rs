//! The choices of the `pooling` setting.

/// How the vectors of a text's tokens become one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Pooling {
    Mean,
    Cls,
    LastToken,
    Max,
    MeanSqrtLen,
    WeightedMean,
}

impl Pooling {
    pub(crate) const ALL: [Self; 6] =
        [Self::Mean, Self::Cls, Self::LastToken, Self::Max, Self::MeanSqrtLen, Self::WeightedMean];
    pub(crate) const NAMES: [&str; 6] =
        ["mean", "cls", "last_token", "max", "mean_sqrt_len", "weighted_mean"];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }
}
