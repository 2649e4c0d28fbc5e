//! Where a model comes from, and the name that it gets from there.

use std::{
    fmt,
    path::{Component, Path, PathBuf},
    sync::Arc,
};

use super::pipeline::PipelineConfig;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Source {
    /// The path is not canonicalised, since the weights file may be beside a symlink and not beside its target.
    File(PathBuf),
    Hub(HubModel),
    Demo,
    Pipeline(Arc<PipelineConfig>),
}

/// `hf:owner/repo[@revision][:file]`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HubModel {
    pub owner: String,
    pub repo: String,
    pub revision: Option<String>,
    pub file: Option<String>,
}

impl Source {
    /// Only a local file is ever run as Python.
    pub fn python_file(&self) -> Option<&Path> {
        match self {
            Self::File(path) if is_python(path) => Some(path),
            _ => None,
        }
    }

    pub(crate) fn default_name(&self) -> String {
        match self {
            Self::File(path) if path.is_dir() => {
                let name = path
                    .file_name()
                    .map(Into::into)
                    .or_else(|| Some(path.canonicalize().ok()?.file_name()?.to_owned()));
                name.unwrap_or_default().to_string_lossy().into_owned()
            }
            Self::File(path) => {
                let stem = path.file_stem().unwrap_or_default();
                // The hub's repositories keep their model in a folder called `onnx`, which makes a poor name.
                let path = path.parent().filter(|it| it.ends_with("onnx") && stem == "model").unwrap_or(path);
                let folder = || Some(path.parent()?.join(".").canonicalize().ok()?.file_name()?.to_owned());
                let folder = || path.parent().and_then(Path::file_name).map(Into::into).or_else(folder);
                let name = stem.eq_ignore_ascii_case("model").then(folder).flatten();
                name.as_deref().unwrap_or(stem).to_string_lossy().into_owned()
            }
            Self::Hub(model) => model.repo.clone(),
            Self::Demo => "demo".into(),
            Self::Pipeline(_) => unreachable!("a pipeline is named where it is written"),
        }
    }

    pub(crate) fn is_same_file_as(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::File(a), Self::File(b)) => a == b || same_file::is_same_file(a, b).unwrap_or(false),
            _ => self == other,
        }
    }
}

pub fn is_python(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("py"))
}

/// Whether a relative path that a model's files give cannot lead out of their folder.
pub fn stays_inside(path: &str) -> bool {
    Path::new(path).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
}

impl HubModel {
    /// Takes what follows `hf:`.
    pub fn parse(text: &str) -> Option<Self> {
        fn optional(text: &str, separator: char) -> (&str, Option<&str>) {
            text.split_once(separator).map_or((text, None), |(head, tail)| (head, Some(tail)))
        }
        let (text, file) = optional(text, ':');
        let (text, revision) = optional(text, '@');
        let (owner, repo) = text.split_once('/').filter(|(_, repo)| !repo.contains('/'))?;
        // Each part becomes a path in the cache, and must stay inside it.
        let mut parts =
            [owner, repo].into_iter().chain(revision).chain(file).flat_map(|part| part.split('/'));
        parts.all(|part| !["", ".", ".."].contains(&part)).then(|| Self {
            owner: owner.into(),
            repo: repo.into(),
            revision: revision.map(Into::into),
            file: file.map(Into::into),
        })
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => write!(f, "{}", path.display()),
            Self::Hub(HubModel { owner, repo, revision, file }) => {
                write!(f, "hf:{owner}/{repo}")?;
                revision.iter().try_for_each(|revision| write!(f, "@{revision}"))?;
                file.iter().try_for_each(|file| write!(f, ":{file}"))
            }
            Self::Demo => f.write_str("the built-in demo"),
            Self::Pipeline(pipeline) => {
                let models: Vec<_> = pipeline.steps.iter().map(|step| step.model.as_str()).collect();
                write!(f, "the pipeline of {}", models.join(", "))
            }
        }
    }
}
