//! One step, written for a terminal.

use std::io::{self, Write};

use anstyle::Style;
use runtail_mapping::{Decision, Message, Part};

use super::{Call, Change, Step, describe_part};
use crate::run::describe_decision;
use crate::terminal::{ACCENT, BAD, BOLD, DIM, GOOD, ODD, PLAIN, paint, shorten};
use crate::units::{self, count, counted};

const COLUMNS: usize = 110;
/// How many lines of a reply or a result are shown.
const LINES: usize = 12;
/// How many messages are shown from the start of a long list, and from its end.
const ENDS: (usize, usize) = (3, 9);

/// How much of a step is written.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Length {
    Short,
    Full,
}

struct Printer<'a, W> {
    out: &'a mut W,
    length: Length,
    left_out: bool,
}

impl Step {
    /// Writes what the step was given, what it chose, what came back and what changed after it.
    pub(crate) fn write(&self, of: usize, length: Length, out: &mut impl Write) -> io::Result<()> {
        let mut printer = Printer {
            out,
            length,
            left_out: false,
        };
        let title = format!("Step {} of {of}", self.number);
        let took = units::duration(self.facts.duration);
        let cost = self.facts.cost_usd.map(|usd| units::usd(Some(usd)));
        let facts = [self.agent.clone(), self.model().into(), took];
        printer.heading(&title, facts.into_iter().chain(cost))?;
        printer.decisions(&self.opening_decisions)?;
        printer.context(self)?;
        printer.heading("Tools on offer", [])?;
        match self.offered.is_empty() {
            true => printer.line(2, DIM, "none recorded")?,
            false => printer.text(2, PLAIN, &self.offered.join(", "))?,
        }
        printer.choice(self)?;
        if !self.calls.is_empty() {
            printer.heading("What came back", [])?;
            self.calls.iter().try_for_each(|it| printer.result(it))?;
        }
        printer.change(self.change.as_ref(), &self.decisions)?;
        if printer.left_out {
            writeln!(printer.out)?;
            printer.line(0, DIM, "Some text was left out; --full prints it all.")?;
        }
        Ok(())
    }
}

