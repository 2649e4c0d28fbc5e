//! A cursor over JSON text. Callers say what they expect next, so nothing is parsed twice or kept.

use std::{borrow::Cow, fmt::Display};

use crate::{
    error::{Error, Result, invalid},
    lookalike,
};

/// Most arrays and objects within each other. It also bounds recursion.
const MAX_NESTING: usize = 64;

#[derive(Debug, Clone)]
pub(crate) struct Reader<'a> {
    text: &'a [u8],
    rest: &'a [u8],
    depth: usize,
}

impl<'a> Reader<'a> {
    pub fn new(text: &'a [u8]) -> Self {
        // Windows editors put a byte-order mark in the files that people send with `curl -d @file`.
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
        Self { text, rest: text, depth: 0 }
    }

    /// The text from the next token on.
    #[inline]
    pub fn rest(&mut self) -> &'a [u8] {
        while let [b' ' | b'\n' | b'\r' | b'\t', rest @ ..] = self.rest {
            self.rest = rest;
        }
        self.rest
    }

    #[inline]
    pub fn peek(&mut self) -> Option<u8> {
        self.rest().first().copied()
    }

    #[inline]
    pub(super) fn advance(&mut self, bytes: usize) {
        self.rest = &self.rest[bytes..];
    }

    /// Takes `token` if it comes next.
    #[inline]
    pub fn eat<const N: usize>(&mut self, token: &[u8; N]) -> bool {
        self.rest().strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    /// Calls `field` with each key. It must read that key's value.
    pub fn object(&mut self, mut field: impl FnMut(&mut Self, &str) -> Result<()>) -> Result<()> {
        self.sequence((b"{", b"}"), ("an object", "`,` or `}`"), |reader| {
            if reader.peek() != Some(b'"') {
                return Err(reader.malformed("a key in double quotes"));
            }
            let key = reader.string()?;
            if !reader.eat(b":") {
                return Err(reader.malformed("`:`"));
            }
            field(reader, &key)
        })
    }

    /// As [`object`](Self::object), but a field that is `null` counts as absent.
    pub fn fields(&mut self, mut field: impl FnMut(&mut Self, &str) -> Result<()>) -> Result<()> {
        self.object(|reader, key| if reader.eat(b"null") { Ok(()) } else { field(reader, key) })
    }

    /// Calls `item` at each element. It must read that element.
    #[inline]
    pub fn array(&mut self, item: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        self.sequence((b"[", b"]"), ("an array", "`,` or `]`"), item)
    }

    #[inline]
    fn sequence(
        &mut self,
        (open, close): (&[u8; 1], &[u8; 1]),
        (kind, separators): (&str, &str),
        mut item: impl FnMut(&mut Self) -> Result<()>,
    ) -> Result<()> {
        if !self.eat(open) {
            return Err(self.unexpected(kind));
        }
        self.depth += 1;
        if self.depth > MAX_NESTING {
            return Err(invalid(format_args!("the JSON is nested more than {MAX_NESTING} levels deep")));
        }
        if !self.eat(close) {
            loop {
                item(self)?;
                if !self.eat(b",") {
                    break;
                }
            }
            if !self.eat(close) {
                return Err(self.malformed(separators));
            }
        }
        self.depth -= 1;
        Ok(())
    }

    pub fn string(&mut self) -> Result<Cow<'a, str>> {
        let text @ [b'"', ..] = self.rest() else { return Err(self.unexpected("a string")) };
        let (mut end, mut plain) = (1, true);
        loop {
            match text.get(end) {
                Some(b'"') => break,
                Some(b'\\' | ..b' ') => (end, plain) = (end + 1 + usize::from(text[end] == b'\\'), false),
                Some(_) => end += 1,
                None => return Err(self.malformed("a string that is closed with `\"`")),
            }
        }
        let string = match plain {
            true => str::from_utf8(&text[1..end]).ok().map(Cow::Borrowed),
            false => serde_json::from_slice(&text[..=end]).ok().map(Cow::Owned),
        };
        let string = string.ok_or_else(|| self.malformed("a string in UTF-8 with valid escapes"))?;
        self.advance(end + 1);
        Ok(string)
    }

    pub fn boolean(&mut self) -> Result<bool> {
        let value = self.eat(b"true");
        if value || self.eat(b"false") { Ok(value) } else { Err(self.unexpected("true or false")) }
    }

    /// Checks the next value and passes over it.
    pub fn skip(&mut self) -> Result<()> {
        match self.peek() {
            Some(b'{') => self.object(|reader, _| reader.skip()),
            Some(b'[') => self.array(Self::skip),
            Some(b'"') => self.string().map(drop),
            Some(b'-' | b'0'..=b'9' | b'N' | b'I') => self.float32().map(drop),
            _ if self.eat(b"null") || self.eat(b"true") || self.eat(b"false") => Ok(()),
            _ => Err(self.malformed("a value")),
        }
    }

    pub fn end(&mut self) -> Result<()> {
        if self.peek().is_some() { Err(self.malformed("nothing more")) } else { Ok(()) }
    }

    /// The next value is not of the `expected` kind, or is no value at all.
    #[cold]
    pub fn unexpected(&mut self, expected: impl Display) -> Error {
        let starts_a_value = matches!(self.peek(), Some(b'{' | b'[' | b'"' | b'-' | b'0'..=b'9'))
            || ["null", "true", "false", "NaN", "Infinity"]
                .iter()
                .any(|word| self.rest.starts_with(word.as_bytes()));
        if starts_a_value { invalid(self.describe(expected)) } else { self.malformed(expected) }
    }

    #[cold]
    pub(super) fn malformed(&mut self, expected: impl Display) -> Error {
        invalid(format_args!("malformed JSON: {}", self.describe(expected)))
    }

    fn describe(&mut self, expected: impl Display) -> String {
        let rest = self.rest();
        let before = &self.text[..self.text.len() - rest.len()];
        let line = 1 + before.iter().filter(|&&byte| byte == b'\n').count();
        let column = 1 + before.iter().rev().take_while(|&&byte| byte != b'\n').count();
        let token = rest.iter().skip(1).take(39).take_while(|byte| !b",:[]{}\r\n".contains(byte)).count();
        let found = match rest {
            [] => "the end of the text".to_owned(),
            [b'[', ..] => "an array".to_owned(),
            [b'{', ..] => "an object".to_owned(),
            _ => format!("`{}`", String::from_utf8_lossy(&rest[..=token]).trim_end()),
        };
        // A string that is closed with a curly quote runs on to the next straight one, so the mistake is before here.
        let string_before = before.strip_suffix(b"\"").and_then(|it| it.rsplit(|&byte| byte == b'"').next());
        let string_before = string_before.map_or(&[][..], |it| &it[it.len().saturating_sub(80)..]);
        let note = lookalike::note([&rest[..rest.len().min(token + 1)], string_before].concat());
        format!("expected {expected}, but found {found} at line {line}, column {column}{note}")
    }
}
