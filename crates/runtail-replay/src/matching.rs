//! Whether what a replay does is what was recorded, given that a placeholder stands for any one value.

use std::collections::BTreeMap;
use std::ops::Range;

use foldhash::HashSet;
use runtail::{Message, Part, Role, ToolDefinition};
use runtail_core::content::Redactor;
use serde_json::Value;

use crate::json;
use crate::mask::Mask;

/// How many wrong guesses at where a placeholder's value ends one comparison may make.
const MAX_GUESSES: u32 = 10_000;
/// No placeholder is longer.
const PLACEHOLDER_BYTES: usize = 32;

/// The value that each placeholder has turned out to stand for.
#[derive(Clone, Default)]
pub(crate) struct Bindings {
    values: BTreeMap<String, String>,
    /// Placeholders in the order they were bound, so that a failed comparison can be undone.
    order: Vec<String>,
    /// The values again: two placeholders never stand for the same one.
    taken: HashSet<String>,
    /// The digests of messages found alike, since each later request repeats them.
    alike: HashSet<(u128, u128)>,
    /// Those in order, each with how many placeholders were bound by then.
    alike_since: Vec<((u128, u128), usize)>,
}

/// What matters of a message. Call ids, reasoning, how text is split into parts, the role that carries tool
/// results, and any name but a user's do not: frameworks differ in those.
pub(crate) struct Gist<'a> {
    pub(crate) role: Role,
    pub(crate) author: Option<&'a str>,
    pub(crate) text: std::borrow::Cow<'a, str>,
    /// A label, and a payload that may be JSON.
    pub(crate) items: Vec<(String, &'a str)>,
}

impl<'a> Gist<'a> {
    pub(crate) fn of(message: &'a Message) -> Self {
        let (role, mut parts) = (role_of(message), Vec::from_iter(message.parts()));
        if role == Role::Tool {
            parts.sort_by_key(|part| match part {
                Part::ToolResult { id, .. } => id.as_deref(),
                _ => None,
            });
        }
        let items = parts.into_iter().filter_map(|part| match part {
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
            role,
            author: message.name().filter(|_| role == Role::User),
            text: message.text(),
            items: items.collect(),
        }
    }
}

fn role_of(message: &Message) -> Role {
    let is_result = |part: &Part| matches!(part, Part::ToolResult { .. });
    match message.parts() {
        parts @ [_, ..] if parts.iter().all(is_result) => Role::Tool,
        _ => message.role(),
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

    /// Whether `compare` succeeds with no placeholder given a new value.
    pub(crate) fn as_they_are(&mut self, compare: impl FnOnce(&mut Self) -> bool) -> bool {
        let bound = self.order.len();
        self.attempt(|this| compare(this) && this.order.len() == bound)
    }

    fn undo(&mut self, bound: usize) {
        for placeholder in self.order.drain(bound..) {
            let value = self.values.remove(&placeholder);
            self.taken.remove(&value.unwrap_or_default());
        }
        while let Some((pair, _)) = self.alike_since.pop_if(|(_, since)| *since > bound) {
            self.alike.remove(&pair);
        }
    }

    /// Whether two contexts are the same. The results of parallel calls may come in any order.
    pub(crate) fn messages(&mut self, recorded: &[Message], actual: &[Message]) -> bool {
        let are_results =
            |a: &Message, b: &Message| role_of(a) == Role::Tool && role_of(b) == Role::Tool;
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
        let pair = (recorded.digest(), actual.digest());
        if pair.0 == pair.1 || self.alike.contains(&pair) {
            return true;
        }
        let is_alike = self.gist(&Gist::of(recorded), &Gist::of(actual));
        if is_alike {
            self.alike.insert(pair);
            self.alike_since.push((pair, self.order.len()));
        }
        is_alike
    }

    fn gist(&mut self, recorded: &Gist<'_>, actual: &Gist<'_>) -> bool {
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
            || recorded == actual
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
        let starts_another = |at: usize| {
            let near = &text[at..text.floor_char_boundary(at + PLACEHOLDER_BYTES)];
            (Redactor::placeholders(near).next()).is_some_and(|other| other.start == 0)
        };
        let within = text.char_indices();
        let within = within.take_while(|&(at, c)| !(ends(c) || c == '[' && starts_another(at)));
        let mut lens = within.map(|(at, c)| at + c.len_utf8());
        let len = lens.find(|&len| fits(len) && !self.taken.contains(&text[..len]))?;
        self.taken.insert(text[..len].into());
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

    /// Each placeholder, with its value.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.values.iter().map(|(key, value)| (&**key, &**value))
    }

    /// The inverse of [`fill`](Self::fill).
    pub(crate) fn mask(&self) -> Mask {
        Mask::new(self.iter())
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
        assert_eq!(bindings.mask().apply("é a@x.io"), format!("é {EMAIL}"));
    }

    #[test]
    fn messages_are_not_alike_once_their_values_are_undone() {
        let mut bindings = Bindings::default();
        let messages = |texts: [&str; 2]| texts.map(Message::user);
        let recorded = messages([EMAIL, "thanks"]);
        assert!(!bindings.messages(&recorded, &messages(["a@x.io", "no"])));
        assert!(bindings.messages(&recorded, &messages(["b@x.io", "thanks"])));
        assert!(!bindings.messages(&recorded, &messages(["a@x.io", "thanks"])));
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
