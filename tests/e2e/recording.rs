//! What the recording API puts on spans.

use runtail_tests::{Attributes, Pipeline, Spans, chat, completed_run, tool};

#[test]
fn a_new_users_first_run_arrives_as_a_tree() {
    let pipeline = Pipeline::start();
    completed_run(&pipeline.agent("support"), |run| {
        chat(run);
        tool(run, "search", "{}");
    });
    let spans = pipeline.finish();

    assert_eq!(spans.len(), 3);
    let root = spans.only("invoke_agent support");
    assert!(root.is_root());
    assert_eq!(root.texts("runtail.keep.reasons"), ["warmup"]);
    assert_eq!(root.resource.text("service.name"), Some("test"));
    assert!(spans.only("chat gpt-4o-mini").is_child_of(root));
    assert!(spans.only("execute_tool search").is_child_of(root));
}
