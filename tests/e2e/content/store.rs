//! The content store.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use opentelemetry::trace::{Span, Status, Tracer};
use opentelemetry::{Array, KeyValue, Value};
use opentelemetry_proto::tonic::trace::v1::Span as Decoded;
use prost::Message as _;
use runtail::settings::{ContentLevel, StoreFallback};
use runtail::store::{StoreReader, Unresolved};
use runtail::{Message, Part, Reply, Role, ToolCall, ToolDefinition, Toolset};
use runtail_tests::{
    Attributes, Pipeline, PipelineBuilder, Received, Spans, completed_run, read_span_file,
    wait_until,
};
use serde_json::json;
use tempfile::TempDir;

use super::canaries::{self, found};
use super::rebuilt::{EDITS, converse};
use super::{
    REFERENCE, ask, content_of, deliver, exported, files_in, resolve, steps, text_in, with_content,
    with_store,
};

const DAY: Duration = Duration::from_hours(24);

/// Records a run of one step, and gives that step's span.
fn say(pipeline: &Pipeline, text: &str) -> Received {
    let trace_id = completed_run(&pipeline.agent("support"), |run| {
        ask(run, &[Message::user(text)], &Message::assistant("Yes."))
    });
    pipeline.flush(Duration::from_secs(60)).unwrap();
    pipeline
        .sink()
        .spans()
        .of_trace(trace_id)
        .only("chat")
        .clone()
}

fn file_with(dir: &Path, text: &str) -> Option<PathBuf> {
    files_in(dir)
        .into_iter()
        .find(|path| fs::read_to_string(path).is_ok_and(|it| it.contains(text)))
}

fn age(dir: &Path, by: Duration) {
    for path in files_in(dir) {
        File::options()
            .write(true)
            .open(path)
            .unwrap()
            .set_modified(SystemTime::now() - by)
            .unwrap();
    }
}

fn problem(dir: &Path, retention: Option<Duration>, span: &Received) -> Option<Unresolved> {
    resolve(&StoreReader::new(dir, retention), span).err()
}

#[test]
fn spans_carry_references_and_the_store_has_all_that_they_would_have_held() {
    let dir = TempDir::new().unwrap();
    let [inline, referring] =
        [with_content(ContentLevel::Full), with_store(dir.path())].map(|pipeline| {
            let pipeline = pipeline.start();
            canaries::record(&pipeline);
            canaries::instrument(&pipeline);
            let mut spans = pipeline.finish();
            spans.retain(|span| span.name != "runtail.verdict");
            spans.sort_by_key(|span| span.start_time_unix_nano);
            spans
        });
    assert_eq!(found(&exported(&referring), "canary-"), [""; 0]);
    assert_eq!(inline.len(), referring.len());
    let store = StoreReader::new(dir.path(), None);
    for (inline, span) in inline
        .iter()
        .zip(&referring)
        .filter(|(_, span)| span.text(REFERENCE).is_some())
    {
        let resolved = resolve(&store, span).unwrap();
        assert_eq!(resolved.content, content_of(inline, None));
        let whole = Decoded::decode(&resolved.span[..]).unwrap();
        assert_eq!(whole.status, inline.status);
        let events = |span: &Decoded| -> Vec<_> {
            span.events
                .iter()
                .map(|it| (it.name.clone(), it.attributes.clone()))
                .collect()
        };
        assert_eq!(events(&whole), events(inline));
        let times = whole.start_time_unix_nano..=whole.end_time_unix_nano;
        assert!(
            whole
                .events
                .iter()
                .all(|event| times.contains(&event.time_unix_nano))
        );
        if inline.scope.name != "runtail" {
            assert!(
                inline
                    .attributes
                    .iter()
                    .all(|pair| whole.attributes.contains(pair)),
                "{}",
                inline.name
            );
        }
    }
    assert!(text_in(dir.path()).contains("canary-said/turn"));
}

