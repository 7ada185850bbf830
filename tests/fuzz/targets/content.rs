//! Content in any convention, the redactor and the shortener. The first line is an attribute's key,
//! and the rest its value.
#![no_main]

use std::sync::Arc;

use opentelemetry::trace::SpanKind;
use runtail_core::content::shorten_span;
use runtail_core::otlp::{self, Part, SpanView, SpanWriter};
use runtail_fuzz::{INTAKES, relay};
use serde::de::IgnoredAny;

/// What gives a span each role, in conventions whose content has different shapes.
const ROLES: [(&str, &str); 6] = [
    ("gen_ai.operation.name", "chat"),
    ("gen_ai.operation.name", "execute_tool"),
    ("gen_ai.operation.name", "invoke_agent"),
    ("openinference.span.kind", "LLM"),
    ("openinference.span.kind", "AGENT"),
    ("ai.operationId", "ai.generateText.doGenerate"),
];

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let text = String::from_utf8_lossy(bytes);
    let (key, value) = text.split_once('\n').unwrap_or(("input.value", &text));
    let is_json = |text: &str| serde_json::from_str::<IgnoredAny>(text).is_ok();
    let redacted = INTAKES[1].rule.redactor.redact(value);
    assert!(
        !is_json(value) || is_json(&redacted),
        "JSON stays JSON: {redacted}"
    );

    let (role_key, role) = ROLES[bytes.len() % ROLES.len()];
    let mut span = Vec::new();
    SpanWriter(&mut span)
        .ids(1.into(), 1.into(), 0.into())
        .name("span", &SpanKind::Internal)
        .text(role_key, role)
        .text(key, value);
    let intake = &INTAKES[bytes.len() / ROLES.len() % INTAKES.len()];
    let exported = relay(intake, &[(Arc::default(), SpanView::parse(&span).unwrap())]);
    otlp::validate(&exported).expect("what is exported is valid");

    let max_len = span.len() * 2 / 3;
    if let Some(short) = shorten_span(&span, max_len) {
        assert!(short.len() <= max_len);
        Part::Span
            .validate(&short)
            .expect("a shortened span is valid");
    }
});
