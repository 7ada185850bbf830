//! Mapping files, checked on encoded spans.

mod conformance;
mod dialects;
mod files;
mod round_trip;
mod runs;
mod schema;

use std::ops::Range;
use std::path::PathBuf;

use opentelemetry::trace::{SpanKind, Status};
use opentelemetry::{KeyValue, SpanId, TraceId, Value};
use runtail_core::otlp::{SpanView, SpanWriter, attribute, field, wire};
use runtail_mapping::{Content, EventSource, Facts, Mapping, MappingError, SpanSource};

/// An encoded span.
#[derive(Clone)]
struct Span(Vec<u8>);

impl Span {
    fn new(name: &str) -> Self {
        let mut bytes = Vec::new();
        SpanWriter(&mut bytes)
            .ids(TraceId::from(1), SpanId::from(1), SpanId::INVALID)
            .name(name, &SpanKind::Internal)
            .times(1_000, 9_000);
        Self(bytes)
    }

    fn written(mapping: &Mapping, facts: &Facts, content: &Content) -> Self {
        let mut span = Self::new(&mapping.span_name(facts));
        SpanWriter(&mut span.0).attributes(&attributes(mapping, facts, content));
        if facts.failed { span.failed("") } else { span }
    }

    /// With other ids and times, since the last occurrence of a field counts.
    fn placed(mut self, id: u64, parent: u64, time: Range<u64>) -> Self {
        SpanWriter(&mut self.0)
            .ids(TraceId::from(1), id.into(), parent.into())
            .times(time.start, time.end);
        self
    }

    fn with(mut self, key: &str, value: impl Into<Value>) -> Self {
        SpanWriter(&mut self.0).value(key, value);
        self
    }

    fn event(mut self, name: &str, pairs: &[(&'static str, &'static str)]) -> Self {
        let pairs: Vec<_> = pairs
            .iter()
            .map(|&(key, text)| KeyValue::new(key, text))
            .collect();
        SpanWriter(&mut self.0).event(name, 3_000, &pairs, 0);
        self
    }

    fn failed(mut self, message: &'static str) -> Self {
        SpanWriter(&mut self.0).status(&Status::error(message));
        self
    }

    fn view(&self) -> SpanView<'_> {
        SpanView::parse(&self.0).unwrap()
    }

    fn facts(&self) -> Facts<'_> {
        Mapping::default().read(&self.view())
    }

    fn content(&self) -> Content {
        Mapping::default().read_content(&self.view(), self.facts().role)
    }

    fn translated(&self, mapping: &Mapping) -> Self {
        let (view, mut out) = (self.view(), Vec::new());
        runtail_core::translate::translate(mapping, &view, &mapping.read(&view), &mut out);
        Self(out)
    }

    /// Stamped, and without what the mapping calls content.
    fn stripped(&self) -> Self {
        let (mapping, view, mut out) = (Mapping::default(), self.view(), Vec::new());
        let mut fields = wire::Fields::new(&self.0);
        while let Some((number, payload, raw)) = fields.next_raw() {
            let is_content = match (number, payload) {
                (field::span::ATTRIBUTES, wire::Payload::Bytes(pair)) => {
                    mapping.is_content_key(attribute(pair).0)
                }
                (field::span::EVENTS, wire::Payload::Bytes(event)) => {
                    mapping.is_content_event(runtail_core::otlp::EventView(event).name())
                }
                _ => false,
            };
            if !is_content {
                out.extend_from_slice(raw);
            }
        }
        let mut stamps = Vec::new();
        mapping.write_stamps(&self.facts(), &view, &mut stamps);
        SpanWriter(&mut out).attributes(&stamps);
        Self(out)
    }

    fn keys(&self) -> Vec<String> {
        self.view()
            .attributes()
            .map(|(key, _)| String::from_utf8_lossy(key).into())
            .collect()
    }
}

fn attributes(mapping: &Mapping, facts: &Facts, content: &Content) -> Vec<KeyValue> {
    let mut all = Vec::new();
    mapping.write_start(facts, &mut all);
    mapping.write_end(facts, &mut all);
    mapping.write_content_of(facts, content, &mut all);
    all
}

/// The facts that do not depend on content being there.
fn lasting(mut facts: Facts) -> Facts {
    (
        facts.has_content,
        facts.tool.arguments,
        facts.tool_result,
        facts.called,
    ) = Default::default();
    facts
}

fn writable() -> Vec<Mapping> {
    Mapping::WRITABLE
        .iter()
        .map(|name| Mapping::load(&[name]).unwrap())
        .collect()
}

fn load_text(text: &str) -> Result<Mapping, MappingError> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("ours.toml");
    std::fs::write(&path, text).unwrap();
    Mapping::load(&[path.to_str().unwrap()])
}

fn shared(path: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR"))
        .join("../../shared/data")
        .join(path)
}

fn read_shared(path: &str) -> Vec<u8> {
    std::fs::read(shared(path)).unwrap_or_else(|error| panic!("{path}: {error}"))
}
