//! The committed journal, which every release must open.

use std::path::Path;

use runtail::settings::ContentLevel;
use runtail::{Flagged, TraceId};
use runtail_tests::{Attributes, Sink, Spans, completed_run};

use super::{Site, copy_dir, terminations};

#[test]
fn a_version_1_journal_opens_whole() {
    let sink = Sink::start();
    let (site, _folder) = Site::new(sink.url());
    copy_dir(
        &Path::new(env!("CARGO_MANIFEST_DIR")).join("samples/journal"),
        &site.dir,
    );
    let instance = site.start_with(|settings| {
        settings.keep.warmup = 3;
        settings.content.messages = ContentLevel::Full;
    });
    let dropped = TraceId::from_hex("7387a28521323d04750f14add3fae001").unwrap();
    assert_eq!(
        instance.runtail.flag(dropped, "wrong").wait(),
        Flagged::BroughtBack
    );
    let (third, fourth) = (
        completed_run(&instance.agent, |_| {}),
        completed_run(&instance.agent, |_| {}),
    );
    instance.runtail.shutdown().unwrap();

    let mut spans = sink.spans();
    assert!(
        spans.of_trace(fourth).is_empty(),
        "the history knows of earlier runs"
    );
    spans.retain(|span| span.trace_id != third.to_bytes());
    let mut ends = terminations(&spans);
    ends.sort_unstable();
    assert_eq!(ends, ["completed", "crashed", "error", "error"]);
    assert_eq!(
        (spans.named("chat").len(), spans.named("execute_tool").len()),
        (8, 8)
    );
    for chat in spans.named("chat") {
        assert!(
            chat.text("gen_ai.input.messages")
                .unwrap()
                .contains("Where is order 7?")
        );
        assert_eq!(chat.int("gen_ai.usage.input_tokens"), Some(100));
    }
}
