//! Real requests, from a file that has one on each line: a body, a text or a record.

use std::path::Path;

use jitney_protocol::{InferRequest, recorded};
use jitney_tensor::{Signature, TensorSpec};

use super::input::check;
use crate::base::{error::Error, files};

const MAX_FILE_BYTES: usize = 256 << 20;

pub struct RequestFile {
    name: String,
    text: String,
}

impl RequestFile {
    pub fn read(path: &Path) -> Result<Self, Error> {
        Self::from_bytes(path.display().to_string(), &files::read(path, MAX_FILE_BYTES)?)
    }

    pub fn from_bytes(name: String, bytes: &[u8]) -> Result<Self, Error> {
        // A byte-order mark is dropped, and decides the encoding.
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
        let file = Self { name, text: text.into_owned() };
        if is_malformed
            && let Some((origin, _)) =
                file.lines().find(|(_, line)| line.contains(char::REPLACEMENT_CHARACTER))
        {
            return Err(Error::request(origin, "this is not UTF-8 text; save the file as UTF-8"));
        }
        if file.lines().next().is_none() {
            return Err(Error::request(file.name, "the file has no requests; write one on each line"));
        }
        Ok(file)
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// Each request, paired with its file and line.
    pub fn requests(
        &self,
        signature: &Signature,
    ) -> impl Iterator<Item = (String, Result<InferRequest, String>)> {
        self.lines().map(move |(origin, line)| (origin, parse(line, signature).map_err(without_line_number)))
    }

    /// The lines that are not blank, each paired with its file and number.
    pub fn lines(&self) -> impl Iterator<Item = (String, &str)> {
        // Files that were joined with `cat` have byte-order marks in the middle.
        let lines = self.text.lines().map(|line| line.trim_start_matches('\u{feff}'));
        let filled = (1..).zip(lines).filter(|(_, line)| !line.trim().is_empty());
        filled.map(|(number, line)| (format!("{}, line {number}", self.name), line))
    }
}

/// The decoders see one line at a time, so their errors always say line 1.
fn without_line_number(problem: String) -> String {
    problem.replace(" at line 1, column ", " at column ")
}

fn parse(line: &str, signature: &Signature) -> Result<InferRequest, String> {
    let request =
        recorded::decode(line, &signature.inputs, &signature.inputs, MAX_FILE_BYTES).map_err(|error| {
            if ["instances", "inputs"].iter().any(|key| line.contains(&format!("\"{key}\""))) {
                error.to_string()
            } else {
                r#"expected a whole request on one line, as in {"inputs": {"x": [[1, 2]]}}"#.into()
            }
        })?;
    // Metadata leaves out optional inputs, so only the server can judge another name, unless it looks misspelt.
    let is_given = |spec: &TensorSpec| request.inputs.iter().any(|(name, _)| *name == spec.name);
    for (name, tensor) in &request.inputs {
        match signature.input_index(name) {
            Ok(at) => check(&signature.inputs[at], tensor).map_err(|error| error.to_string())?,
            Err(_) if signature.inputs.iter().all(is_given) => {}
            Err(unknown) => return Err(unknown.to_string()),
        }
    }
    Ok(request)
}

#[cfg(test)]
mod tests {
    use jitney_tensor::{DataType, Tensor};

    use super::*;

    const OIP: &str = r#"{"inputs":[{"name":"x","datatype":"FP32","shape":[1,2],"data":[1,2]}]}"#;

    fn read(bytes: &[u8]) -> Result<Vec<Tensor>, String> {
        let inputs = vec![TensorSpec::from_wire("x", DataType::F32, &[-1, 2])];
        let signature = Signature { inputs, outputs: vec![] };
        let file = RequestFile::from_bytes("in.jsonl".into(), bytes).map_err(|error| error.to_string())?;
        file.requests(&signature)
            .map(|(origin, request)| {
                Ok(request.map_err(|error| format!("{origin}: {error}"))?.inputs[0].1.clone())
            })
            .collect()
    }

    #[test]
    fn how_the_file_was_saved_changes_nothing() {
        let plain = format!("{OIP}\n{{\"instances\": [[3, 4]]}}\n{{\"inputs\": {{\"x\": [[5, 6]]}}}}\n");
        let expected = [[1f32, 2.], [3., 4.], [5., 6.]].map(|row| Tensor::new(&[1, 2], row.into()).unwrap());
        let variants: [Vec<u8>; 7] = [
            plain.clone().into(),
            plain.trim_end().into(),
            plain.replace('\n', "\r\n").into(),
            format!("\n{}", plain.replace('\n', "\n \t\r\n\n")).into(),
            format!("\u{feff}{plain}").into(),
            plain.replace('\n', "\n\u{feff}").into(),
            format!("\u{feff}{plain}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        ];
        for variant in variants {
            assert_eq!(read(&variant).unwrap(), expected, "{:?}", String::from_utf8_lossy(&variant));
        }
    }

    #[test]
    fn an_input_that_the_metadata_leaves_out_is_sent_or_refused_but_never_dropped() {
        let extra = r#"]},{"name":"scale","datatype":"FP32","shape":[],"data":[2]}]}"#;
        assert!(read(OIP.replace("]}]}", extra).as_bytes()).is_ok());
        let error = read(br#"{"inputs": {"x": [[1, 2]], "scale": 2}}"#).unwrap_err();
        assert!(error.contains("unknown input `scale`"), "{error}");
    }

    #[test]
    fn a_bad_line_is_named_by_its_number() {
        let cases: [(Vec<u8>, &str); 8] = [
            (OIP.replace("\"x\"", "\"z\"").into(), "unknown input `z`"),
            (OIP.replace("FP32", "INT8").into(), "must have datatype FP32"),
            (OIP.replace("[1,2]}", "[1]}").into(), "needs 2 elements"),
            (br#"{"instances": [[1, 2, 3]]}"#.into(), "must have shape [-1, 2]"),
            (br#"{"x": [[1, 2]]}"#.into(), "expected a whole request"),
            (br#"{"instances": [[1, "a"]]}"#.into(), "at column 20"),
            (b"{".into(), "on one line"),
            (b"{\"id\": \"caf\xe9\"}".into(), "not UTF-8"),
        ];
        for (line, expected) in cases {
            let error = read(&[OIP.as_bytes(), b"\r\n\n", &line].concat()).unwrap_err();
            assert!(error.starts_with("in.jsonl, line 3: ") && error.contains(expected), "{error}");
        }
        assert!(read(b"\n \n").unwrap_err().contains("no requests"));
    }
}
