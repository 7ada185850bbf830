//! A process that dies, and one that only exits.

use std::collections::{HashMap, HashSet};
use std::io::Read;
use std::thread::sleep;
use std::time::{Duration, SystemTime};

use opentelemetry::KeyValue;
use opentelemetry::trace::{Tracer, TracerProvider};
use runtail::{Failure, RunGuard, ToolCall, TraceId};
use runtail_tests::{
    Attributes, Sink, Spans, child_command, child_order, completed_run, failed_run,
};

use super::{Site, copy_dir, distinct, steps, terminations, text};

/// More than the journal's promise, since a busy test machine can stall a thread.
pub(super) const SETTLE: Duration = Duration::from_millis(700);

/// In a child, dies in the sixth step of a run. In the parent, waits for that.
fn die_in_step_six(site: &Site) {
    if let Some(site) = child_order::<Site>() {
        let instance = site.start();
        completed_run(&instance.agent, |run| steps(run, 2));
        let run = instance.agent.start();
        run.set_conversation_id("thread-7");
        steps(&run, 5);
        let _in_flight = run.tool(&ToolCall::new("delete_files", "{}")).start();
        sleep(SETTLE);
        std::process::abort();
    }
    assert!(!child_command(site).output().unwrap().status.success());
}

#[test]
fn the_next_start_exports_a_crashed_run_with_its_root_and_the_call_in_flight() {
    let sink = Sink::start();
    let (site, _folder) = Site::new(sink.url());
    die_in_step_six(&site);
    assert_eq!(sink.span_count(), 0);

    site.start().runtail.shutdown().unwrap();
    let spans = sink.spans();
    assert_eq!(
        spans.len(),
        12,
        "the run that had been dropped stays dropped"
    );
    let root = spans.only("invoke_agent support");
    assert_eq!(root.text("runtail.total.termination"), Some("crashed"));
    assert_eq!(root.int("runtail.total.model_calls"), Some(5));
    assert_eq!(root.text("runtail.conversation.id"), Some("thread-7"));
    assert_eq!(root.resource.text("service.name"), Some("shop"));
    assert!(
        root.is_error()
            && spans
                .iter()
                .all(|span| span.is_root() || span.is_child_of(root))
    );
    assert_eq!(
        spans
            .only("execute_tool delete_files")
            .flag("runtail.unfinished"),
        Some(true)
    );

    site.start().runtail.shutdown().unwrap();
    assert_eq!(sink.span_count(), 12, "it is recovered once");
}

#[test]
fn exactly_one_of_several_processes_recovers_a_dead_one() {
    let sink = Sink::start();
    let (site, _folder) = Site::new(sink.url());
    die_in_step_six(&site);
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| site.start().runtail.shutdown().unwrap());
        }
    });
    assert_eq!(sink.span_count(), 12);
}

#[test]
fn flush_exports_a_crashed_run() {
    let sink = Sink::start();
    let (site, _folder) = Site::new(sink.url());
    die_in_step_six(&site);
    let output = site.command(&["flush"]);
    assert_eq!(
        text(&output.stdout),
        "12 spans delivered, 0 waiting; 1 unfinished runs recovered\n"
    );
    assert!(output.status.success(), "{}", text(&output.stderr));
    assert_eq!(terminations(&sink.spans()), ["crashed"]);
}

#[test]
fn a_flag_does_not_take_a_crashed_run_for_an_open_one() {
    let sink = Sink::start();
    let (site, folder) = Site::new(sink.url());
    die_in_step_six(&site);
    let twin = Site {
        dir: folder.path().join("twin"),
        ..site.clone()
    };
    copy_dir(&site.dir, &twin.dir);
    twin.command(&["flush"]);

    let trace_id = TraceId::from_bytes(sink.spans()[0].trace_id[..].try_into().unwrap());
    let output = site.command(&["flag", &trace_id.to_string()]);
    assert!(
        text(&output.stdout).starts_with("already kept"),
        "{output:?}"
    );
    assert_eq!(sink.span_count(), 12 + 12 + 1);
}

#[test]
fn another_instrumentations_run_is_recovered_with_its_root() {
    if let Some(site) = child_order::<Site>() {
        let instance = site.start();
        let tracer = instance.provider.tracer("framework");
        tracer.in_span("POST /chat", |_| {
            let attributes = [
                KeyValue::new("gen_ai.operation.name", "chat"),
                KeyValue::new("gen_ai.usage.input_tokens", 7),
            ];
            drop(
                tracer
                    .span_builder("chat gpt-4o")
                    .with_attributes(attributes)
                    .start(&tracer),
            );
            sleep(SETTLE);
            std::process::abort();
        })
    }
    let sink = Sink::start();
    let (site, _folder) = Site::new(sink.url());
    child_command(&site).output().unwrap();
    site.start().runtail.shutdown().unwrap();
    let spans = sink.spans();
    assert!(spans.only("chat").is_child_of(spans.only("POST /chat")));
    assert_eq!(terminations(&spans), ["crashed"]);
}

