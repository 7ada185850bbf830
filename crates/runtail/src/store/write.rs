//! Moving the content of exported spans into the store.

use std::fmt;
use std::io;
use std::time::{Duration, Instant};

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use foldhash::{HashMap, HashSet};
use opentelemetry::TraceId;
use runtail_core::content::{Detached, detach};
use runtail_core::keys;
use runtail_core::otlp::field::{event, key_value, span, status, value};
use runtail_core::otlp::wire::{self, Fields, Payload};
use runtail_core::otlp::{EventView, SpanWriter, attribute};
use runtail_core::parcel::{ContentOut, Outbound, Placed, fold_list};
use runtail_core::settings::{
    ContentLevel, ContentSettings, InvalidSetting, StoreFallback, StoreSettings,
};
use runtail_mapping::{Content, EventSource, Message, Part, SpanRole, ToolDefinition};

use super::cut::{Stretch, cut};
use super::expiry::{self, Sweeper};
use super::files::Files;
use super::format::{Manifest, Name, Piece, Value};

/// A text shorter than this takes less room than a reference to it.
const SHORT_TEXT: usize = 32;
/// An item of a list that is no message, such as a log probability, gets a file from this size on.
const LARGE_ITEM: usize = 512;
/// Protobuf messages nested deeper than this are stored as bytes.
const MAX_NESTING: u32 = 24;
const MAX_REMEMBERED: usize = 1 << 15;

/// Writes content to a store, and leaves references in the spans.
pub struct StoreWriter {
    settings: StoreSettings,
    files: Files,
    key: [u8; 32],
    /// Whether tools' error text is content that spans can still have.
    takes_error_text: bool,
    written: Written,
    failures: Option<(u64, io::Error)>,
    sweeper: Option<Sweeper>,
}

/// What was put in the store a moment ago for the run at hand, and need not be looked at again.
struct Written {
    trace_id: TraceId,
    since: Instant,
    names: HashSet<Name>,
    messages: HashMap<u128, Name>,
    tools: Option<(Vec<ToolDefinition>, Name)>,
}

impl Written {
    fn nothing(trace_id: TraceId) -> Self {
        Self {
            trace_id,
            since: Instant::now(),
            names: HashSet::default(),
            messages: HashMap::default(),
            tools: None,
        }
    }
}

impl StoreWriter {
    /// Opens the store that the settings name, if they name one, and makes it if need be.
    pub fn open(content: &ContentSettings) -> Result<Option<Self>, InvalidSetting> {
        let open = |settings: &StoreSettings| {
            // The application may change its working directory later.
            let files = Files::in_dir(&std::path::absolute(&settings.dir)?);
            Ok(Self {
                settings: settings.clone(),
                key: files.key()?,
                files,
                takes_error_text: content.tools != ContentLevel::Off,
                written: Written::nothing(TraceId::INVALID),
                failures: None,
                sweeper: None,
            })
        };
        let store = content.store.as_ref();
        store
            .map(|settings| {
                open(settings).map_err(|error: io::Error| InvalidSetting {
                    key: "content.store.dir".into(),
                    problem: format!("cannot write to {}: {error}", settings.dir.display()),
                })
            })
            .transpose()
    }

    /// Deletes the values that have expired.
    pub fn sweep(&self) -> io::Result<()> {
        expiry::sweep(&self.files, self.settings.retention, || true)
    }

    /// Has a thread delete values as they expire, for as long as this writer lives.
    pub(crate) fn keep_sweeping(&mut self) -> io::Result<()> {
        self.sweeper = Some(Sweeper::start(self.files.clone(), self.settings.retention)?);
        Ok(())
    }

    /// How many spans' content could not be written since the last call, and the last cause.
    pub fn take_failures(&mut self) -> Option<(u64, io::Error)> {
        self.failures.take()
    }

    fn put(&mut self, value: &Value) -> io::Result<Name> {
        let json = serde_json::to_string(value)?;
        let name = Name::of(&self.key, &json);
        if !self.written.names.contains(&name) {
            self.files.put(name, name.seal(&json).as_bytes())?;
            self.written.names.insert(name);
        }
        Ok(name)
    }

    fn fold(&mut self, pieces: Vec<Piece>) -> io::Result<Vec<Piece>> {
        fold_list(pieces, |group| {
            self.put(&Value::Group(group)).map(Piece::Ref)
        })
    }

