//! A model's tokenizer, with the length under Jitney's control.

mod configure;
mod reader;
mod template;

use jitney_protocol::text::{Side, tokens::Token};
use reader::Reader;
use template::Template;
pub(super) use template::Tokens;
use tokenizers::TruncationDirection;

use super::{
    choice::NoText,
    files::{Files, TOKENIZER},
};

pub(super) struct Tokenizer {
    reader: Reader,
    template: Template,
    pub vocabulary_size: u32,
    /// The end that a long text loses, unless its request says otherwise.
    pub side: Side,
    pub pad_id: Option<u32>,
    /// What `tokenizer.json` stores. `transformers` applies neither, so Jitney does not.
    pub stored_max_length: Option<usize>,
    pub stores_padding: bool,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Limit {
    pub max_length: usize,
    pub side: Side,
    /// If there is one, a longer text is refused with this advice, and not cut.
    pub refusal: Option<&'static str>,
}

impl Tokenizer {
    pub fn new(files: &Files) -> Result<Self, NoText> {
        let mut inner = configure::load(files)?;
        let (padding, truncation) = (inner.get_padding().cloned(), inner.get_truncation().cloned());
        inner
            .with_padding(None)
            .with_truncation(None)
            .map_err(|error| NoText::unreadable(TOKENIZER, error))?;

        let config = &files.tokenizer_config;
        let pad_id = configure::token_text(&config["pad_token"]).and_then(|text| inner.token_to_id(text));
        let cuts_left = match config["truncation_side"].as_str() {
            Some(side) => side == "left",
            None => truncation.as_ref().is_some_and(|it| it.direction == TruncationDirection::Left),
        };
        Ok(Self {
            vocabulary_size: inner.get_vocab(true).into_values().max().map_or(0, |id| id.saturating_add(1)),
            side: if cuts_left { Side::Left } else { Side::Right },
            pad_id: pad_id.or(padding.as_ref().map(|padding| padding.pad_id)),
            stored_max_length: truncation.map(|truncation| truncation.max_length),
            stores_padding: padding.is_some(),
            template: Template::new(&inner, files)?,
            reader: Reader::new(inner),
        })
    }

    /// How many special tokens frame one text, or two.
    pub fn special_tokens(&self, texts: usize) -> usize {
        self.template.added(texts)
    }

    /// A text of this many tokens, for a trial run. It has its frame, since BART's classifier looks for the end token.
    pub fn sample(&self, length: usize) -> Tokens {
        let mut ids = self.template.apply(&[&vec![0; length.saturating_sub(self.special_tokens(1))]]).ids;
        ids.truncate(length);
        Tokens { ids, types: Vec::new() }
    }

    /// All of a text's tokens, without the frame.
    pub fn read_whole(&self, text: &str) -> Result<Vec<u32>, String> {
        self.reader.read(text, usize::MAX, Side::Right)
    }

    /// How many tokens come before a text that follows this prompt, as `sentence-transformers` counts them.
    pub fn prompt_length(&self, prompt: &str) -> Result<usize, String> {
        Ok(self.special_tokens(1) + self.read_whole(prompt)?.len() - self.template.after.len().min(1))
    }

    pub fn single(&self, text: &str, limit: Limit) -> Result<Tokens, String> {
        self.frame(&self.reader.read(text, limit.max_length, limit.side)?, limit)
    }

    /// Joins a query and a text within the limit, truncating the longer one first. Pass `query` untruncated: if the
    /// room is an odd number of tokens, the spare token goes to whichever was longer. The text is first cut to the
    /// `most` tokens that the request wants of it.
    pub fn pair(&self, query: &[u32], text: &str, most: usize, limit: Limit) -> Result<Tokens, String> {
        let text = self.reader.read(text, limit.max_length.max(query.len()), limit.side)?;
        let text = Limit { refusal: None, ..limit }.cut(&text, most)?;
        let room = limit.max_length - self.special_tokens(2);
        let half = if query.len() > text.len() { room.div_ceil(2) } else { room / 2 };
        let query = limit.cut(query, half.max(room.saturating_sub(text.len())))?;
        Ok(self.template.apply(&[query, limit.cut(text, room - query.len())?]))
    }

    /// Takes a caller's own ids. Unless `is_trusted`, they must be framed as this tokenizer would frame them,
    /// since another tokenizer's ids give a wrong vector and no error.
    pub fn accept(&self, ids: &[u32], is_trusted: Option<bool>, limit: Limit) -> Result<Tokens, String> {
        const ADVICE: &str =
            "send text (LangChain's OpenAIEmbeddings needs `check_embedding_ctx_length=False`)";
        let (inside, size) = (self.template.strip(ids), self.vocabulary_size);
        if is_trusted == Some(false) {
            return Err(format!("`token_ids` is false; {ADVICE}"));
        } else if inside.is_none() && is_trusted.is_none() {
            return Err(format!(
                "these token ids are not framed by the model's own special tokens, so they may be another \
                 tokenizer's; {ADVICE}, or set `token_ids` to true if they are the model's own"
            ));
        } else if let Some(at) = ids.iter().position(|&id| id >= size) {
            return Err(format!(
                "token {at} has the id {}, but the model's ids are below {size}; {ADVICE}",
                ids[at]
            ));
        }
        match inside {
            Some(inside) => self.frame(inside, limit),
            None => Ok(Tokens { ids: limit.cut(ids, limit.max_length)?.into(), types: Vec::new() }),
        }
    }

    /// All of a text's tokens, each with the part of the text that it stands for.
    pub fn describe(&self, text: &str, is_framed: bool) -> Result<Vec<Token>, String> {
        let encoding = self.reader.read_with_offsets(text)?;
        let own = encoding.get_ids().iter().zip(encoding.get_offsets()).map(|(&id, &(start, stop))| {
            let text = String::from_utf8_lossy(text.as_bytes().get(start..stop).unwrap_or_default()).into();
            Token { id, text, special: false, start: Some(start), stop: Some(stop) }
        });
        let added = |ids: &[u32]| {
            let text = |id| self.reader.tokenizer.id_to_token(id).unwrap_or_default();
            let token = |&id: &u32| Token { id, text: text(id), special: true, start: None, stop: None };
            Vec::from_iter(ids.iter().filter(|_| is_framed).map(token))
        };
        Ok(added(&self.template.before).into_iter().chain(own).chain(added(&self.template.after)).collect())
    }

    pub fn text_of(&self, ids: &[u32], skips_special_tokens: bool) -> Result<String, String> {
        // The library would leave such a token out.
        if let Some(id) = ids.iter().find(|&&id| id >= self.vocabulary_size) {
            return Err(format!(
                "it has the id {id}, but the model's ids are below {}",
                self.vocabulary_size
            ));
        }
        let text = self.reader.tokenizer.decode(ids, skips_special_tokens);
        text.map_err(|error| format!("the tokenizer failed on it: {error}"))
    }

    fn frame(&self, text: &[u32], limit: Limit) -> Result<Tokens, String> {
        Ok(self.template.apply(&[limit.cut(text, limit.max_length - self.special_tokens(1))?]))
    }
}

impl Limit {
    fn cut(self, ids: &[u32], length: usize) -> Result<&[u32], String> {
        match (self.refusal, self.side) {
            _ if ids.len() <= length => Ok(ids),
            (Some(advice), _) => {
                Err(format!("it is longer than the `max_length` of {} tokens; {advice}", self.max_length))
            }
            (None, Side::Right) => Ok(&ids[..length]),
            (None, Side::Left) => Ok(&ids[ids.len() - length..]),
        }
    }
}
