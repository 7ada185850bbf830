//! Why a call has no whole reply.

use std::fmt;

use crate::json::{Raw, wire};

/// Why a call has no whole reply.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    /// The provider refused or failed the call.
    #[error(transparent)]
    Provider(ProviderError),
    /// The body stopped before the reply's end.
    #[error("the reply was cut off")]
    Incomplete,
    /// The body could not be read. The call itself may have succeeded.
    #[error(transparent)]
    Undecodable(DecodeError),
}

/// A body that is not of the format expected. It never quotes the body.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DecodeError {
    /// It is not JSON, or not UTF-8.
    #[error("the body is neither JSON nor an event stream of JSON")]
    NotJson,
    /// It is JSON of another kind.
    #[error("the body is JSON, but not of this provider's format")]
    WrongShape,
    /// It is past the decoder's limits.
    #[error("the reply is larger than 32 MiB or has more than 4096 parts")]
    TooLarge,
}

impl From<serde_json::Error> for DecodeError {
    fn from(error: serde_json::Error) -> Self {
        if error.is_data() {
            Self::WrongShape
        } else {
            Self::NotJson
        }
    }
}

/// An error that a provider sent.
#[derive(Clone, PartialEq, Eq, thiserror::Error)]
#[error("the provider answered with {kind} (HTTP {status})")]
pub struct ProviderError {
    /// The HTTP status, which is 200 for an error in the middle of a stream.
    pub status: u16,
    /// The provider's code, such as `rate_limit_error`, or else the status. Fit for `error.type`.
    pub kind: String,
    /// The provider's explanation. It can quote the request, so `Debug` and `Display` leave it out.
    pub message: String,
}

impl fmt::Debug for ProviderError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ProviderError")
            .field("status", &self.status)
            .field("kind", &self.kind)
            .finish_non_exhaustive()
    }
}

const MAX_KIND: usize = 64;
const MAX_MESSAGE: usize = 4096;

wire! {
    struct Body { error: Raw, code: Raw, status: Raw, r#type: Raw, message: Raw, detail: Raw }
}

impl ProviderError {
    /// Reads any provider's error object, alone or under `error`, or else takes `text` as the message.
    pub(crate) fn read(status: u16, text: &str) -> Self {
        let mut json = Raw::parse_text(text);
        json = json.items().first().copied().unwrap_or(json);
        let outer: Body = json.object();
        let inner: Body = outer.error.object();
        let is_code = |kind: &String| {
            let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte);
            (1..=MAX_KIND).contains(&kind.len()) && kind.bytes().all(allowed) && kind != "error"
        };
        let kinds = [
            inner.code,
            inner.status,
            inner.r#type,
            outer.code,
            outer.r#type,
        ];
        let number = inner
            .code
            .count()
            .filter(|_| status == 200)
            .unwrap_or(status.into());
        let messages = [
            inner.message,
            outer.error,
            outer.message,
            outer.detail,
            json,
        ];
        let message = messages.into_iter().find_map(Raw::string);
        let message = message.as_deref().unwrap_or(text);
        Self {
            status,
            kind: kinds
                .into_iter()
                .filter_map(Raw::string)
                .find(is_code)
                .unwrap_or_else(|| match number {
                    200 => "provider_error".into(),
                    _ => number.to_string(),
                }),
            message: message[..message.floor_char_boundary(MAX_MESSAGE)].into(),
        }
    }
}
