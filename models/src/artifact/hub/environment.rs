//! The `HF_*` variables, read as `huggingface_hub` reads them.

use std::{env, fs, path::PathBuf, time::Duration};

const DEFAULT_ENDPOINT: &str = "https://huggingface.co";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Environment {
    pub cache: PathBuf,
    pub endpoint: String,
    pub token: Option<String>,
    pub offline: bool,
    /// The longest wait for a file's description.
    pub metadata_timeout: Duration,
    /// The longest silence during a download.
    pub download_timeout: Duration,
}

impl Environment {
    pub fn read() -> Self {
        let user_cache = path("XDG_CACHE_HOME").unwrap_or_else(|| user_home().join(".cache"));
        let home = path("HF_HOME").unwrap_or_else(|| user_cache.join("huggingface"));
        let token_file = path("HF_TOKEN_PATH").unwrap_or_else(|| home.join("token"));
        let token = text("HF_TOKEN")
            .or_else(|| text("HUGGING_FACE_HUB_TOKEN"))
            .or_else(|| Some(fs::read_to_string(token_file).ok()?.trim().to_owned()))
            .filter(|token| !token.is_empty() && !is_true(text("HF_HUB_DISABLE_IMPLICIT_TOKEN")));
        Self {
            cache: path("HF_HUB_CACHE").or_else(|| path("HUGGINGFACE_HUB_CACHE")).unwrap_or(home.join("hub")),
            endpoint: text("HF_ENDPOINT").as_deref().unwrap_or(DEFAULT_ENDPOINT).trim_end_matches('/').into(),
            token,
            offline: is_true(text("HF_HUB_OFFLINE").or_else(|| text("TRANSFORMERS_OFFLINE"))),
            metadata_timeout: timeout("HF_HUB_ETAG_TIMEOUT"),
            download_timeout: timeout("HF_HUB_DOWNLOAD_TIMEOUT"),
        }
    }
}

/// An empty variable counts as unset.
fn text(name: &str) -> Option<String> {
    Some(env::var(name).ok()?.trim().to_owned()).filter(|value| !value.is_empty())
}

fn path(name: &str) -> Option<PathBuf> {
    let path = PathBuf::from(env::var_os(name).filter(|value| !value.is_empty())?);
    Some(path.strip_prefix("~").map_or(path.clone(), |rest| user_home().join(rest)))
}

fn user_home() -> PathBuf {
    env::home_dir().unwrap_or_default()
}

fn is_true(value: Option<String>) -> bool {
    value.is_some_and(|value| ["1", "true", "yes", "on"].contains(&value.to_lowercase().as_str()))
}

fn timeout(name: &str) -> Duration {
    let seconds = text(name).and_then(|value| value.parse::<u32>().ok()).filter(|&seconds| seconds > 0);
    seconds.map_or(DEFAULT_TIMEOUT, |seconds| Duration::from_secs(seconds.into()))
}
