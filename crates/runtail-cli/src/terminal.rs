//! Everything that reaches the terminal: results, warnings, progress, and text from traces.

use std::borrow::Cow;
use std::fmt::Display;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::sync::LazyLock;

use anstream::{AutoStream, ColorChoice};
use anstyle::{AnsiColor, Style};
use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;
use unicode_width::UnicodeWidthChar;

pub(crate) const PLAIN: Style = Style::new();
pub(crate) const BOLD: Style = Style::new().bold();
pub(crate) const DIM: Style = Style::new().dimmed();
pub(crate) const BAD: Style = AnsiColor::Red.on_default();
pub(crate) const ODD: Style = AnsiColor::Yellow.on_default();
pub(crate) const GOOD: Style = AnsiColor::Green.on_default();
pub(crate) const ACCENT: Style = AnsiColor::Cyan.on_default();

/// Draws on stderr, and only if that is a terminal.
static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Buffered standard output. Flush it at the end, so that a failed write is reported.
pub(crate) fn stdout() -> impl Write {
    BufWriter::with_capacity(1 << 16, AboveBars)
}

/// Standard output, which on a terminal must not be mixed up with progress bars.
struct AboveBars;

impl Write for AboveBars {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match io::stdout().is_terminal() {
            true => BARS.suspend(|| io::stdout().write(bytes)),
            false => io::stdout().write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stdout().flush()
    }
}

/// Text from a trace as it may be shown: on one line, unable to steer the terminal, and in `style`
/// if standard output takes colour.
pub(crate) fn paint(style: Style, text: &str) -> String {
    static COLOUR: LazyLock<bool> =
        LazyLock::new(|| AutoStream::choice(&io::stdout()) != ColorChoice::Never);
    match *COLOUR && !text.is_empty() {
        true => format!("{style}{}{style:#}", safe(text)),
        false => safe(text).into_owned(),
    }
}

/// Spells out every character that could steer a terminal or reorder a line.
pub(crate) fn safe(text: &str) -> Cow<'_, str> {
    spell_out(text, |c| c.escape_default().to_string())
}

fn spell_out(text: &str, spell: impl Fn(char) -> String) -> Cow<'_, str> {
    let steers =
        |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(steers) {
        return text.into();
    }
    let mut spelled = String::with_capacity(text.len() + 16);
    for c in text.chars() {
        match steers(c) {
            true => spelled.push_str(&spell(c)),
            false => spelled.push(c),
        }
    }
    spelled.into()
}

/// [`safe`] text of at most `columns` columns.
pub(crate) fn shorten(text: &str, columns: usize) -> String {
    let text = safe(text);
    let mut used = 0;
    let mut cut = 0;
    for (index, c) in text.char_indices() {
        if used < columns {
            cut = index;
        }
        // Counting marks as one column bounds the length in bytes too.
        used += c.width().unwrap_or(1).max(1);
        if used > columns {
            return format!("{}…", &text[..cut]);
        }
    }
    text.into_owned()
}

/// Writes `value` as a line of JSON that is as safe to print as [`safe`] text.
pub(crate) fn json_line(out: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    json_text_line(out, &serde_json::to_string(value)?)
}

/// Writes compact JSON and a newline. JSON itself lets DEL and the 8-bit controls through.
pub(crate) fn json_text_line(out: &mut impl Write, json: &str) -> io::Result<()> {
    let json = match json.is_ascii() && !json.contains('\x7f') {
        true => json.into(),
        false => spell_out(json, |c| format!("\\u{:04x}", u32::from(c))),
    };
    writeln!(out, "{json}")
}

/// Says on stderr something that is not a result.
pub(crate) fn note(message: impl Display) {
    say(PLAIN, "", message);
}

/// Says on stderr that the results may not be what the user expects.
pub(crate) fn warn(message: impl Display) {
    say(ODD.bold(), "warning: ", message);
}

/// Says on stderr why the command stopped.
pub(crate) fn error(message: impl Display) {
    say(BAD.bold(), "error: ", message);
}

fn say(style: Style, label: &str, message: impl Display) {
    let message = message.to_string();
    let lines: Vec<_> = message.lines().map(safe).collect();
    // With stderr gone there is nowhere left to complain.
    let _ = BARS.suspend(|| {
        writeln!(
            anstream::stderr(),
            "{style}{label}{style:#}{}",
            lines.join("\n")
        )
    });
}

/// A bar that counts bytes towards `total`, if that is known.
pub(crate) fn byte_progress(total: Option<u64>) -> ProgressBar {
    match total {
        Some(_) => progress(total, "reading {bar:30} {bytes} of {total_bytes}"),
        None => progress(total, "reading {bytes}"),
    }
}

/// A bar that counts traces.
pub(crate) fn trace_progress(total: usize) -> ProgressBar {
    progress(
        Some(total as u64),
        "summing {bar:30} {human_pos} of {human_len} traces",
    )
}

/// A count of delivered spans.
pub(crate) fn span_progress() -> ProgressBar {
    progress(None, "delivered {human_pos} spans")
}

/// A bar drawn by an indicatif `template`.
pub(crate) fn progress(total: Option<u64>, template: &str) -> ProgressBar {
    let bar = total.map_or_else(ProgressBar::no_length, ProgressBar::new);
    let style = ProgressStyle::with_template(template).expect("the template is valid");
    BARS.add(bar.with_style(style).with_finish(ProgressFinish::AndClear))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn controls_are_spelled_out() {
        assert_eq!(
            safe("a\x1b[2J\n\u{9b}é\u{202e}"),
            r"a\u{1b}[2J\n\u{9b}é\u{202e}"
        );
    }

    #[test]
    fn shortening_counts_columns() {
        assert_eq!(shorten("abcde", 5), "abcde");
        assert_eq!(shorten("abcdef", 5), "abcd…");
        assert_eq!(shorten("日本語です", 6), "日本…");
    }

    #[test]
    fn json_keeps_its_meaning() {
        let (text, mut line) = ("\x1b\x7f\u{9b}\u{202e}é", Vec::new());
        json_line(&mut line, &text).unwrap();
        assert_eq!(line, "\"\\u001b\\u007f\\u009b\\u202eé\"\n".as_bytes());
        assert_eq!(serde_json::from_slice::<String>(&line).unwrap(), text);
    }
}
