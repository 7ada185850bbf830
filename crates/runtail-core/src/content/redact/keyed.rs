//! Values that their key gives away, in JSON, YAML, headers, query strings, settings and code.

use std::ops::Range;

use super::layout::Layout;
use super::plain::Plain;
use super::secrets::looks_random;
use super::{Hit, Kind, byte, byte_before, placeholder_len, run_end, run_start};

const MAX_KEY: usize = 64;

#[derive(Clone, Copy, PartialEq)]
enum Key {
    /// Any value is secret.
    Secret,
    /// The name has other uses, so only a random-looking value is.
    Doubtful,
    /// The value has spaces in it, and runs to the end of the line.
    Header,
    Phone,
}

/// How names end, in lower case and without separators. The first that fits decides.
const ENDINGS: &[(Option<Key>, &[&str])] = &[
    (
        None,
        &[
            "pagetoken",
            "nexttoken",
            "continuationtoken",
            "paginationtoken",
            "bypass",
        ],
    ),
    (
        Some(Key::Secret),
        &[
            "password",
            "passwd",
            "passphrase",
            "secret",
            "apikey",
            "secretkey",
            "accesskey",
            "privatekey",
            "accountkey",
            "signingkey",
            "encryptionkey",
            "masterkey",
            "licensekey",
            "subscriptionkey",
            "accesstoken",
            "refreshtoken",
            "authtoken",
            "apitoken",
            "sessiontoken",
            "securitytoken",
            "bearertoken",
            "dbpass",
            "smtppass",
            "pwd",
        ],
    ),
    (
        Some(Key::Doubtful),
        &[
            "token",
            "pass",
            "secretkeybase",
            "appkey",
            "authkey",
            "clientkey",
        ],
    ),
    (Some(Key::Header), &["authorization", "cookie"]),
    (
        Some(Key::Phone),
        &["phone", "phonenumber", "phoneno", "mobile", "mobilenumber"],
    ),
];
/// What follows a key in code and schemas, where there is no secret.
const NOT_VALUES: &[&str] = &[
    "null",
    "none",
    "nil",
    "true",
    "false",
    "undefined",
    "str",
    "string",
    "bytes",
    "bool",
    "int",
    "optional",
    "required",
];

pub(super) struct KeyedValues<'a> {
    plain: &'a Plain<'a>,
    layout: Layout<'a>,
    /// Keys before here are inside a bare value that was already read.
    read: usize,
}

impl<'a> KeyedValues<'a> {
    pub(super) fn new(plain: &'a Plain<'a>) -> Self {
        Self {
            plain,
            layout: Layout::new(plain),
            read: 0,
        }
    }

    /// The value of the key that `part` lies in.
    pub(super) fn after_key(&mut self, part: Range<usize>) -> Option<Hit> {
        let text = self.plain.bytes();
        let name_end = run_end(&text[..text.len().min(part.end + 16)], part.end, is_in_name);
        let mut at = name_end + usize::from(b"\"'".contains(&byte(text, name_end)));
        let is_quoted = at > name_end;
        at += usize::from(is_quoted && text[at..].starts_with(b"] ="));
        let blank =
            |byte: u8| byte == b' ' || byte == b'\t' || (is_quoted && byte.is_ascii_whitespace());
        let sign = run_end(text, at, blank);
        let name_start = run_start(text, part.start, MAX_KEY, is_in_name);
        let name = &text[name_start..name_end];
        let (sign_len, is_prose) = match text[sign..] {
            [b'=', b'=', ..] | [b':', b':', ..] => return None,
            [b'=', b'>', ..] | [b':', b'=', ..] => (2, false),
            [b':' | b'=', ..] => (1, false),
            [b'i', b's', b' ' | b':', ..] if sign > at && !is_quoted => (3, true),
            _ if sign > at && !is_quoted && name.starts_with(b"--") => (0, true),
            _ => return None,
        };
        let key = classify(name)?;
        if placeholder_len(&text[name_start.saturating_sub(1)..]).is_some() {
            return None;
        }
        let start = run_end(text, sign + sign_len, blank);
        let start = start
            + usize::from(matches!(
                text[start..],
                [b'b' | b'r' | b'u', b'"' | b'\'', ..]
            ));
        let range = match byte(text, start) {
            b'"' | b'\'' => self.quoted(start, byte(text, name_end) == b'"')?,
            _ if byte(text, name_end) == b'"' => self
                .json_number(start)
                .or_else(|| self.bare(start, key, false))?,
            _ => {
                let in_query = b"?&;".contains(&byte_before(text, name_start, 1));
                let range = self.bare(start, key, in_query)?;
                let has_digit = text[range.clone()].iter().any(u8::is_ascii_digit);
                let is_assignment = sign > at && text[sign] == b'=';
                (has_digit || !(is_prose || is_assignment)).then_some(range)?
            }
        };
        judge(text, range, key, name)
    }

