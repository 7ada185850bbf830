//! Trace files of every form, read as a stream of encoded spans.

mod files;
mod groups;
mod jaeger;
mod json;
mod origins;
mod protobuf;
mod scratch;
mod spool;
mod trace;
mod window;

use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, mpsc};
use std::{io, panic, thread};

use anyhow::{Result, bail};
use clap::ValueHint;
use runtail_core::otlp::{Origin, SpanView};

use self::files::Source;
use self::groups::Groups;
pub(crate) use self::spool::{Entry, Spool};
pub(crate) use self::trace::Trace;
use crate::terminal;

/// The most that one span, or one trace of a Jaeger download, may take in a file.
const MAX_PIECE: usize = 64 << 20;

/// The trace files named on a command line.
#[derive(clap::Args, Clone)]
pub(crate) struct Inputs {
    /// Trace files (OTLP JSON or protobuf, Jaeger or Tempo JSON, gzipped or not), directories of
    /// them, or - for standard input
    #[arg(required = true, value_name = "FILE", value_hint = ValueHint::AnyPath)]
    pub(crate) files: Vec<PathBuf>,
}

/// Why reading a file stopped.
#[derive(Debug, thiserror::Error)]
enum Fault {
    /// Nothing in it looked like traces.
    #[error("{0}")]
    OtherKind(String),
    #[error("{0}")]
    Damaged(String),
    /// It ends in the middle of a request, as when its writer was killed or is still at work.
    #[error("{0}")]
    CutOff(String),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("no more spans are wanted")]
    Unwanted,
}

impl Inputs {
    /// Calls `each` with every span, in the order of the files. A span may come twice, and a
    /// trace's spans in any order. Input with no span in it is an error.
    ///
    /// Files are decoded on another thread, a few megabytes ahead.
    pub(crate) fn read(
        &self,
        mut each: impl FnMut(&Arc<Origin>, SpanView<'_>) -> Result<()>,
    ) -> Result<()> {
        let sources = files::list(&self.files)?;
        let (sender, receiver) = mpsc::sync_channel(2);
        let decoder = thread::spawn(move || decode_all(&sources, Groups::new(sender)));
        let (mut spans, mut without_ids) = (0u64, 0u64);
        for group in receiver.into_iter().flatten() {
            for span in group.spans() {
                // Spans have been checked for all but their ids.
                match SpanView::parse(span) {
                    Ok(span) => each(&group.origin, span).map(|()| spans += 1)?,
                    Err(_) => without_ids += 1,
                }
            }
        }
        let joined = decoder.join();
        joined.unwrap_or_else(|payload| panic::resume_unwind(payload))?;
        let no_ids = "have an empty trace id or span id, so they belong to no trace";
        match (spans, without_ids) {
            (0, 0) => bail!("{}: there are no spans to read", self.describe()),
            (0, _) => bail!("{}: all {without_ids} spans {no_ids}", self.describe()),
            (_, 0) => {}
            _ => terminal::warn(format_args!("left out {without_ids} spans that {no_ids}")),
        }
        Ok(())
    }

    /// Whether writing to `path` would destroy something that is to be read.
    pub(crate) fn contains(&self, path: &Path) -> Result<bool> {
        Ok(files::list(&self.files)?
            .iter()
            .any(|source| source.is(path)))
    }

    /// A name for all the input, for messages.
    pub(crate) fn describe(&self) -> String {
        match &self.files[..] {
            [only] => files::name(only),
            all => format!("the {} inputs", all.len()),
        }
    }
}

/// How many threads share a piece of work.
fn threads() -> usize {
    static THREADS: LazyLock<usize> =
        LazyLock::new(|| thread::available_parallelism().map_or(1, |cores| cores.get().min(8)));
    *THREADS
}

fn decode_all(sources: &[Source], mut groups: Groups) -> Result<()> {
    let progress = terminal::byte_progress(sources.iter().map(|source| source.len).sum());
    for source in sources {
        let name = files::name(&source.path);
        let before = groups.sent();
        let mut notes = Vec::new();
        let outcome = source.decode(&progress, &mut groups, &mut notes);
        for note in notes {
            terminal::warn(format_args!("{name}: {note}"));
        }
        groups.discard_request();
        let has_others = sources.len() > 1 || groups.sent() > before;
        match outcome {
            Ok(()) => {}
            Err(Fault::Unwanted) => return Ok(()),
            Err(Fault::CutOff(place)) if has_others => {
                terminal::warn(format_args!(
                    "{name}: {place}; what came before it was read"
                ));
            }
            Err(Fault::OtherKind(cause)) if source.is_from_directory => {
                terminal::warn(format_args!("skipped {name}: {cause}"));
            }
            Err(fault) => bail!("{name}: {fault}"),
        }
    }
    groups.finish();
    Ok(())
}
