//! The three requests that the hub is asked: describe a file, list a revision's files, and download a file.

use std::{
    fs::File,
    io::{Read, Write},
    sync::Arc,
    time::Duration,
};

use indicatif::{HumanBytes, ProgressBar, ProgressFinish, ProgressStyle};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use ureq::{
    Agent, Body,
    http::{HeaderMap, Method, Request, Response, Uri},
    tls::{RootCerts, TlsConfig},
};

use super::{
    cache::{Blob, is_file_name},
    environment::Environment,
    failure::Failure,
};

const MAX_REDIRECTS: usize = 10;
const MAX_LISTING_BYTES: u64 = 32 << 20;
const ESCAPED_IN_NAME: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
const ESCAPED_IN_PATH: &AsciiSet = &ESCAPED_IN_NAME.remove(b'/');

const COMMIT: &str = "x-repo-commit";
const ERROR_CODE: &str = "x-error-code";
const LINKED_ETAG: &str = "x-linked-etag";
const LINKED_SIZE: &str = "x-linked-size";

pub(super) struct Client {
    agent: Agent,
    endpoint: String,
    token: Option<String>,
    repository: String,
    download_timeout: Duration,
}

/// What the hub says of a file at a revision.
pub(super) struct Description {
    pub commit: String,
    /// `None` if the commit has no such file.
    pub blob: Option<Blob>,
}

impl Client {
    pub fn new(environment: &Environment, owner: &str, repo: &str) -> Self {
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .user_agent(concat!("jitney/", env!("CARGO_PKG_VERSION")))
            .accept_encoding("identity")
            .http_status_as_error(false)
            .max_redirects(0);
        Self {
            agent: config.build().into(),
            endpoint: environment.endpoint.clone(),
            token: environment.token.clone(),
            repository: utf8_percent_encode(&format!("{owner}/{repo}"), ESCAPED_IN_PATH).to_string(),
            download_timeout: environment.download_timeout,
        }
    }

    pub fn describe(&self, revision: &str, file: &str, timeout: Duration) -> Result<Description, Failure> {
        let response = self.send(Method::HEAD, self.file_url(revision, file), Some(timeout))?;
        let headers = response.headers();
        let commit = header(headers, COMMIT);
        match (response.status().as_u16(), header(headers, ERROR_CODE), commit) {
            (200 | 301..=308, ..) => {
                Ok(Description { commit: checked_commit(commit)?, blob: Some(blob(headers)?) })
            }
            (404, Some("EntryNotFound") | None, Some(_)) => {
                Ok(Description { commit: checked_commit(commit)?, blob: None })
            }
            // Mirrors and proxies answer a bare 404 for many reasons, so only the list of files can prove absence.
            (404, Some("EntryNotFound") | None, None) => match self.list(revision, timeout)? {
                (_, files) if files.iter().any(|listed| listed == file) => Err(refusal(&response)),
                (commit, _) => Ok(Description { commit, blob: None }),
            },
            _ => Err(refusal(&response)),
        }
    }

    pub fn download(&self, commit: &str, file: &str, blob: &Blob, to: &mut File) -> Result<(), Failure> {
        let response = self.send(Method::GET, self.file_url(commit, file), None)?;
        if response.status() != 200 {
            return Err(refusal(&response));
        }
        // One byte too many is enough to fail the check of the size.
        let limit = blob.size.map_or(u64::MAX, |size| size.saturating_add(1));
        let mut body =
            progress_bar(file, blob.size).wrap_read(response.into_body().into_reader().take(limit));
        let mut buffer = vec![0; 1 << 16];
        // `io::copy` would not tell a failed connection from a full disk.
        while let count @ 1.. = body.read(&mut buffer).map_err(ureq::Error::from)? {
            to.write_all(&buffer[..count])?;
        }
        Ok(())
    }

    /// The commit that a revision names, and all of its files.
    fn list(&self, revision: &str, timeout: Duration) -> Result<(String, Vec<String>), Failure> {
        let revision = utf8_percent_encode(revision, ESCAPED_IN_NAME);
        let url = format!("{}/api/models/{}/revision/{revision}", self.endpoint, self.repository);
        let mut response = self.send(Method::GET, url, Some(timeout))?;
        if response.status() != 200 {
            return Err(refusal(&response));
        }
        let json = response.body_mut().with_config().limit(MAX_LISTING_BYTES).read_to_vec()?;
        let listing: Value = serde_json::from_slice(&json).unwrap_or_default();
        let name = |file: &Value| file["rfilename"].as_str().map(String::from);
        let files = listing["siblings"].as_array().and_then(|files| files.iter().map(name).collect());
        Ok((checked_commit(listing["sha"].as_str())?, files.ok_or(Failure::NotAHub("it lists no files"))?))
    }

    fn file_url(&self, revision: &str, file: &str) -> String {
        let revision = utf8_percent_encode(revision, ESCAPED_IN_NAME);
        let file = utf8_percent_encode(file, ESCAPED_IN_PATH);
        format!("{}/{}/resolve/{revision}/{file}", self.endpoint, self.repository)
    }

