//! Fetches a model from the Hugging Face hub into the cache that its Python library uses.
//!
//! # Invariants
//! - All the files that one [`Hub`] gives come from one commit.
//! - A download enters the cache only after its status, size and hash are checked.
//! - A file is reported absent only if the hub has said so, now or earlier.
//! - The cache moves to a newer commit only once that commit can replace the old one.

mod cache;
mod client;
mod environment;
mod failure;
mod original;

use std::{
    cell::{Cell, OnceCell},
    fs,
    path::{Path, PathBuf},
    sync::{Mutex, MutexGuard},
    thread,
    time::{Duration, Instant},
};

use jitney_config::{HubModel, stays_inside};

pub use self::original::Original;
use self::{
    cache::{Cache, Entry, is_hex},
    client::Client,
    environment::Environment,
    failure::Failure,
};
use jitney_onnx::Graph;

const DEFAULT_FILES: [&str; 2] = ["onnx/model.onnx", "model.onnx"];
const RETRY_PAUSES: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(1)];
/// The longest wait to learn whether a cached revision has moved.
const UPDATE_CHECK_TIMEOUT: Duration = Duration::from_secs(5);
/// After a timeout, cached revisions are not checked for this long, so that many models wait once between them.
const UPDATE_CHECK_PAUSE: Duration = Duration::from_secs(60);

static LAST_TIMEOUT: Mutex<Option<Instant>> = Mutex::new(None);

/// One revision of one repository. Each error is a sentence with a remedy.
pub(crate) struct Hub {
    repository: String,
    revision: String,
    cache: Cache,
    /// `None` when offline.
    client: Option<Box<Client>>,
    metadata_timeout: Duration,
    /// Chosen by the first fetch.
    commit: OnceCell<String>,
    has_timed_out: Cell<bool>,
    has_answered: Cell<bool>,
    /// Whether the last failure was of a kind that passes, such as a 429.
    may_recover: Cell<bool>,
}

pub(crate) enum Fetched {
    /// The model's name in the repository and its path in the cache, where its weights files are beside it.
    File { name: String, path: PathBuf },
    /// The model that `jitney export` made, which has all its files beside it.
    Export(PathBuf),
}

impl Hub {
    pub fn open(model: &HubModel, offline: bool) -> Result<Self, String> {
        let HubModel { owner, repo, .. } = model;
        let repository = format!("{owner}/{repo}");
        // A mirror's own files may have named the repository.
        if !cache::is_file_name(owner) || !cache::is_file_name(repo) {
            return Err(format!("{repository:?} cannot be a repository on the hub; check the name"));
        }
        let environment = Environment::read();
        Ok(Self {
            repository,
            revision: model.revision.as_deref().unwrap_or("main").into(),
            cache: Cache::new(&environment.cache, owner, repo),
            client: (!offline && !environment.offline).then(|| Client::new(&environment, owner, repo).into()),
            metadata_timeout: environment.metadata_timeout,
            commit: OnceCell::new(),
            has_timed_out: Cell::new(false),
            has_answered: Cell::new(false),
            may_recover: Cell::new(false),
        })
    }

    /// As `owner/repo`.
    pub fn repository(&self) -> &str {
        &self.repository
    }

    pub fn has_answered(&self) -> bool {
        self.has_answered.get()
    }

    pub fn may_recover(&self) -> bool {
        self.may_recover.get()
    }

    /// Opens the repository that this one mirrors. A mirror at a fixed commit must keep its answers, so it keeps the
    /// source's commit that it first saw.
    pub fn open_source(&self, source: &HubModel) -> Result<Self, String> {
        let source = Self::open(source, self.client.is_none())?;
        let pin = format!("mirrored-by-{}", self.revision);
        if let Some(commit) = source.cache.read_ref(&pin) {
            source.commit.get_or_init(|| commit);
        } else if is_hex(&self.revision, 40) && source.fetch_optional("modules.json").is_ok() {
            source.record(&pin, source.commit.get().expect("the first fetch chooses the commit"));
        }
        Ok(source)
    }

    /// Unless a `file` is named, an export comes first, since the repository's own ONNX file may lack some steps.
    pub fn fetch_model(&self, file: Option<&str>) -> Result<Fetched, String> {
        let files = file.map_or(DEFAULT_FILES.to_vec(), |file| vec![file]);
        self.at_one_commit(files[0], |commit| {
            if let Some(model) = self.exported_model(commit).filter(|_| file.is_none()) {
                return Ok(Fetched::Export(model));
            }
            for &file in &files {
                if let Some(path) = self.fetch(commit, file)? {
                    self.fetch_weights(commit, file, &path)?;
                    return Ok(Fetched::File { name: file.into(), path });
                }
            }
            Err(file.map_or_else(|| self.suggest_export(), |file| self.explain(file, Failure::NoModel)))
        })
    }

    fn suggest_export(&self) -> String {
        let Self { repository, revision, .. } = self;
        let model = format!("hf:{repository}@{revision}");
        let model = model.strip_suffix("@main").unwrap_or(&model);
        format!(
            "{repository} has no {}; run `jitney export {model}` to make one, or name another as {model}:path.onnx",
            DEFAULT_FILES.join(" or ")
        )
    }

    /// The file's path in the cache, or `None` if the repository is known not to have it. If that is not known, the
    /// result is an error, since a file that is wrongly left out could change answers.
    pub fn fetch_optional(&self, file: &str) -> Result<Option<PathBuf>, String> {
        self.at_one_commit(file, |commit| self.fetch(commit, file))
    }

