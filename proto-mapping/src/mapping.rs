//! Compiled mapping files.

use std::fmt;
use std::sync::{Arc, LazyLock};

use opentelemetry::KeyValue;
use opentelemetry::trace::SpanKind;

use crate::load::{self, BUILT_IN};
use crate::read::Reader;
use crate::write::{Writer, inherited};
use crate::{
    Content, Decision, EventSource, Facts, FinishReason, MappingError, SpanRole, SpanSource,
    StandardMetric, content, decision, keys,
};

/// How spans are written, and how those of every known dialect are read. Cheap to clone.
///
/// ```
/// use runtail_mapping::{Facts, Mapping, SpanRole};
///
/// let mapping = Mapping::load(&["1.41", "openinference"])?;
/// let facts = Facts {
///     role: SpanRole::Model,
///     request_model: Some("gpt-4o-mini".into()),
///     ..Facts::default()
/// };
/// assert_eq!(mapping.span_name(&facts), "chat gpt-4o-mini");
/// # Ok::<(), runtail_mapping::MappingError>(())
/// ```
#[derive(Clone)]
pub struct Mapping(Arc<Tables>);

struct Tables {
    names: Vec<String>,
    schema_url: Option<String>,
    writers: [Writer; SpanRole::ALL.len()],
    reader: Reader,
    metrics: Vec<StandardMetric>,
}

impl Mapping {
    /// The name of the mapping that [`Mapping::default`] writes.
    pub const DEFAULT: &str = "1.41";
    /// The names of the built-in mappings that can be written.
    pub const WRITABLE: &[&str] = load::WRITABLE;

    /// Compiles built-in mappings, by name, and files, by path.
    ///
    /// All of them are written at once, and the first decides span names, kinds and the schema URL.
    /// They and every built-in dialect are read.
    pub fn load(names: &[impl AsRef<str>]) -> Result<Self, MappingError> {
        Self::load_and_read(names, &[])
    }

    /// Like [`load`](Self::load), and also reads what the mappings `read_only` describe.
    pub fn load_and_read(
        names: &[impl AsRef<str>],
        read_only: &[String],
    ) -> Result<Self, MappingError> {
        let names: Vec<String> = names.iter().map(|name| name.as_ref().into()).collect();
        let lineages = names.iter().map(|name| load::lineage(name));
        let lineages = lineages.collect::<Result<Vec<_>, _>>()?;
        let first = lineages.first().ok_or(MappingError::Empty)?;
        let mut metrics = Vec::new();
        for lineage in &lineages {
            StandardMetric::compile(lineage, &mut metrics)?;
        }
        if first.iter().all(|parsed| parsed.file.spans.is_empty()) {
            let file = first[0].name.clone();
            return Err(MappingError::NoConvention { file });
        }
        let read_only = read_only.iter().map(|name| load::lineage(name));
        let read_only = read_only.collect::<Result<Vec<_>, _>>()?;
        let is_users = |file: &&Arc<_>| !BUILT_IN.iter().any(|it| Arc::ptr_eq(it, file));
        let users = lineages.iter().chain(&read_only).flatten().filter(is_users);
        let (base, dialects) = BUILT_IN.split_at(1);
        let files: Vec<_> = base
            .iter()
            .chain(users)
            .chain(dialects)
            .map(|it| &it.file)
            .collect();
        Ok(Self(Arc::new(Tables {
            schema_url: inherited(first, |file| file.schema_url.clone())
                .filter(|url| !url.is_empty()),
            writers: SpanRole::ALL.map(|role| Writer::new(&lineages, role)),
            reader: Reader::new(&files),
            metrics,
            names,
        })))
    }

    #[inline]
    fn writer(&self, role: SpanRole) -> &Writer {
        &self.0.writers[role as usize]
    }

    /// The schema URL of the convention, if it has one.
    pub fn schema_url(&self) -> Option<&str> {
        self.0.schema_url.as_deref()
    }

