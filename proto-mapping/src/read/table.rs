//! Every file's read rules, compiled into one table by key.

use foldhash::HashMap;

use crate::fact::Fact;
use crate::file::{File, ReadRule};
use crate::intern::intern;
use crate::{FinishReason, SpanRole, Termination, ToolOutcome};

/// Stands for the span's name in a rule.
pub(super) const SPAN_NAME: &str = "$name";

/// One way to learn a fact. Of those that a span offers, the one with the lowest rank is read.
#[derive(Clone)]
pub(super) struct Source {
    pub(super) fact: Fact,
    pub(super) rank: u32,
    /// Whether reading it means parsing JSON, which is put off until nothing better has come.
    pub(super) is_slow: bool,
    /// The length of the prefix, for a rule that reads indexed keys.
    pub(super) prefix: Option<usize>,
    pub(super) rule: ReadRule,
}

/// What is known about a key.
#[derive(Clone, Default)]
pub(super) struct Entry {
    pub(super) is_content: bool,
    pub(super) is_common_word: bool,
    /// Whether it is a word so common that a mark is not enough to make it content.
    pub(super) needs_call: bool,
    /// Whether the key shows that everyday words on its span are content.
    pub(super) marks_span: bool,
    ignores_prefixes: bool,
    pub(super) absent: Vec<String>,
    pub(super) sources: Vec<Source>,
    /// The values that give a span a role, each with its rank. `None` is any value.
    pub(super) roles: Vec<(Option<String>, u32, SpanRole)>,
}

/// Entries by exact key, and by the prefix of a key.
#[derive(Default)]
pub(super) struct Keys {
    exact: HashMap<Box<[u8]>, Entry>,
    /// Longest first.
    prefixes: Vec<(Box<[u8]>, Entry)>,
    /// A bit for the first two bytes of each prefix, which spares most unknown keys the search.
    initials: u128,
}

impl Keys {
    #[inline(always)]
    pub(super) fn get(&self, key: &[u8]) -> Option<&Entry> {
        self.exact.get(key).or_else(|| {
            if self.initials & initial(key) == 0 {
                return None;
            }
            let found = self
                .prefixes
                .iter()
                .find(|(prefix, _)| key.starts_with(prefix));
            found.map(|(_, entry)| entry)
        })
    }

    fn entry(&mut self, pattern: &str) -> &mut Entry {
        let Some(prefix) = pattern.strip_suffix('*').map(str::as_bytes) else {
            return self.exact.entry(pattern.as_bytes().into()).or_default();
        };
        self.initials |= if prefix.len() < 2 {
            u128::MAX
        } else {
            initial(prefix)
        };
        let known = self
            .prefixes
            .iter()
            .position(|(known, _)| **known == *prefix);
        let at = known.unwrap_or_else(|| {
            self.prefixes.push((prefix.into(), Entry::default()));
            self.prefixes.len() - 1
        });
        &mut self.prefixes[at].1
    }

    /// Gives each entry what its prefixes say, so that one lookup finds everything.
    fn finish(&mut self) {
        self.prefixes
            .sort_by_key(|(prefix, _)| std::cmp::Reverse(prefix.len()));
        let general = self.prefixes.clone();
        let exact = self.exact.iter_mut().map(|(key, entry)| (&**key, entry));
        let longer = self
            .prefixes
            .iter_mut()
            .map(|(key, entry)| (&key[..key.len().saturating_sub(1)], entry));
        for (key, entry) in exact
            .chain(longer)
            .filter(|(_, entry)| !entry.ignores_prefixes)
        {
            for (_, inherited) in general.iter().filter(|(prefix, _)| key.starts_with(prefix)) {
                entry.is_content |= inherited.is_content;
                entry.sources.extend_from_slice(&inherited.sources);
            }
        }
    }
}

#[inline]
fn initial(key: &[u8]) -> u128 {
    let byte = |at| u32::from(key.get(at).copied().unwrap_or(0));
    1 << ((byte(0) * 31 + byte(1)) % 128)
}

#[derive(Default)]
pub(super) struct EventEntry {
    pub(super) keys: Keys,
    pub(super) has_span_attributes: bool,
    pub(super) marks_first_token: bool,
}

/// Reads spans in every dialect that its files describe.
#[derive(Default)]
pub(crate) struct Reader {
    pub(super) keys: Keys,
    pub(super) events: HashMap<String, EventEntry>,
    content_events: Keys,
    /// Texts that make an event content wherever they are in its name, as in a log line.
    content_phrases: Vec<String>,
    pub(super) providers: HashMap<String, &'static str>,
    pub(super) finish_reasons: HashMap<String, FinishReason>,
    pub(super) tool_outcomes: HashMap<String, ToolOutcome>,
    pub(super) terminations: HashMap<String, Termination>,
    pub(super) absent: Vec<String>,
    /// The rules that take arguments or a result out of an envelope.
    pub(super) envelopes: Vec<(Fact, ReadRule)>,
}

