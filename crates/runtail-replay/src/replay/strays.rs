//! Holding back work that has lost its replay, as it does on a task that was spawned without the run.
//!
//! Nothing says which replay such work belongs to, or that it belongs to one, so the rules here err on the
//! side of refusing.

use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use runtail::Failure;
use runtail::intercept::{self, Stray};
use tokio::runtime::{Handle, Id};

use super::Replay;
use super::stage::{ERROR_KIND, Stage};

/// The replays that are going on, and the runtime of each.
static GOING_ON: Mutex<Vec<(Stage, Option<Id>)>> = Mutex::new(Vec::new());
static ONLY_REPLAYS: AtomicBool = AtomicBool::new(false);

/// Says that every run in this process is meant to be a replay.
pub(crate) fn expect_only_replays() {
    ONLY_REPLAYS.store(true, Ordering::Release);
}

/// While this lives, strays fail its replay.
pub(super) struct Watch(Stage);

impl Watch {
    pub(super) fn begin(stage: &Stage) -> Self {
        intercept::refuse_strays(rule);
        GOING_ON.lock().push((stage.clone(), runtime()));
        Self(stage.clone())
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        GOING_ON.lock().retain(|(stage, _)| !stage.is(&self.0));
    }
}

fn runtime() -> Option<Id> {
    Handle::try_current().ok().map(|handle| handle.id())
}

fn rule(stray: Stray<'_>) -> Option<Failure> {
    let (going_on, here) = (GOING_ON.lock(), runtime());
    let is_here = |runtime: &Option<Id>| here.is_some() && *runtime == here;
    let any_is_here = going_on.iter().any(|(_, runtime)| is_here(runtime));
    let suspects = going_on
        .iter()
        .filter(|(_, runtime)| is_here(runtime) || !any_is_here);
    let suspects = Vec::from_iter(suspects.map(|(stage, _)| stage));
    let all = |test: &dyn Fn(&Replay) -> bool| suspects.iter().all(|stage| stage.is_set_to(test));
    let what = match stray {
        // An offline replay is often over before the task that it spawned has begun.
        Stray::Tool(name) if suspects.is_empty() || !all(&|it| it.allowed.contains(name)) => {
            format!("the tool {name} was called outside any run")
        }
        Stray::Model if !all(&|it| it.live_from.is_some()) => {
            "a model was called outside any run".into()
        }
        // Other tests of the same program may be recording runs of their own.
        Stray::Run(agent) if any_is_here || ONLY_REPLAYS.load(Ordering::Acquire) => {
            format!("a run of {agent} was started outside the replay")
        }
        _ => return None,
    };
    let why = format!(
        "{what}, and was refused because this process replays cases; give a spawned task the run with \
         `run.attach`, and a thread with `run.in_scope`"
    );
    let doubt = match suspects.len() == 1 && any_is_here {
        true => "",
        false => " (the call may be from another test that ran at the same time)",
    };
    for stage in suspects {
        stage.stop_for_stray(format!("{why}{doubt}"));
    }
    Some(Failure::new(ERROR_KIND, why))
}
