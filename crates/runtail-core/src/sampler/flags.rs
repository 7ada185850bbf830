//! Requests to keep a run, while it is open or afterwards.

use std::sync::Arc;

use opentelemetry::{SpanId, TraceId};
use serde::{Deserialize, Serialize};

use super::{Revival, Sampler, stamps};
use crate::keys;
use crate::otlp::SpanWriter;
use crate::parcel::records::SpanRecord;
use crate::parcel::{Class, Label, Parcel, Weighting};
use crate::policy::{Cause, Reason, Verdict};
use crate::settings::Mode;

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

impl Sampler {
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
}
