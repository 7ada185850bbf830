//! The tail sampler: it holds each trace until it can be judged, and queues what is kept.
//!
//! `handle_*` methods feed it and `poll_*` methods drain it. Its clock is what [`Sampler::handle_time`]
//! was last given, which never goes back; call that several times a second.

mod alarms;
mod counters;
mod crashed;
mod custody;
mod decide;
mod fates;
mod feed;
mod flags;
mod ingest;
mod open_spans;
mod outgoing;
mod overload;
mod receiving;
mod revival;
mod spares;
mod stamps;
mod timers;
mod trace;

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use opentelemetry::TraceId;
use runtail_mapping::Mapping;

pub use alarms::{Alarm, AlarmKind, Thresholds};
pub use counters::{Counters, Loss};
pub use flags::{Flag, Flagged};
pub use ingest::{Opening, Started};
pub use outgoing::Outgoing;
pub use revival::Revival;

use self::feed::Feed;
use self::trace::{Fate, Trace};
use crate::otlp::Origin;
use crate::policy::{CustomRule, Policy, Verdict};
use crate::recent::Recent;
use crate::settings::{ContentLevel, ContentRuns, Mode, Settings};
use crate::summary::RunSummary;

/// How the sampler learns that a trace is over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// It sees each span start, so a trace is over when none is open.
    Processor,
    /// It sees only finished spans, possibly twice. A trace is over once whatever made its calls has
    /// ended and nothing has come for a while, or when [`Sampler::handle_trace_end`] says so.
    Receiver {
        /// How long to wait for stragglers.
        grace: Duration,
    },
}

/// A run that is over, and what became of it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Finished {
    /// The run.
    pub summary: RunSummary,
    /// Its verdict.
    pub verdict: Verdict,
    /// Whether these are only stragglers of a run that was reported before.
    pub stragglers: bool,
}

/// The tail sampler.
pub struct Sampler {
    /// The rules, and what they have learnt.
    pub policy: Policy,
    /// What waits to be exported.
    pub outgoing: Outgoing,
    /// What has happened so far.
    pub counters: Counters,
    /// The origin of the spans that the sampler makes for a trace that it knows nothing else about.
    pub own_origin: Arc<Origin>,
    /// Whether every run is recorded whatever a head sampler said, so that incoming thresholds mean nothing.
    pub sees_unsampled_runs: bool,
    config: Config,
    now: u64,
    traces: HashMap<TraceId, Box<Trace>>,
    /// The bytes that `traces` hold.
    held_bytes: usize,
    /// What they held when they were last freed of all that could be.
    held_after_spill: usize,
    /// When each trace is next looked at, soonest first.
    visits: VecDeque<timers::Visit>,
    last_serial: u64,
    /// What became of recent runs, for their late spans.
    fates: Recent<TraceId, Fate>,
    /// Recent traces that were released with no agent in them.
    released: Recent<TraceId, ()>,
    /// The spans of recent runs, if they may come again.
    received: Recent<TraceId, receiving::Received>,
    /// Spans that recently passed through, if they may come again.
    passed: Recent<[u8; 24], ()>,
    /// Recent traces that were released with a failed request in them, which a run may yet join.
    failed_early: Recent<TraceId, ()>,
    custody: custody::Custody,
    /// Recent runs that were judged before their own span ended.
    cut_off: Recent<TraceId, bool>,
    finished: VecDeque<Finished>,
    revivals: VecDeque<Revival>,
    thresholds: Option<Thresholds>,
    alarms: Vec<Alarm>,
    feed: Feed,
    spares: spares::Spares,
    scratch: Vec<u8>,
}

struct Config {
    source: Source,
    mode: Mode,
    mapping: Mapping,
    memory: usize,
    idle: u64,
    allows_content: bool,
    content_for_all_kept: bool,
    removes_tool_errors: bool,
}

impl Config {
    fn new(settings: &Settings, mapping: Mapping, source: Source) -> Self {
        Self {
            source,
            mode: settings.mode,
            mapping,
            memory: usize::try_from(settings.limits.memory).unwrap_or(usize::MAX),
            idle: nanos(settings.limits.idle),
            allows_content: settings.content.messages.max(settings.content.tools)
                != ContentLevel::Off,
            content_for_all_kept: settings.content.runs == ContentRuns::Kept,
            removes_tool_errors: settings.content.tools == ContentLevel::Off,
        }
    }
}

fn nanos(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)
}

