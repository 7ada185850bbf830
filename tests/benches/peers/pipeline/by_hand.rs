//! Runs as a team records them without runtail: by hand on the SDK, or with `tracing`.

use std::ops::Range;
use std::sync::Arc;

use opentelemetry::trace::{Span as _, SpanKind, Status, TraceContextExt, Tracer, TracerProvider};
use opentelemetry::{Array, Context, KeyValue, StringValue, Value};
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider, Span};
use runtail::Message;
use runtail::settings::ContentLevel;
use runtail_examples::Turn;
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::prelude::*;

use super::trial::{Recorder, Stack, Trial};
use super::workload::{Actor, Script, Workload};

/// Spans made by hand, with the conventions' attributes: 14 on a model call and 6 on a tool call.
pub(super) struct Sdk {
    tracer: SdkTracer,
    trial: Trial,
}

impl Sdk {
    pub(super) fn new(trial: Trial, provider: &SdkTracerProvider) -> Self {
        Self {
            tracer: provider.tracer("agent"),
            trial,
        }
    }

    fn span(
        &self,
        name: String,
        kind: SpanKind,
        attributes: Vec<KeyValue>,
        parent: &Context,
    ) -> Span {
        let mut builder = self.tracer.span_builder(name).with_kind(kind);
        builder.attributes = Some(attributes);
        self.tracer.build_with_context(builder, parent)
    }

    fn ordinary_span(&self, parent: &Context) -> Span {
        let attributes = vec![
            KeyValue::new("db.system.name", "postgresql"),
            KeyValue::new("db.namespace", "shop"),
            KeyValue::new(
                "db.query.text",
                "SELECT id, status, total FROM orders WHERE customer = $1",
            ),
            KeyValue::new("server.address", String::from("orders.internal")),
            KeyValue::new("server.port", 5432),
        ];
        self.span("SELECT orders".into(), SpanKind::Client, attributes, parent)
    }
}

fn json(messages: &[Message]) -> String {
    serde_json::to_string(messages).expect("JSON")
}

/// The history as JSON, with each message escaped once.
#[derive(Default)]
struct Cached {
    json: Vec<u8>,
    messages: usize,
}

impl Cached {
    fn of(&mut self, history: &[Message]) -> String {
        for message in &history[std::mem::replace(&mut self.messages, history.len())..] {
            self.json
                .push(if self.json.is_empty() { b'[' } else { b',' });
            serde_json::to_writer(&mut self.json, message).expect("JSON");
        }
        String::from_utf8([&self.json[..], b"]"].concat()).expect("UTF-8")
    }
}

impl Recorder for Sdk {
    type Run = Context;

    fn start(&self, script: &Script, _: usize) -> Context {
        let none = Context::new();
        if self.trial.workload == Workload::Ordinary {
            return none.with_span(self.ordinary_span(&none));
        }
        let attributes = vec![
            KeyValue::new("gen_ai.operation.name", "invoke_agent"),
            KeyValue::new("gen_ai.agent.name", "support"),
            KeyValue::new("gen_ai.conversation.id", script.id.clone()),
        ];
        none.with_span(self.span(
            "invoke_agent support".into(),
            SpanKind::Internal,
            attributes,
            &none,
        ))
    }

