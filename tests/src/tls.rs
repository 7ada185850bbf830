//! A throwaway certificate authority.

use std::path::PathBuf;
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use tempfile::TempDir;

/// PEM files of an authority, and of a loopback server and a client that it vouches for.
pub struct Certificates(TempDir);

impl Certificates {
    /// Makes a new authority.
    pub fn generate() -> Self {
        let files = Self(TempDir::new().expect("a folder"));
        let write = |path: PathBuf, pem: String| std::fs::write(path, pem).expect("a PEM file");
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params
            .distinguished_name
            .push(DnType::CommonName, "test authority");
        let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        write(files.authority(), authority.pem());
        for (chain_path, key_path) in [files.server(), files.client()] {
            let key = KeyPair::generate().unwrap();
            let params = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
            write(
                chain_path,
                params.signed_by(&key, &authority).unwrap().pem(),
            );
            write(key_path, key.serialize_pem());
        }
        files
    }

    /// The authority's certificate.
    pub fn authority(&self) -> PathBuf {
        self.0.path().join("authority.pem")
    }

    /// The server's certificate and key.
    pub fn server(&self) -> (PathBuf, PathBuf) {
        (
            self.0.path().join("server.pem"),
            self.0.path().join("server.key"),
        )
    }

    /// The client's certificate and key.
    pub fn client(&self) -> (PathBuf, PathBuf) {
        (
            self.0.path().join("client.pem"),
            self.0.path().join("client.key"),
        )
    }

    pub(crate) fn server_config(&self, is_mutual: bool) -> Arc<ServerConfig> {
        let certificate = |path| CertificateDer::from_pem_file(path).unwrap();
        let mut roots = RootCertStore::empty();
        roots.add(certificate(self.authority())).unwrap();
        #[allow(deprecated, reason = "ring is what runtail itself builds with")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let verifier = match is_mutual {
            true => WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone())
                .build()
                .unwrap(),
            false => WebPkiClientVerifier::no_client_auth(),
        };
        let (chain, key) = self.server();
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_client_cert_verifier(verifier)
            .with_single_cert(
                vec![certificate(chain)],
                PrivateKeyDer::from_pem_file(key).unwrap(),
            )
            .unwrap();
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        config.into()
    }
}