#[test]
fn each_message_and_result_is_written_once_by_any_number_of_writers() {
    let dir = TempDir::new().unwrap();
    let call = ToolCall::new("search", "{}");
    let result = "a result that is long enough for a file";
    let work = || {
        let pipeline = with_store(dir.path()).start();
        completed_run(&pipeline.agent("support"), |run| {
            converse(30, EDITS[0].1, |context, reply| ask(run, context, reply));
            run.tool(&call).start().finish(result);
            ask(
                run,
                &[Message::tool_result(&call, result)],
                &Message::assistant("Found."),
            );
        });
        let spans = deliver(pipeline);
        let (steps, reader) = (steps(&spans), StoreReader::new(dir.path(), None));
        for span in &steps {
            content_of(span, Some(&reader));
        }
        steps.len()
    };
    std::thread::scope(|scope| {
        for writer in [(); 4].map(|()| scope.spawn(work)) {
            assert_eq!(writer.join().unwrap(), 31);
        }
    });
    let stored = text_in(dir.path());
    for text in ["Be brief.", "answer 7 ", "question 28 ", result] {
        assert_eq!(stored.matches(text).count(), 1, "{text}");
    }
}

/// A model call as another instrumentation would have it, with the history in one of three forms.
fn instrument(pipeline: &Pipeline, form: usize, context: &[Message]) {
    let json =
        |message: &Message| json!({ "role": message.role().as_str(), "content": message.text() });
    let tracer = pipeline.tracer();
    let mut span = tracer.start("chat");
    span.set_attribute(KeyValue::new("gen_ai.operation.name", "chat"));
    let messages = context.iter().map(json);
    span.set_attribute(match form {
        0 => KeyValue::new(
            "gen_ai.input.messages",
            messages.collect::<serde_json::Value>().to_string(),
        ),
        1 => KeyValue::new(
            "input.value",
            json!({ "args": [{ "messages": messages.collect::<Vec<_>>() }] }).to_string(),
        ),
        _ => KeyValue::new(
            "llm.prompts",
            Value::Array(Array::String(
                messages.map(|it| it.to_string().into()).collect(),
            )),
        ),
    });
}

#[test]
fn the_store_grows_with_distinct_text_and_not_with_the_square_of_the_steps() {
    let ours = [EDITS[0], EDITS[1], EDITS[2]].map(|edit| (edit, None));
    let theirs = [
        (EDITS[1], Some(0)),
        (EDITS[2], Some(1)),
        (EDITS[0], Some(2)),
    ];
    for ((name, edit), form) in ours.into_iter().chain(theirs) {
        let [short, long] = [40, 160].map(|steps| {
            let dir = TempDir::new().unwrap();
            let pipeline = with_store(dir.path()).start();
            completed_run(&pipeline.agent(name), |run| {
                converse(steps, edit, |context, reply| match form {
                    Some(form) => instrument(&pipeline, form, context),
                    None => ask(run, context, reply),
                });
            });
            deliver(pipeline);
            let stored = text_in(dir.path());
            assert_eq!(stored.matches("answer 30 ").count(), 1);
            stored.len()
        });
        println!("{name}, form {form:?}: {short} bytes after 40 steps, {long} after 160");
        // The square of the steps is 16 times as large.
        assert!(long < 8 * short, "{name}, form {form:?}");
    }
}

#[test]
fn a_reference_says_nothing_to_one_who_guesses_the_content() {
    let references = [(); 2].map(|()| {
        let dir = TempDir::new().unwrap();
        let pipeline = with_store(dir.path()).start();
        say(&pipeline, "1234").text(REFERENCE).unwrap().to_owned()
    });
    assert_ne!(references[0], references[1]);
}

