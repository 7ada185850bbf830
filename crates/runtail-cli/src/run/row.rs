//! A run as one row: of JSON, of CSV or of a table.

use anstyle::Style;
use opentelemetry::TraceId;
use runtail_core::summary::RunSummary;
use runtail_mapping::Termination;
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use super::Sampling;
use crate::table::Align::{self, Left, Right};
use crate::table::{Cells, Table};
use crate::terminal::{ACCENT, BAD, DIM, GOOD, ODD, PLAIN, shorten};
use crate::units;

/// What every command says of a run. It serializes as the JSON object that they print.
#[derive(Clone, Copy)]
pub(crate) struct Row<'a> {
    pub(crate) run: &'a RunSummary,
    pub(crate) sampling: &'a Sampling,
}

type Field = (&'static str, fn(&RunSummary, &Sampling) -> Value);

const FIELDS: &[Field] = &[
    ("trace_id", |run, _| json!(run.trace_id.to_string())),
    ("agent", |run, _| json!(run.agent)),
    ("start", |run, _| json!(units::timestamp(run.start))),
    ("duration_s", |run, _| json!(run.duration().as_secs_f64())),
    ("termination", |run, _| json!(run.termination)),
    ("failed", |run, _| json!(run.failed())),
    ("error_type", |run, _| json!(run.error_type)),
    ("resolved", |run, _| json!(run.resolved)),
    ("truncated", |run, _| json!(run.truncated)),
    ("refused", |run, _| json!(run.refused)),
    ("filtered", |run, _| json!(run.filtered)),
    ("looping_tool", |run, _| json!(run.looping_tool)),
    ("model_calls", |run, _| json!(run.model_calls)),
    ("tool_calls", |run, _| json!(run.tool_calls)),
    ("tool_errors", |run, _| json!(run.tool_errors)),
    ("repeated_calls", |run, _| json!(run.repeated_calls)),
    ("input_tokens", |run, _| json!(run.input_tokens)),
    ("output_tokens", |run, _| json!(run.output_tokens)),
    ("cache_read_tokens", |run, _| json!(run.cache_read_tokens)),
    ("cache_write_tokens", |run, _| json!(run.cache_write_tokens)),
    ("reasoning_tokens", |run, _| json!(run.reasoning_tokens)),
    ("cost_usd", |run, _| json!(run.cost_usd.map(without_noise))),
    ("spans", |run, _| json!(run.spans)),
    ("uncertain", |run, _| json!(run.uncertain)),
    ("models", |run, _| distinct(models(run))),
    ("tools", |run, _| {
        distinct(run.tools.iter().map(|tool| tool.name()))
    }),
    ("conversation_id", |run, _| json!(run.conversation_id)),
    ("tags", |run, _| json!(run.tags)),
    ("kept", |_, sampling| json!(sampling.kept)),
    ("reasons", |_, sampling| json!(sampling.reasons)),
    ("why", |_, sampling| json!(sampling.why)),
    ("weight", |_, sampling| json!(sampling.weight)),
];

/// The model of each step: the one that served it, or else the one asked for.
pub(super) fn models(run: &RunSummary) -> impl Iterator<Item = &str> {
    run.steps
        .iter()
        .filter_map(|step| step.served_model().or(step.request_model()))
}

fn distinct<'a>(names: impl Iterator<Item = &'a str>) -> Value {
    json!(names.collect::<std::collections::BTreeSet<_>>())
}

/// A sum of prices is not more exact than a millionth of a millionth.
pub(crate) fn without_noise(usd: f64) -> f64 {
    Some((usd * 1e12).round() / 1e12)
        .filter(|usd| usd.is_finite())
        .unwrap_or(usd)
}

impl Serialize for Row<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_map(
            FIELDS
                .iter()
                .map(|(name, value)| (name, value(self.run, self.sampling))),
        )
    }
}

const COLUMNS: &[(&str, Align)] = &[
    ("TRACE", Left),
    ("START (UTC)", Left),
    ("AGENT", Left),
    ("ENDED", Left),
    ("STEPS", Right),
    ("TOOLS", Right),
    ("TOKENS", Right),
    ("COST", Right),
    ("TIME", Right),
    ("NOTES", Left),
];

