//! A client for an OpenAI-compatible Chat Completions endpoint.

use std::env;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderValue, Request, Response, Uri};
use http_body_util::{BodyExt, Full, Limited};
use hyper_rustls::{ConfigBuilderExt, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use runtail::{Failure, Message, Reply, ToolDefinition};
use runtail_providers::{Detail, Format};
use runtail_replay::internal::Model;

use super::request;

const KEY: &str = "RUNTAIL_API_KEY";
const MAX_REPLY_LEN: usize = 32 << 20;
/// For rate limits and servers' errors, which say nothing about the case.
const RETRIES: u32 = 3;
const LONGEST_WAIT: Duration = Duration::from_secs(30);

pub(super) struct Endpoint {
    client: Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
    url: Uri,
    provider: &'static str,
    key: Option<(String, HeaderValue)>,
    timeout: Duration,
}

impl Endpoint {
    pub(super) fn new(base_url: &str, timeout: Duration) -> Result<Self> {
        let url = chat_url(base_url)?;
        let (host, is_secure) = (
            url.host().unwrap_or_default(),
            url.scheme_str() == Some("https"),
        );
        let var = |name| Some(env::var(name).ok()?.trim().to_owned()).filter(|key| !key.is_empty());
        // OpenAI's key is in many shells, and must not go to whichever server is being tried.
        let key = var(KEY)
            .or_else(|| var("OPENAI_API_KEY").filter(|_| is_secure && host == "api.openai.com"));
        let is_local = host == "localhost"
            || host
                .trim_matches(['[', ']'])
                .parse()
                .is_ok_and(|ip: IpAddr| ip.is_loopback());
        if key.is_some() && !is_secure && !is_local {
            bail!("{KEY} would go to {host} unencrypted; use https, or unset it");
        }
        let key = key.map(|key| {
            let mut header = HeaderValue::try_from(format!("Bearer {key}"))
                .context("the API key has characters that a header cannot hold")?;
            header.set_sensitive(true);
            anyhow::Ok((key, header))
        });

        #[allow(
            deprecated,
            reason = "ring lacks post-quantum key exchange, but builds everywhere"
        )]
        let crypto = Arc::new(rustls::crypto::ring::default_provider());
        let tls = rustls::ClientConfig::builder_with_provider(crypto)
            .with_safe_default_protocol_versions()?;
        let tls = match is_secure {
            true => tls
                .with_native_roots()
                .context("cannot read the system's root certificates")?,
            false => tls.with_root_certificates(rustls::RootCertStore::empty()),
        };
        let connector = HttpsConnectorBuilder::new()
            .with_tls_config(tls.with_no_client_auth())
            .https_or_http()
            .enable_http1();
        Ok(Self {
            client: Client::builder(TokioExecutor::new()).build(connector.build()),
            provider: format().provider(host),
            key: key.transpose()?,
            url,
            timeout,
        })
    }

    async fn post(&self, body: Bytes) -> Result<Response<Bytes>> {
        let mut request = Request::post(&self.url).header(CONTENT_TYPE, "application/json");
        if let Some((_, header)) = &self.key {
            request = request.header(AUTHORIZATION, header);
        }
        let (head, body) = self
            .client
            .request(request.body(Full::new(body))?)
            .await?
            .into_parts();
        let body = Limited::new(body, MAX_REPLY_LEN)
            .collect()
            .await
            .map_err(|error| anyhow!(error))?;
        Ok(Response::from_parts(head, body.to_bytes()))
    }

    fn decode(&self, response: &Response<Bytes>) -> Result<Reply, Failure> {
        let status = response.status().as_u16();
        // Some servers quote the key that they turn down.
        let mut body = String::from_utf8_lossy(response.body()).into_owned();
        if let Some((key, _)) = self
            .key
            .as_ref()
            .filter(|(key, _)| status != 200 || key.len() >= 16)
        {
            body = body.replace(key, "[key]");
        }
        format()
            .decode_reply(status, body.as_bytes(), Detail::Content)
            .into_result()
            .map_err(|failure| match failure {
                runtail_providers::Failure::Provider(error) => {
                    let hint = if status == 401 && self.key.is_none() {
                        format!(" (set {KEY})")
                    } else {
                        String::new()
                    };
                    Failure::new(
                        error.kind,
                        format!("HTTP {status}: {}{hint}", terminal_line(&error.message)),
                    )
                }
                other => Failure::new("unreadable_reply", other.to_string()),
            })
    }
}

impl Model for Endpoint {
    fn provider(&self) -> &str {
        self.provider
    }

    async fn complete(
        &self,
        model: &str,
        messages: &[Message],
        tools: &[ToolDefinition],
    ) -> Result<Reply, Failure> {
        let body = Bytes::from(request::body(model, messages, tools).to_string());
        let mut retries = 0;
        loop {
            let response = match tokio::time::timeout(self.timeout, self.post(body.clone())).await {
                Ok(Ok(response)) => response,
                Ok(Err(error)) => {
                    return Err(Failure::new(
                        "transport",
                        format!("cannot reach the endpoint: {error:#}"),
                    ));
                }
                Err(_) => {
                    return Err(Failure::new(
                        "timeout",
                        "the endpoint did not answer within --timeout",
                    ));
                }
            };
            let status = response.status();
            if retries == RETRIES || !(status.is_server_error() || status.as_u16() == 429) {
                return self.decode(&response);
            }
            let asked = response
                .headers()
                .get(RETRY_AFTER)
                .and_then(|value| value.to_str().ok()?.parse().ok());
            let wait = asked.map_or(Duration::from_millis(500 << retries), Duration::from_secs);
            tokio::time::sleep(wait.min(LONGEST_WAIT)).await;
            retries += 1;
        }
    }
}

fn terminal_line(text: &str) -> String {
    crate::terminal::shorten(text.trim(), 300)
}

fn format() -> runtail_providers::Endpoint {
    Format::OpenAiChat.into()
}

/// The URL is never quoted, since people put keys in it.
fn chat_url(base: &str) -> Result<Uri> {
    let (path, query) = base
        .trim()
        .split_at(base.trim().find('?').unwrap_or(base.trim().len()));
    let path = path
        .trim_end_matches('/')
        .trim_end_matches("/chat/completions");
    let url = format!("{path}/chat/completions{query}")
        .parse::<Uri>()
        .ok();
    let url = url.filter(|url| {
        matches!(url.scheme_str(), Some("http" | "https"))
            && url.host().is_some_and(|host| !host.is_empty())
    });
    let url = url.context("--base-url must be a URL such as http://localhost:11434/v1")?;
    if url
        .authority()
        .is_some_and(|authority| authority.as_str().contains('@'))
    {
        bail!("--base-url must not hold a password; put the key in {KEY}");
    }
    Ok(url)
}
