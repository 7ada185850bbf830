//! Following a span's reference.

use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use foldhash::HashMap;
use parking_lot::Mutex;
use runtail_core::content::reattach;
use runtail_core::keys;
use runtail_core::otlp::SpanView;
use runtail_core::otlp::field::{event, key_value, span, value};
use runtail_core::otlp::wire::{self, Fields, Payload};
use runtail_mapping::{Content, Mapping, Message, Part, SpanRole};

use super::expiry::is_expired;
use super::files::Files;
use super::format::{Manifest, Name, Piece, Value};

/// Values are read once, until they come to this many bytes.
const CACHE_BYTES: usize = 64 << 20;
/// References can multiply, so one span's content is held to this size and depth.
const MAX_SPAN_BYTES: usize = 512 << 20;
const MAX_DEPTH: u32 = 200;
/// What each piece counts towards that size, beside its text.
const PIECE_BYTES: usize = 64;

/// Reads a store. It changes nothing there, and needs no key.
pub struct StoreReader {
    dir: PathBuf,
    files: Files,
    retention: Option<Duration>,
    cache: Mutex<(HashMap<Name, Arc<Value>>, usize)>,
}

/// A span with its reference followed.
pub struct Resolved {
    /// The encoded span, with the attributes, events and error text that were taken off it.
    pub span: Vec<u8>,
    /// All of its content.
    pub content: Content,
}

/// Why a span's reference could not be followed.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum Unresolved {
    #[error("there is no content store in {}", .0.display())]
    NoStore(PathBuf),
    #[error("the content is not in the store {}: it has expired, or was written to another store", .0.display())]
    Missing(PathBuf),
    #[error("the content has expired: the store keeps it for {}", humantime::format_duration(*.0))]
    Expired(Duration),
    #[error("the content cannot be read: {} is damaged", .0.display())]
    Damaged(PathBuf),
    #[error("the content cannot be read: {}: {}", .0.display(), .1)]
    Unreadable(PathBuf, io::Error),
    #[error("the content cannot be read: it comes to more than 512 MiB")]
    TooLarge,
    #[error("the span's reference to its content is damaged, or from a later runtail")]
    BadReference,
}

impl StoreReader {
    /// The store in `dir`. Values unused for `retention` count as gone, even if nothing has deleted them.
    pub fn new(dir: &Path, retention: Option<Duration>) -> Self {
        Self {
            dir: dir.into(),
            files: Files::in_dir(dir),
            retention,
            cache: Mutex::default(),
        }
    }

    /// Follows the reference of a span in `role`.
    pub fn resolve(
        &self,
        mapping: &Mapping,
        view: &SpanView<'_>,
        role: SpanRole,
    ) -> Result<Resolved, Unresolved> {
        let reference = view.get(keys::CONTENT_REF).and_then(|found| found.as_str());
        let name = reference
            .and_then(Name::parse)
            .ok_or(Unresolved::BadReference)?;
        let mut walk = Walk {
            store: self,
            name,
            room: MAX_SPAN_BYTES,
        };
        let found = self.get(name)?;
        let Value::Span(manifest) = &*found else {
            return Err(walk.damaged());
        };
        let span = reattach(view.bytes, &walk.fields(manifest)?);
        let whole = SpanView::parse(&span).map_err(|_| walk.damaged())?;
        let mut content = mapping.read_content(&whole, role);
        for (pieces, messages) in [
            (&manifest.input, &mut content.input),
            (&manifest.output, &mut content.output),
        ] {
            if !pieces.is_empty() {
                messages.clear();
                walk.messages(pieces, 0, messages)?;
            }
        }
        if let Some(name) = manifest.tools {
            let Value::Tools(tools) = &*self.get(name)? else {
                return Err(walk.damaged());
            };
            content.tools.clone_from(tools);
        }
        Ok(Resolved { span, content })
    }

    fn get(&self, name: Name) -> Result<Arc<Value>, Unresolved> {
        if let Some(known) = self.cache.lock().0.get(&name) {
            return Ok(Arc::clone(known));
        }
        let path = self.files.path(name);
        let unreadable = |error: io::Error| match error.kind() {
            io::ErrorKind::NotFound if self.files.root().is_dir() => {
                Unresolved::Missing(self.dir.clone())
            }
            io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => {
                Unresolved::NoStore(self.dir.clone())
            }
            _ => Unresolved::Unreadable(path.clone(), error),
        };
        let mut file = File::open(&path).map_err(unreadable)?;
        let metadata = file.metadata().map_err(unreadable)?;
        if let Some(retention) = self.retention.filter(|&it| is_expired(&metadata, it)) {
            return Err(Unresolved::Expired(retention));
        }
        if metadata.len() > MAX_SPAN_BYTES as u64 {
            return Err(Unresolved::TooLarge);
        }
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes).map_err(unreadable)?;
        let value = Arc::new(name.unseal(&bytes).ok_or(Unresolved::Damaged(path))?);

