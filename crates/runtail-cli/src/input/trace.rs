//! The spans of one trace, in an order that does not depend on how they were delivered.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::Arc;

use foldhash::{HashSet, HashSetExt};
use runtail_core::otlp::{Origin, SpanView};

/// The spans of one trace. Collect it from encoded spans and their origins.
#[derive(Default)]
pub(crate) struct Trace {
    pub(super) bytes: Vec<u8>,
    /// Where in `bytes` each span lies.
    pub(super) spans: Vec<(Arc<Origin>, Range<usize>)>,
}

impl Trace {
    /// The bytes of its encoded spans.
    pub(crate) fn len(&self) -> u64 {
        self.spans().map(|(_, span)| span.bytes.len() as u64).sum()
    }

    /// Each span once, in order of their end, as a processor would have met them.
    pub(crate) fn spans(&self) -> impl Iterator<Item = (&Arc<Origin>, SpanView<'_>)> {
        let mut seen = HashSet::with_capacity(self.spans.len());
        let mut spans = Vec::with_capacity(self.spans.len());
        spans.extend(self.spans.iter().filter_map(|(origin, place)| {
            let span = SpanView::parse(&self.bytes[place.clone()]).ok()?;
            seen.insert(span.span_id).then_some((origin, span))
        }));
        // Of two spans that end together, the one that started later is the inner one.
        spans.sort_by_key(|(_, span)| (span.end, Reverse(span.start)));
        spans.into_iter()
    }
}

impl<'a> FromIterator<(&'a Arc<Origin>, &'a [u8])> for Trace {
    fn from_iter<I: IntoIterator<Item = (&'a Arc<Origin>, &'a [u8])>>(spans: I) -> Self {
        let mut trace = Self::default();
        for (origin, span) in spans {
            let start = trace.bytes.len();
            trace.bytes.extend_from_slice(span);
            let place = start..trace.bytes.len();
            trace.spans.push((Arc::clone(origin), place));
        }
        trace
    }
}
