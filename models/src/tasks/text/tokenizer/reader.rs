//! Tokenises no more of a long text than decides the tokens that are kept.
//!
//! The library takes seconds and hundreds of MiB for 10 MB, of which a model sees a few KB. So a text is read in
//! pieces that grow, from the end that is kept, and the time is linear in what had to be read.

use jitney_protocol::text::Side;
use tokenizers::{Encoding, Tokenizer};

/// Tokens next to a cut may differ from the whole text's, so this many more are read than are needed.
const MARGIN: usize = 128;
/// Ordinary text has four or five bytes to a token.
const USUAL_BYTES_PER_TOKEN: usize = 6;
/// The tokenizer takes about 100 bytes of memory for each that it reads at once, so pieces stop growing here.
const LONGEST_PIECE: usize = 1 << 20;
/// Pieces that follow each other grow to this size.
const USUAL_PIECE: usize = 64 << 10;
/// What is kept of a stretch whose length makes no difference.
const FILLER_KEPT: usize = 2 << 10;
/// The characters that every tokenizer takes to be white space.
const SPACES: [char; 4] = [' ', '\n', '\t', '\r'];

pub(super) struct Reader {
    pub tokenizer: Tokenizer,
    /// Whether white space only separates words. If so, pieces that are cut there can be read one after another.
    /// If not, each piece starts again from the kept end.
    has_separate_words: bool,
}

/// The part of a text that is read next, and the rest.
struct Piece<'a> {
    text: &'a str,
    rest: &'a str,
    cuts_a_word: bool,
}

impl Reader {
    pub fn new(tokenizer: Tokenizer) -> Self {
        let ids = |text: &str| tokenizer.encode_fast(text, false).ok().map(|it| it.get_ids().to_vec());
        let is_separate = |space: char| {
            let pieces = [format!("a{space}"), format!("{space}{space}"), format!("{space}b")];
            let apart: Option<Vec<_>> = pieces.iter().map(|piece| ids(piece)).collect();
            [ids(&pieces.concat()), apart.map(|ids| ids.concat())]
                .iter()
                .all(|it| it.is_some() && *it == ids("a b"))
        };
        let has_phrases =
            tokenizer.get_added_vocabulary().get_vocab().keys().any(|token| token.contains(SPACES));
        Self { has_separate_words: SPACES.into_iter().all(is_separate) && !has_phrases, tokenizer }
    }

    /// The tokens of the whole `text`, or more than `needed` of them from the end that is not cut.
    pub fn read(&self, mut text: &str, needed: usize, cut: Side) -> Result<Vec<u32>, String> {
        let enough = needed.saturating_add(MARGIN);
        let (mut settled, mut bytes) =
            (Vec::new(), enough.saturating_mul(USUAL_BYTES_PER_TOKEN).min(USUAL_PIECE));
        loop {
            let piece = Piece::of(text, bytes, cut, self.has_separate_words);
            let (all_ids, sure) = self.encode(&piece, cut)?;
            let ids = &all_ids[..sure];
            let is_done = piece.rest.is_empty() || settled.len() + ids.len() >= enough;
            if is_done || (self.has_separate_words && !piece.cuts_a_word) {
                settled.extend(ids);
                (text, bytes) = (piece.rest, (4 * bytes).min(USUAL_PIECE));
            } else if let Some(shorter) = self.without_filler(text, &piece, &all_ids, cut) {
                text = shorter;
            } else if bytes < LONGEST_PIECE {
                bytes = (4 * bytes).min(LONGEST_PIECE);
            } else {
                return Err(format!(
                    "its tokens depend on more than {} MiB that cannot be read in pieces, such as one huge word; shorten it",
                    LONGEST_PIECE >> 20
                ));
            }
            if is_done {
                return Ok(from_kept_end(settled, cut));
            }
        }
    }

    /// Reads the whole `text` at once, so that the offsets count from its start.
    pub fn read_with_offsets(&self, text: &str) -> Result<Encoding, String> {
        if text.len() > LONGEST_PIECE {
            return Err(format!("it is longer than {} MiB; send it in pieces", LONGEST_PIECE >> 20));
        }
        self.tokenizer.encode(text, false).map_err(|error| format!("the tokenizer failed on it: {error}"))
    }

    /// The piece's tokens from the kept end on, and how many of them come before a word that was cut.
    fn encode(&self, piece: &Piece<'_>, cut: Side) -> Result<(Vec<u32>, usize), String> {
        // Only the slower call tells which word each token is of.
        let encoding = match piece.cuts_a_word {
            true => self.tokenizer.encode(piece.text, false),
            false => self.tokenizer.encode_fast(piece.text, false),
        };
        let encoding = encoding.map_err(|error| format!("the tokenizer failed on it: {error}"))?;
        let mut sure = encoding.len();
        if piece.cuts_a_word {
            let words = from_kept_end(encoding.get_word_ids().to_vec(), cut);
            sure = words.iter().take_while(|&word| Some(word) != words.last()).count();
        }
        Ok((from_kept_end(encoding.get_ids().to_vec(), cut), sure))
    }

    /// Drops most of a piece whose last part alone gives the same `ids`, as a huge unknown word or a run of ignored
    /// characters does.
    fn without_filler<'a>(
        &self,
        text: &'a str,
        piece: &Piece<'_>,
        ids: &[u32],
        cut: Side,
    ) -> Option<&'a str> {
        let dropped = piece
            .text
            .len()
            .checked_sub(FILLER_KEPT)
            .filter(|&it| self.has_separate_words && it > FILLER_KEPT)?;
        let (last_part, shorter) = match cut {
            Side::Right => {
                let start = text.floor_char_boundary(dropped);
                (&piece.text[start..], &text[start..])
            }
            Side::Left => {
                let end = text.ceil_char_boundary(text.len() - dropped);
                (&text[piece.rest.len()..end], &text[..end])
            }
        };
        let (same, _) = self.encode(&Piece { text: last_part, rest: "", cuts_a_word: false }, cut).ok()?;
        (ids.len() <= 2 && same == ids).then_some(shorter)
    }
}

impl<'a> Piece<'a> {
    /// About `bytes` of the `text`, and up to twice that to end at white space.
    fn of(text: &'a str, bytes: usize, cut: Side, has_separate_words: bool) -> Self {
        if text.len() <= 2 * bytes {
            return Self { text, rest: "", cuts_a_word: false };
        }
        let (near, far) = match cut {
            Side::Right => (bytes, 2 * bytes),
            Side::Left => (text.len() - bytes, text.len() - 2 * bytes),
        };
        let (near, far) = (text.floor_char_boundary(near), text.floor_char_boundary(far));
        let space =
            match cut {
                Side::Right => text[near..far].find(SPACES).map(|at| near + at),
                // Where spaces are tokens, a run of them is merged from its start, so the piece must hold all of it.
                Side::Left => (text[far..near].rfind(SPACES))
                    .map(|at| {
                        if has_separate_words { at } else { text[far..][..at].trim_end_matches(SPACES).len() }
                    })
                    .filter(|&at| at > 0)
                    .map(|at| far + at),
            };
        let (head, tail) = text.split_at(space.unwrap_or(near));
        let (text, rest) = if cut == Side::Right { (head, tail) } else { (tail, head) };
        Self { text, rest, cuts_a_word: space.is_none() }
    }
}

/// Reverses the `items` if the end is what is kept. Doing so twice restores them.
fn from_kept_end<T>(mut items: Vec<T>, cut: Side) -> Vec<T> {
    if cut == Side::Left {
        items.reverse();
    }
    items
}
