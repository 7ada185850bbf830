//! A trace as Jaeger's UI and query API give it, turned back into OTLP.

use std::collections::HashMap;
use std::rc::Rc;

use opentelemetry::trace::{Link, SpanContext, SpanKind, Status, TraceState};
use opentelemetry::{Array, KeyValue, SpanId, StringValue, TraceFlags, TraceId, Value};
use runtail_core::otlp::field::{resource, scope};
use runtail_core::otlp::{Origin, SpanWriter, put_attribute, wire};
use serde::Deserialize;
use serde_json::Value as Json;

// Go writes an empty list as null, hence the options.
#[derive(Deserialize)]
struct Trace {
    spans: Vec<Span>,
    processes: Option<HashMap<String, Process>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Process {
    service_name: Option<String>,
    tags: Option<Vec<Tag>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Span {
    #[serde(flatten)]
    ids: Ids,
    #[serde(rename = "parentSpanID")]
    parent_span_id: Option<String>,
    operation_name: Option<String>,
    references: Option<Vec<Reference>>,
    start_time: Micros,
    duration: Micros,
    tags: Option<Vec<Tag>>,
    logs: Option<Vec<Log>>,
    #[serde(rename = "processID")]
    process_id: Option<String>,
    process: Option<Process>,
}

#[derive(Deserialize)]
struct Ids {
    #[serde(rename = "traceID")]
    trace: String,
    #[serde(rename = "spanID")]
    span: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Reference {
    ref_type: String,
    #[serde(flatten)]
    ids: Ids,
}

#[derive(Deserialize)]
struct Log {
    timestamp: Micros,
    fields: Option<Vec<Tag>>,
}

#[derive(Deserialize)]
struct Tag {
    key: String,
    #[serde(rename = "type", default)]
    kind: String,
    #[serde(default)]
    value: Json,
}

/// Tools that rewrite a file may give a time a point, or quotes.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Json")]
struct Micros(u64);

impl TryFrom<Json> for Micros {
    type Error = &'static str;

    fn try_from(json: Json) -> Result<Self, Self::Error> {
        // Microseconds since 1970 are exact in a float.
        let micros = json.as_f64().or_else(|| json.as_str()?.parse().ok());
        let micros = micros.filter(|micros| (0.0..f64::INFINITY).contains(micros));
        micros.map(|micros| Self(micros as u64)).ok_or(NOT_A_TIME)
    }
}

const NOT_A_TIME: &str = "a time must be a number of microseconds";

type Encoded = (Rc<Origin>, Vec<u8>);

/// How many bytes come before a fault, and its cause.
fn describe(error: &serde_json::Error, json: &[u8]) -> (usize, String) {
    let lines_before = json
        .split_inclusive(|&byte| byte == b'\n')
        .take(error.line().saturating_sub(1));
    let offset = lines_before.map(<[u8]>::len).sum::<usize>() + error.column().saturating_sub(1);
    let message = error.to_string();
    // Other messages of serde's quote the value, which may be content.
    let cause = match message.split_once(" at line ") {
        Some((cause, _)) if cause.starts_with("missing field") || cause == NOT_A_TIME => cause,
        _ => "a value has the wrong type",
    };
    (offset.min(json.len()), cause.into())
}

/// The encoded spans of one trace, or where it is wrong and how.
pub(super) fn read_trace(json: &[u8]) -> Result<Vec<Encoded>, (usize, String)> {
    let trace: Trace = serde_json::from_slice(json).map_err(|error| describe(&error, json))?;
    let processes = trace.processes.into_iter().flatten();
    let resources: HashMap<_, _> = processes
        .map(|(id, process)| (id, process.encode()))
        .collect();
    let mut origins = HashMap::new();
    let encode = |mut span: Span| {
        let scope = span.take_scope();
        let origin = match span.process.take() {
            Some(process) => origin(process.encode(), scope),
            None => Rc::clone(
                origins
                    .entry((span.process_id.take(), scope))
                    .or_insert_with_key(|(id, scope)| {
                        let resource = id.as_ref().and_then(|id| resources.get(id));
                        origin(resource.cloned().unwrap_or_default(), scope.clone())
                    }),
            ),
        };
        Ok((origin, span.encode().map_err(|cause| (0, cause))?))
    };
    trace.spans.into_iter().map(encode).collect()
}

fn origin(resource: Vec<u8>, scope: Vec<u8>) -> Rc<Origin> {
    Rc::new(Origin {
        resource,
        scope,
        ..Origin::default()
    })
}

impl Process {
    fn encode(self) -> Vec<u8> {
        let name = (self.service_name).map(|name| KeyValue::new("service.name", name));
        let mut encoded = Vec::new();
        for pair in name.into_iter().chain(attributes(self.tags)) {
            put_attribute(
                &mut encoded,
                resource::ATTRIBUTES,
                pair.key.as_str(),
                &pair.value,
            );
        }
        encoded
    }
}

impl Ids {
    /// Jaeger leaves out leading zeros.
    fn parse(&self) -> Result<(TraceId, SpanId), String> {
        let trace = TraceId::from_hex(&self.trace).map_err(|_| "a `traceID` is not hex")?;
        let span = SpanId::from_hex(&self.span).map_err(|_| "a `spanID` is not hex")?;
        Ok((trace, span))
    }
}

impl Span {
    fn take_scope(&mut self) -> Vec<u8> {
        let mut encoded = Vec::new();
        for (number, key) in [(scope::NAME, "name"), (scope::VERSION, "version")] {
            let new = take(&mut self.tags, &format!("otel.scope.{key}"));
            let old = take(&mut self.tags, &format!("otel.library.{key}"));
            if let Some(text) = new.or(old) {
                wire::put_bytes(&mut encoded, number, text.as_bytes());
            }
        }
        encoded
    }

    fn take_status(&mut self) -> Status {
        let is_error = take(&mut self.tags, "error").is_some_and(|flag| flag != "false");
        let description = take(&mut self.tags, "otel.status_description").unwrap_or_default();
        match take(&mut self.tags, "otel.status_code").as_deref() {
            Some("ERROR") => Status::error(description),
            Some("OK") => Status::Ok,
            _ if is_error => Status::error(description),
            _ => Status::Unset,
        }
    }

    fn encode(mut self) -> Result<Vec<u8>, String> {
        let (trace_id, span_id) = self.ids.parse()?;
        let status = self.take_status();
        let kind = match take(&mut self.tags, "span.kind").as_deref() {
            Some("server") => SpanKind::Server,
            Some("client") => SpanKind::Client,
            Some("producer") => SpanKind::Producer,
            Some("consumer") => SpanKind::Consumer,
            _ => SpanKind::Internal,
        };
        let mut encoded = Vec::new();
        let mut span = SpanWriter(&mut encoded);
        let mut parent = self
            .parent_span_id
            .and_then(|id| SpanId::from_hex(&id).ok());
        for reference in self.references.unwrap_or_default() {
            let (trace, other) = reference.ids.parse()?;
            if trace == trace_id
                && reference.ref_type == "CHILD_OF"
                && parent.is_none_or(|id| id == other)
            {
                parent = Some(other);
            } else {
                let context =
                    SpanContext::new(trace, other, TraceFlags::default(), false, TraceState::NONE);
                span.link(&Link::with_context(context));
            }
        }
        if let Some(state) = take(&mut self.tags, "w3c.tracestate") {
            span.trace_state(&state);
        }
        let nanos = |Micros(micros)| micros.saturating_mul(1000);
        span.ids(trace_id, span_id, parent.unwrap_or(SpanId::INVALID))
            .name(&self.operation_name.unwrap_or_default(), &kind)
            .times(
                nanos(self.start_time),
                nanos(self.start_time).saturating_add(nanos(self.duration)),
            )
            .status(&status)
            .attributes(&attributes(self.tags));
        for mut log in self.logs.unwrap_or_default() {
            let name = take(&mut log.fields, "event").unwrap_or_default();
            span.event(&name, nanos(log.timestamp), &attributes(log.fields), 0);
        }
        Ok(encoded)
    }
}

/// Removes a tag that stands for a field of OTLP's, and returns its text.
fn take(tags: &mut Option<Vec<Tag>>, key: &str) -> Option<String> {
    let tag = tags.as_mut()?.extract_if(.., |tag| tag.key == key).last()?;
    Some(match tag.value {
        Json::String(text) => text,
        other => other.to_string(),
    })
}

fn attributes(tags: Option<Vec<Tag>>) -> Vec<KeyValue> {
    let attribute = |Tag { key, kind, value }| {
        let value = match value {
            Json::Null => return None,
            Json::Bool(flag) => Value::Bool(flag),
            Json::Number(number) => match number.as_i64() {
                Some(int) if kind != "float64" => Value::I64(int),
                _ => Value::F64(number.as_f64()?),
            },
            // Integers that JavaScript would round come as strings.
            Json::String(text) => match text.parse() {
                Ok(int) if kind == "int64" => Value::I64(int),
                _ => text.into(),
            },
            Json::Array(items) if items.iter().all(Json::is_string) => {
                let texts = items.iter().filter_map(Json::as_str);
                Value::Array(Array::String(
                    texts
                        .map(|text| StringValue::from(text.to_owned()))
                        .collect(),
                ))
            }
            other => other.to_string().into(),
        };
        Some(KeyValue::new(key, value))
    };
    tags.into_iter().flatten().filter_map(attribute).collect()
}
