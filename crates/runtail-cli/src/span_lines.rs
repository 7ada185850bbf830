//! Span files, as the specification's OTLP JSON Lines.

use std::io::Write;
use std::mem;
use std::sync::Arc;

use anyhow::Result;
use runtail_core::otlp::{Batch, Origin, json};

use crate::terminal;

/// A line is ended at about this many bytes of protobuf. The Collector's file receiver takes lines
/// of up to 1 MiB by default.
const LINE: usize = 256 << 10;

/// Writes spans, a request a line. Call [`finish`](Self::finish) at the end.
pub(crate) struct SpanLines<W> {
    out: W,
    batch: Batch,
}

impl<W: Write> SpanLines<W> {
    pub(crate) fn new(out: W) -> Self {
        Self {
            out,
            batch: Batch::default(),
        }
    }

    pub(crate) fn push(&mut self, origin: &Arc<Origin>, span: &[u8]) -> Result<()> {
        if self.batch.request_len() + span.len() > LINE {
            self.end_line()?;
        }
        self.batch.push(origin, span);
        Ok(())
    }

    pub(crate) fn end_line(&mut self) -> Result<()> {
        if !self.batch.is_empty() {
            let mut line = Vec::new();
            json::write_request(&mem::take(&mut self.batch).to_request(), &mut line)?;
            terminal::json_text_line(&mut self.out, str::from_utf8(&line)?)?;
        }
        Ok(())
    }

    pub(crate) fn finish(mut self) -> Result<W> {
        self.end_line()?;
        self.out.flush()?;
        Ok(self.out)
    }
}
