//! Stepping through JSON text, on jiter's pull parser.

use std::fmt;

use jiter::{Jiter, JiterError, JiterErrorType, JsonErrorType, Peek};
use serde::de::{Deserializer, Visitor};

use crate::otlp::MAX_DEPTH;

/// Why text is not OTLP/JSON, and where. It never quotes a value.
#[derive(Clone, PartialEq, Eq, thiserror::Error)]
#[error("{} at byte {}", .0.cause, .0.offset)]
pub struct JsonError(Box<Detail>);

#[derive(Clone, PartialEq, Eq)]
struct Detail {
    cause: String,
    offset: usize,
    cut_off: bool,
}

impl JsonError {
    /// What is wrong.
    pub fn cause(&self) -> &str {
        &self.0.cause
    }

    /// How many bytes come before the fault.
    pub fn offset(&self) -> usize {
        self.0.offset
    }

    /// Whether the text ran out, so that more of it could mend the fault.
    pub fn is_cut_off(&self) -> bool {
        self.0.cut_off
    }
}

impl fmt::Debug for JsonError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

pub(super) type Result<T> = std::result::Result<T, JsonError>;

/// A place in JSON text. It keeps no state about the brackets around it, so a caller that streams
/// can start a new reader wherever the last one stopped.
pub struct Reader<'a> {
    text: &'a [u8],
    /// Where in `text` the parser was started.
    base: usize,
    parser: Jiter<'a>,
}

impl<'a> Reader<'a> {
    /// Starts at the first byte of `text`.
    pub fn new(text: &'a [u8]) -> Self {
        let parser = Jiter::new(text).with_allow_inf_nan();
        Self {
            text,
            base: 0,
            parser,
        }
    }

    /// How many bytes have been read.
    #[inline]
    pub fn position(&self) -> usize {
        self.base + self.parser.current_index()
    }

    /// The first byte of the next value.
    #[inline]
    pub fn peek(&mut self) -> Result<u8> {
        let peek = self.parser.peek();
        self.checked(peek).map(Peek::into_inner)
    }

    /// Enters an object and passes its first key to `read`, unless it is empty.
    #[inline]
    pub fn first_key<T>(&mut self, read: impl FnOnce(&str) -> T) -> Result<Option<T>> {
        let key = self.parser.next_object().map(|key| key.map(read));
        self.checked(key)
    }

    /// After a value in an object, passes the next key to `read`, or leaves the object.
    #[inline]
    pub fn next_key<T>(&mut self, read: impl FnOnce(&str) -> T) -> Result<Option<T>> {
        let key = self.parser.next_key().map(|key| key.map(read));
        self.checked(key)
    }

    /// Enters an array and says whether it has an item. `null` is an empty array.
    #[inline]
    pub fn first_item(&mut self) -> Result<bool> {
        if self.take_null()? {
            return Ok(false);
        }
        let item = self.parser.next_array();
        self.checked(item).map(|item| item.is_some())
    }

    /// After an item of an array, says whether another follows, or leaves the array.
    #[inline]
    pub fn next_item(&mut self) -> Result<bool> {
        let item = self.parser.array_step();
        self.checked(item).map(|item| item.is_some())
    }

    /// Reads the next value if it is `null`.
    #[inline]
    pub fn take_null(&mut self) -> Result<bool> {
        if self.peek()? != b'n' {
            return Ok(false);
        }
        let null = self.parser.known_null();
        self.checked(null).map(|()| true)
    }

    /// Passes a string to `read`. Half a surrogate pair, which JavaScript and Python leave when
    /// they cut a string short, becomes U+FFFD.
    #[inline]
    pub fn string<T>(&mut self, read: impl FnOnce(&str) -> T) -> Result<T> {
        match self.parser.next_str() {
            Ok(text) => Ok(read(text)),
            Err(error) => self.mended_string(error).map(|text| read(&text)),
        }
    }

    #[cold]
    fn mended_string(&mut self, error: JiterError) -> Result<String> {
        use JsonErrorType::{LoneLeadingSurrogateInHexEscape, UnexpectedEndOfHexEscape};
        let JiterErrorType::JsonError(LoneLeadingSurrogateInHexEscape | UnexpectedEndOfHexEscape) =
            error.error_type
        else {
            return Err(self.syntax_error(error));
        };
        let start = self.position();
        let rest = &self.text[start..];
        let mut read = serde_json::Deserializer::from_slice(rest).into_iter::<Mended>();
        match read.next() {
            Some(Ok(Mended(text))) => {
                self.move_to(start + read.byte_offset());
                Ok(text)
            }
            Some(Err(fault)) if fault.is_eof() => Err(self.cut_off()),
            _ => Err(self.error("invalid JSON: a string has a bad escape")),
        }
    }

    /// Runs `read`, and goes back to where it began if that gives nothing.
    #[inline]
    pub(super) fn attempt<T>(&mut self, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let start = self.position();
        let result = read(self);
        if result.is_none() {
            self.move_to(start);
        }
        result
    }

