//! A run that is going on.

use std::borrow::Cow;
use std::fmt;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use opentelemetry::context::{FutureExt, WithContext};
use opentelemetry::trace::TraceContextExt;
use opentelemetry::{Context, SpanId, TraceId};
use parking_lot::Mutex;
use runtail_core::otlp::{SpanWriter, unix_nanos};
use runtail_core::parcel::Conversation;
use runtail_core::sampler::Flag;
use runtail_core::settings::{ContentLevel, DecisionsAs};
use runtail_mapping::{Decision, Facts, Mapping, Reply, SpanRole, Termination, ToolCall, keys};

use super::intercept::{Carried, Interceptor, Refusal, Stray, WaitingReply};
use super::span::{OpenSpan, Recorder};
use super::{Agent, Chat, Failure, Tool, UserTurn};
use crate::Alarm;
use crate::metrics::EndedSpan;

/// Later decisions become spans, so that the agent's own stays small enough to export.
const MAX_DECISION_EVENTS: u32 = 1000;
const MAX_TAGS: usize = 128;

/// One task of an agent. Clones are cheap and can go to other tasks and threads: what they record stays
/// in this run's tree.
#[derive(Clone)]
pub struct Run(Arc<Shared>);

struct Shared {
    recorder: Arc<Recorder>,
    agent: Arc<str>,
    span: OpenSpan,
    interceptor: Option<Arc<dyn Interceptor>>,
    /// The span's context, marked as being inside a model call.
    in_model_call: OnceLock<Context>,
    conversation_id: OnceLock<Box<str>>,
    steps: AtomicU32,
    /// Counted only for metrics.
    tool_calls: AtomicU32,
    decisions: AtomicU32,
    /// Nothing once the run has ended.
    notes: Mutex<Option<Notes>>,
}

/// What goes on the agent's span at its end.
#[derive(Default)]
struct Notes {
    termination: Option<Termination>,
    resolved: Option<bool>,
    flag: Option<String>,
    tags: Vec<String>,
}

/// The run that a context belongs to. The run holds that context, so this cannot hold the run.
struct Current {
    run: Weak<Shared>,
    in_model_call: bool,
}

impl Run {
    pub(super) fn start(agent: &Agent, parent: &Context) -> Self {
        let inherited = Self::of(parent).and_then(|outer| outer.0.conversation_id.get().cloned());
        let outer = parent.get::<Carried>().map(|carried| &carried.0);
        let interceptor = (outer.or(agent.interceptor.as_ref()))
            .map(|it| it.start_run(&agent.name))
            .or_else(|| Some(Arc::new(Refusal(Stray::Run(&agent.name).refusal()?))));
        let carrying = interceptor.clone().map(|it| parent.with_value(Carried(it)));
        let parent = carrying.as_ref().unwrap_or(parent);
        let notes = Notes {
            tags: Vec::from_iter(carrying.is_some().then(|| keys::REPLAY_TAG.into())),
            ..Notes::default()
        };
        let facts = Facts {
            role: SpanRole::Agent,
            agent: Some(Cow::Borrowed(&agent.name)),
            ..Facts::default()
        };
        Self(Arc::new_cyclic(|run| Shared {
            recorder: Arc::clone(&agent.recorder),
            agent: Arc::clone(&agent.name),
            span: agent.recorder.start(
                &facts,
                &agent.name,
                &parent.with_value(Current {
                    run: run.clone(),
                    in_model_call: false,
                }),
            ),
            interceptor,
            in_model_call: OnceLock::new(),
            conversation_id: inherited.map_or_else(OnceLock::new, OnceLock::from),
            steps: AtomicU32::new(0),
            tool_calls: AtomicU32::new(0),
            decisions: AtomicU32::new(0),
            notes: Mutex::new(Some(notes)),
        }))
    }

    /// Ends the run the first time that it is called.
    pub(super) fn end(&self, otherwise: Termination, failure: Option<Failure>) {
        let Some(notes) = self.0.notes.lock().take() else {
            return;
        };
        // Nothing said earlier can make a failure a success.
        let termination = notes
            .termination
            .filter(|&said| said != Termination::Completed || failure.is_none())
            .unwrap_or(otherwise);
        if let Some(interceptor) = self.interceptor() {
            interceptor.end_run(self, termination);
        }
        let error_type = failure
            .as_ref()
            .filter(|_| termination == Termination::Error)
            .map_or(termination.as_str(), Failure::kind);
        let facts = Facts {
            role: SpanRole::Agent,
            agent: Some(Cow::Borrowed(&self.0.agent)),
            conversation_id: self.conversation_id(),
            tags: notes.tags.into_iter().map(Cow::Owned).collect(),
            termination: Some(termination),
            resolved: notes.resolved,
            flag: notes.flag.map(Cow::Owned),
            failed: termination.is_failure(),
            error_type: termination.is_failure().then_some(error_type.into()),
            ..Facts::default()
        };
        self.end_span(
            &self.0.span,
            &facts,
            Conversation::default(),
            failure.as_ref().map_or("", Failure::message),
        );
    }

