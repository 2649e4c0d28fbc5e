//! API keys, admin keys and TLS.

use std::sync::Arc;

use anyhow::anyhow;
use aws_lc_rs::digest::{SHA256, digest};
use http::{HeaderMap, header::AUTHORIZATION};
use jitney_config::{Key, Tls};
use rustls::{
    ServerConfig,
    crypto::aws_lc_rs::default_provider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use subtle::{Choice, ConstantTimeEq};
use tokio_rustls::TlsAcceptor;

use crate::base::failure::{Cause, Failure};

/// Digests all have one length, so comparing them does not reveal a key's length.
type KeyDigest = [u8; 32];

pub struct Access {
    api_keys: Vec<KeyDigest>,
    admin_keys: Vec<KeyDigest>,
    pub tls: Option<TlsAcceptor>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Privilege {
    Health,
    Caller,
    Admin,
}

impl Privilege {
    /// The router matches these parts of a path as they are sent, so no other spelling reaches the same handler.
    pub fn needed_for(path: &str) -> Self {
        let method = path.strip_prefix("/inference.GRPCInferenceService/").unwrap_or_default();
        if path.starts_with("/v2/health/")
            || matches!(path, "/health" | "/ping")
            || path.starts_with("/grpc.health.v1.Health/")
            || matches!(method, "ServerLive" | "ServerReady")
        {
            Self::Health
        } else if path.starts_with("/v2/repository/models/") || method.starts_with("RepositoryModel") {
            Self::Admin
        } else {
            Self::Caller
        }
    }
}

impl Access {
    pub fn new(config: &jitney_config::Access) -> anyhow::Result<Self> {
        let tls = config.tls.as_ref().map(acceptor).transpose()?;
        Ok(Self { api_keys: digests(&config.api_keys), admin_keys: digests(&config.admin_keys), tls })
    }

    pub fn set_keys(&mut self, config: &jitney_config::Access) {
        (self.api_keys, self.admin_keys) = (digests(&config.api_keys), digests(&config.admin_keys));
    }

    pub fn has_api_keys(&self) -> bool {
        !self.api_keys.is_empty()
    }

    /// An admin key is good for any call.
    pub fn check(&self, privilege: Privilege, headers: &HeaderMap) -> Result<(), Failure> {
        let (api_keys, what) = match privilege {
            Privilege::Admin if !self.admin_keys.is_empty() => (&[][..], "an admin key"),
            Privilege::Admin | Privilege::Caller if !self.api_keys.is_empty() => {
                (&self.api_keys[..], "an API key")
            }
            _ => return Ok(()),
        };
        let bearer =
            headers.get(AUTHORIZATION).and_then(|value| value.as_bytes().split_at_checked("bearer ".len()));
        let bearer = bearer.filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"bearer ")).map(|(_, key)| key);
        let is_known = |given: &[u8]| {
            let given = sha256(given.trim_ascii());
            bool::from(
                api_keys
                    .iter()
                    .chain(&self.admin_keys)
                    .fold(Choice::from(0), |found, key| found | key[..].ct_eq(&given)),
            )
        };
        let problem = || {
            format!(
                "this needs {what} that the server knows; send `Authorization: Bearer KEY` or `x-api-key: KEY`"
            )
        };
        let mut given = bearer.into_iter().chain(headers.get("x-api-key").map(|key| key.as_bytes()));
        given.any(is_known).then_some(()).ok_or_else(|| Failure::new(Cause::Unauthenticated, problem()))
    }
}

fn digests(keys: &[Key]) -> Vec<KeyDigest> {
    keys.iter().map(|Key(key)| sha256(key.as_bytes())).collect()
}

fn sha256(key: &[u8]) -> [u8; 32] {
    digest(&SHA256, key).as_ref().try_into().expect("a SHA-256 has 32 bytes")
}

pub fn acceptor(Tls { certificate, key }: &Tls) -> anyhow::Result<TlsAcceptor> {
    let chain = CertificateDer::pem_file_iter(certificate).and_then(Iterator::collect);
    let chain = chain
        .map_err(|error| anyhow!("`tls_certificate` {}: {error}; give a PEM file", certificate.display()))?;
    // The parser's own message may quote a line of the key.
    let private = PrivateKeyDer::from_pem_file(key).map_err(|_| {
        anyhow!(
            "`tls_key` {} cannot be read as a private key; give a PEM file with no passphrase",
            key.display()
        )
    })?;
    let builder = ServerConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()?;
    let mut config = (builder.with_no_client_auth().with_single_cert(chain, private)).map_err(|error| {
        anyhow!(
            "`tls_certificate` {} is no certificate for `tls_key` {}: {error}",
            certificate.display(),
            key.display()
        )
    })?;
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(Arc::new(config).into())
}
