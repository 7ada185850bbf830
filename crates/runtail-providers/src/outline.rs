//! Measuring a request's list of messages without parsing it. The list is nearly all of a body, and
//! vector search passes over its text several times faster than a JSON parser does.

/// A body with its list emptied, and what the list held.
pub(crate) struct Outline<'a> {
    pub(crate) rest: String,
    pub(crate) items: usize,
    pub(crate) item_bytes: usize,
    pub(crate) last_item: &'a str,
}

impl<'a> Outline<'a> {
    /// Takes out the list of objects under the top-level `key`. What is inside them is not checked.
    pub(crate) fn new(json: &'a str, key: &str) -> Option<Self> {
        let bytes = json.as_bytes();
        let start = list_start(bytes, key)?;
        let (mut at, mut depth, mut item_start) = (start, 0usize, start);
        let (mut items, mut item_bytes) = (0, 0);
        loop {
            match (*bytes.get(at)?, depth) {
                (b']', 0) => break,
                (b'{', 0) => (depth, item_start) = (1, at),
                (b',' | b' ' | b'\t' | b'\r' | b'\n', 0) => {}
                (_, 0) => return None,
                (b'"', _) => at = closing_quote(bytes, at)?,
                (b'{', _) => depth += 1,
                (b'}', 1) => {
                    (depth, items, item_bytes) = (0, items + 1, item_bytes + at + 1 - item_start)
                }
                (b'}', _) => depth -= 1,
                _ => {}
            }
            at += 1;
        }
        Some(Self {
            rest: [&json[..start], &json[at..]].concat(),
            items,
            item_bytes,
            last_item: json[item_start..at].trim_ascii_end(),
        })
    }
}

/// The place just inside the list's opening bracket.
fn list_start(json: &[u8], key: &str) -> Option<usize> {
    let (mut at, mut depth) = (0, 0usize);
    loop {
        match json.get(at)? {
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth = depth.checked_sub(1)?,
            b'"' => {
                let end = closing_quote(json, at)?;
                if depth == 1
                    && json[at + 1..end] == *key.as_bytes()
                    && let Some(value) = json[end + 1..].trim_ascii_start().strip_prefix(b":")
                {
                    return Some(json.len() - value.trim_ascii_start().strip_prefix(b"[")?.len());
                }
                at = end;
            }
            _ => {}
        }
        at += 1;
    }
}

fn closing_quote(json: &[u8], open: usize) -> Option<usize> {
    let mut at = open + 1;
    loop {
        // Keys, and the gaps in JSON inside a string, are too short for vector search to pay.
        let near = json.len().min(at + 16);
        while at < near {
            match json[at] {
                b'"' => return Some(at),
                b'\\' => at += 2,
                _ => at += 1,
            }
        }
        at += memchr::memchr2(b'"', b'\\', json.get(at..)?)?;
    }
}
