//! Opens TLS to a host, and verifies its certificate against the server's own roots.

use std::io;
use std::sync::Arc;

use rustls_pki_types::{CertificateDer, ServerName, UnixTime};
use tokio::net::TcpStream;
use tokio::sync::OnceCell;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use tokio_rustls::rustls::client::{WebPkiServerVerifier, verify_server_name};
use tokio_rustls::rustls::crypto::aws_lc_rs::default_provider;
use tokio_rustls::rustls::server::ParsedCertificate;
use tokio_rustls::rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};

use crate::agent::NetworkHost;

/// Performs the handshake with `host`, which is at the other end of `stream`.
pub async fn start_tls(stream: TcpStream, host: &NetworkHost) -> io::Result<TlsStream<TcpStream>> {
    static CONNECTOR: OnceCell<TlsConnector> = OnceCell::const_new();
    let connector = CONNECTOR.get_or_try_init(|| async { tokio::task::spawn_blocking(build_connector).await? }).await?;
    let name = match host {
        NetworkHost::Name(name) => ServerName::try_from(name.clone()).map_err(io::Error::other)?,
        NetworkHost::Address(address) => ServerName::from(*address),
    };
    connector.connect(name, stream).await
}

/// Reads the roots in `SSL_CERT_FILE` and `SSL_CERT_DIR`, or else the system's. This blocks.
fn build_connector() -> io::Result<TlsConnector> {
    let provider = Arc::new(default_provider());
    let roots = rustls_native_certs::load_native_certs().certs;
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(roots.iter().cloned());
    let chains = WebPkiServerVerifier::builder_with_provider(store.into(), provider.clone()).build().map_err(|_| {
        io::Error::other("the server has no TLS roots; install ca-certificates, or correct its SSL_CERT_FILE")
    })?;
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let builder = builder.map_err(io::Error::other)?.dangerous();
    let config =
        builder.with_custom_certificate_verifier(Arc::new(RootVerifier { chains, roots })).with_no_client_auth();
    Ok(Arc::new(config).into())
}

/// Verifies chains as rustls does. Like curl, it also accepts a host whose own certificate is one of the roots.
#[derive(Debug)]
struct RootVerifier {
    chains: Arc<WebPkiServerVerifier>,
    roots: Vec<CertificateDer<'static>>,
}

impl ServerCertVerifier for RootVerifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self.chains.verify_server_cert(certificate, intermediates, name, ocsp_response, now) {
            // `openssl req -x509` marks a self-signed certificate as an authority's, which rustls refuses in a host.
            // It has checked the dates by then, and reports those with errors of their own.
            Err(Error::InvalidCertificate(CertificateError::Other(_))) if self.roots.contains(certificate) => {
                verify_server_name(&ParsedCertificate::try_from(certificate)?, name)?;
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
    ) -> Result<HandshakeSignatureValid, Error> {
        self.chains.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.chains.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.chains.supported_verify_schemes()
    }
}
