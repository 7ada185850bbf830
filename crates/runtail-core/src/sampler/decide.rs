//! Verdicts, and the parcels that follow from them.

use std::sync::Arc;

use opentelemetry::{SpanId, TraceId};
use runtail_mapping::{SpanRole, Termination};

use super::trace::{Fate, Lot, Passage, Trace};
use super::{Finished, Revival, Sampler, Source, stamps};
use crate::otlp::{FLAG_SAMPLED, SpanView};
use crate::parcel::records::{self, SpanRecord};
use crate::parcel::{Class, Label, Parcel, Weighting};
use crate::policy::{Cause, Reason, Threshold, Verdict};
use crate::settings::Mode;
use crate::summary::{Ending, RunSummary, Tally};

impl Sampler {
    /// A trace is over: it is judged now. Spans of a run that are still open get stand-ins.
    pub fn handle_trace_end(&mut self, trace_id: TraceId) {
        let Some(mut trace) = self.remove(trace_id) else {
            return;
        };
        if trace.is_run && self.config.mode != Mode::Off {
            let agent_is_open = trace
                .open
                .iter()
                .any(|span| span.role == Some(SpanRole::Agent));
            let is_cut_off = agent_is_open || !(trace.has_head || trace.open.is_empty());
            self.add_stand_ins(&mut trace, Termination::Incomplete);
            self.decide(&mut trace);
            // If it wakes up, the rest is no new run.
            if is_cut_off {
                self.cut_off.insert(trace_id, true, 0);
            }
            self.spares.add_tally(trace.tally.take());
        } else {
            self.release(&mut trace);
            self.remember_passed(&mut trace);
            self.feed.note_settled(trace_id, &trace.lot);
            self.released.insert(trace_id, (), 0);
        }
    }

    /// Passes on the held spans of a trace that is not being judged, if the head sampler chose it.
    pub(super) fn release(&mut self, trace: &mut Trace) {
        if trace.lot.spans == 0 {
            return;
        }
        let unscrubbed = trace
            .extras
            .as_mut()
            .map(|extras| std::mem::take(&mut extras.unscrubbed))
            .unwrap_or_default();
        if !unscrubbed.is_empty() {
            // The journal counts in bytes, so it gets the records before their length changes.
            if self.feed.takes_all {
                self.feed.put_spans(trace);
            }
            trace.lot.records = records::rewrite(&trace.lot.records, true, |span, out| {
                let span_id = SpanView::parse(span.bytes).map(|span| span.span_id);
                let original = unscrubbed.iter().find(|(id, _)| Ok(*id) == span_id);
                SpanRecord {
                    bytes: original.map_or(span.bytes, |(_, bytes)| bytes),
                    ..span
                }
                .put(out, &[]);
            });
            if self.feed.takes_all {
                trace.lot.journaled = trace.lot.records.len();
            }
        }
        if trace.sampled {
            if trace.has_unsampled && !trace.is_run && self.config.source == Source::Processor {
                self.drop_unsampled(&mut trace.lot);
            }
            let class = if trace.is_run {
                Class::Kept
            } else {
                Class::PassThrough
            };
            self.send(
                trace,
                Label::new(
                    class,
                    Weighting::Unchanged,
                    self.config.content_for_all_kept,
                ),
                true,
            );
        } else {
            self.counters.spans_dropped += u64::from(trace.lot.spans);
            self.feed.note_settled(trace.id, &trace.lot);
            trace.lot = Lot {
                number: self.next_serial(),
                ..Lot::default()
            };
        }
        trace.released = true;
        // Only a run's tally is ever summarised, and these spans are no longer part of one.
        let is_endless = |tally: &Tally| tally.len() >= super::timers::FOLD_AT;
        if !trace.is_run || trace.tally.as_deref().is_some_and(is_endless) {
            self.remember_passed(trace);
            trace.tally = None;
        }
        trace.extras.iter_mut().for_each(|extras| extras.sent = 0);
    }

    /// Some head samplers turn down single spans of a trace that they keep.
    #[cold]
    fn drop_unsampled(&mut self, lot: &mut Lot) {
        lot.records = records::rewrite(&lot.records, true, |span, out| {
            if SpanView::parse(span.bytes).is_ok_and(|view| view.flags & FLAG_SAMPLED == 0) {
                lot.spans -= 1;
                self.counters.spans_dropped += 1;
            } else {
                span.put(out, &[]);
            }
        });
    }

