//! With content on, what the model saw and did can be rebuilt from the export.

use std::collections::HashMap;
use std::fs;

use regex::Regex;
use runtail::settings::ContentLevel::{Full, Redacted};
use runtail::store::StoreReader;
use runtail::{FinishReason, Media, Message, Part, Reply, Role, ToolCall};
use runtail_examples::{Trajectory, Turn, load_airline, load_coding};
use runtail_tests::{Attributes, PipelineBuilder, Received, Sink, Spans, completed_run, shared};
use serde_json::Value;
use serde_json::value::RawValue;
use tempfile::TempDir;

use super::schema::Schema;
use super::{
    REFERENCE, ask, content_of, deliver, files_in, steps, text_in, with_content, with_store,
};

fn airline() -> Vec<Trajectory> {
    load_airline(shared("data/trajectories/tau-airline-gpt-4o.jsonl")).unwrap()
}

fn coding() -> Vec<Trajectory> {
    load_coding(shared(
        "data/trajectories/mini-swe-agent-gemini-3-pro.jsonl",
    ))
    .unwrap()
}

/// The spans of each run.
fn export(pipeline: PipelineBuilder, runs: &[Trajectory]) -> Vec<Vec<Received>> {
    let pipeline = pipeline.start();
    let agent = pipeline.agent("agent");
    let ids: Vec<_> = runs.iter().map(|run| run.record(&agent)).collect();
    let spans = deliver(pipeline);
    ids.into_iter().map(|id| spans.of_trace(id)).collect()
}

/// Gives `check` each model call's span, context and reply, and says how many there were.
fn each_step(
    run: &Trajectory,
    spans: &[Received],
    mut check: impl FnMut(&Received, &[Message], &Message),
) -> usize {
    let (mut history, steps) = (run.opening.clone(), steps(spans));
    let mut left = steps.iter();
    for turn in &run.turns {
        history.push(match turn {
            Turn::Model(reply) => {
                check(left.next().unwrap(), &history, &reply.message);
                reply.message.clone()
            }
            Turn::Tool { message, .. } | Turn::User(message) | Turn::Retry(message) => {
                message.clone()
            }
        });
    }
    assert!(left.next().is_none());
    steps.len()
}

fn assert_tools_and_turns(run: &Trajectory, spans: &[Received], store: Option<&StoreReader>) {
    let (mut tools, mut turns) = (
        spans.named("execute_tool").into_iter(),
        spans.named("user_turn").into_iter(),
    );
    for turn in &run.turns {
        match turn {
            Turn::Tool { call, result, .. } => {
                let content = content_of(tools.next().unwrap(), store);
                assert_eq!(content.arguments.as_ref(), Some(&call.arguments));
                assert_eq!(content.result.as_ref(), result.as_ref().ok());
            }
            Turn::User(message) => {
                assert_eq!(
                    content_of(turns.next().unwrap(), store).output,
                    std::slice::from_ref(message)
                );
            }
            _ => {}
        }
    }
}

/// Reads one of the conventions' attributes as their schema describes it, with no help from runtail.
struct Attribute {
    key: &'static str,
    schema: Schema,
    /// Items recur at every step, and are checked once.
    items: HashMap<String, Value>,
}

impl Attribute {
    fn new(key: &'static str) -> Self {
        let file = format!(
            "data/semconv/v1.41.1/docs/gen-ai/{}.json",
            key.replace(['.', '_'], "-")
        );
        let schema = Schema(serde_json::from_slice(&fs::read(shared(file)).unwrap()).unwrap());
        Self {
            key,
            schema,
            items: HashMap::new(),
        }
    }

    fn read(&mut self, span: &Received) -> Vec<&Value> {
        let items: Vec<&RawValue> =
            serde_json::from_str(span.text(self.key).unwrap_or("[]")).unwrap();
        let unseen = items
            .iter()
            .filter(|item| !self.items.contains_key(item.get()));
        for item in unseen.collect::<Vec<_>>() {
            let value: Value = serde_json::from_str(item.get()).unwrap();
            assert!(self.schema.accepts(&vec![value.clone()].into()), "{item}");
            self.items.insert(item.get().into(), value);
        }
        items.iter().map(|item| &self.items[item.get()]).collect()
    }
}

