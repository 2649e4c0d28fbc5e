//! Which output answers for a text, and how it becomes a vector or scores.

use std::borrow::Cow;

use jitney_batcher::BoxError;
use jitney_config::{Pooling, TextConfig};
use jitney_protocol::labels::Labels;
use jitney_tensor::{DataType, Tensor, TensorSpec};

use super::{
    choice::{Chosen, NoText},
    files::Files,
    pooling,
};
use crate::tasks::{labels, task::Task, vectors};

/// Names of an output that is the finished embedding, or the score.
const FINISHED: [&str; 7] = [
    "sentence_embedding",
    "sentence_embeddings",
    "text_embeds",
    "dense_vecs",
    "embeddings",
    "embedding",
    "logits",
];
const PER_TOKEN: [&str; 3] = ["token_embeddings", "last_hidden_state", "sequence_output"];
/// An output that is wider than this, and as wide as the vocabulary, scores words even if no file says so.
const WIDEST_HIDDEN_STATE: usize = 8192;

pub(super) struct Head {
    pub name: String,
    pub datatype: DataType,
    pub task: Task,
    /// `None` if the output is used as it is.
    pub pooling: Option<Chosen<Vec<Pooling>>>,
    /// `None` for an embedding, and for a reranker whose files list other labels than its one.
    pub labels: Option<Labels>,
    output: Output,
    /// The output that has the tokens' vectors, for an embedding model that has one.
    of_tokens: Option<Output>,
}

/// What a request chose for one text.
#[derive(Debug, Clone, Copy)]
pub(super) struct Finish {
    pub tokens: usize,
    /// How many of the first tokens are left out of the pooling.
    pub skipped: usize,
    pub dimensions: usize,
    pub normalises: bool,
}

/// One run's outputs, and what is known of the model that gave them.
pub(super) struct Sample<'a> {
    pub specs: &'a [TensorSpec],
    pub outputs: &'a [Tensor],
    pub length: usize,
    pub vocabulary_size: usize,
    pub files: &'a Files,
}

/// An output whose shape could be that of a score, a vector, or a vector for each token.
#[derive(Debug, Clone, Copy)]
struct Output {
    at: usize,
    width: usize,
    is_per_token: bool,
}

impl Head {
    pub fn choose(sample: &Sample<'_>, config: &TextConfig) -> Result<Self, NoText> {
        let output = match &config.text_output {
            Some(name) => sample.candidates().find(|it| sample.name(*it) == name).ok_or_else(|| {
                let all = sample.list();
                NoText::Broken(format!(
                    "`text_output` is `{name}`, which is no embedding or score among its outputs: {all}"
                ))
            })?,
            None => sample.likeliest(config.pooling.is_some())?,
        };
        let name = sample.name(output).to_owned();
        let labels = || labels::read(&sample.files.model_config, output.width);
        let (task, labels) = match (output.is_score(), sample.scores_labels(output)) {
            (true, _) => (Task::Rerank, labels().ok()),
            (false, true) => (Task::Classify, Some(labels().map_err(NoText::Refused)?)),
            (false, false) => (Task::Embed, None),
        };
        if task == Task::Embed && !output.is_per_token && config.pooling.is_some() {
            return Err(NoText::Refused(format!(
                "`pooling` is set, but its output `{name}` is pooled already"
            )));
        }
        let pooling =
            output.is_per_token.then(|| pooling::choose(&sample.files.steps, config.pooling)).transpose()?;
        let is_of_tokens = |it: &Output| it.is_per_token && PER_TOKEN.contains(&sample.name(*it));
        let of_tokens = match task {
            Task::Embed if output.is_per_token => Some(output),
            Task::Embed => sample.candidates().find(is_of_tokens),
            _ => None,
        };
        Ok(Self {
            name,
            datatype: sample.specs[output.at].datatype,
            task,
            pooling,
            labels,
            output,
            of_tokens,
        })
    }

    /// That of its output, among the model's.
    pub fn position(&self) -> usize {
        self.output.at
    }

    /// The values that it gives for a text.
    pub fn width(&self) -> usize {
        self.output.width * self.pooling.as_ref().map_or(1, |modes| modes.value.len())
    }

    /// The values in each token's vector. `None` if no output has those vectors.
    pub fn token_width(&self) -> Option<usize> {
        self.of_tokens.map(|output| output.width)
    }

    /// Makes one row from a text's outputs: a string that holds its tokens' vectors, since texts differ in length.
    pub fn finish_tokens(&self, outputs: &[Tensor], tokens: usize) -> Result<Tensor, BoxError> {
        let values = self.of_tokens.ok_or("no output has the tokens' vectors")?.read(outputs, tokens)?;
        Ok(Tensor::from_strings(&[1], [bytemuck::cast_slice::<f32, u8>(&values)])?)
    }

