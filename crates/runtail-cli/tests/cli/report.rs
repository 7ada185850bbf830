//! What `runtail report` writes. The end-to-end tests open it in a browser.

use crate::harness::Sandbox;
use crate::spans::{Run, lines, three_runs};

#[test]
fn each_text_is_stored_once_and_none_can_end_its_block() {
    let hostile = Run::new(4, "</script><!--")
        .chat(9, "stop")
        .tool("</script>", "</script>");
    let sandbox = Sandbox::holding(lines(three_runs()) + &lines([hostile]));
    sandbox
        .run("report traces --out page --title </title>")
        .text();
    let page = sandbox.read("page");
    for text in [
        "private words",
        "private result",
        "private query",
        "</title>",
    ] {
        assert_eq!(page.matches(text).count(), 1, "{text}");
    }
    assert_eq!(
        page.matches("<script").count(),
        page.matches("</script").count()
    );
    assert!(!page.contains("<!--") && !page.contains("://"));
}

#[test]
fn failed_runs_keep_their_steps_and_the_rest_is_said_to_be_left_out() {
    let long = Run::new(4, "a")
        .failing("no")
        .chat(9, "stop")
        .tool("f", &"é".repeat(50_000));
    let sandbox = Sandbox::holding(lines(three_runs()) + &lines([long]));
    let outcome = sandbox.run("report traces --out page --max-details 2");
    let page = sandbox.read("page");
    assert!(page.contains("card declined") && !page.contains("private query"));
    for words in [
        "included for 2 runs",
        "left out for 2",
        "left out of 1 long text",
    ] {
        assert!(
            outcome.stderr.contains(words) && page.contains(words),
            "{words}"
        );
    }
}

#[test]
fn a_failure_leaves_the_input_and_an_older_page_alone() {
    let sandbox = Sandbox::holding(lines(three_runs()));
    sandbox.write("page", "older");
    sandbox
        .run("report traces --out traces")
        .refused_with("is an input");
    sandbox
        .run("report traces --out page --agent nobody")
        .refused_with("none of the 3 runs");
    assert_eq!(sandbox.read("page"), "older");
}
