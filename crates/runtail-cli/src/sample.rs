//! `runtail sample`

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use clap::ValueHint;
use runtail::store::StoreWriter;
use runtail_core::intake::Intake;
use runtail_core::otlp::Batch;
use runtail_core::parcel::Unpacker;
use runtail_core::sampler::{Sampler, Source};
use runtail_core::settings::{Mode, Settings};
use runtail_core::summary::RunSummary;
use runtail_mapping::Mapping;

use crate::input::{Entry, Inputs, Spool, Trace};
use crate::out_file::OutFile;
use crate::run::{self, Row, Run, Sampling};
use crate::span_lines::SpanLines;
use crate::units::{count, counted, share};
use crate::{Global, terminal};

/// Apply the settings to recorded runs, and say which would be kept and why
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  runtail sample traces.jsonl
  runtail sample traces/ --config stricter.toml --out kept.jsonl
  runtail sample traces.jsonl --json | jq 'select(.kept) | .why'")]
pub(crate) struct Args {
    #[command(flatten)]
    inputs: Inputs,
    /// Write what would be exported to this file, as OTLP JSON Lines, under the content rule
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    out: Option<PathBuf>,
    /// Print one JSON object for each run, kept or not
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(args: &Args, global: &Global) -> Result<ExitCode> {
    let settings = global.settings()?;
    let mut engine = Engine::new(&settings)?;
    let file = args
        .out
        .as_deref()
        .map(|path| OutFile::create(path, &args.inputs, global));
    let mut file = file.transpose()?.map(SpanLines::new);
    if file.is_some() {
        engine.store = open_store(&settings, global)?;
    }
    let spool = Spool::read(&args.inputs, |_| true)?;
    let id_digits = run::id_digits(spool.entries().map(Entry::id));

    let (mut out, mut table, mut savings) = (terminal::stdout(), Row::table(), Savings::default());
    let mut printed = Ok(());
    spool.for_each(
        &spool.ordered_by(Entry::end),
        |trace| trace,
        |entry, trace| {
            let judged = engine.judge(entry, &trace);
            let mut bytes_out = 0;
            engine.export(|batch| {
                for (origin, span) in batch.spans() {
                    bytes_out += span.len() as u64;
                    file.as_mut()
                        .map_or(Ok(()), |file| file.push(origin, span))?;
                }
                file.as_mut().map_or(Ok(()), SpanLines::end_line)
            })?;
            let Some((run, sampling)) = &judged else {
                savings.other_traces += 1;
                return Ok(true);
            };
            let row = Row { run, sampling };
            savings.add(sampling, trace.len(), bytes_out);
            if args.json && printed.is_ok() {
                printed = terminal::json_line(&mut out, &row);
            } else if !args.json && sampling.kept && printed.is_ok() {
                printed = table.stream(row.cells(id_digits), &mut out);
            }
            // The file is finished even if nobody reads the rows.
            Ok(printed.is_ok() || file.is_some())
        },
    )?;
    if let Some(file) = file {
        file.finish()?.finish()?;
    }
    printed?;

    if savings.runs == 0 {
        run::warn_of_no_runs(&args.inputs, &spool);
    } else if args.json {
        out.flush()?;
        let mut text = Vec::new();
        savings.write(settings.mode, &mut text)?;
        terminal::note(String::from_utf8_lossy(&text));
    } else {
        table.write(&mut out)?;
        if savings.kept > 0 {
            writeln!(out)?;
        }
        savings.write(settings.mode, &mut out)?;
        out.flush()?;
    }
    Ok(ExitCode::SUCCESS)
}

/// The store that takes the content of `--out`, with what has expired deleted.
fn open_store(settings: &Settings, global: &Global) -> Result<Option<StoreWriter>> {
    ensure!(
        global.store.is_none(),
        "--store is for reading; to write to a store, give [content.store] a dir and a retention in the settings"
    );
    settings.validate()?;
    let store = StoreWriter::open(&settings.content)?;
    let swept = store.iter().try_for_each(StoreWriter::sweep);
    swept.context("cannot delete expired content from the store")?;
    Ok(store)
}

/// The processor's engine, given one whole trace at a time.
struct Engine {
    intake: Intake,
    sampler: Sampler,
    mode: Mode,
    store: Option<StoreWriter>,
}

impl Engine {
    fn new(settings: &Settings) -> Result<Self> {
        let mapping = Mapping::load(&settings.mapping)?;
        let intake = Intake::new(settings, mapping.clone(), None)?;
        // A processor would spill a large run to its journal. Here there is none, and nothing may be shed.
        let mut unbounded = settings.clone();
        unbounded.limits.memory = u64::MAX;
        let source = Source::Receiver {
            grace: Duration::ZERO,
        };
        let sampler = Sampler::new(&unbounded, mapping, None, source, 0);
        Ok(Self {
            intake,
            sampler,
            mode: settings.mode,
            store: None,
        })
    }

