//! Playing runs through the real pipeline.

use std::collections::HashMap;
use std::fs::File;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result};
use runtail::settings::Settings;
use runtail::{Builder, Runtail, SpanFile, Undelivered};
use tempfile::TempDir;

use super::cast::Cast;
use super::digest::Judged;
use super::stage::Stage;

/// Scripted agents outrun any destination, so they wait for it after this many runs.
const RUNS_PER_FLUSH: u32 = 1000;

/// How many spans were delivered, if all were.
pub(super) type Delivery = Result<u64, Undelivered>;

/// Records the runs at `indexes` through a runtail of their own, and passes each verdict to `each`.
pub(super) fn perform(
    stage: &Stage,
    indexes: Range<u32>,
    mut settings: Settings,
    builder: Builder,
    each: &mut dyn FnMut(Judged),
) -> Result<Delivery> {
    // What an earlier demo learnt would change the verdicts.
    settings.journal.history = false;
    let (tell, verdicts) = mpsc::channel();
    let runtail = builder
        .configure(|own| *own = settings)
        .on_run(move |run, verdict| _ = tell.send((run.clone(), verdict.clone())))
        .build()?;
    let (handle, cast) = (runtail.handle(), Cast::new(&runtail, stage));
    let mut unjudged = HashMap::new();
    let mut report = |unjudged: &mut HashMap<_, _>| {
        for (run, verdict) in verdicts.try_iter() {
            // A journal may also bring up the run that an interrupted demo left open.
            if let Some(index) = unjudged.remove(&run.trace_id) {
                each(Judged {
                    index,
                    run,
                    verdict,
                });
            }
        }
    };
    let mut flushed = Ok(());
    let mut first_loss = None;
    for index in indexes {
        unjudged.insert(stage.set_for(index), index);
        cast.play(index);
        if (index + 1).is_multiple_of(RUNS_PER_FLUSH) {
            flushed = runtail.flush(Duration::from_secs(if flushed.is_ok() { 10 } else { 0 }));
            first_loss = first_loss.or(flushed.clone().err().filter(|error| error.lost > 0));
            report(&mut unjudged);
        }
    }
    let delivery = runtail.shutdown().and(first_loss.map_or(Ok(()), Err));
    report(&mut unjudged);
    let total = handle.stats().total;
    // Each flush reports only what was lost since the one before.
    Ok(delivery
        .map(|()| total.spans_exported)
        .map_err(|mut error| {
            error.lost = total.total_lost();
            error
        }))
}

/// A temporary file of spans.
pub(super) struct Draft {
    pub(super) path: PathBuf,
    _folder: TempDir,
}

/// As [`perform`], to a temporary file and leaving the user's journal alone.
pub(super) fn perform_to_file(
    stage: &Stage,
    indexes: Range<u32>,
    settings: &Settings,
    each: &mut dyn FnMut(Judged),
) -> Result<(Draft, Delivery)> {
    let folder = TempDir::new().context("cannot make a temporary folder")?;
    let path = folder.path().join("spans.jsonl");
    File::create(&path)?;
    let mut settings = settings.clone();
    settings.journal.enabled = true;
    settings.journal.dir = Some(folder.path().join("journal"));
    let builder = Runtail::builder().destination(SpanFile::new(&path).unlimited());
    let delivery = perform(stage, indexes, settings, builder, each)?;
    Ok((
        Draft {
            path,
            _folder: folder,
        },
        delivery,
    ))
}
