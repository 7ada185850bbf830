//! The little that is kept of each span until its trace is summarised. Open runs are many and can be
//! long, so these records are packed.

use std::collections::hash_map::Entry;
use std::num::NonZeroU32;

use compact_str::CompactString;
use foldhash::{HashMap, HashSet};
use opentelemetry::{SpanId, TraceId};
use runtail_mapping::{
    CalledTool, DecisionKind, Facts, FinishReason, Occurrence, SpanRole, Termination, ToolOutcome,
    Usage, keys,
};
use smallvec::SmallVec;

use super::turn::Turn;
use super::{Reading, RunSummary, fingerprint};
use crate::otlp::{FLAG_KNOWS_REMOTE, SpanWriter};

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
    calls: HashMap<u64, EarlierCall>,
    turn: Turn,
    /// Present where a span can be delivered twice.
    seen: Option<Box<HashSet<SpanId>>>,
    text_len: usize,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Node {
    pub(super) id: SpanId,
    pub(super) parent_id: SpanId,
    pub(super) start: u64,
    pub(super) end: u64,
    /// An index into `models` or `tools`, as `role` says. An agent with token counts has a model call too.
    pub(super) call: Option<Index>,
    pub(super) role: SpanRole,
    pub(super) parent: Parent,
    pub(super) failed: bool,
    pub(super) termination: Option<Termination>,
}

/// What a span says about where its parent is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Parent {
    /// It has none in its own process.
    Outside,
    Local,
    Unknown,
}

/// An index that leaves room for `None`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Index(NonZeroU32);

impl Index {
    pub(super) fn new(index: usize) -> Option<Self> {
        NonZeroU32::new(u32::try_from(index + 1).ok()?).map(Self)
    }

    pub(super) fn get(self) -> usize {
        self.0.get() as usize - 1
    }
}

/// A count in four bytes, with room for `None`.
pub(super) type Count = Option<Index>;

fn count(value: Option<u64>) -> Count {
    value.and_then(|value| Index::new(value.min(u64::from(u32::MAX - 1)) as usize))
}

pub(super) fn value(count: Count) -> Option<u64> {
    count.map(|count| count.get() as u64)
}

#[derive(Clone, Copy, Debug)]
pub(super) struct ModelCall {
    /// Input, output, cache read, cache write and reasoning.
    pub(super) tokens: [Count; 5],
    pub(super) cost: Cost,
    pub(super) instrumentation: u32,
    pub(super) response_id: Option<NonZeroU32>,
    pub(super) request_model: Option<Index>,
    pub(super) served_model: Option<Index>,
    pub(super) first_token_micros: Count,
    pub(super) context_bytes: Count,
    pub(super) context_window: Count,
    pub(super) finish_reason: Option<FinishReason>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Cost {
    Unknown,
    Priced(f64),
    Stated(f64),
}

impl Cost {
    pub(super) fn usd(self) -> Option<f64> {
        match self {
            Self::Unknown => None,
            Self::Priced(usd) | Self::Stated(usd) => Some(usd),
        }
    }
}

impl ModelCall {
    pub(super) fn usage(&self) -> Usage {
        let [input, output, cache_read, cache_write, reasoning] = self.tokens.map(value);
        Usage {
            input,
            output,
            cache_read,
            cache_write,
            reasoning,
        }
    }

