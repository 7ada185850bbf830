//! Where the spans of replays go.

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{Sampler, SdkTracerProvider, SpanData, SpanExporter};
use runtail::settings::{Mode, Settings};
use runtail::{Agent, Destination, Runtail, SetupError, SpanFile, Undelivered};

/// A runtail for replays alone: it has no journal, and never sends to the team's collector. It is cheap to
/// clone.
#[derive(Clone)]
pub struct Tracing(Arc<(SdkTracerProvider, Runtail)>);

impl Tracing {
    /// Appends every replay to `file`, for `runtail show`, `diff` and `report`, or with no file discards
    /// them. `settings` give prices, the mapping, and how much content is written.
    pub fn new(settings: Settings, file: Option<&Path>) -> Result<Self, SetupError> {
        let is_discarded = file.is_none();
        let destination = match file {
            Some(path) => SpanFile::new(path).unlimited().into(),
            None => Destination::exporter(|| Ok::<_, std::convert::Infallible>(Discard)),
        };
        let runtail = Runtail::builder()
            .environment::<&str, &str>([])
            .configure(move |own| {
                (own.prices, own.mapping) = (settings.prices, settings.mapping);
                if !is_discarded {
                    own.content = settings.content;
                }
                own.mode = Mode::On;
                own.journal.enabled = false;
            })
            .destination(destination)
            .build()?;
        runtail.need_no_journal();
        let provider = SdkTracerProvider::builder()
            .with_sampler(Sampler::AlwaysOn)
            .with_span_processor(runtail.processor());
        Ok(Self(Arc::new((provider.build(), runtail))))
    }

    /// Waits until the replays that have ended are in the file.
    pub fn flush(&self) -> Result<(), Undelivered> {
        self.0.1.flush(Duration::from_secs(30))
    }

    pub(crate) fn agent(&self, name: &str) -> Agent {
        self.0.1.agent(&self.0.0, name)
    }
}

impl fmt::Debug for Tracing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tracing").finish_non_exhaustive()
    }
}

#[derive(Debug)]
struct Discard;

impl SpanExporter for Discard {
    async fn export(&self, _: Vec<SpanData>) -> OTelSdkResult {
        Ok(())
    }
}
