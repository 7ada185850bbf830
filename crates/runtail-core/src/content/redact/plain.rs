//! A text without its escapes, however many layers of them there are.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::ops::Range;

/// A run of backslashes and what it escapes count as one character, so `\n`, `\\n` and `\u000a` are
/// all a line break. Taking out whole characters then leaves every layer's escapes whole.
pub(super) struct Plain<'a> {
    original: &'a str,
    text: Cow<'a, str>,
    /// Made only when something is found.
    escapes: OnceCell<Vec<Escape>>,
}

struct Escape {
    plain: Range<usize>,
    original: Range<usize>,
    /// For a quote, how many strings enclose it.
    level: u32,
}

impl<'a> Plain<'a> {
    pub(super) fn new(original: &'a str) -> Self {
        let mut text = String::new();
        let mut copied = 0;
        while let Some((range, decoded, _)) = next_escape(original.as_bytes(), copied) {
            if copied == 0 {
                text.reserve(original.len());
            }
            text.push_str(&original[copied..range.start]);
            text.push(decoded);
            copied = range.end;
        }
        let text = match copied {
            0 => Cow::Borrowed(original),
            _ => Cow::Owned(text + &original[copied..]),
        };
        Self {
            original,
            text,
            escapes: OnceCell::new(),
        }
    }

    pub(super) fn original(&self) -> &'a str {
        self.original
    }

    pub(super) fn text(&self) -> &str {
        &self.text
    }

    pub(super) fn bytes(&self) -> &[u8] {
        self.text.as_bytes()
    }

    pub(super) fn has_escapes(&self) -> bool {
        matches!(self.text, Cow::Owned(_))
    }

    fn escapes(&self) -> &[Escape] {
        self.escapes.get_or_init(|| {
            let mut escapes = Vec::new();
            let (mut from, mut plain_end) = (0, 0);
            while let Some((original, decoded, level)) = next_escape(self.original.as_bytes(), from)
            {
                let start = plain_end + original.start - from;
                (from, plain_end) = (original.end, start + decoded.len_utf8());
                escapes.push(Escape {
                    plain: start..plain_end,
                    original,
                    level,
                });
            }
            escapes
        })
    }

    /// Where the character at `index` begins in the original.
    pub(super) fn to_original(&self, index: usize) -> usize {
        let escapes = self.escapes();
        let before = escapes[..escapes.partition_point(|escape| escape.plain.end <= index)].last();
        before.map_or(index, |escape| {
            escape.original.end + index - escape.plain.end
        })
    }

    /// The characters that a range of the original touches.
    pub(super) fn covering(&self, range: Range<usize>) -> Range<usize> {
        let escapes = self.escapes();
        let locate = |index: usize, inside: fn(&Escape) -> usize| match escapes
            [..escapes.partition_point(|escape| escape.original.start < index)]
            .last()
        {
            None => index,
            Some(escape) if index < escape.original.end => inside(escape),
            Some(escape) => escape.plain.end + index - escape.original.end,
        };
        locate(range.start, |escape| escape.plain.start)..locate(range.end, |escape| {
            escape.plain.end
        })
    }

    /// How many strings enclose the quote at `index`: none for `"`, one for `\"`, two for `\\\"`.
    pub(super) fn quote_level(&self, index: usize) -> u32 {
        let escapes = self.escapes();
        let found = escapes.binary_search_by_key(&index, |escape| escape.plain.start);
        found.map_or(0, |found| escapes[found].level)
    }

    /// Whether the character at `index` was written as an escape.
    pub(super) fn is_escaped(&self, index: usize) -> bool {
        self.original.as_bytes().get(self.to_original(index)) == Some(&b'\\')
    }
}

/// The first escape at or after `from`: where it is, its character, and its level if it is a quote.
#[inline]
fn next_escape(text: &[u8], from: usize) -> Option<(Range<usize>, char, u32)> {
    let rest = &text[from..];
    // In escaped JSON the next one is near, where a vector search does not pay.
    let near = rest.iter().take(8).position(|&byte| byte == b'\\');
    let start = from + near.or_else(|| memchr::memchr(b'\\', rest))?;
    let (mut rest, mut backslashes) = (&text[start + 1..], 1usize);
    while let [b'\\', after @ ..] | [b'u', b'0', b'0', b'5', b'c' | b'C', after @ ..] = rest {
        (rest, backslashes) = (after, backslashes + 1);
    }
    let (decoded, rest, level) = match rest {
        [b'"', rest @ ..] => ('"', rest, backslashes.trailing_ones()),
        [b'n', rest @ ..] => ('\n', rest, 0),
        [b't', rest @ ..] => ('\t', rest, 0),
        [b'r', rest @ ..] => ('\r', rest, 0),
        [b'b', rest @ ..] => ('\u{8}', rest, 0),
        [b'f', rest @ ..] => ('\u{c}', rest, 0),
        [b'/', rest @ ..] => ('/', rest, 0),
        _ => match unicode(rest) {
            Some((decoded, rest)) => (decoded, rest, backslashes.trailing_zeros() + 1),
            None => ('\\', rest, 0),
        },
    };
    Some((start..text.len() - rest.len(), decoded, level))
}

/// Reads `uXXXX`, and the second half of a surrogate pair with it.
fn unicode(text: &[u8]) -> Option<(char, &[u8])> {
    fn unit(text: &[u8]) -> Option<(u16, &[u8])> {
        let (digits, rest) = text.strip_prefix(b"u")?.split_first_chunk::<4>()?;
        let add = |unit: u16, &digit: &u8| Some(unit << 4 | char::from(digit).to_digit(16)? as u16);
        Some((digits.iter().try_fold(0, add)?, rest))
    }
    let (first, rest) = unit(text)?;
    if let Some(single) = char::from_u32(first.into()) {
        return Some((single, rest));
    }
    let backslashes = rest.iter().take_while(|&&byte| byte == b'\\').count();
    let pair = unit(&rest[backslashes..])
        .filter(|_| backslashes > 0)
        .and_then(|(second, rest)| Some((char::decode_utf16([first, second]).next()?.ok()?, rest)));
    Some(pair.unwrap_or((char::REPLACEMENT_CHARACTER, rest)))
}
