//! Texts that are compared as JSON values where they are JSON.

use serde_json::Value;

/// The value of a text, with keys in order and whole numbers as integers. It is nothing for a text that
/// is not JSON, or that has a number too long to tell from its neighbours.
pub(crate) fn parse(text: &str) -> Option<Value> {
    let mut value: Value = serde_json::from_str(text).ok()?;
    value.sort_all_objects();
    settle_numbers(&mut value).then_some(value)
}

fn settle_numbers(value: &mut Value) -> bool {
    const EXACT_INTEGERS: f64 = (1u64 << 53) as f64;
    match value {
        Value::Array(items) => items.iter_mut().all(settle_numbers),
        Value::Object(members) => members.values_mut().all(settle_numbers),
        Value::Number(number) if number.is_f64() => {
            let float = number.as_f64().unwrap_or_default();
            if float.fract() == 0.0 {
                *number = (float as i64).into();
            }
            float.abs() <= EXACT_INTEGERS
        }
        _ => true,
    }
}

/// A text that equal values share, a member to a line.
pub(crate) fn canonical(text: &str) -> String {
    parse(text).map_or_else(|| text.into(), |value| format!("{value:#}"))
}

/// Providers write "no arguments" in two ways.
pub(crate) fn arguments(text: &str) -> &str {
    if text.trim().is_empty() { "{}" } else { text }
}

pub(crate) fn canonical_arguments(text: &str) -> String {
    canonical(arguments(text))
}

/// A text as it is written inside a JSON string.
pub(crate) fn escaped(text: &str) -> String {
    let quoted = Value::from(text).to_string();
    quoted[1..quoted.len() - 1].into()
}
