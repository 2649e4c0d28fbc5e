//! Fetches what `jitney export` needs of a repository, and says where its export is kept.
//!
//! Files are asked for by name, and none of the names is that of code or of a pickle.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use jitney_config::HubModel;
use jitney_onnx::library::cache_folder;
use serde_json::Value;

use super::{Hub, UPDATE_CHECK_TIMEOUT, cache::is_hex};

const CONFIG: &str = "config.json";
const MODULES: &str = "modules.json";
const WEIGHTS: &str = "model.safetensors";
const SHARDS: &str = "model.safetensors.index.json";
const TOKENIZER: &str = "tokenizer.json";
const COMPANIONS: [&str; 7] = [
    "preprocessor_config.json",
    "processor_config.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "config_sentence_transformers.json",
];
/// A `tokenizer.json` can be made from these.
const VOCABULARIES: [&str; 7] = [
    "vocab.txt",
    "vocab.json",
    "merges.txt",
    "spiece.model",
    "spm.model",
    "sentencepiece.bpe.model",
    "tokenizer.model",
];
/// The `Transformer` step's file is named after the first, or in old releases after one of the others.
const FAMILIES: [&str; 7] = ["bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet"];
/// The most steps, and the most files of weights.
const MAX_LISTED: usize = 256;
const EXPORTED_MODEL: &str = "model.onnx";

/// One commit of a repository, to be exported. Each error is a sentence with a remedy.
pub struct Original {
    hub: Hub,
    commit: String,
    /// Where its export is, or is to be.
    pub export: PathBuf,
}

/// Paths in the cache, by their names in the repository.
type Files = BTreeMap<String, PathBuf>;

impl Original {
    pub fn find(model: &HubModel, offline: bool) -> Result<Self, String> {
        let hub = Hub::open(model, offline)?;
        let commit = hub.latest_commit()?;
        let export = hub.export_folder(&commit)?;
        Ok(Self { hub, commit, export })
    }

    /// Whether the caller or the hub's variables forbid downloads.
    pub fn is_offline(&self) -> bool {
        self.hub.client.is_none()
    }

    pub fn is_exported(&self) -> bool {
        self.hub.exported_model(&self.commit).is_some()
    }

    /// Moves the revision to this commit in the cache. Until its export is there, an older one must keep serving.
    pub fn adopt(self) {
        if !is_hex(&self.hub.revision, 40) {
            self.hub.adopt(self.commit);
        }
    }

    pub fn fetch(&self) -> Result<Files, String> {
        let (mut files, repository) = (Files::new(), &self.hub.repository);
        if !self.add(&mut files, CONFIG)? {
            return Err(format!(
                "{repository} has no {CONFIG}; only models of transformers, sentence-transformers and timm can be \
                 exported"
            ));
        }
        if !self.add(&mut files, WEIGHTS)? && !self.add_shards(&mut files)? {
            return Err(format!(
                "{repository} has no {WEIGHTS}, and Jitney reads no pickles, since they can run code; choose a \
                 revision that has one, as hf:{repository}@REVISION"
            ));
        }
        for name in COMPANIONS {
            self.add(&mut files, name)?;
        }
        if !self.add(&mut files, TOKENIZER)? {
            for name in VOCABULARIES {
                self.add(&mut files, name)?;
            }
        }
        self.add_steps(&mut files)?;
        Ok(files)
    }

    /// Says whether the repository has the file.
    fn add(&self, files: &mut Files, name: &str) -> Result<bool, String> {
        let Some(path) = self.hub.fetch(&self.commit, name)? else { return Ok(false) };
        files.insert(name.into(), path);
        Ok(true)
    }

    fn add_shards(&self, files: &mut Files) -> Result<bool, String> {
        if !self.add(files, SHARDS)? {
            return Ok(false);
        }
        let index = read_json(&files[SHARDS]);
        let shards = index["weight_map"].as_object().into_iter().flat_map(|weights| weights.values());
        for shard in self.bounded(SHARDS, shards.filter_map(Value::as_str))? {
            if !shard.ends_with(".safetensors") || !self.add(files, shard)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn add_steps(&self, files: &mut Files) -> Result<(), String> {
        let has_steps = self.add(files, MODULES)?;
        for family in &FAMILIES[..if has_steps { FAMILIES.len() } else { 1 }] {
            if self.add(files, &format!("sentence_{family}_config.json"))? {
                break;
            }
        }
        let steps = files.get(MODULES).map(|path| read_json(path)).unwrap_or_default();
        let folders = steps.as_array().into_iter().flatten().filter_map(|step| step["path"].as_str());
        for folder in self.bounded(MODULES, folders.filter(|folder| !["", "."].contains(folder)))? {
            self.add(files, &format!("{folder}/{CONFIG}"))?;
            self.add(files, &format!("{folder}/{WEIGHTS}"))?;
        }
        Ok(())
    }

    fn bounded<'a>(
        &self,
        file: &str,
        names: impl Iterator<Item = &'a str>,
    ) -> Result<BTreeSet<&'a str>, String> {
        let names: BTreeSet<_> = names.collect();
        match names.len() {
            ..=MAX_LISTED => Ok(names),
            _ => Err(format!("the {file} of {} names over {MAX_LISTED} files", self.hub.repository)),
        }
    }
}

impl Hub {
    /// The model that `jitney export` made of this commit, if it has.
    pub(super) fn exported_model(&self, commit: &str) -> Option<PathBuf> {
        Some(self.export_folder(commit).ok()?.join(EXPORTED_MODEL)).filter(|model| model.is_file())
    }

    /// It ends in the repository's name, which is then the model's name when the folder is served by its path.
    fn export_folder(&self, commit: &str) -> Result<PathBuf, String> {
        let (owner, repo) = self.repository.split_once('/').expect("a repository has an owner");
        Ok(cache_folder()?.join(format!("exports/{owner}--{repo}/{commit}/{repo}")))
    }

    /// The commit that the revision names on the hub, or in the cache if the hub cannot be asked.
    fn latest_commit(&self) -> Result<String, String> {
        if is_hex(&self.revision, 40) {
            return Ok(self.revision.clone());
        }
        let cached = self.cache.read_ref(&self.revision);
        let longest = if cached.is_some() { UPDATE_CHECK_TIMEOUT } else { self.metadata_timeout };
        let timeout = self.metadata_timeout.min(longest);
        match (self.ask(|client| client.describe(&self.revision, CONFIG, timeout)), cached) {
            (Ok(latest), _) => Ok(latest.commit),
            (Err(failure), None) => Err(self.explain(CONFIG, failure)),
            (Err(failure), Some(cached)) => {
                if self.client.is_some() {
                    tracing::warn!("using the cached commit {cached}: {}", self.explain(CONFIG, failure));
                }
                Ok(cached)
            }
        }
    }
}

/// The exporter reports a file that is not JSON.
fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap_or_default()).unwrap_or_default()
}
