//! A case as it is laid out in TOML. docs/case-format.md describes each key.

use runtail::{FinishReason, Message, Part, Role, Termination, ToolDefinition};
use serde::{Deserialize, Serialize};

use crate::expect::{Expect, is_false};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct CaseFile {
    pub(super) version: u32,
    #[serde(default)]
    pub(super) source: Source,
    #[serde(default)]
    pub(super) expect: Expect,
    pub(super) run: Vec<RunFile>,
}

/// Where a case came from.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Source {
    pub(crate) trace_id: Option<String>,
    pub(crate) started: Option<String>,
    pub(crate) resolved: Option<bool>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) tags: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) flags: Vec<String>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct RunFile {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) agent: String,
    pub(super) ended: Option<Termination>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) provider: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) model: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) message: Vec<MessageFile>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) tool: Vec<ToolFile>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) call: Vec<CallFile>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) subagent: Vec<RunFile>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) user: Vec<TurnFile>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) step: Vec<StepFile>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct StepFile {
    /// For people: the order of the steps is what counts.
    pub(super) number: Option<usize>,
    pub(super) provider: Option<String>,
    pub(super) model: Option<String>,
    pub(super) reasoning: Option<String>,
    pub(super) text: Option<String>,
    pub(super) error_kind: Option<String>,
    pub(super) error: Option<String>,
    pub(super) finish: Option<FinishReason>,
    pub(super) raw_finish: Option<String>,
    pub(super) served_model: Option<String>,
    pub(super) input_tokens: Option<u64>,
    pub(super) cache_read_tokens: Option<u64>,
    pub(super) cache_write_tokens: Option<u64>,
    pub(super) output_tokens: Option<u64>,
    pub(super) reasoning_tokens: Option<u64>,
    pub(super) cost_usd: Option<f64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) edit: Vec<Edit>,
    pub(super) tool: Option<Vec<ToolFile>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) part: Vec<Part>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) call: Vec<CallFile>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) subagent: Vec<RunFile>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) user: Vec<TurnFile>,
}

/// How a step's context differs from the conversation so far.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Edit {
    /// How many messages come before the change.
    pub(super) after: usize,
    #[serde(default)]
    pub(super) remove: usize,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) insert: Vec<MessageFile>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct CallFile {
    pub(super) name: String,
    pub(super) id: Option<String>,
    #[serde(default)]
    pub(super) arguments: String,
    #[serde(default, skip_serializing_if = "is_false")]
    pub(super) unasked: bool,
    pub(super) ran_with: Option<String>,
    pub(super) result: Option<String>,
    pub(super) error_kind: Option<String>,
    pub(super) error: Option<String>,
    pub(super) shown: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) subagent: Vec<RunFile>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct TurnFile {
    pub(super) name: Option<String>,
    pub(super) text: Option<String>,
    pub(super) error_kind: Option<String>,
    pub(super) error: Option<String>,
    #[serde(skip_serializing_if = "is_false")]
    pub(super) inferred: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) part: Vec<Part>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct MessageFile {
    pub(super) role: Role,
    pub(super) name: Option<String>,
    pub(super) text: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) part: Vec<Part>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ToolFile {
    name: String,
    description: Option<String>,
    parameters: Option<String>,
}

impl From<&Message> for MessageFile {
    fn from(message: &Message) -> Self {
        let (text, part) = match message.parts() {
            [Part::Text { text }] => (Some(text.clone()), Vec::new()),
            parts => (None, parts.to_vec()),
        };
        Self {
            role: message.role(),
            name: message.name().map(Into::into),
            text,
            part,
        }
    }
}

impl From<MessageFile> for Message {
    fn from(
        MessageFile {
            role,
            name,
            text,
            part,
        }: MessageFile,
    ) -> Self {
        let parts = text.map(Part::text).into_iter().chain(part).collect();
        match name {
            Some(name) => Self::named(role, name, parts),
            None => Self::new(role, parts),
        }
    }
}

impl From<&ToolDefinition> for ToolFile {
    fn from(tool: &ToolDefinition) -> Self {
        let ToolDefinition {
            name,
            description,
            parameters,
        } = tool.clone();
        Self {
            name,
            description,
            parameters,
        }
    }
}

impl From<ToolFile> for ToolDefinition {
    fn from(
        ToolFile {
            name,
            description,
            parameters,
        }: ToolFile,
    ) -> Self {
        Self {
            name,
            description,
            parameters,
        }
    }
}