    fn text(&mut self, text: &str) -> io::Result<Piece> {
        match text.len() {
            ..SHORT_TEXT => Ok(Piece::Text(text.into())),
            _ => self.put(&Value::Text(text.into())).map(Piece::Ref),
        }
    }

    fn message(&mut self, message: &Message) -> io::Result<Piece> {
        if let Some(&name) = self.written.messages.get(&message.digest()) {
            return Ok(Piece::Ref(name));
        }
        let (mut parts, mut results) = (message.parts().to_vec(), Vec::new());
        for part in &mut parts {
            if let Part::ToolResult { result, .. } = part {
                results.push(self.text(&std::mem::take(result))?);
            }
        }
        let name = self.put(&Value::Message {
            message: message.with_parts(parts),
            results,
        })?;
        self.written.messages.insert(message.digest(), name);
        Ok(Piece::Ref(name))
    }

    fn messages(&mut self, messages: &[Message]) -> io::Result<Vec<Piece>> {
        let pieces = messages.iter().map(|message| self.message(message));
        let pieces = pieces.collect::<io::Result<_>>()?;
        self.fold(pieces)
    }

    fn tools(&mut self, tools: &[ToolDefinition]) -> io::Result<Option<Name>> {
        match &self.written.tools {
            _ if tools.is_empty() => Ok(None),
            Some((known, name)) if known == tools => Ok(Some(*name)),
            _ => {
                let name = self.put(&Value::Tools(tools.to_vec()))?;
                self.written.tools = Some((tools.to_vec(), name));
                Ok(Some(name))
            }
        }
    }

    /// A text that may hold a whole history, with each of its messages in a file of its own.
    fn history(&mut self, text: &str) -> io::Result<Vec<Piece>> {
        let mut pieces = Vec::new();
        for stretch in cut(text) {
            pieces.push(match stretch {
                Stretch::Between("") => continue,
                Stretch::Item(item) if !deserves_a_file(item.as_bytes()) => {
                    Piece::Text(item.into())
                }
                Stretch::Item(text) | Stretch::Between(text) => self.text(text)?,
            });
        }
        self.fold(pieces)
    }

    fn text_as(&mut self, text: &str, texts: Texts) -> io::Result<Vec<Piece>> {
        match texts {
            Texts::Histories => self.history(text),
            Texts::Whole => Ok(vec![self.text(text)?]),
            Texts::InPlace => Ok(vec![Piece::Text(text.into())]),
        }
    }

    /// The pieces of a protobuf message of this shape.
    fn encoded(
        &mut self,
        bytes: &[u8],
        shape: Shape,
        texts: Texts,
        depth: u32,
    ) -> io::Result<Vec<Piece>> {
        let raw = |bytes| Piece::Raw(STANDARD.encode(bytes));
        if shape == Shape::Text
            && let Ok(text) = str::from_utf8(bytes)
        {
            return self.text_as(text, texts);
        }
        if shape == Shape::Text || depth > MAX_NESTING {
            return Ok(vec![raw(bytes)]);
        }
        let (mut fields, mut pieces) = (Fields::new(bytes), Vec::new());
        while let Some((number, payload, whole)) = fields.next_raw() {
            pieces.push(match (payload, shape.of_field(number)) {
                _ if (shape, number) == (Shape::Event, event::TIME) => continue,
                (Payload::Bytes(body), Some(Shape::Pair))
                    if let Some((key, text)) = text_pair(body) =>
                {
                    Piece::Attribute(number, key.into(), self.text_as(text, texts)?)
                }
                // The items of a structured value are its messages.
                (Payload::Bytes(body), Some(inner))
                    if shape == Shape::List && texts == Texts::Histories =>
                {
                    let item = Piece::Field(
                        number,
                        self.encoded(body, inner, Texts::InPlace, depth + 1)?,
                    );
                    match deserves_a_file(body) {
                        true => Piece::Ref(self.put(&Value::Group(vec![item]))?),
                        false => item,
                    }
                }
                (Payload::Bytes(body), Some(inner)) => {
                    Piece::Field(number, self.encoded(body, inner, texts, depth + 1)?)
                }
                _ => raw(whole),
            });
        }
        pieces.extend((!fields.rest().is_empty()).then(|| raw(fields.rest())));
        self.fold(pieces)
    }

