//! Showing how a call differs from the recorded one.

use std::fmt::Write;
use std::time::Duration;

use foldhash::HashSet;
use runtail::intercept::ModelRequest;
use runtail::{Message, ToolDefinition};
use runtail_core::content::Redactor;
use similar::{ChangeTag, TextDiff};

use crate::json;
use crate::matching::{Bindings, Gist, MEDIA};
use crate::recording::Step;

const MAX_LINES: usize = 40;
/// Longer lines are folded, so that what differs in them can be seen.
const LINE_CHARS: usize = 110;
const PATIENCE: Duration = Duration::from_millis(500);

/// Whether a request is the recorded one. What was not recorded of it cannot differ.
pub(crate) fn is_same(recorded: &Step, actual: &ModelRequest<'_>, bindings: &mut Bindings) -> bool {
    (recorded.model.is_empty() || recorded.model == actual.model)
        && bindings.attempt(|bindings| {
            (recorded.messages.is_empty() || bindings.messages(&recorded.messages, actual.messages))
                && bindings.tools(&recorded.tools, actual.tools)
        })
}

/// How a request differs from the recorded one.
pub(crate) fn of_requests(
    recorded: &Step,
    actual: &ModelRequest<'_>,
    bindings: &mut Bindings,
) -> String {
    let (mut old, mut new) = (String::new(), String::new());
    if !recorded.model.is_empty() && recorded.model != actual.model {
        (old, new) = (
            format!("model {}\n", recorded.model),
            format!("model {}\n", actual.model),
        );
    }
    if !bindings.tools(&recorded.tools, actual.tools) {
        old += &show_tools(&recorded.tools);
        new += &show_tools(actual.tools);
    }
    let (a, b) = (&recorded.messages[..], actual.messages);
    let mut place = String::new();
    if !a.is_empty() && !bindings.messages(a, b) {
        let mut same = |(a, b): &(&Message, &Message)| bindings.message(a, b);
        let head = a.iter().zip(b).take_while(&mut same).count();
        let tail = a[head..]
            .iter()
            .rev()
            .zip(b[head..].iter().rev())
            .take_while(same)
            .count();
        old.extend(a[head..a.len() - tail].iter().map(show_message));
        new.extend(b[head..b.len() - tail].iter().map(show_message));
        place = format!(
            " at message {} ({} recorded, {} sent)",
            head + 1,
            a.len(),
            b.len()
        );
    }
    format!(
        "the request differs from the recording{place}\n{}",
        of_texts(&old, &new, bindings)
    )
}

/// The lines that differ: `-` as recorded and `+` as replayed. Secrets stay out, since CI logs are kept.
pub(crate) fn of_texts(recorded: &str, actual: &str, bindings: &Bindings) -> String {
    let mask = bindings.mask();
    let [old, new] = [recorded, actual].map(|text| fold(&without_secrets(&mask.apply(text))));
    let diff = TextDiff::configure()
        .timeout(PATIENCE)
        .diff_lines(&old, &new);
    let mut lines = Vec::new();
    for (nth, group) in diff.grouped_ops(2).iter().enumerate() {
        lines.extend((nth > 0).then(|| "  ...".into()));
        for change in group.iter().flat_map(|op| diff.iter_changes(op)) {
            let sign = match change.tag() {
                ChangeTag::Equal => ' ',
                ChangeTag::Delete => '-',
                ChangeTag::Insert => '+',
            };
            lines.push(format!("{sign} {}", change.value().trim_end_matches('\n')));
        }
    }
    if lines.len() > MAX_LINES {
        let left_out = format!("  ... and {} more lines", lines.len() - MAX_LINES);
        lines.splice(MAX_LINES.., [left_out]);
    }
    lines.join("\n")
}

pub(crate) fn without_secrets(text: &str) -> String {
    let key = Redactor::key_from(&format!("{:?}", *PROCESS_KEY));
    Redactor::new(key, &[], None)
        .map_or_else(|_| String::new(), |redactor| redactor.redact(text).into())
}

/// A placeholder made with a known key could be searched back to a short secret.
static PROCESS_KEY: std::sync::LazyLock<u128> =
    std::sync::LazyLock::new(|| Message::user("").digest());

/// Measures the share of words that a text has in common with `wanted`.
pub(crate) fn likeness_to(wanted: &str) -> impl Fn(&str) -> f32 {
    fn words(text: &str) -> HashSet<&str> {
        text.split(|c: char| !c.is_alphanumeric()).collect()
    }
    let wanted = words(wanted);
    move |text| {
        let words = words(text);
        let common = words.iter().filter(|word| wanted.contains(*word)).count();
        common as f32 / (words.len() + wanted.len() - common) as f32
    }
}

fn fold(text: &str) -> String {
    let mut folded = String::new();
    for line in text.split_terminator('\n') {
        for (nth, c) in line.chars().enumerate() {
            if nth > 0 && nth % LINE_CHARS == 0 {
                folded.push('\n');
            }
            match c {
                '\r' => folded.push_str("\\r"),
                _ => folded.push(c),
            }
        }
        folded.push('\n');
    }
    folded
}

/// A text that two messages share unless they differ in something that matters.
pub(crate) fn show_message(message: &Message) -> String {
    let gist = Gist::of(message);
    let mut text = format!(
        "[{}{}]\n",
        gist.role,
        gist.author.map_or(String::new(), |name| format!(" {name}"))
    );
    if !gist.text.is_empty() {
        text.extend([&gist.text, "\n"]);
    }
    for (label, payload) in gist.items {
        let payload = if label == MEDIA {
            payload.into()
        } else {
            json::canonical(payload)
        };
        let _ = writeln!(text, "{label}: {payload}");
    }
    text
}

fn show_tools(tools: &[ToolDefinition]) -> String {
    let mut shown = Vec::from_iter(tools.iter().map(|tool| {
        let details = [&tool.description, &tool.parameters].into_iter().flatten();
        format!("[tool {}]\n", tool.name)
            + &String::from_iter(details.map(|text| json::canonical(text) + "\n"))
    }));
    shown.sort();
    shown.concat()
}
