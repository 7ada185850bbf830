//! `runtail freeze`

use std::collections::HashMap;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf, is_separator};
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use clap::ValueHint;
use runtail_core::settings::Settings;
use runtail_core::summary::{Reader, RunSummary};
use runtail_mapping::{Content, SpanRole};
use runtail_replay::internal::{self, Frozen, RecordedSpan, Scrubber};

use crate::content::Contents;
use crate::input::{Entry, Inputs, Spool, Trace};
use crate::out_file::OutFile;
use crate::run::{self, Filter, IdPrefix, Run};
use crate::{Global, terminal, units};

/// Runs that are left out are named up to this many, and then only counted.
const MAX_NAMED: u64 = 5;
const NO_RUN: &str = "no agent, model call or tool call, so there is nothing to replay";

/// Turn recorded runs into cases that can be replayed as tests
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  runtail freeze traces.jsonl --trace 4bf92f35 --out tests/cases/lost_parcel.toml
  runtail freeze traces/ --reason flagged --out tests/cases")]
pub(crate) struct Args {
    #[command(flatten)]
    inputs: Inputs,
    /// Only this run: its trace id, or enough of its start to tell it from the others
    #[arg(long, value_name = "ID")]
    trace: Option<IdPrefix>,
    /// The case to write, or a folder that gets a case for each run
    #[arg(long, value_name = "CASE", value_hint = ValueHint::AnyPath)]
    out: PathBuf,
    /// Replace a case that is already there, and any edits to it
    #[arg(long)]
    force: bool,
    /// Leave secrets, personal data and inline media in the case
    #[arg(long)]
    no_scrub: bool,
    #[command(flatten)]
    filter: Filter,
}

/// What a trace makes.
enum Outcome {
    NoRun,
    LeftOut,
    Refused(anyhow::Error),
    /// With a name for its file.
    Case(Frozen, String),
}

struct Freezer<'a> {
    args: &'a Args,
    global: &'a Global,
    settings: Settings,
    reader: Reader,
    contents: Contents,
}

pub(crate) fn run(args: &Args, global: &Global) -> Result<ExitCode> {
    let settings = global.settings()?;
    let reader = run::reader(&settings)?;
    let contents = Contents::new(global, &settings, &reader.mapping);
    Scrubber::new(&settings.content.redact)?;
    if args.out == Path::new("-") {
        bail!("--out needs a file or a folder, because standard output lists the cases");
    }
    let freezer = Freezer {
        args,
        global,
        settings,
        reader,
        contents,
    };
    let first = match &args.trace {
        Some(id) => freezer.one(id)?,
        None => freezer.all()?,
    };
    if let Some(path) = first {
        let shown = if args.is_folder() { &args.out } else { &path }.to_string_lossy();
        let quoted = shlex::try_quote(&shown).unwrap_or_default();
        let risk = match args.no_scrub {
            true => "secrets were not scrubbed",
            false => "scrubbing cannot find names or addresses",
        };
        terminal::note(format_args!(
            "Read before you commit: {risk}. Next: runtail replay {quoted}"
        ));
    }
    Ok(ExitCode::SUCCESS)
}

impl Args {
    fn is_folder(&self) -> bool {
        self.out.is_dir()
            || self.out.to_string_lossy().ends_with(is_separator)
            || self.trace.is_none() && self.out.extension().is_none()
    }
}

