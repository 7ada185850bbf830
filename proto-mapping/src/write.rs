//! Facts to attributes: for each role, a list of rules.

use std::borrow::Cow;
use std::sync::Arc;

use opentelemetry::trace::SpanKind;
use opentelemetry::{Array, KeyValue, StringValue, Value};
use smallvec::SmallVec;

use crate::fact::{Datum, Fact};
use crate::file::{Codec, Constants, File, Kind, Template, WriteRule};
use crate::intern::{intern, recurring};
use crate::load::{BUILT_IN, Parsed};
use crate::{Facts, FinishReason, SpanRole};

/// A file and those that it extends, nearest first.
pub(crate) type Lineage = [Arc<Parsed>];

/// The first thing that a file or one of its ancestors says.
pub(crate) fn inherited<'a, T>(
    lineage: &'a Lineage,
    get: impl Fn(&'a File) -> Option<T>,
) -> Option<T> {
    lineage.iter().find_map(|parsed| get(&parsed.file))
}

#[derive(Clone)]
pub(crate) struct Rule {
    pub(crate) fact: Fact,
    pub(crate) key: &'static str,
    pub(crate) codec: Option<Codec>,
    pub(crate) with: Vec<KeyValue>,
    unit_nanos: f64,
    spellings: Vec<(&'static str, &'static str)>,
}

impl Rule {
    /// The rules that one convention has for a fact on a role.
    pub(crate) fn all(lineage: &Lineage, fact: Fact, role: SpanRole) -> Vec<Self> {
        let rules = inherited(lineage, |file| file.write.get(&fact));
        let rules = rules.iter().flat_map(|rules| &rules.get_ref().0);
        let rules = rules.filter(|rule| rule.on.contains(role));
        rules.map(|rule| Self::new(lineage, fact, rule)).collect()
    }

    fn new(lineage: &Lineage, fact: Fact, rule: &WriteRule) -> Self {
        let tables = lineage
            .iter()
            .filter_map(|parsed| parsed.file.spell.get(&fact));
        Self {
            fact,
            key: intern(&rule.key),
            codec: rule.codec,
            with: constants(&rule.with).collect(),
            unit_nanos: rule.unit.unwrap_or_default().nanos(),
            spellings: tables
                .flatten()
                .map(|(ours, theirs)| (intern(ours), intern(theirs.get_ref())))
                .collect(),
        }
    }

    #[inline]
    fn respell(&self, ours: &str) -> Option<&'static str> {
        let found = self.spellings.iter().find(|(from, _)| *from == ours);
        found.map(|&(_, theirs)| theirs)
    }

    #[inline(always)]
    pub(crate) fn write(&self, datum: Datum, out: &mut Vec<KeyValue>) {
        match datum {
            Datum::Text(ours) => match self.respell(ours) {
                Some(theirs) => self.put_text(theirs, out),
                None if self.fact.recurs() => self.put_text(recurring(ours), out),
                None => self.put_text(ours.to_owned(), out),
            },
            Datum::Name(ours) => self.put_text(self.respell(ours).unwrap_or(ours), out),
            Datum::Texts(texts) => {
                let texts = texts.iter().map(|text| match self.fact.recurs() {
                    true => recurring(text).into(),
                    false => String::from(&**text).into(),
                });
                self.put(|| Value::Array(Array::String(texts.collect())), out);
            }
            Datum::Count(count) => {
                self.put(|| Value::I64(i64::try_from(count).unwrap_or(i64::MAX)), out)
            }
            Datum::Number(number) => self.put(|| Value::F64(number), out),
            Datum::Bool(flag) => self.put(|| Value::Bool(flag), out),
            Datum::Time(time) => {
                let nanos = u64::try_from(time.as_nanos()).unwrap_or(u64::MAX);
                self.put(|| Value::F64(nanos as f64 / self.unit_nanos), out);
            }
        }
    }

    #[inline(always)]
    fn put_text(&self, text: impl Into<StringValue>, out: &mut Vec<KeyValue>) {
        match self.codec {
            Some(Codec::List) => self.put(|| Value::Array(Array::String(vec![text.into()])), out),
            _ => self.put(|| Value::String(text.into()), out),
        }
    }

    /// Room is made first, so that the pair is built in place. Moving it there costs as much again.
    #[inline(always)]
    fn put(&self, value: impl FnOnce() -> Value, out: &mut Vec<KeyValue>) {
        out.extend(std::iter::once_with(|| KeyValue::new(self.key, value())));
    }
}

pub(crate) fn constants(table: &Constants) -> impl Iterator<Item = KeyValue> {
    table
        .iter()
        .map(|(key, value)| KeyValue::new(intern(key), intern(value)))
}

/// How the spans of one role are written.
pub(crate) struct Writer {
    name: Template,
    pub(crate) kind: SpanKind,
    pub(crate) constants: Vec<KeyValue>,
    start: Vec<Rule>,
    end: Vec<Rule>,
    pub(crate) content: Vec<Rule>,
    /// The `runtail.` key of each fact that the role can have.
    pub(crate) stamps: Vec<Rule>,
    /// Whether a convention has a key of its own for the agent's name.
    pub(crate) names_agent: bool,
}

