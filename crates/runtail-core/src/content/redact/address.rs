//! What an `@` gives away: e-mail addresses and passwords in URLs.

use std::ops::Range;

use super::{Hit, Kind, byte, run_start};

const MAX_USERINFO: usize = 512;
/// Endings that make `icon@2x.png` a file.
const FILE_TYPES: &[&str] = &[
    "png", "jpg", "jpeg", "gif", "svg", "webp", "js", "css", "service",
];

pub(super) fn find(text: &str, hits: &mut Vec<Hit>) {
    for at in memchr::memchr_iter(b'@', text.as_bytes()) {
        if let Some(password) = url_password(text.as_bytes(), at) {
            hits.push(Hit::new(password, Kind::Secret));
        } else if let Some(email) = email(text, at..at + 1) {
            hits.push(Hit::new(email, Kind::Email));
        }
    }
}

/// The password of `scheme://user:password@`.
fn url_password(text: &[u8], at: usize) -> Option<Range<usize>> {
    if !matches!(byte(text, at + 1), b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z' | b'[' | b'$' | b'{' | b'/')
    {
        return None;
    }
    let start = run_start(text, at, MAX_USERINFO, |byte| {
        byte > b' ' && byte != b'/' && byte != b'"'
    });
    let colon = text[..start]
        .ends_with(b"://")
        .then(|| memchr::memchr(b':', &text[start..at]))??;
    // A colon inside an earlier placeholder, as in `https://[secret:…]@host`, is not the separator.
    let skip = super::placeholder_len(&text[start..at]).map_or(Some(colon), |len| {
        Some(len + memchr::memchr(b':', &text[start + len..at])?)
    })?;
    Some(start + skip + 1..at)
}

/// The address around an `@`, or around its URL-encoded form.
pub(super) fn email(text: &str, at: Range<usize>) -> Option<Range<usize>> {
    let local = local_part(&text[..at.start]);
    if local.is_empty() {
        return None;
    }
    let after = &text[at.end..];
    let mut labels = after.char_indices().take(254);
    let len = labels
        .find(|&(_, c)| !is_letter(c) && c != '.' && c != '-')
        .map_or(after.len(), |(len, _)| len);
    let domain = after[..len]
        .split("..")
        .next()?
        .trim_end_matches(['.', '-']);
    let (name, ending) = domain.rsplit_once('.')?;
    let ending_len = match ending.starts_with("xn--") {
        true => ending.len(),
        false => ending
            .find(|c: char| !c.is_alphabetic())
            .unwrap_or(ending.len()),
    };
    let len = name.len() + 1 + ending_len;
    // Matrix products such as `a@np.array(b)`.
    let is_call = ending_len > 3 && after[len..].starts_with(['(', '_']);
    let is_address = len <= 253
        && ending_len >= 2
        && !name.is_empty()
        && !is_call
        && local != "git"
        && !FILE_TYPES.contains(&ending);
    is_address.then(|| at.start - local.len()..at.end + len)
}

fn local_part(before: &str) -> &str {
    let mut start = before.len();
    for (index, c) in before.char_indices().rev().take(128) {
        let in_name = c == '\'' && before[..index].ends_with(['o', 'O', 'd', 'D']);
        if !(is_letter(c) || in_name || "._%+-".contains(c)) {
            break;
        }
        start = index;
    }
    before[start..].trim_start_matches(['.', '+', '-', '%', '\''])
}

/// Scripts written without spaces are left out, or an address would take its sentence with it.
fn is_letter(c: char) -> bool {
    c.is_ascii_alphanumeric() || (!c.is_ascii() && c < '\u{530}' && c.is_alphabetic())
}
