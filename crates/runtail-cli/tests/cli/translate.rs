//! `runtail translate`

use serde_json::json;

use crate::harness::Sandbox;
use crate::spans::{Run, lines, three_runs};

#[test]
fn runs_keep_their_totals_in_another_convention() {
    let sandbox = Sandbox::holding(lines(three_runs()));
    let before = sandbox.run("runs traces --json").rows();
    for (mapping, key) in [
        ("1.36", "gen_ai.system"),
        ("openinference", "llm.token_count.prompt"),
    ] {
        let outcome = sandbox.run(&format!("translate --to {mapping} traces"));
        assert!(outcome.text().contains(key) && !outcome.text().contains("gen_ai.provider.name"));
        sandbox.write("translated", outcome.text());
        assert_eq!(
            sandbox.run("runs translated --json").rows(),
            before,
            "{mapping}"
        );
    }
}

#[test]
fn what_no_mapping_knows_survives() {
    let run = Run::new(1, "a")
        .with("shop.order", json!(17))
        .call("GET /", json!({"url.path": "/cart"}));
    let outcome = Sandbox::holding(lines([run])).run("translate --to openinference traces");
    assert!(
        outcome
            .text()
            .contains(r#"{"key":"shop.order","value":{"intValue":"17"}}"#)
    );
    assert!(outcome.text().contains("/cart"));
}

#[test]
fn the_mapping_in_the_settings_is_read_however_windows_saved_the_files() {
    let utf16 = |text: &str| -> Vec<u8> {
        let text = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        text.encode_utf16().flat_map(u16::to_le_bytes).collect()
    };
    let sandbox = Sandbox::holding(lines(three_runs()));
    let mapping = "extends = '1.41'\n[write]\ninput_tokens = 'acme.in'\n";
    sandbox.write("ours.toml", utf16(mapping));
    let settings = "mapping = 'ours.toml'\n[limits]\nmemory = '64\u{a0}MiB'\n";
    sandbox.write("settings.toml", utf16(settings));
    let tokens = |line| {
        sandbox.write("next", sandbox.run(line).text());
        sandbox.run("runs next --json").column("input_tokens")
    };
    assert_eq!(tokens("translate --to ours.toml traces"), json!([0, 0, 0]));
    assert_eq!(
        tokens("translate --to 1.41 next --config settings.toml"),
        json!([5000, 4000, 100])
    );
}

#[test]
fn an_unknown_mapping_is_named() {
    Sandbox::holding(lines(three_runs()))
        .run("translate --to 0.9 traces")
        .refused_with("0.9");
}
