//! The encoded requests, and the check of a reply against its expected answer.

use fastrand::Rng;
use jitney_tensor::Signature;

use super::answer::Answer;
use crate::client::{Cause, Failure, Message, Protocol, Reply};

/// Bounds the search for the request that a wrong answer belongs to.
const MAX_OWNER_CANDIDATES: usize = 1024;

pub struct Workload {
    pub protocol: Protocol,
    pub models: Vec<Model>,
    /// Indices into `models`. One that was named twice is here twice, and gets twice the traffic.
    pub mix: Vec<usize>,
    /// The keys of fields that may differ between two right replies.
    pub ignored: Vec<String>,
}

pub struct Model {
    pub name: String,
    pub signature: Signature,
    /// Never empty.
    pub requests: Vec<Request>,
}

pub struct Request {
    /// As in "in.jsonl, line 3".
    pub origin: String,
    pub message: Message,
    pub rows: usize,
    /// Known only with `--verify`.
    pub answer: Option<Answer>,
}

/// One of a workload's requests.
#[derive(Debug, Clone, Copy)]
pub struct Pick {
    pub model: usize,
    request: usize,
}

impl Workload {
    pub fn pick(&self, rng: &mut Rng) -> Pick {
        let model = self.mix[rng.usize(..self.mix.len())];
        Pick { model, request: rng.usize(..self.models[model].requests.len()) }
    }

    pub fn request(&self, pick: Pick) -> &Request {
        &self.models[pick.model].requests[pick.request]
    }

    /// Checks a reply against the request's answer, if that is known.
    pub fn verify(&self, pick: Pick, reply: &Reply) -> Result<(), Failure> {
        let (model, request) = (&self.models[pick.model], self.request(pick));
        let Some(answer) = request.answer.as_ref().filter(|answer| answer.body != reply.body) else {
            return Ok(());
        };
        let wrong = |problem: String| Cause::WrongAnswer.because(format!("{}: {problem}", request.origin));
        let outputs = self
            .protocol
            .decode(reply, &model.signature.outputs, &self.ignored)
            .map_err(|failure| wrong(failure.to_string()))?;
        let Some(difference) = answer.difference(&outputs) else { return Ok(()) };
        let owns =
            |other: &&Request| other.answer.as_ref().is_some_and(|it| it.difference(&outputs).is_none());
        Err(wrong(match model.requests.iter().take(MAX_OWNER_CANDIDATES).find(owns) {
            Some(owner) => format!("it got the answer that belongs to {}", owner.origin),
            None => difference.to_string(),
        }))
    }

    /// The models on which `--verify` could not notice callers getting each other's rows.
    pub fn models_with_one_answer(&self) -> impl Iterator<Item = &str> {
        let has_one_answer = |model: &&Model| {
            let mut answers = model.requests.iter().filter_map(|request| request.answer.as_ref());
            answers
                .next()
                .is_some_and(|first| answers.all(|other| first.difference(&other.outputs).is_none()))
        };
        self.models.iter().filter(has_one_answer).map(|model| model.name.as_str())
    }
}
