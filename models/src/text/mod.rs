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
pub use head::Skill;
use jitney_config::{Pooling, TextConfig};
pub use job::{Part, TextJob, TextOptions};
use recipe::Recipe;
pub use recipe::{Chooser, Chosen};
pub(crate) use recipe::{FILES, TOKENIZER};
use tokenizer::{Tokenizer, Tokens};

use crate::{binding::Binding, model_file::ModelFile};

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
    pub max_length: Chosen<usize>,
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
    pub(crate) fn load(config: &TextConfig, file: &ModelFile, function: &Binding) -> Result<Self, Obstacle> {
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

        let stored = tokenizer.stored_max_length.map(|length| Chooser::Model(TOKENIZER).chose(length));
        let own = recipe.max_length().or(stored).unwrap_or(Chooser::Default.chose(DEFAULT_MAX_LENGTH));
        let own = match feed.fixed_length {
            Some(fixed) if fixed < own.value => Chooser::Model("the model's inputs").chose(fixed),
            _ => own,
        };
        let max_length = config.max_length.map_or(own, |length| Chooser::Setting.chose(length));
        let (length, least) = (max_length.value, tokenizer.special_tokens(head.skill == Skill::Rerank) + 2);
        // A lookup that is out of range need not fail on a GPU, so a run shows nothing there.
        let positions = recipe.positions().filter(|_| function.is_on_gpu()).map(|it| it.value);
        // A long run is costly, so the files are taken at their word.
        let is_vouched_for = length <= own.value && own.by != Chooser::Default;
        let problem = if length < least {
            Some(format!("it needs at least {least}"))
        } else if let Some(most) = feed.fixed_length.or(positions) {
            (length > most).then(|| format!("it has room for {most}"))
        } else {
            (!is_vouched_for).then(|| run(length).err()).flatten().map(|error| error.message)
        };
        if let Some(problem) = problem {
            let problem =
                format!("it cannot take {length} tokens ({problem}); set `max_length` to what it can");
            let is_users = max_length.by == Chooser::Setting;
            return Err(if is_users { Obstacle::Broken(problem) } else { Obstacle::Unsuited(problem) });
        }
        let prompt = if head.skill == Skill::Rerank { String::new() } else { recipe.prompt() };
        Ok(Self { tokenizer, feed, head, prompt, max_length, truncates: config.truncate })
    }

    pub fn skill(&self) -> Skill {
        self.head.skill
    }

    /// `None` if the model's own output is used as it is.
    pub fn pooling(&self) -> Option<Chosen<Pooling>> {
        self.head.pooling
    }

    /// What was chosen, in a sentence that follows the model's name.
    pub fn summary(&self) -> String {
        let Head { name, pooling, skill, .. } = &self.head;
        let what = match (skill, pooling) {
            (Skill::Rerank, _) => format!("reranks texts by its output `{name}`"),
            (Skill::Embed { width }, None) => {
                format!("embeds text in {width} dimensions with its output `{name}`, normalised")
            }
            (Skill::Embed { width }, Some(Chosen { value, by })) => {
                format!(
                    "embeds text in {width} dimensions by {} pooling (from {by}), normalised",
                    value.name()
                )
            }
        };
        let prompt =
            if self.prompt.is_empty() { String::new() } else { format!(", after {:?}", self.prompt) };
        let (verb, Chosen { value, by }) =
            (if self.truncates { "truncates" } else { "refuses" }, self.max_length);
        format!("{what}{prompt}, and {verb} what is over {value} tokens (from {by}).")
    }
}
