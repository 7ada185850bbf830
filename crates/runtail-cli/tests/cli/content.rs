//! `sample --out` under the content settings, and with a content store.

use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use runtail::store::StoreReader;
use runtail_core::keys::CONTENT_REF;
use runtail_core::otlp::{EventView, Malformed, SpanView, json, read_request};
use runtail_mapping::{EventSource, Mapping, SpanSource};
use serde_json::{Value, json};
use walkdir::WalkDir;

use crate::harness::{Outcome, Sandbox};
use crate::recorded::{captures, data};
use crate::spans::{Run, lines};

const KEEP_ALL: &str = "[keep]\nbaseline = 1.0\n";
const STORE: &str =
    "[content]\nmessages = 'full'\ntools = 'full'\nstore = { dir = 'store', retention = '7d' }\n";

/// Between them, these are in every prompt and reply of the captures.
const SAID: &[&str] = &[
    "[case:",
    "You are a",
    "weather in Paris",
    "It is 18",
    "has shipped",
    "researcher says",
];
/// These are only in tools' arguments, results and errors.
const TOOLS: &[&str] = &["celsius", "Europe/Paris", "A-17\\", "A-404 not found"];
/// These are in both.
const EITHER: &[&str] = &[
    "Paris",
    "degrees",
    "cloudy",
    "14:05 ",
    "\"14:05",
    "A-17",
    "A-404",
    "order_id\\",
];

/// What `sample --out` writes for a capture under these settings.
fn sampled(sandbox: &Sandbox, capture: &str, settings: &str) -> String {
    sandbox.write("settings.toml", settings);
    let file = data(&format!("captures/{capture}.otlp.jsonl"));
    Outcome::of(
        sandbox
            .command("sample --config settings.toml --out kept")
            .arg(file),
    )
    .text();
    sandbox.read("kept")
}

fn found<'a>(text: &str, words: &[&[&'a str]]) -> Vec<&'a str> {
    words
        .concat()
        .into_iter()
        .filter(|word| text.contains(word))
        .collect()
}

fn totals(sandbox: &Sandbox) -> Vec<Value> {
    sandbox.run("runs kept --json").rows()
}

#[test]
#[ignore = "needs ../shared/data"]
fn no_text_of_the_captures_survives_by_default_and_totals_do() {
    for (name, _) in captures() {
        let sandbox = Sandbox::new();
        let full = sampled(
            &sandbox,
            &name,
            &format!("{KEEP_ALL}[content]\nmessages = 'full'\ntools = 'full'"),
        );
        assert!(found(&full, &[SAID, TOOLS, EITHER]).len() >= 15, "{name}");
        let before = totals(&sandbox);
        for settings in ["", KEEP_ALL] {
            let kept = sampled(&sandbox, &name, settings);
            assert_eq!(found(&kept, &[SAID, TOOLS, EITHER]), [""; 0], "{name}");
        }
        assert_eq!(totals(&sandbox), before, "{name}");
    }
}

#[test]
#[ignore = "needs ../shared/data"]
fn the_captures_give_messages_without_tools_and_tools_without_messages() {
    for (name, _) in captures() {
        let sandbox = Sandbox::new();
        let messages = sampled(
            &sandbox,
            &name,
            &format!("{KEEP_ALL}[content]\nmessages = 'full'"),
        );
        // The plain client has no subagent, whose words come last.
        let said = &SAID[..SAID.len() - usize::from(name == "otel-openai-v2")];
        assert_eq!(found(&messages, &[SAID]), said, "{name}");
        assert_eq!(found(&messages, &[TOOLS]), [""; 0], "{name}");
        let tools = sampled(
            &sandbox,
            &name,
            &format!("{KEEP_ALL}[content]\ntools = 'full'"),
        );
        assert_eq!(
            found(&tools, &[&["You are a", "[case:healthy]", "It is 18"]]),
            [""; 0],
            "{name}"
        );
    }
}

