//! What a sampler made of a run.

use opentelemetry::SpanId;
use runtail_core::keys;
use runtail_core::otlp::ValueView;
use runtail_core::policy::{Threshold, Verdict};
use runtail_mapping::{Scalar, SpanRole, SpanSource, ValueSource};

use super::RunSpan;

/// A verdict, fresh or as found on the spans. A run that no sampler saw is kept, for no reason.
pub(crate) struct Sampling {
    pub(crate) kept: bool,
    /// The names of the rules that applied, each once.
    pub(crate) reasons: Vec<String>,
    /// What the rules found, in words, each after its rule's name.
    pub(crate) why: Vec<String>,
    /// How many runs it stands for.
    pub(crate) weight: f64,
}

impl From<&Verdict> for Sampling {
    fn from(verdict: &Verdict) -> Self {
        let mut sampling = Self::without_reasons(verdict.is_kept(), verdict.weight);
        for reason in &verdict.reasons {
            sampling.add(reason.cause.as_str(), Some(&reason.detail));
        }
        sampling
    }
}

impl Sampling {
    /// A run can have a reason for every flag, and more than this many are no use to a reader.
    const MAX_REASONS: usize = 64;

    /// Reads the stamps of a run that the span `own_id` stands for.
    pub(super) fn stamped(spans: &[RunSpan<'_>], own_id: SpanId) -> Self {
        let own = spans.iter().find(|span| span.view.span_id == own_id);
        // A span that left early, or came from another service, may be the only one with a threshold.
        let threshold = own
            .into_iter()
            .chain(spans)
            .find_map(|span| Threshold::in_trace_state(span.view.trace_state()));
        let mut sampling = Self::without_reasons(true, threshold.map_or(1.0, Threshold::weight));
        let may_be_stamped = |RunSpan { view, facts, .. }: &&RunSpan<'_>| {
            view.span_id == own_id
                || view.is_local_root()
                || facts.role == SpanRole::Agent
                || view.name() == keys::VERDICT_SPAN
        };
        for RunSpan { view, .. } in spans.iter().filter(may_be_stamped) {
            let texts = |key| {
                view.get(key)
                    .into_iter()
                    .flat_map(ValueView::items)
                    .filter_map(ValueView::as_str)
            };
            let mut details = texts(keys::KEEP_DETAILS);
            texts(keys::KEEP_REASONS).for_each(|reason| sampling.add(reason, details.next()));
            if view.get(keys::KEEP_VERDICT).and_then(ValueView::as_str) == Some("drop") {
                sampling.kept = false;
            }
            if let Some(Scalar::Int(0) | Scalar::Double(0.0)) =
                view.get(keys::WEIGHT).map(ValueView::scalar)
            {
                sampling.weight = 0.0;
            }
        }
        sampling
    }

    fn without_reasons(kept: bool, weight: f64) -> Self {
        Self {
            kept,
            reasons: Vec::new(),
            why: Vec::new(),
            weight,
        }
    }

    fn add(&mut self, reason: &str, detail: Option<&str>) {
        let why = detail.map(|detail| (&mut self.why, format!("{reason}: {detail}")));
        for (list, text) in why
            .into_iter()
            .chain([(&mut self.reasons, reason.to_owned())])
        {
            if list.len() < Self::MAX_REASONS && !list.contains(&text) {
                list.push(text);
            }
        }
    }
}
