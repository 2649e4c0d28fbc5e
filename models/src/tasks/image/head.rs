//! Which output answers for a picture, and how it becomes scores or a vector.

use jitney_batcher::BoxError;
use jitney_config::Pooling;
use jitney_protocol::labels::Labels;
use jitney_tensor::{Tensor, TensorSpec};

use super::files::Files;
use crate::tasks::{labels, vectors};

/// Names of an output that is the finished embedding, in the order of preference.
const POOLED: [&str; 2] = ["image_embeds", "pooler_output"];
const PER_PATCH: &str = "last_hidden_state";

pub(super) struct Head {
    pub name: String,
    /// That of its output, among the model's.
    pub position: usize,
    /// The values that it gives for a picture.
    pub width: usize,
    /// `None` for an embedding.
    pub labels: Option<Labels>,
    /// `None` if the output is used as it is.
    pub pooling: Option<Pooling>,
}

impl Head {
    /// `outputs` are those of one picture. An error follows "because".
    pub fn choose(
        specs: &[TensorSpec],
        outputs: &[Tensor],
        files: &Files,
        pooling: Option<Pooling>,
    ) -> Result<Self, String> {
        let config = &files.model_config;
        let at = |position: usize, width| Self {
            name: specs[position].name.clone(),
            position,
            width,
            labels: None,
            pooling: None,
        };
        let named = |name: &str| specs.iter().position(|spec| spec.name == name && spec.datatype.is_float());
        // A convolutional network's pooled output keeps two axes of size 1.
        let one_row = |position: usize| match *outputs[position].shape() {
            [1, width @ (1..)] | [1, width @ (1..), 1, 1] => Some(at(position, width)),
            _ => None,
        };
        // An exporter names a model's only output as it likes.
        let only = one_row(0).filter(|_| matches!(specs, [only] if only.datatype.is_float()));
        let pooled = POOLED.into_iter().find_map(|name| one_row(named(name)?));

        let architecture = config["architectures"][0].as_str().unwrap_or_default();
        let is_a_classifier = architecture.contains("ForImageClassification") || files.is_timm;
        let count = labels::count(config).unwrap_or(2);
        let (scores, features) = match only.filter(|_| pooled.is_none()) {
            Some(only) if is_a_classifier && only.width == count => (Some(only), None),
            only => (None, only.filter(|_| files.is_timm && count == 0)),
        };
        if let Some(head) = scores.or_else(|| one_row(named("logits")?)) {
            if config.is_null() {
                return Err("it has no config.json to give its labels".into());
            }
            return Ok(Self { labels: Some(labels::read(config, head.width)?), ..head });
        }

        let per_patch = named(PER_PATCH).and_then(|position| match *outputs[position].shape() {
            [1, (1..), width @ (1..)] => Some(at(position, width)),
            _ => None,
        });
        match (pooling, pooled.or(features), per_patch) {
            (Some(_), _, Some(head)) => Ok(Self { pooling, ..head }),
            (Some(_), Some(head), None) => {
                Err(format!("`pooling` is set, but its output `{}` is pooled already", head.name))
            }
            (None, Some(head), _) => Ok(head),
            (None, None, Some(_)) => Err(format!(
                "nothing says how the vectors in its `{PER_PATCH}` are pooled; set `--pooling` to what its model card \
                 says, such as cls or mean"
            )),
            (_, None, None) => Err(format!(
                "none of its outputs looks like a classifier's scores or an embedding ({})",
                Vec::from_iter(specs.iter().map(ToString::to_string)).join(", ")
            )),
        }
    }

    /// Makes one row of `f32` from a picture's outputs.
    pub fn finish(&self, outputs: &[Tensor], normalises: bool) -> Result<Tensor, BoxError> {
        let values = vectors::floats(&outputs[self.position]);
        let mut row = match self.pooling {
            Some(mode) if values.len() >= self.width => vectors::pool(mode, &values, self.width, 0),
            _ => values.into(),
        };
        if normalises {
            vectors::normalise(&mut row);
        }
        Ok(Tensor::new(&[1, self.width], row)?)
    }
}
