//! The exporter's settings: the builder, then the standard variables, then the defaults.

use std::cmp::Reverse;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::{AUTHORIZATION, USER_AGENT};
use http::{HeaderMap, HeaderName, HeaderValue, Uri};
use percent_encoding::percent_decode_str;

use crate::export::{Env, ExportError, parse_timeout, usable_timeout};

const AGENT: &str = concat!(
    "runtail/",
    env!("CARGO_PKG_VERSION"),
    " (Rust OTLP exporter)"
);
const GRPC_PORT: u16 = 4317;
pub(super) const TRACES_PATH: &str = "/v1/traces";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
/// Hiding shorter header values would garble a receiver's message.
const MIN_SECRET_LEN: usize = 6;

/// How OTLP travels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Protocol {
    /// gRPC, usually on port 4317.
    Grpc,
    /// Protobuf over HTTP, usually on port 4318.
    HttpProtobuf,
}

/// An OTLP receiver, such as the OpenTelemetry Collector.
///
/// What is not set here comes from `OTEL_EXPORTER_OTLP_TRACES_*`, then `OTEL_EXPORTER_OTLP_*`.
///
/// ```
/// let destination = runtail::Otlp::default()
///     .endpoint("https://collector.example.com:4317")
///     .header("x-tenant", "support")
///     .gzip(true);
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct Otlp {
    endpoint: Option<String>,
    protocol: Option<Protocol>,
    headers: Vec<(String, String)>,
    gzip: Option<bool>,
    timeout: Option<Duration>,
    certificate: Option<PathBuf>,
    identity: Option<(PathBuf, PathBuf)>,
}

impl Otlp {
    /// The receiver's URL; by default port 4318 or 4317 of `localhost`.
    /// Over HTTP, a URL with no path gets `/v1/traces`.
    pub fn endpoint(mut self, url: impl Into<String>) -> Self {
        self.endpoint = Some(url.into());
        self
    }

    /// The protocol; by default gRPC for port 4317, and HTTP for any other.
    pub fn protocol(mut self, protocol: Protocol) -> Self {
        self.protocol = Some(protocol);
        self
    }

    /// Adds a header to every request, replacing one of that name from the environment.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// Whether requests are compressed; by default not.
    pub fn gzip(mut self, gzip: bool) -> Self {
        self.gzip = Some(gzip);
        self
    }

    /// How long one request may take; by default 10 s.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }

    /// A PEM file of the authorities to trust, in place of the system's.
    pub fn certificate(mut self, path: impl Into<PathBuf>) -> Self {
        self.certificate = Some(path.into());
        self
    }

    /// PEM files of this client's certificate chain and private key, for mutual TLS.
    pub fn client_certificate(
        mut self,
        chain: impl Into<PathBuf>,
        key: impl Into<PathBuf>,
    ) -> Self {
        self.identity = Some((chain.into(), key.into()));
        self
    }

    pub(super) fn resolve(self, env: Env<'_>) -> Result<Settings, ExportError> {
        let protocols = [
            ("grpc", Protocol::Grpc),
            ("http/protobuf", Protocol::HttpProtobuf),
        ];
        let protocol = choice(self.protocol, env, "PROTOCOL", &protocols)?;
        let gzip = choice(
            self.gzip,
            env,
            "COMPRESSION",
            &[("gzip", true), ("none", false)],
        )?;
        let timeout = match (self.timeout, variable(env, "TIMEOUT")) {
            (Some(timeout), _) => usable_timeout(timeout),
            (None, Some(found)) => parse_timeout(&found.name, &found.value)?,
            (None, None) => DEFAULT_TIMEOUT,
        };
        let address = Address::resolve(self.endpoint, protocol, env)?;
        let headers = headers(&self.headers, address.login.as_deref(), env)?;
        let certificate = self
            .certificate
            .map(|path| Named::new("Otlp::certificate", path));
        Ok(Settings {
            secrets: secrets(&headers, &address.url),
            endpoint: address.url,
            protocol: address.protocol,
            headers,
            gzip: gzip.unwrap_or(false),
            timeout,
            certificate: certificate.or_else(|| path_variable(env, "CERTIFICATE")),
            identity: identity(self.identity, env)?,
        })
    }
}

