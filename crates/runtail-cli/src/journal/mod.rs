//! The commands that work on a service's journal.

pub(crate) mod flag;
pub(crate) mod flush;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::ValueHint;
use runtail::{Runtail, SpanFile, Stats};

use crate::{Global, terminal};

/// Which journal, and where its runs go.
#[derive(clap::Args)]
struct Target {
    /// The service, if the journal's directory ($RUNTAIL_DIR) holds several
    #[arg(long, value_name = "NAME")]
    service: Option<String>,
    /// Append to this file of OTLP JSON Lines, instead of exporting to $OTEL_EXPORTER_OTLP_ENDPOINT
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    out: Option<PathBuf>,
}

impl Target {
    fn open(&self, global: &Global) -> Result<Runtail> {
        let settings = global.settings()?;
        let mut builder = Runtail::builder().configure(|own| *own = settings);
        if let Some(path) = &self.out {
            ensure!(
                path.as_os_str() != "-" && !path.is_dir(),
                "--out {}: expected a file",
                path.display()
            );
            builder = builder.destination(SpanFile::new(path).unlimited());
        }
        Ok(builder.visit_journal(self.service.as_deref())?)
    }
}

/// Delivers what the journal holds for as long as that gets anywhere, and says what is left.
fn deliver(runtail: Runtail) -> (Stats, ExitCode) {
    const STRETCH: Duration = Duration::from_secs(2);
    let handle = runtail.handle();
    let progress = terminal::span_progress();
    let mut before = None;
    while handle.flush(STRETCH).is_err() {
        let Stats {
            total,
            spans_waiting,
            ..
        } = handle.stats();
        progress.set_position(total.spans_exported);
        let now = Some((total.spans_exported, total.spans_seen, spans_waiting));
        if std::mem::replace(&mut before, now) == now || handle.stats().export_problem.is_some() {
            break;
        }
    }
    drop(progress);
    // It logs what stays undelivered.
    let outcome = runtail.shutdown();
    let stats = handle.stats();
    for (cause, spans) in &stats.total.spans_lost {
        terminal::error(format_args!("{spans} spans were lost ({})", cause.as_str()));
    }
    let is_whole = outcome.is_ok() && stats.total.total_lost() == 0;
    (
        stats,
        if is_whole {
            ExitCode::SUCCESS
        } else {
            ExitCode::FAILURE
        },
    )
}
