//! The little that is kept of each span until its trace is summarised. Open runs are many and can be
//! long, so these records are packed.

use std::num::NonZeroU32;

use compact_str::CompactString;
use opentelemetry::SpanId;
use runtail_mapping::{FinishReason, SpanRole, Termination, Usage};

use super::fingerprint;

#[derive(Clone, Copy, Debug)]
pub(super) struct Node {
    pub(super) id: SpanId,
    pub(super) parent_id: SpanId,
    pub(super) start: u64,
    pub(super) end: u64,
    /// An index into `models` or `tools`, as `role` says. An agent with token counts has a model call too.
    pub(super) call: Option<Index>,
    pub(super) role: SpanRole,
    pub(super) parent: Parent,
    pub(super) failed: bool,
    pub(super) termination: Option<Termination>,
}

/// What a span says about where its parent is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Parent {
    /// It has none in its own process.
    Outside,
    Local,
    Unknown,
}

/// An index that leaves room for `None`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Index(NonZeroU32);

impl Index {
    pub(super) fn new(index: usize) -> Option<Self> {
        NonZeroU32::new(u32::try_from(index + 1).ok()?).map(Self)
    }

    pub(super) fn get(self) -> usize {
        self.0.get() as usize - 1
    }
}

/// A count in four bytes, with room for `None`.
pub(super) type Count = Option<Index>;

pub(super) fn count(value: Option<u64>) -> Count {
    value.and_then(|value| Index::new(value.min(u64::from(u32::MAX - 1)) as usize))
}

pub(super) fn value(count: Count) -> Option<u64> {
    count.map(|count| count.get() as u64)
}

#[derive(Clone, Copy, Debug)]
pub(super) struct ModelCall {
    /// Input, output, cache read, cache write and reasoning.
    pub(super) tokens: [Count; 5],
    pub(super) cost: Cost,
    pub(super) instrumentation: u32,
    pub(super) response_id: Option<NonZeroU32>,
    pub(super) request_model: Option<Index>,
    pub(super) served_model: Option<Index>,
    pub(super) first_token_micros: Count,
    pub(super) context_bytes: Count,
    pub(super) context_window: Count,
    pub(super) finish_reason: Option<FinishReason>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Cost {
    Unknown,
    Priced(f64),
    Stated(f64),
}

impl Cost {
    pub(super) fn usd(self) -> Option<f64> {
        match self {
            Self::Unknown => None,
            Self::Priced(usd) | Self::Stated(usd) => Some(usd),
        }
    }
}

impl ModelCall {
    pub(super) fn usage(&self) -> Usage {
        let [input, output, cache_read, cache_write, reasoning] = self.tokens.map(value);
        Usage {
            input,
            output,
            cache_read,
            cache_write,
            reasoning,
        }
    }

    pub(super) fn has_usage(&self) -> bool {
        !self.usage().is_unknown()
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct ToolRun {
    /// Shared by all calls with the same name and arguments.
    pub(super) identity: u64,
    pub(super) name: Option<Index>,
    pub(super) call_id: Option<NonZeroU32>,
    pub(super) instrumentation: u32,
    pub(super) same_result: bool,
    /// Whether arguments or a stamp gave it its identity.
    pub(super) is_identified: bool,
}

/// What only a few spans of a trace have.
#[derive(Debug)]
pub(super) struct Notes {
    pub(super) node: usize,
    pub(super) agent: Option<Index>,
    pub(super) span_name: Option<Index>,
    pub(super) conversation_id: Option<Index>,
    pub(super) error_type: Option<Index>,
    pub(super) flag: Option<Index>,
    pub(super) resolved: Option<bool>,
    pub(super) tags: Vec<Option<Index>>,
}

/// The short texts of a trace, most of which recur.
#[derive(Debug, Default)]
pub(super) struct Names {
    pub(super) texts: Vec<CompactString>,
    pub(super) heap_len: usize,
}

impl Names {
    /// Past this many, a name is stored again rather than searched for.
    const SEARCHED: usize = 48;
    /// A model can invent a name of any length.
    const MAX_LEN: usize = 256;

    pub(super) fn add(&mut self, text: Option<&str>) -> Option<Index> {
        let text = text.filter(|text| !text.is_empty())?;
        let text = &text[..text.floor_char_boundary(Self::MAX_LEN)];
        let known = self
            .texts
            .iter()
            .take(Self::SEARCHED)
            .position(|known| known == text);
        Index::new(known.unwrap_or_else(|| {
            self.heap_len += if text.len() > size_of::<CompactString>() {
                text.len()
            } else {
                0
            };
            self.texts.push(text.into());
            self.texts.len() - 1
        }))
    }

    pub(super) fn get(&self, index: Option<Index>) -> Option<&CompactString> {
        self.texts.get(index?.get())
    }
}

pub(super) fn short_hash(text: Option<&str>) -> Option<NonZeroU32> {
    text.filter(|text| !text.is_empty())
        .map(|text| NonZeroU32::MIN | fingerprint::of_text(text) as u32)
}
