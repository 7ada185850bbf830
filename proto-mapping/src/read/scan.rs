//! The one pass over a span's attributes and events.

use std::borrow::Cow;

use smallvec::SmallVec;

use super::Reader;
use super::table::{Entry, SPAN_NAME, Source};
use super::value::{Found, text};
use crate::content::json::{self, Json};
use crate::fact::Fact;
use crate::file::ReadRule;
use crate::{EventSource, Scalar, SpanRole, SpanSource, ValueSource};

/// An attribute that some file knows.
pub(super) struct Hit<'m, 'a, V> {
    pub(super) entry: &'m Entry,
    pub(super) key: &'a [u8],
    pub(super) value: V,
}

impl<V> Hit<'_, '_, V> {
    /// Whether the key gives a role, names a provider, or is content beyond doubt.
    #[inline]
    fn shows_a_call(&self) -> bool {
        let entry = self.entry;
        !entry.roles.is_empty()
            || (entry.is_content && !entry.is_common_word)
            || entry.sources.iter().any(|it| it.fact == Fact::Provider)
    }
}

pub(super) struct Scan<'m, 'a, V> {
    pub(super) reader: &'m Reader,
    pub(super) hits: SmallVec<[Hit<'m, 'a, V>; 32]>,
    pub(super) has_content: bool,
    pub(super) first_token_at: Option<u64>,
}

/// A source that a span offers.
pub(super) type Offer<'s, 'm, 'a, V> = (&'m Source, &'s Hit<'m, 'a, V>);
pub(super) type Offers<'s, 'm, 'a, V> = SmallVec<[Offer<'s, 'm, 'a, V>; 16]>;

