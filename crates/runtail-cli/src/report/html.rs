//! The page around the data. Its policy lets one script and one style sheet run, and nothing load.

use std::io::Write;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::pool::Pool;

const STYLE: &str = include_str!("page/style.css");
/// Each comes after those it imports.
const MODULES: [&str; 10] = [
    include_str!("page/dom.js"),
    include_str!("page/format.js"),
    include_str!("page/data.js"),
    include_str!("page/chart.js"),
    include_str!("page/overview.js"),
    include_str!("page/list.js"),
    include_str!("page/step.js"),
    include_str!("page/waterfall.js"),
    include_str!("page/run.js"),
    include_str!("page/main.js"),
];

/// Each run's detail is a block of its own, so that the page parses only those that are opened.
pub(super) fn write(
    title: &str,
    index: &Value,
    pool: &Pool,
    details: &[String],
    out: &mut impl Write,
) -> Result<()> {
    let (style, script) = (joined(&[STYLE]), joined(&MODULES));
    let [style_hash, script_hash] =
        [&style, &script].map(|text| BASE64_STANDARD.encode(Sha256::digest(text)));
    let title = title.replace('&', "&amp;").replace('<', "&lt;");
    write!(
        out,
        include_str!("page/head.html"),
        title = title,
        style = style,
        style_hash = style_hash,
        script_hash = script_hash,
    )?;
    let mut block = |id: &str, json: &str| {
        // With no `<` in it, nothing in a block can end it.
        let json = json.replace('<', "\\u003c");
        writeln!(
            out,
            r#"<script type="application/json" id="{id}">{json}</script>"#
        )
    };
    block("index", &index.to_string())?;
    block("pool", &serde_json::to_string(pool)?)?;
    for (number, detail) in details.iter().enumerate() {
        block(&format!("detail-{number}"), detail)?;
    }
    Ok(writeln!(
        out,
        "<script type=\"module\">{script}</script>\n</body>\n</html>"
    )?)
}

/// The files as one, which needs no imports. A browser hashes it with Unix line ends.
fn joined(files: &[&str]) -> String {
    let lines = files.iter().flat_map(|file| file.lines());
    let lines = lines.filter(|line| !line.starts_with("import "));
    lines.flat_map(|line| [line, "\n"]).collect()
}
