//! The spans of a trace that have started and not ended.

use compact_str::CompactString;
use foldhash::HashMap;
use opentelemetry::SpanId;
use runtail_mapping::SpanRole;

/// Enough about an open span to stand in for it.
pub(super) struct OpenSpan {
    pub(super) id: SpanId,
    pub(super) parent_id: SpanId,
    pub(super) start: u64,
    pub(super) flags: u16,
    pub(super) origin: u16,
    /// Unknown for another instrumentation's span, unless it is a local root.
    pub(super) role: Option<SpanRole>,
    pub(super) journaled: bool,
    /// The agent, model or tool of a recorded span.
    pub(super) subject: CompactString,
    pub(super) fields: Option<Box<OpenFields>>,
}

/// Encoded fields of an open span.
#[derive(Default)]
pub(super) struct OpenFields {
    /// What its stand-in needs. The span itself will have these too.
    pub(super) so_far: Vec<u8>,
    /// Events that bypass the SDK and its limit, to be appended when it ends.
    pub(super) events: Vec<u8>,
}

impl OpenSpan {
    fn heap_bytes(&self) -> usize {
        let fields = |fields: &OpenFields| {
            size_of::<OpenFields>() + fields.so_far.capacity() + fields.events.capacity()
        };
        let subject = if self.subject.is_heap_allocated() {
            self.subject.capacity()
        } else {
            0
        };
        self.fields.as_deref().map_or(0, fields) + subject
    }
}

/// Nearly always a handful, which a list holds best. A wide fan-out adds an index.
#[derive(Default)]
pub(super) struct OpenSpans {
    spans: Vec<OpenSpan>,
    index: Option<Box<HashMap<SpanId, usize>>>,
    heap_bytes: usize,
}

const INDEXED_FROM: usize = 32;

impl OpenSpans {
    #[inline]
    pub(super) fn insert(&mut self, span: OpenSpan) {
        if self.spans.len() == INDEXED_FROM && self.index.is_none() {
            self.index = Some(Box::new(
                self.spans.iter().map(|span| span.id).zip(0..).collect(),
            ));
        }
        if let Some(index) = &mut self.index {
            index.insert(span.id, self.spans.len());
        }
        if self.spans.capacity() == 0 {
            self.spans.reserve_exact(2);
        }
        self.heap_bytes += span.heap_bytes();
        self.spans.push(span);
    }

    #[inline]
    pub(super) fn remove(&mut self, id: SpanId) -> Option<OpenSpan> {
        let position = match &mut self.index {
            Some(index) => index.remove(&id)?,
            None => self.spans.iter().rposition(|span| span.id == id)?,
        };
        let span = self.spans.swap_remove(position);
        if let Some((index, moved)) = self.index.as_mut().zip(self.spans.get(position)) {
            index.insert(moved.id, position);
        }
        self.heap_bytes -= span.heap_bytes();
        Some(span)
    }

    pub(super) fn get(&self, id: SpanId) -> Option<&OpenSpan> {
        match &self.index {
            Some(index) => self.spans.get(*index.get(&id)?),
            None => self.spans.iter().rfind(|span| span.id == id),
        }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &OpenSpan> {
        self.spans.iter()
    }

    pub(super) fn set_journaled(&mut self, journaled: bool) {
        self.spans
            .iter_mut()
            .for_each(|span| span.journaled = journaled);
    }

    pub(super) fn take(&mut self) -> Vec<OpenSpan> {
        std::mem::take(self).spans
    }

    pub(super) fn is_empty(&self) -> bool {
        self.spans.is_empty()
    }

    #[inline]
    pub(super) fn footprint(&self) -> usize {
        let index = self.index.as_ref().map_or(0, |index| {
            crate::table_footprint::<(SpanId, usize)>(index.capacity())
        });
        self.spans.capacity() * size_of::<OpenSpan>() + self.heap_bytes + index
    }
}
