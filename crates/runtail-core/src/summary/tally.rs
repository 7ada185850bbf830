//! Collecting a trace's spans, until it is summarised.

use foldhash::{HashMap, HashSet};
use opentelemetry::{SpanId, TraceId};
use runtail_mapping::{DecisionKind, Facts, FinishReason, SpanRole, ToolOutcome, Usage};

use super::packed::{
    Cost, Index, ModelCall, Names, Node, Notes, Parent, ToolRun, count, short_hash,
};
use super::repeats::{EarlierCall, RepeatStamps};
use super::turn::Turn;
use super::{Reading, RunSummary};
use crate::otlp::FLAG_KNOWS_REMOTE;

/// Collects the spans of one trace. They may come in any order, but repeats are told from first calls
/// most accurately in order of their end.
#[derive(Debug)]
pub struct Tally {
    pub(super) trace_id: TraceId,
    pub(super) nodes: Vec<Node>,
    pub(super) models: Vec<ModelCall>,
    pub(super) tools: Vec<ToolRun>,
    /// Tool calls known from a model's reply, with the index of that model call's node.
    pub(super) requested: Vec<(u32, ToolRun)>,
    pub(super) notes: Vec<Notes>,
    /// Replies that ended badly, as told by a span around the model call, with that span's id.
    pub(super) echoes: Vec<(SpanId, FinishReason)>,
    pub(super) decisions: Vec<(SpanId, DecisionKind)>,
    pub(super) names: Names,
    pub(super) uncertain: bool,
    /// The totals of spans that [`fold`](Self::fold) let go of.
    pub(super) folded: Option<Box<RunSummary>>,
    pub(super) calls: HashMap<u64, EarlierCall>,
    pub(super) turn: Turn,
    /// Present where a span can be delivered twice.
    seen: Option<Box<HashSet<SpanId>>>,
    text_len: usize,
}

impl Tally {
    /// A tally that counts a span once, however often it is delivered.
    pub fn new(trace_id: TraceId) -> Self {
        Self {
            seen: Some(Box::default()),
            ..Self::of_unique_spans(trace_id)
        }
    }

    /// A tally for a source that never delivers a span twice.
    pub fn of_unique_spans(trace_id: TraceId) -> Self {
        Self {
            trace_id,
            nodes: Vec::new(),
            models: Vec::new(),
            tools: Vec::new(),
            requested: Vec::new(),
            notes: Vec::new(),
            echoes: Vec::new(),
            decisions: Vec::new(),
            names: Names::default(),
            uncertain: false,
            folded: None,
            calls: HashMap::default(),
            turn: Turn::default(),
            seen: None,
            text_len: 0,
        }
    }

    /// Empties the tally for another trace, keeping the room that every run needs.
    pub(crate) fn reuse_for(&mut self, trace_id: TraceId) {
        fn emptied<T>(items: &mut Vec<T>) -> Vec<T> {
            items.clear();
            std::mem::take(items)
        }
        self.calls.clear();
        self.seen.iter_mut().for_each(|seen| seen.clear());
        *self = Self {
            nodes: emptied(&mut self.nodes),
            models: emptied(&mut self.models),
            tools: emptied(&mut self.tools),
            requested: emptied(&mut self.requested),
            notes: emptied(&mut self.notes),
            names: Names {
                texts: emptied(&mut self.names.texts),
                heap_len: 0,
            },
            calls: std::mem::take(&mut self.calls),
            seen: self.seen.take(),
            ..Self::of_unique_spans(trace_id)
        };
    }

    /// Adds a span, whose name stands in for the agent's if it is a root. Gives nothing for a span seen before.
    pub fn add(&mut self, span: &Reading<'_>, name: &str) -> Option<RepeatStamps> {
        let Reading { head, facts, .. } = *span;
        if self.has_seen(head.span_id) {
            return None;
        }
        let mut stamps = RepeatStamps::default();
        let call = match facts.role {
            SpanRole::Model => {
                self.add_answer(span, &mut stamps);
                self.add_requested(span, &mut stamps);
                self.add_model_call(span)
            }
            SpanRole::Agent if !facts.usage.is_unknown() => self.add_model_call(span),
            SpanRole::Tool => self.add_tool_run(span, &mut stamps),
            SpanRole::Other => {
                self.add_echo(head.span_id, facts.finish_reason);
                None
            }
            _ => None,
        };
        let knows_parent = head.flags & FLAG_KNOWS_REMOTE != 0;
        let parent = if head.is_entry() {
            Parent::Outside
        } else if knows_parent {
            Parent::Local
        } else {
            Parent::Unknown
        };
        self.add_notes(facts, (parent == Parent::Outside).then_some(name));
        self.decisions
            .extend(facts.decisions.iter().map(|&kind| (head.span_id, kind)));
        self.uncertain |= span.lost_attributes;
        self.nodes.push(Node {
            id: head.span_id,
            parent_id: head.parent_id,
            start: head.start,
            end: head.end.max(head.start),
            call,
            role: facts.role,
            parent,
            failed: facts.failed || facts.tool_outcome == Some(ToolOutcome::Error),
            termination: facts.termination,
        });
        Some(stamps)
    }

