//! Which output answers for a text, and how it becomes a vector or a score.

use std::borrow::Cow;

use jitney_batcher::BoxError;
use jitney_config::{Pooling, TextConfig};
use jitney_tensor::{Tensor, numbers::to_f64};

use super::{Chooser, Chosen, Obstacle, recipe::Recipe};
use crate::binding::Binding;

/// In falling order of trust. Any other name comes after these.
const KNOWN_OUTPUTS: [&str; 10] = [
    "sentence_embedding",
    "sentence_embeddings",
    "text_embeds",
    "dense_vecs",
    "embeddings",
    "embedding",
    "logits",
    "token_embeddings",
    "last_hidden_state",
    "sequence_output",
];
/// BERT's was trained for another task.
const NOT_AN_EMBEDDING: &str = "pooler_output";
/// As PyTorch's `normalize` has it.
const SMALLEST_NORM: f32 = 1e-12;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Skill {
    Embed { width: usize },
    Rerank,
}

impl Skill {
    /// The values that it gives for a text.
    pub fn width(self) -> usize {
        if let Self::Embed { width } = self { width } else { 1 }
    }
}

pub(super) struct Head {
    pub name: String,
    pub skill: Skill,
    pub pooling: Option<Chosen<Pooling>>,
    output: usize,
}

impl Head {
    /// `outputs` are those of one text of this `length`.
    pub fn choose(
        function: &Binding,
        outputs: &[Tensor],
        length: usize,
        recipe: &Recipe,
        config: &TextConfig,
    ) -> Result<Self, Obstacle> {
        let specs = &function.signature().outputs;
        let is_named = |at: usize| config.text_output.as_ref().map(|name| *name == specs[at].name);
        // Each skill comes with whether the output has a vector for each token.
        let skill_of = |at: usize| {
            let name = &specs[at].name;
            let is_suspect =
                name.contains("logits") || name == NOT_AN_EMBEDDING || recipe.is_of_a_classifier();
            let may_embed = is_named(at).unwrap_or(!is_suspect);
            match *outputs[at].shape() {
                _ if !outputs[at].datatype().is_float() || is_named(at) == Some(false) => None,
                [1] | [1, 1] => Some((Skill::Rerank, false)),
                [1, width @ (2..)] if may_embed => Some((Skill::Embed { width }, false)),
                [1, tokens, width @ (1..)] if may_embed && tokens == length => {
                    Some((Skill::Embed { width }, true))
                }
                _ => None,
            }
        };
        let usable = (0..outputs.len()).filter_map(|at| Some((at, skill_of(at)?)));
        let rank =
            |at: usize| KNOWN_OUTPUTS.iter().position(|name| *name == specs[at].name).unwrap_or(usize::MAX);
        let Some((output, (skill, is_per_token))) = usable.min_by_key(|&(at, _)| rank(at)) else {
            let all = specs.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
            return Err(match &config.text_output {
                Some(name) => Obstacle::Broken(format!(
                    "`text_output` is `{name}`, which is no embedding or score among its outputs: {all}"
                )),
                None => Obstacle::Unsuited(format!(
                    "none of its outputs looks like an embedding or one score ({all}); `text_output` can name one"
                )),
            });
        };
        let pooling = is_per_token.then(|| recipe.pooling(config.pooling)).transpose()?;
        if let Some(given) = config.pooling.filter(|&given| pooling.is_none_or(|it| it.value != given)) {
            let instead = pooling.map_or(Chooser::Model("output"), |it| it.by);
            tracing::warn!("`pooling` is {}, but a model's own {instead} comes first", given.name());
        }
        Ok(Self { name: specs[output].name.clone(), skill, pooling, output })
    }

    /// What makes one row of `f32` from the outputs of a text with this many `tokens`.
    pub fn mapping(
        &self,
        tokens: usize,
        dimensions: Option<usize>,
    ) -> impl Fn(Vec<Tensor>) -> Result<Vec<Tensor>, BoxError> + use<> {
        let (skill, output, pooling) = (self.skill, self.output, self.pooling.map(|it| it.value));
        move |outputs| {
            let (output, width) = (&outputs[output], skill.width());
            let values = output.values::<f32>().unwrap_or_else(|_| {
                Cow::Owned(to_f64(output).into_iter().flatten().map(|value| value as f32).collect())
            });
            let real = values.get(..width * pooling.map_or(1, |_| tokens));
            let real =
                real.ok_or_else(|| format!("the output has shape {:?} for {tokens} tokens", output.shape()))?;
            let mut vector = pool(real, width, pooling.unwrap_or(Pooling::Cls));
            if skill != Skill::Rerank {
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
