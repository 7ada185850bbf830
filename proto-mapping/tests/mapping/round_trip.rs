//! What is written is read back, in every mapping.

use std::borrow::Cow;
use std::time::Duration;

use opentelemetry::KeyValue;
use proptest::option::of;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{RngSeed, TestRunner};
use runtail_core::otlp::{Origin, SpanWriter};
use runtail_core::summary::{Ending, Tally};
use runtail_mapping::*;

use crate::runs::{Trace, reader};
use crate::{Span, lasting, writable};

fn check<S: Strategy>(strategy: S, test: impl Fn(&Mapping, &S::Value)) {
    let mut mappings = writable();
    mappings.push(Mapping::load(&["openinference", "1.36", "latest"]).unwrap());
    let config = ProptestConfig {
        cases: 120,
        max_shrink_iters: 0,
        rng_seed: RngSeed::Fixed(3),
        failure_persistence: None,
        ..ProptestConfig::default()
    };
    let outcome = TestRunner::new(config).run(&strategy, |value| {
        mappings.iter().for_each(|mapping| test(mapping, &value));
        Ok(())
    });
    outcome.unwrap();
}

fn name() -> impl Strategy<Value = Cow<'static, str>> {
    "[a-z]{2}-[a-zé\" ]{0,5}".prop_map(Cow::Owned)
}

fn names() -> impl Strategy<Value = Vec<Cow<'static, str>>> {
    prop::collection::vec(name(), 0..3)
}

fn model_call() -> impl Strategy<Value = Facts<'static>> {
    let provider = select(
        &[
            "openai",
            "x_ai",
            "mistral_ai",
            "gcp.gemini",
            "gcp.vertex_ai",
            "aws.bedrock",
            "acme",
        ][..],
    );
    let usage = (
        of(200..1u64 << 40),
        of(100..999u64),
        of(0..100u64),
        of(0..100u64),
        of(0..100u64),
    );
    let finish = of((
        select(FinishReason::ALL),
        prop_oneof![name(), Just("stop".into()), Just("tool_call".into())],
    ));
    let request = (
        of(provider),
        of(name()),
        names(),
        of(0..99u64),
        of(0..1u64 << 30),
    );
    let reply = (of(name()), of(name()), of(0.0..9.0), of(0..1u64 << 40));
    (request, reply, usage, finish).prop_map(|(request, reply, usage, finish)| Facts {
        role: SpanRole::Model,
        provider: request.0.map(Cow::Borrowed),
        request_model: request.1,
        tools_offered: request.2,
        context_messages: request.3,
        context_bytes: request.4,
        response_model: reply.0,
        response_id: reply.1,
        cost_usd: reply.2,
        time_to_first_token: reply.3.map(Duration::from_nanos),
        usage: Usage {
            input: usage.0,
            output: usage.1,
            cache_read: usage.2,
            cache_write: usage.3,
            reasoning: usage.4,
        },
        failed: matches!(finish, Some((FinishReason::Error, _))),
        finish_reason: finish.as_ref().map(|it| it.0),
        raw_finish_reason: finish.map(|it| it.1),
        ..Facts::default()
    })
}

fn facts() -> impl Strategy<Value = Facts<'static>> {
    let agent = (names(), of(select(Termination::ALL)), of(any::<bool>())).prop_map(
        |(tags, termination, resolved)| {
            let failed = termination.is_some_and(Termination::is_failure);
            Facts {
                role: SpanRole::Agent,
                tags,
                termination,
                resolved,
                failed,
                ..Facts::default()
            }
        },
    );
    let tool =
        (name(), of(name()), select(ToolOutcome::ALL)).prop_map(|(name, tool_call_id, outcome)| {
            Facts {
                role: SpanRole::Tool,
                tool: CalledTool {
                    name,
                    ..CalledTool::default()
                },
                tool_call_id,
                tool_outcome: Some(outcome),
                failed: outcome == ToolOutcome::Error,
                ..Facts::default()
            }
        });
    let user_turn = Just(Facts {
        role: SpanRole::UserTurn,
        ..Facts::default()
    });
    let own = prop_oneof![3 => model_call(), 2 => agent, 2 => tool, 1 => user_turn];
    let common = (
        of(name()),
        of(name()),
        of(1..999u32),
        of(name()),
        of(name()),
    );
    (own, common).prop_map(
        |(own, (agent, conversation_id, step, flag, error_type))| Facts {
            error_type: error_type.filter(|_| own.failed),
            agent,
            conversation_id,
            step,
            flag,
            ..own
        },
    )
}

