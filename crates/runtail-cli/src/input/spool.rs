//! Input sorted into whole traces, in bounded memory.
//!
//! A trace is not known to be whole until the last file has been read, so spans are set aside as
//! they come, and only an index of them is kept.

use std::collections::hash_map::Entry::{Occupied, Vacant};
use std::io;
use std::ops::Range;
use std::sync::{Arc, mpsc};
use std::thread;

use anyhow::{Context, Result};
use foldhash::HashMap;
use opentelemetry::TraceId;
use runtail_core::otlp::wire::{self, Fields, Payload};
use runtail_core::otlp::{Origin, SpanView};

use super::origins::Origins;
use super::scratch::Scratch;
use super::{Inputs, Trace};
use crate::terminal;

/// A thread takes this many traces at a time, or fewer if they reach this many bytes.
const TURN: usize = 64;
const TURN_BYTES: u64 = 512 << 10;

/// Every trace of the input.
#[derive(Default)]
pub(crate) struct Spool {
    /// Each record is a protobuf field that holds a span, and has the number of its origin.
    records: Scratch,
    origins: Origins,
    /// By trace id, once all input is read.
    extents: Vec<Extent>,
}

/// Neighbouring records of one trace.
struct Extent {
    trace_id: [u8; 16],
    records: Range<u64>,
    start: u64,
    end: u64,
}

/// A trace in a [`Spool`].
#[derive(Clone, Copy)]
pub(crate) struct Entry<'a>(&'a [Extent]);

impl Entry<'_> {
    pub(crate) fn id(self) -> TraceId {
        TraceId::from_bytes(self.0[0].trace_id)
    }

    /// When its first span starts.
    pub(crate) fn start(self) -> u64 {
        self.0.iter().map(|part| part.start).min().unwrap_or(0)
    }

    /// When its last span ends.
    pub(crate) fn end(self) -> u64 {
        self.0.iter().map(|part| part.end).max().unwrap_or(0)
    }

    fn len(self) -> u64 {
        self.0
            .iter()
            .map(|part| part.records.end - part.records.start)
            .sum()
    }
}

impl Spool {
    /// Reads all of `inputs`, and keeps the traces that are `wanted`.
    pub(crate) fn read(inputs: &Inputs, wanted: impl Fn(TraceId) -> bool) -> Result<Self> {
        let mut spool = Self::default();
        inputs.read(|origin, span| {
            if !wanted(span.trace_id) {
                return Ok(());
            }
            spool.push(origin, &span).with_context(|| {
                let place = std::env::temp_dir();
                format!(
                    "cannot set spans aside in {}; set TMPDIR to a directory with room",
                    place.display()
                )
            })
        })?;
        spool
            .extents
            .sort_unstable_by_key(|extent| (extent.trace_id, extent.records.start));
        Ok(spool)
    }

    /// The traces, by id.
    pub(crate) fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        self.extents
            .chunk_by(|a, b| a.trace_id == b.trace_id)
            .map(Entry)
    }

    /// The traces in order of `time`, and of id where that is equal.
    pub(crate) fn ordered_by<'a>(&'a self, time: fn(Entry<'a>) -> u64) -> Vec<Entry<'a>> {
        let mut entries: Vec<_> = self.entries().collect();
        entries.sort_by_cached_key(|&entry| time(entry));
        entries
    }

    /// Reads a trace back.
    pub(crate) fn load(&self, entry: Entry<'_>) -> Result<Trace> {
        self.read_back(entry)
            .context("cannot read back spans that were set aside")
    }

    /// Passes each of `entries` through `work`, on several threads, and then to `each`, in order.
    /// It stops early if `each` gives `false`.
    pub(crate) fn for_each<'a, T: Send>(
        &self,
        entries: &[Entry<'a>],
        work: impl Fn(Trace) -> T + Sync,
        mut each: impl FnMut(Entry<'a>, T) -> Result<bool>,
    ) -> Result<()> {
        let threads = super::threads();
        let progress = terminal::trace_progress(entries.len());
        let turns = turns(entries);
        let take_turn = |turn: &&[Entry<'_>]| -> Result<Vec<T>> {
            turn.iter()
                .map(|&entry| self.load(entry).map(&work))
                .collect()
        };
        thread::scope(|scope| {
            let start = |nth| {
                let (sender, receiver) = mpsc::sync_channel(2);
                let mut results = turns.iter().skip(nth).step_by(threads).map(&take_turn);
                scope.spawn(move || results.all(|result| sender.send(result).is_ok()));
                receiver
            };
            let workers: Vec<_> = (0..threads).map(start).collect();
            for (turn, worker) in turns.iter().zip(workers.iter().cycle()) {
                for (&entry, result) in turn.iter().zip(worker.recv()??) {
                    if !each(entry, result)? {
                        return Ok(());
                    }
                }
                progress.inc(turn.len() as u64);
            }
            Ok(())
        })
    }

    fn push(&mut self, origin: &Arc<Origin>, span: &SpanView<'_>) -> io::Result<()> {
        let origin = self.origins.number(origin)?;
        let records = (self.records).push(|out| wire::put_bytes(out, origin, span.bytes))?;
        let trace_id = span.trace_id.to_bytes();
        let (start, end) = (span.start, span.end.max(span.start));
        match self
            .extents
            .last_mut()
            .filter(|last| last.trace_id == trace_id)
        {
            Some(last) => {
                last.records.end = records.end;
                (last.start, last.end) = (last.start.min(start), last.end.max(end));
            }
            None => self.extents.push(Extent {
                trace_id,
                records,
                start,
                end,
            }),
        }
        Ok(())
    }

    fn read_back(&self, entry: Entry<'_>) -> io::Result<Trace> {
        let mut trace = Trace::default();
        trace.bytes.reserve_exact(entry.len() as usize);
        for extent in entry.0 {
            self.records.read(&extent.records, &mut trace.bytes)?;
        }
        let mut origins = HashMap::default();
        let mut records = Fields::new(&trace.bytes);
        while let Some((number, Payload::Bytes(span))) = records.next() {
            let origin = match origins.entry(number) {
                Occupied(known) => known.into_mut(),
                Vacant(place) => place.insert(self.origins.get(number)?),
            };
            let end = trace.bytes.len() - records.rest().len();
            trace
                .spans
                .push((Arc::clone(origin), end - span.len()..end));
        }
        Ok(trace)
    }
}

fn turns<'s, 'a>(entries: &'s [Entry<'a>]) -> Vec<&'s [Entry<'a>]> {
    let (mut traces, mut bytes) = (0, 0);
    let shares_a_turn = |earlier: &Entry<'_>, _: &Entry<'_>| {
        (traces, bytes) = (traces + 1, bytes + earlier.len());
        let has_room = traces < TURN && bytes < TURN_BYTES;
        if !has_room {
            (traces, bytes) = (0, 0);
        }
        has_room
    };
    entries.chunk_by(shares_a_turn).collect()
}