impl Sampler {
    /// A sampler that has seen nothing. `now` is in Unix nanoseconds.
    pub fn new(
        settings: &Settings,
        mapping: Mapping,
        rule: Option<CustomRule>,
        source: Source,
        now: u64,
    ) -> Self {
        let config = Config::new(settings, mapping, source);
        let memory = config.memory.min(256 << 20);
        Self {
            policy: Policy::new(&settings.keep, rule),
            outgoing: Outgoing::default(),
            counters: Counters::default(),
            own_origin: Arc::default(),
            sees_unsampled_runs: false,
            config,
            now,
            traces: HashMap::default(),
            held_bytes: 0,
            held_after_spill: 0,
            visits: VecDeque::new(),
            last_serial: 0,
            fates: Recent::within(memory / 12),
            released: Recent::within(memory / 64),
            received: Recent::within(memory.min(64 << 20) / 16),
            passed: Recent::within(memory.min(64 << 20) / 16),
            failed_early: Recent::within(memory / 256),
            custody: custody::Custody::default(),
            cut_off: Recent::within(memory / 256),
            finished: VecDeque::new(),
            revivals: VecDeque::new(),
            thresholds: None,
            alarms: Vec::new(),
            feed: Feed::default(),
            spares: spares::Spares::new(memory),
            scratch: Vec::new(),
        }
    }

    /// Takes new settings. Open traces, waiting parcels and what was learnt all stay.
    pub fn reconfigure(&mut self, settings: &Settings, mapping: Mapping, rule: Option<CustomRule>) {
        self.config = Config::new(settings, mapping, self.config.source);
        let histories = std::mem::take(&mut self.policy.histories);
        self.policy = Policy::new(&settings.keep, rule);
        self.policy.histories = histories;
    }

    /// Whether the settings let any content out.
    pub fn allows_content(&self) -> bool {
        self.config.allows_content
    }

    /// The next run that is over.
    #[inline]
    pub fn poll_finished(&mut self) -> Option<Finished> {
        self.finished.pop_front()
    }

    /// How many runs [`poll_finished`](Self::poll_finished) has to give.
    #[inline]
    pub fn finished_runs(&self) -> usize {
        self.finished.len()
    }

    /// The next dropped run that is wanted after all, for whoever holds dropped runs to bring back.
    pub fn poll_revival(&mut self) -> Option<Revival> {
        self.revivals.pop_front()
    }

    /// The sampler's clock, in Unix nanoseconds.
    pub fn now(&self) -> u64 {
        self.now
    }

    /// How many traces it holds.
    pub fn open_traces(&self) -> usize {
        self.traces.len()
    }

    /// The bytes that open traces and waiting spans take up.
    #[inline]
    pub fn buffered_bytes(&self) -> usize {
        self.held_bytes + self.outgoing.bytes() + self.feed.footprint()
    }

    /// All the bytes that count against the memory limit.
    #[inline]
    pub fn footprint(&self) -> usize {
        self.buffered_bytes()
            + crate::table_footprint::<(TraceId, Box<Trace>)>(self.traces.capacity())
            + self.visits.capacity() * size_of::<timers::Visit>()
            + self.fates.footprint()
            + self.released.footprint()
            + self.received.footprint()
            + self.passed.footprint()
            + self.failed_early.footprint()
            + self.cut_off.footprint()
    }

    /// Changes a trace, and keeps the count of bytes right.
    #[inline]
    fn update<T>(
        &mut self,
        trace_id: TraceId,
        change: impl FnOnce(&mut Self, &mut Trace) -> T,
    ) -> Option<T> {
        let mut trace = self.remove(trace_id)?;
        let result = change(self, &mut trace);
        self.put_back(trace);
        Some(result)
    }

    fn remove(&mut self, trace_id: TraceId) -> Option<Box<Trace>> {
        let trace = self.traces.remove(&trace_id)?;
        self.held_bytes -= trace.counted_bytes;
        Some(trace)
    }

    fn put_back(&mut self, mut trace: Box<Trace>) {
        trace.counted_bytes = trace.footprint();
        self.held_bytes += trace.counted_bytes;
        self.traces.insert(trace.id, trace);
    }

    fn next_serial(&mut self) -> u64 {
        self.last_serial += 1;
        self.last_serial
    }
}

impl fmt::Debug for Sampler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sampler")
            .field("open_traces", &self.traces.len())
            .field("counters", &self.counters)
            .finish_non_exhaustive()
    }
}
