//! What each set-up sees of a real rig agent.

use futures_util::StreamExt;
use rig_agent::{Agent, AgentBuilder};
use rig_core::providers::openai::OpenAIConfig;
use runtail::{FinishReason, RunSummary, Termination};
use runtail_ecosystem::rig_reqwest::ReqwestMiddlewareClient;
use runtail_ecosystem::{RigTool, subscriber};
use runtail_tests::{Answer, ModelServer, Received, Spans};
use tracing::{Instrument, Span, info_span};

use crate::{Observed, direct_client, layer, looks_up, read_back, says};

#[derive(Clone, Copy, Debug, PartialEq)]
enum SetUp {
    Processor,
    Layer,
    StreamedLayer,
}

const WITH_LAYER: [SetUp; 2] = [SetUp::Layer, SetUp::StreamedLayer];

fn agent(server: &ModelServer, set_up: SetUp) -> Agent {
    let config = OpenAIConfig::new("key").with_base_url(server.url("/v1"));
    let openai = match set_up {
        SetUp::Processor => config.connect(rig_reqwest::ReqwestClient::from(direct_client())),
        _ => config.connect(ReqwestMiddlewareClient::from(layer::client())),
    };
    AgentBuilder::new(openai.chat("gpt-4o-mini"))
        .name("support")
        .default_max_turns(5)
        .tool(RigTool)
        .build()
}

async fn play(
    set_up: SetUp,
    under_request: bool,
    script: Vec<impl Into<Answer>>,
) -> (RunSummary, Vec<Received>) {
    let (observed, server) = (Observed::start(), ModelServer::start(script));
    let subscribed = tracing::subscriber::set_default(subscriber(&observed.pipeline.provider));
    let (agent, support) = (agent(&server, set_up), observed.pipeline.agent("support"));
    let prompt = || agent.prompt("Where is order 7?");
    let streamed = async |_| {
        let mut items = info_span!("rig").in_scope(|| prompt().stream());
        while let Some(item) = items.next().await {
            item?;
        }
        anyhow::Ok(())
    };
    let work = async {
        match set_up {
            SetUp::Processor => drop(prompt().await),
            SetUp::Layer => drop(
                support
                    .run(|_| info_span!("rig").in_scope(|| prompt().run()))
                    .await,
            ),
            SetUp::StreamedLayer => drop(support.run(streamed).await),
        }
    };
    work.instrument(if under_request {
        info_span!("request")
    } else {
        Span::none()
    })
    .await;
    drop(subscribed);
    observed.only_run()
}

#[tokio::test]
async fn tokens_count_once_and_a_failing_tool_is_seen_in_every_set_up() {
    for set_up in [SetUp::Processor, SetUp::Layer, SetUp::StreamedLayer] {
        for under_request in [false, true] {
            let script = vec![looks_up(700, "a"), looks_up(7, "b"), says("On its way.")];
            let (run, spans) = play(set_up, under_request, script).await;
            assert_eq!(spans.iter().filter(|span| span.is_root()).count(), 1);
            assert_eq!(spans.named("request").len(), usize::from(under_request));
            for run in [run, read_back(&spans)] {
                let tokens = (run.input_tokens, run.cache_read_tokens, run.output_tokens);
                let calls = (
                    run.model_calls,
                    run.tool_calls,
                    run.tool_errors,
                    run.repeated_calls,
                );
                let seen = (run.termination, tokens, calls);
                assert_eq!(
                    seen,
                    (Termination::Completed, (300, 120, 30), (3, 2, 1, 0)),
                    "{set_up:?} {under_request}"
                );
            }
        }
    }
}

#[tokio::test]
async fn a_loop_is_seen() {
    for set_up in WITH_LAYER {
        let script = vec![
            looks_up(7, "a"),
            looks_up(7, "b"),
            looks_up(7, "c"),
            says("Sorry."),
        ];
        let (run, spans) = play(set_up, true, script).await;
        for run in [run, read_back(&spans)] {
            assert_eq!(
                (run.repeated_calls, run.looping_tool.as_deref()),
                (2, Some("look_up_order")),
                "{set_up:?}"
            );
        }
    }
}

#[tokio::test]
async fn a_truncated_reply_is_seen() {
    for set_up in WITH_LAYER {
        let (run, _) = play(
            set_up,
            false,
            vec![says("It is").with_finish_reason(FinishReason::Length, "length")],
        )
        .await;
        assert!(run.truncated, "{set_up:?}");
    }
}

#[tokio::test]
async fn a_provider_error_is_seen() {
    for set_up in WITH_LAYER {
        let (run, spans) = play(
            set_up,
            false,
            vec![Answer::Error(429, "insufficient_quota")],
        )
        .await;
        assert_eq!(
            (run.termination, run.model_calls, run.steps[0].failed),
            (Termination::Error, 1, true)
        );
        assert_eq!(
            runtail_tests::Attributes::text(&spans.only("chat gpt").span, "error.type"),
            Some("insufficient_quota")
        );
    }
}

#[tokio::test]
async fn the_turn_limit_is_a_step_cap() {
    for set_up in WITH_LAYER {
        let script = (1..9)
            .map(|order| looks_up(order, &format!("call_{order}")))
            .collect();
        let (run, _) = play(set_up, false, script).await;
        assert_eq!(
            (run.termination, run.model_calls),
            (Termination::StepCap, 5),
            "{set_up:?}"
        );
    }
}

/// The manual lists these as what the processor alone misses.
#[tokio::test]
async fn rigs_own_spans_tell_of_no_loop_limit_truncation_or_provider_error() {
    let script = (1..9)
        .map(|number| looks_up(7, &format!("call_{number}")))
        .collect();
    let (run, _) = play(SetUp::Processor, false, script).await;
    assert_eq!(
        (run.termination, run.repeated_calls),
        (Termination::Completed, 0)
    );
    let script = vec![says("It is").with_finish_reason(FinishReason::Length, "length")];
    assert!(!play(SetUp::Processor, false, script).await.0.truncated);
    let (run, _) = play(
        SetUp::Processor,
        false,
        vec![Answer::Error(429, "insufficient_quota")],
    )
    .await;
    assert_eq!(run.termination, Termination::Completed);
}
