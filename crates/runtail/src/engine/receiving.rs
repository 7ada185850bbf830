//! What the engine does for a receiver: it journals spans before they are acknowledged, and takes over
//! the open traces of one that died.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use runtail_core::intake::Intake;
use runtail_core::journal::{Entry, Kind};
use runtail_core::otlp::{Origin, SpanView};
use runtail_core::parcel;

use super::{Engine, Notice};
use crate::journal::Heir;
use crate::receiver::Refusal;

/// A large request is journaled in parts of this size, so that its spans can leave memory meanwhile.
const PART_LEN: usize = 256 << 10;

impl Engine {
    /// Whether new spans can be taken now.
    pub(crate) fn readiness(&self) -> Result<(), Refusal> {
        if self.closed.load(Ordering::Relaxed) {
            Err(Refusal::Busy("the relay is stopping"))
        } else if self.recovering.load(Ordering::Acquire) {
            Err(Refusal::Busy("the relay is reading its journal"))
        } else if !self.sampler.lock().can_take_more() {
            Err(Refusal::FULL)
        } else {
            Ok(())
        }
    }

    /// Gives the sampler a span that came from elsewhere. Says whether the journal is due to be written.
    pub(crate) fn receive_span(
        &self,
        intake: &Intake,
        origin: &Arc<Origin>,
        span: &SpanView<'_>,
    ) -> bool {
        let backlog = intake.take(span, origin, |span| {
            if span.content_removed {
                self.notices.raise(Notice::ContentRemoved);
            }
            self.with_sampler(|sampler| {
                // Only recorded spans have messages to be asked for.
                let _ = sampler.handle_end(span);
                sampler.journal_backlog()
            })
        });
        let part_len = PART_LEN.min(self.settings.limits.memory as usize / 32);
        backlog.is_some_and(|backlog| backlog >= part_len)
    }

    /// What became of recent traces. It can be asked after shutdown.
    pub(crate) fn save_fates(&self) -> Vec<u8> {
        self.sampler.lock().save_fates()
    }

    /// Says whether every span received so far would outlive this process. Callers who wait for the
    /// same write share it.
    pub(crate) fn commit(&self) -> bool {
        self.write_journal() && !self.closed.load(Ordering::Relaxed)
    }
}

impl Heir for Engine {
    fn take(&self, entry: &Entry<'_>) {
        let payload = entry.payload();
        match entry.header.kind {
            Kind::Spans => parcel::for_each_span(payload, |origin, span| {
                if SpanView::parse(span)
                    .is_ok_and(|span| self.receive_span(&self.intake, origin, &span))
                {
                    self.write_journal();
                }
            }),
            Kind::Open => {
                let trace_id = entry.header.trace_id;
                self.with_sampler(|sampler| sampler.handle_resumed_stream(trace_id, payload));
            }
            _ => {}
        }
    }

    fn secure(&self) -> bool {
        self.commit()
    }
}
