//! Keeping recorded text safe from editors and commit hooks that trim the ends of lines.

use toml::Spanned;
use toml::de::{DeTable, DeValue};
use toml_writer::{ToTomlValue, TomlStringBuilder};

/// The same TOML, with an escape for each blank that ends a line of a string.
pub(super) fn escape_trailing(toml: String) -> Result<String, toml::de::Error> {
    if !has_trailing_blank(&toml) {
        return Ok(toml);
    }
    let document = DeTable::parse(&toml)?;
    let mut strings = Vec::new();
    let mut pending = Vec::from_iter(document.get_ref().values());
    while let Some(value) = pending.pop() {
        match Spanned::get_ref(value) {
            DeValue::Table(table) => pending.extend(table.values()),
            DeValue::Array(items) => pending.extend(items.iter()),
            DeValue::String(text) if has_trailing_blank(&toml[value.span()]) => {
                strings.push((value.span(), text));
            }
            _ => {}
        }
    }
    strings.sort_by_key(|(span, _)| span.start);
    let (mut out, mut copied) = (String::with_capacity(toml.len()), 0);
    for (span, text) in strings {
        let written = TomlStringBuilder::new(text).as_ml_basic().to_toml_value();
        out += &toml[copied..span.start];
        out += &written.replace(" \n", "\\u0020\n").replace("\t\n", "\\t\n");
        copied = span.end;
    }
    Ok(out + &toml[copied..])
}

fn has_trailing_blank(text: &str) -> bool {
    text.contains(" \n") || text.contains("\t\n")
}