impl Reader {
    /// `files` are in order of trust, the base file first.
    pub(crate) fn new(files: &[&File]) -> Self {
        let mut reader = Self::default();
        reader.add_sources(files);
        reader.add_roles(files);
        // Later insertions replace earlier ones.
        for file in files.iter().rev() {
            reader.add_values(file);
            for key in &file.content.keys {
                // A user's file may make an everyday word content on every span.
                let entry = reader.keys.entry(key);
                (entry.is_content, entry.is_common_word) = (true, false);
            }
            for key in &file.content.common_keys {
                let entry = reader.keys.entry(key);
                (entry.is_content, entry.is_common_word) = (true, true);
            }
            for key in &file.content.call_keys {
                let entry = reader.keys.entry(key);
                (entry.is_content, entry.is_common_word, entry.needs_call) = (true, true, true);
            }
            for key in &file.content.marks {
                reader.keys.entry(key).marks_span = true;
            }
            for key in &file.content.except {
                reader.keys.entry(key).ignores_prefixes = true;
            }
            for name in &file.content.events {
                match name
                    .strip_prefix('*')
                    .and_then(|rest| rest.strip_suffix('*'))
                {
                    Some(phrase) => reader.content_phrases.push(phrase.into()),
                    None => reader.content_events.entry(name).is_content = true,
                }
            }
            for name in &file.events.attributes {
                reader
                    .events
                    .entry(name.clone())
                    .or_default()
                    .has_span_attributes = true;
            }
            for name in &file.events.first_token {
                reader
                    .events
                    .entry(name.clone())
                    .or_default()
                    .marks_first_token = true;
            }
        }
        reader.keys.finish();
        reader.content_events.finish();
        reader
            .events
            .values_mut()
            .for_each(|event| event.keys.finish());
        reader
    }

    fn add_sources(&mut self, files: &[&File]) {
        let mut rules = Vec::new();
        for (at, file) in files.iter().enumerate() {
            for (&fact, written) in &file.write {
                for rule in &written.get_ref().0 {
                    // Others put a key on more kinds of span than we do. Only content changes its
                    // meaning with the role.
                    let mut rule = rule.inverse();
                    if !fact.is_content() {
                        rule.on = Default::default();
                    }
                    rules.push((at, fact, rule));
                }
            }
            for (&fact, read) in &file.read {
                rules.extend(read.get_ref().0.iter().map(|rule| (at, fact, rule.clone())));
            }
        }
        // Our own keys come first, then rules that have checked the shape of what they read. Digging
        // in JSON comes after every plain key.
        rules.sort_by_key(|(at, fact, rule)| match rule {
            _ if *at == 0 => 0,
            ReadRule { has: Some(_), .. } if fact.is_content() => 1,
            ReadRule { path: Some(_), .. } if !fact.is_content() => 3,
            _ if rule.key == SPAN_NAME => 4,
            _ => 2,
        });
        let mut rank = 0;
        let mut pieces_of = None;
        for (at, fact, rule) in rules {
            let piece = rule.from.map(|_| (at, fact));
            rank += u32::from(piece.is_none() || piece != pieces_of);
            pieces_of = piece;
            self.add_source(fact, rank, rule);
        }
    }

    fn add_source(&mut self, fact: Fact, rank: u32, rule: ReadRule) {
        let is_envelope = matches!(fact, Fact::Arguments | Fact::Result) && rule.has.is_some();
        if is_envelope && rule.event.is_none() && rule.needs.is_none() {
            self.envelopes.push((fact, rule.clone()));
        }
        if let Some(needed) = &rule.needs {
            // A scan notes only the keys that have an entry.
            self.keys.entry(needed);
        }
        let keys = match &rule.event {
            Some(name) => {
                if fact.is_content() {
                    self.content_events.entry(name).is_content = true;
                }
                &mut self.events.entry(name.clone()).or_default().keys
            }
            None => &mut self.keys,
        };
        let entry = keys.entry(&rule.key);
        entry.is_content |= fact.is_content();
        let reading = |rule: &ReadRule| {
            (
                rule.on,
                rule.path.clone(),
                rule.has.clone(),
                rule.needs.clone(),
            )
        };
        if entry
            .sources
            .iter()
            .any(|it| it.fact == fact && reading(&it.rule) == reading(&rule))
        {
            return;
        }
        let prefix = rule.key.strip_suffix('*').map(str::len);
        let is_slow = fact.is_content()
            || prefix.is_some()
            || rule.needs.is_some()
            || rule.path.is_some()
            || rule.has.is_some();
        entry.sources.push(Source {
            fact,
            rank,
            is_slow,
            prefix,
            rule,
        });
    }

