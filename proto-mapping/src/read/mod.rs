//! Spans of any dialect to facts and content.

mod draft;
mod scan;
mod table;
pub(crate) mod value;

use std::borrow::Cow;
use std::time::Duration;

use self::draft::Draft;
use self::scan::{Offer, Offers, Scan};
pub(crate) use self::table::Reader;
use self::value::Found;
use crate::content::{decode, unwrap_text};
use crate::fact::Fact;
use crate::{CalledTool, Content, Facts, Message, Role, SpanRole, SpanSource, ValueSource};

impl Reader {
    #[inline]
    pub(crate) fn read<'a>(&self, span: &impl SpanSource<'a>) -> Facts<'a> {
        self.read_facts(span, true)
    }

    /// What the span would say once its content is removed.
    pub(crate) fn read_without_content<'a>(&self, span: &impl SpanSource<'a>) -> Facts<'a> {
        self.read_facts(span, false)
    }

    fn read_facts<'a, S: SpanSource<'a>>(&self, span: &S, with_content: bool) -> Facts<'a> {
        let mut scan = Scan::new(self);
        scan.run(span, with_content);
        let mut facts = Facts {
            failed: span.error().is_some(),
            has_content: scan.has_content,
            ..Facts::default()
        };
        if scan.hits.is_empty() {
            return facts;
        }
        let role = scan.role(span);
        facts.role = role;
        let mut draft = Draft::new(self, &mut facts);
        let mut slow = Offers::new();
        for hit in &scan.hits {
            for source in hit
                .entry
                .sources
                .iter()
                .filter(|it| it.rule.on.contains(role))
            {
                if !source.is_slow {
                    draft.offer(source, Found::Value(hit.value));
                } else if !matches!(source.fact, Fact::Input | Fact::Instructions) {
                    slow.push((source, hit));
                }
            }
        }
        if !slow.is_empty() {
            scan::rank(&mut slow);
            read_from_json(&scan, &slow, &mut draft);
        }
        let is_unnamed = match role {
            SpanRole::Agent => draft.facts.agent.is_none(),
            SpanRole::Tool => draft.facts.tool.name.is_empty(),
            _ => false,
        };
        if is_unnamed {
            read_from_name(&scan, span.name(), &mut draft);
        }
        if scan.has_content {
            read_from_content(&scan, &slow, draft.facts);
        }
        draft.finish(span.error());
        if role == SpanRole::Model && facts.time_to_first_token.is_none() {
            let wait = scan
                .first_token_at
                .and_then(|at| at.checked_sub(span.start_time()));
            facts.time_to_first_token = wait.map(Duration::from_nanos);
        }
        facts
    }

    pub(crate) fn read_content<'a>(&self, span: &impl SpanSource<'a>, role: SpanRole) -> Content {
        let mut scan = Scan::new(self);
        scan.run(span, true);
        let mut offers: Offers<_> = scan
            .offers(role)
            .filter(|(it, _)| it.fact.is_content())
            .collect();
        scan::rank(&mut offers);
        let mut input = messages(&scan, &offers, Fact::Input, Role::User);
        let instructions = messages(&scan, &offers, Fact::Instructions, Role::System);
        if !input.starts_with(&instructions) {
            input.splice(..0, instructions);
        }
        Content {
            input,
            output: messages(&scan, &offers, Fact::Output, Role::Assistant),
            tools: texts(&scan, &offers, Fact::Tools)
                .map(|json| decode::tools(&json))
                .find(|it| !it.is_empty())
                .unwrap_or_default(),
            arguments: payload(&scan, &offers, Fact::Arguments).map(Cow::into_owned),
            result: payload(&scan, &offers, Fact::Result).map(Cow::into_owned),
        }
    }

    #[inline]
    fn is_placeholder(&self, text: &str) -> bool {
        self.absent.iter().any(|placeholder| placeholder == text)
    }

    /// Whether arguments or a result, written as they are, would be read back as something else.
    pub(crate) fn would_misread(&self, fact: Fact, text: &str) -> bool {
        let mut envelopes = self.envelopes.iter().filter(|(of, _)| *of == fact);
        self.is_placeholder(text) || envelopes.any(|(_, rule)| scan::select(text, rule).is_some())
    }
}

/// Digs for the facts that no better source gave.
fn read_from_json<'m, 'a, V: ValueSource<'a>>(
    scan: &Scan<'m, 'a, V>,
    offers: &[Offer<'_, 'm, 'a, V>],
    draft: &mut Draft<'_, 'a>,
) {
    for &(source, hit) in offers.iter().filter(|(it, _)| !it.fact.is_content()) {
        if draft.wants(source)
            && let Some(found) = scan.dig((source, hit))
        {
            draft.offer(source, found);
        }
    }
}

