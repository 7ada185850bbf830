//! A sampler with a clock that tests move, and a destination that takes everything.

use std::sync::Arc;
use std::time::Duration;

use opentelemetry::trace::{SpanKind, Status};
use opentelemetry::{KeyValue, SpanId, TraceId, Value};
use opentelemetry_proto::tonic::common::v1::any_value::Value as Decoded;
use opentelemetry_proto::tonic::trace::v1::Span as DecodedSpan;
use prost::Message;
use runtail_core::intake::Intake;
use runtail_core::keys;
use runtail_core::otlp::{
    Batch, FLAG_KNOWS_REMOTE, FLAG_REMOTE, FLAG_SAMPLED, Origin, SpanView, SpanWriter,
};
use runtail_core::parcel::{Inline, Unpacker};
use runtail_core::policy::Cause;
use runtail_core::sampler::{Finished, Opening, Sampler, Source, Started};
use runtail_core::settings::Settings;
use runtail_mapping::Mapping;

pub(super) const SECOND: Duration = Duration::from_secs(1);
pub(super) const MINUTE: Duration = Duration::from_mins(1);
pub(super) const GRACE: Duration = Duration::from_secs(10);
pub(super) const RECEIVER: Source = Source::Receiver { grace: GRACE };
pub(super) const SOURCES: [Source; 2] = [Source::Processor, RECEIVER];

/// Settings that keep only runs with a cause. More of `[keep]` can follow.
pub(super) const FOR_CAUSE: &str = "[keep]\nwarmup = 0\nsuspicious = 0.0\nbaseline = 0.0\n";
/// Settings that also keep a tenth by trace id.
pub(super) const A_TENTH: &str = "[keep]\nwarmup = 0\nsuspicious = 0.0\nbaseline = 0.1\n";
/// A `tracestate` that any baseline picks.
pub(super) const LUCKY: &str = "ot=rv:ffffffffffffff";
/// A `tracestate` that no baseline picks.
pub(super) const UNLUCKY: &str = "ot=rv:00000000000000";

/// A span as its instrumentation has it.
#[derive(Clone, Debug)]
pub(super) struct Span {
    pub(super) trace_id: TraceId,
    pub(super) id: SpanId,
    pub(super) parent_id: SpanId,
    pub(super) flags: u32,
    pub(super) kind: SpanKind,
    pub(super) name: String,
    trace_state: String,
    attributes: Vec<KeyValue>,
    failed: bool,
    start: u64,
    end: u64,
}

pub(super) fn plain(name: &str) -> Span {
    Span {
        trace_id: TraceId::INVALID,
        id: SpanId::INVALID,
        parent_id: SpanId::INVALID,
        flags: FLAG_SAMPLED | FLAG_KNOWS_REMOTE,
        kind: SpanKind::Internal,
        name: name.into(),
        trace_state: String::new(),
        attributes: Vec::new(),
        failed: false,
        start: 0,
        end: 0,
    }
}

fn operation(name: &'static str) -> Span {
    plain(name).with("gen_ai.operation.name", name)
}

pub(super) fn agent(name: &str) -> Span {
    operation("invoke_agent").with("gen_ai.agent.name", name.to_owned())
}

pub(super) fn chat() -> Span {
    operation("chat")
}

pub(super) fn tool(name: &str) -> Span {
    operation("execute_tool").with("gen_ai.tool.name", name.to_owned())
}

impl Span {
    pub(super) fn with(mut self, key: &'static str, value: impl Into<Value>) -> Self {
        self.attributes.push(KeyValue::new(key, value));
        self
    }

    pub(super) fn under(mut self, parent: &Self) -> Self {
        (self.trace_id, self.parent_id) = (parent.trace_id, parent.id);
        self.flags = parent.flags & !FLAG_REMOTE;
        self.in_state(&parent.trace_state)
    }

    /// Makes it the child of a span in another process, which is never seen unless it was given one.
    pub(super) fn called_remotely(mut self) -> Self {
        if self.parent_id == SpanId::INVALID {
            self.parent_id = SpanId::from(u64::MAX);
        }
        self.flags |= FLAG_REMOTE;
        self
    }

    pub(super) fn in_state(mut self, trace_state: &str) -> Self {
        self.trace_state = trace_state.into();
        self
    }

    pub(super) fn failing(self) -> Self {
        self.failing_if(true)
    }

    pub(super) fn failing_if(mut self, failed: bool) -> Self {
        self.failed = failed;
        self
    }

    fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(256);
        let mut span = SpanWriter(&mut bytes);
        span.ids(self.trace_id, self.id, self.parent_id)
            .name(&self.name, &self.kind)
            .times(self.start, self.end)
            .flags(self.flags)
            .attributes(&self.attributes);
        if !self.trace_state.is_empty() {
            span.trace_state(&self.trace_state);
        }
        if self.failed {
            span.status(&Status::error(""));
        }
        bytes
    }
}

/// A span that left, decoded by opentelemetry-proto.
#[derive(Debug)]
pub(super) struct Exported(pub(super) DecodedSpan);

impl Exported {
    pub(super) fn id(&self) -> SpanId {
        SpanId::from_bytes(self.0.span_id[..].try_into().unwrap())
    }

    pub(super) fn get(&self, key: &str) -> Option<&Decoded> {
        let pair = self.0.attributes.iter().rfind(|pair| pair.key == key)?;
        pair.value.as_ref()?.value.as_ref()
    }

    pub(super) fn is_stand_in(&self) -> bool {
        self.get(keys::UNFINISHED).is_some()
    }

    /// Whether the sampler made it.
    pub(super) fn is_made(&self) -> bool {
        self.is_stand_in() || self.0.name == keys::VERDICT_SPAN
    }

    pub(super) fn reasons(&self) -> Vec<&str> {
        let Some(Decoded::ArrayValue(list)) = self.get(keys::KEEP_REASONS) else {
            return Vec::new();
        };
        let texts = list.values.iter().map(|item| match &item.value {
            Some(Decoded::StringValue(text)) => text.as_str(),
            other => panic!("{other:?} is no reason"),
        });
        texts.collect()
    }

    /// The digits of `ot=th`.
    pub(super) fn threshold(&self) -> Option<&str> {
        let mut members = self.0.trace_state.split(',');
        let ot = members.find_map(|member| member.strip_prefix("ot="))?;
        ot.split(';').find_map(|pair| pair.strip_prefix("th:"))
    }

    /// The adjusted count, as a back end would work it out.
    pub(super) fn weight(&self) -> f64 {
        self.threshold().map_or(0.0, |digits| {
            let threshold = u64::from_str_radix(&format!("{digits:0<14}"), 16).unwrap();
            (1u64 << 56) as f64 / ((1u64 << 56) - threshold) as f64
        })
    }
}

pub(super) struct Sim {
    pub(super) sampler: Sampler,
    pub(super) exported: Vec<Exported>,
    pub(super) finished: Vec<Finished>,
    /// Whether the destination takes nothing for now.
    pub(super) outage: bool,
    pub(super) rng: fastrand::Rng,
    source: Source,
    intake: Intake,
    origin: Arc<Origin>,
    now: u64,
}

impl Sim {
    pub(super) fn new(source: Source, settings: &str) -> Self {
        let settings: Settings = toml::from_str(settings).unwrap();
        let now = 1_800_000_000 * 1_000_000_000;
        Self {
            sampler: Sampler::new(&settings, mapping(), None, source, now),
            exported: Vec::new(),
            finished: Vec::new(),
            outage: false,
            rng: fastrand::Rng::with_seed(1),
            source,
            intake: Intake::new(&settings, mapping(), None).unwrap(),
            origin: Arc::default(),
            now,
        }
    }

    pub(super) fn reconfigure(&mut self, settings: &str) {
        self.sampler
            .reconfigure(&toml::from_str(settings).unwrap(), mapping(), None);
    }

