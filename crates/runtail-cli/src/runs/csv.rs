//! Rows as CSV that a spreadsheet takes as data.

use serde_json::Value;

use crate::terminal;

/// One line of CSV, with its newline.
pub(super) fn line(values: impl Iterator<Item = Value>) -> anyhow::Result<Vec<u8>> {
    let mut line = csv::Writer::from_writer(Vec::new());
    line.write_record(values.map(cell))?;
    Ok(line.into_inner()?)
}

fn cell(value: Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => inert(&text),
        Value::Array(items) => items.into_iter().map(cell).collect::<Vec<_>>().join("; "),
        number_or_flag => number_or_flag.to_string(),
    }
}

/// Puts an apostrophe before whatever a spreadsheet would run. In many locales it also starts a new
/// cell at each semicolon.
fn inert(text: &str) -> String {
    const STARTS_FORMULA: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];
    let text = terminal::safe(text);
    let guarded = text.split(';').map(|part| {
        let start = part.trim_start_matches(|c: char| c.is_whitespace() || c == '"');
        let guard = if start.starts_with(STARTS_FORMULA) {
            "'"
        } else {
            ""
        };
        format!("{guard}{part}")
    });
    guarded.collect::<Vec<_>>().join(";")
}