fn says(json: &Value, message: &Message) -> bool {
    let is_part = |(json, part): (&Value, &Part)| match part {
        Part::Text { text } => json["type"] == "text" && json["content"] == *text,
        Part::Reasoning { text } => json["type"] == "reasoning" && json["content"] == *text,
        Part::ToolCall(call) => {
            json["type"] == "tool_call"
                && (json["id"].as_str(), json["name"].as_str())
                    == (call.id.as_deref(), Some(&call.name))
                && json["arguments"] == serde_json::from_str::<Value>(&call.arguments).unwrap()
        }
        Part::ToolResult { id, result } => {
            json["type"] == "tool_call_response"
                && json["id"].as_str() == id.as_deref()
                && json["response"] == *result
        }
        _ => false,
    };
    let parts = json["parts"].as_array().unwrap();
    json["role"] == message.role().as_str()
        && json["name"].as_str() == message.name()
        && parts.len() == message.parts().len()
        && parts.iter().zip(message.parts()).all(is_part)
}

fn assert_rebuilt_inline(runs: &[Trajectory], model_calls: usize) {
    let [mut input, mut output, mut tools] = [
        "gen_ai.input.messages",
        "gen_ai.output.messages",
        "gen_ai.tool.definitions",
    ]
    .map(Attribute::new);
    let mut checked = 0;
    for (run, spans) in runs.iter().zip(export(with_content(Full), runs)) {
        let last = steps(&spans).pop().unwrap();
        checked += each_step(run, &spans, |span, context, reply| {
            let found = input.read(span);
            assert_eq!(found.len(), context.len());
            assert!(
                found
                    .into_iter()
                    .zip(context)
                    .all(|(json, message)| says(json, message))
            );
            assert!(matches!(output.read(span)[..], [json] if says(json, reply)));
            assert_eq!(tools.read(span).len(), run.tools.definitions().len());
            // The last context has every message, and our own reader gives their arguments byte for byte.
            if span.span_id == last.span_id {
                let content = content_of(span, None);
                assert_eq!(
                    (&content.input[..], &content.tools[..]),
                    (context, run.tools.definitions())
                );
            }
        });
        assert_tools_and_turns(run, &spans, None);
    }
    assert_eq!(checked, model_calls);
}

fn assert_rebuilt_by_reference(runs: &[Trajectory], model_calls: usize) {
    let dir = TempDir::new().unwrap();
    let store = StoreReader::new(dir.path(), None);
    let mut checked = 0;
    for (run, spans) in runs.iter().zip(export(with_store(dir.path()), runs)) {
        checked += each_step(run, &spans, |span, context, reply| {
            assert_eq!(span.text("gen_ai.input.messages"), None);
            let content = content_of(span, Some(&store));
            assert_eq!(content.input, context);
            assert_eq!(content.output, std::slice::from_ref(reply));
            assert_eq!(content.tools, run.tools.definitions());
        });
        assert_tools_and_turns(run, &spans, Some(&store));
    }
    assert_eq!(checked, model_calls);
    println!(
        "the store has {} files and {} bytes",
        files_in(dir.path()).len(),
        text_in(dir.path()).len()
    );
}

#[test]
#[ignore = "needs ../shared"]
fn every_airline_step_is_rebuilt_inline() {
    assert_rebuilt_inline(&airline(), 2454);
}

#[test]
#[ignore = "needs ../shared"]
fn every_coding_step_is_rebuilt_inline() {
    assert_rebuilt_inline(&coding(), 1369);
}

#[test]
#[ignore = "needs ../shared"]
fn every_airline_step_is_rebuilt_by_reference() {
    assert_rebuilt_by_reference(&airline(), 2454);
}

#[test]
#[ignore = "needs ../shared"]
fn every_coding_step_is_rebuilt_by_reference() {
    assert_rebuilt_by_reference(&coding(), 1369);
}

