//! The state of one replay, and its ruling on each call.

use std::sync::Arc;

use parking_lot::Mutex;
use runtail::intercept::{Form, Interceptor, ModelRequest, Ruling};
use runtail::{Failure, Message, Reply, Run, Termination, ToolCall, ToolDefinition, TraceId};

use super::report::{Finding, FindingKind, Played};
use super::take::{self, Take};
use super::{Ending, OnMiss, Replay, Report};
use crate::difference;
use crate::matching::Bindings;
use crate::recording::{Event, Recording, Step, ToolRun, Turn, cancelled, map_message};

/// The kind of the errors that a replay itself gives.
pub(super) const ERROR_KIND: &str = "replay";
/// An agent that is refused this often in one step is retrying for ever, and only a panic will end its test.
const MAX_REFUSALS: u32 = 1000;
/// Finding the nearest recording reads them all, so later calls that have none are only named.
const MAX_EXPLAINED: u32 = 10;
const STOPPED: &str = "the replay has been stopped";

/// A view of a replay from one of its runs.
#[derive(Clone)]
pub(super) struct Stage {
    state: Arc<Mutex<State>>,
    take: usize,
}

struct State {
    replay: Replay,
    takes: Vec<Take>,
    bindings: Bindings,
    findings: Vec<Finding>,
    trace_id: Option<TraceId>,
    outermost_steps: u32,
    live_steps: u32,
    max_live_steps: u32,
    /// Whether a tool was called in a way that the recording does not have.
    has_new_calls: bool,
    has_differed: bool,
    is_stopped: bool,
    refusals: u32,
    misses: u32,
    /// Those of the latest request, which the next is likely to share.
    tools: Arc<[ToolDefinition]>,
}

impl Stage {
    pub(super) fn new(replay: Replay) -> Self {
        let mut test = Take::default();
        test.is_cast = true;
        let outermost = replay.case.0.runs.iter().cloned().map(Event::Subagent);
        (test.unused).prepend(&Vec::from_iter(outermost), 0, replay.as_asked);
        let usual = || {
            u32::try_from(replay.case.totals().steps * 2)
                .unwrap_or(u32::MAX)
                .max(20)
        };
        let state = State {
            max_live_steps: replay.max_steps.unwrap_or_else(usual),
            replay,
            takes: vec![test],
            bindings: Bindings::default(),
            findings: Vec::new(),
            trace_id: None,
            outermost_steps: 0,
            live_steps: 0,
            has_new_calls: false,
            has_differed: false,
            is_stopped: false,
            refusals: 0,
            misses: 0,
            tools: Arc::default(),
        };
        Self {
            state: Arc::new(Mutex::new(state)),
            take: 0,
        }
    }

    pub(super) fn interceptor(&self) -> Arc<dyn Interceptor> {
        Arc::new(self.clone())
    }

    /// Whether the two are views of one replay.
    pub(super) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.state, &other.state)
    }

    pub(super) fn is_set_to(&self, test: impl FnOnce(&Replay) -> bool) -> bool {
        test(&self.state.lock().replay)
    }

    pub(super) fn stop_for_stray(&self, why: String) {
        let state = &mut *self.state.lock();
        if !std::mem::replace(&mut state.is_stopped, true) {
            state.note(self.take, FindingKind::Unreplayable, why, true);
        }
    }

    /// Ends the replay. A task that outlives it is refused every call.
    pub(super) fn finish(&self, ending: Ending) -> Report {
        let state = &mut *self.state.lock();
        let was_stopped = std::mem::replace(&mut state.is_stopped, true);
        let mut unused = Vec::new();
        for (at, take) in state.takes.iter().enumerate() {
            let agent = state.subagent_name(at);
            unused.extend(
                take.unused
                    .iter()
                    .map(|(step, event)| (agent.clone(), step, event.clone())),
            );
        }
        Report::new(
            &state.replay,
            Played {
                runs: assemble(&state.takes),
                findings: state.findings.clone(),
                unused,
                bindings: state.bindings.clone(),
                trace_id: state.trace_id,
                has_new_calls: state.has_new_calls,
                went_live: state.live_steps > 0,
                was_stopped,
                ending,
            },
        )
    }

    /// Logs a call that is really made, and has `update` put its result in the log when it comes.
    fn proceed<T: 'static>(
        &self,
        state: &mut State,
        event: Event,
        update: fn(&mut Event, Result<T, Failure>),
    ) -> Ruling<T> {
        let take = &mut state.takes[self.take];
        let (stage, at) = (self.clone(), take.log.len());
        take.running.extend(event.tool().map(|_| at));
        take.log.push(event);
        Ruling::Proceed(Box::new(move |result| {
            let take = &mut stage.state.lock().takes[stage.take];
            take.running.retain(|&other| other != at);
            update(&mut take.log[at], result.unwrap_or_else(cancelled));
        }))
    }
}

