//! A Hugging Face hub on loopback, with a cache of its own and faults that a test turns on.
//!
//! As the real hub does, it redirects a JSON file to another path, and any other file to a second host.

use std::{
    collections::HashMap,
    path::PathBuf,
    sync::{Arc, Mutex},
};

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA256, digest};
use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
};

use super::Folder;

pub struct MockHub {
    state: Arc<Mutex<State>>,
    url: String,
    home: Folder,
}

#[derive(Debug, Clone, Copy)]
pub enum HubFault {
    /// This status, with an error page and none of the hub's headers.
    Status(u16),
    /// The right answer, with this header's value replaced.
    Header(&'static str, &'static str),
    /// A body of the right size, with other bytes.
    Corrupt,
    /// The connection closes halfway through the body.
    Truncate,
    /// The connection stays open and silent from halfway through the body.
    Stall,
    Hang,
}

#[derive(Default)]
struct State {
    storage_url: String,
    /// From `owner/repo@revision` to a commit. A commit is a revision too.
    revisions: HashMap<String, String>,
    commits: HashMap<String, HashMap<String, Vec<u8>>>,
    token: Option<String>,
    faults: Vec<(String, HubFault, usize)>,
    requests: Vec<String>,
}

struct Answer {
    status: u16,
    headers: HashMap<&'static str, String>,
    body: Vec<u8>,
}

impl MockHub {
    pub async fn start() -> Self {
        let state = Arc::<Mutex<State>>::default();
        let storage_url = listen(state.clone()).await;
        state.lock().unwrap().storage_url = storage_url;
        Self { url: listen(state.clone()).await, state, home: Folder::empty() }
    }

    /// Makes a commit of just these files, and moves `owner/repo` or `owner/repo@branch` to it.
    pub fn commit(&self, repository: &str, files: &[(&str, impl AsRef<[u8]>)]) -> String {
        let (repository, branch) = repository.split_once('@').unwrap_or((repository, "main"));
        let mut state = self.state.lock().unwrap();
        let commit = format!("{:040x}", state.commits.len() + 1);
        let files = files.iter().map(|(name, bytes)| (name.to_string(), bytes.as_ref().to_vec()));
        state.commits.insert(commit.clone(), files.collect());
        for revision in [branch, &commit] {
            state.revisions.insert(format!("{repository}@{revision}"), commit.clone());
        }
        commit
    }

    /// Starts a command line, so that the binary uses this hub and its cache whatever the machine's settings are.
    pub fn variables(&self) -> String {
        format!(
            "HF_ENDPOINT={} HF_HOME={} NO_PROXY=127.0.0.1 HF_HUB_CACHE= HUGGINGFACE_HUB_CACHE= HF_TOKEN= HF_TOKEN_PATH= \
             HF_HUB_OFFLINE= TRANSFORMERS_OFFLINE= HF_HUB_ETAG_TIMEOUT= HF_HUB_DOWNLOAD_TIMEOUT=",
            self.url,
            self.home.path("").display(),
        )
    }

    /// A path in the repository's folder in the cache.
    pub fn cached(&self, repository: &str, path: &str) -> PathBuf {
        self.home.path(&format!("hub/models--{}/{path}", repository.replace('/', "--")))
    }

    pub fn require_token(&self, token: &str) {
        self.state.lock().unwrap().token = Some(token.into());
    }

    /// Spoils every request whose line, such as `GET /storage/COMMIT/model.onnx`, has all the words of `pattern`.
    pub fn fail(&self, pattern: &str, fault: HubFault) {
        self.fail_times(pattern, fault, usize::MAX);
    }

    pub fn fail_times(&self, pattern: &str, fault: HubFault, times: usize) {
        self.state.lock().unwrap().faults.push((pattern.into(), fault, times));
    }

    pub fn recover(&self) {
        self.state.lock().unwrap().faults.clear();
    }

    /// The requests since the last call, as `METHOD PATH` and then ` TOKEN` if one was sent.
    pub fn take_requests(&self) -> Vec<String> {
        std::mem::take(&mut self.state.lock().unwrap().requests)
    }
}

async fn listen(state: Arc<Mutex<State>>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            tokio::spawn(serve(BufReader::new(socket), state.clone()));
        }
    });
    url
}

