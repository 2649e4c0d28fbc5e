//! Request bodies that people keep in files, in either REST format.

use bytes::Bytes;
use jitney_tensor::TensorSpec;

use crate::{
    error::{Result, invalid},
    json::Reader,
    message::InferRequest,
    oip, tfs,
};

/// The bodies in a file, each with the line that it starts on. They may have a line each, or be spread over many.
pub fn split(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let (mut rest, mut line) = (text.trim_start_matches('\u{feff}'), 1);
    let mut take = move |length: fn(&str) -> usize| {
        let (taken, after) = rest.split_at(length(rest));
        let start = line;
        (rest, line) = (after, line + taken.matches('\n').count());
        (start, taken)
    };
    std::iter::from_fn(move || {
        take(|rest| rest.len() - rest.trim_start().len());
        Some(take(body_length)).filter(|(_, body)| !body.is_empty())
    })
}

/// What is not JSON is cut at the end of the line that holds the mistake, so that the error is about that line.
fn body_length(text: &str) -> usize {
    let mut reader = Reader::new(text.as_bytes());
    let is_whole = reader.skip().is_ok();
    let stop = text.len() - reader.rest().len();
    if is_whole {
        return stop;
    }
    // A line that is cut short runs into the next body, or the end of the file.
    let from = if matches!(reader.peek(), Some(b'{') | None) { 0 } else { stop };
    text.bytes().skip(from).position(|byte| byte == b'\n').map_or(text.len(), |length| from + length)
}

/// Reads a body of the Open Inference Protocol, or else of TF Serving, which takes its types from `inputs`.
pub fn decode(
    body: &str,
    inputs: &[TensorSpec],
    required: &[TensorSpec],
    limit: usize,
) -> Result<InferRequest> {
    let request = oip::rest::decode_request(&Bytes::copy_from_slice(body.as_bytes()), None, limit).or_else(
        |as_oip| {
            // Both formats have `inputs`, so the other keys tell which error to report.
            let is_oip = ["\"datatype\"", "\"shape\""].iter().any(|key| body.contains(key));
            let as_tfs = tfs::rest::decode_strictly(body.as_bytes(), inputs, required, limit);
            as_tfs.map_err(|as_tfs| if is_oip { as_oip } else { as_tfs })
        },
    )?;
    match request.shared {
        None => Ok(request),
        Some(_) => Err(invalid("a recorded request cannot use shared memory; give each input its `data`")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bodies_are_found_however_the_file_is_laid_out() {
        let text = "\u{feff}{\"a\": 1}\r\n\r\n{\r\n  \"b\": [NaN]\r\n}\n{oops\n {} \n\n";
        let found: Vec<_> = split(text).map(|(line, body)| (line, body.trim())).collect();
        assert_eq!(found, [(1, "{\"a\": 1}"), (3, "{\r\n  \"b\": [NaN]\r\n}"), (6, "{oops"), (7, "{}")]);
    }
}
