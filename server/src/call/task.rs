//! The way of a request for embeddings or ranks: tokenise off the async threads, then join the model's queue.
//!
//! # Invariants
//! - Tokenising takes at most two threads for each core. Large requests take turns on half of them, so that small
//!   ones never wait behind those.
//! - Nothing is queued until every text has passed, so a request is admitted whole or refused whole.

use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt, TryStreamExt, stream};
use jitney_config::Source;
use jitney_models::{Model, Part, Skill, TextJob, TextOptions};
use jitney_protocol::text::Input;
use jitney_tensor::Tensor;
use tokio::{sync::Semaphore, time::timeout};

use crate::{
    base::{
        failure::{Cause, Failure},
        memory::Lease,
        outcome::BatchInfo,
    },
    state::{
        registry::{Registry, VersionSelector},
        served::ServedModel,
        tokenizers::Tokenizers,
    },
};

/// A turn at the tokenizer ends at either of these.
const BYTES_PER_TURN: usize = 8 << 10;
const TEXTS_PER_TURN: usize = 32;
/// One value of a reply, as a float and then as text.
const REPLY_BYTES_PER_VALUE: usize = 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Embed,
    Rerank,
}

pub struct Texts {
    pub purpose: Purpose,
    pub inputs: Vec<Input>,
    pub options: TextOptions,
}

pub struct Answer {
    /// A row for each text.
    pub rows: Tensor,
    pub tokens: usize,
    pub batch: BatchInfo,
}

impl Tokenizers {
    pub async fn run(
        &self,
        served: &ServedModel,
        texts: Texts,
        lease: &mut Lease,
    ) -> Result<Answer, Failure> {
        let Texts { purpose, inputs, options } = texts;
        let width = purpose.check(served)?.min(options.dimensions.unwrap_or(usize::MAX));
        served.check_room()?;
        let (model, count) = (served.model.clone(), inputs.len());
        lease.grow(count * width * REPLY_BYTES_PER_VALUE)?;

        let bytes =
            inputs.iter().map(Input::size).sum::<usize>() + options.query.as_ref().map_or(0, String::len);
        let is_small = bytes <= BYTES_PER_TURN && count <= TEXTS_PER_TURN;
        let line = Line {
            threads: if is_small { &self.for_small } else { &self.for_large },
            patience: model.settings().request_timeout.unwrap_or(Duration::MAX),
        };
        let job = Arc::new(match options.query {
            Some(_) => line.turn(|| TextJob::new(model, options)).await?,
            None => TextJob::new(model, options).map_err(|problem| Failure::new(Cause::Invalid, problem))?,
        });

        let turns = stream::iter(into_turns(inputs, &job)).map(|turn| {
            let job = job.clone();
            let prepare = move |(index, input)| {
                job.prepare(&input).map_err(|problem| format!("`{}[{index}]`: {problem}", purpose.key()))
            };
            line.turn(|| turn.into_iter().map(prepare).collect::<Result<Vec<_>, _>>())
        });
        let (mut turns, mut parts) = (turns.buffered(self.cores), Vec::<Part>::with_capacity(count));
        while let Some(prepared) = turns.try_next().await? {
            lease.grow(prepared.iter().map(|part| part.bytes).sum())?;
            parts.extend(prepared);
        }

        let tokens = parts.iter().map(|part| part.tokens).sum();
        let mut reply =
            job.submit(parts).await.map_err(|error| Failure::from_batcher(error, &served.model))?;
        Ok(Answer { batch: BatchInfo::of(&reply, count), rows: reply.outputs.remove(0), tokens })
    }
}

/// Where one request waits for the tokenizer.
#[derive(Clone, Copy)]
struct Line<'a> {
    threads: &'a Arc<Semaphore>,
    patience: Duration,
}

