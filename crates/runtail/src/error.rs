//! What set-up, flush and shutdown can report.

use std::fmt;
use std::path::PathBuf;

use runtail_core::content::RedactorError;
use runtail_core::settings::InvalidSetting;
use runtail_mapping::MappingError;

use crate::ExportError;

/// runtail could not be set up. The message names the setting.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum SetupError {
    /// The settings file could not be read or understood.
    #[error("{}: {problem}", path.display())]
    File {
        /// The file.
        path: PathBuf,
        /// What is wrong, and where.
        problem: String,
    },
    /// A setting or an environment variable has a value that cannot work.
    #[error(transparent)]
    Setting(#[from] InvalidSetting),
    /// A mapping could not be loaded.
    #[error(transparent)]
    Mapping(#[from] MappingError),
    /// A pattern in `content.redact` is not a regular expression.
    #[error("content.redact: {0}")]
    Redaction(RedactorError),
    /// The journal that was asked for is not there, or cannot be opened.
    #[error("{0}")]
    Journal(String),
    /// The destination could not be set up.
    #[error(transparent)]
    Export(#[from] ExportError),
}

/// As `Display`, since that is what a `main` that returns this error prints.
impl fmt::Debug for SetupError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Spans that should have been exported were not.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Undelivered {
    /// Spans that will be tried again: in the background after a flush, and from the journal by the
    /// next process after a shutdown.
    pub waiting: u64,
    /// Spans that were lost since the last flush.
    pub lost: u64,
    /// The last thing that went wrong, if the destination said.
    pub cause: Option<String>,
    /// Where spans wait on disk.
    pub journal: Option<PathBuf>,
}

impl fmt::Display for Undelivered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let place = self
            .journal
            .as_ref()
            .map(|dir| format!(" in {}", dir.display()))
            .unwrap_or_default();
        match (self.waiting, self.lost) {
            (0, 0) => write!(f, "the exporter did not finish"),
            (0, lost) => write!(f, "{lost} spans were lost"),
            (waiting, 0) => write!(f, "{waiting} spans are waiting{place}"),
            (waiting, lost) => write!(
                f,
                "{lost} spans were lost, and {waiting} are waiting{place}"
            ),
        }?;
        self.cause
            .iter()
            .try_for_each(|cause| write!(f, ": {cause}"))
    }
}

impl fmt::Debug for Undelivered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Undelivered {}
