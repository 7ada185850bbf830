//! A tool call.

use std::borrow::Cow;
use std::fmt;

use opentelemetry::Context;
use opentelemetry::context::FutureExt;
use runtail_core::parcel::Conversation;
use runtail_mapping::{CalledTool, Facts, SpanRole, ToolCall, ToolOutcome};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::failure::BoxError;
use super::intercept::{Form, Stray, Watcher};
use super::span::OpenSpan;
use super::{Failure, Run};

/// What a tool can return: something that can be written as text, and rebuilt from it in a replay.
///
/// That is a `String`, a `serde_json::Value`, or any serde type inside [`Json`].
pub trait ToolOutput: Sized {
    /// The result as text.
    fn to_text(&self) -> Cow<'_, str>;

    /// The result that `text` was made from.
    fn from_text(text: &str) -> Result<Self, Failure>;
}

impl ToolOutput for String {
    fn to_text(&self) -> Cow<'_, str> {
        self.into()
    }

    fn from_text(text: &str) -> Result<Self, Failure> {
        Ok(text.into())
    }
}

impl ToolOutput for serde_json::Value {
    fn to_text(&self) -> Cow<'_, str> {
        self.to_string().into()
    }

    fn from_text(text: &str) -> Result<Self, Failure> {
        Json::from_text(text).map(|Json(value)| value)
    }
}

/// A tool's result that is recorded as JSON.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Json<T>(pub T);

impl<T: Serialize + DeserializeOwned> ToolOutput for Json<T> {
    fn to_text(&self) -> Cow<'_, str> {
        serde_json::to_string(&self.0)
            .unwrap_or_else(|error| format!("[not JSON: {error}]"))
            .into()
    }

    fn from_text(text: &str) -> Result<Self, Failure> {
        serde_json::from_str(text).map(Self).map_err(Failure::wrap)
    }
}

/// Records `work` as a call of the tool `name` in the current run, for code that is not handed a [`Run`],
/// such as a framework's tool. `arguments` is JSON text, or a `serde_json::Value`.
///
/// In a replay the recorded result is given and `work` is never polled. Outside a run it is only awaited,
/// but in a process that has begun a replay it is then refused, since it may be the replay's.
pub async fn record_tool<T: ToolOutput, E: Into<BoxError>>(
    name: &str,
    arguments: impl ToString,
    work: impl Future<Output = Result<T, E>>,
) -> Result<T, Failure> {
    let Some(run) = Run::current() else {
        return match Stray::Tool(name).refusal() {
            Some(refusal) => Err(refusal),
            None => work.await.map_err(Failure::wrap),
        };
    };
    // Under the framework's own span for the call, if it has one, so that the two count once.
    let current = Context::current();
    let parent = Some(&current).filter(|current| run.encloses(current));
    let call = &ToolCall::new(name, arguments.to_string());
    Tool { run, call, parent }.call(|| work).await
}

/// A tool call that is about to be made, from [`Run::tool`].
#[must_use = "nothing is recorded until `call`, `call_sync` or `start`"]
#[derive(Debug)]
pub struct Tool<'a> {
    run: Run,
    call: &'a ToolCall,
    parent: Option<&'a Context>,
}

impl<'a> Tool<'a> {
    pub(super) fn new(run: Run, call: &'a ToolCall) -> Self {
        Self {
            run,
            call,
            parent: None,
        }
    }

    /// Records `tool` as the call, and gives its result. Spans and runs that it starts nest under the call.
    pub async fn call<T, E, Call>(self, tool: impl FnOnce() -> Call) -> Result<T, Failure>
    where
        Call: Future<Output = Result<T, E>>,
        T: ToolOutput,
        E: Into<BoxError>,
    {
        let mut execution = Execution::start(self.run, Cow::Borrowed(self.call), self.parent);
        if let Some(recorded) = execution.intercept(Form::Closure) {
            return execution.end_with_recorded(recorded);
        }
        let result = async { tool().await.map_err(Failure::wrap) }
            .with_context(execution.span.context.clone())
            .await;
        execution.end(result.as_ref());
        result
    }

