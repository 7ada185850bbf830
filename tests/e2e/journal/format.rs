//! The committed journal, which every release must open.

use std::path::Path;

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
    let instance = site.start_with(|settings| settings.keep.warmup = 3);
    let dropped = TraceId::from_hex("DROPPED_ID").unwrap();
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

#[test]
fn make_sample() {
    use runtail::*;
    let mut sink = Sink::start();
    sink.stop();
    let site = Site {
        dir: "/tmp/sample-journal".into(),
        url: sink.url(),
        service: "shop".into(),
    };
    let settings = |settings: &mut settings::Settings| {
        (settings.content.messages, settings.content.tools) =
            (settings::ContentLevel::Full, settings::ContentLevel::Full);
        (
            settings.limits.disk,
            settings.limits.hold,
            settings.keep.suspicious,
        ) = (
            1 << 20,
            std::time::Duration::from_hours(24 * 365 * 200),
            0.1,
        );
    };
    let work = |run: &Run| {
        let mut history = vec![
            Message::system("Help the customer."),
            Message::user("Where is order 7?"),
        ];
        for page in 0..2 {
            let call =
                ToolCall::new("find_order", format!("{{\"page\":{page}}}")).with_id("call_1");
            let reply = Reply::new(Message::new(
                Role::Assistant,
                vec![Part::ToolCall(call.clone())],
            ))
            .with_usage(Usage::new(100, 10));
            run.chat("openai", "gpt-4o-mini")
                .messages(&history)
                .start()
                .finish(&reply);
            run.tool(&call).start().finish("shipped");
            history.extend([reply.message, Message::tool_result(&call, "shipped")]);
        }
    };
    let first = site.start_with(settings);
    println!("DROPPED {}", completed_run(&first.agent, work));
    runtail_tests::failed_run(&first.agent, work);
    first.stop_in_outage();
    let second = site.start_with(settings);
    runtail_tests::failed_run(&second.agent, work);
    let open = second.agent.start();
    work(&open);
    std::thread::sleep(super::crash::SETTLE);
    std::process::abort();
}
