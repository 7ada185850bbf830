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
        let text = match memchr::memchr(b'\\', original.as_bytes()) {
            None => Cow::Borrowed(original),
            Some(_) => Cow::Owned(unescape(original.as_bytes())),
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

/// Escaped JSON has a backslash every few bytes, where a call to search and another to copy do not
/// pay. So it copies a word at a time, and steps back to the first backslash in it.
fn unescape(text: &[u8]) -> String {
    const WORD: usize = size_of::<u128>();
    const ONES: u128 = u128::MAX / 0xff;
    // No character is longer than its escape.
    let mut out = vec![0; text.len() + WORD];
    let (mut read, mut written) = (0, 0);
    while read < text.len() {
        let word = text[read..].first_chunk().copied().unwrap_or_else(|| {
            let mut padded = [0; WORD];
            padded[..text.len() - read].copy_from_slice(&text[read..]);
            padded
        });
        out[written..written + WORD].copy_from_slice(&word);
        let others = u128::from_le_bytes(word) ^ (ONES * u128::from(b'\\'));
        let backslashes = others.wrapping_sub(ONES) & !others & (ONES << 7);
        if backslashes == 0 {
            (read, written) = (read + WORD, written + WORD);
            continue;
        }
        let clean = backslashes.trailing_zeros() as usize / 8;
        let (range, decoded, _) = escape_at(text, read + clean);
        written += clean + decoded.encode_utf8(&mut out[written + clean..]).len();
        read = range.end;
    }
    out.truncate(written - (read - text.len()));
    String::from_utf8(out).expect("only whole characters were copied")
}

fn next_escape(text: &[u8], from: usize) -> Option<(Range<usize>, char, u32)> {
    memchr::memchr(b'\\', &text[from..]).map(|found| escape_at(text, from + found))
}

/// The escape that begins at `start`: where it is, its character, and its level if it is a quote.
#[inline(always)]
fn escape_at(text: &[u8], start: usize) -> (Range<usize>, char, u32) {
    if text.get(start + 1) == Some(&b'"') {
        return (start..start + 2, '"', 1);
    }
    let (mut rest, mut backslashes) = (&text[start + 1..], 1usize);
    loop {
        rest = match rest {
            [b'\\', after @ ..] => after,
            [b'u', b'0', b'0', b'5', b'c' | b'C', after @ ..] if backslashes % 2 == 1 => after,
            _ => break,
        };
        backslashes += 1;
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
    (start..text.len() - rest.len(), decoded, level)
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
