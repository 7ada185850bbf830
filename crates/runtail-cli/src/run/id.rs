//! Finding a trace by the start of its id.

use std::fmt;
use std::str::FromStr;

use anyhow::{Result, bail};
use opentelemetry::TraceId;

use crate::input::{Inputs, Spool, Trace};

/// A trace id as typed, or the start of one.
#[derive(Clone, Copy)]
pub(crate) struct IdPrefix {
    value: u128,
    digits: usize,
}

impl FromStr for IdPrefix {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        // Ids get copied from Python's `0x` form, and from tools that print them as UUIDs.
        let hex = text.trim().trim_start_matches("0x").replace('-', "");
        let value = u128::from_str_radix(&hex, 16).ok();
        let value = value.filter(|_| hex.len() <= 32 && !hex.starts_with('+'));
        let value = value.ok_or(
            "expected up to 32 hex digits, as `runtail runs` prints; the files come after the id",
        )?;
        Ok(Self {
            value,
            digits: hex.len(),
        })
    }
}

impl fmt::Display for IdPrefix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:01$x}", self.value, self.digits)
    }
}

impl IdPrefix {
    /// The id, if all of it was given. Some tools leave out leading zeros.
    pub(crate) fn whole(&self) -> Option<TraceId> {
        (self.digits >= 28 && self.value != 0).then(|| self.value.into())
    }

    /// Jaeger and Tempo show an id without its leading zeros, so that form matches too.
    fn matches(&self, id: TraceId) -> bool {
        let id = u128::from_be_bytes(id.to_bytes());
        id >> (128 - 4 * self.digits) == self.value || (self.digits >= 12 && id == self.value)
    }

    /// Why a trace that was found is of no use.
    pub(crate) fn names_no_run(&self) -> String {
        format!("trace {self} has no agent, model call or tool call")
    }

    /// The one trace that each of `ids` names, from one pass over the input.
    pub(crate) fn find<const N: usize>(ids: [&Self; N], inputs: &Inputs) -> Result<[Trace; N]> {
        let spool = Spool::read(inputs, |trace| ids.iter().any(|id| id.matches(trace)))?;
        let mut traces = std::array::from_fn(|_| Trace::from_iter([]));
        for (id, trace) in ids.iter().zip(&mut traces) {
            let found: Vec<_> = spool
                .entries()
                .filter(|entry| id.matches(entry.id()))
                .collect();
            match found[..] {
                [] => bail!("no trace id in {} starts with {id}", inputs.describe()),
                [only] => *trace = spool.load(only)?,
                [first, second, ..] => bail!(
                    "{} trace ids start with {id}, such as {} and {}; give more digits",
                    found.len(),
                    first.id(),
                    second.id()
                ),
            }
        }
        Ok(traces)
    }
}