#[test]
fn dropped_runs_and_content_that_is_off_or_redacted_stay_out_of_the_store() {
    let dir = TempDir::new().unwrap();
    let pipeline = with_store(dir.path())
        .keep_for_cause()
        .configure(|settings| {
            (settings.content.messages, settings.content.tools) =
                (ContentLevel::Redacted, ContentLevel::Off)
        })
        .start();
    completed_run(&pipeline.agent("support"), |run| {
        ask(run, &[], &Message::assistant("dropped"))
    });
    canaries::record(&pipeline);
    pipeline.finish();
    let stored = text_in(dir.path());
    assert!(stored.contains(canaries::SAID));
    assert!(
        ["dropped", canaries::TOOL, "@example.com"]
            .iter()
            .all(|text| !stored.contains(text))
    );
}

#[test]
#[cfg(unix)]
fn only_its_owner_can_read_the_store() {
    use std::os::unix::fs::PermissionsExt;

    let parent = TempDir::new().unwrap();
    let dir = parent.path().join("store");
    say(&with_store(&dir).start(), "private");
    let file = file_with(&dir, "private").unwrap();
    for path in file.ancestors().take(4).chain([&*dir.join("v1/key")]) {
        assert_eq!(
            fs::metadata(path).unwrap().permissions().mode() & 0o077,
            0,
            "{path:?}"
        );
    }
}

#[test]
fn values_expire_unless_they_are_used_again_and_other_files_stay() {
    let dir = TempDir::new().unwrap();
    let dir = dir.path();
    let pipeline = with_store(dir).start();
    let (old, _) = (say(&pipeline, "said once"), say(&pipeline, "said again"));
    let folder = file_with(dir, "said once").unwrap().with_file_name("");
    let (stranger, abandoned) = (folder.join("notes.txt"), folder.join(".tmp-abandoned"));
    [&stranger, &abandoned]
        .map(|path| fs::write(path, ""))
        .into_iter()
        .for_each(Result::unwrap);
    age(dir, 2 * DAY);
    let again = say(&pipeline, "said again");
    pipeline.finish();
    assert!(matches!(
        problem(dir, Some(DAY), &old),
        Some(Unresolved::Expired(DAY))
    ));

    let next = with_store(dir).start();
    wait_until("old values are deleted", || {
        file_with(dir, "said once").is_none()
            && !abandoned.exists()
            && problem(dir, None, &old).is_some()
    });
    next.finish();
    assert!(matches!(
        problem(dir, None, &old),
        Some(Unresolved::Missing(_))
    ));
    assert!(problem(dir, Some(DAY), &again).is_none());
    assert!(stranger.exists() && dir.join("v1/key").exists());
}

#[test]
fn a_process_that_goes_on_deletes_values_as_they_expire() {
    let pipeline = Pipeline::builder()
        .toml("[content]\nmessages = 'full'\nstore = { dir = 'store', retention = '1s' }")
        .start();
    assert!(say(&pipeline, "passing").text(REFERENCE).is_some());
    let dir = pipeline.folder().join("store");
    wait_until("only the key is left", || {
        files_in(&dir) == [dir.join("v1/key")]
    });
}

#[test]
fn a_store_needs_a_retention_period_and_a_directory_that_can_be_written() {
    let refusal = |store: &str| {
        let settings = Pipeline::builder().toml(&format!("[content.store]\n{store}"));
        settings.try_start().err().unwrap().to_string()
    };
    assert!(refusal("dir = 'store'").contains("retention"));
    assert!(refusal("dir = 'store'\nretention = '0s'").contains("content.store.retention"));
    assert!(refusal("dir = 'runtail.toml/store'\nretention = '1d'").contains("content.store.dir"));
}