    /// Makes one row of `f32` from a text's outputs.
    pub fn finish(&self, outputs: &[Tensor], finish: Finish) -> Result<Tensor, BoxError> {
        let Finish { tokens, skipped, dimensions, normalises } = finish;
        let (values, width) = (self.output.read(outputs, tokens)?, self.output.width);
        let mut vector: Vec<_> = match &self.pooling {
            Some(modes) => {
                modes.value.iter().flat_map(|&mode| vectors::pool(mode, &values, width, skipped)).collect()
            }
            None => values.into(),
        };
        vector.truncate(dimensions);
        if normalises {
            vectors::normalise(&mut vector);
        }
        Ok(Tensor::new(&[1, vector.len()], vector)?)
    }
}

impl Output {
    fn is_score(self) -> bool {
        self.width == 1 && !self.is_per_token
    }

    /// Its values for a text of this many `tokens`, without any padding.
    fn read(self, outputs: &[Tensor], tokens: usize) -> Result<Cow<'_, [f32]>, BoxError> {
        let output = &outputs[self.at];
        let count = if self.is_per_token { self.width * tokens } else { self.width };
        let values = vectors::floats(output);
        match values {
            _ if values.len() < count => {
                Err(format!("the output has shape {:?} for {tokens} tokens", output.shape()).into())
            }
            Cow::Borrowed(values) => Ok(values[..count].into()),
            Cow::Owned(mut values) => {
                values.truncate(count);
                Ok(values.into())
            }
        }
    }
}

impl Sample<'_> {
    fn name(&self, output: Output) -> &str {
        &self.specs[output.at].name
    }

    fn list(&self) -> String {
        self.specs.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
    }

    fn candidates(&self) -> impl Iterator<Item = Output> {
        let floats = self.outputs.iter().enumerate().filter(|(_, output)| output.datatype().is_float());
        floats.filter_map(|(at, output)| match *output.shape() {
            [1] => Some(Output { at, width: 1, is_per_token: false }),
            [1, width @ (1..)] => Some(Output { at, width, is_per_token: false }),
            [1, tokens, width @ (1..)] if tokens == self.length => {
                Some(Output { at, width, is_per_token: true })
            }
            _ => None,
        })
    }

    /// Whether it has a sequence classifier's score for each label.
    fn scores_labels(&self, output: Output) -> bool {
        let (architecture, count) = (self.files.architecture(), labels::count(&self.files.model_config));
        let is_named = self.name(output) == "logits";
        let is_right_kind = match architecture {
            "" => is_named && count.is_some(),
            // `transformers` leaves the labels out of the file if they are its default two.
            _ => {
                architecture.ends_with("SequenceClassification")
                    && (is_named || count.unwrap_or(2) == output.width)
            }
        };
        is_right_kind && !output.is_per_token
    }

    /// Known names come first, and of unknown ones a score.
    fn likeliest(&self, must_be_per_token: bool) -> Result<Output, NoText> {
        let is_scores = |output: Output| output.is_score() || self.scores_labels(output);
        let rank = |output: &Output| {
            let by_name = FINISHED.iter().chain(&PER_TOKEN).position(|name| *name == self.name(*output));
            let is_unwanted = must_be_per_token && !output.is_per_token && !is_scores(*output);
            (is_unwanted, by_name.unwrap_or(usize::MAX), !is_scores(*output))
        };
        let mut suitable: Vec<_> =
            self.candidates().filter(|&it| is_scores(it) || self.may_be_an_embedding(it)).collect();
        suitable.sort_by_key(rank);
        let problem = match suitable[..] {
            [] => "none of its outputs looks like an embedding, one score or a classifier's scores",
            [first, second, ..] if rank(&first) == rank(&second) => {
                "several of its outputs could be the embedding or the score"
            }
            [first, ..] => return Ok(first),
        };
        Err(NoText::Refused(format!("{problem} ({}); `text_output` can name one", self.list())))
    }

    fn may_be_an_embedding(&self, output: Output) -> bool {
        let (files, name, Output { width, is_per_token, .. }) = (self.files, self.name(output), output);
        let architecture = files.architecture();
        let has_other_head = ["Classification", "QuestionAnswering", "MultipleChoice"]
            .iter()
            .any(|it| architecture.ends_with(it));
        let pooled_width = ["embedding_dimension", "word_embedding_dimension"]
            .into_iter()
            .find_map(|key| files.steps.pooling[key].as_u64());
        let hidden = files.hidden_size().or(pooled_width.map(|width| width as usize));
        // Exporters name outputs as they like, so a language model's scores are told by their width.
        let may_score_words =
            width > WIDEST_HIDDEN_STATE || (hidden.is_none() && architecture.contains("LM"));
        let scores_words = hidden != Some(width)
            && (files.size(&["vocab_size"]) == Some(width)
                || (may_score_words && width >= self.vocabulary_size));
        let is_right_kind = match (files.trained_length(), is_per_token) {
            (Some(_), _) => !is_per_token,
            (None, true) => PER_TOKEN.contains(&name) || hidden.is_none_or(|hidden| hidden == width),
            // Only known names count. Another may be a classifier's scores, or BERT's `pooler_output`, which was
            // trained for classifying.
            (None, false) => FINISHED.contains(&name),
        };
        is_right_kind && !scores_words && !has_other_head && !name.contains("logits")
    }
}