impl fmt::Debug for Otlp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let url = self
            .endpoint
            .as_deref()
            .and_then(|url| url.parse::<Uri>().ok());
        f.debug_struct("Otlp")
            .field("host", &url.as_ref().and_then(Uri::host))
            .field("protocol", &self.protocol)
            .field("headers", &self.headers.len())
            .field("gzip", &self.gzip)
            .field("timeout", &self.timeout)
            .finish_non_exhaustive()
    }
}

pub(super) struct Settings {
    pub endpoint: Uri,
    pub protocol: Protocol,
    pub headers: HeaderMap,
    /// Text to keep out of messages, the longest first.
    pub secrets: Vec<String>,
    pub gzip: bool,
    pub timeout: Duration,
    pub certificate: Option<Named<PathBuf>>,
    pub identity: Option<Identity>,
}

/// A client's certificate chain and its key.
type Identity = (Named<PathBuf>, Named<PathBuf>);

impl Settings {
    pub(super) fn uses_tls(&self) -> bool {
        self.endpoint.scheme_str() == Some("https")
    }

    pub(super) fn describe(&self) -> String {
        let url = self.endpoint.to_string();
        let url = url
            .split('?')
            .next()
            .unwrap_or_default()
            .trim_end_matches('/');
        match self.protocol {
            Protocol::Grpc => format!("{url} (gRPC)"),
            Protocol::HttpProtobuf => format!("{url} (HTTP)"),
        }
    }
}

/// A value, and the variable or method that gave it.
pub(super) struct Named<T> {
    name: String,
    pub value: T,
}

impl<T> Named<T> {
    fn new(name: impl Into<String>, value: T) -> Self {
        Self {
            name: name.into(),
            value,
        }
    }

    pub(super) fn error(&self, problem: impl ToString) -> ExportError {
        ExportError::setting(&self.name, problem)
    }
}

/// An empty variable counts as unset.
fn variable(env: Env<'_>, suffix: &str) -> Option<Named<String>> {
    ["TRACES_", ""].into_iter().find_map(|signal| {
        let name = format!("OTEL_EXPORTER_OTLP_{signal}{suffix}");
        let value = env(&name)?.trim().to_owned();
        (!value.is_empty()).then_some(Named { name, value })
    })
}

fn path_variable(env: Env<'_>, suffix: &str) -> Option<Named<PathBuf>> {
    variable(env, suffix).map(|found| Named::new(found.name, found.value.into()))
}

fn choice<T: Copy>(
    built: Option<T>,
    env: Env<'_>,
    suffix: &str,
    choices: &[(&str, T); 2],
) -> Result<Option<T>, ExportError> {
    let (None, Some(found)) = (built, variable(env, suffix)) else {
        return Ok(built);
    };
    let [(first, _), (second, _)] = choices;
    let chosen = choices
        .iter()
        .find(|(word, _)| word.eq_ignore_ascii_case(&found.value));
    chosen.map(|&(_, value)| Some(value)).ok_or_else(|| {
        found.error(format!(
            "expected {first} or {second}, found {:?}",
            found.value
        ))
    })
}

fn identity(
    built: Option<(PathBuf, PathBuf)>,
    env: Env<'_>,
) -> Result<Option<Identity>, ExportError> {
    if let Some((chain, key)) = built {
        let named = |path| Named::new("Otlp::client_certificate", path);
        return Ok(Some((named(chain), named(key))));
    }
    match (
        path_variable(env, "CLIENT_CERTIFICATE"),
        path_variable(env, "CLIENT_KEY"),
    ) {
        (Some(chain), None) => Err(chain.error("it needs OTEL_EXPORTER_OTLP_CLIENT_KEY too")),
        (None, Some(key)) => Err(key.error("it needs OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE too")),
        (chain, key) => Ok(chain.zip(key)),
    }
}

struct Address {
    url: Uri,
    protocol: Protocol,
    /// The `user:password` that the URL had.
    login: Option<String>,
}