    /// What lies between the quote at `open` and the one that matches it.
    fn quoted(&mut self, open: usize, key_is_json: bool) -> Option<Range<usize>> {
        let (plain, text) = (self.plain, self.plain.bytes());
        let depth = self.layout.depth(open);
        let quote = text[open];
        let level = if quote == b'"' {
            plain.quote_level(open)
        } else {
            depth
        };
        // In `{"prompt": "Password:", …}` the quote ends the string that holds the key.
        let next = byte(
            text,
            run_end(text, open + 1, |byte| byte.is_ascii_whitespace()),
        );
        if level < depth && (b",:]})\0".contains(&next) || (next == b'"' && !key_is_json)) {
            return None;
        }
        let ends = |&index: &usize| match text[index] {
            b'"' => plain.quote_level(index) < level + u32::from(quote == b'"'),
            b'\'' => quote == b'\'' && text[index - 1] != b'\\',
            b'\n' => quote == b'\'' || !plain.is_escaped(index),
            _ => false,
        };
        Some(open + 1..(open + 1..text.len()).find(ends).unwrap_or(text.len()))
    }

    fn json_number(&self, start: usize) -> Option<Range<usize>> {
        let text = self.plain.bytes();
        let end = run_end(text, start, |byte| b"0123456789+-.eE".contains(&byte));
        let next = byte(text, run_end(text, end, |byte| byte.is_ascii_whitespace()));
        (end > start && b",}".contains(&next)).then_some(start..end)
    }

    /// A value with no quotes, unless it is code.
    fn bare(&mut self, start: usize, key: Key, in_query: bool) -> Option<Range<usize>> {
        let text = self.plain.bytes();
        let first = byte(text, start);
        if start < self.read
            || (b"{[(<$%*-`\\".contains(&first) && !(key == Key::Phone && first == b'('))
        {
            return None;
        }
        let word_end = run_end(text, start, |byte| {
            byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'.'
        });
        let word = &text[start..word_end];
        let next = byte(text, word_end);
        let is_word = |listed: &&str| word.eq_ignore_ascii_case(listed.as_bytes());
        let is_name = !word.is_empty() && !word.iter().any(u8::is_ascii_digit);
        let is_variable = is_name
            && (b",)".contains(&next) || word.starts_with(b"self.") || classify(word).is_some());
        let is_call = first.is_ascii_alphabetic()
            && b"([".contains(&next)
            && (is_name || word.contains(&b'.'));
        if NOT_VALUES.iter().any(is_word) || is_variable || is_call {
            return None;
        }
        let end = run_end(text, start, |byte| match (key, byte) {
            (Key::Phone, _) => byte.is_ascii_digit() || b"+-.() ".contains(&byte),
            (_, ..b' ' | b'"' | b'\'' | b'`') => false,
            (_, b' ') => key == Key::Header,
            (_, b'&' | b';' | b'#') => !in_query,
            _ => true,
        });
        self.read = end;
        Some(start..run_start(text, end, end - start, |byte| b" ,;.:)}\\".contains(&byte)))
    }
}

fn is_in_name(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'-'
}

fn classify(name: &[u8]) -> Option<Key> {
    let backwards = || {
        name.iter()
            .rev()
            .filter(|byte| byte.is_ascii_alphabetic())
            .map(u8::to_ascii_lowercase)
    };
    let fits = |ending: &&str| backwards().take(ending.len()).eq(ending.bytes().rev());
    ENDINGS
        .iter()
        .find(|(_, endings)| endings.iter().any(fits))?
        .0
}

/// Narrows a value to its secret, or turns it down.
fn judge(text: &[u8], mut range: Range<usize>, key: Key, name: &[u8]) -> Option<Hit> {
    for scheme in ["bearer ", "basic ", "token "] {
        let head = text[range.clone()].get(..scheme.len());
        if head.is_some_and(|head| head.eq_ignore_ascii_case(scheme.as_bytes())) {
            range.start += scheme.len();
        }
    }
    let value = &text[range.clone()];
    let is_template = matches!(
        value,
        [b'<', .., b'>'] | [b'{', b'{', .., b'}'] | [b'$', b'{', .., b'}'] | [b'%', b's']
    );
    let is_directory = name.ends_with(b"PWD") && value.starts_with(b"/");
    if is_template
        || is_directory
        || placeholder_len(value) == Some(value.len())
        || value.iter().all(|byte| b"*. ".contains(byte))
    {
        return None;
    }
    let digits = value.iter().filter(|byte| byte.is_ascii_digit()).count();
    let kind = match key {
        Key::Phone => (7..=20).contains(&digits).then_some(Kind::Phone)?,
        Key::Doubtful if digits == 0 || value.contains(&b' ') || !looks_random(value) => {
            return None;
        }
        Key::Header if !value.contains(&b'=') && !looks_random(value) && digits == 0 => {
            return None;
        }
        _ => Kind::Secret,
    };
    Some(Hit::new(range, kind))
}