    /// The name of a span with these facts.
    #[inline]
    pub fn span_name(&self, facts: &Facts) -> std::borrow::Cow<'static, str> {
        self.writer(facts.role).name(facts)
    }

    /// The kind of a span in this role.
    #[inline]
    pub fn span_kind(&self, role: SpanRole) -> SpanKind {
        self.writer(role).kind.clone()
    }

    /// Whether the convention asks a span in this role for the name of its agent.
    #[inline]
    pub fn names_agent_on(&self, role: SpanRole) -> bool {
        self.writer(role).names_agent
    }

    /// Appends what is known when a span starts: its operation, agent, provider, requested model,
    /// step, tools on offer, context size, tool name and call id, and, except on an agent span, the
    /// conversation id.
    #[inline]
    pub fn write_start(&self, facts: &Facts, out: &mut Vec<KeyValue>) {
        self.writer(facts.role).write_start(facts, out);
    }

    /// Appends the facts that [`write_start`](Self::write_start) does not, apart from content,
    /// status and the stamps that mark repeats.
    #[inline]
    pub fn write_end(&self, facts: &Facts, out: &mut Vec<KeyValue>) {
        self.writer(facts.role).write_end(facts, out);
    }

    /// Appends, under `runtail.`, each of the facts read from `span` that would go with its content.
    /// The stamps that mark repeats are not among them.
    pub fn write_stamps<'a>(
        &self,
        facts: &Facts,
        span: &impl SpanSource<'a>,
        out: &mut Vec<KeyValue>,
    ) {
        let bare = self.0.reader.read_without_content(span);
        for rule in &self.writer(facts.role).stamps {
            if let Some(datum) = rule.fact.of(facts)
                && rule.fact.of(&bare) != Some(datum)
            {
                rule.write(datum, out);
            }
        }
    }

    /// Appends content, in a form that [`read_content`](Self::read_content) gives back exactly.
    ///
    /// Output messages must state a finish reason, and here it is a stop or a tool call. Where the
    /// real one is known, use [`write_content_of`](Self::write_content_of).
    pub fn write_content(&self, role: SpanRole, content: &Content, out: &mut Vec<KeyValue>) {
        self.write_finished(role, Some(content::implied_finish(content)), content, out);
    }

    /// Like [`write_content`](Self::write_content), with the role and finish reason of `facts`.
    pub fn write_content_of(&self, facts: &Facts, content: &Content, out: &mut Vec<KeyValue>) {
        // A model call's messages are read for its finish reason, so there none is made up.
        let implied = || (facts.role != SpanRole::Model).then(|| content::implied_finish(content));
        self.write_finished(
            facts.role,
            facts.finish_reason.or_else(implied),
            content,
            out,
        );
    }

    fn write_finished(
        &self,
        role: SpanRole,
        finish: Option<FinishReason>,
        content: &Content,
        out: &mut Vec<KeyValue>,
    ) {
        let writer = self.writer(role);
        let finish = finish.map_or(content::UNKNOWN_FINISH, |reason| {
            writer.spell_finish(reason)
        });
        for rule in &writer.content {
            content::write(rule, content, finish, &self.0.reader, out);
        }
    }

    /// Appends the attributes of a decision's event or span, whose name is [`keys::DECISION`].
    pub fn write_decision(decision: &Decision, out: &mut Vec<KeyValue>) {
        decision::write(decision, out);
    }

    /// What a span says, in whichever dialect. Input messages are measured, never parsed.
    #[inline]
    pub fn read<'a>(&self, span: &impl SpanSource<'a>) -> Facts<'a> {
        self.0.reader.read(span)
    }

    /// The content of a span, in whichever dialect. This parses all of it.
    pub fn read_content<'a>(&self, span: &impl SpanSource<'a>, role: SpanRole) -> Content {
        self.0.reader.read_content(span, role)
    }

    /// The decisions that a span stands for or has as events, with their times in Unix nanoseconds.
    pub fn read_decisions<'a>(span: &impl SpanSource<'a>) -> Vec<(u64, Decision)> {
        let own = decision::read(span.attributes()).map(|it| (span.start_time(), it));
        let events = span.events().filter(|event| event.name() == keys::DECISION);
        let events =
            events.filter_map(|event| Some((event.time(), decision::read(event.attributes())?)));
        own.into_iter().chain(events).collect()
    }

    /// Whether an attribute of a span or an event holds prompts, replies, tool definitions,
    /// arguments or results, or a framework's own copy of them.
    ///
    /// Ask only about spans with [`Facts::has_content`]: some frameworks use keys as plain as
    /// `events`, which on other spans mean something else.
    #[inline]
    pub fn is_content_key(&self, key: &[u8]) -> bool {
        self.0.reader.is_content_key(key)
    }

    /// The termination that an error's text implies, for frameworks whose errors all have one type.
    pub fn termination_of_error(&self, text: &str) -> Option<crate::Termination> {
        self.0.reader.termination_of_error(text)
    }

    /// Whether the whole of an event is content.
    #[inline]
    pub fn is_content_event(&self, name: &str) -> bool {
        self.0.reader.is_content_event(name)
    }

    /// Whether reading a span of this role and writing it again says all that this attribute did,
    /// so that a translation leaves the attribute out.
    pub fn supersedes(&self, role: SpanRole, key: &[u8]) -> bool {
        self.0
            .reader
            .supersedes(role, key, |fact| self.writer(role).carries(fact))
    }

    /// The metrics that the conventions define.
    pub fn metrics(&self) -> &[StandardMetric] {
        &self.0.metrics
    }
}

impl Default for Mapping {
    fn default() -> Self {
        static DEFAULT: LazyLock<Mapping> = LazyLock::new(|| {
            Mapping::load(&[Mapping::DEFAULT])
                .unwrap_or_else(|error| unreachable!("tests load every built-in file: {error}"))
        });
        DEFAULT.clone()
    }
}

impl fmt::Debug for Mapping {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Mapping").field(&self.0.names).finish()
    }
}
