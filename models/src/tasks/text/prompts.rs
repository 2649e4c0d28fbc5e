//! The text that a model wants before each input.

use std::collections::BTreeMap;

use jitney_config::TextConfig;
use jitney_protocol::text::Prompt;

use super::{
    choice::NoText,
    files::{SENTENCE_CONFIG, Steps},
};

pub(super) struct Prompts {
    by_name: BTreeMap<String, String>,
    pub default: String,
    /// Whether a setting gave the default.
    is_set: bool,
}

impl Prompts {
    pub fn new(steps: &Steps, config: &TextConfig) -> Result<Self, NoText> {
        let listed = steps.sentence["prompts"].as_object().into_iter().flatten();
        let by_name =
            listed.map(|(name, text)| (name.clone(), text.as_str().unwrap_or_default().into())).collect();
        let is_set = config.default_prompt.is_some() || config.default_prompt_name.is_some();
        let mut prompts = Self { by_name, default: String::new(), is_set };
        let default = match (&config.default_prompt, &config.default_prompt_name) {
            (Some(_), Some(_)) => {
                return Err(NoText::Broken(
                    "set only one of `default_prompt` and `default_prompt_name`".into(),
                ));
            }
            (Some(prompt), None) => prompt,
            (None, Some(name)) => prompts
                .named(name)
                .map_err(|problem| NoText::Broken(format!("`default_prompt_name`: {problem}")))?,
            (None, None) => prompts.own_default(steps)?,
        };
        prompts.default = default.into();
        Ok(prompts)
    }

    fn own_default(&self, steps: &Steps) -> Result<&str, NoText> {
        // `sentence-transformers` gives every model these two prompts, empty unless its files say otherwise.
        let is_empty =
            |name: &&str| ["query", "document"].contains(name) && !self.by_name.contains_key(*name);
        let name = steps.sentence["default_prompt_name"].as_str().filter(|name| !is_empty(name));
        name.map_or(Ok(""), |name| self.named(name))
            .map_err(|problem| NoText::unreadable(SENTENCE_CONFIG, problem))
    }

    pub fn choose(&self, prompt: Option<&Prompt>) -> Result<&str, String> {
        match prompt {
            None => Ok(&self.default),
            Some(Prompt::Name(name)) => {
                self.named(name).map_err(|problem| format!("`prompt_name`: {problem}"))
            }
            Some(Prompt::InputType(kind)) => {
                self.for_type(kind).map_err(|problem| format!("`input_type`: {problem}"))
            }
            Some(Prompt::Purpose(kind)) => {
                // `encode_query` and `encode_document` use no prompt in place of a missing one, and `encode` the default.
                let otherwise = if kind.starts_with("search_") && !self.is_set { "" } else { &self.default };
                let own = self.by_name.iter().find(|(name, _)| name.eq_ignore_ascii_case(kind));
                Ok(own.map_or_else(|| self.for_type(kind).unwrap_or(otherwise), |(_, prompt)| prompt))
            }
        }
    }

    fn for_type(&self, kind: &str) -> Result<&str, String> {
        let names: &[&str] = match kind {
            "search_query" => &["query"],
            "search_document" | "document" | "passage" => &["document", "passage", "corpus"],
            _ => &[],
        };
        match [kind].iter().chain(names).find_map(|name| self.by_name.get(*name)) {
            Some(prompt) => Ok(prompt),
            // A model whose only prompt is for queries takes documents as they are.
            None if names.contains(&"document") && self.by_name.keys().eq(["query"]) => Ok(""),
            None => self.named(kind),
        }
    }

    fn named(&self, name: &str) -> Result<&str, String> {
        self.by_name.get(name).map(String::as_str).ok_or_else(|| match self.by_name.len() {
            0 => "the model's files define no prompts; leave this out, and put any prefix in the text".into(),
            _ => format!(
                "the model has no prompt `{name:.100}`; it has {:?}",
                Vec::from_iter(self.by_name.keys())
            ),
        })
    }
}
