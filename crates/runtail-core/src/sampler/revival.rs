//! Runs that are brought back after their drop.

use opentelemetry::{SpanId, TraceId};
use runtail_mapping::SpanSource;

use super::trace::{Fate, Passage};
use super::{Sampler, stamps};
use crate::otlp::SpanView;
use crate::parcel::{Class, Label, Parcel, Weighting, records};
use crate::policy::{Reason, Verdict};
use crate::settings::Mode;
use crate::summary::{Ending, Reader, Tally};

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

/// Adds the spans among `stored` to a tally, and shows each to `each`.
pub(super) fn add_records(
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
