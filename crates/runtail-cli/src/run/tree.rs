//! A run's spans as an indented tree.

use std::io::{self, Write};
use std::time::Duration;

use foldhash::HashMap;
use opentelemetry::SpanId;
use runtail_core::summary::ToolUse;
use runtail_mapping::{Decision, Mapping, SpanRole, SpanSource, keys};

use super::notes::{Notes, describe_decision, repeat_notes, span_notes};
use super::row::{oddities, style_of};
use super::{Calls, Run, RunSpan};
use crate::table::Align::{Left, Right};
use crate::table::{Cells, Table};
use crate::terminal::{ACCENT, BAD, BOLD, DIM, ODD, PLAIN, paint, shorten};
use crate::units::{self, count, counted};

/// Deeper spans are indented no further.
const MAX_INDENT: usize = 24;

/// Which spans a tree has.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Detail {
    /// Agents, calls, decisions and errors, with the spans above them.
    Calls,
    All,
}

/// A line of the tree.
pub(crate) struct Line {
    pub(crate) kind: Kind,
    pub(crate) label: String,
    /// From the start of the run.
    pub(crate) at: Duration,
    /// Only a span takes time.
    pub(crate) took: Option<Duration>,
    pub(crate) failed: bool,
    pub(crate) notes: Notes,
    pub(crate) depth: usize,
    is_last: bool,
}

/// What a [`Line`] stands for. Steps and tool calls have their numbers.
#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Agent,
    Step(usize),
    Tool(usize),
    Decision,
    Other,
}

struct Node<'a> {
    what: What<'a>,
    start: u64,
    parent: Option<usize>,
}

enum What<'a> {
    Span(&'a RunSpan<'a>),
    Decision(Decision),
    /// A tool call that has no span, with its number.
    Asked(usize, &'a ToolUse),
}

impl Run<'_> {
    /// Writes a few lines with the run's outcome and totals.
    pub(crate) fn write_heading(&self, out: &mut impl Write) -> io::Result<()> {
        let run = &self.summary;
        writeln!(
            out,
            "{}  {}  {}  {} UTC, {}",
            paint(ACCENT, &run.trace_id.to_string()),
            paint(BOLD, &shorten(&run.agent, 60)),
            paint(style_of(run.termination), run.termination.as_str()),
            units::clock(run.start),
            units::duration(run.duration()),
        )?;
        writeln!(
            out,
            "{}, {}, {} tokens in ({} cached), {} out, cost {}",
            counted(run.model_calls, "step"),
            counted(run.tool_calls, "tool call"),
            count(run.input_tokens),
            count(run.cache_read_tokens),
            count(run.output_tokens),
            run.cost_usd
                .map_or("unknown".into(), |usd| units::usd(Some(usd))),
        )?;
        let verdict = if self.sampling.kept {
            "kept"
        } else {
            "dropped"
        };
        let reasons = if self.sampling.why.is_empty() {
            &self.sampling.reasons
        } else {
            &self.sampling.why
        };
        for (label, style, items) in [
            ("noted", ODD, &oddities(run)),
            ("tags", PLAIN, &run.tags),
            (verdict, PLAIN, reasons),
        ] {
            if !items.is_empty() {
                writeln!(
                    out,
                    "{label}: {}",
                    paint(style, &shorten(&items.join("; "), 400))
                )?;
            }
        }
        Ok(())
    }

    /// Writes the spans, each below its parent and in order of their start.
    pub(crate) fn write_tree(&self, detail: Detail, out: &mut impl Write) -> io::Result<()> {
        let (lines, hidden) = self.tree(detail);
        let mut table = Table::new(&[("AT", Right), ("TOOK", Right), ("SPAN", Left), ("", Left)]);
        let mut rails = Vec::new();
        for line in lines {
            rails.truncate(line.depth);
            let above = rails.iter().skip(1).take(MAX_INDENT).copied();
            let branch =
                (line.depth > 0).then_some(if line.is_last { "└─ " } else { "├─ " });
            let indent = above.chain(branch).collect();
            rails.push(if line.is_last { "   " } else { "│  " });
            table.push(line.cells(indent));
        }
        table.write(out)?;
        if hidden > 0 {
            let note = format!(
                "and {}, which `runtail show --all` lists",
                counted(hidden as u64, "other span")
            );
            writeln!(out, "{}", paint(DIM, &note))?;
        }
        Ok(())
    }

    /// The lines of the tree from top to bottom, and how many spans have none.
    pub(crate) fn tree(&self, detail: Detail) -> (Vec<Line>, usize) {
        let calls = self.calls();
        let nodes = self.nodes(&calls);
        let shown = shown(&nodes, detail);
        // Latest first, because they are taken from a stack.
        let mut order: Vec<_> = (0..nodes.len()).filter(|&index| shown[index]).collect();
        order.sort_by_key(|&index| std::cmp::Reverse((nodes[index].start, index)));
        let mut children: HashMap<Option<usize>, Vec<usize>> = HashMap::default();
        for &index in &order {
            children.entry(nodes[index].parent).or_default().push(index);
        }
        let roots = children.remove(&None).unwrap_or_default();
        let mut stack: Vec<_> = roots.into_iter().map(|root| (root, 0, true)).collect();
        let mut lines = Vec::new();
        while let Some((index, depth, is_last)) = stack.pop() {
            lines.push(Line {
                depth,
                is_last,
                ..self.line(&nodes[index], &calls)
            });
            let below = children.remove(&Some(index)).unwrap_or_default();
            let below = below.into_iter().enumerate();
            stack.extend(below.map(|(nth, child)| (child, depth + 1, nth == 0)));
        }
        (lines, nodes.len() - order.len())
    }

    /// The spans first, at their own indexes, then what hangs from them. Parents form no cycle.
    fn nodes<'a>(&'a self, calls: &Calls<'a>) -> Vec<Node<'a>> {
        let by_id: HashMap<SpanId, usize> = self
            .spans
            .iter()
            .map(|span| span.view.span_id)
            .zip(0..)
            .collect();
        let (mut nodes, mut extras) = (Vec::new(), Vec::new());
        for (index, span) in self.spans.iter().enumerate() {
            let mut what = What::Span(span);
            for (time, decision) in Mapping::read_decisions(&span.view) {
                match span.view.name() == keys::DECISION {
                    true => what = What::Decision(decision),
                    false => extras.push(Node {
                        what: What::Decision(decision),
                        start: time,
                        parent: Some(index),
                    }),
                }
            }
            let asked = calls
                .tools
                .get(&span.view.span_id)
                .filter(|_| span.facts.role != SpanRole::Tool);
            for &(number, tool) in asked.into_iter().flatten() {
                extras.push(Node {
                    what: What::Asked(number, tool),
                    start: span.view.end,
                    parent: Some(index),
                });
            }
            nodes.push(Node {
                what,
                start: span.view.start,
                parent: by_id.get(&span.view.parent_id).copied(),
            });
        }
        cut_cycles(&mut nodes);
        nodes.append(&mut extras);
        nodes
    }

    fn line(&self, node: &Node<'_>, calls: &Calls<'_>) -> Line {
        let since = |from: u64, to: u64| Duration::from_nanos(to.saturating_sub(from));
        let (took, (kind, label), notes) = match &node.what {
            What::Span(span) => (
                Some(since(span.view.start, span.view.end)),
                label(span, calls),
                span_notes(span, calls),
            ),
            What::Decision(decision) => (
                None,
                (Kind::Decision, format!("◆ {}", decision.kind())),
                vec![(PLAIN, describe_decision(decision))],
            ),
            What::Asked(number, tool) => (
                None,
                (
                    Kind::Tool(*number),
                    format!("tool {number}: {}", tool.name()),
                ),
                repeat_notes(tool).map(|note| (ODD, note)).collect(),
            ),
        };
        Line {
            kind,
            label,
            at: since(self.summary.start, node.start),
            took,
            failed: matches!(node.what, What::Span(span) if span.facts.failed),
            notes,
            depth: 0,
            is_last: true,
        }
    }
}

