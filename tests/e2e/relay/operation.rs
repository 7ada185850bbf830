//! Flags, reloads, stops, files and metrics.

use runtail_tests::foreign::{Shape, agent, chat, plain, run};
use runtail_tests::{Attributes, Encoding, Reply, Sink, Spans, read_span_file};

use super::{FOR_CAUSE, assert_exactly, flag, reasons, relay_to, settle, wait_for};

#[test]
fn the_flag_route_keeps_a_run_that_is_open_kept_or_dropped() {
    let sink = Sink::start();
    let mut relay = relay_to(&sink, FOR_CAUSE).start();
    let sender = relay.sender(Encoding::Grpc);
    let [open, kept, dropped] =
        [false, true, false].map(|fails| run(agent("a").failing_if(fails), 2));
    sender.send(&[&open[..2], &kept, &dropped].concat());
    settle(&relay, &sink);
    let body = r#"{"reason":"thumbs down","score":0,"comment":"mail ada@example.com"}"#;
    for (spans, found) in [
        (&open, "open"),
        (&kept, "already_kept"),
        (&dropped, "brought_back"),
    ] {
        assert_eq!(
            flag(&relay, &spans[0], body),
            (200, format!(r#"{{"found":"{found}"}}"#))
        );
    }
    assert_eq!(
        flag(&relay, &plain("elsewhere"), ""),
        (404, r#"{"found":"unknown"}"#.into())
    );
    assert_eq!(flag(&relay, &open[0], r#"{"reasn":"typo"}"#).0, 400);
    let unexplained = plain("unexplained");
    flag(&relay, &unexplained, r#"{"reason":""}"#);
    sender.send(&open[2..]);
    relay.stop();

    let arrived = sink.spans();
    let own = arrived
        .iter()
        .find(|it| it.trace_id == unexplained.trace_id);
    assert_eq!(own.unwrap().text("runtail.flag"), Some("flagged"));
    assert_exactly(&arrived, &[&open[..], &kept, &dropped].concat());
    for spans in [open, kept, dropped] {
        let is_flag = |it: &&runtail_tests::Received| {
            it.trace_id == spans[0].trace_id && it.text("runtail.flag").is_some()
        };
        let own = arrived.iter().find(is_flag).unwrap();
        assert_eq!(own.parent_span_id, spans[2].span_id);
        assert!(!own.text("runtail.flag.comment").unwrap().contains("ada@"));
        assert!(reasons(&arrived, own).contains(&"flagged"));
    }
}

#[test]
fn a_reload_loses_no_open_run_and_bad_settings_leave_the_last_good_ones() {
    let sink = Sink::start();
    let mut relay = relay_to(&sink, FOR_CAUSE).start();
    let sender = relay.sender(Encoding::Protobuf);
    let root = agent("a");
    let step = |text| chat().under(&root).with("gen_ai.system_instructions", text);
    let spans = [step("before"), step("after"), root.clone()];
    sender.send(&spans[..1]);

    assert!(relay.reload(&format!(
        "{FOR_CAUSE}steps_over = 1\n[content]\nmessages = 'full'\ntools = 'full'"
    )));
    for (bad, key) in [
        ("[keep]\nbaseline = 7", "baseline"),
        ("kep = 1", "kep"),
        ("content.redact = ['(']", "content.redact"),
        (
            "limits.memory = '8 MiB'",
            "limits.memory: changing it takes a restart",
        ),
    ] {
        assert!(
            !relay.reload(bad) && relay.log().contains(key),
            "{}",
            relay.log()
        );
    }
    sender.send(&spans[1..]);
    relay.stop();
    let arrived = sink.spans();
    assert_exactly(&arrived, &spans);
    assert_eq!(reasons(&arrived, &root), ["steps_over"]);
    let content: Vec<_> = arrived
        .iter()
        .filter_map(|it| it.text("gen_ai.system_instructions"))
        .collect();
    assert_eq!(content, ["after"]);
}

#[test]
fn a_stop_judges_what_has_ended_and_exports_what_has_not_and_a_second_does_nothing() {
    let sink = Sink::start();
    let mut relay = runtail_tests::Relay::to(&sink.url(), FOR_CAUSE)
        .option("--grace", "1h")
        .start();
    let runs: Vec<_> = (0..100)
        .map(|index| run(agent("a").failing_if(index < 10), 3))
        .collect();
    let unfinished = &run(agent("a"), 2)[..2];
    let sender = relay.sender(Encoding::Grpc);
    sender.send(&[&runs.concat(), unfinished].concat());
    sink.delay(std::time::Duration::from_millis(300));
    relay.signal("TERM");
    relay.stop();
    relay.restart();
    relay.stop();
    let arrived = sink.spans();
    assert_exactly(&arrived, &[&runs[..10].concat(), unfinished].concat());
    assert_eq!(reasons(&arrived, &unfinished[0]), ["incomplete"]);
}

#[test]
fn spans_that_come_after_a_restart_follow_the_verdicts_from_before_it() {
    let sink = Sink::start();
    let mut relay = relay_to(&sink, FOR_CAUSE).start();
    let [open, fails_late, healthy] = [(); 3].map(|()| run(agent("a"), 2));
    let before = [&open[..1], &fails_late, &healthy].concat();
    relay.sender(Encoding::Grpc).send(&before);
    relay.stop();
    relay.restart();
    let late_error = [plain("save").under(&fails_late[2]).failing_if(true)];
    let straggler = [plain("save").under(&healthy[2])];
    let after = [&open[1..], &late_error, &straggler].concat();
    relay.sender(Encoding::Protobuf).insist(&after);
    relay.stop();

    let arrived = sink.spans();
    assert_exactly(&arrived, &[&open[..], &fails_late, &late_error].concat());
    assert!(reasons(&arrived, &fails_late[0]).contains(&"late_error"));
}

#[test]
fn what_a_stop_cannot_deliver_is_reported_and_goes_out_after_the_next_start() {
    let sink = Sink::start();
    sink.always(Reply::unavailable());
    let mut relay = relay_to(&sink, FOR_CAUSE).start();
    let spans = [run(agent("a").failing_if(true), 2), vec![plain("GET /")]].concat();
    relay.sender(Encoding::Json).send(&spans);
    relay.signal("TERM");
    assert_eq!(relay.wait(), Some(1));
    assert!(
        relay.log().contains("4 spans are waiting"),
        "{}",
        relay.log()
    );
    sink.always(Reply::Accept);
    relay.restart();
    assert_exactly(&wait_for(&sink, &spans), &spans);
}

#[test]
fn kept_runs_can_go_to_a_file() {
    let sink = Sink::start();
    let mut relay = relay_to(&sink, FOR_CAUSE)
        .option("--out", "kept.jsonl")
        .start();
    let [failed, healthy] = [true, false].map(|fails| run(agent("a").failing_if(fails), 2));
    relay
        .sender(Encoding::Grpc)
        .send(&[&failed[..], &healthy].concat());
    relay.stop();
    let written = read_span_file(relay.path("kept.jsonl"));
    assert_exactly(&written, &failed);
    assert!(written.only("invoke_agent").is_error() && sink.request_count() == 0);
}