impl Interceptor for Stage {
    fn start_run(&self, agent: &str) -> Arc<dyn Interceptor> {
        let takes = &mut self.state.lock().takes;
        let parent = &mut takes[self.take];
        let place = parent.running.last().copied().unwrap_or_else(|| {
            parent.log.push(Event::Subagent(Arc::default()));
            parent.log.len() - 1
        });
        let mut take = Take::default();
        (take.agent, take.parent) = (agent.into(), (self.take, place));
        takes.push(take);
        Arc::new(Self {
            state: Arc::clone(&self.state),
            take: takes.len() - 1,
        })
    }

    fn end_run(&self, run: &Run, termination: Termination) {
        let state = &mut *self.state.lock();
        state.cast(self.take, |_, _, _| false);
        state.takes[self.take].ended = Some(termination);
        state.trace_id.get_or_insert(run.trace_id());
    }

    fn model(&self, request: ModelRequest<'_>) -> Ruling<Reply> {
        let (state, at) = (&mut *self.state.lock(), self.take);
        if state.is_stopped {
            return state.refuse(STOPPED.into());
        }
        state.cast(at, |first, _, bindings| {
            first
                .step()
                .is_some_and(|step| difference::is_same(step, &request, bindings))
        });
        state.takes[at].steps += 1;
        state.refusals = 0;
        state.outermost_steps += u32::from(state.takes[at].parent.0 == 0);
        if *state.tools != *request.tools {
            state.tools = request.tools.into();
        }
        let tools = Arc::clone(&state.tools);
        let logged = |result| {
            Event::Model(Arc::new(Step {
                provider: request.provider.into(),
                model: request.model.into(),
                messages: request.messages.to_vec(),
                tools,
                result,
            }))
        };
        if state
            .replay
            .live_from
            .is_some_and(|first| state.outermost_steps.max(1) >= first)
        {
            state.live_steps += 1;
            if state.live_steps > state.max_live_steps {
                let why = format!(
                    "stopped after {} calls to the real model",
                    state.max_live_steps
                );
                return state.stop(at, FindingKind::StepLimit, why);
            }
            return self.proceed(state, logged(cancelled()), |event, result| {
                if let Event::Model(step) = event {
                    Arc::make_mut(step).result = result;
                }
            });
        }
        let Some((step, is_same)) = state.takes[at].take_step(&request, &mut state.bindings) else {
            return state.stop(
                at,
                FindingKind::NoRecording,
                "the recording has no reply for this step".into(),
            );
        };
        // Every later request would repeat the first difference.
        if !is_same && !std::mem::replace(&mut state.has_differed, true) {
            let how = difference::of_requests(&step, &request, &mut state.bindings);
            state.note(at, FindingKind::Differs, how, true);
        }
        let mut result = step.result.clone();
        if let Ok(reply) = &mut result {
            reply.message = state.filled(&reply.message);
        }
        state.takes[at].log.push(logged(result.clone()));
        Ruling::Answer(result)
    }

    fn reply_ignored(&self) {
        let why = "a model call begun with `start` did not use `ChatGuard::recorded`, so it may have reached the real model";
        let state = &mut *self.state.lock();
        state.note(self.take, FindingKind::Unreplayable, why.into(), true);
        state.is_stopped = true;
    }

    fn tool(&self, call: &ToolCall, form: Form) -> Ruling<String> {
        let (state, at) = (&mut *self.state.lock(), self.take);
        if state.is_stopped {
            return state.refuse(STOPPED.into());
        }
        let as_asked = state.replay.as_asked;
        state.cast(at, |first, replay, bindings| {
            first
                .tool()
                .is_some_and(|tool| take::is_call(tool, call, replay, bindings))
        });
        let recorded = state.takes[at].take_tool(call, &state.replay, &mut state.bindings);
        state.has_new_calls |= recorded.is_none();
        let logged = |result, subagents| {
            Event::Tool(Arc::new(ToolRun {
                subagents,
                ..ToolRun::new(call.clone(), result)
            }))
        };
        if state.replay.allowed.contains(&call.name) {
            recorded.inspect(|tool| state.takes[at].open_tool(tool, as_asked));
            return self.proceed(state, logged(cancelled(), Vec::new()), |event, result| {
                if let Event::Tool(tool) = event {
                    Arc::make_mut(tool).result = result;
                }
            });
        } else if form == Form::Guard {
            let name = &call.name;
            let why = format!(
                "{name} was begun with `start`, which cannot be given a recorded result; use `call` or `call_sync`, \
                 or let it really run with allow_tool({name:?})"
            );
            return state.stop(at, FindingKind::Unreplayable, why);
        }
        if let Some(tool) = recorded {
            let result = take::result_of(&tool, as_asked, &state.bindings);
            // Its subagents count as if they had run again.
            state.takes[at]
                .log
                .push(logged(result.clone(), tool.subagents.clone()));
            return Ruling::Answer(result);
        }
        state.misses += 1;
        let why = match state.misses <= MAX_EXPLAINED {
            true => state.takes[at].explain_miss(call, &state.replay, &mut state.bindings),
            false => format!("this call of {} has no recording", call.name),
        };
        state.is_stopped = state.replay.on_miss == OnMiss::Fail;
        state.note(at, FindingKind::NoRecording, why, state.is_stopped);
        // The model may read this, so it does not say what was recorded.
        let error = format!("{} has no result for these arguments", call.name);
        state.takes[at].log.push(logged(
            Err(Failure::new(ERROR_KIND, error.clone())),
            Vec::new(),
        ));
        state.refuse(error)
    }

