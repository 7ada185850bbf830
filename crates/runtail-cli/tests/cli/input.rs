//! Every form of a trace file gives the same runs, and any other file a reason.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use runtail_core::otlp::json::read_request;
use serde_json::{Value, json};

use crate::harness::{Outcome, Sandbox};
use crate::spans::{Run, lines, request, three_runs, trace_id};

fn runs(file: impl AsRef<[u8]>) -> Outcome {
    Sandbox::holding(file).run("runs traces --json")
}

fn requests() -> Vec<Value> {
    three_runs().map(|run| request(&run.spans())).into()
}

fn all_spans() -> Vec<Value> {
    three_runs().map(Run::spans).concat()
}

fn protobuf(request: &Value) -> Vec<u8> {
    let mut bytes = Vec::new();
    read_request(request.to_string().as_bytes(), &mut bytes).unwrap();
    bytes
}

fn with_length(request: &Value) -> Vec<u8> {
    let bytes = protobuf(request);
    [&(bytes.len() as u32).to_be_bytes(), &bytes[..]].concat()
}

fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

fn jaeger(spans: &[Value]) -> Value {
    let micros = |time: &Value| time.as_str().unwrap().parse::<u64>().unwrap() / 1000;
    let convert = |span: &Value| {
        let tag = |pair: &Value| {
            let (kind, value) = pair["value"].as_object().unwrap().iter().next().unwrap();
            let (kind, value) = match kind.as_str() {
                "intValue" => ("int64", value.as_str().unwrap().parse().unwrap()),
                "arrayValue" => (
                    "string",
                    json!(json!([value["values"][0]["stringValue"]]).to_string()),
                ),
                _ => ("string", value.clone()),
            };
            json!({"key": pair["key"], "type": kind, "value": value})
        };
        let mut tags: Vec<_> = span["attributes"]
            .as_array()
            .unwrap()
            .iter()
            .map(tag)
            .collect();
        tags.extend(
            span.get("status")
                .map(|_| json!({"key": "error", "type": "bool", "value": true})),
        );
        let parent = span.get("parentSpanId");
        json!({
            "traceID": span["traceId"],
            "spanID": span["spanId"].as_str().unwrap().trim_start_matches('0'),
            "operationName": span["name"],
            "references": parent.map(|id| json!([{"refType": "CHILD_OF", "traceID": span["traceId"], "spanID": id}])),
            "startTime": micros(&span["startTimeUnixNano"]),
            "duration": micros(&span["endTimeUnixNano"]) - micros(&span["startTimeUnixNano"]),
            "tags": tags,
            "processID": "p1",
        })
    };
    json!({"spans": spans.iter().map(convert).collect::<Value>(), "processes": {"p1": {"serviceName": "shop", "tags": null}}})
}

#[test]
fn every_form_gives_the_same_runs() {
    let clean = lines(three_runs());
    let expected = runs(&clean).rows();
    assert_eq!(expected.len(), 3);
    let (whole, mut scattered) = (request(&all_spans()), all_spans());
    scattered.sort_by_key(|span| std::cmp::Reverse(span["spanId"].to_string()));
    let each =
        |encode: fn(&Value) -> Vec<u8>| requests().iter().flat_map(encode).collect::<Vec<u8>>();
    let tempo = whole
        .to_string()
        .replace("resourceSpans", "batches")
        .replace("scopeSpans", "instrumentationLibrarySpans");
    let forms: [(&str, Vec<u8>); 20] = [
        ("one document", format!("{whole:#}").into()),
        ("an array", format!("{:#}", json!(requests())).into()),
        (
            "pretty documents",
            each(|request| format!("{request:#}").into()),
        ),
        (
            "bare resource spans",
            each(|request| format!("{}\n", request["resourceSpans"][0]).into()),
        ),
        (
            "Windows",
            format!("\u{feff}{}", clean.replace('\n', "\r\n\r\n")).into(),
        ),
        (
            "joined files",
            each(|request| format!("\u{feff}{request}\n").into()),
        ),
        ("a blank first line", format!("\n{whole:#}").into()),
        (
            "UTF-16",
            format!("\u{feff}{clean}")
                .encode_utf16()
                .flat_map(u16::to_le_bytes)
                .collect(),
        ),
        (
            "empty requests",
            format!("{{}}\n{clean}{{\"resourceSpans\":null}}").into(),
        ),
        (
            "a span a line",
            scattered
                .chunks(1)
                .flat_map(|span| request(span).to_string().into_bytes())
                .collect(),
        ),
        ("delivered twice", clean.repeat(2).into()),
        ("protobuf", protobuf(&whole)),
        ("joined protobuf", each(protobuf)),
        ("the Collector's protobuf", each(with_length)),
        ("gzip members", clean.lines().flat_map(gzip).collect()),
        ("gzipped protobuf", gzip(protobuf(&whole))),
        ("Tempo", tempo.into()),
        (
            "an envelope",
            json!({"trace": whole, "metrics": {}}).to_string().into(),
        ),
        (
            "Jaeger with times as text and with a point",
            json!({"data": three_runs().map(|run| {
                let mut trace = jaeger(&run.spans());
                for span in trace["spans"].as_array_mut().unwrap() {
                    span["startTime"] = span["startTime"].to_string().into();
                    span["duration"] = span["duration"].as_f64().into();
                }
                trace
            })})
            .to_string()
            .into(),
        ),
        (
            "Jaeger",
            json!({"data": three_runs().map(|run| jaeger(&run.spans())), "errors": null})
                .to_string()
                .into(),
        ),
    ];
    for (form, bytes) in forms {
        let outcome = runs(bytes);
        assert_eq!(
            (outcome.stderr.as_str(), outcome.rows()),
            ("", expected.clone()),
            "{form}"
        );
    }
}

