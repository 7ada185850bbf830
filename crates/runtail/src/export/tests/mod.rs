mod courier;
mod file;
mod settings;
mod wrapped;

use std::sync::Arc;

use opentelemetry::trace::SpanKind;
use opentelemetry::{SpanId, TraceId};
use runtail_core::otlp::{Batch, SpanView, SpanWriter};

use super::{Courier, Destination};

fn open(destination: impl Into<Destination>) -> Courier {
    destination.into().open(&|_| None).unwrap()
}

fn span(number: u64, text_len: usize) -> Vec<u8> {
    let mut span = Vec::new();
    SpanWriter(&mut span)
        .ids(TraceId::from(1), SpanId::from(number), SpanId::INVALID)
        .name("work", &SpanKind::Internal)
        .text("text", &"x".repeat(text_len));
    span
}

/// Spans numbered from 1, with this much text each.
fn batch(text_lens: impl IntoIterator<Item = usize>) -> Batch {
    let (mut batch, origin) = (Batch::default(), Arc::default());
    for (len, number) in text_lens.into_iter().zip(1..) {
        batch.push(&origin, &span(number, len));
    }
    batch
}

fn numbers(batch: &Batch) -> Vec<u64> {
    let number = |span| u64::from_be_bytes(SpanView::parse(span).unwrap().span_id.to_bytes());
    batch.spans().map(|(_, span)| number(span)).collect()
}

/// Three spans, of which the second is not protobuf.
fn batch_with_a_malformed_span() -> Batch {
    let (mut batch, origin) = (batch([10]), Arc::default());
    batch.push(&origin, &[0xff; 3]);
    batch.push(&origin, &span(3, 10));
    batch
}