    fn user_turn(&self, form: Form) -> Ruling<Message> {
        let (state, at) = (&mut *self.state.lock(), self.take);
        if state.is_stopped {
            return state.refuse(STOPPED.into());
        }
        state.cast(at, |first, _, _| first.turn().is_some());
        let recorded = state.takes[at].take_turn(state.replay.as_asked);
        let logged = |said| {
            Event::User(Turn {
                said,
                inferred: false,
            })
        };
        if form == Form::Guard {
            return self.proceed(state, logged(cancelled()), |event, said| {
                if let Event::User(turn) = event {
                    turn.said = said;
                }
            });
        }
        let Some(turn) = recorded else {
            return state.stop(
                at,
                FindingKind::NoRecording,
                "the agent waits for the user, who says no more in the recording".into(),
            );
        };
        let said = turn.said.map(|message| state.filled(&message));
        state.takes[at].log.push(logged(said.clone()));
        Ruling::Answer(said)
    }
}

impl State {
    /// Gives a run its recording at its first call, which is what tells parallel runs of one agent apart.
    fn cast(
        &mut self,
        at: usize,
        mut starts_alike: impl FnMut(&Event, &Replay, &mut Bindings) -> bool,
    ) {
        let mut uncast = Vec::from_iter(
            std::iter::successors(Some(at), |&at| Some(self.takes[at].parent.0))
                .take_while(|&at| !self.takes[at].is_cast),
        );
        while let Some(next) = uncast.pop() {
            let (parent, agent) = (self.takes[next].parent.0, self.takes[next].agent.clone());
            let alike =
                |first: &Event| next == at && starts_alike(first, &self.replay, &mut self.bindings);
            let recording = self.takes[parent].take_run(&agent, parent == 0, alike);
            self.takes[next].is_cast = true;
            let events = recording.as_ref().map_or(&[][..], |run| &run.events);
            (self.takes[next].unused).prepend(events, 0, self.replay.as_asked);
        }
    }

    fn filled(&self, message: &Message) -> Message {
        match self.bindings.is_empty() {
            true => message.clone(),
            false => map_message(message, &mut |text| self.bindings.fill(text), true),
        }
    }

    /// The name that findings carry. A sole outermost agent needs none.
    fn subagent_name(&self, at: usize) -> Option<String> {
        let take = &self.takes[at];
        (take.parent.0 != 0 || at != 0 && self.replay.case.0.runs.len() > 1)
            .then(|| take.agent.clone())
    }

    fn note(&mut self, at: usize, kind: FindingKind, message: String, fails: bool) {
        let (subagent, step) = (
            self.subagent_name(at),
            Some(self.takes[at].steps).filter(|&step| step > 0),
        );
        self.findings.push(Finding {
            kind,
            fails,
            subagent,
            step,
            message,
        });
    }

    fn stop<T>(&mut self, at: usize, kind: FindingKind, why: String) -> Ruling<T> {
        self.is_stopped = true;
        self.note(at, kind, why.clone(), true);
        self.refuse(why)
    }

    fn refuse<T>(&mut self, why: String) -> Ruling<T> {
        self.refusals += 1;
        assert!(
            self.refusals <= MAX_REFUSALS,
            "the agent went on after {MAX_REFUSALS} of its calls had been refused"
        );
        Ruling::Answer(Err(Failure::new(ERROR_KIND, why)))
    }
}

/// What the outermost agents did, with each subagent in its place.
fn assemble(takes: &[Take]) -> Vec<Arc<Recording>> {
    let mut logs = Vec::from_iter(takes.iter().map(|take| take.log.clone()));
    let mut outermost = Vec::new();
    // A take comes after the one that it started under.
    for take in takes[1..].iter().rev() {
        let run = Arc::new(Recording {
            agent: take.agent.clone(),
            ended: take.ended,
            events: logs.pop().unwrap_or_default(),
        });
        match (take.parent.0, &mut logs[take.parent.0][take.parent.1]) {
            (0, _) => outermost.push(run),
            (_, Event::Tool(tool)) => Arc::make_mut(tool).subagents.insert(0, run),
            (_, place) => *place = Event::Subagent(run),
        }
    }
    outermost.reverse();
    outermost
}
