//! Finds the models and versions that folders hold at this moment.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use crate::{
    read::{
        ModelEntry, REPOSITORY_FLAG, SourceKind,
        folders::{MODEL_FILE, PYTHON_FILE, holds_a_model, subfolders, versions},
        triton::{self, TritonConfig, TritonOptions},
        triton_name,
    },
    routing,
    settings::{Layer, SHARED_NAME, Stack, VERSION_POLICY},
    spec::{Broken, Declared, Labels, Membership, Source, Traffic},
    value::{ConfigError, Origin, VersionPolicy},
};

/// A model that is given as one file has this one version.
const ONLY_VERSION: i64 = 1;

/// One version of one model, with the settings that were given for that model.
pub(crate) struct ModelVersion {
    pub name: String,
    pub version: i64,
    pub source: Source,
    pub settings: Layer,
    pub declared: Declared,
    pub membership: Membership,
    pub origin: Origin,
}

/// All that was found in the model folders.
pub(crate) struct Discovery {
    triton: TritonOptions,
    pub models: Vec<ModelVersion>,
    pub labels: BTreeMap<String, Labels>,
    pub traffic: BTreeMap<String, Traffic>,
    pub broken: Vec<Broken>,
    pub warnings: Vec<String>,
}

impl Discovery {
    /// Fails only if a repository cannot be listed. A problem with one model is recorded in `broken`.
    pub fn of(
        entries: &[ModelEntry],
        overrides: &Stack<'_>,
        triton: TritonOptions,
    ) -> Result<Self, ConfigError> {
        let (models, labels, traffic, broken, warnings) = Default::default();
        let mut discovery = Self { triton, models, labels, traffic, broken, warnings };
        let mut names: Vec<_> = entries.iter().map(|entry| entry.name.clone()).collect();
        for entry in entries {
            match (&entry.kind, &entry.source) {
                (SourceKind::Repository, Source::File(repository)) => {
                    for (name, folder) in subfolders(repository)? {
                        if names.contains(&name) {
                            discovery.warnings.push(format!(
                                "{} is left out, since another model has its name",
                                folder.display()
                            ));
                        } else {
                            discovery.add_folder(entry, &name, &folder, Membership::Repository, overrides);
                            names.push(name);
                        }
                    }
                }
                (&SourceKind::Versions(membership), Source::File(folder)) => {
                    discovery.add_folder(entry, &entry.name, folder, membership, overrides)
                }
                (SourceKind::Refused(problem), _) => {
                    discovery.add_broken(&entry.name, Membership::Listed, entry.origin.error(problem))
                }
                _ => {
                    let stack = overrides.with_fallbacks([&entry.settings]);
                    discovery.add_routing(&entry.name, &stack, &[ONLY_VERSION])?;
                    discovery.models.push(ModelVersion {
                        name: entry.name.clone(),
                        version: ONLY_VERSION,
                        source: entry.source.clone(),
                        settings: entry.settings.clone(),
                        declared: Declared::default(),
                        membership: Membership::Named,
                        origin: entry.origin.clone(),
                    });
                }
            }
        }
        Ok(discovery)
    }

    pub fn add_broken(&mut self, name: &str, membership: Membership, error: ConfigError) {
        self.broken.push(Broken { name: name.into(), membership, error, may_be_stray: false });
    }

    fn add_routing(&mut self, name: &str, stack: &Stack<'_>, serving: &[i64]) -> Result<(), ConfigError> {
        let labels = routing::labels(stack)?;
        for (label, version) in labels.iter().filter(|(_, version)| !serving.contains(version)) {
            self.warnings.push(format!(
                "the label `{label}` of model `{name}` stands for version {version}, which does not serve; of the \
                 versions that are there, `version_policy` chooses {serving:?}"
            ));
        }
        self.traffic.extend(routing::traffic(stack, &labels, serving)?.map(|shares| (name.into(), shares)));
        self.labels.insert(name.into(), labels);
        Ok(())
    }

