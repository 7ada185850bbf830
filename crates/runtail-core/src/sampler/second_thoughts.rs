//! Flags, runs that are brought back after their drop, and runs that a dead process left open.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use opentelemetry::{SpanId, TraceId};
use runtail_mapping::{SpanSource, Termination};
use serde::{Deserialize, Serialize};

use super::trace::{Fate, Passage};
use super::{Sampler, Source, stamps};
use crate::keys;
use crate::otlp::{FLAG_SAMPLED, SpanView, SpanWriter};
use crate::parcel::records::{self, Origins, Record, SpanRecord};
use crate::parcel::{Class, Label, Parcel, Weighting};
use crate::policy::{Cause, Reason, Verdict};
use crate::settings::Mode;
use crate::summary::{Ending, Reader, SpanHead, Tally};

/// A request to keep a run.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Flag {
    /// Why, in a few fixed words, such as `thumbs down`.
    pub reason: String,
    /// A rating, on a scale of the caller's choosing.
    pub score: Option<f64>,
    /// Free text.
    pub comment: Option<String>,
}

impl Flag {
    /// A flag with only a reason.
    pub fn new(reason: impl Into<String>) -> Self {
        Self {
            reason: reason.into(),
            score: None,
            comment: None,
        }
    }

    /// Adds a rating.
    #[must_use]
    pub fn with_score(mut self, score: f64) -> Self {
        self.score = Some(score);
        self
    }

    /// Adds free text. It is exported, redacted unless all content is `full`.
    #[must_use]
    pub fn with_comment(mut self, comment: impl Into<String>) -> Self {
        self.comment = Some(comment.into());
        self
    }

    fn fields(&self) -> Vec<u8> {
        let mut fields = Vec::new();
        let mut span = SpanWriter(&mut fields);
        span.text(runtail_mapping::keys::FLAG, &self.reason);
        if let Some(score) = self.score {
            span.value(keys::FLAG_SCORE, score);
        }
        if let Some(comment) = &self.comment {
            span.text(keys::FLAG_COMMENT, comment);
        }
        fields
    }

    /// The reason that the flag gives a run.
    pub fn to_reason(&self) -> Reason {
        Reason::new(Cause::Flagged, &self.reason)
    }
}

/// The comment is left out, since it is often a customer's own words.
impl std::fmt::Debug for Flag {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Flag")
            .field("reason", &self.reason)
            .field("score", &self.score)
            .finish_non_exhaustive()
    }
}

impl From<&str> for Flag {
    fn from(reason: &str) -> Self {
        Self::new(reason)
    }
}

impl From<String> for Flag {
    fn from(reason: String) -> Self {
        Self::new(reason)
    }
}

/// What a flag found. In every case the flag's own span is exported.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Flagged {
    /// The run is still going, and will be kept.
    Open,
    /// The run had been kept anyway.
    AlreadyKept,
    /// The run had been dropped, and is now on its way out.
    BroughtBack,
    /// The run is not here: it ran elsewhere, or was dropped and is no longer held.
    Unknown,
}

/// A dropped run that is wanted after all.
#[derive(Clone, Debug)]
pub struct Revival {
    /// Its trace.
    pub trace_id: TraceId,
    /// Why it is wanted.
    pub reasons: Vec<Reason>,
}

/// So many revivals may wait. More than that means that nobody is serving them.
const MAX_REVIVALS: usize = 10_000;

impl Sampler {
    pub(super) fn ask_for_revival(&mut self, revival: Revival) {
        if self.feed.is_on() && self.revivals.len() < MAX_REVIVALS {
            self.revivals.push_back(revival);
        }
    }

    /// Keeps an open run. Says whether there is one.
    pub fn handle_keep(&mut self, trace_id: TraceId, reason: Reason) -> bool {
        let found = self.update(trace_id, |sampler, trace| {
            let urgent = reason.cause == Cause::Flagged;
            trace.is_run = true;
            trace.add_reason(reason);
            if let Some(passage) = trace.extras().streaming.as_mut().filter(|_| urgent) {
                passage.class = Class::Urgent;
            }
            sampler.look_at(trace, true);
        });
        found.is_some()
    }