#[test]
fn a_trace_may_be_spread_over_files_directories_and_stdin() {
    let (sandbox, spans) = (Sandbox::new(), all_spans());
    let third = |nth| {
        request(
            &spans
                .iter()
                .skip(nth)
                .step_by(3)
                .cloned()
                .collect::<Vec<_>>(),
        )
    };
    sandbox.write("old/day/a.pb.gz", gzip(protobuf(&third(0))));
    sandbox.write("old/notes.md", "# Notes");
    sandbox.write("old/.hidden", "{");
    sandbox.write("piped", third(1).to_string());
    sandbox.write("new.json", third(2).to_string());
    let outcome = sandbox.run_with_stdin("runs --json new.json - old", "piped");
    assert_eq!(outcome.rows(), runs(lines(three_runs())).rows());
    assert!(outcome.stderr.contains("skipped old/notes.md") && outcome.stderr.lines().count() == 1);
}

#[test]
fn a_cut_off_end_warns_and_keeps_the_rest() {
    let text = lines(three_runs());
    let cut = |bytes: &[u8], by: usize| bytes[..bytes.len() - by].to_vec();
    let first_two: String = text.lines().take(2).collect();
    for (bytes, warning) in [
        (cut(text.as_bytes(), 3), "line 3 is cut off"),
        (
            [cut(text.as_bytes(), 20), b"\r\n".into()].concat(),
            "line 3 is cut off",
        ),
        (
            [cut(text.as_bytes(), 200), vec![0; 99]].concat(),
            "line 3 is cut off",
        ),
        (
            [first_two.as_bytes(), b"\n\0\0\0\0"].concat(),
            "line 2 is cut off",
        ),
        (
            cut(&requests().iter().flat_map(protobuf).collect::<Vec<_>>(), 9),
            "cut off at byte",
        ),
        (
            cut(
                &requests().iter().flat_map(with_length).collect::<Vec<_>>(),
                9,
            ),
            "cut off at byte",
        ),
        (
            [
                gzip(first_two),
                cut(&gzip(text.lines().last().unwrap()), 60),
            ]
            .concat(),
            "cut off",
        ),
    ] {
        let outcome = runs(bytes);
        assert_eq!(
            outcome.column("trace_id"),
            json!([trace_id(1), trace_id(2)])
        );
        assert!(outcome.stderr.contains(warning), "{}", outcome.stderr);
    }
}

#[test]
fn lines_that_a_crash_tore_before_the_writer_went_on_warn_and_keep_the_rest() {
    let [first, torn, last] = three_runs().map(|run| request(&run.spans()).to_string());
    let at_every_byte = (1..torn.len()).map(|len| format!("{}\n{first}\n", &torn[..len]));
    let text: String = at_every_byte.collect();
    let outcome = runs(format!("{text}{last}\n{}", &torn[..40]));
    assert_eq!(
        outcome.column("trace_id"),
        json!([trace_id(1), trace_id(3)])
    );
    let warnings: Vec<_> = outcome.stderr.lines().collect();
    assert_eq!(warnings.len(), 7, "{}", outcome.stderr);
    assert!(warnings[1].contains("line 3 is cut off") && warnings[5].contains("more lines"));
}