impl Address {
    /// Errors do not quote the URL, which may hold a password.
    fn resolve(
        built: Option<String>,
        protocol: Option<Protocol>,
        env: Env<'_>,
    ) -> Result<Self, ExportError> {
        let is_built = built.is_some();
        let given = built.map(|url| Named::new("Otlp::endpoint", url));
        let given = given
            .or_else(|| variable(env, "ENDPOINT"))
            .unwrap_or_else(|| {
                let port = if protocol == Some(Protocol::Grpc) {
                    GRPC_PORT
                } else {
                    4318
                };
                Named::new("the default endpoint", format!("http://localhost:{port}"))
            });
        let invalid = || given.error("expected a URL such as http://localhost:4318");
        let text = if given.value.contains("://") {
            given.value.clone()
        } else {
            let insecure = choice(None, env, "INSECURE", &[("true", true), ("false", false)])?;
            let scheme = if insecure == Some(true) {
                "http"
            } else {
                "https"
            };
            format!("{scheme}://{}", given.value)
        };
        let url: Uri = text.parse().map_err(|_| invalid())?;
        let (Some(scheme @ ("http" | "https")), Some(authority), Some(name)) =
            (url.scheme_str(), url.authority(), url.host())
        else {
            return Err(invalid());
        };
        let (login, host) = match authority.as_str().rsplit_once('@') {
            Some((login, host)) => (Some(login.to_owned()), host),
            None => (None, authority.as_str()),
        };
        if name.is_empty() || (host != name && url.port_u16().is_none()) {
            return Err(invalid());
        }
        let protocol = protocol.unwrap_or(match url.port_u16() {
            Some(GRPC_PORT) => Protocol::Grpc,
            _ => Protocol::HttpProtobuf,
        });
        let base = url.path().trim_end_matches('/');
        let is_base = if is_built {
            base.is_empty()
        } else {
            !given.name.contains("TRACES")
        };
        let query = url
            .query()
            .map(|query| format!("?{query}"))
            .unwrap_or_default();
        let path = match protocol {
            Protocol::Grpc => base.trim_end_matches(TRACES_PATH).to_owned(),
            _ if is_base && !base.ends_with(TRACES_PATH) => format!("{base}{TRACES_PATH}{query}"),
            _ => format!("{}{query}", url.path()),
        };
        let url = format!("{scheme}://{host}{path}")
            .parse()
            .map_err(|_| invalid())?;
        Ok(Self {
            url,
            protocol,
            login,
        })
    }
}

/// Errors give a header's position and never its text, which may be a token.
fn headers(
    built: &[(String, String)],
    login: Option<&str>,
    env: Env<'_>,
) -> Result<HeaderMap, ExportError> {
    let decode = |text: &str| Vec::from_iter(percent_decode_str(text.trim()));
    let mut headers = HeaderMap::new();
    headers.insert(USER_AGENT, HeaderValue::from_static(AGENT));
    let mut add = |name: &[u8], value: &[u8]| {
        let mut value = HeaderValue::from_bytes(value).ok()?;
        value.set_sensitive(true);
        headers
            .try_insert(HeaderName::from_bytes(name).ok()?, value)
            .ok()
    };
    if let Some(login) = login {
        let value = format!("Basic {}", BASE64_STANDARD.encode(decode(login)));
        add(AUTHORIZATION.as_ref(), value.as_bytes());
    }
    if let Some(list) = variable(env, "HEADERS") {
        let entries = list
            .value
            .split(',')
            .filter(|entry| !entry.trim().is_empty());
        for (entry, position) in entries.zip(1..) {
            entry
                .split_once('=')
                .and_then(|(name, value)| add(&decode(name), &decode(value)))
                .ok_or_else(|| list.error(format!("entry {position} is not a valid name=value")))?;
        }
    }
    for ((name, value), position) in built.iter().zip(1..) {
        add(name.as_bytes(), value.as_bytes()).ok_or_else(|| {
            let problem = format!("header {position} has a character that HTTP does not allow");
            ExportError::setting("Otlp::header", problem)
        })?;
    }
    Ok(headers)
}

fn secrets(headers: &HeaderMap, url: &Uri) -> Vec<String> {
    let values = headers.values().filter(|value| value.is_sensitive());
    // The last word of `Bearer TOKEN` is the part that servers echo.
    let tokens = values.filter_map(|value| value.to_str().ok()?.rsplit(' ').next());
    let parameters = url.query().unwrap_or_default().split('&');
    let mut secrets: Vec<_> = tokens
        .chain(parameters.filter_map(|pair| Some(pair.split_once('=')?.1)))
        .filter(|secret| secret.len() >= MIN_SECRET_LEN)
        .map(str::to_owned)
        .collect();
    secrets.sort_by_key(|secret| Reverse(secret.len()));
    secrets
}