    pub(super) fn has_usage(&self) -> bool {
        !self.usage().is_unknown()
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct ToolRun {
    /// Shared by all calls with the same name and arguments.
    pub(super) identity: u64,
    pub(super) name: Option<Index>,
    pub(super) call_id: Option<NonZeroU32>,
    pub(super) instrumentation: u32,
    pub(super) same_result: bool,
    /// Whether arguments or a stamp gave it its identity.
    pub(super) is_identified: bool,
}

/// What only a few spans of a trace have.
#[derive(Debug)]
pub(super) struct Notes {
    pub(super) node: usize,
    pub(super) agent: Option<Index>,
    pub(super) span_name: Option<Index>,
    pub(super) conversation_id: Option<Index>,
    pub(super) error_type: Option<Index>,
    pub(super) flag: Option<Index>,
    pub(super) resolved: Option<bool>,
    pub(super) tags: Vec<Option<Index>>,
}

#[derive(Debug)]
struct EarlierCall {
    identity: u64,
    result: Option<NonZeroU32>,
}

/// The short texts of a trace, most of which recur.
#[derive(Debug, Default)]
pub(super) struct Names {
    texts: Vec<CompactString>,
    heap_len: usize,
}

impl Names {
    /// Past this many, a name is stored again rather than searched for.
    const SEARCHED: usize = 48;
    /// A model can invent a name of any length.
    const MAX_LEN: usize = 256;

    fn add(&mut self, text: Option<&str>) -> Option<Index> {
        let text = text.filter(|text| !text.is_empty())?;
        let text = &text[..text.floor_char_boundary(Self::MAX_LEN)];
        let known = self
            .texts
            .iter()
            .take(Self::SEARCHED)
            .position(|known| known == text);
        Index::new(known.unwrap_or_else(|| {
            self.heap_len += if text.len() > size_of::<CompactString>() {
                text.len()
            } else {
                0
            };
            self.texts.push(text.into());
            self.texts.len() - 1
        }))
    }

    pub(super) fn get(&self, index: Option<Index>) -> Option<&CompactString> {
        self.texts.get(index?.get())
    }
}

/// What a span's calls have in common with earlier ones, to be written on the span so that it outlives
/// the arguments and results.
#[derive(Debug, Default)]
pub struct RepeatStamps {
    tool: Option<(Occurrence, Option<bool>)>,
    called: SmallVec<[Occurrence; 2]>,
    answered_alike: bool,
}

impl RepeatStamps {
    /// Appends the stamps that the span with these facts lacks.
    #[inline]
    pub fn write(&self, facts: &Facts<'_>, span: &mut SpanWriter<'_>) {
        let hex = |occurrence: &Occurrence| match occurrence {
            Occurrence::First => CompactString::default(),
            Occurrence::RepeatOf(first) => compact_str::format_compact!("{first:016x}"),
        };
        if let Some((occurrence, same_result)) = self.tool {
            span.value(keys::TOOL_REPEAT, occurrence != Occurrence::First);
            if occurrence != Occurrence::First {
                span.text(keys::TOOL_REPEAT_OF, &hex(&occurrence));
            }
            if let Some(same) = same_result {
                span.value(keys::TOOL_SAME_RESULT, same);
            }
        }
        if self.answered_alike {
            span.value(keys::TOOL_SAME_RESULT, true);
        }
        if facts.called.iter().any(|call| call.occurrence.is_none()) && !self.called.is_empty() {
            span.texts(
                keys::CALLED_TOOLS,
                facts.called.iter().map(|call| &call.name),
            );
            span.texts(keys::CALLED_REPEAT_OF, self.called.iter().map(hex));
        }
    }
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

    fn add_tool_run(&mut self, span: &Reading<'_>, stamps: &mut RepeatStamps) -> Option<Index> {
        let facts = span.facts;
        let call = self.turn.call_of(span);
        let (occurrence, same_result) = self.recall(&facts.tool, call, span.result, id_of(span));
        if facts.tool.occurrence.is_none() && call.is_some() {
            stamps.tool = Some((occurrence, same_result));
        }
        self.tools.push(ToolRun {
            identity: identity(occurrence, id_of(span)),
            name: self.names.add(Some(&facts.tool.name)),
            call_id: short_hash(facts.tool_call_id.as_deref()),
            instrumentation: span.instrumentation,
            same_result: facts.same_result.or(same_result) == Some(true),
            is_identified: span.call.is_some() || facts.tool.occurrence.is_some(),
        });
        Index::new(self.tools.len() - 1)
    }

    /// A model span speaks for the result of the call before it, where no tool span did.
    fn add_answer(&mut self, span: &Reading<'_>, stamps: &mut RepeatStamps) {
        stamps.answered_alike = self.turn.is_answered_alike(span);
        let requested = self.requested.last_mut().map(|(_, run)| run);
        if let Some(run) = self.tools.last_mut().or(requested) {
            run.same_result |= stamps.answered_alike || span.facts.same_result == Some(true);
        }
    }

    fn add_requested(&mut self, span: &Reading<'_>, stamps: &mut RepeatStamps) {
        self.turn.ask(span);
        for (position, (call, &hash)) in span.facts.called.iter().zip(&span.called).enumerate() {
            let own_id = id_of(span).wrapping_add(position as u64);
            let (occurrence, _) = self.recall(call, hash, None, own_id);
            stamps.called.push(occurrence);
            // Replies speak for a run's tools only where it has no tool spans, or those lack arguments.
            if self.tools.last().is_none_or(|run| !run.is_identified) {
                let run = ToolRun {
                    identity: identity(occurrence, own_id),
                    name: self.names.add(Some(&call.name)),
                    call_id: None,
                    instrumentation: span.instrumentation,
                    same_result: false,
                    is_identified: hash.is_some() || call.occurrence.is_some(),
                };
                self.requested.push((self.nodes.len() as u32, run));
            }
        }
    }

    /// Whether a call was made before, and if so whether it got the same result the last time.
    fn recall(
        &mut self,
        call: &CalledTool<'_>,
        hash: Option<u64>,
        result: Option<u64>,
        own_id: u64,
    ) -> (Occurrence, Option<bool>) {
        let result = result.map(|hash| NonZeroU32::MIN | hash as u32);
        match (call.occurrence, hash.map(|hash| self.calls.entry(hash))) {
            (Some(stamped), _) => (stamped, None),
            (None, None) => (Occurrence::First, None),
            (None, Some(Entry::Vacant(slot))) => {
                slot.insert(EarlierCall {
                    identity: own_id,
                    result,
                });
                (Occurrence::First, None)
            }
            (None, Some(Entry::Occupied(slot))) => {
                let earlier = slot.into_mut();
                let before = std::mem::replace(&mut earlier.result, result);
                (
                    Occurrence::RepeatOf(earlier.identity),
                    before.zip(result).map(|(a, b)| a == b),
                )
            }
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
    pub fn add_decision(&mut self, span_id: SpanId, kind: DecisionKind) {
        self.decisions.push((span_id, kind));
    }

    /// Whether a span is among those added after the first `skipped`.
    pub fn has_since(&self, span_id: SpanId, skipped: usize) -> bool {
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

fn id_of(span: &Reading<'_>) -> u64 {
    u64::from_be_bytes(span.head.span_id.to_bytes())
}

fn identity(occurrence: Occurrence, own_id: u64) -> u64 {
    match occurrence {
        Occurrence::First => own_id,
        Occurrence::RepeatOf(first) => first,
    }
}

fn short_hash(text: Option<&str>) -> Option<NonZeroU32> {
    text.filter(|text| !text.is_empty())
        .map(|text| NonZeroU32::MIN | fingerprint::of_text(text) as u32)
}
