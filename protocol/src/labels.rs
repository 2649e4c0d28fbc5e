//! A classifier's logits as `[{"label", "score"}]`, for texts and images alike.

use jitney_tensor::Tensor;

use crate::{
    error::Result,
    json::{JsonElement, write_list, write_string},
};

/// What one entry of a reply takes, apart from its label.
const BYTES_PER_ENTRY: usize = 40;

/// What a classifier's columns mean.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Labels {
    /// One for each column.
    pub names: Vec<String>,
    pub activation: Activation,
}

/// How logits become scores.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Activation {
    Softmax,
    Sigmoid,
    None,
}

/// What a request may choose.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Scoring {
    /// `None` leaves it to the model.
    pub activation: Option<Activation>,
    /// `None` gives every label.
    pub top_k: Option<usize>,
}

impl Activation {
    pub const NAMES: [(&str, Self); 3] =
        [("softmax", Self::Softmax), ("sigmoid", Self::Sigmoid), ("none", Self::None)];

    pub fn apply(self, logits: &[f32]) -> Vec<f32> {
        match self {
            Self::None => logits.into(),
            Self::Sigmoid => logits.iter().map(|logit| (1.0 + (-logit).exp()).recip()).collect(),
            Self::Softmax => {
                // Subtracting the largest keeps every power finite.
                let largest = logits.iter().copied().fold(f32::MIN, f32::max);
                let powers = Vec::from_iter(logits.iter().map(|logit| f64::from(logit - largest).exp()));
                let sum: f64 = powers.iter().sum();
                powers.iter().map(|power| (power / sum) as f32).collect()
            }
        }
    }

    /// The `most` best scores with their positions, best first.
    pub fn rank(self, logits: &[f32], most: Option<usize>) -> Vec<(usize, f32)> {
        let mut ranked = Vec::from_iter(self.apply(logits).into_iter().enumerate());
        // The logits give the order, since a sigmoid rounds large ones to one value.
        ranked.sort_by(|&(a, _), &(b, _)| logits[b].total_cmp(&logits[a]));
        ranked.truncate(most.unwrap_or(usize::MAX));
        ranked
    }
}

impl Labels {
    /// The most that one item's labels and scores take in a reply.
    pub fn reply_bytes(&self) -> usize {
        self.names.iter().map(|name| name.len() + BYTES_PER_ENTRY).sum()
    }

    /// Gives a list of labels, best first, for each row of `f32` in `logits`. Unless `is_nested`, there must be just
    /// one row, and its list is the whole reply.
    pub fn encode(&self, logits: &Tensor, scoring: Scoring, is_nested: bool) -> Result<Vec<u8>> {
        let activation = scoring.activation.unwrap_or(self.activation);
        let write_row = |out: &mut Vec<u8>, row: &[f32]| {
            write_list(out, b"[]", activation.rank(row, scoring.top_k), |out, (column, score)| {
                out.extend(br#"{"label":"#);
                write_string(out, &self.names[column]);
                out.extend(br#","score":"#);
                score.write(out);
                out.push(b'}');
                Ok(())
            })
        };
        let (logits, mut out) = (logits.values::<f32>()?, Vec::new());
        match is_nested {
            true => write_list(&mut out, b"[]", logits.chunks(self.names.len()), write_row)?,
            false => write_row(&mut out, &logits)?,
        }
        Ok(out)
    }
}
