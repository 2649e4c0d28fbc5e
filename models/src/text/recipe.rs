//! What the files of `transformers` and `sentence-transformers` say of how a model is to be used.

use std::fmt;

use jitney_config::Pooling;
use serde_json::Value;

use super::Obstacle;
use crate::model_file::ModelFile;

pub(crate) const TOKENIZER: &str = "tokenizer.json";
const TOKENIZER_CONFIG: &str = "tokenizer_config.json";
const MODEL_CONFIG: &str = "config.json";
const SENTENCE_CONFIG: &str = "sentence_bert_config.json";
const PROMPTS: &str = "config_sentence_transformers.json";
const MODULES: &str = "modules.json";
const POOLING: &str = "1_Pooling/config.json";
pub(crate) const FILES: [&str; 7] =
    [TOKENIZER, TOKENIZER_CONFIG, MODEL_CONFIG, SENTENCE_CONFIG, PROMPTS, MODULES, POOLING];

/// `transformers` writes 10^30 for a length that it does not know.
const LONGEST: u64 = 1 << 20;
/// These number their positions from just past the padding token's id.
const OFFSET_POSITIONS: [&str; 4] = ["roberta", "xlm-roberta", "camembert", "mpnet"];

/// A file that is absent is `null`.
pub(super) struct Recipe {
    pub tokenizer: Vec<u8>,
    tokenizer_config: Value,
    model_config: Value,
    sentence_config: Value,
    prompts: Value,
    modules: Value,
    pooling: Value,
}

/// A choice, and what made it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Chosen<T> {
    pub value: T,
    pub by: Chooser,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Chooser {
    Default,
    Setting,
    /// One of its files, or its inputs.
    Model(&'static str),
}

impl Chooser {
    pub(super) fn chose<T>(self, value: T) -> Chosen<T> {
        Chosen { value, by: self }
    }
}

impl fmt::Display for Chooser {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Default => "the default",
            Self::Setting => "the settings",
            Self::Model(part) => part,
        })
    }
}

impl Recipe {
    pub fn read(file: &ModelFile) -> Result<Self, Obstacle> {
        let read = |name| file.companion(name).map_err(|problem| broken(name, problem));
        let json = |name| match read(name)? {
            // Python writes these two words into some models' configs, among values that do not matter here.
            Some(bytes) if name == MODEL_CONFIG => {
                let text = String::from_utf8_lossy(&bytes).replace("Infinity", "0").replace("NaN", "0");
                serde_json::from_str(&text).map_err(|error| broken(name, error))
            }
            Some(bytes) => serde_json::from_slice(&bytes).map_err(|error| broken(name, error)),
            None => Ok(Value::Null),
        };
        let none =
            || Obstacle::Unsuited(format!("it has no {TOKENIZER} beside it, on disk or in the hub's cache"));
        Ok(Self {
            tokenizer: read(TOKENIZER)?.ok_or_else(none)?,
            tokenizer_config: json(TOKENIZER_CONFIG)?,
            model_config: json(MODEL_CONFIG)?,
            sentence_config: json(SENTENCE_CONFIG)?,
            prompts: json(PROMPTS)?,
            modules: json(MODULES)?,
            pooling: json(POOLING)?,
        })
    }

    /// As `sentence-transformers` finds it.
    pub fn max_length(&self) -> Option<Chosen<usize>> {
        let of_tokenizer = length(&self.tokenizer_config["model_max_length"], TOKENIZER_CONFIG);
        length(&self.sentence_config["max_seq_length"], SENTENCE_CONFIG)
            .or(of_tokenizer.into_iter().chain(self.positions()).min_by_key(|it| it.value))
    }

    pub fn positions(&self) -> Option<Chosen<usize>> {
        let is_offset =
            self.model_config["model_type"].as_str().is_some_and(|it| OFFSET_POSITIONS.contains(&it));
        let all = length(&self.model_config["max_position_embeddings"], MODEL_CONFIG)?;
        Some(all.by.chose(all.value.saturating_sub(if is_offset { 2 } else { 0 })))
    }

    pub fn is_of_a_classifier(&self) -> bool {
        self.model_config["architectures"][0].as_str().is_some_and(|name| name.ends_with("Classification"))
    }

    pub fn lowercases(&self) -> bool {
        self.sentence_config["do_lower_case"] == true
    }

    pub fn truncates_left(&self) -> bool {
        self.tokenizer_config["truncation_side"] == "left"
    }

    pub fn prompt(&self) -> String {
        let name = self.prompts["default_prompt_name"].as_str();
        name.and_then(|name| self.prompts["prompts"][name].as_str()).unwrap_or_default().into()
    }

    /// What the files say, or else the `setting`.
    pub fn pooling(&self, setting: Option<Pooling>) -> Result<Chosen<Pooling>, Obstacle> {
        let lacks = |what: String| {
            Obstacle::Unsuited(format!(
                "{what}, which Jitney lacks; export it with its pooling, as an output `sentence_embedding`"
            ))
        };
        let kinds =
            self.modules.as_array().into_iter().flatten().filter_map(|module| module["type"].as_str());
        let kinds: Vec<_> = kinds.filter_map(|kind| kind.rsplit('.').next()).collect();
        if let Some(kind) = kinds.iter().find(|kind| !["Transformer", "Pooling", "Normalize"].contains(kind))
        {
            return Err(lacks(format!("its {MODULES} has a {kind} step")));
        }
        let Some(config) = self.pooling.as_object() else {
            return match setting {
                Some(pooling) => Ok(Chooser::Setting.chose(pooling)),
                None if kinds.contains(&"Pooling") => Err(Obstacle::Unsuited(format!(
                    "it has a {MODULES} but no {POOLING}; copy that too, or set `pooling`"
                ))),
                None => Ok(Chooser::Default.chose(Pooling::Mean)),
            };
        };
        if self.pooling["include_prompt"] == false && !self.prompt().is_empty() {
            return Err(lacks(format!("its {POOLING} asks for pooling without the prompt")));
        }

        // Older files have a flag for each mode, and newer ones name them.
        let flagged = config.iter().filter(|(_, is_on)| **is_on == true);
        let flagged = flagged.filter_map(|(key, _)| key.strip_prefix("pooling_mode_"));
        let named = &self.pooling["pooling_mode"];
        let named = named.as_array().into_iter().flatten().chain([named]).filter_map(Value::as_str);
        let value = match flagged.chain(named).collect::<Vec<_>>()[..] {
            // Dividing by the root of the length gives the same vector, once that is normalised.
            [] | ["mean" | "mean_tokens" | "mean_sqrt_len_tokens"] => Pooling::Mean,
            ["cls" | "cls_token"] => Pooling::Cls,
            ["lasttoken"] => Pooling::LastToken,
            ["max" | "max_tokens"] => Pooling::Max,
            ref modes => return Err(lacks(format!("its {POOLING} asks for {}", modes.join(" and ")))),
        };
        Ok(Chooser::Model(POOLING).chose(value))
    }
}

fn length(value: &Value, file: &'static str) -> Option<Chosen<usize>> {
    value
        .as_u64()
        .filter(|length| (1..=LONGEST).contains(length))
        .map(|it| Chooser::Model(file).chose(it as usize))
}

pub(super) fn broken(file: &str, problem: impl fmt::Display) -> Obstacle {
    Obstacle::Broken(format!(
        "its {file} cannot be read: {problem}; get that file again, or set `text_api` to false"
    ))
}
