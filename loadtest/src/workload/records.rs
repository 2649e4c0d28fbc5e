//! Requests for `/invocations`, from a CSV file with a header, or from one JSON record on each line.

use serde::de::IgnoredAny;

use super::{file::RequestFile, generate::InputOptions};
use crate::{
    base::error::Error,
    client::{JSON, Payload},
};

/// Each request takes the next records, and is paired with its first one's place.
pub fn from_file<'a>(
    file: &'a RequestFile,
    options: InputOptions<'a>,
) -> Result<Box<dyn Iterator<Item = (String, Payload)> + 'a>, Error> {
    if file.lines().next().is_some_and(|(_, line)| line.trim_start().starts_with(['{', '['])) {
        let lines: Vec<_> = file.lines().collect();
        for (origin, line) in &lines {
            let not_json = |_| Error::request(origin, r#"expected one whole record, as in {"age": 41}"#);
            serde_json::from_str::<IgnoredAny>(line).map_err(not_json)?;
        }
        let body = |records: Vec<&str>| Payload::Body {
            bytes: format!(r#"{{"instances":[{}]}}"#, records.join(",")).into(),
            content_type: JSON,
            rows: records.len(),
        };
        return Ok(Box::new(options.groups(lines, 0).map(move |(origin, records)| (origin, body(records)))));
    }

    let mut rows = csv_rows(file)?;
    if rows.len() < 2 {
        return Err(Error::request(file.name(), "the file has a header and no records"));
    }
    let (_, header) = rows.remove(0);
    let body = move |records: Vec<&str>| Payload::Body {
        bytes: format!("{header}\n{}\n", records.join("\n")).into(),
        content_type: "text/csv",
        rows: records.len(),
    };
    Ok(Box::new(options.groups(rows, 0).map(move |(origin, records)| (origin, body(records)))))
}

/// Each row as it is written. A quoted cell may hold line ends, so a row may have several lines.
fn csv_rows(file: &RequestFile) -> Result<Vec<(String, &str)>, Error> {
    let text = file.text();
    let mut reader = csv::ReaderBuilder::new().has_headers(false).flexible(true).from_reader(text.as_bytes());
    let (mut rows, mut record, mut start) = (Vec::new(), csv::ByteRecord::new(), 0);
    while reader.read_byte_record(&mut record).map_err(|error| Error::request(file.name(), error))? {
        let end = reader.position().byte() as usize;
        let row = text[start..end].trim_matches(['\r', '\n']);
        if !row.trim().is_empty() {
            rows.push((format!("{}, record {}", file.name(), rows.len()), row));
        }
        start = end;
    }
    Ok(rows)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The bodies of requests with two rows each.
    fn bodies(text: &str) -> Result<Vec<String>, Error> {
        let (file, rows) = (RequestFile::from_bytes("in".into(), text.as_bytes())?, "2".parse().unwrap());
        let body = |(_, payload)| match payload {
            Payload::Body { bytes, rows: 2, .. } => String::from_utf8(bytes).unwrap(),
            _ => panic!("it should be a body of two rows"),
        };
        Ok(from_file(&file, InputOptions { rows: Some(&rows), ..InputOptions::default() })?
            .map(body)
            .collect())
    }

    #[test]
    fn each_request_takes_the_next_records_however_the_file_was_saved() {
        let cases = [
            ("a,b\n1,x\n2,\"y,\"\n3,z\n", ["a,b\n1,x\n2,\"y,\"\n", "a,b\n3,z\n1,x\n"]),
            (
                "{\"a\":1}\n{\"a\":2}\n{\"a\":3}\n",
                [r#"{"instances":[{"a":1},{"a":2}]}"#, r#"{"instances":[{"a":3},{"a":1}]}"#],
            ),
        ];
        for (plain, expected) in cases {
            let variants = [
                plain.into(),
                plain.trim_end().into(),
                format!("\u{feff}{}", plain.replace('\n', "\r\n")),
                format!("\n{}", plain.replace('\n', "\n \n\r\n")),
            ];
            for variant in variants {
                assert_eq!(bodies(&variant).unwrap(), expected, "{variant:?}");
            }
        }
        assert_eq!(bodies("a\n\"x\n\ny\"\nz").unwrap(), ["a\n\"x\n\ny\"\nz\n"]);
    }

    #[test]
    fn a_file_that_gives_no_records_is_refused() {
        for (text, expected) in
            [("a,b\n", "no records"), ("{\"a\":1}\n{\"a\":\n", "in, line 2: expected one")]
        {
            assert!(bodies(text).unwrap_err().to_string().contains(expected), "{text}");
        }
    }
}
