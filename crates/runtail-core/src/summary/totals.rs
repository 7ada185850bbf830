//! Adding a trace up.

use std::time::Duration;

use foldhash::{HashMap, HashMapExt};
use opentelemetry::SpanId;
use runtail_mapping::{DecisionKind, FinishReason, SpanRole};

use super::arithmetic::distinct;
use super::merge::{self, Call};
use super::packed::{Index, ModelCall, Notes, ToolRun, value};
use super::tally::Tally;
use super::termination::{Ending, Judge};
use super::{RunSummary, Step, ToolUse, tree};

/// The spans that one summary is made from: a whole trace, or one outermost invocation.
#[derive(Default)]
struct Share<'a> {
    agents: Vec<usize>,
    nodes: Vec<usize>,
    models: Vec<Call<ModelCall>>,
    tools: Vec<Call<ToolRun>>,
    notes: Vec<&'a Notes>,
    decisions: Vec<DecisionKind>,
}

impl Tally {
    /// The run that the spans so far describe.
    pub fn summary(&self, ending: Ending<'_>) -> RunSummary {
        let places = tree::places(&self.nodes);
        let judge = Judge {
            nodes: &self.nodes,
            places: &places,
            ending,
        };
        let mut models = merge::calls(self, &places);
        merge::join_reports(&mut models, self, &places);
        merge::add_echoes(&mut models, self);
        let whole = Share {
            agents: judge.outermost_agents(),
            nodes: (0..self.nodes.len()).collect(),
            tools: self.tool_calls(&models, &judge),
            models,
            notes: self.notes.iter().collect(),
            decisions: self.decisions.iter().map(|(_, kind)| *kind).collect(),
        };
        let mut run = self.add_up(&whole, &judge, true);
        if whole.agents.len() > 1 {
            let shares = self.by_invocation(&whole, &judge);
            run.invocations = shares
                .iter()
                .map(|share| self.add_up(share, &judge, false))
                .collect();
        }
        if let Some(earlier) = &self.folded {
            run.add_earlier(earlier);
        }
        run
    }

    fn tool_calls(&self, models: &[Call<ModelCall>], judge: &Judge<'_>) -> Vec<Call<ToolRun>> {
        if self.tools.is_empty() {
            return self.requested_calls(models, judge);
        }
        let mut calls: Vec<Call<ToolRun>> = merge::calls(self, judge.places);
        if !self.requested.is_empty() && calls.iter().any(|call| !call.details.is_identified) {
            merge::identify(&mut calls, self.requested_calls(models, judge), self);
        }
        calls
    }

    /// The calls that replies asked for, taken from one span of each model call.
    fn requested_calls(&self, models: &[Call<ModelCall>], judge: &Judge<'_>) -> Vec<Call<ToolRun>> {
        let asked_by = |node: usize| {
            let first = self
                .requested
                .partition_point(|(asker, _)| (*asker as usize) < node);
            let len = self.requested[first..].partition_point(|(asker, _)| *asker as usize == node);
            Some(&self.requested[first..first + len]).filter(|asked| !asked.is_empty())
        };
        let mut calls = Vec::new();
        let mut last_asker = None;
        for model in models.iter().filter(|model| !model.failed) {
            let wrapper = judge.places[model.node].owner;
            let asker = [Some(model.node), wrapper]
                .into_iter()
                .flatten()
                .find(|&node| asked_by(node).is_some());
            if std::mem::replace(&mut last_asker, asker) != asker {
                let asked = asker.and_then(asked_by).unwrap_or_default();
                calls.extend(asked.iter().map(|&(_, details)| Call {
                    node: model.node,
                    failed: false,
                    details,
                }));
            }
        }
        calls
    }

    /// What lies under no outermost agent goes to the first.
    fn by_invocation<'a>(&self, whole: &Share<'a>, judge: &Judge<'_>) -> Vec<Share<'a>> {
        let mut shares: Vec<_> = whole
            .agents
            .iter()
            .map(|&agent| Share {
                agents: vec![agent],
                ..Share::default()
            })
            .collect();
        let positions: HashMap<usize, usize> = whole.agents.iter().copied().zip(0..).collect();
        let position = |node: usize| {
            judge.places[node]
                .invocation
                .and_then(|agent| positions.get(&agent))
                .copied()
        };
        let mut by_id = HashMap::new();
        for (node, share) in whole
            .nodes
            .iter()
            .filter_map(|&node| Some((node, position(node)?)))
        {
            shares[share].nodes.push(node);
            by_id.insert(self.nodes[node].id, share);
        }
        whole
            .models
            .iter()
            .for_each(|call| shares[position(call.node).unwrap_or(0)].models.push(*call));
        whole
            .tools
            .iter()
            .for_each(|call| shares[position(call.node).unwrap_or(0)].tools.push(*call));
        for &notes in &whole.notes {
            if let Some(share) = position(notes.node) {
                shares[share].notes.push(notes);
            }
        }
        for (span, kind) in &self.decisions {
            shares[by_id.get(span).copied().unwrap_or(0)]
                .decisions
                .push(*kind);
        }
        shares
    }