    /// Calls `fetch` with the commit that all files come from. The first call chooses it, by asking about `file`.
    fn at_one_commit<T>(&self, file: &str, fetch: impl Fn(&str) -> Result<T, String>) -> Result<T, String> {
        if let Some(commit) = self.commit.get() {
            return fetch(commit);
        }
        if is_hex(&self.revision, 40) {
            return fetch(&self.revision);
        }
        let Some(cached) = self.cache.read_ref(&self.revision) else {
            let latest = self.ask(|client| client.describe(&self.revision, file, self.metadata_timeout));
            let latest = latest.map_err(|failure| self.explain(file, failure))?.commit;
            return fetch(&latest).inspect(|_| self.adopt(latest));
        };
        match self.update(&cached, file, &fetch) {
            Ok(Some(fetched)) => return Ok(fetched),
            Ok(None) => {}
            Err(problem) => tracing::warn!("using the cached commit {cached}: {problem}"),
        }
        fetch(self.commit.get_or_init(|| cached))
    }

    /// Fetches from a newer commit than `cached`, if there is one.
    fn update<T>(
        &self,
        cached: &str,
        file: &str,
        fetch: impl Fn(&str) -> Result<T, String>,
    ) -> Result<Option<T>, String> {
        let Some(client) = &self.client else { return Ok(None) };
        if last_timeout().is_some_and(|time| time.elapsed() < UPDATE_CHECK_PAUSE) {
            return Err(self.explain(file, Failure::Timeout));
        }
        let latest = client.describe(&self.revision, file, self.metadata_timeout.min(UPDATE_CHECK_TIMEOUT));
        let latest = latest.inspect_err(note_timeout).map_err(|failure| self.explain(file, failure))?.commit;
        self.has_answered.set(true);
        if latest == cached {
            return Ok(None);
        }
        // The tokenizer's files are asked for later, when it would be too late to go back to the cached commit.
        for companion in self.cache.companions(cached) {
            self.fetch(&latest, &companion)?;
        }
        let fetched = fetch(&latest)?;
        self.adopt(latest);
        Ok(Some(fetched))
    }

    fn adopt(&self, commit: String) {
        self.record(&self.revision, &commit);
        self.commit.get_or_init(|| commit);
    }

    fn record(&self, revision: &str, commit: &str) {
        if let Err(error) = self.cache.write_ref(revision, commit) {
            tracing::warn!("the cache cannot record the commit of {}: {error}", self.repository);
        }
    }

    fn fetch_weights(&self, commit: &str, model: &str, path: &Path) -> Result<(), String> {
        let graph = Graph::new(fs::read(path).map_err(|error| self.explain(model, error.into()))?.into());
        // One that is missing, or that points out of the repository, is reported when the model is read.
        for weights in graph.external_files().iter().filter(|name| stays_inside(name)) {
            self.fetch(commit, &Path::new(model).with_file_name(weights).to_string_lossy())?;
        }
        Ok(())
    }

    fn fetch(&self, commit: &str, file: &str) -> Result<Option<PathBuf>, String> {
        if !stays_inside(file) {
            return Err(format!("{file:?} is outside {}; check the model's files", self.repository));
        }
        let parts: Vec<_> = file.split('/').filter(|part| !["", "."].contains(part)).collect();
        let file = &parts.join("/");
        let fetched = match self.cache.entry(commit, file) {
            Entry::Present(path) => Ok(Some(path)),
            Entry::Absent => Ok(None),
            Entry::Damaged if self.client.is_none() => Err(Failure::DamagedOffline),
            Entry::Damaged => {
                tracing::warn!("the cached {file} of {} is damaged, and is fetched again", self.repository);
                self.ask(|client| self.download(client, commit, file))
            }
            Entry::Unknown => self.ask(|client| self.download(client, commit, file)),
        };
        fetched.map_err(|failure| self.explain(file, failure))
    }

    fn download(&self, client: &Client, commit: &str, file: &str) -> Result<Option<PathBuf>, Failure> {
        let description = client.describe(commit, file, self.metadata_timeout)?;
        if description.commit != commit {
            return Err(Failure::NotAHub("it is about another commit than the one asked for"));
        }
        let Some(blob) = description.blob else {
            self.cache.mark_absent(commit, file);
            return Ok(None);
        };
        self.cache.store(commit, file, &blob, |to| client.download(commit, file, &blob, to)).map(Some)
    }

    /// Retries a failure that may pass. After one timeout the hub is not asked again, so that each further file does
    /// not add its own wait.
    fn ask<T>(&self, request: impl Fn(&Client) -> Result<T, Failure>) -> Result<T, Failure> {
        let client = self.client.as_ref().ok_or(Failure::Offline)?;
        if self.has_timed_out.get() {
            return Err(Failure::Timeout);
        }
        let mut result = request(client);
        for pause in RETRY_PAUSES {
            if result.as_ref().is_err_and(Failure::is_transient) {
                thread::sleep(pause);
                result = request(client);
            }
        }
        self.has_timed_out.set(matches!(result, Err(Failure::Timeout)));
        result.inspect(|_| self.has_answered.set(true)).inspect_err(note_timeout)
    }

    fn explain(&self, file: &str, failure: Failure) -> String {
        self.may_recover.set(failure.is_transient() || matches!(failure, Failure::Timeout));
        format!("{file} of {} cannot be fetched: {failure}", self.repository)
    }
}

fn last_timeout() -> MutexGuard<'static, Option<Instant>> {
    LAST_TIMEOUT.lock().expect("nothing panics while it holds this lock")
}

fn note_timeout(failure: &Failure) {
    if matches!(failure, Failure::Timeout) {
        *last_timeout() = Some(Instant::now());
    }
}
