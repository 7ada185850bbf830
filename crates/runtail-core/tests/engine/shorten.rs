use opentelemetry::trace::Status;
use opentelemetry::{KeyValue, SpanId, TraceId, Value};
use opentelemetry_proto::tonic::trace::v1::Span;
use proptest::prelude::*;
use prost::Message;
use runtail_core::content::shorten_span;
use runtail_core::otlp::{SpanView, SpanWriter};
use runtail_mapping::{Scalar, SpanSource, ValueSource};
use serde_json::json;

use crate::seeded;

fn span(fill: impl FnOnce(&mut SpanWriter)) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut writer = SpanWriter(&mut bytes);
    writer
        .ids(TraceId::from(1), SpanId::from(2), SpanId::INVALID)
        .text("model", "gpt-4o");
    fill(&mut writer);
    bytes
}

fn shorten(span: &[u8], max_len: usize) -> Vec<u8> {
    let short = shorten_span(span, max_len).expect("it can fit");
    assert!(short.len() <= max_len);
    Span::decode(&*short).expect("a valid span with valid UTF-8");
    assert_eq!(text(&short, "model"), "gpt-4o");
    short
}

fn text<'a>(span: &'a [u8], key: &str) -> &'a str {
    SpanView::parse(span)
        .unwrap()
        .get(key)
        .unwrap()
        .as_str()
        .unwrap()
}

fn notes(span: &[u8]) -> Vec<(&str, usize)> {
    let view = SpanView::parse(span).unwrap();
    let list = |key| view.get(key).into_iter().flat_map(|list| list.items());
    let pairs = list("runtail.shortened.keys").zip(list("runtail.shortened.bytes"));
    pairs
        .map(|(key, size)| match size.scalar() {
            Scalar::Int(size) => (key.as_str().unwrap(), size as usize),
            other => panic!("{other:?}"),
        })
        .collect()
}

#[test]
fn only_the_largest_values_are_cut_and_each_is_named() {
    let long = "é".repeat(50_000);
    let before = span(|span| {
        span.text("small", &"s".repeat(900)).text("large", &long);
        span.status(&Status::error(long.clone()));
        span.event("exception", 1, &[KeyValue::new("stack", long.clone())], 0);
    });
    let after = shorten(&before, 10_000);
    assert!(after.len() > 9_500);
    assert_eq!(text(&after, "small").len(), 900);
    assert!(text(&after, "large").ends_with("é…"));
    assert!(
        SpanView::parse(&after)
            .unwrap()
            .error()
            .unwrap()
            .starts_with("éé")
    );
    let expected = [
        ("large", 100_000),
        ("status.message", 100_000),
        ("exception/stack", 100_000),
    ];
    assert_eq!(notes(&after), expected);
    assert_eq!(notes(&shorten(&after, 6_000)), expected);
}

#[test]
fn json_loses_text_first_and_then_its_middle() {
    let arguments = json!({"query": "q\n".repeat(500)}).to_string();
    let messages: Vec<_> = (0..100)
        .map(|n| json!({"n": n, "role": "user", "arguments": arguments}))
        .collect();
    let before = span(|span| _ = span.text("messages", &json!(messages).to_string()));
    for (max_len, all_stay) in [(30_000, true), (2_000, false)] {
        let after = shorten(&before, max_len);
        let kept: Vec<serde_json::Value> = serde_json::from_str(text(&after, "messages")).unwrap();
        assert_eq!(kept.len() == 100, all_stay);
        assert_eq!(
            (&kept[0]["n"], &kept[kept.len() - 1]["n"]),
            (&json!(0), &json!(99))
        );
        for message in kept {
            assert_eq!(message["role"], "user");
            let inner: serde_json::Value =
                serde_json::from_str(message["arguments"].as_str().unwrap()).unwrap();
            assert!(inner["query"].as_str().unwrap().starts_with("q\nq\n"));
        }
    }
}

#[test]
fn long_lists_and_many_events_keep_their_ends() {
    let before = span(|span| {
        span.value(
            "numbers",
            Value::Array((0..10_000).collect::<Vec<i64>>().into()),
        );
        for time in 1..=1000 {
            span.event("chunk", time, &[], 0);
        }
        span.dropped(runtail_core::otlp::field::span::DROPPED_EVENTS, 7);
    });
    let after = shorten(&before, 2_000);
    let decoded = Span::decode(&*after).unwrap();
    assert_eq!(
        decoded.events.len() + decoded.dropped_events_count as usize,
        1007
    );
    assert_eq!(decoded.events.last().unwrap().time_unix_nano, 1000);
    let numbers = SpanView::parse(&after).unwrap().get("numbers").unwrap();
    assert_eq!(numbers.items().last().unwrap().scalar(), Scalar::Int(9_999));
}

#[test]
fn deep_or_ill_formed_json_is_still_shortened() {
    let deep = "[".repeat(50_000) + &"]".repeat(50_000);
    let half_pair = format!(r#"{{"a":"\ud83d{}"}}"#, "x".repeat(9_000));
    for json in [deep, half_pair] {
        let after = shorten(&span(|span| _ = span.text("json", &json)), 1_000);
        serde_json::from_str::<serde_json::Value>(text(&after, "json")).unwrap();
    }
}

#[test]
fn a_span_that_cannot_fit_is_refused() {
    let many = span(|span| (0..500).for_each(|n| _ = span.count(&format!("key{n}"), n)));
    assert_eq!(shorten_span(&many, 1_000), None);
    assert_eq!(shorten_span(&many, many.len()), Some(many));
}

proptest! {
    #![proptest_config(seeded(128))]

    #[test]
    fn any_json_stays_json(value in crate::json(".{0,200}"), max_len in 300..3000usize) {
        let json = json!([value]).to_string();
        let after = shorten(&span(|span| _ = span.text("json", &json)), max_len);
        prop_assert!(serde_json::from_str::<serde_json::Value>(text(&after, "json")).unwrap().is_array());
        prop_assert_eq!(notes(&after).is_empty(), text(&after, "json") == json);
    }

    #[test]
    fn damaged_bytes_never_panic(at in 0..600usize, byte: u8, max_len in 0..700usize) {
        let mut bytes = span(|span| _ = span.texts("list", ["x".repeat(300)]).event("e", 1, &[KeyValue::new("k", "y".repeat(300))], 0));
        bytes[at] = byte;
        prop_assert!(shorten_span(&bytes, max_len).is_none_or(|short| short.len() <= max_len));
    }
}
