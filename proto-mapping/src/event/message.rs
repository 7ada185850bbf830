//! The content of a conversation. `Debug` prints shapes and sizes, never text, so that a stray log
//! line cannot leak a prompt.

use std::borrow::Cow;
use std::fmt;
use std::hash::{BuildHasher, Hash, Hasher, RandomState};
use std::sync::{Arc, LazyLock, OnceLock};

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::outcome::named_enum;

named_enum! {
    /// Who a message is from.
    Role {
        /// The application's instructions, including what some providers call `developer`.
        System = "system",
        /// The person or program that the agent works for.
        User = "user",
        /// The model.
        Assistant = "assistant",
        /// A tool, answering a call.
        Tool = "tool",
    }
}

/// One message of a conversation.
///
/// A message is immutable and cheap to clone. Keep a history of them and pass it at every step:
/// each is read once, however often it is passed.
#[derive(Clone)]
pub struct Message(Arc<Body>);

#[derive(Serialize, Deserialize)]
struct Body {
    role: Role,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    parts: Vec<Part>,
    #[serde(skip)]
    text_len: usize,
    #[serde(skip)]
    digest: OnceLock<u128>,
    #[serde(skip)]
    encoded: OnceLock<Box<str>>,
}

impl Message {
    /// A message of any parts.
    pub fn new(role: Role, parts: Vec<Part>) -> Self {
        Self::build(role, None, parts)
    }

    /// A message that names its author, as in a conversation among several.
    pub fn named(role: Role, name: impl Into<String>, parts: Vec<Part>) -> Self {
        Self::build(role, Some(name.into()), parts)
    }

    /// A message from the same author, with other parts.
    #[must_use]
    pub fn with_parts(&self, parts: Vec<Part>) -> Self {
        Self::build(self.role(), self.0.name.clone(), parts)
    }

    /// What `encode` gave the first time, as every later step of a run repeats the message.
    pub(crate) fn encoded(&self, encode: impl FnOnce() -> String) -> &str {
        self.0.encoded.get_or_init(|| encode().into())
    }

    fn build(role: Role, name: Option<String>, parts: Vec<Part>) -> Self {
        let text_len = parts.iter().map(Part::text_len).sum();
        Self(Arc::new(Body {
            role,
            name,
            parts,
            text_len,
            digest: OnceLock::new(),
            encoded: OnceLock::new(),
        }))
    }

    /// The application's instructions.
    pub fn system(text: impl Into<String>) -> Self {
        Self::new(Role::System, vec![Part::text(text)])
    }

    /// What the user said.
    pub fn user(text: impl Into<String>) -> Self {
        Self::new(Role::User, vec![Part::text(text)])
    }

    /// What the model said.
    pub fn assistant(text: impl Into<String>) -> Self {
        Self::new(Role::Assistant, vec![Part::text(text)])
    }

    /// What came back from `call`, as the model will see it.
    pub fn tool_result(call: &ToolCall, result: impl Into<String>) -> Self {
        let part = Part::ToolResult {
            id: call.id.clone(),
            result: result.into(),
        };
        Self::new(Role::Tool, vec![part])
    }

    /// Who the message is from.
    pub fn role(&self) -> Role {
        self.0.role
    }

    /// The author's name, if it has one.
    pub fn name(&self) -> Option<&str> {
        self.0.name.as_deref()
    }

    /// The parts, in order.
    pub fn parts(&self) -> &[Part] {
        &self.0.parts
    }

    /// The text parts, joined.
    pub fn text(&self) -> Cow<'_, str> {
        let mut texts = self.parts().iter().filter_map(|part| match part {
            Part::Text { text } => Some(text.as_str()),
            _ => None,
        });
        let first = Cow::Borrowed(texts.next().unwrap_or_default());
        texts.fold(first, |joined, text| joined + text)
    }

    /// The tools that the message asks for.
    pub fn tool_calls(&self) -> impl Iterator<Item = &ToolCall> {
        self.parts().iter().filter_map(|part| match part {
            Part::ToolCall(call) => Some(call),
            _ => None,
        })
    }

    /// Bytes of text, arguments, results and inline media.
    #[inline]
    pub fn text_len(&self) -> usize {
        self.0.text_len
    }

    /// A hash that equal messages share. It is keyed per process, and so means nothing outside it.
    #[inline]
    pub fn digest(&self) -> u128 {
        *self.0.digest.get_or_init(|| {
            let mut digest = Digest::default();
            (self.role(), self.name(), self.parts()).hash(&mut digest);
            digest.0
        })
    }
}

/// Chains one-shot hashes, which for short fields is several times quicker than a streaming state.
struct Digest(u128);

impl Default for Digest {
    fn default() -> Self {
        static KEY: LazyLock<u64> = LazyLock::new(|| RandomState::new().hash_one(0));
        Self(u128::from(*KEY))
    }
}

impl Hasher for Digest {
    fn write(&mut self, bytes: &[u8]) {
        self.0 = self.0.rotate_left(64) ^ xxh3_128_with_seed(bytes, self.finish());
    }

    fn write_u8(&mut self, number: u8) {
        self.write_usize(number.into());
    }

