//! `runtail show --step` and `runtail diff`

use serde_json::{Value, json};

use crate::harness::{Outcome, Sandbox};
use crate::recorded::data;
use crate::spans::{Run, lines, request, three_runs, trace_id};

fn text(role: &str, content: &str) -> Value {
    json!({"role": role, "parts": [{"type": "text", "content": content}]})
}

fn asks(query: &str) -> Value {
    json!({"role": "assistant", "parts": [{"type": "tool_call", "id": query, "name": "search", "arguments": {"q": query}}]})
}

fn found(query: &str, response: &str) -> Value {
    json!({"role": "tool", "parts": [{"type": "tool_call_response", "id": query, "response": response}]})
}

fn step(run: Run, context: &[Value], reply: Value) -> Run {
    let attributes = json!({
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": "small",
        "gen_ai.usage.input_tokens": 100 * context.len(),
        "gen_ai.tool.definitions": r#"[{"type":"function","name":"search"},{"type":"function","name":"refund"}]"#,
        "gen_ai.input.messages": json!(context).to_string(),
        "gen_ai.output.messages": json!([reply]).to_string(),
    });
    run.call("chat", attributes)
}

fn opening() -> Vec<Value> {
    vec![text("system", "Be brief."), text("user", "Find it.")]
}

/// A run with no tool spans that searches for each query and gets its answer.
fn searches(number: u64, turns: &[(&str, &str)]) -> Run {
    let (mut run, mut context) = (Run::new(number, "support"), opening());
    for (query, answer) in turns {
        run = step(run, &context, asks(query));
        context.extend([asks(query), found(query, answer)]);
    }
    step(run, &context, text("assistant", "Done."))
}

