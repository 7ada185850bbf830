//! Judging runs from their finished spans alone.

use runtail_tests::foreign::{Shape, Span, agent, chat, plain, run, tool};
use runtail_tests::{Attributes, Encoding, Relay, Sink, Spans};

use super::{FOR_CAUSE, assert_exactly, reasons, relay_to, settle, wait_for};

#[test]
fn a_run_is_judged_at_its_own_end_however_long_its_spans_have_waited() {
    let sink = Sink::start();
    let mut relay = relay_to(&sink, FOR_CAUSE).start();
    let sender = relay.sender(Encoding::Grpc);
    let [failed, healthy] = [true, false].map(|fails| run(agent("a").failing_if(fails), 3));
    sender.send(&[&failed[..3], &healthy[..3]].concat());
    settle(&relay, &sink);
    assert_exactly(&sink.spans(), &[]);
    sender.send(&[&failed[3..], &healthy[3..]].concat());
    wait_for(&sink, &failed);
    relay.stop();
    assert_exactly(&sink.spans(), &failed);
    assert_eq!(reasons(&sink.spans(), &failed[0]), ["failed"]);
}

#[test]
fn a_root_whose_parent_reports_elsewhere_is_no_sign_of_damage() {
    let sink = Sink::start();
    let relay = relay_to(&sink, "[keep]\nwarmup = 0\nbaseline = 1").start();
    let spans = run(agent("a").under(&plain("gateway")).called_remotely(), 2);
    relay.sender(Encoding::Protobuf).send(&spans);
    let arrived = wait_for(&sink, &spans);
    assert_eq!(reasons(&arrived, &spans[0]), ["baseline"]);
    assert_eq!(
        arrived
            .only("invoke_agent")
            .text("runtail.total.termination"),
        Some("completed")
    );
}

#[test]
fn a_run_whose_root_never_comes_is_incomplete_after_the_idle_limit() {
    let sink = Sink::start();
    let relay = relay_to(&sink, &format!("{FOR_CAUSE}[limits]\nidle = '2s'")).start();
    let spans = &run(agent("a"), 3)[..3];
    relay.sender(Encoding::Json).send(spans);
    assert_eq!(reasons(&wait_for(&sink, spans), &spans[0]), ["incomplete"]);
}

#[test]
fn a_run_whose_root_never_comes_is_incomplete_even_if_a_part_had_left() {
    let sink = Sink::start();
    let mut relay = relay_to(&sink, FOR_CAUSE).start();
    let sender = relay.sender(Encoding::Grpc);
    let [queried, delegated] = [agent("a"), agent("b")];
    let (query, request) = (plain("SELECT").under(&queried), plain("POST /jobs"));
    let handover = tool("ask").under(&delegated);
    let called = agent("called").under(&handover).called_remotely();
    let first = [query, request.clone(), called];
    sender.send(&first);
    wait_for(&sink, &first[..2]);
    settle(&relay, &sink);
    let killed = [chat().under(&queried), handover];
    let in_the_background = [chat().under(&request)];
    sender.send(&[&killed[..], &in_the_background].concat());
    relay.stop();

    let arrived = sink.spans();
    assert_exactly(&arrived, &[&first[..], &killed].concat());
    for span in &killed {
        assert!(reasons(&arrived, span).contains(&"incomplete"));
    }
}

#[test]
fn a_retried_batch_counts_once_before_its_spans_leave_and_after() {
    let sink = Sink::start();
    let mut relay = relay_to(&sink, FOR_CAUSE).start();
    let sender = relay.sender(Encoding::Grpc);
    let batch = [run(agent("a").failing_if(true), 2), vec![plain("GET /")]].concat();
    sender.send(&batch);
    sender.send(&batch);
    wait_for(&sink, &batch);
    sender.send(&batch);
    relay.stop();
    let arrived = sink.spans();
    assert_exactly(&arrived, &batch);
    assert_eq!(
        arrived
            .only("invoke_agent")
            .int("runtail.total.input_tokens"),
        Some(200)
    );
}