    /// Follows redirects. The hub describes a file on the redirect to its storage, so a successful response is given
    /// those headers too, and a `HEAD` stops as soon as it has them all.
    fn send(
        &self,
        method: Method,
        url: String,
        timeout: Option<Duration>,
    ) -> Result<Response<Body>, Failure> {
        let mut url = Uri::try_from(url).map_err(|_| Failure::BadUrl)?;
        let hub = origin(&url);
        let mut described = HeaderMap::new();
        for _ in 0..MAX_REDIRECTS {
            let token = self.token.as_deref().filter(|_| origin(&url) == hub);
            let mut response = self.send_once(&method, &url, token, timeout)?;
            let status = response.status();
            if !status.is_success() && !status.is_redirection() {
                return Ok(response);
            }
            for name in [COMMIT, LINKED_ETAG, LINKED_SIZE] {
                if let Some(value) = response.headers().get(name) {
                    described.entry(name).or_insert(value.clone());
                }
            }
            if status.is_success() || (method == Method::HEAD && described.len() == 3) {
                response.headers_mut().extend(described);
                return Ok(response);
            }
            let target = header(response.headers(), "location").and_then(|location| join(&url, location));
            url = target.ok_or(Failure::NotAHub("it redirects to no valid URL"))?;
        }
        Err(Failure::NotAHub("it redirects without end"))
    }

    /// With no `timeout`, the request may take any time, so long as the hub is never silent for too long.
    fn send_once(
        &self,
        method: &Method,
        url: &Uri,
        token: Option<&str>,
        timeout: Option<Duration>,
    ) -> Result<Response<Body>, Failure> {
        let mut request = Request::builder().method(method).uri(url);
        if let Some(token) = token {
            request = request.header("authorization", format!("Bearer {token}"));
        }
        let silence = timeout.or(Some(self.download_timeout));
        let request = self.agent.configure_request(request.body(()).map_err(|_| Failure::BadToken)?);
        let request = request
            .timeout_global(timeout)
            .timeout_resolve(silence)
            .timeout_connect(silence)
            .timeout_per_read(silence);
        Ok(self.agent.run(request.build())?)
    }
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

fn checked_commit(commit: Option<&str>) -> Result<String, Failure> {
    let commit = commit.filter(|commit| is_file_name(commit));
    commit.map(String::from).ok_or(Failure::NotAHub("it names no valid commit"))
}

fn blob(headers: &HeaderMap) -> Result<Blob, Failure> {
    let etag = header(headers, LINKED_ETAG).or(header(headers, "etag")).unwrap_or_default();
    let etag = etag.trim_start_matches("W/").trim_matches('"');
    if !is_file_name(etag) {
        return Err(Failure::NotAHub("it has no valid ETag"));
    }
    let size = header(headers, LINKED_SIZE).or(header(headers, "content-length"));
    Ok(Blob { etag: etag.into(), size: size.and_then(|size| size.parse().ok()) })
}

fn refusal(response: &Response<Body>) -> Failure {
    let code = header(response.headers(), ERROR_CODE).filter(|code| is_file_name(code));
    Failure::Status { status: response.status().as_u16(), code: code.unwrap_or_default().into() }
}

/// The scheme, host and port.
fn origin(url: &Uri) -> String {
    let authority = url.authority().map_or("", |authority| authority.as_str());
    format!("{}://{authority}", url.scheme_str().unwrap_or_default())
}

/// Where a `Location` header leads.
fn join(base: &Uri, location: &str) -> Option<Uri> {
    let url = if location.starts_with("https://") || location.starts_with("http://") {
        location.into()
    } else if location.starts_with("//") {
        format!("{}:{location}", base.scheme_str()?)
    } else if location.starts_with('/') {
        format!("{}{location}", origin(base))
    } else {
        format!("{}{}/{location}", origin(base), base.path().rsplit_once('/')?.0)
    };
    url.parse().ok()
}

/// The bar shows only on a terminal, so a large download is logged too.
fn progress_bar(file: &str, size: Option<u64>) -> ProgressBar {
    if let Some(size @ 1_000_000..) = size {
        tracing::info!("fetching {file} ({})", HumanBytes(size));
    }
    let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes} at {bytes_per_sec}");
    size.map_or_else(ProgressBar::no_length, ProgressBar::new)
        .with_style(style.expect("the template is valid"))
        .with_message(file.to_owned())
        .with_finish(ProgressFinish::AndClear)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_redirect_stays_on_the_hub_only_with_the_same_scheme_host_and_port() {
        let base = Uri::from_static("https://hub.test/o/r/file?a=1");
        let cases = [
            ("/api/file?b=2", "https://hub.test/api/file?b=2", true),
            ("other", "https://hub.test/o/r/other", true),
            ("https://hub.test/x", "https://hub.test/x", true),
            ("//cdn.test/x", "https://cdn.test/x", false),
            ("http://hub.test/x", "http://hub.test/x", false),
            ("https://hub.test:8443/x", "https://hub.test:8443/x", false),
        ];
        for (location, expected, stays) in cases {
            let target = join(&base, location).unwrap();
            assert_eq!((target.to_string().as_str(), origin(&target) == origin(&base)), (expected, stays));
        }
    }
}
