//! Record AI agent runs with OpenTelemetry, and keep the ones worth reading.

#[allow(dead_code, unused_imports)]
mod export;

pub use export::{Destination, ExportError, Otlp, Protocol, SpanFile};
