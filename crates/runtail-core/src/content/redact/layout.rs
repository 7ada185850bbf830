//! Fitting replacements into a text so that its JSON, at every depth, stays valid.

use std::ops::Range;

use serde::de::IgnoredAny;

use super::plain::Plain;
use super::{Hit, Kind, Redactor, byte, byte_before, run_end, run_start};

/// Strings nested deeper than this are taken for stray backslashes.
const MAX_DEPTH: usize = 8;

/// One replacement.
pub(super) struct Piece {
    pub(super) range: Range<usize>,
    pub(super) kind: Kind,
    /// What goes on both sides of a placeholder that replaces a JSON number or literal.
    pub(super) quote: String,
}

/// Follows quotes from left to right, to tell which strings are open.
pub(super) struct Layout<'a> {
    plain: &'a Plain<'a>,
    read: usize,
    /// Where the content of each open string begins, outermost first.
    open: Vec<usize>,
}

impl<'a> Layout<'a> {
    pub(super) fn new(plain: &'a Plain<'a>) -> Self {
        Self {
            plain,
            read: 0,
            open: Vec::new(),
        }
    }

    /// How many strings enclose `index`, which must not be below an earlier one.
    pub(super) fn depth(&mut self, index: usize) -> u32 {
        let from = self.read.min(index);
        for found in memchr::memchr_iter(b'"', &self.plain.bytes()[from..index]) {
            let level = (self.plain.quote_level(from + found) as usize).min(MAX_DEPTH);
            let len = if level < self.open.len() {
                level
            } else {
                level + 1
            };
            self.open.resize(len, from + found + 1);
        }
        self.read = self.read.max(index);
        self.open.len() as u32
    }

    /// The replacements for `hits`: in order, apart, and clear of earlier placeholders.
    pub(super) fn pieces(mut self, hits: Vec<Hit>) -> Vec<Piece> {
        let mut pieces = Vec::new();
        let mut placeholders = Redactor::placeholders(self.plain.text()).peekable();
        for hit in merged(hits) {
            // The last piece may have grown to a whole number.
            let mut start = hit.range.start.max(end_of(&pieces));
            while start < hit.range.end {
                while placeholders
                    .next_if(|placeholder| placeholder.end <= start)
                    .is_some()
                {}
                let next = placeholders
                    .peek()
                    .cloned()
                    .unwrap_or(usize::MAX..usize::MAX);
                let range = start..next.start.min(hit.range.end);
                if hit.loose {
                    self.place_loose(range, hit.kind, &mut pieces);
                } else if !range.is_empty() {
                    pieces.push(self.place(range, hit.kind));
                }
                start = next.end.max(end_of(&pieces));
            }
        }
        pieces
    }

    /// A built-in finder's hit lies within one string, unless it is a whole number.
    fn place(&mut self, range: Range<usize>, kind: Kind) -> Piece {
        let text = self.plain.bytes();
        let start = range.start - usize::from(byte_before(text, range.start, 1) == b'-');
        let before = run_start(text, start, usize::MAX, is_space);
        let follows_key =
            || byte_before(text, run_start(text, before - 1, usize::MAX, is_space), 1) == b'"';
        let is_bare = matches!(text[start], b'-' | b'0'..=b'9')
            && serde_json::from_slice::<IgnoredAny>(&text[start..range.end]).is_ok()
            && b",]}".contains(&byte(text, run_end(text, range.end, is_space)))
            && match byte_before(text, before, 1) {
                b'[' | b',' => true,
                b':' => follows_key(),
                _ => false,
            };
        if is_bare {
            self.quoted(start..range.end, kind)
        } else {
            unquoted(range, kind)
        }
    }

    /// Replaces what lies between quotes, and outside JSON's strings each value that is touched.
    fn place_loose(&mut self, range: Range<usize>, kind: Kind, pieces: &mut Vec<Piece>) {
        let text = self.plain.bytes();
        let mut start = range.start;
        while start < range.end {
            let end = run_end(&text[..range.end], start, |byte| byte != b'"');
            if self.is_between_json_strings(start) {
                let done = end_of(pieces);
                let mut at = start;
                while at < end {
                    if is_in_value(text[at]) {
                        let value = run_start(text, at, at - done.min(at), is_in_value)
                            ..run_end(text, at, is_in_value);
                        at = value.end;
                        pieces.push(self.quoted(value, kind));
                    }
                    at += 1;
                }
            } else if !text[start..end].trim_ascii().is_empty() {
                pieces.push(unquoted(start..end, kind));
            }
            start = end + 1;
        }
    }

    /// Whether the innermost open string, or else the whole text, begins as JSON does.
    fn is_between_json_strings(&mut self, index: usize) -> bool {
        self.depth(index);
        let content = &self.plain.bytes()[self.open.last().copied().unwrap_or(0)..];
        let mut marks = content.iter().take(256).filter(|&&byte| !is_space(byte));
        match (marks.next(), marks.next()) {
            (Some(b'{'), Some(next)) => b"\"}".contains(next),
            (Some(b'['), Some(next)) => b"\"[]{-0123456789tfn".contains(next),
            _ => false,
        }
    }

    fn quoted(&mut self, range: Range<usize>, kind: Kind) -> Piece {
        let quote = "\\".repeat((1 << self.depth(range.start)) - 1) + "\"";
        Piece { range, kind, quote }
    }
}

fn unquoted(range: Range<usize>, kind: Kind) -> Piece {
    Piece {
        range,
        kind,
        quote: String::new(),
    }
}

fn end_of(pieces: &[Piece]) -> usize {
    pieces.last().map_or(0, |piece| piece.range.end)
}

fn is_space(byte: u8) -> bool {
    byte.is_ascii_whitespace()
}

fn is_in_value(byte: u8) -> bool {
    !is_space(byte) && !b"{}[],:\"".contains(&byte)
}

/// Joins hits that overlap.
fn merged(mut hits: Vec<Hit>) -> Vec<Hit> {
    hits.retain(|hit| !hit.range.is_empty());
    hits.sort_by_key(|hit| (hit.range.start, usize::MAX - hit.range.end, hit.kind));
    hits.dedup_by(|next, kept| {
        let overlaps = next.range.start < kept.range.end;
        if overlaps && next.range.end > kept.range.end {
            kept.range.end = next.range.end;
            kept.loose |= next.loose;
        }
        overlaps
    });
    hits
}
