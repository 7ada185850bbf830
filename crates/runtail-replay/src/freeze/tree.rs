//! Putting each call under the agent or the tool call that made it.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use opentelemetry::SpanId;
use runtail::{
    Failure, Message, Part, Reply, Role, RunSummary, Termination, ToolCall, ToolDefinition,
};
use runtail_core::keys;
use runtail_mapping::{SpanRole, SpanSource, ToolOutcome};

use super::infer::{self, Gaps};
use super::{FreezeError, RecordedSpan};
use crate::recording::{Event, Recording, Step, ToolRun, Turn, cancelled, queues};

/// The deepest nesting of agents and tools.
const MAX_DEPTH: usize = 24;
/// A second span about a call is among this many that start just before or just after the first.
const NEIGHBOURS: usize = 8;

type Span<'a> = &'a RecordedSpan<'a>;

struct Tree<'a> {
    /// By the agent or tool span that they are under, and in order of their start.
    members: HashMap<Option<SpanId>, Vec<Member<'a>>>,
    has_tool_spans: bool,
}

/// An agent, or a call with the span that says most about it.
#[derive(Clone, Copy)]
struct Member<'a> {
    span: Span<'a>,
    told_by: Span<'a>,
    step: Option<&'a runtail::Step>,
    failed: bool,
}

