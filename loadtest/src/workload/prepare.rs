//! Builds the workload from the flags and the server's metadata, and tries it on the server.

use std::{collections::HashSet, path::Path};

use indicatif::ProgressBar;
use jitney_protocol::InferRequest;
use jitney_tensor::Signature;

use super::{
    answer::Answer,
    file::RequestFile,
    generate::InputOptions,
    input::has_batch_axis,
    requests::{Model, Request, Workload},
    texts,
};
use crate::{
    args::Args,
    base::{error::Error, text},
    client::{Client, Protocol},
};

/// No more requests are generated for a model once they take this many bytes.
const MAX_GENERATED_BYTES: usize = 64 << 20;
/// Bounds one model's requests together with their answers.
const MAX_BYTES: usize = 1 << 30;

pub async fn prepare(args: &Args, client: &Client, progress: &ProgressBar) -> Result<Workload, Error> {
    let names = match &args.models[..] {
        [] => vec![only_model(args.protocol, client).await?],
        names => names.to_vec(),
    };
    if ![0, 1, names.len()].contains(&args.inputs.len()) {
        return Err(Error::Usage("give --input once, or once for each --model, in the same order".into()));
    }
    if !args.inputs.is_empty() && args.rows.is_some() && args.protocol != Protocol::Embeddings {
        return Err(Error::Usage("the requests in --input have their own rows; leave out --rows".into()));
    }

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
    Ok(Workload { protocol: args.protocol, models, mix })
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
        let (options, takes_text) =
            (InputOptions::new(self.args), self.args.protocol == Protocol::Embeddings);
        if let Some(file) = file.map(RequestFile::read).transpose()? {
            let requests: Box<dyn Iterator<Item = _>> = match takes_text {
                true => Box::new(texts::from_file(&file, options).map(|(origin, it)| (origin, Ok(it)))),
                false => Box::new(file.requests(self.signature)),
            };
            for (origin, request) in requests {
                let request = request.map_err(|problem| Error::request(&origin, problem))?;
                self.add(origin, request).await?;
            }
            return Ok(self.requests);
        }
        let requests: Box<dyn Iterator<Item = _>> = if takes_text {
            Box::new(texts::generated(options))
        } else {
            Box::new(options.requests(self.signature))
        };
        let mut made_up_bytes = 0;
        for (number, request) in (1..=self.args.distinct).zip(requests) {
            let request =
                request.map_err(|problem| Error::request(format!("model `{}`", self.name), problem))?;
            made_up_bytes +=
                self.add(format!("made-up request {number} for `{}`", self.name), request).await?;
            if made_up_bytes >= MAX_GENERATED_BYTES {
                break;
            }
        }
        Ok(self.requests)
    }

    /// Returns the size of the encoded request.
    async fn add(&mut self, origin: String, request: InferRequest) -> Result<usize, Error> {
        let rows = self.rows(&request);
        let is_new_kind =
            self.input_sets.insert(request.inputs.iter().map(|(name, _)| name.clone()).collect());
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
        match self.client.call(&request.message).await {
            Ok(mut reply) => {
                // A copy, so that the connection's whole buffer is not kept.
                reply.body = reply.body.to_vec().into();
                let outputs = self.args.protocol.decode(&reply, &self.signature.outputs).map_err(fail)?;
                Ok(Some(Answer::new(reply.body, outputs, self.args.tolerance)))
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
