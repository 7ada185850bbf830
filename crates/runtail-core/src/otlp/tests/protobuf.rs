use std::time::UNIX_EPOCH;

use opentelemetry::trace::{Link, SpanContext, SpanKind, Status, TraceState};
use opentelemetry::{Array, SpanId, TraceFlags, TraceId};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest as Request;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::common::v1::{AnyValue, ArrayValue, KeyValue, KeyValueList};
use opentelemetry_proto::tonic::trace::v1::{self as proto, ResourceSpans, ScopeSpans, Span};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use prost::Message;
use runtail_mapping::{EventSource, Scalar, SpanSource, ValueSource};

use super::arbitrary::{self, double, pair, text};
use super::seeded;
use crate::otlp::{
    Batch, Malformed, Part, SpanView, SpanWriter, ValueView, field, json, read_request, unix_nanos,
    validate,
};

fn decoded(view: ValueView<'_>) -> Option<Value> {
    Some(match view.scalar() {
        Scalar::Null => return None,
        Scalar::Str(text) => Value::StringValue(text.into()),
        Scalar::Bool(flag) => Value::BoolValue(flag),
        Scalar::Int(int) => Value::IntValue(int),
        Scalar::Double(double) => Value::DoubleValue(double),
        Scalar::Bytes(bytes) => Value::BytesValue(bytes.into()),
        Scalar::List => Value::ArrayValue(ArrayValue {
            values: view
                .items()
                .map(|item| AnyValue {
                    value: decoded(item),
                })
                .collect(),
        }),
        Scalar::Map => Value::KvlistValue(KeyValueList {
            values: decoded_pairs(view.entries()),
        }),
    })
}

fn decoded_pairs<'a>(pairs: impl Iterator<Item = (&'a [u8], ValueView<'a>)>) -> Vec<KeyValue> {
    let decode = |(key, value)| Some(pair(String::from_utf8_lossy(key).into(), decoded(value)?));
    pairs.filter_map(decode).collect()
}

/// A value of the API's, and the same value as OTLP has it.
fn api_value() -> impl Strategy<Value = (opentelemetry::Value, Value)> {
    fn list<T>(items: Vec<T>, wrap: fn(T) -> Value) -> Value {
        let values = items
            .into_iter()
            .map(|item| AnyValue {
                value: Some(wrap(item)),
            })
            .collect();
        Value::ArrayValue(ArrayValue { values })
    }
    let array = opentelemetry::Value::Array;
    prop_oneof![
        text().prop_map(|text| (text.clone().into(), Value::StringValue(text))),
        any::<bool>().prop_map(|flag| (flag.into(), Value::BoolValue(flag))),
        any::<i64>().prop_map(|int| (int.into(), Value::IntValue(int))),
        double().prop_map(|double| (double.into(), Value::DoubleValue(double))),
        any::<Vec<bool>>()
            .prop_map(move |all| (array(all.clone().into()), list(all, Value::BoolValue))),
        any::<Vec<i64>>()
            .prop_map(move |all| (array(all.clone().into()), list(all, Value::IntValue))),
        vec(double(), 0..4)
            .prop_map(move |all| (array(all.clone().into()), list(all, Value::DoubleValue))),
        vec(text(), 0..4).prop_map(move |all| {
            let texts = Array::String(all.iter().cloned().map(Into::into).collect());
            (array(texts), list(all, Value::StringValue))
        }),
    ]
}

/// One `ResourceSpans` for each span, so that requests which group them differently compare equal.
fn flattened(request: &[u8]) -> Vec<Vec<u8>> {
    let mut flat = Vec::new();
    for resource in Request::decode(request).unwrap().resource_spans {
        for scope in &resource.scope_spans {
            for span in &scope.spans {
                let scope_spans = vec![ScopeSpans {
                    spans: vec![span.clone()],
                    ..scope.clone()
                }];
                flat.push(
                    ResourceSpans {
                        scope_spans,
                        ..resource.clone()
                    }
                    .encode_to_vec(),
                );
            }
        }
    }
    flat.sort();
    flat
}

