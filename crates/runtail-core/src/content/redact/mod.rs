//! Replacing secrets and personal data with keyed placeholders.
//!
//! Text is first freed of its escapes ([`plain`]), so that a value looks the same at any depth of
//! JSON. The finders work on that, and [`layout`] fits what they find back into the original.

mod address;
mod keyed;
mod layout;
mod numbers;
mod plain;
mod secrets;

use std::borrow::Cow;
use std::fmt::{self, Write};
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use regex::Regex;

use self::layout::Layout;
use self::plain::Plain;

/// Hex digits of the keyed hash in a placeholder.
const HASH_DIGITS: usize = 12;
/// A replacement can expose a value that was glued to it, so changed text is searched again.
const MAX_PASSES: usize = 4;

/// Finds further byte ranges to redact in a text, whose escapes have been decoded.
pub type CustomFinder = Arc<dyn Fn(&str) -> Vec<Range<usize>> + Send + Sync>;

/// A user's pattern is not a valid regular expression.
#[derive(Clone, Debug, thiserror::Error)]
#[error("redaction pattern {number} is not a valid regular expression: {cause}")]
pub struct RedactorError {
    /// Counted from 1. The pattern itself may spell out a secret, so it is not shown.
    number: usize,
    cause: String,
}

/// Replaces credentials, e-mail addresses, and phone, card and IBAN numbers with placeholders such
/// as `[email:3fa9c1d2e4b5]`. It cannot find names, street addresses or secrets of no known form.
pub struct Redactor {
    key: [u8; 32],
    patterns: Vec<Regex>,
    custom: Option<CustomFinder>,
}

/// What a value is. Where two finders report the same text, the earlier kind names it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Email,
    Card,
    Iban,
    Phone,
    Secret,
    Custom,
}

const KIND_NAMES: [&str; 6] = ["email", "card", "iban", "phone", "secret", "redacted"];

/// A range of the plain text to replace.
struct Hit {
    range: Range<usize>,
    kind: Kind,
    /// It may cover JSON's own quotes and punctuation, which have to stay.
    loose: bool,
}

impl Hit {
    fn new(range: Range<usize>, kind: Kind) -> Self {
        Self {
            range,
            kind,
            loose: false,
        }
    }

    fn loose(range: Range<usize>, kind: Kind) -> Self {
        Self {
            range,
            kind,
            loose: true,
        }
    }
}

impl Redactor {
    /// The built-in rules, the user's regular expressions, and a closure.
    ///
    /// If the closure panics or gives a range outside its text, all of that text is redacted.
    pub fn new(
        key: [u8; 32],
        patterns: &[String],
        custom: Option<CustomFinder>,
    ) -> Result<Self, RedactorError> {
        let compile = |(index, pattern): (usize, &String)| {
            Regex::new(pattern).map_err(|error| {
                let report = error.to_string();
                let cause = report
                    .lines()
                    .last()
                    .unwrap_or_default()
                    .trim_start_matches("error: ");
                RedactorError {
                    number: index + 1,
                    cause: cause.into(),
                }
            })
        };
        let patterns = patterns
            .iter()
            .enumerate()
            .map(compile)
            .collect::<Result<_, _>>()?;
        Ok(Self {
            key,
            patterns,
            custom,
        })
    }

    /// Builds the built-in rules, so that the first [`redact`](Self::redact) need not.
    pub fn warm() {
        secrets::warm();
    }

    /// A key that is the same wherever `secret` is.
    pub fn key_from(secret: &str) -> [u8; 32] {
        blake3::derive_key(
            "runtail redaction placeholders, version 1",
            secret.as_bytes(),
        )
    }

