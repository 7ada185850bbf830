//! Each call counts once, in every shape of trace that instrumentations write.

use std::ops::Range;

use runtail_core::cost::Prices;
use runtail_core::otlp::Origin;
use runtail_core::summary::{Ending, Reader, RunSummary, Tally};
use runtail_mapping::{Mapping, SpanSource, Termination};

use crate::Span;

const OPERATION: &str = "gen_ai.operation.name";

pub(crate) fn reader() -> Reader {
    Reader {
        mapping: Mapping::default(),
        prices: Prices::default(),
    }
}

/// Spans, each with the name of its instrumentation.
#[derive(Clone, Default)]
pub(crate) struct Trace(Vec<(&'static str, Span)>);

impl Trace {
    fn under(root: Span) -> Self {
        Self::default().add(root, 1, 0, 0..1000)
    }

    fn add(self, span: Span, id: u64, parent: u64, time: Range<u64>) -> Self {
        self.by("framework", span.placed(id, parent, time))
    }

    pub(crate) fn by(mut self, instrumentation: &'static str, span: Span) -> Self {
        self.0.push((instrumentation, span));
        self
    }

    pub(crate) fn summary(&self) -> RunSummary {
        let (reader, mut tally) = (reader(), Tally::new(1.into()));
        for (instrumentation, span) in &self.0 {
            let origin = Origin {
                scope: instrumentation.as_bytes().into(),
                ..Origin::default()
            };
            let (view, facts) = (span.view(), span.facts());
            tally.add(&reader.read(&view, &origin, &facts), view.name());
        }
        tally.summary(Ending::Inferred)
    }

    /// Model calls and input tokens, which must not depend on the order or number of deliveries.
    #[track_caller]
    fn calls_and_tokens(&self) -> (u64, u64) {
        let backwards_then_again = self.0.iter().rev().chain(&self.0).cloned().collect();
        let [first, second] = [self.summary(), Self(backwards_then_again).summary()]
            .map(|run| (run.model_calls, run.input_tokens));
        assert_eq!(first, second);
        first
    }
}

fn agent() -> Span {
    Span::new("agent").with(OPERATION, "invoke_agent")
}

fn chat() -> Span {
    Span::new("chat")
        .with(OPERATION, "chat")
        .with("gen_ai.provider.name", "anthropic")
        .with("gen_ai.request.model", "claude-haiku-4-5")
}

fn tool() -> Span {
    Span::new("tool")
        .with(OPERATION, "execute_tool")
        .with("gen_ai.tool.name", "search")
}

impl Span {
    fn using(self, input_tokens: i64) -> Self {
        self.with("gen_ai.usage.input_tokens", input_tokens)
            .with("gen_ai.usage.output_tokens", 10)
    }
}

#[test]
fn usage_repeated_on_an_agent_counts_once() {
    let mut trace = Trace::under(agent().using(29_899));
    for (id, tokens) in (2..).zip([3_031, 4_421, 10_709, 11_738]) {
        trace = trace.add(chat().using(tokens), id, 1, id..id + 1);
    }
    assert_eq!(trace.calls_and_tokens(), (4, 29_899));
}

#[test]
fn a_role_typed_by_hand_may_be_in_any_case() {
    let call = Span::new("call").with("openinference.span.kind", "llm ");
    assert_eq!(Trace::under(call.using(7)).calls_and_tokens(), (1, 7));
}

#[test]
fn usage_found_nowhere_below_a_span_counts() {
    let remote = Trace::under(agent().using(100))
        .add(chat().using(100), 2, 1, 1..2)
        .add(tool(), 3, 1, 3..9)
        .add(agent().using(50), 4, 3, 4..8);
    assert_eq!(remote.calls_and_tokens(), (1, 150));
    for above in [agent(), chat()] {
        let trace = Trace::under(above.using(300))
            .add(chat(), 2, 1, 1..2)
            .add(chat(), 3, 1, 3..4);
        assert_eq!(trace.calls_and_tokens(), (2, 300));
    }
}

#[test]
fn nested_spans_are_one_call_with_all_that_they_say() {
    let cached = chat().with("gen_ai.usage.cache_read.input_tokens", 60);
    let trace = Trace::under(chat().using(100))
        .add(Span::new("POST"), 2, 1, 1..9)
        .add(chat().using(100), 3, 2, 2..8)
        .add(cached.using(100), 4, 3, 3..7);
    assert_eq!(trace.calls_and_tokens(), (1, 100));
    assert_eq!(trace.summary().cache_read_tokens, 60);
}

#[test]
fn a_retry_inside_a_wrapper_is_a_call_and_no_failure() {
    let trace = Trace::under(chat().using(100))
        .add(chat().failed("503"), 2, 1, 1..2)
        .add(chat().using(100), 3, 1, 3..4);
    assert_eq!(trace.calls_and_tokens(), (2, 100));
    assert_eq!(trace.summary().termination, Termination::Completed);
}

#[test]
fn two_instrumentations_side_by_side_are_one_call() {
    let pair = |first: Span, second: Span, time| {
        Trace::under(Span::new("request"))
            .add(first, 2, 1, 10..20)
            .by("client", second.placed(3, 1, time))
            .calls_and_tokens()
    };
    let (used, failed) = (|tokens| chat().using(tokens), || chat().failed("500"));
    assert_eq!(pair(used(100), used(100), 11..19), (1, 100));
    assert_eq!(pair(chat(), used(100), 11..19), (1, 100));
    assert_eq!(pair(failed(), failed(), 11..22), (1, 0));

    assert_eq!(pair(used(100), used(70), 11..19), (2, 170));
    assert_eq!(pair(used(100), used(100), 20..30), (2, 200));
    assert_eq!(pair(failed(), failed(), 19..30), (2, 0));
}

#[test]
fn equal_calls_at_once_by_one_instrumentation_are_two() {
    let trace = Trace::under(agent())
        .add(chat().using(100), 2, 1, 10..20)
        .add(chat().using(100), 3, 1, 10..20)
        .by("client", chat().using(100).placed(4, 1, 11..19))
        .by("client", chat().using(100).placed(5, 1, 11..19));
    assert_eq!(trace.calls_and_tokens(), (2, 200));
}

#[test]
fn an_agents_total_is_not_added_to_a_twin_outside_it() {
    let trace = Trace::under(Span::new("request"))
        .add(agent().using(100), 2, 1, 5..30)
        .add(chat().using(100), 3, 2, 11..21)
        .by("client", chat().using(100).placed(4, 1, 10..20));
    assert_eq!(trace.calls_and_tokens(), (1, 100));
}

#[test]
fn a_loop_shows_through_an_inner_tool_span_without_arguments() {
    let mut trace = Trace::under(agent());
    for id in [10, 20, 30] {
        let outer = tool()
            .with("gen_ai.tool.call.arguments", "{}")
            .with("gen_ai.tool.call.result", "none");
        trace = trace
            .by("mcp", tool().placed(id + 1, id, id + 1..id + 4))
            .add(outer, id, 1, id..id + 5);
    }
    let run = trace.summary();
    assert_eq!((run.tool_calls, run.repeated_calls), (3, 2));
    assert_eq!(run.looping_tool.as_deref(), Some("search"));
}

#[test]
fn tool_spans_without_arguments_take_them_from_the_replies() {
    let asking = |query: &str| {
        let call = format!(r#"{{"type":"tool_call","name":"search","arguments":{query}}}"#);
        let reply = format!(r#"[{{"role":"assistant","parts":[{call}]}}]"#);
        chat().with("gen_ai.output.messages", reply)
    };
    let mut trace = Trace::under(agent());
    for (id, query) in [(10, "1"), (20, "2"), (30, "3"), (40, "1")] {
        trace = trace.add(asking(query), id, 1, id..id + 2);
        // The harness turns the second request down.
        if query != "2" {
            trace = trace.add(tool(), id + 1, 1, id + 3..id + 4);
        }
    }
    let repeats: Vec<_> = (trace.summary().tools.iter().map(|it| it.repeat_of)).collect();
    assert_eq!(repeats, [None, None, Some(0)]);
}

#[test]
fn a_loop_shows_through_results_that_carry_their_call_id() {
    let mut trace = Trace::under(agent());
    for id in [10, 20, 30] {
        let call = tool()
            .with("gcp.vertex.agent.event_id", "e")
            .with("input.value", "{}")
            .with("output.value", format!(r#"{{"id":{id},"response":1}}"#));
        trace = trace.add(call, id, 1, id..id + 1);
    }
    assert_eq!(trace.summary().looping_tool.as_deref(), Some("search"));
}

#[test]
fn a_finish_reason_known_only_to_the_chain_around_a_call_outlives_the_content() {
    let reply = r#"{"outputs":{"kwargs":{"response_metadata":{"finish_reason":"length"}}}}"#;
    let chain = Span::new("chain")
        .with("traceloop.span.kind", "task")
        .with("traceloop.entity.output", reply);
    for chain in [chain.stripped(), chain] {
        let trace = Trace::under(agent()).add(chain, 2, 1, 1..9);
        assert!(trace.clone().add(chat(), 3, 2, 2..8).summary().truncated);
        assert!(!trace.add(chat(), 3, 1, 10..20).summary().truncated);
    }
}

#[test]
fn an_agent_under_a_healthy_root_fails_the_run_and_a_subagent_does_not() {
    let served = Trace::under(Span::new("request"));
    let outermost = served.clone().add(agent().failed("no"), 2, 1, 1..9);
    assert_eq!(outermost.summary().termination, Termination::Error);
    let recovered = served
        .add(agent(), 2, 1, 1..20)
        .add(tool().failed("no"), 3, 2, 2..9)
        .add(agent().failed("no"), 4, 3, 3..8)
        .add(chat().using(100), 5, 2, 10..11);
    assert_eq!(recovered.summary().termination, Termination::Completed);
}

#[test]
fn cached_input_is_not_also_priced_as_fresh() {
    let call = chat()
        .using(130_213)
        .with("gen_ai.usage.cache_read.input_tokens", 128_955)
        .with("gen_ai.usage.cache_creation.input_tokens", 1_253);
    let run = Trace::under(call).summary();
    let expected = (5.0 * 1.0 + 128_955.0 * 0.1 + 1_253.0 * 1.25 + 10.0 * 5.0) / 1e6;
    assert_eq!(run.input_tokens, 130_213);
    assert!((run.cost_usd.unwrap() - expected).abs() < 1e-9, "{run:?}");
}

#[test]
fn a_stated_cost_wins_and_one_unknown_cost_makes_the_runs_unknown() {
    let stated = chat().using(100).with("operation.cost", 0.25);
    let trace = Trace::under(agent()).add(stated, 2, 1, 1..2);
    assert_eq!(trace.summary().cost_usd, Some(0.25));
    let unlisted = chat().using(100).with("gen_ai.response.model", "acme-1");
    let run = trace.add(unlisted, 3, 1, 3..4).summary();
    assert_eq!((run.cost_usd, run.known_cost_usd), (None, 0.25));
}

#[test]
fn a_twin_that_saw_no_input_count_is_the_same_call() {
    let trace = Trace::under(agent())
        .add(chat().using(0), 2, 1, 10..90)
        .by("client", chat().using(1000).placed(3, 1, 20..80));
    assert_eq!(trace.calls_and_tokens(), (1, 1000));
}

#[test]
fn a_stream_whose_reply_is_reported_after_its_span_is_one_call() {
    let trace = Trace::under(agent())
        .add(chat(), 2, 1, 10..20)
        .add(chat().using(100), 3, 1, 30..30)
        .add(chat(), 4, 1, 40..50)
        .by("client", chat().using(200).placed(5, 4, 41..55))
        .add(chat().using(200), 6, 1, 60..60)
        .add(chat().using(400), 7, 1, 70..70);
    assert_eq!(trace.calls_and_tokens(), (3, 700));
}

#[test]
fn calls_whose_arguments_are_hidden_are_no_repeats() {
    let repeats = |arguments: &str| {
        let reply = format!(
            r#"[{{"role":"assistant","parts":[{{"type":"tool_call","name":"search"{arguments}}}]}}]"#
        );
        let asking = || chat().with("gen_ai.output.messages", reply.clone());
        let run = Trace::under(agent())
            .add(asking(), 2, 1, 1..2)
            .add(tool(), 3, 1, 3..4)
            .add(asking(), 4, 1, 5..6)
            .add(tool(), 5, 1, 7..8)
            .summary();
        (run.tool_calls, run.repeated_calls)
    };
    assert_eq!(repeats(r#","arguments":{}"#), (2, 1));
    assert_eq!(repeats(""), (2, 0));
    assert_eq!(repeats(r#","arguments":"__REDACTED__""#), (2, 0));
}

#[test]
fn a_graph_node_that_returns_a_command_tells_of_a_cut_reply() {
    let output = r#"{"outputs":[{"update":{"messages":[{"kwargs":{"response_metadata":{"incomplete_details":{"reason":"max_output_tokens"}}}}]}}]}"#;
    let node = Span::new("model")
        .with("traceloop.span.kind", "task")
        .with("traceloop.entity.output", output);
    for node in [node.stripped(), node] {
        let trace = Trace::under(agent())
            .add(node, 2, 1, 1..9)
            .add(chat().using(5), 3, 2, 2..8);
        assert!(trace.summary().truncated);
    }
}
