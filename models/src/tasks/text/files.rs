//! Reads the files in which `transformers` and `sentence-transformers` say how a model is to be used.

use std::path::{Path, PathBuf};

use jitney_config::{TextConfig, stays_inside};
use serde_json::Value;

use super::choice::NoText;
use crate::{
    artifact::{Companions, Unavailable},
    tasks::json_file,
};

pub(super) const TOKENIZER: &str = "tokenizer.json";
pub(super) const TOKENIZER_CONFIG: &str = "tokenizer_config.json";
pub(super) const MODEL_CONFIG: &str = "config.json";
pub(super) const MODULES: &str = "modules.json";
pub(super) const TRANSFORMER_CONFIG: &str = "sentence_bert_config.json";
pub(super) const SENTENCE_CONFIG: &str = "config_sentence_transformers.json";
pub(super) const POOLING: &str = "1_Pooling/config.json";
pub(super) const CHAT_TEMPLATE: &str = "chat_template.jinja";
const SPECIAL_TOKENS: &str = "special_tokens_map.json";
const ADDED_TOKENS: &str = "added_tokens.json";
/// Old releases of `sentence-transformers` put these in place of the `bert` in [`TRANSFORMER_CONFIG`].
const OLD_FAMILIES: [&str; 6] = ["roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet"];

/// A file that is absent is `null`.
pub(super) struct Files {
    pub tokenizer: Vec<u8>,
    /// With what `special_tokens_map.json` and the `Transformer` step add to it.
    pub tokenizer_config: Value,
    pub added_tokens: Value,
    pub model_config: Value,
    pub steps: Steps,
    /// The hub repository that the steps came from, if the model is a mirror of it.
    pub mirror_of: Option<String>,
    /// Whether it is a mirror of a repository that could not be read.
    pub is_source_unknown: bool,
}

/// The files of `sentence-transformers`.
#[derive(Default)]
pub(super) struct Steps {
    pub modules: Value,
    pub transformer: Value,
    pub pooling: Value,
    pub sentence: Value,
}

impl Files {
    pub fn read(companions: &Companions, config: &TextConfig) -> Result<Self, NoText> {
        let no_tokenizer = || NoText::NotATextModel(format!("it has no {TOKENIZER} beside it"));
        let tokenizer = read(companions, TOKENIZER)?.ok_or_else(no_tokenizer)?;
        let model_config = json(companions, MODEL_CONFIG)?;
        let (mut steps, mut mirror_of, mut is_source_unknown) = (Steps::read(companions)?, None, false);
        if let Some(name) = model_config["_name_or_path"].as_str().filter(|_| steps.modules.is_null())
            && let Some(source) = companions.of_source(name).map_err(NoText::Refused)?
        {
            let has_settings = config.pooling.is_some() || config.max_length.is_some();
            let refused = |problem: NoText, remedy| {
                let problem = problem.reason();
                NoText::Refused(format!(
                    "it mirrors {name}, whose files give its pooling and length, and {problem}{remedy}"
                ))
            };
            match Steps::read(&source) {
                Ok(found) if found.modules.is_null() && found.pooling.is_null() => {}
                Ok(found) => (steps, mirror_of) = (steps.or(found), Some(name.to_owned())),
                // A temporary hub failure must not change the answers, and going on without the source's prompt would.
                Err(problem) if source.may_recover() => return Err(refused(problem, "")),
                Err(_) if has_settings => is_source_unknown = true,
                Err(problem) => return Err(refused(problem, "; or set `--pooling` and `--max-length`")),
            }
        }

        let (mut tokenizer_config, mut added_tokens) = (json(companions, TOKENIZER_CONFIG)?, Value::Null);
        // `transformers` reads these two older files only if the newer key is missing.
        if tokenizer_config["added_tokens_decoder"].is_null() {
            merge(&mut tokenizer_config, &json(companions, SPECIAL_TOKENS)?);
            added_tokens = json(companions, ADDED_TOKENS)?;
        }
        for key in ["tokenizer_args", "processor_kwargs"] {
            merge(&mut tokenizer_config, &steps.transformer[key]);
        }
        Ok(Self {
            tokenizer,
            tokenizer_config,
            added_tokens,
            model_config,
            steps,
            mirror_of,
            is_source_unknown,
        })
    }
}