    fn play(&self, run: &Context, script: &Script, number: usize, turns: Range<usize>) {
        if self.trial.workload == Workload::Ordinary {
            return turns.for_each(|_| self.ordinary_span(run).end());
        }
        let has_content = self.trial.content != ContentLevel::Off;
        let (mut actor, mut cached) = (
            Actor::new(script, number, turns.start, has_content),
            Cached::default(),
        );
        let tools: Option<Arc<str>> = has_content.then(|| {
            serde_json::to_string(script.tools.definitions())
                .expect("JSON")
                .into()
        });
        for (step, turn) in (0i64..).zip(&script.turns[turns]) {
            match turn {
                Turn::Model(reply) => {
                    let reply = actor.reply(reply);
                    let count = |tokens: Option<u64>| tokens.unwrap_or(0) as i64;
                    let offered = script
                        .tools
                        .definitions()
                        .iter()
                        .map(|tool| StringValue::from(tool.name.clone()));
                    let mut attributes = vec![
                        KeyValue::new("gen_ai.operation.name", "chat"),
                        KeyValue::new("gen_ai.provider.name", script.provider),
                        KeyValue::new("gen_ai.request.model", script.model.clone()),
                        KeyValue::new("gen_ai.conversation.id", script.id.clone()),
                        KeyValue::new("gen_ai.response.model", reply.model.unwrap_or_default()),
                        KeyValue::new("gen_ai.response.id", reply.id.unwrap_or_default()),
                        KeyValue::new(
                            "gen_ai.response.finish_reasons",
                            Value::Array(Array::String(vec![reply.finish_reason.as_str().into()])),
                        ),
                        KeyValue::new("gen_ai.usage.input_tokens", count(reply.usage.input)),
                        KeyValue::new("gen_ai.usage.output_tokens", count(reply.usage.output)),
                        KeyValue::new(
                            "gen_ai.usage.cache_read.input_tokens",
                            count(reply.usage.cache_read),
                        ),
                        KeyValue::new("agent.step", step),
                        KeyValue::new(
                            "agent.finish_reason",
                            reply.raw_finish_reason.unwrap_or_default(),
                        ),
                        KeyValue::new(
                            "agent.tools.offered",
                            Value::Array(Array::String(offered.collect())),
                        ),
                        KeyValue::new("agent.cost.usd", count(reply.usage.input) as f64 * 1.5e-7),
                    ];
                    if let Some(tools) = &tools {
                        let input = if self.trial.stack == Stack::Cached {
                            cached.of(&actor.history)
                        } else {
                            json(&actor.history)
                        };
                        attributes.extend([
                            KeyValue::new("gen_ai.input.messages", input),
                            KeyValue::new(
                                "gen_ai.output.messages",
                                json(std::slice::from_ref(&reply.message)),
                            ),
                            KeyValue::new("gen_ai.tool.definitions", Arc::clone(tools)),
                        ]);
                    }
                    self.span(
                        format!("chat {}", script.model),
                        SpanKind::Client,
                        attributes,
                        run,
                    )
                    .end();
                    actor.remember(reply.message);
                }
                Turn::Tool { call, result, .. } => {
                    let result = actor.result(result);
                    let mut attributes = vec![
                        KeyValue::new("gen_ai.operation.name", "execute_tool"),
                        KeyValue::new("gen_ai.tool.name", call.name.clone()),
                        KeyValue::new("gen_ai.tool.call.id", call.id.clone().unwrap_or_default()),
                        KeyValue::new("gen_ai.tool.type", "function"),
                        KeyValue::new("agent.step", step),
                        KeyValue::new(
                            "agent.tool.outcome",
                            if result.is_ok() { "success" } else { "error" },
                        ),
                    ];
                    if has_content {
                        attributes.push(KeyValue::new(
                            "gen_ai.tool.call.arguments",
                            call.arguments.clone(),
                        ));
                        attributes.extend(
                            result
                                .iter()
                                .map(|text| KeyValue::new("gen_ai.tool.call.result", text.clone())),
                        );
                    }
                    let mut span = self.span(
                        format!("execute_tool {}", call.name),
                        SpanKind::Internal,
                        attributes,
                        run,
                    );
                    if let Err(failure) = &result {
                        span.set_status(Status::error(failure.to_string()));
                    }
                    span.end();
                    actor.remember_result(call, result);
                }
                Turn::User(message) => {
                    let message = actor.message(message);
                    let said = KeyValue::new(
                        "gen_ai.output.messages",
                        json(std::slice::from_ref(&message)),
                    );
                    self.span("user_turn".into(), SpanKind::Internal, vec![said], run)
                        .end();
                    actor.remember(message);
                }
                Turn::Retry(message) => {
                    run.span().add_event("retry", Vec::new());
                    actor.remember(actor.message(message));
                }
            }
        }
    }

    fn finish(&self, run: Context) {
        run.span().end();
    }
}

/// The same runs, without content, as `tracing` spans.
pub(super) struct Tracing;

impl Tracing {
    pub(super) fn new(provider: &SdkTracerProvider) -> Self {
        let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("agent"));
        tracing_subscriber::registry()
            .with(layer)
            .with(LevelFilter::INFO)
            .init();
        Self
    }
}

impl Recorder for Tracing {
    type Run = tracing::Span;

    fn start(&self, script: &Script, _: usize) -> tracing::Span {
        tracing::info_span!(
            "invoke_agent",
            gen_ai.operation.name = "invoke_agent",
            gen_ai.agent.name = "support",
            gen_ai.conversation.id = script.id
        )
    }

    fn play(&self, run: &tracing::Span, script: &Script, _: usize, turns: Range<usize>) {
        let _in_run = run.enter();
        for turn in &script.turns[turns] {
            let span = match turn {
                Turn::Model(reply) => tracing::info_span!(
                    "chat",
                    gen_ai.operation.name = "chat",
                    gen_ai.provider.name = script.provider,
                    gen_ai.request.model = script.model,
                    gen_ai.response.model = reply.model,
                    gen_ai.response.id = reply.id,
                    gen_ai.response.finish_reasons = reply.raw_finish_reason,
                    gen_ai.usage.input_tokens = reply.usage.input,
                    gen_ai.usage.output_tokens = reply.usage.output,
                    gen_ai.usage.cache_read.input_tokens = reply.usage.cache_read,
                ),
                Turn::Tool { call, .. } => tracing::info_span!(
                    "execute_tool",
                    gen_ai.operation.name = "execute_tool",
                    gen_ai.tool.name = call.name,
                    gen_ai.tool.call.id = call.id,
                ),
                Turn::User(_) | Turn::Retry(_) => tracing::info_span!("user_turn"),
            };
            span.in_scope(|| {});
        }
    }

    fn finish(&self, _: tracing::Span) {}
}
