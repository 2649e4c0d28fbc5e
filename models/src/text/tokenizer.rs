//! A model's tokenizer, with the length under Jitney's control.

use jitney_protocol::text::Side;
use tokenizers::{Encoding, PostProcessor, TruncationDirection, TruncationParams, truncate_encodings};

use super::{
    Obstacle,
    recipe::{Recipe, TOKENIZER, broken},
};

/// Where a text is cut, the tokens just before may differ from the whole text's. No word has more than this many.
const UNSURE_TOKENS: usize = 128;
/// Ordinary text has four or five bytes to a token.
const USUAL_BYTES_PER_TOKEN: usize = 6;
/// What lies beyond this many bytes for each token of the maximum length is never read.
const MOST_BYTES_PER_TOKEN: usize = 256;

pub(super) struct Tokenizer {
    inner: tokenizers::Tokenizer,
    lowercases: bool,
    vocabulary_size: u32,
    pub side: Side,
    pub pad_id: u32,
    pub stored_max_length: Option<usize>,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Tokens {
    pub ids: Vec<u32>,
    /// Those that are left out are 0.
    pub types: Vec<u32>,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Limit {
    pub max_length: usize,
    /// `None` to refuse what is longer.
    pub truncation: Option<Side>,
}

impl Tokenizer {
    pub fn new(recipe: &Recipe) -> Result<Self, Obstacle> {
        let failed = |error| broken(TOKENIZER, error);
        let mut inner = tokenizers::Tokenizer::from_bytes(&recipe.tokenizer).map_err(failed)?;
        let pad_id = inner.get_padding().map_or(0, |padding| padding.pad_id);
        let stored_max_length = inner.get_truncation().map(|truncation| truncation.max_length);
        inner.with_padding(None).with_truncation(None).map_err(failed)?;
        Ok(Self {
            vocabulary_size: inner.get_vocab(true).into_values().max().map_or(0, |id| id.saturating_add(1)),
            inner,
            lowercases: recipe.lowercases(),
            side: if recipe.truncates_left() { Side::Left } else { Side::Right },
            pad_id,
            stored_max_length,
        })
    }

    /// How many it adds to a text, or to a pair of them.
    pub fn special_tokens(&self, is_pair: bool) -> usize {
        self.inner.get_post_processor().map_or(0, |processor| processor.added_tokens(is_pair))
    }

    /// Tokenises only as much of the text as the limit could keep. There are no special tokens yet.
    pub fn read(&self, text: &str, limit: Limit) -> Result<Encoding, String> {
        let (enough, most_bytes) = (limit.max_length + UNSURE_TOKENS, limit.most_bytes());
        let mut bytes = most_bytes.min(enough * USUAL_BYTES_PER_TOKEN);
        loop {
            let part = match limit.truncation {
                Some(Side::Left) => &text[text.ceil_char_boundary(text.len().saturating_sub(bytes))..],
                Some(Side::Right) | None => &text[..text.floor_char_boundary(bytes)],
            };
            let encoding = match self.lowercases {
                true => self.inner.encode_fast(part.to_lowercase(), false),
                false => self.inner.encode_fast(part, false),
            };
            let encoding = encoding.map_err(|error| format!("the tokenizer failed on it: {error}"))?;
            if part.len() == text.len() || encoding.len() >= enough {
                return Ok(encoding);
            } else if bytes == most_bytes {
                return limit.truncation.map(|_| encoding).ok_or_else(|| limit.refusal());
            }
            bytes = most_bytes.min(4 * bytes);
        }
    }

    /// Cuts a text, or the longer of a pair, down to the limit, and adds the special tokens.
    pub fn finish(&self, first: Encoding, second: Option<Encoding>, limit: Limit) -> Result<Tokens, String> {
        let room = limit.max_length - self.special_tokens(second.is_some());
        let direction = match limit.truncation {
            None if first.len() + second.as_ref().map_or(0, Encoding::len) > room => {
                return Err(limit.refusal());
            }
            Some(Side::Left) => TruncationDirection::Left,
            Some(Side::Right) | None => TruncationDirection::Right,
        };
        let parameters = TruncationParams { max_length: room, direction, ..TruncationParams::default() };
        let whole = truncate_encodings(first, second, &parameters).and_then(|(mut first, mut second)| {
            // What was cut off would be processed too, in every pairing.
            second.iter_mut().chain([&mut first]).for_each(|it| drop(it.take_overflowing()));
            self.inner.post_process(first, second, true)
        });
        let whole = whole.map_err(|error| format!("the tokenizer failed on it: {error}"))?;
        Ok(Tokens { ids: whole.get_ids().into(), types: whole.get_type_ids().into() })
    }

    /// Takes a caller's own ids as they are. If they are cut, a special token at that end stays.
    pub fn accept(&self, ids: &[u32], limit: Limit) -> Result<Tokens, String> {
        let size = self.vocabulary_size;
        if let Some(at) = ids.iter().position(|&id| id >= size) {
            return Err(format!(
                "token {at} has the id {}, but the model's ids are below {size}; send text, or ids from the model's \
                 own tokenizer (LangChain needs `check_embedding_ctx_length=False`)",
                ids[at]
            ));
        }
        let is_special = |id: u32| {
            self.inner
                .id_to_token(id)
                .is_some_and(|it| self.inner.get_added_vocabulary().is_special_token(&it))
        };
        let (length, end) = (limit.max_length, ids.len());
        let ids = match limit.truncation {
            _ if end <= length => ids.into(),
            None => return Err(limit.refusal()),
            Some(Side::Right) => {
                let kept = usize::from(is_special(ids[end - 1]));
                [&ids[..length - kept], &ids[end - kept..]].concat()
            }
            Some(Side::Left) => {
                let kept = usize::from(is_special(ids[0]));
                [&ids[..kept], &ids[end - (length - kept)..]].concat()
            }
        };
        Ok(Tokens { ids, types: Vec::new() })
    }
}

impl Limit {
    /// Of one text, the most that is read.
    pub fn most_bytes(self) -> usize {
        self.max_length * MOST_BYTES_PER_TOKEN
    }

    fn refusal(self) -> String {
        format!(
            "it is longer than the `max_length` of {} tokens; shorten it, or turn on `truncate`",
            self.max_length
        )
    }
}
