//! A mistake in the configuration, and where it was made.

use std::{
    fmt,
    path::{Path, PathBuf},
};

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{origin}: {problem}")]
pub struct ConfigError {
    pub origin: Origin,
    /// What is wrong, and what to do about it.
    pub problem: String,
}

/// Where a setting or a model was given.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Origin {
    CommandLine,
    Flag(String),
    Variable(String),
    File(PathBuf),
    Line(PathBuf, usize),
}

impl Origin {
    pub(crate) fn in_text(path: &Path, text: &str, offset: usize) -> Self {
        Self::Line(path.into(), 1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count())
    }

    /// The folder that a relative path starts from, if it was given here.
    pub(crate) fn folder(&self) -> &Path {
        match self {
            Self::File(path) | Self::Line(path, _) => path.parent(),
            _ => None,
        }
        .unwrap_or(Path::new(""))
    }

    /// The same place without its folder, as callers may see it.
    pub fn without_folder(&self) -> Self {
        let name = |path: &Path| path.file_name().unwrap_or_default().into();
        match self {
            Self::File(path) => Self::File(name(path)),
            Self::Line(path, line) => Self::Line(name(path), *line),
            other => other.clone(),
        }
    }

    pub fn error(&self, problem: impl fmt::Display) -> ConfigError {
        ConfigError { origin: self.clone(), problem: problem.to_string() }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::CommandLine => f.write_str("the command line"),
            Self::Flag(flag) => write!(f, "--{flag}"),
            Self::Variable(name) => f.write_str(name),
            Self::File(path) => write!(f, "{}", path.display()),
            Self::Line(path, line) => write!(f, "{}, line {line}", path.display()),
        }
    }
}