impl Steps {
    fn read(companions: &Companions) -> Result<Self, NoText> {
        let modules = json(companions, MODULES)?;
        let mut transformer = Value::Null;
        for name in transformer_configs(&modules) {
            if transformer.is_null() {
                transformer = json(companions, &name)?;
            }
        }
        let (pooling, sentence) =
            (json(companions, &pooling_config(&modules))?, json(companions, SENTENCE_CONFIG)?);
        Ok(Self { modules, transformer, pooling, sentence })
    }

    fn or(self, other: Self) -> Self {
        let either = |own: Value, other| if own.is_null() { other } else { own };
        Self {
            modules: other.modules,
            transformer: either(self.transformer, other.transformer),
            pooling: either(self.pooling, other.pooling),
            sentence: either(self.sentence, other.sentence),
        }
    }

    /// Each step's Python class, with its module.
    pub fn classes(&self) -> impl Iterator<Item = &str> {
        self.modules.as_array().into_iter().flatten().map(|step| step["type"].as_str().unwrap_or_default())
    }

    pub fn has(&self, class: &str) -> bool {
        self.classes().any(|full| short_name(full) == class)
    }
}

pub(super) fn short_name(class: &str) -> &str {
    class.rsplit('.').next().unwrap_or(class)
}

/// The files beside `model` to watch: a change to any of them reloads it. Without a tokenizer, there are none.
pub(crate) fn files_beside(model: &Path) -> Vec<PathBuf> {
    let companions = Companions::Disk(model.into());
    if !matches!(companions.find(TOKENIZER), Ok(Some(_))) {
        return Vec::new();
    }
    let modules = json(&companions, MODULES).unwrap_or_default();
    let fixed = [
        TOKENIZER,
        TOKENIZER_CONFIG,
        SPECIAL_TOKENS,
        ADDED_TOKENS,
        CHAT_TEMPLATE,
        MODEL_CONFIG,
        MODULES,
        SENTENCE_CONFIG,
    ];
    let names = fixed
        .map(String::from)
        .into_iter()
        .chain(transformer_configs(&modules))
        .chain([pooling_config(&modules)]);
    names.filter_map(|name| companions.find(&name).ok().flatten()).collect()
}

/// The first of these that exists counts.
fn transformer_configs(modules: &Value) -> Vec<String> {
    let old = OLD_FAMILIES.into_iter().filter(|_| !modules.is_null());
    let name = |family| in_step(modules, "Transformer", &TRANSFORMER_CONFIG.replace("bert", family));
    ["bert"].into_iter().chain(old).map(name).collect()
}

fn pooling_config(modules: &Value) -> String {
    Some(in_step(modules, "Pooling", MODEL_CONFIG))
        .filter(|name| name != MODEL_CONFIG)
        .unwrap_or(POOLING.into())
}

/// The path of a `file` in the folder that `modules.json` gives for a step.
fn in_step(modules: &Value, class: &str, file: &str) -> String {
    let is_wanted = |step: &&Value| step["type"].as_str().map(short_name) == Some(class);
    let folder =
        modules.as_array().into_iter().flatten().find(is_wanted).and_then(|step| step["path"].as_str());
    Path::new(folder.filter(|folder| stays_inside(folder)).unwrap_or_default())
        .join(file)
        .to_string_lossy()
        .into()
}

fn merge(into: &mut Value, from: &Value) {
    for (key, value) in from.as_object().into_iter().flatten() {
        into[key] = value.clone();
    }
}

pub(super) fn read(companions: &Companions, name: &str) -> Result<Option<Vec<u8>>, NoText> {
    companions.read(name).map_err(|unavailable| match unavailable {
        // The model can still serve tensors, and a cache that holds it must start the server.
        Unavailable::NotCached(problem) => NoText::Refused(problem),
        Unavailable::Failed(problem) => NoText::Broken(format!("its {name} cannot be read: {problem}")),
    })
}

fn json(companions: &Companions, name: &str) -> Result<Value, NoText> {
    let Some(bytes) = read(companions, name)? else { return Ok(Value::Null) };
    json_file::parse(name, bytes).map_err(|problem| NoText::unreadable(name, problem))
}