    /// The text not yet read.
    #[inline]
    pub(super) fn rest(&self) -> &'a [u8] {
        &self.text[self.position()..]
    }

    /// Goes on from where `rest`, an end of the text, starts.
    #[inline]
    pub(super) fn resume_at(&mut self, rest: &[u8]) {
        self.move_to(self.text.len() - rest.len());
    }

    #[inline]
    fn move_to(&mut self, base: usize) {
        let tape = std::mem::replace(&mut self.parser, Jiter::new(&[])).into_tape();
        self.parser = Jiter::with_tape(&self.text[base..], tape).with_allow_inf_nan();
        self.base = base;
    }

    /// Passes the text of a number, a boolean or a string to `read`.
    #[inline]
    pub(super) fn scalar<T>(&mut self, read: impl FnOnce(&str) -> T) -> Result<T> {
        let scalar = match self.peek()? {
            b'"' => return self.string(read),
            b't' | b'f' => {
                let flag = self.parser.next_bool();
                flag.map(|flag| read(if flag { "true" } else { "false" }))
            }
            _ => {
                let digits = self.parser.next_number_bytes();
                digits.map(|digits| read(str::from_utf8(digits).unwrap_or_default()))
            }
        };
        self.checked(scalar)
    }

    /// Steps over a value of any kind, and returns its text.
    pub fn skip(&mut self) -> Result<&'a [u8]> {
        self.peek()?;
        let start = self.position();
        self.skip_nested(0)?;
        Ok(&self.text[start..self.position()])
    }

    fn skip_nested(&mut self, depth: usize) -> Result<()> {
        // A repeated message is two levels of JSON.
        if depth > 2 * MAX_DEPTH {
            return Err(self.too_deep());
        }
        match self.peek()? {
            b'{' => {
                let mut key = self.first_key(|_| ())?;
                while key.is_some() {
                    self.skip_nested(depth + 1)?;
                    key = self.next_key(|_| ())?;
                }
            }
            b'[' | b'n' => {
                let mut more = self.first_item()?;
                while more {
                    self.skip_nested(depth + 1)?;
                    more = self.next_item()?;
                }
            }
            _ => self.scalar(|_| ())?,
        }
        Ok(())
    }

    /// Checks that only white space is left.
    pub(super) fn finish(&mut self) -> Result<()> {
        let end = self.parser.finish();
        self.checked(end)
    }

    /// A fault at the present place.
    #[cold]
    pub fn error(&self, cause: impl Into<String>) -> JsonError {
        self.error_at(self.position(), cause)
    }

    #[cold]
    pub(super) fn error_at(&self, offset: usize, cause: impl Into<String>) -> JsonError {
        JsonError(Box::new(Detail {
            cause: cause.into(),
            offset,
            // A number at the very end may be only the start of one.
            cut_off: self.position() >= self.text.len(),
        }))
    }

    pub(super) fn too_deep(&self) -> JsonError {
        self.error(format!(
            "values are nested more than {MAX_DEPTH} messages deep"
        ))
    }

    fn cut_off(&self) -> JsonError {
        let mut error = self.error_at(self.text.len(), "the JSON is cut off");
        error.0.cut_off = true;
        error
    }

    #[inline]
    fn checked<T>(&self, result: std::result::Result<T, JiterError>) -> Result<T> {
        result.map_err(|error| self.syntax_error(error))
    }

    #[cold]
    fn syntax_error(&self, error: JiterError) -> JsonError {
        use JsonErrorType::*;
        let offset = (self.base + error.index).min(self.text.len());
        let cause = match error.error_type {
            JiterErrorType::JsonError(
                EofWhileParsingList
                | EofWhileParsingObject
                | EofWhileParsingString
                | EofWhileParsingValue,
            ) => return self.cut_off(),
            _ if offset == self.text.len() => return self.cut_off(),
            JiterErrorType::JsonError(InvalidUnicodeCodePoint) => "the text is not UTF-8".into(),
            JiterErrorType::JsonError(ControlCharacterWhileParsingString) => {
                "invalid JSON: a string is not closed, or holds a control character".into()
            }
            JiterErrorType::JsonError(fault) => format!("invalid JSON: {fault}"),
            wrong_type => wrong_type.to_string(),
        };
        self.error_at(offset, cause)
    }
}

/// A string that serde_json has read as bytes, the one way in which it lets lone surrogates by.
struct Mended(String);

impl<'de> serde::Deserialize<'de> for Mended {
    fn deserialize<D: Deserializer<'de>>(from: D) -> std::result::Result<Self, D::Error> {
        from.deserialize_bytes(Self(String::new()))
    }
}

impl Visitor<'_> for Mended {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_bytes<E>(mut self, bytes: &[u8]) -> std::result::Result<Self, E> {
        for chunk in bytes.utf8_chunks() {
            self.0.push_str(chunk.valid());
            // A surrogate is three invalid bytes, and gets one mark, at its first.
            if let [0xC0..=0xFF, ..] = chunk.invalid() {
                self.0.push(char::REPLACEMENT_CHARACTER);
            }
        }
        Ok(self)
    }
}