impl Row<'_> {
    /// The names of [`values`](Self::values).
    pub(crate) fn names() -> impl Iterator<Item = &'static str> {
        FIELDS.iter().map(|(name, _)| *name)
    }

    pub(crate) fn values(self) -> impl Iterator<Item = Value> {
        FIELDS
            .iter()
            .map(move |(_, value)| value(self.run, self.sampling))
    }

    /// An empty table for [`cells`](Self::cells).
    pub(crate) fn table() -> Table {
        Table::new(COLUMNS)
    }

    /// The row of a table, with `id_digits` of the trace id.
    pub(crate) fn cells(self, id_digits: usize) -> Cells {
        let run = self.run;
        Cells::default()
            .add_styled(ACCENT, &run.trace_id.to_string()[..id_digits])
            .add_styled(DIM, units::clock(run.start))
            .add(shorten(&run.agent, 28))
            .add_styled(style_of(run.termination), run.termination.as_str())
            .add(units::count(run.model_calls))
            .add(units::count(run.tool_calls))
            .add(match run.tokens() {
                0 if run.model_calls > 0 => "?".into(),
                tokens => units::count(tokens),
            })
            .add(units::usd(run.cost_usd))
            .add(units::duration(run.duration()))
            .add_styled(PLAIN, shorten(&self.notes(), 160))
    }

    /// Why the run was kept, if that is known and says something about it. Otherwise what stands out.
    fn notes(self) -> String {
        let Sampling { reasons, why, .. } = self.sampling;
        let by_chance = reasons
            .iter()
            .all(|reason| reason == "baseline" || reason == "warmup");
        match by_chance || why.is_empty() {
            true => [reasons.clone(), oddities(self.run)].concat().join(", "),
            // The sampler's findings on an unusual run already speak of its calls.
            false if reasons.iter().any(|reason| reason == "suspicious") => why.join("; "),
            false => [why.clone(), stumbles(self.run)].concat().join("; "),
        }
    }
}

/// What went wrong in a run, in a few words each.
pub(crate) fn oddities(run: &RunSummary) -> Vec<String> {
    let word = |applies: bool, word: &str| applies.then(|| word.to_owned());
    let all = [
        run.error_type.as_deref().and_then(|kind| match kind {
            _ if kind == run.termination.as_str() => None,
            // A bare status code could be taken for a count.
            _ if kind.parse::<u16>().is_ok() => Some(format!("error {kind}")),
            _ => Some(kind.into()),
        }),
        word(run.resolved == Some(false), "unresolved"),
        word(run.truncated, "truncated"),
        word(run.refused, "refused"),
        word(run.filtered, "filtered"),
        run.looping_tool
            .as_ref()
            .map(|tool| format!("loop on {tool}")),
        word(!run.flags.is_empty(), "flagged"),
        word(run.uncertain, "totals may be short"),
    ];
    all.into_iter().flatten().chain(stumbles(run)).collect()
}

fn stumbles(run: &RunSummary) -> Vec<String> {
    let counts = [
        (run.repeated_calls, "repeat"),
        (run.tool_errors, "tool error"),
    ];
    let counts = counts.into_iter().filter(|&(number, _)| number > 0);
    counts
        .map(|(number, noun)| units::counted(number, noun))
        .collect()
}

pub(crate) fn style_of(termination: Termination) -> Style {
    match termination {
        Termination::Completed => GOOD,
        _ if termination.is_failure() => BAD,
        _ => ODD,
    }
}

/// How many hex digits tell these ids apart, and at least eight. They must come in order.
pub(crate) fn id_digits(sorted_ids: impl Iterator<Item = TraceId>) -> usize {
    let mut previous = None;
    let needed = sorted_ids.filter_map(|id| {
        let id = u128::from_be_bytes(id.to_bytes());
        Some((previous.replace(id)? ^ id).leading_zeros() as usize / 4 + 1)
    });
    needed.max().unwrap_or(0).clamp(8, 32)
}