#[test]
fn an_exit_that_skips_the_guard_is_no_crash() {
    if let Some(site) = child_order::<Site>() {
        let instance = site.start();
        let open = instance.agent.start();
        steps(&open, 1);
        completed_run(&instance.agent, |_| sleep(SETTLE));
        failed_run(&instance.agent, |run| steps(run, 1));
        std::process::exit(3);
    }
    let sink = Sink::start();
    let (site, _folder) = Site::new(sink.url());
    let output = child_command(&site).output().unwrap();
    assert_eq!((output.status.code(), text(&output.stderr)), (Some(3), ""));
    assert_eq!(terminations(&sink.spans()), ["error", "incomplete"]);
    site.start().runtail.shutdown().unwrap();
    assert_eq!(sink.span_count(), 6);
}

#[test]
fn a_kept_run_that_was_not_acknowledged_is_delivered_as_it_was_judged() {
    if let Some(site) = child_order::<Site>() {
        let instance = site.start();
        failed_run(&instance.agent, |run| steps(run, 3));
        sleep(SETTLE);
        std::process::abort();
    }
    let mut sink = Sink::start();
    let (site, _folder) = Site::new(sink.url());
    sink.stop();
    child_command(&site).output().unwrap();
    sink.restart();
    site.start().runtail.shutdown().unwrap();
    assert_eq!(
        (sink.span_count(), terminations(&sink.spans())),
        (7, vec!["error"])
    );
}

fn now() -> u128 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis()
}

/// Keeps 20 runs of many lengths open. It prints each tool call once it is over, and each run that is
/// about to end well and so be dropped.
fn work_until_killed(site: &Site, seed: u64) -> ! {
    let (instance, mut random) = (site.start(), fastrand::Rng::with_seed(seed));
    let mut runs: Vec<RunGuard> = (0..20).map(|_| instance.agent.start()).collect();
    for number in 0.. {
        let slot = random.usize(..runs.len());
        let call = ToolCall::new("search", format!("{number}")).with_id(format!("{number}"));
        runs[slot].tool(&call).start().finish("ok");
        println!("\ncall {} {number} {}", runs[slot].trace_id(), now());
        if random.usize(..2 + slot * slot) == 0 {
            let run = std::mem::replace(&mut runs[slot], instance.agent.start());
            if random.bool() {
                run.fail(Failure::new("broken", ""));
            } else {
                println!("dropped {}", run.trace_id());
                run.finish();
            }
        }
        sleep(Duration::from_micros(300));
    }
    unreachable!()
}

#[test]
fn a_hundred_kills_lose_no_span_older_than_200_ms() {
    if let Some((site, seed)) = child_order::<(Site, u64)>() {
        work_until_killed(&site, seed);
    }
    let sink = Sink::start();
    let (site, _folder) = Site::new(sink.url());
    let mut random = fastrand::Rng::with_seed(6);
    let mut owed: HashMap<String, Vec<String>> = HashMap::new();
    for _ in 0..100 {
        let mut child = child_command(&(&site, random.u64(..))).spawn().unwrap();
        let mut stdout = child.stdout.take().unwrap();
        let reader = std::thread::spawn(move || {
            let mut log = String::new();
            stdout.read_to_string(&mut log).map(|_| log).unwrap()
        });
        sleep(Duration::from_millis(random.u64(..700)));
        let killed_at = now();
        child.kill().unwrap();
        child.wait().unwrap();
        for line in reader
            .join()
            .unwrap()
            .split_inclusive('\n')
            .filter(|line| line.ends_with('\n'))
        {
            match line.split_whitespace().collect::<Vec<_>>()[..] {
                ["call", trace, id, time] if time.parse::<u128>().unwrap() + 200 < killed_at => {
                    owed.entry(trace.into()).or_default().push(id.into());
                }
                ["dropped", trace] => drop(owed.remove(trace)),
                _ => {}
            }
        }
    }
    site.start().runtail.shutdown().unwrap();

    let spans = distinct(sink.spans());
    let calls: HashSet<_> = spans
        .iter()
        .filter_map(|span| Some((span.trace_hex(), span.text("gen_ai.tool.call.id")?)))
        .collect();
    let roots: HashSet<_> = spans
        .iter()
        .filter(|span| span.is_root())
        .map(|span| span.trace_hex())
        .collect();
    let owed_calls: Vec<_> = owed
        .iter()
        .flat_map(|(trace, ids)| ids.iter().map(|id| (trace.clone(), id.as_str())))
        .collect();
    let missing = owed_calls
        .iter()
        .filter(|call| !calls.contains(call))
        .count();
    println!(
        "{} calls of {} runs were owed",
        owed_calls.len(),
        owed.len()
    );
    assert!(owed_calls.len() > 1000, "the children hardly ran");
    assert_eq!(missing, 0, "of {}", owed_calls.len());
    assert!(
        owed.keys().all(|trace| roots.contains(trace)),
        "a run has no root"
    );
}
