//! Running an agent's own code against a case.

mod report;
mod session;
mod stage;
pub(crate) mod strays;
mod take;
mod unused;

use std::any::Any;
use std::collections::BTreeSet;
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::LazyLock;

use futures_util::FutureExt as _;
use opentelemetry::context::FutureExt as _;
use runtail::intercept;
use runtail::settings::Settings;

pub use self::report::{Finding, FindingKind, Report};
pub use self::session::{Answer, Session};
use self::stage::Stage;
use self::strays::Watch;
use crate::{Case, Tracing};

/// How to replay a case. By default the model, the tools and the user all come from the recording, so
/// nothing leaves the process.
///
/// Each run starts afresh, and any number can go on at once. Once one has begun, the process refuses
/// [`record_tool`](runtail::record_tool) outside any run, so replay in tests and never in a service.
#[derive(Clone, Debug)]
#[must_use]
pub struct Replay {
    pub(crate) case: Case,
    pub(crate) live_from: Option<u32>,
    allowed: BTreeSet<String>,
    on_miss: OnMiss,
    max_steps: Option<u32>,
    tracing: Option<Tracing>,
    /// Tools are matched and answered as the model saw them, with no harness in between.
    pub(crate) as_asked: bool,
}

/// What becomes of a tool call that has no recording.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnMiss {
    /// The replay fails, and every later call gets an error.
    #[default]
    Fail,
    /// The call gets an error, which the agent can hand to the model.
    ToolError,
}

/// How the agent's code ended.
enum Ending {
    Answered(Option<String>),
    Failed(String),
    Panicked(String),
}

impl Replay {
    /// An offline replay of `case`.
    pub fn new(case: &Case) -> Self {
        Self {
            case: case.clone(),
            live_from: None,
            allowed: BTreeSet::new(),
            on_miss: OnMiss::Fail,
            max_steps: None,
            tracing: None,
            as_asked: false,
        }
    }

    /// The case.
    pub fn case(&self) -> &Case {
        &self.case
    }

    /// Lets every model call through to the real model. Tools and the user stay recorded.
    pub fn live(self) -> Self {
        self.live_from(1)
    }

    /// Answers the outermost agent's steps before `step` from the recording, whatever they ask, and lets
    /// all later model calls through. Steps count from 1.
    pub fn live_from(mut self, step: u32) -> Self {
        self.live_from = Some(step);
        self
    }

    /// Lets the tool of this name really run. A subagent that it starts is still replayed.
    pub fn allow_tool(mut self, name: impl Into<String>) -> Self {
        self.allowed.insert(name.into());
        self
    }

    /// Says what becomes of a tool call that has no recording. The real tool is never among the choices.
    pub fn on_miss(mut self, choice: OnMiss) -> Self {
        self.on_miss = choice;
        self
    }

    /// Stops the replay once it has made this many calls to the real model. The default is twice the
    /// recording's steps, and at least 20.
    pub fn max_steps(mut self, steps: u32) -> Self {
        self.max_steps = Some(steps);
        self
    }

    /// Where the spans of [`Session::agent`] go. By default they are discarded.
    pub fn traced(mut self, tracing: &Tracing) -> Self {
        self.tracing = Some(tracing.clone());
        self
    }

    /// Runs `agent`, and judges what it did. A panic in it is a finding.
    ///
    /// Every run that starts within it is replayed, whichever [`Agent`](runtail::Agent) it is from. One
    /// that starts on another task or thread is replayed if its agent is from the session or from
    /// [`Run::subagent`](runtail::Run::subagent), or if it is under [`Run::attach`](runtail::Run::attach).
    pub async fn run<T: Answer, E: Display>(
        &self,
        agent: impl AsyncFnOnce(Session) -> Result<T, E>,
    ) -> Report {
        let (stage, session) = self.begin();
        let _strays = Watch::begin(&stage);
        let context = intercept::context_with(stage.interceptor());
        let result = AssertUnwindSafe(async { agent(session).await }.with_context(context))
            .catch_unwind()
            .await;
        stage.finish(Ending::of(result))
    }

    /// As [`run`](Self::run), for blocking code.
    pub fn run_sync<T: Answer, E: Display>(
        &self,
        agent: impl FnOnce(Session) -> Result<T, E>,
    ) -> Report {
        let (stage, session) = self.begin();
        let _strays = Watch::begin(&stage);
        let _current = intercept::context_with(stage.interceptor()).attach();
        stage.finish(Ending::of(catch_unwind(AssertUnwindSafe(|| {
            agent(session)
        }))))
    }

    fn begin(&self) -> (Stage, Session) {
        static DISCARDED: LazyLock<Tracing> = LazyLock::new(|| {
            Tracing::new(Settings::default(), None).expect("the default settings are valid")
        });
        let stage = Stage::new(self.clone());
        let tracing = self.tracing.clone().unwrap_or_else(|| DISCARDED.clone());
        (
            stage.clone(),
            Session {
                case: self.case.clone(),
                stage,
                tracing,
            },
        )
    }
}

impl Ending {
    fn of<T: Answer, E: Display>(result: Result<Result<T, E>, Box<dyn Any + Send>>) -> Self {
        match result {
            Ok(Ok(answer)) => Self::Answered(answer.into_text()),
            Ok(Err(error)) => Self::Failed(error.to_string()),
            Err(panic) => {
                let text = panic.downcast_ref::<String>().map(String::as_str);
                Self::Panicked(
                    text.or(panic.downcast_ref::<&str>().copied())
                        .unwrap_or_default()
                        .into(),
                )
            }
        }
    }
}
