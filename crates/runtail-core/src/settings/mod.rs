//! The settings file, as data.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;

use crate::cost::Price;

mod validate;
mod values;

pub use validate::InvalidSetting;

/// Everything that the settings file can say. The default keeps failed, flagged and unusual runs and
/// 5% of the rest, and exports no content.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Settings {
    /// Whether to sample.
    pub mode: Mode,
    /// The conventions to write: built-in names or paths. Several are written side by side.
    #[serde(deserialize_with = "values::one_or_many")]
    pub mapping: Vec<String>,
    /// Whether to rewrite other instrumentations' spans into `mapping`.
    pub translate: bool,
    /// How harness decisions are exported.
    pub decisions: DecisionsAs,
    /// Whether every run, kept or dropped, gets a one-line `tracing` event.
    pub log_runs: bool,
    /// Which runs to keep.
    pub keep: Keep,
    /// Whether prompts, replies, tool arguments and results are exported.
    pub content: ContentSettings,
    /// What runtail may use.
    pub limits: Limits,
    /// Where runs are kept on disk.
    pub journal: JournalSettings,
    /// Prices by model name, which win over the built-in table.
    pub prices: BTreeMap<String, Price>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            mode: Mode::On,
            mapping: vec!["1.41".into()],
            translate: false,
            decisions: DecisionsAs::Events,
            log_runs: false,
            keep: Keep::default(),
            content: ContentSettings::default(),
            limits: Limits::default(),
            journal: JournalSettings::default(),
            prices: BTreeMap::new(),
        }
    }
}

/// Whether to sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    /// Export the runs that are kept.
    On,
    /// Export every run, marked with what would have become of it.
    DryRun,
    /// Only forward spans, under the content rule.
    Off,
}

/// How harness decisions are exported.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum DecisionsAs {
    /// As events on the agent's span.
    Events,
    /// As spans of no duration, for back ends that hide events.
    Spans,
}

/// Which runs to keep. Failed and flagged runs are kept whatever this says.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Keep {
    /// Runs with any of these are kept.
    pub always: Vec<Always>,
    /// Keep a run with more model calls than this.
    #[serde(deserialize_with = "values::count_or_off")]
    pub steps_over: Option<u64>,
    /// Keep a run that lasts longer than this.
    #[serde(deserialize_with = "values::duration_or_off")]
    pub duration_over: Option<Duration>,
    /// Keep a run that costs more than this.
    #[serde(deserialize_with = "values::amount_or_off")]
    pub cost_usd_over: Option<f64>,
    /// Keep a run with more input and output tokens than this.
    #[serde(deserialize_with = "values::count_or_off")]
    pub tokens_over: Option<u64>,
    /// Keep a run with more repeated tool calls than this.
    #[serde(deserialize_with = "values::count_or_off")]
    pub repeats_over: Option<u64>,
    /// The share of runs, from 0 to 1, to spend on the most unusual ones.
    #[serde(deserialize_with = "values::share")]
    pub suspicious: f64,
    /// The share of the remaining runs, from 0 to 1, to keep by trace id.
    #[serde(deserialize_with = "values::share")]
    pub baseline: f64,
    /// How many of each agent's first runs to keep.
    pub warmup: u64,
    /// Keep a run with any of these tags.
    pub tags: Vec<String>,
    /// Keep a run if any of its spans has one of these attributes with one of the listed values, as text.
    #[serde(deserialize_with = "values::attribute_rules")]
    pub attributes: BTreeMap<String, Vec<String>>,
    /// Changes for the agents of these names.
    pub agents: BTreeMap<String, AgentKeep>,
}

impl Default for Keep {
    fn default() -> Self {
        use Always::{Aborted, Filtered, Incomplete, Loop, Refused, Truncated, Unresolved};
        Self {
            always: vec![
                Unresolved, Aborted, Incomplete, Truncated, Refused, Filtered, Loop,
            ],
            steps_over: Some(200),
            duration_over: Some(Duration::from_mins(30)),
            cost_usd_over: None,
            tokens_over: None,
            repeats_over: None,
            suspicious: 0.10,
            baseline: 0.05,
            warmup: 20,
            tags: Vec::new(),
            attributes: BTreeMap::new(),
            agents: BTreeMap::new(),
        }
    }
}

impl Keep {
    /// These rules with one agent's changes.
    pub(crate) fn changed_by(&self, agent: &AgentKeep) -> Self {
        Self {
            always: agent.always.as_ref().unwrap_or(&self.always).clone(),
            steps_over: agent.steps_over.unwrap_or(self.steps_over),
            duration_over: agent.duration_over.unwrap_or(self.duration_over),
            cost_usd_over: agent.cost_usd_over.unwrap_or(self.cost_usd_over),
            tokens_over: agent.tokens_over.unwrap_or(self.tokens_over),
            repeats_over: agent.repeats_over.unwrap_or(self.repeats_over),
            suspicious: agent.suspicious.unwrap_or(self.suspicious),
            baseline: agent.baseline.unwrap_or(self.baseline),
            warmup: agent.warmup.unwrap_or(self.warmup),
            tags: agent.tags.as_ref().unwrap_or(&self.tags).clone(),
            attributes: BTreeMap::new(),
            agents: BTreeMap::new(),
        }
    }
}

