//! What the demo prints for a person to read.

use std::io::{self, Write};
use std::path::Path;

use anyhow::Result;
use runtail::settings::{ContentLevel, Mode, Settings};

use super::digest::{Digest, Judged};
use super::perform::perform_to_file;
use super::stage::Stage;
use super::{DEFAULT_FILE, SERVICE};
use crate::input::{Inputs, Spool};
use crate::run::{self, Detail, Run};
use crate::terminal::{self, BOLD, DIM, paint};
use crate::units::counted;

pub(super) fn write_verdicts(
    digest: &Digest,
    stage: &Stage,
    settings: &Settings,
    out: &mut impl Write,
) -> Result<()> {
    let opening = format!(
        "A support agent and a coding agent made {} on a simulated clock. No model was called.",
        counted(stage.runs.into(), "scripted run"),
    );
    writeln!(out, "{}\n", paint(DIM, &opening))?;
    if settings.mode == Mode::Off {
        return Ok(writeln!(
            out,
            "The mode is off, so no run is judged and all are exported."
        )?);
    }
    digest.write(out)?;
    if settings.mode == Mode::DryRun {
        writeln!(
            out,
            "\nThe mode is dry-run, so dropped runs are exported too, marked as dropped."
        )?;
    }
    match &digest.worst {
        Some(worst) if worst.run.failed() => write_tree(worst, stage, settings, out),
        _ => Ok(()),
    }
}

/// Spans that went to an endpoint cannot be read back, so the run is played once more, to a file.
fn write_tree(
    judged: &Judged,
    stage: &Stage,
    settings: &Settings,
    out: &mut impl Write,
) -> Result<()> {
    let mut settings = settings.clone();
    settings.content.store = None;
    let (file, delivery) =
        perform_to_file(stage, judged.index..judged.index + 1, &settings, &mut drop)?;
    delivery?;
    let spool = Spool::read(
        &Inputs {
            files: vec![file.path.clone()],
        },
        |_| true,
    )?;
    let reader = run::reader(&settings)?;
    writeln!(out, "\n{}\n", paint(BOLD, "One of the runs that failed:"))?;
    for entry in spool.entries() {
        if let Some(run) = Run::read(&reader, &spool.load(entry)?) {
            run.write_heading(out)?;
            writeln!(out)?;
            run.write_tree(Detail::Calls, out)?;
        }
    }
    Ok(())
}

pub(super) fn whereabouts(spans: u64, path: Option<&Path>) -> String {
    let spans = counted(spans, "span");
    match path {
        Some(path) => format!("Wrote {spans} to {}.", path.display()),
        None => format!("Sent {spans} to the OTLP endpoint, as the service {SERVICE}."),
    }
}

pub(super) fn write_next_steps(
    digest: &Digest,
    spans: u64,
    path: Option<&Path>,
    settings: &Settings,
    out: &mut impl Write,
) -> io::Result<()> {
    let mut steps = Vec::new();
    if let Some(path) = path {
        let path = path.to_string_lossy();
        let file = shlex::try_quote(&path).unwrap_or_default();
        steps.push((format!("runtail runs {file}"), "list the kept runs"));
        if let Some(judged) = &digest.worst {
            let (worst, step) = (judged.short_id(), judged.run.model_calls);
            steps.push((
                format!("runtail show {worst} {file} --step {step}"),
                "see what the model saw at its last step",
            ));
            if let Some(healthy) = digest.healthy.as_ref().map(Judged::short_id) {
                steps.push((
                    format!("runtail diff {worst} {healthy} {file}"),
                    "find where it left a healthy run's path",
                ));
            }
        }
        steps.push((
            format!("runtail stats {file}"),
            "estimate totals for all runs, kept or not",
        ));
        steps.push((
            format!("runtail report {file} --out report.html"),
            "open it all in a browser",
        ));
    } else {
        steps.push((
            format!("runtail demo --out {DEFAULT_FILE}"),
            "write a file for the other commands",
        ));
    }
    if settings.content.messages == ContentLevel::Off {
        steps.push((
            "RUNTAIL_CONTENT=full runtail demo".into(),
            "also record prompts, replies and tool results",
        ));
    }
    let heading = format!("{} Try next:", whereabouts(spans, path));
    writeln!(out, "\n{}\n", paint(BOLD, &heading))?;
    let width = steps
        .iter()
        .map(|(command, _)| command.chars().count())
        .max()
        .unwrap_or(0);
    for (command, purpose) in steps {
        let command = terminal::safe(&command);
        writeln!(
            out,
            "  {command:width$}  {}",
            paint(DIM, &format!("# {purpose}"))
        )?;
    }
    Ok(())
}
