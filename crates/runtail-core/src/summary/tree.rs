//! Where each span of a trace sits among the others.

use foldhash::HashMap;
use opentelemetry::SpanId;
use runtail_mapping::SpanRole;

use super::packed::Node;

/// What is above one span. Every number is an index into the tally's nodes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Place {
    /// The highest span above it that the trace has, or itself.
    pub(super) top: usize,
    /// The nearest agent, model call or tool call above it.
    pub(super) owner: Option<usize>,
    /// The nearest agent above it.
    pub(super) agent: Option<usize>,
    /// The highest agent above it, or itself if it is that agent.
    pub(super) invocation: Option<usize>,
    /// Whether it is part of the work of a model call or a tool call.
    pub(super) within_call: bool,
}

impl Place {
    fn of_top(index: usize, node: &Node) -> Self {
        let invocation = (node.role == SpanRole::Agent).then_some(index);
        Self {
            top: index,
            owner: None,
            agent: None,
            invocation,
            within_call: false,
        }
    }

    fn below(self, parent: usize, parent_role: SpanRole, index: usize, node: &Node) -> Self {
        let within_call =
            self.within_call || matches!(parent_role, SpanRole::Model | SpanRole::Tool);
        let starts_invocation = node.role == SpanRole::Agent && !within_call;
        Self {
            top: self.top,
            owner: if parent_role.makes_run() {
                Some(parent)
            } else {
                self.owner
            },
            agent: if parent_role == SpanRole::Agent {
                Some(parent)
            } else {
                self.agent
            },
            invocation: self.invocation.or(starts_invocation.then_some(index)),
            within_call,
        }
    }
}

/// The place of every node, in linear time and without recursion, however deep or cyclic the trace.
pub(super) fn places(nodes: &[Node]) -> Vec<Place> {
    #[derive(Clone, Copy, PartialEq)]
    enum Visit {
        Not,
        Climbing,
        Done,
    }
    let by_id: HashMap<SpanId, usize> = nodes
        .iter()
        .enumerate()
        .map(|(index, node)| (node.id, index))
        .collect();
    let mut places: Vec<Place> = nodes
        .iter()
        .enumerate()
        .map(|(index, node)| Place::of_top(index, node))
        .collect();
    let mut visits = vec![Visit::Not; nodes.len()];
    let mut path = Vec::new();
    // Parents end after their children, so going backwards mostly finds them done.
    for first in (0..nodes.len()).rev() {
        let mut next = Some(first);
        while let Some(index) = next.filter(|&index| visits[index] == Visit::Not) {
            visits[index] = Visit::Climbing;
            path.push(index);
            next = by_id.get(&nodes[index].parent_id).copied();
        }
        let mut above = next.filter(|&index| visits[index] == Visit::Done);
        while let Some(index) = path.pop() {
            if let Some(parent) = above {
                places[index] =
                    places[parent].below(parent, nodes[parent].role, index, &nodes[index]);
            }
            visits[index] = Visit::Done;
            above = Some(index);
        }
    }
    places
}
