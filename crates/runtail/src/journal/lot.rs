//! A lot as it is read back from segments.

use std::collections::BTreeMap;

use opentelemetry::TraceId;
use runtail_core::journal::{Entry, Kind};
use runtail_core::parcel::Label;

/// The entries of one lot, in order and each once, however often they were copied forward.
pub(crate) struct StoredLot {
    pub(crate) trace_id: TraceId,
    entries: BTreeMap<u32, (Kind, Vec<u8>)>,
}

impl Default for StoredLot {
    fn default() -> Self {
        Self {
            trace_id: TraceId::INVALID,
            entries: BTreeMap::new(),
        }
    }
}

impl StoredLot {
    pub(super) fn add(&mut self, entry: &Entry<'_>) {
        self.trace_id = entry.header.trace_id;
        self.entries.insert(
            entry.header.position,
            (entry.header.kind, entry.payload().to_vec()),
        );
    }

    fn payloads(&self, kind: Kind, before: u32) -> impl Iterator<Item = &[u8]> {
        let entries = self.entries.range(..before).map(|(_, entry)| entry);
        entries
            .filter(move |(found, _)| *found == kind)
            .map(|(_, payload)| &payload[..])
    }

    pub(super) fn has(&self, kind: Kind) -> bool {
        self.entries.values().any(|(found, _)| *found == kind)
    }

    /// The records in its first `entries` entries.
    pub(super) fn first_records(&self, entries: u32) -> Vec<u8> {
        self.payloads(Kind::Spans, entries)
            .collect::<Vec<_>>()
            .concat()
    }

    pub(crate) fn records(&self) -> Vec<u8> {
        self.first_records(u32::MAX)
    }

    pub(crate) fn sketches(&self) -> Vec<Vec<u8>> {
        self.payloads(Kind::Open, u32::MAX).map(Vec::from).collect()
    }

    /// The label that it was kept or dropped with.
    pub(crate) fn label(&self, verdict: Kind) -> Option<Label> {
        self.payloads(verdict, u32::MAX).next().map(Label::decode)
    }
}
