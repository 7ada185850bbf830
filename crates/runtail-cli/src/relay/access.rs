//! Who may send to the relay, and how it proves who it is.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use clap::ValueHint;
use http::HeaderMap;
use http::header::{AUTHORIZATION, ORIGIN};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use sha2::{Digest, Sha256};
use tokio_rustls::TlsAcceptor;

use super::answer::{Fault, Problem};
use crate::terminal;

const TOKEN_VARIABLE: &str = "RUNTAIL_RELAY_TOKEN";

#[derive(clap::Args, Default)]
#[group(skip)]
pub(super) struct Args {
    /// Require one of the bearer tokens in this file, which has one on each line [default: $RUNTAIL_RELAY_TOKEN]
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    token_file: Option<PathBuf>,
    /// Listen beyond loopback with no token, on a network that you trust
    #[arg(long, conflicts_with = "token_file")]
    allow_anonymous: bool,
    /// Serve TLS with this PEM certificate chain
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's PEM private key
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, requires = "tls_cert")]
    tls_key: Option<PathBuf>,
}

#[derive(Default)]
pub(super) struct Access {
    /// Digests, so that the time a comparison takes says nothing about a token. Empty if none is needed.
    tokens: Vec<[u8; 32]>,
    pub(super) tls: Option<TlsAcceptor>,
}

impl Access {
    pub(super) fn load(args: &Args) -> Result<Self> {
        let tokens = match (&args.token_file, std::env::var_os(TOKEN_VARIABLE)) {
            (Some(path), _) => tokens(&read(path)?).with_context(|| path.display().to_string())?,
            (None, Some(text)) => tokens(&text.to_string_lossy()).context(TOKEN_VARIABLE)?,
            (None, None) => Vec::new(),
        };
        let identity = args.tls_cert.as_ref().zip(args.tls_key.as_ref());
        let tls = identity.map(|(chain, key)| tls(chain, key)).transpose()?;
        Ok(Self { tokens, tls })
    }

    /// Whether the relay may listen on `address`.
    pub(super) fn check_address(&self, address: SocketAddr, args: &Args) -> Result<()> {
        if address.ip().to_canonical().is_loopback() {
            return Ok(());
        }
        ensure!(
            !self.tokens.is_empty() || args.allow_anonymous,
            "other machines can reach {address}, so it needs a token: give --token-file or set \
             {TOKEN_VARIABLE}, or give --allow-anonymous on a network that you trust"
        );
        if !self.tokens.is_empty() && self.tls.is_none() {
            terminal::warn(format_args!(
                "tokens and spans reach {address} unencrypted; give --tls-cert and --tls-key"
            ));
        }
        Ok(())
    }

    /// Whether a request with these headers may be served.
    pub(super) fn admit(&self, headers: &HeaderMap) -> Result<(), Problem> {
        if self.tokens.is_empty() {
            // Any web page can make a browser send to loopback.
            return match headers.contains_key(ORIGIN) {
                true => Err(Fault::Forbidden.because("the relay takes no requests from web pages")),
                false => Ok(()),
            };
        }
        let credentials = headers
            .get(AUTHORIZATION)
            .and_then(|value| value.to_str().ok());
        let token = credentials
            .and_then(|credentials| credentials.split_once(' '))
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        match token {
            Some((_, token)) if self.tokens.contains(&digest(token)) => Ok(()),
            Some(_) => Err(Fault::Unauthenticated.because("the relay does not know this token")),
            None => Err(Fault::Unauthenticated.because(
                "the relay needs a token: set OTEL_EXPORTER_OTLP_TRACES_HEADERS=authorization=Bearer%20TOKEN",
            )),
        }
    }
}

fn read(path: &Path) -> Result<String> {
    runtail_mapping::read_text(path).with_context(|| format!("cannot read {}", path.display()))
}

fn digest(token: &str) -> [u8; 32] {
    Sha256::digest(token.trim()).into()
}

fn tokens(text: &str) -> Result<Vec<[u8; 32]>> {
    let lines: Vec<_> = text
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty())
        .collect();
    ensure!(!lines.is_empty(), "it holds no token");
    ensure!(
        lines
            .iter()
            .all(|line| line.bytes().all(|byte| byte.is_ascii_graphic())),
        "a token is printable ASCII with no spaces"
    );
    Ok(lines.into_iter().map(digest).collect())
}

fn tls(chain: &Path, key: &Path) -> Result<TlsAcceptor> {
    let certificates: Result<Vec<_>, _> =
        CertificateDer::pem_slice_iter(read(chain)?.as_bytes()).collect();
    let certificates = certificates.ok().filter(|found| !found.is_empty());
    let certificates =
        certificates.with_context(|| format!("{} holds no PEM certificate", chain.display()))?;
    let secret = PrivateKeyDer::from_pem_slice(read(key)?.as_bytes())
        .map_err(|_| anyhow!("{} holds no unencrypted PEM private key", key.display()))?;
    #[allow(
        deprecated,
        reason = "ring lacks post-quantum key exchange, but builds everywhere"
    )]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(certificates, secret)
        .with_context(|| format!("cannot use {} with {}", chain.display(), key.display()))?;
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(Arc::new(config).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn beyond_loopback_takes_a_token_or_the_opt_out() {
        let allows = |address: &str, tokens: &[&str], allow_anonymous| {
            let access = Access {
                tokens: tokens.iter().copied().map(digest).collect(),
                tls: None,
            };
            let args = Args {
                allow_anonymous,
                ..Args::default()
            };
            access
                .check_address(address.parse().unwrap(), &args)
                .is_ok()
        };
        assert!(allows("127.0.0.1:1", &[], false) && allows("[::1]:1", &[], false));
        for address in ["0.0.0.0:1", "[::]:1"] {
            assert!(!allows(address, &[], false));
            assert!(allows(address, &["secret"], false) && allows(address, &[], true));
        }
    }
}
