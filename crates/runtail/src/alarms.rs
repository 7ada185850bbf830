//! Telling the harness about a run that is going wrong, in time to stop it.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

use runtail_core::sampler::{Alarm, Thresholds};
use runtail_core::settings::InvalidSetting;

type Hook = Box<dyn Fn(&Alarm) + Send + Sync>;

/// What to watch open runs for, for [`Builder::alarms`](crate::Builder::alarms). By default, only loops.
///
/// Each kind of [`Alarm`] is raised once for an outermost agent invocation, before the call that caused
/// it returns. A harness learns of it from [`Run::alarm`](crate::Run::alarm),
/// [`Handle::alarm`](crate::Handle::alarm) or [`on_alarm`](Self::on_alarm).
///
/// ```
/// let alarms = runtail::Alarms::default().steps_over(40).cost_usd_over(2.0);
/// let builder = runtail::Runtail::builder().alarms(alarms);
/// ```
#[must_use]
pub struct Alarms {
    pub(crate) thresholds: Thresholds,
    hooks: Vec<Hook>,
}

impl Default for Alarms {
    fn default() -> Self {
        Self {
            thresholds: Thresholds {
                loops: true,
                ..Thresholds::default()
            },
            hooks: Vec::new(),
        }
    }
}

impl Alarms {
    /// Whether the same call with the same result, three times in a row, raises an alarm. Turn it off
    /// for an agent that polls.
    pub fn loops(mut self, watch: bool) -> Self {
        self.thresholds.loops = watch;
        self
    }

    /// Raises an alarm when a run has made more model calls than this.
    pub fn steps_over(mut self, steps: u64) -> Self {
        self.thresholds.steps = Some(steps);
        self
    }

    /// Raises an alarm when a run has used more input and output tokens than this.
    pub fn tokens_over(mut self, tokens: u64) -> Self {
        self.thresholds.tokens = Some(tokens);
        self
    }

    /// Raises an alarm when a run has cost more than this. Calls with no known price count as free.
    pub fn cost_usd_over(mut self, usd: f64) -> Self {
        self.thresholds.cost_usd = Some(usd);
        self
    }

    /// Calls `hook` with each alarm, on the thread that ended the span. runtail holds no lock then, so
    /// the hook may call it. A panic in the hook goes no further.
    pub fn on_alarm(mut self, hook: impl Fn(&Alarm) + Send + Sync + 'static) -> Self {
        self.hooks.push(Box::new(hook));
        self
    }

    pub(crate) fn validate(&self) -> Result<(), InvalidSetting> {
        match self.thresholds.cost_usd.is_none_or(|usd| usd >= 0.0) {
            true => Ok(()),
            false => Err(InvalidSetting {
                key: "Alarms::cost_usd_over".into(),
                problem: "must be 0 or more".into(),
            }),
        }
    }

    pub(crate) fn sound(&self, alarm: &Alarm) {
        for hook in &self.hooks {
            // The panic hook has already said what happened.
            let _ = catch_unwind(AssertUnwindSafe(|| hook(alarm)));
        }
    }
}

impl fmt::Debug for Alarms {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Alarms")
            .field("thresholds", &self.thresholds)
            .finish_non_exhaustive()
    }
}
