use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest as Request;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::common::v1::{AnyValue, ArrayValue, KeyValueList};
use opentelemetry_proto::tonic::trace::v1::Span;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use prost::Message;

use super::{arbitrary, seeded};
use crate::otlp::json::{JsonError, read_request, write_request};
use crate::otlp::validate;

fn read(json: impl AsRef<[u8]>) -> Result<Request, JsonError> {
    let mut bytes = Vec::new();
    read_request(json.as_ref(), &mut bytes).inspect_err(|_| assert!(bytes.is_empty()))?;
    assert_eq!(validate(&bytes), Ok(()));
    Ok(Request::decode(&*bytes).unwrap())
}

fn write(request: &Request) -> String {
    let mut line = Vec::new();
    write_request(&request.encode_to_vec(), &mut line).unwrap();
    String::from_utf8(line).unwrap()
}

fn around(fields: &str) -> String {
    format!(r#"{{"resourceSpans":[{{"scopeSpans":[{{"spans":[{{{fields}}}]}}]}}]}}"#)
}

fn span(fields: &str) -> Span {
    read(around(fields)).unwrap().resource_spans[0].scope_spans[0].spans[0].clone()
}

fn attribute(value: &str) -> String {
    format!(r#""attributes":[{{"key":"k","value":{value}}}]"#)
}

fn value(json: &str) -> Option<Value> {
    span(&attribute(json)).attributes[0].value.clone()?.value
}

proptest! {
    #![proptest_config(seeded(96))]

    #[test]
    fn what_we_write_reads_back(request in arbitrary::request()) {
        let line = write(&request);
        assert!(!line.contains('\n'));
        assert_eq!(read(&line).unwrap(), request);
    }

    #[test]
    fn we_agree_with_the_generated_types(request in arbitrary::request()) {
        let line = write(&request);
        // They mishandle infinities, and entities that leave defaults out.
        prop_assume!(!line.contains("Infinity"));
        assert_eq!(read(serde_json::to_string_pretty(&request).unwrap()).unwrap(), request);
        let line = line.replace(r#""entityRefs""#, r#""unread""#);
        let theirs: Request = serde_json::from_str(&line).unwrap();
        // Their doubles can be one unit in the last place off.
        let blunt = |request: &Request| {
            let doubles = regex::Regex::new(r#""doubleValue":[^}]*"#).unwrap();
            doubles.replace_all(&write(request), "").into_owned()
        };
        let mut ours = request;
        for group in &mut ours.resource_spans {
            group.resource.iter_mut().for_each(|resource| resource.entity_refs.clear());
        }
        assert_eq!(blunt(&theirs), blunt(&ours));
    }

    #[test]
    fn every_prefix_is_cut_off_and_damage_never_panics(
        request in arbitrary::request(),
        damage in vec(any::<(Index, u8)>(), 20),
    ) {
        let line = write(&request).replace("yyyyyyyy", "").into_bytes();
        for (place, byte) in damage {
            let at = place.index(line.len());
            assert!(read(&line[..at]).unwrap_err().is_cut_off());
            let mut damaged = line.clone();
            damaged[at] = byte;
            if let Err(error) = read(&damaged) {
                assert!(error.offset() <= damaged.len());
            }
        }
    }
}

#[test]
fn the_line_is_as_the_specification_has_it() {
    let line = around(concat!(
        r#""traceId":"5b8efff798038103d269b633813fc60c","spanId":"eee19b7ec3c1b174","flags":257,"kind":2,"#,
        r#""startTimeUnixNano":"1544712660000000001","attributes":[{"key":"a","value":{"intValue":"0"}},"#,
        r#"{"key":"b","value":{"doubleValue":"NaN"}},{"key":"c","value":{"doubleValue":"-Infinity"}},"#,
        r#"{"key":"d","value":{"bytesValue":"+/8="}}],"status":{"code":2}"#,
    ));
    assert_eq!(write(&read(&line).unwrap()), line);
}

#[test]
fn other_spellings_of_a_span_mean_the_same() {
    let plain = span(concat!(
        r#""traceId":"b47d761fe79be88aee41342cdd527268","spanId":"ce2a6b26ab4bb25f","kind":3,"#,
        r#""startTimeUnixNano":"1500000000000000000","droppedEventsCount":2,"status":{"code":2}"#,
    ));
    assert_eq!((plain.kind, plain.trace_id[0]), (3, 0xb4));
    for other in [
        concat!(
            r#""trace_id":"tH12H+eb6IruQTQs3VJyaA==","span_id":"ziprJqtLsl8=","kind":"SPAN_KIND_CLIENT","#,
            r#""start_time_unix_nano":1500000000000000000,"dropped_events_count":"2","#,
            r#""status":{"code":"STATUS_CODE_ERROR"},"parentSpanId":"","later":[{"x":"\ud83d"},null,NaN]"#,
        ),
        concat!(
            r#""traceId":"tH12H-eb6IruQTQs3VJyaA","spanId":"CE2A6B26AB4BB25F","\u006bind":"3","#,
            r#""startTimeUnixNano":1.5e18,"droppedEventsCount":2.0,"status":{"code":2,"message":null},"#,
            r#""parentSpanId":null,"name":null,"attributes":null,"events":[],"endTimeUnixNano":"""#,
        ),
    ] {
        assert_eq!(span(other), plain);
    }
}

#[test]
fn values_are_read_in_every_spelling() {
    let text = |text: &str| Some(Value::StringValue(text.into()));
    let list = |values| Some(Value::ArrayValue(ArrayValue { values }));
    for (json, expected) in [
        (
            r#"{"intValue":9007199254740993}"#,
            Some(Value::IntValue(9_007_199_254_740_993)),
        ),
        (r#"{"intValue":"-5"}"#, Some(Value::IntValue(-5))),
        (r#"{"intValue":1.0}"#, Some(Value::IntValue(1))),
        (r#"{"doubleValue":"1.5"}"#, Some(Value::DoubleValue(1.5))),
        (
            r#"{"doubleValue":-Infinity}"#,
            Some(Value::DoubleValue(f64::NEG_INFINITY)),
        ),
        (r#"{"boolValue":false}"#, Some(Value::BoolValue(false))),
        (r#"{"stringValue":""}"#, text("")),
        (r#"{"stringValue":"a\ud83d"}"#, text("a\u{fffd}")),
        (
            r#"{"stringValue":"\ude00\ud83d\n\ud83d\ud83d\ude00"}"#,
            text("\u{fffd}\u{fffd}\n\u{fffd}😀"),
        ),
        (r#"{"stringValue":"a","intValue":null}"#, text("a")),
        (r#"{"intValue":1,"stringValue":"last"}"#, text("last")),
        (r#"{"arrayValue":{}}"#, list(vec![])),
        (
            r#"{"arrayValue":{"values":[null]}}"#,
            list(vec![AnyValue::default()]),
        ),
        (
            r#"{"kvlistValue":{}}"#,
            Some(Value::KvlistValue(KeyValueList::default())),
        ),
        ("{}", None),
        ("null", None),
    ] {
        assert_eq!(value(json), expected, "{json}");
    }
    for nan in [r#"{"doubleValue":NaN}"#, r#"{"doubleValue":"NaN"}"#] {
        assert!(matches!(value(nan), Some(Value::DoubleValue(double)) if double.is_nan()));
    }
}

#[test]
fn the_short_cut_for_attributes_agrees_with_the_general_reader() {
    let texts = [
        "",
        "a",
        "1234567",
        "12345678",
        "é",
        "12345678\\n",
        "\\\"",
        "\x7f",
        "\t",
        "\"",
    ];
    let lists = texts.map(|text| {
        format!(
            r#"{{"arrayValue":{{"values":[{{"stringValue":"a"}},{{"stringValue":"{text}"}}]}}}}"#
        )
    });
    let texts = texts.map(|text| format!(r#"{{"stringValue":"{text}"}}"#));
    let numbers = [
        "7",
        "07",
        "7.0",
        "7.5",
        "-7",
        "\"-7\"",
        "\"\"",
        "9223372036854775808",
    ];
    let numbers = numbers.map(|number| format!(r#"{{"intValue":{number}}}"#));
    for value in [&texts[..], &lists, &numbers].concat() {
        let compact = around(&attribute(&value));
        let general = read(compact.replace('{', "{\n")).ok();
        let python = compact.replace(':', ": ").replace(',', ", ");
        assert_eq!(read(compact).ok(), general, "{value}");
        assert_eq!(read(python).ok(), general, "{value}");
    }
}

#[test]
fn tempos_keys_are_read() {
    let old = r#"{"batches":[{"instrumentationLibrarySpans":[{"instrumentationLibrary":{"name":"n"}}]}]}"#;
    let new = r#"{"resourceSpans":[{"scopeSpans":[{"scope":{"name":"n"}}]}]}"#;
    assert_eq!(write(&read(old).unwrap()), new);
}

#[test]
fn an_error_gives_the_cause_and_the_place_but_no_value() {
    for (fields, cause, from) in [
        (
            r#""traceId":"secret""#,
            "`traceId` must be 32 hex digits",
            "\"secret",
        ),
        (
            r#""kind":"secret""#,
            "`kind` must be a number or one of",
            "\"secret",
        ),
        (r#""name":17"#, "`name` must be a string", "17"),
        (r#""endTimeUnixNano":-1"#, "nanoseconds", "-1"),
        (
            r#""attributes":{"secret":1}"#,
            "`attributes` must be a list",
            "{\"secret",
        ),
        (
            &attribute(r#""secret""#),
            "`value` must be an object",
            "\"secret",
        ),
        (&attribute(r#"{"intValue":1.5}"#), "whole number", "1.5"),
        (
            &attribute(r#"{"intValue":"9223372036854775808"}"#),
            "64 bits",
            "\"922",
        ),
        (r#""name":"a" "kind":1"#, "invalid JSON", "\"kind"),
    ] {
        let json = around(fields);
        let error = read(&json).unwrap_err();
        assert!(error.cause().contains(cause), "{error}");
        assert!(json[error.offset()..].starts_with(from), "{error}");
        assert!(!error.is_cut_off() && !error.cause().contains("secret"));
    }
    assert!(read("{} {}").unwrap_err().cause().contains("trailing"));
}

#[test]
fn deep_nesting_is_refused() {
    let lists = r#"{"arrayValue":{"values":["#.repeat(100_000);
    for fields in [
        attribute(&lists),
        format!(r#""unknown":{}"#, "[".repeat(100_000)),
    ] {
        assert!(
            read(around(&fields))
                .unwrap_err()
                .cause()
                .contains("nested")
        );
    }
}
