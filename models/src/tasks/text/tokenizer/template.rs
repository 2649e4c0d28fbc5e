//! The special tokens that frame a text, or a pair of texts.

use tokenizers::{Encoding, Token, Tokenizer};

use super::configure::token_text;
use crate::tasks::text::{
    choice::NoText,
    files::{Files, TOKENIZER, TOKENIZER_CONFIG},
};

/// These stand for the two texts. No vocabulary is so large.
const TEXTS: [u32; 2] = [u32::MAX - 1, u32::MAX];
/// OpenAI's ids below this are single characters, such as `"` and `#`, which many texts start or end with.
const PRINTABLE_IDS: u32 = 94;

#[derive(Debug, Default)]
pub(crate) struct Tokens {
    pub ids: Vec<u32>,
    /// Those that are left out are 0.
    pub types: Vec<u32>,
}

pub(crate) struct Template {
    pub before: Vec<u32>,
    pub after: Vec<u32>,
    single: Tokens,
    pair: Tokens,
}

impl Template {
    /// Takes the frame from `tokenizer.json`, and adds a start or end token that only the other files ask for.
    pub fn new(tokenizer: &Tokenizer, files: &Files) -> Result<Self, NoText> {
        let text =
            |at: usize| Encoding::from_tokens(vec![Token::new(TEXTS[at], String::new(), (0, 0))], at as u32);
        let frame = |second| {
            let whole = tokenizer
                .post_process(text(0), second, true)
                .map_err(|error| NoText::unreadable(TOKENIZER, error))?;
            Ok(Tokens { ids: whole.get_ids().into(), types: whole.get_type_ids().into() })
        };
        let (single, pair) = (frame(None)?, frame(Some(text(1)))?);
        let [before, after] = single.ids.split(|&id| id == TEXTS[0]).collect::<Vec<_>>()[..] else {
            return Err(NoText::unsupported(TOKENIZER, "a template that does not hold the text once"));
        };

        let config = &files.tokenizer_config;
        let completed = |stored: &[u32], name: &str| {
            if !stored.is_empty() || config[format!("add_{name}")] != true {
                return Ok(stored.to_vec());
            }
            let id = token_text(&config[name]).and_then(|text| tokenizer.token_to_id(text));
            let problem = || {
                format!("its {TOKENIZER_CONFIG} sets `add_{name}`, but names no `{name}` in the vocabulary")
            };
            id.map(|id| vec![id]).ok_or_else(|| NoText::Refused(problem()))
        };
        let (before, after) = (completed(before, "bos_token")?, completed(after, "eos_token")?);
        if before.len() + 1 + after.len() == single.ids.len() {
            return Ok(Self { before, after, single, pair });
        }
        let [first, second] = TEXTS.map(|text| [&before[..], &[text], &after].concat());
        let types = [vec![0; first.len()], vec![1; second.len()]].concat();
        let pair = Tokens { ids: [&first[..], &second].concat(), types };
        Ok(Self { before, after, single: Tokens { types: vec![0; first.len()], ids: first }, pair })
    }

    /// How many tokens it adds to one text, or to two.
    pub fn added(&self, texts: usize) -> usize {
        self.frame(texts).ids.iter().filter(|id| !TEXTS.contains(id)).count()
    }

    pub fn apply(&self, texts: &[&[u32]]) -> Tokens {
        let (frame, mut tokens) = (self.frame(texts.len()), Tokens::default());
        for (id, &kind) in frame.ids.iter().zip(&frame.types) {
            let text = TEXTS.iter().position(|text| text == id).and_then(|at| texts.get(at).copied());
            tokens.ids.extend(text.unwrap_or(std::slice::from_ref(id)));
            tokens.types.resize(tokens.ids.len(), kind);
        }
        tokens
    }

    /// What is inside the frame. `None` if the `ids` lack it, or if it could be there by chance.
    pub fn strip<'a>(&self, ids: &'a [u32]) -> Option<&'a [u32]> {
        let is_telling =
            self.added(1) > 1 || self.before.iter().chain(&self.after).any(|&id| id >= PRINTABLE_IDS);
        ids.strip_prefix(&self.before[..])?.strip_suffix(&self.after[..]).filter(|_| is_telling)
    }

    fn frame(&self, texts: usize) -> &Tokens {
        if texts == 1 { &self.single } else { &self.pair }
    }
}
