//! Finding runs in the segments of every process, for a flag or a late error.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek};

use foldhash::{HashMap, HashSet};
use opentelemetry::TraceId;
use runtail_core::journal::{Entries, Header, Kind};
use runtail_core::parcel::{Label, Parcel};

use super::lot::StoredLot;
use super::name::{FileKind, Name};
use super::{Journal, footer};

/// A writer, and its number for a lot.
pub(crate) type LotId = (u64, u64);

/// What the journal has of one trace.
#[derive(Default)]
pub(crate) struct Found {
    /// Lots that were dropped and not brought back yet.
    pub(crate) dropped: Vec<(LotId, Parcel)>,
    /// Another process that has the run open.
    pub(crate) open_in: Option<u64>,
    /// Whether any of it has been kept.
    pub(crate) kept: bool,
    /// The label of the part that stands for the run.
    pub(crate) label: Option<Label>,
}

#[derive(Default)]
struct Sighting {
    lot: StoredLot,
    is_in_live_segment: bool,
    is_in_damaged_segment: bool,
    revived: bool,
}

impl Journal {
    /// Reads only the segments that mention one of the traces.
    pub(crate) fn search(&self, trace_ids: &HashSet<TraceId>) -> HashMap<TraceId, Found> {
        /// A segment that is renamed after the listing is found by the next one.
        const LISTINGS: usize = 4;
        let mut sightings = BTreeMap::new();
        let mut searched = HashSet::default();
        for _ in 0..LISTINGS {
            let mut segments = self.directory.list().unwrap_or_default();
            segments.retain(|name| {
                matches!(name.kind, FileKind::Live | FileKind::Held)
                    && !searched.contains(&(name.writer, name.number))
            });
            let all = searched.len() + segments.len();
            segments.retain(|name| self.search_segment(name, trace_ids, &mut sightings).is_ok());
            searched.extend(segments.iter().map(|name| (name.writer, name.number)));
            if searched.len() == all {
                break;
            }
        }
        let mut traces: HashMap<TraceId, Found> = HashMap::default();
        for (
            id,
            Sighting {
                lot,
                is_in_live_segment,
                is_in_damaged_segment,
                revived,
            },
        ) in sightings
        {
            let found = traces.entry(lot.trace_id).or_default();
            let (kept, dropped) = (lot.label(Kind::Kept), lot.label(Kind::Dropped));
            match &dropped {
                Some(label) if !revived => found.dropped.push((
                    id,
                    self.parcel_of(lot.trace_id, label.clone(), lot.records()),
                )),
                _ if revived || kept.is_some() => found.kept = true,
                _ if lot.has(Kind::Settled) => {}
                _ if is_in_live_segment => {
                    found.open_in = Some(id.0).filter(|&writer| writer != self.directory.writer)
                }
                // Its process died, and it was recovered.
                _ if !is_in_damaged_segment => found.kept = true,
                _ => {}
            }
            found.label = [found.label.take(), kept, dropped]
                .into_iter()
                .flatten()
                .min_by_key(|label| !label.has_verdict());
        }
        traces
    }

    fn search_segment(
        &self,
        name: &Name,
        trace_ids: &HashSet<TraceId>,
        sightings: &mut BTreeMap<LotId, Sighting>,
    ) -> io::Result<()> {
        let mut file = File::open(self.directory.path_of(name))?;
        let mentions = |hashes: Vec<u32>| {
            trace_ids
                .iter()
                .any(|&trace_id| hashes.binary_search(&footer::hash(trace_id)).is_ok())
        };
        if !footer::read(&file, name.bytes).is_none_or(mentions) {
            return Ok(());
        }
        let mut bytes = Vec::new();
        file.rewind()?;
        file.read_to_end(&mut bytes)?;
        let mut entries = Entries::new(&bytes);
        let wanted = entries
            .by_ref()
            .filter(|(_, entry)| trace_ids.contains(&entry.header.trace_id));
        let wanted: Vec<_> = wanted.collect();
        // A live segment may be read in the middle of a write.
        let damage = if name.kind == FileKind::Live {
            0
        } else {
            entries.damaged
        };
        self.directory.known.lock().losses.damage += damage;
        for (_, entry) in wanted {
            if entry.header.kind == Kind::Revived {
                let writer = entry
                    .payload()
                    .first_chunk()
                    .copied()
                    .map_or(0, u64::from_le_bytes);
                let sighting = sightings.entry((writer, entry.header.lot)).or_default();
                (sighting.revived, sighting.lot.trace_id) = (true, entry.header.trace_id);
            } else {
                let sighting = sightings
                    .entry((name.writer, entry.header.lot))
                    .or_default();
                sighting.lot.add(&entry);
                sighting.is_in_live_segment |= name.kind == FileKind::Live;
                sighting.is_in_damaged_segment |= damage > 0;
            }
        }
        Ok(())
    }

    /// Notes that a dropped lot was brought back, so that no later flag sends it again.
    pub(crate) fn mark_revived(&self, trace_id: TraceId, (writer, lot): LotId) {
        let header = Header {
            lot,
            ..Header::of(Kind::Revived, trace_id)
        };
        header.put(&mut self.hold.lock().pending, |out| {
            out.extend(writer.to_le_bytes())
        });
    }
}
