//! Each message of a run, stored once. A model call refers to its context by runs of numbers, so a
//! history that only grows costs the same few bytes at every step. Where edits have broken a history
//! into many runs, groups of them get numbers too.

use std::convert::Infallible;

use foldhash::HashMap;
use runtail_mapping::{Content, Media, Message, Part, Role, ToolCall, ToolDefinition};
use xxhash_rust::xxh3::xxh3_128;

use super::fold_list;
use super::records::{CONVERSATION, MESSAGE, make_room};
use crate::otlp::wire::{self, Fields, Payload};

/// The messages of a recorded span. They travel beside it, and become attributes only if it is exported.
#[derive(Clone, Copy, Debug, Default)]
pub struct Conversation<'a> {
    /// The tools on offer, from [`pack_tool_definitions`].
    pub tools: Option<&'a Message>,
    /// The context of a model call.
    pub input: &'a [Message],
    /// The model's reply, or what the user said.
    pub output: Option<&'a Message>,
    /// A tool's result, as the message that the next model call is likely to have too.
    pub result: Option<&'a Message>,
}

impl<'a> Conversation<'a> {
    /// All of its messages.
    pub fn messages(&self) -> impl Iterator<Item = &'a Message> + use<'a> {
        self.tools
            .into_iter()
            .chain(self.input)
            .chain(self.output)
            .chain(self.result)
    }
}

/// Tool definitions in the form of a message, so that they too are stored and redacted once.
pub fn pack_tool_definitions(tools: &[ToolDefinition]) -> Message {
    Message::system(serde_json::to_string(tools).unwrap_or_default())
}

/// The messages that a trace's records hold.
#[derive(Debug, Default)]
pub struct MessageTable {
    digests: Vec<u128>,
    /// The first number of each message, by part of its digest.
    numbers: HashMap<u32, u32>,
}

// The fields of a conversation record.
const TOOLS: u32 = 2;
const INPUT: u32 = 3;
const OUTPUT: u32 = 4;
const RESULT: u32 = 5;

impl MessageTable {
    fn find(&self, digest: u128, expected: usize) -> Option<usize> {
        let is_at = |&number: &usize| self.digests.get(number) == Some(&digest);
        Some(expected).filter(is_at).or_else(|| {
            self.numbers
                .get(&(digest as u32))
                .map(|&number| number as usize)
                .filter(is_at)
        })
    }

    /// The messages of a conversation that are not stored yet.
    pub(crate) fn missing<'a>(
        &self,
        conversation: &Conversation<'a>,
    ) -> impl Iterator<Item = &'a Message> {
        let mut expected = 0;
        conversation.messages().filter(move |message| {
            let found = self.find(message.digest(), expected);
            expected = found.map_or(expected, |number| number + 1);
            found.is_none()
        })
    }

    /// Appends the new messages, each as `exportable` gives it, and then the record that refers to them.
    pub(crate) fn put<'a>(
        &mut self,
        out: &mut Vec<u8>,
        conversation: &Conversation<'a>,
        exportable: impl Fn(&'a Message) -> &'a Message,
    ) {
        let (mut expected, mut is_unbroken) = (0, true);
        let mut number_of = |message: &'a Message| {
            let digest = message.digest();
            let next = self.digests.len();
            let number = match self.find(digest, expected) {
                // A message said again at the end gets a second number, which keeps the run unbroken.
                Some(earlier) if is_unbroken && expected == next => {
                    put_message(out, next, |out| {
                        wire::put_varint(out, SAME_AS, earlier as u64)
                    });
                    next
                }
                Some(number) => number,
                None => {
                    let message = exportable(message);
                    make_room(
                        out,
                        message.text_len() + FRAMING * message.parts().len().max(1),
                    );
                    put_message(out, next, |out| encode(out, message));
                    self.numbers.insert(digest as u32, next as u32);
                    next
                }
            };
            if number == next {
                self.digests.push(digest);
            }
            is_unbroken &= number == expected;
            expected = number + 1;
            number as u64
        };
        let tools = conversation.tools.map(&mut number_of);
        let mut runs: Vec<(u64, u64)> = Vec::new();
        for number in conversation.input.iter().map(&mut number_of) {
            match runs.last_mut() {
                Some((first, len)) if *first + *len == number => *len += 1,
                _ => runs.push((number, 1)),
            }
        }
        let output = conversation.output.map(&mut number_of);
        let result = conversation.result.map(number_of);
        let Ok(runs) = fold_list(runs, |group| {
            Ok::<_, Infallible>((self.number_of_group(out, &group), 1))
        });
        make_room(out, FRAMING + 8 * runs.len());
        wire::put_message(out, CONVERSATION, |out| {
            tools.inspect(|&number| wire::put_varint(out, TOOLS, number));
            output.inspect(|&number| wire::put_varint(out, OUTPUT, number));
            result.inspect(|&number| wire::put_varint(out, RESULT, number));
            wire::put_message(out, INPUT, |out| put_runs(out, &runs));
        });
    }

    fn number_of_group(&mut self, out: &mut Vec<u8>, runs: &[(u64, u64)]) -> u64 {
        let mut encoded = Vec::new();
        put_runs(&mut encoded, runs);
        let (digest, next) = (xxh3_128(&encoded), self.digests.len());
        let number = self.find(digest, next).unwrap_or_else(|| {
            put_message(out, next, |out| wire::put_bytes(out, GROUP, &encoded));
            self.numbers.insert(digest as u32, next as u32);
            self.digests.push(digest);
            next
        });
        number as u64
    }

    pub(crate) fn footprint(&self) -> usize {
        size_of::<Self>()
            + self.digests.capacity() * size_of::<u128>()
            + crate::table_footprint::<(u32, u32)>(self.numbers.capacity())
    }
}

