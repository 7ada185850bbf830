//! Writing a reply as a provider would have sent it, so that a real client can read a recorded one.

/// A JSON object with its members in the order given. Those that are null are left out.
macro_rules! object {
    ($($key:literal: $value:expr),* $(,)?) => {
        $crate::encode::join(&[$(($key, serde_json::to_string(&$value).unwrap_or_default())),*])
    };
}

mod anthropic;
mod chat;
mod gemini;
mod responses;

use std::fmt;

use runtail_mapping::{FinishReason, Reply, ToolCall};
use serde_json::value::RawValue;

use crate::json::sum;
use crate::{Endpoint, Format, ProviderError};

type Json = Box<RawValue>;

/// An HTTP response.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Encoded {
    /// Its status.
    pub status: u16,
    /// Its `Content-Type`.
    pub content_type: &'static str,
    /// Its body: one piece, or one for each event of a stream.
    pub chunks: Vec<String>,
}

impl Encoded {
    fn json(status: u16, json: &str) -> Self {
        Self {
            status,
            content_type: "application/json",
            chunks: vec![json.into()],
        }
    }

    /// The body in one piece.
    pub fn body(&self) -> String {
        self.chunks.concat()
    }
}

impl fmt::Debug for Encoded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "Encoded({}, {}, {} chunks)",
            self.status,
            self.content_type,
            self.chunks.len()
        )
    }
}

impl Endpoint {
    /// A reply in one piece.
    pub fn encode_reply(&self, reply: &Reply) -> Encoded {
        let whole = match self.format {
            Format::OpenAiChat => chat::whole,
            Format::OpenAiResponses => responses::whole,
            Format::Anthropic => anthropic::whole,
            Format::Gemini => gemini::whole,
        };
        Encoded::json(200, whole(&self.outgoing(reply)).get())
    }

    /// A reply as a stream, with every event that clients wait for.
    pub fn encode_stream(&self, reply: &Reply) -> Encoded {
        let reply = self.outgoing(reply);
        let chunks = match self.format {
            Format::OpenAiChat => chat::stream(&reply),
            Format::OpenAiResponses => responses::stream(&reply),
            Format::Anthropic => anthropic::stream(&reply),
            Format::Gemini if self.streams_array => {
                return Encoded::json(200, &format!("[{}]", gemini::whole(&reply)));
            }
            Format::Gemini => vec![event(None, gemini::whole(&reply))],
        };
        Encoded {
            status: 200,
            content_type: "text/event-stream",
            chunks,
        }
    }

    /// An error. One that came in the middle of a stream gets status 500.
    pub fn encode_error(&self, error: &ProviderError) -> Encoded {
        let status = if error.status < 400 {
            500
        } else {
            error.status
        };
        let (kind, message) = (&error.kind, &error.message);
        let body = match self.format {
            Format::OpenAiChat | Format::OpenAiResponses => {
                object! { "error": object! { "message": message, "type": kind, "code": kind } }
            }
            Format::Anthropic => {
                object! { "type": "error", "error": object! { "type": kind, "message": message } }
            }
            Format::Gemini => {
                object! { "error": object! { "code": status, "message": message, "status": kind } }
            }
        };
        Encoded::json(status, body.get())
    }

    fn outgoing<'a>(&'a self, reply: &'a Reply) -> Outgoing<'a> {
        let reader = self.format.reader();
        let word_for = |reason| {
            reader
                .finish_reasons
                .iter()
                .find(|(listed, _)| *listed == reason)
                .map(|(_, words)| words[0])
        };
        let nearest = match (reply.finish_reason, self.format) {
            (FinishReason::Filter, Format::Anthropic) => FinishReason::Refusal,
            (FinishReason::Refusal, Format::Gemini) => FinishReason::Filter,
            (reason, _) => reason,
        };
        // A word that this format's clients do not know could fail their parsing.
        let is_known = |raw: &&str| {
            reader
                .finish_reasons
                .iter()
                .any(|(reason, words)| *reason == nearest && words.contains(raw))
        };
        let own = reply
            .raw_finish_reason
            .as_deref()
            .filter(is_known)
            .filter(|_| matches!(self.format, Format::Anthropic | Format::Gemini));
        Outgoing {
            reply,
            id: reply.id.as_deref().unwrap_or("recorded"),
            model: reply
                .model
                .as_deref()
                .or(self.model.as_deref())
                .unwrap_or("unknown"),
            finish_reason: own
                .or(word_for(nearest))
                .or(word_for(FinishReason::Stop))
                .unwrap_or_default(),
        }
    }
}

/// A reply, with what every format requires filled in.
struct Outgoing<'a> {
    reply: &'a Reply,
    id: &'a str,
    model: &'a str,
    finish_reason: &'a str,
}

impl Outgoing<'_> {
    fn is_refusal(&self) -> bool {
        self.reply.finish_reason == FinishReason::Refusal
    }

    /// Input, output and their total.
    fn tokens(&self) -> Option<(u64, u64, u64)> {
        let usage = self.reply.usage;
        Some((
            usage.input.unwrap_or(0),
            usage.output.unwrap_or(0),
            sum([usage.input, usage.output])?,
        ))
    }
}

fn join(members: &[(&str, String)]) -> Json {
    let members = members
        .iter()
        .filter(|(_, json)| json != "null")
        .map(|(key, json)| format!("\"{key}\":{json}"));
    RawValue::from_string(format!("{{{}}}", members.collect::<Vec<_>>().join(",")))
        .unwrap_or_default()
}

fn event(name: Option<&str>, data: impl fmt::Display) -> String {
    // In JSON a line break can only be white space, and here it would end the event's data.
    let data = data.to_string().replace(['\n', '\r'], " ");
    name.map(|name| format!("event: {name}\n"))
        .unwrap_or_default()
        + &format!("data: {data}\n\n")
}

fn call_id(call: &ToolCall, index: usize) -> String {
    call.id.clone().unwrap_or_else(|| format!("call_{index}"))
}

/// A call's arguments, for the formats that can only hold an object.
fn arguments_object(call: &ToolCall) -> Json {
    let json = serde_json::from_str::<Json>(&call.arguments).ok();
    json.filter(|json| json.get().starts_with('{'))
        .unwrap_or_else(|| object! {})
}

const NOTHING: [u8; 0] = [];
