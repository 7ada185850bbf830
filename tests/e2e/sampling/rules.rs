//! Users' rules and modes.

use opentelemetry::trace::{Span, TraceContextExt, Tracer};
use opentelemetry::{KeyValue, TraceId};
use runtail::Run;
use runtail::settings::Mode;
use runtail_tests::{Attributes, Pipeline, Received, Spans, chat, completed_run, failed_run, tool};

const REASONS: &str = "runtail.keep.reasons";

/// Each reason on a trace's spans, with its words.
fn reasons(spans: &[Received], trace_id: TraceId) -> Vec<String> {
    let spans = spans.of_trace(trace_id);
    let pairs = spans.iter().flat_map(|span| {
        span.texts(REASONS)
            .into_iter()
            .zip(span.texts("runtail.keep.details"))
    });
    pairs
        .map(|(cause, detail)| format!("{cause}: {detail}"))
        .collect()
}

fn three_steps(run: &Run) {
    (0..3).for_each(|_| chat(run));
}

/// Records a model call as another instrumentation would, in a request with this attribute.
fn foreign_run(pipeline: &Pipeline, attribute: KeyValue) -> TraceId {
    let tracer = pipeline.tracer();
    tracer.in_span("request", |context| {
        tracer
            .start("chat")
            .set_attribute(KeyValue::new("gen_ai.operation.name", "chat"));
        tracer.start("respond").set_attribute(attribute);
        context.span().span_context().trace_id()
    })
}

#[test]
fn an_agent_has_its_own_thresholds_and_shares() {
    let settings = "[keep]\nsteps_over = 2\n\
        [keep.agents.research]\nsteps_over = 'off'\n\
        [keep.agents.billing]\nsteps_over = 10\nbaseline = 1.0";
    let pipeline = Pipeline::builder().toml(settings).keep_for_cause().start();
    let [support, research, billing] = ["support", "research", "billing"]
        .map(|name| completed_run(&pipeline.agent(name), three_steps));
    let spans = pipeline.finish();
    assert_eq!(reasons(&spans, support), ["steps_over: 3 steps, over 2"]);
    assert_eq!(spans.of_trace(research), []);
    assert_eq!(
        reasons(&spans, billing),
        ["baseline: picked by its trace id"]
    );
}

#[test]
fn each_threshold_says_what_passed_it() {
    let settings = "[keep]\ntokens_over = 300\nrepeats_over = 1\ncost_usd_over = 0.25\n\
        [prices.gpt-4o-mini]\ninput = 1000.0\noutput = 0.0";
    let pipeline = Pipeline::builder().toml(settings).keep_for_cause().start();
    let agent = pipeline.agent("support");
    let within = completed_run(&agent, |run| {
        (0..2).for_each(|_| (chat(run), tool(run, "search", "{}")).1)
    });
    let over = completed_run(&agent, |run| {
        (0..3).for_each(|_| (chat(run), tool(run, "search", "{}")).1)
    });
    let spans = pipeline.finish();
    assert_eq!(spans.of_trace(within), []);
    assert_eq!(
        reasons(&spans, over),
        [
            "loop: search gave the same result to the same call 3 times in a row",
            "tokens_over: 330 tokens, over 300",
            "repeats_over: 2 repeated calls, over 1",
            "cost_usd_over: cost $0.3000, over $0.25",
        ]
    );
}

#[test]
fn a_tag_or_an_attribute_keeps_a_run() {
    let settings =
        "[keep]\ntags = ['canary']\n[keep.attributes]\nuser.tier = ['gold', 'staff']\nretries = 3";
    let pipeline = Pipeline::builder().toml(settings).keep_for_cause().start();
    let agent = pipeline.agent("support");
    let [canary, _] = ["canary", "stable"].map(|tag| completed_run(&agent, |run| run.tag(tag)));
    let [staff, _] =
        ["staff", "free"].map(|tier| foreign_run(&pipeline, KeyValue::new("user.tier", tier)));
    let recorded = completed_run(&agent, |run| {
        run.context()
            .span()
            .set_attribute(KeyValue::new("retries", 3))
    });
    let spans = pipeline.finish();
    assert_eq!(reasons(&spans, canary), ["tag: tagged canary"]);
    assert_eq!(reasons(&spans, staff), ["attribute: user.tier = staff"]);
    assert_eq!(reasons(&spans, recorded), ["attribute: retries = 3"]);
    assert_eq!(spans.len(), 5);
}