    /// Flags a run that is open or known to be kept. For any other it does nothing and gives nothing:
    /// look in the journal, and then call [`handle_late_flag`](Self::handle_late_flag).
    pub fn handle_flag(&mut self, trace_id: TraceId, flag: &Flag) -> Option<Flagged> {
        if let Some(trace) = self.traces.get(&trace_id) {
            let oldest = trace
                .open
                .iter()
                .min_by_key(|span| span.start)
                .map(|span| span.id)
                .or_else(|| trace.tally.as_ref()?.top_span());
            let earlier = trace.earlier().map(|fate| fate.span_id);
            let (parent_id, now) = (earlier.or(oldest).unwrap_or(SpanId::INVALID), self.now);
            // Feedback can continue the trace of a run that only the journal knows.
            if !trace.is_run {
                let reasons = vec![flag.to_reason()];
                self.ask_for_revival(Revival { trace_id, reasons });
            }
            self.update(trace_id, |sampler, trace| {
                sampler.add_verdict_span(trace, parent_id, now, &flag.fields())
            });
            self.handle_keep(trace_id, flag.to_reason());
            return Some(Flagged::Open);
        }
        self.fates.get(&trace_id)?.kept?;
        self.handle_late_flag(trace_id, flag, None);
        Some(Flagged::AlreadyKept)
    }

    /// Exports the span that carries a flag for a run that is not open here. `label` is the one that
    /// the journal has for the run, if it has one.
    pub fn handle_late_flag(&mut self, trace_id: TraceId, flag: &Flag, label: Option<&Label>) {
        let fate = self.fates.get(&trace_id);
        let parent_id = fate
            .map(|fate| fate.span_id)
            .or(label.and_then(|label| Some(label.stamp.as_ref()?.0)));
        let weighting = fate
            .and_then(|fate| Some(fate.kept?.weighting))
            .or(label.map(|label| label.weighting));
        let mut fields = flag.fields();
        stamps::verdict(
            &mut fields,
            &Verdict {
                reasons: vec![flag.to_reason()],
                weight: 0.0,
            },
            Mode::On,
        );
        let (_, span) = stamps::verdict_span(
            trace_id,
            parent_id.unwrap_or(SpanId::INVALID),
            self.now,
            &fields,
        );
        let mut records = Vec::new();
        SpanRecord {
            origin: 0,
            vital: true,
            bytes: &span,
        }
        .put(&mut records, &[]);
        let label = Label::new(Class::Urgent, weighting.unwrap_or(Weighting::Zero), true);
        let parcel = Parcel {
            origins: vec![Arc::clone(&self.own_origin)],
            ..Parcel::from_records(trace_id, label, records)
        };
        self.counters.spans_made += 1;
        self.outgoing.push(parcel, self.now);
        self.enforce_memory_limit();
    }

    /// Queues a parcel that was read back from the journal.
    pub fn handle_parcel(&mut self, parcel: Parcel) {
        self.outgoing.push(parcel, self.now);
    }

    /// A dropped run was brought back, so its later spans are to follow it.
    pub fn handle_revived(&mut self, trace_id: TraceId, label: &Label) {
        let passage = Passage {
            class: Class::Urgent,
            weighting: Weighting::Zero,
            with_content: true,
        };
        let span_id = label
            .stamp
            .as_ref()
            .map_or(SpanId::INVALID, |(span_id, _)| *span_id);
        self.fates.insert(
            trace_id,
            Fate {
                span_id,
                kept: Some(passage),
            },
            0,
        );
        self.counters.runs_revived += 1;
    }