impl<W: Write> Printer<'_, W> {
    fn context(&mut self, step: &Step) -> io::Result<()> {
        let facts = &step.facts;
        let cached = facts.usage.cache_read.filter(|&tokens| tokens > 0);
        let full = (facts.usage.input.zip(facts.context_window))
            .filter(|&(used, window)| used >= window / 2);
        let bytes = facts.context_bytes.filter(|_| facts.usage.input.is_none());
        let sizes = [
            step.context_len.map(|len| counted(len, "message")),
            facts.usage.input.map(|tokens| counted(tokens, "token")),
            bytes.map(|bytes| counted(bytes, "byte")),
            cached.map(|tokens| format!("{} cached", count(tokens))),
            full.map(|(used, window)| format!("{} of the window", units::share(used, window))),
        ];
        self.heading("Context", sizes.into_iter().flatten())?;
        match &step.caveat {
            Some(caveat) => self.line(2, ODD, caveat)?,
            None if step.context.is_empty() => self.line(2, DIM, "messages were not recorded")?,
            None => {}
        }
        let numbered = (1..).zip(&step.context);
        self.messages(DIM, numbered.map(|(n, it)| (n.to_string(), it)).collect())
    }

    fn choice(&mut self, step: &Step) -> io::Result<()> {
        let tokens = step.facts.usage.output.map(|it| counted(it, "token"));
        let finish = step
            .facts
            .finish_reason
            .map(|it| format!("finish reason {it}"));
        self.heading("The model chose", tokens.into_iter().chain(finish))?;
        if step.facts.failed {
            let error = step.error.as_deref().unwrap_or("no cause was recorded");
            self.text(2, BAD, &format!("the call failed: {error}"))?;
        } else if step.reply.is_empty() && step.calls.is_empty() {
            self.line(2, DIM, "the reply was not recorded")?;
        }
        for part in step.said() {
            self.part(2, part)?;
        }
        for call in &step.calls {
            let arguments = call.arguments.as_deref().unwrap_or_default();
            self.text(2, ACCENT, format!("{} {arguments}", call.name).trim_end())?;
        }
        Ok(())
    }

    fn result(&mut self, call: &Call) -> io::Result<()> {
        let name = match call.number() {
            Some(number) => format!("tool {number}: {}", call.name),
            None => call.name.clone(),
        };
        let notes = [
            (DIM, call.duration.map(units::duration).unwrap_or_default()),
            (BAD, if call.failed() { "failed" } else { "" }.into()),
            (ODD, call.oddities().join(", ")),
        ];
        write!(self.out, "  {}", paint(PLAIN, &shorten(&name, COLUMNS)))?;
        for (style, note) in notes.iter().filter(|(_, note)| !note.is_empty()) {
            write!(self.out, "  {}", paint(*style, note))?;
        }
        writeln!(self.out)?;
        if let Some(error) = &call.error {
            self.text(4, BAD, error)?;
        }
        match call.distinct_result() {
            Some(result) => self.text(4, PLAIN, result),
            None => Ok(()),
        }
    }

    fn change(&mut self, change: Option<&Change>, decisions: &[Decision]) -> io::Result<()> {
        let Some(change) = change else {
            self.heading("Afterwards", [])?;
            self.decisions(decisions)?;
            return self.line(2, DIM, "no step continues this one");
        };
        self.heading(
            &format!("Before step {}", change.next),
            change.notes.clone(),
        )?;
        self.decisions(decisions)?;
        if let Some(vanished) = &change.vanished {
            self.line(2, BAD.bold(), &format!("! {vanished}"))?;
        }
        let removed = change.removed.iter();
        self.messages(
            BAD,
            removed
                .map(|(at, it)| (format!("- {}", at + 1), it))
                .collect(),
        )?;
        self.messages(
            GOOD,
            change.added.iter().map(|it| ("+".into(), it)).collect(),
        )
    }

    fn decisions(&mut self, decisions: &[Decision]) -> io::Result<()> {
        decisions.iter().try_for_each(|decision| {
            let text = format!("◆ {}  {}", decision.kind(), describe_decision(decision));
            self.text(2, ACCENT, &text)
        })
    }

    fn messages(&mut self, style: Style, messages: Vec<(String, &Message)>) -> io::Result<()> {
        let hidden = match self.length {
            Length::Short if messages.len() > ENDS.0 + ENDS.1 + 1 => {
                ENDS.0..messages.len() - ENDS.1
            }
            _ => 0..0,
        };
        for (index, (mark, message)) in messages.iter().enumerate() {
            if hidden.contains(&index) {
                if index == hidden.start {
                    self.left_out = true;
                    self.line(7, DIM, &format!("… {} more", hidden.len()))?;
                }
                continue;
            }
            let label = paint(style, &format!("{mark:<4} {:<9}", message.role()));
            if self.length == Length::Full {
                writeln!(self.out, "  {label}")?;
                message.parts().iter().try_for_each(|it| self.part(7, it))?;
            } else {
                let texts: Vec<_> = message.parts().iter().map(labelled).collect();
                let words = texts.iter().flat_map(|text| text.split_whitespace());
                let line = words.take(COLUMNS).collect::<Vec<_>>().join(" ");
                let short = shorten(&line, COLUMNS - 16);
                self.left_out |= short.ends_with('…');
                writeln!(self.out, "  {label} {short}")?;
            }
        }
        Ok(())
    }

    fn part(&mut self, indent: usize, part: &Part) -> io::Result<()> {
        self.text(indent, PLAIN, &labelled(part))
    }

    /// Text of any length, indented so that it cannot pass for a heading.
    fn text(&mut self, indent: usize, style: Style, text: &str) -> io::Result<()> {
        let mut lines = text.lines().map(|line| line.replace('\t', "    "));
        if self.length == Length::Full {
            return lines.try_for_each(|line| self.line(indent, style, &line));
        }
        for line in lines.by_ref().take(LINES) {
            let short = shorten(&line, 4 * COLUMNS);
            self.left_out |= short.ends_with('…') && short != line;
            self.line(indent, style, &short)?;
        }
        match lines.count() as u64 {
            0 => Ok(()),
            more => {
                self.left_out = true;
                self.line(indent, DIM, &format!("… {}", counted(more, "more line")))
            }
        }
    }

    fn heading(&mut self, title: &str, facts: impl IntoIterator<Item = String>) -> io::Result<()> {
        let facts = facts.into_iter().collect::<Vec<_>>().join(", ");
        let facts = paint(PLAIN, &shorten(&facts, 4 * COLUMNS));
        let line = format!("{}  {facts}", paint(BOLD, title));
        writeln!(self.out, "\n{}", line.trim_end())
    }

    fn line(&mut self, indent: usize, style: Style, text: &str) -> io::Result<()> {
        writeln!(self.out, "{:indent$}{}", "", paint(style, text))
    }
}

fn labelled(part: &Part) -> String {
    match describe_part(part) {
        (Some(kind), text) => format!("[{kind}] {text}"),
        (None, text) => text.into(),
    }
}