    /// Takes note of a span, and says whether it had come before. A few spans need no table.
    #[inline]
    fn has_seen(&mut self, span_id: SpanId) -> bool {
        const SEARCHED: usize = 32;
        let Some(seen) = &mut self.seen else {
            return false;
        };
        if self.nodes.len() < SEARCHED {
            return self.nodes.iter().any(|node| node.id == span_id);
        }
        if seen.is_empty() {
            seen.extend(self.nodes.iter().map(|node| node.id));
        }
        !seen.insert(span_id)
    }

    fn add_model_call(&mut self, span: &Reading<'_>) -> Option<Index> {
        let facts = span.facts;
        let Usage {
            input,
            output,
            cache_read,
            cache_write,
            reasoning,
        } = facts.usage;
        let stated = facts.cost_usd.filter(|usd| usd.is_finite() && *usd >= 0.0);
        self.models.push(ModelCall {
            tokens: [input, output, cache_read, cache_write, reasoning].map(count),
            cost: stated
                .map(Cost::Stated)
                .or(span.price.map(Cost::Priced))
                .unwrap_or(Cost::Unknown),
            instrumentation: span.instrumentation,
            response_id: short_hash(facts.response_id.as_deref()),
            request_model: self.names.add(facts.request_model.as_deref()),
            served_model: self.names.add(facts.response_model.as_deref()),
            first_token_micros: count(
                facts
                    .time_to_first_token
                    .map(|time| time.as_micros() as u64),
            ),
            context_bytes: count(facts.context_bytes),
            context_window: count(span.context_window),
            finish_reason: facts.finish_reason,
        });
        Index::new(self.models.len() - 1)
    }

    fn add_echo(&mut self, span_id: SpanId, reason: Option<FinishReason>) {
        use FinishReason::{Filter, Length, Refusal};
        if let Some(reason @ (Length | Refusal | Filter)) = reason {
            self.echoes.push((span_id, reason));
        }
    }

    fn add_notes(&mut self, facts: &Facts<'_>, root_name: Option<&str>) {
        let describes_run =
            facts.role == SpanRole::Agent || root_name.is_some() || self.notes.is_empty();
        let adds_something =
            facts.flag.is_some() || facts.resolved.is_some() || !facts.tags.is_empty();
        if !(describes_run || adds_something || facts.error_type.is_some()) {
            return;
        }
        let names = &mut self.names;
        self.text_len += facts.tags.len() * size_of::<Index>();
        self.notes.push(Notes {
            node: self.nodes.len(),
            agent: names.add(facts.agent.as_deref()),
            span_name: names.add(root_name),
            conversation_id: names.add(facts.conversation_id.as_deref()),
            error_type: names.add(facts.error_type.as_deref()),
            flag: names.add(
                facts
                    .flag
                    .as_deref()
                    .map(|why| if why.is_empty() { "flagged" } else { why }),
            ),
            resolved: facts.resolved,
            tags: facts.tags.iter().map(|tag| names.add(Some(tag))).collect(),
        });
    }

    /// Counts a decision that its span does not carry yet.
    pub(crate) fn add_decision(&mut self, span_id: SpanId, kind: DecisionKind) {
        self.decisions.push((span_id, kind));
    }

    /// Whether a span is among those added after the first `skipped`.
    pub(crate) fn has_since(&self, span_id: SpanId, skipped: usize) -> bool {
        self.nodes
            .iter()
            .skip(skipped)
            .rev()
            .any(|node| node.id == span_id)
    }

    /// Whether the trace has an agent invocation, a model call or a tool call.
    pub fn is_run(&self) -> bool {
        self.folded.is_some() || self.nodes.iter().any(|node| node.role.makes_run())
    }

    /// How many spans were added since the last [`fold`](Self::fold).
    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    /// Whether no span was added since the last [`fold`](Self::fold).
    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    /// Keeps the totals so far and forgets the spans, so that an endless trace takes bounded memory.
    /// A later call is not seen as a repeat of a forgotten one.
    pub fn fold(&mut self, mut so_far: RunSummary) {
        (so_far.steps, so_far.tools, so_far.invocations) = Default::default();
        let seen = self.seen.as_ref().map(|_| Box::default());
        *self = Self {
            folded: Some(Box::new(so_far)),
            seen,
            ..Self::of_unique_spans(self.trace_id)
        };
    }

    /// The bytes that the tally takes up.
    #[inline]
    pub fn footprint(&self) -> usize {
        fn bytes<T>(items: &Vec<T>) -> usize {
            items.capacity() * size_of::<T>()
        }
        let seen = self
            .seen
            .as_ref()
            .map_or(0, |seen| crate::table_footprint::<SpanId>(seen.capacity()));
        size_of::<Self>()
            + bytes(&self.nodes)
            + bytes(&self.models)
            + bytes(&self.tools)
            + bytes(&self.requested)
            + bytes(&self.notes)
            + bytes(&self.echoes)
            + bytes(&self.decisions)
            + bytes(&self.names.texts)
            + self.names.heap_len
            + self.text_len
            + self.turn.footprint()
            + crate::table_footprint::<(u64, EarlierCall)>(self.calls.capacity())
            + seen
    }
}