/// Texts that a reader could mistake for something else, and some that it could not.
fn text() -> impl Strategy<Value = String> {
    let tricky = select(
        &[
            "",
            "null",
            "{}",
            " {} ",
            "[1, 2]",
            "\"quoted\"",
            "{\"a\" :  1e400,\n\"a\":2}",
            "{\"cut\": \"sho",
            "{a}",
            "__REDACTED__",
            r#"{"runtail.text":"x"}"#,
            r#"{"input_str":"x","inputs":{"a":1}}"#,
            r#"{"data":{"tool_call_id":"1","content":"x"}}"#,
            r#"{"type":"text","content":"x"}"#,
            r#"{"type":"compaction", "id":"1"}"#,
            r#"{"type":"runtail.other","json":"x"}"#,
            r#"[{"text":"x"}]"#,
            r#"{"type":"json","value":1}"#,
            r#"[{"role":"user","parts":[]}]"#,
            r#"{"type":"note","role":"user","message":{"role":"user"}}"#,
        ][..],
    );
    prop_oneof![
        tricky.prop_map(String::from),
        "\\PC{0,12}",
        "[\\x00-\\x1f\\\\\"]{1,4}"
    ]
}

pub(crate) fn content() -> impl Strategy<Value = Content> {
    let media = || {
        (text(), of(text()), text()).prop_map(|(modality, mime_type, source)| Media {
            modality,
            mime_type,
            source,
        })
    };
    let part = prop_oneof![
        text().prop_map(Part::text),
        text().prop_map(|text| Part::Reasoning { text }),
        (of(text()), text(), text()).prop_map(|(id, name, arguments)| Part::ToolCall(ToolCall {
            id,
            name,
            arguments
        })),
        (of(text()), text()).prop_map(|(id, result)| Part::ToolResult { id, result }),
        media().prop_map(Part::Blob),
        media().prop_map(Part::File),
        media().prop_map(Part::Uri),
        text().prop_map(|json| Part::Other { json }),
    ];
    let message = (
        select(Role::ALL),
        of(text()),
        prop::collection::vec(part, 0..4),
    )
        .prop_map(|(role, name, parts)| match name {
            Some(name) => Message::named(role, name, parts),
            None => Message::new(role, parts),
        });
    let messages = prop::collection::vec(message, 0..4).boxed();
    let schema = of(
        select(&["{}", "{\"type\": \"object\",\n \"properties\":{}}"][..]).prop_map(String::from),
    );
    let tool =
        (text(), of(text()), schema).prop_map(|(name, description, parameters)| ToolDefinition {
            name,
            description,
            parameters,
        });
    (
        messages.clone(),
        messages,
        prop::collection::vec(tool, 0..3),
        of(text()),
        of(text()),
    )
        .prop_map(|(input, output, tools, arguments, result)| Content {
            input,
            output,
            tools,
            arguments,
            result,
        })
}

#[test]
fn facts_come_back_and_no_key_is_written_twice() {
    check(facts(), |mapping, facts| {
        let span = Span::written(mapping, facts, &Content::default());
        assert_eq!(&span.facts(), facts, "{mapping:?}");
        let mut keys = span.keys();
        keys.sort();
        assert!(keys.windows(2).all(|pair| pair[0] != pair[1]), "{keys:?}");
    });
}

