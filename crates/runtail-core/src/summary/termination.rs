//! How a run ended, from the spans that have a say.

use opentelemetry::SpanId;
use runtail_mapping::Termination;

use super::packed::{Node, Parent};
use super::tree::Place;

/// What is known about spans that a trace does not have.
#[derive(Clone, Copy, Debug)]
pub enum Ending<'a> {
    /// Every span that started has been added.
    Seen,
    /// The spans came from elsewhere. A run whose top is missing is incomplete.
    Inferred,
    /// The run goes on, so only a failure that nothing can recover from counts. These open spans are
    /// known to be neither an agent nor a call, nor to lie within one.
    NotYet(&'a [SpanId]),
}

/// How a run ended, and the node that says so.
pub(super) type Outcome = (Termination, Option<usize>);

pub(super) struct Judge<'a> {
    pub(super) nodes: &'a [Node],
    pub(super) places: &'a [Place],
    pub(super) ending: Ending<'a>,
}

impl Judge<'_> {
    /// The agent spans with no agent or call above them, in order of their start.
    pub(super) fn outermost_agents(&self) -> Vec<usize> {
        let is_outermost = |&index: &usize| self.places[index].invocation == Some(index);
        let mut agents: Vec<usize> = (0..self.nodes.len()).filter(is_outermost).collect();
        // An agent cut off from the root is someone's subagent, if any other agent is not cut off.
        if matches!(self.ending, Ending::NotYet(_))
            || agents.iter().any(|&agent| self.reaches_root(agent))
        {
            agents.retain(|&agent| self.reaches_root(agent));
        }
        agents.sort_by_key(|&agent| self.nodes[agent].start);
        agents
    }

    fn reaches_root(&self, index: usize) -> bool {
        let top = &self.nodes[self.places[index].top];
        match self.ending {
            _ if top.parent == Parent::Outside => true,
            Ending::NotYet(plain_spans) => plain_spans.contains(&top.parent_id),
            Ending::Seen | Ending::Inferred => false,
        }
    }

    /// The spans at which a process's part of the trace begins.
    pub(super) fn local_roots(&self) -> impl Iterator<Item = usize> {
        let mut tops = (0..self.nodes.len()).filter(|&index| self.places[index].top == index);
        // Older SDKs do not say that a parent is remote. A lone top is then taken for the root.
        let lone_top = tops
            .next()
            .filter(|&top| tops.next().is_none() && self.nodes[top].parent == Parent::Unknown);
        let lone_top = lone_top.filter(|_| matches!(self.ending, Ending::Inferred));
        (0..self.nodes.len()).filter(move |&index| {
            self.nodes[index].parent == Parent::Outside || Some(index) == lone_top
        })
    }

    /// The outcome of the invocations `agents`, whose last model call is `last_call`.
    pub(super) fn outcome(
        &self,
        agents: &[usize],
        last_call: Option<(usize, bool)>,
        whole_trace: bool,
    ) -> Outcome {
        let failure = |index: usize| {
            (
                self.nodes[index].termination.unwrap_or(Termination::Error),
                Some(index),
            )
        };
        let said = agents
            .iter()
            .filter(|&&agent| self.nodes[agent].failed || self.nodes[agent].termination.is_some());
        let mut outcome = said.clone().map(|&agent| failure(agent)).max();
        let all_said = !agents.is_empty() && said.count() == agents.len();
        if !all_said && outcome.is_none_or(|(termination, _)| termination == Termination::Completed)
        {
            let root_failed = |&root: &usize| {
                whole_trace && self.nodes[root].failed && !self.places[root].within_call
            };
            let last_call = last_call.filter(|_| !matches!(self.ending, Ending::NotYet(_)));
            let by_root = self.local_roots().filter(root_failed).map(failure).max();
            outcome = by_root
                .or(last_call
                    .filter(|(_, failed)| *failed)
                    .map(|(call, _)| failure(call)))
                .or(outcome);
        }
        let outcome = outcome.unwrap_or((Termination::Completed, None));
        if whole_trace {
            outcome.max((self.unfinished(), None))
        } else {
            outcome
        }
    }

    fn unfinished(&self) -> Termination {
        let stand_ins = self.nodes.iter().filter_map(|node| node.termination);
        match stand_ins
            .filter(|end| matches!(end, Termination::Incomplete | Termination::Crashed))
            .max()
        {
            Some(termination) => termination,
            None if matches!(self.ending, Ending::Inferred) && self.top_is_missing() => {
                Termination::Incomplete
            }
            None => Termination::Completed,
        }
    }

    /// Whether some call hangs from neither a root nor an agent, and no root holds the rest of the run.
    fn top_is_missing(&self) -> bool {
        let mut is_root = vec![false; self.nodes.len()];
        self.local_roots().for_each(|root| is_root[root] = true);
        let mut parts = self
            .nodes
            .iter()
            .zip(self.places)
            .filter(|(node, _)| node.role.makes_run());
        !parts.clone().any(|(_, place)| is_root[place.top])
            && parts.any(|(_, place)| place.invocation.is_none())
    }
}
