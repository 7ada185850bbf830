//! The verdicts that a stopping receiver leaves to the next, since its senders carry on with their runs.

use opentelemetry::{SpanId, TraceId};

use super::Sampler;
use super::trace::Fate;
use crate::otlp::wire;
use crate::parcel::Label;

// Fields of the whole.
const FATE: u32 = 1;
const CUT_OFF: u32 = 2;
const FAILED_EARLY: u32 = 3;
// Fields of a fate.
const TRACE_ID: u32 = 1;
const SPAN_ID: u32 = 2;
const KEPT: u32 = 3;

impl Sampler {
    /// What became of recent traces, for [`restore_fates`](Self::restore_fates).
    pub fn save_fates(&self) -> Vec<u8> {
        let mut out = Vec::new();
        for (trace_id, fate) in self.fates.iter() {
            wire::put_message(&mut out, FATE, |out| {
                wire::put_bytes(out, TRACE_ID, &trace_id.to_bytes());
                wire::put_bytes(out, SPAN_ID, &fate.span_id.to_bytes());
                if let Some(passage) = fate.kept {
                    wire::put_message(out, KEPT, |out| passage.label().encode(out));
                }
            });
        }
        for (trace_id, _) in self.cut_off.iter().filter(|&(_, &is_cut)| is_cut) {
            wire::put_bytes(&mut out, CUT_OFF, &trace_id.to_bytes());
        }
        for (trace_id, ()) in self.failed_early.iter() {
            wire::put_bytes(&mut out, FAILED_EARLY, &trace_id.to_bytes());
        }
        out
    }

    /// Lets the later spans of those traces follow their verdicts. What cannot be read is left out.
    pub fn restore_fates(&mut self, saved: &[u8]) {
        for (trace_id, fate) in wire::repeated(saved, FATE).filter_map(read_fate) {
            self.fates.insert(trace_id, fate, 0);
        }
        for trace_id in wire::repeated(saved, CUT_OFF).filter_map(read_trace_id) {
            self.cut_off.insert(trace_id, true, 0);
        }
        for trace_id in wire::repeated(saved, FAILED_EARLY).filter_map(read_trace_id) {
            self.failed_early.insert(trace_id, (), 0);
        }
    }
}

fn read_fate(fields: &[u8]) -> Option<(TraceId, Fate)> {
    let trace_id = read_trace_id(wire::bytes(fields, TRACE_ID))?;
    let span_id = SpanId::from_bytes(wire::bytes(fields, SPAN_ID).try_into().ok()?);
    let label = wire::repeated(fields, KEPT).next().map(Label::decode);
    let kept = label.as_ref().map(Into::into);
    Some((trace_id, Fate { span_id, kept }))
}

fn read_trace_id(bytes: &[u8]) -> Option<TraceId> {
    bytes.try_into().ok().map(TraceId::from_bytes)
}
