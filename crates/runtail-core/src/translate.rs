//! Rewriting a span in another convention.

use runtail_mapping::{Facts, Mapping, SpanRole};

use crate::otlp::field::span;
use crate::otlp::wire::{Fields, Payload};
use crate::otlp::{SpanView, SpanWriter, attribute};

/// Appends the span as `mapping` writes it. `facts` are what `mapping` read from it.
///
/// The name, the kind and the attributes that hold facts or content are replaced. Other attributes,
/// events, links and the status are copied, and so is the whole of a span that has no role.
pub fn translate(mapping: &Mapping, view: &SpanView, facts: &Facts, out: &mut Vec<u8>) {
    if facts.role == SpanRole::Other {
        return out.extend_from_slice(view.bytes);
    }
    let mut written = Vec::with_capacity(24);
    mapping.write_start(facts, &mut written);
    mapping.write_end(facts, &mut written);
    if facts.has_content {
        mapping.write_content_of(facts, &mapping.read_content(view, facts.role), &mut written);
    }
    let new_keys: foldhash::HashSet<_> = written
        .iter()
        .map(|it| it.key.as_str().as_bytes())
        .collect();

    let mut fields = Fields::new(view.bytes);
    while let Some((number, payload, raw)) = fields.next_raw() {
        let is_replaced = match (number, payload) {
            (span::NAME | span::KIND, _) => true,
            (span::ATTRIBUTES, Payload::Bytes(pair)) => {
                let (key, _) = attribute(pair);
                new_keys.contains(key) || mapping.supersedes(facts.role, key)
            }
            _ => false,
        };
        if !is_replaced {
            out.extend_from_slice(raw);
        }
    }
    SpanWriter(out)
        .name(&mapping.span_name(facts), &mapping.span_kind(facts.role))
        .attributes(&written);
}