/// One agent's changes to [`Keep`]. `None` leaves a rule as it is; `Some(None)` turns a threshold off.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct AgentKeep {
    /// Replaces [`Keep::always`].
    pub always: Option<Vec<Always>>,
    /// Replaces [`Keep::steps_over`].
    #[serde(deserialize_with = "values::some_count_or_off")]
    pub steps_over: Option<Option<u64>>,
    /// Replaces [`Keep::duration_over`].
    #[serde(deserialize_with = "values::some_duration_or_off")]
    pub duration_over: Option<Option<Duration>>,
    /// Replaces [`Keep::cost_usd_over`].
    #[serde(deserialize_with = "values::some_amount_or_off")]
    pub cost_usd_over: Option<Option<f64>>,
    /// Replaces [`Keep::tokens_over`].
    #[serde(deserialize_with = "values::some_count_or_off")]
    pub tokens_over: Option<Option<u64>>,
    /// Replaces [`Keep::repeats_over`].
    #[serde(deserialize_with = "values::some_count_or_off")]
    pub repeats_over: Option<Option<u64>>,
    /// Replaces [`Keep::suspicious`].
    #[serde(deserialize_with = "values::some_share")]
    pub suspicious: Option<f64>,
    /// Replaces [`Keep::baseline`].
    #[serde(deserialize_with = "values::some_share")]
    pub baseline: Option<f64>,
    /// Replaces [`Keep::warmup`].
    pub warmup: Option<u64>,
    /// Replaces [`Keep::tags`].
    pub tags: Option<Vec<String>>,
}

/// Something about a run that can have it kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Always {
    /// The run says that its task was not resolved.
    Unresolved,
    /// A person stopped it, or it was cancelled.
    Aborted,
    /// Its end never came.
    Incomplete,
    /// A reply was cut at a token limit.
    Truncated,
    /// The model declined a request.
    Refused,
    /// A content filter stopped a reply.
    Filtered,
    /// The same call gave the same result three times in a row.
    Loop,
}

/// Whether prompts, replies, tool arguments and results are exported.
#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct ContentSettings {
    /// Prompts, replies and tool definitions.
    pub messages: ContentLevel,
    /// Tool arguments, results and error text, wherever they appear.
    pub tools: ContentLevel,
    /// Which of the kept runs go out with their content.
    pub runs: ContentRuns,
    /// Regular expressions for what to redact, beside the built-in ones.
    pub redact: Vec<String>,
    /// A directory that takes the content, so that spans carry only references.
    pub store: Option<StoreSettings>,
    /// The secret behind redaction placeholders. Without one they differ from process to process.
    /// A settings file cannot hold it.
    #[serde(skip)]
    pub redaction_key: Option<String>,
}

impl fmt::Debug for ContentSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ContentSettings")
            .field("messages", &self.messages)
            .field("tools", &self.tools)
            .field("runs", &self.runs)
            .field("store", &self.store)
            .finish_non_exhaustive()
    }
}

/// How much of one kind of content is exported.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, serde::Serialize,
)]
#[serde(rename_all = "snake_case")]
pub enum ContentLevel {
    /// None of it.
    #[default]
    Off,
    /// All of it, with secrets and personal identifiers replaced by placeholders.
    Redacted,
    /// All of it, unchanged.
    Full,
}

/// Which of the kept runs go out with their content.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ContentRuns {
    /// All of them.
    #[default]
    Kept,
    /// Those kept for a cause, and not baseline and warm-up runs.
    Bad,
}

/// A directory that takes the content of kept runs.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct StoreSettings {
    /// The directory.
    pub dir: PathBuf,
    /// How long a value stays after the last run that used it.
    #[serde(deserialize_with = "values::duration")]
    pub retention: Duration,
    /// What becomes of content while the store cannot be written.
    #[serde(default)]
    pub fallback: StoreFallback,
}

/// What becomes of content while the store cannot be written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StoreFallback {
    /// It is left out, since a back end cannot be made to forget it.
    #[default]
    Remove,
    /// It is exported in the spans, as it would be with no store.
    Inline,
}

impl StoreSettings {
    /// A store in `dir` whose values are deleted once unused for `retention`.
    pub fn new(dir: impl Into<PathBuf>, retention: Duration) -> Self {
        Self {
            dir: dir.into(),
            retention,
            fallback: StoreFallback::default(),
        }
    }
}

/// What runtail may use.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Limits {
    /// Bytes of memory for open runs and for runs that wait to be exported.
    #[serde(deserialize_with = "values::size")]
    pub memory: u64,
    /// Bytes of disk for one service's journal.
    #[serde(deserialize_with = "values::size")]
    pub disk: u64,
    /// How long a dropped run can still be flagged.
    #[serde(deserialize_with = "values::duration")]
    pub hold: Duration,
    /// How long a run may go with no span starting or ending before it is cut off as incomplete.
    #[serde(deserialize_with = "values::duration")]
    pub idle: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            memory: 64 << 20,
            disk: 1 << 30,
            hold: Duration::from_hours(1),
            idle: Duration::from_hours(6),
        }
    }
}

/// Where runs are kept on disk, to outlive a crash or an outage and to be brought back after a drop.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct JournalSettings {
    /// Whether there is a journal.
    pub enabled: bool,
    /// Its directory, in which each service gets one of its own. The default is the platform's state directory.
    pub dir: Option<PathBuf>,
    /// Whether warm-up counts and what is normal for each agent are kept there for the next process.
    pub history: bool,
}

impl Default for JournalSettings {
    fn default() -> Self {
        Self {
            enabled: true,
            dir: None,
            history: true,
        }
    }
}
