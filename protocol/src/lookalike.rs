//! Names the characters that word processors and web pages put in place of ASCII, and that an editor shows no differently.

/// A clause for the end of an error, about the first such character in `text`. Empty if there is none.
pub fn note(text: impl AsRef<[u8]>) -> String {
    let clause = |character: char| {
        let (name, remedy) = describe(character)?;
        Some(format!("; there is {name} (U+{:04X}), so {remedy}", u32::from(character)))
    };
    String::from_utf8_lossy(text.as_ref()).chars().find_map(clause).unwrap_or_default()
}

/// As [`note`], for the line on which a parse stopped at `offset`. What follows a `#` after that is a comment.
pub fn note_on_line(text: &[u8], offset: usize) -> String {
    let (before, after) = text.split_at(offset.min(text.len()));
    let before = before.rsplit(|&byte| byte == b'\n').next().unwrap_or_default();
    let after = after.split(|byte| b"\n#".contains(byte)).next().unwrap_or_default();
    note([after, before].concat())
}

fn describe(character: char) -> Option<(&'static str, &'static str)> {
    const SPACE: &str = "type a plain space in its place";
    Some(match character {
        '\u{201c}'..='\u{201f}' | '\u{ab}' | '\u{bb}' | '\u{2033}' => {
            ("a curly quote", "type `\"` in its place")
        }
        '\u{2018}'..='\u{201b}' | '\u{b4}' | '\u{2032}' => {
            ("a curly quote", "type a straight one in its place")
        }
        '\u{a0}' | '\u{2007}' | '\u{202f}' => ("a no-break space", SPACE),
        '\u{2010}'..='\u{2015}' | '\u{2212}' => ("a typographic dash", "type `-` in its place"),
        '\u{2026}' => ("an ellipsis", "type out what it stands for"),
        '\u{feff}' => ("a byte-order mark", "delete it"),
        '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{2069}' => {
            ("an invisible character", "delete it")
        }
        '\u{ff01}'..='\u{ff5e}' => ("a full-width character", "type the ASCII one in its place"),
        _ if character.is_whitespace() && !character.is_ascii() => ("an unusual space", SPACE),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use crate::recorded;

    #[test]
    fn json_that_stops_at_one_names_it() {
        let cases = [
            ("{“inputs”: 1}", Some("U+201C")),
            ("{\"inputs”: 1, \"id\": 2}", Some("U+201D")),
            ("{\n  \"inputs\":\u{a0}[1]\n}", Some("U+00A0")),
            ("{\"id\": \"“quoted”\", oops}", None),
        ];
        for (file, expected) in cases {
            let (_, body) = recorded::split(file).next().unwrap();
            let error = crate::json::Reader::new(body.as_bytes()).skip().unwrap_err().to_string();
            assert_eq!(error.find("U+").map(|at| &error[at..at + 6]), expected, "{error}");
        }
    }
}
