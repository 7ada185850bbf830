//! Starting and ending the spans of the recording API.

use std::sync::Arc;
use std::time::SystemTime;

use opentelemetry::trace::{SpanBuilder, Status, TraceContextExt, Tracer, TracerProvider};
use opentelemetry::{Context, KeyValue};
use runtail_core::intake::Recorded;
use runtail_core::otlp::unix_nanos;
use runtail_core::parcel::Conversation;
use runtail_mapping::{Facts, Mapping, SpanRole};

use crate::engine::{Engine, Notice};
use crate::processor::{self, handoff};

/// Starts a span under a parent, and gives the context in which it is current.
type StartSpan = Arc<dyn Fn(SpanBuilder, &Context) -> Context + Send + Sync>;

/// The application's tracer, and the engine that its spans end up in.
#[derive(Clone)]
pub(super) struct Recorder {
    pub(super) engine: Arc<Engine>,
    pub(super) clock: Arc<dyn Fn() -> SystemTime + Send + Sync>,
    start_span: StartSpan,
}

/// A span that the recorder has started.
pub(super) struct OpenSpan {
    pub(super) context: Context,
    pub(super) start: SystemTime,
    /// How many attributes it was given, to tell whether anyone else has added some.
    attributes: usize,
}

impl Recorder {
    pub(super) fn new<P>(engine: Arc<Engine>, provider: &P) -> Self
    where
        P: TracerProvider<Tracer: Tracer<Span: Send + Sync + 'static> + Send + Sync + 'static>,
    {
        let tracer = provider.tracer_with_scope(processor::own_scope(&engine));
        Self {
            engine,
            clock: Arc::new(SystemTime::now),
            start_span: Arc::new(move |span, parent| {
                parent.with_span(tracer.build_with_context(span, parent))
            }),
        }
    }

    pub(super) fn now(&self) -> SystemTime {
        (self.clock)()
    }

    pub(super) fn mapping(&self) -> &Mapping {
        &self.engine.intake.reader.mapping
    }

    /// `subject` is the span's agent, model or tool.
    pub(super) fn start(&self, facts: &Facts<'_>, subject: &str, parent: &Context) -> OpenSpan {
        let mapping = self.mapping();
        // Room for those written at the end too.
        let mut attributes = Vec::with_capacity(if facts.role == SpanRole::Model { 18 } else { 8 });
        mapping.write_start(facts, &mut attributes);
        let (count, start) = (attributes.len(), self.now());
        let mut span = SpanBuilder::from_name(mapping.span_name(facts))
            .with_kind(mapping.span_kind(facts.role))
            .with_start_time(start);
        span.attributes = Some(attributes);
        let word = handoff::Start {
            role: facts.role,
            subject: subject.into(),
            time: unix_nanos(start),
        };
        let (context, seen) =
            handoff::start(&self.engine, word, || (self.start_span)(span, parent));
        if !seen && !parent.is_telemetry_suppressed() {
            self.engine.notices.raise(if context.span().is_recording() {
                Notice::NoProcessor
            } else {
                Notice::Unsampled
            });
        }
        OpenSpan {
            context,
            start,
            attributes: count,
        }
    }

    /// `facts` holds all that is known, including what was given at the start. `error` is the text of
    /// the failure, if `facts` says that there was one.
    pub(super) fn end(
        &self,
        span: &OpenSpan,
        facts: &Facts<'_>,
        conversation: Conversation<'_>,
        error: &str,
        now: SystemTime,
    ) {
        let live = span.context.span();
        let mut attributes = Vec::with_capacity(12);
        self.mapping().write_end(facts, &mut attributes);
        let given = span.attributes + attributes.len();
        live.set_attributes(attributes);
        if facts.failed {
            // The text is added below, where the content rule sees it before any exporter does.
            live.set_status(Status::error(""));
        }
        let Some((mut ended, origin)) =
            handoff::end(&self.engine, live.span_context().span_id(), || {
                live.end_with_timestamp(now)
            })
        else {
            return;
        };
        if facts.failed {
            ended.status = Status::error(error.to_owned());
        }
        let untouched = ended.attributes.len() == given
            && ended.dropped_attributes_count == 0
            && ended.events.is_empty();
        let trace_state = processor::trace_state(&ended.span_context);
        let recorded = Recorded {
            head: processor::head_of(&ended),
            name: &ended.name,
            trace_state: &trace_state,
            facts,
            conversation,
            says_only_facts: untouched && ended.status == Status::Unset,
        };
        processor::with_encoded(&ended, &trace_state, |bytes| {
            self.engine
                .intake
                .take_recorded(bytes, &recorded, &origin, |span| self.engine.end_span(span));
        });
    }

    /// Records a span of no duration.
    pub(super) fn mark(&self, name: &'static str, attributes: Vec<KeyValue>, parent: &Context) {
        let now = self.now();
        let span = SpanBuilder::from_name(name)
            .with_start_time(now)
            .with_attributes(attributes);
        (self.start_span)(span, parent)
            .span()
            .end_with_timestamp(now);
    }
}