impl Writer {
    pub(crate) fn new(lineages: &[Vec<Arc<Parsed>>], role: SpanRole) -> Self {
        let base = &BUILT_IN[..1];
        let first = [lineages.first().map_or(base, Vec::as_slice), base].concat();
        let mut writer = Self {
            name: inherited(&first, |file| file.spans.get(&role)?.name.clone()).unwrap_or_default(),
            kind: match inherited(&first, |file| file.spans.get(&role)?.kind) {
                Some(Kind::Client) => SpanKind::Client,
                Some(Kind::Server) => SpanKind::Server,
                Some(Kind::Internal) | None => SpanKind::Internal,
            },
            constants: Vec::new(),
            start: Vec::new(),
            end: Vec::new(),
            content: Vec::new(),
            stamps: Vec::new(),
            names_agent: (lineages.iter()).any(|it| !Rule::all(it, Fact::Agent, role).is_empty()),
        };
        let mut written = Vec::new();
        let mut is_new = |key: &str| {
            !written.contains(&key.to_owned()) && {
                written.push(key.to_owned());
                true
            }
        };
        for lineage in lineages {
            let lineage = [lineage, base].concat();
            let table = inherited(&lineage, |file| file.spans.get(&role)?.attributes.as_ref());
            let pairs = table.into_iter().flat_map(constants);
            writer
                .constants
                .extend(pairs.filter(|pair| is_new(pair.key.as_str())));
        }

        let files = lineages.iter().flatten().chain(base);
        let facts: std::collections::BTreeSet<_> =
            files.flat_map(|it| it.file.write.keys()).collect();
        for &fact in facts {
            let ours = Rule::all(base, fact, role);
            if ours.is_empty() && base[0].file.write.contains_key(&fact) {
                continue;
            }
            let mut rules: Vec<_> = lineages
                .iter()
                .flat_map(|it| Rule::all(it, fact, role))
                .collect();
            // Cost has one key whatever the convention, so that one query sums every run. Indexed
            // keys cannot hold every message.
            let is_lossy =
                |rule: &Rule| rule.codec == Some(Codec::Openinference) && fact != Fact::Tools;
            if rules.iter().all(is_lossy) || fact == Fact::CostUsd {
                rules.extend(ours.iter().cloned());
            }
            rules.retain(|rule| is_new(rule.key));
            if fact.is_content() {
                writer.content.extend(rules);
                continue;
            }
            writer.stamps.extend(ours);
            match fact.is_known_at_start(role) {
                true => writer.start.extend(rules),
                false => writer.end.extend(rules),
            }
        }
        writer
    }

    pub(crate) fn name(&self, facts: &Facts) -> Cow<'static, str> {
        let Template {
            before,
            fact,
            after,
        } = &self.name;
        match fact.and_then(|fact| fact.of(facts)) {
            Some(Datum::Text(text)) => {
                let pieces = [before, text, after]
                    .into_iter()
                    .filter(|piece| !piece.is_empty());
                let name: SmallVec<[u8; 64]> = pieces.fold(SmallVec::new(), |mut name, piece| {
                    name.extend_from_slice(piece.as_bytes());
                    name
                });
                let name = str::from_utf8(&name).unwrap_or_default();
                match fact.is_some_and(Fact::recurs) {
                    true => recurring(name),
                    false => name.to_owned().into(),
                }
            }
            _ if before.is_empty() && after.is_empty() => self
                .constants
                .first()
                .map_or_else(Cow::default, |it| recurring(&it.value.as_str())),
            _ if after.is_empty() => recurring(before.trim_end()),
            _ => [before.trim_end(), after].concat().into(),
        }
    }

    #[inline]
    pub(crate) fn write_start(&self, facts: &Facts, out: &mut Vec<KeyValue>) {
        out.extend_from_slice(&self.constants);
        self.write(&self.start, facts, out);
    }

    #[inline]
    pub(crate) fn write_end(&self, facts: &Facts, out: &mut Vec<KeyValue>) {
        self.write(&self.end, facts, out);
    }

    fn write(&self, rules: &[Rule], facts: &Facts, out: &mut Vec<KeyValue>) {
        // A provider's word that is already on the span is not written again.
        let mut raw_is_written = None;
        for rule in rules {
            let Some(datum) = rule.fact.of(facts) else {
                continue;
            };
            match (rule.fact, datum) {
                (Fact::FinishReason, Datum::Name(ours)) => {
                    let spelled = rule.respell(ours).unwrap_or(ours);
                    *raw_is_written.get_or_insert(true) &=
                        facts.raw_finish_reason.as_deref() == Some(spelled);
                }
                (Fact::RawFinishReason, _) if raw_is_written == Some(true) => continue,
                _ => {}
            }
            rule.write(datum, out);
        }
    }

    /// Whether a span of this role can carry the fact.
    pub(crate) fn carries(&self, fact: Fact) -> bool {
        fact.is_content() || self.stamps.iter().any(|rule| rule.fact == fact)
    }

    /// A finish reason as it is spelled inside output messages.
    pub(crate) fn spell_finish(&self, reason: FinishReason) -> &'static str {
        let rule = self.end.iter().find(|rule| rule.fact == Fact::FinishReason);
        rule.and_then(|rule| rule.respell(reason.as_str()))
            .unwrap_or(reason.as_str())
    }
}
