//! Values as people write them in the settings file.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::de::Error;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

pub(super) const SHARE: &str = "expected a share from 0 to 1, such as 0.05 for 5%";

pub(super) fn is_share(share: f64) -> bool {
    (0.0..=1.0).contains(&share)
}

/// Reads any value and lets `convert` make sense of it, so that an error says what is expected.
fn read<'de, D: Deserializer<'de>, T>(
    input: D,
    expected: &str,
    convert: impl FnOnce(&Value) -> Option<T>,
) -> Result<T, D::Error> {
    convert(&Value::deserialize(input)?).ok_or_else(|| D::Error::custom(expected))
}

fn or_off<T>(value: &Value, convert: impl FnOnce(&Value) -> Option<T>) -> Option<Option<T>> {
    if value == "off" || value == false {
        Some(None)
    } else {
        convert(value).map(Some)
    }
}

/// A figure pasted from a web page often has a no-break space before its unit.
fn with_plain_spaces(value: &Value) -> Option<String> {
    Some(value.as_str()?.trim().replace(char::is_whitespace, " "))
}

fn to_duration(value: &Value) -> Option<Duration> {
    humantime::parse_duration(&with_plain_spaces(value)?).ok()
}

pub(super) fn share<'de, D: Deserializer<'de>>(input: D) -> Result<f64, D::Error> {
    read(input, SHARE, |value| {
        value.as_f64().filter(|&share| is_share(share))
    })
}

pub(super) fn duration<'de, D: Deserializer<'de>>(input: D) -> Result<Duration, D::Error> {
    read(
        input,
        r#"expected a time with its unit, such as "90s", "30m" or "7d""#,
        to_duration,
    )
}

pub(super) fn size<'de, D: Deserializer<'de>>(input: D) -> Result<u64, D::Error> {
    read(
        input,
        r#"expected a size, such as "64 MiB" or "1 GB""#,
        |value| {
            value.as_u64().or_else(|| {
                Some(
                    with_plain_spaces(value)?
                        .parse::<bytesize::ByteSize>()
                        .ok()?
                        .as_u64(),
                )
            })
        },
    )
}

pub(super) fn count_or_off<'de, D: Deserializer<'de>>(input: D) -> Result<Option<u64>, D::Error> {
    read(input, r#"expected a whole number, or "off""#, |value| {
        or_off(value, Value::as_u64)
    })
}

pub(super) fn amount_or_off<'de, D: Deserializer<'de>>(input: D) -> Result<Option<f64>, D::Error> {
    read(
        input,
        r#"expected an amount such as 2.50, or "off""#,
        |value| {
            or_off(value, |value| {
                value.as_f64().filter(|&amount| amount >= 0.0)
            })
        },
    )
}

pub(super) fn duration_or_off<'de, D: Deserializer<'de>>(
    input: D,
) -> Result<Option<Duration>, D::Error> {
    read(
        input,
        r#"expected a time with its unit, such as "30m", or "off""#,
        |value| or_off(value, to_duration),
    )
}

pub(super) fn some_share<'de, D: Deserializer<'de>>(input: D) -> Result<Option<f64>, D::Error> {
    share(input).map(Some)
}

pub(super) fn some_count_or_off<'de, D: Deserializer<'de>>(
    input: D,
) -> Result<Option<Option<u64>>, D::Error> {
    count_or_off(input).map(Some)
}

pub(super) fn some_amount_or_off<'de, D: Deserializer<'de>>(
    input: D,
) -> Result<Option<Option<f64>>, D::Error> {
    amount_or_off(input).map(Some)
}

pub(super) fn some_duration_or_off<'de, D: Deserializer<'de>>(
    input: D,
) -> Result<Option<Option<Duration>>, D::Error> {
    duration_or_off(input).map(Some)
}

/// One scalar or a list of them, as text. A version is easily typed without quotes.
fn to_texts(value: &Value) -> Option<Vec<String>> {
    let text = |value: &Value| match value {
        Value::String(text) => Some(text.clone()),
        Value::Bool(_) | Value::Number(_) => Some(value.to_string()),
        _ => None,
    };
    match value {
        Value::Array(items) => items.iter().map(text).collect(),
        one => text(one).map(|text| vec![text]),
    }
}

pub(super) fn one_or_many<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<String>, D::Error> {
    read(
        input,
        "expected a name, a path, or a list of them",
        to_texts,
    )
}

pub(super) fn attribute_rules<'de, D: Deserializer<'de>>(
    input: D,
) -> Result<BTreeMap<String, Vec<String>>, D::Error> {
    // TOML reads an unquoted `user.tier` as a table within a table.
    fn flatten(
        key: String,
        value: &Value,
        rules: &mut BTreeMap<String, Vec<String>>,
    ) -> Option<()> {
        match value {
            Value::Object(table) => table
                .iter()
                .try_for_each(|(name, value)| flatten(format!("{key}.{name}"), value, rules)),
            _ => to_texts(value).map(|texts| drop(rules.insert(key, texts))),
        }
    }
    read(
        input,
        "expected attribute names, each with a value or a list of values",
        |value| {
            let mut rules = BTreeMap::new();
            value
                .as_object()?
                .iter()
                .try_for_each(|(key, value)| flatten(key.clone(), value, &mut rules))?;
            Some(rules)
        },
    )
}