// The fields of a message record. Each part is one field, numbered by its kind.
const NUMBER: u32 = 1;
const SAME_AS: u32 = 2;
const ROLE: u32 = 3;
const NAME: u32 = 4;
const TEXT: u32 = 5;
const REASONING: u32 = 6;
const TOOL_CALL: u32 = 7;
const TOOL_RESULT: u32 = 8;
const BLOB: u32 = 9;
const FILE: u32 = 10;
const URI: u32 = 11;
const OTHER: u32 = 12;
/// In place of a message, runs of earlier numbers.
const GROUP: u32 = 13;

/// Ample for what a record or a part takes beside its text.
const FRAMING: usize = 256;

/// Damaged records could claim any number of messages, or groups within groups without end.
const MAX_CONTEXT: usize = 1 << 20;
const MAX_GROUP_DEPTH: u32 = 16;

/// Each run is its first number and its length.
fn put_runs(out: &mut Vec<u8>, runs: &[(u64, u64)]) {
    for &(first, len) in runs {
        wire::put_raw_varint(out, first);
        wire::put_raw_varint(out, len);
    }
}

fn put_message(out: &mut Vec<u8>, number: usize, body: impl FnOnce(&mut Vec<u8>)) {
    make_room(out, FRAMING);
    wire::put_long_message(out, MESSAGE, |out| {
        wire::put_varint(out, NUMBER, number as u64);
        body(out);
    });
}

/// A part is its kind and up to three texts: the body, an optional id or type, and a name.
fn encode(out: &mut Vec<u8>, message: &Message) {
    fn media(kind: u32, media: &Media) -> (u32, [Option<&str>; 3]) {
        (
            kind,
            [
                Some(&media.source),
                media.mime_type.as_deref(),
                Some(&media.modality),
            ],
        )
    }
    wire::put_bytes(out, ROLE, message.role().as_str().as_bytes());
    if let Some(name) = message.name() {
        wire::put_bytes(out, NAME, name.as_bytes());
    }
    for part in message.parts() {
        let (kind, texts) = match part {
            Part::Text { text } => (TEXT, [Some(text.as_str()), None, None]),
            Part::Reasoning { text } => (REASONING, [Some(text.as_str()), None, None]),
            Part::ToolCall(call) => (
                TOOL_CALL,
                [
                    Some(call.arguments.as_str()),
                    call.id.as_deref(),
                    Some(call.name.as_str()),
                ],
            ),
            Part::ToolResult { id, result } => {
                (TOOL_RESULT, [Some(result.as_str()), id.as_deref(), None])
            }
            Part::Blob(blob) => media(BLOB, blob),
            Part::File(file) => media(FILE, file),
            Part::Uri(uri) => media(URI, uri),
            Part::Other { json } => (OTHER, [Some(json.as_str()), None, None]),
        };
        wire::put_header(
            out,
            kind,
            texts
                .iter()
                .flatten()
                .map(|text| wire::delimited_len(text.len()))
                .sum(),
        );
        for (field, text) in (1..).zip(texts) {
            text.inspect(|text| wire::put_bytes(out, field, text.as_bytes()));
        }
    }
}