#[test]
fn other_files_get_the_cause_and_the_place() {
    let text = lines(three_runs());
    let mut damaged = protobuf(&requests()[0]);
    let name = damaged
        .windows(4)
        .position(|bytes| bytes == b"chat")
        .unwrap();
    damaged[name] = 0xff;
    let cases: [(Vec<u8>, &str); 16] = [
        (b"".into(), "empty"),
        (b"{}".into(), "no spans"),
        (
            b"id,name\n1,x\n".into(),
            "line 1, column 1: expected a JSON object",
        ),
        (b"<!doctype html>".into(), "HTML"),
        (b"\x28\xb5\x2f\xfd..".into(), "zstd"),
        (br#"{"level":"info"}"#.into(), "is not OTLP"),
        (br#"[{"traceId":"1","localEndpoint":{}}]"#.into(), "Zipkin"),
        (br#"{"resourceLogs":[{}]}"#.into(), "metrics or logs"),
        (br#"{"data":[{"id":1}]}"#.into(), "missing field `spans`"),
        (
            b"\n{\"spans\":[\n{\"startTime\":\"soon\",\"duration\":1}]}".into(),
            "line 3, column 19: not a Jaeger trace: a time must be",
        ),
        (text[..200].into(), "line 1 is cut off"),
        (
            text.replacen('\n', "\noops\n", 1).into(),
            "traces: line 2, column 1",
        ),
        (
            text.replace(&trace_id(3), "abc").into(),
            "`traceId` must be 32 hex digits",
        ),
        (
            request(&[json!({"traceId": "", "name": "x"})])
                .to_string()
                .into(),
            "empty trace id",
        ),
        (damaged, "not UTF-8"),
        ("[".repeat(100_000).into(), "nested"),
    ];
    for (bytes, words) in cases {
        runs(bytes).refused_with(words);
    }
    Sandbox::new()
        .run("runs absent.jsonl")
        .refused_with("cannot read absent.jsonl");
}

#[test]
fn traces_with_no_agent_are_not_passed_off_as_no_input() {
    let outcome =
        runs(request(&[json!({"traceId": trace_id(1), "spanId": "0000000000000001"})]).to_string());
    assert_eq!(outcome.text(), "");
    assert!(
        outcome
            .stderr
            .contains("read 1 trace, but no span is an agent")
    );
}

#[test]
fn a_document_larger_than_any_buffer_is_read_whole() {
    let run = |number: u64| {
        let padding = json!({"padding": "x".repeat(number as usize * 9973)});
        Run::new(number, "support")
            .chat(number, "stop")
            .call("work", padding)
            .spans()
    };
    let mut spans: Vec<_> = (1..=64).flat_map(run).collect();
    spans.sort_by_key(|span| span["spanId"].to_string());
    let document = request(&spans);
    for bytes in [protobuf(&document), document.to_string().into()] {
        assert!(bytes.len() > 20_000_000);
        let outcome = runs(bytes);
        assert_eq!(outcome.column("input_tokens"), (1..=64).collect::<Value>());
        assert_eq!(outcome.column("spans"), json!(vec![3; 64]));
    }
}

#[test]
fn megabytes_of_lines_keep_their_spans_and_their_line_numbers() {
    let padded = |number| {
        Run::new(number, "a")
            .chat(number, "stop")
            .with("padding", json!("x".repeat(9000)))
    };
    let text = lines((1..=400).map(padded));
    assert_eq!(
        runs(&text).column("input_tokens"),
        (1..=400).collect::<Value>()
    );
    runs(text.replace(&trace_id(170), "x")).refused_with("line 170,");
    runs(text.replace(&trace_id(390), "x")).refused_with("line 390,");
}

#[test]
fn runs_that_each_have_a_resource_of_their_own_keep_it() {
    let service = |number| format!("{number} {}", "x".repeat(100_000));
    let line = |number| {
        let mut request = request(&Run::new(number, "a").spans());
        request["resourceSpans"][0]["resource"]["attributes"][0]["value"]["stringValue"] =
            service(number).into();
        format!("{request}\n")
    };
    let sandbox = Sandbox::holding((1..=100).map(line).collect::<String>());
    let services = sandbox.run("runs traces --spans").column("service");
    assert!(services == (1..=100).map(service).collect::<Value>());
}

#[test]
fn a_span_over_the_limit_is_refused() {
    let start = r#"{"resourceSpans":[{"scopeSpans":[{"spans":[{"name":""#;
    let megabyte = gzip("x".repeat(1 << 20));
    runs([gzip(start), megabyte.repeat(1000)].concat()).refused_with("limit of 64 MiB");
    runs(b"\n\xff\xff\xff\xff\x07\x12\xff\xff\xff\xff\x03\x12\xff\xff\xff\xff\x01")
        .refused_with("limit of 64 MiB");
}