    /// A flag can come an hour after the run, and does not make it last that long.
    fn end_of(&self, share: &Share<'_>) -> u64 {
        let is_only_a_flag = |index: usize| {
            let node = &self.nodes[index];
            let notes = || self.notes.binary_search_by_key(&index, |notes| notes.node);
            node.start == node.end
                && node.role == SpanRole::Other
                && notes().is_ok_and(|found| self.notes[found].flag.is_some())
        };
        let ends = share.nodes.iter();
        let ends = ends.map(|&index| (!is_only_a_flag(index), self.nodes[index].end));
        ends.max().map_or(0, |(_, end)| end)
    }

    fn add_up(&self, share: &Share<'_>, judge: &Judge<'_>, whole_trace: bool) -> RunSummary {
        let nodes = share.nodes.iter().map(|&node| &self.nodes[node]);
        let last_call = share
            .models
            .iter()
            .max_by_key(|call| self.nodes[call.node].end);
        let (termination, culprit) = judge.outcome(
            &share.agents,
            last_call.map(|call| (call.node, call.failed)),
            whole_trace,
        );
        let root = whole_trace
            .then(|| {
                judge
                    .local_roots()
                    .min_by_key(|&root| self.nodes[root].start)
            })
            .flatten();
        let first_agent = share.agents.first().copied();
        let anchor = if share.agents.len() == 1 {
            first_agent
        } else {
            root.or(first_agent)
        };

        let text = |index: Option<Index>| self.names.get(index).map(|name| name.to_string());
        let notes_of =
            |node: Option<usize>| share.notes.iter().find(|notes| Some(notes.node) == node);
        let leading = || {
            [notes_of(first_agent), notes_of(root)]
                .into_iter()
                .flatten()
        };
        let agent = leading().find_map(|notes| notes.agent);
        let agent = agent.or_else(|| {
            share.notes.iter().find_map(|notes| {
                notes
                    .agent
                    .filter(|_| !judge.places[notes.node].within_call)
            })
        });
        // A subagent does not speak for the task.
        let of_task = || {
            share.notes.iter().filter(|notes| {
                !(self.nodes[notes.node].role == SpanRole::Agent
                    && judge.places[notes.node].agent.is_some())
            })
        };
        let tags = share.notes.iter().flat_map(|notes| &notes.tags);

        let mut run = RunSummary {
            trace_id: self.trace_id,
            span_id: anchor.map_or(SpanId::INVALID, |node| self.nodes[node].id),
            agent: text(agent.or_else(|| leading().find_map(|notes| notes.span_name)))
                .unwrap_or_else(|| "unknown".into()),
            conversation_id: text(
                leading()
                    .chain(&share.notes)
                    .find_map(|notes| notes.conversation_id),
            ),
            tags: distinct(tags.filter_map(|&tag| text(tag)).collect()),
            termination,
            error_type: text(notes_of(culprit).and_then(|notes| notes.error_type)),
            resolved: of_task().filter_map(|notes| notes.resolved).min(),
            flags: distinct(
                share
                    .notes
                    .iter()
                    .filter_map(|notes| text(notes.flag))
                    .collect(),
            ),
            request_failed: whole_trace && judge.local_roots().any(|root| self.nodes[root].failed),
            start: nodes.clone().map(|node| node.start).min().unwrap_or(0),
            end: self.end_of(share),
            spans: share.nodes.len() as u64,
            model_calls: share.models.len() as u64,
            tool_calls: share.tools.len() as u64,
            tool_errors: share.tools.iter().filter(|call| call.failed).count() as u64,
            repeated_calls: 0,
            looping_tool: None,
            truncated: false,
            refused: false,
            filtered: false,
            input_tokens: 0,
            output_tokens: 0,
            cache_read_tokens: 0,
            cache_write_tokens: 0,
            reasoning_tokens: 0,
            cost_usd: None,
            known_cost_usd: 0.0,
            uncertain: self.uncertain,
            decisions: Vec::new(),
            steps: share
                .models
                .iter()
                .map(|call| self.step(call, judge))
                .collect(),
            tools: self.tool_uses(&share.tools),
            invocations: Vec::new(),
        };
        share
            .decisions
            .iter()
            .for_each(|&kind| run.count_decisions(kind, 1));
        self.add_usage(&mut run, share, judge);
        run.note_repeats();
        run
    }

