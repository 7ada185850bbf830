//! Several spans often describe one call: a framework's wraps its client's, or two instrumentations
//! write one each, side by side. Here they become one.

use std::collections::VecDeque;

use foldhash::HashMap;
use runtail_mapping::{FinishReason, SpanRole};

use super::packed::{Cost, ModelCall, Node, ToolRun};
use super::tally::Tally;
use super::tree::Place;

/// A call, with all that its spans say.
#[derive(Clone, Copy, Debug)]
pub(super) struct Call<T> {
    /// The index of the node that stands for it.
    pub(super) node: usize,
    pub(super) failed: bool,
    pub(super) details: T,
}

/// What merging needs to know of a kind of call.
pub(super) trait Details: Copy {
    const ROLE: SpanRole;
    fn all(tally: &Tally) -> &[Self];
    fn instrumentation(&self) -> u32;
    /// Whether it has counts that a span around several calls would repeat.
    fn has_counts(&self) -> bool {
        false
    }
    /// Whether a span directly around `inner` describes the same call.
    fn wraps(&self, inner: &Self, tally: &Tally) -> bool;
    /// Whether two spans at the same time, by different instrumentations, describe the same call.
    fn is_twin(a: &Call<Self>, b: &Call<Self>, tally: &Tally) -> bool;
    /// Takes what `other` adds. `sole` says that no other call has a share in its counts.
    fn absorb(&mut self, other: &Self, sole: bool);
}

/// The calls of one kind in order of their start, each once.
pub(super) fn calls<T: Details>(tally: &Tally, places: &[Place]) -> Vec<Call<T>> {
    let nodes = &tally.nodes;
    let call_at = |index: usize| {
        let node = &nodes[index];
        let details = *T::all(tally).get(node.call.filter(|_| node.role == T::ROLE)?.get())?;
        Some(Call {
            node: index,
            failed: node.failed,
            details,
        })
    };
    let wrapper_of = |call: &Call<T>| {
        places[call.node]
            .owner
            .and_then(call_at)
            .filter(|outer| outer.details.wraps(&call.details, tally))
    };
    let mut calls = Vec::with_capacity(T::all(tally).len());
    calls.extend((0..nodes.len()).filter_map(call_at));
    calls.sort_by_key(|call| (nodes[call.node].start, nodes[call.node].end));
    if calls.iter().any(|call| wrapper_of(call).is_some()) {
        unwrap_nested(&mut calls, nodes.len(), wrapper_of);
    }
    if calls
        .iter()
        .any(|call| call.details.instrumentation() != calls[0].details.instrumentation())
    {
        calls = join_twins(calls, tally);
    }
    calls
}

/// Some instrumentations end a call's span when its stream opens, and report the reply in a span of no
/// length. That one then stands for the call, since it knows the tools asked for.
pub(super) fn join_reports(calls: &mut Vec<Call<ModelCall>>, tally: &Tally, places: &[Place]) {
    let is_instant = |call: &Call<ModelCall>| {
        let node = &tally.nodes[call.node];
        node.start == node.end
    };
    if !calls.iter().any(is_instant) {
        return;
    }
    let mut opened: HashMap<_, VecDeque<usize>> = HashMap::default();
    let mut is_reported = vec![false; calls.len()];
    for position in 0..calls.len() {
        let call = calls[position];
        let sibling_key = |node: usize| {
            let span = &tally.nodes[node];
            let details = tally
                .models
                .get(span.call.filter(|_| span.role == SpanRole::Model)?.get())?;
            let is_silent = !details.has_usage() && details.finish_reason.is_none() && !span.failed;
            Some(((span.parent_id, details.instrumentation), is_silent))
        };
        if is_instant(&call) {
            let key = sibling_key(call.node).filter(|(_, is_silent)| !is_silent);
            if let Some(first) = key.and_then(|(key, _)| opened.get_mut(&key)?.pop_front()) {
                let opening = calls[first].details;
                calls[position].details.absorb(&opening, true);
                is_reported[first] = true;
            }
        } else {
            // The span that opened the stream may be around the client's own.
            let spans = [Some(call.node), places[call.node].owner]
                .into_iter()
                .flatten();
            for (key, _) in spans
                .filter_map(sibling_key)
                .filter(|(_, is_silent)| *is_silent)
            {
                opened.entry(key).or_default().push_back(position);
            }
        }
    }
    let mut is_reported = is_reported.into_iter();
    calls.retain(|_| is_reported.next() == Some(false));
}