#[test]
fn while_the_store_cannot_be_written_content_is_counted_and_goes_inline_only_if_asked() {
    for asks_for_inline in [false, true] {
        let dir = TempDir::new().unwrap();
        let pipeline = with_store(dir.path())
            .configure(move |settings| {
                if asks_for_inline {
                    settings.content.store.as_mut().unwrap().fallback = StoreFallback::Inline;
                }
            })
            .start();
        let version = dir.path().join("v1");
        fs::remove_dir_all(&version).unwrap();
        fs::write(&version, "").unwrap();
        let span = say(&pipeline, "urgent");
        match asks_for_inline {
            true => {
                assert_eq!(content_of(&span, None).input, [Message::user("urgent")])
            }
            false => {
                assert_eq!(span.text("runtail.content"), Some("removed"));
                assert!(!exported(&[span]).contains("urgent"));
            }
        }
        fs::remove_file(&version).unwrap();
        assert!(problem(dir.path(), None, &say(&pipeline, "urgent")).is_none());
        assert_eq!(pipeline.stats().total.spans_not_stored, 1);
    }
}

#[test]
fn damage_is_reported_and_mended_by_the_next_use() {
    let dir = TempDir::new().unwrap();
    let dir = dir.path();
    let pipeline = with_store(dir).start();
    let span = say(&pipeline, "pay 100");
    let file = file_with(dir, "pay 100").unwrap();
    fs::write(
        &file,
        fs::read_to_string(&file)
            .unwrap()
            .replace("pay 100", "pay 900"),
    )
    .unwrap();
    assert!(matches!(problem(dir, None, &span), Some(Unresolved::Damaged(path)) if path == file));
    say(&pipeline, "pay 100");
    assert!(problem(dir, None, &span).is_none());
    assert!(matches!(
        problem(&dir.join("typo"), None, &span),
        Some(Unresolved::NoStore(_))
    ));
}

/// The run in the committed samples, which has every kind of value and piece. It must never change.
fn record_sample(pipeline: PipelineBuilder) -> Vec<Received> {
    let pipeline = pipeline.start();
    let call = ToolCall::new("weather", r#"{"city": "Paris"}"#).with_id("call-1");
    let result = "18 degrees and cloudy, with rain after noon";
    let mut context: Vec<_> = (0..24)
        .map(|number| Message::user(format!("Hello {}.", number % 3)))
        .collect();
    context.push(Message::new(
        Role::Assistant,
        vec![Part::ToolCall(call.clone())],
    ));
    context.push(Message::tool_result(&call, result));
    let tools = Toolset::new([ToolDefinition::new("weather").with_description("Today's weather.")]);
    completed_run(&pipeline.agent("sample"), |run| {
        run.tool(&call).start().finish(result);
        let chat = run
            .chat("openai", "gpt-4o-mini")
            .messages(&context)
            .tools(&tools);
        chat.start()
            .finish(&Reply::new(Message::assistant("Take a coat.")));
        instrument(&pipeline, 0, &context[..2]);
        let mut tool = pipeline.tracer().start("execute_tool radar");
        tool.set_attribute(KeyValue::new("gen_ai.operation.name", "execute_tool"));
        tool.add_event(
            "gen_ai.tool.message",
            vec![KeyValue::new("content", "north")],
        );
        tool.set_status(Status::error("no radar in the north"));
    });
    pipeline.finish()
}

#[test]
fn a_store_written_by_the_first_release_is_read() {
    let sample = Path::new(env!("CARGO_MANIFEST_DIR")).join("samples/content-store");
    let (store, stored) = (
        StoreReader::new(&sample, None),
        read_span_file(sample.join("spans.jsonl")),
    );
    let inline = record_sample(with_content(ContentLevel::Full));
    for name in [
        "execute_tool weather",
        "chat gpt-4o-mini",
        "chat",
        "execute_tool radar",
    ] {
        let [old, new] =
            [&stored, &inline].map(|spans| spans.iter().find(|span| span.name == name).unwrap());
        let resolved = resolve(&store, old).unwrap();
        assert_eq!(resolved.content, content_of(new, None));
        assert_eq!(
            Decoded::decode(&resolved.span[..]).unwrap().status,
            new.status
        );
    }
}