    /// What becomes of a trace, if it is a run.
    fn judge(&mut self, entry: Entry<'_>, trace: &Trace) -> Option<(RunSummary, Sampling)> {
        while self.sampler.handle_time(entry.end()) {}
        for (origin, span) in trace.spans() {
            let taken = self
                .intake
                .take(&span, origin, |arrival| self.sampler.handle_end(arrival));
            debug_assert!(
                taken.is_ok(),
                "only the recording API has messages beside its spans"
            );
        }
        self.sampler.handle_trace_end(entry.id());
        match self.sampler.poll_finished() {
            Some(run) => Some((run.summary, Sampling::from(&run.verdict))),
            None if self.mode == Mode::Off => {
                Run::read(&self.intake.reader, trace).map(|run| (run.summary, run.sampling))
            }
            None => None,
        }
    }

    /// Passes on what the sampler has queued.
    fn export(&mut self, mut each: impl FnMut(&Batch) -> Result<()>) -> Result<()> {
        while let Some(parcel) = self.sampler.outgoing.take_next() {
            let mut batch = Batch::default();
            Unpacker::new(&parcel).fill(
                &parcel,
                &self.intake.reader.mapping,
                &mut self.store,
                &mut batch,
                usize::MAX,
            );
            if let Some((_, error)) = self.store.as_mut().and_then(StoreWriter::take_failures) {
                return Err(error).context("cannot write to the content store");
            }
            each(&batch)?;
            self.sampler.handle_settled(&[parcel]);
        }
        Ok(())
    }
}

/// What sampling did to the runs. Bytes are those of encoded spans.
#[derive(Default)]
struct Savings {
    runs: u64,
    kept: u64,
    by_reason: BTreeMap<String, u64>,
    bytes_in: u64,
    bytes_dropped: u64,
    bytes_out: u64,
    other_traces: u64,
}

impl Savings {
    fn add(&mut self, sampling: &Sampling, bytes_in: u64, bytes_out: u64) {
        self.runs += 1;
        self.bytes_in += bytes_in;
        if !sampling.kept {
            self.bytes_dropped += bytes_in;
            return;
        }
        self.kept += 1;
        self.bytes_out += bytes_out;
        if let Some(reason) = sampling.reasons.first() {
            *self.by_reason.entry(reason.clone()).or_default() += 1;
        }
    }

    fn write(&self, mode: Mode, out: &mut impl Write) -> io::Result<()> {
        let mut reasons: Vec<_> = self.by_reason.iter().collect();
        reasons.sort_by_key(|&(_, runs)| std::cmp::Reverse(runs));
        let reasons: Vec<_> = reasons
            .iter()
            .map(|&(reason, &runs)| format!("{} {reason}", count(runs)))
            .collect();
        let colon = if reasons.is_empty() { "" } else { ": " };
        writeln!(
            out,
            "Kept {} of {} ({}){colon}{}.",
            count(self.kept),
            counted(self.runs, "run"),
            share(self.kept, self.runs),
            terminal::safe(&reasons.join(", ")),
        )?;
        writeln!(
            out,
            "Sampling saves {} of the runs and {} of their bytes. With the content rule and stamps, {} of {} goes out ({}).",
            share(self.runs - self.kept, self.runs),
            share(self.bytes_dropped, self.bytes_in),
            ByteSize(self.bytes_out),
            ByteSize(self.bytes_in),
            share(self.bytes_out, self.bytes_in),
        )?;
        if self.other_traces > 0 {
            writeln!(
                out,
                "{} with no agent would pass through.",
                counted(self.other_traces, "trace")
            )?;
        }
        match mode {
            Mode::On => Ok(()),
            Mode::DryRun => writeln!(
                out,
                "The mode is dry-run, so the other runs are exported too, marked as dropped."
            ),
            Mode::Off => writeln!(out, "The mode is off, so no run is judged."),
        }
    }
}
