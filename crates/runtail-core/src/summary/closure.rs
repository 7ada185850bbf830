//! Whether a run is over, for those who see only its finished spans.

use opentelemetry::SpanId;
use runtail_mapping::SpanRole;

use super::packed::{Node, Parent};
use super::tally::Tally;
use super::tree;

/// How well the spans so far account for a run's calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Closure {
    /// Whatever made each call has ended.
    Closed,
    /// A span above some call is missing, but it may never come.
    Likely,
    /// Something that made a call is still going.
    Open,
}

impl Tally {
    /// A root alone does not close a run: it may be that of a service which a tool called, or of a request
    /// that only set the agent off. `came_before` says whether a span arrived ahead of this tally, and
    /// `continued` that others may have, unremembered.
    pub(crate) fn closure(&self, came_before: impl Fn(SpanId) -> bool, continued: bool) -> Closure {
        let longest = |is_wanted: fn(&&Node) -> bool| {
            self.nodes
                .iter()
                .filter(is_wanted)
                .max_by_key(|node| node.end - node.start)
        };
        let root = longest(|node| node.parent == Parent::Outside);
        let agent = longest(|node| node.role == SpanRole::Agent);
        let places = tree::places(&self.nodes);
        let parts = self
            .nodes
            .iter()
            .zip(places)
            .filter(|(node, _)| node.role.makes_run());
        let closures = parts.map(|(_, place)| {
            let top = &self.nodes[place.top];
            // Some exporters leave out the spans between an agent and its calls.
            let during = |outer: Option<&Node>| {
                outer.is_some_and(|outer| outer.start <= top.start && top.end <= outer.end)
            };
            let parent_may_never_come = continued || top.parent == Parent::Unknown;
            if top.parent == Parent::Outside
                || came_before(top.parent_id)
                || during(root) && during(agent)
            {
                Closure::Closed
            } else if during(root) || place.invocation.is_some() && parent_may_never_come {
                Closure::Likely
            } else {
                Closure::Open
            }
        });
        closures.max().unwrap_or(Closure::Closed)
    }

    /// Whether an agent span that began before `time` has ended.
    pub(crate) fn has_agent_before(&self, time: u64) -> bool {
        self.nodes
            .iter()
            .any(|node| node.role == SpanRole::Agent && node.start < time)
    }

    /// Whether a span with no parent in its own process has failed.
    pub(crate) fn has_failed_root(&self) -> bool {
        self.nodes
            .iter()
            .any(|node| node.failed && node.parent == Parent::Outside)
    }

    /// The highest span that is known of above the first one, whether or not it has ended.
    pub(crate) fn top_span(&self) -> Option<SpanId> {
        let top = &self.nodes[tree::places(&self.nodes).first()?.top];
        let is_root = top.parent_id == SpanId::INVALID;
        Some(if is_root { top.id } else { top.parent_id })
    }

    /// The spans added since the last [`fold`](Self::fold), in that order.
    pub(crate) fn span_ids(&self) -> impl DoubleEndedIterator<Item = SpanId> {
        self.nodes.iter().map(|node| node.id)
    }
}
