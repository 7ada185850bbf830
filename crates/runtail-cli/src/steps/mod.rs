//! A run as steps: what each model call was given, what it chose, what came back, and what changed
//! before the next. `show --step`, `diff` and `report` all read a run this way.

mod calls;
mod change;
mod print;
mod threads;

use foldhash::HashMap;
use runtail_core::otlp::ValueView;
use runtail_core::{keys, summary};
use runtail_mapping::{Content, Decision, FinishReason, Mapping, Message, Part};

pub(crate) use self::calls::Call;
pub(crate) use self::change::Change;
pub(crate) use self::print::Length;
use self::threads::Threads;
use crate::content::Contents;
use crate::run::{Run, RunSpan};

/// One model call, with what followed from it. Whatever was not recorded is empty.
pub(crate) struct Step {
    /// From 1, as in the tree.
    pub(crate) number: usize,
    pub(crate) facts: summary::Step,
    /// The agent that made the call.
    pub(crate) agent: String,
    /// Whether that agent works for another, or for a tool.
    pub(crate) is_delegated: bool,
    pub(crate) context: Vec<Message>,
    /// How many messages the context held, which can be known without them.
    pub(crate) context_len: Option<u64>,
    /// Whether `context` may lack messages or parts of them.
    is_partial: bool,
    /// Why the content is not all there, or not as it was.
    pub(crate) caveat: Option<String>,
    pub(crate) offered: Vec<String>,
    pub(crate) reply: Vec<Message>,
    pub(crate) error: Option<String>,
    pub(crate) calls: Vec<Call>,
    /// What the harness decided before its first step, if this is that step.
    pub(crate) opening_decisions: Vec<Decision>,
    /// What the harness decided between this step and the next.
    pub(crate) decisions: Vec<Decision>,
    /// The index of the step that this one continues.
    pub(crate) previous: Option<usize>,
    /// How the step that continues this one differs from it.
    pub(crate) change: Option<Change>,
}

/// The steps of a run, in order of their start.
pub(crate) fn read(run: &Run<'_>, contents: &Contents) -> Vec<Step> {
    let threads = Threads::of(run);
    // Every step repeats the history, so equal messages share one copy.
    let mut known = HashMap::default();
    let mut steps = Vec::new();
    for (index, facts) in run.summary.steps.iter().enumerate() {
        let mut step = Step::new(index, facts, &threads);
        for span in threads.spans_of_call(facts.span_id) {
            step.fill_from(span, contents);
        }
        for message in step.context.iter_mut().chain(&mut step.reply) {
            let shared = known.entry(message.digest());
            *message = shared.or_insert_with(|| message.clone()).clone();
        }
        steps.push(step);
    }
    for span in &run.spans {
        for (time, decision) in Mapping::read_decisions(&span.view) {
            match threads.step_of_decision(span.view.span_id, time) {
                Some((index, true)) => steps[index].decisions.push(decision),
                Some((index, false)) => steps[index].opening_decisions.push(decision),
                None => {}
            }
        }
    }
    calls::attach(&mut steps, run, &threads, contents);
    for (earlier, later) in threads.links(&steps) {
        let change = Change::between(&steps[earlier], &steps[later]);
        calls::take_results(&mut steps[earlier].calls, &change.added);
        steps[earlier].change = Some(change);
        steps[later].previous = Some(earlier);
    }
    steps
}

impl Step {
    fn new(index: usize, facts: &summary::Step, threads: &Threads<'_>) -> Self {
        Self {
            number: index + 1,
            facts: facts.clone(),
            agent: threads.agent_of(facts).into(),
            is_delegated: threads.is_delegated(facts.span_id),
            context: Vec::new(),
            context_len: None,
            is_partial: false,
            caveat: None,
            offered: Vec::new(),
            reply: Vec::new(),
            error: None,
            calls: Vec::new(),
            opening_decisions: Vec::new(),
            decisions: Vec::new(),
            previous: None,
            change: None,
        }
    }