/// Takes the span's name for the agent's or the tool's, unless it only names the operation.
fn read_from_name<'a, V: ValueSource<'a>>(
    scan: &Scan<'_, 'a, V>,
    name: &'a str,
    draft: &mut Draft<'_, 'a>,
) {
    let Some(entry) = scan.name_entry() else {
        return;
    };
    let operations = scan
        .hits
        .iter()
        .flat_map(|hit| &hit.entry.roles)
        .chain(&entry.roles);
    let mut operations = operations.filter_map(|(value, ..)| value.as_deref());
    if operations.any(|operation| operation == name || name.split(' ').next() == Some(operation)) {
        return;
    }
    let role = draft.facts.role;
    for source in entry.sources.iter().filter(|it| it.rule.on.contains(role)) {
        draft.offer(source, Found::<V>::Text(name.into()));
    }
}

/// Fills in the facts that no key stated and the content shows.
fn read_from_content<'m, 'a, V: ValueSource<'a>>(
    scan: &Scan<'m, 'a, V>,
    offers: &[Offer<'_, 'm, 'a, V>],
    facts: &mut Facts<'a>,
) {
    match facts.role {
        SpanRole::Tool => {
            facts.tool.arguments = payload(scan, offers, Fact::Arguments);
            facts.tool_result = payload(scan, offers, Fact::Result);
        }
        SpanRole::Model => {
            if facts.tools_offered.is_empty() {
                let mut lists =
                    texts(scan, offers, Fact::Tools).map(|json| decode::tool_names(&json));
                facts.tools_offered = lists.find(|names| !names.is_empty()).unwrap_or_default();
            }
            if facts.context_bytes.is_none() {
                measure_context(scan, facts);
            }
            let reply = messages(scan, offers, Fact::Output, Role::Assistant);
            let calls = reply
                .iter()
                .flat_map(Message::tool_calls)
                .map(|call| CalledTool {
                    name: call.name.clone().into(),
                    // Hidden arguments would make every call of a tool a repeat.
                    arguments: Some(&call.arguments)
                        .filter(|text| !text.is_empty() && !scan.reader.is_placeholder(text))
                        .map(|text| text.clone().into()),
                    occurrence: None,
                });
            facts.called = calls.collect();
        }
        _ => {}
    }
}

/// Takes the size of the context from the size of what holds it.
fn measure_context<'a, V: ValueSource<'a>>(scan: &Scan<'_, 'a, V>, facts: &mut Facts) {
    let mut messages = None;
    for fact in [Fact::Input, Fact::Instructions] {
        let offers = || {
            scan.offers(facts.role)
                .filter(|(it, _)| it.fact == fact && it.rule.has.is_none())
        };
        let best = offers().map(|(source, _)| source.rank).min();
        for (source, hit) in offers().filter(|(source, _)| Some(source.rank) == best) {
            *facts.context_bytes.get_or_insert(0) += hit.value.size() as u64;
            if source.rule.from.is_some() {
                *messages.get_or_insert(0) += 1;
            } else if let Some(rest) = source.prefix.and_then(|prefix| hit.key.get(prefix..)) {
                let digits = rest.split(|&byte| byte == b'.').next().unwrap_or_default();
                let index = str::from_utf8(digits)
                    .ok()
                    .and_then(|it| it.parse::<u32>().ok());
                messages = messages.max(index.map(|index| u64::from(index) + 1));
            }
        }
    }
    facts.context_messages = facts.context_messages.or(messages);
}

/// What the span holds of a fact, best first.
fn texts<'m, 'a, V: ValueSource<'a>>(
    scan: &Scan<'m, 'a, V>,
    offers: &[Offer<'_, 'm, 'a, V>],
    fact: Fact,
) -> impl Iterator<Item = Cow<'a, str>> {
    let offers = offers.iter().filter(move |(source, _)| source.fact == fact);
    offers.filter_map(|&offer| scan.dig(offer)?.text())
}

fn payload<'m, 'a, V: ValueSource<'a>>(
    scan: &Scan<'m, 'a, V>,
    offers: &[Offer<'_, 'm, 'a, V>],
    fact: Fact,
) -> Option<Cow<'a, str>> {
    texts(scan, offers, fact).next().map(unwrap_text)
}

fn messages<'m, 'a, V: ValueSource<'a>>(
    scan: &Scan<'m, 'a, V>,
    offers: &[Offer<'_, 'm, 'a, V>],
    fact: Fact,
    from: Role,
) -> Vec<Message> {
    let mut messages = Vec::new();
    for pieces in offers.chunk_by(|a, b| a.0.rank == b.0.rank) {
        for &(source, hit) in pieces.iter().filter(|(source, _)| source.fact == fact) {
            if let Some(text) = scan.dig((source, hit)).and_then(Found::text) {
                messages.extend(decode::messages(&text, source.rule.from.unwrap_or(from)));
            }
        }
        if fact == Fact::Output && pieces.len() > 1 && messages.len() > 1 {
            let parts = messages.iter().flat_map(Message::parts).cloned();
            return vec![Message::new(from, parts.collect())];
        }
        if !messages.is_empty() {
            break;
        }
    }
    messages
}
