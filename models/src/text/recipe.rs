//! What the files of `transformers` and `sentence-transformers` say of how a model is to be used.

use jitney_config::Pooling;
use serde_json::Value;

use super::Obstacle;
use crate::model_file::ModelFile;

pub(super) const TOKENIZER: &str = "tokenizer.json";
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

/// A value, and the file or else that it is from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Sourced<T> {
    pub value: T,
    pub source: &'static str,
}

impl<T> Sourced<T> {
    const DEFAULT: &str = "the default";

    pub(super) fn default(value: T) -> Self {
        Self { value, source: Self::DEFAULT }
    }

    pub(super) fn setting(value: T) -> Self {
        Self { value, source: "the settings" }
    }

    pub fn is_default(&self) -> bool {
        self.source == Self::DEFAULT
    }

    pub fn is_setting(&self) -> bool {
        self.source == Sourced::setting(()).source
    }
}

impl Recipe {
    pub fn read(file: &ModelFile) -> Result<Self, Obstacle> {
        let read = |name| file.companion(name).map_err(|problem| broken(name, problem));
        let json = |name| match read(name)? {
            Some(bytes) => serde_json::from_slice(&bytes).map_err(|error| broken(name, error)),
            None => Ok(Value::Null),
        };
        let none = || Obstacle::Unsuited(format!("it has no {TOKENIZER} beside it or in its hub repository"));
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
    pub fn max_length(&self) -> Option<Sourced<usize>> {
        let length = |value: &Value, source| {
            let value = value.as_u64().filter(|length| (1..=LONGEST).contains(length))? as usize;
            Some(Sourced { value, source })
        };
        let config = &self.model_config;
        let reserved = match config["model_type"].as_str() {
            Some(kind) if OFFSET_POSITIONS.contains(&kind) => 2,
            _ => 0,
        };
        let positions = length(&config["max_position_embeddings"], MODEL_CONFIG)
            .map(|it| Sourced { value: it.value.saturating_sub(reserved), ..it });
        let of_tokenizer = length(&self.tokenizer_config["model_max_length"], TOKENIZER_CONFIG);
        length(&self.sentence_config["max_seq_length"], SENTENCE_CONFIG)
            .or(of_tokenizer.into_iter().chain(positions).min_by_key(|it| it.value))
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

    /// `None` if the files do not say.
    pub fn pooling(&self) -> Result<Option<Sourced<Pooling>>, Obstacle> {
        let lacks = |what: String| {
            Obstacle::Unsuited(format!(
                "{what}, which Jitney lacks; export it with its pooling, as an output `sentence_embedding`"
            ))
        };
        let kinds =
            self.modules.as_array().into_iter().flatten().filter_map(|module| module["type"].as_str());
        let mut kinds = kinds.filter_map(|kind| kind.rsplit('.').next());
        if let Some(kind) = kinds.find(|kind| !["Transformer", "Pooling", "Normalize"].contains(kind)) {
            return Err(lacks(format!("its {MODULES} has a {kind} step")));
        }
        let Some(config) = self.pooling.as_object() else { return Ok(None) };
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
        Ok(Some(Sourced { value, source: POOLING }))
    }
}

pub(super) fn broken(file: &str, problem: impl std::fmt::Display) -> Obstacle {
    Obstacle::Broken(format!(
        "its {file} cannot be read: {problem}; get that file again, or set `text_api` to false"
    ))
}