#[test]
#[ignore = "needs ../shared/data"]
fn the_captures_go_into_a_store_and_come_back_whole() {
    let mapping = Mapping::default();
    for (name, _) in captures() {
        let sandbox = Sandbox::new();
        let kept = sampled(&sandbox, &name, &format!("{KEEP_ALL}{STORE}"));
        assert_eq!(found(&kept, &[SAID, TOOLS, EITHER]), [""; 0], "{name}");
        let original =
            spans(&fs::read_to_string(data(&format!("captures/{name}.otlp.jsonl"))).unwrap());
        let original: Vec<_> = original
            .iter()
            .map(|span| SpanView::parse(span).unwrap())
            .collect();
        let (store, mut resolved) = (StoreReader::new(&sandbox.path("store"), None), 0);
        for span in spans(&kept) {
            let span = SpanView::parse(&span).unwrap();
            if span.get(CONTENT_REF).is_none() {
                continue;
            }
            let before = original
                .iter()
                .find(|it| it.span_id == span.span_id)
                .unwrap();
            let role = mapping.read(before).role;
            let back = store.resolve(&mapping, &span, role).unwrap();
            assert_eq!(back.content, mapping.read_content(before, role), "{name}");
            let after = SpanView::parse(&back.span).unwrap();
            assert_eq!(after.error(), before.error());
            for (key, value) in before.attributes() {
                assert!(
                    after
                        .attributes()
                        .any(|(found, it)| found == key && it.0 == value.0),
                    "{name}"
                );
            }
            assert!(
                before
                    .events()
                    .map(describe)
                    .eq(after.events().map(describe)),
                "{name}"
            );
            resolved += 1;
        }
        assert!(resolved >= 10, "{name}");
    }
}

fn describe(event: EventView<'_>) -> impl PartialEq + '_ {
    let attributes: Vec<_> = event
        .attributes()
        .map(|(key, value)| (key, value.0))
        .collect();
    (event.time(), event.name(), attributes)
}

fn spans(lines: &str) -> Vec<Vec<u8>> {
    let (mut request, mut spans) = (Vec::new(), Vec::new());
    for line in lines.lines() {
        json::read_request(line.as_bytes(), &mut request).unwrap();
    }
    read_request(&request, |_, span| {
        spans.push(span.to_vec());
        Ok::<_, Malformed>(())
    })
    .unwrap();
    spans
}

fn with_store() -> Sandbox {
    let messages =
        json!([{ "role": "user", "parts": [{ "type": "text", "content": "secret question" }] }]);
    let chat =
        json!({ "gen_ai.operation.name": "chat", "gen_ai.input.messages": messages.to_string() });
    let sandbox = Sandbox::holding(lines([Run::new(1, "support").call("chat", chat)]));
    sandbox.write("store.toml", STORE);
    sandbox
}

fn stored(sandbox: &Sandbox) -> Vec<std::path::PathBuf> {
    let entries = WalkDir::new(sandbox.path("store"))
        .min_depth(3)
        .into_iter()
        .flatten();
    entries.map(walkdir::DirEntry::into_path).collect()
}

#[test]
fn only_an_output_file_writes_to_the_store_and_expires_what_is_old() {
    let sandbox = with_store();
    sandbox.run("sample traces --config store.toml").text();
    assert!(!sandbox.path("store").exists());
    sandbox
        .run("sample traces --config store.toml --out kept")
        .text();
    assert!(!sandbox.read("kept").contains("secret") && sandbox.read("kept").contains(CONTENT_REF));
    assert!(!stored(&sandbox).is_empty());

    for path in stored(&sandbox) {
        let file = File::options().write(true).open(path).unwrap();
        file.set_modified(SystemTime::now() - Duration::from_hours(8 * 24))
            .unwrap();
    }
    sandbox.write("other", lines([Run::new(2, "support")]));
    sandbox
        .run("sample other --config store.toml --out kept")
        .text();
    assert_eq!(stored(&sandbox).len(), 0);
}

#[test]
fn a_store_that_cannot_take_the_content_is_an_error() {
    let sandbox = with_store();
    sandbox
        .run("sample traces --store store --out kept")
        .refused_with("retention");
    sandbox.write("store", "");
    sandbox
        .run("sample traces --config store.toml --out kept")
        .refused_with("content.store.dir");
    assert!(!sandbox.path("kept").exists());
}
