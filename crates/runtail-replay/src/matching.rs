//! Whether what a replay does is what was recorded, given that a placeholder stands for any one value.

use std::collections::BTreeMap;
use std::ops::Range;

use runtail::{Message, Part, Role, ToolDefinition};
use runtail_core::content::Redactor;
use serde_json::Value;

use crate::json;

/// How many wrong guesses at where a placeholder's value ends one comparison may make.
const MAX_GUESSES: u32 = 10_000;
/// A shorter value would be found in texts that have nothing to do with it.
const SHORTEST_MASKED: usize = 4;

/// The value that each placeholder has turned out to stand for.
#[derive(Clone, Default)]
pub(crate) struct Bindings {
    values: BTreeMap<String, String>,
    /// Placeholders in the order they were bound, so that a failed comparison can be undone.
    order: Vec<String>,
}

/// What matters of a message. Call ids, reasoning and how text is split into parts do not.
#[derive(Hash)]
pub(crate) struct Gist<'a> {
    pub(crate) role: Role,
    pub(crate) author: Option<&'a str>,
    pub(crate) text: std::borrow::Cow<'a, str>,
    /// A label, and a payload that may be JSON.
    pub(crate) items: Vec<(String, &'a str)>,
}

impl<'a> Gist<'a> {
    pub(crate) fn of(message: &'a Message) -> Self {
        let items = message.parts().iter().filter_map(|part| match part {
            Part::Text { .. } | Part::Reasoning { .. } => None,
            Part::ToolCall(call) => Some((
                format!("call {}", call.name),
                json::arguments(&call.arguments),
            )),
            Part::ToolResult { result, .. } => Some(("result".into(), result.as_str())),
            Part::Blob(media) | Part::File(media) | Part::Uri(media) => {
                Some((MEDIA.into(), media.source.as_str()))
            }
            Part::Other { json } => Some(("other".into(), json.as_str())),
        });
        Self {
            role: message.role(),
            author: message.name().filter(|_| message.role() != Role::Tool),
            text: message.text(),
            items: items.collect(),
        }
    }
}

pub(crate) const MEDIA: &str = "media";

impl Bindings {
    /// Keeps what `compare` binds only if it succeeds.
    pub(crate) fn attempt(&mut self, compare: impl FnOnce(&mut Self) -> bool) -> bool {
        let bound = self.order.len();
        compare(self) || {
            self.undo(bound);
            false
        }
    }

    fn undo(&mut self, bound: usize) {
        for placeholder in self.order.drain(bound..) {
            self.values.remove(&placeholder);
        }
    }

    /// Whether two contexts are the same. The results of parallel calls may come in any order.
    pub(crate) fn messages(&mut self, recorded: &[Message], actual: &[Message]) -> bool {
        let are_results =
            |a: &Message, b: &Message| (a.role(), b.role()) == (Role::Tool, Role::Tool);
        let mut rest = actual;
        recorded.len() == actual.len()
            && self.attempt(|this| {
                recorded.chunk_by(are_results).all(|recorded| {
                    let actual = rest.split_off(..recorded.len()).unwrap_or_default();
                    this.in_order(recorded, actual)
                        || recorded.len() > 1 && this.in_order(&by_call(recorded), &by_call(actual))
                })
            })
    }

    fn in_order(&mut self, recorded: &[Message], actual: &[Message]) -> bool {
        self.attempt(|this| recorded.iter().zip(actual).all(|(a, b)| this.message(a, b)))
    }

    pub(crate) fn message(&mut self, recorded: &Message, actual: &Message) -> bool {
        if recorded.digest() == actual.digest() {
            return true;
        }
        let (recorded, actual) = (Gist::of(recorded), Gist::of(actual));
        (recorded.role, recorded.items.len()) == (actual.role, actual.items.len())
            && self.attempt(|this| {
                this.text(
                    recorded.author.unwrap_or_default(),
                    actual.author.unwrap_or_default(),
                ) && this.text(&recorded.text, &actual.text)
                    && recorded.items.iter().zip(&actual.items).all(|(a, b)| {
                        // Redaction leaves nothing of inline media.
                        let is_gone = a.0 == MEDIA && matches!(a.1, "" | "data:,");
                        a.0 == b.0 && (is_gone || this.payload(a.1, b.1))
                    })
            })
    }

    /// Whether the same tools are on offer, as far as the recording knows them.
    pub(crate) fn tools(&mut self, recorded: &[ToolDefinition], actual: &[ToolDefinition]) -> bool {
        let mut same = |known: &Option<String>, given: &Option<String>| {
            known
                .as_ref()
                .is_none_or(|known| self.payload(known, given.as_deref().unwrap_or_default()))
        };
        recorded.is_empty()
            || recorded.len() == actual.len()
                && recorded.iter().all(|a| {
                    let b = actual.iter().find(|b| a.name == b.name);
                    b.is_some_and(|b| {
                        same(&a.description, &b.description) && same(&a.parameters, &b.parameters)
                    })
                })
    }

