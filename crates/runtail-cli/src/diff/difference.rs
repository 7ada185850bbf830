//! The ways in which two steps can differ. What only one of them recorded is no difference.

use std::collections::BTreeSet;

use runtail_core::summary::call_fingerprint;
use runtail_mapping::{Message, Part};
use serde::Serialize;

use crate::steps::{Call, Step, describe_part};

/// What differs, in the order in which a step comes by it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Aspect {
    Model,
    Tools,
    Context,
    Wording,
    Choice,
    Result,
    Decisions,
}

impl Aspect {
    /// Whether runs that differ in this have gone separate ways. Two runs are seldom worded alike.
    pub(super) fn parts_runs(self) -> bool {
        self >= Self::Choice
    }

    pub(super) fn in_words(self) -> &'static str {
        match self {
            Self::Model => "another model served it",
            Self::Tools => "other tools were on offer",
            Self::Context => "the context differs",
            Self::Wording => "the reply is worded differently",
            Self::Choice => "the model chose differently",
            Self::Result => "a tool answered differently",
            Self::Decisions => "the harness decided differently",
        }
    }
}

#[derive(Serialize)]
pub(super) struct Difference {
    pub(super) aspect: Aspect,
    pub(super) a: String,
    pub(super) b: String,
}

/// What a step did, in a line.
pub(super) fn choice(step: &Step) -> String {
    let calls = step.calls.iter().map(|call| match &call.arguments {
        Some(arguments) => format!("{} {arguments}", call.name),
        None => call.name.clone(),
    });
    let calls = calls.collect::<Vec<_>>().join("; ");
    let ending = step.odd_finish().map(|reason| format!("[{reason}] "));
    let ending = ending.unwrap_or_default();
    match (&step.error, wording(step)) {
        (Some(error), _) => format!("failed: {error}"),
        _ if step.facts.failed => "failed".into(),
        _ if !calls.is_empty() => format!("{ending}{calls}"),
        (_, text) if text.is_empty() => format!("{ending}replies"),
        (_, text) => format!("{ending}replies: {text}"),
    }
}

/// Equal for steps that made the same choice. Ids of calls are left out, as they never agree.
pub(super) fn signature(step: &Step, with_arguments: bool) -> impl std::hash::Hash + Ord + use<> {
    let fingerprint = |call: &Call| {
        let arguments = call.arguments.as_deref().filter(|_| with_arguments);
        call_fingerprint(&call.name, arguments.unwrap_or_default())
    };
    let calls: Vec<_> = step.calls.iter().map(fingerprint).collect();
    (step.facts.failed, step.odd_finish(), calls)
}

pub(super) fn between(a: &Step, b: &Step, with_arguments: bool) -> Vec<Difference> {
    let mut found = Vec::new();
    let mut note = |aspect, pair: Option<[String; 2]>| {
        found.extend(
            pair.filter(|[a, b]| a != b)
                .map(|[a, b]| Difference { aspect, a, b }),
        );
    };
    let both = [a, b];
    let both_have = |has: fn(&Step) -> bool| has(a) && has(b);
    let served = both_have(|step| !step.facts.failed);
    note(
        Aspect::Model,
        served.then(|| both.map(|step| step.model().into())),
    );
    let offered = both_have(|step| !step.offered.is_empty());
    note(
        Aspect::Tools,
        offered.then(|| [only_offered(a, b), only_offered(b, a)]),
    );
    let has_context = both_have(|step| !step.context.is_empty());
    note(
        Aspect::Context,
        has_context.then(|| first_other_message(a, b)).flatten(),
    );
    if signature(a, with_arguments) != signature(b, with_arguments) {
        note(Aspect::Choice, Some(both.map(choice)));
    } else {
        let has_reply = both_have(|step| !step.reply.is_empty());
        note(Aspect::Wording, has_reply.then(|| both.map(wording)));
        let mut results = a.calls.iter().zip(&b.calls).map(|(a, b)| outcomes(a, b));
        note(Aspect::Result, results.find(|[a, b]| a != b));
    }
    note(Aspect::Decisions, Some(both.map(decisions)));
    found
}

fn wording(step: &Step) -> String {
    let texts = step.said().filter(|part| matches!(part, Part::Text { .. }));
    texts.map(|part| describe_part(part).1).collect()
}

fn only_offered(step: &Step, other: &Step) -> String {
    let others: BTreeSet<_> = other.offered.iter().collect();
    let own = step.offered.iter().filter(|name| !others.contains(name));
    match own.map(String::as_str).collect::<Vec<_>>().join(", ") {
        names if names.is_empty() => "no others".into(),
        names => format!("also {names}"),
    }
}

fn first_other_message(a: &Step, b: &Step) -> Option<[String; 2]> {
    let text = |message: &Message| {
        let parts = message.parts().iter().map(|part| match part {
            Part::ToolCall(call) => format!("[calls {}]", call.name).into(),
            _ => describe_part(part).1,
        });
        format!(
            "{}: {}",
            message.role(),
            parts.collect::<Vec<_>>().join(" ")
        )
    };
    (0..a.context.len().max(b.context.len())).find_map(|at| {
        let messages = [a, b].map(|step| step.context.get(at));
        if messages[0].map(Message::digest) == messages[1].map(Message::digest) {
            return None;
        }
        let [a, b] = messages.map(|it| it.map_or("no such message".into(), text));
        (a != b).then(|| [a, b].map(|text| format!("message {}, {text}", at + 1)))
    })
}

fn outcomes(a: &Call, b: &Call) -> [String; 2] {
    let texts = [a, b].map(|call| call.result.as_ref().or(call.error.as_ref()));
    let show_text = a.failed() != b.failed() || (a.result.is_some() && b.result.is_some());
    [(a, texts[0]), (b, texts[1])].map(|(call, text)| {
        let verb = if call.failed() { "failed" } else { "returned" };
        match text.filter(|_| show_text) {
            Some(text) => format!("{} {verb}: {text}", call.name),
            None => format!("{} {verb}", call.name),
        }
    })
}

fn decisions(step: &Step) -> String {
    let all = step.opening_decisions.iter().chain(&step.decisions);
    let mut kinds: Vec<_> = all.map(|decision| decision.kind().as_str()).collect();
    kinds.extend(step.vanished().map(|_| "context vanished"));
    match kinds.is_empty() {
        true => "nothing".into(),
        false => kinds.join(", "),
    }
}
