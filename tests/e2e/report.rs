//! The HTML report, used as a reader uses it.

use std::path::{Path, PathBuf};
use std::process::Command;

use runtail::{Agent, Destination, Failure, Message, Part, Reply, Role, ToolCall};
use runtail_tests::{Pipeline, runtail_binary, shared};
use serde_json::json;
use tempfile::TempDir;

use crate::browser::{Browser, ENTER, ESCAPE};

const MARKUP: &str = "</script><script>window.ran = 1</script><img src=x onerror='window.ran = 1'>";

fn report_of(traces: &Path, folder: &TempDir) -> PathBuf {
    let page = folder.path().join("report.html");
    let mut command = Command::new(runtail_binary());
    command.arg("report").arg(traces).arg("--out").arg(&page);
    assert!(command.env_clear().status().unwrap().success());
    page
}

/// Opens the report of all that `record` records, content included.
fn open_report(record: impl FnOnce(&Pipeline)) -> (Browser, TempDir) {
    let folder = TempDir::new().unwrap();
    let traces = folder.path().join("traces.jsonl");
    let pipeline = Pipeline::builder()
        .keep_all()
        .env("RUNTAIL_CONTENT", "full");
    let pipeline = pipeline.destination(Destination::file(&traces)).start();
    record(&pipeline);
    pipeline.finish();
    (Browser::open(&report_of(&traces, &folder)), folder)
}

