//! TLS, with the system's authorities or a private one.

use std::{io, path::Path, sync::Arc};

use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_name,
    },
    crypto::{CryptoProvider, aws_lc_rs},
    pki_types::{CertificateDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};
use tokio::net::TcpStream;
use tokio_rustls::{TlsConnector, client::TlsStream};
use tokio_util::either::Either;

use super::endpoint::Endpoint;
use crate::base::{error::Error, files};

const MAX_PEM_BYTES: usize = 16 << 20;

/// A connection, with or without TLS.
pub type Stream = Either<TcpStream, Box<TlsStream<TcpStream>>>;

pub struct Tls {
    connector: TlsConnector,
    server: ServerName<'static>,
}

impl Tls {
    /// `None` for a plain URL. With a file of `authorities`, no others are trusted.
    pub fn new(
        endpoint: &Endpoint,
        authorities: Option<&Path>,
        is_grpc: bool,
    ) -> Result<Option<Self>, Error> {
        if !endpoint.is_secure {
            let usage = "--ca-certificate needs a URL that starts with https://";
            return authorities.map_or(Ok(None), |_| Err(Error::Usage(usage.into())));
        }
        let failed =
            |cause: &dyn ToString| Error::Tls { url: endpoint.to_string(), cause: cause.to_string() };
        let provider = Arc::new(aws_lc_rs::default_provider());
        let verifier: Arc<dyn ServerCertVerifier> = match authorities {
            Some(path) => Arc::new(PrivateAuthorities::read(path, provider.clone())?),
            None => {
                Arc::new(rustls_platform_verifier::Verifier::new(provider.clone()).map_err(|it| failed(&it))?)
            }
        };
        let mut config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .expect("the default provider has the default versions")
            .dangerous()
            .with_custom_certificate_verifier(verifier)
            .with_no_client_auth();
        config.alpn_protocols = vec![if is_grpc { "h2" } else { "http/1.1" }.into()];
        let server = ServerName::try_from(endpoint.host_and_port().0.to_owned()).map_err(|it| failed(&it))?;
        Ok(Some(Self { connector: Arc::new(config).into(), server }))
    }

    pub async fn connect(&self, stream: TcpStream) -> io::Result<Stream> {
        Ok(Either::Right(self.connector.connect(self.server.clone(), stream).await?.into()))
    }
}

/// A failed handshake's cause, with a remedy.
pub fn explain(error: &io::Error) -> String {
    let remedy = match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(
            CertificateError::UnknownIssuer | CertificateError::BadSignature | CertificateError::Other(_),
        )) => "give the certificate of its authority with --ca-certificate",
        Some(rustls::Error::InvalidCertificate(_)) => "check the server's certificate, and the URL's host",
        _ => "if the port has no TLS, write http://",
    };
    format!("{error}; {remedy}")
}

/// Trusts the certificates in a file, and those that they signed.
#[derive(Debug)]
struct PrivateAuthorities {
    certificates: Vec<CertificateDer<'static>>,
    verifier: Arc<WebPkiServerVerifier>,
}

impl PrivateAuthorities {
    fn read(path: &Path, provider: Arc<CryptoProvider>) -> Result<Self, Error> {
        let unusable =
            || Error::Read { path: path.into(), cause: "it holds no valid PEM certificate".into() };
        let pem = files::read(path, MAX_PEM_BYTES)?;
        // A byte-order mark would hide the first line.
        let (pem, ..) = encoding_rs::UTF_8.decode(&pem);
        let certificates: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect();
        let certificates = certificates.map_err(|_| unusable())?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates.iter().cloned());
        let verifier = WebPkiServerVerifier::builder_with_provider(roots.into(), provider).build();
        Ok(Self { certificates, verifier: verifier.map_err(|_| unusable())? })
    }
}

impl ServerCertVerifier for PrivateAuthorities {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        match self.verifier.verify_server_cert(own, intermediates, name, ocsp, now) {
            // `openssl req -x509` marks a self-signed certificate as an authority's, which rustls refuses from a
            // server. It has checked the dates by then, and the user has vouched for these very bytes.
            Err(rustls::Error::InvalidCertificate(CertificateError::Other(_)))
                if self.certificates.iter().any(|trusted| trusted[..] == own[..]) =>
            {
                verify_server_name(&ParsedCertificate::try_from(own)?, name)?;
                Ok(ServerCertVerified::assertion())
            }
            result => result,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.verifier.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.verifier.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.verifier.supported_verify_schemes()
    }
}