    fn step(&self, call: &Call<ModelCall>, judge: &Judge<'_>) -> Step {
        let (node, details) = (&self.nodes[call.node], &call.details);
        let name = |index| self.names.get(index).cloned().unwrap_or_default();
        Step {
            span_id: node.id,
            agent_span_id: judge.places[call.node]
                .agent
                .map(|agent| self.nodes[agent].id),
            duration: Duration::from_nanos(node.end - node.start),
            time_to_first_token: value(details.first_token_micros).map(Duration::from_micros),
            usage: details.usage(),
            context_bytes: value(details.context_bytes),
            context_window: value(details.context_window),
            cost_usd: details.cost.usd(),
            finish_reason: details.finish_reason,
            failed: call.failed,
            request_model: name(details.request_model),
            served_model: name(details.served_model),
        }
    }

    fn tool_uses(&self, calls: &[Call<ToolRun>]) -> Vec<ToolUse> {
        let mut firsts = HashMap::with_capacity(calls.len());
        let uses = calls.iter().enumerate().map(|(position, call)| {
            let node = &self.nodes[call.node];
            let repeat_of = Some(*firsts.entry(call.details.identity).or_insert(position))
                .filter(|&first| first != position);
            ToolUse {
                span_id: node.id,
                duration: Duration::from_nanos(if node.role == SpanRole::Tool {
                    node.end - node.start
                } else {
                    0
                }),
                failed: call.failed,
                repeat_of,
                same_result: repeat_of.is_some() && call.details.same_result,
                name: self
                    .names
                    .get(call.details.name)
                    .cloned()
                    .unwrap_or_default(),
            }
        });
        uses.collect()
    }

    fn add_usage(&self, run: &mut RunSummary, share: &Share<'_>, judge: &Judge<'_>) {
        let speakers = self.agents_with_own_usage(share, judge);
        let mut all_known = true;
        for call in &share.models {
            let details = &call.details;
            let spoken_for = || {
                judge.places[call.node]
                    .agent
                    .is_some_and(|agent| speakers.contains_key(&agent))
            };
            let cost = details.cost.usd();
            // A call that failed or never ended, and reports no tokens, is taken to be free.
            let ended_early = call.failed || self.nodes[call.node].termination.is_some();
            all_known &= cost.is_some() || (!details.has_usage() && (ended_early || spoken_for()));
            run.add_usage(details.usage(), cost);
            run.truncated |= details.finish_reason == Some(FinishReason::Length);
            run.refused |= details.finish_reason == Some(FinishReason::Refusal);
            run.filtered |= details.finish_reason == Some(FinishReason::Filter);
        }
        for details in share.nodes.iter().filter_map(|node| speakers.get(node)) {
            all_known &= details.cost.usd().is_some();
            run.add_usage(details.usage(), details.cost.usd());
        }
        run.cost_usd = all_known.then_some(run.known_cost_usd);
    }

    /// The agent spans whose token counts are found nowhere below them.
    fn agents_with_own_usage(
        &self,
        share: &Share<'_>,
        judge: &Judge<'_>,
    ) -> HashMap<usize, ModelCall> {
        let usage_of = |&index: &usize| {
            let node = &self.nodes[index];
            Some((
                index,
                self.models[node.call.filter(|_| node.role == SpanRole::Agent)?.get()],
            ))
        };
        let mut agents: HashMap<usize, ModelCall> =
            share.nodes.iter().filter_map(usage_of).collect();
        if agents.is_empty() {
            return agents;
        }
        // Every span of a call has a say, since its twins may hang under different agents.
        let has_usage = |&index: &usize| {
            let node = &self.nodes[index];
            let call = node.call.filter(|_| node.role != SpanRole::Tool);
            call.is_some_and(|call| self.models[call.get()].has_usage())
        };
        let merged = share.models.iter().filter(|call| call.details.has_usage());
        let spans = share.nodes.iter().copied().filter(has_usage);
        let mut passed = foldhash::HashSet::default();
        for mut node in spans.chain(merged.map(|call| call.node)) {
            while let Some(above) = judge.places[node]
                .agent
                .filter(|&above| passed.insert(above))
            {
                agents.remove(&above);
                node = above;
            }
        }
        agents
    }
}