    /// A listed value outranks every `*`. Among equals, one that rules a span out wins.
    fn add_roles(&mut self, files: &[&File]) {
        for (at, file) in (0..).zip(files) {
            let mut add = |key: &str, value: &str, role| {
                let (value, tier) = match (value, role) {
                    ("*", SpanRole::Other) => (None, 2),
                    ("*", _) => (None, 3),
                    (_, SpanRole::Other) => (Some(value.to_owned()), 0),
                    _ => (Some(value.to_owned()), 1),
                };
                let roles = &mut self.keys.entry(key).roles;
                if roles.iter().all(|known| known.0 != value) {
                    roles.push((value, tier << 24 | at << 3 | role as u32, role));
                    roles.sort_by_key(|&(_, rank, _)| rank);
                }
            };
            for (&role, span) in &file.spans {
                // What marks every role tells none from the others.
                let others = file.spans.iter().filter(|(other, _)| **other != role);
                for (key, value) in span.attributes.iter().flatten() {
                    let is_shared = others.clone().any(|(_, it)| {
                        it.attributes.as_ref().and_then(|it| it.get(key)) == Some(value)
                    });
                    if !is_shared {
                        add(key, value, role);
                    }
                }
            }
            for rule in &file.roles {
                for (&role, values) in &rule.values {
                    values.iter().for_each(|value| add(&rule.key, value, role));
                }
            }
        }
    }

    fn add_values(&mut self, file: &File) {
        fn add<T: Copy>(table: &mut HashMap<String, T>, ours: T, spellings: &[String]) {
            table.extend(
                spellings
                    .iter()
                    .map(|text| (text.to_ascii_lowercase(), ours)),
            );
        }
        let values = &file.values;
        for (ours, spellings) in &values.provider {
            add(&mut self.providers, intern(ours), spellings);
            add(
                &mut self.providers,
                intern(ours),
                std::slice::from_ref(ours),
            );
        }
        values
            .finish_reason
            .iter()
            .for_each(|(&ours, all)| add(&mut self.finish_reasons, ours, all));
        values
            .tool_outcome
            .iter()
            .for_each(|(&ours, all)| add(&mut self.tool_outcomes, ours, all));
        values
            .termination
            .iter()
            .for_each(|(&ours, all)| add(&mut self.terminations, ours, all));
        self.absent.extend_from_slice(&values.absent);
        for (key, texts) in &values.absent_in {
            self.keys.entry(key).absent.extend_from_slice(texts);
        }

        for (fact, table) in &file.spell {
            for (ours, theirs) in table {
                let theirs = std::slice::from_ref(theirs.get_ref());
                match (
                    fact,
                    FinishReason::from_name(ours),
                    ToolOutcome::from_name(ours),
                ) {
                    (Fact::Provider, ..) => add(&mut self.providers, intern(ours), theirs),
                    (Fact::FinishReason, Some(ours), _) => {
                        add(&mut self.finish_reasons, ours, theirs)
                    }
                    (Fact::ToolOutcome, _, Some(ours)) => {
                        add(&mut self.tool_outcomes, ours, theirs)
                    }
                    _ => {}
                }
            }
        }
    }

    #[inline]
    pub(crate) fn is_content_key(&self, key: &[u8]) -> bool {
        self.keys.get(key).is_some_and(|entry| entry.is_content)
    }

    #[inline]
    pub(crate) fn termination_of_error(&self, text: &str) -> Option<Termination> {
        let matches = self.terminations.iter().filter(|(pattern, _)| {
            let start = pattern.strip_suffix('*');
            start.is_some_and(|start| {
                text.get(..start.len())
                    .is_some_and(|it| it.eq_ignore_ascii_case(start))
            })
        });
        matches.map(|(_, &termination)| termination).max()
    }

    pub(crate) fn is_content_event(&self, name: &str) -> bool {
        self.content_events.get(name.as_bytes()).is_some()
            || self
                .content_phrases
                .iter()
                .any(|phrase| name.contains(phrase))
    }

    pub(crate) fn supersedes(
        &self,
        role: SpanRole,
        key: &[u8],
        carries: impl Fn(Fact) -> bool,
    ) -> bool {
        let Some(entry) = self.keys.get(key) else {
            return false;
        };
        let is_read_whole = |source: &Source| {
            let is_derived = matches!(source.fact, Fact::Model | Fact::TotalTokens);
            source.rule.on.contains(role)
                && source.rule.path.is_none()
                // An everyday word may not have been read, if the span is another dialect's.
                && (source.rule.needs.is_none() || (entry.is_content && !entry.is_common_word))
                && (is_derived || carries(source.fact))
        };
        entry
            .roles
            .iter()
            .any(|(value, _, of)| value.is_some() && *of == role)
            || entry.sources.iter().any(is_read_whole)
    }
}