        let (values, size) = &mut *self.cache.lock();
        if *size > CACHE_BYTES {
            (*values, *size) = Default::default();
        }
        *size += bytes.len();
        values.insert(name, Arc::clone(&value));
        Ok(value)
    }
}

impl fmt::Debug for StoreReader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("StoreReader").field(&self.dir).finish()
    }
}

/// The way through all that one span refers to.
struct Walk<'a> {
    store: &'a StoreReader,
    name: Name,
    room: usize,
}

impl Walk<'_> {
    fn damaged(&self) -> Unresolved {
        Unresolved::Damaged(self.store.files.path(self.name))
    }

    fn spend(&mut self, bytes: usize, depth: u32) -> Result<(), Unresolved> {
        self.room = self
            .room
            .checked_sub(bytes + PIECE_BYTES)
            .ok_or(Unresolved::TooLarge)?;
        (depth <= MAX_DEPTH)
            .then_some(())
            .ok_or_else(|| self.damaged())
    }

    fn fields(&mut self, manifest: &Manifest) -> Result<Vec<u8>, Unresolved> {
        let mut timeless = Vec::new();
        self.bytes(&manifest.fields, 0, &mut timeless)?;
        let (mut time, mut gaps) = (0u64, manifest.event_times.iter());
        let (mut fields, mut out) = (Fields::new(&timeless), Vec::with_capacity(timeless.len()));
        while let Some((number, payload, raw)) = fields.next_raw() {
            match payload {
                Payload::Bytes(body) if number == span::EVENTS => {
                    wire::put_message(&mut out, number, |out| {
                        time = time.wrapping_add_signed(gaps.next().copied().unwrap_or(0));
                        wire::put_fixed64(out, event::TIME, time);
                        out.extend_from_slice(body);
                    })
                }
                _ => out.extend_from_slice(raw),
            }
        }
        Ok(out)
    }

    fn bytes(&mut self, pieces: &[Piece], depth: u32, out: &mut Vec<u8>) -> Result<(), Unresolved> {
        for piece in pieces {
            self.spend(0, depth)?;
            match piece {
                Piece::Ref(name) => match &*self.store.get(*name)? {
                    Value::Text(text) => self.append(text.as_bytes(), out),
                    Value::Group(pieces) => self.bytes(pieces, depth + 1, out),
                    _ => Err(self.damaged()),
                },
                Piece::Text(text) => self.append(text.as_bytes(), out),
                Piece::Raw(raw) => {
                    self.append(&STANDARD.decode(raw).map_err(|_| self.damaged())?, out)
                }
                Piece::Field(number, body) => {
                    wire::put_message(out, *number, |out| self.bytes(body, depth + 1, out))
                }
                Piece::Attribute(number, key, text) => wire::put_message(out, *number, |out| {
                    wire::put_message(out, key_value::KEY, |out| self.append(key.as_bytes(), out))?;
                    wire::put_message(out, key_value::VALUE, |out| {
                        wire::put_message(out, value::STRING, |out| {
                            self.bytes(text, depth + 1, out)
                        })
                    })
                }),
            }?;
        }
        Ok(())
    }

    fn append(&mut self, bytes: &[u8], out: &mut Vec<u8>) -> Result<(), Unresolved> {
        self.spend(bytes.len(), 0)?;
        out.extend_from_slice(bytes);
        Ok(())
    }

    fn messages(
        &mut self,
        pieces: &[Piece],
        depth: u32,
        out: &mut Vec<Message>,
    ) -> Result<(), Unresolved> {
        for piece in pieces {
            self.spend(0, depth)?;
            let Piece::Ref(name) = piece else {
                return Err(self.damaged());
            };
            match &*self.store.get(*name)? {
                Value::Group(pieces) => self.messages(pieces, depth + 1, out)?,
                Value::Message { message, results } => {
                    out.push(self.with_results(message, results)?)
                }
                _ => return Err(self.damaged()),
            }
        }
        Ok(())
    }

    fn with_results(
        &mut self,
        message: &Message,
        results: &[Piece],
    ) -> Result<Message, Unresolved> {
        self.spend(message.text_len(), 0)?;
        if results.is_empty() {
            return Ok(message.clone());
        }
        let (mut parts, mut results) = (message.parts().to_vec(), results.chunks(1));
        for part in &mut parts {
            if let Part::ToolResult { result, .. } = part {
                let mut text = Vec::new();
                self.bytes(results.next().unwrap_or_default(), 0, &mut text)?;
                *result = String::from_utf8(text).map_err(|_| self.damaged())?;
            }
        }
        Ok(message.with_parts(parts))
    }
}