    /// Judges a run that a dead process left open, from its records and the payloads of its `Open`
    /// entries in order, and gives what is to be exported.
    pub fn handle_crashed(
        &mut self,
        reader: &Reader,
        trace_id: TraceId,
        finished: Vec<u8>,
        sketches: &[Vec<u8>],
    ) -> Option<Parcel> {
        let mut tally = Tally::of_unique_spans(trace_id);
        let mut ended = HashSet::default();
        let (mut last_sign_of_life, mut trace_state) = (0, String::new());
        add_records(&mut tally, reader, &finished, |span| {
            ended.insert(span.span_id);
            last_sign_of_life = span.end.max(last_sign_of_life);
            span.trace_state().clone_into(&mut trace_state);
        });
        let mut open = HashMap::default();
        let mut origins = Origins::default();
        for (record, _) in sketches
            .iter()
            .flat_map(|payload| records::read(payload.get(1..).unwrap_or_default()))
        {
            match record {
                Record::Origin(index, origin) => origins.define(index, origin),
                Record::Span(sketch) => {
                    let Some(span) = SpanView::parse(sketch.bytes)
                        .ok()
                        .filter(|span| !ended.contains(&span.span_id))
                    else {
                        continue;
                    };
                    last_sign_of_life = span.start.max(last_sign_of_life);
                    open.insert(
                        span.span_id,
                        (
                            origins.get(sketch.origin),
                            span.start,
                            sketch.bytes.to_vec(),
                        ),
                    );
                }
                Record::Message(_) | Record::Conversation(_) => {}
            }
        }
        if ended.is_empty() && open.is_empty() {
            return None;
        }
        let head = SpanHead {
            trace_id,
            span_id: SpanId::INVALID,
            parent_id: SpanId::INVALID,
            start: 0,
            end: 0,
            flags: FLAG_SAMPLED,
            serves: false,
        };
        let mut trace = self.begin(&head, &trace_state);
        (trace.extras, trace.is_run) = (None, false);
        trace.extras().partial = sketches.iter().any(|payload| payload.first() == Some(&1));
        (
            trace.tally,
            trace.lot.spans,
            trace.lot.records,
            trace.lot.has_content,
        ) = (Some(Box::new(tally)), ended.len() as u32, finished, true);
        self.counters.spans_seen += ended.len() as u64;
        // The stand-ins number their origins afresh.
        for (origin, ..) in open.values() {
            trace.origin_number(origin);
        }
        records::put_origins(&mut trace.lot.records, &trace.origins);
        for (origin, start, mut span) in open.into_values() {
            stamps::end_sketch(&mut span, start, last_sign_of_life, Termination::Crashed);
            let origin = trace.origin_number(&origin);
            self.add_stand_in(&mut trace, origin, &span, Termination::Crashed, true);
        }
        if self.config.source != Source::Processor || trace.origins.is_empty() {
            trace.add_reason(Reason::new(
                Cause::Incomplete,
                "it was undecided when its process died",
            ));
        }
        // The caller stores the parcel, so neither the queue nor the journal is to hear of it.
        let queue = std::mem::take(&mut self.outgoing);
        self.decide(&mut trace);
        std::mem::replace(&mut self.outgoing, queue)
            .take_next()
            .map(Arc::unwrap_or_clone)
    }
}

impl Revival {
    /// Gives a dropped lot that was read back its reasons and totals.
    pub fn stamp(&self, reader: &Reader, parcel: &mut Parcel) {
        let Some((_, fields)) = &mut parcel.label.stamp else {
            return;
        };
        let mut tally = Tally::of_unique_spans(self.trace_id);
        add_records(&mut tally, reader, &parcel.records, |_| {});
        stamps::verdict(
            fields,
            &Verdict {
                reasons: self.reasons.clone(),
                weight: 0.0,
            },
            Mode::On,
        );
        stamps::totals(fields, &tally.summary(Ending::Seen));
    }
}

fn add_records(
    tally: &mut Tally,
    reader: &Reader,
    stored: &[u8],
    mut each: impl FnMut(&SpanView<'_>),
) {
    records::for_each_span(stored, |origin, span| {
        if let Ok(span) = SpanView::parse(span) {
            let facts = reader.mapping.read(&span);
            tally.add(&reader.read(&span, origin, &facts), span.name());
            each(&span);
        }
    });
}
