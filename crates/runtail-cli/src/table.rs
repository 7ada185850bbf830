//! Columns that line up.

use std::io::{self, Write};

use anstyle::Style;
use unicode_width::UnicodeWidthStr;

use crate::terminal::{self, BOLD, PLAIN};

/// Parts the cells of a row. No cell has one, because cells are made safe.
const SEPARATOR: char = '\x1f';
/// How many rows an endless table holds back.
const PAGE: usize = 10_000;

/// Which side of its column a cell keeps to.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Align {
    Left,
    Right,
}

/// A table that is printed once all its rows are known.
pub(crate) struct Table {
    columns: Vec<(Align, usize)>,
    /// A row is one string, because there can be very many. Each cell is its width and its text.
    rows: Vec<Box<str>>,
    has_content: bool,
}

/// One row of a [`Table`].
#[derive(Default)]
pub(crate) struct Cells {
    text: String,
    widths: Vec<usize>,
}

impl Cells {
    /// Adds a cell, which may be any text from a trace.
    pub(crate) fn add(self, text: impl AsRef<str>) -> Self {
        self.add_styled(PLAIN, text)
    }

    pub(crate) fn add_styled(self, style: Style, text: impl AsRef<str>) -> Self {
        self.add_parts([(style, text)])
    }

    /// Adds a cell whose parts differ in style.
    pub(crate) fn add_parts(
        mut self,
        parts: impl IntoIterator<Item = (Style, impl AsRef<str>)>,
    ) -> Self {
        let (mut width, mut painted) = (0, String::new());
        for (style, text) in parts {
            width += terminal::safe(text.as_ref()).width();
            painted += &terminal::paint(style, text.as_ref());
        }
        self.text += &format!("{width}{SEPARATOR}{painted}{SEPARATOR}");
        self.widths.push(width);
        self
    }
}

impl Table {
    /// A table with these headings.
    pub(crate) fn new(columns: &[(&str, Align)]) -> Self {
        let mut table = Self {
            columns: columns.iter().map(|&(_, align)| (align, 0)).collect(),
            rows: Vec::new(),
            has_content: false,
        };
        let headings = columns.iter().map(|(heading, _)| heading);
        table.push(headings.fold(Cells::default(), |row, heading| {
            row.add_styled(BOLD, heading)
        }));
        table
    }

    pub(crate) fn push(&mut self, cells: Cells) {
        for ((_, widest), width) in self.columns.iter_mut().zip(cells.widths) {
            *widest = width.max(*widest);
        }
        self.has_content |= !self.rows.is_empty();
        self.rows.push(cells.text.as_str().into());
    }

    /// Adds a row to a table that may be endless, and writes those before it if they are many.
    /// A column can then widen from one such page to the next.
    pub(crate) fn stream(&mut self, cells: Cells, out: &mut impl Write) -> io::Result<()> {
        if self.rows.len() > PAGE {
            self.write(out)?;
            self.rows.clear();
        }
        self.push(cells);
        Ok(())
    }

    /// Writes the table, unless it has only its headings.
    pub(crate) fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let mut line = String::new();
        for row in self.rows.iter().filter(|_| self.has_content) {
            line.clear();
            let mut pieces = row.split(SEPARATOR);
            for &(align, widest) in &self.columns {
                let (Some(width), Some(text)) = (pieces.next(), pieces.next()) else {
                    break;
                };
                let padding = " ".repeat(widest - width.parse().unwrap_or(widest));
                match align {
                    Align::Left => line.extend([text, &padding, "  "]),
                    Align::Right => line.extend([&padding, text, "  "]),
                }
            }
            writeln!(out, "{}", line.trim_end())?;
        }
        Ok(())
    }
}