    /// Ends one of the run's spans, and records the conventions' metrics for it unless this is a replay.
    pub(super) fn end_span(
        &self,
        span: &OpenSpan,
        facts: &Facts<'_>,
        conversation: Conversation<'_>,
        error: &str,
    ) {
        let (recorder, now) = (self.recorder(), self.recorder().now());
        if let (Some(metrics), None) = (&recorder.engine.metrics, self.interceptor()) {
            if facts.role == SpanRole::Tool {
                self.0.tool_calls.fetch_add(1, Ordering::Relaxed);
            }
            metrics.standard.record(&EndedSpan {
                facts,
                agent: &self.0.agent,
                duration: now.duration_since(span.start).unwrap_or_default(),
                model_calls: self.0.steps.load(Ordering::Relaxed),
                tool_calls: self.0.tool_calls.load(Ordering::Relaxed),
            });
        }
        recorder.end(span, facts, conversation, error, now);
    }

    /// The run that the calling code is part of, if any.
    pub fn current() -> Option<Self> {
        Context::map_current(Self::of)
    }

    fn of(context: &Context) -> Option<Self> {
        context.get::<Current>()?.run.upgrade().map(Self)
    }

    /// Whether the calling code is inside a model call that is already being recorded. A client that
    /// records its own calls must then leave this one alone, or it would be two steps.
    pub fn in_model_call() -> bool {
        Context::map_current(|context| {
            context
                .get::<Current>()
                .is_some_and(|current| current.in_model_call)
        })
    }

    /// In a replay, the recorded result of the model call that the calling code is inside. A client that
    /// gets one must give it to its caller and send nothing.
    pub fn recorded_reply() -> Option<Result<Reply, Failure>> {
        Context::map_current(WaitingReply::take).filter(|_| Self::in_model_call())
    }

    /// Whether anything will read the messages and tool definitions of this run's model calls. If not,
    /// [`Chat::context_size`] and [`Chat::tool_names`] record as much.
    pub fn wants_content(&self) -> bool {
        let rule = &self.recorder().engine.intake.rule;
        rule.messages != ContentLevel::Off
            || rule.tools != ContentLevel::Off
            || self.0.interceptor.is_some()
    }

    /// Begins a model call: one step. `provider` is a name such as `openai`, `anthropic` or `gcp.gemini`.
    pub fn chat<'a>(&self, provider: &'a str, model: &'a str) -> Chat<'a> {
        Chat::new(self.clone(), provider, model)
    }