fn decode_part(kind: u32, encoded: &[u8]) -> Option<Part> {
    let [body, id, name] = [1, 2, 3].map(|field| {
        wire::repeated(encoded, field)
            .next()
            .map(|text| wire::text(text).to_owned())
    });
    let (body, name) = (body.unwrap_or_default(), name.unwrap_or_default());
    Some(match kind {
        TEXT => Part::Text { text: body },
        REASONING => Part::Reasoning { text: body },
        TOOL_CALL => Part::ToolCall(ToolCall {
            id,
            name,
            arguments: body,
        }),
        TOOL_RESULT => Part::ToolResult { id, result: body },
        BLOB => Part::Blob(Media {
            modality: name,
            mime_type: id,
            source: body,
        }),
        FILE => Part::File(Media {
            modality: name,
            mime_type: id,
            source: body,
        }),
        URI => Part::Uri(Media {
            modality: name,
            mime_type: id,
            source: body,
        }),
        OTHER => Part::Other { json: body },
        _ => return None,
    })
}

/// The messages that the records so far have numbered.
#[derive(Default)]
pub(super) struct Messages {
    by_number: HashMap<u64, Message>,
    groups: HashMap<u64, Box<[u8]>>,
    /// The tool definitions last unpacked, which rarely change from step to step.
    tools: Option<(Message, Vec<ToolDefinition>)>,
}

impl Messages {
    pub(super) fn define(&mut self, record: &[u8]) {
        let (mut number, mut role, mut name, mut parts, mut same) =
            (0, Role::User, None, Vec::new(), None);
        for field in Fields::new(record) {
            match field {
                (NUMBER, Payload::Varint(value)) => number = value,
                (SAME_AS, Payload::Varint(earlier)) => same = Some(self.get(earlier)),
                (ROLE, Payload::Bytes(text)) => {
                    role = Role::from_name(wire::text(text)).unwrap_or(role)
                }
                (NAME, Payload::Bytes(text)) => name = Some(wire::text(text)),
                (GROUP, Payload::Bytes(runs)) => {
                    self.groups.insert(number, runs.into());
                    return;
                }
                (kind, Payload::Bytes(part)) => parts.extend(decode_part(kind, part)),
                _ => {}
            }
        }
        let message = same.unwrap_or_else(|| match name {
            Some(name) => Message::named(role, name, parts),
            None => Message::new(role, parts),
        });
        self.groups.remove(&number);
        self.by_number.insert(number, message);
    }

    fn get(&self, number: u64) -> Message {
        self.by_number
            .get(&number)
            .cloned()
            .unwrap_or_else(|| Message::system("[lost from the journal]"))
    }

    fn result_number(record: &[u8]) -> Option<u64> {
        Fields::new(record).find_map(|field| match field {
            (RESULT, Payload::Varint(number)) => Some(number),
            _ => None,
        })
    }

    /// Whether a conversation record stands for a tool's result.
    pub(super) fn is_of_tool(record: &[u8]) -> bool {
        Self::result_number(record).is_some()
    }

    pub(super) fn result(&self, record: &[u8]) -> Option<String> {
        let message = self.get(Self::result_number(record)?);
        Some(match message.parts() {
            [Part::ToolResult { result, .. }] => result.clone(),
            _ => message.text().into_owned(),
        })
    }

    /// The content that a conversation record stands for.
    pub(super) fn content(&mut self, record: &[u8]) -> Content {
        let mut content = Content::default();
        for field in Fields::new(record) {
            match field {
                (OUTPUT, Payload::Varint(number)) => content.output.push(self.get(number)),
                (TOOLS, Payload::Varint(number)) => content.tools = self.tool_definitions(number),
                (INPUT, Payload::Bytes(runs)) => self.expand(runs, 0, &mut content.input),
                _ => {}
            }
        }
        content
    }

    fn expand(&self, mut runs: &[u8], depth: u32, out: &mut Vec<Message>) {
        while let Some((first, rest)) = wire::take_varint(runs)
            && let Some((len, rest)) = wire::take_varint(rest)
        {
            for number in first..first.saturating_add(len) {
                match self.groups.get(&number) {
                    _ if out.len() >= MAX_CONTEXT => return,
                    Some(group) if depth < MAX_GROUP_DEPTH => self.expand(group, depth + 1, out),
                    _ => out.push(self.get(number)),
                }
            }
            runs = rest;
        }
    }

    fn tool_definitions(&mut self, number: u64) -> Vec<ToolDefinition> {
        let packed = self.get(number);
        let known = self.tools.take().filter(|(earlier, _)| *earlier == packed);
        let tools = known.map_or_else(
            || serde_json::from_str(&packed.text()).unwrap_or_default(),
            |(_, tools)| tools,
        );
        self.tools.insert((packed, tools)).1.clone()
    }
}
