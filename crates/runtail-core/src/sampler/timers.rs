//! What happens to a trace as time passes. Each is looked at once a second, so one that is over
//! sooner costs nothing here.

use opentelemetry::{SpanId, TraceId};
use runtail_mapping::SpanRole;

use super::open_spans::OpenSpans;
use super::trace::Trace;
use super::{Sampler, Source, nanos};
use crate::policy::{Cause, Reason};
use crate::settings::Mode;
use crate::summary::{Ending, Tally};

pub(super) const SECOND: u64 = 1_000_000_000;
/// How long spans wait for an agent to show up in their trace.
pub(super) const ORDINARY_WAIT: u64 = 5 * SECOND;
/// A run that is open this long is exported whatever the rules say.
const LONGEST_HOLD: u64 = 24 * 3600 * SECOND;
/// A lot that is free to leave does so once it has this many bytes.
pub(super) const BIG_LOT: usize = 512 << 10;
/// A tally is folded once it has this many spans.
pub(super) const FOLD_AT: usize = 50_000;
/// A streaming run's tally is folded from this many on, if memory is short.
const FOLD_EARLY_AT: usize = 1000;
/// How many traces one call looks at, so that it never holds the lock for long.
const VISITS_AT_ONCE: usize = 512;

pub(super) struct Visit {
    pub(super) trace_id: TraceId,
    due: u64,
    pub(super) serial: u64,
}

impl Sampler {
    pub(super) fn schedule_visit(&mut self, trace_id: TraceId, serial: u64) {
        // Visits to traces that are over would otherwise pile up for a second.
        while self
            .visits
            .back()
            .is_some_and(|last| !self.is_current(last))
        {
            self.visits.pop_back();
        }
        self.visits.push_back(Visit {
            trace_id,
            due: self.now.saturating_add(SECOND),
            serial,
        });
    }

    pub(super) fn is_current(&self, visit: &Visit) -> bool {
        self.traces
            .get(&visit.trace_id)
            .is_some_and(|trace| trace.serial == visit.serial)
    }

    /// Moves the clock on to `now`, in Unix nanoseconds. Says whether to call again at once.
    pub fn handle_time(&mut self, now: u64) -> bool {
        self.now = self.now.max(now);
        if self.custody.is_resuming {
            return false;
        }
        for _ in 0..VISITS_AT_ONCE {
            let Some(mut visit) = self.visits.pop_front_if(|visit| visit.due <= self.now) else {
                if self.visits.capacity() > 1024 + 4 * self.visits.len() {
                    self.visits.shrink_to(2 * self.visits.len());
                    self.traces.shrink_to(2 * self.traces.len());
                }
                return false;
            };
            if !self.is_current(&visit) {
                continue;
            }
            let is_over = self.update(visit.trace_id, |sampler, trace| {
                let is_over = sampler.is_over(trace);
                if !is_over {
                    sampler.look_at(trace, false);
                }
                is_over
            });
            if is_over == Some(true) {
                self.handle_trace_end(visit.trace_id);
            } else {
                visit.due = self.now.saturating_add(SECOND);
                self.visits.push_back(visit);
            }
        }
        true
    }

    fn is_over(&self, trace: &mut Trace) -> bool {
        match self.config.source {
            Source::Processor => {
                trace.open.is_empty() || self.now - trace.last_seen >= self.config.idle
            }
            Source::Receiver { grace } => self.has_gone_quiet(trace, nanos(grace)),
        }
    }

    /// Sends on whatever is certain to be exported, without waiting for its next visit.
    pub fn handle_flush(&mut self) {
        let trace_ids: Vec<TraceId> = self.traces.keys().copied().collect();
        for trace_id in trace_ids {
            self.update(trace_id, |sampler, trace| sampler.look_at(trace, true));
        }
    }

    /// Ends every trace. Runs that are still open are kept as incomplete, with stand-ins.
    pub fn handle_shutdown(&mut self) {
        for visit in std::mem::take(&mut self.visits) {
            if self.is_current(&visit) {
                self.handle_trace_end(visit.trace_id);
            }
        }
    }

    /// Lets the spans of an open trace leave if they may. `pressing` cuts every wait short.
    pub(super) fn look_at(&mut self, trace: &mut Trace, pressing: bool) {
        if !trace.is_run {
            if pressing || self.now - trace.lot.since >= ORDINARY_WAIT || trace.root_ended {
                self.release(trace);
            }
            return;
        }
        if self.config.mode == Mode::Off {
            return self.release(trace);
        }
        let spans = trace.tally.as_ref().map_or(0, |tally| tally.len());
        // A check takes time in proportion to the run, so a long one is checked less often.
        let (checked_at, checked_spans) = trace.checked;
        let pause = if spans == checked_spans as usize {
            10 * SECOND
        } else {
            spans as u64 * (SECOND / 1000)
        };
        let is_due = self.now - checked_at >= pause && !self.is_about_to_be_judged(trace);
        if trace.streaming().is_none() && (pressing || is_due) {
            trace.checked = (self.now, spans as u32);
            self.start_streaming_if_certain(trace);
        }
        let takes_others_room = |tally: &Tally| {
            tally.footprint() > self.config.memory / 16 || self.footprint() > self.config.memory / 2
        };
        let must_fold = spans >= FOLD_AT
            || spans >= FOLD_EARLY_AT
                && trace.streaming().is_some()
                && trace.tally.as_deref().is_some_and(takes_others_room);
        if let Some(passage) = trace.streaming()
            && (pressing || must_fold || !self.verdict_is_near(trace))
        {
            self.send(trace, passage.label(), true);
        }
        if let Some(tally) = trace.tally.as_mut().filter(|_| must_fold) {
            let plain_spans = plain_open_spans(&trace.open);
            tally.fold(tally.summary(Ending::NotYet(&plain_spans)));
            trace.extras().sent = 0;
        }
    }

    fn start_streaming_if_certain(&mut self, trace: &mut Trace) {
        let plain_spans = plain_open_spans(&trace.open);
        let mut run = trace
            .tally(self.config.source)
            .summary(Ending::NotYet(&plain_spans));
        let age = self.now - trace.first_seen;
        run.end = run.end.max(run.start.saturating_add(age));
        let mut verdict = self.policy.certain(&run, trace.open_agent());
        if age >= LONGEST_HOLD {
            verdict.add(Reason::new(Cause::DurationOver, "open for over a day"));
        }
        trace
            .extras
            .iter()
            .flat_map(|extras| &extras.reasons)
            .for_each(|reason| verdict.add(reason.clone()));
        let follows_kept_run = trace.earlier().is_some_and(|fate| fate.kept.is_some());
        if verdict.is_kept() || follows_kept_run {
            self.start_streaming(trace, verdict);
        }
    }
}

/// The open local roots that are known to be no agent and no call.
fn plain_open_spans(open: &OpenSpans) -> Vec<SpanId> {
    open.iter()
        .filter(|span| span.role == Some(SpanRole::Other))
        .map(|span| span.id)
        .collect()
}

impl Trace {
    /// The name that the run will be judged under, if that is known while it is open.
    fn open_agent(&self) -> Option<&str> {
        let agents = self
            .open
            .iter()
            .filter(|span| span.role == Some(SpanRole::Agent));
        let first = agents.min_by_key(|span| span.start)?;
        let follows_another = self
            .tally
            .as_ref()
            .is_some_and(|tally| tally.has_agent_before(first.start));
        Some(first.subject.as_str()).filter(|name| !name.is_empty() && !follows_another)
    }
}
