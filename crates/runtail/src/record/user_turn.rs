//! A wait for what the user says next.

use std::fmt;

use opentelemetry::context::FutureExt;
use runtail_core::parcel::Conversation;
use runtail_mapping::{Facts, Message, SpanRole};

use super::failure::BoxError;
use super::intercept::{Form, Watcher};
use super::span::OpenSpan;
use super::{Failure, Run};

/// A wait for the user that is about to begin, from [`Run::user_turn`].
#[must_use = "nothing is recorded until `call`, `call_sync` or `start`"]
#[derive(Debug)]
pub struct UserTurn(Run);

impl UserTurn {
    pub(super) fn new(run: Run) -> Self {
        Self(run)
    }

    /// Records `listen` as the wait, and gives what the user said.
    pub async fn call<E, Listen>(self, listen: impl FnOnce() -> Listen) -> Result<Message, Failure>
    where
        Listen: Future<Output = Result<Message, E>>,
        E: Into<BoxError>,
    {
        let mut turn = self.open();
        let result = match turn.intercept(Form::Closure) {
            Some(recorded) => recorded,
            None => {
                async { listen().await.map_err(Failure::wrap) }
                    .with_context(turn.span.context.clone())
                    .await
            }
        };
        turn.end(result.as_ref().ok(), result.as_ref().err());
        result
    }

    /// As [`call`](Self::call), for blocking code.
    pub fn call_sync<E: Into<BoxError>>(
        self,
        listen: impl FnOnce() -> Result<Message, E>,
    ) -> Result<Message, Failure> {
        let mut turn = self.open();
        let result = turn.intercept(Form::Closure).unwrap_or_else(|| {
            let _current = turn.span.context.clone().attach();
            listen().map_err(Failure::wrap)
        });
        turn.end(result.as_ref().ok(), result.as_ref().err());
        result
    }

    /// Starts a wait that ends when the guard says so. A replay cannot answer it: the test must supply
    /// what the user says.
    pub fn start(self) -> UserTurnGuard {
        let mut turn = self.open();
        turn.intercept(Form::Guard);
        turn
    }

    fn open(self) -> UserTurnGuard {
        let run = self.0;
        let facts = Facts {
            role: SpanRole::UserTurn,
            step: run.step(),
            ..Facts::default()
        };
        UserTurnGuard {
            span: run.recorder().start(&facts, "", run.parent_of_calls()),
            run,
            watcher: None,
            ended: false,
        }
    }
}

/// A wait for the user that is going on, from [`UserTurn::start`]. If it is dropped, the user said nothing.
#[must_use = "dropping it ends the wait"]
pub struct UserTurnGuard {
    run: Run,
    span: OpenSpan,
    watcher: Option<Watcher<Message>>,
    ended: bool,
}

impl UserTurnGuard {
    /// Ends the wait with what the user said.
    pub fn finish(mut self, message: &Message) {
        self.end(Some(message), None);
    }

    /// What the user said in the recording, if nobody is to be asked.
    #[inline]
    fn intercept(&mut self, form: Form) -> Option<Result<Message, Failure>> {
        let recorded;
        (recorded, self.watcher) = self.run.interceptor()?.user_turn(form).split();
        recorded
    }

    fn end(&mut self, message: Option<&Message>, failure: Option<&Failure>) {
        self.ended = true;
        if let Some(watcher) = self.watcher.take() {
            watcher(failure.cloned().map(Err).or(message.cloned().map(Ok)));
        }
        let error_type = failure.map(|failure| failure.kind().into());
        let facts = Facts {
            role: SpanRole::UserTurn,
            failed: failure.is_some(),
            error_type,
            ..Facts::default()
        };
        let conversation = Conversation {
            output: message,
            ..Conversation::default()
        };
        self.run.end_span(
            &self.span,
            &facts,
            conversation,
            failure.map_or("", Failure::message),
        );
    }
}

impl Drop for UserTurnGuard {
    fn drop(&mut self) {
        if !self.ended {
            self.end(None, None);
        }
    }
}

impl fmt::Debug for UserTurnGuard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("UserTurnGuard").field(&self.run).finish()
    }
}
