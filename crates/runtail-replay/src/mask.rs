//! Putting placeholders back in place of the values that they turned out to stand for.

use aho_corasick::{AhoCorasick, MatchKind};

use crate::json;

/// A shorter value would be found in texts that have nothing to do with it.
const SHORTEST_VALUE: usize = 4;

#[derive(Default)]
pub(crate) struct Mask {
    finder: Option<AhoCorasick>,
    /// For each of the finder's patterns: the placeholder, and whether the value is a number.
    placeholders: Vec<(String, bool)>,
}

impl Mask {
    pub(crate) fn new<'a>(values: impl Iterator<Item = (&'a str, &'a str)>) -> Self {
        let (mut patterns, mut placeholders) = (Vec::new(), Vec::new());
        for (placeholder, value) in values.filter(|(_, value)| value.len() >= SHORTEST_VALUE) {
            let is_number = value.bytes().all(|byte| byte.is_ascii_digit());
            for form in [json::escaped(value), value.into()] {
                patterns.push(form);
                placeholders.push((placeholder.into(), is_number));
            }
        }
        let mut builder = AhoCorasick::builder();
        let finder = (!patterns.is_empty()).then(|| {
            let built = builder
                .match_kind(MatchKind::LeftmostLongest)
                .build(patterns);
            built.expect("the values of one case are far below the finder's limits")
        });
        Self {
            finder,
            placeholders,
        }
    }

    pub(crate) fn apply(&self, text: &str) -> String {
        let Some(finder) = &self.finder else {
            return text.into();
        };
        let (mut masked, mut is_json) = (String::with_capacity(text.len()), None);
        finder.replace_all_with(text, &mut masked, |found, value, masked| {
            let (placeholder, is_number) = &self.placeholders[found.pattern()];
            // A number outside quotes is left to the redactor, which keeps JSON valid.
            let is_bare = *is_number
                && !(text[..found.start()].ends_with('"') && text[found.end()..].starts_with('"'))
                && *is_json.get_or_insert_with(|| json::parse(text).is_some());
            masked.push_str(if is_bare { value } else { placeholder });
            true
        });
        masked
    }
}
