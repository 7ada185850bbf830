//! JSON read a level at a time, so that any part of it can be had exactly as it was written.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use serde::de::{DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use crate::{Scalar, ValueSource};

/// Structured attributes and indexed keys are cut off below this depth.
const MAX_DEPTH: usize = 64;

/// Text that may be JSON.
#[derive(Clone, Copy)]
pub(crate) struct Json<'a>(&'a str);

pub(crate) struct Object<'a>(Vec<(Cow<'a, str>, Json<'a>)>);

#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'a> Json<'a> {
    pub(crate) fn new(text: &'a str) -> Self {
        Self(text.trim_start())
    }

    pub(crate) fn raw(self) -> &'a str {
        self.0
    }

    fn parse<T: Deserialize<'a>>(self, opening: char) -> Option<T> {
        self.0
            .starts_with(opening)
            .then(|| serde_json::from_str(self.0).ok())?
    }

    pub(crate) fn object(self) -> Option<Object<'a>> {
        self.parse('{')
    }

    pub(crate) fn items(self) -> Option<Vec<Self>> {
        let items: Vec<&RawValue> = self.parse('[')?;
        Some(items.into_iter().map(|item| Self(item.get())).collect())
    }

    pub(crate) fn string(self) -> Option<Cow<'a, str>> {
        self.parse('"').map(|Text(text)| text)
    }

    /// What a string holds, and the JSON of anything else.
    pub(crate) fn text(self) -> Cow<'a, str> {
        self.string().unwrap_or(self.0.into())
    }

    /// Follows member names and indexes. `last` is a list's last item, and `only` that of a list of one.
    pub(crate) fn at(self, path: &[String]) -> Option<Self> {
        let is_name =
            |step: &&String| *step != "only" && *step != "last" && step.parse::<usize>().is_err();
        // A search for the text is far cheaper than a parse, and most paths are not there.
        if !self.0.starts_with(['{', '['])
            || !path
                .iter()
                .rev()
                .filter(is_name)
                .all(|name| self.0.contains(name.as_str()))
        {
            return None;
        }
        let mut json = serde_json::Deserializer::from_str(self.0);
        let found = Descent(path).deserialize(&mut json).ok()?;
        json.end().ok().and(found)
    }
}

/// Finds what is at the end of a path in one pass, however long the path is.
#[derive(Clone, Copy)]
struct Descent<'p>(&'p [String]);

impl<'de> DeserializeSeed<'de> for Descent<'_> {
    type Value = Option<Json<'de>>;

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<Self::Value, D::Error> {
        match self.0 {
            [] => Ok(Option::<&RawValue>::deserialize(json)?.map(|raw| Json(raw.get()))),
            _ => json.deserialize_any(self),
        }
    }
}

macro_rules! dead_ends {
    ($($visit:ident($($scalar:ty)?)),*) => {$(
        fn $visit<E>(self, $(_: $scalar)?) -> Result<Self::Value, E> {
            Ok(None)
        }
    )*};
}

impl<'de> Visitor<'de> for Descent<'_> {
    type Value = Option<Json<'de>>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("JSON")
    }

    dead_ends!(
        visit_unit(),
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str)
    );

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
        let (step, rest) = (self.0[0].as_str(), Self(&self.0[1..]));
        let (index, mut found) = (step.parse().ok(), None);
        for at in 0usize.. {
            let next = if step == "last" || index == Some(at) || (step == "only" && at == 0) {
                items.next_element_seed(rest)?
            } else {
                let skipped = items.next_element::<IgnoredAny>()?;
                skipped.map(|_| found.filter(|_| step != "only"))
            };
            let Some(next) = next else { break };
            found = next;
        }
        Ok(found)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Self::Value, A::Error> {
        let mut found = None;
        while let Some(Text(name)) = members.next_key()? {
            if name == self.0[0] {
                found = members.next_value_seed(Self(&self.0[1..]))?;
            } else {
                members.next_value::<IgnoredAny>()?;
            }
        }
        Ok(found)
    }
}

impl<'a> Object<'a> {
    /// A member that is not null.
    pub(crate) fn get(&self, name: &str) -> Option<Json<'a>> {
        let found = self.0.iter().rfind(|(key, _)| key == name);
        found
            .map(|&(_, value)| value)
            .filter(|value| value.0 != "null")
    }

    /// The first of these members that is there.
    pub(crate) fn any(&self, names: &[&str]) -> Option<Json<'a>> {
        names.iter().find_map(|name| self.get(name))
    }

    /// The text of the first of these members that is there.
    pub(crate) fn text(&self, names: &[&str]) -> Option<String> {
        self.any(names).map(|value| value.text().into_owned())
    }

    /// The first of these members that is an object.
    pub(crate) fn inner(&self, names: &[&str]) -> Option<Self> {
        names.iter().find_map(|name| self.get(name)?.object())
    }
}

impl<'de> Deserialize<'de> for Object<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Object(Vec::with_capacity(8)))
    }
}

impl<'de> Visitor<'de> for Object<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((Text(key), value)) = map.next_entry::<_, &RawValue>()? {
            self.0.push((key, Json(value.get())));
        }
        Ok(self)
    }
}

/// Whether the text is one JSON object, with no space around it.
pub(crate) fn is_object(text: &str) -> bool {
    text.starts_with('{') && text.ends_with('}') && serde_json::from_str::<IgnoredAny>(text).is_ok()
}

/// A structured attribute as JSON.
pub(crate) fn from_value<'a>(value: impl ValueSource<'a>) -> String {
    tree(value, 0).to_string()
}

fn tree<'a>(value: impl ValueSource<'a>, depth: usize) -> Value {
    match value.scalar() {
        Scalar::Str(text) => text.into(),
        Scalar::Bool(flag) => flag.into(),
        Scalar::Int(number) => number.into(),
        Scalar::Double(number) => number.into(),
        Scalar::Bytes(bytes) => {
            base64::Engine::encode(&base64::prelude::BASE64_STANDARD, bytes).into()
        }
        Scalar::List if depth < MAX_DEPTH => {
            value.items().map(|item| tree(item, depth + 1)).collect()
        }
        Scalar::Map if depth < MAX_DEPTH => {
            let entries = value.entries();
            entries
                .map(|(key, value)| (String::from_utf8_lossy(key), tree(value, depth + 1)))
                .collect()
        }
        Scalar::Null | Scalar::List | Scalar::Map => Value::Null,
    }
}

/// The JSON that keys such as `0.tool_calls.1.name` are a flat form of.
pub(crate) fn unflatten<'a>(
    attributes: impl Iterator<Item = (&'a [u8], impl ValueSource<'a>)>,
) -> Option<String> {
    let mut root = Value::Null;
    for (key, value) in attributes {
        let mut node = &mut root;
        for step in String::from_utf8_lossy(key).splitn(MAX_DEPTH, '.') {
            if !node.is_object() {
                *node = Map::new().into();
            }
            node = &mut node[step];
        }
        *node = tree(value, 0);
    }
    (!root.is_null()).then(|| with_lists(root).to_string())
}

fn with_lists(value: Value) -> Value {
    let Value::Object(members) = value else {
        return value;
    };
    let is_list = members.keys().all(|key| key.parse::<u64>().is_ok());
    let members = members
        .into_iter()
        .map(|(key, value)| (key, with_lists(value)));
    if !is_list {
        return members.collect();
    }
    let items: BTreeMap<_, _> = members
        .map(|(key, value)| (key.parse::<u64>().ok(), value))
        .collect();
    items.into_values().collect()
}