proptest! {
    #![proptest_config(seeded(96))]

    #[test]
    fn a_view_sees_what_was_encoded(span in arbitrary::span()) {
        let bytes = span.encode_to_vec();
        let view = SpanView::parse(&bytes).unwrap();
        assert_eq!(view.trace_id.to_bytes()[..], span.trace_id);
        assert_eq!(view.span_id.to_bytes()[..], span.span_id);
        match view.parent_id {
            SpanId::INVALID => assert!(span.parent_span_id.is_empty()),
            parent => assert_eq!(parent.to_bytes()[..], span.parent_span_id),
        }
        assert_eq!((view.start, view.end), (span.start_time_unix_nano, span.end_time_unix_nano));
        assert_eq!((i32::from(view.kind), view.flags), (span.kind, span.flags));
        assert_eq!((view.name(), view.trace_state()), (&*span.name, &*span.trace_state));
        assert_eq!(view.dropped_attributes, span.dropped_attributes_count);
        let error = span.status.as_ref().filter(|status| status.code == 2);
        assert_eq!(view.error(), error.map(|status| &*status.message));
        assert_eq!(decoded_pairs(view.attributes()), span.attributes);
        let seen = view.events().map(|event| (event.name(), event.time(), decoded_pairs(event.attributes())));
        let sent = span.events.iter().map(|event| (&*event.name, event.time_unix_nano, event.attributes.clone()));
        assert_eq!(seen.collect::<Vec<_>>(), sent.collect::<Vec<_>>());
    }

    #[test]
    fn what_the_writer_appends_decodes_and_overrides(
        mut span in arbitrary::span(),
        values in vec((text(), api_value()), 0..4),
        (name, state, message) in (text(), text(), text()),
        (trace, own, parent) in (1..u128::MAX, 1..u64::MAX, 1..u64::MAX),
        (start, end, flags, dropped) in (any::<u64>(), any::<u64>(), any::<u32>(), 1..u32::MAX),
    ) {
        let (ours, theirs): (Vec<_>, Vec<_>) = values
            .into_iter()
            .map(|(key, (ours, theirs))| (opentelemetry::KeyValue::new(key.clone(), ours), pair(key, theirs)))
            .unzip();
        let (trace, own, parent) = (TraceId::from(trace), SpanId::from(own), SpanId::from(parent));
        let linked = SpanContext::new(trace, parent, TraceFlags::SAMPLED, true, TraceState::NONE);
        span.status = None;
        let mut bytes = span.encode_to_vec();
        SpanWriter(&mut bytes)
            .attributes(&ours)
            .ids(trace, own, parent)
            .event(&name, end, &ours, dropped)
            .name(&name, &SpanKind::Client)
            .times(start, end)
            .text("text", &message)
            .texts("texts", [&name])
            .count("count", u64::MAX)
            .trace_state(&state)
            .flags(flags)
            .status(&Status::error(message.clone()))
            .dropped(field::span::DROPPED_LINKS, dropped)
            .link(&Link::new(linked, ours.clone(), dropped));

        let texts = ArrayValue { values: vec![AnyValue { value: Some(Value::StringValue(name.clone())) }] };
        span.attributes.extend(theirs.iter().cloned().chain([
            pair("text".into(), Value::StringValue(message.clone())),
            pair("texts".into(), Value::ArrayValue(texts)),
            pair("count".into(), Value::IntValue(i64::MAX)),
        ]));
        span.events.push(proto::span::Event {
            time_unix_nano: end,
            name: name.clone(),
            attributes: theirs.clone(),
            dropped_attributes_count: dropped,
        });
        span.links.push(proto::span::Link {
            trace_id: trace.to_bytes().into(),
            span_id: parent.to_bytes().into(),
            trace_state: String::new(),
            attributes: theirs,
            dropped_attributes_count: dropped,
            flags: 0x301,
        });
        let expected = Span {
            trace_id: trace.to_bytes().into(),
            span_id: own.to_bytes().into(),
            parent_span_id: parent.to_bytes().into(),
            trace_state: state,
            flags,
            name,
            kind: 3,
            start_time_unix_nano: start,
            end_time_unix_nano: end,
            dropped_links_count: dropped,
            status: Some(proto::Status { message, code: 2 }),
            ..span
        };
        assert_eq!(Span::decode(&*bytes).unwrap(), expected);
        assert_eq!(Part::Span.validate(&bytes), Ok(()));

        // The order of fields makes no difference to the JSON.
        let [appended, canonical] = [bytes, expected.encode_to_vec()].map(|span| {
            let (mut batch, mut line) = (Batch::default(), Vec::new());
            batch.push(&Default::default(), &span);
            json::write_request(&batch.to_request(), &mut line).unwrap();
            String::from_utf8(line).unwrap()
        });
        assert_eq!(appended, canonical);
    }

    #[test]
    fn a_batch_and_its_halves_keep_every_span_with_its_origin(request in arbitrary::request()) {
        let request = request.encode_to_vec();
        assert_eq!(validate(&request), Ok(()));
        let mut batch = Batch::default();
        read_request::<Malformed>(&request, |origin, span| {
            let (head, tail) = span.split_at(span.len() / 2);
            batch.push_joined(origin, head, tail);
            Ok(())
        })
        .unwrap();
        let (rebuilt, spans) = (batch.to_request(), flattened(&request));
        assert!(rebuilt.len() <= batch.request_len());
        assert_eq!((batch.span_count(), &flattened(&rebuilt)), (spans.len(), &spans));
        match batch.split() {
            None => assert!(spans.len() < 2),
            Some((first, second)) => {
                assert!(!first.is_empty() && !second.is_empty());
                assert_eq!(flattened(&[first.to_request(), second.to_request()].concat()), spans);
            }
        }
    }

    #[test]
    fn damage_never_panics_and_what_validates_decodes(
        request in arbitrary::request(),
        damage in vec(any::<(Index, u8)>(), 40),
    ) {
        let clean = request.encode_to_vec();
        for (place, byte) in damage.into_iter().filter(|_| !clean.is_empty()) {
            let mut bytes = clean.clone();
            // Long texts would otherwise take most of the hits.
            let places: Vec<_> = (0..bytes.len()).filter(|&at| !b"xy".contains(&bytes[at])).collect();
            bytes[*place.get(&places)] = byte;
            let written = json::write_request(&bytes, &mut Vec::new());
            let _ = read_request::<Malformed>(&bytes, |_, span| {
                decoded_pairs(SpanView::parse(span)?.attributes());
                Ok(())
            });
            if validate(&bytes).is_ok() {
                assert_eq!(written, Ok(()));
                Request::decode(&*bytes).unwrap();
            }
        }
    }
}

