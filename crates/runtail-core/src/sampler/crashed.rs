//! Runs that a dead process left open.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use opentelemetry::TraceId;
use runtail_mapping::Termination;

use super::revival::add_records;
use super::{Sampler, Source, stamps};
use crate::otlp::SpanView;
use crate::parcel::Parcel;
use crate::parcel::records::{self, Origins, Record};
use crate::policy::{Cause, Reason};
use crate::summary::{Reader, SpanHead, Tally};

impl Sampler {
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
        let head = SpanHead::of_recovered_trace(trace_id);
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
