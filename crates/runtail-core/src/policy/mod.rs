//! Which runs to keep, and why.

mod reason;
mod rules;
mod threshold;
mod unusual;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

pub use reason::{Cause, Reason};
pub(crate) use threshold::with_threshold;
pub use threshold::{Randomness, Threshold};
pub use unusual::Histories;

use runtail_mapping::keys;

use crate::settings::Keep;
use crate::summary::RunSummary;

/// A user's rule: it gives the reason to keep a run, or nothing.
pub type CustomRule = Arc<dyn Fn(&RunSummary) -> Option<String> + Send + Sync>;

/// What becomes of a run.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Verdict {
    /// Why the run is kept. It is dropped if there is no reason.
    pub reasons: Vec<Reason>,
    /// How many runs like it a kept run stands for: 0 if it was dropped or brought back.
    pub weight: f64,
}

impl Verdict {
    /// Whether the run is exported.
    pub fn is_kept(&self) -> bool {
        !self.reasons.is_empty()
    }

    /// Whether something about the run itself had it kept, rather than chance or warm-up.
    pub fn has_cause(&self) -> bool {
        self.reasons
            .iter()
            .any(|reason| !matches!(reason.cause, Cause::Baseline | Cause::Warmup))
    }

    /// Whether the run failed or was flagged, and so is the last thing to be given up.
    pub(crate) fn is_urgent(&self) -> bool {
        self.reasons
            .iter()
            .any(|reason| matches!(reason.cause, Cause::Failed | Cause::Flagged))
    }

    /// Adds a reason, unless it is there already.
    pub(crate) fn add(&mut self, reason: Reason) {
        let same = |known: &Reason| {
            known.cause == reason.cause
                && (reason.cause != Cause::Flagged || known.detail == reason.detail)
        };
        if !self.reasons.iter().any(same) {
            self.reasons.push(reason);
        }
    }
}

/// The keep rules, and what they have learnt about each agent.
pub struct Policy {
    keep: Keep,
    by_agent: BTreeMap<String, Keep>,
    custom: Option<CustomRule>,
    /// What is normal for each agent.
    pub histories: Histories,
}

impl Policy {
    /// A policy that has seen no run.
    pub fn new(keep: &Keep, custom: Option<CustomRule>) -> Self {
        let by_agent = keep
            .agents
            .iter()
            .map(|(name, agent)| (name.clone(), keep.changed_by(agent)))
            .collect();
        Self {
            keep: keep.clone(),
            by_agent,
            custom,
            histories: Histories::default(),
        }
    }

    /// The reasons that hold for a run however it goes on. If its `agent` is not known yet, those are
    /// the ones that hold for every agent.
    pub(crate) fn certain(&self, run: &RunSummary, agent: Option<&str>) -> Verdict {
        let keep = agent.and_then(|agent| self.by_agent.get(agent));
        let mut reasons = rules::reasons(keep.unwrap_or(&self.keep), run);
        if agent.is_none() && !reasons.is_empty() {
            for theirs in self.by_agent.values().map(|keep| rules::reasons(keep, run)) {
                reasons.retain(|reason| theirs.iter().any(|their| their.cause == reason.cause));
            }
        }
        Verdict {
            reasons,
            weight: 0.0,
        }
    }

    /// The reasons that hold for a finished run by itself, with those found `earlier`.
    pub(crate) fn causes(&self, run: &RunSummary, earlier: Vec<Reason>) -> Verdict {
        let mut verdict = self.certain(run, Some(&run.agent));
        earlier.into_iter().for_each(|reason| verdict.add(reason));
        if let Some(detail) = self.custom.as_ref().and_then(|rule| rule(run)) {
            verdict.add(Reason::new(Cause::Rule, detail));
        }
        verdict
    }

    /// Judges a finished run and learns from it. The threshold is the one that a kept run carries.
    pub(crate) fn judge(
        &mut self,
        run: &RunSummary,
        earlier: Vec<Reason>,
        chance: Randomness,
    ) -> (Verdict, Threshold) {
        let mut verdict = self.causes(run, earlier);
        if run.tags.iter().any(|tag| tag == keys::REPLAY_TAG) {
            // A replay is traced to be read, and says nothing of what is normal.
            verdict.add(Reason::new(Cause::Tag, keys::REPLAY_TAG));
            let threshold = chance.incoming.unwrap_or(Threshold::ALWAYS);
            verdict.weight = threshold.weight();
            return (verdict, threshold);
        }
        let keep = self.by_agent.get(&run.agent).unwrap_or(&self.keep);
        let history = self.histories.of(&run.agent);
        let nth = history.count_run();
        let warming_up = nth <= keep.warmup;
        if keep.suspicious > 0.0 {
            let candidate = !verdict.is_kept() && !warming_up;
            let unusual = history.judge(run, keep.suspicious, verdict.is_kept(), candidate);
            verdict
                .reasons
                .extend(unusual.map(|why| Reason::new(Cause::Suspicious, why)));
        }
        if warming_up && !verdict.is_kept() {
            verdict.add(Reason::new(
                Cause::Warmup,
                format!("run {nth} of this agent's first {}", keep.warmup),
            ));
        }
        let mut threshold = chance.incoming.unwrap_or(Threshold::ALWAYS);
        if !verdict.is_kept()
            && let Some(baseline) =
                Threshold::for_share(keep.baseline).filter(|&baseline| chance.passes(baseline))
        {
            threshold = threshold.max(baseline);
            verdict.add(Reason::new(Cause::Baseline, "picked by its trace id"));
        }
        verdict.weight = if verdict.is_kept() {
            threshold.weight()
        } else {
            0.0
        };
        (verdict, threshold)
    }
}

impl fmt::Debug for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Policy")
            .field("keep", &self.keep)
            .finish_non_exhaustive()
    }
}
