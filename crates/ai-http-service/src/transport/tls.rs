//! TLS with the system's roots, which are not loaded until a connection needs them.

use std::sync::{Arc, LazyLock};

use http::Uri;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio::sync::OnceCell;
use tokio_rustls::TlsConnector;
use tower_ai_core::{BoxError, SettingError};

use super::socket::BoxIo;

static SYSTEM_ROOTS: LazyLock<RootCertStore> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots
});

pub(super) struct Tls {
    extra_roots: RootCertStore,
    connector: OnceCell<TlsConnector>,
}

impl Tls {
    pub(super) fn new(extra_cas: &[Vec<u8>]) -> Result<Self, SettingError> {
        let mut extra_roots = RootCertStore::empty();
        for pem in extra_cas {
            add_roots(&mut extra_roots, pem).map_err(|error| {
                SettingError::new("extra_ca_pem", format!("cannot be used: {error}"))
            })?;
        }
        Ok(Self {
            extra_roots,
            connector: OnceCell::new(),
        })
    }

    /// Secures `io` to the host of `url`. Also says whether the two ends agreed on HTTP/2.
    pub(super) async fn handshake(
        &self,
        url: &Uri,
        io: BoxIo,
        offer_h2: bool,
    ) -> Result<(BoxIo, bool), BoxError> {
        let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
        let name = ServerName::try_from(host)?.to_owned();
        let mut protocols = vec![b"http/1.1".to_vec()];
        if offer_h2 {
            protocols.insert(0, b"h2".to_vec());
        }
        let connector = self.connector.get_or_try_init(|| self.configure()).await?;
        let stream = connector.with_alpn(protocols).connect(name, io).await?;
        let is_h2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
        Ok((Box::new(stream), is_h2))
    }

    async fn configure(&self) -> Result<TlsConnector, BoxError> {
        let mut roots = tokio::task::spawn_blocking(|| SYSTEM_ROOTS.clone()).await?;
        roots.extend(self.extra_roots.roots.iter().cloned());
        if roots.is_empty() {
            return Err("the system has no root certificates; install ca-certificates".into());
        }
        // Named, because rustls panics over its default when a program links two providers.
        #[allow(
            deprecated,
            reason = "ring has no post-quantum key exchange, but needs only a C compiler"
        )]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        Ok(Arc::new(config).into())
    }
}

fn add_roots(roots: &mut RootCertStore, pem: &[u8]) -> Result<(), BoxError> {
    let pem = pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(pem);
    let before = roots.len();
    for certificate in CertificateDer::pem_slice_iter(pem) {
        roots.add(certificate?)?;
    }
    if roots.len() == before {
        return Err("it has no `BEGIN CERTIFICATE` section".into());
    }
    Ok(())
}
