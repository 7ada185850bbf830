//! `runtail translate`

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use runtail_core::otlp::Origin;
use runtail_core::translate::translate;
use runtail_mapping::{Mapping, SpanRole};

use crate::input::Inputs;
use crate::span_lines::SpanLines;
use crate::{Global, terminal};

/// Rewrite spans in another convention, as OTLP JSON Lines
///
/// Attributes that no mapping knows are copied unchanged. Prompts and results are translated with
/// the rest; `runtail sample --out` is the command that removes them.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  runtail translate --to openinference traces.jsonl > for-phoenix.jsonl
  runtail translate --to 1.41 jaeger-download.json > traces.jsonl
  runtail translate --to 1.41 --to ours.toml traces.pb > both.jsonl")]
pub(crate) struct Args {
    /// 1.36, 1.37, 1.41, latest, openinference or a mapping file; repeat it to write several
    #[arg(long, required = true, value_name = "MAPPING")]
    to: Vec<String>,
    #[command(flatten)]
    inputs: Inputs,
}

pub(crate) fn run(args: &Args, global: &Global) -> Result<ExitCode> {
    let mapping = Mapping::load_and_read(&args.to, &global.settings()?.mapping)?;
    let mut lines = SpanLines::new(terminal::stdout());
    let mut translated = Vec::new();
    args.inputs.read(|origin, span| {
        let facts = mapping.read(&span);
        if facts.role == SpanRole::Other {
            return lines.push(origin, span.bytes);
        }
        translated.clear();
        translate(&mapping, &span, &facts, &mut translated);
        let origin = Origin {
            scope_schema_url: mapping.schema_url().unwrap_or_default().to_owned(),
            ..Origin::clone(origin)
        };
        lines.push(&Arc::new(origin), &translated)
    })?;
    lines.finish()?;
    Ok(ExitCode::SUCCESS)
}
