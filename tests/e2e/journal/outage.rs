//! A destination that is down, slow, or refusing.

use std::thread::sleep;
use std::time::{Duration, Instant};

use opentelemetry::trace::{Tracer, TracerProvider};
use prost::Message as _;
use runtail::settings::ContentLevel;
use runtail::{Loss, Message, Protocol, Run, ToolCall};
use runtail_tests::{Collector, Reply, Sink, Spans, completed_run, failed_run, wait_until};

use super::{PATIENCE, Site, distinct, steps, terminations, text};

#[test]
fn kept_runs_and_ordinary_traces_wait_across_a_restart() {
    let mut sink = Sink::start();
    let (site, _folder) = Site::new(sink.url());
    sink.stop();
    let instance = site.start();
    for _ in 0..10 {
        failed_run(&instance.agent, |run| steps(run, 2));
    }
    instance
        .provider
        .tracer("web")
        .in_span("GET /health", |_| {});
    let undelivered = instance.stop_in_outage();
    assert_eq!((undelivered.waiting, undelivered.lost), (51, 0));
    assert!(
        undelivered.to_string().contains(site.dir.to_str().unwrap()),
        "{undelivered}"
    );

    sink.restart();
    site.start().runtail.shutdown().unwrap();
    assert_eq!(
        (sink.span_count(), terminations(&sink.spans())),
        (51, vec!["error"; 10])
    );
    assert!(site.files("urgent").is_empty() && site.files("waiting").is_empty());
}

#[test]
fn an_outage_that_outgrows_memory_waits_on_disk() {
    for trouble in [
        Reply::unavailable(),
        Reply::unauthenticated(),
        Reply::throttle(Duration::from_secs(1)),
    ] {
        let sink = Sink::start();
        let (site, _folder) = Site::new(sink.url());
        sink.always(trouble);
        let instance = site.start_with(|settings| settings.limits.memory = 1 << 20);
        for _ in 0..300 {
            failed_run(&instance.agent, |run| steps(run, 12));
            wait_until("memory is freed", || {
                instance.runtail.stats().memory_bytes < 600 << 10
            });
        }
        let stats = instance.runtail.stats();
        assert_eq!((stats.spans_waiting >= 7500, sink.span_count()), (true, 0));
        assert!(stats.disk_bytes > 2 << 20);
        sink.always(Reply::default());
        instance.runtail.flush(PATIENCE).unwrap();
        assert_eq!(
            (sink.span_count(), instance.runtail.stats().spans_waiting),
            (7500, 0)
        );
    }
}

#[test]
fn runs_refused_as_invalid_are_counted_and_block_nothing() {
    let mut sink = Sink::start();
    let (site, _folder) = Site::new(sink.url());
    sink.stop();
    let instance = site.start();
    failed_run(&instance.agent, |run| steps(run, 2));
    instance.stop_in_outage();

    sink.always(Reply::invalid());
    sink.restart();
    let instance = site.start();
    assert_eq!(instance.runtail.flush(PATIENCE).unwrap_err().lost, 5);
    sink.always(Reply::default());
    failed_run(&instance.agent, |run| steps(run, 1));
    instance.runtail.flush(PATIENCE).unwrap();
    assert_eq!(
        (
            sink.span_count(),
            instance.runtail.stats().total.spans_lost[&Loss::Rejected]
        ),
        (3, 5)
    );
}

#[test]
#[ignore = "needs Go"]
fn the_collector_stopped_for_20_s_under_load_loses_nothing() {
    let mut collector = Collector::start();
    let (site, _folder) = Site::new(collector.url(Protocol::HttpProtobuf));
    let instance = site.start();
    let work_for = |seconds: u32| {
        let began = Instant::now();
        for run in 1..=10 * seconds {
            failed_run(&instance.agent, |run| steps(run, 12));
            sleep((run * Duration::from_millis(100)).saturating_sub(began.elapsed()));
        }
    };
    work_for(5);
    collector.stop();
    work_for(20);
    assert!(!site.files("urgent").is_empty());
    collector.restart();
    work_for(10);
    instance.runtail.shutdown().unwrap();
    collector.stop();
    assert_eq!(distinct(collector.spans()).len(), 8750);
}

#[test]
#[ignore = "needs Go"]
fn the_demo_says_what_is_waiting_and_flush_delivers_it() {
    let mut collector = Collector::start();
    let (site, _folder) = Site::new(collector.url(Protocol::HttpProtobuf));
    collector.stop();
    let demo = site.command(&["demo", "--runs", "100", "--json"]);
    let rows = text(&demo.stdout)
        .lines()
        .map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
    let kept: u64 = rows
        .filter(|row| row["kept"] == true)
        .map(|row| row["spans"].as_u64().unwrap())
        .sum();
    assert_eq!(demo.status.code(), Some(1));
    assert!(
        text(&demo.stderr).contains(&format!("{kept} spans are waiting")),
        "{kept}: {}",
        text(&demo.stderr)
    );
    assert_eq!(site.command(&["flush"]).status.code(), Some(1));

    collector.restart();
    assert!(site.command(&["flush"]).status.success());
    collector.stop();
    assert_eq!(collector.spans().len() as u64, kept);
}

#[test]
fn content_that_has_been_switched_off_since_does_not_leave() {
    let mut sink = Sink::start();
    sink.stop();
    let (site, _folder) = Site::new(sink.url());
    let before = site.start_with(|settings| {
        settings.content.messages = ContentLevel::Full;
        settings.content.tools = ContentLevel::Full;
    });
    let work = |run: &Run| {
        let question = [Message::user("my canary")];
        let step = run.chat("openai", "gpt-4o").messages(&question).start();
        step.finish(&runtail::Reply::new(Message::assistant("your canary")));
        let call = ToolCall::new("search", r#"{"for":"canary"}"#);
        run.tool(&call).start().fail("no such canary");
    };
    failed_run(&before.agent, work);
    let dropped = completed_run(&before.agent, work);
    before.stop_in_outage();

    sink.restart();
    let after = site.start();
    after.runtail.flag(dropped, "thumbs down").wait();
    after.runtail.shutdown().unwrap();
    let spans = distinct(sink.spans());
    assert_eq!(spans.len(), 7);
    for span in spans {
        let bytes = span.encode_to_vec();
        assert!(
            !String::from_utf8_lossy(&bytes).contains("canary"),
            "{}",
            span.name
        );
    }
}

#[test]
fn a_run_that_never_had_content_keeps_its_error_text_across_a_restart() {
    let mut sink = Sink::start();
    sink.stop();
    let (site, _folder) = Site::new(sink.url());
    let before = site.start();
    let run = before.agent.start();
    steps(&run, 1);
    run.fail("out of budget");
    before.stop_in_outage();

    sink.restart();
    site.start().runtail.shutdown().unwrap();
    let spans = distinct(sink.spans());
    let status = spans.only("invoke_agent").status.clone().unwrap();
    assert_eq!(status.message, "out of budget");
}