pub(super) fn has_tool_spans(spans: &[RecordedSpan<'_>]) -> bool {
    spans.iter().any(|span| span.facts.role == SpanRole::Tool)
}

/// The outermost agents.
pub(super) fn recordings(
    run: &RunSummary,
    spans: &[RecordedSpan<'_>],
) -> Result<Vec<Arc<Recording>>, FreezeError> {
    let tree = Tree::new(run, spans);
    let mut runs = tree.runs_under(None, 0)?;
    if let [only] = &mut runs[..] {
        let only = Arc::make_mut(only);
        only.ended = Some(run.termination);
        if only.agent.is_empty() {
            only.agent.clone_from(&run.agent);
        }
    } else if let Some(last) = runs.last_mut().filter(|_| run.failed()) {
        let last = Arc::make_mut(last);
        last.ended = last.ended.max(Some(run.termination));
    }
    if runs.is_empty() {
        Err(FreezeError::Empty)
    } else {
        Ok(runs)
    }
}

/// Only runtail's recording API numbers its calls.
fn is_ours(span: Span<'_>) -> bool {
    span.facts.step.is_some()
}

fn has_content(span: Span<'_>) -> bool {
    let content = &span.content;
    !content.input.is_empty()
        || !content.output.is_empty()
        || content.result.is_some()
        || content.arguments.is_some()
}

impl<'a> Tree<'a> {
    fn new(run: &'a RunSummary, spans: &'a [RecordedSpan<'a>]) -> Self {
        let by_id: HashMap<_, _> = spans.iter().map(|span| (span.view.span_id, span)).collect();
        let steps: HashMap<_, _> = run.steps.iter().map(|step| (step.span_id, step)).collect();
        let tools: HashMap<_, _> = run.tools.iter().map(|tool| (tool.span_id, tool)).collect();
        let counts = |span: &Span<'_>| match span.facts.role {
            SpanRole::Agent | SpanRole::UserTurn => true,
            SpanRole::Model => steps.contains_key(&span.view.span_id),
            SpanRole::Tool => tools.contains_key(&span.view.span_id),
            SpanRole::Other => false,
        };
        let (counted, mut doubles): (Vec<_>, Vec<_>) = spans.iter().partition(counts);
        doubles.retain(|span| span.facts.role != SpanRole::Other && has_content(span));
        doubles.sort_by_key(|span| span.view.start);
        let doubles = queues(doubles.into_iter().map(|span| (kind_of_call(span), span)));
        let holders = counted
            .iter()
            .filter(|span| matches!(span.facts.role, SpanRole::Agent | SpanRole::Tool));
        let mut holder_of: HashMap<_, _> = holders
            .map(|span| (span.view.span_id, Some(span.view.span_id)))
            .collect();

        let mut members: HashMap<_, Vec<_>> = HashMap::default();
        for span in counted {
            let id = span.view.span_id;
            let step = steps.get(&id).copied();
            let failed = step
                .map(|step| step.failed)
                .or(tools.get(&id).map(|tool| tool.failed));
            let member = Member {
                span,
                told_by: doubles
                    .get(&kind_of_call(span))
                    .map_or(span, |doubles| best_account(span, doubles)),
                step,
                failed: failed.unwrap_or(span.facts.failed),
            };
            members
                .entry(holder(span.view.parent_id, &by_id, &mut holder_of))
                .or_default()
                .push(member);
        }
        for members in members.values_mut() {
            members.sort_by_key(|member| (member.span.view.start, member.span.view.end));
        }
        Self {
            members,
            has_tool_spans: has_tool_spans(spans),
        }
    }

    /// The agents under a tool call or at the top. Calls with no agent above them make a nameless one.
    fn runs_under(
        &self,
        holder: Option<SpanId>,
        depth: usize,
    ) -> Result<Vec<Arc<Recording>>, FreezeError> {
        let events = self.events_under(holder, depth)?;
        let agents = events.iter().map(|event| match event {
            Event::Subagent(run) => Some(Arc::clone(run)),
            _ => None,
        });
        let nameless = |events| {
            vec![Arc::new(Recording {
                agent: String::new(),
                ended: Some(Termination::Completed),
                events,
            })]
        };
        Ok(agents
            .collect::<Option<_>>()
            .unwrap_or_else(|| nameless(events)))
    }

    fn events_under(
        &self,
        holder: Option<SpanId>,
        depth: usize,
    ) -> Result<Vec<Event>, FreezeError> {
        if depth > MAX_DEPTH {
            return Err(FreezeError::TooLarge(format!(
                "its agents and tools nest more than {MAX_DEPTH} deep"
            )));
        }
        let members = self.members.get(&holder).map_or(&[][..], Vec::as_slice);
        let mut events = Vec::new();
        for member in members {
            // A stand-in for a call that was going on at a crash has nothing to give back.
            let is_stand_in = member.span.view.get(keys::UNFINISHED).is_some();
            events.extend(match member.span.facts.role {
                SpanRole::Agent => self.agent(member.span, depth)?.map(Event::Subagent),
                _ if is_stand_in => None,
                SpanRole::Model => Some(Event::Model(Arc::new(step(member)?))),
                SpanRole::Tool => {
                    let subagents = self.runs_under(Some(member.span.view.span_id), depth + 1)?;
                    Some(Event::Tool(Arc::new(ToolRun {
                        subagents,
                        ..tool(member)
                    })))
                }
                _ => Some(Event::User(turn(member))),
            });
        }
        let gaps = Gaps {
            no_tool_spans: !self.has_tool_spans,
            foreign: !members.iter().any(|member| is_ours(member.told_by)),
        };
        infer::complete(events, gaps)
    }

    /// Nothing for another instrumentation's agent span that made no call.
    fn agent(&self, span: Span<'_>, depth: usize) -> Result<Option<Arc<Recording>>, FreezeError> {
        let (facts, id) = (span.facts, span.view.span_id);
        let events = self.events_under(Some(id), depth + 1)?;
        let agent = facts
            .agent
            .as_deref()
            .unwrap_or(span.view.name())
            .to_owned();
        let ended = facts.termination.unwrap_or(if facts.failed {
            Termination::Error
        } else {
            Termination::Completed
        });
        let is_foreign = span.view.get(runtail_mapping::keys::TERMINATION).is_none();
        Ok(match &events[..] {
            [] if is_foreign || depth == 0 => None,
            // Some frameworks write two spans for one invocation.
            [Event::Subagent(inner)] if is_foreign && inner.agent == agent => {
                Some(Arc::clone(inner))
            }
            _ => Some(Arc::new(Recording {
                agent,
                ended: Some(ended),
                events,
            })),
        })
    }
}

/// The nearest agent or tool span at or above `id`. `known` is filled in on the way.
fn holder(
    mut id: SpanId,
    by_id: &HashMap<SpanId, Span<'_>>,
    known: &mut HashMap<SpanId, Option<SpanId>>,
) -> Option<SpanId> {
    let mut passed = HashSet::default();
    let found = loop {
        match (known.get(&id), by_id.get(&id)) {
            (Some(&found), _) => break found,
            (None, Some(span)) if passed.insert(id) => id = span.view.parent_id,
            _ => break None,
        }
    };
    known.extend(passed.into_iter().map(|id| (id, found)));
    found
}

fn kind_of_call(span: Span<'_>) -> (SpanRole, &str) {
    (span.facts.role, &span.facts.tool.name)
}

/// Of the spans that describe one call, ours if there is one, since a replay will be compared with it.
fn best_account<'a>(span: Span<'a>, doubles: &VecDeque<Span<'a>>) -> Span<'a> {
    let rank = |span: &Span<'_>| (has_content(span), is_ours(span));
    if rank(&span) == (true, true) {
        return span;
    }
    let at = doubles.partition_point(|other| other.view.start < span.view.start);
    let near = doubles.range(at.saturating_sub(NEIGHBOURS)..doubles.len().min(at + NEIGHBOURS));
    let same_call = near
        .copied()
        .filter(|other| other.view.start < span.view.end && span.view.start < other.view.end);
    let distance = |other: &Span<'_>| std::cmp::Reverse(other.view.start.abs_diff(span.view.start));
    same_call
        .chain([span])
        .max_by_key(|other| (rank(other), distance(other)))
        .unwrap_or(span)
}

fn failure(member: &Member<'_>) -> Failure {
    let accounts = [member.told_by, member.span];
    let kind = accounts
        .iter()
        .find_map(|span| span.facts.error_type.as_deref());
    let message = accounts
        .iter()
        .find_map(|span| span.content.result.as_ref().or(span.error.as_ref()));
    Failure::new(
        kind.unwrap_or("_OTHER").to_owned(),
        message.cloned().unwrap_or_default(),
    )
}

fn step(member: &Member<'_>) -> Result<Step, FreezeError> {
    let RecordedSpan { facts, content, .. } = member.told_by;
    let (Some(summary), true) = (member.step, has_content(member.told_by) || member.failed) else {
        return Err(FreezeError::NoMessages);
    };
    // One instrumentation writes "no text" as a JSON string.
    let is_filler = |part: &&Part| !is_ours(member.told_by) && **part == Part::text(r#""""#);
    let parts = content.output.iter().flat_map(Message::parts);
    let parts = parts.filter(|part| !is_filler(part)).cloned();
    let mut reply = Reply::new(Message::new(Role::Assistant, parts.collect()));
    reply.finish_reason = summary.finish_reason.unwrap_or(reply.finish_reason);
    reply.raw_finish_reason = facts
        .raw_finish_reason
        .as_deref()
        .filter(|&raw| raw != reply.finish_reason.as_str())
        .map(Into::into);
    reply.model = summary.served_model().map(Into::into);
    (reply.usage, reply.cost_usd) = (summary.usage, summary.cost_usd);
    Ok(Step {
        provider: facts.provider.as_deref().unwrap_or_default().into(),
        model: summary.request_model().unwrap_or_default().into(),
        messages: content.input.clone(),
        tools: match &content.tools[..] {
            [] => facts
                .tools_offered
                .iter()
                .map(|name| ToolDefinition::new(&**name))
                .collect(),
            tools => tools.into(),
        },
        result: if member.failed {
            Err(failure(member))
        } else {
            Ok(reply)
        },
    })
}

fn tool(member: &Member<'_>) -> ToolRun {
    let RecordedSpan { facts, content, .. } = member.told_by;
    let call = ToolCall {
        id: facts.tool_call_id.as_deref().map(Into::into),
        name: facts.tool.name.to_string(),
        arguments: content.arguments.clone().unwrap_or_default(),
    };
    let result = match &content.result {
        _ if was_emptied(member) => Err(Failure::new(infer::UNKNOWN, "")),
        _ if facts.tool_outcome == Some(ToolOutcome::Cancelled) => cancelled(),
        _ if member.failed => Err(failure(member)),
        Some(result) => Ok(result.clone()),
        None if content.arguments.is_some() && is_ours(member.told_by) => Ok(String::new()),
        None => Err(Failure::new(infer::UNKNOWN, "")),
    };
    ToolRun::new(call, result)
}

fn was_emptied(member: &Member<'_>) -> bool {
    let says_removed =
        |key| member.told_by.view.get(key).and_then(|it| it.as_str()) == Some("removed");
    !has_content(member.told_by) && (says_removed(keys::CONTENT) || says_removed(keys::ERROR_TEXT))
}

fn turn(member: &Member<'_>) -> Turn {
    let said = match member.span.content.output.first() {
        _ if member.failed => Err(failure(member)),
        Some(message) => Ok(message.clone()),
        None => cancelled(),
    };
    Turn {
        said,
        inferred: false,
    }
}
