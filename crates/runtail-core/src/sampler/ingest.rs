//! Spans starting and ending.

use std::sync::Arc;

use opentelemetry::{SpanId, TraceId};
use runtail_mapping::{DecisionKind, Mapping, Message, SpanRole};

use super::open_spans::{OpenFields, OpenSpan, OpenSpans};
use super::trace::{Extras, Lot, Trace};
use super::{Sampler, Source};
use crate::content::{without_error_text, without_quotes};
use crate::intake::Arrival;
use crate::otlp::{FLAG_SAMPLED, Origin, SpanView, SpanWriter};
use crate::parcel::records::{self, SpanRecord};
use crate::policy::{Cause, Randomness, Reason};
use crate::settings::Mode;
use crate::summary::{SpanHead, Tally};

/// A span that has started.
pub struct Started<'a> {
    /// Its place. The end is not looked at.
    pub head: SpanHead,
    /// Its W3C `tracestate`.
    pub trace_state: &'a str,
    /// The origin that its stand-in would have.
    pub origin: &'a Arc<Origin>,
    /// What it is.
    pub opening: Opening<'a>,
}

/// What is known about a span at its start.
#[derive(Clone, Copy)]
pub enum Opening<'a> {
    /// Nothing, since looking would cost too much.
    Unknown,
    /// It is from the recording API, and this is its agent, model or tool.
    Recorded(SpanRole, &'a str),
    /// The span as it is so far.
    Seen(&'a Arrival<'a>),
}

/// So many of a trace's spans are kept as they came, in case it has no agent.
const MAX_UNSCRUBBED: usize = 256;

impl Sampler {
    /// A span has started.
    pub fn handle_start(&mut self, span: &Started<'_>) {
        let head = &span.head;
        let (role, subject, so_far) = match span.opening {
            Opening::Unknown => (None, "", None),
            Opening::Recorded(role, subject) => (Some(role), subject, None),
            Opening::Seen(arrival) => {
                let facts = arrival.facts();
                let agent = facts
                    .agent
                    .as_deref()
                    .filter(|_| facts.role == SpanRole::Agent);
                (
                    Some(facts.role),
                    agent.unwrap_or_default(),
                    Some(arrival.bytes.to_vec()),
                )
            }
        };
        self.touch(head, span.trace_state, role, |_, trace| {
            let origin = trace.origin_number(span.origin).try_into().unwrap_or(0);
            trace.open.insert(OpenSpan {
                id: head.span_id,
                parent_id: head.parent_id,
                start: head.start,
                flags: head.flags as u16,
                origin,
                role,
                journaled: false,
                subject: subject.into(),
                fields: so_far.map(|so_far| {
                    Box::new(OpenFields {
                        so_far,
                        events: Vec::new(),
                    })
                }),
            });
        });
        self.enforce_memory_limit();
    }

    /// Notes encoded fields that an open span has gained, for its stand-in.
    pub fn handle_fields(&mut self, trace_id: TraceId, span_id: SpanId, fields: &[u8]) {
        self.amend(trace_id, span_id, |_, open| {
            open.so_far.extend_from_slice(fields)
        });
    }

    /// Adds an encoded decision event to an open span. Says whether there is such a span.
    pub fn handle_decision(
        &mut self,
        trace_id: TraceId,
        span_id: SpanId,
        kind: DecisionKind,
        event: &[u8],
    ) -> bool {
        let source = self.config.source;
        self.amend(trace_id, span_id, |trace, open| {
            open.events.extend_from_slice(event);
            trace.tally(source).add_decision(span_id, kind);
        })
    }

    fn amend(
        &mut self,
        trace_id: TraceId,
        span_id: SpanId,
        change: impl FnOnce(&mut Trace, &mut OpenFields),
    ) -> bool {
        let amended = self.update(trace_id, |sampler, trace| {
            let mut span = trace.open.remove(span_id)?;
            change(trace, span.fields.get_or_insert_default());
            span.journaled = false;
            trace.open.insert(span);
            trace.last_seen = sampler.now;
            sampler.feed.note_change(trace, 0);
            Some(())
        });
        amended.flatten().is_some()
    }

