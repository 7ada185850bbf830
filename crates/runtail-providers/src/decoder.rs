//! Decoding a reply from its bytes, however they are framed and split.

use std::fmt;
use std::num::NonZeroUsize;

use runtail_mapping::{FinishReason, Message, Part, Reply, Role};
use sse_core::{SseDecoder, SseEvent};

use crate::draft::{Draft, MAX_BYTES, is_blank};
use crate::{DecodeError, Detail, Endpoint, Failure, Format, ProviderError};

const MAX_ERROR_BYTES: usize = 64 << 10;
const MAX_EVENT: NonZeroUsize = NonZeroUsize::new(MAX_BYTES).unwrap();

/// All that could be read of a reply.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Decoded {
    /// The reply, or after a failure as much of it as came.
    pub reply: Reply,
    /// Why it is not whole, if it is not.
    pub failure: Option<Failure>,
}

impl Decoded {
    /// The reply, only if it is whole.
    pub fn into_result(self) -> Result<Reply, Failure> {
        self.failure.map_or(Ok(self.reply), Err)
    }
}

impl Endpoint {
    /// Decodes a reply's whole body, which may be an event stream.
    pub fn decode_reply(&self, status: u16, body: &[u8], detail: Detail) -> Decoded {
        let mut decoder = self.reply_decoder(status, detail);
        decoder.push(body);
        decoder.finish()
    }

    /// Starts on a reply with this HTTP status. Whether it is streamed is seen from its bytes.
    pub fn reply_decoder(&self, status: u16, detail: Detail) -> ReplyDecoder {
        let framing = match status {
            200..300 => Framing::Unknown,
            _ => Framing::Error(Vec::new()),
        };
        ReplyDecoder {
            framing,
            reading: Reading {
                format: self.format,
                draft: Draft::new(status, detail),
                read_any: false,
            },
        }
    }
}

/// Watches a reply's body go by: [`push`](Self::push) each chunk, then [`finish`](Self::finish).
///
/// Of a stream it holds one event at a time, and the parts of the reply.
pub struct ReplyDecoder {
    framing: Framing,
    reading: Reading,
}

enum Framing {
    /// No byte has come yet but white space.
    Unknown,
    Whole(Vec<u8>),
    Events(Box<SseDecoder>),
    Array(ArrayItems),
    Error(Vec<u8>),
    /// Unreadable, so the rest is let by.
    Abandoned,
}

struct Reading {
    format: Format,
    draft: Draft,
    read_any: bool,
}

impl ReplyDecoder {
    /// Takes the next bytes of the body, after any content encoding has been undone.
    pub fn push(&mut self, mut bytes: &[u8]) {
        if let Framing::Unknown = self.framing {
            let is_lead =
                |byte: &u8| byte.is_ascii_whitespace() || "\u{feff}".as_bytes().contains(byte);
            bytes = &bytes[bytes.iter().take_while(|byte| is_lead(byte)).count()..];
            self.framing = match bytes.first() {
                None => return,
                Some(b'{') => Framing::Whole(Vec::new()),
                Some(b'[') => Framing::Array(ArrayItems::default()),
                // An event stream begins with a comment or one of its four fields.
                Some(b':' | b'd' | b'e' | b'i' | b'r') => {
                    Framing::Events(Box::new(SseDecoder::with_limit(MAX_EVENT)))
                }
                Some(_) => return self.abandon(DecodeError::NotJson),
            };
        }
        let reading = &mut self.reading;
        let fits = match &mut self.framing {
            Framing::Whole(body) => {
                let fits = body.len() + bytes.len() <= MAX_BYTES;
                body.extend_from_slice(if fits { bytes } else { &[] });
                fits
            }
            Framing::Array(items) => items.push(bytes, |item| reading.read_bytes(item, false)),
            Framing::Error(body) => {
                body.extend_from_slice(&bytes[..bytes.len().min(MAX_ERROR_BYTES - body.len())]);
                true
            }
            Framing::Events(events) => {
                while let Some(event) = events.next(&mut bytes) {
                    match event {
                        Ok(SseEvent::Message(event)) => reading.read(&event.data, false),
                        Ok(SseEvent::Retry(_)) => {}
                        Err(_) => reading.draft.fault = Some(DecodeError::TooLarge),
                    }
                }
                true
            }
            Framing::Unknown | Framing::Abandoned => true,
        };
        if !fits {
            self.abandon(DecodeError::TooLarge);
        }
    }

    /// Stops reading a body whose encoding cannot be undone. An error's status still speaks.
    pub(crate) fn give_up(&mut self, fault: DecodeError) {
        if let Framing::Error(_) = self.framing {
            let draft = &mut self.reading.draft;
            draft.error = Some(ProviderError::read(draft.status, ""));
        }
        self.abandon(fault);
    }

    fn abandon(&mut self, fault: DecodeError) {
        self.reading.draft.fault = Some(fault);
        self.framing = Framing::Abandoned;
    }