impl Freezer<'_> {
    /// Gives the case's path, if it was written.
    fn one(&self, id: &IdPrefix) -> Result<Option<PathBuf>> {
        let [trace] = IdPrefix::find([id], &self.args.inputs)?;
        match self.freeze(&trace) {
            Outcome::NoRun => bail!("trace {id} has {NO_RUN}"),
            Outcome::LeftOut => bail!("run {id} does not pass the filters"),
            Outcome::Refused(why) => Err(why),
            Outcome::Case(case, name) => self.save(&case, &name, true),
        }
    }

    /// Gives the path of a case that was written.
    fn all(&self) -> Result<Option<PathBuf>> {
        let spool = Spool::read(&self.args.inputs, |_| true)?;
        let (mut no_runs, mut refused, mut cases) = (0, Vec::new(), 0);
        let (mut only, mut written) = (None, None);
        spool.for_each(&spool.ordered_by(Entry::start), |trace| self.freeze(&trace), |_, outcome| {
            match outcome {
                Outcome::NoRun => no_runs += 1,
                Outcome::LeftOut => {}
                Outcome::Refused(why) => refused.push(why),
                Outcome::Case(case, name) if self.args.is_folder() => {
                    cases += 1;
                    written = self.save(&case, &name, false)?.or(written.take());
                }
                Outcome::Case(..) if only.is_some() => {
                    bail!("several runs match, and --out names one file; choose a run with --trace, or give a folder")
                }
                Outcome::Case(case, name) => only = Some((case, name)),
            }
            Ok(true)
        })?;
        if no_runs > 0 {
            terminal::note(format_args!(
                "Left out {} with {NO_RUN}.",
                units::counted(no_runs, "trace")
            ));
        }
        if cases == 0 && only.is_none() {
            let count = units::counted(refused.len() as u64, "run");
            return Err(match refused.into_iter().next() {
                Some(why) => why.context(format!("no case was made of {count}")),
                None => anyhow::anyhow!(
                    "{} has no run that passes the filters",
                    self.args.inputs.describe()
                ),
            });
        }
        refused
            .iter()
            .take(MAX_NAMED as usize)
            .for_each(|why| terminal::warn(format_args!("{why:#}")));
        if refused.len() as u64 > MAX_NAMED {
            terminal::warn(format_args!(
                "{} runs in all could not be frozen",
                refused.len()
            ));
        }
        only.map_or(Ok(written), |(case, name)| self.save(&case, &name, true))
    }

    fn freeze(&self, trace: &Trace) -> Outcome {
        let Some(run) = Run::read(&self.reader, trace) else {
            return Outcome::NoRun;
        };
        if !self.args.filter.admits(run.row()) {
            return Outcome::LeftOut;
        }
        match self
            .case_of(&run)
            .with_context(|| format!("run {} cannot be frozen", run.summary.trace_id))
        {
            Ok(case) => Outcome::Case(case, file_name(&run.summary)),
            Err(why) => Outcome::Refused(why),
        }
    }

    fn case_of(&self, run: &Run<'_>) -> Result<Frozen> {
        let mut spans = Vec::with_capacity(run.spans.len());
        let mut messages = HashMap::new();
        for span in &run.spans {
            let (mut content, error): (Content, _) = match span.facts.role {
                SpanRole::Agent | SpanRole::Other => Default::default(),
                _ => self
                    .contents
                    .of(span)
                    .map(|found| (found.content, found.error))?,
            };
            // Every request repeats the history, of which one copy is enough.
            for message in &mut content.input {
                let first = messages.entry(message.digest());
                *message = first.or_insert_with(|| message.clone()).clone();
            }
            spans.push(RecordedSpan {
                view: span.view,
                facts: &span.facts,
                content,
                error,
            });
        }
        let scrubber = (!self.args.no_scrub).then(|| Scrubber::new(&self.settings.content.redact));
        Ok(internal::freeze(
            &run.summary,
            &spans,
            scrubber.transpose()?,
        )?)
    }

    /// Prints and gives the case's path, unless an edited case is in the way.
    fn save(&self, case: &Frozen, name: &str, is_only: bool) -> Result<Option<PathBuf>> {
        let Args {
            out, force, inputs, ..
        } = self.args;
        let path = if self.args.is_folder() {
            out.join(name)
        } else {
            out.clone()
        };
        let shown = path.display();
        if let Some(folder) = path.parent() {
            fs::create_dir_all(folder)
                .with_context(|| format!("cannot make the folder {}", folder.display()))?;
        }
        let mut file = OutFile::create(&path, inputs, self.global)?;
        if !force
            && path.is_file()
            && fs::read(&path).is_ok_and(|old| !old.is_empty() && old != case.text.as_bytes())
        {
            let problem = format!("{shown} is already there and differs; --force replaces it");
            if is_only {
                bail!(problem);
            }
            terminal::warn(problem);
            return Ok(None);
        }
        file.write_all(case.text.as_bytes())?;
        file.finish()?;
        case.warnings
            .iter()
            .for_each(|warning| terminal::warn(format_args!("{shown}: {warning}")));
        let mut stdout = terminal::stdout();
        writeln!(stdout, "{}", terminal::safe(&shown.to_string()))?;
        stdout.flush()?;
        Ok(Some(path))
    }
}

fn file_name(run: &RunSummary) -> String {
    let plain = |c: char| {
        if c.is_ascii_alphanumeric() {
            c.to_ascii_lowercase()
        } else {
            '_'
        }
    };
    format!(
        "{}_{}.toml",
        String::from_iter(run.agent.chars().take(32).map(plain)),
        run.trace_id
    )
}
