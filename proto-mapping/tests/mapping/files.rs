//! Loading: users' files, lists, and mistakes.

use std::path::Path;
use std::time::Duration;

use runtail_mapping::{
    Content, Facts, Mapping, MappingError, Measure, SpanRole, SpanSource, Usage,
};

use crate::{Span, load_text};

fn chat() -> Facts<'static> {
    Facts {
        role: SpanRole::Model,
        provider: Some("x_ai".into()),
        request_model: Some("grok-4".into()),
        usage: Usage::new(100, 5).with_cache_write(40),
        time_to_first_token: Some(Duration::from_millis(250)),
        ..Facts::default()
    }
}

#[test]
fn three_lines_follow_a_rename() {
    let text = "extends = \"1.41\"\n[write]\ncache_write_tokens = \"acme.cache_write\"\n";
    for text in [
        text.into(),
        format!("\u{feff}{}", text.replace('\n', "\r\n")),
    ] {
        let mapping = load_text(&text).unwrap();
        let span = Span::written(&mapping, &chat(), &Content::default());
        let usual = Span::written(&Mapping::default(), &chat(), &Content::default()).keys();
        let renamed = usual.iter().map(|key| {
            key.replace(
                "gen_ai.usage.cache_creation.input_tokens",
                "acme.cache_write",
            )
        });
        assert_eq!(span.keys(), renamed.collect::<Vec<_>>());
        assert_eq!(mapping.read(&span.view()), chat());
        assert_eq!(
            mapping.schema_url(),
            Some("https://opentelemetry.io/schemas/1.41.1")
        );
        assert_eq!(span.facts().usage.cache_write, None);
    }
}

#[test]
fn names_units_values_and_metrics_follow_the_file() {
    let mapping = load_text(
        r#"extends = "1.41"
        spans.model.name = "llm ({provider})"
        write.time_to_first_token = { key = "acme.ttft", unit = "ms" }
        write.cache_write_tokens = []
        spell.provider.x_ai = "X"
        metrics.model_duration.name = "acme.duration""#,
    )
    .unwrap();
    let span = Span::written(&mapping, &chat(), &Content::default());
    assert_eq!(span.view().name(), "llm (x_ai)");
    assert_eq!(
        span.view().get("gen_ai.provider.name").unwrap().as_str(),
        Some("X")
    );
    assert!(
        span.keys()
            .contains(&"runtail.usage.cache_write_tokens".into())
    );
    assert_eq!(mapping.read(&span.view()), chat());
    let in_ms = span.with("acme.ttft", 7);
    assert_eq!(
        mapping.read(&in_ms.view()).time_to_first_token,
        Some(Duration::from_millis(7))
    );
    let duration = mapping
        .metrics()
        .iter()
        .find(|it| it.measure == Measure::Duration)
        .unwrap();
    assert_eq!((duration.name, duration.unit), ("acme.duration", "s"));
}

#[test]
fn a_list_writes_each_convention() {
    let mapping = Mapping::load(&["1.36", "1.41", "openinference"]).unwrap();
    let keys = Span::written(&mapping, &chat(), &Content::default()).keys();
    for key in [
        "gen_ai.system",
        "gen_ai.provider.name",
        "llm.provider",
        "openinference.span.kind",
    ] {
        assert!(keys.contains(&key.into()), "{key}");
    }
    assert_eq!(
        mapping.schema_url(),
        Some("https://opentelemetry.io/schemas/1.36.0")
    );
    let tokens = mapping
        .metrics()
        .iter()
        .filter(|it| it.measure == Measure::InputTokens);
    assert_eq!(tokens.count(), 1);
}

#[test]
fn a_mistake_is_reported_with_its_line_and_key() {
    for (text, line, key, says) in [
        (
            "\n[write]\nimput_tokens = \"a\"",
            3,
            "imput_tokens",
            "input_tokens",
        ),
        (
            "[write]\nstep = \"a\"\nprovider = 7",
            3,
            "provider",
            "an attribute key",
        ),
        (
            "[write]\nstep = { key = \"a\", unit = \"ms\" }",
            2,
            "step",
            "only a time",
        ),
        (
            "[write]\nstep = { key = \"a\", codec = \"list\" }",
            2,
            "step",
            "codec",
        ),
        ("[write]\nstep = \"\"", 2, "step", "empty"),
        ("[read]\n\nstep = { kee = \"a\" }", 3, "step", "kee"),
        ("[read]\nstep = \"a.*.b\"", 2, "step", "prefix"),
        (
            "[spans.model]\nname = \"chat {modle}\"",
            2,
            "name",
            "{request_model}",
        ),
        ("[spans.model]\nkind = \"clint\"", 2, "kind", "client"),
        (
            "[spell.finish_reason]\ntoolcall = \"x\"",
            2,
            "toolcall",
            "tool_call",
        ),
        ("[spell]\nstep = { a = \"x\" }", 2, "step", "spelled"),
        ("\nextends = \"1.99\"", 2, "extends", "1.41"),
        ("extends = \"ours.toml\"", 1, "extends", "each other"),
        (
            "\n[metrics.calls]\nname = \"x\"",
            2,
            "[metrics.calls]",
            "measures",
        ),
        ("shema_url = \"x\"", 1, "shema_url", "schema_url"),
        ("\n\nschema_url = \"x", 3, "schema_url", "string"),
    ] {
        let error = load_text(text).unwrap_err().to_string();
        let place = format!("ours.toml, line {line}, `{key}`: ");
        assert!(
            error
                .split_once(&place)
                .is_some_and(|(_, why)| why.contains(says)),
            "{error}"
        );
    }
}

#[test]
fn a_file_that_forgets_its_convention_is_refused() {
    for text in ["", "[content]\nkeys = [\"acme.prompt\"]"] {
        let error = load_text(text).unwrap_err().to_string();
        assert!(error.contains("ours.toml") && error.contains("extends"));
    }
}

#[test]
fn an_unknown_name_lists_the_known_ones() {
    for name in ["1.40", "strands"] {
        let error = Mapping::load(&[name]).unwrap_err().to_string();
        assert!(
            error.contains(name) && error.contains("1.36, 1.37, 1.41, latest, openinference"),
            "{error}"
        );
    }
    assert!(matches!(
        Mapping::load(&[] as &[&str]),
        Err(MappingError::Empty)
    ));
    assert!(
        load_text(&"#".repeat(2 << 20))
            .unwrap_err()
            .to_string()
            .contains("1 MiB")
    );
}

#[test]
fn no_convention_name_is_in_rust_source() {
    fn check(path: &Path, checked: &mut usize) {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if matches!(&*name, "target" | "tests" | "tests.rs") || name.starts_with('.') {
            return;
        }
        if path.is_dir() {
            path.read_dir()
                .unwrap()
                .for_each(|entry| check(&entry.unwrap().path(), checked));
        } else if name.ends_with(".rs") {
            let source = std::fs::read_to_string(path).unwrap();
            let product = source.split("#[cfg(test)]\nmod tests {").next().unwrap();
            assert!(!product.contains("gen_ai."), "{}", path.display());
            *checked += 1;
        }
    }
    let mut checked = 0;
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    for member in ["crates", "examples", "proto-mapping"] {
        check(&workspace.join(member), &mut checked);
    }
    assert!(checked > 30);
}
