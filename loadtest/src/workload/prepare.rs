//! Builds the workload from the flags and the server's metadata, and tries it on the server.

use std::{collections::HashSet, path::Path, time::Duration};

use indicatif::ProgressBar;
use jitney_protocol::InferRequest;
use jitney_tensor::Signature;

use super::{
    answer::Answer,
    file::RequestFile,
    input::has_batch_axis,
    pictures,
    requests::{Model, Request, Workload},
    source,
};
use crate::{
    args::Args,
    base::{error::Error, text},
    client::{Client, Endpoint, Failure, Outcome, Payload, Protocol},
};

/// No more requests are generated for a model once they take this many bytes.
const MAX_GENERATED_BYTES: usize = 64 << 20;
/// Bounds one model's requests together with their answers.
const MAX_BYTES: usize = 1 << 30;
/// A request whose answer is needed is sent again this often while the server refuses it, which takes about 14 s.
const MAX_RETRIES: u32 = 20;
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

pub async fn prepare(args: &Args, client: &Client, progress: &ProgressBar) -> Result<Workload, Error> {
    let names = match &args.models[..] {
        [] if args.protocol == Protocol::Raw => vec![path_of(client.endpoint())],
        [] => vec![only_model(args.protocol, client).await?],
        names => names.to_vec(),
    };

    let mut sources: Vec<(&String, Option<&Path>)> = Vec::new();
    let mut mix = Vec::new();
    for (index, name) in names.iter().enumerate() {
        let source = (name, args.inputs.get(index).or(args.inputs.first()).map(AsRef::as_ref));
        mix.push(sources.iter().position(|&known| known == source).unwrap_or_else(|| {
            sources.push(source);
            sources.len() - 1
        }));
    }

    let mut signatures = Vec::new();
    for (name, _) in &sources {
        signatures.push(signature(args.protocol, client, name).await?);
    }
    check_shape_names(args, &signatures)?;

    let mut models = Vec::new();
    for ((name, file), signature) in sources.into_iter().zip(signatures) {
        let (input_sets, requests) = Default::default();
        let builder =
            Builder { args, client, progress, name, signature: &signature, input_sets, requests, bytes: 0 };
        let requests = builder.build(file).await?;
        models.push(Model { name: name.clone(), signature, requests });
    }
    Ok(Workload { protocol: args.protocol, models, mix, ignored: args.ignored.clone() })
}

/// What a raw request's model is called.
fn path_of(endpoint: &Endpoint) -> String {
    if endpoint.prefix.is_empty() { "/".into() } else { endpoint.prefix.clone() }
}

async fn only_model(protocol: Protocol, client: &Client) -> Result<String, Error> {
    let known =
        protocol.models(client).await.map_err(|cause| Error::NoModelList { cause: cause.to_string() })?;
    match &known[..] {
        [] => Err(Error::NoModels),
        [only] => Ok(only.clone()),
        _ => Err(Error::SeveralModels { known: text::names(known) }),
    }
}

async fn signature(protocol: Protocol, client: &Client, name: &str) -> Result<Signature, Error> {
    let failure = match protocol.signature(client, name).await {
        Ok(signature) => return Ok(signature),
        Err(failure) => failure,
    };
    // Servers disagree on the status for an unknown model, so the list decides.
    let known = if failure.cause.blames_request() { protocol.models(client).await.ok() } else { None };
    let model = text::printable(name);
    Err(match known.filter(|known| !known.is_empty() && !known.iter().any(|known| known == name)) {
        Some(known) => Error::UnknownModel { model, known: text::names(known) },
        None => Error::Metadata { model, cause: failure.to_string() },
    })
}

fn check_shape_names(args: &Args, signatures: &[Signature]) -> Result<(), Error> {
    let known = || signatures.iter().flat_map(|signature| &signature.inputs).map(|spec| &spec.name);
    match args.shapes.iter().find(|(name, _)| !known().any(|known| known == name)) {
        Some((name, _)) => Err(Error::request(
            "--shape",
            format!("unknown input `{name}`; there are {}", text::names(known())),
        )),
        None => Ok(()),
    }
}

/// Collects one model's requests.
struct Builder<'a> {
    args: &'a Args,
    client: &'a Client,
    progress: &'a ProgressBar,
    name: &'a str,
    signature: &'a Signature,
    /// The combinations of inputs that the server has been tried with.
    input_sets: HashSet<Vec<String>>,
    requests: Vec<Request>,
    bytes: usize,
}

