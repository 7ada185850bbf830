//! What an application holds on to.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use opentelemetry::TraceId;
use opentelemetry::trace::{Tracer, TracerProvider};
use opentelemetry_sdk::trace::ShouldSample;

use crate::engine::{Engine, Patience};
use crate::{
    Agent, Builder, Flag, FlagReceipt, HeadSampler, Processor, SetupError, Stats, Undelivered,
};

/// A running runtail. Keep it until the end of `main`: dropping it shuts runtail down.
///
/// Its methods are those of [`Handle`].
#[must_use = "dropping it shuts runtail down"]
#[derive(Debug)]
pub struct Runtail(Handle);

impl Runtail {
    /// Starts runtail as the environment and the file that `RUNTAIL_CONFIG` names say.
    pub fn from_env() -> Result<Self, SetupError> {
        Self::builder().build()
    }

    /// Starts setting runtail up in code.
    pub fn builder() -> Builder {
        Builder::default()
    }

    pub(crate) fn new(engine: Arc<Engine>) -> Self {
        Self(Handle(engine))
    }

    /// Leaves out the warning that the journal is off, for replays, which have nothing to lose.
    #[doc(hidden)]
    pub fn need_no_journal(&self) {
        self.0.0.need_no_journal();
    }

    /// A handle for other tasks and threads, which does not keep runtail running.
    pub fn handle(&self) -> Handle {
        self.0.clone()
    }

    /// Exports open runs as incomplete, delivers what is waiting, and stops. It gives up after 5 s with
    /// no progress, or 30 s in all.
    ///
    /// Dropping does the same, but can only log a failure.
    pub fn shutdown(self) -> Result<(), Undelivered> {
        self.0.0.shutdown(Patience::WhileProgressing)
    }
}

impl Deref for Runtail {
    type Target = Handle;

    fn deref(&self) -> &Handle {
        &self.0
    }
}

impl Drop for Runtail {
    fn drop(&mut self) {
        // The engine logs a failure itself.
        let _ = self.0.0.shutdown(Patience::WhileProgressing);
    }
}

/// A way to reach runtail from anywhere. It is cheap to clone.
#[derive(Clone)]
pub struct Handle(pub(crate) Arc<Engine>);

impl Handle {
    /// The span processor, which takes the place of the provider's exporting one.
    pub fn processor(&self) -> Processor {
        Processor::new(Arc::clone(&self.0))
    }

    /// Wraps a head sampler so that runtail also sees the traces that it turns down. Their runs are
    /// judged like any other; the rest of them are discarded, and no propagated flag changes.
    pub fn sampler<S: ShouldSample + Clone + 'static>(&self, head_sampler: S) -> HeadSampler<S> {
        self.0
            .with_sampler(|sampler| sampler.sees_unsampled_runs = true);
        HeadSampler(head_sampler)
    }

    /// An agent whose runs are recorded through `provider`, which should have this runtail's
    /// [`processor`](Self::processor). Use a fixed name: what is unusual is learnt for each.
    pub fn agent<P>(&self, provider: &P, name: &str) -> Agent
    where
        P: TracerProvider<Tracer: Tracer<Span: Send + Sync + 'static> + Send + Sync + 'static>,
    {
        Agent::new(Arc::clone(&self.0), provider, name)
    }

    /// Keeps a run, whether it is open, over, or dropped within `limits.hold`. It returns at once; await
    /// or wait on the receipt to learn what was found.
    pub fn flag(&self, trace_id: TraceId, flag: impl Into<Flag>) -> FlagReceipt {
        self.0.flag(trace_id, flag.into(), &self.0.intake.rule)
    }

    /// Blocks until all that is kept so far is delivered, for at most `timeout`. Open runs stay open.
    pub fn flush(&self, timeout: Duration) -> Result<(), Undelivered> {
        self.0.flush(Patience::AtMost(timeout))
    }

    /// The first alarm of the open run that `context` is in, if [`Builder::alarms`] has set any. This is
    /// for a framework's runs; your own have [`Run::alarm`](crate::Run::alarm).
    pub fn alarm(&self, context: &opentelemetry::Context) -> Option<crate::Alarm> {
        self.0.alarm(context)
    }

    /// runtail's own health.
    pub fn stats(&self) -> Stats {
        self.0.stats()
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
