//! A run's waterfall and steps, as the page reads them. `page/types.d.ts` names the same shapes.

use foldhash::HashMap;
use runtail_mapping::Decision;
use serde_json::{Value, json};

use super::pool::Pool;
use crate::content::Contents;
use crate::run::{self, Kind, Line, Run, describe_decision, without_noise};
use crate::steps::{self, Call, Change, Step};
use crate::terminal::{BAD, ODD, shorten};

pub(super) struct Detail {
    lines: Vec<Line>,
    hidden_spans: usize,
    steps: Vec<Step>,
}

impl Detail {
    pub(super) fn of(run: &Run<'_>, contents: &Contents) -> Self {
        let (lines, hidden_spans) = run.tree(run::Detail::Calls);
        Self {
            lines,
            hidden_spans,
            steps: steps::read(run, contents),
        }
    }

    pub(super) fn has_vanished_context(&self) -> bool {
        self.steps.iter().any(|step| step.vanished().is_some())
    }

    pub(super) fn to_json(&self, pool: &mut Pool) -> String {
        let mut askers = HashMap::default();
        for step in &self.steps {
            let numbered = |call| Some((Call::number(call)?, (step.number, call)));
            askers.extend(step.calls.iter().filter_map(numbered));
        }
        let lines = array(self.lines.iter().map(|it| line(it, &askers, pool)));
        let steps = array(self.steps.iter().map(|it| self.step(it, pool)));
        let hidden = self.hidden_spans;
        format!(r#"{{"lines":{lines},"hidden_spans":{hidden},"steps":{steps}}}"#)
    }

    /// A context is stored as how much of the previous one it starts with, and the rest.
    fn step(&self, step: &Step, pool: &mut Pool) -> Value {
        let before = step.previous.map_or(&[][..], |at| &self.steps[at].context);
        let pairs = before.iter().zip(&step.context);
        let shared = pairs.take_while(|(a, b)| a.digest() == b.digest()).count();
        let rest: Vec<_> = (step.context[shared..].iter().map(|it| pool.message(it))).collect();
        let facts = &step.facts;
        without_gaps(json!({
            "agent": step.agent,
            "delegated": step.is_delegated,
            "model": step.model(),
            "seconds": facts.duration.as_secs_f64(),
            "usage": facts.usage,
            "bytes": facts.context_bytes,
            "window": facts.context_window,
            "cost": facts.cost_usd.map(without_noise),
            "finish": facts.finish_reason,
            "odd_finish": step.odd_finish().is_some(),
            "failed": facts.failed,
            "error": step.error.as_deref().map(|text| pool.text(text)),
            "caveat": step.caveat,
            "previous": step.previous,
            "context_len": step.context_len,
            "shared": shared,
            "rest": rest,
            "offered": pool.text(&step.offered.join("\n")),
            "said": step.said().map(|part| pool.part(part)).collect::<Vec<_>>(),
            "calls": step.calls.iter().map(|it| call(it, pool)).collect::<Vec<_>>(),
            "opening_decisions": decisions(&step.opening_decisions),
            "decisions": decisions(&step.decisions),
            "change": step.change.as_ref().map(|it| change(it, pool)),
        }))
    }
}

/// `askers` has each tool call by its number, with the step that asked for it.
fn line(line: &Line, askers: &HashMap<usize, (usize, &Call)>, pool: &mut Pool) -> Value {
    let asker = match line.kind {
        Kind::Tool(number) => askers.get(&number),
        _ => None,
    };
    let arguments = asker.and_then(|(_, call)| call.arguments.as_deref());
    let (kind, step) = match line.kind {
        Kind::Agent => ("agent", None),
        Kind::Step(number) => ("step", Some(number)),
        Kind::Tool(_) => ("tool", asker.map(|&(step, _)| step)),
        Kind::Decision => ("decision", None),
        Kind::Other => ("other", None),
    };
    let notes = line.notes.iter().map(|(style, text)| {
        let tone = [(BAD, "bad"), (ODD, "odd")]
            .into_iter()
            .find(|it| it.0 == *style);
        (tone.map_or("", |it| it.1), shorten(text, 200))
    });
    without_gaps(json!({
        "kind": kind,
        "step": step,
        "label": shorten(&line.label, 200),
        "arguments": arguments.map(|text| pool.text(text)),
        "depth": line.depth,
        "at": line.at.as_secs_f64(),
        "seconds": line.took.map(|took| took.as_secs_f64()),
        "failed": line.failed,
        "notes": notes.collect::<Vec<_>>(),
    }))
}

fn call(call: &Call, pool: &mut Pool) -> Value {
    let mut text = |text: Option<&str>| text.map(|text| pool.text(text));
    without_gaps(json!({
        "name": call.name,
        "arguments": text(call.arguments.as_deref()),
        "result": text(call.distinct_result()),
        "error": text(call.error.as_deref()),
        "failed": call.failed(),
        "seconds": call.duration.map(|took| took.as_secs_f64()),
        "notes": call.oddities(),
    }))
}

fn change(change: &Change, pool: &mut Pool) -> Value {
    without_gaps(json!({
        "next": change.next,
        "notes": change.notes,
        "vanished": change.vanished,
        "removed": change.removed.iter().map(|(position, _)| position).collect::<Vec<_>>(),
        "added": change.added.iter().map(|it| pool.message(it)).collect::<Vec<_>>(),
    }))
}

fn decisions(decisions: &[Decision]) -> Value {
    let described = |it: &Decision| json!([it.kind(), describe_decision(it)]);
    decisions.iter().map(described).collect()
}

/// Each item becomes text at once, because a tree of a long run would take many times the room.
fn array(items: impl Iterator<Item = Value>) -> String {
    let texts: Vec<_> = items.map(|item| item.to_string()).collect();
    format!("[{}]", texts.join(","))
}

/// Leaves out the members that are null or false, which most are.
fn without_gaps(mut object: Value) -> Value {
    if let Some(members) = object.as_object_mut() {
        members.retain(|_, value| !matches!(value, Value::Null | Value::Bool(false)));
    }
    object
}