/// A run whose second step gets the first one's history after `edit`, and after these decisions.
fn edited(edit: impl Fn(&mut Vec<Value>), decisions: &[Value]) -> Sandbox {
    let mut context = [
        opening(),
        vec![asks("a"), found("a", "a long first answer")],
    ]
    .concat();
    let mut run = step(Run::new(1, "support"), &context, asks("b")).tool("search", r#"{"q":"b"}"#);
    for decision in decisions {
        run = run.call("runtail.decision", decision.clone());
    }
    context.extend([asks("b"), found("b", "private result")]);
    edit(&mut context);
    Sandbox::holding(lines([step(run, &context, text("assistant", "Done."))]))
}

fn pruned(removed: &[usize]) -> Value {
    json!({"runtail.decision.kind": "context_pruned", "runtail.decision.removed": removed})
}

#[test]
fn a_step_has_its_context_offer_choice_results_and_change() {
    let sandbox = edited(|context| drop(context.drain(2..4)), &[]);
    let outcome = sandbox.run("show a traces --step 1");
    let expected = r#"Step 1 of 2  support, small, 1.0s

Context  4 messages, 400 tokens
  1    system    Be brief.
  2    user      Find it.
  3    assistant [calls search] {"q":"a"}
  4    tool      a long first answer

Tools on offer
  search, refund

The model chose
  search {"q":"b"}

What came back
  tool 1: search  1.0s
    private result

Before step 2  4 → 4 messages, 400 → 400 tokens
  ! 2 messages left the context with no recorded decision.
  - 3  assistant [calls search] {"q":"a"}
  - 4  tool      a long first answer
  +    assistant [calls search] {"q":"b"}
  +    tool      private result
"#;
    assert_eq!(outcome.text().split_once("\n\n").unwrap().1, expected);
    let tree = sandbox.run("show a traces");
    assert!(tree.text().contains("! After step 1: 2 messages left"));
    for number in [0, 3] {
        let outcome = sandbox.run(&format!("show a traces --step {number}"));
        outcome.refused_with("the run has 2 steps");
    }
}

#[test]
fn only_a_loss_that_no_decision_covers_is_pointed_out() {
    let alarm = |edit: fn(&mut Vec<Value>), decisions: &[Value]| {
        let outcome = edited(edit, decisions).run("show a traces --step 1");
        let mut lines = outcome.text().lines();
        lines.find_map(|line| line.strip_prefix("  ! ").map(String::from))
    };
    let forget: fn(&mut Vec<Value>) = |context| drop(context.drain(2..4));
    assert_eq!(alarm(|_| {}, &[]), None);
    assert_eq!(alarm(forget, &[pruned(&[2, 3])]), None);
    assert_eq!(
        alarm(forget, &[pruned(&[2])]).unwrap(),
        "2 messages left the context, and decisions account for 1."
    );
    assert_eq!(alarm(|it| it[0] = text("system", "Be short."), &[]), None);
    assert_eq!(alarm(|it| *it = vec![text("user", "Grade it.")], &[]), None);
    let reminded = |it: &mut Vec<Value>| it[1] = text("user", "Find it. Two steps are left.");
    assert_eq!(alarm(reminded, &[]), None);
    let replaced = alarm(|it| it[3] = found("a", "[removed to save room]"), &[]);
    assert!(replaced.unwrap().starts_with("1 message left"));
    let masked = alarm(|context| context[3] = found("a", "gone"), &[]);
    assert!(masked.unwrap().starts_with("1 message left"));
}

#[test]
#[ignore = "needs ../shared/data"]
fn a_return_from_an_agent_that_has_no_span_is_no_loss() {
    let file = data("traces/smolagents-research.otlp-array.json");
    let outcome = Outcome::of(Sandbox::new().command("show ba8ab01b --step 5").arg(file));
    assert!(outcome.text().contains("step 6 starts a new context"));
    assert!(!outcome.text().contains("left the context"));
}

#[test]
fn with_no_content_a_loss_shows_in_the_sizes() {
    let sized = |run: Run, tokens: u64| {
        run.call(
            "chat",
            json!({"gen_ai.operation.name": "chat", "gen_ai.usage.input_tokens": tokens}),
        )
    };
    let run = [1000, 2000, 900]
        .into_iter()
        .fold(Run::new(1, "support"), sized);
    let run = sized(run.call("runtail.decision", pruned(&[1])), 300);
    let sandbox = Sandbox::holding(lines([run]));
    let tree = sandbox.run("show a traces");
    let alarms: Vec<_> = tree
        .text()
        .lines()
        .filter(|it| it.starts_with('!'))
        .collect();
    assert_eq!(
        alarms,
        ["! After step 2: The context fell from 2,000 to 900 tokens with no recorded decision."]
    );
    let step = sandbox.run("show a traces --step 3");
    assert!(step.text().contains("messages were not recorded"));
    assert!(step.text().contains("◆ context_pruned"));
}

#[test]
fn a_subagent_does_not_interrupt_its_parent() {
    let run = step(Run::new(1, "support"), &opening(), asks("a")).tool("search", "{}");
    let run = step(run, &[text("user", "Look.")], text("assistant", "Seen."));
    let mut spans = step(run, &opening(), text("assistant", "Done.")).spans();
    spans[2]["parentSpanId"] = spans[1]["spanId"].clone();
    let sandbox = Sandbox::holding(request(&spans).to_string());
    let shown = |number| {
        sandbox
            .run(&format!("show a traces --step {number}"))
            .stdout
    };
    assert!(shown(1).contains("Before step 3"));
    assert!(shown(2).contains("no step continues this one"));
}

#[test]
fn long_text_is_cut_unless_asked_for_and_never_steers_the_terminal() {
    let answer = format!("\x1b[2J{}the end", "line\n".repeat(50));
    let sandbox = Sandbox::holding(lines([searches(1, &[("a", &answer)])]));
    let (short, full) = ("show a traces --step 1", "show a traces --step 1 --full");
    let [short, full] = [short, full].map(|line| sandbox.run(line).text().to_owned());
    assert!(short.contains("39 more lines") && !short.contains("the end"));
    assert!(full.contains("the end") && full.contains(r"\u{1b}[2J"));
    assert!(!short.contains('\x1b') && !full.contains('\x1b'));
}

fn diff(options: &str, a: Run, b: Run) -> String {
    let line = format!("diff {} {} traces {options}", trace_id(1), trace_id(2));
    Sandbox::holding(lines([a, b])).run(&line).text().into()
}

#[test]
fn diff_finds_the_parting_and_aligns_a_detour() {
    let direct = || searches(1, &[("a", "1"), ("c", "3")]);
    let detour = || searches(2, &[("a", "1"), ("b", "2"), ("c", "3")]);
    let expected = r#"They part at step 2
  the model chose differently
    A  search {"q":"c"}
    B  search {"q":"b"}

   A                       B
1  search {"q":"a"}  =  1  search {"q":"a"}
                     >  2  search {"q":"b"}
2  search {"q":"c"}  =  3  search {"q":"c"}
3  replies: Done.    =  4  replies: Done.
"#;
    let text = diff("", direct(), detour());
    assert!(text.contains(expected), "{text}");
    let object: Value = serde_json::from_str(&diff("--json", direct(), detour())).unwrap();
    assert_eq!(object["parting"]["step"], 2);
    assert_eq!(object["parting"]["differences"][0]["aspect"], "choice");
    assert_eq!(
        object["steps"][1],
        json!({"a": null, "b": 2, "differences": []})
    );
}

#[test]
fn diff_aligns_calls_of_one_tool_where_no_arguments_agree() {
    let replying_first = step(Run::new(2, "support"), &opening(), text("assistant", "Hm."));
    let b = step(replying_first, &opening(), asks("y"));
    let b = step(b, &opening(), text("assistant", "Done."));
    let object: Value =
        serde_json::from_str(&diff("--json", searches(1, &[("x", "1")]), b)).unwrap();
    let rows = object["steps"].as_array().unwrap().iter();
    let rows: Value = rows.map(|row| json!([row["a"], row["b"]])).collect();
    assert_eq!(rows, json!([[null, 1], [1, 2], [2, 3]]));
}

#[test]
fn diff_tells_a_result_from_a_choice_and_knows_equal_runs() {
    let answered = |number, answer| searches(number, &[("a", "1"), ("b", answer)]);
    let text = diff("", answered(1, "yes"), answered(2, "no"));
    let expected = "step 2\n  a tool answered differently\n    A  search returned: yes\n";
    assert!(text.contains(expected), "{text}");
    assert!(diff("", answered(1, "yes"), answered(2, "yes")).contains("the same steps"));

    let calling = |number, arguments| {
        Run::new(number, "a")
            .chat(9, "tool_calls")
            .tool("f", arguments)
    };
    let reordered = diff(
        "",
        calling(1, r#"{"a":1,"b":2}"#),
        calling(2, r#"{"b":2.0, "a":1}"#),
    );
    assert!(reordered.contains("the same steps"));
    let longer = diff("", calling(1, "{}"), calling(2, "{}").chat(9, "stop"));
    assert!(longer.contains("step 2\n  only one run goes on\n    A  has ended"));
    let sandbox = Sandbox::holding(lines(three_runs()));
    let outcome = sandbox.run("diff a0000001 0b traces");
    outcome.refused_with("no trace id in traces starts with 0b");
}