    /// A span has ended.
    ///
    /// Nothing is done if the span has new messages that are not yet under the content rule. They are
    /// given back for [`Intake::clean_messages`](crate::intake::Intake::clean_messages), which is slow
    /// and needs no lock; then call this again.
    pub fn handle_end(&mut self, span: &Arrival<'_>) -> Result<(), Vec<Message>> {
        let head = &span.reading.head;
        if self.config.source != Source::Processor && self.came_before(head) {
            self.counters.spans_duplicate += 1;
            return Ok(());
        }
        if let Some(conversation) = span
            .conversation
            .as_ref()
            .filter(|_| span.exportable.is_some())
        {
            let is_raw = |message: &&Message| span.exportable(message).is_none();
            let wanted: Vec<Message> = match self
                .traces
                .get(&head.trace_id)
                .and_then(|trace| trace.lot.messages.as_ref())
            {
                Some(table) => table
                    .missing(conversation)
                    .filter(is_raw)
                    .cloned()
                    .collect(),
                None => conversation.messages().filter(is_raw).cloned().collect(),
            };
            if !wanted.is_empty() {
                return Err(wanted);
            }
        }
        let mut appended = std::mem::take(&mut self.scratch);
        let (source, removes_tool_errors) = (self.config.source, self.config.removes_tool_errors);
        let facts = span.facts();
        if facts.failed
            && facts.role == SpanRole::Tool
            && removes_tool_errors
            && source != Source::Processor
        {
            self.update(head.trace_id, |sampler, trace| {
                trace.remove_quotes_of(head, &sampler.config.mapping);
            });
        }
        let (added, over, pressing, late) = self.touch(
            head,
            span.trace_state,
            Some(span.facts().role),
            |now, trace| {
                appended.clear();
                let added = trace.add(span, now, source, removes_tool_errors, &mut appended);
                let over = source == Source::Processor && trace.open.is_empty();
                (
                    added,
                    over,
                    trace.is_pressing(span, source),
                    trace.earlier().is_some(),
                )
            },
        );
        self.scratch = appended;
        self.counters.spans_seen += u64::from(added);
        self.counters.spans_duplicate += u64::from(!added);
        self.counters.spans_late += u64::from(added && late);
        if added && self.thresholds.is_some() {
            self.watch(&span.reading);
        }
        if over {
            self.handle_trace_end(head.trace_id);
        } else if pressing {
            self.update(head.trace_id, |sampler, trace| sampler.look_at(trace, true));
        }
        self.enforce_memory_limit();
        Ok(())
    }

    /// Runs `change` on the span's trace, which is begun if need be.
    #[inline]
    pub(super) fn touch<T>(
        &mut self,
        head: &SpanHead,
        trace_state: &str,
        role: Option<SpanRole>,
        change: impl FnOnce(u64, &mut Trace) -> T,
    ) -> T {
        let trace = match self.traces.get_mut(&head.trace_id) {
            Some(trace) => trace,
            None => {
                let trace = self.begin(head, trace_state);
                self.traces.entry(head.trace_id).or_insert(trace)
            }
        };
        if !trace.is_run && role.is_some_and(SpanRole::makes_run) {
            trace.is_run = true;
            self.counters.runs_split += u64::from(trace.released);
            trace
                .extras
                .iter_mut()
                .for_each(|extras| extras.unscrubbed = Vec::new());
            self.spares.equip(trace);
        }
        if trace.lot.records.capacity() == 0 && trace.is_run {
            trace.lot.records = self.custody.lend_buffer().unwrap_or_default();
        }
        trace.sampled |= head.flags & FLAG_SAMPLED != 0;
        trace.has_unsampled |= head.flags & FLAG_SAMPLED == 0;
        trace.last_seen = self.now;
        let len_before = trace.lot.records.len();
        let result = change(self.now, trace);
        self.feed
            .note_change(trace, trace.lot.records.len() - len_before);
        let bytes = trace.footprint();
        self.held_bytes =
            self.held_bytes + bytes - std::mem::replace(&mut trace.counted_bytes, bytes);
        result
    }

