//! An error as it is recorded.

use std::any::type_name;
use std::borrow::Cow;
use std::error::Error;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub(super) type BoxError = Box<dyn Error + Send + Sync>;

/// Why a model call, a tool call or a user turn failed.
///
/// Closures may return any error. It is wrapped in one of these, whose [`kind`](Self::kind) is the name
/// of its type; return a `Failure` yourself to choose the kind. Kind and message can be rebuilt from a
/// recording and the original error cannot, so branch on those.
#[derive(Clone, Serialize, Deserialize)]
pub struct Failure {
    kind: Cow<'static, str>,
    message: String,
    #[serde(skip)]
    original: Option<Arc<dyn Error + Send + Sync>>,
}

impl Failure {
    /// `kind` becomes `error.type` and is always exported, so use a few fixed words such as `timeout` or
    /// `429`. `message` falls under the content settings.
    pub fn new(kind: impl Into<Cow<'static, str>>, message: impl Into<String>) -> Self {
        Self {
            kind: kind.into(),
            message: message.into(),
            original: None,
        }
    }

    /// The kind of error.
    pub fn kind(&self) -> &str {
        &self.kind
    }

    /// What went wrong.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// The error that the closure returned, if it was of this type.
    pub fn downcast_ref<E: Error + 'static>(&self) -> Option<&E> {
        self.original.as_ref()?.downcast_ref()
    }

    pub(super) fn wrap<E: Into<BoxError>>(error: E) -> Self {
        match error.into().downcast::<Self>() {
            Ok(failure) => *failure,
            Err(error) => Self {
                kind: kind_of::<E>().into(),
                message: error.to_string(),
                original: Some(error.into()),
            },
        }
    }

    /// For a guard that was dropped before it was finished.
    pub(super) fn unfinished() -> Self {
        Self::new(
            if std::thread::panicking() {
                "panic"
            } else {
                "cancelled"
            },
            "",
        )
    }
}

/// The name of an error type, unless it is one that can hold anything.
pub(super) fn kind_of<E>() -> &'static str {
    let name = type_name::<E>().split('<').next().unwrap_or_default();
    let is_catch_all = ["alloc::", "&", "anyhow::", "eyre::", "()"]
        .iter()
        .any(|prefix| name.starts_with(prefix));
    if is_catch_all { "_OTHER" } else { name }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.message.is_empty() {
            &self.kind
        } else {
            &self.message
        })
    }
}

/// A tool's error often quotes its arguments, so the message is left to `Display`.
impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Failure")
            .field("kind", &self.kind)
            .finish_non_exhaustive()
    }
}

impl Error for Failure {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.original.as_ref()?.source()
    }
}