#[test]
fn a_run_has_the_same_summary_once_written_and_read() {
    let payload = || of(select(&["{\"a\":1}", "{ \"a\": 1 }", "{}", "plain"][..]));
    let span = (facts(), any::<prop::sample::Index>(), payload(), payload()).prop_map(
        |(mut facts, parent, arguments, result)| {
            if facts.role == SpanRole::Tool {
                facts.tool.name = "search".into();
                facts.tool.arguments = arguments.map(Cow::Borrowed);
                facts.tool_result = result.map(Cow::Borrowed);
            }
            (facts, parent)
        },
    );
    let reader = reader();
    check(prop::collection::vec(span, 1..10), |mapping, spans| {
        let (mut written, mut given) = (Trace::default(), Tally::new(1.into()));
        for (id, (facts, parent)) in (1..).zip(spans) {
            let content = Content {
                arguments: facts.tool.arguments.as_deref().map(String::from),
                result: facts.tool_result.as_deref().map(String::from),
                ..Content::default()
            };
            let parent = parent.index(id as usize) as u64;
            let span = Span::written(mapping, facts, &content).placed(id, parent, id..id + 1);
            let head = (&span.view()).into();
            let reading = reader.read_known(head, &Origin::default(), facts);
            given.add(&reading, &mapping.span_name(facts));
            written = written.by("", span);
        }
        let expected = given.summary(Ending::Inferred);
        assert_eq!(written.summary(), expected, "{mapping:?}");
    });
}

#[test]
fn content_comes_back_exactly_and_is_all_classed_as_content() {
    check(
        (content(), select(&SpanRole::ALL[..4])),
        |mapping, (content, role)| {
            let span = Span::written(
                mapping,
                &Facts {
                    role: *role,
                    ..Facts::default()
                },
                content,
            );
            let json = |content: &Content| serde_json::to_string(content).unwrap();
            assert_eq!(json(&span.content()), json(content), "{mapping:?}");
            assert_eq!(span.facts().has_content, *content != Content::default());
            let mut written = Vec::new();
            mapping.write_content(*role, content, &mut written);
            let is_content = |it: &KeyValue| mapping.is_content_key(it.key.as_str().as_bytes());
            assert!(
                written
                    .iter()
                    .all(|it| is_content(it) || it.key.as_str().ends_with(".mime_type"))
            );
        },
    );
}

#[test]
fn translation_and_stripping_lose_no_fact() {
    let targets = writable();
    check(
        (facts(), content(), select(targets)),
        |mapping, (facts, content, target)| {
            let span = Span::written(mapping, facts, content).with("acme.tenant", "blue");
            let translated = span.translated(target);
            assert_eq!(
                lasting(translated.facts()),
                lasting(span.facts()),
                "{mapping:?} {target:?}"
            );
            assert_eq!(&translated.content(), content);
            assert_eq!(
                translated.view().get("acme.tenant").unwrap().as_str(),
                Some("blue")
            );
            let stripped = span.stripped();
            assert!(!stripped.facts().has_content);
            assert_eq!(
                lasting(stripped.facts()),
                lasting(span.facts()),
                "{mapping:?}"
            );
        },
    );
}

#[test]
fn decisions_come_back_from_events_and_from_spans() {
    let decisions = [
        Decision::context_pruned([1, 2, 5], 900, 300),
        Decision::context_summarized([], 900, 0),
        Decision::model_selected("small", "cheap"),
        Decision::model_fallback("large", "small", ""),
        Decision::tool_rejected("rm", "not allowed"),
        Decision::retry_injected(2, "bad JSON"),
        Decision::custom("route", [("to", "billing"), ("kind", "x")]),
    ];
    let mut agent = Span::new("agent");
    for (time, decision) in (0..).zip(&decisions) {
        let (mut pairs, mut own) = (Vec::new(), Span::new(keys::DECISION));
        Mapping::write_decision(decision, &mut pairs);
        SpanWriter(&mut agent.0).event(keys::DECISION, time, &pairs, 0);
        SpanWriter(&mut own.0).attributes(&pairs);
        assert_eq!(
            Mapping::read_decisions(&own.view()),
            [(1_000, decision.clone())]
        );
        assert_eq!(
            (own.facts().role, own.facts().decisions),
            (SpanRole::Other, vec![decision.kind()])
        );
    }
    assert_eq!(agent.facts().decisions, DecisionKind::ALL);
    assert_eq!(
        Mapping::read_decisions(&agent.view()),
        (0..).zip(decisions).collect::<Vec<_>>()
    );
}
