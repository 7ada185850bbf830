//! The ways out: OTLP, a file, or a `SpanExporter` that the application already has.

mod courier;
mod file;
mod otlp;
mod quiet;
mod runtime;
#[cfg(test)]
mod tests;
mod wrapped;

use std::error::Error;
use std::path::PathBuf;
use std::time::Duration;
use std::{fmt, io};

use opentelemetry_sdk::trace::SpanExporter;

pub(crate) use courier::{Courier, Delivery, Setback};
pub use file::SpanFile;
pub(crate) use file::open_private;
pub use otlp::{MetricsEndpoint, Otlp, Protocol};
pub(crate) use quiet::is_exporting;

type BoxError = Box<dyn Error + Send + Sync>;

/// Looks up an environment variable.
type Env<'a> = &'a dyn Fn(&str) -> Option<String>;

/// Where kept spans go. The default is [`Otlp`], set by the `OTEL_EXPORTER_OTLP_*` variables.
pub struct Destination(Kind);

enum Kind {
    Otlp(Box<Otlp>),
    File(SpanFile),
    Exporter(wrapped::Recipe),
}

impl Destination {
    /// A file of OTLP JSON Lines, with [`SpanFile`]'s default size and age limits.
    pub fn file(path: impl Into<PathBuf>) -> Self {
        SpanFile::new(path).into()
    }

    /// Any `SpanExporter`. `build` runs inside runtail's own Tokio runtime, so the exporter works
    /// whether or not the application has one. Build it in the closure, not before.
    ///
    /// The trait hides partial success and a server's retry delay, which [`Otlp`] sees.
    pub fn exporter<E, Err>(build: impl FnOnce() -> Result<E, Err> + Send + 'static) -> Self
    where
        E: SpanExporter + 'static,
        Err: Into<Box<dyn Error + Send + Sync>>,
    {
        Self(Kind::Exporter(wrapped::Recipe::new(build)))
    }

    /// Checks the settings and gets ready to send. Nothing is connected yet.
    pub(crate) fn open(self, env: Env<'_>) -> Result<Courier, ExportError> {
        Ok(match self.0 {
            Kind::Otlp(otlp) => Courier::new(otlp.open(env)?),
            Kind::File(file) => Courier::new(file.open()?),
            Kind::Exporter(recipe) => Courier::new(recipe.open(env)?),
        })
    }
}

impl Default for Destination {
    fn default() -> Self {
        Otlp::default().into()
    }
}

impl From<Otlp> for Destination {
    fn from(otlp: Otlp) -> Self {
        Self(Kind::Otlp(Box::new(otlp)))
    }
}

impl From<SpanFile> for Destination {
    fn from(file: SpanFile) -> Self {
        Self(Kind::File(file))
    }
}

impl fmt::Debug for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Kind::Otlp(otlp) => otlp.fmt(f),
            Kind::File(file) => file.fmt(f),
            Kind::Exporter(recipe) => f.write_str(recipe.name),
        }
    }
}

/// A destination could not be set up.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ExportError {
    /// A setting has a value that cannot be used.
    #[error("{name}: {problem}")]
    Setting {
        /// The environment variable or builder method.
        name: String,
        /// What is wrong with it.
        problem: String,
    },
    /// The closure given to [`Destination::exporter`] failed.
    #[error("the span exporter could not be built: {0}")]
    Exporter(Box<dyn Error + Send + Sync>),
    /// The system would not start a thread.
    #[error("the export thread could not be started: {0}")]
    Thread(io::Error),
}

impl ExportError {
    fn setting(name: impl Into<String>, problem: impl ToString) -> Self {
        Self::Setting {
            name: name.into(),
            problem: problem.to_string(),
        }
    }
}

/// A timeout in milliseconds, as the standard variables give it. Zero means no limit.
fn parse_timeout(name: &str, text: &str) -> Result<Duration, ExportError> {
    let millis = text.trim().parse().map_err(|_| {
        ExportError::setting(name, format!("{text:?} is not a number of milliseconds"))
    })?;
    Ok(usable_timeout(Duration::from_millis(millis)))
}

/// Stands a day in for "no limit", which keeps deadlines from overflowing.
fn usable_timeout(timeout: Duration) -> Duration {
    const LONGEST: Duration = Duration::from_hours(24);
    if timeout.is_zero() {
        LONGEST
    } else {
        timeout.min(LONGEST)
    }
}