    /// Starts a span, which a processor sees as it does another instrumentation's.
    pub(super) fn start(&mut self, mut span: Span) -> Span {
        if span.trace_id == TraceId::INVALID {
            span.trace_id = self.rng.u128(1..).into();
        }
        (span.id, span.start) = (self.rng.u64(1..).into(), self.tick());
        if self.source == Source::Processor {
            let bytes = span.encode();
            let view = SpanView::parse(&bytes).unwrap();
            let mut start = |opening: Opening<'_>| {
                self.sampler.handle_start(&Started {
                    head: (&view).into(),
                    trace_state: &span.trace_state,
                    origin: &self.origin,
                    opening,
                });
            };
            match view.is_local_root() {
                true => self
                    .intake
                    .take(&view, &self.origin, |root| start(Opening::Seen(root))),
                false => start(Opening::Unknown),
            }
        }
        span
    }

    /// Ends a span, and gives it as it was delivered.
    pub(super) fn end(&mut self, span: &Span) -> Span {
        let span = Span {
            end: self.tick(),
            ..span.clone()
        };
        self.deliver(&span);
        span
    }

    pub(super) fn deliver(&mut self, span: &Span) {
        let bytes = span.encode();
        let view = SpanView::parse(&bytes).unwrap();
        let taken = self
            .intake
            .take(&view, &self.origin, |span| self.sampler.handle_end(span));
        assert!(taken.is_ok());
        self.drain();
    }

    /// Starts a span and ends it.
    pub(super) fn record(&mut self, span: Span) -> Span {
        let span = self.start(span);
        self.end(&span)
    }

    /// Records `root` with these spans under it.
    pub(super) fn run(&mut self, root: Span, children: impl IntoIterator<Item = Span>) -> Span {
        let root = self.start(root);
        for child in children {
            self.record(child.under(&root));
        }
        self.end(&root)
    }

    /// Lets time pass, a second at a time.
    pub(super) fn wait(&mut self, time: Duration) {
        let until = self.now + time.as_nanos() as u64;
        while self.now < until {
            self.now = until.min(self.now + 1_000_000_000);
            while self.sampler.handle_time(self.now) {}
            self.drain();
        }
    }

    /// Waits for as long as the source needs to see that a trace is over.
    pub(super) fn settle(&mut self) {
        if self.source != Source::Processor {
            self.wait(GRACE + 2 * SECOND);
        }
    }

    pub(super) fn shut_down(&mut self) {
        self.sampler.handle_shutdown();
        self.drain();
    }

    /// Whatever happens takes a microsecond.
    fn tick(&mut self) -> u64 {
        self.now += 1000;
        self.now
    }

    fn drain(&mut self) {
        self.finished
            .extend(std::iter::from_fn(|| self.sampler.poll_finished()));
        while !self.outage
            && let Some(parcel) = self.sampler.outgoing.take_next()
        {
            let mut batch = Batch::default();
            Unpacker::new(&parcel).fill(
                &parcel,
                &self.intake.reader.mapping,
                &mut Inline,
                &mut batch,
                usize::MAX,
            );
            assert_eq!(batch.span_count() as u64, parcel.label.spans);
            let decode = |(_, span)| Exported(DecodedSpan::decode(span).unwrap());
            self.exported.extend(batch.spans().map(decode));
            self.sampler.handle_settled(&[parcel]);
        }
    }

    /// The exported spans of the trace that `span` is in.
    pub(super) fn trace_of(&self, span: &Span) -> Vec<&Exported> {
        let is_in_trace = |exported: &&Exported| exported.0.trace_id == span.trace_id.to_bytes();
        self.exported.iter().filter(is_in_trace).collect()
    }

    /// The one exported span with the id of `span`.
    #[track_caller]
    pub(super) fn export_of(&self, span: &Span) -> &Exported {
        let found: Vec<_> = self
            .exported
            .iter()
            .filter(|exported| exported.id() == span.id)
            .collect();
        assert_eq!(
            found.len(),
            1,
            "exports of {} from {:?}",
            span.name,
            self.source
        );
        found[0]
    }

    /// The causes in each verdict on the trace that `span` is in, leaving out those on stragglers.
    pub(super) fn verdicts(&self, span: &Span) -> Vec<Vec<Cause>> {
        let runs = self
            .finished
            .iter()
            .filter(|run| run.summary.trace_id == span.trace_id && !run.stragglers);
        runs.map(|run| {
            run.verdict
                .reasons
                .iter()
                .map(|reason| reason.cause)
                .collect()
        })
        .collect()
    }

    /// Checks that nothing is held, and that each span is accounted for.
    #[track_caller]
    pub(super) fn assert_drained(&self) {
        let counters = &self.sampler.counters;
        assert_eq!(
            (self.sampler.open_traces(), self.sampler.buffered_bytes()),
            (0, 0)
        );
        assert_eq!(
            counters.spans_seen + counters.spans_made,
            self.exported.len() as u64 + counters.spans_dropped + counters.total_lost(),
            "{counters:?}"
        );
        assert_eq!(
            counters.runs_seen,
            counters.runs_kept.values().sum::<u64>() + counters.runs_dropped
        );
    }
}

fn mapping() -> Mapping {
    static MAPPING: std::sync::LazyLock<Mapping> = std::sync::LazyLock::new(Mapping::default);
    MAPPING.clone()
}
