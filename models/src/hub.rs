//! Fetches a model from the Hugging Face hub into the cache that its Python library uses.

use std::{
    cell::Cell,
    env,
    error::Error,
    fs,
    path::{Path, PathBuf},
};

use hf_hub::{
    HFClientSync, HFError, HFRepositorySync, RepoTypeModel,
    progress::{DownloadEvent, ProgressEvent, ProgressHandler},
};
use indicatif::{ProgressBar, ProgressStyle};
use jitney_config::{HubModel, stays_inside};

use crate::graph::Graph;

const DEFAULT_FILES: [&str; 2] = ["onnx/model.onnx", "model.onnx"];

/// One revision of one repository. Each error is a sentence with a remedy.
pub(crate) struct Hub {
    repository: HFRepositorySync<RepoTypeModel>,
    revision: Option<String>,
    offline: Cell<bool>,
    has_answered: Cell<bool>,
}

impl Hub {
    pub fn open(model: &HubModel, offline: bool) -> Result<Self, String> {
        // The client library reads the other `HF_*` variables itself, but not this one.
        let is_set = |value: String| ["1", "true", "yes", "on"].contains(&value.to_lowercase().as_str());
        Ok(Self {
            repository: HFClientSync::new()
                .map_err(|error| explain(&error))?
                .model(&model.owner, &model.repo),
            revision: model.revision.clone(),
            offline: Cell::new(offline || env::var("HF_HUB_OFFLINE").is_ok_and(is_set)),
            has_answered: Cell::new(false),
        })
    }

    /// The model's name in the repository and its path in the cache, where its weights files are beside it.
    pub fn fetch_model(&self, file: Option<&str>) -> Result<(String, PathBuf), String> {
        let files = file.map_or(DEFAULT_FILES.to_vec(), |file| vec![file]);
        for &file in &files {
            let Some(path) = self.fetch(file)? else { continue };
            let graph = Graph::new(fs::read(&path).map_err(|error| explain(&error.into()))?.into());
            // One that is missing, or that points out of the repository, is reported when the model is read.
            for weights in graph.external_files().iter().filter(|name| stays_inside(name)) {
                self.fetch(
                    &Path::new(file).with_file_name(weights.trim_start_matches("./")).to_string_lossy(),
                )?;
            }
            return Ok((file.into(), path));
        }
        let files = files.join(" or ");
        Err(match self.offline.get() {
            true => format!("{files} is not in the cache; start once without `--offline` and HF_HUB_OFFLINE"),
            false => format!(
                "the hub has no {files} there; check the name, or give the file as hf:owner/repo:path.onnx"
            ),
        })
    }

    /// As [`fetch`](Self::fetch), for a file that the repository may not have. If the hub is out of reach, the cache
    /// is taken to be whole. If it fails part of the way through, it is not: a missing file could change answers.
    pub fn fetch_optional(&self, file: &str) -> Result<Option<PathBuf>, String> {
        self.fetch(file).or_else(|problem| {
            if self.has_answered.get() || self.offline.replace(true) {
                return Err(problem);
            }
            tracing::warn!("using only the files in the cache: {problem}");
            self.fetch(file)
        })
    }

    /// The file's path in the cache, or `None` if the repository does not have it.
    fn fetch(&self, file: &str) -> Result<Option<PathBuf>, String> {
        let download = self.repository.download_file().filename(file).maybe_revision(self.revision.clone());
        match download.local_files_only(self.offline.get()).progress(Bar::new(file)).send() {
            Ok(path) => Ok(Some(path)),
            Err(HFError::EntryNotFound { .. } | HFError::LocalEntryNotFound { .. }) => {
                self.has_answered.set(true);
                Ok(None)
            }
            Err(error) => Err(explain(&error)),
        }
    }
}

fn explain(error: &HFError) -> String {
    let remedy = match error {
        HFError::AuthRequired { .. } | HFError::Forbidden { .. } | HFError::RepoNotFound { .. } => {
            "check the name, and set HF_TOKEN if the model is private or gated"
        }
        HFError::RevisionNotFound { .. } => "check the revision",
        HFError::Io(_) | HFError::CacheLockTimeout { .. } => "check the cache folder, which HF_HOME sets",
        _ => "check the network and HF_ENDPOINT, or download the file and serve it by its path",
    };
    let root_cause = std::iter::successors(error.source(), |&cause| cause.source()).last();
    format!("{error}{}; {remedy}", root_cause.map_or(String::new(), |cause| format!(" ({cause})")))
}

/// Shown only on a terminal, and only once there is something to download.
struct Bar(ProgressBar);

impl Bar {
    fn new(file: &str) -> Self {
        let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes} at {bytes_per_sec}");
        let bar = ProgressBar::no_length().with_message(file.to_owned());
        Self(bar.with_style(style.expect("the template is valid")))
    }
}

impl ProgressHandler for Bar {
    fn on_progress(&self, event: &ProgressEvent) {
        let ProgressEvent::Download(event) = event else { return };
        let done = match event {
            DownloadEvent::Start { total_bytes, .. } => return self.0.set_length(*total_bytes),
            DownloadEvent::Progress { files } => files.iter().map(|file| file.bytes_completed).sum(),
            DownloadEvent::AggregateProgress { bytes_completed, .. } => *bytes_completed,
            DownloadEvent::Complete => return self.0.finish_and_clear(),
        };
        // A file that is in the cache goes from nothing to all at once.
        let all = self.0.length().unwrap_or(0);
        if self.0.position() == 0 && (1..all).contains(&done) {
            tracing::info!("fetching {} ({})", self.0.message(), indicatif::HumanBytes(all));
        }
        self.0.set_position(done);
    }
}