    /// Makes a parcel of the trace's lot. A trace that `goes_on` starts another.
    pub(super) fn send(&mut self, trace: &mut Trace, mut label: Label, goes_on: bool) {
        if trace.lot.spans == 0 {
            return;
        }
        (label.spans, label.lost) = (trace.lot.spans.into(), trace.lost.into());
        label.quotes_a_tool = trace.lot.quotes_a_tool;
        let lot = self
            .feed
            .note_kept(trace, &label)
            .then_some(trace.lot.number);
        let next = Lot {
            number: self.next_serial(),
            ..Lot::default()
        };
        let Lot {
            records,
            spilled_entries,
            has_content,
            ..
        } = std::mem::replace(&mut trace.lot, next);
        let records = self.spares.trimmed(records);
        let origins = if goes_on {
            trace.origins.clone()
        } else {
            std::mem::take(&mut trace.origins)
        };
        let parcel = Parcel {
            trace_id: trace.id,
            label,
            lot,
            spilled_entries,
            origins,
            records,
            has_content,
        };
        self.outgoing.push(parcel, self.now);
        if goes_on && trace.is_run {
            trace.extras().sent = trace.tally.as_ref().map_or(0, |tally| tally.len());
            trace.open.set_journaled(false);
            // At once, or a crash before the next round would leave no sign that the run was open.
            self.feed.note_open_spans(trace, &self.config.mapping);
            self.note_streaming(trace);
        }
    }

    /// Parcels that were handed out need no more care: they were exported, refused or stored.
    pub fn handle_settled(&mut self, parcels: &[Arc<Parcel>]) {
        for parcel in self.outgoing.settle(parcels) {
            self.feed.note_parcel_settled(&parcel);
        }
    }

    /// From now on the run's spans leave as they come.
    pub(super) fn start_streaming(&mut self, trace: &mut Trace, verdict: Verdict) {
        let passage = self.passage(
            trace,
            &verdict,
            trace.randomness.incoming.unwrap_or(Threshold::ALWAYS),
        );
        self.revive_if_dropped(trace, &verdict);
        // The rules give their reasons again at the end, with the final figures.
        verdict
            .reasons
            .into_iter()
            .for_each(|reason| trace.add_reason(reason));
        trace.extras().streaming = Some(passage);
    }

    /// The terms on which a run leaves, if it does.
    fn passage(&self, trace: &Trace, verdict: &Verdict, threshold: Threshold) -> Passage {
        let earlier = trace.earlier();
        let kept_earlier = earlier.and_then(|fate| fate.kept);
        let weighting = match (earlier, kept_earlier) {
            _ if self.config.mode == Mode::DryRun => Weighting::Unchanged,
            (_, Some(passage)) => passage.weighting,
            (Some(_), None) => Weighting::Zero,
            (None, None) => Weighting::By(threshold),
        };
        let urgent = verdict.is_urgent()
            || kept_earlier.is_some_and(|passage| passage.class == Class::Urgent);
        let with_content = self.config.content_for_all_kept
            || verdict.has_cause()
            || kept_earlier.is_some_and(|passage| passage.with_content);
        Passage {
            class: if urgent { Class::Urgent } else { Class::Kept },
            weighting,
            with_content,
        }
    }

    fn revive_if_dropped(&mut self, trace: &Trace, verdict: &Verdict) {
        if trace.streaming().is_none() && trace.earlier().is_some_and(|fate| fate.kept.is_none()) {
            self.ask_for_revival(Revival {
                trace_id: trace.id,
                reasons: verdict.reasons.clone(),
            });
        }
    }

