//! The `runtail` command. Each subcommand is a module with an `Args` and a `run`.

mod completions;
mod content;
mod demo;
mod diff;
mod freeze;
mod input;
mod journal;
mod meters;
mod out_file;
mod relay;
mod replay;
mod report;
mod run;
mod runs;
mod sample;
mod show;
mod span_lines;
mod stats;
mod steps;
mod table;
mod terminal;
mod translate;
mod units;

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand, ValueHint};
use runtail_core::settings::Settings;

/// Read, sample and diagnose the traces of AI agents
#[derive(Parser)]
#[command(name = "runtail", version, after_help = EXAMPLES)]
struct Cli {
    #[command(flatten)]
    global: Global,
    #[command(subcommand)]
    command: Command,
}

const EXAMPLES: &str = "\
Examples:
  runtail demo                           See it work on scripted agents
  runtail runs traces.jsonl --failed     List the runs that failed
  runtail show 4bf92f35 traces.jsonl     Look at one of them
  runtail sample traces.jsonl            See what the settings would keep

Exit status: 0 on success, 1 when a check fails or data stays undelivered, 2 on bad usage or input.";

/// The options that every command takes.
#[derive(clap::Args)]
struct Global {
    /// Read settings from this TOML file [default: $RUNTAIL_CONFIG]
    #[arg(long, global = true, value_name = "FILE", value_hint = ValueHint::FilePath)]
    #[arg(display_order = 900)]
    config: Option<PathBuf>,
    /// Look up the content that spans refer to in this content store [default: content.store.dir]
    #[arg(long, global = true, value_name = "DIR", value_hint = ValueHint::DirPath)]
    #[arg(display_order = 901)]
    store: Option<PathBuf>,
}

impl Global {
    fn settings(&self) -> anyhow::Result<Settings> {
        Ok(runtail::load_settings(self.config.as_deref())?)
    }
}

#[derive(Subcommand)]
enum Command {
    Demo(demo::Args),
    Runs(runs::Args),
    Show(show::Args),
    Diff(diff::Args),
    Stats(stats::Args),
    Report(report::Args),
    Sample(sample::Args),
    Freeze(freeze::Args),
    Replay(replay::Args),
    Translate(translate::Args),
    Flag(journal::flag::Args),
    Flush(journal::flush::Args),
    Relay(relay::Args),
    Completions(completions::Args),
}

/// An error from a command means bad usage or input. A failed check is `Ok(ExitCode::FAILURE)`.
fn run(Cli { global, command }: Cli) -> anyhow::Result<ExitCode> {
    match command {
        Command::Demo(args) => demo::run(&args, &global),
        Command::Runs(args) => runs::run(&args, &global),
        Command::Show(args) => show::run(&args, &global),
        Command::Diff(args) => diff::run(&args, &global),
        Command::Stats(args) => stats::run(&args, &global),
        Command::Report(args) => report::run(&args, &global),
        Command::Sample(args) => sample::run(&args, &global),
        Command::Freeze(args) => freeze::run(&args, &global),
        Command::Replay(args) => replay::run(&args, &global),
        Command::Translate(args) => translate::run(&args, &global),
        Command::Flag(args) => journal::flag::run(&args, &global),
        Command::Flush(args) => journal::flush::run(&args, &global),
        Command::Relay(args) => relay::run(&args, &global),
        Command::Completions(args) => completions::run(&args),
    }
}

fn main() -> ExitCode {
    run(Cli::parse()).unwrap_or_else(|error| {
        let mut faults = error
            .chain()
            .filter_map(|cause| cause.downcast_ref::<io::Error>());
        if faults.any(|fault| fault.kind() == io::ErrorKind::BrokenPipe) {
            // The reader has what it wanted, as with `| head`.
            return ExitCode::SUCCESS;
        }
        terminal::error(format_args!("{error:#}"));
        ExitCode::from(2)
    })
}
