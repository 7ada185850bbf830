//! Span bytes turned back into the SDK's types.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::prelude::{BASE64_STANDARD, Engine};
use opentelemetry::trace::{Event, Link, SpanContext, SpanKind, Status};
use opentelemetry::{
    Array, InstrumentationScope, KeyValue, SpanId, StringValue, TraceFlags, TraceId, Value,
};
use opentelemetry_proto::tonic::common::v1::any_value::Value as Any;
use opentelemetry_proto::tonic::{
    common::v1 as common, resource::v1 as resource, trace::v1 as trace,
};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::{SpanData, SpanEvents, SpanLinks};
use prost::Message;
use runtail_core::otlp::{FLAG_REMOTE, FLAG_SAMPLED, Origin, STATUS_ERROR, STATUS_OK};

pub(super) fn same_resource(a: &Origin, b: &Origin) -> bool {
    a.resource == b.resource && a.resource_schema_url == b.resource_schema_url
}

pub(super) fn resource(origin: &Origin) -> Resource {
    let decoded = resource::Resource::decode(&*origin.resource).unwrap_or_default();
    let (builder, attributes) = (Resource::builder_empty(), attributes(decoded.attributes));
    match origin.resource_schema_url.clone() {
        url if url.is_empty() => builder.with_attributes(attributes).build(),
        url => builder.with_schema_url(attributes, url).build(),
    }
}

pub(super) fn scope(origin: &Origin) -> InstrumentationScope {
    let decoded = common::InstrumentationScope::decode(&*origin.scope).unwrap_or_default();
    let mut scope =
        InstrumentationScope::builder(decoded.name).with_attributes(attributes(decoded.attributes));
    if !decoded.version.is_empty() {
        scope = scope.with_version(decoded.version);
    }
    if !origin.scope_schema_url.is_empty() {
        scope = scope.with_schema_url(origin.scope_schema_url.clone());
    }
    scope.build()
}

/// Nothing, if the span is malformed.
pub(super) fn span(bytes: &[u8], scope: &InstrumentationScope) -> Option<SpanData> {
    let span = trace::Span::decode(bytes).ok()?;
    let mut events = SpanEvents::default();
    events.dropped_count = span.dropped_events_count;
    events.events.extend(span.events.into_iter().map(|event| {
        let (time, dropped) = (time(event.time_unix_nano), event.dropped_attributes_count);
        Event::new(event.name, time, attributes(event.attributes), dropped)
    }));
    let mut links = SpanLinks::default();
    links.dropped_count = span.dropped_links_count;
    links
        .links
        .extend(span.links.into_iter().filter_map(|link| {
            let context = context(&link.trace_id, &link.span_id, link.flags, &link.trace_state)?;
            Some(Link::new(
                context,
                attributes(link.attributes),
                link.dropped_attributes_count,
            ))
        }));
    // Some exporters skip a span that is not marked as sampled.
    let flags = span.flags & !FLAG_REMOTE | FLAG_SAMPLED;
    let status = span.status.unwrap_or_default();
    Some(SpanData {
        span_context: context(&span.trace_id, &span.span_id, flags, &span.trace_state)?,
        parent_span_id: span
            .parent_span_id
            .try_into()
            .map_or(SpanId::INVALID, SpanId::from_bytes),
        parent_span_is_remote: span.flags & FLAG_REMOTE != 0,
        span_kind: match trace::span::SpanKind::try_from(span.kind) {
            Ok(trace::span::SpanKind::Server) => SpanKind::Server,
            Ok(trace::span::SpanKind::Client) => SpanKind::Client,
            Ok(trace::span::SpanKind::Producer) => SpanKind::Producer,
            Ok(trace::span::SpanKind::Consumer) => SpanKind::Consumer,
            _ => SpanKind::Internal,
        },
        name: span.name.into(),
        start_time: time(span.start_time_unix_nano),
        end_time: time(span.end_time_unix_nano),
        attributes: attributes(span.attributes),
        dropped_attributes_count: span.dropped_attributes_count,
        events,
        links,
        status: match u64::try_from(status.code) {
            Ok(STATUS_OK) => Status::Ok,
            Ok(STATUS_ERROR) => Status::error(status.message),
            _ => Status::Unset,
        },
        instrumentation_scope: scope.clone(),
    })
}

fn context(trace_id: &[u8], span_id: &[u8], flags: u32, state: &str) -> Option<SpanContext> {
    Some(SpanContext::new(
        TraceId::from_bytes(trace_id.try_into().ok()?),
        SpanId::from_bytes(span_id.try_into().ok()?),
        TraceFlags::new(flags as u8),
        flags & FLAG_REMOTE != 0,
        state.parse().unwrap_or_default(),
    ))
}

fn time(unix_nanos: u64) -> SystemTime {
    UNIX_EPOCH + Duration::from_nanos(unix_nanos)
}

fn attributes(pairs: Vec<common::KeyValue>) -> Vec<KeyValue> {
    let convert = |pair: common::KeyValue| {
        KeyValue::new(pair.key, value(pair.value.and_then(|any| any.value)))
    };
    pairs.into_iter().map(convert).collect()
}

/// The SDK has no maps, bytes or mixed lists. Those become JSON text and base64.
fn value(any: Option<Any>) -> Value {
    match any {
        Some(Any::StringValue(text)) => text.into(),
        Some(Any::BoolValue(flag)) => flag.into(),
        Some(Any::IntValue(int)) => int.into(),
        Some(Any::DoubleValue(double)) => double.into(),
        Some(Any::BytesValue(bytes)) => BASE64_STANDARD.encode(bytes).into(),
        Some(Any::ArrayValue(list)) => match array(&list.values) {
            Some(array) => Value::Array(array),
            None => json(Some(Any::ArrayValue(list))).to_string().into(),
        },
        None => "".into(),
        map => json(map).to_string().into(),
    }
}

fn array(items: &[common::AnyValue]) -> Option<Array> {
    macro_rules! all {
        ($variant:ident, $convert:expr) => {
            items
                .iter()
                .map(|item| match &item.value {
                    Some(Any::$variant(inner)) => Some($convert(inner.to_owned())),
                    _ => None,
                })
                .collect::<Option<Vec<_>>>()
                .map(Array::from)
        };
    }
    all!(StringValue, StringValue::from)
        .or_else(|| all!(IntValue, i64::from))
        .or_else(|| all!(DoubleValue, f64::from))
        .or_else(|| all!(BoolValue, bool::from))
}

/// prost's limit on nesting bounds the recursion.
fn json(any: Option<Any>) -> serde_json::Value {
    match any {
        Some(Any::StringValue(text)) => text.into(),
        Some(Any::BoolValue(flag)) => flag.into(),
        Some(Any::IntValue(int)) => int.into(),
        Some(Any::DoubleValue(double)) => double.into(),
        Some(Any::BytesValue(bytes)) => BASE64_STANDARD.encode(bytes).into(),
        Some(Any::ArrayValue(list)) => list
            .values
            .into_iter()
            .map(|item| json(item.value))
            .collect(),
        Some(Any::KvlistValue(map)) => map
            .values
            .into_iter()
            .map(|pair| (pair.key, json(pair.value.and_then(|any| any.value))))
            .collect(),
        _ => serde_json::Value::Null,
    }
}