async fn serve(mut socket: BufReader<TcpStream>, state: Arc<Mutex<State>>) -> std::io::Result<()> {
    let mut head = String::new();
    while socket.read_line(&mut head).await? > "\r\n".len() {}
    let Some((line, _)) = head.split_once(" HTTP/") else { return Ok(()) };
    let token = head.lines().find_map(|header| header.strip_prefix("authorization: Bearer "));
    let (mut answer, fault) = {
        let mut state = state.lock().unwrap();
        state.requests.push(token.map_or(line.into(), |token| format!("{line} {token}")));
        (state.answer(line.split_once(' ').unwrap().1, token), state.take_fault(line))
    };

    match fault {
        Some(HubFault::Status(status)) => answer = Answer::new(status, [], b"<html>Not now</html>"),
        Some(HubFault::Header(name, value)) => drop(answer.headers.insert(name, value.into())),
        Some(HubFault::Corrupt) => answer.body.reverse(),
        _ => {}
    }
    let Answer { status, headers, body } = answer;
    let headers: String = headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
    let head = format!(
        "HTTP/1.1 {status} X\r\n{headers}content-length: {}\r\nconnection: close\r\n\r\n",
        body.len()
    );
    let sent = match fault {
        _ if line.starts_with("HEAD") => 0,
        Some(HubFault::Truncate | HubFault::Stall) => body.len() / 2,
        _ => body.len(),
    };
    if !matches!(fault, Some(HubFault::Hang)) {
        socket.write_all(&[head.as_bytes(), &body[..sent]].concat()).await?;
    }
    if matches!(fault, Some(HubFault::Hang | HubFault::Stall)) {
        socket.read_u8().await?;
    }
    Ok(())
}

impl State {
    fn take_fault(&mut self, line: &str) -> Option<HubFault> {
        let applies = |pattern: &str| pattern.split_whitespace().all(|word| line.contains(word));
        let (_, fault, times) =
            self.faults.iter_mut().find(|(pattern, _, times)| *times > 0 && applies(pattern))?;
        *times -= 1;
        Some(*fault)
    }

    fn answer(&self, path: &str, token: Option<&str>) -> Answer {
        let error = |status, code: &str| Answer::new(status, [("x-error-code", code.into())], b"");
        let parts: Vec<_> = path.split('/').skip(1).collect();
        let (owner, repo, revision, file) = match parts[..] {
            ["storage", commit, ref file @ ..] => {
                return Answer::new(200, [], &self.commits[commit][&file.join("/")]);
            }
            _ if self.token.is_some() && self.token.as_deref() != token => return error(401, "RepoNotFound"),
            ["api", "resolve-cache", commit, ref file @ ..] => {
                let file = file.join("/");
                let etag = self.resolve(commit, &file).headers["x-linked-etag"].clone();
                let headers = [("x-repo-commit", commit.into()), ("etag", etag)];
                return Answer::new(200, headers, &self.commits[commit][&file]);
            }
            ["api", "models", owner, repo, "revision", revision] => (owner, repo, revision, None),
            [owner, repo, "resolve", revision, ref file @ ..] => {
                (owner, repo, revision, Some(file.join("/")))
            }
            _ => return Answer::new(404, [], b""),
        };
        let prefix = format!("{owner}/{repo}@");
        match self.revisions.get(&format!("{prefix}{}", revision.replace("%2F", "/"))) {
            Some(commit) => file.map_or_else(|| self.list(commit), |file| self.resolve(commit, &file)),
            None if self.revisions.keys().any(|key| key.starts_with(&prefix)) => {
                error(404, "RevisionNotFound")
            }
            None => error(401, "RepoNotFound"),
        }
    }

    fn list(&self, commit: &str) -> Answer {
        let files: Vec<_> = self.commits[commit].keys().map(|name| json!({ "rfilename": name })).collect();
        Answer::new(200, [], json!({ "sha": commit, "siblings": files }).to_string().as_bytes())
    }

    fn resolve(&self, commit: &str, file: &str) -> Answer {
        let named = ("x-repo-commit", commit.to_owned());
        let Some(bytes) = self.commits[commit].get(file) else {
            return Answer::new(404, [named, ("x-error-code", "EntryNotFound".into())], b"");
        };
        let etag = |algorithm, header: &str| {
            let hash = digest(algorithm, &[header.as_bytes(), bytes].concat());
            let hex: String = hash.as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
            ("x-linked-etag", format!("\"{hex}\""))
        };
        if file.ends_with(".json") {
            let location = ("location", format!("/api/resolve-cache/{commit}/{file}"));
            let etag = etag(&SHA1_FOR_LEGACY_USE_ONLY, &format!("blob {}\0", bytes.len()));
            Answer::new(307, [named, location, etag], b"Temporary Redirect")
        } else {
            let location = ("location", format!("{}/storage/{commit}/{file}", self.storage_url));
            let size = ("x-linked-size", bytes.len().to_string());
            Answer::new(302, [named, location, etag(&SHA256, ""), size], b"Found")
        }
    }
}

impl Answer {
    fn new<const N: usize>(status: u16, headers: [(&'static str, String); N], body: &[u8]) -> Self {
        Self { status, headers: headers.into(), body: body.into() }
    }
}
