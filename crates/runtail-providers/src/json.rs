//! Reading JSON in one pass, and decoding a value only when it is wanted.

use std::borrow::Cow;
use std::fmt;

use serde::de::Visitor;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

/// Declares the members of JSON objects that we read. Each may be absent or null.
macro_rules! wire {
    ($($(#[$meta:meta])* $vis:vis struct $name:ident { $($field:ident $(| $alias:literal)?: $kind:tt),* $(,)? })+) => {$(
        #[derive(Default, serde::Deserialize)]
        #[serde(default)]
        $(#[$meta])*
        $vis struct $name<'a> {$(
            #[serde(borrow, deserialize_with = "crate::json::or_default" $(, alias = $alias)?)]
            $field: wire!(@type $kind 'a),
        )*}
    )+};
    (@type [$item:ident] $life:lifetime) => { Vec<$item<$life>> };
    (@type $kind:ident $life:lifetime) => { $kind<$life> };
}
pub(crate) use wire;

pub(crate) fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    deserializer: D,
) -> Result<T, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

/// A JSON value of any type, or none. Asking for the wrong type gives nothing, since compatible
/// servers differ in small ways that should not cost the rest of a reply.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(transparent)]
pub(crate) struct Raw<'a>(#[serde(borrow)] Option<&'a RawValue>);

impl<'a> Raw<'a> {
    pub(crate) fn parse_text(text: &'a str) -> Self {
        serde_json::from_str(text).unwrap_or_default()
    }

    /// The value as it was written.
    pub(crate) fn json(self) -> Option<&'a str> {
        self.0.map(RawValue::get)
    }

    pub(crate) fn is_some(self) -> bool {
        self.0.is_some()
    }

    pub(crate) fn or(self, other: Self) -> Self {
        Self(self.0.or(other.0))
    }

    pub(crate) fn len(self) -> usize {
        self.json().map_or(0, str::len)
    }

    pub(crate) fn is_true(self) -> bool {
        self.json() == Some("true")
    }

    /// Whether it is a string with something in it.
    pub(crate) fn has_text(self) -> bool {
        self.json()
            .is_some_and(|json| json.starts_with('"') && json.len() > 2)
    }

    pub(crate) fn text(self) -> Option<Cow<'a, str>> {
        let json = self.json()?;
        let content = json.strip_prefix('"')?.strip_suffix('"')?;
        if !content.contains('\\') {
            return Some(Cow::Borrowed(content));
        }
        serde_json::Deserializer::from_str(json)
            .deserialize_bytes(Lossy)
            .ok()
            .map(Cow::Owned)
    }

    /// A string such as a `type`, which is empty if there is none.
    pub(crate) fn word(self) -> Cow<'a, str> {
        self.text().unwrap_or_default()
    }

    /// A string that is not empty.
    pub(crate) fn string(self) -> Option<String> {
        self.text()
            .filter(|text| !text.is_empty())
            .map(Cow::into_owned)
    }

    /// A string's content, or any other value as it was written.
    pub(crate) fn text_or_json(self) -> Cow<'a, str> {
        self.text()
            .unwrap_or_else(|| self.json().unwrap_or_default().into())
    }

    pub(crate) fn number(self) -> Option<f64> {
        self.json()?
            .trim_matches('"')
            .parse()
            .ok()
            .filter(|number: &f64| number.is_finite() && *number >= 0.0)
    }

    pub(crate) fn count(self) -> Option<u64> {
        self.json()?
            .parse()
            .ok()
            .or_else(|| self.number().map(|number| number as u64))
    }

    pub(crate) fn object<T: Deserialize<'a> + Default>(self) -> T {
        self.parse('{')
    }

    pub(crate) fn items(self) -> Vec<Self> {
        self.parse('[')
    }

    fn parse<T: Deserialize<'a> + Default>(self, opening: char) -> T {
        let json = self.json().filter(|json| json.starts_with(opening));
        json.and_then(|json| serde_json::from_str(json).ok())
            .unwrap_or_default()
    }
}

/// Reads a string even if it holds half a surrogate pair.
struct Lossy;

impl Visitor<'_> for Lossy {
    type Value = String;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("text")
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<String, E> {
        Ok(str::from_utf8(bytes)
            .map_or_else(|_| String::from_utf8_lossy(bytes).into(), str::to_owned))
    }
}

/// The sum of the counts that are known, if any is.
pub(crate) fn sum(counts: impl IntoIterator<Item = Option<u64>>) -> Option<u64> {
    counts.into_iter().flatten().reduce(u64::saturating_add)
}
