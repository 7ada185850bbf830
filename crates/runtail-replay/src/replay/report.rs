//! The verdict on a replay.

use std::fmt::{self, Write};
use std::sync::Arc;

use runtail::TraceId;
use serde::Serialize;

use super::{Ending, Replay};
use crate::difference::without_secrets;
use crate::expect::Observed;
use crate::matching::Bindings;
use crate::recording::{Event, Recording};
use crate::scrub::Scrubber;
use crate::totals::{self, Totals};
use crate::{Case, CaseError};

const MAX_LISTED: usize = 6;

/// How a replay went. `Display` gives the findings.
#[must_use = "a replay fails no test until its report is checked"]
#[non_exhaustive]
pub struct Report {
    /// What is wrong or worth knowing, in the order it came up.
    pub findings: Vec<Finding>,
    /// The replay's outcome and totals.
    pub totals: Totals,
    /// What the agent returned, or else the last thing that the model said.
    pub answer: String,
    /// Whether it made the recorded tool calls and no others, and the model's last words were the recorded ones.
    pub is_as_recorded: bool,
    /// The replay's own trace.
    pub trace_id: Option<TraceId>,
    case: Case,
    runs: Vec<Arc<Recording>>,
    bindings: Bindings,
}

/// Something that a replay showed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// What sort of thing it is.
    pub kind: FindingKind,
    /// Whether it fails the replay.
    pub fails: bool,
    /// The subagent that it came up in.
    pub subagent: Option<String>,
    /// That agent's step, from 1. A tool call or a user turn has the number of the step before it.
    pub step: Option<u32>,
    /// A sentence, and perhaps a diff below it.
    pub message: String,
}

/// The sorts of [`Finding`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FindingKind {
    /// The first request that is not the recorded one.
    Differs,
    /// A call for which nothing was recorded.
    NoRecording,
    /// The agent is written in a way that a replay cannot answer.
    Unreplayable,
    /// The real model was called too often.
    StepLimit,
    /// The run ended before its first live step, so it was judged as an offline replay.
    NeverLive,
    /// The agent's code panicked.
    Panic,
    /// The agent's code returned an error.
    Error,
    /// An expectation is not met.
    Expectation,
    /// Recordings were left over.
    Unused,
}

/// All that happened in a replay.
pub(super) struct Played {
    pub(super) runs: Vec<Arc<Recording>>,
    pub(super) findings: Vec<Finding>,
    /// With the subagent and the recorded step of each.
    pub(super) unused: Vec<(Option<String>, u32, Event)>,
    pub(super) bindings: Bindings,
    pub(super) trace_id: Option<TraceId>,
    pub(super) has_new_calls: bool,
    /// Whether the real model was called.
    pub(super) went_live: bool,
    pub(super) was_stopped: bool,
    pub(super) ending: Ending,
}

impl Report {
    pub(super) fn new(replay: &Replay, played: Played) -> Self {
        let Played {
            runs,
            mut findings,
            mut unused,
            mut bindings,
            ..
        } = played;
        let (case, is_live) = (&replay.case.0, played.went_live);
        // A changed request is excused only if the real model then had its say.
        let differences = findings
            .iter_mut()
            .filter(|it| it.kind == FindingKind::Differs);
        differences.for_each(|it| it.fails = !is_live);
        let mut add = |kind, fails, message| {
            findings.push(Finding {
                kind,
                fails,
                subagent: None,
                step: None,
                message,
            })
        };
        unused.retain(|(.., event)| match event {
            Event::Model(_) => !is_live,
            Event::User(turn) => !turn.inferred,
            Event::Tool(_) | Event::Subagent(_) => true,
        });
        let (totals, last_words) = (Totals::of(&runs), totals::answer(&runs));
        let is_as_recorded = unused.is_empty()
            && !played.has_new_calls
            && !played.was_stopped
            && bindings.text(&totals::answer(&case.runs), &last_words);
        let answer = match &played.ending {
            Ending::Answered(Some(answer)) => answer.clone(),
            _ => last_words,
        };
        // Whatever follows a stop is its doing, and would only bury it.
        if !played.was_stopped {
            match &played.ending {
                Ending::Answered(_) => {}
                Ending::Failed(error) => {
                    // An error that no run ended with came from around the agent. With no agent of the
                    // user's, it came from the endpoint, and says nothing of the case.
                    let is_outside =
                        replay.as_asked || totals.termination == runtail::Termination::Completed;
                    add(
                        FindingKind::Error,
                        is_outside,
                        format!("the agent returned an error: {}", without_secrets(error)),
                    );
                }
                Ending::Panicked(text) => add(
                    FindingKind::Panic,
                    true,
                    format!("the agent panicked: {}", without_secrets(text)),
                ),
            }
            if let Some(step) = replay.live_from.filter(|_| !is_live) {
                let why =
                    format!("the run ended before step {step}, so the real model was never called");
                add(FindingKind::NeverLive, false, why);
            }
            if runs.is_empty() {
                add(FindingKind::Unreplayable, true, "no run was started, so nothing was replayed; give the agent's code `session.agent()`".into());
            }
            let observed = Observed {
                runs: &runs,
                totals: &totals,
                answer: &answer,
                is_as_recorded,
                recorded_ending: Totals::ending(&case.runs),
                bindings: &bindings,
            };
            for unmet in case.expect.unmet(&observed) {
                add(FindingKind::Expectation, true, unmet);
            }
            if !unused.is_empty() {
                let fails = case.expect.uses_all && !is_live;
                add(
                    FindingKind::Unused,
                    fails,
                    format!(
                        "{}left unused: {}",
                        if fails { "uses_all: " } else { "" },
                        list(&unused)
                    ),
                );
            }
        }
        Self {
            findings,
            totals,
            answer,
            is_as_recorded,
            trace_id: played.trace_id,
            case: replay.case.clone(),
            runs,
            bindings,
        }
    }

