//! The spans of one trace, in an order that does not depend on how they were delivered.

use std::sync::Arc;

use runtail_core::otlp::{Origin, SpanView};

/// The spans of one trace. Collect it from encoded spans and their origins.
pub(crate) struct Trace(Vec<(Arc<Origin>, Box<[u8]>)>);

impl Trace {
    /// The bytes of its encoded spans.
    pub(crate) fn len(&self) -> u64 {
        self.0.iter().map(|(_, span)| span.len() as u64).sum()
    }

    /// Each span once, in order of their end, as a processor would have met them.
    pub(crate) fn spans(&self) -> impl Iterator<Item = (&Arc<Origin>, SpanView<'_>)> {
        let spans = self.0.iter();
        spans.filter_map(|(origin, span)| Some((origin, SpanView::parse(span).ok()?)))
    }
}

impl<'a> FromIterator<(&'a Arc<Origin>, &'a [u8])> for Trace {
    fn from_iter<I: IntoIterator<Item = (&'a Arc<Origin>, &'a [u8])>>(spans: I) -> Self {
        let mut seen = foldhash::HashSet::default();
        let parsed = spans
            .into_iter()
            .filter_map(|(origin, span)| Some((origin, SpanView::parse(span).ok()?)));
        let mut spans: Vec<_> = parsed
            .filter(|(_, span)| seen.insert(span.span_id))
            .collect();
        // Of two spans that end together, the one that started later is the inner one.
        spans.sort_by_key(|(_, span)| (span.end, std::cmp::Reverse(span.start)));
        Self(
            spans
                .into_iter()
                .map(|(origin, span)| (Arc::clone(origin), span.bytes.into()))
                .collect(),
        )
    }
}
