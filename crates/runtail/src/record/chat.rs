//! A model call.

use std::borrow::Cow;
use std::fmt;
use std::time::Duration;

use compact_str::CompactString;
use opentelemetry::Context;
use opentelemetry::context::FutureExt;
use runtail_core::otlp::unix_nanos;
use runtail_core::parcel::Conversation;
use runtail_core::settings::ContentLevel;
use runtail_mapping::{CalledTool, Facts, FinishReason, Message, Reply, SpanRole};

use super::failure::BoxError;
use super::intercept::{Interceptor, ModelRequest, WaitingReply, Watcher};
use super::span::OpenSpan;
use super::{Failure, Run, Toolset};

/// A model call that is about to be made, from [`Run::chat`].
#[must_use = "nothing is recorded until `call`, `call_sync` or `start`"]
#[derive(Debug)]
pub struct Chat<'a> {
    run: Run,
    provider: &'a str,
    model: &'a str,
    messages: &'a [Message],
    tools: Option<&'a Toolset>,
    tool_names: &'a [&'a str],
    /// Messages and bytes, where the caller has measured them.
    context_size: Option<(u64, u64)>,
    last_tool_result: Option<u64>,
    parent: Option<&'a Context>,
}

impl<'a> Chat<'a> {
    pub(super) fn new(run: Run, provider: &'a str, model: &'a str) -> Self {
        Self {
            run,
            provider,
            model,
            messages: &[],
            tools: None,
            tool_names: &[],
            context_size: None,
            last_tool_result: None,
            parent: None,
        }
    }

    /// The whole context that the model is given. Its size is always recorded, and its text only if the
    /// content settings say so.
    pub fn messages(mut self, messages: &'a [Message]) -> Self {
        self.messages = messages;
        self
    }

    /// The tools on offer.
    pub fn tools(mut self, tools: &'a Toolset) -> Self {
        self.tools = Some(tools);
        self
    }

    /// The size of the context, for a caller that does not build [`messages`](Self::messages) unless
    /// [`Run::wants_content`] says so.
    pub fn context_size(mut self, messages: usize, bytes: usize) -> Self {
        self.context_size = Some((messages as u64, bytes as u64));
        self
    }

