//! What a fixed string gives away: tokens by their prefix, private keys, and the names of keys.

use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, MatchKind, packed};

use super::keyed::KeyedValues;
use super::plain::Plain;
use super::{Hit, Kind, address, byte, byte_before, run_end};

/// How a token begins, and the fewest characters that follow.
const TOKENS: &[(&str, usize)] = &[
    ("sk-", 20), // OpenAI, Anthropic, OpenRouter, DeepSeek and others
    ("sk_", 20), // Stripe, ElevenLabs
    ("rk_live_", 16),
    ("whsec_", 20),
    ("gsk_", 20),
    ("csk-", 20),
    ("xai-", 20),
    ("pplx-", 20),
    ("nvapi-", 20),
    ("tvly-", 20),
    ("lsv2_", 20),
    ("pcsk_", 20),
    ("hf_", 30),
    ("r8_", 30),
    ("AIza", 30),
    ("ya29.", 20),
    ("GOCSPX-", 20),
    ("AKIA", 16),
    ("ASIA", 16),
    ("ABSK", 60),
    ("ghp_", 30),
    ("gho_", 30),
    ("ghu_", 30),
    ("ghs_", 30),
    ("ghr_", 30),
    ("github_pat_", 30),
    ("glpat-", 20),
    ("xox", 20),
    ("xapp-", 20),
    ("npm_", 30),
    ("pypi-", 50),
    ("SG.", 60),
    ("shpat_", 30),
    ("dop_v1_", 30),
    ("eyJ", 30), // a JWT
];
/// Parts of the names that [`KeyedValues`] knows, chosen to cover their usual spellings.
const KEY_PARTS: &[&str] = &[
    "assw", "ASSW", "assW", "assphr", "ASSPHR", "_pass", "_PASS", "pwd", "Pwd", "PWD", "ecret",
    "ECRET", "oken", "OKEN", "key", "Key", "KEY", "uthoriz", "UTHORIZ", "ookie", "hone", "HONE",
    "obile",
];
const BEARER: &str = "earer ";
const PEM: &str = "-BEGIN ";
const ENCODED_AT: &str = "%40";
/// The longest private key that is followed through quotes and line numbers to its last line.
const MAX_PEM: usize = 16 << 10;

fn anchors() -> impl Iterator<Item = &'static str> {
    TOKENS
        .iter()
        .map(|(prefix, _)| *prefix)
        .chain([BEARER, PEM, ENCODED_AT])
        .chain(KEY_PARTS.iter().copied())
}

/// Searches for some of the anchors.
struct Searcher {
    /// Each one's place among [`anchors`].
    places: Vec<usize>,
    engine: Engine,
}

/// Vector search where the processor has it, and an automaton elsewhere.
enum Engine {
    Packed(packed::Searcher),
    Automaton(AhoCorasick),
}

/// Vector search looks at only as many bytes as its shortest string has, and three bytes of so many
/// strings stop it all the time. Searching twice is quicker.
static SEARCHERS: LazyLock<[Searcher; 2]> =
    LazyLock::new(|| [Searcher::new(|len| len <= 3), Searcher::new(|len| len > 3)]);

impl Searcher {
    fn new(has_len: fn(usize) -> bool) -> Self {
        let (places, strings): (Vec<_>, Vec<_>) = anchors()
            .enumerate()
            .filter(|(_, anchor)| has_len(anchor.len()))
            .unzip();
        let packed = packed::Config::new()
            .heuristic_pattern_limits(false)
            .builder()
            .extend(&strings)
            .build();
        let engine = packed.map(Engine::Packed).unwrap_or_else(|| {
            let automaton = AhoCorasick::builder()
                .match_kind(MatchKind::LeftmostFirst)
                .build(&strings);
            Engine::Automaton(automaton.expect("a few short strings are within every limit"))
        });
        Self { places, engine }
    }

    /// The next anchor's start, end and place.
    fn find(&self, text: &[u8], from: usize) -> Option<(usize, usize, usize)> {
        let found = match &self.engine {
            Engine::Packed(searcher) => searcher.find_in(text, (from..text.len()).into()),
            Engine::Automaton(searcher) => {
                searcher.find(aho_corasick::Input::new(text).range(from..))
            }
        }?;
        Some((
            found.start(),
            found.end(),
            self.places[found.pattern().as_usize()],
        ))
    }
}

pub(super) fn warm() {
    LazyLock::force(&SEARCHERS);
}