    /// Whether no finding fails it.
    pub fn passed(&self) -> bool {
        self.failures().next().is_none()
    }

    /// The findings that fail it.
    pub fn failures(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(|finding| finding.fails)
    }

    /// Panics with the findings unless it passed.
    #[track_caller]
    pub fn assert_passed(&self) {
        assert!(
            self.passed(),
            "the replay of {} failed\n{self}",
            self.case.path().display()
        );
    }

    /// Whether what the replay did would pass as the case's recording.
    pub(crate) fn is_acceptable(&self) -> bool {
        self.failures()
            .all(|finding| matches!(finding.kind, FindingKind::Differs | FindingKind::Unused))
    }

    /// Makes what the replay did the case's recording. `patterns` are scrubbed, beside the built-in ones.
    pub(crate) fn accept(&self, patterns: &[String]) -> Result<(), CaseError> {
        let fault = |problem: &dyn fmt::Display| CaseError::new(self.case.path(), problem);
        if self.case.0.expect.must_differ {
            return Err(fault(
                &"not accepted, since the new recording could not differ from itself; replace must_differ with what a good run does",
            ));
        }
        let scrubber = Scrubber::new(patterns).map_err(|error| fault(&error))?;
        let (mut scrubber, mut runs) = (
            scrubber.continuing(&self.case.0.text, &self.bindings),
            self.runs.clone(),
        );
        runs.iter_mut().for_each(|run| scrubber.recording(run));
        self.case.rewrite(&runs)
    }
}

fn list(unused: &[(Option<String>, u32, Event)]) -> String {
    let mut items = Vec::from_iter(unused.iter().take(MAX_LISTED).map(
        |(subagent, step, event)| {
            let step = format!(
                "step {step}{}",
                subagent
                    .as_ref()
                    .map_or(String::new(), |name| format!(" of {name}"))
            );
            match event {
                Event::Model(_) => step,
                Event::Tool(tool) => format!("{} ({step})", tool.call.name),
                Event::User(_) => format!("a user turn ({step})"),
                Event::Subagent(run) => format!("the run of {}", run.agent),
            }
        },
    ));
    items.extend(
        (unused.len() > MAX_LISTED).then(|| format!("and {} more", unused.len() - MAX_LISTED)),
    );
    items.join(", ")
}

/// Recorded text cannot steer the terminal that this is printed on.
impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let place = match (self.step, &self.subagent) {
            (Some(step), Some(agent)) => format!("step {step} of {agent}: "),
            (Some(step), None) => format!("step {step}: "),
            (None, Some(agent)) => format!("{agent}: "),
            (None, None) => String::new(),
        };
        f.write_str(if self.fails { "" } else { "note: " })?;
        place
            .chars()
            .chain(self.message.chars())
            .try_for_each(|c| match c {
                '\n' => f.write_str("\n  "),
                '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => {
                    write!(f, "{}", c.escape_default())
                }
                _ if c.is_control() => write!(f, "{}", c.escape_default()),
                _ => f.write_char(c),
            })
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.findings
            .iter()
            .try_for_each(|finding| writeln!(f, "{finding}"))
    }
}

impl fmt::Debug for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Report")
            .field("case", &self.case)
            .field("findings", &self.findings)
            .finish_non_exhaustive()
    }
}
