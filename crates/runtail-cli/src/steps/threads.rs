//! Which steps form one conversation. A subagent's steps lie between its parent's, and agents can
//! work side by side, so the step after a step is often not its continuation.

use foldhash::HashMap;
use opentelemetry::SpanId;
use runtail_core::summary;
use runtail_mapping::SpanRole;

use super::Step;
use crate::run::{Run, RunSpan};

/// Bounds the climb through a trace that is very deep, or whose parents form a ring.
const MAX_CLIMB: usize = 256;

/// A thread is named by the nearest agent or tool span above its steps.
type Thread = Option<SpanId>;

pub(super) struct Threads<'a> {
    run: &'a Run<'a>,
    spans: HashMap<SpanId, &'a RunSpan<'a>>,
    /// The start and index of each thread's steps, in order.
    steps: HashMap<Thread, Vec<(u64, usize)>>,
    /// The same for the whole run.
    all_steps: Vec<(u64, usize)>,
}

impl<'a> Threads<'a> {
    pub(super) fn of(run: &'a Run<'a>) -> Self {
        let spans = run.spans.iter().map(|span| (span.view.span_id, span));
        let mut threads = Self {
            run,
            spans: spans.collect(),
            steps: HashMap::default(),
            all_steps: Vec::new(),
        };
        for (index, step) in run.summary.steps.iter().enumerate() {
            let place = (threads.times(step.span_id).0, index);
            let thread = threads.thread_of(step.span_id);
            threads.steps.entry(thread).or_default().push(place);
            threads.all_steps.push(place);
        }
        threads
    }

    /// A call's own span, then those of the same role directly around it.
    pub(super) fn spans_of_call(&self, id: SpanId) -> impl Iterator<Item = &'a RunSpan<'a>> {
        let own = self.spans.get(&id).copied();
        let calls = self.upwards(id).filter(|span| span.facts.role.makes_run());
        calls.take_while(move |span| {
            own.is_some_and(|own| {
                own.facts.role == span.facts.role && own.facts.tool.name == span.facts.tool.name
            })
        })
    }

    pub(super) fn agent_of(&self, step: &summary::Step) -> &'a str {
        let span = step.agent_span_id.and_then(|id| self.spans.get(&id));
        (span.and_then(|span| span.facts.agent.as_deref())).unwrap_or(&self.run.summary.agent)
    }

    /// Whether a tool, or an agent of another name than the nearest, is above the span.
    pub(super) fn is_delegated(&self, id: SpanId) -> bool {
        let agents = self
            .upwards(id)
            .filter(|it| it.facts.role == SpanRole::Agent);
        let mut names = agents.filter_map(|span| span.facts.agent.as_deref());
        let nearest = names.next();
        self.tool_above(id).is_some() || names.any(|name| Some(name) != nearest)
    }

    /// The step that asked for a tool call.
    pub(super) fn step_of_tool(&self, id: SpanId) -> Option<usize> {
        let outermost = self.spans_of_call(id).last()?.view.span_id;
        let steps = self.steps_near(self.thread_of(outermost));
        let start = self.times(id).0;
        let started = steps.partition_point(|&(time, _)| time <= start);
        Some(steps[started.checked_sub(1)?].1)
    }

    /// The step that a decision follows (`true`), or the first step, which it precedes (`false`).
    pub(super) fn step_of_decision(&self, id: SpanId, time: u64) -> Option<(usize, bool)> {
        let owner = self.upwards(id).find(|span| self.owns_steps(span));
        let steps = self.steps_near(owner.map(|span| span.view.span_id));
        let started = steps.partition_point(|&(start, _)| start < time);
        Some((steps.get(started.saturating_sub(1))?.1, started > 0))
    }

    /// Each step that is continued, and the step that continues it.
    pub(super) fn links(&self, steps: &[Step]) -> Vec<(usize, usize)> {
        let span_of = |index: usize| steps[index].facts.span_id;
        let mut threads: Vec<_> = self.steps.values().collect();
        threads.sort_unstable_by_key(|thread| thread[0].1);
        let mut links = Vec::new();
        // Some frameworks open an agent span for every step. A thread that stops on a tool call goes
        // on in the next one of the same agent.
        let mut unfinished = HashMap::default();
        for thread in threads {
            let (first, last) = (thread[0].1, thread[thread.len() - 1].1);
            let agent = (&steps[first].agent, self.tool_above(span_of(first)));
            links.extend(unfinished.remove(&agent).map(|earlier| (earlier, first)));
            links.extend(thread.windows(2).map(|pair| (pair[0].1, pair[1].1)));
            if !steps[last].calls.is_empty() {
                unfinished.insert(agent, last);
            }
        }
        // Calls that ran side by side do not follow from each other. Clocks are often whole milliseconds.
        links.retain(|&(earlier, later)| {
            let end = self.times(span_of(earlier)).1.saturating_sub(1_000_000);
            earlier < later && end <= self.times(span_of(later)).0
        });
        links
    }

    fn steps_near(&self, thread: Thread) -> &[(u64, usize)] {
        self.steps.get(&thread).unwrap_or(&self.all_steps)
    }

    fn owns_steps(&self, span: &RunSpan<'_>) -> bool {
        self.steps.contains_key(&Some(span.view.span_id))
    }

    fn thread_of(&self, id: SpanId) -> Thread {
        self.above(id, &[SpanRole::Agent, SpanRole::Tool])
    }

    fn tool_above(&self, id: SpanId) -> Option<SpanId> {
        self.above(id, &[SpanRole::Tool])
    }

    fn above(&self, id: SpanId, roles: &[SpanRole]) -> Option<SpanId> {
        let mut above = self.upwards(id).skip(1);
        let found = above.find(|span| roles.contains(&span.facts.role));
        found.map(|span| span.view.span_id)
    }

    /// The span and its ancestors.
    fn upwards(&self, id: SpanId) -> impl Iterator<Item = &'a RunSpan<'a>> {
        let get = |id| self.spans.get(&id).copied();
        std::iter::successors(get(id), move |span| get(span.view.parent_id)).take(MAX_CLIMB)
    }

    fn times(&self, id: SpanId) -> (u64, u64) {
        let span = self.spans.get(&id);
        span.map_or((0, 0), |span| (span.view.start, span.view.end))
    }
}
