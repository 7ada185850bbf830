//! Finished spans as another language's SDK would send them.

use std::sync::atomic::{AtomicU64, Ordering};

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::common::v1::{AnyValue, InstrumentationScope, KeyValue};
use opentelemetry_proto::tonic::resource::v1::Resource;
pub use opentelemetry_proto::tonic::trace::v1::Span;
use opentelemetry_proto::tonic::trace::v1::status::StatusCode;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans, Status};
use xxhash_rust::xxh3::xxh3_128;

const START: u64 = 1_800_000_000_000_000_000;
const SECOND: u64 = 1_000_000_000;
const LOCAL_PARENT: u32 = 0x101;
const REMOTE_PARENT: u32 = 0x301;

/// The root of a new trace, with no agent in it.
pub fn plain(name: &str) -> Span {
    static MADE: AtomicU64 = AtomicU64::new(0);
    let id = xxh3_128(&MADE.fetch_add(1, Ordering::Relaxed).to_le_bytes()).to_be_bytes();
    Span {
        trace_id: id.into(),
        span_id: id[..8].into(),
        name: name.into(),
        start_time_unix_nano: START,
        end_time_unix_nano: START + 60 * SECOND,
        flags: LOCAL_PARENT,
        ..Span::default()
    }
}

/// An agent's invocation.
pub fn agent(name: &str) -> Span {
    plain(&format!("invoke_agent {name}"))
        .with("gen_ai.operation.name", "invoke_agent")
        .with("gen_ai.agent.name", name)
}

/// A model call of 100 tokens in and 10 out.
pub fn chat() -> Span {
    plain("chat gpt-4o-mini")
        .with("gen_ai.operation.name", "chat")
        .with("gen_ai.provider.name", "openai")
        .with("gen_ai.request.model", "gpt-4o-mini")
        .with_count("gen_ai.usage.input_tokens", 100)
        .with_count("gen_ai.usage.output_tokens", 10)
}

/// A tool call.
pub fn tool(name: &str) -> Span {
    plain(&format!("execute_tool {name}"))
        .with("gen_ai.operation.name", "execute_tool")
        .with("gen_ai.tool.name", name)
}

/// `steps` model calls and then their root, in the order that they end.
pub fn run(root: Span, steps: usize) -> Vec<Span> {
    let mut spans: Vec<_> = (0..steps).map(|_| chat().under(&root)).collect();
    spans.push(root);
    spans
}

/// Changes to a span.
pub trait Shape {
    /// Adds a string attribute.
    fn with(self, key: &str, text: impl Into<String>) -> Self;
    /// Adds an integer attribute.
    fn with_count(self, key: &str, count: i64) -> Self;
    /// Moves it into `parent`'s trace and time.
    fn under(self, parent: &Span) -> Self;
    /// Says that its parent is in another process.
    fn called_remotely(self) -> Self;
    /// Gives it Error status if `fails`.
    fn failing_if(self, fails: bool) -> Self;
}

impl Shape for Span {
    fn with(mut self, key: &str, text: impl Into<String>) -> Self {
        self.attributes
            .push(pair(key, Value::StringValue(text.into())));
        self
    }

    fn with_count(mut self, key: &str, count: i64) -> Self {
        self.attributes.push(pair(key, Value::IntValue(count)));
        self
    }

    fn under(self, parent: &Span) -> Self {
        Self {
            trace_id: parent.trace_id.clone(),
            parent_span_id: parent.span_id.clone(),
            start_time_unix_nano: parent.start_time_unix_nano + SECOND,
            end_time_unix_nano: parent.end_time_unix_nano - SECOND,
            ..self
        }
    }

    fn called_remotely(self) -> Self {
        Self {
            flags: REMOTE_PARENT,
            ..self
        }
    }

    fn failing_if(self, fails: bool) -> Self {
        let status = fails.then(|| Status {
            code: StatusCode::Error.into(),
            message: "it broke".into(),
        });
        Self { status, ..self }
    }
}

fn pair(key: &str, value: Value) -> KeyValue {
    KeyValue {
        key: key.into(),
        value: Some(AnyValue { value: Some(value) }),
        ..KeyValue::default()
    }
}

/// One service's spans as a request.
pub fn request(service: &str, spans: Vec<Span>) -> ExportTraceServiceRequest {
    let attributes = vec![pair("service.name", Value::StringValue(service.into()))];
    let scope = Some(InstrumentationScope {
        name: "foreign".into(),
        ..InstrumentationScope::default()
    });
    ExportTraceServiceRequest {
        resource_spans: vec![ResourceSpans {
            resource: Some(Resource {
                attributes,
                ..Resource::default()
            }),
            scope_spans: vec![ScopeSpans {
                scope,
                spans,
                ..ScopeSpans::default()
            }],
            ..ResourceSpans::default()
        }],
    }
}