impl Line {
    fn cells(self, indent: String) -> Cells {
        let style = match self.kind {
            _ if self.failed => BAD,
            Kind::Agent => BOLD,
            Kind::Step(_) | Kind::Tool(_) => PLAIN,
            Kind::Decision => ACCENT,
            Kind::Other => DIM,
        };
        let notes = (self.notes.into_iter())
            .flat_map(|(style, note)| [(PLAIN, ", ".into()), (style, shorten(&note, 120))]);
        Cells::default()
            .add_styled(DIM, units::duration(self.at))
            .add(self.took.map(units::duration).unwrap_or_default())
            .add_parts([(DIM, indent), (style, shorten(&self.label, 48))])
            .add_parts(notes.skip(1))
    }
}

/// A damaged trace may have spans that are their own ancestors. One of each ring becomes a root.
fn cut_cycles(nodes: &mut [Node<'_>]) {
    let mut reached_from = vec![None; nodes.len()];
    for first in 0..nodes.len() {
        let mut next = Some(first);
        while let Some(index) = next.filter(|&index| reached_from[index].is_none()) {
            reached_from[index] = Some(first);
            next = nodes[index].parent;
        }
        if let Some(ring) = next.filter(|&index| reached_from[index] == Some(first)) {
            nodes[ring].parent = None;
        }
    }
}

fn shown(nodes: &[Node<'_>], detail: Detail) -> Vec<bool> {
    let mut shown = vec![detail == Detail::All; nodes.len()];
    for (index, node) in nodes.iter().enumerate() {
        let matters = match node.what {
            What::Span(span) => span.facts.role != SpanRole::Other || span.facts.failed,
            _ => true,
        };
        let mut next = matters.then_some(index);
        while let Some(index) = next.filter(|&index| !shown[index]) {
            shown[index] = true;
            next = nodes[index].parent;
        }
    }
    shown
}

/// Calls are named alike in every dialect. A span that only wraps one keeps its own name.
fn label(span: &RunSpan<'_>, calls: &Calls<'_>) -> (Kind, String) {
    let (id, name) = (span.view.span_id, span.view.name());
    let tool = calls.tools.get(&id).and_then(|tools| tools.first());
    let is_agent = span.facts.role == SpanRole::Agent;
    match (calls.steps.get(&id), tool, &span.facts.agent) {
        (Some(&(number, step)), ..) => {
            let model = step.served_model().or(step.request_model()).unwrap_or(name);
            (Kind::Step(number), format!("step {number}: {model}"))
        }
        (_, Some(&(number, tool)), _) => {
            let own = Some(tool.name()).filter(|own| !own.is_empty());
            (
                Kind::Tool(number),
                format!("tool {number}: {}", own.unwrap_or(name)),
            )
        }
        (.., Some(agent)) if is_agent => (Kind::Agent, format!("agent {agent}")),
        _ if is_agent => (Kind::Agent, name.into()),
        _ => (Kind::Other, name.into()),
    }
}