/// Gives the last call directly under a span the finish reason that only that span states.
pub(super) fn add_echoes(calls: &mut [Call<ModelCall>], tally: &Tally) {
    if tally.echoes.is_empty() {
        return;
    }
    let mut echoes: HashMap<_, _> = tally.echoes.iter().copied().collect();
    for call in calls.iter_mut().rev() {
        let echo = echoes.remove(&tally.nodes[call.node].parent_id);
        call.details.finish_reason = call.details.finish_reason.or(echo);
    }
}

/// Gives each tool span that has no arguments the identity of the request that it answers: the first
/// open one for its tool, in the latest reply that asked for that tool.
pub(super) fn identify(
    calls: &mut [Call<ToolRun>],
    mut requests: Vec<Call<ToolRun>>,
    tally: &Tally,
) {
    let asked_at = |request: &Call<ToolRun>| tally.nodes[request.node].start;
    requests.sort_by_key(asked_at);
    let mut requests = requests.into_iter().peekable();
    let mut open: HashMap<_, VecDeque<Call<ToolRun>>> = HashMap::default();
    for call in calls {
        let start = tally.nodes[call.node].start;
        while let Some(request) = requests.next_if(|request| asked_at(request) < start) {
            let queue = open.entry(tally.names.get(request.details.name));
            let queue = queue.or_default();
            if queue.back().is_some_and(|old| old.node != request.node) {
                queue.clear();
            }
            queue.push_back(request);
        }
        let queue = open.get_mut(&tally.names.get(call.details.name));
        if let Some(request) = queue.and_then(VecDeque::pop_front) {
            call.details.absorb(&request.details, true);
        }
    }
}

/// Keeps the innermost spans. Where a wrapper holds several, as with retries, it speaks for the last.
fn unwrap_nested<T: Details>(
    calls: &mut Vec<Call<T>>,
    node_count: usize,
    wrapper_of: impl Fn(&Call<T>) -> Option<Call<T>>,
) {
    let mut wrapped = vec![0u32; node_count];
    let mut wrapped_successes = vec![0u32; node_count];
    let mut wraps_counts = vec![false; node_count];
    for call in calls.iter() {
        if let Some(outer) = wrapper_of(call) {
            wrapped[outer.node] += 1;
            wrapped_successes[outer.node] += u32::from(!call.failed);
            wraps_counts[outer.node] |= call.details.has_counts();
        }
    }
    calls.retain(|call| wrapped[call.node] == 0);
    for call in calls.iter_mut().rev() {
        let (mut inner, mut sole) = (*call, true);
        while let Some(outer) = wrapper_of(&inner).filter(|outer| wrapped[outer.node] > 0) {
            wrapped[outer.node] = 0;
            sole &= wrapped_successes[outer.node] <= 1 || !wraps_counts[outer.node];
            call.details.absorb(&outer.details, sole);
            call.failed |= outer.failed;
            inner = outer;
        }
    }
}

impl Node {
    pub(super) fn overlaps(&self, other: &Self) -> bool {
        self.start < other.end && other.start < self.end
            || (self.start, self.end) == (other.start, other.end)
    }
}

fn join_twins<T: Details>(calls: Vec<Call<T>>, tally: &Tally) -> Vec<Call<T>> {
    /// Twins start at about the same time, so only this many calls back are candidates.
    const NEARBY: usize = 256;
    let mut joined: Vec<(Call<T>, Vec<u32>)> = Vec::with_capacity(calls.len());
    for call in calls {
        let instrumentation = call.details.instrumentation();
        let twin = joined
            .iter_mut()
            .rev()
            .take(NEARBY)
            .find(|(earlier, others)| {
                earlier.details.instrumentation() != instrumentation
                    && !others.contains(&instrumentation)
                    && tally.nodes[earlier.node].overlaps(&tally.nodes[call.node])
                    && T::is_twin(earlier, &call, tally)
            });
        match twin {
            Some((earlier, others)) => {
                earlier.details.absorb(&call.details, true);
                earlier.failed |= call.failed;
                others.push(instrumentation);
            }
            None => joined.push((call, Vec::new())),
        }
    }
    joined.into_iter().map(|(call, _)| call).collect()
}

