//! Attribute values, taken in whatever type they came.

use std::borrow::Cow;

use foldhash::HashMap;

use crate::content::json::{self, Json};
use crate::{Scalar, ValueSource};

/// Text as it is, and anything else as JSON.
#[inline(always)]
pub(crate) fn text<'a>(value: impl ValueSource<'a>) -> Option<Cow<'a, str>> {
    match value.scalar() {
        Scalar::Null => None,
        Scalar::Str(text) => Some(text.into()),
        _ => Some(json::from_value(value).into()),
    }
}

#[inline]
pub(super) fn number(value: Scalar) -> Option<f64> {
    let number = match value {
        Scalar::Double(number) => number,
        Scalar::Int(number) => number as f64,
        Scalar::Str(text) => text.trim().parse().ok()?,
        _ => return None,
    };
    (number.is_finite() && number >= 0.0).then_some(number)
}

#[inline]
pub(crate) fn count(value: Scalar) -> Option<u64> {
    match value {
        Scalar::Int(count) => count.try_into().ok(),
        _ => number(value).map(|number| number as u64),
    }
}

pub(super) fn boolean(value: Scalar) -> Option<bool> {
    match value {
        Scalar::Bool(flag) => Some(flag),
        Scalar::Int(number) => Some(number != 0),
        Scalar::Str(text) if text.eq_ignore_ascii_case("true") => Some(true),
        Scalar::Str(text) if text.eq_ignore_ascii_case("false") => Some(false),
        _ => None,
    }
}

/// A value that is either an attribute's own, or was dug out of the JSON in one.
pub(super) enum Found<'a, V> {
    Value(V),
    Text(Cow<'a, str>),
}

impl<'a, V: ValueSource<'a>> Found<'a, V> {
    #[inline(always)]
    pub(super) fn scalar(&self) -> Scalar<'_> {
        match self {
            Self::Value(value) => value.scalar(),
            Self::Text(text) => Scalar::Str(text),
        }
    }

    #[inline(always)]
    pub(super) fn text(self) -> Option<Cow<'a, str>> {
        match self {
            Self::Value(value) => text(value),
            Self::Text(text) => Some(text),
        }
    }

    /// Visits the items of a list, of a list written as JSON, or a lone value.
    #[inline]
    pub(super) fn for_each_text(self, mut visit: impl FnMut(Cow<'a, str>)) {
        if let Self::Value(value) = self
            && value.scalar() == Scalar::List
        {
            return value.items().filter_map(text).for_each(visit);
        }
        let Some(text) = self.text() else { return };
        match Json::new(&text).items() {
            Some(items) => items
                .iter()
                .for_each(|item| visit(item.text().into_owned().into())),
            None => visit(text),
        }
    }

    pub(super) fn texts(self) -> Vec<Cow<'a, str>> {
        let mut texts = Vec::new();
        self.for_each_text(|text| texts.push(text));
        texts
    }
}

/// Looks a spelling up in a table of lower-case ones.
#[inline]
pub(super) fn spelled<T: Copy>(table: &HashMap<String, T>, text: &str) -> Option<T> {
    let other_case = || {
        let has_capitals = text.bytes().any(|byte| byte.is_ascii_uppercase());
        has_capitals.then(|| table.get(&text.to_ascii_lowercase()))?
    };
    table.get(text).or_else(other_case).copied()
}

/// `Name` of `module.Name` or `module::Name`.
pub(super) fn unqualified(name: &str) -> &str {
    name.rsplit(['.', ':']).next().unwrap_or(name)
}