#[test]
fn validation_names_the_fault() {
    let fault = |span: &[u8]| Part::Span.validate(span).unwrap_err().0;
    assert!(fault(b"\x2a\x02\xc3\x28").contains("UTF-8"));
    assert!(fault(b"\x0a\x03abc").contains("wrong length"));
    assert!(fault(b"\x28\x01").contains("wire type"));
    assert!(fault(b"\x4a\x02\x0a\x05").contains("cut short"));
}

#[test]
fn nesting_is_limited_to_what_prost_decodes() {
    let nested = |depth| {
        let value = (0..depth).fold(Value::BoolValue(true), |value, _| {
            Value::ArrayValue(ArrayValue {
                values: vec![AnyValue { value: Some(value) }],
            })
        });
        let span = Span {
            attributes: vec![pair("deep".into(), value)],
            ..Span::default()
        };
        let mut batch = Batch::default();
        batch.push(&Default::default(), &span.encode_to_vec());
        batch.to_request()
    };
    assert_eq!(validate(&nested(47)), Ok(()));
    Request::decode(&*nested(47)).unwrap();
    assert!(validate(&nested(48)).unwrap_err().0.contains("nested"));
    let mut line = b"kept".to_vec();
    assert!(json::write_request(&nested(48), &mut line).is_err());
    assert_eq!(line, b"kept");
}

#[test]
fn a_time_before_1970_is_zero() {
    assert_eq!(
        unix_nanos(UNIX_EPOCH - std::time::Duration::from_secs(1)),
        0
    );
}

#[test]
fn a_field_number_past_protobufs_largest_is_refused() {
    let field = |last_tag_byte| [0x88, 0xa1, 0xef, 0xf2, last_tag_byte, 0x0a];
    assert!(crate::otlp::validate(&field(0x0f)).is_ok());
    assert!(crate::otlp::validate(&field(0x12)).is_err());
}
