//! What a call asks of the model.

use runtail_mapping::{Message, Part, Role, ToolDefinition};
use xxhash_rust::xxh3::xxh3_64;

use crate::json::Raw;
use crate::outline::Outline;
use crate::{DecodeError, Detail, Endpoint};

/// A decoded request.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Request {
    /// The model asked for, in the body or else in the URL.
    pub model: Option<String>,
    /// Whether the reply is to be streamed.
    pub stream: bool,
    /// The most tokens that the reply may have.
    pub max_tokens: Option<u64>,
    /// The sampling temperature.
    pub temperature: Option<f64>,
    /// The nucleus sampling threshold.
    pub top_p: Option<f64>,
    /// How many messages the body lists, and one more for separate system instructions.
    pub message_count: usize,
    /// The size of those as JSON, in bytes.
    pub context_bytes: usize,
    /// A hash of the tool result that the context ends with, if it ends with one.
    pub last_tool_result: Option<u64>,
    /// The tools on offer. With [`Detail::Facts`] they have only names.
    pub tools: Vec<ToolDefinition>,
    /// The context, system instructions first. Empty with [`Detail::Facts`].
    pub messages: Vec<Message>,
}

impl Endpoint {
    /// Decodes a request's body.
    pub fn decode_request(&self, body: &[u8], detail: Detail) -> Result<Request, DecodeError> {
        let body = simdutf8::basic::from_utf8(body).map_err(|_| DecodeError::NotJson)?;
        let (body, reader) = (body.trim_start_matches('\u{feff}'), self.format.reader());
        let outline = Outline::new(body, reader.messages_key);
        let last_result = outline
            .as_ref()
            .and_then(|outline| (reader.result_in)(outline.last_item)?.json());
        let outline = outline.filter(|_| detail == Detail::Facts);
        let mut request = (reader.request)(
            outline.as_ref().map_or(body, |outline| &outline.rest),
            detail,
        )?;
        if let Some(outline) = outline {
            request.message_count += outline.items;
            request.context_bytes += outline.item_bytes;
        }
        request.last_tool_result = last_result.map(|result| xxh3_64(result.as_bytes()));
        request.model = request.model.or_else(|| self.model.clone());
        request.stream |= self.streams;
        let is_call = request.model.is_some() || request.message_count > 0;
        is_call.then_some(request).ok_or(DecodeError::WrongShape)
    }
}

impl Request {
    /// Counts one message of the body, and says whether to decode it too.
    pub(crate) fn count(&mut self, message: Raw, detail: Detail) -> bool {
        let exists = message.len() > "[]".len();
        if exists {
            self.message_count += 1;
            self.context_bytes += message.len();
        }
        exists && detail == Detail::Content
    }

    pub(crate) fn offer(&mut self, name: Raw, description: Raw, parameters: Raw, detail: Detail) {
        let Some(name) = name.string() else { return };
        let mut tool = ToolDefinition::new(name);
        if detail == Detail::Content {
            tool.description = description.text().map(Into::into);
            tool.parameters = parameters.json().map(Into::into);
        }
        self.tools.push(tool);
    }

    /// Adds a turn. Tool results, which some formats put in the user's turn, get a message each.
    pub(crate) fn say(&mut self, role: Role, parts: Vec<Part>) {
        let mut rest = Vec::new();
        let mut had_results = false;
        for part in parts {
            if matches!(part, Part::ToolResult { .. }) {
                if !rest.is_empty() {
                    self.messages
                        .push(Message::new(role, std::mem::take(&mut rest)));
                }
                self.messages.push(Message::new(Role::Tool, vec![part]));
                had_results = true;
            } else {
                rest.push(part);
            }
        }
        if !rest.is_empty() || !had_results {
            self.messages.push(Message::new(role, rest));
        }
    }
}