    pub(super) fn decide(&mut self, trace: &mut Trace) {
        let earlier = trace.earlier();
        let whole = self.config.source == Source::Processor || self.top_may_have_left(trace);
        let run = trace.tally(self.config.source).summary(if whole {
            Ending::Seen
        } else {
            Ending::Inferred
        });
        let was_cut_off = earlier.is_some() && self.cut_off.get(&trace.id) == Some(&true);
        let stragglers = was_cut_off
            || earlier.is_some() && !(trace.has_head && trace.tally(self.config.source).is_run());
        let mut found = trace
            .extras
            .as_mut()
            .map(|extras| std::mem::take(&mut extras.reasons))
            .unwrap_or_default();
        // A service that was called looks like the whole run until its caller reports.
        if run.request_failed && run.termination == Termination::Completed {
            found.retain(|reason| reason.cause != Cause::Failed);
        }
        if trace.failed_late(&run, stragglers) {
            found.push(Reason::new(
                Cause::LateError,
                "a span failed after the run's end",
            ));
        }
        let (mut verdict, threshold) = match earlier {
            None => self.policy.judge(&run, found, trace.randomness),
            Some(_) => (self.policy.causes(&run, found), Threshold::ALWAYS),
        };
        let kept_earlier = earlier.is_some_and(|fate| fate.kept.is_some());
        let leaves = verdict.is_kept() || kept_earlier || self.config.mode == Mode::DryRun;
        let mut passage = self.passage(trace, &verdict, threshold);
        if let Some(streaming) = trace.streaming() {
            passage.weighting = streaming.weighting;
        }
        let span_id = earlier.map_or(run.span_id, |fate| fate.span_id);
        if was_cut_off
            && (trace.root_ended || trace.tally(self.config.source).has_since(span_id, 0))
        {
            self.cut_off.insert(trace.id, false, 0);
        }
        if self.config.source != Source::Processor {
            self.remember_received(trace);
            if !stragglers && run.termination == Termination::Incomplete {
                self.cut_off.insert(trace.id, true, 0);
            }
        }
        if leaves {
            self.revive_if_dropped(trace, &verdict);
            let mut label = passage.label();
            if !stragglers || verdict.is_kept() || trace.lost > 0 {
                label.stamp = Some(self.stamp(trace, &run, &verdict, stragglers, span_id));
            }
            self.send(trace, label, false);
            self.feed.note_settled(trace.id, &trace.lot);
        } else {
            self.drop_run(trace, &run, stragglers);
        }
        self.fates.insert(
            trace.id,
            Fate {
                span_id,
                kept: leaves.then_some(passage),
            },
            0,
        );
        if earlier.is_some() {
            verdict.weight = 0.0;
        }
        if !stragglers {
            self.counters.runs_seen += 1;
            match verdict.reasons.first() {
                Some(reason) => *self.counters.runs_kept.entry(reason.cause).or_default() += 1,
                None if kept_earlier => {
                    *self.counters.runs_kept.entry(Cause::SameTrace).or_default() += 1
                }
                None => self.counters.runs_dropped += 1,
            }
        }
        if kept_earlier && !verdict.is_kept() {
            verdict.add(Reason::new(
                Cause::SameTrace,
                "an earlier part of this trace was kept",
            ));
        }
        self.finished.push_back(Finished {
            summary: run,
            verdict,
            stragglers,
        });
    }

    /// The verdict and totals, and the span that they go on. That is a new one if the run's own has left.
    fn stamp(
        &mut self,
        trace: &mut Trace,
        run: &RunSummary,
        verdict: &Verdict,
        stragglers: bool,
        parent_id: SpanId,
    ) -> (SpanId, Vec<u8>) {
        let (sent, partial) = trace
            .extras
            .as_ref()
            .map_or((0, false), |extras| (extras.sent, extras.partial));
        let mut fields = Vec::with_capacity(640);
        stamps::verdict(&mut fields, verdict, self.config.mode);
        if !stragglers && !partial {
            stamps::totals(&mut fields, run);
        }
        let is_here = !stragglers && trace.tally(self.config.source).has_since(run.span_id, sent);
        let span_id = if is_here {
            run.span_id
        } else {
            self.add_verdict_span(trace, parent_id, run.end, &[])
        };
        (span_id, fields)
    }

    fn drop_run(&mut self, trace: &mut Trace, run: &RunSummary, stragglers: bool) {
        self.counters.spans_dropped += u64::from(trace.lot.spans);
        if self.feed.is_on() {
            let mut label = Label::new(Class::Urgent, Weighting::Zero, true);
            (label.spans, label.lost) = (trace.lot.spans.into(), trace.lost.into());
            label.quotes_a_tool = trace.lot.quotes_a_tool;
            // Totals are worked out again if the run is ever brought back.
            label.stamp = (!stragglers).then(|| (run.span_id, Vec::new()));
            self.counters.runs_not_held += u64::from(!self.feed.note_dropped(trace, &label));
        }
        self.spares
            .add_buffer(std::mem::take(&mut trace.lot.records));
    }
}

impl Trace {
    /// Whether something failed when nothing was left that could recover from it.
    fn failed_late(&self, run: &RunSummary, stragglers: bool) -> bool {
        let Some(failure) = self.extras.as_ref().and_then(|extras| extras.last_failure) else {
            return false;
        };
        let looks_healthy = run.termination == Termination::Completed && !run.request_failed;
        stragglers || looks_healthy && self.has_head && failure > self.last_good_end
    }
}
