//! Spans set aside on disk and read back a trace at a time, for commands that need whole traces.

use std::collections::hash_map::Entry;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result};
use foldhash::{HashMap, HashSet};
use opentelemetry::TraceId;
use runtail_core::otlp::{Origin, SpanView, wire};

/// Input up to this size never touches the disk.
const IN_MEMORY: usize = 16 << 20;

/// Spans by trace. Past a few megabytes they go to a temporary file, which has no name and so is
/// gone when the process ends.
#[derive(Default)]
pub(crate) struct Spool {
    /// Each record is a protobuf field that holds a span, numbered for its origin.
    file: Option<File>,
    file_len: u64,
    /// The records that come after those in the file.
    recent: Vec<u8>,
    origins: Vec<Arc<Origin>>,
    origin_numbers: HashMap<Arc<Origin>, u32>,
    /// Where each trace's records lie. Neighbours are joined, so most traces have one range.
    traces: HashMap<TraceId, Vec<Range<u64>>>,
}

/// The spans of one trace.
pub(crate) struct Trace<'a> {
    records: Vec<u8>,
    origins: &'a [Arc<Origin>],
}

impl Spool {
    pub(crate) fn push(&mut self, origin: &Arc<Origin>, span: &SpanView<'_>) -> Result<()> {
        let number = match self.origin_numbers.entry(Arc::clone(origin)) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(new) => {
                self.origins.push(Arc::clone(origin));
                *new.insert(self.origins.len() as u32)
            }
        };
        let start = self.len();
        wire::put_bytes(&mut self.recent, number, span.bytes);
        let end = self.len();
        let ranges = self.traces.entry(span.trace_id).or_default();
        match ranges.last_mut() {
            Some(last) if last.end == start => last.end = end,
            _ => ranges.push(start..end),
        }
        if self.recent.len() > IN_MEMORY {
            self.write_out()
                .context("cannot set spans aside in the temporary directory")?;
        }
        Ok(())
    }

    /// The spans of a trace, which has none if it is unknown.
    pub(crate) fn trace(&self, id: TraceId) -> Result<Trace<'_>> {
        let mut records = Vec::new();
        for range in self.traces.get(&id).into_iter().flatten() {
            self.read(range, &mut records)
                .context("cannot read back the spans that were set aside")?;
        }
        Ok(Trace {
            records,
            origins: &self.origins,
        })
    }

    fn len(&self) -> u64 {
        self.file_len + self.recent.len() as u64
    }

    fn write_out(&mut self) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile()?),
        };
        file.seek(SeekFrom::End(0))?;
        file.write_all(&self.recent)?;
        self.file_len = self.len();
        self.recent.clear();
        Ok(())
    }

    fn read(&self, range: &Range<u64>, out: &mut Vec<u8>) -> io::Result<()> {
        if let Some(mut file) = self.file.as_ref().filter(|_| range.start < self.file_len) {
            let start = out.len();
            out.resize(
                start + (range.end.min(self.file_len) - range.start) as usize,
                0,
            );
            file.seek(SeekFrom::Start(range.start))?;
            file.read_exact(&mut out[start..])?;
        }
        let in_recent = |offset: u64| offset.saturating_sub(self.file_len) as usize;
        out.extend_from_slice(&self.recent[in_recent(range.start)..in_recent(range.end)]);
        Ok(())
    }
}

impl Trace<'_> {
    /// Its spans in the order that they were read, without those that came a second time.
    pub(crate) fn spans(&self) -> impl Iterator<Item = (&Arc<Origin>, SpanView<'_>)> {
        let mut seen = HashSet::default();
        wire::Fields::new(&self.records).filter_map(move |(number, record)| {
            let wire::Payload::Bytes(span) = record else {
                return None;
            };
            let span = SpanView::parse(span).ok()?;
            let origin = self.origins.get(number as usize - 1)?;
            seen.insert(span.span_id).then_some((origin, span))
        })
    }
}
