//! What the files hold. Every later release must read this, so a change needs a new [`VERSION`].

use std::fmt;

use runtail_mapping::{Message, ToolDefinition};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

/// The folder within the store that holds files of this format.
pub(super) const VERSION: &str = "v1";

/// The hash of a value. It is keyed, or anyone who saw a span could test guesses at its content.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(super) struct Name(u128);

impl Name {
    pub(super) fn of(key: &[u8; 32], json: &str) -> Self {
        let mut hash = [0; 16];
        hash.copy_from_slice(&blake3::keyed_hash(key, json.as_bytes()).as_bytes()[..16]);
        Self(u128::from_be_bytes(hash))
    }

    pub(super) fn parse(text: &str) -> Option<Self> {
        let is_hex = text.len() == 32 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
        u128::from_str_radix(text, 16)
            .ok()
            .filter(|_| is_hex)
            .map(Self)
    }

    /// Ties a file to its name without the key, so that stores can be merged and read without theirs.
    fn check(self, json: &str) -> String {
        let mut hasher = blake3::Hasher::new();
        hasher.update(&self.0.to_be_bytes()).update(json.as_bytes());
        hasher.finalize().to_hex()[..16].to_owned()
    }

    /// The file that holds a value's JSON under this name.
    pub(super) fn seal(self, json: &str) -> String {
        format!("{{\"check\":\"{}\",\"value\":{json}}}\n", self.check(json))
    }

    /// The value in a file, unless the file is damaged.
    pub(super) fn unseal(self, file: &[u8]) -> Option<Value> {
        #[derive(Deserialize)]
        struct Sealed<'a> {
            check: &'a str,
            #[serde(borrow)]
            value: &'a RawValue,
        }
        let Sealed { check, value } = serde_json::from_slice(file).ok()?;
        serde_json::from_str(value.get())
            .ok()
            .filter(|_| check == self.check(value.get()))
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

impl From<Name> for String {
    fn from(name: Name) -> Self {
        name.to_string()
    }
}

impl TryFrom<String> for Name {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Self::parse(&text).ok_or("not the name of a value")
    }
}

/// What one file holds.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Value {
    Span(Manifest),
    /// A message whose tool results are blank, and those results in order. A tool's span has them too.
    Message {
        message: Message,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        results: Vec<Piece>,
    },
    Tools(Vec<ToolDefinition>),
    Text(String),
    /// A stretch of a longer list.
    Group(Vec<Piece>),
}

/// The content of one span.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Manifest {
    /// References to the messages of a recorded span, and to groups of them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) input: Vec<Piece>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) output: Vec<Piece>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) tools: Option<Name>,
    /// The fields that were taken off the span.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) fields: Vec<Piece>,
    /// The time of each event in `fields`, counted from the one before. They are kept apart because
    /// events that repeat a history differ in nothing else.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) event_times: Vec<i64>,
}

/// Part of a list of messages, or of a span's protobuf encoding.
#[derive(Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Piece {
    Ref(Name),
    Text(String),
    /// Bytes, in base64.
    Raw(String),
    /// A length-delimited field: its number and its body.
    Field(u32, Vec<Piece>),
    /// A `KeyValue` field that holds text: its number, the key and the text.
    Attribute(u32, String, Vec<Piece>),
}