impl Builder<'_> {
    async fn build(mut self, file: Option<&Path>) -> Result<Vec<Request>, Error> {
        match file {
            Some(path) if self.args.protocol.takes_pictures() => self.add_pictures(path).await?,
            Some(path) => self.add_lines(&RequestFile::read(path)?).await?,
            None => self.add_made_up().await?,
        }
        Ok(self.requests)
    }

    async fn add_pictures(&mut self, path: &Path) -> Result<(), Error> {
        for file in pictures::files_at(path)? {
            self.add(file.display().to_string(), pictures::read(&file)?).await?;
        }
        Ok(())
    }

    async fn add_lines(&mut self, file: &RequestFile) -> Result<(), Error> {
        for (origin, request) in source::from_file(self.args, file, self.signature)? {
            let request = request.map_err(|problem| Error::request(&origin, problem))?;
            self.add(origin, request).await?;
        }
        Ok(())
    }

    async fn add_made_up(&mut self) -> Result<(), Error> {
        let mut made_up_bytes = 0;
        for (number, request) in (1..=self.args.distinct).zip(source::made_up(self.args, self.signature)) {
            let request =
                request.map_err(|problem| Error::request(format!("model `{}`", self.name), problem))?;
            made_up_bytes +=
                self.add(format!("made-up request {number} for `{}`", self.name), request).await?;
            if made_up_bytes >= MAX_GENERATED_BYTES {
                break;
            }
            // Making a picture takes milliseconds, and Ctrl-C is noticed only between awaits.
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    /// Returns the size of the encoded request.
    async fn add(&mut self, origin: String, request: Payload) -> Result<usize, Error> {
        let (rows, inputs) = match &request {
            Payload::Tensors(it) => (self.rows(it), it.inputs.iter().map(|(name, _)| name.clone()).collect()),
            Payload::Texts(texts) => (texts.len() - source::queries(self.args.protocol), Vec::new()),
            Payload::Body { rows, .. } => (*rows, Vec::new()),
        };
        let is_new_kind = self.input_sets.insert(inputs);
        let message = (self.args.protocol.encode(self.client, self.name, request))
            .map_err(|problem| Error::request(&origin, problem))?;
        let size = message.size();
        let mut request = Request { origin, message, rows, answer: None };
        if self.args.verify || is_new_kind {
            request.answer = self.send_alone(&request).await?.filter(|_| self.args.verify);
        }

        self.bytes += size + request.answer.as_ref().map_or(0, Answer::size);
        if self.bytes > MAX_BYTES {
            let problem = "the requests and answers up to here take over 1 GiB; use fewer of them";
            return Err(Error::request(request.origin, problem));
        }
        self.requests.push(request);
        Ok(size)
    }

    /// A request that the server rejects would only measure its error path, so that ends the test. A busy
    /// or failing server is worth measuring, unless its answer is needed.
    async fn send_alone(&self, request: &Request) -> Result<Option<Answer>, Error> {
        self.progress.set_message(format!("sending {} alone", text::printable(&request.origin)));
        let fail = |failure| Error::request(&request.origin, format!("sent alone, it failed with {failure}"));
        let retries = if self.args.verify { MAX_RETRIES } else { 0 };
        match retrying(retries, || self.client.call(&request.message)).await {
            Ok(mut reply) => {
                // A copy, so that the connection's whole buffer is not kept.
                reply.body = reply.body.to_vec().into();
                let Args { protocol, ignored, tolerance, .. } = self.args;
                let outputs = protocol.decode(&reply, &self.signature.outputs, ignored).map_err(fail)?;
                Ok(Some(Answer::new(reply.body, outputs, *tolerance)))
            }
            Err(failure) if self.args.verify || failure.cause.blames_request() => Err(fail(failure)),
            Err(_) => Ok(None),
        }
    }

    fn rows(&self, request: &InferRequest) -> usize {
        let specs = &self.signature.inputs;
        let is_batched = |name: &str| specs.iter().find(|spec| spec.name == name).is_none_or(has_batch_axis);
        request
            .inputs
            .iter()
            .find(|(name, _)| is_batched(name))
            .and_then(|(_, tensor)| tensor.rows())
            .unwrap_or(1)
    }
}

/// Calls again after each refusal, since other callers may have filled the server's queue for a moment.
async fn retrying<T, F>(retries: u32, mut call: impl FnMut() -> F) -> Result<T, Failure>
where
    F: Future<Output = Result<T, Failure>>,
{
    let mut pause = FIRST_PAUSE;
    for _ in 0..retries {
        match call().await {
            Err(failure) if failure.cause.outcome() == Outcome::Refused => tokio::time::sleep(pause).await,
            result => return result,
        }
        pause = (2 * pause).min(LONGEST_PAUSE);
    }
    call().await
}

#[cfg(test)]
mod tests {
    use std::future::ready;

    use http::StatusCode;

    use super::*;
    use crate::client::Cause;

    #[tokio::test(start_paused = true)]
    async fn only_refusals_are_retried_and_not_for_ever() {
        // A status and how often it comes, then whether there is an answer, the calls made, and the time in ms.
        let cases = [
            (503, 0, (true, 1, 0)),
            (429, 3, (true, 4, 70)),
            (503, 20, (true, 21, 14_270)),
            (503, 21, (false, 21, 14_270)),
            (500, 1, (false, 1, 0)),
        ];
        for (status, times, expected) in cases {
            let (start, mut calls) = (tokio::time::Instant::now(), 0);
            let failure = Cause::Http(StatusCode::from_u16(status).unwrap()).because("");
            let call = || {
                calls += 1;
                ready(if calls <= times { Err(failure.clone()) } else { Ok(()) })
            };
            let is_answered = retrying(MAX_RETRIES, call).await.is_ok();
            assert_eq!((is_answered, calls, start.elapsed().as_millis()), expected, "{times} of {status}");
        }
    }
}
