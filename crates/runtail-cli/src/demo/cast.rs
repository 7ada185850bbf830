//! Which agent has each run, and how that run goes.

use opentelemetry_sdk::trace::{Sampler, SdkTracerProvider};
use runtail::{Agent, Handle};

use super::stage::Stage;
use super::{coder, support};

#[derive(Clone, Copy)]
enum Script {
    Support(support::Plot),
    Coder(coder::Plot),
}

/// Each script, with its share of a thousand runs. The first runs take them in this order, so that a
/// short demo has some of everything.
const SCRIPTS: &[(Script, u64)] = &[
    (Script::Support(support::Plot::Healthy), 640),
    (Script::Coder(coder::Plot::StepCap), 8),
    (Script::Support(support::Plot::Loop), 10),
    (Script::Support(support::Plot::Outage), 8),
    (Script::Coder(coder::Plot::Healthy), 275),
    (Script::Coder(coder::Plot::Truncated), 5),
    (Script::Support(support::Plot::Complaint), 4),
    (Script::Support(support::Plot::Abandoned), 5),
    (Script::Coder(coder::Plot::FalseClaim), 5),
    (Script::Coder(coder::Plot::Overloaded), 4),
    (Script::Support(support::Plot::Throttled), 10),
    (Script::Support(support::Plot::Flaky), 14),
    (Script::Coder(coder::Plot::Detour), 12),
];

/// The demo's agents, recording to one runtail.
pub(super) struct Cast {
    stage: Stage,
    support: Agent,
    coder: Agent,
}

impl Cast {
    pub(super) fn new(runtail: &Handle, stage: &Stage) -> Self {
        let provider = SdkTracerProvider::builder()
            .with_resource(super::resource())
            .with_sampler(Sampler::AlwaysOn)
            .with_id_generator(stage.clone())
            .with_span_processor(runtail.processor())
            .build();
        let agent = |name| {
            let stage = stage.clone();
            runtail
                .agent(&provider, name)
                .with_clock(move || stage.now())
        };
        Self {
            stage: stage.clone(),
            support: agent("support"),
            coder: agent("coder"),
        }
    }

    /// Records the run that the stage has been set for.
    pub(super) fn play(&self, index: u32) {
        let stage = &self.stage;
        // A failure is part of the script, and is on the run.
        let _ = match self.script(index) {
            Script::Support(plot) => self.support.run_sync(|run| support::play(run, stage, plot)),
            Script::Coder(plot) => self.coder.run_sync(|run| coder::play(run, stage, plot)),
        };
    }

    fn script(&self, index: u32) -> Script {
        let drawn = || {
            let (ticket, mut passed) = (self.stage.number(1, 1000), 0);
            SCRIPTS.iter().find(|(_, share)| {
                passed += share;
                ticket <= passed
            })
        };
        SCRIPTS
            .get(index as usize)
            .or_else(drawn)
            .unwrap_or(&SCRIPTS[0])
            .0
    }
}
