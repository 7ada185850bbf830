//! One run within a replay: the recordings left for it, and what it has done.

use std::collections::VecDeque;
use std::sync::Arc;

use runtail::intercept::ModelRequest;
use runtail::{Failure, Termination, ToolCall};

use crate::matching::Bindings;
use crate::recording::{Event, Recording, Step, ToolRun, Turn};
use crate::{difference, json};

/// The first take stands for the test itself, and has the outermost agents as its subagents.
#[derive(Default)]
pub(super) struct Take {
    pub(super) agent: String,
    /// The take that it started under, and the place in that one's log where it belongs.
    pub(super) parent: (usize, usize),
    /// Whether it has been given a recording, or found to have none.
    pub(super) is_cast: bool,
    /// Each with the number of the recorded step that it is or follows.
    pub(super) unused: VecDeque<(u32, Event)>,
    used_tools: Vec<Arc<ToolRun>>,
    pub(super) log: Vec<Event>,
    /// The places in the log of the real tools that are running.
    pub(super) running: Vec<usize>,
    pub(super) steps: u32,
    pub(super) ended: Option<Termination>,
}

impl Take {
    pub(super) fn add_recording(&mut self, events: &[Event]) {
        let mut step = 0;
        self.unused.extend(events.iter().map(|event| {
            step += u32::from(event.step().is_some());
            (step, event.clone())
        }));
    }

    fn take(&mut self, mut is_wanted: impl FnMut(&Event) -> bool) -> Option<Event> {
        let at = self.unused.iter().position(|(_, event)| is_wanted(event))?;
        self.unused.remove(at).map(|(_, event)| event)
    }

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
            self.take(|event| {
                matches!(event, Event::Subagent(run)
                    if (!by_name || run.agent == agent) && (!by_start || run.events.first().is_some_and(&mut starts_alike)))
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
        let same = self.take(|event| {
            event
                .step()
                .is_some_and(|step| difference::is_same(step, request, bindings))
        });
        let is_same = same.is_some();
        match same.or_else(|| self.take(|event| event.step().is_some())) {
            Some(Event::Model(step)) => Some((step, is_same)),
            _ => None,
        }
    }

    /// The first unused recording of this call.
    pub(super) fn take_tool(
        &mut self,
        call: &ToolCall,
        as_asked: bool,
        bindings: &mut Bindings,
    ) -> Option<Arc<ToolRun>> {
        let Event::Tool(tool) = self.take(|event| {
            event
                .tool()
                .is_some_and(|tool| is_call(tool, call, as_asked, bindings))
        })?
        else {
            return None;
        };
        self.used_tools.push(Arc::clone(&tool));
        Some(tool)
    }

    /// Makes the calls within a tool that really runs available to it.
    pub(super) fn open_tool(&mut self, tool: &ToolRun) {
        for run in &tool.subagents {
            let events = match run.agent.is_empty() {
                true => run.events.clone(),
                false => vec![Event::Subagent(Arc::clone(run))],
            };
            for event in events.into_iter().rev() {
                self.unused.push_front((self.steps, event));
            }
        }
    }

    /// With `any`, also a turn that the recorded agent did not wait for.
    pub(super) fn take_turn(&mut self, any: bool) -> Option<Turn> {
        let waited_for = if any {
            None
        } else {
            self.take(|event| event.turn().is_some_and(|turn| !turn.inferred))
        };
        waited_for
            .or_else(|| self.take(|event| event.turn().is_some()))?
            .turn()
            .cloned()
    }

    /// Why a call has no recording, with the nearest one.
    pub(super) fn explain_miss(
        &self,
        call: &ToolCall,
        as_asked: bool,
        bindings: &mut Bindings,
    ) -> String {
        let times = self
            .used_tools
            .iter()
            .filter(|tool| is_call(tool, call, as_asked, bindings))
            .count();
        if times > 0 {
            return format!(
                "this is call {} of {} with these arguments, and the recording has {times}",
                times + 1,
                call.name
            );
        }
        let show = |name: &str, arguments: &str| {
            format!("{name} {}\n", json::canonical_arguments(arguments))
        };
        let wanted = show(&call.name, &call.arguments);
        let unused = self.unused.iter().filter_map(|(_, event)| event.tool());
        let all = unused.chain(self.used_tools.iter().map(Arc::as_ref));
        let scored = all.map(|tool| {
            let shown = show(&tool.call.name, arguments(tool, as_asked));
            let is_namesake = f32::from(u8::from(tool.call.name == call.name));
            (is_namesake + difference::likeness(&shown, &wanted), shown)
        });
        match scored.reduce(|best, next| if next.0 > best.0 { next } else { best }) {
            Some((_, nearest)) => {
                format!(
                    "this call of {} has no recording; the nearest is\n{}",
                    call.name,
                    difference::of_texts(&nearest, &wanted, bindings)
                )
            }
            None => format!(
                "{} was called, and the recording has no tool call here",
                call.name
            ),
        }
    }
}

fn arguments(tool: &ToolRun, as_asked: bool) -> &str {
    tool.asked
        .as_ref()
        .filter(|_| as_asked)
        .map_or(&tool.call.arguments, |asked| &asked.arguments)
}

pub(super) fn is_call(
    tool: &ToolRun,
    call: &ToolCall,
    as_asked: bool,
    bindings: &mut Bindings,
) -> bool {
    tool.call.name == call.name
        && bindings.payload(
            json::arguments(arguments(tool, as_asked)),
            json::arguments(&call.arguments),
        )
}

/// A recorded result with the values of its placeholders put back, where they are known.
pub(super) fn result_of(
    tool: &ToolRun,
    as_asked: bool,
    bindings: &Bindings,
) -> Result<String, Failure> {
    let text = bindings.fill(
        tool.asked
            .as_ref()
            .filter(|_| as_asked)
            .map_or(tool.text(), |asked| &asked.shown),
    );
    match &tool.result {
        Ok(_) => Ok(text),
        Err(failure) => Err(Failure::new(failure.kind().to_owned(), text)),
    }
}