    /// Compares as JSON values where both are JSON, and otherwise as text.
    pub(crate) fn payload(&mut self, recorded: &str, actual: &str) -> bool {
        recorded == actual
            || match json::parse(recorded).zip(json::parse(actual)) {
                Some((recorded, actual)) => self.attempt(|this| this.value(&recorded, &actual)),
                None => self.text(recorded, actual),
            }
    }

    fn value(&mut self, recorded: &Value, actual: &Value) -> bool {
        match (recorded, actual) {
            (Value::String(a), Value::String(b)) => self.text(a, b),
            // Redaction puts a number's placeholder in quotes.
            (Value::String(a), Value::Number(b)) if Redactor::placeholders(a).next().is_some() => {
                self.text(a, &b.to_string())
            }
            (Value::Array(a), Value::Array(b)) => {
                a.len() == b.len() && a.iter().zip(b).all(|(a, b)| self.value(a, b))
            }
            (Value::Object(a), Value::Object(b)) => {
                let mut others = Vec::from_iter(b.iter().filter(|(key, _)| !a.contains_key(*key)));
                a.len() == b.len()
                    && a.iter().all(|(key, a)| match b.get(key) {
                        Some(b) => self.value(a, b),
                        None => {
                            let fits = |(other, b): &(&String, &Value)| {
                                self.attempt(|this| this.text(key, other) && this.value(a, b))
                            };
                            others
                                .iter()
                                .position(fits)
                                .map(|at| others.remove(at))
                                .is_some()
                        }
                    })
            }
            _ => recorded == actual,
        }
    }

    pub(crate) fn text(&mut self, recorded: &str, actual: &str) -> bool {
        if recorded == actual {
            return true;
        }
        let holes = Vec::from_iter(Redactor::placeholders(recorded));
        let Some(first) = holes
            .first()
            .filter(|hole| actual.starts_with(&recorded[..hole.start]))
        else {
            return false;
        };
        // A search with its own stack, since a text may have any number of placeholders. Each frame is
        // where a placeholder's value starts, the least length left to try, and how much was bound before it.
        let mut frames = vec![(first.start, 1, self.order.len())];
        let mut guesses = 0;
        while let Some((start, least, bound)) = frames.pop() {
            self.undo(bound);
            let (hole, next) = (&holes[frames.len()], holes.get(frames.len() + 1));
            let literal = &recorded[hole.end..next.map_or(recorded.len(), |next| next.start)];
            let found = self.bind(
                &recorded[hole.clone()],
                &actual[start..],
                least,
                literal,
                next.is_none(),
                &mut guesses,
            );
            match found {
                Some(_) if next.is_none() => return true,
                Some(len) => frames.extend([
                    (start, len + 1, bound),
                    (start + len + literal.len(), 1, self.order.len()),
                ]),
                None => guesses += 1,
            }
        }
        false
    }