    pub(super) fn begin(&mut self, head: &SpanHead, trace_state: &str) -> Box<Trace> {
        let received = self.config.source != Source::Processor;
        // A span with no parent that starts here starts a new trace.
        let may_be_known = received || head.parent_id != SpanId::INVALID || head.end != 0;
        let earlier = may_be_known
            .then(|| self.fates.get(&head.trace_id).copied())
            .flatten();
        let mut randomness = Randomness::new(head.trace_id, trace_state);
        if self.sees_unsampled_runs {
            randomness.incoming = None;
        }
        let serial = self.next_serial();
        self.schedule_visit(head.trace_id, serial);
        let mut trace = Box::new(Trace {
            id: head.trace_id,
            serial,
            open: OpenSpans::default(),
            lot: Lot {
                number: serial,
                ..Lot::default()
            },
            origins: Vec::new(),
            tally: None,
            extras: earlier.map(|fate| {
                Box::new(Extras {
                    earlier: Some(fate),
                    ..Extras::default()
                })
            }),
            randomness,
            first_seen: self.now,
            last_seen: self.now,
            checked: (self.now, 0),
            counted_bytes: 0,
            lost: 0,
            last_good_end: 0,
            is_run: earlier.is_some(),
            // Whoever exported a span had sampled it, even if it does not say so.
            sampled: received,
            has_unsampled: false,
            root_ended: false,
            // What its first part held is no longer known.
            tool_failed: earlier.is_some() && self.config.mode != Mode::Off,
            has_head: false,
            released: may_be_known && self.released.get(&head.trace_id).is_some(),
            awaits_journal: false,
        });
        if received && earlier.is_none() {
            self.recall_failed_request(&mut trace);
        }
        trace
    }
}

impl Trace {
    pub(super) fn tally(&mut self, source: Source) -> &mut Tally {
        let new = if source == Source::Processor {
            Tally::of_unique_spans
        } else {
            Tally::new
        };
        self.tally.get_or_insert_with(|| Box::new(new(self.id)))
    }

    /// Takes a finished span into the lot, unless it is there already.
    #[inline]
    pub(super) fn add(
        &mut self,
        span: &Arrival<'_>,
        now: u64,
        source: Source,
        removes_tool_errors: bool,
        appended: &mut Vec<u8>,
    ) -> bool {
        let (head, facts) = (&span.reading.head, span.facts());
        let Some(repeats) = self.tally(source).add(&span.reading, span.name) else {
            return false;
        };
        if let Some(fields) = self.open.remove(head.span_id).and_then(|open| open.fields) {
            appended.extend_from_slice(&fields.events);
        }
        repeats.write(facts, &mut SpanWriter(appended));
        span.stamp(&mut SpanWriter(appended));

        // Once a tool has failed, any span above it may be quoting its arguments.
        let may_quote_tool = span.has_error_text
            && self.tool_failed
            && removes_tool_errors
            && facts.role != SpanRole::Model;
        let wordless = may_quote_tool
            .then(|| without_error_text(&SpanView::parse(&span.bytes).ok()?))
            .flatten();
        if span.has_error_text
            && !self.tool_failed
            && source != Source::Processor
            && facts.role != SpanRole::Model
        {
            let until = &mut self.extras().error_text_until;
            *until = Some(head.end).max(*until);
        }
        let is_head = facts.role == SpanRole::Agent || head.is_entry();
        self.tool_failed |= facts.failed && facts.role == SpanRole::Tool;
        if facts.failed {
            let last_failure = &mut self.extras().last_failure;
            *last_failure = Some(head.end).max(*last_failure);
        } else if is_head {
            self.last_good_end = self.last_good_end.max(head.end);
        }
        self.has_head |= is_head;
        self.root_ended |= head.is_entry();
        // The span may leave with an ordinary trace before the agent shows up.
        if let Some(why) = facts.flag.as_deref().filter(|_| !self.is_run) {
            self.add_reason(Reason::flagged(why));
        }
        if let Some(attribute) = &span.matched {
            self.add_reason(Reason::new(Cause::Attribute, attribute));
        }
        if let Some(original) = span.unscrubbed.as_ref().filter(|_| !self.is_run)
            && self.extras().unscrubbed.len() < MAX_UNSCRUBBED
        {
            self.extras()
                .unscrubbed
                .push((head.span_id, original.to_vec()));
        }

        let origin = self.origin_number(span.origin);
        let lot = &mut self.lot;
        if let Some(conversation) = &span.conversation {
            let table = lot.messages.get_or_insert_default();
            table.put(&mut lot.records, conversation, |message| {
                span.exportable(message).unwrap_or(message)
            });
        }
        lot.has_content |= span.has_content;
        let bytes = wordless.as_deref().unwrap_or(&span.bytes);
        lot.push(
            SpanRecord {
                origin,
                vital: is_head || facts.failed,
                bytes,
            },
            appended,
            now,
        );
        true
    }

