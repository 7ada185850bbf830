//! An agent, and the start and end of its runs.

use std::any::Any;
use std::fmt::{self, Display};
use std::ops::Deref;
use std::sync::Arc;
use std::time::SystemTime;

use opentelemetry::Context;
use opentelemetry::context::FutureExt;
use opentelemetry::trace::{Tracer, TracerProvider};
use runtail_mapping::Termination;

use super::failure::{BoxError, kind_of};
use super::intercept::Interceptor;
use super::span::Recorder;
use super::{Failure, Run};
use crate::engine::Engine;

/// An agent whose runs are recorded, from [`Handle::agent`](crate::Handle::agent). It is cheap to clone.
///
/// A run nests under the span that is current when it starts, of OpenTelemetry or of `tracing`. One that
/// starts inside another's tool call is that run's subagent.
#[derive(Clone)]
pub struct Agent {
    pub(super) recorder: Arc<Recorder>,
    pub(super) name: Arc<str>,
    /// The run that it is a subagent of, even where no context says so.
    pub(super) parent: Option<Run>,
    /// For runs that start in a context that has none.
    pub(super) interceptor: Option<Arc<dyn Interceptor>>,
}

impl Agent {
    pub(crate) fn new<P>(engine: Arc<Engine>, provider: &P, name: &str) -> Self
    where
        P: TracerProvider<Tracer: Tracer<Span: Send + Sync + 'static> + Send + Sync + 'static>,
    {
        Self {
            recorder: Arc::new(Recorder::new(engine, provider)),
            name: name.into(),
            parent: None,
            interceptor: None,
        }
    }

    /// The same agent, with `interceptor` for its runs on whatever task or thread they start.
    #[must_use]
    pub fn intercepted_by(&self, interceptor: Arc<dyn Interceptor>) -> Self {
        Self {
            interceptor: Some(interceptor),
            ..self.clone()
        }
    }

    /// Takes the times of its spans and decisions from `clock`, for a simulation or for runs that are
    /// imported. Subagents from [`Run::subagent`] share it.
    #[must_use]
    pub fn with_clock(mut self, clock: impl Fn() -> SystemTime + Send + Sync + 'static) -> Self {
        Arc::make_mut(&mut self.recorder).clock = Arc::new(clock);
        self
    }

    /// Records `task` as one run, and gives its result.
    ///
    /// The run is `completed` on `Ok`, `error` on `Err` or a panic, and `aborted` if this future is
    /// dropped, unless [`Run::set_termination`] has said otherwise.
    pub async fn run<T, E, Task>(&self, task: impl FnOnce(Run) -> Task) -> Result<T, E>
    where
        Task: Future<Output = Result<T, E>>,
        E: Display + 'static,
    {
        let guard = self.begin(Termination::Aborted);
        let (run, context) = (guard.run.clone(), guard.context());
        let result = async { task(run).await }.with_context(context).await;
        guard.conclude(&result);
        result
    }

    /// As [`run`](Self::run), for blocking code.
    pub fn run_sync<T, E: Display + 'static>(
        &self,
        task: impl FnOnce(Run) -> Result<T, E>,
    ) -> Result<T, E> {
        let guard = self.begin(Termination::Aborted);
        let result = guard.in_scope(|| task(guard.run.clone()));
        guard.conclude(&result);
        result
    }

    /// Starts a run that ends when the guard says so, for one that does not fit in a closure. It is not
    /// made current: see [`Run::context`].
    pub fn start(&self) -> RunGuard {
        self.begin(Termination::Incomplete)
    }

    fn begin(&self, if_dropped: Termination) -> RunGuard {
        let current = Context::current();
        let outside = self
            .parent
            .as_ref()
            .filter(|parent| !parent.encloses(&current));
        RunGuard {
            run: Run::start(self, &outside.map_or(current, Run::context)),
            if_dropped,
        }
    }
}

impl fmt::Debug for Agent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Agent").field(&self.name).finish()
    }
}

/// A run that is going on, from [`Agent::start`]. If it is dropped unfinished, the run is `incomplete`,
/// or `error` in a panic.
#[must_use = "dropping it ends the run as incomplete"]
#[derive(Debug)]
pub struct RunGuard {
    run: Run,
    if_dropped: Termination,
}

impl RunGuard {
    /// Ends the run as `completed`, unless [`Run::set_termination`] has said otherwise.
    pub fn finish(self) {
        self.run.end(Termination::Completed, None);
    }

    /// Ends the run as `error`, unless [`Run::set_termination`] has said otherwise or a mapping file knows the
    /// error's text as a framework's step cap.
    pub fn fail(self, error: impl Into<BoxError>) {
        let failure = Failure::wrap(error);
        let implied = self
            .run
            .recorder()
            .mapping()
            .termination_of_error(failure.message());
        self.run
            .end(implied.unwrap_or(Termination::Error), Some(failure));
    }

    fn conclude<T, E: Display + 'static>(self, result: &Result<T, E>) {
        let Err(error) = result else {
            return self.finish();
        };
        let any: &dyn Any = error;
        let failure = any
            .downcast_ref::<Failure>()
            .or_else(|| any.downcast_ref::<BoxError>()?.downcast_ref());
        self.fail(
            failure
                .cloned()
                .unwrap_or_else(|| Failure::new(kind_of::<E>(), error.to_string())),
        );
    }
}

impl Deref for RunGuard {
    type Target = Run;

    fn deref(&self) -> &Run {
        &self.run
    }
}

impl Drop for RunGuard {
    fn drop(&mut self) {
        match std::thread::panicking() {
            true => self
                .run
                .end(Termination::Error, Some(Failure::unfinished())),
            false => self.run.end(self.if_dropped, None),
        }
    }
}
