//! The smallest runs and steps, for tests about something else.

use runtail::{Agent, Failure, Message, Reply, Run, ToolCall, TraceId, Usage};

/// Records a model call to `gpt-4o-mini` with 100 input and 10 output tokens.
pub fn chat(run: &Run) {
    let reply = Reply::new(Message::assistant("Done.")).with_usage(Usage::new(100, 10));
    run.chat("openai", "gpt-4o-mini").start().finish(&reply);
}

/// Records a tool call that returns `ok`.
pub fn tool(run: &Run, name: &str, arguments: &str) {
    let call = ToolCall::new(name, arguments);
    run.tool(&call).start().finish("ok");
}

/// Records a run that does `work` and completes.
pub fn completed_run(agent: &Agent, work: impl FnOnce(&Run)) -> TraceId {
    let run = agent.start();
    run.in_scope(|| work(&run));
    let trace_id = run.trace_id();
    run.finish();
    trace_id
}

/// Records a run that does `work` and ends with an error of the kind `broken`.
pub fn failed_run(agent: &Agent, work: impl FnOnce(&Run)) -> TraceId {
    let run = agent.start();
    run.in_scope(|| work(&run));
    let trace_id = run.trace_id();
    run.fail(Failure::new("broken", "it broke"));
    trace_id
}