impl<'m, 'a, V: ValueSource<'a>> Scan<'m, 'a, V> {
    #[inline]
    pub(super) fn new(reader: &'m Reader) -> Self {
        Self {
            reader,
            hits: SmallVec::new(),
            has_content: false,
            first_token_at: None,
        }
    }

    #[inline]
    pub(super) fn run(&mut self, span: &impl SpanSource<'a, Value = V>, with_content: bool) {
        let reader = self.reader;
        for (key, value) in span.attributes() {
            if let Some(entry) = reader.keys.get(key) {
                self.add(Hit { entry, key, value }, with_content);
            }
        }
        if self.has_content && !self.hits.iter().any(Hit::shows_a_call) {
            let is_marked = self.hits.iter().any(|hit| hit.entry.marks_span);
            self.hits
                .retain(|hit| !hit.entry.is_common_word || (is_marked && !hit.entry.needs_call));
            self.has_content = self.hits.iter().any(|hit| hit.entry.is_content);
        }
        for event in span.events() {
            let name = event.name();
            if reader.is_content_event(name) {
                self.has_content = true;
                if !with_content {
                    continue;
                }
            }
            let known = reader.events.get(name);
            if known.is_some_and(|known| known.marks_first_token) {
                self.first_token_at.get_or_insert(event.time());
            }
            for (key, value) in event.attributes() {
                let general = reader.keys.get(key);
                if let Some(entry) = general.filter(|it| it.is_content && !it.is_common_word) {
                    self.has_content |= self.is_present(entry, value);
                    if !with_content {
                        continue;
                    }
                }
                let Some(known) = known else { continue };
                let general = general.filter(|_| known.has_span_attributes);
                for entry in known.keys.get(key).into_iter().chain(general) {
                    self.add(Hit { entry, key, value }, with_content);
                }
            }
        }
    }

    #[inline(always)]
    fn add(&mut self, hit: Hit<'m, 'a, V>, with_content: bool) {
        if hit.entry.is_content {
            if !with_content || !self.is_present(hit.entry, hit.value) {
                return;
            }
            self.has_content = true;
        }
        self.hits.push(hit);
    }

    /// Placeholders are short, so a long value is not decoded.
    fn is_present(&self, entry: &Entry, value: V) -> bool {
        value.size() > 128
            || match value.scalar() {
                Scalar::Null => false,
                Scalar::Str(text) => {
                    !self.reader.is_placeholder(text) && entry.absent.iter().all(|it| it != text)
                }
                _ => true,
            }
    }

    /// What the rules say about the span's name. A name alone means nothing.
    pub(super) fn name_entry(&self) -> Option<&'m Entry> {
        self.reader.keys.get(SPAN_NAME.as_bytes())
    }

    #[inline]
    pub(super) fn role(&self, span: &impl SpanSource<'a>) -> SpanRole {
        let mut best = (u32::MAX, SpanRole::Other);
        let consider = |best: &mut (u32, SpanRole), entry: &Entry, text: &str| {
            let is_text = |value: &str| value.eq_ignore_ascii_case(text.trim_ascii());
            let mut roles = entry.roles.iter();
            let found = roles.find(|(value, ..)| value.as_deref().is_none_or(is_text));
            if let Some(&(_, rank, role)) = found.filter(|found| found.1 <= best.0) {
                *best = (rank, role);
            }
        };
        for (at, hit) in self.hits.iter().enumerate() {
            // The second test leaves out a value that a later duplicate replaces.
            if hit
                .entry
                .roles
                .first()
                .is_some_and(|first| first.1 <= best.0)
                && let Some(text) = text(hit.value).filter(|text| !text.is_empty())
                && !self.hits[at + 1..].iter().any(|later| {
                    std::ptr::eq(later.entry, hit.entry) && later.value.scalar() != Scalar::Null
                })
            {
                consider(&mut best, hit.entry, &text);
            }
        }
        if best.0 == u32::MAX
            && let Some(entry) = self.name_entry()
        {
            consider(&mut best, entry, span.name());
        }
        best.1
    }

    /// Every source on offer for a span of this role, in the span's order.
    #[inline]
    pub(super) fn offers(&self, role: SpanRole) -> impl Iterator<Item = Offer<'_, 'm, 'a, V>> {
        self.hits.iter().flat_map(move |hit| {
            let sources = hit.entry.sources.iter();
            sources
                .filter(move |source| source.rule.on.contains(role))
                .map(move |source| (source, hit))
        })
    }

    /// What a source holds, out of its indexed keys or its JSON.
    pub(super) fn dig(&self, (source, hit): Offer<'_, 'm, 'a, V>) -> Option<Found<'a, V>> {
        if let Some(key) = &source.rule.needs {
            self.hits.iter().find(|hit| hit.key == key.as_bytes())?;
        }
        let whole = match source.prefix {
            Some(prefix) => {
                let is_member =
                    |hit: &&Hit<V>| hit.entry.sources.iter().any(|it| it.rank == source.rank);
                let members = self.hits.iter().filter(is_member);
                let members = members.filter_map(|hit| Some((hit.key.get(prefix..)?, hit.value)));
                json::unflatten(
                    members.filter(|(key, _)| key.first().is_some_and(u8::is_ascii_digit)),
                )?
                .into()
            }
            None => text(hit.value)?,
        };
        Some(Found::Text(match whole {
            Cow::Borrowed(whole) => select(whole, &source.rule)?,
            Cow::Owned(whole) if source.rule.path.is_none() && source.rule.has.is_none() => {
                whole.into()
            }
            Cow::Owned(whole) => select(&whole, &source.rule)?.into_owned().into(),
        }))
    }
}

/// Puts offers in order of rank, with only the last of each source that is not read in pieces.
pub(super) fn rank<V>(offers: &mut Offers<V>) {
    offers.sort_by_key(|(source, _)| source.rank);
    offers.dedup_by(|later, earlier| {
        let is_same = later.0.rank == earlier.0.rank && later.0.rule.from.is_none();
        if is_same {
            *earlier = *later;
        }
        is_same
    });
}

/// The part of `whole` that a rule points to, if it has the shape that the rule asks for.
pub(super) fn select<'a>(whole: &'a str, rule: &ReadRule) -> Option<Cow<'a, str>> {
    if let Some(path) = &rule.has {
        Json::new(whole).at(&path.0)?;
    }
    match &rule.path {
        Some(path) => Json::new(whole).at(&path.0).map(Json::text),
        None => Some(whole.into()),
    }
}
