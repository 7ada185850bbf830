//! Noticing a loop or a crossed threshold while the run can still be stopped.

use std::fmt;

use foldhash::HashMap;
use opentelemetry::{SpanId, TraceId};
use runtail_mapping::SpanRole;

use super::Sampler;
use super::open_spans::OpenSpans;
use super::trace::Trace;
use crate::summary::{Progress, Reading};

/// How many identical calls make a loop.
const LOOP: u32 = 3;
/// How far above a span its agent is looked for.
const MAX_DEPTH: usize = 64;

/// What raises an [`Alarm`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Thresholds {
    /// Whether a loop does.
    pub loops: bool,
    /// More model calls than this.
    pub steps: Option<u64>,
    /// More input and output tokens than this.
    pub tokens: Option<u64>,
    /// A cost above this.
    pub cost_usd: Option<f64>,
}

/// A run that is still open is in a loop, or has crossed a threshold.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Alarm {
    /// What happened.
    pub kind: AlarmKind,
    /// The run's trace.
    pub trace_id: TraceId,
    /// Model calls so far, subagents' included.
    pub steps: u64,
    /// Input and output tokens so far.
    pub tokens: u64,
    /// The cost so far of the calls whose cost is known.
    pub cost_usd: f64,
    /// The tool of a loop.
    pub tool: Option<String>,
}

/// What raised an [`Alarm`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum AlarmKind {
    /// The same call gave the same result three times in a row.
    Loop,
    /// Too many model calls.
    Steps,
    /// Too many tokens.
    Tokens,
    /// Too high a cost.
    Cost,
}

impl fmt::Display for Alarm {
    // The tool is left out: a model chose its name, and this text may become a span's status.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            AlarmKind::Loop => write!(
                f,
                "a tool gave the same result to the same call {LOOP} times in a row"
            ),
            AlarmKind::Steps => write!(f, "the run has taken {} steps", self.steps),
            AlarmKind::Tokens => write!(f, "the run has used {} tokens", self.tokens),
            AlarmKind::Cost => write!(f, "the run has cost ${:.4}", self.cost_usd),
        }
    }
}

impl std::error::Error for Alarm {}

/// The progress of a trace's open invocations, by their outermost agent span. Calls under no span that
/// is known to be an agent's share [`SpanId::INVALID`].
#[derive(Default)]
pub(super) struct Watches {
    by_agent: HashMap<SpanId, Box<Watch>>,
    bytes: usize,
}

#[derive(Default)]
struct Watch {
    progress: Progress,
    raised: Vec<Alarm>,
}

impl Watch {
    fn footprint(&self) -> usize {
        size_of::<Self>() + self.progress.footprint() + self.raised.capacity() * size_of::<Alarm>()
    }
}

impl Watches {
    pub(super) fn footprint(&self) -> usize {
        self.bytes + crate::table_footprint::<(SpanId, Box<Watch>)>(self.by_agent.capacity())
    }

    fn take(&mut self, agent: SpanId) -> Option<Box<Watch>> {
        self.by_agent
            .remove(&agent)
            .inspect(|watch| self.bytes -= watch.footprint())
    }

    fn put(&mut self, agent: SpanId, watch: Box<Watch>) {
        self.bytes += watch.footprint();
        self.by_agent.insert(agent, watch);
    }
}

/// The outermost open agent span at or above a span, and whether all those on the way have known roles.
fn outermost_agent(open: &OpenSpans, from: SpanId) -> (SpanId, bool) {
    let above = std::iter::successors(open.get(from), |span| open.get(span.parent_id));
    above
        .take(MAX_DEPTH)
        .fold((SpanId::INVALID, true), |(agent, certain), span| {
            let is_agent = span.role == Some(SpanRole::Agent);
            (
                if is_agent { span.id } else { agent },
                certain && span.role.is_some(),
            )
        })
}

impl Trace {
    /// Follows the span that was just added, and appends the alarms that it raises.
    fn watch(&mut self, span: &Reading<'_>, limits: &Thresholds, alarms: &mut Vec<Alarm>) {
        let Some(tally) = self.tally.as_deref().filter(|_| self.is_run) else {
            return;
        };
        let (agent, certain) = outermost_agent(&self.open, span.head.parent_id);
        let watches = &mut self.extras.get_or_insert_default().watches;
        if span.facts.role == SpanRole::Agent && agent == SpanId::INVALID {
            let was_known = watches.take(span.head.span_id).is_some();
            // The trace's next invocation starts afresh, unless this may have been a subagent.
            if certain && !was_known {
                watches.take(SpanId::INVALID);
            }
            return;
        }
        let mut watch = watches.take(agent).unwrap_or_default();
        watch.progress.advance(tally);
        let Progress {
            steps,
            tokens,
            cost_usd,
            streak,
            ..
        } = watch.progress;
        let crossed = [
            (AlarmKind::Loop, limits.loops && streak >= LOOP),
            (
                AlarmKind::Steps,
                limits.steps.is_some_and(|limit| steps > limit),
            ),
            (
                AlarmKind::Tokens,
                limits.tokens.is_some_and(|limit| tokens > limit),
            ),
            (
                AlarmKind::Cost,
                limits.cost_usd.is_some_and(|limit| cost_usd > limit),
            ),
        ];
        for (kind, is_crossed) in crossed {
            if is_crossed && watch.raised.iter().all(|alarm| alarm.kind != kind) {
                let tool = (kind == AlarmKind::Loop).then(|| span.facts.tool.name.to_string());
                let alarm = Alarm {
                    kind,
                    trace_id: self.id,
                    steps,
                    tokens,
                    cost_usd,
                    tool,
                };
                watch.raised.push(alarm.clone());
                alarms.push(alarm);
            }
        }
        watches.put(agent, watch);
    }
}

impl Sampler {
    /// From now on, spans that end can raise alarms.
    pub fn watch_for(&mut self, thresholds: Thresholds) {
        self.thresholds = Some(thresholds);
    }

    pub(super) fn watch(&mut self, span: &Reading<'_>) {
        let limits = self.thresholds.unwrap_or_default();
        self.update(span.head.trace_id, |sampler, trace| {
            trace.watch(span, &limits, &mut sampler.alarms)
        });
    }

    /// The alarms raised since the last call.
    #[inline]
    pub fn poll_alarms(&mut self) -> Vec<Alarm> {
        std::mem::take(&mut self.alarms)
    }

    /// The first alarm of the invocation that an open span is part of.
    pub fn alarm(&self, trace_id: TraceId, span_id: SpanId) -> Option<&Alarm> {
        let trace = self.traces.get(&trace_id)?;
        let (agent, _) = outermost_agent(&trace.open, span_id);
        trace
            .extras
            .as_ref()?
            .watches
            .by_agent
            .get(&agent)?
            .raised
            .first()
    }
}