    fn manifest(
        &mut self,
        role: SpanRole,
        fields: &[u8],
        beside: Option<&Content>,
    ) -> io::Result<Name> {
        let texts = if role == SpanRole::Tool {
            Texts::Whole
        } else {
            Texts::Histories
        };
        let mut manifest = Manifest {
            fields: self.encoded(fields, Shape::Span, texts, 0)?,
            ..Manifest::default()
        };
        let mut before = 0;
        for body in wire::repeated(fields, span::EVENTS) {
            let time = EventView(body).time();
            manifest.event_times.push(time.wrapping_sub(before) as i64);
            before = time;
        }
        if let Some(content) = beside {
            manifest.input = self.messages(&content.input)?;
            manifest.output = self.messages(&content.output)?;
            manifest.tools = self.tools(&content.tools)?;
        }
        self.put(&Value::Span(manifest))
    }
}

impl ContentOut for StoreWriter {
    fn place(&mut self, outbound: &Outbound<'_>) -> Placed {
        let &Outbound {
            mapping,
            span,
            beside,
            is_in_run,
        } = outbound;
        let Detached {
            role,
            mut bare,
            fields,
        } = detach(mapping, span, self.takes_error_text && is_in_run);
        if fields.is_empty() && beside.is_none() {
            return Placed::Inline;
        }
        let trusted_for = (self.settings.retention / 100).min(Duration::from_mins(1));
        let written = &self.written;
        if written.trace_id != span.trace_id
            || written.since.elapsed() > trusted_for
            || written.names.len() > MAX_REMEMBERED
        {
            self.written = Written::nothing(span.trace_id);
        }
        match self.manifest(role, &fields, beside) {
            Ok(name) => {
                SpanWriter(&mut bare).text(keys::CONTENT_REF, &name.to_string());
                Placed::Elsewhere(bare)
            }
            Err(error) => {
                let earlier = self.failures.take().map_or(0, |(spans, _)| spans);
                self.failures = Some((earlier + 1, error));
                match self.settings.fallback {
                    StoreFallback::Inline => Placed::Inline,
                    StoreFallback::Remove => Placed::Nowhere,
                }
            }
        }
    }
}

impl fmt::Debug for StoreWriter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.settings.fmt(f)
    }
}

/// How the texts within a protobuf message are stored.
#[derive(Clone, Copy, PartialEq)]
enum Texts {
    /// Cut into messages.
    Histories,
    /// Each in one file.
    Whole,
    /// In the file of what holds them.
    InPlace,
}

/// The kinds of protobuf message that content is found in.
#[derive(Clone, Copy, PartialEq)]
enum Shape {
    Span,
    Event,
    Status,
    Pair,
    Value,
    List,
    Map,
    Text,
}

impl Shape {
    fn of_field(self, number: u32) -> Option<Self> {
        Some(match (self, number) {
            (Self::Span, span::ATTRIBUTES)
            | (Self::Event, event::ATTRIBUTES)
            | (Self::Map, value::MEMBERS) => Self::Pair,
            (Self::Span, span::EVENTS) => Self::Event,
            (Self::Span, span::STATUS) => Self::Status,
            (Self::Pair, key_value::VALUE) | (Self::List, value::MEMBERS) => Self::Value,
            (Self::Value, value::LIST) => Self::List,
            (Self::Value, value::MAP) => Self::Map,
            (Self::Event, event::NAME)
            | (Self::Status, status::MESSAGE)
            | (Self::Pair, key_value::KEY)
            | (Self::Value, value::STRING) => Self::Text,
            _ => return None,
        })
    }
}

fn text_pair(pair: &[u8]) -> Option<(&str, &str)> {
    let (key, found) = attribute(pair);
    match Fields::new(found.0).next()? {
        (value::STRING, Payload::Bytes(text)) => {
            Some((str::from_utf8(key).ok()?, str::from_utf8(text).ok()?))
        }
        _ => None,
    }
}

/// Whether an item of a list is large, or looks like a message.
fn deserves_a_file(item: &[u8]) -> bool {
    let has = |word: &[u8]| item.windows(word.len()).any(|found| found == word);
    item.len() >= LARGE_ITEM || has(b"role") || has(b"content")
}
