//! How the recording API and the processor meet, on either side of the SDK.
//!
//! The SDK calls its processors on the thread that starts or ends a span. So the recorder leaves word in
//! a thread-local, and the processor hands the finished span back to be joined with its facts and
//! messages. Those then need no parsing, and content never passes through the SDK or other processors.

use std::cell::Cell;
use std::sync::Arc;

use compact_str::CompactString;
use opentelemetry::SpanId;
use opentelemetry_sdk::trace::SpanData;
use runtail_core::otlp::Origin;
use runtail_mapping::SpanRole;

use crate::engine::Engine;

/// What the recorder knows about the span that it is starting.
pub(crate) struct Start {
    pub(crate) role: SpanRole,
    pub(crate) subject: CompactString,
    pub(crate) time: u64,
}

/// The address of an engine, so that word left for one is not taken by another.
type Addressee = usize;

fn addressee(engine: &Engine) -> Addressee {
    std::ptr::from_ref(engine).addr()
}

thread_local! {
    static STARTING: Cell<Option<(Addressee, Start)>> = const { Cell::new(None) };
    static ENDING: Cell<Option<(Addressee, SpanId)>> = const { Cell::new(None) };
    static ENDED: Cell<Option<(SpanData, Arc<Origin>)>> = const { Cell::new(None) };
}

/// Runs `start_span`, and says whether the engine's processor saw the span.
#[inline]
pub(crate) fn start<T>(engine: &Engine, start: Start, start_span: impl FnOnce() -> T) -> (T, bool) {
    let _ = STARTING.try_with(|slot| slot.set(Some((addressee(engine), start))));
    let span = start_span();
    (
        span,
        STARTING.try_with(Cell::take).unwrap_or_default().is_none(),
    )
}

#[inline]
pub(super) fn take_start(engine: &Engine) -> Option<Start> {
    let word = STARTING.try_with(Cell::take).ok()??;
    if word.0 == addressee(engine) {
        return Some(word.1);
    }
    STARTING.set(Some(word));
    None
}

/// Runs `end_span`, and gives the span back if it reached the engine's processor.
#[inline]
pub(crate) fn end(
    engine: &Engine,
    span_id: SpanId,
    end_span: impl FnOnce(),
) -> Option<(SpanData, Arc<Origin>)> {
    ENDING.set(ENDED.try_with(|_| (addressee(engine), span_id)).ok());
    end_span();
    ENDING.set(None);
    ENDED.try_with(Cell::take).ok()?
}

/// Hands a span to the recorder if that is waiting for it. Any other span is given back.
#[inline]
pub(super) fn offer_end(engine: &Engine, span: SpanData, origin: &Arc<Origin>) -> Option<SpanData> {
    if ENDING.get() != Some((addressee(engine), span.span_context.span_id())) {
        return Some(span);
    }
    ENDED.set(Some((span, Arc::clone(origin))));
    None
}