    /// A span from elsewhere can come before the failed tool whose error it repeats.
    fn remove_quotes_of(&mut self, tool: &SpanHead, mapping: &Mapping) {
        /// JavaScript starts spans on whole milliseconds, so a parent can seem to end before its child.
        const CLOCK_SLACK: u64 = 2_000_000;
        let may_quote = |until: &mut u64| until.saturating_add(CLOCK_SLACK) >= tool.start;
        let extras = self.extras.as_mut();
        if extras
            .and_then(|extras| extras.error_text_until.take_if(may_quote))
            .is_none()
        {
            return;
        }
        let wordless = |records: &[u8]| {
            records::rewrite(records, true, |span, out| {
                let changed = without_quotes(mapping, span.bytes);
                let bytes = changed.as_deref().unwrap_or(span.bytes);
                SpanRecord { bytes, ..span }.put(out, &[]);
            })
        };
        let (journaled, new) = self.lot.records.split_at(self.lot.journaled);
        let (journaled, new) = (wordless(journaled), wordless(new));
        self.lot.quotes_a_tool = true;
        self.lot.journaled = journaled.len();
        self.lot.records = [journaled, new].concat();
    }

    pub(super) fn add_reason(&mut self, reason: Reason) {
        let reasons = &mut self.extras().reasons;
        if reasons.iter().all(|known| known.cause != reason.cause) {
            reasons.push(reason);
        }
    }

    /// Whether the trace should be looked at now, and not at its next visit.
    #[inline]
    fn is_pressing(&self, span: &Arrival<'_>, source: Source) -> bool {
        let ordinary_root_ended =
            !self.is_run && source == Source::Processor && span.reading.head.is_local_root();
        let lot_is_big = self.lot.records.len() >= super::timers::BIG_LOT
            && (!self.is_run || self.streaming().is_some());
        let is_endless = self
            .tally
            .as_ref()
            .is_some_and(|tally| tally.len() >= super::timers::FOLD_AT);
        let is_flagged = span.facts().flag.is_some() && self.is_run && source == Source::Processor;
        ordinary_root_ended || lot_is_big || is_endless || is_flagged
    }
}

impl Lot {
    #[inline]
    pub(super) fn push(&mut self, span: SpanRecord<'_>, appended: &[u8], now: u64) {
        records::make_room(&mut self.records, span.bytes.len() + appended.len() + 16);
        if self.spans == 0 {
            self.since = now;
        }
        self.spans = self.spans.saturating_add(1);
        span.put(&mut self.records, appended);
    }
}