    /// Begins a tool call.
    pub fn tool<'a>(&self, call: &'a ToolCall) -> Tool<'a> {
        Tool::new(self.clone(), call)
    }

    /// Begins a wait for what the user says next.
    pub fn user_turn(&self) -> UserTurn {
        UserTurn::new(self.clone())
    }

    /// An agent whose runs are part of this one, on whatever task or thread they start.
    pub fn subagent(&self, name: &str) -> Agent {
        Agent {
            recorder: Arc::clone(&self.0.recorder),
            name: name.into(),
            parent: Some(self.clone()),
            interceptor: None,
        }
    }

    /// Records a choice that the harness made.
    pub fn decision(&self, decision: Decision) {
        let engine = &self.recorder().engine;
        let (decision, mut attributes) = (engine.intake.rule.decision(decision), Vec::new());
        Mapping::write_decision(&decision, &mut attributes);
        if engine.settings.decisions == DecisionsAs::Events
            && self.0.decisions.fetch_add(1, Ordering::Relaxed) < MAX_DECISION_EVENTS
        {
            // Straight to the engine, since the SDK keeps only a span's first 128 events.
            let mut event = Vec::new();
            SpanWriter(&mut event).event(
                keys::DECISION,
                unix_nanos(self.recorder().now()),
                &attributes,
                0,
            );
            let (trace_id, span_id) = self.ids();
            if engine.with_sampler(|sampler| {
                sampler.handle_decision(trace_id, span_id, decision.kind(), &event)
            }) == Some(true)
            {
                return;
            }
        }
        self.recorder()
            .mark(keys::DECISION, attributes, self.parent_of_calls());
    }

    /// Says why the run is ending, where its result would not: at the step cap, or because a person
    /// stopped it.
    pub fn set_termination(&self, termination: Termination) {
        self.note(|notes| notes.termination = Some(termination));
    }

    /// Says whether the task was resolved. By default an unresolved run is kept. After the run's end this
    /// does nothing: [`flag`](Self::flag) it instead.
    pub fn set_resolved(&self, resolved: bool) {
        self.note(|notes| notes.resolved = Some(resolved));
    }

    /// Says which conversation the run belongs to. The first id given stays, and subagents inherit it.
    pub fn set_conversation_id(&self, id: &str) {
        if self.0.conversation_id.set(id.into()).is_ok() {
            self.tell_engine(|span| span.text(keys::CONVERSATION_ID, id));
        }
    }

    /// Labels the run, for filters and for `keep.tags`. It takes up to 128 tags.
    pub fn tag(&self, tag: impl Into<String>) {
        let tag = tag.into();
        self.note(|notes| {
            if notes.tags.len() < MAX_TAGS && !notes.tags.contains(&tag) {
                notes.tags.push(tag);
            }
        });
    }

    /// Keeps the run, and starts exporting it at once. To add a score or a comment, or to flag a run from
    /// elsewhere, see [`Handle::flag`](crate::Handle::flag).
    pub fn flag(&self, reason: impl Into<String>) {
        let (flag, engine) = (Flag::new(reason), &self.recorder().engine);
        if self.note(|notes| notes.flag.replace(flag.reason.clone()).is_none()) == Some(true) {
            self.tell_engine(|span| span.text(keys::FLAG, &flag.reason));
            engine.with_sampler(|sampler| sampler.handle_keep(self.trace_id(), flag.to_reason()));
        } else {
            engine.flag(self.trace_id(), flag, &engine.intake.rule);
        }
    }

    /// The first alarm that this run or the one around it has raised, if
    /// [`Builder::alarms`](crate::Builder::alarms) has set any. Look before each step.
    pub fn alarm(&self) -> Option<Alarm> {
        self.recorder().engine.alarm(&self.0.span.context)
    }

    /// The run's trace id. Store it with the answer, so that feedback can flag the run later.
    pub fn trace_id(&self) -> TraceId {
        self.ids().0
    }

    /// The OpenTelemetry context in which the run is current.
    pub fn context(&self) -> Context {
        self.0.span.context.clone()
    }

    /// Makes the run current within a future, so that spans of a spawned task nest under it.
    pub fn attach<F: Future>(&self, future: F) -> WithContext<F> {
        future.with_context(self.context())
    }

    /// Makes the run current within a closure, so that spans of another thread nest under it.
    pub fn in_scope<T>(&self, work: impl FnOnce() -> T) -> T {
        let _current = self.context().attach();
        work()
    }

    /// Whether spans started in `context` are already somewhere in this run's tree.
    pub(super) fn encloses(&self, context: &Context) -> bool {
        context.span().span_context().trace_id() == self.trace_id()
            && Self::of(context).is_some_and(|run| Arc::ptr_eq(&run.0, &self.0))
    }

    pub(super) fn recorder(&self) -> &Recorder {
        &self.0.recorder
    }

    #[inline]
    pub(super) fn interceptor(&self) -> Option<&dyn Interceptor> {
        self.0.interceptor.as_deref()
    }

    pub(super) fn parent_of_calls(&self) -> &Context {
        &self.0.span.context
    }

    /// `parent`, or else the run's own context, marked for [`in_model_call`](Self::in_model_call).
    pub(super) fn parent_of_model_call(&self, parent: Option<&Context>) -> Cow<'_, Context> {
        let mark = |context: &Context| {
            context.with_value(Current {
                run: Arc::downgrade(&self.0),
                in_model_call: true,
            })
        };
        let is_deeper = |parent: &&Context| parent.span().span_context().span_id() != self.ids().1;
        match parent.filter(is_deeper) {
            Some(parent) => Cow::Owned(mark(parent)),
            None => Cow::Borrowed(
                self.0
                    .in_model_call
                    .get_or_init(|| mark(self.parent_of_calls())),
            ),
        }
    }

    pub(super) fn conversation_id(&self) -> Option<Cow<'_, str>> {
        self.0.conversation_id.get().map(|id| Cow::Borrowed(&**id))
    }

    /// The agent's name, if the convention wants it on a call in this role.
    #[inline]
    pub(super) fn agent_name_on(&self, role: SpanRole) -> Option<Cow<'_, str>> {
        let is_wanted = self.recorder().mapping().names_agent_on(role);
        is_wanted.then_some(Cow::Borrowed(&self.0.agent))
    }

    pub(super) fn next_step(&self) -> u32 {
        self.0.steps.fetch_add(1, Ordering::Relaxed).wrapping_add(1)
    }

    /// The number of the latest step, if there was one.
    pub(super) fn step(&self) -> Option<u32> {
        Some(self.0.steps.load(Ordering::Relaxed)).filter(|&step| step > 0)
    }

    fn ids(&self) -> (TraceId, SpanId) {
        let span = self.0.span.context.span();
        (
            span.span_context().trace_id(),
            span.span_context().span_id(),
        )
    }

    fn note<T>(&self, change: impl FnOnce(&mut Notes) -> T) -> Option<T> {
        self.0.notes.lock().as_mut().map(change)
    }

    /// Gives the engine an attribute now, in case the run's end never comes.
    fn tell_engine(
        &self,
        write: impl for<'a, 'b> FnOnce(&'a mut SpanWriter<'b>) -> &'a mut SpanWriter<'b>,
    ) {
        let mut fields = Vec::new();
        write(&mut SpanWriter(&mut fields));
        let (trace_id, span_id) = self.ids();
        self.recorder()
            .engine
            .with_sampler(|sampler| sampler.handle_fields(trace_id, span_id, &fields));
    }
}

impl fmt::Debug for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Run")
            .field("agent", &self.0.agent)
            .field("trace_id", &self.trace_id())
            .finish()
    }
}
