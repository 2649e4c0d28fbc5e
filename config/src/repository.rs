//! Finds the models and versions that folders hold at this moment.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use crate::{
    Broken, ConfigError, Declared, Labels, Membership, Origin, Source,
    file::{ModelEntry, Place},
    foreign::{
        REPOSITORY_FLAG,
        triton::{self, TritonConfig, TritonOptions},
    },
    layer::{Layer, Stack},
    settings::{VERSION_LABELS, VERSION_POLICY},
};

const MODEL_FILE: &str = "model.onnx";
/// A model that is given as one file has this one version.
const ONLY_VERSION: i64 = 1;
/// Beyond this, a folder is more likely a wrong path than a repository.
const MOST_ENTRIES: usize = 10_000;
const STRAY_NAMES: [&str; 4] = ["lost+found", "__MACOSX", "__pycache__", "@eaDir"];
const STRAY_ENDINGS: [&str; 6] = ["~", ".bak", ".orig", ".swp", ".tmp", ".partial"];

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum VersionPolicy {
    Latest(usize),
    Specific(Vec<i64>),
}

/// One version of one model, with the settings that are its model's own.
pub(crate) struct Servable {
    pub name: String,
    pub version: i64,
    pub source: Source,
    pub settings: Layer,
    pub declared: Declared,
    pub membership: Membership,
    pub origin: Origin,
}

pub(crate) struct Survey {
    triton: TritonOptions,
    pub servables: Vec<Servable>,
    pub labels: BTreeMap<String, Labels>,
    pub broken: Vec<Broken>,
    pub warnings: Vec<String>,
}

impl VersionPolicy {
    /// `text` is in lower case.
    pub fn parse(text: &str) -> Option<Self> {
        let words: Vec<_> = text.split([' ', ',', ':', '[', ']']).filter(|word| !word.is_empty()).collect();
        match words[..] {
            [] => None,
            ["all"] => Some(Self::Latest(usize::MAX)),
            ["latest"] => Some(Self::Latest(1)),
            ["latest", count] => count.parse().ok().filter(|&count| count > 0).map(Self::Latest),
            _ => words.into_iter().map(version_number).collect::<Option<_>>().map(Self::Specific),
        }
    }

    fn choose(&self, present: impl DoubleEndedIterator<Item = i64>) -> Vec<i64> {
        match self {
            Self::Latest(count) => present.rev().take(*count).collect(),
            Self::Specific(versions) => present.filter(|version| versions.contains(version)).collect(),
        }
    }
}

