//! Random requests, with every field in use.

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::common::v1::{
    AnyValue, ArrayValue, EntityRef, InstrumentationScope, KeyValue, KeyValueList,
};
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::span::{Event, Link};
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans, Span, Status};
use proptest::collection::vec;
use proptest::num::f64::{INFINITE, NEGATIVE, NORMAL, POSITIVE, SUBNORMAL, ZERO};
use proptest::option;
use proptest::prelude::*;

/// Any characters, at lengths on both sides of where a protobuf length grows by a byte.
pub(super) fn text() -> BoxedStrategy<String> {
    prop_oneof![
        30 => vec(any::<char>(), 0..6).prop_map(String::from_iter),
        4 => (110..135usize).prop_map(|len| "x".repeat(len)),
        1 => (16_360..16_390usize).prop_map(|len| "y".repeat(len)),
    ]
    .boxed()
}

/// Any but NaN, which equals nothing.
pub(super) fn double() -> impl Strategy<Value = f64> {
    POSITIVE | NEGATIVE | NORMAL | SUBNORMAL | ZERO | INFINITE
}

pub(super) fn pair(key: String, value: Value) -> KeyValue {
    KeyValue {
        key,
        value: Some(AnyValue { value: Some(value) }),
        ..KeyValue::default()
    }
}

fn id(len: usize) -> impl Strategy<Value = Vec<u8>> {
    vec(any::<u8>(), len).prop_filter("an id is not zero", |id| id.iter().any(|&byte| byte > 0))
}

fn count() -> impl Strategy<Value = u32> {
    prop_oneof![Just(0), any::<u32>()]
}

fn pairs(value: impl Strategy<Value = Value>) -> impl Strategy<Value = Vec<KeyValue>> {
    vec(
        (text(), value).prop_map(|(key, value)| pair(key + "k", value)),
        0..3,
    )
}

fn attributes() -> BoxedStrategy<Vec<KeyValue>> {
    let scalar = prop_oneof![
        text().prop_map(Value::StringValue),
        any::<bool>().prop_map(Value::BoolValue),
        prop_oneof![Just(0), any::<i64>()].prop_map(Value::IntValue),
        double().prop_map(Value::DoubleValue),
        vec(any::<u8>(), 0..8).prop_map(Value::BytesValue),
    ];
    let value = scalar.prop_recursive(3, 8, 3, |inner| {
        let item = option::of(inner.clone()).prop_map(|value| AnyValue { value });
        prop_oneof![
            vec(item, 0..3).prop_map(|values| Value::ArrayValue(ArrayValue { values })),
            pairs(inner).prop_map(|values| Value::KvlistValue(KeyValueList { values })),
        ]
    });
    pairs(value).boxed()
}

prop_compose! {
    fn event()(time_unix_nano: u64, name in text(), attributes in attributes(), dropped_attributes_count in count()) -> Event {
        Event { time_unix_nano, name, attributes, dropped_attributes_count }
    }
}

prop_compose! {
    fn link()(
        trace_id in id(16), span_id in id(8), trace_state in text(), attributes in attributes(),
        dropped_attributes_count in count(), flags in count(),
    ) -> Link {
        Link { trace_id, span_id, trace_state, attributes, dropped_attributes_count, flags }
    }
}

prop_compose! {
    pub(super) fn span()(
        (trace_id, span_id, parent) in (id(16), id(8), option::of(id(8))),
        (trace_state, name, kind, flags) in (text(), text(), 0..6, count()),
        (start_time_unix_nano, end_time_unix_nano) in any::<(u64, u64)>(),
        (attributes, events, links) in (attributes(), vec(event(), 0..3), vec(link(), 0..2)),
        (dropped_attributes_count, dropped_events_count, dropped_links_count) in (count(), count(), count()),
        status in option::of((text(), 0..3)),
    ) -> Span {
        Span {
            trace_id, span_id, trace_state, flags, name, kind, start_time_unix_nano, end_time_unix_nano,
            attributes, dropped_attributes_count, events, dropped_events_count, links, dropped_links_count,
            parent_span_id: parent.unwrap_or_default(),
            status: status.map(|(message, code)| Status { message, code }),
        }
    }
}

prop_compose! {
    fn scope_spans()(
        name in text(), version in text(), attributes in attributes(), dropped_attributes_count in count(),
        spans in vec(span(), 0..3), schema_url in text(),
    ) -> ScopeSpans {
        let scope = InstrumentationScope { name, version, attributes, dropped_attributes_count };
        ScopeSpans { scope: Some(scope), spans, schema_url }
    }
}

prop_compose! {
    fn entity()(schema_url in text(), kind in text(), id_keys in vec(text(), 0..3), description_keys in vec(text(), 0..2)) -> EntityRef {
        EntityRef { schema_url, r#type: kind, id_keys, description_keys }
    }
}

prop_compose! {
    fn resource_spans()(
        attributes in attributes(), dropped_attributes_count in count(), entity_refs in vec(entity(), 0..2),
        scope_spans in vec(scope_spans(), 0..3), schema_url in text(),
    ) -> ResourceSpans {
        let resource = Resource { attributes, dropped_attributes_count, entity_refs };
        ResourceSpans { resource: Some(resource), scope_spans, schema_url }
    }
}

pub(super) fn request() -> impl Strategy<Value = ExportTraceServiceRequest> {
    vec(resource_spans(), 0..4)
        .prop_map(|resource_spans| ExportTraceServiceRequest { resource_spans })
}