    fn add_folder(
        &mut self,
        entry: &ModelEntry,
        name: &str,
        folder: &Path,
        membership: Membership,
        overrides: &Stack<'_>,
    ) {
        if let Err(error) = self.add_versions(entry, name, folder, membership, overrides) {
            let may_be_stray = membership == Membership::Repository && !holds_a_model(folder);
            self.broken.push(Broken { name: name.into(), membership, error, may_be_stray });
        }
    }

    fn add_versions(
        &mut self,
        entry: &ModelEntry,
        name: &str,
        folder: &Path,
        membership: Membership,
        overrides: &Stack<'_>,
    ) -> Result<(), ConfigError> {
        let (origin, config) = (Origin::File(folder.into()), triton_name::find(folder, &mut self.warnings)?);
        let TritonConfig { settings, mut declared, model_file, pipeline, warnings } =
            if let Some(config) = config {
                triton::read(&config, name, self.triton)?
            } else if self.triton.needs_file && membership == Membership::Repository {
                return Err(
                    origin.error("it has no config.pbtxt, and auto-completion is switched off; write one")
                );
            } else {
                TritonConfig::default()
            };
        // Triton's own flag says that the callers are Triton's, who expect its shapes even without a file.
        if entry.origin == Origin::Flag(REPOSITORY_FLAG.into()) {
            declared.file.get_or_insert_default();
        }
        self.warnings.extend(warnings);
        let settings = entry.settings.merged_over(&settings);
        let stack = overrides.with_fallbacks([&settings]);

        let (mut present, pipeline) = (versions(folder)?, pipeline.map(Arc::new));
        // An ensemble's version is an empty folder, which Git and many ways of copying leave out.
        if present.is_empty() && pipeline.is_some() {
            present.insert(ONLY_VERSION, folder.into());
        }
        let policy = stack.version_policy(VERSION_POLICY).unwrap_or(VersionPolicy::Latest(1));
        let chosen = policy.choose(present.keys().copied());
        if present.is_empty() && folder.join("model.safetensors").exists() {
            return Err(origin.error(format_args!(
                "it has safetensors and no {MODEL_FILE}; export one into it, or serve the hub's copy after \
                 `jitney export hf:owner/repo`"
            )));
        } else if present.is_empty() {
            return Err(origin.error(format_args!(
                "it is a folder with no version in it; put the model at 1/{MODEL_FILE} or 1/{PYTHON_FILE}"
            )));
        } else if let VersionPolicy::Specific(wanted) = &policy
            && let Some(missing) = wanted.iter().find(|version| !present.contains_key(version))
        {
            let error =
                origin.error(format_args!("`version_policy` asks for version {missing}, which is not there"));
            if chosen.is_empty() {
                return Err(error);
            }
            self.warnings.push(error.to_string());
        }
        self.add_routing(name, &stack, &chosen)?;
        for version in chosen {
            let source = Source::File(model_in(&present[&version], model_file.as_deref()));
            let source = pipeline.clone().map_or(source, Source::Pipeline);
            let mut defaults = Layer::default();
            // It may call other models in the middle of a run, so it must not hold the workers that they need.
            let pool = source.python_file().map(|_| triton::own_pool(name));
            defaults.set_some(SHARED_NAME, pool, origin.clone())?;
            let (settings, declared, origin) =
                (settings.merged_over(&defaults), declared.clone(), origin.clone());
            self.models.push(ModelVersion {
                name: name.into(),
                version,
                source,
                settings,
                declared,
                membership,
                origin,
            });
        }
        Ok(())
    }
}

/// A `model.py` beside an ONNX file is more likely the code that exported it than a model to run.
fn model_in(version_folder: &Path, named: Option<&str>) -> PathBuf {
    let (path, python) = (version_folder.join(named.unwrap_or(MODEL_FILE)), version_folder.join(PYTHON_FILE));
    if path.is_dir() {
        // Triton keeps a model that has external weights in a folder of that name.
        path.join(MODEL_FILE)
    } else if named.is_none() && !path.exists() && python.exists() {
        python
    } else {
        path
    }
}