    /// Whether a stream has carried any text, reasoning or tool call. The time to first token is
    /// when this turns true.
    pub fn has_output(&self) -> bool {
        self.reading.draft.has_output
    }

    /// Whether a stream's last event has come. Clients often stop reading there.
    pub fn has_ended(&self) -> bool {
        self.reading.draft.ended
    }

    /// The result, whether the body ended, broke or was dropped.
    pub fn finish(mut self) -> Decoded {
        match &self.framing {
            Framing::Whole(body) => self.reading.read_bytes(body, true),
            Framing::Error(body) => {
                let text = String::from_utf8_lossy(body);
                self.reading.draft.error =
                    Some(ProviderError::read(self.reading.draft.status, &text));
            }
            Framing::Events(_) => {
                // Some servers leave out the blank line after the last event.
                let fault = self.reading.draft.fault;
                self.push(b"\n\n");
                self.reading.draft.fault = fault;
            }
            _ => {}
        }
        self.reading.finish()
    }
}

impl Reading {
    fn read_bytes(&mut self, json: &[u8], is_whole: bool) {
        match simdutf8::compat::from_utf8(json) {
            Ok(json) => self.read(json, is_whole),
            Err(error) if error.error_len().is_none() => {}
            Err(_) => self.read(&String::from_utf8_lossy(json), is_whole),
        }
    }

    fn read(&mut self, json: &str, is_whole: bool) {
        let (reader, draft) = (self.format.reader(), &mut self.draft);
        match json.trim() {
            "" => return,
            "[DONE]" => return draft.ended = true,
            _ => {}
        }
        let read = if is_whole { reader.reply } else { reader.event };
        match read(json, draft) {
            Ok(())
                if is_whole
                    && !draft.has_output
                    && draft.finish_reason.is_none()
                    && draft.usage.is_unknown() =>
            {
                draft.fault = Some(DecodeError::WrongShape);
            }
            Ok(()) => (self.read_any, draft.ended) = (true, draft.ended || is_whole),
            Err(error) if error.is_eof() && is_whole => {}
            Err(error) => draft.fault = Some(error.into()),
        }
    }

    fn finish(self) -> Decoded {
        let (reader, mut draft) = (self.format.reader(), self.draft);
        let is_whole = draft.finish_reason.is_some() || (draft.ended && self.read_any);
        let failure = match (draft.error.take(), draft.fault) {
            (Some(error), _) => Some(Failure::Provider(error)),
            (_, Some(fault)) => Some(Failure::Undecodable(fault)),
            _ => (!is_whole).then_some(Failure::Incomplete),
        };
        draft.parts.retain(|part| !is_blank(part));
        for part in &mut draft.parts {
            // A stream has no fragment of arguments for a tool that takes none.
            if let Part::ToolCall(call) = part
                && call.arguments.is_empty()
                && self.format == Format::Anthropic
                && draft.finish_reason.as_deref() == Some("tool_use")
            {
                call.arguments.push_str("{}");
            }
        }
        let mut reply = Reply::new(Message::new(Role::Assistant, draft.parts));
        let stated = draft
            .finish_reason
            .as_deref()
            .map(|raw| reader.finish_reason(raw));
        reply.finish_reason = match (stated, &failure) {
            (_, Some(Failure::Provider(_))) => FinishReason::Error,
            (None, Some(_)) => FinishReason::Other,
            (None | Some(FinishReason::Stop), _) if draft.refused => FinishReason::Refusal,
            (None | Some(FinishReason::Stop), _) => reply.finish_reason,
            (Some(stated), _) => stated,
        };
        reply.raw_finish_reason = draft.finish_reason;
        (reply.model, reply.id) = (draft.model, draft.id);
        (reply.usage, reply.cost_usd) = (draft.usage, draft.cost_usd);
        Decoded { reply, failure }
    }
}

impl fmt::Debug for ReplyDecoder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReplyDecoder")
            .field("format", &self.reading.format)
            .finish_non_exhaustive()
    }
}

/// Cuts a JSON array of objects into its items as they arrive.
#[derive(Default)]
struct ArrayItems {
    item: Vec<u8>,
    depth: usize,
    in_string: bool,
    escaped: bool,
}

impl ArrayItems {
    /// Returns whether every item was within the limit.
    fn push(&mut self, bytes: &[u8], mut each: impl FnMut(&[u8])) -> bool {
        for &byte in bytes {
            if self.depth == 0 && byte != b'{' {
                continue;
            }
            if self.item.len() == MAX_BYTES {
                return false;
            }
            self.item.push(byte);
            match byte {
                _ if self.escaped => self.escaped = false,
                b'\\' => self.escaped = true,
                b'"' => self.in_string = !self.in_string,
                _ if self.in_string => {}
                b'{' => self.depth += 1,
                b'}' => self.depth -= 1,
                _ => {}
            }
            if self.depth == 0 {
                each(&self.item);
                self.item.clear();
            }
        }
        true
    }
}
