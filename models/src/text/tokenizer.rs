//! A model's tokenizer, with the length under Jitney's control.

use jitney_protocol::text::Side;
use tokenizers::{Encoding, PostProcessor, TruncationDirection};

use super::{
    Obstacle,
    recipe::{Recipe, TOKENIZER, broken},
};

/// Where a text is cut, the tokens just before may differ from the whole text's. Few words have as many as this.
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

/// A text before it is cut to fit and gets its special tokens.
#[derive(Debug, Clone)]
pub(super) struct Draft {
    /// At most the maximum length.
    encoding: Encoding,
    /// The tokens that were read.
    pub length: usize,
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

    /// Tokenises only as much of the text as the limit could keep, or as shows it to be longer than a `rival`.
    pub fn read(&self, text: &str, limit: Limit, rival: usize) -> Result<Draft, String> {
        let (enough, most_bytes) =
            (limit.max_length.max(rival).saturating_add(UNSURE_TOKENS), limit.most_bytes());
        let mut bytes = most_bytes.min(enough.saturating_mul(USUAL_BYTES_PER_TOKEN));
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
            let (length, is_whole) = (encoding.len(), part.len() == text.len());
            if is_whole || length >= enough || bytes == most_bytes {
                let draft = Draft { encoding: limit.cut(encoding, limit.max_length), length };
                return (is_whole || limit.truncation.is_some())
                    .then_some(draft)
                    .ok_or_else(|| limit.refusal());
            }
            bytes = most_bytes.min(4 * bytes);
        }
    }

    /// Cuts a text, or the longer of a pair, down to the limit, and adds the special tokens.
    pub fn finish(&self, first: Draft, second: Option<Draft>, limit: Limit) -> Result<Tokens, String> {
        let room = limit.max_length - self.special_tokens(second.is_some());
        let other = second.as_ref().map_or(0, |second| second.length);
        if limit.truncation.is_none() && first.length + other > room {
            return Err(limit.refusal());
        }
        // As in `transformers`: each may have half, the longer gets the odd token, and what one leaves is the other's.
        let half = if first.length > other { room.div_ceil(2) } else { room / 2 };
        let kept = first.length.min(half.max(room.saturating_sub(other)));
        let (first, second) =
            (limit.cut(first.encoding, kept), second.map(|it| limit.cut(it.encoding, room - kept)));
        let whole = self.inner.post_process(first, second, true);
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
    fn direction(self) -> TruncationDirection {
        if self.truncation == Some(Side::Left) {
            TruncationDirection::Left
        } else {
            TruncationDirection::Right
        }
    }

    fn cut(self, mut encoding: Encoding, length: usize) -> Encoding {
        encoding.truncate(length, 0, self.direction());
        // What was cut off would be kept and processed too, in every pairing.
        encoding.take_overflowing();
        encoding
    }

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
