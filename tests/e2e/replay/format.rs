//! The case file, as releases read it and as people save it.

use std::path::Path;

use runtail::{Message, Termination};
use runtail_replay::{Case, Replay};

use super::harness::{Harness, World, asks, says};
use super::{FULL, Project, assert_faultless};

const SAMPLE: &str = include_str!("../../samples/case-v1.toml");

/// Every later release must pass this with the sample as it is.
#[test]
fn the_sample_of_version_1_opens_and_replays() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("samples/case-v1.toml");
    let case = Case::load(path).unwrap();
    assert_eq!(case.trace_id(), Some("4bf92f3577b34da6a3ce929d0e0e4736"));
    let totals = case.totals();
    assert_eq!(totals.termination, Termination::Completed);
    assert_eq!((totals.steps, totals.tool_errors), (7, 1));
    assert_eq!((totals.input_tokens, totals.output_tokens), (1500, 120));
    assert_eq!(
        Vec::from_iter(totals.calls.iter().map(|call| &call.name)),
        ["load_profile", "find_order", "ask_policy", "refund"]
    );
    assert_eq!(totals.calls[3].arguments, r#"{"order":"A-17","usd":20}"#);

    let project = Project::new();
    project.write("case.toml", SAMPLE);
    let mut replay = project.command(runtail_tests::runtail_binary(), "replay case.toml --out a");
    super::Ran::of(replay.env("RUNTAIL_CONTENT", "full")).exits(0);
    let id = &project.runtail("runs a --json").rows()[0]["trace_id"];
    let last = project.runtail(&format!("show {} a --step 7", id.as_str().unwrap()));
    last.exits(0)
        .says("Order A-17 is late, and may be refunded.");
}

#[test]
fn the_manuals_example_replays() {
    let page = include_str!("../../../docs/case-format.md");
    let example = page.split("```").nth(1).unwrap();
    let project = Project::new();
    project.write("case.toml", example.strip_prefix("toml").unwrap());
    project.runtail("replay case.toml").exits(0).says("2 (2)");
}

#[test]
fn any_text_survives_freezing_and_an_editor() {
    let pieces = [
        " ", "\t", "\n", "\r", "\r\n", "'", "'''", "\"", "\"\"\"", "\\", "\\n", "#", "a", "é",
        "😀", "\0", "\u{1b}", "\u{7f}", "\u{feff}", "[[run]]",
    ];
    let mut random = fastrand::Rng::with_seed(10);
    let mut text = || String::from_iter((0..40).map(|_| *random.choice(&pieces).unwrap()));
    let mut harness = Harness::asked(&text());
    harness.opening[0] = Message::system(text());
    let calls = Vec::from_iter((0..25).map(|_| asks(&[("find", &text())])));
    let (results, answer) = ([(); 25].map(|()| text()), text());
    let replies = calls.into_iter().chain([says(&answer)]);
    let world = World::new(replies, &results.each_ref().map(String::as_str));
    let project = Project::new();
    project.record(FULL, |agent| harness.run(agent, &world).unwrap());
    project.freeze_recorded();

    let frozen = project.read("case.toml");
    let trimmed = frozen
        .lines()
        .map(|line| line.trim_end_matches([' ', '\t']));
    let saved = format!("\u{feff}{}", Vec::from_iter(trimmed).join("\r\n"));
    for text in [frozen, saved] {
        let report = harness.replay(&Replay::new(&super::case(&text)));
        assert_faultless(&report);
        assert_eq!(report.answer, answer);
    }
}

#[test]
fn a_fault_in_a_case_is_named_with_its_place() {
    let refusal = |bytes: &[u8]| Case::read("a.toml", bytes).unwrap_err().to_string();
    for (from, to, cause) in [
        ("version = 1", "version = 2\nnew = 1", "of version 2"),
        ("max_steps", "max_step", "unknown field `max_step`"),
        ("max_steps = 8", "max_steps = '8'", "line 14, column 13"),
        ("ends = \"completed\"", "ends = 'done'", "step_cap"),
        ("max_cost_usd = 0.01", "max_cost_usd = nan", "an amount"),
        ("[\"delete_account\"]", "['refund']", "both required"),
        ("remove = 4", "remove = 40", "step 5: an edit reaches"),
        ("error_kind = \"timeout\"", "result = ''", "both a result"),
    ] {
        assert!(SAMPLE.contains(from), "{from}");
        let error = refusal(SAMPLE.replacen(from, to, 1).as_bytes());
        assert!(
            error.starts_with("a.toml: ") && error.contains(cause),
            "{error}"
        );
    }
    let utf16 = Vec::from_iter(SAMPLE.encode_utf16().flat_map(u16::to_le_bytes));
    assert!(refusal(&utf16).contains("save it as UTF-8"));
    assert!(refusal(br#"{"resourceSpans":[]}"#).contains("runtail freeze"));
    assert!(refusal(b"").contains("missing field `version`"));
    assert!(refusal(b"version = 1\n[[run]]").contains("nothing to replay"));
    let endless = Case::read("a.toml", std::io::repeat(b'#')).unwrap_err();
    assert!(endless.to_string().contains("at most 64 MiB"));
}