impl Survey {
    /// Fails only if a repository cannot be listed. What is wrong with one model is kept as its own.
    pub fn of(
        entries: &[ModelEntry],
        overrides: &Stack<'_>,
        triton: TritonOptions,
    ) -> Result<Self, ConfigError> {
        let (servables, broken, warnings) = Default::default();
        let mut survey = Self { triton, servables, labels: BTreeMap::new(), broken, warnings };
        let mut names: Vec<_> = entries.iter().map(|entry| entry.name.clone()).collect();
        for entry in entries {
            match (&entry.place, &entry.source) {
                (Place::Repository, Source::File(repository)) => {
                    for (name, folder) in subfolders(repository)? {
                        if names.contains(&name) {
                            survey.warnings.push(format!(
                                "{} is left out, since another model has its name",
                                folder.display()
                            ));
                        } else {
                            survey.add_folder(entry, &name, &folder, Membership::Repository, overrides);
                            names.push(name);
                        }
                    }
                }
                (&Place::Versions(membership), Source::File(folder)) => {
                    survey.add_folder(entry, &entry.name, folder, membership, overrides)
                }
                (Place::Refused(problem), _) => {
                    survey.add_broken(&entry.name, Membership::Listed, entry.origin.error(problem))
                }
                _ => {
                    survey.labels.insert(entry.name.clone(), labels(&overrides.over([&entry.settings]))?);
                    survey.servables.push(Servable {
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
        Ok(survey)
    }

    pub fn add_broken(&mut self, name: &str, membership: Membership, error: ConfigError) {
        self.broken.push(Broken { name: name.into(), membership, error, may_be_stray: false });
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
        let (origin, config) = (Origin::File(folder.into()), folder.join(triton::FILE_NAME));
        let TritonConfig { settings, mut declared, model_file, warnings } = if config.is_file() {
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
        let settings = entry.settings.above(&settings);
        let stack = overrides.over([&settings]);

        let present = versions(folder)?;
        let policy = stack.version_policy(VERSION_POLICY).unwrap_or(VersionPolicy::Latest(1));
        let chosen = policy.choose(present.keys().copied());
        if present.is_empty() {
            return Err(origin.error(format_args!(
                "it is a folder with no version in it; put the model at 1/{MODEL_FILE}"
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
        self.labels.insert(name.into(), labels(&stack)?);
        self.servables.extend(chosen.into_iter().map(|version| {
            let path = present[&version].join(model_file.as_deref().unwrap_or(MODEL_FILE));
            // Triton keeps a model that has external weights in a folder of that name.
            let source = Source::File(if path.is_dir() { path.join(MODEL_FILE) } else { path });
            let (settings, declared, origin) = (settings.clone(), declared.clone(), origin.clone());
            Servable { name: name.into(), version, source, settings, declared, membership, origin }
        }));
        Ok(())
    }
}

/// What a path holds. It is settled once, so that a folder that is emptied does not change its kind.
pub(crate) fn place_of(source: &Source, is_named: bool) -> Place {
    let Source::File(path) = source else { return Place::File };
    match path.is_dir() {
        false => Place::File,
        true if !is_named && !path.join(triton::FILE_NAME).exists() && holds_models(path) => {
            Place::Repository
        }
        true => Place::Versions(Membership::Named),
    }
}

/// The file, if `path` is a folder as an exporter or the hub leaves it: with one model, and no versions.
pub(crate) fn lone_model_in(path: PathBuf) -> PathBuf {
    let file =
        [path.join(MODEL_FILE), path.join("onnx").join(MODEL_FILE)].into_iter().find(|file| file.is_file());
    file.filter(|_| !holds_a_model(&path) && !holds_models(&path)).unwrap_or(path)
}

fn holds_models(folder: &Path) -> bool {
    subfolders(folder).is_ok_and(|all| all.values().any(|folder| holds_a_model(folder)))
}

fn holds_a_model(folder: &Path) -> bool {
    folder.join(triton::FILE_NAME).exists() || versions(folder).is_ok_and(|versions| !versions.is_empty())
}

fn labels(stack: &Stack<'_>) -> Result<Labels, ConfigError> {
    let Some(entry) = stack.entry(VERSION_LABELS.name) else { return Ok(Labels::new()) };
    let number = |(label, version): (String, String)| match version_number(&version) {
        Some(version) => Ok((label, version)),
        None => Err(entry
            .origin
            .error(format_args!("the label `{label}` must stand for a version's number, but got {version}"))),
    };
    stack.constants(VERSION_LABELS).into_iter().flatten().map(number).collect()
}

fn version_number(name: &str) -> Option<i64> {
    name.parse().ok().filter(|_| name.bytes().all(|byte| byte.is_ascii_digit()))
}

/// Of `007` and `7`, the later name wins, as in TF Serving.
fn versions(folder: &Path) -> Result<BTreeMap<i64, PathBuf>, ConfigError> {
    Ok(subfolders(folder)?
        .into_iter()
        .filter_map(|(name, path)| Some((version_number(&name)?, path)))
        .collect())
}

/// By name, and without what tools leave behind.
fn subfolders(folder: &Path) -> Result<BTreeMap<String, PathBuf>, ConfigError> {
    let origin = Origin::File(folder.into());
    let entries =
        fs::read_dir(folder).and_then(|all| all.take(MOST_ENTRIES + 1).collect::<Result<Vec<_>, _>>());
    let entries = entries.map_err(|error| origin.error(format_args!("{error}; check the path")))?;
    if entries.len() > MOST_ENTRIES {
        return Err(origin.error(format_args!("it has more than {MOST_ENTRIES} entries; check the path")));
    }
    let is_stray = |name: &str| {
        name.starts_with(['.', '#'])
            || name.contains(char::is_control)
            || STRAY_NAMES.contains(&name)
            || STRAY_ENDINGS.iter().any(|ending| name.ends_with(ending))
    };
    let named =
        entries.into_iter().filter_map(|entry| Some((entry.file_name().into_string().ok()?, entry.path())));
    Ok(named.filter(|(name, path)| !is_stray(name) && path.is_dir()).collect())
}
