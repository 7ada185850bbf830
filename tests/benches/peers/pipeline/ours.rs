//! runtail's side.

use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::metrics::data::ResourceMetrics;
use opentelemetry_sdk::metrics::exporter::PushMetricExporter;
use opentelemetry_sdk::metrics::{SdkMeterProvider, Temporality};
use opentelemetry_sdk::trace::{Sampler, SdkTracerProvider};
use runtail::settings::{ContentLevel, Settings};
use runtail::{Agent, Cause, Decision, Failure, Otlp, Protocol, RunGuard, Runtail};
use runtail_examples::Turn;

use super::stock::{Nothing, head_sampler};
use super::trial::{Pipeline, Recorder, Shape, Stack, Trial};
use super::workload::{Actor, Script, Workload};

struct Ours {
    trial: Trial,
    runtail: Runtail,
    paced: AtomicUsize,
}

/// Metrics are aggregated and collected in earnest. Sending them once a minute is left out.
struct Discard;

impl PushMetricExporter for Discard {
    async fn export(&self, _: &ResourceMetrics) -> OTelSdkResult {
        Ok(())
    }

    fn force_flush(&self) -> OTelSdkResult {
        Ok(())
    }

    fn shutdown_with_timeout(&self, _: Duration) -> OTelSdkResult {
        Ok(())
    }

    fn temporality(&self) -> Temporality {
        Temporality::Cumulative
    }
}

fn settings(trial: Trial, settings: &mut Settings) {
    (settings.content.messages, settings.content.tools) = (trial.content, trial.content);
    // Every run is still scored and checked against the rules.
    let keep = &mut settings.keep;
    (keep.suspicious, keep.baseline) = if trial.keep_all {
        (keep.suspicious, 1.0)
    } else {
        (0.002, 0.048)
    };
    keep.always
        .retain(|_| !matches!(trial.workload, Workload::Airline | Workload::Coding));
    keep.warmup = 0;
}

pub(super) fn start(
    trial: Trial,
    endpoint: &str,
    journal: &Path,
) -> (Box<dyn Pipeline>, SdkTracerProvider, Option<Agent>) {
    let builder = Runtail::builder()
        .environment([("RUNTAIL_DIR", journal.display().to_string())])
        .configure(move |own| settings(trial, own))
        .destination(Otlp::default().endpoint(endpoint).protocol(Protocol::Grpc));
    let meters = SdkMeterProvider::builder().with_periodic_exporter(Discard);
    let builder = if trial.metrics {
        builder.meter_provider(&meters.build())
    } else {
        builder
    };
    let runtail = builder.build().expect("runtail starts");
    let provider = match trial.stack {
        Stack::Nothing => SdkTracerProvider::builder().with_span_processor(Nothing),
        _ => SdkTracerProvider::builder().with_span_processor(runtail.processor()),
    };
    let provider = match trial.head_sampled {
        true => provider
            .with_sampler(runtail.sampler::<Sampler>(head_sampler()))
            .build(),
        false => provider.build(),
    };
    let agent = runtail.agent(&provider, "support");
    (
        Box::new(Ours {
            trial,
            runtail,
            paced: AtomicUsize::new(0),
        }),
        provider,
        Some(agent),
    )
}

impl Pipeline for Ours {
    fn pace(&self) {
        // Bytes in memory also grow with open runs, which no waiting helps.
        let most_bytes = if self.trial.shape == Shape::InTurn {
            14 << 20
        } else {
            44 << 20
        };
        let patience = if self.trial.shape == Shape::InTurn {
            usize::MAX
        } else {
            3
        };
        if self.paced.fetch_add(1, Ordering::Relaxed).is_multiple_of(
            if self.trial.workload == Workload::Coding {
                2
            } else {
                16
            },
        ) {
            for waited in 0.. {
                let stats = self.runtail.stats();
                if stats.spans_waiting < 8000
                    && (stats.memory_bytes < most_bytes || waited >= patience)
                {
                    break;
                }
                std::thread::sleep(Duration::from_millis(1));
            }
        }
    }

    fn finish(self: Box<Self>) -> usize {
        let (trial, handle) = (self.trial, self.runtail.handle());
        self.runtail
            .shutdown()
            .expect("every kept span is delivered");
        let total = handle.stats().total;
        let share = 1.0 - total.runs_dropped as f64 / total.runs_seen as f64;
        // Keeping track of all the open runs takes nearly all of `limits.memory`, so some may leave unjudged.
        let unjudged = total
            .runs_kept
            .get(&Cause::Overload)
            .filter(|_| trial.shape == Shape::AllOpen);
        if let Some(runs) = unjudged {
            eprintln!(
                "{runs} of {} open runs were exported unjudged",
                total.runs_seen
            );
        } else if total.runs_seen >= 4000 && trial.shape != Shape::FirstStep {
            let expected = if trial.keep_all {
                1.0..=1.0
            } else {
                0.04..=0.06
            };
            assert!(
                expected.contains(&share),
                "{share} of runs were kept: {total:?}"
            );
        }
        // Only a million runs fill the journal.
        assert!(
            total.runs_not_held == 0 || unjudged.is_some() || trial.workload == Workload::Short,
            "the journal missed runs: {total:?}"
        );
        (total.spans_seen + total.spans_made - total.spans_dropped) as usize
    }
}

/// The recording API, in its closure forms.
pub(super) struct Recording {
    agent: Agent,
    has_content: bool,
}

impl Recording {
    pub(super) fn new(trial: Trial, agent: Agent) -> Self {
        Self {
            agent,
            has_content: trial.content != ContentLevel::Off,
        }
    }
}

impl Recorder for Recording {
    type Run = RunGuard;

    fn start(&self, script: &Script, _: usize) -> RunGuard {
        let run = self.agent.start();
        run.set_conversation_id(&script.id);
        run
    }

    fn play(&self, run: &RunGuard, script: &Script, number: usize, turns: Range<usize>) {
        let mut actor = Actor::new(script, number, turns.start, self.has_content);
        for turn in &script.turns[turns] {
            match turn {
                Turn::Model(reply) => {
                    let chat = run
                        .chat(script.provider, &script.model)
                        .messages(&actor.history)
                        .tools(&script.tools);
                    let reply = chat
                        .call_sync(|| Ok::<_, Failure>(actor.reply(reply)))
                        .expect("a reply");
                    actor.remember(reply.message);
                }
                Turn::Tool { call, result, .. } => {
                    let result = run.tool(call).call_sync(|| actor.result(result));
                    actor.remember_result(call, result);
                }
                Turn::User(message) => {
                    let said = run
                        .user_turn()
                        .call_sync(|| Ok::<_, Failure>(actor.message(message)));
                    actor.remember(said.expect("a message"));
                }
                Turn::Retry(message) => {
                    run.decision(Decision::retry_injected(1, "malformed reply"));
                    actor.remember(actor.message(message));
                }
            }
        }
    }

    fn finish(&self, run: RunGuard) {
        run.finish();
    }
}

/// Opens runs and the first model call of each, and leaves them open.
pub(super) fn open_first_steps(
    agent: &Agent,
    runs: usize,
    pipeline: &dyn Pipeline,
) -> (usize, Vec<f64>) {
    for _ in 0..runs {
        let run = agent.start();
        std::mem::forget((run.chat("openai", "gpt-4o-mini").start(), run));
        pipeline.pace();
    }
    // Long enough for the journal to take them all, and for each to be looked at.
    std::thread::sleep(Duration::from_secs(3));
    (2 * runs, vec![0.0])
}