#[test]
fn an_ordinary_trace_does_not_wait_for_the_grace_and_keeps_its_error_text() {
    let sink = Sink::start();
    let relay = Relay::to(&sink.url(), FOR_CAUSE)
        .option("--grace", "1h")
        .start();
    let mut root = plain("GET /").failing_if(true);
    root.status.as_mut().unwrap().message = "no account for ada@example.com".into();
    let spans = [plain("SELECT").under(&root), root];
    relay.sender(Encoding::Protobuf).send(&spans);
    let arrived: Vec<Span> = wait_for(&sink, &spans)
        .into_iter()
        .map(|it| it.span)
        .collect();
    assert_eq!(arrived, spans);
}

#[test]
fn a_service_that_fails_keeps_the_run_that_called_it_whichever_reports_first() {
    let sink = Sink::start();
    let mut relay = relay_to(&sink, FOR_CAUSE).start();
    let (sender, mut sent) = (relay.sender(Encoding::Grpc), Vec::new());
    for service_is_first in [true, false] {
        let root = agent("a");
        let call = tool("search").under(&root);
        let service = [plain("POST /search")
            .under(&call)
            .called_remotely()
            .failing_if(true)];
        let caller = [chat().under(&root), call, root];
        let (first, second): (&[Span], &[Span]) = if service_is_first {
            (&service, &caller)
        } else {
            (&caller, &service)
        };
        sender.send(first);
        settle(&relay, &sink);
        sender.send(second);
        sent.extend([first, second].concat());
        wait_for(&sink, &sent);
    }
    relay.stop();
    assert_exactly(&sink.spans(), &sent);
}

#[test]
fn late_spans_follow_the_verdict_and_a_late_error_or_flag_brings_the_run_back() {
    let sink = Sink::start();
    let mut relay = relay_to(&sink, FOR_CAUSE).start();
    let sender = relay.sender(Encoding::Protobuf);
    let mut runs = [false, true, false, false].map(|fails| run(agent("a").failing_if(fails), 1));
    sender.send(&runs.concat());
    settle(&relay, &sink);
    let late = [
        plain("late"),
        plain("late"),
        plain("late").failing_if(true),
        plain("late").with("runtail.flag", "complaint"),
    ];
    for (spans, late) in runs.iter_mut().zip(late) {
        spans.push(late.under(&spans[1]));
        sender.send(&spans[2..]);
    }
    let kept = runs[1..].concat();
    wait_for(&sink, &kept);
    relay.stop();
    assert_exactly(&sink.spans(), &kept);
}

#[test]
fn content_is_read_for_loops_and_then_reaches_neither_the_journal_nor_the_destination() {
    let sink = Sink::start();
    let mut relay = relay_to(&sink, FOR_CAUSE).start();
    let root = agent("a");
    let call = || {
        let call = tool("search")
            .under(&root)
            .with("gen_ai.tool.call.arguments", r#"{"q":"canary"}"#);
        call.with("gen_ai.tool.call.result", "no canary")
    };
    let spans = [call(), call(), call(), root.clone()];
    relay.sender(Encoding::Json).send(&spans);
    let arrived = wait_for(&sink, &spans);
    relay.stop();
    assert_eq!(reasons(&arrived, &root), ["loop"]);
    assert!(!format!("{arrived:?}").contains("canary"));
    let service = std::fs::read_dir(relay.path("journal-v1"))
        .unwrap()
        .next()
        .unwrap()
        .unwrap();
    let files = std::fs::read_dir(service.path()).unwrap();
    let journal: Vec<u8> = files
        .flat_map(|file| std::fs::read(file.unwrap().path()).unwrap())
        .collect();
    let journal = String::from_utf8_lossy(&journal);
    assert!(journal.contains("execute_tool search") && !journal.contains("canary"));
}
