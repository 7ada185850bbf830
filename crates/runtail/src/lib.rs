//! Record AI agent runs with OpenTelemetry, and keep the ones worth reading.
