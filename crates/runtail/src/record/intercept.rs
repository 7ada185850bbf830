//! The seam through which a replay answers a run's calls. `runtail-replay` is built on it, and an agent's
//! own code has no use for it.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use opentelemetry::Context;
use runtail_mapping::{Message, Reply, Termination, ToolCall, ToolDefinition};

use super::{Failure, Run};

/// Rules on each call of a run before it is made.
///
/// A run has one if it starts in a context from [`context_with`] or in another run that has one, or if its
/// agent is from [`Agent::intercepted_by`](super::Agent::intercepted_by). It is tagged `runtail.replay`.
pub trait Interceptor: Send + Sync {
    /// The interceptor for a run of `agent` that starts under this one.
    fn start_run(&self, agent: &str) -> Arc<dyn Interceptor>;

    /// The run that this was made for has ended. `run` must not be kept.
    fn end_run(&self, run: &Run, termination: Termination);

    /// Rules on a model call.
    fn model(&self, request: ModelRequest<'_>) -> Ruling<Reply>;

    /// A recorded reply was left with a guard and never taken, so the caller has used another.
    fn reply_ignored(&self);

    /// Rules on a tool call, whose result is text.
    fn tool(&self, call: &ToolCall, form: Form) -> Ruling<String>;

    /// Rules on a wait for the user.
    fn user_turn(&self, form: Form) -> Ruling<Message>;
}

/// What a model call asks.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct ModelRequest<'a> {
    /// The provider.
    pub provider: &'a str,
    /// The model.
    pub model: &'a str,
    /// The context.
    pub messages: &'a [Message],
    /// The tools on offer.
    pub tools: &'a [ToolDefinition],
}

/// How a call is being made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// By a closure, which need not be run.
    Closure,
    /// By the caller, who holds a guard and will do the work whatever the ruling. A tool call that is
    /// answered all the same is stopped with a panic.
    Guard,
}

/// What becomes of a call.
pub enum Ruling<T> {
    /// It is not made, and has this result.
    Answer(Result<T, Failure>),
    /// It is made, and its result is passed on.
    Proceed(Watcher<T>),
}

/// Takes the result of a call, or nothing if it was cancelled. A reply has its cost, where that is known.
pub type Watcher<T> = Box<dyn FnOnce(Option<Result<T, Failure>>) + Send + Sync>;

/// The current context, with `interceptor` for every run that starts in it.
pub fn context_with(interceptor: Arc<dyn Interceptor>) -> Context {
    Context::current_with_value(Carried(interceptor))
}

/// Work that no interceptor has been given, such as that of a task spawned without its run.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Stray<'a> {
    /// A call of this tool outside any run.
    Tool(&'a str),
    /// A model call outside any run.
    Model,
    /// A run of this agent. If it is refused, each of its calls is.
    Run(&'a str),
}

type StrayRule = fn(Stray<'_>) -> Option<Failure>;

static STRAY_RULE: OnceLock<StrayRule> = OnceLock::new();

/// From now on, each stray in this process fails with the error that `rule` gives, if it gives one. The
/// first rule stays.
pub fn refuse_strays(rule: StrayRule) {
    STRAY_RULE.get_or_init(|| rule);
}

impl Stray<'_> {
    /// Whether there is a rule, for a caller to whom telling a stray costs something.
    pub fn can_be_refused() -> bool {
        STRAY_RULE.get().is_some()
    }

    /// The error to give in place of doing the work, which only a process that replays can have.
    #[inline]
    pub fn refusal(self) -> Option<Failure> {
        STRAY_RULE.get()?(self)
    }
}

/// Gives every call this error.
pub(super) struct Refusal(pub(super) Failure);

impl Interceptor for Refusal {
    fn start_run(&self, _: &str) -> Arc<dyn Interceptor> {
        Arc::new(Self(self.0.clone()))
    }

    fn end_run(&self, _: &Run, _: Termination) {}

    fn model(&self, _: ModelRequest<'_>) -> Ruling<Reply> {
        Ruling::Answer(Err(self.0.clone()))
    }

    fn reply_ignored(&self) {}

    fn tool(&self, _: &ToolCall, _: Form) -> Ruling<String> {
        Ruling::Answer(Err(self.0.clone()))
    }

    fn user_turn(&self, _: Form) -> Ruling<Message> {
        Ruling::Answer(Err(self.0.clone()))
    }
}

/// The interceptor of a context.
pub(super) struct Carried(pub(super) Arc<dyn Interceptor>);

impl<T> Ruling<T> {
    /// The answer or the watcher.
    pub(super) fn split(self) -> (Option<Result<T, Failure>>, Option<Watcher<T>>) {
        match self {
            Self::Answer(answer) => (Some(answer), None),
            Self::Proceed(watcher) => (None, Some(watcher)),
        }
    }
}

impl<T> fmt::Debug for Ruling<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Answer(_) => "Answer",
            Self::Proceed(_) => "Proceed",
        })
    }
}

/// The answer to a model call. It waits in the call's context, where a client under a guard finds it.
pub(super) struct WaitingReply {
    answer: Option<Result<Reply, Failure>>,
    taken: AtomicBool,
}

impl WaitingReply {
    pub(super) fn new(answer: Option<Result<Reply, Failure>>) -> Self {
        Self {
            answer,
            taken: AtomicBool::new(false),
        }
    }

    pub(super) fn take(context: &Context) -> Option<Result<Reply, Failure>> {
        let waiting = context.get::<Self>()?;
        waiting.taken.store(true, Ordering::Relaxed);
        waiting.answer.clone()
    }

    pub(super) fn is_in(context: &Context) -> bool {
        let waiting = context.get::<Self>();
        waiting.is_some_and(|it| it.answer.is_some() && !it.taken.load(Ordering::Relaxed))
    }
}