    /// The text with what was found replaced. JSON stays valid, and so does JSON inside its strings.
    pub fn redact<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let mut text = Cow::Borrowed(text);
        for _ in 0..MAX_PASSES {
            match self.pass(&text) {
                Some(redacted) => text = Cow::Owned(redacted),
                None => break,
            }
        }
        text
    }

    /// Where the placeholders in a text are.
    pub fn placeholders(text: &str) -> impl Iterator<Item = Range<usize>> {
        let bytes = text.as_bytes();
        memchr::memchr_iter(b'[', bytes)
            .filter_map(move |start| Some(start..start + placeholder_len(&bytes[start..])?))
    }

    fn pass(&self, text: &str) -> Option<String> {
        let plain = Plain::new(text);
        let mut hits = Vec::new();
        self.find_custom(&plain, &mut hits);
        address::find(plain.text(), &mut hits);
        numbers::find(plain.bytes(), &mut hits);
        secrets::find(&plain, &mut hits);
        if hits.is_empty() {
            return None;
        }
        let mut out = String::with_capacity(text.len() + 32);
        let mut copied = 0;
        for piece in Layout::new(&plain).pieces(hits) {
            let hash = blake3::keyed_hash(&self.key, &plain.bytes()[piece.range.clone()]).to_hex();
            let (kind, quote) = (KIND_NAMES[piece.kind as usize], piece.quote);
            out.push_str(&text[copied..plain.to_original(piece.range.start)]);
            // Writing to a `String` cannot fail.
            let _ = write!(out, "{quote}[{kind}:{}]{quote}", &hash[..HASH_DIGITS]);
            copied = plain.to_original(piece.range.end);
        }
        (copied > 0).then(|| out + &text[copied..])
    }

    fn find_custom(&self, plain: &Plain, hits: &mut Vec<Hit>) {
        let text = plain.text();
        for pattern in &self.patterns {
            let first = hits.len();
            hits.extend(matches(pattern, text).map(|range| Hit::loose(range, Kind::Custom)));
            // In `CORP\nancy` the backslash was no escape, so patterns also see the text as it is.
            if pattern.as_str().contains(r"\\") && plain.has_escapes() {
                let decoded = first..hits.len();
                for found in matches(pattern, plain.original()) {
                    let range = plain.covering(found);
                    let seen = &hits[decoded.clone()];
                    let next = seen.partition_point(|hit| hit.range.end <= range.start);
                    if seen
                        .get(next)
                        .is_none_or(|hit| hit.range.start >= range.end)
                    {
                        hits.push(Hit::loose(range, Kind::Custom));
                    }
                }
            }
        }
        let Some(custom) = &self.custom else { return };
        let in_text = |range: &Range<usize>| range.start <= range.end && range.end <= text.len();
        match catch_unwind(AssertUnwindSafe(|| custom(text))) {
            Ok(ranges) if ranges.iter().all(in_text) => {
                hits.extend(ranges.into_iter().map(|range| {
                    let range =
                        text.floor_char_boundary(range.start)..text.ceil_char_boundary(range.end);
                    Hit::loose(range, Kind::Custom)
                }))
            }
            _ => hits.push(Hit::loose(0..text.len(), Kind::Custom)),
        }
    }
}

impl fmt::Debug for Redactor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Redactor")
            .field("patterns", &self.patterns.len())
            .field("custom", &self.custom.is_some())
            .finish_non_exhaustive()
    }
}

/// A pattern's matches, but for those that begin in a placeholder, whose digits are not the user's.
fn matches(pattern: &Regex, text: &str) -> impl Iterator<Item = Range<usize>> {
    let mut placeholders = Redactor::placeholders(text).peekable();
    let mut from = 0;
    std::iter::from_fn(move || {
        while from < text.len() {
            let found = pattern.find_at(text, from)?.range();
            while placeholders
                .next_if(|placeholder| placeholder.end <= found.start)
                .is_some()
            {}
            match placeholders.peek() {
                Some(placeholder) if placeholder.start < found.start => from = placeholder.end,
                _ if found.is_empty() => from = text.ceil_char_boundary(found.end + 1),
                _ => {
                    from = found.end;
                    return Some(found);
                }
            }
        }
        None
    })
}

/// The length of the placeholder that `text` starts with.
fn placeholder_len(text: &[u8]) -> Option<usize> {
    let inside = text.strip_prefix(b"[")?;
    let rest = KIND_NAMES
        .iter()
        .find_map(|name| inside.strip_prefix(name.as_bytes()))?;
    let (hash, rest) = rest.strip_prefix(b":")?.split_at_checked(HASH_DIGITS)?;
    let rest = rest.strip_prefix(b"]")?;
    hash.iter()
        .all(u8::is_ascii_hexdigit)
        .then_some(text.len() - rest.len())
}

/// The byte at `index`, or zero outside the text. `index` may have wrapped below zero.
#[inline]
fn byte(text: &[u8], index: usize) -> u8 {
    text.get(index).copied().unwrap_or(0)
}

/// The byte `distance` before `index`, or zero.
#[inline]
fn byte_before(text: &[u8], index: usize, distance: usize) -> u8 {
    byte(text, index.wrapping_sub(distance))
}

/// Where the run of bytes that begins at `start` ends.
#[inline]
fn run_end(text: &[u8], start: usize, member: impl Fn(u8) -> bool) -> usize {
    start
        + text
            .iter()
            .skip(start)
            .take_while(|&&byte| member(byte))
            .count()
}

/// Where the run of bytes that ends at `end` begins, looking back at most `limit` bytes.
#[inline]
fn run_start(text: &[u8], end: usize, limit: usize, member: impl Fn(u8) -> bool) -> usize {
    end - text[..end]
        .iter()
        .rev()
        .take(limit)
        .take_while(|&&byte| member(byte))
        .count()
}
