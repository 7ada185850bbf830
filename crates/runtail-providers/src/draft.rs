//! A reply as it is put together, whatever its format.

use runtail_mapping::{Part, Usage};

use crate::json::Raw;
use crate::{DecodeError, Detail, ProviderError};

/// The most that is held of a body, of one event, and of the reply's parts.
pub(crate) const MAX_BYTES: usize = 32 << 20;
const MAX_PARTS: usize = 4096;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Prose {
    Text,
    Reasoning,
    Refusal,
}

pub(crate) struct Draft {
    pub(crate) detail: Detail,
    pub(crate) status: u16,
    pub(crate) parts: Vec<Part>,
    pub(crate) model: Option<String>,
    pub(crate) id: Option<String>,
    pub(crate) usage: Usage,
    pub(crate) cost_usd: Option<f64>,
    pub(crate) finish_reason: Option<String>,
    pub(crate) refused: bool,
    pub(crate) has_output: bool,
    /// The format's last event has come.
    pub(crate) ended: bool,
    pub(crate) error: Option<ProviderError>,
    pub(crate) fault: Option<DecodeError>,
    /// The stream's index for each tool call, and its place in `parts`.
    calls: Vec<(u64, usize)>,
    held: usize,
}

impl Draft {
    pub(crate) fn new(status: u16, detail: Detail) -> Self {
        Self {
            detail,
            status,
            parts: Vec::new(),
            model: None,
            id: None,
            usage: Usage::default(),
            cost_usd: None,
            finish_reason: None,
            refused: false,
            has_output: false,
            ended: false,
            error: None,
            fault: None,
            calls: Vec::new(),
            held: 0,
        }
    }

    pub(crate) fn identify(&mut self, id: Raw, model: Raw) {
        self.id = self.id.take().or_else(|| id.string());
        self.model = self.model.take().or_else(|| model.string());
    }

    pub(crate) fn finish(&mut self, reason: Raw) {
        self.finish_reason = reason.string().or(self.finish_reason.take());
    }

    pub(crate) fn fail(&mut self, error: Raw) {
        if let Some(json) = error.json() {
            self.error = Some(ProviderError::read(
                self.status,
                &format!("{{\"error\":{json}}}"),
            ));
        }
    }

    /// Continues the last part if it is of this kind, and else starts one.
    pub(crate) fn append(&mut self, kind: Prose, more: Raw) {
        if !more.has_text() {
            return;
        }
        self.has_output = true;
        self.refused |= kind == Prose::Refusal;
        if self.detail == Detail::Facts || !self.has_room(more.len()) {
            return;
        }
        let more = more.word();
        match (self.parts.last_mut(), kind) {
            (Some(Part::Text { text }), Prose::Text | Prose::Refusal)
            | (Some(Part::Reasoning { text }), Prose::Reasoning) => {
                text.push_str(&more);
            }
            (_, Prose::Reasoning) => self.parts.push(Part::Reasoning { text: more.into() }),
            _ => self.parts.push(Part::text(more)),
        }
    }

    /// Adds a part decoded from `len` bytes. A tool call's arguments can go on under `index`.
    pub(crate) fn push(&mut self, index: Option<u64>, len: usize, part: Option<Part>) {
        let Some(part) = part else { return };
        self.has_output |= !is_blank(&part);
        if self.has_room(len) {
            self.calls.extend(
                index
                    .filter(|_| matches!(part, Part::ToolCall(_)))
                    .map(|index| (index, self.parts.len())),
            );
            self.parts.push(part);
        }
    }

    /// The latest tool call under `index`, or under any.
    pub(crate) fn call(&mut self, index: Option<u64>) -> Option<&mut runtail_mapping::ToolCall> {
        let &(_, place) = self
            .calls
            .iter()
            .rfind(|(found, _)| index.is_none_or(|index| index == *found))?;
        match self.parts.get_mut(place) {
            Some(Part::ToolCall(call)) => Some(call),
            _ => None,
        }
    }

    pub(crate) fn append_arguments(&mut self, index: Option<u64>, more: Raw) {
        if self.has_room(more.len())
            && let Some(call) = self.call(index)
        {
            call.arguments.push_str(&more.text_or_json());
        }
    }

    pub(crate) fn clear_parts(&mut self) {
        self.parts.clear();
        self.calls.clear();
        self.held = 0;
    }

    fn has_room(&mut self, len: usize) -> bool {
        self.held = self.held.saturating_add(len);
        let has_room = self.held <= MAX_BYTES && self.parts.len() < MAX_PARTS;
        if !has_room {
            self.fault = Some(DecodeError::TooLarge);
        }
        has_room
    }
}

/// Whether a part is text with nothing in it.
pub(crate) fn is_blank(part: &Part) -> bool {
    matches!(part, Part::Text { text } | Part::Reasoning { text } if text.is_empty())
}
