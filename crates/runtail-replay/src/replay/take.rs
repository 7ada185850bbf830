//! One run within a replay: the recordings left for it, and what it has done.

use std::sync::Arc;

use runtail::intercept::ModelRequest;
use runtail::{Failure, Termination, ToolCall};

use super::Replay;
use super::unused::{Key, Unused};
use crate::matching::Bindings;
use crate::recording::{Event, Recording, Step, ToolRun, Turn};
use crate::{difference, json, totals};

/// How far ahead a run that has left its recording looks for a request. Each would else try every step.
const LOOK_AHEAD: usize = 16;

/// The first take stands for the test itself, and has the outermost agents as its subagents.
#[derive(Default)]
pub(super) struct Take {
    pub(super) agent: String,
    /// The take that it started under, and the place in that one's log where it belongs.
    pub(super) parent: (usize, usize),
    /// Whether it has been given a recording, or found to have none.
    pub(super) is_cast: bool,
    pub(super) unused: Unused,
    used_tools: Vec<Arc<ToolRun>>,
    has_differed: bool,
    pub(super) log: Vec<Event>,
    /// The places in the log of the real tools that are running.
    pub(super) running: Vec<usize>,
    pub(super) steps: u32,
    pub(super) ended: Option<Termination>,
}

impl Take {
    /// The recording for a subagent: by its name and its first call, or failing that by either. An
    /// outermost agent takes any.
    pub(super) fn take_run(
        &mut self,
        agent: &str,
        is_outermost: bool,
        mut starts_alike: impl FnMut(&Event) -> bool,
    ) -> Option<Arc<Recording>> {
        let mut ways = [(true, true), (true, false), (false, true)]
            .into_iter()
            .chain(is_outermost.then_some((false, false)));
        let found = ways.find_map(|(by_name, by_start)| {
            self.unused.take_among(&Key::Subagent, usize::MAX, |event| {
                let Event::Subagent(run) = event else {
                    return false;
                };
                (!by_name || run.agent == agent)
                    && (!by_start || run.events.first().is_some_and(&mut starts_alike))
            })
        });
        match found {
            Some(Event::Subagent(run)) => Some(run),
            _ => None,
        }
    }

    /// The recorded step with this request, so that parallel ones may come in any order, or else the next.
    pub(super) fn take_step(
        &mut self,
        request: &ModelRequest<'_>,
        bindings: &mut Bindings,
    ) -> Option<(Arc<Step>, bool)> {
        let count = match self.has_differed {
            true => LOOK_AHEAD,
            false => usize::MAX,
        };
        let same = self.unused.take_among(&Key::Step, count, |event| {
            event
                .step()
                .is_some_and(|step| difference::is_same(step, request, bindings))
        });
        let is_same = same.is_some();
        self.has_differed |= !is_same;
        match same.or_else(|| self.unused.take(&Key::Step)) {
            Some(Event::Model(step)) => Some((step, is_same)),
            _ => None,
        }
    }

    /// The first unused recording of this call.
    pub(super) fn take_tool(
        &mut self,
        call: &ToolCall,
        replay: &Replay,
        bindings: &mut Bindings,
    ) -> Option<Arc<ToolRun>> {
        let fits =
            |event: &Event| (event.tool()).is_some_and(|it| is_call(it, call, replay, bindings));
        let Event::Tool(tool) = self.unused.take_call(call, fits)? else {
            return None;
        };
        self.used_tools.push(Arc::clone(&tool));
        Some(tool)
    }

    /// Makes the calls within a tool that really runs available to it.
    pub(super) fn open_tool(&mut self, tool: &ToolRun, as_asked: bool) {
        let within = tool.subagents.iter().flat_map(|run| match &*run.agent {
            "" => run.events.clone(),
            _ => vec![Event::Subagent(Arc::clone(run))],
        });
        (self.unused).prepend(&Vec::from_iter(within), self.steps, as_asked);
    }

    /// With `any`, also a turn that the recorded agent did not wait for.
    pub(super) fn take_turn(&mut self, any: bool) -> Option<Turn> {
        let awaited = (!any).then(|| self.unused.take(&Key::AwaitedTurn));
        let found = awaited.flatten().or_else(|| self.unused.take(&Key::Turn));
        found?.turn().cloned()
    }

    /// Why a call has no recording, with the nearest one.
    pub(super) fn explain_miss(
        &self,
        call: &ToolCall,
        replay: &Replay,
        bindings: &mut Bindings,
    ) -> String {
        let name = &call.name;
        let used = self.used_tools.iter();
        let times = used
            .filter(|it| is_call(it, call, replay, bindings))
            .count();
        if times > 0 {
            let (made, identity) = (
                self.log.iter().filter_map(Event::tool),
                totals::identity(call),
            );
            let made = made.filter(|it| totals::identity(&it.call) == identity);
            let nth = made.count().max(times) + 1;
            return format!(
                "this is call {nth} of {name} with these arguments, and the recording has {times}"
            );
        }
        let show = |name: &str, arguments: &str| {
            format!("{name} {}\n", json::canonical_arguments(arguments))
        };
        let wanted = show(name, &call.arguments);
        let unused = self.unused.iter().filter_map(|(_, event)| event.tool());
        let all = unused.chain(self.used_tools.iter().map(Arc::as_ref));
        let likeness = difference::likeness_to(&wanted);
        let scored = all.map(|tool| {
            let shown = show(&tool.call.name, tool.arguments(replay.as_asked));
            ((tool.call.name == *name, likeness(&shown)), shown)
        });
        match scored.reduce(|best, next| if next.0 > best.0 { next } else { best }) {
            Some((_, nearest)) => format!(
                "this call of {name} has no recording; the nearest is\n{}",
                difference::of_texts(&nearest, &wanted, bindings)
            ),
            None => format!("{name} was called, and the recording has no tool call here"),
        }
    }
}

pub(super) fn is_call(
    tool: &ToolRun,
    call: &ToolCall,
    replay: &Replay,
    bindings: &mut Bindings,
) -> bool {
    let recorded = json::arguments(tool.arguments(replay.as_asked));
    let same =
        |bindings: &mut Bindings| bindings.payload(recorded, json::arguments(&call.arguments));
    // The recorded model gives these very arguments, so a new value in a placeholder's place is a change.
    let is_passed_on = replay.live_from.is_none()
        && (tool.asked.as_ref()).is_some_and(|asked| asked.arguments == tool.call.arguments);
    tool.call.name == call.name
        && match is_passed_on {
            true => bindings.as_they_are(same),
            false => same(bindings),
        }
}

/// A recorded result with the values of its placeholders put back, where they are known.
pub(super) fn result_of(
    tool: &ToolRun,
    as_asked: bool,
    bindings: &Bindings,
) -> Result<String, Failure> {
    let asked = tool.asked.as_ref().filter(|_| as_asked);
    let text = bindings.fill(asked.map_or(tool.text(), |asked| &asked.shown));
    match &tool.result {
        Ok(_) => Ok(text),
        Err(failure) => Err(Failure::new(failure.kind().to_owned(), text)),
    }
}