pub(super) fn find(plain: &Plain, hits: &mut Vec<Hit>) {
    let text = plain.bytes();
    let mut keyed = KeyedValues::new(plain);
    let mut pem_end = None;
    let mut next = SEARCHERS.each_ref().map(|searcher| searcher.find(text, 0));
    while let Some(&(start, end, place)) = next.iter().flatten().min() {
        let hit = match (TOKENS.get(place), &plain.text()[start..end]) {
            (Some(&(prefix, least)), _) => token(text, start, prefix, least),
            (None, BEARER) => bearer(text, end),
            (None, PEM) => private_key(text, start, &mut pem_end),
            (None, ENCODED_AT) => {
                address::email(plain.text(), start..end).map(|range| Hit::new(range, Kind::Email))
            }
            (None, _) => keyed.after_key(start..end),
        };
        let from = hit.as_ref().map_or(start + 1, |hit| hit.range.end.max(end));
        hits.extend(hit);
        for (next, searcher) in next.iter_mut().zip(&*SEARCHERS) {
            if next.is_some_and(|(start, ..)| start < from) {
                *next = searcher.find(text, from);
            }
        }
    }
}

fn token(text: &[u8], start: usize, prefix: &str, least: usize) -> Option<Hit> {
    let is_encoded = byte_before(text, start, 3) == b'%';
    if byte_before(text, start, 1).is_ascii_alphanumeric() && !is_encoded {
        return None;
    }
    let has_dots = matches!(prefix, "eyJ" | "SG." | "ya29.");
    let member = |byte: u8| match byte {
        b'.' => has_dots,
        b'+' | b'/' | b'=' => prefix == "ABSK",
        _ => byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'-',
    };
    // A bounded look decides, so that a long run of prefixes is not read again for each.
    let from = start + prefix.len();
    let head = &text[from..run_end(&text[..text.len().min(from + 128)], from, member)];
    let is_token = head.len() >= least
        && match prefix {
            "AKIA" | "ASIA" => {
                head[..16]
                    .iter()
                    .all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit())
                    && !byte(head, 16).is_ascii_alphanumeric()
            }
            "eyJ" => head.len() == 128 || head.contains(&b'.'),
            _ => looks_random(head),
        };
    is_token.then(|| {
        let end = run_end(text, from, member);
        Hit::new(
            start..super::run_start(text, end, end - from, |byte| byte == b'.'),
            Kind::Secret,
        )
    })
}

/// Whether it has a stretch that is no word, unlike `hf_hub_download_with_retries_v2`.
pub(super) fn looks_random(text: &[u8]) -> bool {
    let mixed = |piece: &[u8]| {
        piece
            .iter()
            .any(|byte| byte.is_ascii_digit() || byte.is_ascii_uppercase())
    };
    let mut pieces = text.split(|byte| !byte.is_ascii_alphanumeric());
    pieces.any(|piece| piece.len() >= 20 || (piece.len() >= 8 && mixed(piece)))
}

fn bearer(text: &[u8], start: usize) -> Option<Hit> {
    let end = run_end(text, start, |byte| {
        byte.is_ascii_alphanumeric() || b"-._~+/=".contains(&byte)
    });
    let end = super::run_start(text, end, end - start, |byte| byte == b'.');
    let token = &text[start..end];
    let is_word = token.len() < 20 && token.iter().all(u8::is_ascii_alphabetic);
    (token.len() >= 12 && !is_word && looks_random(token))
        .then(|| Hit::new(start..end, Kind::Secret))
}

/// `next_end` remembers the search for a last line, so that it is not repeated.
fn private_key(text: &[u8], anchor: usize, next_end: &mut Option<usize>) -> Option<Hit> {
    let line_end = |label: usize| {
        let end = run_end(text, label, |byte| {
            byte.is_ascii_uppercase() || byte.is_ascii_digit() || byte == b' '
        });
        (end, run_end(text, end, |byte| byte == b'-'))
    };
    let start = super::run_start(text, anchor, 4, |byte| byte == b'-');
    let (label_end, body) = line_end(anchor + PEM.len());
    memchr::memmem::find(&text[anchor..label_end], b"PRIVATE KEY")?;
    let last_line = next_end.filter(|&end| end >= body).unwrap_or_else(|| {
        memchr::memmem::find(&text[body..], b"-END ").map_or(text.len(), |found| body + found)
    });
    *next_end = Some(last_line);
    let end = if last_line < text.len() && last_line - body < MAX_PEM {
        line_end(last_line + b"-END ".len()).1
    } else {
        run_end(text, body, |byte| {
            byte.is_ascii_alphanumeric() || byte.is_ascii_whitespace() || b"+/=:,-".contains(&byte)
        })
    };
    (end - body >= 32).then(|| Hit::loose(start..end, Kind::Secret))
}
