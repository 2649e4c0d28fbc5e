//! Which output answers for a text, and how it becomes a vector or a score.

use std::borrow::Cow;

use jitney_batcher::BoxError;
use jitney_config::{Pooling, TextConfig};
use jitney_tensor::{Tensor, numbers::to_f64};

use super::{Obstacle, Sourced, recipe::Recipe};
use crate::function::Function;

/// Best first. BERT's `pooler_output` is not among them: it was trained for another task.
const PREFERRED_OUTPUTS: [&str; 6] = [
    "sentence_embedding",
    "sentence_embeddings",
    "text_embeds",
    "logits",
    "token_embeddings",
    "last_hidden_state",
];
/// As PyTorch's `normalize` has it.
const SMALLEST_NORM: f32 = 1e-12;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Task {
    Embed { width: usize },
    Rerank,
}

pub(super) struct Head {
    pub name: String,
    pub task: Task,
    pub pooling: Option<Sourced<Pooling>>,
    output: usize,
}

impl Head {
    /// `outputs` are those of one text of this `length`.
    pub fn choose(
        function: &Function,
        outputs: &[Tensor],
        length: usize,
        recipe: &Recipe,
        config: &TextConfig,
    ) -> Result<Self, Obstacle> {
        let specs = &function.signature().outputs;
        let rank = |at: &usize| PREFERRED_OUTPUTS.iter().position(|name| *name == specs[*at].name);
        let floats = (0..outputs.len()).filter(|&at| outputs[at].datatype().is_float());
        let output = floats.min_by_key(|at| rank(at).unwrap_or(usize::MAX));
        let output = output.ok_or_else(|| Obstacle::Unsuited("it has no output of floats".into()))?;

        let name = specs[output].name.clone();
        let (task, pooling) = match (outputs[output].shape(), name.contains("logits")) {
            ([1] | [1, 1], _) => (Task::Rerank, None),
            (&[1, width @ (2..)], false) => (Task::Embed { width }, None),
            (&[1, tokens, width @ (1..)], false) if tokens == length => {
                let otherwise = config.pooling.map_or(Sourced::default(Pooling::Mean), Sourced::setting);
                (Task::Embed { width }, Some(recipe.pooling()?.unwrap_or(otherwise)))
            }
            _ => {
                let spec = &specs[output];
                return Err(Obstacle::Unsuited(format!(
                    "its output {spec} is neither an embedding nor one score"
                )));
            }
        };
        if let Some(given) = config.pooling.filter(|&given| pooling.is_none_or(|it| it.value != given)) {
            let instead = pooling.map_or("output", |it| it.source);
            tracing::warn!("`pooling` is {}, but a model's own {instead} comes first", given.name());
        }
        Ok(Self { name, task, pooling, output })
    }

    /// What makes one row of `f32` from the outputs of a text with this many `tokens`.
    pub fn mapping(
        &self,
        tokens: usize,
        dimensions: Option<usize>,
    ) -> impl Fn(Vec<Tensor>) -> Result<Vec<Tensor>, BoxError> + use<> {
        let (task, output, pooling) = (self.task, self.output, self.pooling.map(|it| it.value));
        move |outputs| {
            let (output, width) =
                (&outputs[output], if let Task::Embed { width } = task { width } else { 1 });
            let values = output.values::<f32>().unwrap_or_else(|_| {
                Cow::Owned(to_f64(output).into_iter().flatten().map(|value| value as f32).collect())
            });
            let real = values.get(..width * pooling.map_or(1, |_| tokens));
            let real =
                real.ok_or_else(|| format!("the output has shape {:?} for {tokens} tokens", output.shape()))?;
            let mut vector = pool(real, width, pooling.unwrap_or(Pooling::Cls));
            if task != Task::Rerank {
                vector.truncate(dimensions.unwrap_or(width));
                normalise(&mut vector);
            }
            Ok(vec![Tensor::new(&[1, vector.len()], vector)?])
        }
    }
}

/// `values` has at least one token's.
fn pool(values: &[f32], width: usize, pooling: Pooling) -> Vec<f32> {
    fn fold(values: &[f32], width: usize, combine: impl Fn(f32, f32) -> f32) -> Vec<f32> {
        let mut vector = values[..width].to_vec();
        for token in values[width..].chunks_exact(width) {
            vector.iter_mut().zip(token).for_each(|(total, &value)| *total = combine(*total, value));
        }
        vector
    }
    match pooling {
        Pooling::Cls => values[..width].into(),
        Pooling::LastToken => values[values.len() - width..].into(),
        // It is normalised next, so the sum will do.
        Pooling::Mean => fold(values, width, |a, b| a + b),
        Pooling::Max => fold(values, width, f32::max),
    }
}

fn normalise(vector: &mut [f32]) {
    let norm = vector.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>().sqrt() as f32;
    vector.iter_mut().for_each(|value| *value /= norm.max(SMALLEST_NORM));
}