#[test]
#[ignore = "needs ../shared"]
fn redaction_takes_the_airline_addresses_and_leaves_flights_dates_and_prices() {
    let address = Regex::new(r"(?-u)[\w.+-]+@[\w-]+\.[\w.]+").unwrap();
    let useful =
        Regex::new(r#"(?-u)HAT\d{3}|\d{4}-\d\d-\d\d|\$\d+|(price|amount)\\*": \d+"#).unwrap();
    let all = |pattern: &Regex, text: &str| -> Vec<String> {
        pattern
            .find_iter(text)
            .map(|found| found.as_str().into())
            .collect()
    };
    let (runs, mut addresses, mut kept) = (airline(), 0, 0);
    for (run, spans) in runs.iter().zip(export(with_content(Redacted), &runs)) {
        let texts = spans.iter().flat_map(|span| {
            let status = span.status.iter().map(|status| status.message.as_str());
            span.attributes
                .iter()
                .filter_map(|pair| span.text(&pair.key))
                .chain(status)
        });
        assert!(
            !texts
                .filter(|text| text.contains('@'))
                .any(|text| address.is_match(text))
        );
        let last = steps(&spans).pop().unwrap();
        each_step(run, &spans, |span, context, _| {
            if span.span_id == last.span_id {
                let [before, after] = [context, &content_of(span, None).input]
                    .map(|it| serde_json::to_string(it).unwrap());
                let (found, wanted) = (all(&address, &before).len(), all(&useful, &before));
                assert_eq!(after.matches("[email:").count(), found);
                assert_eq!(all(&useful, &after), wanted);
                (addresses, kept) = (addresses + found, kept + wanted.len());
            }
        });
    }
    println!("{addresses} addresses went, and {kept} flight numbers, dates and prices stayed");
    assert!(addresses > 100 && kept > 5000);
}

/// Runs `check` with content inline, and again by reference.
fn both_ways(check: impl Fn(PipelineBuilder, Option<&StoreReader>)) {
    check(with_content(Full), None);
    let dir = TempDir::new().unwrap();
    check(
        with_store(dir.path()),
        Some(&StoreReader::new(dir.path(), None)),
    );
}

/// Changes a history before a step.
pub(super) type Edit = fn(&mut Vec<Message>, usize);

pub(super) const EDITS: [(&str, Edit); 5] = [
    ("only added to", |_, _| {}),
    ("pruned", |history, step| {
        drop(history.drain(1..1 + step % 2 * usize::from(step > 4)))
    }),
    ("masked", |history, step| {
        if step > 4 {
            history[2 * step - 8] = Message::user("[omitted]");
        }
    }),
    ("rewritten", |history, step| {
        let place = step * step * 7919 % history.len();
        history[place] = Message::user(format!("summary {step}"));
    }),
    ("reordered", |history, step| {
        let len = history.len();
        history.swap(step * 31 % len, len - 1);
    }),
];

/// Gives `each` the context and the reply of every step of a made-up run.
pub(super) fn converse(steps: usize, edit: Edit, mut each: impl FnMut(&[Message], &Message)) {
    let mut history = vec![Message::system("Be brief.")];
    for step in 0..steps {
        edit(&mut history, step);
        let reply = Message::assistant(format!("answer {step} {}", "a".repeat(100)));
        each(&history, &reply);
        history.extend([
            reply,
            Message::user(format!("question {step} {}", "q".repeat(100))),
        ]);
    }
}

#[test]
fn histories_that_are_edited_and_pruned_are_rebuilt() {
    both_ways(|pipeline, store| {
        let pipeline = pipeline.start();
        let runs = EDITS.map(|(name, edit)| {
            completed_run(&pipeline.agent(name), |run| {
                let mut steps = 0;
                converse(70, edit, |context, reply| {
                    ask(run, context, reply);
                    steps += 1;
                    // The rest of the run leaves as it comes, in parcels that each stand alone.
                    if steps == 60 {
                        run.flag("watched");
                    }
                });
            })
        });
        let spans = deliver(pipeline);
        for (trace_id, (name, edit)) in runs.into_iter().zip(EDITS) {
            let spans = spans.of_trace(trace_id);
            let mut steps = steps(&spans).into_iter();
            converse(70, edit, |context, reply| {
                let content = content_of(steps.next().unwrap(), store);
                assert!(
                    content.input == context && content.output == [reply.clone()],
                    "{name}"
                );
            });
        }
    });
}

#[test]
fn an_open_run_takes_memory_in_step_with_its_distinct_text() {
    for (name, edit) in EDITS {
        let pipeline = with_content(Full)
            .configure(|settings| {
                (settings.keep.steps_over, settings.journal.enabled) = (None, false)
            })
            .keep_for_cause()
            .start();
        let mut held = vec![pipeline.stats().memory_bytes];
        completed_run(&pipeline.agent(name), |run| {
            converse(1000, edit, |context, reply| {
                ask(run, context, reply);
                held.push(pipeline.stats().memory_bytes);
            });
        });
        let [short, long] = [250, 1000].map(|steps| held[steps] - held[0]);
        println!("{name}: {short} bytes after 250 steps, {long} after 1000");
        assert!((3 * short..5 * short).contains(&long), "{name}");
        // All the contexts together come to more than 80 MB.
        assert!((220_000..2_000_000).contains(&long), "{name}");
    }
}

#[test]
fn arguments_that_are_not_json_and_every_kind_of_part_come_back_as_they_were() {
    let odd = [
        "{\"city\": \"Par",
        "",
        " {\"b\":1,  \"a\":1.50} ",
        "{\"a\":1,\"a\":2}",
        "[1]",
        "\"text\"",
        "null",
        "\0é\n",
    ];
    let calls = odd.map(|arguments| ToolCall::new("search", arguments));
    let media = |source: &str| Media {
        modality: "image".into(),
        mime_type: Some("image/png".into()),
        source: source.into(),
    };
    let parts = vec![
        Part::Reasoning { text: "Hm.".into() },
        Part::Blob(media("aGk=")),
        Part::File(media("file-1")),
        Part::Uri(media("https://example.com/a.png")),
        Part::Other {
            json: r#"{"type":"citation","page":3}"#.into(),
        },
    ];
    let mut context = vec![
        Message::named(Role::User, "ada", parts),
        Message::new(Role::User, Vec::new()),
    ];
    context.extend(
        calls
            .iter()
            .map(|call| Message::tool_result(call, &call.arguments)),
    );
    let reply = Message::new(Role::Assistant, calls.clone().map(Part::ToolCall).into());
    both_ways(|pipeline, store| {
        let pipeline = pipeline.start();
        completed_run(&pipeline.agent("odd"), |run| {
            ask(run, &context, &reply);
            calls
                .iter()
                .for_each(|call| run.tool(call).start().finish(&call.arguments));
        });
        let spans = pipeline.finish();
        let content = content_of(spans.only("chat"), store);
        assert_eq!((&content.input, &content.output[0]), (&context, &reply));
        let tools = spans
            .named("execute_tool")
            .into_iter()
            .map(|span| content_of(span, store));
        let tools: Vec<_> = tools
            .map(|content| [content.arguments.unwrap(), content.result.unwrap()])
            .collect();
        assert_eq!(tools, odd.map(|text| [text; 2]));
    });
}

#[test]
fn a_reply_that_was_cut_short_says_so_in_its_message() {
    let pipeline = with_content(Full).start();
    let reply = Reply::new(Message::assistant("Once upon"))
        .with_finish_reason(FinishReason::Length, "max_tokens");
    completed_run(&pipeline.agent("writer"), |run| {
        run.chat("anthropic", "claude").start().finish(&reply)
    });
    let spans = pipeline.finish();
    let output: Value =
        serde_json::from_str(spans.only("chat").text("gen_ai.output.messages").unwrap()).unwrap();
    assert_eq!(output[0]["finish_reason"], "length");
}

#[test]
fn a_value_too_large_for_the_receiver_is_stored_or_else_shortened() {
    let large = Message::user("x".repeat(5 << 20));
    both_ways(|pipeline, store| {
        let sink = Sink::start();
        let pipeline = pipeline
            .destination(sink.otlp(runtail::Protocol::Grpc))
            .start();
        completed_run(&pipeline.agent("reader"), |run| {
            ask(
                run,
                std::slice::from_ref(&large),
                &Message::assistant("Long."),
            );
            runtail_tests::tool(run, "search", "{}");
        });
        deliver(pipeline);
        let spans = sink.spans();
        assert_eq!(spans.len(), 3);
        let chat = spans.only("chat");
        let content = content_of(chat, store);
        assert_eq!(content.output[0].text(), "Long.");
        if store.is_some() {
            assert!(content.input == [large.clone()] && chat.text(REFERENCE).is_some());
        } else {
            assert_eq!(
                chat.texts("runtail.shortened.keys"),
                ["gen_ai.input.messages"]
            );
            assert!(chat.get("runtail.shortened.bytes").is_some());
            serde_json::from_str::<Value>(chat.text("gen_ai.input.messages").unwrap()).unwrap();
        }
    });
}