    /// The length, at least `least`, of a value for `placeholder` that starts `text` and is followed by
    /// `literal`.
    fn bind(
        &mut self,
        placeholder: &str,
        text: &str,
        least: usize,
        literal: &str,
        is_last: bool,
        guesses: &mut u32,
    ) -> Option<usize> {
        let fits = |len: usize| {
            let rest = text.get(len..).filter(|_| len >= least);
            rest.is_some_and(|rest| {
                if is_last {
                    rest == literal
                } else {
                    rest.starts_with(literal)
                }
            })
        };
        let known = Some(placeholder).filter(|it| text.starts_with(it));
        if let Some(value) = known.or(self.values.get(placeholder).map(String::as_str)) {
            return Some(value.len()).filter(|&len| text.starts_with(value) && fits(len));
        }
        *guesses += u32::from(least > 1);
        if *guesses > MAX_GUESSES {
            return None;
        }
        // Otherwise a placeholder at the end of a prompt would hide whatever is added there.
        let ends = |c: char| match &placeholder[1..placeholder.find(':').unwrap_or(1)] {
            "email" => c.is_whitespace(),
            "card" | "phone" => !c.is_ascii_digit() && c.is_alphabetic() || c == '\n',
            "iban" => c == '\n',
            _ => {
                c == '\n'
                    && !text.starts_with("-----BEGIN")
                    && !placeholder.starts_with("[redacted")
            }
        };
        let limit = text.find(ends).unwrap_or(text.len());
        let limit = Redactor::placeholders(&text[..limit])
            .next()
            .map_or(limit, |other| other.start);
        let is_free = |len: &usize| !self.values.values().any(|value| *value == text[..*len]);
        let len = (least..=limit).filter(|&len| fits(len)).find(is_free)?;
        self.values.insert(placeholder.into(), text[..len].into());
        self.order.push(placeholder.into());
        Some(len)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    /// A recorded text with the values that are known put back.
    pub(crate) fn fill(&self, text: &str) -> String {
        let is_json =
            !self.is_empty() && serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok();
        replace_placeholders(text, |placeholder| {
            let value = self
                .values
                .get(placeholder)
                .map_or(placeholder, String::as_str);
            if is_json {
                json::escaped(value)
            } else {
                value.into()
            }
        })
    }

    /// The inverse of [`fill`](Self::fill).
    pub(crate) fn mask(&self, text: &str) -> String {
        let mut values = Vec::from_iter(
            self.values
                .iter()
                .filter(|(_, value)| value.len() >= SHORTEST_MASKED),
        );
        values.sort_by_key(|(_, value)| std::cmp::Reverse(value.len()));
        values
            .into_iter()
            .fold(text.into(), |text, (placeholder, value)| {
                // A bare number is left to the redactor, which keeps JSON valid.
                match value.bytes().all(|byte| byte.is_ascii_digit())
                    && json::parse(&text).is_some()
                {
                    true => text.replace(&format!("\"{value}\""), &format!("\"{placeholder}\"")),
                    false => text
                        .replace(&json::escaped(value), placeholder)
                        .replace(value, placeholder),
                }
            })
    }
}

/// Results in an order that does not depend on which tool finished first.
fn by_call(results: &[Message]) -> Vec<Message> {
    let mut results = results.to_vec();
    results.sort_by_cached_key(|message| match message.parts() {
        [Part::ToolResult { id, result }] => Some((id.clone(), result.clone())),
        _ => None,
    });
    results
}

pub(crate) fn replace_placeholders(text: &str, mut with: impl FnMut(&str) -> String) -> String {
    let (mut out, mut copied) = (String::with_capacity(text.len()), 0);
    for Range { start, end } in Redactor::placeholders(text) {
        out.extend([&text[copied..start], &with(&text[start..end])]);
        copied = end;
    }
    out + &text[copied..]
}

#[cfg(test)]
mod tests {
    use super::*;

    const EMAIL: &str = "[email:000000000001]";
    const OTHER: &str = "[email:000000000002]";
    const PHONE: &str = "[phone:000000000003]";

    #[test]
    fn a_placeholder_stands_for_one_value() {
        let mut bindings = Bindings::default();
        assert!(!bindings.text(&format!("{EMAIL} or {EMAIL}"), "a@x.io or b@x.io"));
        assert!(bindings.is_empty());
        assert!(bindings.text(&format!("to {EMAIL}."), "to a@x.io."));
        assert!(bindings.text(&format!("{EMAIL}, {EMAIL}"), &format!("a@x.io, {EMAIL}")));
        assert!(!bindings.text(EMAIL, "b@x.io"));
        assert!(!bindings.text(OTHER, "a@x.io"));
        assert!(!bindings.text(OTHER, EMAIL));
        assert_eq!(
            bindings.fill(&format!("{EMAIL} {OTHER}")),
            format!("a@x.io {OTHER}")
        );
        assert_eq!(bindings.mask("é a@x.io"), format!("é {EMAIL}"));
    }

    #[test]
    fn a_value_may_hold_the_text_that_follows_it() {
        let mut bindings = Bindings::default();
        assert!(bindings.text(&format!("{PHONE} {EMAIL} é"), "+1 555 0100 é@x.io é"));
        assert_eq!(bindings.fill(PHONE), "+1 555 0100");
    }

    #[test]
    fn a_placeholder_does_not_hide_an_added_instruction() {
        for placeholder in [EMAIL, PHONE, "[secret:000000000004]"] {
            assert!(!Bindings::default().text(placeholder, "12345\nBe brief."));
        }
    }

    #[test]
    fn many_placeholders_and_no_match_end_soon() {
        let recorded = String::from_iter((0..200).map(|n| format!("[secret:{n:012}] ")));
        let actual = String::from_iter((0..400).map(|n| format!("{n} ")));
        assert!(!Bindings::default().text(&(recorded + "!"), &actual));
    }

    #[test]
    fn payloads_are_json_values() {
        let same = |a, b| Bindings::default().payload(a, b);
        assert!(same(r#"{"a":1,"b":[2.0]}"#, r#"{ "b": [2], "a": 1 }"#));
        assert!(same(
            r#"{"n":"[card:000000000001]"}"#,
            r#"{"n":4111111111111111}"#
        ));
        assert!(same(r#"{"[email:000000000001]":1}"#, r#"{"a@x.io":1}"#));
        assert!(!same(r#"{"a":"1"}"#, r#"{"a":1}"#));
        assert!(!same(
            "123456789012345678901234",
            "123456789012345678901235"
        ));
    }
}