    /// The names of the tools on offer, in place of [`tools`](Self::tools).
    pub fn tool_names(mut self, names: &'a [&'a str]) -> Self {
        self.tool_names = names;
        self
    }

    /// Any hash of the tool result that the context ends with. It lets a loop be seen where tool calls are
    /// not recorded with their results, and is not exported.
    pub fn last_tool_result(mut self, hash: Option<u64>) -> Self {
        self.last_tool_result = hash;
        self
    }

    /// Nests the call under the span of `parent`, such as a framework's own span for the same call, which
    /// then counts once. A context from outside the run is ignored.
    pub fn under(mut self, parent: &'a Context) -> Self {
        self.parent = Some(parent).filter(|parent| self.run.encloses(parent));
        self
    }

    /// Records `call` as the model call, and gives its result. Spans that it makes nest under the call.
    pub async fn call<E, Call>(self, call: impl FnOnce() -> Call) -> Result<Reply, Failure>
    where
        Call: Future<Output = Result<Reply, E>>,
        E: Into<BoxError>,
    {
        let mut step = self.open();
        let result = match step.recorded() {
            Some(recorded) => recorded,
            None => {
                async { call().await.map_err(Failure::wrap) }
                    .with_context(step.span.context.clone())
                    .await
            }
        };
        step.end(result.as_ref());
        result
    }

    /// As [`call`](Self::call), for blocking code.
    pub fn call_sync<E: Into<BoxError>>(
        self,
        call: impl FnOnce() -> Result<Reply, E>,
    ) -> Result<Reply, Failure> {
        let mut step = self.open();
        let result = step.recorded().unwrap_or_else(|| {
            let _current = step.span.context.clone().attach();
            call().map_err(Failure::wrap)
        });
        step.end(result.as_ref());
        result
    }

    /// Starts a call that ends when the guard says so, as a streamed one does. To be replayed, it must use
    /// [`ChatGuard::recorded`], or make its request in [`ChatGuard::context`] through runtail's HTTP layer.
    pub fn start(self) -> ChatGuard {
        let wants_messages = self.run.recorder().engine.intake.rule.messages != ContentLevel::Off;
        let messages = if wants_messages {
            self.messages.to_vec()
        } else {
            Vec::new()
        };
        ChatGuard(self.open_with(messages.into()))
    }

    fn open(self) -> Step<'a> {
        let messages = self.messages.into();
        self.open_with(messages)
    }

    fn open_with(self, messages: Cow<'_, [Message]>) -> Step<'_> {
        let Self {
            run,
            provider,
            model,
            tools,
            ..
        } = self;
        let (context_messages, context_bytes) = self
            .context_size
            .or_else(|| {
                let bytes = self.messages.iter().map(Message::text_len).sum::<usize>();
                (!self.messages.is_empty()).then_some((self.messages.len() as u64, bytes as u64))
            })
            .unzip();
        let facts = Facts {
            role: SpanRole::Model,
            conversation_id: run.conversation_id(),
            step: Some(run.next_step()),
            provider: Some(provider.into()),
            request_model: Some(model.into()),
            tools_offered: match tools {
                Some(tools) => {
                    Vec::from_iter(tools.definitions().iter().map(|tool| (&tool.name).into()))
                }
                None => self.tool_names.iter().map(|&name| name.into()).collect(),
            },
            context_messages,
            context_bytes,
            ..Facts::default()
        };
        let (mut span, number) = (
            run.recorder()
                .start(&facts, model, &run.parent_of_model_call(self.parent)),
            facts.step,
        );
        drop(facts);
        let watcher = run.interceptor().and_then(|interceptor| {
            let request = ModelRequest {
                provider,
                model,
                messages: self.messages,
                tools: tools.map_or(&[], Toolset::definitions),
            };
            intercept(interceptor, request, &mut span.context)
        });
        let (provider, model, tools) = (provider.into(), model.into(), tools.cloned());
        Step {
            run,
            span,
            number,
            provider,
            model,
            messages,
            tools,
            context_bytes,
            last_tool_result: self.last_tool_result,
            first_token: None,
            watcher,
            ended: false,
        }
    }
}

/// Leaves the interceptor's answer in the call's context, or gives its watcher.
#[cold]
fn intercept(
    interceptor: &dyn Interceptor,
    request: ModelRequest<'_>,
    context: &mut Context,
) -> Option<Watcher<Reply>> {
    let (answer, watcher) = interceptor.model(request).split();
    *context = context.with_value(WaitingReply::new(answer));
    watcher
}

/// A model call that has started.
struct Step<'a> {
    run: Run,
    span: OpenSpan,
    number: Option<u32>,
    provider: CompactString,
    model: CompactString,
    messages: Cow<'a, [Message]>,
    tools: Option<Toolset>,
    context_bytes: Option<u64>,
    last_tool_result: Option<u64>,
    first_token: Option<Duration>,
    watcher: Option<Watcher<Reply>>,
    ended: bool,
}

