//! Where each protocol's requests come from, and which flags suit it.

use jitney_tensor::Signature;

use super::{file::RequestFile, generate::InputOptions, pictures, records, texts};
use crate::{
    args::Args,
    base::error::Error,
    client::{JSON, Payload, Protocol},
};

type Boxed<'a, T> = Box<dyn Iterator<Item = T> + 'a>;
/// A request, or why there is none.
type Made = Result<Payload, String>;

/// Refuses a flag that would have no effect.
pub fn check_flags(args: &Args) -> Result<(), Error> {
    let (protocol, has_file) = (args.protocol, !args.inputs.is_empty());
    let is_raw = protocol == Protocol::Raw;
    let makes_tensors = protocol.takes_tensors() || protocol == Protocol::Records;
    let mistakes = [
        (is_raw && !has_file, "--protocol raw needs --input, a file with one request body on each line"),
        (is_raw && !args.models.is_empty(), "--protocol raw posts to the URL as it is; leave out --model"),
        (
            args.inputs.len() > 1 && args.inputs.len() != args.models.len(),
            "give --input once, or once for each --model, in the same order",
        ),
        (
            args.rows.is_some() && has_file && (is_raw || protocol.takes_tensors()),
            "the requests in --input have their own rows; leave out --rows",
        ),
        (args.rows.is_some() && protocol.takes_pictures(), "a request holds one picture; leave out --rows"),
        (!args.shapes.is_empty() && !makes_tensors, "this protocol sends no tensors; leave out --shape"),
        (
            !args.ignored.is_empty() && (protocol.takes_tensors() || protocol == Protocol::Embeddings),
            "only the tensors of this protocol's replies are compared; leave out --ignore",
        ),
    ];
    match mistakes.into_iter().find(|&(is_made, _)| is_made) {
        Some((_, remedy)) => Err(Error::Usage(remedy.into())),
        None => Ok(()),
    }
}

/// Generates requests without end. An error says why none can be made.
pub fn made_up<'a>(args: &'a Args, signature: &'a Signature) -> Boxed<'a, Made> {
    let options = InputOptions::new(args);
    match args.protocol {
        protocol if protocol.takes_texts() => Box::new(texts::generated(options, queries(protocol))),
        protocol if protocol.takes_pictures() => Box::new(pictures::generated(options)),
        _ => Box::new(options.requests(signature).map(|request| request.map(Payload::Tensors))),
    }
}

/// Each request, paired with its place in the file.
pub fn from_file<'a>(
    args: &'a Args,
    file: &'a RequestFile,
    signature: &'a Signature,
) -> Result<Boxed<'a, (String, Made)>, Error> {
    let options = InputOptions::new(args);
    let as_it_is = |line: &str| Payload::Body { bytes: line.into(), content_type: JSON, rows: 1 };
    let valid = |(origin, payload)| (origin, Ok(payload));
    Ok(match args.protocol {
        protocol if protocol.takes_texts() => {
            Box::new(texts::from_file(file, options, queries(protocol)).map(valid))
        }
        Protocol::Records => Box::new(records::from_file(file, options)?.map(valid)),
        Protocol::Raw => Box::new(file.lines().map(move |(origin, line)| (origin, Ok(as_it_is(line))))),
        _ => Box::new(
            file.requests(signature).map(|(origin, request)| (origin, request.map(Payload::Tensors))),
        ),
    })
}

/// How many of a request's texts are not rows.
pub fn queries(protocol: Protocol) -> usize {
    (protocol == Protocol::Rerank).into()
}
