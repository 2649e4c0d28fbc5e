//! Text in, and a vector or a score out, for a model that has a tokenizer.
//!
//! # Invariants
//! - Only the maximum length and the `truncate` setting decide what is cut. What `tokenizer.json` stores does not.
//! - A text costs the tokenizer time in proportion to the maximum length, however long it is.
//! - A model whose files ask for a step that Jitney lacks takes no text, since its vectors would be wrong.

mod feed;
mod head;
mod job;
mod recipe;
mod tokenizer;

use feed::Feed;
use head::Head;
pub use head::Task;
use jitney_config::{Pooling, TextConfig};
pub use job::{Part, TextJob, TextOptions};
pub(crate) use recipe::FILES;
use recipe::Recipe;
pub use recipe::Sourced;
use tokenizer::{Tokenizer, Tokens};

use crate::{function::Function, model_file::ModelFile};

/// Where neither the files nor a setting give one. Most encoders have this many positions.
const DEFAULT_MAX_LENGTH: usize = 512;
/// Of the run that shows which outputs follow the length.
const TRIAL_LENGTH: usize = 5;

pub struct TextModel {
    tokenizer: Tokenizer,
    feed: Feed,
    head: Head,
    /// Put before every text that is embedded.
    prompt: String,
    pub max_length: Sourced<usize>,
    pub truncates: bool,
}

/// Why a model takes no text.
pub(crate) enum Obstacle {
    /// It still serves tensors. The reason follows "because".
    Unsuited(String),
    /// Its files or settings are wrong, so it does not load. This is a sentence with a remedy.
    Broken(String),
}

impl TextModel {
    pub(crate) fn load(config: &TextConfig, file: &ModelFile, function: &Function) -> Result<Self, Obstacle> {
        if !config.text_api {
            return Err(Obstacle::Unsuited("`text_api` is false".into()));
        }
        let feed = Feed::new(function.signature())?;
        let recipe = Recipe::read(file)?;
        let tokenizer = Tokenizer::new(&recipe)?;
        let run = |length| {
            let tokens = Tokens { ids: vec![0; length], types: Vec::new() };
            function.call(&feed.tensors(&tokens, tokenizer.pad_id))
        };
        let trial_length = TRIAL_LENGTH.min(feed.fixed_length.unwrap_or(usize::MAX));
        let outputs = run(trial_length)
            .map_err(|error| Obstacle::Unsuited(format!("it fails on token ids alone ({error})")))?;
        let head =
            Head::choose(function, &outputs, feed.fixed_length.unwrap_or(trial_length), &recipe, config)?;

        let stored = tokenizer.stored_max_length.map(|value| Sourced { value, source: recipe::TOKENIZER });
        let own = (recipe.max_length().or(stored)).unwrap_or(Sourced::default(DEFAULT_MAX_LENGTH));
        let own = match feed.fixed_length {
            Some(value) if value < own.value => Sourced { value, source: "the model's inputs" },
            _ => own,
        };
        let max_length = config.max_length.map_or(own, Sourced::setting);
        let (length, least) = (max_length.value, tokenizer.special_tokens(head.task == Task::Rerank) + 2);
        // A long run is costly, so the files are taken at their word.
        let is_vouched_for = length <= own.value && !own.is_default();
        let problem = if length < least {
            Some(format!("it needs at least {least}"))
        } else if let Some(fixed) = feed.fixed_length {
            (length > fixed).then(|| format!("its inputs hold {fixed}"))
        } else {
            (!is_vouched_for).then(|| run(length).err()).flatten().map(|error| error.message)
        };
        if let Some(problem) = problem {
            let problem =
                format!("it cannot take {length} tokens ({problem}); set `max_length` to what it can");
            return Err(config.max_length.map_or(Obstacle::Unsuited as fn(_) -> _, |_| Obstacle::Broken)(
                problem,
            ));
        }
        Ok(Self { tokenizer, feed, head, prompt: recipe.prompt(), max_length, truncates: config.truncate })
    }

    pub fn task(&self) -> Task {
        self.head.task
    }

    /// `None` if the model's own output is used as it is.
    pub fn pooling(&self) -> Option<Sourced<Pooling>> {
        self.head.pooling
    }

    /// What was chosen, in a sentence that follows the model's name.
    pub fn summary(&self) -> String {
        let Head { name, pooling, task, .. } = &self.head;
        let what = match (task, pooling) {
            (Task::Rerank, _) => format!("reranks texts by its output `{name}`"),
            (Task::Embed { width }, None) => {
                format!("embeds text in {width} dimensions with its output `{name}`, normalised")
            }
            (Task::Embed { width }, Some(Sourced { value, source })) => {
                format!(
                    "embeds text in {width} dimensions by {} pooling (from {source}), normalised",
                    value.name()
                )
            }
        };
        let prompt =
            if self.prompt.is_empty() { String::new() } else { format!(", after {:?}", self.prompt) };
        let (verb, Sourced { value, source }) =
            (if self.truncates { "truncates" } else { "refuses" }, self.max_length);
        format!("{what}{prompt}, and {verb} what is over {value} tokens (from {source}).")
    }
}