    /// Lengths and discriminants are most of the writes, and are not worth a hash of their own.
    fn write_usize(&mut self, number: usize) {
        const ODD: u128 = 0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835;
        self.0 = (self.0 ^ number as u128).wrapping_mul(ODD).rotate_left(59);
    }

    fn finish(&self) -> u64 {
        self.0 as u64
    }
}

impl PartialEq for Message {
    fn eq(&self, other: &Self) -> bool {
        (self.role(), self.name(), self.parts()) == (other.role(), other.name(), other.parts())
    }
}

impl Eq for Message {}

impl Serialize for Message {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Message {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Body::deserialize(deserializer).map(|body| Self::build(body.role, body.name, body.parts))
    }
}

impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Message")
            .field(&self.role())
            .field(&self.parts())
            .finish()
    }
}

/// One piece of a [`Message`].
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Part {
    /// Plain text.
    Text {
        /// The text.
        text: String,
    },
    /// The model's reasoning, where the provider shows it.
    Reasoning {
        /// The text.
        text: String,
    },
    /// The model asks for a tool.
    ToolCall(ToolCall),
    /// What a tool returned.
    ToolResult {
        /// The id of the call that this answers.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        id: Option<String>,
        /// The result as the model sees it.
        result: String,
    },
    /// Inline media. The source is base64.
    Blob(Media),
    /// Media uploaded to the provider. The source is the provider's file id.
    File(Media),
    /// Media held elsewhere. The source is its URI.
    Uri(Media),
    /// A part of a kind not listed here.
    Other {
        /// A JSON object with a `type` member.
        json: String,
    },
}

impl Part {
    /// Plain text.
    pub fn text(text: impl Into<String>) -> Self {
        Self::Text { text: text.into() }
    }

    fn text_len(&self) -> usize {
        match self {
            Self::Text { text } | Self::Reasoning { text } => text.len(),
            Self::ToolCall(call) => call.name.len() + call.arguments.len(),
            Self::ToolResult { result, .. } => result.len(),
            Self::Blob(media) | Self::File(media) | Self::Uri(media) => media.source.len(),
            Self::Other { json } => json.len(),
        }
    }
}

impl fmt::Debug for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self {
            Self::ToolCall(call) => return call.fmt(f),
            Self::Text { .. } => "Text",
            Self::Reasoning { .. } => "Reasoning",
            Self::ToolResult { .. } => "ToolResult",
            Self::Blob(_) => "Blob",
            Self::File(_) => "File",
            Self::Uri(_) => "Uri",
            Self::Other { .. } => "Other",
        };
        write!(f, "{kind}({} bytes)", self.text_len())
    }
}

/// An image, a recording or a document in a message.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Media {
    /// `image`, `audio`, `video` or `document`.
    pub modality: String,
    /// The IANA media type, if known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mime_type: Option<String>,
    /// The data, file id or URI, as the [`Part`] says.
    pub source: String,
}

impl fmt::Debug for Media {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Media({}, {} bytes)", self.modality, self.source.len())
    }
}

/// A model's request to run a tool.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ToolCall {
    /// The provider's id for the call. Models reuse ids, so it does not identify a call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// The tool's name.
    pub name: String,
    /// The arguments exactly as emitted: usually JSON, but not always.
    pub arguments: String,
}

impl ToolCall {
    /// A call with no id.
    pub fn new(name: impl Into<String>, arguments: impl Into<String>) -> Self {
        Self {
            id: None,
            name: name.into(),
            arguments: arguments.into(),
        }
    }

    /// Sets the provider's id for the call.
    #[must_use]
    pub fn with_id(mut self, id: impl Into<String>) -> Self {
        self.id = Some(id.into());
        self
    }
}

impl fmt::Debug for ToolCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ToolCall({}, {} bytes)", self.name, self.arguments.len())
    }
}

/// A tool on offer to the model.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ToolDefinition {
    /// The tool's name.
    pub name: String,
    /// What the model is told about it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    /// The JSON Schema of its arguments, as JSON text.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parameters: Option<String>,
}

impl ToolDefinition {
    /// A tool known by name only.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            description: None,
            parameters: None,
        }
    }

    /// Sets what the model is told about the tool.
    #[must_use]
    pub fn with_description(mut self, description: impl Into<String>) -> Self {
        self.description = Some(description.into());
        self
    }

    /// Sets the JSON Schema of the tool's arguments.
    #[must_use]
    pub fn with_parameters(mut self, schema: &serde_json::Value) -> Self {
        self.parameters = Some(schema.to_string());
        self
    }
}

impl fmt::Debug for ToolDefinition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ToolDefinition({})", self.name)
    }
}

/// All the content of one span.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Content {
    /// A model call's context, system instructions first; or an agent's task.
    pub input: Vec<Message>,
    /// A model's reply, an agent's answer, or what the user said in a user turn.
    pub output: Vec<Message>,
    /// The tools on offer in a model call.
    pub tools: Vec<ToolDefinition>,
    /// A tool call's arguments, as emitted.
    pub arguments: Option<String>,
    /// A tool call's result.
    pub result: Option<String>,
}

impl fmt::Debug for Content {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Content")
            .field("input", &self.input)
            .field("output", &self.output)
            .field("tools", &self.tools)
            .finish_non_exhaustive()
    }
}
