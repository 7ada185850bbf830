//! Whom we trust, and who we say we are.

use std::fmt::Display;
use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};

use super::settings::{Named, Settings};
use crate::export::ExportError;

pub(super) fn config(settings: &Settings) -> Result<ClientConfig, ExportError> {
    // Naming the provider leaves the process's default to the application.
    #[allow(
        deprecated,
        reason = "ring lacks post-quantum key exchange, but builds everywhere"
    )]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|error| ExportError::setting("TLS", error))?;
    if !settings.uses_tls() {
        return Ok(builder
            .with_root_certificates(RootCertStore::empty())
            .with_no_client_auth());
    }
    let builder = builder.with_root_certificates(roots(settings.certificate.as_ref())?);
    let Some((chain, key)) = &settings.identity else {
        return Ok(builder.with_no_client_auth());
    };
    let secret = PrivateKeyDer::from_pem_slice(&read(key)?)
        .map_err(|_| unusable(key, "it holds no unencrypted PEM private key"))?;
    builder
        .with_client_auth_cert(certificates(chain)?, secret)
        .map_err(|error| unusable(key, error))
}

fn roots(file: Option<&Named<PathBuf>>) -> Result<RootCertStore, ExportError> {
    let mut roots = RootCertStore::empty();
    let found = match file {
        Some(file) => certificates(file)?,
        None => rustls_native_certs::load_native_certs().certs,
    };
    roots.add_parsable_certificates(found);
    match file {
        _ if !roots.is_empty() => Ok(roots),
        Some(file) => Err(unusable(file, "it holds no valid certificate")),
        None => Err(ExportError::setting(
            "OTEL_EXPORTER_OTLP_CERTIFICATE",
            "it is not set, and the system has no root certificates",
        )),
    }
}

fn certificates(file: &Named<PathBuf>) -> Result<Vec<CertificateDer<'static>>, ExportError> {
    match CertificateDer::pem_slice_iter(&read(file)?).collect::<Result<Vec<_>, _>>() {
        Ok(found) if !found.is_empty() => Ok(found),
        _ => Err(unusable(file, "it holds no PEM certificate")),
    }
}

fn read(file: &Named<PathBuf>) -> Result<Vec<u8>, ExportError> {
    // The usual error would print the key.
    if file.value.to_string_lossy().contains("-----BEGIN") {
        return Err(file.error("it must be the path of a PEM file, not the file's text"));
    }
    let bytes = fs::read(&file.value).map_err(|error| unusable(file, error))?;
    Ok(bytes
        .strip_prefix("\u{feff}".as_bytes())
        .unwrap_or(&bytes)
        .to_vec())
}

fn unusable(file: &Named<PathBuf>, problem: impl Display) -> ExportError {
    file.error(format!("cannot use {}: {problem}", file.value.display()))
}
