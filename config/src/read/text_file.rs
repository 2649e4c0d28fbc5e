//! A text file that the user wrote, with line numbers for errors.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use jitney_protocol::pb;
use prost::Name;

use crate::value::{ConfigError, Origin};

const MAX_BYTES: u64 = 16 << 20;

pub(crate) struct TextFile {
    path: PathBuf,
    text: String,
}

impl TextFile {
    pub fn read(path: &Path) -> Result<Self, ConfigError> {
        let (mut bytes, origin) = (Vec::new(), Origin::File(path.into()));
        let read = File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes));
        if read.map_err(|error| origin.error(error))? as u64 > MAX_BYTES {
            return Err(
                origin.error(format_args!("it is larger than {} MiB; check the path", MAX_BYTES >> 20))
            );
        }
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
        let file = Self { path: path.into(), text: text.replace("\r\n", "\n").replace('\r', "\n") };
        match file.text.find(char::REPLACEMENT_CHARACTER).filter(|_| is_malformed) {
            Some(at) => {
                Err(Origin::in_text(path, &file.text, at)
                    .error("this is not UTF-8 text; save the file as UTF-8"))
            }
            None => Ok(file),
        }
    }

    /// Every line, trimmed. Blank lines are included.
    pub fn lines(&self) -> impl Iterator<Item = (Origin, &str)> {
        (1..).zip(self.text.lines()).map(|(line, text)| (Origin::Line(self.path.clone(), line), text.trim()))
    }

    pub fn text_proto<M: Name + Default>(&self) -> Result<M, ConfigError> {
        pb::from_text(&self.text)
            .map_err(|(line, problem)| Origin::Line(self.path.clone(), line).error(problem))
    }

    /// The first line that has this word outside a comment. A parsed text proto keeps no positions.
    pub fn origin_of(&self, word: &str) -> Origin {
        let has_word = |line: &str| {
            let code = line.split('#').next().unwrap_or_default();
            code.contains(&format!("\"{word}\""))
                || code.split(|c: char| !c.is_alphanumeric() && c != '_').any(|it| it == word)
        };
        self.lines()
            .find(|(_, line)| has_word(line))
            .map_or(Origin::File(self.path.clone()), |(origin, _)| origin)
    }
}