/// Fetches each page in a step of its own, and silently forgets the task before the last.
fn fetches(agent: &Agent, pages: &[&str]) {
    let outcome = agent.run_sync(|run| {
        let mut history = vec![Message::system("Be brief."), Message::user("Read them.")];
        for (number, page) in pages.iter().enumerate() {
            if number > 0 && number + 1 == pages.len() {
                history.remove(1);
            }
            let call = ToolCall::new("fetch", json!({"page": number}).to_string());
            let message = Message::new(Role::Assistant, vec![Part::ToolCall(call.clone())]);
            let chat = run.chat("openai", "gpt-4o-mini").messages(&history);
            let reply = chat.call_sync(|| Ok::<_, Failure>(Reply::new(message)))?;
            let result = run
                .tool(&call)
                .call_sync(|| Ok::<_, Failure>(page.to_string()))?;
            history.extend([reply.message, Message::tool_result(&call, result)]);
        }
        Ok::<_, Failure>(())
    });
    outcome.unwrap();
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn a_reader_filters_opens_a_run_and_a_step_and_markup_stays_text() {
    let (browser, _folder) = open_report(|pipeline| {
        fetches(&pipeline.agent("reader"), &["one", MARKUP, "three", "four"]);
        fetches(&pipeline.agent(MARKUP), &["one"]);
        fetches(&pipeline.agent("other"), &["one"]);
    });
    let charts = [
        "Steps per run",
        "How runs ended",
        "Error rate by tool",
        "Time per run",
    ];
    assert_eq!(browser.texts(".charts h2"), charts, "none needs tokens");
    assert_eq!(browser.texts("tbody td:nth-child(5)"), ["4", "1", "1"]);
    browser.click("th:nth-child(3) button");
    assert_eq!(
        browser.texts("tbody td:nth-child(3)"),
        [MARKUP, "other", "reader"]
    );

    browser.press("/vanished");
    assert_eq!(browser.texts("tbody td:nth-child(3)"), ["reader"]);
    browser.press(ENTER);
    browser.wait_for(".step h2", "Step 3 of 4");
    browser.wait_for(
        ".alert.bad",
        "1 message left the context with no recorded decision",
    );
    browser.wait_for(".messages.removed", "Read them.");
    assert_eq!(browser.texts(".plot .column").len(), 4);
    browser.click(".stage .fold");
    browser.click(".stage details:last-child summary");
    assert_eq!(browser.texts(".stage:first-child .role").len(), 6);

    browser.press("k");
    browser.wait_for(".step h2", "Step 2 of 4");
    assert_eq!(browser.texts(".step pre.result"), [MARKUP]);
    browser.click(".waterfall a.of-tool");
    browser.wait_for(".step h2", "Step 1 of 4");
    browser.press("t");
    browser.wait_for(".step h2", "Step 3 of 4");
    browser.press(ESCAPE);
    browser.wait_for(".runs [role=status]", "1 of 3 runs");

    let background = || browser.evaluate("getComputedStyle(document.body).backgroundColor");
    let light = background();
    browser.click("#theme");
    assert_ne!(background(), light);
    let effects = "[window.ran, document.images.length, performance.getEntriesByType('resource')]";
    assert_eq!(browser.evaluate(effects), json!([null, 0, []]));
    browser.assert_quiet();
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn a_long_run_opens_at_its_trouble_and_a_long_result_unfolds() {
    let long = "line\n".repeat(100) + "the end";
    let (browser, _folder) = open_report(|pipeline| {
        let outcome = pipeline.agent("reader").run_sync(|run| {
            for number in 1..=600 {
                let call = ToolCall::new("fetch", json!({"page": number}).to_string());
                let message = Message::new(Role::Assistant, vec![Part::ToolCall(call.clone())]);
                let chat = run.chat("openai", "gpt-4o-mini");
                chat.call_sync(|| Ok::<_, Failure>(Reply::new(message)))?;
                let _ = run.tool(&call).call_sync(|| match number {
                    590 => Err(Failure::new("gone", long.clone())),
                    _ => Ok(String::new()),
                });
            }
            Ok::<_, Failure>(())
        });
        outcome.unwrap();
    });
    browser.click("tbody a");
    browser.wait_for(".step h2", "Step 590 of 600");
    browser.wait_for(".line[aria-current]", "step 590:");
    assert!(!browser.texts("pre.bad")[0].contains("the end"));
    browser.click("pre.bad button");
    browser.wait_for("pre.bad", "the end");
    browser.assert_quiet();
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn ten_thousand_runs_are_listed_and_the_page_says_what_it_left_out() {
    let (browser, _folder) = open_report(|pipeline| {
        fetches(&pipeline.agent("first"), &["one"]);
        let agent = pipeline.agent("later");
        (1..10_000).for_each(|_| fetches(&agent, &["one"]));
    });
    browser.wait_for(".runs [role=status]", "10,000 runs");
    browser.wait_for(".notices", "left out for 9,000");
    assert_eq!(browser.texts("tbody tr").len(), 100);
    browser.press(&format!("/first{ENTER}"));
    browser.wait_for("#run", "runtail show");
    browser.assert_quiet();
}

#[test]
#[ignore = "needs chromium, chromedriver and ../shared/data"]
fn every_step_of_real_runs_opens() {
    let mut coding = runtail_examples::load_coding(shared(
        "data/trajectories/mini-swe-agent-gemini-3-pro.jsonl",
    ))
    .unwrap();
    coding.sort_by_key(|run| run.turns.len());
    let (browser, folder) = open_report(|pipeline| {
        coding.last().unwrap().record(&pipeline.agent("coder"));
    });
    // Changing the address and announcing it at once draws each view without waiting for events.
    let tour = "((go) => [...document.querySelectorAll('tbody a')].map(row => {
        go(row.hash);
        const steps = [...document.querySelectorAll('a.of-step')].map(step => step.hash);
        return steps.filter(step => (go(step), document.querySelector('.stage details'))).length;
    }))(hash => { history.replaceState(null, '', hash); dispatchEvent(new Event('hashchange')); })";
    let steps = coding.last().unwrap().turns.iter();
    let steps = steps.filter(|turn| matches!(turn, runtail_examples::Turn::Model(_)));
    assert_eq!(browser.evaluate(tour), json!([steps.count()]));
    browser.visit(&report_of(&shared("data/traces"), &folder));
    assert_eq!(
        browser.evaluate(&format!("{tour}.sort()")),
        json!([1, 1, 2, 2, 6])
    );
    browser.assert_quiet();
}
