//! Input sorted into whole traces, in bounded memory.
//!
//! A trace is not known to be whole until the last file has been read, so spans are set aside as
//! they come, and only an index of them is kept.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::thread;

use anyhow::{Context, Result};
use foldhash::HashMap;
use opentelemetry::TraceId;
use runtail_core::otlp::wire::{self, Fields, Payload};
use runtail_core::otlp::{Origin, SpanView};

use super::{Inputs, Trace};
use crate::terminal;

/// Spans up to this size never touch the disk.
const IN_MEMORY: usize = 16 << 20;
/// From then on they are written this much at a time, while they are in the processor's cache.
const WRITE: usize = 256 << 10;
/// How many traces a thread takes at a time.
const TURN: usize = 16;

/// Every trace of the input. Past a few megabytes their spans lie in a temporary file, which has no
/// name and so is gone when the process ends.
#[derive(Default)]
pub(crate) struct Spool {
    /// Each record is a protobuf field that holds a span, numbered for its origin from 1.
    file: Option<Mutex<File>>,
    file_len: u64,
    /// The records that come after those in the file.
    recent: Vec<u8>,
    origins: Vec<Arc<Origin>>,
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
}

impl Spool {
    /// Reads all of `inputs`, and keeps the traces that are `wanted`.
    pub(crate) fn read(inputs: &Inputs, wanted: impl Fn(TraceId) -> bool) -> Result<Self> {
        let mut spool = Self::default();
        let mut numbers = HashMap::default();
        let mut latest: Option<(Arc<Origin>, u32)> = None;
        inputs.read(|origin, span| {
            if !wanted(span.trace_id) {
                return Ok(());
            }
            // Neighbours mostly share their origin, which is long to hash.
            latest.take_if(|(known, _)| !Arc::ptr_eq(known, origin));
            let (_, number) = latest.get_or_insert_with(|| {
                let number = numbers.entry(Arc::clone(origin)).or_insert_with(|| {
                    spool.origins.push(Arc::clone(origin));
                    spool.origins.len() as u32
                });
                (Arc::clone(origin), *number)
            });
            spool.push(*number, &span).with_context(|| {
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
        let mut trace = Trace::default();
        for extent in entry.0 {
            self.read_back(&extent.records, &mut trace.bytes)
                .context("cannot read back spans that were set aside")?;
        }
        let mut records = Fields::new(&trace.bytes);
        while let Some((number, Payload::Bytes(span))) = records.next() {
            let end = trace.bytes.len() - records.rest().len();
            let origin = Arc::clone(&self.origins[number as usize - 1]);
            trace.spans.push((origin, end - span.len()..end));
        }
        Ok(trace)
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
        let take_turn = |turn: &[Entry<'_>]| -> Result<Vec<T>> {
            turn.iter()
                .map(|&entry| self.load(entry).map(&work))
                .collect()
        };
        thread::scope(|scope| {
            let start = |nth| {
                let (sender, receiver) = mpsc::sync_channel(2);
                let mut results = entries
                    .chunks(TURN)
                    .skip(nth)
                    .step_by(threads)
                    .map(&take_turn);
                scope.spawn(move || results.all(|result| sender.send(result).is_ok()));
                receiver
            };
            let workers: Vec<_> = (0..threads).map(start).collect();
            for (turn, worker) in entries.chunks(TURN).zip(workers.iter().cycle()) {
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

    fn push(&mut self, origin: u32, span: &SpanView<'_>) -> io::Result<()> {
        let from = self.len();
        wire::put_bytes(&mut self.recent, origin, span.bytes);
        let (trace_id, records) = (span.trace_id.to_bytes(), from..self.len());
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
        if self.recent.len()
            > if self.file.is_some() {
                WRITE
            } else {
                IN_MEMORY
            }
        {
            let file = match &mut self.file {
                Some(file) => file,
                none => none.insert(tempfile::tempfile()?.into()),
            };
            file.get_mut()
                .unwrap_or_else(PoisonError::into_inner)
                .write_all(&self.recent)?;
            self.file_len = self.len();
            self.recent.clear();
        }
        Ok(())
    }

    fn len(&self) -> u64 {
        self.file_len + self.recent.len() as u64
    }

    fn read_back(&self, records: &Range<u64>, out: &mut Vec<u8>) -> io::Result<()> {
        if let Some(file) = self.file.as_ref().filter(|_| records.start < self.file_len) {
            let start = out.len();
            out.resize(
                start + (records.end.min(self.file_len) - records.start) as usize,
                0,
            );
            let mut file = file.lock().unwrap_or_else(PoisonError::into_inner);
            file.seek(SeekFrom::Start(records.start))?;
            file.read_exact(&mut out[start..])?;
        }
        let in_recent = |offset: u64| offset.saturating_sub(self.file_len) as usize;
        out.extend_from_slice(&self.recent[in_recent(records.start)..in_recent(records.end)]);
        Ok(())
    }
}
