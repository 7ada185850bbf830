//! Spans as a receiver sees them, decoded by opentelemetry-proto and not by our own code.

use std::ops::Deref;
use std::path::Path;
use std::sync::Arc;

use opentelemetry::TraceId;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::common::v1::{InstrumentationScope, KeyValue};
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::status::StatusCode;
use opentelemetry_proto::tonic::trace::v1::{Span, span};

/// A span that arrived. It dereferences to the span's own fields.
#[derive(Clone, Debug, PartialEq)]
pub struct Received {
    /// The span.
    pub span: Span,
    /// Its resource.
    pub resource: Arc<Resource>,
    /// Its instrumentation scope.
    pub scope: Arc<InstrumentationScope>,
}

impl Received {
    /// Every span of a request.
    pub fn all(request: ExportTraceServiceRequest) -> Vec<Self> {
        let mut spans = Vec::new();
        for by_resource in request.resource_spans {
            let resource = Arc::new(by_resource.resource.unwrap_or_default());
            for by_scope in by_resource.scope_spans {
                let scope = Arc::new(by_scope.scope.unwrap_or_default());
                spans.extend(by_scope.spans.into_iter().map(|span| Self {
                    span,
                    resource: Arc::clone(&resource),
                    scope: Arc::clone(&scope),
                }));
            }
        }
        spans
    }

    /// Whether it has no parent.
    pub fn is_root(&self) -> bool {
        self.parent_span_id.is_empty()
    }

    /// Whether `parent` is its parent.
    pub fn is_child_of(&self, parent: &Self) -> bool {
        self.trace_id == parent.trace_id && self.parent_span_id == parent.span_id
    }

    /// Whether its status is Error.
    pub fn is_error(&self) -> bool {
        self.status
            .as_ref()
            .is_some_and(|status| status.code() == StatusCode::Error)
    }

    /// Its trace id in lower-case hex.
    pub fn trace_hex(&self) -> String {
        self.trace_id
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect()
    }
}

impl Deref for Received {
    type Target = Span;

    fn deref(&self) -> &Span {
        &self.span
    }
}

/// Reads the attributes of a span, event or resource. A value of another type counts as absent.
pub trait Attributes {
    /// All of them.
    fn pairs(&self) -> &[KeyValue];

    /// The last value set for `key`.
    fn get(&self, key: &str) -> Option<&Value> {
        let pair = self.pairs().iter().rfind(|pair| pair.key == key)?;
        pair.value.as_ref()?.value.as_ref()
    }

    /// A string.
    fn text(&self, key: &str) -> Option<&str> {
        text(self.get(key)?)
    }

    /// An integer.
    fn int(&self, key: &str) -> Option<i64> {
        let Value::IntValue(int) = self.get(key)? else {
            return None;
        };
        Some(*int)
    }

    /// A double.
    fn double(&self, key: &str) -> Option<f64> {
        let Value::DoubleValue(double) = self.get(key)? else {
            return None;
        };
        Some(*double)
    }

    /// A boolean.
    fn flag(&self, key: &str) -> Option<bool> {
        let Value::BoolValue(flag) = self.get(key)? else {
            return None;
        };
        Some(*flag)
    }

    /// A list of strings, which is empty if absent.
    fn texts(&self, key: &str) -> Vec<&str> {
        let Some(Value::ArrayValue(list)) = self.get(key) else {
            return Vec::new();
        };
        list.values
            .iter()
            .filter_map(|item| text(item.value.as_ref()?))
            .collect()
    }
}

fn text(value: &Value) -> Option<&str> {
    let Value::StringValue(text) = value else {
        return None;
    };
    Some(text)
}

macro_rules! have_attributes {
    ($($holder:ty),*) => {$(
        impl Attributes for $holder {
            fn pairs(&self) -> &[KeyValue] {
                &self.attributes
            }
        }
    )*};
}

have_attributes!(Span, span::Event, Resource);

/// Every span in a file of OTLP JSON Lines, which is none if there is no file.
/// A last line that is still being written is left out.
#[track_caller]
pub fn read_span_file(path: impl AsRef<Path>) -> Vec<Received> {
    let bytes = match std::fs::read(path) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Vec::new(),
        read => read.expect("a readable span file"),
    };
    let lines = bytes
        .split_inclusive(|&byte| byte == b'\n')
        .filter(|line| line.ends_with(b"\n"));
    lines
        .flat_map(|line| Received::all(parse_line(line)))
        .collect()
}

fn parse_line(line: &[u8]) -> ExportTraceServiceRequest {
    // An empty list or map is legal without `values`, but opentelemetry-proto insists on them.
    let line = str::from_utf8(line)
        .expect("UTF-8")
        .replace(r#""arrayValue":{}"#, r#""arrayValue":{"values":[]}"#)
        .replace(r#""kvlistValue":{}"#, r#""kvlistValue":{"values":[]}"#);
    serde_json::from_str(&line).expect("a line of OTLP/JSON")
}

/// Finds spans among those that arrived.
pub trait Spans {
    /// Those whose name starts with `prefix`, in order of their start.
    fn named(&self, prefix: &str) -> Vec<&Received>;

    /// The one whose name starts with `prefix`. Panics if there is none, or several.
    fn only(&self, prefix: &str) -> &Received;

    /// Those of one trace.
    fn of_trace(&self, trace_id: TraceId) -> Vec<Received>;
}

impl Spans for [Received] {
    fn named(&self, prefix: &str) -> Vec<&Received> {
        let mut found: Vec<_> = self
            .iter()
            .filter(|span| span.name.starts_with(prefix))
            .collect();
        found.sort_by_key(|span| span.start_time_unix_nano);
        found
    }

    #[track_caller]
    fn only(&self, prefix: &str) -> &Received {
        let found = self.named(prefix);
        let names = || self.iter().map(|span| &span.name).collect::<Vec<_>>();
        assert_eq!(found.len(), 1, "spans named {prefix:?} in {:?}", names());
        found[0]
    }

    fn of_trace(&self, trace_id: TraceId) -> Vec<Received> {
        self.iter()
            .filter(|span| span.trace_id == trace_id.to_bytes())
            .cloned()
            .collect()
    }
}
