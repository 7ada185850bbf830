//! A sliding view of a stream, so that parsers of slices can read files of any size.

use std::borrow::Cow;
use std::io::{self, Cursor, ErrorKind, Read};

/// How much is read at a time. It stays in the processor's cache.
const STEP: usize = 256 << 10;

pub(super) struct Window<'a> {
    source: Box<dyn Read>,
    buffer: Cow<'a, [u8]>,
    /// Where in `buffer` the unread bytes start.
    start: usize,
    /// How many bytes came before `buffer`, how many newlines they had, and where the last ended.
    passed: u64,
    passed_lines: u64,
    line_start: u64,
    is_drained: bool,
    ended_early: bool,
}

impl<'a> Window<'a> {
    pub(super) fn new(source: impl Read + 'static) -> Self {
        Self {
            source: Box::new(source),
            buffer: Cow::default(),
            start: 0,
            passed: 0,
            passed_lines: 0,
            line_start: 0,
            is_drained: false,
            ended_early: false,
        }
    }

    /// A stream that is all in view.
    pub(super) fn over(bytes: &'a [u8]) -> Self {
        Self {
            buffer: bytes.into(),
            is_drained: true,
            ..Self::new(io::empty())
        }
    }

    /// What is left of the stream, as `decoder` turns it.
    pub(super) fn through<R: Read + 'static>(self, decoder: fn(Box<dyn Read>) -> R) -> Self {
        let rest = Cursor::new(self.bytes().to_vec()).chain(self.source);
        Self::new(decoder(Box::new(rest)))
    }

    /// The unread bytes in view.
    pub(super) fn bytes(&self) -> &[u8] {
        &self.buffer[self.start..]
    }

    /// The unread bytes, of which there are fewer than `len` only if the stream has no more.
    pub(super) fn at_least(&mut self, len: usize) -> io::Result<&[u8]> {
        let missing = len.saturating_sub(self.bytes().len());
        if missing > 0 && !self.is_drained {
            self.slide();
            let wanted = missing.max(STEP);
            let mut source = self.source.by_ref().take(wanted as u64);
            match source.read_to_end(self.buffer.to_mut()) {
                Ok(got) => self.is_drained = got < wanted,
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                    (self.is_drained, self.ended_early) = (true, true);
                }
                Err(error) => return Err(error),
            }
        }
        Ok(self.bytes())
    }

    /// Marks `len` of the bytes in view as read.
    pub(super) fn advance(&mut self, len: usize) {
        self.start += len;
    }

    /// Whether all that is left of the stream is in view.
    pub(super) fn is_drained(&self) -> bool {
        self.is_drained
    }

    /// Whether a decompressor ran out of input.
    pub(super) fn ended_early(&self) -> bool {
        self.ended_early
    }

    /// How many bytes have been read.
    pub(super) fn offset(&self) -> u64 {
        self.passed + self.start as u64
    }

    /// The line and column, from 1, of the byte that is `ahead` of those read.
    pub(super) fn line_and_column(&self, ahead: usize) -> (u64, u64) {
        let (lines, line_start) = self.lines_before(self.start + ahead);
        (lines + 1, self.offset() + ahead as u64 - line_start + 1)
    }

    fn lines_before(&self, index: usize) -> (u64, u64) {
        let before = &self.buffer[..index];
        let last = memchr::memrchr(b'\n', before);
        (
            self.passed_lines + memchr::memchr_iter(b'\n', before).count() as u64,
            last.map_or(self.line_start, |last| self.passed + last as u64 + 1),
        )
    }

    fn slide(&mut self) {
        (self.passed_lines, self.line_start) = self.lines_before(self.start);
        self.passed += self.start as u64;
        self.buffer.to_mut().drain(..self.start);
        self.start = 0;
    }
}
