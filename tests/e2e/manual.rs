//! The manual holds together: its links lead somewhere, and its Rust snippets are compiled.

use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// Each page's path from the root, and its text.
fn pages() -> Vec<(PathBuf, String)> {
    let docs = fs::read_dir(root().join("docs")).unwrap();
    docs.map(|entry| Path::new("docs").join(entry.unwrap().file_name()))
        .filter(|path| path.extension().is_some_and(|found| found == "md"))
        .chain(["README.md", "CHANGELOG.md"].map(PathBuf::from))
        .map(|path| {
            let text = fs::read_to_string(root().join(&path)).unwrap();
            (path, text)
        })
        .collect()
}

fn without_code_blocks(text: &str) -> String {
    text.split("\n```").step_by(2).collect()
}

/// The anchors that GitHub gives a page's headings.
fn anchors(text: &str) -> Vec<String> {
    let anchor = |heading: &str| {
        let mut anchor = heading.trim_start_matches('#').trim().to_lowercase();
        anchor.retain(|c| c.is_alphanumeric() || " -_".contains(c));
        anchor.replace(' ', "-")
    };
    let prose = without_code_blocks(text);
    prose
        .lines()
        .filter(|line| line.starts_with('#'))
        .map(anchor)
        .collect()
}

#[test]
fn every_link_and_anchor_resolves() {
    let link = Regex::new(r"\]\(([^)#\s]*)(?:#([^)\s]*))?\)").unwrap();
    let (mut checked, mut broken) = (0, Vec::new());
    for (page, text) in pages() {
        for found in link.captures_iter(&without_code_blocks(&text)) {
            let target = match &found[1] {
                url if url.contains("://") => continue,
                "" => root().join(&page),
                file => root().join(&page).with_file_name(file),
            };
            let has = |anchor: &str| {
                anchors(&fs::read_to_string(&target).unwrap()).contains(&anchor.to_owned())
            };
            checked += 1;
            if !target.exists() || found.get(2).is_some_and(|anchor| !has(anchor.as_str())) {
                broken.push(format!("{}: {}", page.display(), &found[0]));
            }
        }
    }
    assert!(
        checked > 50 && broken.is_empty(),
        "of {checked}: {broken:#?}"
    );
}

#[test]
fn every_page_with_rust_in_it_is_a_doctest() {
    let listed = include_str!("../src/docs.rs");
    for (page, text) in pages() {
        let name = page.file_name().unwrap().display();
        assert!(
            !text.contains("```rust") || listed.contains(&format!("{name}\"")),
            "{name} is not in tests/src/docs.rs"
        );
    }
}