#[test]
fn any_span_can_flag_its_run() {
    let pipeline = Pipeline::builder().keep_for_cause().start();
    let worded = foreign_run(&pipeline, KeyValue::new("runtail.flag", "thumbs down"));
    let [plain, _] =
        [true, false].map(|flag| foreign_run(&pipeline, KeyValue::new("runtail.flag", flag)));
    let spans = pipeline.finish();
    assert_eq!(reasons(&spans, worded), ["flagged: thumbs down"]);
    assert_eq!(reasons(&spans, plain), ["flagged: flagged"]);
    assert_eq!(spans.len(), 6);
}

#[test]
fn a_closure_keeps_the_runs_that_it_names_or_panics_on() {
    let pipeline = Pipeline::builder()
        .keep_for_cause()
        .with(|builder| {
            builder.keep_if(|run| {
                let refunds = run.tools[0].name() == "refund";
                refunds.then(|| "gave a refund".into())
            })
        })
        .start();
    let agent = pipeline.agent("support");
    let [refund, search] =
        ["refund", "search"].map(|name| completed_run(&agent, |run| tool(run, name, "{}")));
    let no_tools = completed_run(&agent, chat);
    let spans = pipeline.finish();
    assert_eq!(reasons(&spans, refund), ["rule: gave a refund"]);
    assert_eq!(spans.of_trace(search), []);
    assert_eq!(reasons(&spans, no_tools), ["rule: the rule panicked"]);
}

/// What a healthy and a failed run export in a mode.
fn both_runs_in(mode: Mode) -> [Vec<Received>; 2] {
    let pipeline = Pipeline::builder()
        .keep_for_cause()
        .configure(move |settings| settings.mode = mode)
        .start();
    let agent = pipeline.agent("support");
    let runs = [completed_run(&agent, chat), failed_run(&agent, chat)];
    let spans = pipeline.finish();
    assert_eq!(spans.len(), 4);
    assert!(spans.iter().all(|span| span.trace_state.is_empty()));
    runs.map(|trace_id| spans.of_trace(trace_id))
}

#[test]
fn a_dry_run_exports_every_run_with_its_verdict_and_no_weight() {
    let [healthy, failed] = both_runs_in(Mode::DryRun);
    let [healthy, failed] = [healthy.only("invoke_agent"), failed.only("invoke_agent")];
    assert_eq!(healthy.text("runtail.keep.verdict"), Some("drop"));
    assert_eq!(failed.text("runtail.keep.verdict"), Some("keep"));
    assert_eq!(
        (healthy.texts(REASONS), failed.texts(REASONS)),
        (vec![], vec!["failed"])
    );
}

#[test]
fn off_forwards_every_run_unjudged() {
    for span in both_runs_in(Mode::Off).concat() {
        assert!(
            span.attributes
                .iter()
                .all(|pair| !pair.key.starts_with("runtail.keep"))
        );
    }
}

#[test]
fn a_run_that_is_certain_to_be_kept_arrives_while_it_is_open() {
    let pipeline = Pipeline::builder()
        .toml("[keep]\nsteps_over = 2")
        .keep_all()
        .start();
    let agent = pipeline.agent("support");
    let (baseline, stuck) = (agent.start(), agent.start());
    chat(&baseline);
    three_steps(&stuck);
    let early = pipeline.sink().wait_for_spans(3);
    assert_eq!(early.of_trace(stuck.trace_id()), early);
    assert!(early.iter().all(|span| span.trace_state == "ot=th:0"));

    chat(&stuck);
    let trace_id = stuck.trace_id();
    stuck.finish();
    baseline.finish();
    let spans = pipeline.finish();
    assert_eq!(reasons(&spans, trace_id), ["steps_over: 4 steps, over 2"]);
    assert_eq!(spans.len(), 7);
}