    /// As [`call`](Self::call), for blocking code.
    pub fn call_sync<T: ToolOutput, E: Into<BoxError>>(
        self,
        tool: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, Failure> {
        let mut execution = Execution::start(self.run, Cow::Borrowed(self.call), self.parent);
        if let Some(recorded) = execution.intercept(Form::Closure) {
            return execution.end_with_recorded(recorded);
        }
        let current = execution.span.context.clone().attach();
        let result = tool().map_err(Failure::wrap);
        drop(current);
        execution.end(result.as_ref());
        result
    }

    /// Starts a call that ends when the guard says so.
    ///
    /// # Panics
    ///
    /// Only in a replay that does not allow this tool by name: nothing else could keep the caller from
    /// running it. The closure forms are given the recorded result instead.
    pub fn start(self) -> ToolGuard {
        let mut execution = Execution::start(self.run, Cow::Owned(self.call.clone()), self.parent);
        if let Some(recorded) = execution.intercept(Form::Guard) {
            let why = recorded.err().map(|failure| failure.to_string());
            panic!(
                "{}",
                why.as_deref()
                    .unwrap_or("this tool must not run in a replay")
            );
        }
        ToolGuard(execution)
    }
}

/// A tool call that has started.
struct Execution<'a> {
    run: Run,
    call: Cow<'a, ToolCall>,
    span: OpenSpan,
    watcher: Option<Watcher<String>>,
    ended: bool,
}

fn facts_of(call: &ToolCall) -> Facts<'_> {
    Facts {
        role: SpanRole::Tool,
        tool: CalledTool {
            name: call.name.as_str().into(),
            arguments: Some(call.arguments.as_str().into()),
            occurrence: None,
        },
        tool_call_id: call.id.as_deref().map(Cow::Borrowed),
        ..Facts::default()
    }
}

impl<'a> Execution<'a> {
    fn start(run: Run, call: Cow<'a, ToolCall>, parent: Option<&Context>) -> Self {
        let span = run.recorder().start(
            &Facts {
                step: run.step(),
                agent: run.agent_name_on(SpanRole::Tool),
                ..facts_of(&call)
            },
            &call.name,
            parent.unwrap_or(run.parent_of_calls()),
        );
        Self {
            run,
            call,
            span,
            watcher: None,
            ended: false,
        }
    }

    /// The recorded result, if the tool is not to run.
    #[inline]
    fn intercept(&mut self, form: Form) -> Option<Result<String, Failure>> {
        let ruling = self.run.interceptor()?.tool(&self.call, form);
        let recorded;
        (recorded, self.watcher) = ruling.split();
        recorded
    }

    #[cold]
    fn end_with_recorded<T: ToolOutput>(
        &mut self,
        recorded: Result<String, Failure>,
    ) -> Result<T, Failure> {
        let result = recorded.and_then(|text| T::from_text(&text));
        self.end(result.as_ref());
        result
    }

    fn end<T: ToolOutput>(&mut self, result: Result<&T, &Failure>) {
        match result {
            Ok(output) => self.end_as(ToolOutcome::Success, Some(&output.to_text()), None),
            Err(failure) => self.end_as(ToolOutcome::Error, Some(failure.message()), Some(failure)),
        }
    }

    fn end_as(&mut self, outcome: ToolOutcome, result: Option<&str>, failure: Option<&Failure>) {
        self.ended = true;
        if let Some(watcher) = self.watcher.take() {
            watcher(
                failure
                    .cloned()
                    .map(Err)
                    .or(result.map(|text| Ok(text.into()))),
            );
        }
        let facts = Facts {
            tool_outcome: Some(outcome),
            tool_result: result.map(Cow::Borrowed),
            failed: failure.is_some(),
            error_type: failure.map(|failure| failure.kind().into()),
            ..facts_of(&self.call)
        };
        self.run.end_span(
            &self.span,
            &facts,
            Conversation::default(),
            failure.map_or("", Failure::message),
        );
    }
}

impl Drop for Execution<'_> {
    fn drop(&mut self) {
        match (self.ended, std::thread::panicking()) {
            (true, _) => {}
            (false, true) => self.end_as(ToolOutcome::Error, None, Some(&Failure::unfinished())),
            (false, false) => self.end_as(ToolOutcome::Cancelled, None, None),
        }
    }
}

/// A tool call that is going on, from [`Tool::start`]. If it is dropped unfinished, the call was cancelled.
#[must_use = "dropping it ends the call as cancelled"]
pub struct ToolGuard(Execution<'static>);

impl ToolGuard {
    /// The OpenTelemetry context in which the call is current.
    pub fn context(&self) -> Context {
        self.0.span.context.clone()
    }

    /// Ends the call with its result.
    pub fn finish(mut self, result: &str) {
        self.0.end_as(ToolOutcome::Success, Some(result), None);
    }

    /// Ends the call with an error.
    pub fn fail(mut self, error: impl Into<BoxError>) -> Failure {
        let failure = Failure::wrap(error);
        self.0.end::<String>(Err(&failure));
        failure
    }
}

impl fmt::Debug for ToolGuard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ToolGuard").field(&self.0.call).finish()
    }
}