impl Step<'_> {
    #[inline]
    fn recorded(&self) -> Option<Result<Reply, Failure>> {
        self.run.interceptor()?;
        WaitingReply::take(&self.span.context)
    }

    #[cold]
    fn tell_interceptor(&mut self, reply: Option<&Reply>, failure: Option<&Failure>) {
        let Some(watcher) = self.watcher.take() else {
            let ignored = self
                .run
                .interceptor()
                .filter(|_| WaitingReply::is_in(&self.span.context));
            return ignored.into_iter().for_each(Interceptor::reply_ignored);
        };
        let priced = reply.cloned().map(|mut reply| {
            let prices = &self.run.recorder().engine.intake.reader.prices;
            let (model, time) = (
                reply.model.as_deref().unwrap_or(&self.model),
                unix_nanos(self.span.start),
            );
            reply.cost_usd = reply
                .cost_usd
                .or_else(|| prices.cost(Some(&self.provider), model, &reply.usage, time));
            reply
        });
        watcher(failure.cloned().map(Err).or(priced.map(Ok)));
    }

    fn end(&mut self, result: Result<&Reply, &Failure>) {
        self.end_with(result.ok(), result.err());
    }

    /// A stream that breaks has both.
    fn end_with(&mut self, reply: Option<&Reply>, failure: Option<&Failure>) {
        self.ended = true;
        if self.run.interceptor().is_some() {
            self.tell_interceptor(reply, failure);
        }
        let mut facts = Facts {
            role: SpanRole::Model,
            step: self.number,
            provider: Some(self.provider.as_str().into()),
            request_model: Some(self.model.as_str().into()),
            context_bytes: self.context_bytes,
            last_tool_result: self.last_tool_result,
            time_to_first_token: self.first_token,
            ..Facts::default()
        };
        if let Some(reply) = reply {
            facts.response_model = reply.model.as_deref().map(Cow::Borrowed);
            facts.response_id = reply.id.as_deref().map(Cow::Borrowed);
            facts.usage = reply.usage;
            facts.cost_usd = reply.cost_usd;
            facts.finish_reason = Some(reply.finish_reason);
            facts.raw_finish_reason = reply.raw_finish_reason.as_deref().map(Cow::Borrowed);
            facts.time_to_first_token = reply.time_to_first_token.or(self.first_token);
            let called = reply.tool_calls().map(|call| CalledTool {
                name: call.name.as_str().into(),
                arguments: Some(call.arguments.as_str().into()),
                occurrence: None,
            });
            facts.called = called.collect();
        }
        if failure.is_some() || facts.finish_reason == Some(FinishReason::Error) {
            facts.failed = true;
            facts.finish_reason = Some(FinishReason::Error);
            facts.error_type = Some(failure.map_or("_OTHER", Failure::kind).into());
        }
        let conversation = Conversation {
            tools: self.tools.as_ref().map(|tools| tools.packed()),
            input: &self.messages,
            output: reply.map(|reply| &reply.message),
            result: None,
        };
        self.run.end_span(
            &self.span,
            &facts,
            conversation,
            failure.map_or("", Failure::message),
        );
    }
}

impl Drop for Step<'_> {
    fn drop(&mut self) {
        if !self.ended {
            self.end(Err(&Failure::unfinished()));
        }
    }
}

/// A model call that is going on, from [`Chat::start`]. If it is dropped unfinished, the call has failed
/// as `cancelled`.
#[must_use = "dropping it ends the call as cancelled"]
pub struct ChatGuard(Step<'static>);

impl ChatGuard {
    /// In a replay, the recorded result. A caller that gets one must end the call with it and send nothing.
    pub fn recorded(&self) -> Option<Result<Reply, Failure>> {
        self.0.recorded()
    }

    /// Notes that the first output has arrived. Later calls change nothing.
    pub fn first_token(&mut self) {
        self.0.first_token = self.0.first_token.or_else(|| {
            self.0
                .run
                .recorder()
                .now()
                .duration_since(self.0.span.start)
                .ok()
        });
    }

    /// The OpenTelemetry context in which the call is current.
    pub fn context(&self) -> Context {
        self.0.span.context.clone()
    }

    /// Ends the call with its reply.
    pub fn finish(mut self, reply: &Reply) {
        self.0.end(Ok(reply));
    }

    /// Ends the call with an error, and with as much of the reply as had arrived.
    pub fn fail(mut self, error: impl Into<BoxError>, partial_reply: Option<&Reply>) -> Failure {
        let failure = Failure::wrap(error);
        self.0.end_with(partial_reply, Some(&failure));
        failure
    }
}

impl fmt::Debug for ChatGuard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ChatGuard")
            .field("model", &self.0.model)
            .field("step", &self.0.number)
            .finish()
    }
}
