//! Taking a span's content off it, to be kept elsewhere, and putting it back.

use runtail_mapping::{Mapping, SpanRole};

use super::rewrite::{self, Treatment};
use crate::otlp::field::span;
use crate::otlp::wire::{self, Fields};
use crate::otlp::{SpanView, attribute};

/// A span in two parts.
pub struct Detached {
    /// What the span stands for.
    pub role: SpanRole,
    /// The span without content, stamped with the facts that lived only there.
    pub bare: Vec<u8>,
    /// The span's fields that `bare` lacks: attributes, its status, and all of its events or none.
    pub fields: Vec<u8>,
}

/// Parts a span from its content and, if `with_error_text`, from error text that can quote a tool.
pub fn detach(mapping: &Mapping, view: &SpanView<'_>, with_error_text: bool) -> Detached {
    let facts = mapping.read(view);
    let mut bare = match facts.has_content {
        true => rewrite::content(mapping, view, &facts, Treatment::Remove, None),
        false => view.bytes.to_vec(),
    };
    let with_error_text = with_error_text && facts.role != SpanRole::Model;
    if with_error_text && let Ok(so_far) = SpanView::parse(&bare) {
        bare = rewrite::error_text(&so_far, Treatment::Remove).unwrap_or(bare);
    }

    let mut fields = Vec::new();
    for pair in wire::repeated(view.bytes, span::ATTRIBUTES) {
        let (key, value) = attribute(pair);
        if (facts.has_content && mapping.is_content_key(key))
            || (with_error_text && rewrite::is_error_text((key, value)))
        {
            wire::put_bytes(&mut fields, span::ATTRIBUTES, pair);
        }
    }
    for number in [span::EVENTS, span::STATUS] {
        let original = wire::repeated(view.bytes, number);
        if original.clone().ne(wire::repeated(&bare, number)) {
            original.for_each(|body| wire::put_bytes(&mut fields, number, body));
        }
    }
    Detached {
        role: facts.role,
        bare,
        fields,
    }
}

/// The span that [`detach`] was given, apart from its stamps and the order of its attributes.
pub fn reattach(bare: &[u8], fields: &[u8]) -> Vec<u8> {
    let replaced = [span::EVENTS, span::STATUS].map(|number| {
        Fields::new(fields)
            .any(|(it, _)| it == number)
            .then_some(number)
    });
    let mut whole = rewrite::retain_fields(bare, |number, _| !replaced.contains(&Some(number)));
    whole.extend_from_slice(fields);
    whole
}
