//! The SDK's spans, resources and scopes as OTLP bytes.

use std::cell::Cell;

use opentelemetry::InstrumentationScope;
use opentelemetry::trace::{SpanContext, SpanKind, TraceState};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::SpanData;
use runtail_core::otlp::{
    FLAG_KNOWS_REMOTE, FLAG_REMOTE, Origin, SpanWriter, field, put_attribute, unix_nanos, wire,
};
use runtail_core::summary::SpanHead;

/// A thread keeps its buffer between spans, unless one has made it larger than this.
const KEPT_BUFFER_LEN: usize = 256 << 10;

thread_local! {
    static BUFFER: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// Calls `use_bytes` with the span as an encoded `Span`.
#[inline]
pub(crate) fn with_encoded(span: &SpanData, trace_state: &str, use_bytes: impl FnOnce(&[u8])) {
    // Spans can end while their thread's locals are being destroyed.
    let mut buffer = BUFFER.try_with(Cell::take).unwrap_or_default();
    buffer.clear();
    encode(span, trace_state, &mut SpanWriter(&mut buffer));
    use_bytes(&buffer);
    if buffer.capacity() <= KEPT_BUFFER_LEN {
        let _ = BUFFER.try_with(|kept| kept.set(buffer));
    }
}

fn encode(span: &SpanData, trace_state: &str, out: &mut SpanWriter<'_>) {
    let head = head_of(span);
    out.ids(head.trace_id, head.span_id, head.parent_id);
    if !trace_state.is_empty() {
        out.trace_state(trace_state);
    }
    out.name(&span.name, &span.span_kind)
        .times(head.start, head.end)
        .flags(head.flags)
        .attributes(&span.attributes)
        .dropped(
            field::span::DROPPED_ATTRIBUTES,
            span.dropped_attributes_count,
        );
    for event in &span.events.events {
        out.event(
            &event.name,
            unix_nanos(event.timestamp),
            &event.attributes,
            event.dropped_attributes_count,
        );
    }
    for link in &span.links.links {
        out.link(link);
    }
    out.dropped(field::span::DROPPED_EVENTS, span.events.dropped_count)
        .dropped(field::span::DROPPED_LINKS, span.links.dropped_count)
        .status(&span.status);
}

#[inline]
pub(crate) fn head_of(span: &SpanData) -> SpanHead {
    SpanHead {
        trace_id: span.span_context.trace_id(),
        span_id: span.span_context.span_id(),
        parent_id: span.parent_span_id,
        start: unix_nanos(span.start_time),
        end: unix_nanos(span.end_time),
        flags: flags(&span.span_context, span.parent_span_is_remote),
        serves: matches!(span.span_kind, SpanKind::Server | SpanKind::Consumer),
    }
}

#[inline]
pub(super) fn flags(context: &SpanContext, parent_is_remote: bool) -> u32 {
    u32::from(context.trace_flags().to_u8())
        | FLAG_KNOWS_REMOTE
        | if parent_is_remote { FLAG_REMOTE } else { 0 }
}

#[inline]
pub(crate) fn trace_state(context: &SpanContext) -> String {
    if *context.trace_state() == TraceState::NONE {
        String::new()
    } else {
        context.trace_state().header()
    }
}

/// An origin with this resource and no scope.
pub(crate) fn resource(resource: &Resource) -> Origin {
    let mut origin = Origin {
        resource_schema_url: resource.schema_url().unwrap_or_default().into(),
        ..Origin::default()
    };
    let mut attributes: Vec<_> = resource.iter().collect();
    attributes.sort_by_key(|(key, _)| key.as_str());
    for (key, value) in attributes {
        put_attribute(
            &mut origin.resource,
            field::resource::ATTRIBUTES,
            key.as_str(),
            value,
        );
    }
    origin
}

/// An origin with the resource of another, and this scope.
pub(crate) fn with_scope(other: &Origin, scope: &InstrumentationScope) -> Origin {
    let mut encoded = Vec::new();
    wire::put_bytes(&mut encoded, field::scope::NAME, scope.name().as_bytes());
    if let Some(version) = scope.version() {
        wire::put_bytes(&mut encoded, field::scope::VERSION, version.as_bytes());
    }
    for pair in scope.attributes() {
        put_attribute(
            &mut encoded,
            field::scope::ATTRIBUTES,
            pair.key.as_str(),
            &pair.value,
        );
    }
    Origin {
        scope: encoded,
        scope_schema_url: scope.schema_url().unwrap_or_default().into(),
        ..other.clone()
    }
}