impl Line<'_> {
    async fn turn<T: Send + 'static>(
        self,
        work: impl FnOnce() -> Result<T, String> + Send + 'static,
    ) -> Result<T, Failure> {
        let late =
            "`request_timeout` ran out before the texts were tokenised; allow more time or send less traffic";
        let thread = timeout(self.patience, self.threads.clone().acquire_owned()).await;
        let thread = thread.map_err(|_| Failure::new(Cause::Expired, late))?;
        let result = tokio::task::spawn_blocking(move || {
            // The work goes on if its caller hangs up, so it holds the permit.
            let _thread = thread;
            work()
        });
        let panicked = |_| Failure::new(Cause::Internal, "the tokenizer panicked; see the log");
        result.await.map_err(panicked)?.map_err(|problem| Failure::new(Cause::Invalid, problem))
    }
}

/// Each input comes with its index.
fn into_turns(inputs: Vec<Input>, job: &TextJob) -> Vec<Vec<(usize, Input)>> {
    let (mut turns, mut bytes) = (Vec::<Vec<_>>::new(), 0);
    for (index, input) in inputs.into_iter().enumerate() {
        let effort = job.effort(&input);
        bytes += effort;
        match turns.last_mut() {
            Some(turn) if bytes <= BYTES_PER_TURN && turn.len() < TEXTS_PER_TURN => turn.push((index, input)),
            _ => {
                turns.push(vec![(index, input)]);
                bytes = effort;
            }
        }
    }
    turns
}

impl Purpose {
    pub fn of(model: &Model) -> Option<Self> {
        model.skill().map(|skill| if skill == Skill::Rerank { Self::Rerank } else { Self::Embed })
    }

    pub fn path(self) -> &'static str {
        match self {
            Self::Embed => "/v1/embeddings",
            Self::Rerank => "/rerank",
        }
    }

    /// Of the request's list of texts.
    fn key(self) -> &'static str {
        match self {
            Self::Embed => "input",
            Self::Rerank => "texts",
        }
    }

    /// The model of this name or hub repository, or with no name, the only one for the purpose.
    pub fn find(self, registry: &Registry, name: Option<&str>) -> Result<Arc<ServedModel>, Failure> {
        let Some(name) = name.filter(|name| !name.is_empty()) else { return self.only_model(registry) };
        let has_repository = |served: &&Arc<ServedModel>| match &served.model.config().source {
            Source::Hub(hub) => name.split_once('/') == Some((&hub.owner, &hub.repo)),
            _ => false,
        };
        (registry.find(name, VersionSelector::Latest))
            .or_else(|failure| registry.latest().find(has_repository).cloned().ok_or(failure))
    }

    fn only_model(self, registry: &Registry) -> Result<Arc<ServedModel>, Failure> {
        let suited: Vec<_> =
            registry.latest().filter(|served| Self::of(&served.model) == Some(self)).collect();
        let names: Vec<_> = suited.iter().map(|served| served.model.name()).collect();
        let invalid = |problem: String| Err(Failure::new(Cause::Invalid, problem));
        match (&suited[..], registry.latest().next()) {
            _ if !registry.has_tried_all => Err(Failure::loading()),
            ([only], _) => Ok(Arc::clone(only)),
            // It will say why not.
            ([], Some(only)) if registry.models.len() == 1 => Ok(only.clone()),
            ([], _) => {
                invalid(format!("no model here serves {}; give a `model` to see why not", self.path()))
            }
            _ => invalid(format!("the request has no `model`; choose one of {names:?}")),
        }
    }

    /// How many values the model gives for a text, if it suits the purpose.
    fn check(self, served: &ServedModel) -> Result<usize, Failure> {
        let invalid = |problem| Failure::new(Cause::Invalid, problem);
        let skill = served.model.text().map_err(invalid)?.skill();
        match Self::of(&served.model).filter(|&own| own != self) {
            Some(own) => Err(invalid(format!("model `{}` serves {}", served.model.name(), own.path()))),
            None => Ok(skill.width()),
        }
    }
}
