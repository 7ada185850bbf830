//! Flags and late errors, and the dropped runs that they bring back from the journal.

use opentelemetry::TraceId;
use runtail_core::content::ContentRule;
use runtail_core::sampler::{Flag, Flagged, Revival};
use runtail_core::settings::ContentLevel;

use super::Engine;
use super::receipt::{Answer, FlagReceipt};
use crate::journal::{Found, Journal, Shelf};

/// So many flags may wait for a search of the journal. A later one exports only its own span.
const MAX_WAITING: usize = 10_000;
/// One search serves so many flags.
const AT_ONCE: usize = 64;

/// A flag for a run that is not in memory.
pub(super) struct WaitingFlag {
    trace_id: TraceId,
    flag: Flag,
    answer: Option<Answer>,
}

impl Engine {
    pub(crate) fn flag(
        &self,
        trace_id: TraceId,
        mut flag: Flag,
        rule: &ContentRule,
    ) -> FlagReceipt {
        let (answer, receipt) = Answer::with_receipt();
        if trace_id != TraceId::INVALID {
            // A comment is often a customer's own words.
            let level = rule.mixed().max(ContentLevel::Redacted);
            flag.comment = flag
                .comment
                .and_then(|comment| Some(rule.text(level, &comment)?.into_owned()));
            self.queue_flag(trace_id, flag, Some(answer));
        }
        receipt
    }

    pub(super) fn queue_flag(&self, trace_id: TraceId, flag: Flag, answer: Option<Answer>) {
        // Queued under the sampler's lock, so that a shutdown cannot pass it by.
        let answered = self.with_sampler(|sampler| {
            if let Some(found) = sampler.handle_flag(trace_id, &flag) {
                return Some((answer?, found));
            }
            let mut waiting = self.waiting_flags.lock();
            if self.journal.get().is_none() || waiting.len() >= MAX_WAITING {
                sampler.handle_late_flag(trace_id, &flag, None);
                return Some((answer?, Flagged::Unknown));
            }
            waiting.push_back(WaitingFlag {
                trace_id,
                flag,
                answer,
            });
            None
        });
        match answered.flatten() {
            Some((answer, found)) => answer.give(found),
            None => self.keeper.wake(),
        }
    }

    /// Serves the flags and late errors that wait. Hold the upkeep's lock, so that no run is brought back twice.
    pub(super) fn serve_flags(&self) {
        let Some(journal) = self.journal.get() else {
            return;
        };
        loop {
            let revivals: Vec<_> = std::iter::from_fn(|| self.sampler.lock().poll_revival())
                .take(AT_ONCE)
                .collect();
            let flags: Vec<_> = std::iter::from_fn(|| self.waiting_flags.lock().pop_front())
                .take(AT_ONCE)
                .collect();
            if revivals.is_empty() && flags.is_empty() {
                return;
            }
            self.write_journal();
            let trace_ids = revivals
                .iter()
                .map(|revival| revival.trace_id)
                .chain(flags.iter().map(|flag| flag.trace_id));
            let mut found = journal.search(&trace_ids.collect());
            for revival in &revivals {
                self.bring_back(journal, revival, found.entry(revival.trace_id).or_default());
            }
            for WaitingFlag {
                trace_id,
                flag,
                answer,
            } in flags
            {
                let outcome =
                    self.serve_flag(journal, trace_id, flag, found.entry(trace_id).or_default());
                answer.into_iter().for_each(|answer| answer.give(outcome));
            }
            self.write_journal();
            self.exporter.wake();
        }
    }

    fn serve_flag(
        &self,
        journal: &Journal,
        trace_id: TraceId,
        flag: Flag,
        found: &mut Found,
    ) -> Flagged {
        let revival = Revival {
            trace_id,
            reasons: vec![flag.to_reason()],
        };
        let was_kept = found.kept;
        let is_back = self.bring_back(journal, &revival, found);
        if found
            .open_in
            .is_some_and(|writer| journal.pass_flag(writer, trace_id, flag.clone()).is_ok())
        {
            return Flagged::Open;
        }
        self.sampler
            .lock()
            .handle_late_flag(trace_id, &flag, found.label.as_ref());
        match (is_back, was_kept) {
            (true, _) => Flagged::BroughtBack,
            (false, true) => Flagged::AlreadyKept,
            (false, false) => Flagged::Unknown,
        }
    }

    /// Says whether there was anything to bring back.
    fn bring_back(&self, journal: &Journal, revival: &Revival, found: &mut Found) -> bool {
        let (mut dropped, mut shelf) = (std::mem::take(&mut found.dropped), Shelf::default());
        let Some(label) = found.label.as_ref().filter(|_| !dropped.is_empty()) else {
            return false;
        };
        for (_, parcel) in &mut dropped {
            revival.stamp(&self.intake.reader, parcel);
            shelf.add(parcel);
        }
        let is_shelved = self.shelve(journal, &shelf, true);
        self.sampler.lock().handle_revived(revival.trace_id, label);
        for (lot, parcel) in dropped {
            journal.mark_revived(revival.trace_id, lot);
            if !is_shelved {
                self.sampler.lock().handle_parcel(parcel);
            }
        }
        found.kept = true;
        true
    }
}
