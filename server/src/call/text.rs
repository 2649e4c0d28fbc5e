//! A request for embeddings or ranks: finds its model, and tokenises its texts off the async threads.
//!
//! # Invariants
//! - Tokenising takes at most two threads for each core. Large requests take turns on half of them, so that small
//!   ones never wait behind those.
//! - Nothing is queued until every text has passed, so a request is admitted whole or refused whole.

use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt, TryStreamExt, stream};
use jitney_config::Source;
use jitney_models::{Part, TextRequest, TextTask};
use jitney_protocol::text::{Input, Options};
use tokio::{sync::Semaphore, time::timeout};

use crate::{
    base::{
        failure::{Cause, Failure},
        memory::Lease,
    },
    state::{
        registry::{Registry, VersionSelector},
        served::ServedModel,
        tokenizers::Tokenizers,
    },
};

/// Texts go to the tokenizer in chunks, which end at either of these.
const BYTES_PER_CHUNK: usize = 8 << 10;
const TEXTS_PER_CHUNK: usize = 32;
/// One value of a reply, as a float and then as text.
const REPLY_BYTES_PER_VALUE: usize = 20;

pub struct Texts {
    pub task: TextTask,
    /// What each input is ranked against.
    pub query: Option<String>,
    pub inputs: Vec<Input>,
    pub options: Options,
}

impl Texts {
    /// Gives a part for each text, and the count of all their tokens.
    pub async fn prepare(
        self,
        served: &ServedModel,
        tokenizers: &Tokenizers,
        lease: &mut Lease,
    ) -> Result<(Vec<Part>, usize), Failure> {
        let Self { task, query, inputs, options } = self;
        let model = served.model.text().map_err(invalid)?.clone();
        if model.task() != task {
            return Err(invalid(format!(
                "model `{}` serves {}",
                served.model.name(),
                route_of(model.task())
            )));
        }
        served.check_room()?;

        let bytes = inputs.iter().map(Input::size).sum::<usize>() + query.as_ref().map_or(0, String::len);
        let is_small = bytes <= BYTES_PER_CHUNK && inputs.len() <= TEXTS_PER_CHUNK;
        let threads = if is_small { &tokenizers.for_small } else { &tokenizers.for_large };
        let longest_wait = served.model.config().settings.request_timeout.unwrap_or(Duration::MAX);
        let request = Arc::new(match query {
            Some(query) => {
                tokenise(threads, longest_wait, move || TextRequest::new(model, Some(&query), &options))
                    .await?
            }
            None => TextRequest::new(model, None, &options).map_err(invalid)?,
        });
        lease.grow(inputs.len() * request.width() * REPLY_BYTES_PER_VALUE)?;

        let field = if task == TextTask::Rerank { "texts" } else { "input" };
        let (mut parts, mut all_tokens) = (Vec::with_capacity(inputs.len()), 0);
        let chunks = stream::iter(into_chunks(inputs)).map(|chunk| {
            let request = request.clone();
            let prepare = move |(index, input)| {
                request.prepare(&input).map_err(|problem| format!("`{field}[{index}]`: {problem}"))
            };
            tokenise(threads, longest_wait, || chunk.into_iter().map(prepare).collect::<Result<Vec<_>, _>>())
        });
        let mut chunks = chunks.buffered(tokenizers.cores);
        while let Some(chunk) = chunks.try_next().await? {
            for (part, tokens) in chunk {
                lease.grow(part.bytes())?;
                parts.push(part);
                all_tokens += tokens;
            }
        }
        Ok((parts, all_tokens))
    }
}

/// Runs `work` on a blocking thread, once one of the `threads` is free.
async fn tokenise<T: Send + 'static>(
    threads: &Arc<Semaphore>,
    longest_wait: Duration,
    work: impl FnOnce() -> Result<T, String> + Send + 'static,
) -> Result<T, Failure> {
    let late =
        "`request_timeout` ran out before the texts were tokenised; allow more time or send less traffic";
    let thread = timeout(longest_wait, threads.clone().acquire_owned()).await;
    let thread = thread.map_err(|_| Failure::new(Cause::Expired, late))?;
    let result = tokio::task::spawn_blocking(move || {
        // The work goes on if its caller hangs up, so it holds the permit.
        let _thread = thread;
        work()
    });
    let panicked = |_| Failure::new(Cause::Internal, "the tokenizer panicked; see the log");
    result.await.map_err(panicked)?.map_err(invalid)
}

/// Each input comes with its index.
fn into_chunks(inputs: Vec<Input>) -> Vec<Vec<(usize, Input)>> {
    let (mut chunks, mut bytes) = (Vec::<Vec<_>>::new(), 0);
    for (index, input) in inputs.into_iter().enumerate() {
        bytes += input.size();
        match chunks.last_mut() {
            Some(chunk) if bytes <= BYTES_PER_CHUNK && chunk.len() < TEXTS_PER_CHUNK => {
                chunk.push((index, input))
            }
            _ => {
                bytes = input.size();
                chunks.push(vec![(index, input)]);
            }
        }
    }
    chunks
}

pub fn route_of(task: TextTask) -> &'static str {
    match task {
        TextTask::Embed => "/v1/embeddings",
        TextTask::Rerank => "/rerank",
    }
}

/// The model of this name or hub repository, or with no name, the only one that does the `task`.
pub fn find_model(
    registry: &Registry,
    task: TextTask,
    name: Option<&str>,
) -> Result<Arc<ServedModel>, Failure> {
    let Some(name) = name.filter(|name| !name.is_empty()) else { return only_model(registry, task) };
    let has_repository = |served: &&Arc<ServedModel>| match &served.model.config().source {
        Source::Hub(hub) => name.split_once('/') == Some((&hub.owner, &hub.repo)),
        _ => false,
    };
    (registry.find(name, VersionSelector::Latest))
        .or_else(|failure| registry.latest().find(has_repository).cloned().ok_or(failure))
}

fn only_model(registry: &Registry, task: TextTask) -> Result<Arc<ServedModel>, Failure> {
    let suited: Vec<_> = registry.latest().filter(|served| served.model.task() == Some(task)).collect();
    match suited[..] {
        _ if !registry.has_tried_all => Err(Failure::loading()),
        [only] => Ok(only.clone()),
        // No model does this task. Return the likeliest one, so that `prepare` fails with that model's reason.
        [] => (registry
            .latest()
            .max_by_key(|it| (it.model.text_summary().is_some(), it.model.task().is_none())))
        .cloned()
        .ok_or_else(|| invalid(format!("no model here serves {}", route_of(task)))),
        _ => {
            let names: Vec<_> = suited.iter().map(|served| served.model.name()).collect();
            Err(invalid(format!("the request has no `model`; choose one of {names:?}")))
        }
    }
}

fn invalid(problem: String) -> Failure {
    Failure::new(Cause::Invalid, problem)
}
