//! Seeing the runs that a head sampler turns down.

use opentelemetry::trace::{Link, SpanKind};
use opentelemetry::{Context, KeyValue, TraceId};
use opentelemetry_sdk::trace::{SamplingDecision, SamplingResult, ShouldSample};

/// A head sampler that records what the one inside it would drop, without marking it as sampled. From
/// [`Handle::sampler`](crate::Handle::sampler).
#[derive(Clone, Debug)]
pub struct HeadSampler<S>(pub(crate) S);

impl<S: ShouldSample + Clone + 'static> ShouldSample for HeadSampler<S> {
    fn should_sample(
        &self,
        parent: Option<&Context>,
        trace_id: TraceId,
        name: &str,
        kind: &SpanKind,
        attributes: &[KeyValue],
        links: &[Link],
    ) -> SamplingResult {
        let mut result = self
            .0
            .should_sample(parent, trace_id, name, kind, attributes, links);
        if result.decision == SamplingDecision::Drop {
            result.decision = SamplingDecision::RecordOnly;
        }
        result
    }
}