    /// Takes from one of the call's spans what those inside it did not say.
    fn fill_from(&mut self, span: &RunSpan<'_>, contents: &Contents) {
        let (content, error) = match contents.of(span) {
            Ok(found) => (found.content, found.error),
            Err(why) => {
                self.caveat.get_or_insert(why.to_string());
                (Content::default(), None)
            }
        };
        if self.context.is_empty() && !content.input.is_empty() {
            let state = span.view.get(keys::CONTENT).and_then(ValueView::as_str);
            self.is_partial = state == Some("partial") || span.view.dropped_attributes > 0;
            self.caveat = match state {
                _ if self.is_partial => Some("Only part of this content was recorded.".into()),
                Some("redacted") => Some("This content was redacted.".into()),
                _ => None,
            };
            self.context_len = Some(content.input.len() as u64).filter(|_| !self.is_partial);
            self.context = content.input;
        }
        self.context_len = self.context_len.or(span.facts.context_messages);
        if self.reply.is_empty() {
            self.reply = content.output;
        }
        if self.offered.is_empty() {
            let names = span.facts.tools_offered.iter().map(ToString::to_string);
            self.offered = names.collect();
        }
        if self.offered.is_empty() {
            self.offered = content.tools.into_iter().map(|tool| tool.name).collect();
        }
        if self.calls.is_empty() {
            self.calls = calls::asked(&self.reply, &span.facts);
        }
        if self.facts.failed && self.error.is_none() {
            self.error = error_text(span, error);
        }
    }

    /// The model that served the call, or else the one asked for.
    pub(crate) fn model(&self) -> &str {
        let facts = &self.facts;
        (facts.served_model().or(facts.request_model())).unwrap_or("unknown model")
    }

    /// What left the context after this step with no decision to account for it.
    pub(crate) fn vanished(&self) -> Option<&str> {
        self.change.as_ref()?.vanished.as_deref()
    }

    /// The reply without its tool calls, which `calls` has.
    pub(crate) fn said(&self) -> impl Iterator<Item = &Part> {
        let parts = self.reply.iter().flat_map(Message::parts);
        parts.filter(|part| match part {
            Part::ToolCall(_) => false,
            Part::Text { text } => !text.is_empty(),
            _ => true,
        })
    }

    /// Why the model stopped, unless it simply finished or asked for tools.
    pub(crate) fn odd_finish(&self) -> Option<FinishReason> {
        self.facts.finish_reason.filter(|reason| {
            use FinishReason::{Error, Stop, ToolCall};
            !matches!(reason, Stop | ToolCall) && (*reason != Error || !self.facts.failed)
        })
    }
}

/// A span's kind of error and its message, without saying the kind twice.
fn error_text(span: &RunSpan<'_>, message: Option<String>) -> Option<String> {
    match (span.facts.error_type.as_deref(), message) {
        (Some(kind), Some(text)) if !text.starts_with(kind) => Some(format!("{kind}: {text}")),
        (kind, text) => text.or(kind.map(String::from)),
    }
}

/// A part as a word for its kind, unless it is plain text, and its text. Media are only described.
pub(crate) fn describe_part(part: &Part) -> (Option<String>, std::borrow::Cow<'_, str>) {
    match part {
        Part::Text { text } => (None, text.into()),
        Part::Reasoning { text } => (Some("reasoning".into()), text.into()),
        Part::ToolCall(call) => (
            Some(format!("calls {}", call.name)),
            (&call.arguments).into(),
        ),
        Part::ToolResult { result, .. } => (None, result.into()),
        Part::Blob(media) => {
            let size = crate::units::count(media.source.len() as u64);
            let text = format!("{size} bytes of base64");
            (Some(media.modality.clone()), text.into())
        }
        Part::File(media) | Part::Uri(media) => {
            (Some(media.modality.clone()), (&media.source).into())
        }
        Part::Other { json } => (Some("other".into()), json.into()),
    }
}