impl Details for ModelCall {
    const ROLE: SpanRole = SpanRole::Model;

    fn all(tally: &Tally) -> &[Self] {
        &tally.models
    }

    fn instrumentation(&self) -> u32 {
        self.instrumentation
    }

    fn has_counts(&self) -> bool {
        self.has_usage()
    }

    fn wraps(&self, _: &Self, _: &Tally) -> bool {
        true
    }

    fn is_twin(a: &Call<Self>, b: &Call<Self>, tally: &Tally) -> bool {
        let (x, y) = (&a.details, &b.details);
        if x.response_id.is_some() && x.response_id == y.response_id {
            return true;
        }
        if x.has_usage() && y.has_usage() {
            // An instrumentation that sees only the end of a stream has no input count, or zero.
            let input = |call: &Self| call.usage().input.filter(|&count| count > 0);
            let same_input = input(x).zip(input(y)).is_none_or(|(x, y)| x == y);
            return same_input && x.usage().output == y.usage().output;
        }
        // With no counts to compare, the spans must mostly coincide and agree on the rest.
        let model = |call: &Self| tally.names.get(call.request_model.or(call.served_model));
        let same_model = model(x)
            .zip(model(y))
            .is_none_or(|(x, y)| x.starts_with(y.as_str()) || y.starts_with(x.as_str()));
        let (first, second) = (&tally.nodes[a.node], &tally.nodes[b.node]);
        let shared = first.end.min(second.end).saturating_sub(second.start);
        let shorter = (first.end - first.start).min(second.end - second.start);
        a.failed == b.failed && same_model && shared >= shorter / 2
    }

    fn absorb(&mut self, other: &Self, sole: bool) {
        if sole {
            let counts = |call: &Self| {
                call.tokens
                    .iter()
                    .flatten()
                    .filter(|count| count.get() > 0)
                    .count()
            };
            let other_knows_more = counts(other) > counts(self);
            self.cost = match (self.cost, other.cost) {
                (own, Cost::Unknown) | (own @ Cost::Stated(_), Cost::Priced(_)) => own,
                (Cost::Unknown, theirs) | (Cost::Priced(_), theirs @ Cost::Stated(_)) => theirs,
                (own, theirs) => {
                    if other_knows_more {
                        theirs
                    } else {
                        own
                    }
                }
            };
            for (own, theirs) in self.tokens.iter_mut().zip(other.tokens) {
                *own = own.filter(|count| count.get() > 0).or(theirs).or(*own);
            }
        }
        self.response_id = self.response_id.or(other.response_id);
        self.request_model = self.request_model.or(other.request_model);
        self.served_model = self.served_model.or(other.served_model);
        self.first_token_micros = self.first_token_micros.or(other.first_token_micros);
        self.context_bytes = self.context_bytes.or(other.context_bytes);
        self.context_window = self.context_window.or(other.context_window);
        let telling = self
            .finish_reason
            .filter(|reason| !matches!(reason, FinishReason::Stop | FinishReason::Other));
        self.finish_reason = telling.or(other.finish_reason).or(self.finish_reason);
    }
}

impl Details for ToolRun {
    const ROLE: SpanRole = SpanRole::Tool;

    fn all(tally: &Tally) -> &[Self] {
        &tally.tools
    }

    fn instrumentation(&self) -> u32 {
        self.instrumentation
    }

    fn wraps(&self, inner: &Self, tally: &Tally) -> bool {
        let same_id = self.call_id.is_some() && self.call_id == inner.call_id;
        let other_id = self.call_id.zip(inner.call_id).is_some_and(|(a, b)| a != b);
        same_id || (!other_id && tally.names.get(self.name) == tally.names.get(inner.name))
    }

    fn is_twin(a: &Call<Self>, b: &Call<Self>, tally: &Tally) -> bool {
        a.details.wraps(&b.details, tally)
    }

    fn absorb(&mut self, other: &Self, _: bool) {
        self.name = self.name.or(other.name);
        if other.is_identified && !self.is_identified {
            self.identity = other.identity;
            // The next request may already have spoken for this one's result.
            self.same_result |= other.same_result;
            self.is_identified = true;
        }
    }
}
